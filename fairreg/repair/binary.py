"""The repair of one yes/no question: its cut, its shift, and the way back to probabilities."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit
from sklearn.utils import check_random_state

from fairreg.auditing.costs import group_costs
from fairreg.data.coder import TableCoder
from fairreg.data.groups import Codes, Flags, Floats, as_weights, encode_attributes, encode_patients
from fairreg.data.splits import folds as patient_folds
from fairreg.data.targets import reaches
from fairreg.data.thresholds import ThresholdRule
from fairreg.errors import InputError
from fairreg.repair import findings, risks
from fairreg.repair.features import EstimatedAttributes, KnownAttributes, distinct_groups
from fairreg.repair.labels import Labels
from fairreg.repair.path import ShiftFeatures
from fairreg.repair.rates import Cohort
from fairreg.repair.scale import Scale
from fairreg.repair.shift import Goal, Shift, anchor, fit_shift, outcome, unshifted

BUDGET_WITHOUT_ATTRIBUTES = 0.02
ROWS = "the repair's rows"


@dataclass(frozen=True)
class Given:
    """The arguments of a fit besides the scores and labels.

    Attributes
    ----------
    trained_here : bool
        Whether the model was trained on these rows and the scores are from held-out folds. It then
        knows no other prevalence than theirs.
    scale : Scale, optional
        What the scores are, if more than these have shown it.
    """

    sensitive_features: Any
    features: Any = None
    patients: Any = None
    sample_weight: Any = None
    trained_here: bool = False
    scale: Scale | None = None


class BinaryRepair:
    """What a `ScoreRepair` of one positive class has learnt.

    With a `shift`, either `known` or `estimated` makes the features that it is a function of.
    `cut` is the threshold on the scores as they come, and `threshold` that on the repaired ones.
    """

    labels: Labels
    scale: Scale
    goal: Goal
    threshold: float
    origin: str
    within_noise: bool
    takes_features: bool
    said: list[str]
    doubts: list[str]
    perfect: bool = False
    frontier: pd.DataFrame
    costs: pd.DataFrame
    shift: Shift | None = None
    known: KnownAttributes | None = None
    estimated: EstimatedAttributes | None = None
    calibration: tuple[float, float] | None = None
    cut: float | None = None

    @classmethod
    def fit(
        cls, template: Any, y_score: Any, y: Any, given: Given, folds: int | None
    ) -> tuple[Self, Floats]:
        """With `folds`, the scores are cross-fitted."""
        made = cls()
        cohort, table = made._fit(template, y_score, y, given)
        if folds is None:
            return made, np.empty(0)
        if table is None or not made.changed:
            return made, made._unshifted(made.labels.read(y_score)[0])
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
        return self.labels.columns(self.repair(scores, sensitive_features, features), others)

    def repair(self, scores: Floats, sensitive_features: Any, features: Any) -> Floats:
        """The repaired probability of the positive class, from scores that have been checked."""
        if (features if self.takes_features else sensitive_features) is None:
            needed = "features" if self.takes_features else "sensitive_features"
            raise InputError(f"This repair shifts scores by {needed}=. Pass them for these rows.")
        if self.shift is None:
            return self._unshifted(scores)
        logits = self.scale.logits(self._at_cut(scores))
        if self.estimated is not None:
            table = self.estimated.transform(features, logits)
        else:
            assert self.known is not None
            table = self.known.transform(sensitive_features, len(scores))
        return self._probabilities(self.shift.apply(logits, table))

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
        origin = ThresholdRule.parse(record["params"]["threshold"]).origin(ROWS)
        plain = {"threshold_origin_": origin, "cut": None, "doubts_": [], **record["plain"]}
        for key, name in _PLAIN.items():
            setattr(made, name, plain[key])
        for name, make in _PARTS.items():
            fields = record["parts"][f"{name}_"]
            setattr(made, name, fields and make(**fields))
        made.frontier = pd.DataFrame(record["frontier"])
        made.costs = pd.DataFrame(record["costs"]).set_index(["attribute", "group"])
        return made

    def _fit(
        self, template: Any, y_score: Any, y: Any, given: Given
    ) -> tuple[Cohort, ShiftFeatures | None]:
        """Return all the rows, and their shift features if the gap called for any."""
        self.labels, truth = Labels.of(y, y_score, template.pos_label)
        scores, n_rows = self.labels.read(y_score, len(truth))[0], len(truth)
        weights = as_weights(given.sample_weight, n_rows)
        ids, counted = encode_patients(given.patients, n_rows), np.flatnonzero(weights)
        _check_rows(scores[counted], truth[counted])
        attributes = encode_attributes(given.sensitive_features, n_rows)
        self.scale = given.scale or Scale.of(scores)
        self.takes_features = given.features is not None
        coded = TableCoder.fit(given.features, n_rows, ids) if self.takes_features else None
        rule = ThresholdRule.parse(template.threshold)
        self.scale.check_threshold(rule)
        self.cut, self.origin = rule.choose(truth, scores, weights), rule.origin(ROWS)
        self.goal = goal = self._goal(template, rule, self.cut)
        groups = distinct_groups(attributes.with_unknown().without_few_unknown(1 * truth))
        cohort = Cohort(self.scale.logits(self._at_cut(scores)), truth, weights, ids, *groups)
        weighed, flagged = cohort.take(counted), reaches(scores, self.cut)

        exceeds_noise, self.frontier = unshifted(weighed, goal)
        self.within_noise, before = not exceeds_noise, dict(self.frontier.iloc[0])
        self.perfect = findings.is_perfect(before["auc"], weighed.truth)
        table, logits = None, cohort.logits
        if exceeds_noise and before["auc"] > 0.5:
            table, logits = self._fit_shift(cohort, counted, coded, _seed(template))
        self._set_output(rule, logits[counted], weighed, trained_here=given.trained_here)

        # What is reported is what `predict` decides for these rows.
        repaired = self._probabilities(logits) if self.changed else self._unshifted(scores)
        decided = reaches(repaired, self.threshold)
        self.costs = group_costs(truth, flagged, decided, attributes, weights, ids)
        stuck = table is not None and not self.changed
        self.doubts = [
            *findings.score_doubts(before["auc"], perfect=self.perfect and not given.trained_here),
            *findings.threshold_doubts(rule, self.scale, weighed, flagged[counted]),
            *findings.tie_doubts(weighed, flagged[counted], decided[counted], goal, stuck=stuck),
        ]
        after = outcome(weighed, logits[counted], goal) if self.changed else None
        self.said = self.doubts + findings.describe(
            self.frontier, before, after, self.costs, goal, within_noise=self.within_noise
        )
        return cohort, table

    def _fit_shift(
        self, cohort: Cohort, counted: Codes, coded: tuple[TableCoder, Any] | None, seed: int
    ) -> tuple[ShiftFeatures, Floats]:
        """Return the features that the shift was chosen on, and the logits that it gives."""
        if coded is None:
            self.known, table = KnownAttributes.fit(cohort, self.goal)
        else:
            self.estimated, table = EstimatedAttributes.fit(cohort, self.goal, *coded, seed)
        weighed, deployed = cohort.take(counted), table
        self.shift, self.frontier = fit_shift(weighed, table.take(counted), self.goal)
        if self.shift and self.estimated and coded:
            # The mean of the folds' heads varies less than they do, and needs its own offset.
            deployed = self.estimated.estimate(coded[1], cohort.logits)
            self.shift = anchor(weighed, deployed.take(counted), self.shift.coefficients, self.goal)
        return table, self.shift.apply(cohort.logits, deployed) if self.shift else cohort.logits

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

    def _set_output(
        self, rule: ThresholdRule, logits: Floats, cohort: Cohort, *, trained_here: bool
    ) -> None:
        """Scores keep their own scale if nothing is shifted, or if the threshold is a number.

        Otherwise risks keep their level, since these rows may be enriched with cases.
        """
        assert self.cut is not None
        if self.scale.top is not None and (rule.name == "fixed" or not self.changed):
            self.threshold = self.cut / self.scale.top
            return
        own_level = not trained_here and risks.are_risks(self.scale, cohort)
        self.calibration = (risks.keep_level if own_level else risks.calibrate)(logits, cohort)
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

    def _at_cut(self, scores: Floats) -> Floats:
        """Lift a float32 that only rounding keeps below the cut, so that no new scale loses it."""
        if self.cut is None:
            return scores
        return np.where(reaches(scores, self.cut), np.maximum(scores, self.cut), scores)

    def _unshifted(self, scores: Floats) -> Floats:
        scores, top = self._at_cut(scores), self.scale.top
        return self._probabilities(scores) if top is None else scores / top

    def _probabilities(self, logits: Floats) -> Floats:
        if self.calibration is not None:
            return np.asarray(expit(self.calibration[0] * logits + self.calibration[1]))
        # Rounding must not take a score that reaches the cut below the threshold.
        found: Floats = expit(logits)
        return np.where(logits >= self.goal.cut, np.maximum(found, self.threshold), found)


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
    "doubts_": "doubts",
    "threshold_origin_": "origin",
    "cut": "cut",
}
_PARTS: dict[str, Any] = {
    "scale": Scale,
    "goal": Goal,
    "shift": lambda coefficients, **more: Shift(np.array(coefficients), **more),
    "known": KnownAttributes,
    "estimated": lambda coder, **more: EstimatedAttributes(TableCoder(**coder), **more),
}
