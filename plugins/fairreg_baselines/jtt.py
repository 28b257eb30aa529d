"""JTT, from "Just Train Twice: Improving Group Robustness without Training Group Information"."""

import copy
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import nn

from fairreg import FairregWarning, InputError, Needs, Step, Task, Trainer
from fairreg.nn import Classifier
from fairreg_baselines.rebalancing import Rebalancing


class JTTClassifier(Rebalancing):
    """Trains briefly, then trains a fresh model with the first one's errors repeated.

    Parameters
    ----------
    repeats : int
        The paper's lambda: how often a misclassified row occurs in an epoch.
    first_epochs : int, optional
        The length of the first training; by default a fifth of `epochs`.

    Notes
    -----
    The errors are found in a pass without augmentation. The paper's 50 to 100 repeats assume that
    errors are few, so the default is 3.
    """

    needs: ClassVar[Needs] = Needs(attributes=False)
    search_space: ClassVar[Mapping[str, Sequence[Any]]] = {
        "repeats": (2, 3, 5, 10),
        "first_epochs": (1, 3, 10),
    }

    repeats: int = 3
    first_epochs: int | None = None

    def build(self, task: Task) -> nn.Module:
        return Classifier(task.encoder(cautious=True), task.n_classes, task.prior)

    def train(self, model: Any, trainer: Trainer) -> None:
        if self.repeats < 1 or self.repeats != int(self.repeats):
            raise InputError(f"repeats must be a whole number from 1, not {self.repeats}.")
        first = copy.deepcopy(model)
        epochs = self.first_epochs or max(1, trainer.recipe.epochs // 5)
        trainer.run(Step(lambda batch: self.loss(first, batch), first), epochs=epochs)
        wrong = trainer.collect(lambda batch: first(batch.x).argmax(1) != batch.y).cpu()
        if not wrong.any():
            message = "JTT's first model made no errors, so the result is ERM. Lower first_epochs."
            warnings.warn(message, FairregWarning, stacklevel=2)
        rows = torch.repeat_interleave(torch.where(wrong, int(self.repeats), 1))
        trainer.run(Step(lambda batch: self.loss(model, batch), model), rows=rows)
        if len(rows) > len(wrong):
            self.correct_prior(model, trainer)
