"""BR-Net, from "Representation Learning with Statistical Independence to Mitigate Bias"."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from torch import Tensor, nn

from fairreg import BOTH_TARGETS, Batch, Debiaser, InputError, Needs, Step, Strength, Task, Trainer
from fairreg.nn import Classifier, one_hot_attributes


def squared_correlations(u: Tensor, v: Tensor, weight: Tensor) -> Tensor:
    """Each column's weighted r squared; 0, with a finite gradient, where one is constant."""
    share = weight / weight.sum(0).clamp(min=1e-12)
    u, v = u - (share * u).sum(0), v - (share * v).sum(0)
    spread = (weight * u * u).sum(0) * (weight * v * v).sum(0)
    return ((weight * u * v).sum(0) / (spread.clamp(min=1e-12).sqrt() + 1e-5)).square()


class BRNetClassifier(Debiaser):
    """Makes the features useless to a network that regresses the attributes from them.

    Parameters
    ----------
    strength : float
        The weight of the summed squared correlations. The authors' is 1.
    control : optional
        A class. Measure the bias on its rows only, as the authors do with their controls.
    dim : int
        The width of the features.

    Notes
    -----
    Three steps alternate: a predictor regresses the attributes from the features, the encoder
    lowers the squared correlation of those guesses, and the classifier lowers its cross-entropy.
    The predictor minimises squared error, as in the authors' code; whether the paper's maximises
    the correlation could not be checked. The default strength is 0.1, since the authors' 1 removes
    signal of the label where base rates differ.
    """

    needs: ClassVar[Needs] = Needs(targets=BOTH_TARGETS)
    search_space: ClassVar[Mapping[str, Sequence[Any]]] = {"strength": (0.03, 0.1, 0.3, 1.0)}
    strength_range: ClassVar[Strength | None] = Strength("strength", 0.03, 1.0)

    strength: float = 0.1
    control: Any = None
    dim: int = 128

    def build(self, task: Task) -> nn.Module:
        return Classifier(task.encoder(self.dim), task.n_classes, task.prior)

    def train(self, model: Any, trainer: Trainer) -> None:
        task = trainer.task
        attributes = one_hot_attributes(trainer.s, task.n_values)
        known = (trainer.s >= 0).repeat_interleave(trainer.s.new_tensor(task.n_values), dim=1)
        weights = known * trainer.weight[:, None]
        if self.control is not None:
            if task.findings:
                raise InputError("control names a class, and y holds several findings. Omit it.")
            weights = weights * (trainer.y == task.position_of(self.control))[:, None]
        predictor = nn.Sequential(
            nn.Linear(self.dim, 64), nn.Tanh(), nn.Linear(64, 32), nn.Tanh(),
            nn.Linear(32, attributes.shape[1]),
        )  # fmt: skip

        def regression_loss(batch: Batch) -> Tensor:
            errors: Tensor = (
                predictor(batch.output(model.encoder).detach()) - attributes[batch.index]
            )
            weight = weights[batch.index]
            return (weight * errors.square()).sum() / weight.sum().clamp(min=1e-12)

        def bias_loss(batch: Batch) -> Tensor:
            guess, rows = predictor(batch.output(model.encoder)), batch.index
            return (
                self.strength * squared_correlations(guess, attributes[rows], weights[rows]).sum()
            )

        shared = trainer.optimizer(model)  # An Adam of its own would cancel `strength`.
        trainer.run(
            Step(regression_loss, predictor),
            Step(bias_loss, model.encoder, shared),
            Step(lambda batch: self.loss(model, batch), model, shared),
        )
