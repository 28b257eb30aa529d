"""Several findings, each repaired by itself on the rows where its label is known."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit
from sklearn.base import clone

from fairreg import FairregWarning, InputError
from fairreg.data.coder import as_table
from fairreg.data.groups import Floats, as_weights, encode_attributes, encode_patients
from fairreg.data.targets import read_findings
from fairreg.metrics.scores import read_finding_scores
from fairreg.metrics.selection import too_rare
from fairreg.metrics.thresholds import ThresholdRule, ThresholdRules
from fairreg_repair import findings
from fairreg_repair.scale import Scale


@dataclass
class FindingRepairs:
    """What a `ScoreRepair` of several findings has learnt.

    Attributes
    ----------
    scale : Scale
        Of all the scores together, since a rare finding's own may look like another scale's.
    repairs : dict
        A `ScoreRepair` of probabilities for each finding that is not too rare.
    threshold : ndarray
        One for each finding.
    """

    classes: NDArray[Any]
    scale: Scale
    repairs: dict[Any, Any]
    threshold: Floats
    said: list[str]

    @classmethod
    def fit(
        cls, template: Any, y_score: Any, y: Any, given: Mapping[str, Any], folds: int | None
    ) -> tuple[Self, Floats]:
        """`given` has the other arguments of ``fit``. With `folds`, the scores are cross-fitted."""
        target, codes = read_findings(y)
        target.positive(template.pos_label)
        scores = read_finding_scores(y_score, target.classes, len(codes), template.threshold)
        scale, columns = Scale.of(scores), _by_row(given, len(codes))
        codes = np.where(columns["sample_weight"][:, None] > 0, codes, -1)
        rules = ThresholdRules.parse(template.threshold, target)
        doubts = [doubt for rule in rules.rules for doubt in findings.scale_doubts(rule, scale)]
        doubts += rules.without_cases(codes)
        rules = ThresholdRules(target, tuple(_for_probabilities(r, scale) for r in rules.rules))
        probabilities = _probabilities(scores, scale)
        thresholds = np.asarray(rules.choose(codes, probabilities))
        made, held_out = cls(target.classes, scale, {}, thresholds, []), {}
        for part, rule in zip(target.parts(codes), rules.rules, strict=True):
            if too_rare(part):
                continue
            repair = clone(template).set_params(threshold=rule.written, pos_label=None)
            own = {name: column.take(part.rows) for name, column in columns.items()}
            labelled = probabilities[part.rows, part.column], part.y
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                if folds is None:
                    repair.fit(*labelled, **own)
                else:
                    held_out[part] = repair.cross_fit(*labelled, **own, folds=folds)
            doubts += [f"{part.name}: {w.message}" for w in caught if w.category is FairregWarning]
            made.repairs[part.name], thresholds[part.column] = repair, repair.threshold_
        if not made.repairs:
            raise InputError(f"Nothing can be repaired. {findings.too_rare(made.classes.tolist())}")
        for doubt in dict.fromkeys(doubts):
            warnings.warn(doubt, FairregWarning, stacklevel=4)
        made.said = findings.describe_each(made.repairs, made.classes.tolist(), doubts)
        if folds is None:
            return made, probabilities
        repaired = made.apply(scores, given["sensitive_features"], given["features"])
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
        repaired = _probabilities(scores, self.scale)
        if sensitive_features is not None:
            sensitive_features = encode_attributes(sensitive_features, len(scores))
        for column, name in enumerate(self.classes.tolist()):
            if name in self.repairs:
                repaired[:, column] = self.repairs[name].predict_proba(
                    repaired[:, column], sensitive_features=sensitive_features, features=features
                )[:, 1]
        return repaired

    def decide(self, probabilities: Floats, threshold: Floats) -> NDArray[Any]:
        return np.asarray(np.asarray(probabilities) >= threshold, np.int64)

    def to_record(self) -> dict[str, Any]:
        names = self.classes.tolist()
        own = {
            "classes": [names, self.classes.dtype.str],
            "scale": vars(self.scale),
            "repairs": [self.repairs[n].to_record() if n in self.repairs else None for n in names],
            "thresholds": self.threshold.tolist(),
            "said": self.said,
        }
        return {"by_finding": own}

    @classmethod
    def from_record(cls, record: Mapping[str, Any], repair_class: Any) -> Self:
        record = record["by_finding"]
        names, dtype = record["classes"]
        repairs = {
            name: repair_class.from_record(own)
            for name, own in zip(names, record["repairs"], strict=True)
            if own
        }
        scale, thresholds = Scale(**record["scale"]), np.array(record["thresholds"])
        return cls(np.array(names, dtype=dtype), scale, repairs, thresholds, record["said"])

    def _joined(self, attribute: str) -> pd.DataFrame:
        """The findings' own tables, under one more level."""
        tables = {name: getattr(repair, attribute) for name, repair in self.repairs.items()}
        joined: pd.DataFrame = pd.concat(tables, names=["target"])
        return joined


def _by_row(given: Mapping[str, Any], n_rows: int) -> dict[str, Any]:
    """The arguments, checked, and in forms that have ``take``."""
    columns = {
        "sensitive_features": encode_attributes(given["sensitive_features"], n_rows),
        "patients": encode_patients(given["patients"], n_rows),
        "sample_weight": as_weights(given["sample_weight"], n_rows),
    }
    if given["features"] is not None:
        columns["features"] = as_table(given["features"], n_rows)
    return columns


def _probabilities(scores: Floats, scale: Scale) -> Floats:
    return np.asarray(expit(scores) if scale.top is None else (scores / scale.top).clip(0, 1))


def _for_probabilities(rule: ThresholdRule, scale: Scale) -> ThresholdRule:
    if rule.name != "fixed":
        return rule
    return ThresholdRule("fixed", _probabilities(np.array(rule.value), scale).item())
