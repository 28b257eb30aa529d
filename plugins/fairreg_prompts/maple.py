"""MaPLe, from "MaPLe: Multi-modal Prompt Learning"."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fairreg import (
    BOTH_TARGETS,
    Batch,
    InputError,
    Needs,
    PromptDebiaser,
    PromptModel,
    PromptTower,
    Recipe,
    Step,
    Task,
    Trainer,
)


class CoupledPrompts(PromptModel):
    """A text prompt for each block, and a linear map from it to that block's visual prompt."""

    def __init__(
        self,
        vision: Any,
        tower: PromptTower,
        n_classes: int,
        depth: int,
        prior: Sequence[float] | None = None,
    ) -> None:
        super().__init__(vision, tower, n_classes, prior)
        self.deeper = nn.Parameter(0.02 * torch.randn(depth - 1, *self.context.shape))
        self.couplings = nn.ModuleList(nn.Linear(tower.width, vision.width) for _ in range(depth))

    def embed(self, x: Tensor) -> Tensor:
        pairs = zip(self.couplings, [self.context, *self.deeper], strict=True)
        return F.normalize(self.image(x, [couple(prompt) for couple, prompt in pairs]), dim=-1)

    def text_features(self) -> Tensor:
        features: Tensor = self.tower(self.context, list(self.deeper))
        return features


class MaPLeClassifier(PromptDebiaser):
    """Learns coupled prompts in both of CLIP's towers, and ignores the attributes.

    Parameters
    ----------
    depth : int
        How many blocks of each tower get prompts, at most all.
    """

    needs: ClassVar[Needs] = Needs(
        attributes=False, prompts=True, clip=True, pixels=True, targets=BOTH_TARGETS
    )
    search_space: ClassVar[Mapping[str, Sequence[Any]]] = {
        "lr": (0.001, 0.0035, 0.01),
        "depth": (3, 9),
    }

    n_ctx: int = 2
    phrase: str = "a photo of a"
    depth: int = 9

    def clip_recipe(self) -> Recipe:
        return replace(super().clip_recipe(), epochs=5, batch_size=4, lr=0.0035)

    def build(self, task: Task) -> nn.Module:
        if self.depth < 1:
            raise InputError(f"depth must be 1 or more, not {self.depth}.")
        vision: Any = task.clip_encoder.prompted_vision()
        tower = self.tower(task, vision.dim)
        depth = min(self.depth, vision.depth, tower.depth)
        return CoupledPrompts(vision, tower, task.n_classes, depth, task.prior)

    def loss(self, model: Any, batch: Batch) -> Tensor:
        return batch.cross_entropy(model.classify(model.embed(batch.x), model.text_features()))

    def train(self, model: Any, trainer: Trainer) -> None:
        step = Step(lambda batch: self.loss(model, batch), model)
        trainer.run(step, finish=lambda: model.store(model.text_features()))
