"""From the arguments of a post-processor's fit to the rows of each part."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from fairreg.data.coder import TableCoder, as_table
from fairreg.data.containers import check_aligned, unwrap
from fairreg.data.groups import Codes, Floats
from fairreg.data.inputs import Inputs
from fairreg.data.predictions import Predictions
from fairreg.data.sample import Sample
from fairreg.data.targets import Part, read_target, too_rare
from fairreg.data.thresholds import ThresholdRules
from fairreg.errors import InputError
from fairreg.repair import review, risks
from fairreg.repair.columns import ScoreColumns
from fairreg.repair.fitted import FittedPart
from fairreg.repair.rates import GroupedLogits, Parity
from fairreg.repair.rows import LabelledRows
from fairreg.repair.scale import AS_LOGITS, Scale, ScoreMap
from fairreg.report.statements import Statement
from fairreg.report.statements.repairs import TooRare, WordedDoubt
from fairreg.stats.noise import NoiseCheck

ROWS = "the repair's rows"


@dataclass(frozen=True)
class RepairData:
    """A model's `predictions` before the repair, with what a repair needs besides.

    Attributes
    ----------
    scores : ndarray (rows, parts)
    y : ndarray
        The coded labels. A finding counts as unknown in a row without weight.
    labels : list of Part
        Each part's rows that have a label and a weight.
    """

    predictions: Predictions
    columns: ScoreColumns
    scores: Floats
    y: Codes
    labels: list[Part]
    features: Inputs | None
    rules: ThresholdRules
    noise: NoiseCheck
    out_of_fold: bool

    @classmethod
    def check(
        cls,
        y_score: Any,
        y: Any,
        *,
        features: Any,
        threshold: Any,
        pos_label: Any,
        parity: Parity,
        out_of_fold: bool,
        **who: Any,
    ) -> Self:
        """`who` holds the sensitive features, patients and weights."""
        check_aligned(y_score=y_score, y=y, features=features, **who)
        y_score, y = unwrap(y_score, "y_score"), unwrap(y, "y")
        target, codes = read_target(y)
        columns = ScoreColumns.of(target, y_score, pos_label)
        scores, rules = (
            columns.read(y_score, codes, threshold)[0],
            ThresholdRules.parse(threshold, target),
        )
        predictions = Predictions.check(y, scores, threshold=threshold, pos_label=pos_label, **who)
        labels = [_weighed(part, predictions.sample) for part in predictions.labels]
        if all(map(too_rare, labels)):
            raise InputError(f"Nothing can be repaired. {TooRare(tuple(target.classes.tolist()))}")
        if target.findings and predictions.sample.weights is not None:
            codes = np.where(predictions.sample.weights[:, None] > 0, codes, -1)
        table = None if features is None else as_table(features, len(codes))
        noise = NoiseCheck(predictions, parity.constraint.metric, parity.intersections)
        return cls(predictions, columns, scores, codes, labels, table, rules, noise, out_of_fold)

    @cached_property
    def scale(self) -> Scale:
        return Scale.of(self.scores)

    @property
    def learnable(self) -> list[Part]:
        return [part for part in self.labels if not too_rare(part)]

    @property
    def doubts(self) -> list[Statement]:
        """Those that are about no one part."""
        doubts = [
            each for rule in self.rules.rules for each in review.scale_doubts(rule, self.scale)
        ]
        return doubts + [WordedDoubt(text) for text in self.rules.without_cases(self.y)]

    def rows(self, labels: Part, seed: int) -> tuple[LabelledRows, TableCoder | None]:
        """One of the `learnable` parts, and how its features were made numbers."""
        column, predicted = labels.column or 0, self.predictions.parts[labels.name]
        truth = labels.y == labels.target.classes.tolist().index(predicted.questions[0].label)
        scores, cut = self.scores[labels.rows, column], predicted.point.threshold
        assert cut is not None
        if truth.all() or not truth.any():
            raise InputError("The rows with a weight are all of one class. A repair needs two.")
        if scores.min() < scores.max() and np.isin(scores, [0, 1]).all():
            raise InputError(
                "y_score holds only 0 and 1, which are decisions. A repair needs the scores behind "
                "them, such as predict_proba's."
            )
        sample = replace(self._sample(labels.rows), classes=1 * truth)
        score_map = ScoreMap(self.scale, AS_LOGITS, cut)
        scores = score_map.lifted(scores)
        grouped = GroupedLogits.of(self.scale.logits(scores), truth, sample)
        calibration = risks.for_raw_scores(self.scale, grouped, out_of_fold=self.out_of_fold)
        coder, matrix = None, None
        if self.features is not None:
            own = self.features.take(labels.rows)
            coder, matrix = TableCoder.fit(own, len(own), sample.patient_ids)
        rows = LabelledRows(
            raw_scores=scores,
            score_map=replace(score_map, calibration=calibration),
            attributes=sample.attributes,
            features=matrix,
            truth=truth,
            sample=sample,
            rule=self.rules.rules[column],
            raw_threshold=cut,
            within_noise=not self.noise.beyond_noise[labels.name],
            out_of_fold=self.out_of_fold,
            seed=seed,
            grouped=grouped,
        )
        return rows, coder

    def unchanged_parts(self) -> dict[Any, FittedPart]:
        """The findings that are too rare to learn from, which only get a threshold."""
        rare = list(filter(too_rare, self.labels))
        if not rare:
            return {}
        score_map = ScoreMap(self.scale, self._shared_calibration(), None)
        # The rule is applied to the probabilities, as the map may close a tiny step.
        probabilities, weights = (
            score_map.probabilities(self.scores),
            self.predictions.sample.weights,
        )
        unweighted, parts = np.asarray(self.rules.choose(self.y, probabilities)), {}
        for part in rare:
            assert part.column is not None
            rule, threshold = self.rules.rules[part.column], unweighted[part.column]
            if rule.name == "fixed":
                threshold = score_map.probabilities(np.array(rule.value))
            elif weights is not None and len(part.rows):
                own = probabilities[part.rows, part.column]
                threshold = rule.choose(part.y == 1, own, weights[part.rows])
            parts[part.name] = FittedPart(score_map, float(threshold), None, None, None)
        return parts

    def _sample(self, rows: Codes) -> Sample:
        """These rows, with every value of the attributes, also one that they lack."""
        everyone = self.predictions.sample
        if len(rows) == len(everyone):
            return everyone
        own = everyone.take(rows)
        return replace(own, patient_ids=pd.factorize(own.patient_ids)[0])

    def _shared_calibration(self) -> tuple[float, float]:
        """One map for all the findings' raw scores, as a rare one has too few cases for one."""
        if self.scale.top is not None:
            return AS_LOGITS
        columns, rows = np.nonzero(self.y.T >= 0)
        sample = self.predictions.sample.take(rows)
        pooled = GroupedLogits.of(self.scores[rows, columns], self.y[rows, columns] == 1, sample)
        return risks.for_raw_scores(self.scale, pooled, out_of_fold=False)


def _weighed(part: Part, sample: Sample) -> Part:
    if sample.weights is None:
        return part
    kept = sample.weights[part.rows] > 0
    return replace(part, rows=part.rows[kept], y=part.y[kept])
