"""Judges a search's candidates on their held-out folds, and chooses one without chasing noise."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from fairreg.auditing.costs import costs_of_change, part_costs
from fairreg.benchmark.measures import rare_notes
from fairreg.data.predictions import Predictions
from fairreg.errors import FairregWarning
from fairreg.metrics.metric import Metric, get_metric
from fairreg.metrics.statistics import defined_mean
from fairreg.repair.level_up import level_up_losses
from fairreg.repair.review import cases_gained
from fairreg.report.statements import Statement, searches
from fairreg.report.tradeoffs import pareto_front
from fairreg.search.promises import BeatIncumbent, Promise
from fairreg.search.runs import Run
from fairreg.stats.noise import NoiseCheck
from fairreg.stats.paired.changes import Measure, Pair, of_metric
from fairreg.stats.paired.intervals import differences
from fairreg.stats.paired.performance import mean_gap, one_decision, overall

GAIN = ["gain", "gain_low", "gain_high"]
CLEAR_LEAD = 2  # Standard errors.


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


def eligible(runs: Sequence[Run], goal: Goal) -> list[Run]:
    """Those that keep the promise.

    Once the best plain model has been levelled up, another candidate must also make a better trade
    of its gap against its false alarms, by the repair's own measure.
    """
    kept = [run for run in runs if run.keeps_promise]
    sure = [run for run in kept if run.only_adds and run.mitigates]
    if not sure or goal.max_gap is not None:
        return kept
    judged = [reference := best_plain(runs), *kept]
    gaps, specificities = np.array([(run.held_out.gap, _specificity(run)) for run in judged]).T
    n_gaps = len(reference.held_out.predictions.sample.attributes.names)
    losses = dict(zip(judged, level_up_losses(gaps, specificities, n_gaps), strict=True))
    within_budget = [losses[run] for run in sure if goal.allows(standing(run, reference))]
    return [
        run for run in kept if run.only_adds or losses[run] < min(within_budget, default=np.inf)
    ]


def choose(
    runs: Sequence[Run], goal: Goal, promise: Promise | None = None, settled: Run | None = None
) -> Choice:
    """Take the candidate that best meets the goal, of those that keep the promise.

    Among many noisy gaps one is always small. So where the unmitigated gap is itself within noise,
    a candidate must beat it by an interval that holds for all the candidates at once. `settled` is
    a choice that was not made by the gap, and is only to be described.
    """
    reference, gains = best_plain(runs), _Gains(runs, goal.metric)
    before, table = reference.held_out.predictions, _tabulate(runs, reference, gains)
    check = NoiseCheck(before, goal.metric)
    within_noise = goal.metric.gap and not any(check.beyond_noise[part] for part in before.judged)
    # A plain model that falls behind the incumbent is not kept for being fair.
    guarded = within_noise and reference.keeps_promise
    trusted = table.pop("usable") & ((table["gain_low"] > 0) | (not guarded))
    pool = [run for run, ok in zip(runs, trusted, strict=True) if ok or run is reference]
    by_auc = sorted(pool, key=lambda run: -run.held_out.auc)
    credible = {run: standing(run, reference) for run in by_auc}
    kept = {run: credible[run] for run in eligible(by_auc, goal)}
    chosen, notes = settled or _select(credible, kept, goal, gains), list(rare_notes([before]))
    if goal.max_gap is not None and not goal.allows(credible[chosen]):
        notes.insert(0, searches.MissedMaxGap(goal.max_gap))
        warnings.warn(str(notes[0]), FairregWarning, stacklevel=3)
    if promise and not settled:
        table["keeps_promise"] = [run.keeps_promise for run in runs]
    table["chosen"] = [run is chosen for run in runs]

    plain, best = _described(reference, goal), _described(chosen, goal)
    statements: list[Statement] = [searches.Unmitigated(plain, noise_floor(check), within_noise)]
    if chosen.mitigates:
        statements.append(searches.Chosen(best))
    elif not settled:
        statements.append(searches.PlainModelKept(best.method, guarded))
    if chosen.mitigates and not settled:
        gain, low, high = table.loc[table["chosen"], GAIN].iloc[0]
        statements.append(searches.Gain(gain, low, high, len(runs)))
    if promise and not settled:
        statements += _promised(promise, chosen, goal)
        passed_over = goal.best(credible)
        if passed_over and passed_over not in kept and passed_over is not chosen:
            rival, keeps_cases = _described(passed_over, goal), passed_over.verdict.keeps_cases
            notes.insert(0, searches.PassedOver(rival, promise.name == "incumbent", keeps_cases))
    if isinstance(promise, BeatIncumbent):
        statements += _costs(promise.predictions, chosen.held_out.predictions)
    elif chosen is not reference:
        statements += _costs(before, chosen.held_out.predictions)
    return Choice(chosen, table, within_noise, statements, notes)


def _select(
    credible: Mapping[Run, Standing], kept: Mapping[Run, Standing], goal: Goal, gains: "_Gains"
) -> Run:
    if goal.max_gap is not None and kept:
        return goal.best(kept) or _smallest_gap(kept)
    if (leader := goal.best(kept)) is None:
        # The incumbent cannot be beaten on both counts, so cases come first.
        affordable = (run for run, own in credible.items() if own.auc_loss <= goal.max_auc_loss)
        return max(affordable, key=lambda run: (run.verdict.keeps_cases, _specificity(run)))
    rivals = [run for run, own in kept.items() if run is not leader and goal.allows(own)]
    if leader.only_adds:
        return leader
    # A repair that only adds to the plain model's decisions loses no case among new patients
    # either. Only a clearly smaller gap is worth giving that up for.
    sure = {run: kept[run] for run in rivals if run.only_adds and run.mitigates}
    if sure and gains.ties_with(leader, _smallest_gap(sure), errors=CLEAR_LEAD):
        return _smallest_gap(sure)
    # A cross-fitted gap flatters a repair, and the more so the more of the work it does.
    tied = [run for run in rivals if leader.base and gains.ties_with(leader, run)]
    return min([leader, *tied], key=lambda run: (run.base or run).held_out.gap)


def _specificity(run: Run) -> float:
    return overall(run.held_out.predictions)["specificity"]


def _described(run: Run, goal: Goal) -> searches.Candidate:
    measured = run.held_out
    return searches.Candidate(*run.description, measured.auc, goal.metric_name, abs(measured.gap))


def _promised(promise: Promise, chosen: Run, goal: Goal) -> list[Statement]:
    """What holds for the choice. Falling short of an incumbent is also warned of."""
    if not isinstance(promise, BeatIncumbent):
        if not chosen.only_adds:
            return [searches.KeepsEachGroupsCases()]
        if chosen.base is None:
            return []
        before, after = (run.held_out.predictions.judged for run in (chosen.base, chosen))
        costs = [part_costs(before[name], after[name]) for name in before]
        return [cases_gained(costs, over_findings=None not in before)]
    gap = abs(mean_gap(promise.predictions, goal.metric))
    statement = searches.AgainstIncumbent(goal.metric_name, gap, chosen.keeps_promise)
    if not chosen.keeps_promise:
        warnings.warn(str(statement), FairregWarning, stacklevel=4)
    return [statement]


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

    def ties_with(self, best: Run, rival: Run, errors: float = 1) -> bool:
        """Whether the best leads by no more than so many standard errors.

        The variation between fits is left out, or an unsteady rival would tie by being unsteady.
        """
        lead = self.measures["gap"](Pair(self.repeats[best], self.repeats[rival]))
        return self.sign * lead.value <= errors * lead.sampling_error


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
