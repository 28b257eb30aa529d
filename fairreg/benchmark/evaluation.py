"""Scores the chosen trials on their test rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fairreg.benchmark.differences import BLOCKS, patient_blocks
from fairreg.benchmark.measures import METRICS, WORST_SENSITIVITY, ScoredPart, lowest_sensitivity
from fairreg.benchmark.trials import Bench
from fairreg.data.groups import NOT_RECORDED, Attributes, Codes, Floats
from fairreg.data.targets import Part, Target
from fairreg.metrics.metric import Metric, Metrics, get_metric, name_metrics
from fairreg.metrics.selection import judged_parts
from fairreg.metrics.statistics import defined_mean

NO_DIFFERENCE = "no detectable difference"


@dataclass(frozen=True)
class Scored:
    """One method's predictions on held-out rows. `scores` is None if it only decides.

    Under cross-validation, `folds` says which fit predicted each row. `counted` names the
    findings that the means take in, if not those with enough cases here.
    """

    y: Codes
    scores: Floats | None
    decisions: Codes
    attributes: Attributes
    patients: Codes
    blocks: Codes
    target: Target
    folds: Codes | None = None
    counted: tuple[Any, ...] | None = None

    @classmethod
    def on(cls, bench: Bench, rows: Codes, scores: Floats | None, decisions: Codes) -> "Scored":
        patients = bench.rows.patients
        attributes, blocks = bench.attributes.take(rows), patient_blocks(patients)[rows]
        return cls(
            bench.y[rows], scores, decisions, attributes, patients[rows], blocks, bench.target
        )

    @property
    def scores_or_decisions(self) -> Floats:
        return self.target.certain(self.decisions) if self.scores is None else self.scores

    @property
    def n_folds(self) -> int:
        return 1 if self.folds is None else int(self.folds.max()) + 1

    @property
    def n_classes(self) -> int:
        """Of each part."""
        return self.target.shape[1]

    @property
    def one_decision(self) -> bool:
        """Whether everyone got the same decision, which makes any gap 0."""
        return all(len(set(part.decisions)) == 1 for part in self.judged.values())

    @cached_property
    def by_part(self) -> dict[Any, ScoredPart]:
        """Each finding on its known rows, or under None the whole of a single label."""
        return {part.name: self._of(part) for part in self.target.parts(self.y) if len(part.rows)}

    @cached_property
    def judged(self) -> dict[Any, ScoredPart]:
        """The parts that the means take in. The jackknife keeps to them too."""
        if self.counted is not None:
            return {name: part for name, part in self.by_part.items() if name in self.counted}
        return {part.name: self.by_part[part.name] for part in judged_parts(self.target, self.y)}

    def like(self, other: "Scored") -> "Scored":
        """Without the groups, classes and findings that `other` lacks, so that means compare."""
        codes = self.attributes.codes.copy()
        pairs = zip(self.attributes.each(), other.attributes.each(), strict=True)
        for column, (own, theirs) in enumerate(pairs):
            compared = (part.compared.codes[:, column] for part in other.by_part.values())
            present = {theirs.labels[k] for each in compared for k in np.unique(each) if k >= 0}
            # Another hospital may have its own names for the groups.
            same_names = present - {NOT_RECORDED} <= set(own.labels)
            kept = [label in present if same_names else len(present) > 1 for label in own.labels]
            codes[~np.isin(own.codes, np.flatnonzero(kept)), column] = -1
        rows = np.isin(self.y, other.y) if self.n_classes > 2 else np.ones(len(self.y), bool)
        rows |= not rows.any()
        return Scored(
            self.y[rows], None if self.scores is None else self.scores[rows], self.decisions[rows],
            replace(self.attributes, codes=codes[rows]), self.patients[rows], self.blocks[rows],
            self.target, None if self.folds is None else self.folds[rows],
            tuple(other.judged) if other.judged.keys() & self.by_part.keys() else None,
        )  # fmt: skip

    def headline(self) -> dict[str, float]:
        """The pooled rates, the AUC and the mean per-attribute ``delta_ed``."""
        rates = pd.DataFrame([part.rates() for part in self.judged.values()]).mean()
        auc, gap = self.auc_and_gap(get_metric("delta_ed"))
        return {str(name): rate for name, rate in rates.items()} | {"auc": auc, "delta_ed": gap}

    def jackknife(self, metric: Metric) -> Floats:
        """AUC and the mean per-attribute gap, shaped (2, 1 + BLOCKS); see `PairedDifference.of`."""
        return np.array([self.auc_and_gap(metric, block) for block in range(-1, BLOCKS)]).T

    def auc_and_gap(self, metric: Metric, without_block: int = -1) -> tuple[float, float]:
        """AUC and the mean per-attribute gap, on all the rows or on all but one block."""
        aucs = [part.auc(part.blocks != without_block) for part in self.judged.values()]
        return float(defined_mean(np.array(aucs))), self.gap(metric, without_block)

    def gap(self, metric: Metric, without_block: int = -1, without_fold: int = -1) -> float:
        """The `mean_gap`, on all the rows or on all but one block or fold."""
        gaps = [
            part.gap(metric, (part.blocks != without_block) & (part.folds != without_fold))
            for part in self.judged.values()
        ]
        return float(defined_mean(np.array(gaps)))

    def measure(self, chosen: Mapping[str, Metric]) -> list[dict[str, Any]]:
        """One record for each part, attribute and metric, and whether the means take it in."""
        return self._stack(lambda part: part.measure(chosen))

    def group_aucs(self) -> list[dict[str, Any]]:
        return self._stack(ScoredPart.group_aucs)

    def _stack(self, records: Callable[[ScoredPart], list[dict[str, Any]]]) -> list[dict[str, Any]]:
        return [
            {"target": name, "judged": name in self.judged, **record}
            for name, part in self.by_part.items()
            for record in records(part)
        ]

    def _of(self, part: Part) -> ScoredPart:
        rows, scores = part.rows, None if self.scores is None else part.probabilities(self.scores)
        return ScoredPart(
            part.y, scores, part.decisions(self.decisions), self.attributes.take(rows),
            self.patients[rows], self.blocks[rows], part.target,
            None if self.folds is None else self.folds[rows],
        )  # fmt: skip


def study_metrics(extra: Metrics) -> dict[str, Metric]:
    """The standard metrics, and the user's."""
    standard = {name: get_metric(name) for name in METRICS} | {
        WORST_SENSITIVITY: lowest_sensitivity
    }
    return standard | name_metrics(extra, (*METRICS, "accuracy"))
