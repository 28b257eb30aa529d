"""What a study measured, as plain tables."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from fairreg.benchmark import external_validation, local_labels, measures, verdicts
from fairreg.benchmark.choice import Fits
from fairreg.benchmark.cohorts import INTERNAL
from fairreg.benchmark.measures import ENCODING, MEAN, POOLED, Measurements, Record
from fairreg.benchmark.trials import StudyData, pooled
from fairreg.data.groups import JOINT
from fairreg.metrics.metric import Metric
from fairreg.metrics.statistics import defined_mean
from fairreg.report.statements import Statement, in_words
from fairreg.report.statements.study_methods import Protocol
from fairreg.report.statements.study_notes import Caveat, NotCompared, TooRare
from fairreg.stats.paired.estimates import WORST_SENSITIVITY
from fairreg.stats.paired.intervals import ByMethod


class StudyResults(Measurements):
    """The tables that `Study` documents, measured on the test rows of the chosen `fits`."""

    def __init__(
        self,
        data: StudyData,
        fits: Fits,
        metrics: Mapping[str, Metric],
        *,
        baseline: str,
        remarks: list[Statement],
        thresholds: Statement,
        protocol: Protocol,
        trials: pd.DataFrame,
        run: dict[str, Any],
        title: str,
    ) -> None:
        super().__init__(held_out(data, fits), metrics, fits, _encoding_records(data, fits))
        self.baseline, self.thresholds, self.trials = baseline, thresholds, trials
        self.run, self.title = run, title
        self.attributes = [JOINT, *data.sample.attributes.names]
        self.outside = external_validation.by_cohort(data, fits, metrics)
        self.local_labels, self.adapted = data.local_labels, local_labels.tabulate(data, fits)
        standard = (*measures.METRICS, WORST_SENSITIVITY, "auc")
        further = {name: metric for name, metric in metrics.items() if name not in standard}
        self.differences = verdicts.against_baseline(self.predictions, baseline, further)
        self.remarks = remarks + self.caveats
        for name, cohort in self.outside.items():
            own = (note for note in cohort.caveats if note not in self.caveats)
            self.remarks += [Caveat.IN_COHORT.note(cohort=name, note=note) for note in own]
        self.notes = in_words(self.remarks)
        left_out = (
            g for note in self.caveats if isinstance(note, NotCompared) for g in note.groups
        )
        self.protocol = msgspec.structs.replace(
            protocol,
            further_metrics=tuple(further),
            not_compared=tuple(dict.fromkeys(attribute for attribute, _ in left_out)),
            some_too_rare=any(isinstance(note, TooRare) for note in self.caveats),
        )

    @property
    def each_cohort(self) -> dict[str, Measurements]:
        return {INTERNAL: self, **self.outside}

    @cached_property
    def missed(self) -> pd.DataFrame:
        return verdicts.missed_cases(self.predictions, self.baseline)

    def more_missed(self, method: str) -> float:
        return float(self.missed["difference"][method])

    @cached_property
    def cohorts(self) -> pd.DataFrame:
        each = {name: cohort.results for name, cohort in self.each_cohort.items()}
        table = pd.concat(each, names=["cohort"]).reset_index()
        return table[["cohort", "method", "attribute", "metric", "value"]]

    @cached_property
    def travel(self) -> pd.DataFrame:
        return external_validation.gains(self.outside, self.baseline)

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

    @property
    def mean_gap_outside(self) -> "pd.Series[float]":
        each = [cohort.by_method(MEAN, "delta_ed")["value"] for cohort in self.outside.values()]
        return pd.concat(each, axis=1).dropna(axis=1, how="all").mean(axis=1, skipna=False)

    @property
    def incomplete(self) -> list[str]:
        """The methods whose means lack a turn of the sites, and so cover other patients."""
        most = max(map(len, self.predictions.values())) if "site" in self.trials else 0
        return [method for method, repeats in self.predictions.items() if len(repeats) < most]


def held_out(data: StudyData, fits: Fits) -> ByMethod[str]:
    """Each repeat's test rows, with the folds pooled."""
    return {
        label: {repeat: data.predictions(*pooled(folds)) for repeat, folds in repeats.items()}
        for label, repeats in fits.items()
    }


def _encoding_records(data: StudyData, fits: Fits) -> Iterator[Record]:
    """For the methods that have features of their own."""
    attributes = [*data.sample.attributes.names, MEAN]
    for label, repeats in fits.items():
        for repeat, folds in repeats.items():
            if probed := [outcome.encoding for outcome in folds.values() if outcome.encoding]:
                each = defined_mean(np.array(probed), axis=0)
                key = {"method": label, "repeat": repeat, "metric": ENCODING}
                for name, value in zip(attributes, np.r_[each, defined_mean(each)], strict=True):
                    yield key | {"attribute": name, "value": value}
