"""The shift that meets a requirement, beats an incumbent, or does both.

A smoothed problem proposes shifts. Each then gets exact cuts, so that the promise holds of the
rows' real decisions: with the attributes a cut for each group, and else one for everyone.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from fairreg.data.groups import Codes, Flags, Floats
from fairreg.data.thresholds import ThresholdRule
from fairreg.metrics.statistics import ratio
from fairreg.repair.features import GroupShifts
from fairreg.repair.fewest_alarms import FewestAlarms, Targets
from fairreg.repair.floors import Floors
from fairreg.repair.path import STRENGTHS, ShiftFeatures, smoothed
from fairreg.repair.rates import Baseline, mean_gap
from fairreg.repair.rows import BY_PREVALENCE, LabelledRows, ScoredRows
from fairreg.repair.shift import (
    UNBOUNDED,
    Limits,
    Point,
    Shift,
    Smoothed,
    as_frontier,
    just_below,
    one_thread,
)

# What is met exactly on these rows fails on half of all new samples. So the false alarms stay below
# the incumbent's, by the first of these many standard errors that the scores allow.
ALARM_MARGINS = (0.75, 0.4, 0.0)
# More cases in the groups that are ahead widen the gap. So their margin is kept only if the two
# margins leave this share of the false alarms that there are to spare.
CASE_MARGIN, LEAST_LEFT = 0.5, 0.85
ROUNDS = 2  # A shift by features changes the order within a group, and so the group's target.
FEWEST_FOUND = 10  # A group that found fewer is never cut above everyone, on so little evidence.


def at_working_point(rows: LabelledRows) -> LabelledRows:
    """The rows with a threshold near the one that the repair will have, whatever the model's."""
    cuts = []
    if rows.incumbent is not None:
        cuts.append(BY_PREVALENCE.choose(rows.incumbent, rows.raw_scores, rows.weights))
    if rows.floor is not None:
        rule = ThresholdRule("sensitivity", rows.floor)
        cuts.append(rule.choose(rows.truth, rows.raw_scores, rows.weights))
    return replace(rows, scale=replace(rows.scale, cut=min(cuts)))


@dataclass(frozen=True)
class Solution:
    """A shift of the features, or of the `groups` that it brings."""

    shift: Shift
    groups: GroupShifts | None = None
    frontier: pd.DataFrame | None = None

    def shifts(self, rows: ScoredRows, features: ShiftFeatures) -> Floats:
        return self.shift.of(self.groups.transform(rows) if self.groups else features)


@dataclass(frozen=True)
class FloorSearch:
    """Shifts the rows so that their own cut makes the promised decisions.

    The `tables` are the rows' features: first out of fold, which stand for new patients', and then
    as `predict` will see them. The promise holds for each.
    """

    rows: LabelledRows
    limits: Limits
    tables: Sequence[ShiftFeatures]

    def run(self) -> Solution:
        if self.rows.incumbent is None:
            return self._meet_requirement()
        cautious = self._incumbent_bar(CASE_MARGIN, ALARM_MARGINS[0])
        bars = [self._incumbent_bar(0.0, margin) for margin in ALARM_MARGINS]
        if self._spare(*cautious) > max(LEAST_LEFT * self._spare(*bars[-1]), 0):
            bars = [cautious]
        proposals = list(self._proposals(bars[0][0]))
        for found, budget in bars:
            points = [self._measure(*each, found, budget) for each in proposals]
            if within := [point for point in points if point["alarms"] <= budget]:
                chosen = self._choose(within)
                break
        else:  # Cases come first.
            chosen = min(points, key=lambda point: point["alarms"])
        before = {"strength": 0.0, **self._baseline.measure(self.rows.cell_sums(self.rows.before))}
        before["auc"] = np.nan  # The incumbent has only decisions.
        position = 1 + next(k for k, point in enumerate(points) if point is chosen)
        solution: Solution = chosen["solution"]
        return replace(solution, frontier=as_frontier([before, *points], position))

    @cached_property
    def floors(self) -> Floors:
        return Floors(self.rows)

    @property
    def _by_group(self) -> bool:
        return self.rows.features is None

    @property
    def _no_shift(self) -> Floats:
        return np.zeros(self.tables[0].table.shape[1])

    @cached_property
    def _start(self) -> Smoothed:
        return Smoothed.of(at_working_point(self.rows), self.tables[0])

    @cached_property
    def _baseline(self) -> Baseline:
        return Baseline(self.rows, self.rows, self._start.decided)

    def _meet_requirement(self) -> Solution:
        """With a cut for each group, any other shift of them would change no decision."""
        proposals = [self._no_shift]
        for _ in range(0 if self._by_group else ROUNDS):
            proposals.append(self._solve(self._problem(proposals[-1], None), 0.0))
        placed = [self._place(coefficients, None, -np.inf) for coefficients in proposals]
        return min(placed, key=lambda each: each[2])[0]

    def _spare(self, found: Floats, budget: float) -> float:
        """The false alarms that are left once these cases are found, without any other shift."""
        return budget - self._place(self._no_shift, found, -np.inf)[2]

    def _incumbent_bar(self, case_margin: float, alarm_margin: float) -> tuple[Floats, float]:
        """The cases that each group must find, and the most false alarms, both as weights."""
        rows, floors, incumbent = self.rows, self.floors, self.rows.before
        found = floors.sums(rows.truth & incumbent)
        cuts = floors.matching(rows.raw_logits, found)
        # The errors are those of the paired differences, where the two find as many cases.
        changes = rows.weights * (1.0 * (rows.raw_logits >= cuts[floors.groups]) - incumbent)
        units = floors.groups * (rows.patients.max() + 1) + rows.patients
        by_unit = pd.Series(changes * rows.truth).groupby(units).sum() ** 2
        errors = by_unit.groupby(by_unit.index // (rows.patients.max() + 1)).sum() ** 0.5
        error = np.linalg.norm(np.bincount(rows.patients, changes * ~rows.truth))
        alarms = rows.weights @ (incumbent & ~rows.truth)
        # A margin under one case is dropped, or every small group would have to find another.
        typical = np.nan_to_num(ratio(floors.cases, np.bincount(floors.groups, rows.truth)), nan=1)
        more = typical * np.floor(case_margin * errors.to_numpy() / typical)
        return found + more, float(alarms - alarm_margin * error) * (1 + 1e-12)

    def _cuts(self, scores: Floats, found: Floats | None) -> Floats:
        """The highest that each group may have."""
        cuts = np.full(len(self.floors.cases), np.inf)
        if found is not None:
            cuts = self.floors.matching(scores, found)
        if self.rows.floor is not None:
            cuts = np.minimum(cuts, self.floors.required(scores)[0].cuts)
        return cuts

    def _proposals(self, found: Floats) -> Iterator[tuple[float, Floats]]:
        """No shift at all, and then that of each strength."""
        yield 0.0, self._no_shift
        problem = self._problem(self._no_shift, found)
        for strength in [0.0, *STRENGTHS] if problem.basis.size else []:
            yield float(strength), self._solve(problem, strength)

    def _problem(self, coefficients: Floats, found: Floats | None) -> FewestAlarms:
        """Each group's target is its smoothed sensitivity at its exact cut, after this shift."""
        rows, floors, start = self.rows, self.floors, self._start
        scores = rows.raw_logits + self.tables[0].shifts(coefficients)
        decided = smoothed((scores - self._cuts(scores, found)[floors.groups]) / start.spread)
        rates = np.nan_to_num(ratio(floors.sums(rows.truth * decided), floors.cases))
        # Without the attributes, the smallest group can hold down everyone's cut.
        importance = floors.cases if self._by_group else np.ones(len(rates))
        targets = Targets(floors.groups[start.kept], rates, importance / importance.sum())
        compared = start.baseline.comparisons
        return FewestAlarms(start.summary, start.margins, start.features, compared, targets)

    def _solve(self, problem: FewestAlarms, strength: float) -> Floats:
        with one_thread():
            return np.asarray(self._start.spread * problem.solve(strength)[:-1])

    def _place(
        self, coefficients: Floats, found: Floats | None, budget: float
    ) -> tuple[Solution, Floats, float]:
        """Cut where the floors demand, and lower while the false alarms stay within the budget.

        Also return the shifted logits, and the false alarms.
        """
        rows, groups = self.rows, self.floors.groups
        views = [rows.raw_logits + table.shifts(coefficients) for table in self.tables]
        cuts = np.min([self._cuts(scores, found) for scores in views], axis=0)
        if found is not None:
            rule = ThresholdRule("sensitivity", min(found.sum() / self.floors.cases.sum(), 1))
            everyones = views[0].max() + 1
            if found.any():
                everyones = rule.choose(rows.truth, views[0], rows.weights)
            few = np.bincount(groups, rows.truth & rows.before) < FEWEST_FOUND
            cuts = np.where(few | np.isinf(cuts), np.minimum(cuts, everyones), cuts)
        if not self._by_group:
            cuts[:] = cuts.min()
        spent = max(self._spend(scores, scores >= cuts[groups], budget) for scores in views)
        cuts = just_below(np.minimum(cuts, spent), np.concatenate(views))
        alarms = max(rows.weights @ ((scores >= cuts[groups]) & ~rows.truth) for scores in views)
        shifted = views[0] + rows.cut - cuts[groups]
        if self._by_group:
            solution = Solution(Shift([1.0], 0.0, UNBOUNDED), self._group_shifts(shifted))
        else:
            solution = Solution(Shift(coefficients.tolist(), rows.cut - cuts[0].item(), UNBOUNDED))
        return solution, shifted, float(alarms)

    def _spend(self, scores: Floats, flagged: Flags, budget: float) -> float:
        """The lowest case's score down to which all may be flagged, besides those `flagged`."""
        rows = self.rows
        left = budget - rows.weights @ (flagged & ~rows.truth)
        others = np.flatnonzero(~flagged & ~rows.truth)
        order = others[np.argsort(-scores[others])]
        beyond = scores[order][np.cumsum(rows.weights[order]) > left]
        within = scores[rows.truth & (scores > beyond.max(initial=-np.inf))]
        return float(within.min(initial=np.inf))

    def _group_shifts(self, shifted: Floats) -> GroupShifts:
        """A group that the fit did not see goes by the wider groups that it belongs to."""
        rows, floors = self.rows, self.floors
        shifts, (groupings, patterns) = shifted - rows.raw_logits, floors.wider

        def means(codes: Codes, size: int) -> Floats:
            sums = (np.bincount(codes + 1, rows.weights * v, size + 1)[1:] for v in (shifts, 1))
            return ratio(*sums)

        wider = np.full(len(patterns.codes), -np.inf)
        if rows.incumbent is not None:
            wider = np.concatenate([means(each.codes, len(each.labels)) for each in groupings])
        if rows.floor is not None:
            cuts = just_below(floors.required(rows.raw_logits)[1], rows.raw_logits)
            wider = np.fmax(wider, rows.cut - cuts)
        own, known = means(floors.groups, len(floors.cases)), np.isfinite(wider)
        return GroupShifts(
            floors.distinct.codes.tolist(), own.tolist(),
            patterns.codes[known].tolist(), wider[known].tolist(),
        )  # fmt: skip

    def _measure(
        self, strength: float, coefficients: Floats, found: Floats, budget: float
    ) -> Point:
        solution, shifted, alarms = self._place(coefficients, found, budget)
        sums = self.rows.cell_sums(shifted >= self.rows.cut)
        return {
            "strength": strength,
            **self._baseline.measure(sums, shifted),
            "denoised_gap": mean_gap(self._baseline.comparisons, sums, denoised=True),
            "solution": solution,
            "alarms": alarms,
        }

    def _choose(self, points: list[Point]) -> Point:
        """The promise comes before the budget in AUC, and that before the gap."""
        affordable = list(filter(self.limits.affordable, points))
        if not affordable:
            return min(points, key=lambda point: point["auc_loss"])
        enough = filter(self.limits.reached, affordable)
        return next(enough, min(affordable, key=lambda point: point["denoised_gap"]))
