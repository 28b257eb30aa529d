"""The repair of one yes/no question: its cut, its shift, and the way back to probabilities."""

import warnings
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit
from sklearn.utils import check_random_state

from fairreg import FairregWarning, InputError
from fairreg.auditing.costs import group_costs
from fairreg.data.coder import TableCoder
from fairreg.data.groups import Flags, Floats, as_weights, encode_attributes, encode_patients
from fairreg.data.splits import folds as patient_folds
from fairreg.metrics.thresholds import ThresholdRule
from fairreg_repair import findings
from fairreg_repair.features import EstimatedAttributes, KnownAttributes, distinct_groups
from fairreg_repair.labels import Labels
from fairreg_repair.path import ShiftFeatures
from fairreg_repair.rates import Cohort
from fairreg_repair.scale import Scale
from fairreg_repair.shift import Goal, Shift, calibrate, cut_admitting, fit_shift, unshifted

BUDGET_WITHOUT_ATTRIBUTES = 0.02


class BinaryRepair:
    """What a `ScoreRepair` of one positive class has learnt.

    With a `shift`, either `known` or `estimated` makes the features that it is a function of.
    """

    labels: Labels
    scale: Scale
    goal: Goal
    threshold: float
    within_noise: bool
    takes_features: bool
    said: list[str]
    frontier: pd.DataFrame
    costs: pd.DataFrame
    shift: Shift | None = None
    known: KnownAttributes | None = None
    estimated: EstimatedAttributes | None = None
    calibration: tuple[float, float] | None = None

    @classmethod
    def fit(
        cls, template: Any, y_score: Any, y: Any, given: Mapping[str, Any], folds: int | None
    ) -> tuple[Self, Floats]:
        """`given` has the other arguments of ``fit``. With `folds`, the scores are cross-fitted."""
        made = cls()
        cohort, table = made._fit_shift(template, y_score, y, **given)
        if folds is None:
            return made, np.empty(0)
        if table is None or not made.changed:
            return made, made._repair(made.labels.read(y_score)[0], None, None)
        return made, made._cross_fitted(cohort, table, folds, _seed(template))

    @property
    def classes(self) -> NDArray[Any]:
        return self.labels.classes

    @property
    def changed(self) -> bool:
        return self.shift is not None

    def apply(self, y_score: Any, sensitive_features: Any, features: Any) -> Floats:
        """The repaired probability of each class."""
        scores, others = self.labels.read(y_score)
        self.scale.check(scores)
        if (features if self.takes_features else sensitive_features) is None:
            needed = "features" if self.takes_features else "sensitive_features"
            raise InputError(f"This repair shifts scores by {needed}=. Pass them for these rows.")
        return self.labels.columns(self._repair(scores, sensitive_features, features), others)

    def decide(self, probabilities: Floats, threshold: float) -> NDArray[Any]:
        return self.labels.decide(probabilities, threshold)

    def to_record(self) -> dict[str, Any]:
        parts = {name: getattr(self, name) for name in _PARTS}
        return {
            "classes": [self.classes.tolist(), self.classes.dtype.str, self.labels.positive],
            "parts": {f"{name}_": part and asdict(part) for name, part in parts.items()},
            "plain": {key: getattr(self, name) for key, name in _PLAIN.items()},
            "frontier": self.frontier.to_dict("list"),
            "costs": self.costs.reset_index().to_dict("list"),
        }

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        made, (classes, dtype, positive) = cls(), record["classes"]
        made.labels = Labels(np.array(classes, dtype=dtype), positive)
        for key, name in _PLAIN.items():
            setattr(made, name, record["plain"][key])
        for name, make in _PARTS.items():
            fields = record["parts"][f"{name}_"]
            setattr(made, name, fields and make(**fields))
        made.frontier = pd.DataFrame(record["frontier"])
        made.costs = pd.DataFrame(record["costs"]).set_index(["attribute", "group"])
        return made

    def _fit_shift(
        self,
        template: Any,
        y_score: Any,
        y: Any,
        sensitive_features: Any,
        features: Any,
        patients: Any,
        sample_weight: Any,
    ) -> tuple[Cohort, ShiftFeatures | None]:
        """Return all the rows, and their shift features if the gap called for any."""
        self.labels, truth = Labels.of(y, y_score, template.pos_label)
        scores, n_rows = self.labels.read(y_score, len(truth))[0], len(truth)
        weights, ids = as_weights(sample_weight, n_rows), encode_patients(patients, n_rows)
        counted = np.flatnonzero(weights)
        _check_rows(scores[counted], truth[counted])
        attributes = encode_attributes(sensitive_features, n_rows)
        self.scale, self.takes_features = Scale.of(scores), features is not None
        coded = None if features is None else TableCoder.fit(features, n_rows)
        cohort = Cohort(
            self.scale.logits(scores), truth, weights, ids, *distinct_groups(attributes)
        )
        weighed, rule = cohort.take(counted), ThresholdRule.parse(template.threshold)
        cut = _cut(rule, scores[counted], truth[counted], weights[counted])
        self.goal = goal = self._goal(template, rule, cut)

        exceeds_noise, self.frontier = unshifted(weighed, goal)
        self.within_noise, auc = not exceeds_noise, self.frontier["auc"].iloc[0]
        table, logits = None, cohort.logits
        if exceeds_noise and auc > 0.5:
            if coded is None:
                self.known, table = KnownAttributes.fit(cohort, intersections=goal.intersections)
            else:
                self.estimated, table = EstimatedAttributes.fit(
                    cohort, *coded, _seed(template), cut=goal.cut, intersections=goal.intersections
                )
            self.shift, self.frontier = fit_shift(weighed, table.take(counted), goal)
            logits = self.shift.apply(logits, table) if self.shift else logits
        self._set_output(rule, logits[counted], weighed, cut)

        self.costs = group_costs(truth, scores >= cut, logits >= goal.cut, attributes, weights)
        said = findings.describe(self.frontier, self.costs, goal, within_noise=self.within_noise)
        doubts = findings.doubts(template.threshold, cut, self.scale, weighed, auc)
        for doubt in doubts:
            warnings.warn(doubt, FairregWarning, stacklevel=5)
        self.said = said + doubts
        return cohort, table

    def _goal(self, template: Any, rule: ThresholdRule, cut: float) -> Goal:
        default = BUDGET_WITHOUT_ATTRIBUTES if self.takes_features else 1.0
        return Goal(
            template.constraints,
            bool(template.intersections),
            bool(template.level_up),
            default if template.max_auc_loss is None else template.max_auc_loss,
            template.max_gap,
            self.scale.logits(np.array([cut])).item(),
            rule.name == "sensitivity",
        )

    def _set_output(self, rule: ThresholdRule, logits: Floats, cohort: Cohort, cut: float) -> None:
        """Scores keep their own scale if nothing is shifted, or if the threshold is a number."""
        if self.scale.top is not None and (rule.name == "fixed" or not self.changed):
            self.threshold = cut / self.scale.top
        else:
            self.calibration = calibrate(logits, cohort)
            self.threshold = self._probabilities(np.array([self.goal.cut])).item()

    def _cross_fitted(self, cohort: Cohort, table: ShiftFeatures, folds: int, seed: int) -> Floats:
        logits = cohort.logits.copy()
        for kept, held in patient_folds(cohort.cells, cohort.patients, folds, seed):
            kept = kept[cohort.weights[kept] > 0]
            if not 0 < cohort.truth[kept].sum() < len(kept):
                continue
            shift, _ = fit_shift(cohort.take(kept), table.take(kept), self.goal, whole_path=False)
            if shift:
                logits[held] = shift.apply(logits[held], table.take(held))
        return self._probabilities(logits)

    def _repair(self, scores: Floats, sensitive_features: Any, features: Any) -> Floats:
        logits, top = self.scale.logits(scores), self.scale.top
        if self.shift is None:
            return self._probabilities(logits) if top is None else scores / top
        if self.estimated is not None:
            table = self.estimated.transform(features, logits)
        else:
            assert self.known is not None
            table = self.known.transform(sensitive_features, len(scores))
        return self._probabilities(self.shift.apply(logits, table))

    def _probabilities(self, logits: Floats) -> Floats:
        if self.calibration is not None:
            return np.asarray(expit(self.calibration[0] * logits + self.calibration[1]))
        # Rounding must not take a score that reaches the cut below the threshold.
        found: Floats = expit(logits)
        return np.where(logits >= self.goal.cut, np.maximum(found, self.threshold), found)


def _cut(rule: ThresholdRule, scores: Floats, truth: Flags, weights: Floats) -> float:
    """The threshold before the repair, on the scores' own scale."""
    if rule.name == "fixed":
        return rule.value
    if rule.name == "prevalence":
        return cut_admitting(scores, weights, float(np.average(truth, weights=weights)))
    return cut_admitting(scores[truth], weights[truth], rule.value)


def _seed(template: Any) -> int:
    return int(check_random_state(template.random_state).randint(2**31))


def _check_rows(scores: Floats, truth: Flags) -> None:
    if truth.all() or not truth.any():
        raise InputError("The rows with a weight are all of one class. A repair needs two.")
    if scores.min() < scores.max() and np.isin(scores, [0, 1]).all():
        raise InputError(
            "y_score holds only 0 and 1, which are decisions. A repair needs the scores behind "
            "them, such as predict_proba's."
        )


# From each key of a saved record to its attribute.
_PLAIN = {
    "threshold_": "threshold",
    "calibration_": "calibration",
    "within_noise_": "within_noise",
    "takes_features_": "takes_features",
    "findings_": "said",
}
_PARTS: dict[str, Any] = {
    "scale": Scale,
    "goal": Goal,
    "shift": lambda coefficients, **more: Shift(np.array(coefficients), **more),
    "known": KnownAttributes,
    "estimated": lambda coder, **more: EstimatedAttributes(TableCoder(**coder), **more),
}
