"""How long and how fast to train."""

import math
import re
import statistics
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from fairreg.errors import InputError, unknown_name
from fairreg.training.adam import Adam
from fairreg.training.task import Task

OPTIMIZERS = ("adamw", "adam", "sgd")
SCHEDULES = ("cosine", "constant")
WARMUP_LR = 1e-5
NOISY_R2 = 0.22  # Up to this, labels gain nothing from a higher rate.


@dataclass(frozen=True)
class Recipe:
    """Optimiser settings. A method proposes one, and the user's arguments override its fields.

    `warmup` is ``"linear"`` or ``"constant"`` for a first epoch from or at 1e-5, or None.

    A fine-tuned backbone waits for `head_epochs`, while the new layers train at `head_factor`
    times `lr`. Then its rate grows for an epoch, to `lr` in its last block, and to `layer_decay`
    of that at its input.
    """

    epochs: int
    batch_size: int
    lr: float
    weight_decay: float
    optimizer: str = "adamw"
    schedule: str = "cosine"
    warmup: str | None = None
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    head_epochs: int = 0
    head_factor: float = 1.0
    layer_decay: float = 1.0

    def __post_init__(self) -> None:
        for name, kind in [("epochs", Integral), ("batch_size", Integral), ("lr", Real)]:
            value = getattr(self, name)
            if not isinstance(value, kind) or not float(value) > 0:
                whole = "whole " if kind is Integral else ""
                raise InputError(f"{name} must be a {whole}number above 0, not {value!r}.")
        if not isinstance(self.weight_decay, Real) or not self.weight_decay >= 0:
            raise InputError(f"weight_decay must be 0 or more, not {self.weight_decay!r}.")
        if self.optimizer not in OPTIMIZERS:
            raise unknown_name("optimizer", self.optimizer, OPTIMIZERS)
        if self.schedule not in SCHEDULES:
            raise unknown_name("schedule", self.schedule, SCHEDULES)

    def overridden(self, given: Mapping[str, Any]) -> "Recipe":
        """Apply the user's arguments. ``"0.3x"`` is a multiple of this recipe's value.

        An `lr` that is a number holds for every layer, from the first step.
        """
        values = dict(given)
        if isinstance(values.get("lr"), Real):
            values |= {"head_epochs": 0, "head_factor": 1.0, "layer_decay": 1.0}
        for name in ("lr", "weight_decay"):
            if isinstance(text := values.get(name), str) and re.fullmatch(r"\d*\.?\d+x", text):
                values[name] = float(text[:-1]) * getattr(self, name)
        return replace(self, **values)

    def make_optimizer(
        self, parameters: Iterable[Any], lr: float, heights: Mapping[Tensor, float] | None = None
    ) -> torch.optim.Optimizer:
        """A fused optimiser: on small networks the update is a large share of a step.

        `heights` places a fine-tuned backbone's parameters, from 0 at its input to 1.
        Without it, every parameter has the rate `lr`.
        """
        is_flat = (self.head_epochs, self.head_factor, self.layer_decay) == (0, 1, 1)
        if heights is not None and not is_flat:
            parameters = self._by_height(parameters, lr, heights)
        decay = self.weight_decay
        if self.optimizer == "sgd":
            return torch.optim.SGD(parameters, lr, momentum=0.9, weight_decay=decay, fused=True)
        decoupled = self.optimizer == "adamw"
        return Adam(
            parameters,
            lr,
            self.betas,
            self.eps,
            decay,
            fused=True,
            decoupled_weight_decay=decoupled,
        )

    def _by_height(
        self, parameters: Iterable[Tensor], lr: float, heights: Mapping[Tensor, float]
    ) -> list[dict[str, Any]]:
        groups: dict[float | None, dict[str, Any]] = {}
        for parameter in parameters:
            height = heights.get(parameter)
            share = self.head_factor if height is None else self.layer_decay ** (1 - height)
            empty = {"params": [], "lr": lr * share, "pretrained": height is not None}
            groups.setdefault(height, empty)["params"].append(parameter)
        return list(groups.values())

    def backbone_factor(self, elapsed: float, epochs: int) -> float:
        """The share of its rate that a fine-tuned backbone has after `elapsed` epochs."""
        waits = min(self.head_epochs, epochs // 3)
        return min(1.0, max(0.0, elapsed - waits)) if waits else 1.0

    def lr_factor(self, elapsed: float, epochs: int) -> float:
        """The share of the full learning rate after `elapsed` epochs."""
        warm = 1 if self.warmup and epochs > 1 else 0
        if elapsed < warm:
            start = min(1.0, WARMUP_LR / self.lr)
            return start + (1 - start) * elapsed if self.warmup == "linear" else start
        if self.schedule == "constant":
            return 1.0
        return (1 + math.cos(math.pi * (elapsed - warm) / (epochs - warm))) / 2


def default_recipe(task: Task) -> Recipe:
    """Settings that depend on the kind of network, and on the labels' number and noise."""
    if task.finetuning:
        return _finetuning_recipe(task)
    if task.vector_dim is None:
        return Recipe(epochs_for(task, 64, steps=800), 64, lr=2e-3, weight_decay=0.05)
    epochs = epochs_for(task, 128, steps=450)
    if not task.frozen and not list(task.source.module().parameters()):
        return Recipe(epochs, 128, lr=0.02, weight_decay=0.1)  # A linear model has far to go.
    # The full rate would memorise a few thousand labels within these steps.
    n_labels = task.n_rows * task.target.shape[0]
    # Labels that the features predict well are worth fitting closely, and noisy ones are not.
    share = max(0.3, n_labels / 10_000) * max(1.0, (task.predictability / NOISY_R2) ** 2)
    return Recipe(epochs, 128, lr=1e-3 * min(1, share), weight_decay=3.0)


def _finetuning_recipe(task: Task) -> Recipe:
    """Short, since a network that has memorised its rows shows no gap on them."""
    backbone, batch_size = task.source.backbone(), 32 if task.kind == "volumes" else 64
    # Adam's steps ignore the size of the weights, which differs tenfold among published models.
    sizes = [float(p.square().mean().sqrt()) for p in backbone.parameters() if p.ndim > 1]
    has_batch_norm = any(isinstance(layer, _BatchNorm) for layer in backbone.modules())
    lr = statistics.median(sizes or [0]) * (0.006 if has_batch_norm else 0.002) or 1e-4
    epochs = min(12, max(6, epochs_for(task, batch_size, steps=250)))
    return Recipe(
        epochs, batch_size, lr, weight_decay=0.05, head_epochs=1, head_factor=1e-3 / lr,
        layer_decay=0.3,
    )  # fmt: skip


def epochs_for(task: Task, batch_size: int, steps: int) -> int:
    """The epochs that make about this many steps, but never very few or very many."""
    return min(100, max(5, round(steps / math.ceil(task.n_rows / batch_size))))
