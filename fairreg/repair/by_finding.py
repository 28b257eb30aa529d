"""Several findings, each repaired by itself on the rows where its label is known."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit
from sklearn.base import clone

from fairreg.data.coder import as_table
from fairreg.data.groups import Floats, as_weights, encode_attributes, encode_patients
from fairreg.data.scores import read_finding_scores
from fairreg.data.targets import MultiLabel, Part, reaches, read_findings, too_rare
from fairreg.data.thresholds import ThresholdRules
from fairreg.errors import InputError
from fairreg.repair import findings, risks
from fairreg.repair.binary import ROWS, Given
from fairreg.repair.features import distinct_groups
from fairreg.repair.rates import Cohort
from fairreg.repair.scale import Scale

_PLAIN = ("origin", "said", "doubts", "calibration", "squashed")


@dataclass
class FindingRepairs:
    """What a `ScoreRepair` of several findings has learnt.

    Attributes
    ----------
    scale : Scale
        Of all the scores together, since a rare finding's own may look like another scale's.
    repairs : dict
        A `ScoreRepair` for each finding that is not too rare.
    threshold : ndarray
        One for each finding.
    calibration : pair of float
        The slope and intercept that make probabilities of the other findings' raw scores.
    squashed : bool
        Whether `repairs` take those probabilities, and not the scores as they come.
    """

    classes: NDArray[Any]
    scale: Scale
    repairs: dict[Any, Any]
    threshold: Floats
    origin: str
    said: list[str]
    doubts: list[str]
    calibration: tuple[float, float] = (1.0, 0.0)
    squashed: bool = False

    @classmethod
    def fit(
        cls, template: Any, y_score: Any, y: Any, given: Given, folds: int | None
    ) -> tuple[Self, Floats]:
        """With `folds`, the scores are cross-fitted."""
        target, codes = read_findings(y)
        target.positive(template.pos_label)
        scores = read_finding_scores(y_score, target.classes, len(codes), template.threshold)
        scale, columns = Scale.of(scores), _by_row(given, len(codes))
        weights = columns["sample_weight"]
        codes = np.where(weights[:, None] > 0, codes, -1)
        rules = ThresholdRules.parse(template.threshold, target)
        doubts = [doubt for rule in rules.rules for doubt in findings.scale_doubts(rule, scale)]
        doubts += rules.without_cases(codes)
        parts = target.parts(codes)
        if all(map(too_rare, parts)):
            rarity = findings.too_rare(target.classes.tolist())
            raise InputError(f"Nothing can be repaired. {rarity}")
        made, held_out = cls(target.classes, scale, {}, np.empty(0), rules.origin(ROWS), [], []), {}
        if scale.top is None and any(map(too_rare, parts)):
            made.calibration = _shared_calibration(scale, scores, parts, columns)
        # A rare finding's rule is applied to its probabilities, as the map may close a tiny step.
        unrepaired = made._probabilities(scores)
        made.threshold = np.array(rules.choose(codes, unrepaired))
        for part, rule in zip(parts, rules.rules, strict=True):
            if too_rare(part):
                if rule.name == "fixed":
                    made.threshold[part.column] = made._probabilities(np.array(rule.value))
                elif len(part.rows):  # The cut above knows no weights.
                    labelled = part.y == 1, unrepaired[part.rows, part.column]
                    made.threshold[part.column] = rule.choose(*labelled, weights[part.rows])
                continue
            repair = clone(template).set_params(threshold=rule, pos_label=None)
            own = {name: column.take(part.rows) for name, column in columns.items()}
            held_out[part] = repair.learn(
                scores[part.rows, part.column], part.y, replace(given, scale=scale, **own), folds
            )
            doubts += [f"{part.name}: {doubt}" for doubt in repair.doubts_ if doubt not in doubts]
            made.repairs[part.name], made.threshold[part.column] = repair, repair.threshold_
        made.doubts = list(dict.fromkeys(doubts))
        made.said = findings.describe_each(made.repairs, made.classes.tolist(), made.doubts)
        if folds is None:
            return made, np.empty(0)
        repaired = made.apply(scores, given.sensitive_features, given.features)
        for part, crossed in held_out.items():
            repaired[part.rows, part.column] = crossed
        return made, repaired

    @property
    def changed(self) -> bool:
        return any(repair.changed_ for repair in self.repairs.values())

    @property
    def within_noise(self) -> bool:
        return all(repair.within_noise_ for repair in self.repairs.values())

    @property
    def perfect(self) -> bool:
        return all(repair.learnt_.perfect for repair in self.repairs.values())

    @property
    def takes_features(self) -> bool:
        return any(repair.takes_features_ for repair in self.repairs.values())

    @property
    def costs(self) -> pd.DataFrame:
        return self._joined("costs_")

    @property
    def frontier(self) -> pd.DataFrame:
        return self._joined("frontier_")

    def apply(self, y_score: Any, sensitive_features: Any, features: Any) -> Floats:
        """The repaired probability of each finding."""
        scores = read_finding_scores(y_score, self.classes, None)
        self.scale.check(scores)
        repaired = self._probabilities(scores)
        if sensitive_features is not None:
            sensitive_features = encode_attributes(sensitive_features, len(scores))
        for column, name in enumerate(self.classes.tolist()):
            if name in self.repairs:
                own = (repaired if self.squashed else scores)[:, column]
                learnt = self.repairs[name].learnt_
                repaired[:, column] = learnt.repair(own, sensitive_features, features)
        return repaired

    def decide(self, probabilities: Floats, threshold: Floats) -> NDArray[Any]:
        found = read_finding_scores(probabilities, self.classes, None)
        return reaches(found, threshold).astype(np.int64)

    def to_record(self) -> dict[str, Any]:
        names = self.classes.tolist()
        own = {
            "classes": [names, self.classes.dtype.str],
            "scale": vars(self.scale),
            "repairs": [self.repairs[n].to_record() if n in self.repairs else None for n in names],
            "thresholds": self.threshold.tolist(),
            **{name: getattr(self, name) for name in _PLAIN},
        }
        return {"by_finding": own}

    @classmethod
    def from_record(cls, record: Mapping[str, Any], repair_class: Any) -> Self:
        rule = record["params"]["threshold"]
        record = record["by_finding"]
        names, dtype = record["classes"]
        repairs = {
            name: repair_class.from_record(own)
            for name, own in zip(names, record["repairs"], strict=True)
            if own
        }
        scale, thresholds = Scale(**record["scale"]), np.array(record["thresholds"])
        classes = np.array(names, dtype=dtype)
        origin = ThresholdRules.parse(rule, MultiLabel(classes)).origin(ROWS)
        plain: dict[str, Any] = {"origin": origin, "doubts": [], "squashed": True}
        plain |= {name: record[name] for name in _PLAIN if name in record}
        return cls(classes, scale, repairs, thresholds, **plain)

    def _probabilities(self, scores: Floats) -> Floats:
        if self.scale.top is None:
            return np.asarray(expit(self.calibration[0] * scores + self.calibration[1]))
        return np.asarray((scores / self.scale.top).clip(0, 1 if self.squashed else None))

    def _joined(self, attribute: str) -> pd.DataFrame:
        """The findings' own tables, under one more level."""
        tables = {name: getattr(repair, attribute) for name, repair in self.repairs.items()}
        joined: pd.DataFrame = pd.concat(tables, names=["target"])
        return joined


def _by_row(given: Given, n_rows: int) -> dict[str, Any]:
    """The arguments, checked, and in forms that have ``take``."""
    columns = {
        "sensitive_features": encode_attributes(given.sensitive_features, n_rows),
        "patients": encode_patients(given.patients, n_rows),
        "sample_weight": as_weights(given.sample_weight, n_rows),
    }
    if given.features is not None:
        columns["features"] = as_table(given.features, n_rows)
    return columns


def _shared_calibration(
    scale: Scale, scores: Floats, parts: list[Part], columns: Mapping[str, Any]
) -> tuple[float, float]:
    """One map for all the findings' raw scores, since a rare one has too few cases for its own."""
    rows = np.concatenate([part.rows for part in parts])
    logits = np.concatenate([scores[part.rows, part.column] for part in parts])
    groups, attributes = distinct_groups(columns["sensitive_features"])
    cohort = Cohort(
        logits, np.concatenate([part.y == 1 for part in parts]), columns["sample_weight"][rows],
        columns["patients"][rows], groups[rows], attributes,
    )  # fmt: skip
    return (1.0, 0.0) if risks.are_risks(scale, cohort) else risks.calibrate(logits, cohort)
