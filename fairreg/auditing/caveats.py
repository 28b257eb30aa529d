"""Which statements hold about what an audit could not see."""

import math
from collections.abc import Iterator
from itertools import compress
from typing import Any

import pandas as pd

from fairreg.auditing.results import AuditResults, GroupResults, PartResults, ValueResults
from fairreg.data.sample import Sample
from fairreg.data.scores import are_probabilities
from fairreg.report.statements import Statement, audit_caveats as says
from fairreg.report.statements.audit_cautions import ValuesMissing
from fairreg.report.statements.audit_caveats import Kind, Remark
from fairreg.stats.bounds import ALPHA
from fairreg.stats.cells import Cells


def of_part(part: PartResults) -> Iterator[Statement]:
    """Near misses, small groups, and what was left out."""
    predicted, questions = part.predicted, part.predicted.questions
    # A class that no row has would make every group look too small.
    groups, absent = _shown_groups(part), [q.label for q in questions if not q.truth.any()]
    if absent:
        groups = groups[~groups.index.get_level_values(-1).isin(absent)]
    yield from _near_misses(part)
    yield from _small_groups(groups[groups["too_small"]], part.sample)
    undefined = tuple(key for key, gap in part.each_gap.items() if math.isnan(gap.value))
    if undefined and part.n_tests and not predicted.decides_alike:
        yield says.UnsettledGaps(undefined, undefined=True)
    yield from Remark.if_any(Kind.FEW_UNKNOWN, part.sample.few_unknown)
    yield from Remark.if_any(Kind.ABSENT_CLASSES, absent)
    if len(never := [q.label for q in questions if not q.decided.any()]) < len(questions):
        yield from Remark.if_any(Kind.NEVER_DECIDED, never)
    if len(lacking := groups[groups[["tpr", "fpr"]].isna().any(axis=1)]):
        yield says.NoneOfAClass(tuple(lacking.index.unique("group")), _classes(lacking))
    if predicted.point.scores_are_decisions:
        yield Remark(Kind.TWO_VALUES)
    elif not predicted.has_scores:
        yield Remark(Kind.ONLY_DECISIONS)
    elif not all(are_probabilities(q.scores) for q in questions):
        yield Remark(Kind.NOT_PROBABILITIES)
    yield from withheld(part.sample)


def of_values(audit: ValueResults) -> Iterator[Statement]:
    """The same for a number per case."""
    if audit.n_without_value and not audit.doubts:
        yield ValuesMissing(audit.n_without_value)
    yield from _near_misses(audit)
    yield from withheld(audit.sample)
    small = _shown_groups(audit).query("too_small")
    yield from Remark.if_any(Kind.FEW_PATIENTS, small.index.unique("group"))


def rarity(audit: AuditResults) -> Iterator[Statement]:
    """The findings in which only a gross gap could show, and those without a whole audit."""
    parts, attributes = audit.parts, audit.sample.attributes
    if rare := {name: int(parts[name].errors.cases) for name in audit.too_rare if name in parts}:
        yield says.RareFindings(rare)
    absent = (each.name for each in audit.predictions.labels if each.name not in parts)
    yield from Remark.if_any(Kind.UNAUDITED, absent)
    untested = (name for name, p in parts.items() if not (p.n_tests or p.predicted.decides_alike))
    yield from Remark.if_any(Kind.UNTESTED, untested)
    unlabelled = tuple(
        (name, grouping.name, group)
        for name, part in parts.items()
        for grouping, labelled in zip(attributes.each(), part.sample.attributes.values, strict=True)
        for group in grouping.labels
        if group not in labelled
    )
    if unlabelled:
        yield says.UnlabelledGroups(unlabelled)


def withheld(sample: Sample) -> Iterator[Statement]:
    """Why a table has blank cells."""
    least = sample.min_group_size
    if n_tiny := sum(int(hidden.figures.sum()) for hidden in sample.withheld.values()):
        yield says.GroupsWithheld(least, n_tiny)
    if sample.within:
        sizes = Cells.cross(sample.groupings[-1], sample.within, sample.patients).patients
        if ((sizes > 0) & (sizes < least)).any():
            yield says.LevelsWithheld(least, sample.within.name)


def _near_misses(results: GroupResults) -> Iterator[Statement]:
    alone = [key for key, gap in results.each_gap.items() if gap.p_value <= ALPHA < gap.p_adjusted]
    if hints := tuple(key for key in alone if key[1] != "deodds"):
        yield says.UnsettledGaps(hints, undefined=False)


def _shown_groups(results: GroupResults) -> pd.DataFrame:
    groups = results.groups
    return groups[groups["patients"] >= results.sample.min_group_size]


def _small_groups(small: pd.DataFrame, sample: Sample) -> Iterator[Statement]:
    for grouping in sample.groupings:
        own = small[small.index.get_level_values("attribute") == grouping.name]
        left_out = set(compress(grouping.labels, sample.left_out(grouping)))
        if labels := tuple(label for label in own.index.unique("group") if label not in left_out):
            yield says.FewOfAClass(grouping.name, labels, _classes(own))


def _classes(groups: pd.DataFrame) -> tuple[Any, ...]:
    return tuple(groups.index.unique("class")) if "class" in groups.index.names else ()
