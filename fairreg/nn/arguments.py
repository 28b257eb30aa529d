"""Checks what a user's own training loop passes to a loss."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from fairreg.errors import InputError


def as_rows(name: str, values: Any, beside: Tensor | None = None) -> Tensor:
    """An argument as a tensor, with the rows and the device of the tensor `beside` it."""
    if isinstance(values, Tensor):
        rows = values
    else:
        try:
            array = np.array(values)
            # MPS has no float64.
            rows = torch.from_numpy(array.astype(np.float32) if array.dtype == float else array)
        except (TypeError, ValueError, RuntimeError):
            raise InputError(
                f"{name} must be a tensor or an array of numbers, not {values!r:.60}. Number "
                "named groups or classes from 0, as pandas.factorize does."
            ) from None
    if beside is None:
        return rows
    if rows.shape[:1] != beside.shape[:1]:
        raise InputError(
            f"{name} has the shape {tuple(rows.shape)}, but the batch has {len(beside)} rows. "
            "Pass one entry for each row of the batch."
        )
    return rows.to(beside.device)


def as_codes(name: str, values: Tensor, count: int | None = None, advice: str = "") -> Tensor:
    """Groups or classes as whole numbers from 0 to below `count`, with -1 for unknown.

    The check reads the values, which makes a GPU wait. `advice` ends its message.
    """
    codes = values.long()
    wrong = (codes != values) | (codes < -1)
    if count is not None:
        wrong |= codes >= count
    if wrong.any():
        limit = "" if count is None else f" to {count - 1}"
        raise InputError(
            f"{name} must hold whole numbers from 0{limit}, or -1 for unknown, but it holds "
            f"{values[wrong][0].item():g}. {advice}".strip()
        )
    return codes


def row_weights(sample_weight: Any, beside: Tensor) -> Tensor:
    """One weight for each row of the tensor `beside` it, in its type; 1 where none are given."""
    if sample_weight is None:
        return beside.new_ones(len(beside))
    weight = as_rows("sample_weight", sample_weight, beside)
    if weight.numel() != len(beside):
        raise InputError(f"sample_weight must be one number a row, not {tuple(weight.shape)}.")
    return weight.flatten().to(beside.dtype)


def full_precision(values: Tensor) -> Tensor:
    """The values in float32, unless they are in float64."""
    return values if values.dtype == torch.float64 else values.float()
