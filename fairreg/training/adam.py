"""torch's fused Adam, with less work in Python around its kernel."""

from itertools import starmap
from typing import Any

import torch
from torch import Tensor


class Adam(torch.optim.Adam):
    """On a small network, `step` takes ten times as long as the update. `quick_step` does not."""

    def quick_step(self) -> None:
        """As `step`, to the last bit. Where that is enough, it only calls the kernel."""
        groups = [
            (group, [p for p in group["params"] if p.grad is not None])
            for group in self.param_groups
        ]
        states = [[self.state[parameter] for parameter in moving] for _, moving in groups]
        hooked = self._optimizer_step_pre_hooks or self._optimizer_step_post_hooks
        watched = hooked or "step" in vars(self)  # A scheduler wraps the instance's `step`.
        started = all(map(all, states))  # A parameter's first `step` makes its state.
        if watched or not started or not all(starmap(_fits_the_kernel, groups)):
            self.step()
            return
        for (group, moving), own in zip(groups, states, strict=True):
            if moving:
                _update(group, moving, own)


def _fits_the_kernel(group: dict[str, Any], moving: list[Any]) -> bool:
    """A plugin may change a group's options. One call takes tensors of one device and type."""
    usual = group["fused"] and not group["amsgrad"]
    return usual and len({(parameter.device, parameter.dtype) for parameter in moving}) <= 1


def _update(group: dict[str, Any], moving: list[Any], states: list[dict[str, Tensor]]) -> None:
    steps, means, squares = ([s[key] for s in states] for key in ("step", "exp_avg", "exp_avg_sq"))
    kernel = torch._fused_adamw_ if group["decoupled_weight_decay"] else torch._fused_adam_
    with torch.no_grad():
        torch._foreach_add_(steps, 1)
        kernel(
            moving, [parameter.grad for parameter in moving], means, squares, [], steps,
            lr=group["lr"], beta1=group["betas"][0], beta2=group["betas"][1],
            weight_decay=group["weight_decay"], eps=group["eps"], amsgrad=False,
            maximize=group["maximize"],
        )  # fmt: skip
