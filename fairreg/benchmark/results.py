"""What a study measured, as plain tables."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd

from fairreg.benchmark import measures, verdicts
from fairreg.benchmark.cohorts import INTERNAL
from fairreg.benchmark.external_validation import Cohort, gains
from fairreg.benchmark.measures import MEAN, METRICS, POOLED, WORST_SENSITIVITY, Record
from fairreg.data.groups import JOINT, NOT_RECORDED
from fairreg.data.predictions import Predictions
from fairreg.metrics.metric import Metric
from fairreg.report.statements import Statement, in_words, study_notes
from fairreg.stats.paired.intervals import ByMethod

IN_BOTH_PLACES = {"auc": POOLED, "sensitivity": POOLED, "specificity": POOLED, "delta_ed": MEAN}


@dataclass(frozen=True, repr=False, kw_only=True)
class StudyResults:
    """The tables that `Study` documents."""

    results: pd.DataFrame
    repeats: pd.DataFrame
    group_aucs: pd.DataFrame
    by_target: pd.DataFrame
    by_cohort: Mapping[str, pd.DataFrame]
    differences: pd.DataFrame
    trials: pd.DataFrame
    baseline: str
    remarks: list[Statement]
    thresholds: Statement
    run: dict[str, Any]
    title: str
    predictions: ByMethod[str] = field(compare=False)
    outside: Mapping[str, Cohort] = field(compare=False)

    @classmethod
    def from_predictions(
        cls,
        predictions: ByMethod[str],
        metrics: Mapping[str, Metric],
        *,
        outside: Mapping[str, Cohort],
        encodings: Iterable[Record],
        baseline: str,
        remarks: list[Statement],
        **others: Any,
    ) -> Self:
        """Measure the predictions. `others` are the fields that do not follow from them."""
        records = partial(measures.metric_records, metrics)
        by_part = measures.tabulate(predictions, records)
        repeats = _mean_over_parts(by_part, "metric")
        caveats = list(_caveats(predictions, repeats))
        repeats = pd.concat([repeats.drop(columns="error"), pd.DataFrame(encodings)])
        remarks, by_cohort = remarks + caveats, {}
        for name, cohort in outside.items():
            there = _mean_over_parts(measures.tabulate(cohort.outside, records), "metric")
            by_cohort[name] = _mean_over_repeats(there)
            own = (note for note in _caveats(cohort.outside, there) if note not in caveats)
            remarks += [study_notes.InCohort(name, note) for note in own]
        by_target = _mean_over_repeats(by_part.rename(columns={"part": "target"}), "target")
        aucs = measures.tabulate(predictions, measures.group_auc_records)
        standard = (*METRICS, WORST_SENSITIVITY, "auc")
        further = {name: metric for name, metric in metrics.items() if name not in standard}
        return cls(
            results=_mean_over_repeats(repeats),
            repeats=repeats.reset_index(drop=True),
            group_aucs=_mean_over_parts(aucs, "group") if len(aucs) else aucs,
            by_target=by_target if len(by_target) else pd.DataFrame(),
            by_cohort=by_cohort,
            differences=verdicts.against_baseline(predictions, baseline, further),
            baseline=baseline,
            remarks=remarks,
            predictions=predictions,
            outside=outside,
            **others,
        )

    @cached_property
    def notes(self) -> list[str]:
        return in_words(self.remarks)

    @cached_property
    def cohorts(self) -> pd.DataFrame:
        each = pd.concat({INTERNAL: self.results, **self.by_cohort}, names=["cohort"])
        return each.reset_index()[["cohort", "method", "attribute", "metric", "value"]]

    @cached_property
    def travel(self) -> pd.DataFrame:
        return gains(self.outside, self.baseline)

    @cached_property
    def group_changes(self) -> pd.DataFrame:
        return verdicts.group_changes(self.predictions, self.baseline)

    @cached_property
    def harmed(self) -> pd.DataFrame:
        return verdicts.levelling_down(self.group_changes)

    @cached_property
    def against_best(self) -> pd.DataFrame:
        harmful = self.harmed.index.unique("method")
        unfit = {*self.incomplete, *harmful, *verdicts.deciding_alike(self.predictions)}
        useful = {method: each for method, each in self.predictions.items() if method not in unfit}
        ranked = {
            "auc": -self.by_method(POOLED, "auc")["value"],
            "delta_ed": self.by_method(MEAN, "delta_ed")["value"],
        }
        defined = {metric: values[list(useful)].dropna() for metric, values in ranked.items()}
        best = {metric: str(values.idxmin()) for metric, values in defined.items() if len(values)}
        table = verdicts.against_best(useful, best)
        return verdicts.agreeing_with(self.differences, self.baseline, table)

    def by_method(self, attribute: str, metric: str, cohort: str = INTERNAL) -> pd.DataFrame:
        """One attribute's and metric's rows of `results` or of a cohort's, indexed by method."""
        table = self.results if cohort == INTERNAL else self.by_cohort[cohort]
        wanted = table["attribute"].eq(attribute) & table["metric"].eq(metric)
        return table[wanted].set_index("method").reindex(list(self.predictions))

    def in_both_places(self, cohort: str) -> dict[str, pd.DataFrame]:
        """By metric, each method's value at this cohort, and that of those same models inside."""
        inside, tables = self.outside[cohort].figures_inside, {}
        for metric, attribute in IN_BOTH_PLACES.items():
            outside = self.by_method(attribute, metric, cohort)["value"]
            tables[metric] = pd.DataFrame(
                {"inside": inside[metric], "outside": outside}, outside.index
            )
        return tables

    @property
    def mean_gap_outside(self) -> "pd.Series[float]":
        each = [self.by_method(MEAN, "delta_ed", cohort)["value"] for cohort in self.outside]
        return pd.concat(each, axis=1).dropna(axis=1, how="all").mean(axis=1, skipna=False)

    @property
    def incomplete(self) -> list[str]:
        """The methods whose means lack a turn of the sites, and so cover other patients."""
        most = max(map(len, self.predictions.values())) if "site" in self.trials else 0
        return [method for method, repeats in self.predictions.items() if len(repeats) < most]

    @property
    def attributes(self) -> list[str]:
        """The attributes' names, after ``"joint"``."""
        baseline = next(iter(self.predictions[self.baseline].values()))
        return [JOINT, *baseline.sample.attributes.names]


def _mean_over_parts(table: pd.DataFrame, key: str) -> pd.DataFrame:
    keys = ["method", "repeat", "attribute", key]
    figures = table.columns.drop([*keys, "part", "judged"])
    how = {name: "first" if name == "error" else "mean" for name in figures}
    return table[table["judged"]].groupby(keys, sort=False).agg(how).reset_index()


def _mean_over_repeats(table: pd.DataFrame, *keys: str) -> pd.DataFrame:
    means = table.groupby(["method", *keys, "attribute", "metric"], sort=False).agg(
        value=("value", "mean"),
        std=("value", "std"),
        noise_floor=("noise_floor", "mean"),
        repeats=("value", "count"),
    )
    return means.reset_index()


def rare_notes(every: Sequence[Predictions]) -> Iterator[Statement]:
    """Name the findings that the means over findings leave out."""
    if not every[0].target.findings:
        return
    yield study_notes.MeansOverFindings()
    counted = {p.name: {p.name in each.judged for each in every} for p in every[0].labels}
    for pattern in ({False}, {False, True}):
        if names := tuple(name for name in counted if counted[name] == pattern):
            yield study_notes.TooRare(names, in_all_repeats=True not in pattern)


def _caveats(predictions: ByMethod[str], repeats: pd.DataFrame) -> Iterator[Statement]:
    every = [each for by_repeat in predictions.values() for each in by_repeat.values()]
    yield from rare_notes(every)
    for method in verdicts.deciding_alike(predictions):
        yield study_notes.AboutMethod(method, study_notes.Caveat.ONE_DECISION)
    left_out = dict.fromkeys(
        (own.name, own.labels[code])
        for sample in (part.sample for each in every for part in each.judged.values())
        for own in sample.attributes.each()
        for code in np.unique(own.codes[own.codes != sample.compared(own).codes])
    )
    for unrecorded in (False, True):
        if groups := tuple(group for group in left_out if (group[1] == NOT_RECORDED) == unrecorded):
            yield study_notes.NotCompared(groups, unrecorded)
    # The means pass over the repeats that lack a metric.
    undefined = repeats[repeats["value"].isna() & repeats["attribute"].ne(MEAN)]
    for metric, rows in undefined.groupby("metric", sort=False):
        counts = rows["repeat"].nunique(), repeats["repeat"].nunique()
        attributes, error = (
            tuple(rows["attribute"].unique()),
            next(iter(rows["error"].dropna()), None),
        )
        yield study_notes.UndefinedMetric(str(metric), attributes, *counts, error)
