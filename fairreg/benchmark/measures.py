"""The figures that a study reports of each method, on the rows of one cohort."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from fairreg.benchmark.verdicts import deciding_alike
from fairreg.data.groups import JOINT, NOT_RECORDED, Grouping
from fairreg.data.predictions import PredictedPart, Predictions
from fairreg.errors import FairregWarning
from fairreg.metrics.metric import Metric, Metrics, get_metric, name_metrics
from fairreg.metrics.selection import mean_over_attributes
from fairreg.metrics.statistics import GAP_TERMS, defined_mean, pooled_auc
from fairreg.report.statements import Statement
from fairreg.report.statements.study_notes import Caveat, NotCompared, TooRare, UndefinedMetric
from fairreg.stats.bounds import Summary
from fairreg.stats.paired import performance
from fairreg.stats.paired.estimates import WORST_SENSITIVITY, GroupEstimates, further_metric
from fairreg.stats.paired.intervals import ByMethod

POOLED = "overall"
MEAN = "per-attribute mean"
METRICS = ("delta_ed", "deodds", "dpd", "delta_auc", "es_auc", "worst_group_auc", "mean_group_auc")
ENCODING = "attribute_encoding"
FIGURES = ("value", "low", "high", "noise_floor")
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
        self.predictions, self.metrics = predictions, metrics
        self.labels = pd.Index(list(methods), name="method")
        by_part = _tabulate(predictions, partial(_metric_records, metrics))
        repeats = _mean_over_parts(by_part, "metric")
        self.caveats = list(_caveats(predictions, repeats))
        measured = [repeats.drop(columns="error"), pd.DataFrame(encodings)]
        self.repeats = pd.concat(measured, ignore_index=True)
        self.results = _mean_over_repeats(self.repeats)
        by_target = _mean_over_repeats(by_part, "target")
        self.by_target = by_target if len(by_target) else pd.DataFrame()

    def by_method(
        self, attribute: str, metric: str, results: pd.DataFrame | None = None
    ) -> pd.DataFrame:
        """One attribute's and metric's rows of `results`, or of a table like it, by method."""
        table = self.results if results is None else results
        wanted = table["attribute"].eq(attribute) & table["metric"].eq(metric)
        return table[wanted].set_index("method").reindex(self.labels)

    @cached_property
    def groups(self) -> pd.DataFrame:
        means = _mean_over_repeats(self._group_repeats.assign(noise_floor=np.nan), "group")
        return means[["method", "attribute", "group", "metric", "value", "low", "high", "std"]]

    @cached_property
    def group_aucs(self) -> pd.DataFrame:
        aucs = self._group_repeats.query("metric == 'auc'").rename(columns={"value": "auc"})
        return aucs[["method", "repeat", "attribute", "group", "auc"]].reset_index(drop=True)

    @cached_property
    def _group_repeats(self) -> pd.DataFrame:
        if (records := _tabulate(self.predictions, _group_records)).empty:
            keys = ["method", "repeat", "attribute", "group", "metric"]
            return pd.DataFrame(columns=[*keys, *FIGURES]).astype(dict.fromkeys(FIGURES, float))
        return _mean_over_parts(records, "group", "metric")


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
    pooled = GroupEstimates(ranked)
    auc, limits = {"auc": pooled_auc(ranked.questions)}, pooled.overall()
    for name, value in ((auc if part.has_scores else {}) | performance.rates(part)).items():
        yield {"attribute": POOLED, "metric": name, **_figures(value, *limits[name][1:])}

    estimates = {own.name: GroupEstimates(ranked, own) for own in part.sample.groupings}
    summaries = {name: own.summaries(pooled) for name, own in estimates.items()}

    def record(name: str, metric: Metric, groups: Grouping) -> Record:
        figures, error = _figures(np.nan), None
        if name in METRICS or metric.fn is performance.lowest_sensitivity:
            value = metric.measure(ranked.questions, groups)
            if name not in GAP_TERMS:
                figures = _figures(value, *summaries[groups.name][name][1:])
            elif not np.isnan(value):
                figures = _figures(value, *estimates[groups.name].gap(name))
            figures["noise_floor"] = floors.get((groups.name, name), np.nan)
        else:
            try:
                figures["value"] = metric.measure(part.questions, groups)
                figures |= further_metric(part, metric, groups, figures["value"])
            except Exception as failure:  # A user's metric must not cost the whole study.
                error = f"{type(failure).__name__}: {failure}"
        return {"attribute": groups.name, "metric": name, **figures, "error": error}

    groupings = list(map(part.sample.compared, part.sample.groupings))
    for name, metric in metrics.items():
        if metric.takes == "scores" and not part.has_scores:
            continue
        with warnings.catch_warnings(action="ignore", category=FairregWarning):
            records = [record(name, metric, groups) for groups in groupings]
        each = [own for own in records if own["attribute"] != JOINT]
        yield from each
        yield records[-1] | {"attribute": JOINT}  # A single attribute is its own intersection.
        yield {"attribute": MEAN, "metric": name, **_mean_figures(metric, each), "error": None}


def _figures(value: float, low: float = np.nan, high: float = np.nan) -> dict[str, float]:
    """A value between its limits, which are NaN if it is."""
    limits = {"low": float(np.minimum(low, value)), "high": float(np.maximum(high, value))}
    return {"value": value, **limits, "noise_floor": np.nan}


def _mean_figures(metric: Metric, records: Sequence[Record]) -> dict[str, float]:
    """The limits are averaged too: the attributes share their rows, so errors need not cancel."""
    each = {key: [own[key] for own in records] for key in FIGURES}
    low, high = np.array([each["low"], each["high"]], float)
    if metric.gap:  # One with a sign counts by its size.
        low, high = np.maximum(low, -high).clip(0), np.maximum(-low, high)
    means = {key: mean_over_attributes(metric, each[key]) for key in FIGURES}
    return means | {"low": float(defined_mean(low)), "high": float(defined_mean(high))}


def _group_records(part: PredictedPart) -> Iterator[Record]:
    ranked = performance.ranked_within_folds(part)
    for groups in part.sample.attributes.each():
        rates, compared = GroupEstimates(ranked, groups).rates, ~part.sample.left_out(groups)
        for code, (name, own) in product(np.flatnonzero(compared), rates.items()):
            if part.has_scores or name != "auc":
                key = {"attribute": groups.name, "group": groups.labels[code], "metric": name}
                yield key | Summary.of(own[code])._asdict()


def _mean_over_parts(table: pd.DataFrame, *keys: str) -> pd.DataFrame:
    index = ["method", "repeat", "attribute", *keys]
    figures = table.columns.drop([*index, "target", "judged"])
    how = {name: "first" if name == "error" else "mean" for name in figures}
    return table[table["judged"]].groupby(index, sort=False).agg(how).reset_index()


def _mean_over_repeats(table: pd.DataFrame, *keys: str) -> pd.DataFrame:
    """Repeats test the same patients again, so the limits are averaged and do not narrow."""
    means = table.groupby(["method", *keys, "attribute", "metric"], sort=False).agg(
        value=("value", "mean"),
        std=("value", "std"),
        noise_floor=("noise_floor", "mean"),
        repeats=("value", "count"),
        low=("low", "mean"),
        high=("high", "mean"),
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
