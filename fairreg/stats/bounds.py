"""Estimates with their confidence limits, and the arithmetic that combines them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from fairreg.data.groups import Floats
from fairreg.metrics.statistics import defined_mean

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


class Summary(NamedTuple):
    """One figure with its 95% limits."""

    value: float = np.nan
    low: float = np.nan
    high: float = np.nan

    @classmethod
    def of(cls, bounds: Bounds) -> "Summary":
        return cls(bounds.value.item(), bounds.low.item(), bounds.high.item())


@dataclass(frozen=True)
class Proportion:
    """Estimates between 0 and 1.

    `size` is the effective sample size: how many independent rows would be as precise.
    """

    value: Floats
    size: Floats

    def bounds(self, tail: Floats | float = TAIL) -> Bounds:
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

    def bounds(self, tail: Floats | float = TAIL) -> Bounds:
        """The limits, each of which fails with probability `tail`."""
        margin = -special.ndtri(tail) * np.sqrt(self.variance)
        return Bounds(self.value, margin, margin)


@dataclass(frozen=True)
class MeanEstimate:
    """Means, with the degrees of freedom and the skewness of their errors."""

    value: Floats
    variance: Floats
    degrees_of_freedom: Floats
    skewness: Floats

    def bounds(self, tail: Floats | float = TAIL) -> Bounds:
        """Student's limits, widened towards the long tail by Johnson's Edgeworth term."""
        error, t = np.sqrt(self.variance), -special.stdtrit(self.degrees_of_freedom, tail)
        lean = self.skewness * (2 * special.ndtri(tail) ** 2 + 1) / 6
        return Bounds(self.value, error * (t - lean.clip(max=0)), error * (t + lean.clip(min=0)))


Estimate = Proportion | NormalEstimate | MeanEstimate


def term_bounds(term: str, estimates: Mapping[str, Estimate], tail: Floats | float) -> Bounds:
    """The limits of a quantity, or of a sum or a difference of two, even from a row or two.

    MOVER takes a margin to grow in proportion to the normal quantile z, and so undercovers in tiny
    groups. So the margins at z/sqrt(2) are also summed, and the wider limit is kept. For normal
    estimates of equal variance, the two agree.
    """
    if term in estimates:
        return estimates[term].bounds(tail)
    first, sign, second = term.split()

    def addends(tail: Floats | float) -> tuple[Bounds, Bounds]:
        other = estimates[second].bounds(tail)
        return estimates[first].bounds(tail), -other if sign == "-" else other

    a, b = addends(tail)
    mover = a + b
    a, b = addends(special.ndtr(special.ndtri(tail) / np.sqrt(2)))
    down, up = np.maximum(mover.down, a.down + b.down), np.maximum(mover.up, a.up + b.up)
    return Bounds(mover.value, down, up)


def mean_of_classes(classes: Sequence[Estimate], tail: float = TAIL) -> Bounds:
    """The macro average over the classes.

    The margins are averaged too: the classes share their rows, so their errors need not cancel.
    """
    limits = Bounds.concatenate([estimate.bounds(tail) for estimate in classes])
    return Bounds(*(defined_mean(part, axis=0) for part in (limits.value, limits.down, limits.up)))
