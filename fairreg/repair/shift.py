"""Chooses a shift on the path, and anchors it at the operating point."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit
from threadpoolctl import ThreadpoolController

from fairreg.data.groups import Codes, Flags, Floats
from fairreg.data.thresholds import ThresholdRule
from fairreg.repair.path import Objective, ShiftFeatures, smoothed, spread_of
from fairreg.repair.rates import Baseline, mean_gap, summarise
from fairreg.repair.risks import calibrate
from fairreg.repair.rows import BY_PREVALENCE, LabelledRows

Point = dict[str, Any]  # A strength, with its coefficients and what they achieve.

EDGE_STEPS = 6
LEAST_SHARE_IN_HAND = 0.06
MOVED_SHARE = 0.05  # Ties may change the number flagged by this share of it without harm.
UNBOUNDED = (-np.inf, np.inf)
_thread_pools = cache(ThreadpoolController)  # Finding them takes a tenth of a small fit's time.


@dataclass(frozen=True)
class Shift:
    """Logits move by features @ `coefficients` + `offset`, within `bounds`, and the cut stays."""

    coefficients: list[float]
    offset: float
    bounds: tuple[float, float]

    def of(self, features: ShiftFeatures) -> Floats:
        return (features.shifts(np.array(self.coefficients)) + self.offset).clip(*self.bounds)

    def apply(self, logits: Floats, features: ShiftFeatures) -> Floats:
        return np.asarray(logits + self.of(features))


@dataclass(frozen=True)
class Limits:
    """The pooled AUC that a shift may give up, and the gap that is small enough."""

    max_auc_loss: float
    max_gap: float | None

    def affordable(self, point: Point) -> bool:
        """A little is kept in hand, so that the budget mostly holds on new patients too."""
        in_hand = max(point["auc_loss_error"] / 2, LEAST_SHARE_IN_HAND * point["auc_loss"])
        return bool(point["auc_loss"] + in_hand <= self.max_auc_loss)

    def reached(self, point: Point) -> bool:
        return self.max_gap is not None and point["gap"] <= self.max_gap


@dataclass(frozen=True)
class Smoothed:
    """What a path is fitted on: a `summary`, which is the rows at the positions `kept`.

    `margins` are its logits' distances from the cut, in units of `spread`. `decided` are the
    smoothed decisions of all the rows.
    """

    kept: Codes
    summary: LabelledRows
    features: ShiftFeatures
    spread: float
    margins: Floats
    decided: Floats
    baseline: Baseline

    @classmethod
    def of(cls, rows: LabelledRows, features: ShiftFeatures) -> Self:
        kept, weights = summarise(rows, rows.raw_logits)
        summary, logits = replace(rows.take(kept), weights=weights), rows.raw_logits
        spread = spread_of(summary.raw_logits, summary.weights)
        # Smoothing at the cut itself would count a rating that just reaches it as half flagged.
        above, below = logits[logits >= rows.cut], logits[logits < rows.cut]
        middle = (above.min() + below.max()) / 2 if len(above) and len(below) else rows.cut
        margins = (logits - middle) / spread
        decided = smoothed(margins)
        baseline = Baseline(summary, rows, decided)
        return cls(kept, summary, features.take(kept), spread, margins[kept], decided, baseline)


@dataclass(frozen=True)
class ShiftSearch:
    """Finds the shift of these rows that has the smallest gap within the user's limits."""

    rows: LabelledRows
    limits: Limits

    @property
    def keeps_sensitivity(self) -> bool:
        """Whether it keeps the share of the cases that is flagged, and not that of all rows."""
        return self.rows.rule.name == "sensitivity"

    def run(
        self, features: ShiftFeatures, *, whole_path: bool = True
    ) -> tuple[Floats | None, pd.DataFrame | None]:
        """The best coefficients, or None if none narrow the gap, and a row for each strength.

        Without `whole_path`, the strengths end where the budget does.
        """
        rows, flagged = self.rows, self.rows.raw_logits >= self.rows.cut
        if flagged.all() or not flagged.any():
            return None, None
        start, affordable = Smoothed.of(rows, features), self.limits.affordable
        summary, features, baseline = start.summary, start.features, start.baseline

        def measure(strength: float, coefficients: Floats) -> Point:
            logits = summary.raw_logits
            if strength:
                logits = self.anchor(summary, features, coefficients).apply(logits, features)
            sums = summary.cell_sums(logits >= rows.cut)
            return {
                "strength": strength,
                **baseline.measure(sums, logits),
                "coefficients": coefficients,
                "denoised_gap": mean_gap(baseline.comparisons, sums, denoised=True),
                "flagged": sums.sum(),
            }

        points = [measure(0.0, np.empty(0))]
        with one_thread():
            for strength, found in self._path(start):
                points.append(measure(strength, start.spread * found))
                if not (whole_path or affordable(points[-1])):
                    break
        beyond = next((k for k, point in enumerate(points) if not affordable(point)), 0)
        if beyond > 1:  # One more point, at the edge of the budget.
            inside, outside = points[beyond - 1], points[beyond]
            for _ in range(EDGE_STEPS):
                half = measure(
                    *((inside[k] + outside[k]) / 2 for k in ("strength", "coefficients"))
                )
                inside, outside = (half, outside) if affordable(half) else (inside, half)
            points.insert(beyond, inside)
        chosen = self._choose(points)
        return points[chosen]["coefficients"] if chosen else None, as_frontier(points, chosen)

    def anchor(self, rows: LabelledRows, features: ShiftFeatures, coefficients: Floats) -> Shift:
        """Add the offset at which the old cut gives these rows the rate that is to be kept."""
        shifted, held = rows.raw_logits + features.shifts(coefficients), self._held(rows)
        if self.keeps_sensitivity:
            last = ThresholdRule("sensitivity", self._sensitivity).choose(rows.truth, shifted, held)
        else:  # Flag as many as were flagged, or as nearly as ties allow.
            last = BY_PREVALENCE.choose(rows.raw_logits >= rows.cut, shifted, held)
        cut = just_below(np.array(last), shifted)
        return Shift(coefficients.tolist(), float(rows.cut - cut), bounds_for(rows))

    def losses(self, gaps: Floats, specificities: Floats) -> Floats:
        """Along a path that starts at the model. The least one within the budget is chosen."""
        return gaps

    def _path(self, start: Smoothed) -> Iterator[tuple[float, Floats]]:
        """Each strength and its coefficients, in units of the spread."""
        summary, rate = start.summary, self._rate_to_keep(start.decided)
        slope, intercept = calibrate(summary.raw_logits, summary)
        risks, held = expit(slope * summary.raw_logits + intercept), self._held(summary)
        compared = start.baseline.comparisons
        return Objective(summary, start.margins, risks, start.features, compared, held, rate).path()

    @cached_property
    def _sensitivity(self) -> float:
        return self._rate_to_keep(self.rows.raw_logits >= self.rows.cut)

    def _held(self, rows: LabelledRows) -> Floats:
        """The weights of the rows whose decision rate the threshold keeps."""
        return rows.weights * rows.truth if self.keeps_sensitivity else rows.weights

    def _rate_to_keep(self, decided: Floats | Flags) -> float:
        return float(np.average(decided, weights=self._held(self.rows)))

    def _choose(self, points: list[Point]) -> int:
        """The best shift within the budget, or the weakest that reaches `max_gap`."""
        before, allowed = points[0], []
        losses = self.losses(*np.array([(p["denoised_gap"], p["specificity"]) for p in points]).T)
        for k, point in enumerate(points):
            # Where ties make a shift flag fewer, the gap must fall by more than the sensitivity.
            fewer = point["flagged"] < (1 - MOVED_SHARE) * before["flagged"]
            costly = point["sensitivity"] - before["sensitivity"] < point["gap"] - before["gap"]
            if self.limits.affordable(point) and not (fewer and costly):
                if self.limits.reached(point):
                    return k
                allowed.append(k)
        return min(allowed, key=losses.__getitem__)


def bounds_for(rows: LabelledRows) -> tuple[float, float]:
    """The shifts under which the highest score stays flagged, and the lowest does not become so."""
    low, high = rows.raw_logits.min(), rows.raw_logits.max()
    margin = 1e-6 * (high - low)
    return float(rows.cut - high + margin), float(rows.cut - low - margin)


def just_below(cuts: Floats, scores: Floats) -> Floats:
    """Halfway to the next lower score, so that rounding moves no decision."""
    ordered = np.sort(scores)
    below = np.append(ordered[0] - 1, ordered)[np.searchsorted(ordered, cuts)]
    return np.asarray((cuts + below) / 2)


def as_frontier(points: list[Point], chosen: int) -> pd.DataFrame:
    frontier = pd.DataFrame(points).loc[:, :"specificity"]
    return frontier.assign(chosen=frontier.index == chosen)


def one_thread() -> AbstractContextManager[Any]:
    """Threads only slow such small products down."""
    limit: AbstractContextManager[Any] = _thread_pools().limit(limits=1)
    return limit
