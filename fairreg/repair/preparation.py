"""From the arguments of a post-processor's fit to the rows of each part."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pandas as pd

from fairreg.data.coder import TableCoder, as_table
from fairreg.data.containers import check_aligned, unwrap
from fairreg.data.groups import Codes, Flags, Floats
from fairreg.data.predictions import PredictedPart, Predictions
from fairreg.data.requirements import read_requirement
from fairreg.data.sample import Sample
from fairreg.data.targets import Part, read_target, too_rare
from fairreg.data.thresholds import ThresholdRules, below_ties
from fairreg.errors import InputError
from fairreg.metrics.constraints import CALIBRATION, CONSTRAINTS, Constraint
from fairreg.repair import risks
from fairreg.repair.columns import ScoreColumns
from fairreg.repair.fitted import FittedPart
from fairreg.repair.incumbent_decisions import read_incumbent
from fairreg.repair.rates import distinct_groups
from fairreg.repair.rows import LabelledRows
from fairreg.repair.scale import Scale
from fairreg.report.statements.repairs import TooRare
from fairreg.stats.noise import NoiseCheck

REQUIRED_RATES = ("sensitivity",)


class Settings(Protocol):
    """What is read of the post-processor."""

    threshold: Any
    pos_label: Any
    require: Any
    constraints: str
    intersections: bool
    level_up: bool


class RepairData:
    """The checked arguments of a fit. `who` holds the attributes, patients and weights.

    Attributes
    ----------
    scores : ndarray (rows, parts)
    y : ndarray
        The coded labels. A finding counts as unknown in a row without weight.
    labels : list of Part
        Each part's rows that have a label and a weight.
    incumbent : ndarray (rows, parts) or None
    floors : dict
        By part, the sensitivity that is required of it.
    """

    def __init__(
        self,
        y_score: Any,
        y: Any,
        features: Any,
        incumbent: Any,
        repair: Settings,
        **who: Any,
    ) -> None:
        check_aligned(y_score=y_score, y=y, features=features, incumbent=incumbent, **who)
        threshold, pos_label, self.repair = repair.threshold, repair.pos_label, repair
        y_score, y = unwrap(y_score, "y_score"), unwrap(y, "y")
        target, self.y = read_target(y)
        self.columns = ScoreColumns.of(target, y_score, pos_label)
        self.scores = self.columns.read(y_score, self.y, threshold)[0]
        self.scale, self.rules = Scale.of(self.scores), ThresholdRules.parse(threshold, target)
        self.predictions = Predictions.check(
            y, self.scores, threshold=threshold, pos_label=pos_label, **who
        )
        self.sample, self.labels = self.predictions.sample, self.predictions.labels
        if self.sample.weights is not None:
            counted = self.sample.weights > 0
            self.labels = [
                replace(part, rows=part.rows[counted[part.rows]], y=part.y[counted[part.rows]])
                for part in self.labels
            ]
            self.y = np.where(counted[:, None], self.y, -1) if target.findings else self.y
        if all(map(too_rare, self.labels)):
            raise InputError(f"Nothing can be repaired. {TooRare(tuple(target.classes.tolist()))}")
        self.features = None if features is None else as_table(features, len(self.y))
        self.incumbent = None
        if incumbent is not None:
            self.incumbent = read_incumbent(incumbent, target, self.y, pos_label)
        findings = target.classes.tolist() if target.findings else []
        required = read_requirement(repair.require, findings, REQUIRED_RATES)
        self.floors = {name: own["sensitivity"] for name, own in required.items()}

    def levels_up(self, name: Any) -> bool:
        """Whether this part's scores may only rise. Any other promise takes the place of that."""
        promised = self.incumbent is not None or name in self.floors
        return bool(
            self.repair.level_up and not promised and self.repair.constraints != CALIBRATION
        )

    @cached_property
    def _noise(self) -> NoiseCheck:
        predictions, metric = self.predictions, Constraint.named(self.repair.constraints).metric
        if self.repair.constraints == CALIBRATION and self.scale.top != 1:
            predictions = predictions.map(_as_risks)
        return NoiseCheck(predictions, metric, bool(self.repair.intersections))

    def rows(self, labels: Part, **fields: Any) -> tuple[LabelledRows, TableCoder | None]:
        """A part that is not too rare, and how its features were made numbers."""
        predicted = self.predictions.parts[labels.name]
        truth = labels.y == labels.target.classes.tolist().index(predicted.questions[0].label)
        scores, sample = self.scores[labels.rows, labels.column or 0], predicted.sample
        if truth.all() or not truth.any():
            raise InputError("The rows with a weight are all of one class. A repair needs two.")
        if scores.min() < scores.max() and np.isin(scores, [0, 1]).all():
            raise InputError(
                "y_score holds only 0 and 1, which are decisions. A repair needs the scores behind "
                "them, such as predict_proba's."
            )
        if len(truth) < len(self.sample):  # It keeps the attributes' values that these rows lack.
            sample = replace(self.sample.take(labels.rows), classes=1 * truth)
            sample = replace(sample, patient_ids=pd.factorize(sample.patient_ids)[0])
        coder = None
        if self.features is not None:
            own = self.features.take(labels.rows)
            coder, fields["features"] = TableCoder.fit(own, len(own), sample.patient_ids)
        scale = replace(self.scale, cut=predicted.point.threshold)
        if self.incumbent is not None:
            fields["incumbent"] = self.incumbent[labels.rows, labels.column or 0]
        rows = _labelled(
            scale.lifted(scores), scale, truth, sample, rule=predicted.point.rule,
            constraint=CONSTRAINTS[self.repair.constraints], floor=self.floors.get(labels.name),
            intersections=self._noise.intersections, level_up=self.levels_up(labels.name),
            within_noise=not self._noise.beyond_noise[labels.name], **fields,
        )  # fmt: skip
        return rows, coder

    def rare_parts(self) -> dict[Any, FittedPart]:
        """The findings that are too rare to learn from, which only get a threshold."""
        if not (rare := list(filter(too_rare, self.labels))):
            return {}
        scale, weights = self.scale, self.sample.weights
        if scale.top is None:  # All the findings share one map, as a rare one has too few cases.
            columns, rows = np.nonzero(self.y.T >= 0)
            truth, sample = self.y[rows, columns] == 1, self.sample.take(rows)
            scores, level_up = self.scores[rows, columns], any(self.levels_up(p.name) for p in rare)
            scale = _labelled(scores, scale, truth, sample, level_up=level_up).scale
        # The rule is applied to the probabilities, as the map may close a tiny step.
        probabilities = scale.probabilities(self.scores)
        unweighted, parts = np.asarray(self.rules.choose(self.y, probabilities)), {}
        for part in rare:
            assert part.column is not None
            rule, threshold = self.rules.rules[part.column], unweighted[part.column]
            if rule.name == "fixed":
                threshold = scale.probabilities(np.array(rule.value))
            elif weights is not None and len(part.rows):
                own = probabilities[part.rows, part.column]
                threshold = rule.choose(part.y == 1, own, weights[part.rows])
            lowest = probabilities[self.must_find(part), part.column].min(initial=threshold)
            if not rule.is_given:
                lowest = below_ties(lowest, probabilities[:, part.column])
            parts[part.name] = FittedPart(scale, float(lowest))
        return parts

    def must_find(self, rare: Part) -> Codes:
        """The positions of a rare finding's cases that a requirement or the incumbent asks for."""
        cases: Codes = rare.rows[rare.y == 1]
        if rare.name in self.floors:
            return cases
        return cases[:0] if self.incumbent is None else cases[self.incumbent[cases, rare.column]]


def _as_risks(part: PredictedPart) -> PredictedPart:
    """The test of calibration takes only probabilities, of which it uses only the order."""
    questions = [replace(q, scores=q.ranks / (q.ranks.max() + 1)) for q in part.questions]
    return replace(part, questions=questions)


def _labelled(
    scores: Floats, scale: Scale, truth: Flags, sample: Sample, **fields: Any
) -> LabelledRows:
    """With a calibration, unless the scores are risks or their logits."""
    groups, distinct = distinct_groups(sample.attributes.without_few_unknown(truth))
    weights = np.ones(len(truth)) if sample.weights is None else sample.weights
    rows = LabelledRows(
        scores, scale, sample.attributes, truth=truth, weights=weights, sample=sample,
        cells=2 * groups + truth, distinct=distinct, **fields,
    )  # fmt: skip
    if scale.top is not None or risks.have_own_level(rows):
        return rows
    if rows.level_up and scale.may_be_logits:  # A calibration would lower some of their risks.
        return rows
    return replace(rows, scale=replace(scale, calibration=risks.calibrate(scores, rows)))
