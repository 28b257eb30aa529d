"""Estimates with their confidence limits, and the arithmetic that combines them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from scipy import special

from fairreg.data.groups import Floats

# The level of every test. Each of an interval's two limits may fail with half that probability.
ALPHA = 0.05
TAIL = ALPHA / 2


@dataclass(frozen=True)
class Bounds:
    """Estimates, and how far `down` and `up` their limits lie.

    Sums and differences take their limits from Zou and Donner's MOVER (method of variance
    estimates recovery): the margins of independent estimates add in squares, each side apart,
    which keeps their skew.
    """

    value: Floats
    down: Floats
    up: Floats

    @classmethod
    def normal(cls, value: Floats, variance: Floats, tail: float) -> "Bounds":
        """Normal limits, each of which fails with probability `tail`."""
        margin = -special.ndtri(tail) * np.sqrt(variance)
        return cls(value, margin, margin)

    @classmethod
    def concatenate(cls, parts: Sequence["Bounds"]) -> "Bounds":
        """Join along the first axis."""
        return cls(*np.concatenate([(part.value, part.down, part.up) for part in parts], axis=1))

    @property
    def low(self) -> Floats:
        return self.value - self.down

    @property
    def high(self) -> Floats:
        return self.value + self.up

    def __getitem__(self, key: Any) -> "Bounds":
        return Bounds(self.value[key], self.down[key], self.up[key])

    def __neg__(self) -> "Bounds":
        return Bounds(-self.value, self.up, self.down)

    def __add__(self, other: "Bounds") -> "Bounds":
        down, up = np.sqrt(self.down**2 + other.down**2), np.sqrt(self.up**2 + other.up**2)
        return Bounds(self.value + other.value, down, up)

    def __sub__(self, other: "Bounds") -> "Bounds":
        return self + -other


class Estimate(Protocol):
    """Values that can give their limits."""

    @property
    def value(self) -> Floats: ...

    def bounds(self, tail: float = TAIL) -> Bounds: ...


@dataclass(frozen=True)
class Proportion:
    """Estimates between 0 and 1.

    `size` is the effective sample size: how many independent rows would be as precise.
    """

    value: Floats
    size: Floats

    def bounds(self, tail: float = TAIL) -> Bounds:
        """Clopper and Pearson's limits, which hold near 0 and 1 and in the smallest groups."""
        hits, misses = self.value * self.size, (1 - self.value) * self.size
        low = np.where(hits > 0, special.betaincinv(hits, misses + 1, tail), 0)
        high = np.where(misses > 0, 1 - special.betaincinv(misses, hits + 1, tail), 1)
        return Bounds(self.value, self.value - low, high - self.value)


@dataclass(frozen=True)
class NormalEstimate:
    """Estimates with normal errors, such as paired changes."""

    value: Floats
    variance: Floats

    def bounds(self, tail: float = TAIL) -> Bounds:
        """The limits, each of which fails with probability `tail`."""
        return Bounds.normal(self.value, self.variance, tail)


def sum_bounds(
    first: Estimate,
    second: Estimate,
    tail: float,
    *,
    subtract: bool,
) -> Bounds:
    """The limits of a sum or a difference of two estimates, even from a row or two.

    MOVER takes a margin to grow in proportion to the normal quantile z, and so undercovers in tiny
    groups. So the margins at z/√2 are also summed, and the wider limit is kept. For normal
    estimates of equal variance, the two agree.
    """

    def terms(tail: float) -> tuple[Bounds, Bounds]:
        return first.bounds(tail), -second.bounds(tail) if subtract else second.bounds(tail)

    a, b = terms(tail)
    mover = a + b
    a, b = terms(special.ndtr(special.ndtri(tail) / np.sqrt(2)))
    down, up = np.maximum(mover.down, a.down + b.down), np.maximum(mover.up, a.up + b.up)
    return Bounds(mover.value, down, up)
