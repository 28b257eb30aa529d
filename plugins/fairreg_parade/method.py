"""PARADE, from "Is Fairness Only Metric Deep? Evaluating and Addressing Subgroup Gaps in Deep
Metric Learning". Cross-entropy heads stand in for its metric-learning losses.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from torch import Tensor, nn

from fairreg import BOTH_TARGETS, Batch, Debiaser, Needs, Step, Strength, Task, Trainer
from fairreg.nn import Features, UnitClassifier, unit_length


def reverse_gradient(x: Tensor) -> Tensor:
    """The identity, with a negated gradient."""
    return 2 * x.detach() - x


def correlation(target: Tensor, sensitive: Tensor, projector: nn.Module) -> Tensor:
    """Each row's c, between 0 and 1/d. Minimising -c raises it by the projector only."""
    projected: Tensor = projector(reverse_gradient(sensitive))
    return (reverse_gradient(target) * projected).square().mean(1)


class SensitiveBranch(nn.Module):
    """One attribute's embedding, its head, and its map towards the target embedding."""

    def __init__(self, width: int, dim: int, n_values: int, logit_scale: float) -> None:
        super().__init__()
        self.classifier = UnitClassifier(
            Features(nn.Linear(width, dim), dim=dim), n_values, logit_scale
        )
        layers = nn.Linear(dim, 512), nn.ReLU(), nn.Linear(512, dim)
        self.projector = unit_length(Features(*layers, dim=dim))


class PARADEClassifier(Debiaser):
    """Decorrelates a target embedding from one embedding for each attribute, on a shared trunk.

    Parameters
    ----------
    alpha : float
        The weight of the attributes' cross-entropy.
    rho : float
        The weight of the correlation, which is at most 1/dim.
    dim : int
        The width of the embeddings.
    logit_scale : float
        Multiplies the heads' outputs, as the embeddings have unit length.

    Notes
    -----
    With a target embedding t and a sensitive one s, the loss is
    ``CE + alpha CE_s - rho mean((GR(t) * P(GR(s)))^2)``, where GR reverses gradients. Cross-entropy
    replaces the paper's metric losses. The objective and its defaults could not be checked against
    the paper, whose version may do better.

    It leaves a planted shortcut alone. The penalty sees only the magnitudes of t, so it is at its
    floor when they are equal, and the signs can still hold the attribute.
    """

    needs: ClassVar[Needs] = Needs(targets=BOTH_TARGETS)
    search_space: ClassVar[Mapping[str, Sequence[Any]]] = {
        "rho": (100.0, 500.0, 1500.0, 5000.0),
        "alpha": (0.1, 0.3, 1.0),
    }
    strength_range: ClassVar[Strength | None] = Strength("rho", 100.0, 5000.0)

    alpha: float = 0.3
    rho: float = 1500.0
    dim: int = 128
    logit_scale: float = 10.0

    def build(self, task: Task) -> nn.Module:
        return UnitClassifier(task.encoder(self.dim), task.n_classes, self.logit_scale, task.prior)

    def train(self, model: Any, trainer: Trainer) -> None:
        trunk, *target_layers = model.encoder
        to_target = nn.Sequential(*target_layers)
        branches = [
            SensitiveBranch(trunk.dim, self.dim, n_values, self.logit_scale)
            for n_values in trainer.task.n_values
        ]

        def loss(batch: Batch) -> Tensor:
            features = trunk(batch.x)
            target = to_target(features)
            total = batch.cross_entropy(model.classify(target))
            for attribute, branch in enumerate(branches):
                sensitive = branch.classifier.embed(features)
                told = batch.attribute_cross_entropy(
                    branch.classifier.classify(sensitive), attribute
                )
                shared = batch.mean(correlation(target, sensitive, branch.projector))
                total = total + (self.alpha * told - self.rho * shared) / len(branches)
            return total

        trainer.run(Step(loss, [model, *branches]))
