"""Which statements hold of one model: what voids its audit, the verdict, and who is worse off."""

import math
from collections.abc import Iterable
from itertools import zip_longest
from typing import Any, TypeVar

from fairreg.auditing import caveats, trends
from fairreg.auditing.cautions import one_decision
from fairreg.auditing.results import AuditResults, PartResults, ValueResults
from fairreg.data.groups import JOINT
from fairreg.data.sample import Sample
from fairreg.report.statements import Statement, audit_verdicts as says, gathered
from fairreg.report.statements.audit_cautions import Which
from fairreg.report.statements.audit_caveats import Kind, Remark
from fairreg.report.statements.audit_verdicts import Calibration
from fairreg.stats.bounds import ALPHA
from fairreg.stats.contrasts import Disparity
from fairreg.stats.gaps import TESTS, Gap

T = TypeVar("T")

N_LEADING = 3  # The differences that the first screen spells out.
NO_HARM = "decision_rate"  # The share flagged follows prevalence.


def alerts(audit: AuditResults) -> list[Statement]:
    """Signs that the numbers do not mean what they seem to."""
    return gathered(
        alert.about(name) for name, part in audit.parts.items() for alert in part_alerts(part)
    )


def part_alerts(part: PartResults, model: Which = None) -> list[Statement]:
    return [*part.doubts, *one_decision(part.predicted, model)]


def headline(audit: AuditResults) -> list[Statement]:
    """The verdict and the worst harms. Without any, how large a gap the data still allow."""
    if not audit.n_tests and not any(p.predicted.decides_alike for p in audit.parts.values()):
        return [nothing_to_compare(audit.sample)]
    harms = _harms(audit)
    top = [_groups_differ(audit, list(harms)), *_leading(harms)] if harms else _no_harm(audit)
    if not top:
        return [Remark(Kind.NO_VERDICT), *caveats.rarity(audit)]
    return [*top[:2], *prevalences(audit), *top[2:], *caveats.rarity(audit)]


def details(audit: AuditResults) -> list[Statement]:
    """The harms that the headline leaves out, and what the audit could not see."""
    harms = _harms(audit)
    leading = _leading(harms)
    further = [harm for own in harms.values() for harm in own if harm not in leading]
    if not audit.several:  # Each finding's section of the page has its own.
        further += [*shares_flagged(audit.parts[None]), *trends.within_noise(audit.parts[None])]
    unseen = (
        caveat.about(name) for name, part in audit.parts.items() for caveat in caveats.of_part(part)
    )
    return further + gathered(unseen)


def nothing_to_compare(sample: Sample) -> Statement:
    any_two = any(len(grouping.labels) > 1 for grouping in sample.groupings)
    return says.NothingToCompare(
        sample.min_group_size if any_two else None, bool(sample.few_unknown)
    )


def shares_flagged(part: PartResults) -> list[Statement]:
    """Differences that need not be harms."""
    flagged = [_difference(d, part.sample) for d in part.disparities if d.test == NO_HARM]
    return [*flagged, Remark(Kind.SHARE_FLAGGED)] if flagged else []


def prevalence(part: PartResults, model: Which = None) -> list[Statement]:
    """Where prevalence differs most clearly, and whether a score means the same there."""
    if not part.prevalences:
        return []
    contrast = max(part.prevalences, key=lambda each: each.low)
    others = tuple(each.attribute for each in part.prevalences if each is not contrast)
    return [says.PrevalenceDiffers(contrast, others, _calibration(part, contrast.attribute), model)]


def prevalences(audit: AuditResults, model: Which = None) -> list[Statement]:
    """The same for a whole audit. Several findings share one statement."""
    if not audit.several:
        return prevalence(audit.parts[None], model)
    states = {
        name: {each.attribute: _calibration(part, each.attribute) for each in part.prevalences}
        for name, part in audit.parts.items()
        if part.prevalences
    }
    return [says.PrevalencesDiffer(states, model)] if states else []


def harmful(part: PartResults) -> list[Disparity]:
    return [disparity for disparity in part.disparities if disparity.test != NO_HARM]


def harmed_by(part: PartResults) -> dict[str, list[str]]:
    """By test, the attributes whose groups differ in it, in any order or along their own."""
    pairs = [(trend.test, trend.attribute) for trend in trends.beyond_noise(part)]
    pairs += [(disparity.test, disparity.contrast.attribute) for disparity in harmful(part)]
    found = {test: list(dict.fromkeys(by for own, by in pairs if own == test)) for test in TESTS}
    return {test: attributes for test, attributes in found.items() if attributes}


def own_gaps(part: PartResults) -> list[says.MetricBeyondNoise]:
    """The user's own gaps that exceed noise."""
    beyond = [(key, gap) for key, gap in part.each_gap.items() if gap.exceeds_noise]
    return [says.MetricBeyondNoise(*key, gap) for key, gap in beyond if key[1] in part.metrics]


def value_headline(audit: ValueResults) -> list[Statement]:
    """The verdict on a number per case, and the groups behind it."""
    sample, differences = audit.sample, audit.disparities
    if not audit.n_tests:
        return [nothing_to_compare(sample)]
    attributes = tuple(d.contrast.attribute for d in differences)
    verdict = says.MeanVerdict(
        audit.target_name, attributes, sample.within_name, bool(audit.doubts)
    )
    if differences or audit.doubts:
        better = audit.greater_is_better
        return [verdict, *(says.MeanDifference(d, sample.unit, better) for d in differences)]
    limits = {by: gap.high for (by, _), gap in audit.each_gap.items() if gap.tests}
    return [verdict, says.MeanGapStillPossible(*max(limits.items(), key=lambda each: each[1]))]


def _harms(audit: AuditResults) -> dict[Any, list[Statement]]:
    """By part: first those with more missed cases in some group, and then the commoner ones."""

    def urgency(name: Any) -> tuple[bool, float]:
        part = audit.parts[name]
        return "tpr" in harmed_by(part), part.errors.cases

    ranked = sorted(audit.parts, key=urgency, reverse=True)
    harms = {name: [h.about(name) for h in _part_harms(audit.parts[name])] for name in ranked}
    return {name: own for name, own in harms.items() if own}


def _part_harms(part: PartResults) -> list[Statement]:
    """The clearest of each kind comes first, so that the first screen does not repeat itself."""
    kinds: dict[str, list[Statement]] = {test: [] for test in TESTS}
    # A trend says more than the pair of groups that shows it best.
    for trend in trends.beyond_noise(part):
        kinds[trend.test].append(trends.harm(trend, part.sample))
    for disparity in sorted(harmful(part), key=_clarity, reverse=True):
        kinds[disparity.test].append(_difference(disparity, part.sample))
    return [*_in_turn(kinds.values()), *own_gaps(part)]


def _leading(harms: dict[Any, list[Statement]]) -> list[Statement]:
    return _in_turn(harms.values())[:N_LEADING]


def _in_turn(lists: Iterable[list[T]]) -> list[T]:
    """The first of each list, then the second of each, and so on."""
    return [item for turn in zip_longest(*lists) for item in turn if item is not None]


def _clarity(disparity: Disparity) -> tuple[bool, float]:
    """One attribute is easier to act on than an intersection, which shows its gap again."""
    return disparity.contrast.attribute != JOINT, disparity.contrast.low


def _difference(disparity: Disparity, sample: Sample) -> Statement:
    contrast = disparity.contrast
    worse = contrast.lower if disparity.test == "tpr" else contrast.higher
    shown = sample.shows_counts(contrast.attribute, worse.group)
    return says.Difference(disparity, sample.unit, shown)


def _groups_differ(audit: AuditResults, harmed: list[Any]) -> Statement:
    within = audit.sample.within_name
    in_prevalence = any(audit.parts[name].prevalences for name in harmed)
    if audit.several:
        return says.GroupsDifferInFindings(tuple(harmed), len(audit.parts), within, in_prevalence)
    metrics: dict[str, list[str]] = {}
    for gap in own_gaps(audit.parts[None]):
        metrics.setdefault(gap.metric, []).append(gap.attribute)
    return says.GroupsDiffer(harmed_by(audit.parts[None]), metrics, within, in_prevalence)


def _no_harm(audit: AuditResults) -> list[Statement]:
    """The verdict on the parts that nothing voids, if there are any."""
    parts, within = audit.parts, audit.sample.within_name
    doubtful = tuple(name for name, part in parts.items() if part_alerts(part))
    cleared = tuple(name for name, part in parts.items() if part.n_tests and name not in doubtful)
    if not cleared:
        return []
    name = max(cleared, key=lambda name: parts[name].errors.cases)
    part = parts[name]
    if audit.several:
        verdict = says.NoDifference(within, cleared=cleared, doubtful=doubtful)
    else:
        verdict = says.NoDifference(within, tuple(q.label for q in part.predicted.undecided))
    # The largest gap in missed cases that the data allow, by one attribute.
    gaps = {by: gap for (by, metric), gap in part.each_gap.items() if metric == "tpr_gap"}
    attributes = [by for by, gap in gaps.items() if by != JOINT and gap.tests]
    if not attributes or "tpr_gap" in part.metrics:
        return [verdict]
    by = max(attributes, key=lambda by: gaps[by].high)
    several_classes = len(part.predicted.questions) > 1
    return [verdict, says.GapStillPossible(by, gaps[by], several_classes, within, name)]


def _calibration(part: PartResults, attribute: str) -> Calibration:
    gap = part.tested[attribute].get("calibration_gap", Gap())
    if not part.predicted.has_risks or math.isnan(gap.p_value):
        return Calibration.UNTESTED
    if gap.exceeds_noise:
        return Calibration.FAILS
    return Calibration.DOUBTFUL if gap.p_value <= ALPHA else Calibration.HOLDS
