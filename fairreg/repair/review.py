"""Which statements hold of a fitted post-processor, whichever it is."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from fairreg.auditing.costs import cost_statements, count_costs
from fairreg.data.groups import Flags, Floats
from fairreg.data.targets import FEWEST_CASES, reaches
from fairreg.data.thresholds import ThresholdRule
from fairreg.metrics.constraints import CALIBRATION, CONSTRAINTS
from fairreg.repair import risks
from fairreg.repair.calibration import calibration_gap
from fairreg.repair.fitted import FittedPart, Report
from fairreg.repair.floors import Floors
from fairreg.repair.preparation import RepairData
from fairreg.repair.rates import Baseline
from fairreg.repair.rows import LabelledRows, Learnt
from fairreg.repair.scale import Scale
from fairreg.report.statements import Statement, Text, promises, repairs as say

PERFECT_AUC = 0.999


def report(
    baseline: Baseline, learnt: Learnt, adjusted: Floats, threshold: float, has_path: bool
) -> Report:
    """Of what `predict` will decide for these rows. Doubts come first, and then promises."""
    rows, decided, changed = baseline.rows, reaches(adjusted, threshold), learnt.state is not None
    points = [baseline.measure(rows.cell_sums(rows.before))]
    if changed:
        points.append(baseline.measure(rows.cell_sums(decided), adjusted))
    own = [Text(each) if isinstance(each, str) else each for each in learnt.statements]
    if rows.constraint == CONSTRAINTS[CALIBRATION]:
        if changed and not np.isnan(points[0]["gap"]):
            own.append(promises.ErrorGapAfterCalibration(*(point["gap"] for point in points)))
        for point, scores in zip(points, (rows.raw_scores, adjusted), strict=False):
            point["gap"] = calibration_gap(rows, scores)
    before, after, title = points[0], points[-1], rows.constraint.title
    # Scores that are left alone may still decide otherwise than an incumbent.
    costs = count_costs(rows.truth, rows.before, decided, rows.sample)
    verdict: list[Statement]
    if np.isnan(before["gap"]):
        verdict = [say.NothingToCompare(changed)]
    elif not changed:
        own_rates = baseline.measure(rows.cell_sums(decided))
        verdict = [
            say.LeftAlone(title, before["gap"], rows.within_noise, has_path),
            say.RatesStay(own_rates["sensitivity"], own_rates["specificity"]),
        ]
    elif rows.incumbent is not None:
        verdict = [promises.GapAgainstIncumbent(title, before["gap"], after["gap"])]
    else:
        verdict = [say.GapAndAuc(title, before["gap"], after["gap"], before["auc"], after["auc"])]
    if changed:
        own = [*cost_statements(costs), *own, say.FromRowsOfFit()]
        verdict[:0] = _price_of_promise(rows, decided, costs)
    statements = [*_doubts(rows, baseline.auc), *verdict, *own]
    statements.sort(key=lambda s: (not isinstance(s, say.Doubt), not isinstance(s, promises.Kept)))
    frontier = learnt.frontier
    if frontier is None:
        frontier = pd.DataFrame(
            {"strength": float(k), **point, "chosen": point is after}
            for k, point in enumerate(points)
        )
    return Report(rows.within_noise, statements, costs, frontier)


def cases_gained(costs: Iterable[pd.DataFrame], *, over_findings: bool = False) -> Statement:
    """What levelling up finds and costs, from tables of `count_costs`."""
    total = pd.DataFrame([table.iloc[0] for table in costs]).sum()
    changes = -float(total["missed_change"]), float(total["false_alarms_change"])
    return promises.CasesGained(*changes, over_findings)


def _price_of_promise(
    rows: LabelledRows, decided: Flags, costs: pd.DataFrame
) -> Iterator[Statement]:
    """It is read from the decisions, whatever the post-processor meant to do."""
    if rows.level_up:
        yield cases_gained([costs])
    if rows.incumbent is None:
        return
    floors, rounding = Floors(rows), 1e-9 * rows.weights.sum()
    lost = floors.sums(rows.truth & rows.incumbent) - floors.sums(rows.truth & decided)
    losers = np.array(floors.joint.labels)[(lost > rounding) & ~floors.tiny]
    missed, alarms = costs.iloc[0][["missed_change", "false_alarms_change"]].tolist()
    if len(losers):
        yield promises.LosesToIncumbent(tuple(losers.tolist()))
    elif alarms > 1e-9 * len(rows):
        yield promises.CannotBeatIncumbent(alarms, rows.floor)
    else:
        yield promises.BeatsIncumbent(-missed, -alarms)


def overview(
    data: RepairData, parts: Mapping[Any, FittedPart], reports: Mapping[Any, Report]
) -> list[Statement]:
    """Which findings are repaired, and then what each of those gained and who pays.

    What is about no one finding comes last. A single label has only its own statements.
    """
    if None in reports:
        return reports[None].statements
    changed = tuple(name for name, part in parts.items() if part.state is not None)
    quiet = tuple(name for name, own in reports.items() if own.within_noise and name not in changed)
    statements: list[Statement] = [say.FindingsRepaired(changed, len(parts))]
    if levelled := [reports[name].costs for name in changed if parts[name].promise == "level_up"]:
        statements.insert(0, cases_gained(levelled, over_findings=True))
    if quiet:
        statements.append(say.FindingsWithinNoise(quiet))
    if rare := tuple(name for name in parts if name not in reports):
        statements.append(say.TooRare(rare))
    if held := tuple(name for name in rare if name in data.floors or data.incumbent is not None):
        statements.append(promises.RareFindingsHeld(held))
    doubts = [each for rule in data.rules.rules for each in _scale_doubts(rule, data.scale)]
    doubts += map(say.WordedDoubt, data.rules.without_cases(data.y))
    shared: list[Statement] = []
    for name, own in reports.items():
        for each in own.statements:
            if isinstance(each, say.Caveat | say.FromRowsOfFit):
                shared.append(each)
            elif each not in doubts and (name not in quiet or isinstance(each, say.Doubt)):
                statements.append(each.about(name))
    return list(dict.fromkeys([*statements, *shared, *doubts]))


def _scale_doubts(rule: ThresholdRule, scale: Scale) -> list[Statement]:
    suits_probabilities = rule.name == "fixed" and not rule.source and 0 < rule.value < 1
    return [say.ThresholdOffScale(rule.value)] if suits_probabilities and scale.top != 1 else []


def _doubts(rows: LabelledRows, auc: float) -> Iterator[Statement]:
    """Signs that the scores, or the operating point, are not what the user takes them for."""
    truth, flagged, n_cases = rows.truth, rows.flagged, int(rows.truth.sum())
    many_of_each = min(n_cases, len(rows) - n_cases) >= FEWEST_CASES
    replaced = rows.floor is not None or rows.incumbent is not None  # The threshold is not kept.
    if auc < 0.5 or (auc == 0.5 and replaced):
        yield say.NoBetterThanGuessing(auc)
    elif auc >= PERFECT_AUC and many_of_each and not rows.out_of_fold:
        yield say.PerfectScores(auc)
    yield from _scale_doubts(rows.rule, rows.scale)
    if replaced:
        return
    if flagged.all() or not flagged.any():
        yield say.OneDecision()
    elif rows.rule.name == "prevalence" and risks.look_enriched(rows):
        false_alarm_rate = rows.mean(flagged & ~truth) / rows.mean(~truth)
        yield say.EnrichedSample(rows.mean(truth), risks.mean_risk(rows), false_alarm_rate)
    if few_cases := rows.rule.doubt(n_cases):
        yield say.WordedDoubt(few_cases)
