"""Which statements hold of a fitted post-processor, whichever it is."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fairreg.auditing.costs import cost_statements, count_costs
from fairreg.data.groups import Flags, Floats
from fairreg.data.targets import FEWEST_CASES, reaches
from fairreg.data.thresholds import ThresholdRule
from fairreg.repair import risks
from fairreg.repair.fitted import FittedPart, PartReport
from fairreg.repair.rates import Parity
from fairreg.repair.rows import LabelledRows, Learnt
from fairreg.repair.scale import Scale
from fairreg.report.statements import Statement, Text, repairs as say

PERFECT_AUC = 0.999


class Performance(NamedTuple):
    """A model's figures at one threshold. The gap is the mean over the attributes."""

    auc: float
    gap: float
    sensitivity: float
    specificity: float


def report(
    rows: LabelledRows,
    learnt: Learnt,
    adjusted: Floats,
    threshold: float,
    parity: Parity,
    *,
    has_path: bool,
) -> PartReport:
    """Of what `predict` will decide for these rows. Doubts come first, and then the verdict."""

    def measure(auc: float, decided: Flags) -> Performance:
        rates = rows.grouped.accuracies(rows.grouped.cell_sums(decided))
        return Performance(auc, rows.grouped.gap(decided, parity), *rates)

    decided, before = reaches(adjusted, threshold), measure(rows.auc, rows.flagged)
    after = None if learnt.state is None else measure(rows.grouped.auc(adjusted), decided)
    costs = count_costs(rows.truth, rows.flagged, decided, rows.sample)
    own = [Text(each) if isinstance(each, str) else each for each in learnt.statements]
    statements = [*_doubts(rows, before.auc), *(s for s in own if isinstance(s, say.Doubt))]
    remarks, title = [s for s in own if not isinstance(s, say.Doubt)], parity.constraint.title
    if after is not None:
        statements += [
            say.NothingToCompare(changed=True)
            if np.isnan(before.gap)
            else say.GapAndAuc(title, before.gap, after.gap, before.auc, after.auc),
            *cost_statements(costs),
            *remarks,
            say.FromRowsOfFit(),
        ]
    elif np.isnan(before.gap):
        statements += [say.NothingToCompare(changed=False), *remarks]
    else:
        statements += [
            say.LeftAlone(title, before.gap, rows.within_noise, has_path),
            say.RatesStay(before.sensitivity, before.specificity),
            *remarks,
        ]
    frontier = _two_points(before, after) if learnt.frontier is None else learnt.frontier
    return PartReport(rows.within_noise, statements, costs, frontier)


def overview(
    parts: Mapping[Any, FittedPart], reports: Mapping[Any, PartReport], doubts: list[Statement]
) -> list[Statement]:
    """Which findings are repaired, and then what each of those gained and who pays.

    `doubts` are about no one finding. A single label has only its own statements.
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
    shared: list[Statement] = []
    for name, own in reports.items():
        for each in own.statements:
            if isinstance(each, say.Caveat | say.FromRowsOfFit):
                shared.append(each)
            elif each not in doubts and (name not in quiet or isinstance(each, say.Doubt)):
                statements.append(each.about(name))
    return list(dict.fromkeys([*statements, *shared, *doubts]))


def scale_doubts(rule: ThresholdRule, scale: Scale) -> list[Statement]:
    suits_probabilities = rule.name == "fixed" and not rule.source and 0 < rule.value < 1
    return [say.ThresholdOffScale(rule.value)] if suits_probabilities and scale.top != 1 else []


def _doubts(rows: LabelledRows, auc: float) -> Iterator[Statement]:
    """Signs that the scores, or the operating point, are not what the user takes them for."""
    truth, flagged, weights, scale = rows.truth, rows.flagged, rows.weights, rows.score_map.scale
    n_cases = int(truth.sum())
    many_of_each = min(n_cases, len(rows) - n_cases) >= FEWEST_CASES
    if auc < 0.5:
        yield say.NoBetterThanGuessing(auc)
    elif auc >= PERFECT_AUC and many_of_each and not rows.out_of_fold:
        yield say.PerfectScores(auc)
    yield from scale_doubts(rows.rule, scale)
    if flagged.all() or not flagged.any():
        yield say.OneDecision()
    elif rows.rule.name == "prevalence" and risks.looks_enriched(scale, rows.grouped):
        yield say.EnrichedSample(
            prevalence=float(np.average(truth, weights=weights)),
            mean_risk=risks.mean_risk(rows.grouped),
            false_alarm_rate=float(np.average(flagged[~truth], weights=weights[~truth])),
        )
    if few_cases := rows.rule.doubt(n_cases):
        yield say.WordedDoubt(few_cases)


def _two_points(before: Performance, after: Performance | None) -> pd.DataFrame:
    """The frontier without a path: the model as it is, and as it is adjusted, if it is."""
    points = pd.DataFrame([before] if after is None else [before, after])
    points.insert(0, "strength", points.index.astype(float))
    points.insert(2, "auc_loss", before.auc - points["auc"])
    points.insert(3, "auc_loss_error", np.where(points.index, np.nan, 0.0))
    return points.assign(chosen=points.index == points.index[-1])
