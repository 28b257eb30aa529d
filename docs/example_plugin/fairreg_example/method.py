from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from torch import Tensor

from fairreg import Batch, Debiaser


class GapClassifier(Debiaser):
    """Pulls each group's mean confidence towards that of its class."""

    search_space: ClassVar[Mapping[str, Sequence[Any]]] = {"strength": (3.0, 10.0, 30.0)}

    strength: float = 10.0

    def loss(self, model: Any, batch: Batch) -> Tensor:
        logits = model(batch.x)
        confidence = (-batch.losses(logits)).exp()
        classmates = (batch.y[:, None] == batch.y) * batch.weight
        cellmates = (batch.group[:, None] == batch.group) * classmates
        gaps = cellmates @ confidence / cellmates.sum(1) - classmates @ confidence / classmates.sum(
            1
        )
        return batch.cross_entropy(logits) + self.strength * batch.mean(gaps.square())
