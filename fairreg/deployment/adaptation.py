"""A model's corrections and thresholds for one site, learnt from its scores and its features."""

from dataclasses import dataclass, replace
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray
from scipy.special import expit
from scipy.stats import binomtest

from fairreg.data import splits
from fairreg.data.disclosure import hide_rare
from fairreg.data.groups import Codes, Flags, Floats
from fairreg.data.targets import Part, Target, Threshold, reaches
from fairreg.data.thresholds import ThresholdRule, ThresholdRules, below_ties
from fairreg.deployment.correction import Correction, FeatureBasis, learn_correction

FEWEST_PATIENTS, FEWEST_OF_A_CLASS = 30, 5
LEAST_PROBABILITY = 1e-30


@dataclass(frozen=True)
class ScoredSite:
    """A site's labelled rows, with the model's `scores` and `features`. `y` is coded.

    `shifted` is what `check_shift` says of them.
    """

    target: Target
    y: Codes
    scores: Floats
    features: NDArray[np.float32]
    patients: Codes
    shifted: bool | None

    def take(self, rows: Codes) -> Self:
        columns = ("y", "scores", "features", "patients")
        return replace(self, **{name: getattr(self, name)[rows] for name in columns})

    def n_patients(self, rows: Codes) -> int:
        return len(np.unique(self.patients[rows]))

    def outputs(self) -> dict[int, tuple[Part, Flags]]:
        """By column of the scores, the part and its truth. Of two classes, one column says all."""
        parts = self.target.parts(self.y)
        if self.target.findings:
            return {column: (part, part.y == 1) for column, part in enumerate(parts)}
        columns = [1] if self.target.n_outputs == 2 else range(self.target.n_outputs)
        return {column: (parts[0], self.y == column) for column in columns}

    def learnable(self, positive: int | None) -> list[int]:
        """The `outputs` with enough patients who have the class or finding, and who have not.

        Of more than two classes, there are none unless any `positive` one is among them.
        """
        columns = [
            column
            for column, (part, truth) in self.outputs().items()
            if self.n_patients(part.rows) >= FEWEST_PATIENTS
            and min(self.n_patients(part.rows[side]) for side in (truth, ~truth))
            >= FEWEST_OF_A_CLASS
        ]
        return columns if self.target.shape[1] == 2 or positive in (None, *columns) else []


@dataclass(frozen=True)
class DecisionPolicy:
    """How the model decides today, and the rules for the site.

    Without `rules`, the most probable class is decided. `given` says that they are the user's, and
    not the model's own.
    """

    positive: int | None
    threshold: Threshold
    rules: ThresholdRules | None
    given: bool = False

    def thresholds(self, n_parts: int) -> list[float]:
        """Today's threshold of each part. Of two classes, the more probable is that above 0.5."""
        today = 0.5 if self.threshold is None else self.threshold
        return list(np.broadcast_to(today, n_parts).tolist())


class Adaptation(msgspec.Struct, frozen=True):
    """What a site's rows taught, as plain data.

    Attributes
    ----------
    corrections : dict
        By column of the scores. The other columns stay as they are.
    thresholds : list of float, or None
        One for each part of the target.
    """

    corrections: dict[int, Correction]
    thresholds: list[float] | None

    @classmethod
    def fit(cls, site: ScoredSite, policy: DecisionPolicy, columns: list[int]) -> Self:
        """Correct these `columns`. Rules are applied to scores that leave each patient out."""
        basis = FeatureBasis.of(hide_rare(site.features, site.patients))
        logits = _logits(site.target, site.scores)
        corrections, held_out, outputs = {}, {}, site.outputs()
        for column in columns:
            part, truth = outputs[column]
            own = logits[part.rows, column], basis.take(part.rows), truth, site.patients[part.rows]
            if learnt := learn_correction(*own, shifted=site.shifted):
                held_out[column] = logits[:, column].copy()
                corrections[column], held_out[column][part.rows] = learnt
        if policy.rules is None or policy.positive is None:
            return cls(corrections, None)
        if not columns and policy.threshold is None and policy.rules.name != "fixed":
            return cls(corrections, None)

        scores, parts = _with_logits(site.target, site.scores, held_out), site.target.parts(site.y)
        today, thresholds = policy.thresholds(len(parts)), []
        for part, rule, old in zip(parts, policy.rules.rules, today, strict=True):
            truth = part.y == policy.positive
            own_scores = part.probabilities(scores)[:, policy.positive]
            moved = part.column in corrections if site.target.findings else bool(corrections)
            enough = part.column in columns if site.target.findings else bool(columns)
            renew = policy.given or moved or not _holds(rule, truth, reaches(own_scores, old))
            applies = rule.name == "fixed" or (enough and truth.any() and renew)
            chosen = rule.choose(truth, own_scores) if applies else old
            if applies and not rule.is_given:
                chosen = below_ties(chosen, own_scores)
            thresholds.append(chosen)
        return cls(corrections, thresholds)

    def threshold(self, target: Target) -> Threshold:
        if self.thresholds is None:
            return None
        return np.array(self.thresholds) if target.findings else self.thresholds[0]

    @property
    def uses_features(self) -> bool:
        return any(correction.weights for correction in self.corrections.values())

    def probabilities(self, target: Target, scores: Floats, features: Any) -> Floats:
        """The model's `scores`, corrected. `features` may be None unless it `uses_features`."""
        logits = _logits(target, scores)
        corrected = {k: own.apply(logits[:, k], features) for k, own in self.corrections.items()}
        return _with_logits(target, scores, corrected)


def cross_fit(
    site: ScoredSite,
    policy: DecisionPolicy,
    columns: list[int],
    strata: Codes,
    folds: int,
    seed: int,
) -> tuple[Floats, Codes]:
    """Each row's scores and decisions under an adaptation that never saw its patient."""
    scores, decisions = np.empty_like(site.scores), np.empty_like(site.y)
    for kept, held in splits.folds(strata, site.patients, folds, seed):
        fitted, rows = Adaptation.fit(site.take(kept), policy, columns), site.take(held)
        scores[held] = fitted.probabilities(site.target, rows.scores, rows.features)
        threshold = fitted.threshold(site.target)
        decisions[held] = site.target.decide(scores[held], policy.positive, threshold)
    return scores, decisions


def _holds(rule: ThresholdRule, truth: Flags, flagged: Flags) -> bool:
    """Whether decisions meet a rule. The model's threshold rests on more rows than a site has."""
    missed, false_alarms = int((truth & ~flagged).sum()), int((flagged & ~truth).sum())
    if rule.name == "sensitivity":
        return bool(missed <= (1 - rule.value + 1e-9) * truth.sum())
    return missed == false_alarms or binomtest(missed, missed + false_alarms).pvalue >= 0.05


def _logits(target: Target, scores: Floats) -> Floats:
    """Each column against the rest. Adding up the rest keeps the order of scores near 1."""
    rest = 1 - scores if target.findings else scores @ (1 - np.eye(target.n_outputs))
    return np.asarray(np.log(scores.clip(LEAST_PROBABILITY) / rest.clip(LEAST_PROBABILITY)))


def _with_logits(target: Target, scores: Floats, corrected: dict[int, Floats]) -> Floats:
    """The scores with some columns replaced. Those of classes still add up to 1."""
    if not corrected:
        return scores
    if target.shape == (1, 2):
        return np.asarray(expit(np.column_stack([-corrected[1], corrected[1]])))
    replaced = np.column_stack(
        [expit(corrected[k]) if k in corrected else scores[:, k] for k in range(target.n_outputs)]
    )
    return replaced if target.findings else replaced / replaced.sum(axis=1, keepdims=True)
