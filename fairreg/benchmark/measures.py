"""What a study measures of one label's predictions."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fairreg.auditing import audit
from fairreg.auditing.compared_groups import without_tiny, without_tiny_groups
from fairreg.data.groups import JOINT, Attributes, Codes, Flags, Floats, Grouping
from fairreg.data.targets import SingleLabel
from fairreg.errors import FairregWarning
from fairreg.metrics import definitions
from fairreg.metrics.metric import Metric, named_groups
from fairreg.metrics.selection import mean_gap, mean_over_attributes, metric_value
from fairreg.metrics.statistics import defined_mean, group_rates, largest
from fairreg.stats.cells import Cells, everyone
from fairreg.stats.extra_metrics import ExtraMetric

N_BOOT = 399
# A further metric is called on every permutation. This many give its floor to about a tenth.
N_PERMUTATIONS = 64
POOLED, MEAN = "overall", "per-attribute mean"
METRICS = ("delta_ed", "deodds", "dpd", "delta_auc", "es_auc", "worst_group_auc", "mean_group_auc")
WORST_SENSITIVITY, ENCODING = "worst_group_sensitivity", "attribute_encoding"


def _lowest_sensitivity(y_true: Any, y_pred: Any, *, sensitive_features: pd.Categorical) -> float:
    """Of more than two classes, a group's sensitivity is its mean over them."""
    groups, ones = sensitive_features.codes.astype(np.int64), np.ones(len(y_pred))
    classes = np.asarray(y_true), np.asarray(y_pred)
    several = isinstance(y_true, pd.Categorical) or max(map(np.max, classes)) > 1
    found = [
        group_rates(classes[1] == k, groups, groups.max() + 1, ones * (classes[0] == k))
        for k in (np.unique(classes[0]) if several else [1])
    ]
    return -float(largest(-defined_mean(np.array(found), axis=0)))


lowest_sensitivity = Metric(_lowest_sensitivity, greater_is_better=True)


@dataclass(frozen=True)
class ScoredPart:
    """Predictions of one label on the rows where it is known. `scores` may be None."""

    y: Codes
    scores: Floats | None
    decisions: Codes
    attributes: Attributes
    patients: Codes
    blocks: Codes
    target: SingleLabel
    folds: Codes | None = None

    @property
    def scores_or_decisions(self) -> Floats:
        return self.target.certain(self.decisions) if self.scores is None else self.scores

    @cached_property
    def ranking(self) -> Floats:
        """Scores for an AUC. Each fold's model has a scale of its own, so pooled ones are ranks."""
        if self.scores is None or self.folds is None or not np.ptp(self.folds):
            return self.scores_or_decisions
        by_fold = pd.DataFrame(self.scores).groupby(self.folds)
        return np.asarray((by_fold.rank() - 0.5) / by_fold.transform("count"))

    @cached_property
    def compared(self) -> Attributes:
        """The attributes without their tiny groups, which take no part in any figure by group."""
        return without_tiny_groups(self.attributes.without_few_unknown(self.y), self.patients)

    @cached_property
    def groupings(self) -> list[Grouping]:
        """Each attribute, then their intersection, without their tiny groups."""
        joint = self.attributes.without_few_unknown(self.y).joint()
        return [*self.compared.each(), without_tiny(joint, self.patients)]

    def auc(self, kept: Flags) -> float:
        """The pooled AUC on some of the rows."""
        if self.scores is None or not kept.any():
            return np.nan
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FairregWarning)
            return definitions.auc(*self.target.for_metric(self.y[kept], self.ranking[kept]))

    def gap(self, metric: Metric, kept: Flags) -> float:
        """The `mean_gap` on some of the rows."""
        y, scores, decisions = self.y[kept], self.scores_or_decisions[kept], self.decisions[kept]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FairregWarning)
            return mean_gap(metric, self.target, y, scores, decisions, self.compared.take(kept))

    def audited(self, wanted: Mapping[str, Metric], n_boot: int = N_BOOT) -> pd.DataFrame:
        """The audit's gaps table for these decisions, with the scores if a metric takes them."""
        on_scores = any(metric.takes == "scores" for metric in wanted.values())
        y, scores = self.target.for_metric(self.y, self.scores_or_decisions)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FairregWarning)
            return audit(
                y,
                scores if on_scores else None,
                y_pred=self.decisions,
                sensitive_features=self.attributes,
                patients=self.patients,
                metrics={name: metric for name, metric in wanted.items() if name not in METRICS},
                n_boot=n_boot,
            ).gaps

    @cached_property
    def _standard_floors(self) -> dict[Any, float]:
        """By attribute and gap. A hospital may not have recorded every attribute."""
        pairs = zip(self.attributes.each(), self.compared.each(), strict=True)
        recorded = [own for own, compared in pairs if (compared.codes >= 0).any()]
        if len(recorded) == len(self.attributes.names):
            return self.audited({})["noise_floor"].to_dict()
        floors: dict[Any, float] = {}
        for own in recorded:
            alone = Attributes((own.name,), (own.labels,), own.codes[:, None])
            found = replace(self, attributes=alone).audited({})["noise_floor"]
            floors |= found.drop(JOINT, level="attribute").to_dict()
        return floors

    def _noise_floor(self, name: str, metric: Metric, groups: Grouping) -> float:
        """The gap of a fair model on these groups, as an audit finds it."""
        if not metric.gap or not np.ptp(self.y):
            return np.nan
        if name in METRICS:
            return self._standard_floors.get((groups.name, name), np.nan)
        questions = self.target.questions(
            self.y, scores=self.scores_or_decisions, decisions=self.decisions
        )
        patients = pd.factorize(self.patients)[0]
        cells = Cells.cross(groups, everyone(len(self.y)), patients)
        extra = ExtraMetric(name, metric, questions, cells)
        return float(defined_mean(np.abs(extra.permuted(N_PERMUTATIONS, np.random.default_rng(0)))))

    def rates(self) -> dict[str, float]:
        """The pooled rates. Of more than two classes, they are means over each against the rest."""
        questions = self.target.questions(self.y, decisions=self.decisions)
        by_class = [
            [defined_mean(1.0 * (q.decided == q.truth)[side]) for side in (q.truth, ~q.truth)]
            for q in questions
        ]
        sensitivity, specificity = defined_mean(np.array(by_class), axis=0).tolist()
        binary = len(questions) == 1
        return {
            "accuracy": float(np.mean(self.y == self.decisions)),
            "sensitivity": sensitivity,
            "specificity": specificity,
            "balanced_accuracy": (sensitivity + specificity) / 2 if binary else sensitivity,
            **({"decision_rate": float(self.decisions.mean())} if binary else {}),
        }

    def measure(self, chosen: Mapping[str, Metric]) -> list[dict[str, Any]]:
        """One record for each attribute and metric."""
        records: list[dict[str, Any]] = []
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FairregWarning)
            if self.scores is not None:
                value = definitions.auc(*self.target.for_metric(self.y, self.ranking))
                records.append({"attribute": POOLED, "metric": "auc", "value": value})
            records += [
                {"attribute": POOLED, "metric": name, "value": value}
                for name, value in self.rates().items()
            ]
            for name, metric in chosen.items():
                if metric.takes == "scores" and self.scores is None:
                    continue
                *each, joint = self.groupings
                own = [self._record(name, metric, groups) for groups in each]
                # A single attribute is its own intersection.
                crossed = self._record(name, metric, joint) if len(each) > 1 else own[0]
                mean = {
                    key: mean_over_attributes(metric, [record[key] for record in own])
                    for key in ("value", "noise_floor")
                }
                records += [*own, crossed | {"attribute": JOINT}]
                records.append({"attribute": MEAN, "metric": name, **mean, "error": None})
        return records

    def _record(self, name: str, metric: Metric, groups: Grouping) -> dict[str, Any]:
        (part,) = self.target.parts(self.y)
        scores = self.ranking if name in METRICS else self.scores_or_decisions
        value, floor, error = np.nan, np.nan, None
        try:
            value = metric_value(metric, part, scores, self.decisions, groups)
            floor = np.nan if np.isnan(value) else self._noise_floor(name, metric, groups)
        except Exception as failure:  # A user's metric must not cost the whole study.
            if name in METRICS:
                raise
            error = f"{type(failure).__name__}: {failure}"
        found = {"value": value, "noise_floor": floor, "error": error}
        return {"attribute": groups.name, "metric": name, **found}

    def group_aucs(self) -> list[dict[str, Any]]:
        if self.scores is None:
            return []
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FairregWarning)
            return [
                {"attribute": groups.name, "group": group, "auc": auc}
                for groups in self.compared.each()
                if (known := groups.codes >= 0).any()
                for group, auc in definitions.group_auc(
                    *self.target.for_metric(self.y[known], self.ranking[known]),
                    sensitive_features=named_groups(groups.labels, groups.codes[known]),
                ).items()
            ]
