"""Named rules that turn scores into decisions. A score at or above the threshold is positive."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from fairreg.data.groups import Codes, Flags, Floats
from fairreg.data.targets import Target
from fairreg.errors import InputError, preview, unknown_name

# It goes by ranks, so it suits a rare outcome and scores on any scale.
DEFAULT_RULE = "prevalence"
AUTO = "auto"  # An estimator's default, which is that rule wherever it can be applied.
# Another device rounds a float32 network's risk by less than this share of it.
DEVICE_ROUNDING = 1e-4
_SEVERAL = (Mapping, pd.Series, list, tuple, np.ndarray)


@dataclass(frozen=True)
class ThresholdRule:
    """A fixed number, ``"prevalence"`` or ``"sensitivity:0.9"``."""

    name: str
    value: float = float("nan")
    source: str = field(default="", compare=False)  # Of a number that the user did not type.

    @classmethod
    def parse(cls, rule: "float | str | ThresholdRule") -> "ThresholdRule":
        """Read a rule as users write it."""
        if isinstance(rule, ThresholdRule):
            return rule
        if isinstance(rule, _SEVERAL):
            raise InputError(
                "threshold holds several values, which is for several findings. Pass one number, "
                "or a rule such as 'prevalence'."
            )
        if rule in (AUTO, "prevalence"):
            return cls("prevalence")
        name, _, number = str(rule).rpartition(":")
        try:
            value = float(rule if isinstance(rule, Real) else number)
        except ValueError:
            forms = ["prevalence", "sensitivity:0.9", "fixed:0.5"]
            raise unknown_name("threshold rule", rule, forms) from None
        if name not in ("", "fixed", "sensitivity"):
            raise unknown_name("threshold rule", name, ["prevalence", "sensitivity", "fixed"])
        if not np.isfinite(value) or (name == "sensitivity" and not 0 < value <= 1):
            raise InputError(
                f"threshold={rule!r} is out of range: a threshold is finite, and a sensitivity is "
                "a fraction, as in 'sensitivity:0.9'."
            )
        return cls(name or "fixed", value)

    @property
    def written(self) -> float | str:
        """The inverse of `parse`."""
        if self.name == "fixed":
            return self.value
        return f"sensitivity:{self.value!r}" if self.name == "sensitivity" else self.name

    @property
    def is_given(self) -> bool:
        """Whether it is the user's own number, which stays exactly as it is."""
        return self.name == "fixed" and not self.source

    def choose(self, truth: Flags, scores: Floats, weights: Floats | None = None) -> float:
        """Find the threshold on these rows."""
        if self.name == "fixed":
            return self.value
        weights = np.ones(len(scores)) if weights is None else weights
        n_cases = float(weights[truth].sum())
        if self.name == "prevalence":
            cuts, flagged = _flagged_at_each_cut(scores, weights)
            if not n_cases:
                return float(np.nextafter(np.float32(cuts[0]), np.float32(np.inf)))
            # As near as ties allow. The lowest cut flags everyone, which is no decision.
            return float(cuts[np.abs(flagged[: max(len(cuts) - 1, 1)] - n_cases).argmin()])
        if not n_cases:
            raise InputError(
                f"The threshold rule {self.written!r} needs cases, and its rows have none. Give a "
                "number, or 'prevalence'."
            )
        cuts, found = _flagged_at_each_cut(scores[truth], weights[truth])
        return float(cuts[np.searchsorted(found, (self.value - 1e-9) * n_cases)])

    def origin(self, rows: str = "these rows") -> str:
        """Where the threshold came from, as a phrase that follows "the threshold was"."""
        if self.name == "prevalence":
            return f"set to flag as many of {rows} as have the finding"
        if self.name == "sensitivity":
            return f"set to find {100 * self.value:g}% of the cases among {rows}"
        return self.source or "given by the user"

    def doubt(self, n_cases: int, fix: str = "Hold out more with validation=.") -> str | None:
        """Say so if this many positive rows set a sensitivity only roughly."""
        if self.name != "sensitivity" or not n_cases:
            return None
        # The true sensitivity at an order statistic follows a beta distribution.
        found = int(np.ceil(self.value * n_cases - 1e-9))
        low = float(special.betaincinv(found, n_cases - found + 1, 0.025))
        if low >= self.value - 0.1:
            return None
        return (
            f"The threshold for a sensitivity of {self.value:g} rests on {n_cases} held-out cases, "
            f"so on new patients it could find as few as {low:.0%}. {fix}"
        )


@dataclass(frozen=True)
class ThresholdRules:
    """A rule for each part of a target."""

    target: Target
    rules: tuple[ThresholdRule, ...]

    @classmethod
    def parse(cls, threshold: Any, target: Target) -> "ThresholdRules":
        """Read one rule for all parts, or for several findings a mapping or a list of rules."""
        n_parts, findings = target.shape[0], target.classes.tolist()
        if n_parts == 1 or not isinstance(threshold, _SEVERAL):
            return cls(target, (ThresholdRule.parse(threshold),) * n_parts)
        if isinstance(threshold, Mapping | pd.Series):
            spelt = {str(name): name for name in findings}  # A model file's keys are text.
            given = {spelt.get(str(name), name): rule for name, rule in dict(threshold).items()}
            if strangers := [name for name in given if name not in findings]:
                raise unknown_name("finding in threshold", strangers[0], findings)
            if lacking := [name for name in findings if name not in given]:
                raise InputError(f"threshold has no value for {preview(map(repr, lacking))}.")
            threshold = [given[name] for name in findings]
        if len(threshold) != n_parts:
            raise InputError(f"threshold has {len(threshold)} values for {n_parts} findings.")
        return cls(target, tuple(map(ThresholdRule.parse, threshold)))

    @property
    def name(self) -> str:
        """``"fixed"`` if no rule needs rows, and else the first that does."""
        return next((rule.name for rule in self.rules if rule.name != "fixed"), "fixed")

    @property
    def written(self) -> Any:
        """The rules as plain data, which `parse` reads again."""
        each = [rule.written for rule in self.rules]
        return each[0] if len(set(each)) == 1 else each

    @property
    def value(self) -> float | Floats:
        """The thresholds, if they are fixed."""
        return _one_or_all([rule.value for rule in self.rules])

    def choose(self, y: Codes, probabilities: Floats, positive: int = 1) -> float | Floats:
        """Find each part's threshold on these rows."""
        chosen = []
        for rule, part in zip(self.rules, self.target.parts(y), strict=True):
            # A finding that is unknown in all these rows still has scores to rank.
            rows = part.rows if len(part.rows) else np.arange(len(y))
            scores = probabilities[rows, positive if part.column is None else part.column]
            truth = part.y == positive if len(part.rows) else np.zeros(len(y), bool)
            try:
                chosen.append(rule.choose(truth, scores))
            except InputError as error:
                raise InputError(f"{part.name}: {error}" if part.name else str(error)) from None
        return _one_or_all(chosen)

    def origin(self, rows: str = "these rows") -> str:
        """`ThresholdRule.origin`, for all the parts."""
        return ", or ".join(dict.fromkeys(rule.origin(rows) for rule in self.rules))

    def doubts(self, y: Codes, positive: int = 1) -> list[str]:
        """Say where these rows hold too few cases for a rule."""
        said = [
            doubt if part.column is None else f"{part.name}: {doubt}"
            for rule, part in zip(self.rules, self.target.parts(y), strict=True)
            if (doubt := rule.doubt(int((part.y == positive).sum())))
        ]
        if self.name == "prevalence" and not self.target.findings and positive not in y:
            said.append(
                "The rows that set the threshold hold no case, so only a score above all of theirs "
                "is flagged. Hold out more with validation=."
            )
        return said + self.without_cases(y)

    def without_cases(self, y: Codes) -> list[str]:
        """Name the findings that the prevalence rule has no case of."""
        names = [
            repr(part.name)
            for rule, part in zip(self.rules, self.target.parts(y), strict=True)
            if part.column is not None and rule.name == "prevalence" and not part.y.any()
        ]
        if not names:
            return []
        return [
            "These findings are too rare to occur in the rows that set the thresholds, so hardly "
            f"anyone is flagged for them: {preview(names)}."
        ]


def below_ties(threshold: float, risks: Floats) -> float:
    """Lower a threshold on which several of these `risks` tie, without flagging more of them.

    Patients with equal rows would all change sides on a device that rounds another way.
    """
    if np.sum(risks == threshold) < 2:
        return threshold
    next_lower = float(risks[risks < threshold].max(initial=0))
    return max(threshold * (1 - DEVICE_ROUNDING), (threshold + next_lower) / 2)


def check_threshold(threshold: Any) -> None:
    """Refuse a rule that is none, before the target is known."""
    rules = dict(threshold).values() if isinstance(threshold, Mapping) else threshold
    for rule in rules if isinstance(threshold, _SEVERAL) else [threshold]:
        ThresholdRule.parse(rule)


def _one_or_all(thresholds: list[float]) -> float | Floats:
    return thresholds[0] if len(thresholds) == 1 else np.array(thresholds)


def _flagged_at_each_cut(scores: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The distinct scores from the highest down, and the weight of the rows that reach each."""
    if (weights == 1).all():  # Counting needs no argsort, and is three times as quick.
        cuts, totals = np.unique(scores, return_counts=True)
        return cuts[::-1], np.cumsum(totals[::-1], dtype=float)
    cuts, ranks = np.unique(scores[weights > 0], return_inverse=True)
    return cuts[::-1], np.cumsum(np.bincount(ranks, weights[weights > 0])[::-1])
