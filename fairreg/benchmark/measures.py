"""Which figures a study reports of each model, as records for its tables."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from fairreg.benchmark.choice import Fits
from fairreg.benchmark.trials import StudyData
from fairreg.data.groups import JOINT, Grouping
from fairreg.data.predictions import PredictedPart
from fairreg.errors import FairregWarning
from fairreg.metrics.metric import Metric, Metrics, get_metric, name_metrics
from fairreg.metrics.selection import mean_over_attributes
from fairreg.metrics.statistics import defined_mean, pooled_auc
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


def tabulate(
    predictions: ByMethod[str], records: Callable[[PredictedPart], Iterator[Record]]
) -> pd.DataFrame:
    """The records of each method, repeat and part, and whether the means take the part in."""
    return pd.DataFrame(
        {"method": method, "repeat": repeat, "part": name, "judged": name in each.judged} | record
        for method, repeats in predictions.items()
        for repeat, each in repeats.items()
        for name, part in each.parts.items()
        for record in records(part)
    )


def metric_records(metrics: Mapping[str, Metric], part: PredictedPart) -> Iterator[Record]:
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


def group_auc_records(part: PredictedPart) -> Iterator[Record]:
    ranked = performance.ranked_within_folds(part)
    for groups in part.sample.compared_attributes.each() if part.has_scores else ():
        for code in np.unique(groups.codes[groups.codes >= 0]):
            auc = pooled_auc(ranked.questions, groups.codes == code)
            yield {"attribute": groups.name, "group": groups.labels[code], "auc": auc}


def encoding_records(data: StudyData, fits: Fits) -> Iterator[Record]:
    """Records as `Study.repeats` has them, for the methods that have features of their own."""
    attributes = [*data.sample.attributes.names, MEAN]
    for label, repeats in fits.items():
        for repeat, folds in repeats.items():
            if probed := [outcome.encoding for _, outcome in folds if outcome.encoding]:
                each = defined_mean(np.array(probed), axis=0)
                key = {"method": label, "repeat": repeat, "metric": ENCODING}
                for name, value in zip(attributes, np.r_[each, defined_mean(each)], strict=True):
                    yield key | {"attribute": name, "value": value}
