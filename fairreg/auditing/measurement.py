"""Turns what `stats` measures into the tables of one model, and of the change between two."""

from functools import partial
from itertools import product
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from fairreg.auditing import benefit
from fairreg.auditing.cautions import differing_prevalence, find_cautions
from fairreg.auditing.results import (
    INTERVAL_COLUMNS,
    OVERALL,
    AuditResults,
    PartChanges,
    PartResults,
    tabulate,
)
from fairreg.data.groups import Grouping
from fairreg.data.predictions import PredictedPart
from fairreg.errors import InputError
from fairreg.metrics.metric import Metric
from fairreg.stats.bounds import ALPHA, TAIL, NormalEstimate
from fairreg.stats.cells import Cells
from fairreg.stats.changes import ChangeLimits, auc_limits, bootstrap_limits, gap_limits
from fairreg.stats.extra_metrics import ExtraMetric
from fairreg.stats.gap_tests import GapTests
from fairreg.stats.gaps import TERMS, WEIGHTS, tests_of, weight_of_trends
from fairreg.stats.group_table import SIZES, describe_changes, describe_part, join_classes
from fairreg.stats.power import cost_of_levels, patients_to_find
from fairreg.stats.trends import QUANTITIES, trend_change


def measure_part(part: PredictedPart, tests: GapTests, metrics: dict[str, Metric]) -> PartResults:
    """One part's tables and cautions."""
    sample, tables = part.sample, describe_part(part, tests)
    groups = {
        g.name: benefit.with_net_benefit(tables.groups[g.name], part, g) for g in sample.groupings
    }
    return PartResults(
        predicted=part,
        sample=sample,
        tested=tests.gaps,
        disparities=tests.disparities,
        summary=tabulate(sample, tables.summaries, INTERVAL_COLUMNS).astype(float),
        groups=sample.stack(groups),
        overall=benefit.with_net_benefit(tables.overall, part, None),
        doubts=find_cautions(part),
        prevalences=differing_prevalence(part.questions, sample),
        metrics=metrics,
        each_trend=tests.trends,
    )


def patients_needed(part: PartResults, n_parts: int, gap: float, power: float) -> pd.DataFrame:
    """The table of `Audit.patients_needed`, for one of the parts that share a verdict."""
    for name, value, least in (("gap", gap, 0), ("power", power, 0.5)):
        if not (isinstance(value, Real) and value > 0 and least <= float(value) < 1):
            raise InputError(f"{name}={value!r} must be a fraction between {least} and 1.")
    sample, questions = part.sample, part.predicted.questions
    tests = {test for _, name in part.each_gap if name in TERMS for test in tests_of(name)}
    weight = sum(WEIGHTS[test] for test in tests) * len(sample.groupings)
    total = (weight + weight_of_trends(sample)) * len(questions)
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
        trends = _changes_in_trends(old.predicted, new.predicted, len(before.parts))
        changes[name] = PartChanges(old, new, _changes_in_metrics(old, new, before), errors, trends)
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
        joined = join_classes(by_class, before.questions)
        return benefit.with_change(joined, (before, after), grouping, tail)

    overall = {OVERALL: table(None, TAIL / n_questions)}
    groups = {g.name: table(g, TAIL / n_looks) for g in sample.groupings}
    return pd.concat([pd.concat(overall, names=["attribute"]), sample.stack(groups)])


def _changes_in_metrics(
    before: PartResults, after: PartResults, audit: AuditResults
) -> pd.DataFrame:
    """The change in AUC, in each gap and in each of the user's metrics, by attribute."""
    sample, first, second = before.sample, before.predicted, after.predicted
    seed, pooled = int(np.random.default_rng(audit.seed).integers(2**32)), {}
    if first.has_scores and second.has_scores:
        pooled["auc"] = auc_limits(first, second)
    rows, tables = {}, (before.results, after.results)
    for grouping in sample.groupings:
        old, new = (table.xs(grouping.name) for table in tables)
        limits = gap_limits(first, second, Cells.compared(sample, grouping))
        for name, metric in before.metrics.items():
            extras = [ExtraMetric(name, metric, part, grouping) for part in (first, second)]
            floors = old["noise_floor"][name], new["noise_floor"][name]
            limits[name] = bootstrap_limits(extras, floors, audit.n_boot, seed)
        # The pooled AUC counts once, and the gap in sensitivity is a part of delta_ed.
        n_changes = len(audit.parts) * (1 + (len(limits) - 1) * len(sample.groupings))
        rows[grouping.name] = {
            name: _change_row(old["value"][name], new["value"][name], limits_at, n_changes)
            for name, limits_at in {**pooled, **limits}.items()
        }
    return tabulate(sample, rows, ["before", "after", *INTERVAL_COLUMNS, "clear"])


def _changes_in_trends(before: PredictedPart, after: PredictedPart, n_parts: int) -> pd.DataFrame:
    """The change in each slope, by attribute, quantity and, of several, class."""

    def limits(change: NormalEstimate, tail: float) -> tuple[float, float]:
        return change.bounds(tail).low.item(), change.bounds(tail).high.item()

    sample, pairs = before.sample, list(zip(before.questions, after.questions, strict=True))
    looks, rows = list(product([g for g in sample.groupings if g.order], QUANTITIES, pairs)), []
    for grouping, test, (old, new) in looks:
        first, second, change = trend_change(old, new, test, sample, grouping)
        key = {"attribute": grouping.name, "quantity": QUANTITIES[test], "class": old.label}
        rows.append(key | _change_row(first, second, partial(limits, change), n_parts * len(looks)))
    index = ["attribute", "quantity", "class"] if len(pairs) > 1 else ["attribute", "quantity"]
    columns = [*index, "before", "after", *INTERVAL_COLUMNS, "clear"]
    return pd.DataFrame(rows, columns=columns).set_index(index)


def _change_row(
    before: float, after: float, limits: ChangeLimits, n_changes: int
) -> dict[str, float]:
    """A change is clear if its interval excludes 0 even after Bonferroni's adjustment."""
    row = {"before": before, "after": after, "value": after - before, "clear": False}
    if np.isnan(row["value"]):
        return row
    low, high = limits(TAIL)
    if low > 0 or high < 0:
        strict_low, strict_high = limits(TAIL / n_changes)
        row["clear"] = bool(strict_low > 0 or strict_high < 0)
    return row | {"low": low, "high": high}
