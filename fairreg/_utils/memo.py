"""Keeps what is derived from a fitted model's plain data, such as a list's array."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Derived = TypeVar("Derived")
MOST_KEPT = 32


class _Identity:
    """A key that holds its value, so that no other object can get the same id meanwhile."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value


def once_for_each(derive: Callable[[Any], Derived]) -> Callable[[Any], Derived]:
    """Cache a function by its argument's identity. Neither that nor the result may be changed.

    A model keeps lists, which can be saved. Of thousands of columns, going through one again would
    take longer than predicting a row.
    """
    cached = functools.lru_cache(MOST_KEPT)(lambda key: derive(key.value))
    return lambda value: cached(_Identity(value))


@once_for_each
def stored_array(values: list[Any]) -> NDArray[Any]:
    """A model's list as a read-only array."""
    array = np.array(values)
    array.flags.writeable = False
    return array
