"""Decides, before a fit, how its model's threshold will be set."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from fairreg.data.groups import Codes, Floats
from fairreg.data.rows import Rows
from fairreg.data.targets import Target
from fairreg.data.thresholds import AUTO, ThresholdRules, below_ties
from fairreg.errors import FairregWarning, InputError

HELD_OUT_SHARE = 0.2
# With fewer patients of a class, a fifth of them may be nobody.
FEWEST_OF_A_CLASS = 5
# A quantile of fewer than 20 scores, or 5 patients, is too rough to be worth the training rows.
FEWEST_ROWS, FEWEST_PATIENTS = 100, 25
# A class with less of the weight than this is seldom the most probable.
RARE_SHARE = 0.2
# This near to a half, a risk equal to the prevalence flags about as many as the rule would.
BALANCED_WITHIN = 0.05
MOST_PROBABLE = "not needed, since the most probable class is decided"


@dataclass(frozen=True)
class ThresholdPlan:
    """The rules, the class that they are for, and the ``validation`` that they are applied to."""

    rules: ThresholdRules | None
    positive: int
    validation: Any
    origin: str


def parse_rules(threshold: Any, target: Target, pos_label: Any) -> ThresholdRules | None:
    """A classifier's ``threshold`` as rules, or None if the most probable class is decided."""
    none_positive = target.shape[1] != 2 and pos_label is None
    if threshold is None or (is_automatic(threshold) and none_positive):
        return None
    if none_positive:
        raise InputError(
            f"threshold applies to two classes, and there are {target.n_outputs}. Name the one "
            "that it is for with pos_label=, or --positive on the command line."
        )
    return ThresholdRules.parse(threshold, target)


def is_automatic(threshold: Any) -> bool:
    return isinstance(threshold, str) and threshold == AUTO


def plan_threshold(threshold: Any, pos_label: Any, rows: Rows, validation: Any) -> ThresholdPlan:
    """A model is too sure of its training rows, so a rule is only ever applied to others."""
    target, automatic = rows.target, is_automatic(threshold)
    if (rules := parse_rules(threshold, target, pos_label)) is None:
        return ThresholdPlan(None, 1, validation, MOST_PROBABLE)
    positive = thresholded_class(target, pos_label) if automatic else target.positive(pos_label)
    # Weights say what errors cost. Fairlearn's reductions rely on `predict` minimising that cost.
    if automatic and np.ptp(rows.weights) > 0:
        _warn_of_rare_outcome(rows, positive)
        return ThresholdPlan(None, positive, validation, MOST_PROBABLE)
    if rules.name == "fixed" or validation is not None:
        return ThresholdPlan(rules, positive, validation, rules.origin("the validation rows"))

    spare = _can_spare_patients(rows, positive)
    if automatic:
        prevalences = [np.mean(p.y == positive) if len(p.y) else 0 for p in target.parts(rows.y)]
        balanced = np.abs(np.subtract(prevalences, 0.5)).max() <= BALANCED_WITHIN
        few = len(rows) < FEWEST_ROWS or len(np.unique(rows.patients)) < FEWEST_PATIENTS
        if balanced or few or not spare:
            # A finding that nobody has, or everybody, is not learnt, and takes its usual value.
            risks = [float(share) if 0 < share < 1 else 0.5 for share in prevalences]
            why = "the classes are balanced" if balanced else "too few patients could be held out"
            origin = f"set at a risk equal to the prevalence in training, since {why}"
            fixed = ThresholdRules.parse(risks if target.findings else risks[0], target)
            return ThresholdPlan(fixed, positive, None, origin)
    if not spare:
        raise InputError(
            f"threshold={threshold!r} needs held-out patients, and a class has fewer than "
            f"{FEWEST_OF_A_CLASS}. Pass validation=(X, y), or give the threshold as a number."
        )
    return ThresholdPlan(rules, positive, HELD_OUT_SHARE, rules.origin("the held-out rows"))


def settle_threshold(
    chosen: float | Floats, plan: ThresholdPlan, rows: Rows, probabilities: Floats
) -> float | Floats:
    """What the rules chose on held-out `probabilities`, made fit for new patients."""
    cuts = np.array(chosen, ndmin=1)
    for k, part in enumerate(rows.target.parts(rows.y)):
        scores = probabilities[:, plan.positive if part.column is None else part.column]
        if plan.rules and plan.rules.rules[k].name == "fixed":
            continue
        if part.column is not None and len(np.unique(part.y)) < 2:
            cuts[k] = 0.5  # The finding is not learnt, so its scores rank nothing.
        else:
            cuts[k] = below_ties(cuts[k], scores)
    return cuts if np.ndim(chosen) else float(cuts[0])


def thresholded_class(target: Target, pos_label: Any) -> int:
    """The class that ``threshold_`` is for. The default rule treats both classes alike."""
    return 1 if pos_label is None else target.positive(pos_label)


def _warn_of_rare_outcome(rows: Rows, positive: int) -> None:
    """Nothing tells costs from a survey's weights, under which a rare outcome goes unflagged."""
    parts = [part for part in rows.target.parts(rows.y) if len(part.y)]
    shares = [np.average(part.y == positive, weights=rows.weights[part.rows]) for part in parts]
    if not all(RARE_SHARE <= share <= 1 - RARE_SHARE for share in shares):
        warnings.warn(
            "sample_weight is taken as the cost of errors, so the most probable class is decided, "
            "and on this rare outcome hardly anyone may be flagged. Pass threshold='prevalence' to "
            "flag as many as have it, or threshold=None to keep this.",
            FairregWarning,
            stacklevel=5,
        )


def _can_spare_patients(rows: Rows, positive: int) -> bool:
    """Whether any part of the target has enough patients with the finding, and without it."""

    def n_patients(among: Codes) -> int:
        return len(np.unique(rows.patients[among]))

    return any(
        min(n_patients(part.rows[part.y == positive]), n_patients(part.rows[part.y != positive]))
        >= FEWEST_OF_A_CLASS
        for part in rows.target.parts(rows.y)
    )
