"""Lets one task ask a model for its scores and its features, and read the rows only once."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fairreg.data.groups import Codes
from fairreg.data.inputs import Inputs


class _Reading(NamedTuple):
    model: Any
    X: Any
    features: Tensor  # Before any projection; of a network on pixels, its embedding.


_readings: ContextVar[list[_Reading] | None] = ContextVar("readings", default=None)


@contextlib.contextmanager
def reading_once() -> Iterator[None]:
    """Within the block, a model keeps the features of each X. Neither may be changed there."""
    outer = _readings.get()
    token = _readings.set([] if outer is None else outer)
    try:
        yield
    finally:
        _readings.reset(token)


def is_keeping() -> bool:
    return _readings.get() is not None


def keep(model: Any, X: Any, features: Tensor) -> None:
    if (readings := _readings.get()) is not None:
        readings.append(_Reading(model, X, features))


def recall(model: Any, X: Any) -> Tensor | None:
    """The features that were kept for this very object."""
    return next((r.features for r in _readings.get() or [] if r.model is model and r.X is X), None)


def take(inputs: Inputs, rows: Codes) -> Inputs:
    """`Inputs.take`, with these rows' share of the features that are kept."""
    part = inputs.take(rows)
    for model, X, features in list(_readings.get() or []):
        if X is inputs:
            keep(model, part, features[torch.from_numpy(rows)])
    return part
