"""External validation: whether what a method gained inside still holds at another hospital."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from fairreg.benchmark.choice import Fits
from fairreg.benchmark.measures import MEAN, POOLED, Measurements
from fairreg.benchmark.trials import Outcomes, StudyData, pooled
from fairreg.benchmark.verdicts import deciding_alike, verdict
from fairreg.data.groups import MISSING, NOT_RECORDED, Attributes
from fairreg.data.predictions import Predictions
from fairreg.metrics.metric import Metric, get_metric
from fairreg.report.statements import studies
from fairreg.report.statements.studies import HIGHER, LOWER, NO_DIFFERENCE
from fairreg.stats.paired.changes import Pair
from fairreg.stats.paired.intervals import ByMethod, differences
from fairreg.stats.paired.performance import mean_gap, overall, ranked_within_folds

IN_BOTH_PLACES = {"auc": POOLED, "sensitivity": POOLED, "specificity": POOLED, "delta_ed": MEAN}


class Cohort(Measurements):
    """Another hospital's rows, as each fit predicted them.

    `inside` has those fits' test rows, without the groups, classes and findings that these lack.
    """

    def __init__(
        self,
        outside: ByMethod[str],
        inside: ByMethod[str],
        metrics: Mapping[str, Metric],
        methods: Iterable[str],
    ) -> None:
        super().__init__(outside, metrics, methods)
        self.inside = inside

    @property
    def example(self) -> Predictions:
        """Any one model's predictions outside. All have the same rows."""
        return next(each for repeats in self.predictions.values() for each in repeats.values())

    @cached_property
    def in_both_places(self) -> dict[str, pd.DataFrame]:
        """By metric, each method's value here, and that of those same models inside."""
        gap = get_metric("delta_ed")
        records = [
            {"method": method, "delta_ed": mean_gap(each, gap)}
            | overall(each.map(ranked_within_folds))
            for method, repeats in self.inside.items()
            for each in repeats.values()
        ]
        inside, tables = pd.DataFrame(records).groupby("method").mean(), {}
        for metric, attribute in IN_BOTH_PLACES.items():
            both = {"inside": inside[metric], "outside": self.by_method(attribute, metric)["value"]}
            tables[metric] = pd.DataFrame(both, self.labels)
        return tables


def by_cohort(data: StudyData, fits: Fits, metrics: Mapping[str, Metric]) -> dict[str, Cohort]:
    """Each site, and then each external data set."""
    outside: dict[str, dict[str, dict[int, Predictions]]] = defaultdict(dict)
    inside: dict[str, dict[str, dict[int, Predictions]]] = defaultdict(dict)
    for label, repeats in fits.items():
        for repeat, folds in repeats.items():
            for name, rows in data.cohorts(next(iter(folds)).split).items():
                there = replace(data, rows=rows)
                for k, outcome in enumerate(folds.values(), repeat * len(folds)):
                    tested = there.predictions(np.arange(len(rows)), outcome.outside[name])
                    outside[name].setdefault(label, {})[k] = tested
                inside[name].setdefault(label, {})[repeat] = _inside_like(tested, data, folds)
    names = sorted(outside, key=data.external.__contains__)
    return {name: Cohort(outside[name], inside[name], metrics, fits) for name in names}


def _inside_like(outside: Predictions, data: StudyData, fits: Outcomes) -> Predictions:
    """The fits' test rows, without what `outside` lacks, so that the means compare."""
    rows, outputs, folds = pooled(fits)
    kept = np.ones(len(rows), bool)
    if not data.binary and (shared := np.isin(data.y[rows], outside.labels[0].y)).any():
        kept = shared
    attributes = _with_groups_of(outside, data.sample.attributes)
    sample = replace(data.sample, attributes=attributes).take(rows[kept])
    inside = Predictions.of(
        data.target, data.y[rows[kept]], *outputs.take(kept), replace(sample, folds=folds[kept])
    )
    comparable = outside.judged.keys() & inside.parts.keys()
    return replace(inside, counted=tuple(outside.judged)) if comparable else inside


def _with_groups_of(outside: Predictions, attributes: Attributes) -> Attributes:
    codes = attributes.codes.copy()
    compared = np.vstack([part.sample.compared_attributes.codes for part in outside.parts.values()])
    for column, own in enumerate(attributes.each()):
        theirs = outside.sample.attributes.values[column]
        present = {theirs[code] for code in np.unique(compared[:, column]) if code >= 0}
        # Another hospital may have its own names for the groups.
        same_names = present - {NOT_RECORDED} <= set(own.labels)
        kept = [label in present if same_names else len(present) > 1 for label in own.labels]
        codes[~np.isin(own.codes, np.flatnonzero(kept)), column] = MISSING
    return replace(attributes, codes=codes)


def gains(cohorts: Mapping[str, Cohort], baseline: str) -> pd.DataFrame:
    """Each method's gap minus the baseline's, for the same models inside and outside."""
    records = []
    for name, cohort in cohorts.items():
        if baseline not in cohort.predictions:
            continue
        places = cohort.inside, cohort.predictions
        inside, outside = (differences(each, baseline, {"gap": Pair.gap}) for each in places)
        void_inside, void_outside = map(deciding_alike, places)
        for (method, _), here in inside.items():
            there = outside[method, "gap"]
            travelled = _travel_verdict(
                verdict(here, void=method in void_inside),
                verdict(there, void=method in void_outside),
                smaller_gain=there.exceeds(here),
            )
            records.append((name, method, here.value, *there[:3], travelled))
    columns = ["cohort", "method", "inside", "outside", "low", "high", "verdict"]
    return pd.DataFrame(records, columns=columns).set_index(["cohort", "method"])


def _travel_verdict(inside: str, outside: str, *, smaller_gain: bool) -> str:
    if outside not in (LOWER, NO_DIFFERENCE):
        return studies.WIDER if outside == HIGHER else outside
    if inside != LOWER:
        return studies.OUTSIDE_ONLY if outside == LOWER else studies.NO_GAIN
    if outside == LOWER:
        return studies.SHRANK if smaller_gain else studies.TRAVELLED
    return studies.LOST if smaller_gain else studies.UNCLEAR
