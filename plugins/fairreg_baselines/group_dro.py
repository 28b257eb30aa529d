"""Group DRO, from "Distributionally Robust Neural Networks for Group Shifts"."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from fairreg import Batch, Step, Strength, Trainer, balanced
from fairreg_baselines.rebalancing import Rebalancing


class WorstCase(nn.Module):
    """The distribution q over cells, which drifts towards those with a high loss."""

    log_q: Tensor
    bonus: Tensor

    def __init__(self, counts: Tensor, eta: float, adjustment: float) -> None:
        super().__init__()
        self.eta = eta
        self.register_buffer("log_q", (counts > 0).float().log().log_softmax(0))
        self.register_buffer("bonus", adjustment / counts.clamp(min=1).sqrt())

    def forward(self, cell_losses: Tensor) -> Tensor:
        self.log_q = (self.log_q + self.eta * (cell_losses.detach() + self.bonus)).log_softmax(0)
        return self.log_q.exp() @ cell_losses


class GroupDROClassifier(Rebalancing):
    """Minimises the loss of the worst (group, class) cell, on cell-balanced batches.

    Parameters
    ----------
    eta : float
        The step size of q.
    adjustment : float
        The paper's C: a cell of n rows is treated as C / sqrt(n) worse than it looks.

    Notes
    -----
    Each step multiplies a cell's weight q by ``exp(eta (loss + C / sqrt(n)))``, and then minimises
    the cells' losses weighted by q. It is said to need strong regularisation and early stopping,
    which we could not check against the paper; ``selection="worst-group-auc"`` gives the latter.
    """

    search_space: ClassVar[Mapping[str, Sequence[Any]]] = {
        "eta": (0.001, 0.01, 0.1),
        "adjustment": (0.0, 1.0, 3.0),
        "weight_decay": ("0.3x", "1x", "3x"),
    }
    strength_range: ClassVar[Strength | None] = Strength("eta", 0.001, 0.1)

    eta: float = 0.01
    adjustment: float = 0.0

    def train(self, model: Any, trainer: Trainer) -> None:
        counts, cells = torch.tensor(trainer.task.cell_counts).flatten(), trainer.cell
        worst_case = WorstCase(counts, self.eta, self.adjustment)

        def loss(batch: Batch) -> Tensor:
            means, _ = batch.means_by(batch.losses(model(batch.x)), cells[batch.index], len(counts))
            robust: Tensor = worst_case(means)
            return robust

        trainer.run(Step(loss, [model, worst_case]), sampler=balanced(cells))
        self.correct_prior(model, trainer)
