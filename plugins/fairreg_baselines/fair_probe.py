"""A convex baseline: logistic regression with like mean scores in all groups, class by class."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from torch import nn

from fairreg import BOTH_TARGETS, Debiaser, InputError, Needs, Strength, Task, Trainer
from fairreg.nn import Classifier, Features, Standardise
from fairreg_baselines.heads import refit_head


class FairProbeClassifier(Debiaser):
    """Logistic regression on frozen features or a table, with a penalty on unequal mean scores.

    An encoder that takes pixels is first trained as in ERM, and then frozen.

    Parameters
    ----------
    strength : float
        The weight of the variance, across groups, of the mean score within each class.
    prior_variance : float
        The ridge penalty, as the variance that the log-odds have before any data is seen.
    """

    needs: ClassVar[Needs] = Needs(targets=BOTH_TARGETS)
    search_space: ClassVar[Mapping[str, Sequence[Any]]] = {
        "strength": (0.03, 0.1, 0.3, 1.0, 3.0, 10.0),
        "prior_variance": (1.0, 4.0, 16.0),
    }
    strength_range: ClassVar[Strength | None] = Strength("strength", 0.01, 10.0)
    takes_steps: ClassVar[bool] = False  # On vectors, so the fit need not find a learning rate.

    strength: float = 0.3
    prior_variance: float = 4.0

    @property
    def takes_components(self) -> bool:
        """Only the penalty gains from narrower features. The ridge alone is quicker on them all."""
        return self.strength > 0

    def build(self, task: Task) -> nn.Module:
        if task.vector_dim is None:
            return super().build(task)
        scaling = [Standardise(task.feature_mean, task.feature_scale)] if task.frozen else []
        features = Features(nn.Flatten(), *scaling, dim=task.vector_dim)
        return Classifier(features, task.n_classes, task.prior)

    def train(self, model: Any, trainer: Trainer) -> None:
        if self.strength < 0 or self.prior_variance <= 0:
            raise InputError("strength must be 0 or more, and prior_variance above 0.")
        if trainer.task.vector_dim is None:
            super().train(model, trainer)
        features = trainer.collect(lambda batch: model.embed(batch.x))
        refit_head(model.head, features, trainer, self.prior_variance, self.strength)
