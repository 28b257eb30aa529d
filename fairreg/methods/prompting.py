"""What prompt learners share: the cosine classifier over a prompt tower, and its recipe."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fairreg.errors import InputError
from fairreg.methods.debiaser import Debiaser
from fairreg.needs import Needs
from fairreg.nn.layers import Features, fixed_logits
from fairreg.nn.towers import PromptTower, present_minus_absent
from fairreg.training.batch import Batch
from fairreg.training.recipe import Recipe
from fairreg.training.steps import Step
from fairreg.training.task import Task
from fairreg.training.trainer import Trainer


class PromptModel(nn.Module):
    """Scaled cosines between an image's features and its classes' features.

    The class features are stored after training, so predicting never runs the tower. With a
    `prior`, which is `Task.prior`, each of `n_classes` findings has two prompts, and its logit is
    their difference added to its prior.
    """

    class_features: Tensor
    prior: Tensor

    def __init__(
        self,
        image: Features,
        tower: PromptTower,
        n_classes: int,
        prior: Sequence[float] | None = None,
    ) -> None:
        super().__init__()
        self.image, self.tower, self.paired = image, tower, prior is not None
        self.context = nn.Parameter(tower.initial_context())
        n_prompts = n_classes * (1 + self.paired)
        self.register_buffer("class_features", torch.zeros(n_prompts, image.dim))
        self.register_buffer("prior", fixed_logits(prior, n_classes), persistent=False)

    def embed(self, x: Tensor) -> Tensor:
        """Unit-length image features."""
        return F.normalize(self.image(x), dim=-1)

    def classify(self, features: Tensor, class_features: Tensor) -> Tensor:
        """Logits, from one set of class features or from one for each row."""
        classes = F.normalize(class_features, dim=-1)
        if classes.ndim == 2:
            logits = self.tower.logits(features @ classes.T)
        else:
            logits = self.tower.logits((classes @ features[:, :, None])[:, :, 0])
        return present_minus_absent(logits) + self.prior if self.paired else logits

    def store(self, class_features: Tensor) -> None:
        """Keep the class features for prediction."""
        self.class_features.copy_(class_features)

    def forward(self, x: Tensor) -> Tensor:
        return self.classify(self.embed(x), self.class_features)


class PromptDebiaser(Debiaser):
    """The base of prompt learners. As it stands it learns one context for all classes.

    Parameters
    ----------
    n_ctx : int
        The number of context vectors.
    phrase : str
        Words that the context starts as, on CLIP. Positions beyond them start at random, and
        words beyond the context stay fixed.
    class_names : sequence of str, optional
        What CLIP reads for each class, in sorted order, or for each finding. By default, the
        labels.
    """

    needs: ClassVar[Needs] = Needs(attributes=False, prompts=True)

    n_ctx: int = 16
    phrase: str = ""
    class_names: Sequence[str] | None = None

    def clip_recipe(self) -> Recipe:
        """The published settings, which apply on a frozen CLIP."""
        return Recipe(50, 32, lr=0.002, weight_decay=5e-4, optimizer="sgd", warmup="constant")

    def recipe(self, task: Task) -> Recipe:
        if task.clip and not self.finetune:
            return self.clip_recipe()
        # Cosine logits on small networks memorise their rows sooner than a linear head does.
        plain = super().recipe(task)
        return plain if task.vector_dim is None else replace(plain, lr=plain.lr / 2)

    def tower(self, task: Task, dim: int) -> PromptTower:
        """The encoder's prompt tower for these classes."""
        if self.n_ctx < 1:
            raise InputError(f"n_ctx must be 1 or more, not {self.n_ctx}.")
        names = name_classes(task, self.class_names)
        return task.source.prompt_tower(names, self.n_ctx, dim, self.phrase)

    def image_network(self, task: Task) -> Features:
        """CLIP's features stay as they are, in the space of its text tower."""
        return task.features() if task.clip else task.encoder()

    def build(self, task: Task) -> nn.Module:
        image = self.image_network(task)
        return PromptModel(image, self.tower(task, image.dim), task.n_classes, task.prior)

    def loss(self, model: Any, batch: Batch) -> Tensor:
        self._refuse_partial_loss()
        return batch.cross_entropy(model.classify(model.embed(batch.x), model.tower(model.context)))

    def train(self, model: Any, trainer: Trainer) -> None:
        step = Step(lambda batch: self.loss(model, batch), model)
        trainer.run(step, finish=lambda: model.store(model.tower(model.context)))


def name_classes(task: Task, class_names: Sequence[str] | None) -> list[str]:
    """The words for each class. A finding has a pair: ``"no edema"``, and then ``"edema"``."""
    if class_names is None:
        class_names = [str(label).replace("_", " ") for label in task.classes]
    if isinstance(class_names, str) or len(class_names) != task.n_classes:
        raise InputError(
            f"class_names={class_names!r} needs one name for each of the classes {task.classes}."
        )
    if task.findings:
        return [words for name in class_names for words in (f"no {name}", name)]
    return list(class_names)
