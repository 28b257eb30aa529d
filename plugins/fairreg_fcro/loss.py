"""FCRO's fairness loss, for our estimator and for any other training loop."""

from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fairreg import InputError
from fairreg.nn import as_codes, as_rows, full_precision, row_weights
from fairreg_fcro.subspace import check_rank, leading_basis, updated_basis
from fairreg_fcro.terms import class_terms, class_weights, finding_terms

LAMBDA_COL = 10.0
ROW_WEIGHT = 500  # For batches of 128, and embeddings of this width:
WIDTH = 128
NO_CLASSES = "For regression and segmentation, leave y out."


def for_batch_size(row_weight: float, batch_size: int) -> float:
    """The row loss grows with the square of the batch size. This weight makes up for that."""
    # In tiny batches the loss is mostly noise, which must not be blown up.
    return row_weight * (128 / max(batch_size, 32)) ** 2


class FCROLoss(nn.Module):
    """FCRO's fairness term: the column and row losses, times their weights.

    `fit` it once to the training rows' sensitive embeddings, which come from a frozen network that
    was trained to tell the attributes. Then add ``penalty(embeddings, sensitive_embeddings, y)`` to
    the task's loss. With `y`, both losses are taken within each class, which aims at equalised
    odds. Without it, they remove the groups' differences also where these are real.

    It is computed in float32 also under autocast, on the device of `embeddings`. Its ``state_dict``
    loads into an instance that is not fitted. The paper's form is
    ``FCROLoss(lambda_col=80, lambda_row=500, noise_free=False)``, on class-balanced batches.

    Parameters
    ----------
    rank : int or float
        The size of the sensitive subspace: a count, or a share of the energy such as 0.99.
    lambda_col : float
        The weight of the column loss.
    lambda_row : float, optional
        The weight of the row loss. The default is as strong as 500 is on class-balanced batches of
        128 rows and 128 columns, and makes up for other sizes, rare classes, rows with no class and
        the scale of ``sample_weight``. A number is applied as it is, as in the authors' code.
    noise_free : bool
        Drop each row's product with itself from the row loss. That part is positive even for
        independent embeddings.
    conditional : bool
        If false, `y` only says which rows have a label.
    normalize : bool
        Scale both embeddings' rows to length 1, which the weights assume.
    validate : bool
        Check that `y` is in range, which makes a GPU wait at each step.
    """

    bases: Tensor  # The subspace of all rows, and then those of the sets that `_members` flags.
    counts: Tensor  # Rows by finding and class. It is empty after a fit without `y`.

    def __init__(
        self,
        rank: float = 3,
        *,
        lambda_col: float = LAMBDA_COL,
        lambda_row: float | None = None,
        noise_free: bool = True,
        conditional: bool = True,
        normalize: bool = True,
        validate: bool = True,
    ) -> None:
        super().__init__()
        check_rank(rank)
        for name, weight in {"lambda_col": lambda_col, "lambda_row": lambda_row or 0}.items():
            if not isinstance(weight, int | float | np.number) or not weight >= 0:
                raise InputError(f"{name} must be 0 or more, not {weight!r}.")
        self.rank, self.lambda_col, self.lambda_row = rank, lambda_col, lambda_row
        self.noise_free, self.conditional = noise_free, conditional
        self.normalize, self.validate = normalize, validate
        self.register_buffer("bases", torch.zeros(0, 0, 0))
        self.register_buffer("counts", torch.zeros(0, 0, dtype=torch.int64))

    @torch.inference_mode(False)  # Or its tensors could take no part in training.
    def fit(self, sensitive_embeddings: Any, y: Any = None) -> Self:
        """Find the sensitive subspace of all the training rows, and with `y` that of each class.

        Parameters
        ----------
        sensitive_embeddings : array-like of shape (n, dim)
        y : array-like of shape (n,) or (n, findings), optional
            Classes from 0, or for each finding 1 or 0. -1 is unknown.
        """
        rows = self._embeddings("sensitive_embeddings", sensitive_embeddings).detach()
        check_rank(self.rank, rows.shape[1])
        if not (rows.isfinite().all() and rows.any()):
            raise InputError(
                "sensitive_embeddings is empty, all zeros, or holds NaN or infinite values. Check "
                "the network that made it."
            )
        subsets, counts = [rows], self.counts.new_zeros(0, 0)
        if y is not None:
            y = self._columns(y, rows)
            y = as_codes("y", y, 2 if y.shape[1] > 1 else None, NO_CLASSES)
            n_classes = max(2, int(y.max()) + 1)
            counts = F.one_hot(y + 1, n_classes + 1).sum(0)[:, 1:].clone()
            subsets += [rows[member] for member in self._members(y, n_classes)]
        with torch.autocast(rows.device.type, enabled=False):
            bases = torch.stack([leading_basis(own.T @ own, self.rank) for own in subsets])
        self.bases = bases if self.rank < 1 else bases[:, :, : int(self.rank)].clone()
        self.counts = counts
        return self

    def update(self, sensitive_embeddings: Any, y: Any = None) -> None:
        """Move the fitted subspaces towards a batch: the paper's accumulative form."""
        rows = self._like_fitted("sensitive_embeddings", sensitive_embeddings).detach()
        bases, subsets = self.bases[:1], [rows]
        if y is not None and len(self.counts):
            members = self._members(self._classes(y, rows), self.counts.shape[1])
            bases, subsets = self.bases[1:], [rows[member] for member in members]
        with torch.autocast(rows.device.type, enabled=False):
            for basis, own in zip(bases, subsets, strict=True):
                if len(own):
                    square = F.pad(basis.to(own), (0, len(basis) - basis.shape[1]))
                    basis.copy_(updated_basis(square, own, self.rank)[:, : basis.shape[1]])

    def forward(
        self,
        embeddings: Tensor,
        sensitive_embeddings: Any,
        y: Any = None,
        *,
        logits: Tensor | None = None,
        head: Tensor | None = None,
        sample_weight: Any = None,
    ) -> Tensor:
        """Return the weighted sum of both losses, a scalar.

        Parameters
        ----------
        embeddings : Tensor of shape (n, dim)
            What the task's head reads. Pool a feature map over its pixels first.
        sensitive_embeddings : array-like of shape (n, dim)
            Those of the same rows. They get no gradient.
        y : array-like of shape (n,) or (n, findings), optional
            As in `fit`. A class with fewer than two rows in the batch is left out.
        logits : Tensor, optional
            A classifier's output. The row loss then covers its soft decisions too, which keeps it
            effective in long training.
        head : Tensor of shape (findings, dim), optional
            For several findings, the weights of the linear head. A finding's row loss covers only
            the direction that it reads. `fit` needs `y` for this.
        sample_weight : array-like of shape (n,), optional
        """
        column, row = self._terms(
            embeddings, sensitive_embeddings, y, logits, head, sample_weight,
            default_strength=self.lambda_row is None,
        )  # fmt: skip
        if (lambda_row := self.lambda_row) is None:
            n_rows, width = embeddings.shape
            # Between rows of length 1, the mean squared product falls with the width's square.
            lambda_row = for_batch_size(ROW_WEIGHT, n_rows) * (width / WIDTH) ** 2
        return self.lambda_col * column + lambda_row * row

    def terms(
        self, embeddings: Tensor, sensitive_embeddings: Any, y: Any = None
    ) -> tuple[Tensor, Tensor]:
        """The column loss and the row loss without any weights, as for a log."""
        return self._terms(
            embeddings, sensitive_embeddings, y, None, None, None, default_strength=False
        )

    def extra_repr(self) -> str:
        return f"rank={self.rank}, lambda_col={self.lambda_col}, lambda_row={self.lambda_row}"

    def _terms(
        self,
        embeddings: Tensor,
        sensitive_embeddings: Any,
        y: Any,
        logits: Tensor | None,
        head: Tensor | None,
        sample_weight: Any,
        *,
        default_strength: bool,
    ) -> tuple[Tensor, Tensor]:
        if not isinstance(embeddings, Tensor):
            raise InputError(f"embeddings must be a tensor, not a {type(embeddings).__name__}.")
        target = self._like_fitted("embeddings", embeddings)
        sensitive = self._like_fitted("sensitive_embeddings", sensitive_embeddings, target)
        sensitive, weight = sensitive.detach().to(target.dtype), row_weights(sample_weight, target)
        bases, members = self._sets(y, target, findings=head is not None)
        if default_strength:  # The row loss grows with the square of the rows' total weight.
            weight = weight / weight.mean().clamp(min=1e-12)
        if logits is not None:
            logits = self._columns(logits, target, "logits").to(target.dtype)
        with torch.autocast(target.device.type, enabled=False):
            if head is not None:
                return finding_terms(
                    target, sensitive, bases, members, weight, logits, self._head(head, target),
                    self.counts.to(target.device).clamp(min=1), noise_free=self.noise_free,
                )  # fmt: skip
            if default_strength:
                balancing = (class_weights(members.sum(1))[:, None] * members).sum(0)
                labelled_share = members.sum().clamp(min=1) / len(target)
                weight = weight * balancing / labelled_share
            return class_terms(
                target, sensitive, bases, members, weight, logits, noise_free=self.noise_free
            )

    def _sets(self, y: Any, target: Tensor, *, findings: bool) -> tuple[Tensor, Tensor]:
        """A basis for each set of rows in which the losses are taken, and flags of its rows."""
        bases = self.bases.to(target)
        classes = None if y is None else self._classes(y, target)
        if findings and (classes is None or not len(self.counts)):
            raise InputError("head is for several findings. Pass their y too, here and to fit.")
        if classes is None:
            return bases[:1], target.new_ones(1, len(target), dtype=torch.bool)
        if classes.shape[1] > 1 and not findings:
            raise InputError("Several findings need head=, the weights of their linear head.")
        if len(self.counts):
            return bases[1:], self._members(classes, self.counts.shape[1])
        members = self._members(classes, max([0, *classes.flatten().tolist()]) + 1)
        return bases.expand(len(members), -1, -1), members

    def _members(self, y: Tensor, n_classes: int) -> Tensor:
        """Flag the rows of each class of each finding, or else each finding's known rows."""
        if not self.conditional:
            return y.T >= 0
        each = torch.arange(n_classes, device=y.device)
        return (y.T[:, None] == each[:, None]).flatten(0, 1)

    def _classes(self, y: Any, beside: Tensor) -> Tensor:
        """`y` shaped (rows, findings), which must be like that of `fit`."""
        y, (n_parts, n_classes) = self._columns(y, beside), self.counts.shape
        if y.shape[1] != max(1, n_parts):
            raise InputError(
                f"y has {y.shape[1]} values for each row, but after this fit it must have "
                f"{max(1, n_parts)}. For several findings, pass y to fit too. {NO_CLASSES}"
            )
        advice = f"fit must see every class. {NO_CLASSES}" if n_parts else NO_CLASSES
        return as_codes("y", y, n_classes or None, advice) if self.validate else y.long()

    def _columns(self, values: Any, beside: Tensor, name: str = "y") -> Tensor:
        rows = as_rows(name, values, beside)
        if rows.ndim > 2:
            raise InputError(
                f"{name} must have the shape (rows,) or (rows, columns), not {tuple(rows.shape)}. "
                f"For segmentation, leave {name} out."
            )
        return rows if rows.ndim == 2 else rows[:, None]

    def _head(self, head: Tensor, target: Tensor) -> Tensor:
        shape = (len(self.counts), target.shape[1])
        if getattr(head, "shape", None) != shape:
            raise InputError(f"head must be the weight of a linear layer, in the shape {shape}.")
        return head.detach().to(target)

    def _embeddings(self, name: str, values: Any, beside: Tensor | None = None) -> Tensor:
        rows = full_precision(as_rows(name, values, beside))
        if rows.ndim != 2:
            raise InputError(
                f"{name} must have the shape (rows, dim), not {tuple(rows.shape)}. Pool a feature "
                "map first, as with .flatten(2).mean(2)."
            )
        return F.normalize(rows) if self.normalize else rows

    def _like_fitted(self, name: str, values: Any, beside: Tensor | None = None) -> Tensor:
        """Embeddings that are as wide as those in `fit`."""
        if not len(self.bases):
            raise InputError(
                "This FCROLoss is not fitted. Call fit(all_sensitive_embeddings) before training, "
                "or load a state_dict."
            )
        rows, dim = self._embeddings(name, values, beside), self.bases.shape[1]
        if rows.shape[1] != dim:
            raise InputError(
                f"{name} has {rows.shape[1]} columns, but the sensitive embeddings in fit had "
                f"{dim}. End both networks in a layer of the same width."
            )
        return rows

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any) -> None:
        # The buffers get their shapes from `fit`, which a fresh instance has not had.
        for name, buffer in list(self.named_buffers()):
            if (saved := state_dict.get(prefix + name)) is not None:
                setattr(self, name, buffer.new_empty(saved.shape, dtype=saved.dtype))
        super()._load_from_state_dict(state_dict, prefix, *rest)
