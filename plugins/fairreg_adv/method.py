"""Adv, from "Achieving Fairness through Adversarial Learning: an Application to Recidivism
Prediction".
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fairreg import BOTH_TARGETS, Batch, Debiaser, Needs, Step, Strength, Trainer


class AdvClassifier(Debiaser):
    """Trains against adversaries that guess the attributes from the logits.

    Parameters
    ----------
    alpha : float
        The weight of the adversaries' loss. Its negative has no lower bound, so a very large
        weight diverges.
    given_label : bool
        Show the adversaries the true class, for equalised odds; without it, demographic parity.
    joint : bool
        One adversary for the intersectional group, instead of one for each attribute.
    hidden : int
        An adversary's hidden units.
    adversary_lr : float
        An adversary that lags behind the classifier teaches it nothing.

    Notes
    -----
    The classifier minimises its cross-entropy minus `alpha` times the adversaries' mean loss. That
    they read logits, their width and ``alpha=1`` could not be checked against the paper. We centre
    the logits, and train the adversaries faster than the classifier.
    """

    needs: ClassVar[Needs] = Needs(targets=BOTH_TARGETS)
    search_space: ClassVar[Mapping[str, Sequence[Any]]] = {
        "alpha": (0.3, 1.0, 3.0, 10.0),
        "joint": (False, True),
    }
    strength_range: ClassVar[Strength | None] = Strength("alpha", 0.3, 10.0)

    alpha: float = 1.0
    given_label: bool = True
    joint: bool = False
    hidden: int = 100
    adversary_lr: float = 1e-2

    def train(self, model: Any, trainer: Trainer) -> None:
        task = trainer.task
        n_parts, n_classes = task.target.shape
        # Of several findings, an adversary sees one at a time, and is told which.
        which = torch.eye(n_parts, device=trainer.device)[:, 1:]
        one_hot = torch.eye(n_classes, device=trainer.device)
        width = n_classes * (2 if self.given_label else 1) + which.shape[1]
        adversaries = nn.ModuleList(
            nn.Sequential(nn.Linear(width, self.hidden), nn.ReLU(), nn.Linear(self.hidden, size))
            for size in ([task.n_groups] if self.joint else task.n_values)
        )

        def forward(batch: Batch) -> tuple[Tensor, Tensor, Batch | None]:
            """The task's loss, what the adversaries see, and of several findings its rows."""
            logits, each, told = model(batch.x), None, []
            error = batch.cross_entropy(logits)
            if task.findings:
                logits, each = task.target.part_logits(logits).flatten(0, 1), batch.by_part()
                told.append(which.repeat(len(batch), 1))
            if self.given_label:
                told.append(F.embedding((each or batch).y, one_hot))
            # A shift of all logits changes no decision, and must not serve to fool an adversary.
            return error, torch.cat([logits - logits.mean(1, keepdim=True), *told], dim=1), each

        def guessing_loss(seen: Tensor, rows: Batch) -> Tensor:
            guesses = [adversary(seen) for adversary in adversaries]
            if self.joint:
                return rows.mean(F.cross_entropy(guesses[0], rows.group, reduction="none"))
            return rows.attributes_cross_entropy(guesses)

        def adversary_loss(batch: Batch) -> Tensor:
            _, seen, each = batch.once(forward)
            return guessing_loss(seen.detach(), each or batch)

        def classifier_loss(batch: Batch) -> Tensor:
            error, seen, each = batch.once(forward)
            return torch.sub(error, guessing_loss(seen, each or batch), alpha=self.alpha)

        trainer.run(
            Step(adversary_loss, adversaries, trainer.optimizer(adversaries, lr=self.adversary_lr)),
            Step(classifier_loss, model),
        )
