"""Turns what `stats` measures into the tables of one model, and of the change between two."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from fairreg.auditing.cautions import differing_prevalence, find_cautions
from fairreg.auditing.results import OVERALL, AuditResults, PartChanges, PartResults
from fairreg.data.groups import Grouping
from fairreg.data.predictions import PredictedPart
from fairreg.data.sample import Sample
from fairreg.errors import InputError
from fairreg.report.statements.audit_verdicts import describe_contrast
from fairreg.stats.bounds import ALPHA, TAIL
from fairreg.stats.cells import Cells
from fairreg.stats.changes import ChangeLimits, PairedEstimates, bootstrap_limits
from fairreg.stats.extra_metrics import ExtraMetric
from fairreg.stats.gap_tests import GapTests
from fairreg.stats.gaps import TERMS, WEIGHTS, tests_of
from fairreg.stats.group_table import SIZES, describe_changes, describe_part, join_classes
from fairreg.stats.power import cost_of_levels, patients_to_find

INTERVAL_COLUMNS = ["value", "low", "high"]
TEST_COLUMNS = ["noise_floor", "p_value", "p_adjusted", "exceeds_noise"]


def measure_part(part: PredictedPart, tests: GapTests, metrics: Iterable[str]) -> PartResults:
    """One part's tables and cautions. `metrics` names the user's own."""
    sample, tables = part.sample, describe_part(part, tests)
    return PartResults(
        predicted=part,
        sample=sample,
        gaps=tabulate_gaps(tests, sample, several_classes=len(part.questions) > 1),
        summary=_tabulate(sample, tables.summaries, INTERVAL_COLUMNS).astype(float),
        groups=sample.stack(tables.groups),
        overall=tables.overall,
        n_tests=tests.n_tests,
        disparities=tests.disparities,
        doubts=find_cautions(part),
        prevalences=differing_prevalence(part.questions, sample),
        extra_metrics=tuple(metrics),
    )


def judged_by(tests: GapTests, part: PartResults) -> PartResults:
    """The same figures of a finding, with the verdicts of these tests."""
    return replace(part, gaps=tabulate_gaps(tests, part.sample), disparities=tests.disparities)


def tabulate_gaps(tests: GapTests, sample: Sample, several_classes: bool = False) -> pd.DataFrame:
    columns = [*INTERVAL_COLUMNS, *TEST_COLUMNS, "higher_group", "lower_group", "quantity"]
    if several_classes:
        columns.append("class")
    if sample.within:
        columns.append("level")
    rows = {
        attribute: {metric: gap.as_row() for metric, gap in gaps.items()}
        for attribute, gaps in tests.gaps.items()
    }
    table = _tabulate(sample, rows, [*columns, "clearest"])
    return table.assign(clearest=table["clearest"].map(describe_contrast, na_action="ignore"))


def patients_needed(part: PartResults, n_parts: int, gap: float, power: float) -> pd.DataFrame:
    """The table of `Audit.patients_needed`, for one of the parts that share a verdict."""
    for name, value, least in (("gap", gap, 0), ("power", power, 0.5)):
        if not (isinstance(value, Real) and value > 0 and least <= float(value) < 1):
            raise InputError(f"{name}={value!r} must be a fraction between {least} and 1.")
    sample, questions = part.sample, part.predicted.questions
    tests = {t for m in part.gaps.index.unique("metric") if m in TERMS for t in tests_of(m)}
    total = sum(WEIGHTS[test] for test in tests) * len(sample.groupings) * len(questions)
    alpha, tables = ALPHA * WEIGHTS["tpr"] / (total * n_parts), {}
    if sample.within:  # The test then looks twice: at each level, and over all of them.
        alpha /= 2
    for grouping in sample.groupings:
        cells = Cells.compared(sample, grouping, by_level=False)
        needed = [patients_to_find(q, cells, gap=gap, power=power, alpha=alpha) for q in questions]
        if sample.within:
            by_level = Cells.cross(grouping, sample.within, sample.patients)
            needed = [
                np.ceil(pooled * cost_of_levels(question, by_level))
                for pooled, question in zip(needed, questions, strict=True)
            ]
        index = pd.Index(grouping.labels, name="group")
        by_class = [pd.DataFrame({"needed": each}, index) for each in needed]
        tables[grouping.name] = join_classes(by_class, questions)
    return part.groups[["patients"]].assign(needed=sample.stack(tables)["needed"].astype("Int64"))


def measure_changes(before: AuditResults, after: AuditResults) -> dict[Any, PartChanges]:
    """A change is clear if it stays so among all that are looked at, in all the parts."""
    changes = {}
    for name, old in before.parts.items():
        new = after.parts[name]
        errors = _changes_in_errors(old.predicted, new.predicted, len(before.parts))
        changes[name] = PartChanges(old, new, _changes_in_metrics(old, new, before), errors)
    return changes


def _changes_in_errors(before: PredictedPart, after: PredictedPart, n_parts: int) -> pd.DataFrame:
    """On all rows, and then in each group."""
    sample, n_questions = before.sample, n_parts * len(before.questions)
    n_looks = n_questions * sum(len(grouping.labels) for grouping in sample.groupings)

    def table(grouping: Grouping | None, tail: float) -> pd.DataFrame:
        cells = Cells.shown(sample, grouping)
        pairs = zip(before.questions, after.questions, strict=True)
        by_class = [describe_changes(old, new, cells, tail) for old, new in pairs]
        if grouping:
            hidden = sample.withheld[grouping.name]
            by_class = [hidden.apply(each, ["positives"], SIZES) for each in by_class]
        return join_classes(by_class, before.questions)

    overall = {OVERALL: table(None, TAIL / n_questions)}
    groups = {g.name: table(g, TAIL / n_looks) for g in sample.groupings}
    return pd.concat([pd.concat(overall, names=["attribute"]), sample.stack(groups)])


def _changes_in_metrics(
    before: PartResults, after: PartResults, audit: AuditResults
) -> pd.DataFrame:
    """The change in AUC, in each gap and in each of the user's metrics, by attribute."""
    sample, first, second = before.sample, before.predicted, after.predicted
    questions, risks = (first.questions, second.questions), first.has_risks and second.has_risks
    seed, pooled = int(np.random.default_rng(audit.seed).integers(2**32)), {}
    if first.has_scores and second.has_scores:
        pooled["auc"] = PairedEstimates.measure(*questions, Cells.shown(sample)).auc_limits
    rows, tables = {}, (before.results, after.results)
    for grouping in sample.groupings:
        old, new = (table.xs(grouping.name) for table in tables)
        compared = Cells.compared(sample, grouping)
        limits = PairedEstimates.measure(*questions, compared, risks=risks).gap_limits()
        for name, metric in audit.metrics.items():
            cells = Cells.compared(sample, grouping, by_level=metric.gap)
            extra_old, extra_new = (ExtraMetric(name, metric, asked, cells) for asked in questions)
            floors = old["noise_floor"][name], new["noise_floor"][name]
            limits[name] = bootstrap_limits(
                (extra_old, extra_new), floors, sample.patients, audit.n_boot, seed
            )
        # The pooled AUC counts once, and the gap in sensitivity is a part of delta_ed.
        n_changes = len(audit.parts) * (1 + (len(limits) - 1) * len(sample.groupings))
        rows[grouping.name] = {
            name: _change_row(old["value"][name], new["value"][name], limits_at, n_changes)
            for name, limits_at in {**pooled, **limits}.items()
        }
    return _tabulate(sample, rows, ["before", "after", *INTERVAL_COLUMNS, "clear"])


def _change_row(
    before: float, after: float, limits: ChangeLimits, n_changes: int
) -> dict[str, float]:
    """A change is clear if its interval excludes 0 even after Bonferroni's adjustment."""
    row = {"before": before, "after": after, "value": after - before, "clear": False}
    if np.isnan(row["value"]):
        return row
    low, high = limits(TAIL)
    clear = _excludes_zero(low, high) and _excludes_zero(*limits(TAIL / n_changes))
    return row | {"low": low, "high": high, "clear": clear}


def _excludes_zero(low: float, high: float) -> bool:
    return bool(low > 0 or high < 0)


def _tabulate(
    sample: Sample, rows: Mapping[str, Mapping[str, Any]], columns: list[str]
) -> pd.DataFrame:
    """Turn each grouping's rows into one table, indexed by attribute and metric."""
    tables = {
        name: pd.DataFrame(list(own.values()), pd.Index(list(own), name="metric"), columns)
        for name, own in rows.items()
    }
    return sample.stack(tables)
