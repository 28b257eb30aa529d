"""Chooses a shift on the path, and anchors it at the operating point."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit
from threadpoolctl import ThreadpoolController

from fairreg.data.groups import Flags, Floats
from fairreg.data.thresholds import ThresholdRule
from fairreg.metrics.constraints import CONSTRAINTS
from fairreg.repair.path import Objective, ShiftFeatures, smoothed, spread_of
from fairreg.repair.rates import Baseline, compare_rates, mean_gap, summarise
from fairreg.repair.risks import calibrate
from fairreg.repair.rows import BY_PREVALENCE, LabelledRows

Point = dict[str, Any]  # A strength, with its coefficients and what they achieve.

EDGE_STEPS = 6
LEAST_SHARE_IN_HAND = 0.06
MOVED_SHARE = 0.05  # Ties may change the number flagged by this share of it without harm.
_thread_pools = cache(ThreadpoolController)  # Finding them takes a tenth of a small fit's time.


@dataclass(frozen=True)
class Shift:
    """Logits move by features @ `coefficients` + `offset`, within `bounds`, and the cut stays."""

    coefficients: list[float]
    offset: float
    bounds: tuple[float, float]

    def apply(self, logits: Floats, features: ShiftFeatures) -> Floats:
        shifts = features.shifts(np.array(self.coefficients)) + self.offset
        return np.asarray(logits + shifts.clip(*self.bounds))


@dataclass(frozen=True)
class ShiftSearch:
    """Finds the shift of these rows that has the smallest gap within the user's limits."""

    rows: LabelledRows
    level_up: bool
    max_auc_loss: float
    max_gap: float | None

    @property
    def keeps_sensitivity(self) -> bool:
        """Whether it keeps the share of the cases that is flagged, and not that of all rows."""
        return self.level_up or self.rows.rule.name == "sensitivity"

    def run(
        self, features: ShiftFeatures, *, whole_path: bool = True
    ) -> tuple[Floats | None, pd.DataFrame | None]:
        """The best coefficients, or None if none narrow the gap, and a row for each strength.

        Without `whole_path`, the strengths end where the budget does.
        """
        rows, flagged = self.rows, self.rows.raw_logits >= self.rows.cut
        if flagged.all() or not flagged.any():
            return None, None
        kept, weights = summarise(rows, rows.raw_logits)
        summary = replace(rows.take(kept), weights=weights)
        features, spread = features.take(kept), spread_of(summary.raw_logits, summary.weights)
        # Smoothing at the cut itself would count a rating that just reaches it as half flagged.
        middle = (rows.raw_logits[flagged].min() + rows.raw_logits[~flagged].max()) / 2
        decided = smoothed((rows.raw_logits - middle) / spread)
        baseline = Baseline(summary, rows, decided)
        margins, rate = (summary.raw_logits - middle) / spread, self._rate_to_keep(decided)
        slope, intercept = calibrate(summary.raw_logits, summary)
        risks, held = expit(slope * summary.raw_logits + intercept), self._held(summary)
        objective = Objective(summary, margins, risks, features, baseline.comparisons, held, rate)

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

        points = [measure(0.0, np.zeros(features.table.shape[1]))]
        with _thread_pools().limit(limits=1):  # Threads only slow such small products down.
            for strength, found in objective.path():
                points.append(measure(strength, spread * found))
                if not (whole_path or self._affordable(points[-1])):
                    break
        beyond = next((k for k, point in enumerate(points) if not self._affordable(point)), 0)
        if beyond > 1:  # One more point, at the edge of the budget.
            inside, outside = points[beyond - 1], points[beyond]
            for _ in range(EDGE_STEPS):
                half = measure(
                    *((inside[k] + outside[k]) / 2 for k in ("strength", "coefficients"))
                )
                inside, outside = (half, outside) if self._affordable(half) else (inside, half)
            points.insert(beyond, inside)
        chosen = self._choose(points)
        frontier = pd.DataFrame(points).loc[:, :"specificity"]
        frontier = frontier.assign(chosen=frontier.index == chosen)
        return points[chosen]["coefficients"] if chosen else None, frontier

    def anchor(self, rows: LabelledRows, features: ShiftFeatures, coefficients: Floats) -> Shift:
        """Add the offset at which the old cut gives these rows the rate that is to be kept."""
        shifted, held = rows.raw_logits + features.shifts(coefficients), self._held(rows)
        if self.keeps_sensitivity:
            last = ThresholdRule("sensitivity", self._sensitivity).choose(rows.truth, shifted, held)
        else:  # Flag as many as were flagged, or as nearly as ties allow.
            last = BY_PREVALENCE.choose(rows.raw_logits >= rows.cut, shifted, held)
        # Halfway to the next score, so that rounding moves no decision.
        below = shifted[shifted < last]
        cut = (last + (below.max() if len(below) else last - 1)) / 2
        # In every group the highest score stays flagged, and the lowest does not become so.
        low, high = rows.raw_logits.min(), rows.raw_logits.max()
        margin = 1e-6 * (high - low)
        bounds = np.array([rows.cut - high + margin, rows.cut - low - margin])
        least, most = (bounds.clip(min=0) if self.level_up else bounds).tolist()
        return Shift(coefficients.tolist(), float(rows.cut - cut), (least, most))

    @cached_property
    def _sensitivity(self) -> float:
        return self._rate_to_keep(self.rows.raw_logits >= self.rows.cut)

    def _held(self, rows: LabelledRows) -> Floats:
        """The weights of the rows whose decision rate the threshold keeps."""
        return rows.weights * rows.truth if self.keeps_sensitivity else rows.weights

    def _rate_to_keep(self, decided: Floats | Flags) -> float:
        """The `_held` rows' decision rate; to level up, the best served group's sensitivity."""
        rate = float(np.average(decided, weights=self._held(self.rows)))
        if not self.level_up:
            return rate
        parity = CONSTRAINTS["true_positive_rate_parity"]
        compared = compare_rates(replace(self.rows, constraint=parity, intersections=True), decided)
        best = [float(np.max(tpr.rates - tpr.noise)) for (tpr,) in compared]
        return min(max([rate, *best]), 0.999)

    def _affordable(self, point: Point) -> bool:
        """A little is kept in hand, so that the budget mostly holds on new patients too."""
        in_hand = max(point["auc_loss_error"] / 2, LEAST_SHARE_IN_HAND * point["auc_loss"])
        return bool(point["auc_loss"] + in_hand <= self.max_auc_loss)

    def _choose(self, points: list[Point]) -> int:
        """The smallest gap within the budget, or the weakest shift that reaches `max_gap`."""
        before, gaps = points[0], {}
        for k, point in enumerate(points):
            # Where ties make a shift flag fewer, the gap must fall by more than the sensitivity.
            fewer = point["flagged"] < (1 - MOVED_SHARE) * before["flagged"]
            costly = point["sensitivity"] - before["sensitivity"] < point["gap"] - before["gap"]
            if self._affordable(point) and not (fewer and costly):
                if self.max_gap is not None and point["gap"] <= self.max_gap:
                    return k
                gaps[k] = point["denoised_gap"]
        return min(gaps, key=gaps.__getitem__)
