"""Balancing, as in "Change is Hard: A Closer Look at Subpopulation Shift"."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from fairreg import (
    BOTH_TARGETS,
    Batch,
    Debiaser,
    InputError,
    Needs,
    Step,
    Trainer,
    balanced,
    unknown_name,
)
from fairreg_baselines.rebalancing import Rebalancing


def balancing_weights(keys: Tensor) -> Tensor:
    """n / (K n_k) for each row, so that every key that occurs weighs n / K. The key -1 gets 0."""
    known = keys >= 0
    counts = keys[known].bincount(minlength=1)
    return torch.where(known, known.sum() / ((counts > 0).sum() * counts[keys]), 0)


class ReweightClassifier(Rebalancing):
    """Gives every cell, group or class the same say.

    Parameters
    ----------
    by : {"cell", "group", "label"}
        What to balance. A cell is one group's rows of one class. Balancing cells removes the
        link between label and attributes. The scores are then shifted back to the true prevalence.
    resample : bool
        Draw balanced batches, instead of weighting the loss.

    Notes
    -----
    Of n rows in K cells, a row in a cell of m rows has the weight n / (K m).
    """

    needs: ClassVar[Needs] = Needs(targets=BOTH_TARGETS)
    search_space: ClassVar[Mapping[str, Sequence[Any]]] = {
        "resample": (False, True),
        **Debiaser.search_space,
    }

    by: str = "cell"
    resample: bool = False

    def train(self, model: Any, trainer: Trainer) -> None:
        choices = {"cell": trainer.cell, "group": trainer.group, "label": trainer.y}
        if self.by not in choices:
            raise unknown_name("value of by", self.by, choices)
        keys = choices[self.by]
        if not self.resample:
            trainer.run(Step(_weighted_loss(model, keys), model))
        elif keys.ndim == 1:
            trainer.run(Step(lambda batch: self.loss(model, batch), model), sampler=balanced(keys))
        else:
            raise InputError(
                f"resample=True cannot balance by {self.by} for several findings at once. "
                "Weight the loss instead, or use by='group'."
            )
        self.correct_prior(model, trainer)


def _weighted_loss(model: Any, keys: Tensor) -> Callable[[Batch], Tensor]:
    by_part = keys.view(len(keys), -1).T
    weights = torch.stack([balancing_weights(own) for own in by_part], dim=1)
    return lambda b: b.mean((weights[b.index] * b.part_losses(model(b.x))).mean(1))
