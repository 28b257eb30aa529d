"""Chooses a shift on the path, and anchors it at the operating point."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit
from threadpoolctl import threadpool_limits

from fairreg.data.groups import Flags, Floats
from fairreg.data.thresholds import DEFAULT_RULE, ThresholdRule
from fairreg.repair.path import Objective, ShiftFeatures, smoothed, spread_of
from fairreg.repair.ranking import AucLoss
from fairreg.repair.rates import (
    MOST_ROWS,
    Comparison,
    GroupedLogits,
    Parity,
    compare_rates,
    mean_gap,
)
from fairreg.repair.risks import calibrate

EDGE_STEPS = 6
LEAST_SHARE_IN_HAND = 0.06
MOVED_SHARE = 0.05  # Ties may change the number flagged by this share of it without harm.


@dataclass(frozen=True)
class Goal:
    """What the user asks for. `cut` is the threshold before the repair, as a logit."""

    parity: Parity
    level_up: bool
    max_auc_loss: float
    max_gap: float | None
    cut: float
    keeps_sensitivity: bool


@dataclass(frozen=True)
class Shift:
    """A fitted repair: logits move by features @ `coefficients` + `offset`, and the cut stays.

    With `upward`, none moves down. `bounds` are the least and the greatest move.
    """

    coefficients: list[float]
    offset: float
    upward: bool
    bounds: tuple[float, float] | None

    def apply(self, logits: Floats, features: ShiftFeatures) -> Floats:
        shifts = features.shifts(np.array(self.coefficients)) + self.offset
        shifts = shifts.clip(*self.bounds) if self.bounds else shifts
        return logits + (np.maximum(shifts, 0) if self.upward else shifts)


def fit_shift(
    grouped: GroupedLogits, features: ShiftFeatures, goal: Goal, whole_path: bool = True
) -> tuple[Shift | None, pd.DataFrame | None]:
    """The best shift, or None if none narrows the gap, and a row for each strength tried.

    Without `whole_path`, the strengths end where the budget does.
    """
    kept, weights = grouped.summary(MOST_ROWS)
    summary, summarised = grouped.take(kept, weights), features.take(kept)
    spread, flagged = spread_of(summary.logits, summary.weights), grouped.logits >= goal.cut
    if flagged.all() or not flagged.any():
        return None, None
    # Smoothing at the cut itself would count a rating that just reaches it as half flagged.
    middle = (grouped.logits[flagged].min() + grouped.logits[~flagged].max()) / 2
    decided = smoothed((grouped.logits - middle) / spread)
    comparisons = compare_rates(grouped, decided, goal.parity)
    rate = _rate_to_keep(grouped, flagged, goal)
    slope, intercept = calibrate(summary.logits, summary)
    objective = Objective(
        summary, (summary.logits - middle) / spread, expit(slope * summary.logits + intercept),
        summarised, comparisons, _held(summary, goal), _rate_to_keep(grouped, decided, goal),
    )  # fmt: skip

    auc_loss = AucLoss(summary, grouped)

    def measure(strength: float, coefficients: Floats) -> dict[str, float]:
        logits = summary.logits
        if strength:
            logits = _anchored(summary, summarised, coefficients, goal, rate).apply(
                logits, summarised
            )
        return {
            "strength": strength,
            **auc_loss(logits),
            **_rates(summary, logits, goal.cut, comparisons),
        }

    path = [(0.0, np.zeros(features.table.shape[1]))]
    points = [measure(*path[0])]
    with threadpool_limits(1):  # Threads only slow such small products down.
        for strength, found in objective.path():
            path.append((strength, spread * found))
            points.append(measure(*path[-1]))
            if not (whole_path or _affordable(points[-1], goal)):
                break
    beyond = next((k for k, point in enumerate(points) if not _affordable(point, goal)), None)
    if beyond is not None and beyond > 1:  # One more point, at the edge of the budget.
        inside, outside = path[beyond - 1], path[beyond]
        for _ in range(EDGE_STEPS):
            middle = (inside[0] + outside[0]) / 2, (inside[1] + outside[1]) / 2
            fits = _affordable(measure(*middle), goal)
            inside, outside = (middle, outside) if fits else (inside, middle)
        path.insert(beyond, inside)
        points.insert(beyond, measure(*inside))
    frontier = _choose(pd.DataFrame(points), goal)
    strength, coefficients = path[int(frontier["chosen"].argmax())]
    return _anchored(grouped, features, coefficients, goal, rate) if strength else None, frontier


def anchor(
    grouped: GroupedLogits, features: ShiftFeatures, coefficients: Floats, goal: Goal
) -> Shift:
    """The shift with these coefficients that keeps the operating point of these rows."""
    rate = _rate_to_keep(grouped, grouped.logits >= goal.cut, goal)
    return _anchored(grouped, features, coefficients, goal, rate)


def _held(grouped: GroupedLogits, goal: Goal) -> Floats:
    """The weights of the rows whose decision rate the threshold keeps."""
    return grouped.weights * (grouped.truth if goal.keeps_sensitivity or goal.level_up else 1)


def _rate_to_keep(grouped: GroupedLogits, decided: Floats | Flags, goal: Goal) -> float:
    """The decision rate of the `_held` rows; to level up, the best served group's sensitivity."""
    rate = float(np.average(decided, weights=_held(grouped, goal)))
    if not goal.level_up:
        return rate
    sensitivities = Parity("true_positive_rate_parity", intersections=True)
    compared = compare_rates(grouped, decided, sensitivities)
    best = [float(np.max(tpr.rates - tpr.noise)) for (tpr,) in compared]
    return min(max([rate, *best]), 0.999)


def _anchored(
    grouped: GroupedLogits, features: ShiftFeatures, coefficients: Floats, goal: Goal, rate: float
) -> Shift:
    """Add the offset at which the old cut gives the decision rate that is to be kept."""
    shifted, held = grouped.logits + features.shifts(coefficients), _held(grouped, goal)
    if goal.keeps_sensitivity or goal.level_up:
        last = ThresholdRule("sensitivity", rate).choose(grouped.truth, shifted, held)
    else:  # Flag as many as were flagged, or as nearly as ties allow.
        last = ThresholdRule(DEFAULT_RULE).choose(grouped.logits >= goal.cut, shifted, held)
    # Halfway to the next score, so that rounding moves no decision.
    below = shifted[shifted < last]
    cut = (last + (below.max() if len(below) else last - 1)) / 2
    # In every group the highest score stays flagged, and the lowest does not become so.
    low, high = grouped.logits.min(), grouped.logits.max()
    margin = 1e-6 * (high - low)
    bounds = float(goal.cut - high + margin), float(goal.cut - low - margin)
    return Shift(coefficients.tolist(), float(goal.cut - cut), goal.level_up, bounds)


def _rates(
    grouped: GroupedLogits, logits: Floats, cut: float, comparisons: list[list[Comparison]]
) -> dict[str, float]:
    sums = grouped.cell_sums(logits >= cut)
    sensitivity, specificity = grouped.accuracies(sums)
    return {
        "gap": mean_gap(comparisons, sums),
        "sensitivity": sensitivity,
        "specificity": specificity,
        "denoised_gap": mean_gap(comparisons, sums, Comparison.denoised_spread),
        "flagged": sums.sum() / grouped.weights.sum(),
    }


def _affordable(point: Any, goal: Goal) -> Any:
    """A little is kept in hand, so that the budget mostly holds on new patients too."""
    in_hand = np.maximum(point["auc_loss_error"] / 2, LEAST_SHARE_IN_HAND * point["auc_loss"])
    return point["auc_loss"] + in_hand <= goal.max_auc_loss


def _choose(points: pd.DataFrame, goal: Goal) -> pd.DataFrame:
    """Mark the smallest gap within the budget, or the weakest shift that reaches `max_gap`."""
    flagged, change = points.pop("flagged"), points - points.iloc[0]
    # Where ties make a shift flag fewer, it must take more off the gap than off the sensitivity.
    wasteful = (flagged < (1 - MOVED_SHARE) * flagged[0]) & (change["sensitivity"] < change["gap"])
    gaps = points.pop("denoised_gap").where(_affordable(points, goal) & ~wasteful)
    enough = gaps.notna() & (points["gap"] <= (-1 if goal.max_gap is None else goal.max_gap))
    chosen = enough.argmax() if enough.any() else gaps.fillna(np.inf).argmin()
    return points.assign(chosen=points.index == chosen)
