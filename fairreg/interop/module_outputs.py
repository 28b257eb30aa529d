"""Finds out what a trained network gives: which of its outputs, and logits or probabilities."""

import contextlib
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal

import torch
from torch import Tensor

from fairreg.data.scores import are_probabilities
from fairreg.errors import InputError, preview

Scale = Literal["logits", "probabilities"]

# Names of autograd's nodes. The first kind only moves values about, or averages them.
PASSING = (
    "View", "UnsafeView", "Reshape", "Squeeze", "Unsqueeze", "Select", "Slice", "ToCopy", "Clone",
    "Index", "Mean", "Stack", "Cat",
)  # fmt: skip
SQUASHING = ("SigmoidBackward", "SoftmaxBackward")
UNBOUNDED = ("AddmmBackward", "MmBackward", "MvBackward", "ConvolutionBackward", "LogSoftmax")


def class_outputs(output: Any, n_rows: int, widths: Collection[int]) -> Tensor:
    """The classes' outputs, a row for each input. Of several tensors, one must have their width."""
    output = getattr(output, "logits", output)
    if isinstance(output, Mapping):
        output = output.get("logits", list(output.values()))
    parts = output if isinstance(output, tuple | list) else [output]
    tensors = [part for part in parts if isinstance(part, Tensor)]
    fitting = [part for part in tensors if part.ndim and part.numel() / n_rows in widths]
    if len(tensors) == 1 or len(fitting) == 1:
        return (fitting or tensors)[0].reshape(n_rows, -1)
    shapes = preview(tuple(part.shape) for part in tensors) or "none"
    raise InputError(
        f"The module returns a {type(output).__name__}, and it is unclear which of its tensors "
        f"({shapes}) holds the classes' outputs. Wrap it in a module that returns that one alone."
    )


def scale_of(forward: Callable[[Tensor], Tensor], x: Tensor) -> Scale | None:
    """What the network's last operation gives, if that shows. `x` is one row of input."""
    # Not every module can be traced, or takes made-up inputs.
    with contextlib.suppress(Exception), torch.inference_mode(False), torch.enable_grad():
        # The second copy lets a module work in place.
        traced = x.clone().requires_grad_(x.is_floating_point()).clone()
        if scale := _last_operation(forward(traced).grad_fn):
            return scale
    with contextlib.suppress(Exception):
        extremes = forward(torch.cat([x, 100 * x, -100 * x, x + 100, x - 100])).double().cpu()
        if not are_probabilities(extremes.numpy()):
            return "logits" if extremes.isfinite().all() else None
        if extremes.shape[1] > 1 and (extremes.sum(1) - 1).abs().max() < 1e-5:
            return "probabilities"
    return None


def _last_operation(node: Any) -> Scale | None:
    """Read the autograd graph, which shows a function as well as a layer."""
    if node is None:
        return None
    if node.name().startswith(PASSING):
        sources = {_last_operation(source) for source, _ in node.next_functions}
        return sources.pop() if len(sources) == 1 else None
    if node.name().startswith(SQUASHING):
        return "probabilities"
    return "logits" if node.name().startswith(UNBOUNDED) else None
