"""Which statements hold of a fitted post-processor, whichever it is."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from fairreg.auditing.costs import cost_statements, count_costs
from fairreg.data.groups import Floats
from fairreg.data.targets import FEWEST_CASES, reaches
from fairreg.data.thresholds import ThresholdRule
from fairreg.repair import risks
from fairreg.repair.fitted import FittedPart, Report
from fairreg.repair.preparation import RepairData
from fairreg.repair.rates import Baseline
from fairreg.repair.rows import LabelledRows, Learnt
from fairreg.repair.scale import Scale
from fairreg.report.statements import Statement, Text, repairs as say

PERFECT_AUC = 0.999


def report(
    baseline: Baseline, learnt: Learnt, adjusted: Floats, threshold: float, has_path: bool
) -> Report:
    """Of what `predict` will decide for these rows. Doubts come first, and then the verdict."""
    rows, decided, changed = baseline.rows, reaches(adjusted, threshold), learnt.state is not None
    points = [baseline.measure(rows.cell_sums(rows.flagged))]
    if changed:
        points.append(baseline.measure(rows.cell_sums(decided), adjusted))
    before, after, title = points[0], points[-1], rows.constraint.title
    costs = count_costs(rows.truth, rows.flagged, decided, rows.sample)
    verdict: list[Statement]
    if np.isnan(before["gap"]):
        verdict = [say.NothingToCompare(changed)]
    elif changed:
        verdict = [say.GapAndAuc(title, before["gap"], after["gap"], before["auc"], after["auc"])]
    else:
        verdict = [
            say.LeftAlone(title, before["gap"], rows.within_noise, has_path),
            say.RatesStay(before["sensitivity"], before["specificity"]),
        ]
    own = [Text(each) if isinstance(each, str) else each for each in learnt.statements]
    if changed:
        own = [*cost_statements(costs), *own, say.FromRowsOfFit()]
    statements = [*_doubts(rows, baseline.auc), *verdict, *own]
    statements.sort(key=lambda each: not isinstance(each, say.Doubt))
    frontier = learnt.frontier
    if frontier is None:
        frontier = pd.DataFrame(
            {"strength": float(k), **point, "chosen": point is after}
            for k, point in enumerate(points)
        )
    return Report(rows.within_noise, statements, costs, frontier)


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
    if quiet:
        statements.append(say.FindingsWithinNoise(quiet))
    if rare := tuple(name for name in parts if name not in reports):
        statements.append(say.TooRare(rare))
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
    if auc < 0.5:
        yield say.NoBetterThanGuessing(auc)
    elif auc >= PERFECT_AUC and many_of_each and not rows.out_of_fold:
        yield say.PerfectScores(auc)
    yield from _scale_doubts(rows.rule, rows.scale)
    if flagged.all() or not flagged.any():
        yield say.OneDecision()
    elif rows.rule.name == "prevalence" and risks.look_enriched(rows):
        false_alarm_rate = rows.mean(flagged & ~truth) / rows.mean(~truth)
        yield say.EnrichedSample(rows.mean(truth), risks.mean_risk(rows), false_alarm_rate)
    if few_cases := rows.rule.doubt(n_cases):
        yield say.WordedDoubt(few_cases)
