"""Judges a search's candidates on their held-out folds, and chooses one without chasing noise."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from fairreg.auditing.costs import costs_of_change
from fairreg.benchmark.measures import rare_notes
from fairreg.data.predictions import Predictions
from fairreg.errors import FairregWarning
from fairreg.metrics.metric import Metric, get_metric
from fairreg.metrics.statistics import defined_mean
from fairreg.report.statements import Statement, searches
from fairreg.report.tradeoffs import pareto_front
from fairreg.search.runs import Run
from fairreg.stats.noise import NoiseCheck
from fairreg.stats.paired.changes import Measure, Pair, of_metric
from fairreg.stats.paired.intervals import differences
from fairreg.stats.paired.performance import one_decision, overall

GAIN = ["gain", "gain_low", "gain_high"]


class Standing(NamedTuple):
    """A candidate against the best plain model, on the same rows."""

    auc_loss: float
    gap: float
    gain: float


def best_plain(runs: Sequence[Run]) -> Run:
    return max((run for run in runs if not run.mitigates), key=lambda run: run.held_out.auc)


def standing(run: Run, reference: Run, *, first_fold: bool = False) -> Standing:
    own, plain = (each.first_fold if first_fold else each.held_out for each in (run, reference))
    return Standing(plain.auc - own.auc, own.gap, plain.gap - own.gap)


@dataclass(frozen=True)
class Goal:
    """The smallest gap within the AUC budget or, given `max_gap`, the best AUC within that."""

    metric: Metric
    metric_name: str
    max_auc_loss: float
    max_gap: float | None

    def allows(self, own: Standing) -> bool:
        return (
            own.auc_loss <= self.max_auc_loss if self.max_gap is None else own.gap <= self.max_gap
        )

    def best(self, standings: Mapping[Run, Standing]) -> Run | None:
        """Of those that it allows. A tie goes to the first."""
        allowed = {run: own for run, own in standings.items() if self.allows(own)}
        if self.max_gap is None:
            return _smallest_gap(allowed) if allowed else None
        return min(allowed, key=lambda run: allowed[run].auc_loss, default=None)


class Choice(NamedTuple):
    run: Run
    frontier: pd.DataFrame
    within_noise: bool
    statements: list[Statement]
    notes: list[Statement]


def noise_floor(check: NoiseCheck) -> float:
    """A fair model's gap, as the mean over the attributes and the judged parts."""
    if not get_metric(check.metric).gap:
        return np.nan
    return float(defined_mean(np.array([check.noise_floors[n] for n in check.predictions.judged])))


def choose(runs: Sequence[Run], goal: Goal) -> Choice:
    """Take the candidate that best meets the goal, of those whose gain is credible.

    Among many noisy gaps one is always small. So where the unmitigated gap is itself within noise,
    a candidate must beat it by an interval that holds for all the candidates at once.
    """
    reference, gains = best_plain(runs), _Gains(runs, goal.metric)
    before, table = reference.held_out.predictions, _tabulate(runs, reference, gains)
    check = NoiseCheck(before, goal.metric)
    within_noise = goal.metric.gap and not any(check.beyond_noise[part] for part in before.judged)
    trusted = table.pop("usable") & ((table["gain_low"] > 0) | (not within_noise))
    pool = [run for run, ok in zip(runs, trusted, strict=True) if ok or run is reference]
    by_auc = sorted(pool, key=lambda run: -run.held_out.auc)
    credible = {run: standing(run, reference) for run in by_auc}
    chosen, notes = goal.best(credible) or _smallest_gap(credible), list(rare_notes([before]))
    if goal.max_gap is None and chosen.base:
        # A cross-fitted gap flatters a repair, and the more so the more of the work it does.
        rivals = [run for run in pool if run is not chosen and goal.allows(credible[run])]
        tied = [run for run in rivals if gains.ties_with(chosen, run)]
        chosen = min([chosen, *tied], key=lambda run: (run.base or run).held_out.gap)
    if goal.max_gap is not None and not goal.allows(credible[chosen]):
        notes.insert(0, searches.MissedMaxGap(goal.max_gap))
        warnings.warn(str(notes[0]), FairregWarning, stacklevel=3)
    table["chosen"] = [run is chosen for run in runs]
    plain, best = (
        searches.Candidate(
            *run.description, run.held_out.auc, goal.metric_name, abs(run.held_out.gap)
        )
        for run in (reference, chosen)
    )
    statements: list[Statement] = [searches.Unmitigated(plain, noise_floor(check), within_noise)]
    if chosen.mitigates:
        gain, low, high = table.loc[table["chosen"], GAIN].iloc[0]
        statements += [searches.Chosen(best), searches.Gain(gain, low, high, len(runs))]
    else:
        statements.append(searches.PlainModelKept(best.method, within_noise))
    if chosen is not reference:
        statements += _costs(before, chosen.held_out.predictions)
    return Choice(chosen, table, within_noise, statements, notes)


class _Gains:
    """How much less of the gap one candidate has than another, exactly as a study measures it."""

    def __init__(self, runs: Sequence[Run], metric: Metric) -> None:
        self.repeats = {run: {0: run.held_out.predictions} for run in runs}
        self.sign = 1 if metric.greater_is_better else -1
        self.measures: dict[str, Measure] = {"gap": of_metric(metric)}
        if metric == get_metric("delta_ed"):  # A study's intervals hold for it and the AUC at once.
            self.measures = {"auc": Pair.auc, "gap": Pair.gap}

    def over(self, reference: Run) -> list[tuple[float, ...]]:
        """Each one's gain, with intervals that hold for all of them at once."""
        gains = dict.fromkeys(self.repeats, (0.0, 0.0, 0.0))
        for (run, name), change in differences(self.repeats, reference, self.measures).items():
            if name == "gap":
                value, *limits = self.sign * np.array(change[:3])
                gains[run] = value, *sorted(limits)
        return list(gains.values())

    def ties_with(self, best: Run, rival: Run) -> bool:
        """Whether the best leads by no more than a standard error.

        The variation between fits is left out, or an unsteady rival would tie by being unsteady.
        """
        lead = self.measures["gap"](Pair(self.repeats[best], self.repeats[rival]))
        return self.sign * lead.value <= lead.sampling_error


def _tabulate(runs: Sequence[Run], reference: Run, gains: _Gains) -> pd.DataFrame:
    """Each one's AUC and gap against the best plain model."""
    table = pd.DataFrame(
        [(*run.description, run.mitigates, run.held_out.auc, run.held_out.gap) for run in runs],
        columns=["method", "params", "mitigates", "auc", "gap"],
    )
    predictions = [run.held_out.predictions for run in runs]
    if predictions[0].target.shape[1] == 2:
        figures = pd.DataFrame(map(overall, predictions))
        table = table.join(figures[["sensitivity", "specificity"]])
    table["auc_loss"] = reference.held_out.auc - table["auc"]
    table[GAIN] = gains.over(reference)
    usable = ~np.array(list(map(one_decision, predictions))) & table["gap"].notna()
    front = pareto_front(table["gap"].where(usable).to_numpy(), table["auc"].to_numpy())
    return table.assign(on_frontier=front, usable=usable)


def _smallest_gap(standings: Mapping[Run, Standing]) -> Run:
    return min(standings, key=lambda run: np.nan_to_num(standings[run].gap, nan=np.inf))


def _costs(before: Predictions, after: Predictions) -> list[Statement]:
    """What the chosen model costs against the plain one."""
    if before.target.shape[1] == 2:
        return costs_of_change(before, after)
    wrong = (
        sum(int(np.sum(q.truth & ~q.decided)) for q in each.parts[None].questions)
        for each in (before, after)
    )
    return [searches.Misclassified(len(before.sample), *wrong)]
