"""One batch of training rows, and the weighted reductions that losses are made of."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from fairreg.data.targets import SingleLabel, Target
from fairreg.nn.sums import sum_by

TINY = 1e-12


@dataclass
class Batch:
    """What a loss receives.

    Attributes
    ----------
    x : Tensor
        Inputs for the modules that `Task.encoder` makes.
    y : Tensor of shape (n,)
        Class positions. Of several findings it is (n, findings): 1, 0, or -1 for unknown.
    s : Tensor of shape (n, attributes)
        Attribute codes; -1 is unknown.
    group : Tensor of shape (n,)
        Positions in `Task.groups`.
    weight : Tensor of shape (n,)
        Sample weights, which average 1 over the training rows.
    index : Tensor of shape (n,)
        Positions among the training rows.
    text : Tensor or None
        Frozen features of the rows' notes.
    target : Target
        What `y` is. A method sees only the kinds that its `Needs.targets` names.
    """

    x: Tensor
    y: Tensor
    s: Tensor
    group: Tensor
    weight: Tensor
    index: Tensor
    text: Tensor | None = None
    _outputs: dict[Any, Any] = field(default_factory=dict, repr=False)
    # A batch that is made by hand has one class a row.
    target: Target = field(default=SingleLabel(np.empty(0)), repr=False, kw_only=True)
    # The trainer's own `y`, `s` and `weight`, if all weights are 1 and nothing is unknown.
    _plain: tuple[Tensor, Tensor, Tensor] | None = field(default=None, repr=False, kw_only=True)

    def __len__(self) -> int:
        return len(self.y)

    def output(self, network: Callable[[Tensor], Any]) -> Any:
        """``network(self.x)``, computed once for all the steps on this batch."""
        if network not in self._outputs:
            self._outputs[network] = network(self.x)
        return self._outputs[network]

    def once(self, compute: Callable[["Batch"], Any]) -> Any:
        """``compute(self)``, computed once for all the steps on this batch."""
        if compute not in self._outputs:
            self._outputs[compute] = compute(self)
        return self._outputs[compute]

    def losses(self, logits: Tensor) -> Tensor:
        """Each row's cross-entropy, unweighted."""
        if type(self.target) is SingleLabel:  # The same values, in one operation and not seven.
            return F.cross_entropy(logits, self.y, ignore_index=-1, reduction="none")
        return self.target.losses(logits, self.y)

    @property
    def part_classes(self) -> Tensor:
        """`y` shaped (n, parts), for a single label as for several findings."""
        classes: Tensor = self.target.part_classes(self.y)
        return classes

    def part_losses(self, logits: Tensor) -> Tensor:
        """Cross-entropy shaped (n, parts); 0 where the label is unknown."""
        return self.target.part_losses(logits, self.y)

    def by_part(self) -> "Batch":
        """A row for each row and part in turn, without inputs. An unknown label weighs nothing."""
        classes = self.part_classes
        s, group, weight, index = (
            column.repeat_interleave(classes.shape[1], dim=0)
            for column in (self.s, self.group, self.weight, self.index)
        )
        y = classes.flatten()
        return Batch(
            weight.new_empty(len(y), 0), y.clamp(min=0), s, group, weight * (y >= 0), index
        )

    def mean(self, values: Tensor) -> Tensor:
        """The weighted mean of one value a row."""
        return (values * self.weight).mean()

    def cross_entropy(self, logits: Tensor) -> Tensor:
        """The weighted mean cross-entropy."""
        if self._is_plain and type(self.target) is SingleLabel:
            return F.cross_entropy(logits, self.y)
        return self.mean(self.losses(logits))

    def attribute_cross_entropy(self, logits: Tensor, attribute: int) -> Tensor:
        """The weighted cross-entropy of one attribute, over the rows where it is known."""
        codes = self.s.select(1, attribute)
        if self._is_plain:
            return F.cross_entropy(logits, codes)
        losses = F.cross_entropy(logits, codes, ignore_index=-1, reduction="none")
        return (losses * self.weight).sum() / (self.weight * (codes >= 0)).sum().clamp(min=TINY)

    def attributes_cross_entropy(self, logits: Sequence[Tensor]) -> Tensor:
        """The mean of `attribute_cross_entropy`, given the logits of each attribute."""
        losses = [self.attribute_cross_entropy(z, j) for j, z in enumerate(logits)]
        return losses[0] if len(losses) == 1 else torch.stack(losses).mean()

    def means_by(self, values: Tensor, keys: Tensor, n_keys: int) -> tuple[Tensor, Tensor]:
        """Each key's weighted mean of `values` (0 if it is absent), and its total weight."""
        totals = sum_by(self.weight, keys, n_keys)
        sums = sum_by(values * self.weight, keys, n_keys)
        return sums / totals.clamp(min=TINY), totals

    @property
    def _is_plain(self) -> bool:
        """Whether torch's own mean serves. It has the same gradient, in far fewer operations."""
        if self._plain is None:
            return False
        # A method may have reweighted or masked rows, in new tensors or in place.
        y, s, weight = self._plain
        replaced = y is not self.y or s is not self.s or weight is not self.weight
        return not (replaced or y._version or s._version or weight._version)
