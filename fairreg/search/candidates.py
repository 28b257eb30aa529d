"""The methods that a search tries, and the setting that each tries next."""

import math
from collections.abc import Generator, Sequence
from numbers import Real
from typing import Any

import numpy as np

from fairreg import registry
from fairreg.benchmark.entries import Entry, Method, as_methods, last_step
from fairreg.data.thresholds import DEFAULT_RULE
from fairreg.errors import InputError, preview
from fairreg.methods import adapters
from fairreg.needs import Strength
from fairreg.repair.base import Postprocessor

# Yields settings, and is sent how far the last one went: 1 is the edge of what the user allows.
Settings = Generator[dict[str, Any], float, None]

# Fixed names, so that installing a plugin changes no search.
QUICK_METHODS, SLOW_METHODS = ("fair-probe", "reweight"), ("fcro", "frp")
DEFAULT_METHODS = (*QUICK_METHODS, *SLOW_METHODS)
WIDEST_FOR_TREES = 200  # A wider table is likely an embedding, on which trees are slow and poor.
NEAR_THE_EDGE = 0.15
NARROWEST_BRACKET = math.log(1.25)


def unmitigated() -> list[Method]:
    """A plain network, a plain linear probe, and trees; the AUC budget counts from the best."""
    strength = registry.resolve("debiaser", "fair-probe").strength_range
    return [Method("erm"), Method("fair-probe", {strength.parameter: 0.0}), Method("boosting")]


def split_named(methods: Any) -> tuple[list[Method], list[Any]]:
    """The methods that a user names, and the post-processors that were among them."""
    classifiers, postprocessors = [], []
    for method in as_methods(methods or []):
        given = method.estimator
        is_postprocessor = isinstance(given, Postprocessor) or registry.is_postprocessor(given)
        # One with settings that only a method takes is refused later, and does not lose them.
        if is_postprocessor and not (method.params or method.attributes):
            postprocessors.append(given)
        else:
            classifiers.append(method)
    return classifiers, postprocessors


def check_comparable(
    methods: Sequence[Entry], postprocessors: Sequence[Postprocessor], threshold: Any
) -> None:
    """Refuse a candidate that cannot be compared with the others."""
    for each in postprocessors:
        each.check_params()
    if deciders := [m.label for m in methods if not adapters.gives_scores(m.estimator)]:
        raise InputError(
            f"FairSearch keeps to a budget of AUC, and {preview(deciders)} gives no scores. Use "
            "compare for it."
        )
    if selecting := [m.label for m in methods if adapters.setting(m.estimator, "selection", None)]:
        raise InputError(
            f"selection is set for {preview(dict.fromkeys(selecting))}, but FairSearch refits on "
            "all rows, so none are left to choose an epoch on. Leave selection out."
        )
    given = [(m.label, last_step(m.estimator)) for m in methods if m.has_own_threshold]
    given += [
        (type(p).__name__, p) for p in postprocessors if repr(p.threshold) != repr(DEFAULT_RULE)
    ]
    if apart := [n for n, own in given if repr(getattr(own, "threshold", None)) != repr(threshold)]:
        raise InputError(
            f"A threshold is set for {preview(dict.fromkeys(apart))}, but FairSearch compares all "
            "candidates at one operating point. Pass it as FairSearch(threshold=...) instead."
        )


def free_strength(method: Entry) -> Strength | None:
    """The method's strength, unless the user has fixed it."""
    strength: Strength | None = getattr(method.estimator, "strength_range", None)
    return None if strength is None or strength.parameter in method.params else strength


def settings_of(method: Entry, budget: int, *, beyond: bool) -> Settings:
    """Follow the method's strength to the edge, or else draw from its search space.

    With `beyond`, a setting must reach the edge; without, it must stay short of it.
    """
    if strength := free_strength(method):
        start = method.estimator.get_params()[strength.parameter]
        yield from _follow(strength, start, 1 + NEAR_THE_EDGE / (2 if beyond else -2))
    else:
        for params in method.draw_settings(budget):  # noqa: UP028 (a list cannot be sent to)
            yield params


def _follow(strength: Strength, start: Any, aim: float) -> Settings:
    """False position on the logarithm of the strength, within a shrinking bracket."""
    bracket = [math.log(strength.low or strength.high / 1000), math.log(strength.high)]
    reached: list[float | None] = [None, None]
    inside = isinstance(start, Real) and strength.low < float(start) < strength.high
    place = math.log(start) if inside else sum(bracket) / 2
    while True:
        progress = yield {strength.parameter: float(f"{math.exp(place):.3g}")}
        side = int(not progress <= aim)
        bracket[side], reached[side] = place, progress
        if abs(progress - aim) <= NEAR_THE_EDGE / 2 or np.ptp(bracket) < NARROWEST_BRACKET:
            return
        weak, strong = reached
        if weak is None or strong is None or not math.isfinite(strong):
            share = 0.5
        else:
            share = min(max((aim - weak) / (strong - weak), 0.2), 0.8)
        place = bracket[0] + share * (bracket[1] - bracket[0])
