"""The figures that a study reports of each method, on the rows of one cohort."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from fairreg.benchmark.verdicts import deciding_alike
from fairreg.data.groups import JOINT, NOT_RECORDED, Grouping
from fairreg.data.predictions import PredictedPart, Predictions
from fairreg.errors import FairregWarning
from fairreg.metrics.metric import Metric, Metrics, get_metric, name_metrics
from fairreg.metrics.selection import mean_over_attributes
from fairreg.metrics.statistics import pooled_auc
from fairreg.report.statements import Statement
from fairreg.report.statements.study_notes import Caveat, NotCompared, TooRare, UndefinedMetric
from fairreg.stats.paired import performance
from fairreg.stats.paired.intervals import ByMethod

POOLED = "overall"
MEAN = "per-attribute mean"
METRICS = ("delta_ed", "deodds", "dpd", "delta_auc", "es_auc", "worst_group_auc", "mean_group_auc")
WORST_SENSITIVITY, ENCODING = "worst_group_sensitivity", "attribute_encoding"
Record = dict[str, Any]


def study_metrics(extra: Metrics) -> dict[str, Metric]:
    """The standard metrics, and the user's."""
    standard = {name: get_metric(name) for name in METRICS}
    standard[WORST_SENSITIVITY] = Metric(performance.lowest_sensitivity, greater_is_better=True)
    return standard | name_metrics(extra, (*METRICS, "accuracy"))


class Measurements:
    """`results` and `repeats` as `Study` documents them, and `caveats` on what they leave out.

    `methods` are all of the study's, and `encodings` are further records for `repeats`.
    """

    def __init__(
        self,
        predictions: ByMethod[str],
        metrics: Mapping[str, Metric],
        methods: Iterable[str],
        encodings: Iterable[Record] = (),
    ) -> None:
        self.predictions, self.methods = predictions, pd.Index(list(methods), name="method")
        by_part = _tabulate(predictions, partial(_metric_records, metrics))
        repeats = _mean_over_parts(by_part, "metric")
        self.caveats = list(_caveats(predictions, repeats))
        measured = [repeats.drop(columns="error"), pd.DataFrame(encodings)]
        self.repeats = pd.concat(measured, ignore_index=True)
        self.results = _mean_over_repeats(self.repeats)
        by_target = _mean_over_repeats(by_part, "target")
        self.by_target = by_target if len(by_target) else pd.DataFrame()

    def by_method(self, attribute: str, metric: str) -> pd.DataFrame:
        """One attribute's and metric's rows of `results`, indexed by method."""
        wanted = self.results["attribute"].eq(attribute) & self.results["metric"].eq(metric)
        return self.results[wanted].set_index("method").reindex(self.methods)

    @cached_property
    def group_aucs(self) -> pd.DataFrame:
        aucs = _tabulate(self.predictions, _group_auc_records)
        return _mean_over_parts(aucs, "group") if len(aucs) else aucs


def _tabulate(
    predictions: ByMethod[str], records: Callable[[PredictedPart], Iterator[Record]]
) -> pd.DataFrame:
    """The records of each method, repeat and part, and whether the means take the part in."""
    return pd.DataFrame(
        {"method": method, "repeat": repeat, "target": name, "judged": name in each.judged} | own
        for method, repeats in predictions.items()
        for repeat, each in repeats.items()
        for name, part in each.parts.items()
        for own in records(part)
    )


def _metric_records(metrics: Mapping[str, Metric], part: PredictedPart) -> Iterator[Record]:
    """One record for each attribute and metric."""
    ranked, floors = performance.ranked_within_folds(part), performance.noise_floors(part)
    pooled = {"auc": pooled_auc(ranked.questions)} if part.has_scores else {}
    for name, value in (pooled | performance.rates(part)).items():
        yield {"attribute": POOLED, "metric": name, "value": value}

    def record(name: str, metric: Metric, groups: Grouping) -> Record:
        value, floor, error = np.nan, np.nan, None
        if name in METRICS:
            floor = floors.get((groups.name, name), np.nan)
            value = metric.measure(ranked.questions, groups)
        else:
            try:
                value = metric.measure(part.questions, groups)
                floor = np.nan if np.isnan(value) else performance.noise_floor(part, metric, groups)
            except Exception as failure:  # A user's metric must not cost the whole study.
                error = f"{type(failure).__name__}: {failure}"
        figures = {"value": value, "noise_floor": floor, "error": error}
        return {"attribute": groups.name, "metric": name, **figures}

    groupings = list(map(part.sample.compared, part.sample.groupings))
    for name, metric in metrics.items():
        if metric.takes == "scores" and not part.has_scores:
            continue
        with warnings.catch_warnings(action="ignore", category=FairregWarning):
            records = [record(name, metric, groups) for groups in groupings]
        each = [own for own in records if own["attribute"] != JOINT]
        mean = {
            key: mean_over_attributes(metric, [own[key] for own in each])
            for key in ("value", "noise_floor")
        }
        yield from each
        yield records[-1] | {"attribute": JOINT}  # A single attribute is its own intersection.
        yield {"attribute": MEAN, "metric": name, **mean, "error": None}


def _group_auc_records(part: PredictedPart) -> Iterator[Record]:
    ranked = performance.ranked_within_folds(part)
    for groups in part.sample.compared_attributes.each() if part.has_scores else ():
        for code in np.unique(groups.codes[groups.codes >= 0]):
            auc = pooled_auc(ranked.questions, groups.codes == code)
            yield {"attribute": groups.name, "group": groups.labels[code], "auc": auc}


def _mean_over_parts(table: pd.DataFrame, key: str) -> pd.DataFrame:
    keys = ["method", "repeat", "attribute", key]
    figures = table.columns.drop([*keys, "target", "judged"])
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
    yield Caveat.MEANS_OVER_FINDINGS.note()
    counted = {p.name: {p.name in each.judged for each in every} for p in every[0].labels}
    for pattern in ({False}, {False, True}):
        if names := tuple(name for name in counted if counted[name] == pattern):
            yield TooRare(names, in_all_repeats=True not in pattern)


def _caveats(predictions: ByMethod[str], repeats: pd.DataFrame) -> Iterator[Statement]:
    every = [each for by_repeat in predictions.values() for each in by_repeat.values()]
    yield from rare_notes(every)
    yield from (Caveat.ONE_DECISION.note(method=method) for method in deciding_alike(predictions))
    left_out = dict.fromkeys(
        (own.name, own.labels[code])
        for sample in (part.sample for each in every for part in each.judged.values())
        for own in sample.attributes.each()
        for code in np.unique(own.codes[own.codes != sample.compared(own).codes])
    )
    for unrecorded in (False, True):
        if groups := tuple(group for group in left_out if (group[1] == NOT_RECORDED) == unrecorded):
            yield NotCompared(groups)
    # The means pass over the repeats that lack a metric.
    undefined = repeats[repeats["value"].isna() & repeats["attribute"].ne(MEAN)]
    for metric, rows in undefined.groupby("metric", sort=False):
        counts = rows["repeat"].nunique(), repeats["repeat"].nunique()
        error = next(iter(rows["error"].dropna()), None)
        yield UndefinedMetric(str(metric), tuple(rows["attribute"].unique()), *counts, error)
