"""What an audit could not see, in plain words."""

from collections.abc import Iterator
from itertools import compress
from typing import Any

import pandas as pd

from fairreg.auditing import names
from fairreg.auditing.names import distinct, quoted
from fairreg.auditing.results import AuditResults, GroupResults, ValueResults
from fairreg.data.groups import FEWEST_UNRECORDED_OF_A_CLASS, JOINT, NOT_RECORDED
from fairreg.data.scores import are_probabilities
from fairreg.errors import preview
from fairreg.stats.bounds import ALPHA
from fairreg.stats.cells import Cells
from fairreg.stats.group_table import FEWEST_PATIENTS


def of_audit(found: AuditResults) -> list[str]:
    """Near misses, small groups, and what was left out."""
    return [*_near_misses(found), *_small_groups(found), *_left_out(found), *withheld(found)]


def of_values(found: ValueResults) -> list[str]:
    """The same for a number per case."""
    small = _shown_groups(found).query("too_small").index.unique("group")
    said = [*_near_misses(found), *withheld(found)]
    if len(small):
        said.append(
            f"Only a large gap could show in these groups, with fewer than {FEWEST_PATIENTS} "
            f"patients: {preview(map(quoted, small))}."
        )
    if found.n_without_value and not found.cautions:
        said.insert(0, f"Rows with no value: {found.n_without_value:,}, left out of everything.")
    return said


def gap_still_possible(found: AuditResults) -> Iterator[str]:
    """The largest gap in missed cases that the data allow, by one attribute."""
    if "tpr_gap" not in found.gaps.index.unique("metric").difference(list(found.extra_metrics)):
        return
    gaps = pd.DataFrame(found.gaps.xs("tpr_gap", level="metric")).drop(JOINT).dropna(subset="value")
    row: Any
    for row in gaps.nlargest(1, "high").itertuples() if len(gaps) else ():
        yield (
            f"That is no proof of fairness. By {row.Index}, {1000 * row.value:.0f} more cases per "
            f"1,000 are missed in {quoted(row.lower_group)} than in {quoted(row.higher_group)}"
            f"{_where(found, gaps.loc[row.Index])}. Chance alone gives a gap of about "
            f"{1000 * row.noise_floor:.0f}, and the true one could be as large as "
            f"{1000 * row.high:.0f}."
        )


def _where(found: AuditResults, gap: Any) -> str:
    of_class = f", for the class {quoted(gap['class'])}" if "class" in gap else ""
    within = found.sample.within
    return of_class + (f", where {within.name} is {gap['level']}" if within else "")


def _near_misses(found: GroupResults) -> Iterator[str]:
    gaps = distinct(found.gaps, found.sample).drop("deodds", level="metric", errors="ignore")
    hints = gaps.index[~gaps["exceeds_noise"] & (gaps["p_value"] <= ALPHA)]
    if len(hints):
        yield (
            "Worth checking on new data, as significant alone but not among so many tests: "
            f"{preview(names.gap_name(*key) for key in hints)}."
        )


def _shown_groups(found: GroupResults) -> pd.DataFrame:
    groups = distinct(found.groups, found.sample)
    return groups[groups["patients"] >= found.sample.min_group_size]


def _groups_of_present_classes(found: AuditResults) -> pd.DataFrame:
    """A class that no row has would make every group look too small."""
    groups = _shown_groups(found)
    absent = [question.label for question in found.model.questions if not question.truth.any()]
    return groups[~groups.index.get_level_values(-1).isin(absent)] if absent else groups


def _small_groups(found: AuditResults) -> Iterator[str]:
    groups, several = _groups_of_present_classes(found), len(found.model.questions) > 1
    for attribute, small in groups[groups["too_small"]].groupby(level="attribute", sort=False):
        if not (labels := preview(map(quoted, _compared(found, str(attribute), small)))):
            continue
        rare = preview(map(quoted, small.index.unique(-1))) if several else "one class"
        yield (
            f"By {names.attribute_name(str(attribute))}, there are fewer than {FEWEST_PATIENTS} "
            f"patients of {rare} in {labels}. Only a large gap could show there."
        )


def _compared(found: AuditResults, attribute: str, groups: pd.DataFrame) -> list[str]:
    grouping = next(g for g in found.sample.groupings if g.name == attribute)
    left_out = set(compress(grouping.labels, found.sample.left_out(grouping)))
    return [label for label in groups.index.unique("group") if label not in left_out]


def _left_out(found: AuditResults) -> Iterator[str]:
    gaps, questions = distinct(found.gaps, found.sample), found.model.questions
    undefined = [names.gap_name(*key) for key in gaps.index[gaps["value"].isna()]]
    if undefined and found.n_tests and not found.model.decides_alike:
        yield f"Undefined, for lack of groups to compare: {preview(undefined)}."
    if few := found.sample.few_unknown:
        yield (
            f"By {names.listed(few)}, {quoted(NOT_RECORDED)} has fewer than "
            f"{FEWEST_UNRECORDED_OF_A_CLASS} rows of a class, so it takes no part in the gaps."
        )
    if absent := [question.label for question in questions if not question.truth.any()]:
        yield f"No row has the class {preview(absent)}, so it has no sensitivity and no AUC."
    never = [q.label for q in questions if not q.decided.any()]
    if 0 < len(never) < len(questions):
        yield f"The model never decides for these classes: {preview(never)}."
    groups = _groups_of_present_classes(found)
    if len(lacking := groups[groups[["tpr", "fpr"]].isna().any(axis=1)]):
        of = f" ({preview(map(quoted, lacking.index.unique(-1)))})" * (len(questions) > 1)
        yield (
            f"Left out of the gaps in AUC and in one error rate, for lack of rows of a class{of}: "
            f"{preview(map(quoted, lacking.index.unique('group')))}."
        )
    if found.model.scores_are_decisions:
        yield "The scores are decisions, with only two values, so AUC and calibration are left out."
    elif not found.model.has_scores:
        yield "Only decisions were given, so AUC and calibration are left out."
    elif not all(are_probabilities(question.scores) for question in questions):
        yield "The scores are not between 0 and 1, so calibration is left out."


def withheld(found: GroupResults) -> Iterator[str]:
    """Why a table has blank cells."""
    sample, least = found.sample, found.sample.min_group_size
    n_tiny = sum(int(hidden.figures.sum()) for hidden in sample.withheld.values())
    if n_tiny:
        yield (
            f"Groups of fewer than {least} patients ({n_tiny:,} here) count in the overall figures "
            "but are not shown or compared, since that would reveal their patients' own results. "
            "Any count that would give theirs by subtraction is blank too."
        )
    if not sample.within:
        return
    sizes = Cells.cross(sample.groupings[-1], sample.within, sample.patients).patients
    if ((sizes > 0) & (sizes < least)).any():
        yield (
            f"Where a group has fewer than {least} patients in a level of {sample.within.name}, "
            f"that level's name is withheld. If it has under {least} in all such levels, those "
            "rows are not compared."
        )
