"""Which statements hold about what an audit could not see."""

from collections.abc import Iterator
from itertools import compress
from typing import Any

import pandas as pd

from fairreg.auditing.results import AuditResults, GroupResults, PartResults, ValueResults, distinct
from fairreg.data.sample import Sample
from fairreg.data.scores import are_probabilities
from fairreg.report.statements import Statement, audit_caveats as says
from fairreg.report.statements.audit_cautions import ValuesMissing
from fairreg.stats.bounds import ALPHA
from fairreg.stats.cells import Cells


def of_part(part: PartResults) -> Iterator[Statement]:
    """Near misses, small groups, and what was left out."""
    predicted, questions = part.predicted, part.predicted.questions
    gaps, groups = distinct(part.gaps, part.sample), _shown_groups(part)
    # A class that no row has would make every group look too small.
    if absent := tuple(q.label for q in questions if not q.truth.any()):
        groups = groups[~groups.index.get_level_values(-1).isin(absent)]
    yield from _near_misses(part)
    yield from _small_groups(groups[groups["too_small"]], part.sample)
    undefined = tuple(gaps.index[gaps["value"].isna()])
    if undefined and part.n_tests and not predicted.decides_alike:
        yield says.UndefinedGaps(undefined)
    if few := part.sample.few_unknown:
        yield says.FewUnknown(tuple(few))
    if absent:
        yield says.AbsentClasses(absent)
    never = tuple(q.label for q in questions if not q.decided.any())
    if 0 < len(never) < len(questions):
        yield says.NeverDecided(never)
    if len(lacking := groups[groups[["tpr", "fpr"]].isna().any(axis=1)]):
        yield says.NoneOfAClass(tuple(lacking.index.unique("group")), _classes(lacking))
    if not predicted.has_scores:
        yield says.OnlyDecisions(predicted.point.scores_are_decisions)
    elif not all(are_probabilities(q.scores) for q in questions):
        yield says.NotProbabilities()
    yield from withheld(part.sample)


def of_values(audit: ValueResults) -> Iterator[Statement]:
    """The same for a number per case."""
    if audit.n_without_value and not audit.doubts:
        yield ValuesMissing(audit.n_without_value)
    yield from _near_misses(audit)
    yield from withheld(audit.sample)
    if small := tuple(_shown_groups(audit).query("too_small").index.unique("group")):
        yield says.FewPatients(small)


def rarity(audit: AuditResults) -> Iterator[Statement]:
    """The findings in which only a gross gap could show, and those without a whole audit."""
    parts, attributes = audit.parts, audit.sample.attributes
    if rare := {name: parts[name].n_cases for name in audit.too_rare if name in parts}:
        yield says.RareFindings(rare)
    if absent := tuple(each.name for each in audit.predictions.labels if each.name not in parts):
        yield says.UnauditedFindings(absent)
    if untested := tuple(
        n for n, p in parts.items() if not (p.n_tests or p.predicted.decides_alike)
    ):
        yield says.UntestedFindings(untested)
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
    gaps = distinct(results.gaps, results.sample).drop("deodds", level="metric", errors="ignore")
    if hints := tuple(gaps.index[~gaps["exceeds_noise"] & (gaps["p_value"] <= ALPHA)]):
        yield says.NearMisses(hints)


def _shown_groups(results: GroupResults) -> pd.DataFrame:
    groups = distinct(results.groups, results.sample)
    return groups[groups["patients"] >= results.sample.min_group_size]


def _small_groups(small: pd.DataFrame, sample: Sample) -> Iterator[Statement]:
    for grouping in sample.groupings:
        own = small[small.index.get_level_values("attribute") == grouping.name]
        left_out = set(compress(grouping.labels, sample.left_out(grouping)))
        if labels := tuple(label for label in own.index.unique("group") if label not in left_out):
            yield says.FewOfAClass(grouping.name, labels, _classes(own))


def _classes(groups: pd.DataFrame) -> tuple[Any, ...]:
    return tuple(groups.index.unique("class")) if "class" in groups.index.names else ()
