"""The steps of a run: their losses and optimisers, and the samplers that order an epoch."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fairreg.data.groups import Codes
from fairreg.nn import distributed
from fairreg.nn.finetuning import heights
from fairreg.nn.runtime import Runtime
from fairreg.training.adam import Adam
from fairreg.training.batch import Batch
from fairreg.training.recipe import Recipe

Sampler = Callable[[Codes, np.random.Generator], Codes]


class Step:
    """A loss and what it trains. The steps of a run alternate on each batch.

    Parameters
    ----------
    loss : callable
        From a `Batch` to a scalar.
    parameters : module, or iterable of modules and parameters
        Only these receive its gradient. Modules are moved to the device, and are in training mode
        during the run.
    optimizer : torch.optim.Optimizer, optional
        Its own, or one that steps share. By default the trainer makes one.
    """

    def __init__(
        self,
        loss: Callable[[Batch], Tensor],
        parameters: nn.Module | Iterable[nn.Module | Tensor],
        optimizer: torch.optim.Optimizer | None = None,
    ) -> None:
        parts = [parameters] if isinstance(parameters, nn.Module) else list(parameters)
        self.loss, self.optimizer = loss, optimizer
        self.modules = [part for part in parts if isinstance(part, nn.Module)]
        self.parameters = trainable(parts)


def trainable(parts: Iterable[nn.Module | Tensor]) -> list[Tensor]:
    """The parameters that take gradients, each once."""
    found = (p for x in parts for p in (x.parameters() if isinstance(x, nn.Module) else [x]))
    return list(dict.fromkeys(p for p in found if p.requires_grad))


def shuffled(rows: Codes, rng: np.random.Generator) -> Codes:
    """Each row once, in random order."""
    return rng.permutation(rows)


def balanced(keys: Tensor) -> Sampler:
    """Draw with replacement, so that every key that occurs is equally likely."""
    all_keys = keys.cpu().numpy()

    def sample(rows: Codes, rng: np.random.Generator) -> Codes:
        chance = 1 / np.bincount(all_keys[rows])[all_keys[rows]]
        return rng.choice(rows, len(rows), p=chance / chance.sum())

    return sample


class Optimisation:
    """The modules and optimisers of one `Trainer.run`. It applies the steps to a batch in turn."""

    def __init__(
        self, steps: Sequence[Step], model: nn.Module, recipe: Recipe, runtime: Runtime
    ) -> None:
        self.steps = [step for step in steps if step.parameters]
        self.runtime = runtime
        self.parameters = list(dict.fromkeys(p for step in steps for p in step.parameters))
        self.trains_model = not set(model.parameters()).isdisjoint(self.parameters)
        modules = [module for step in steps for module in step.modules]
        self.modules = nn.ModuleList([model, *modules] if self.trains_model else modules)
        self.modules.to(runtime.device)
        self.recipe, pretrained = recipe, heights([model, *modules])
        self.optimizers = [
            step.optimizer or recipe.make_optimizer(step.parameters, recipe.lr, pretrained)
            for step in self.steps
        ]
        for optimizer in self.optimizers:
            _start_momentum(optimizer)
        self.waiting: set[Tensor] = set()  # No gradient is computed for these.
        self.scaler = torch.GradScaler(runtime.device.type, enabled=runtime.dtype == torch.float16)

    def follow_schedule(self, elapsed: float, epochs: int) -> None:
        factor = self.recipe.lr_factor(elapsed, epochs)
        backbone = self.recipe.backbone_factor(elapsed, epochs)
        self.waiting = set()
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                share = backbone if group.get("pretrained") else 1.0
                group["lr"] = group.setdefault("initial_lr", group["lr"]) * factor * share
                self.waiting.update(() if share else group["params"])

    def update(self, batch: Batch) -> Tensor:
        """Return the sum of the steps' losses, left on the device."""
        total = None
        for step, optimizer in zip(self.steps, self.optimizers, strict=True):
            loss = step.loss(batch)
            total = loss.detach() if total is None else total + loss.detach()
            moving = step.parameters
            if self.waiting:
                moving = [parameter for parameter in moving if parameter not in self.waiting]
            if loss.requires_grad and moving:  # A term may have no usable rows.
                self._descend(loss, moving, optimizer)
                for parameter in step.parameters:
                    parameter.grad = None
        return batch.weight.new_zeros(()) if total is None else total

    def _descend(
        self, loss: Tensor, moving: list[Tensor], optimizer: torch.optim.Optimizer
    ) -> None:
        _backward(self.scaler.scale(loss), moving)
        if self.runtime.shared:
            distributed.average_gradients(moving)
        if isinstance(optimizer, Adam) and not self.scaler.is_enabled():
            optimizer.quick_step()
        else:
            self.scaler.step(optimizer)
            self.scaler.update()

    def is_finite(self) -> bool:
        # One sum, since each value that is read makes a GPU wait.
        return math.isfinite(sum(parameter.detach().sum() for parameter in self.parameters))

    def state(self) -> dict[str, Any]:
        return {
            "modules": self.modules.state_dict(),
            "parameters": [parameter.detach() for parameter in self.parameters],
            "optimizers": [optimizer.state_dict() for optimizer in self.optimizers],
            "scaler": self.scaler.state_dict(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.modules.load_state_dict(state["modules"])
        for parameter, saved in zip(self.parameters, state["parameters"], strict=True):
            parameter.detach().copy_(saved)
        for optimizer, saved in zip(self.optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(saved)
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])


def _backward(loss: Tensor, inputs: list[Tensor]) -> None:
    """``loss.backward``, whose checks in Python take a tenth of a small network's step on a CPU."""
    if loss.device.type != "cpu" or loss.ndim:
        loss.backward(inputs=inputs)
        return
    torch.autograd.Variable._execution_engine.run_backward(
        (loss,), (torch.ones_like(loss),), keep_graph=False, create_graph=False,
        inputs=tuple(inputs), allow_unreachable=True, accumulate_grad=True,
    )  # fmt: skip


def _start_momentum(optimizer: torch.optim.Optimizer) -> None:
    """Fused SGD leaves its momentum unset if the gradient scaler skips the first step."""
    for group in optimizer.param_groups if isinstance(optimizer, torch.optim.SGD) else []:
        if group["fused"] and group["momentum"] and not group["dampening"]:
            for parameter in group["params"]:
                optimizer.state[parameter].setdefault(
                    "momentum_buffer", torch.zeros_like(parameter)
                )
