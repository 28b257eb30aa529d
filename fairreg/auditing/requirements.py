"""The table of a requirement, and the statements that say whether a model meets it."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from fairreg.auditing.results import OVERALL, AuditResults, under_targets
from fairreg.data.groups import JOINT, NOT_RECORDED, Flags, Grouping
from fairreg.data.predictions import PredictedPart
from fairreg.data.requirements import Floors
from fairreg.data.sample import Sample
from fairreg.data.targets import Question
from fairreg.report.statements import Statement, audit_requirements as says
from fairreg.report.statements.audit_cautions import RepeatedRows, Which
from fairreg.stats.cells import Cells, everyone
from fairreg.stats.requirements import CANNOT_TELL, FAIL, PASS, fewest_to_pass, judge_rate

COLUMNS = ["required", "value", "low", "high", "verdict", "cases", "cases_needed"]


def judge(audit: AuditResults) -> pd.DataFrame | None:
    """The table `Audit.requirements`. A finding that could not be audited is in it too."""
    if not audit.required:
        return None
    parts, sample = audit.predictions.parts, audit.predictions.sample
    each = {name: _judge_part(parts.get(name), sample, f) for name, f in audit.required.items()}
    return under_targets(each)


def overall_verdict(audit: AuditResults, table: pd.DataFrame) -> str:
    """One failure fails the model, and a pass needs every row."""
    if (table["verdict"] == FAIL).any():
        return FAIL
    return PASS if (table["verdict"] == PASS).all() and not _has_copies(audit) else CANNOT_TELL


def statements(audit: AuditResults, table: pd.DataFrame, model: Which = None) -> list[Statement]:
    """The verdict, the group that decides it most, and what limits it."""
    rows = table.reset_index().rename(columns={"class": "label"})
    failing, unsettled = (rows[rows["verdict"] == verdict] for verdict in (FAIL, CANNOT_TELL))
    verdict = overall_verdict(audit, table)
    ranks = table["verdict"].map({PASS: 0, CANNOT_TELL: 1, FAIL: 2})
    worst = ranks.groupby(level=["attribute", "group"], sort=False).max()
    # The first is all rows together, and no group.
    n_passing, n_unsettled, n_failing = np.bincount(worst.iloc[1:], minlength=3).tolist()
    deciding = next(each for each in (failing, unsettled, rows) if len(each))
    floors: dict[Any, Floors] = {}
    for row in deciding.to_dict("records"):
        floors.setdefault(row.get("target"), {})[row["quantity"]] = row["required"]
    said = [
        says.RequirementVerdict(
            verdict, tuple(floors.items()), n_passing, n_unsettled, n_failing, model
        ),
        _lowest(deciding, "value" if verdict == FAIL else "low", audit),
    ]
    return [*said, *_limits(audit, verdict, all_pass=failing.empty and unsettled.empty)]


def _lowest(rows: pd.DataFrame, column: str, audit: AuditResults) -> Statement:
    """The row whose `column` is lowest against its floor. A measured rate says more than none."""
    row: Any = rows.iloc[int((rows[column] - rows["required"]).fillna(np.inf).argmin())]
    group = None if row["group"] == "all" and row["attribute"] == OVERALL else row["group"]
    figures: dict[str, Any] = row[COLUMNS].drop("verdict").astype("Float64").astype(float).to_dict()
    said = says.GroupAgainstFloor(
        row["attribute"],
        group,
        row.get("label"),
        row["quantity"],
        verdict=row["verdict"],
        **figures,
    )
    return said.about(row["target"] if audit.several else None)


def _limits(audit: AuditResults, verdict: str, *, all_pass: bool) -> Iterator[Statement]:
    parts = [part.predicted for name, part in audit.parts.items() if name in audit.required]
    if all_pass and verdict != PASS:
        yield says.CopiesVoidPass()
    if any(part.point.threshold is not None and part.point.rule.name != "fixed" for part in parts):
        yield says.ThresholdFromTheseRows()
    excused = [by for part in parts for by in _few_unknown(part.sample, audit.predictions.sample)]
    if excused and verdict != FAIL:
        yield says.UnknownExcused(tuple(dict.fromkeys(excused)))


def _has_copies(audit: AuditResults) -> bool:
    """Copies that are taken for patients make every limit too narrow."""
    doubts = (d for name, p in audit.parts.items() if name in audit.required for d in p.doubts)
    return any(isinstance(doubt, RepeatedRows) for doubt in doubts)


def _judge_part(part: PredictedPart | None, audited: Sample, floors: Floors) -> pd.DataFrame:
    """All rows, then the groups of the `audited` rows, even if this part has no label for one."""
    few_unknown = _few_unknown(part.sample, audited) if part else []
    own = {g.name: g for g in part.sample.groupings} if part else {}
    # A model may decide something that is no class, such as "unsure".
    questions = [q for q in part.questions if q.truth.any() or len(q.scores)] if part else []
    tables = []
    for grouping in (None, *audited.groupings):
        labels = (grouping or everyone(0)).labels
        levels: dict[str, Any] = {"group": labels, "class": [q.label for q in questions]}
        if len(questions) < 2:
            del levels["class"]
        levels["quantity"] = list(floors)
        index = pd.MultiIndex.from_product(list(levels.values()), names=list(levels))
        table = pd.DataFrame(np.nan, index, COLUMNS)
        if part:
            measured = _measure(questions, part.sample, grouping and own[grouping.name], floors)
            measured = measured if "class" in levels else measured.droplevel("class")
            table = measured.reindex(index, columns=COLUMNS)
        table = _completed(table, floors)
        if grouping:
            excused = np.repeat(_excused(grouping, audited, few_unknown), len(table) // len(labels))
            table = table[~excused | (table["verdict"] != CANNOT_TELL)]
        tables.append(table)
    names = [OVERALL, *(grouping.name for grouping in audited.groupings)]
    return pd.concat(tables, keys=names, names=["attribute"])


def _measure(
    questions: list[Question], sample: Sample, grouping: Grouping | None, floors: Floors
) -> pd.DataFrame:
    """By group, class and quantity. A tiny group's verdict would show its diagnoses too."""
    cells, tables = Cells.shown(sample, grouping), {}
    for question in questions:
        for name, floor in floors.items():
            table = judge_rate(question, cells, name, floor)
            hidden = grouping and sample.withheld[grouping.name]
            tables[question.label, name] = hidden.apply(table, ["cases"]) if hidden else table
    joined = pd.concat(tables, names=["class", "quantity"])
    return joined.reorder_levels(["group", "class", "quantity"])


def _completed(table: pd.DataFrame, floors: Mapping[str, float]) -> pd.DataFrame:
    """A group without a rate cannot be judged, and needs at least the fewest cases that pass."""
    required = table.index.get_level_values("quantity").map(floors).to_numpy(float)
    unknown = table["value"].isna()
    fewest = [fewest_to_pass(floor) for floor in required]
    return table.assign(
        required=required,
        verdict=np.where(unknown, CANNOT_TELL, table["verdict"].astype(object)),
        cases=table["cases"].astype("Int64"),
        cases_needed=table["cases_needed"].mask(unknown, fewest).astype("Int64"),
    )


def _few_unknown(labelled: Sample, audited: Sample) -> list[str]:
    """The attributes whose group "not recorded" is too small to compare, in one part's rows."""
    values = zip(audited.attributes.each(), labelled.attributes.values, strict=True)
    return [
        attribute.name
        for attribute, own in values
        if attribute.name in labelled.few_unknown
        or (NOT_RECORDED in attribute.labels and NOT_RECORDED not in own)
    ]


def _excused(grouping: Grouping, sample: Sample, few_unknown: list[str]) -> Flags:
    """The groups that need not prove the floor. Else a few blank cells would stop any model."""
    excused = np.zeros(len(grouping.labels), bool)
    for attribute in sample.attributes.each():
        if attribute.name in few_unknown and grouping.name in (attribute.name, JOINT):
            excused[grouping.codes[attribute.codes == attribute.labels.index(NOT_RECORDED)]] = True
    return excused
