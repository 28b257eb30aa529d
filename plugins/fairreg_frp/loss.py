"""FRP's fairness loss, for our estimator and for any other training loop."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fairreg import InputError
from fairreg.nn import as_codes, as_rows, full_precision, row_weights, sum_by

LAMBDA_FAIR = 5.0
MEMORY = 0.95  # The share of the past that each batch keeps.
MEMORY_ROWS = 128  # A batch larger than this forgets as several would, or the memory would lag.
RELIABLE_ROWS = 10  # A cell of this size counts half: a tiny one is memorised, not learnt.


def variance(means: Tensor, counts_as: Tensor, scale: Tensor | float = 1.0) -> Tensor:
    """The population variance down each column, over the rows that count; averaged over columns."""
    share = counts_as / counts_as.sum(0).clamp(min=1e-12)
    return (scale * (share * (means - (share * means).sum(0)).square()).sum(0)).mean()


class FRPLoss(nn.Module):
    """FRP's fairness term: the variance of the groups' mean losses, times its weight.

    Add ``penalty(row_losses, group, y)`` to the task's loss. With `y`, the variance is taken within
    each class, which aims at equalised odds. It is computed in float32 also under autocast, on the
    device of `row_losses`. Under several processes, each one's penalty sees its own rows.

    The paper's form is ``FRPLoss(n_groups, lambda_fair=0.1, memory=False)``, without `y`.

    Parameters
    ----------
    n_groups : int
        The number of groups. Of several attributes, each combination of values is a group.
    n_classes : int
        The number of classes in `y`, if it is passed.
    lambda_fair : float
        The weight. The default suits losses of up to about 1, such as cross-entropy, Dice, or the
        squared error of a standardised target. For losses that are k times as large, divide it
        by k.
    conditional : bool
        If false, `y` only says which rows have a label.
    memory : bool
        Take the variance over running means of the groups' losses, so that small batches and rare
        groups give a steady direction. The batch supplies the gradient. After ``eval()`` and
        under ``no_grad``, the memory is neither read nor changed, and the result is the batch's own
        variance.
    counts : array-like of shape (n_groups, n_classes), optional
        Training rows by group and class. With `memory`, a cell of n rows then counts by
        n / (n + 10); otherwise all count alike.
    n_findings : int, optional
        For several findings: `row_losses` and `y` have a column for each, and `counts` has each
        one's two classes in turn. The findings' variances are averaged, with less weight on those
        that `counts` shows to be rare.
    validate : bool
        Check that `group` and `y` are in range, which makes a GPU wait at each step.
    """

    # Each is (groups, findings, classes + 1). The last class stands for all classes together.
    sums: Tensor
    totals: Tensor
    sizes: Tensor
    scale: Tensor  # Of each finding.

    def __init__(
        self,
        n_groups: int,
        n_classes: int = 2,
        *,
        lambda_fair: float = LAMBDA_FAIR,
        conditional: bool = True,
        memory: bool = True,
        counts: Any = None,
        n_findings: int | None = None,
        validate: bool = True,
    ) -> None:
        super().__init__()
        n_parts = 1 if n_findings is None else n_findings
        for name, size in [
            ("n_groups", n_groups),
            ("n_classes", n_classes),
            ("n_findings", n_parts),
        ]:
            if not isinstance(size, int | np.integer) or size < 1:
                raise InputError(f"{name} must be a whole number from 1, not {size!r}.")
        if not isinstance(lambda_fair, int | float | np.number) or not lambda_fair >= 0:
            raise InputError(f"lambda_fair must be 0 or more, not {lambda_fair!r}.")
        self.n_groups, self.n_classes, self.n_parts = n_groups, n_classes, n_parts
        self.lambda_fair, self.conditional = lambda_fair, conditional
        self.memory, self.validate = memory, validate

        shape = (n_groups, n_parts * n_classes)
        sizes = torch.ones(shape) if counts is None else as_rows("counts", counts).float().cpu()
        if sizes.shape != shape or not (sizes >= 0).all():
            raise InputError(
                f"counts must hold the rows by group and class, in the shape {shape} and none "
                f"below 0. Its shape is {tuple(sizes.shape)}."
            )
        sizes = sizes.reshape(n_groups, n_parts, n_classes)
        # A rare finding's task loss is small, and the noise of its few cases would outweigh it.
        shares = F.normalize(sizes.sum(0), p=1)
        self.register_buffer("scale", 4 * shares.prod(1) if n_findings else torch.ones(1))
        self.register_buffer("sizes", torch.cat([sizes, sizes.sum(2, keepdim=True)], dim=2))
        self.register_buffer("sums", torch.zeros_like(self.sizes))
        self.register_buffer("totals", torch.zeros_like(self.sizes))

    def forward(
        self,
        row_losses: Tensor,
        group: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        merged: Tensor | None = None,
    ) -> Tensor:
        """Return the weighted penalty, a scalar. It is 0 with fewer than two groups.

        Parameters
        ----------
        row_losses : Tensor of shape (n,)
            Each row's task loss, as ``reduction="none"`` gives it. Average an image's pixels first.
        group : array-like of shape (n,)
            Each row's group, from 0. A row with -1 is left out.
        y : array-like of shape (n,), optional
            Each row's class, from 0. A row with -1 is left out.
        sample_weight : array-like of shape (n,), optional
        merged : Tensor of shape (n_groups,), optional
            Each group's coarser group, for a curriculum that brings attributes in one by one.
        """
        losses = self._losses(row_losses)
        group = self._codes("group", group, losses, 1, self.n_groups)
        classes = torch.zeros_like(losses, dtype=torch.int64)
        if y is not None:
            classes = self._codes("y", y, losses, self.n_parts, self.n_classes)
        weight = row_weights(sample_weight, losses)[:, None] * ((group >= 0) & (classes >= 0))
        in_use = slice(self.n_classes)
        if y is None or not self.conditional:
            classes, in_use = torch.full_like(classes, self.n_classes), slice(self.n_classes, None)
        parts = group.clamp(min=0) * self.n_parts + torch.arange(self.n_parts, device=losses.device)
        cells = (parts * self.sizes.shape[2] + classes.clamp(min=0)).flatten()
        sums, totals = (
            sum_by(values.flatten(), cells, self.sizes.numel()).view_as(self.sizes)
            for values in (losses * weight, weight)
        )

        def by_group(table: Tensor) -> Tensor:
            table = table[:, :, in_use].flatten(1).to(losses).contiguous()
            return table if merged is None else sum_by(table, merged, len(table))

        present = by_group(totals)
        means = by_group(sums) / present.clamp(min=1e-12)
        counts_as = (present > 0).to(losses.dtype)
        # A loop that calls only its network's eval() must not steer by its validation rows.
        if self.memory and self.training and torch.is_grad_enabled():
            self._remember(sums.detach(), totals.detach(), len(losses))
            seen, sizes = by_group(self.totals), by_group(self.sizes)
            # The memory says which way each group should move; the batch supplies the gradient.
            means = by_group(self.sums) / seen.clamp(min=1e-12) + means - means.detach()
            counts_as = (seen > 1e-6) * sizes / (sizes + RELIABLE_ROWS)
        scale = self.scale.to(losses).repeat_interleave(means.shape[1] // self.n_parts)
        return self.lambda_fair * variance(means, counts_as, scale)

    def extra_repr(self) -> str:
        return f"{self.n_groups}, {self.n_classes}, lambda_fair={self.lambda_fair}"

    def _remember(self, sums: Tensor, totals: Tensor, n_rows: int) -> None:
        kept = MEMORY ** max(1, n_rows / MEMORY_ROWS)
        # A gradient scaler skips a step that overflows, and so must the memory.
        usable = sums.isfinite()
        self.sums = kept * self.sums.to(sums) + sums.where(usable, 0)
        self.totals = kept * self.totals.to(totals) + totals.where(usable, 0)

    def _losses(self, row_losses: Tensor) -> Tensor:
        """The losses, shaped (rows, findings)."""
        if not isinstance(row_losses, Tensor):
            raise InputError(f"row_losses must be a tensor, not a {type(row_losses).__name__}.")
        shape = tuple(row_losses.shape)
        if not shape or row_losses.numel() != shape[0] * self.n_parts:
            each = "row" if self.n_parts == 1 else f"row and each of {self.n_parts} findings"
            raise InputError(
                f"row_losses must hold one loss for each {each}, but its shape is {shape}. Use "
                "reduction='none', and average over a row's pixels with .flatten(1).mean(1). For "
                "several findings, set n_findings."
            )
        return full_precision(row_losses).reshape(shape[0], self.n_parts)

    def _codes(self, name: str, values: Any, losses: Tensor, width: int, count: int) -> Tensor:
        """The groups or classes, shaped (rows, width)."""
        rows = as_rows(name, values, losses)
        advice = {
            "group": f"Number each combination of the attributes, and check n_groups={count}.",
            "y": f"Check n_classes={count}, or leave y out for regression and segmentation.",
        }[name]
        if rows.numel() != len(losses) * width:
            raise InputError(
                f"{name} must hold {width} for each row, but its shape is {tuple(rows.shape)}. "
                + advice
            )
        codes = as_codes(name, rows, count, advice) if self.validate else rows.long()
        return codes.reshape(len(losses), width)
