"""Turns a user's scores into decisions, unless those are given, and records how."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fairreg.data.groups import Flags, Floats, encode_labels, positive_class
from fairreg.data.questions import decision_questions, score_questions
from fairreg.data.scores import are_probabilities
from fairreg.data.targets import Question, reaches
from fairreg.data.thresholds import DEFAULT_RULE, ThresholdRule
from fairreg.errors import InputError, preview

# A model hardly ever gives an answer if it gives it to less than this share of the rows that
# deserve it, and in all to less than half as many rows as deserve it.
HARDLY_ANY = 0.1


@dataclass(frozen=True)
class OperatingPoint:
    """How one part's decisions were made.

    `threshold` is what `rule` chose, or None where the top class is decided or decisions are given.
    `origin` says where the threshold or the decisions came from, unless the rule says it.
    """

    rule: ThresholdRule
    threshold: float | None
    origin: str | None = None
    decisions_given: bool = False
    scores_are_decisions: bool = False

    @classmethod
    def given(cls) -> Self:
        """Of a model that decides itself."""
        return cls(ThresholdRule.parse(DEFAULT_RULE), None, decisions_given=True)


def decide(
    y: Any,
    y_score: Any,
    y_pred: Any,
    threshold: Any,
    origin: str | None = None,
    pos_label: Any = None,
    weights: Floats | None = None,
    scale: Floats | None = None,
) -> tuple[list[Question], OperatingPoint]:
    """Pair one label with its scores and decisions.

    `scale` holds all findings' scores: a rare one's own may all lie below a sound threshold.
    """
    rule = ThresholdRule.parse(DEFAULT_RULE if threshold is None else threshold)
    origin, classes = origin or rule.source or None, encode_labels(y)[0]
    if len(classes) < 2:
        raise InputError(f"y has one class, {preview(classes)}. Two or more are needed.")
    if y_score is None and y_pred is None:
        raise InputError("Pass the model's scores as y_score, or its decisions as y_pred.")
    if y_pred is not None and threshold is not None:
        raise InputError(
            f"threshold={rule.written!r} makes decisions from scores, and y_pred gives them. "
            "Leave out one of the two."
        )
    scored = [] if y_score is None else score_questions(y, y_score, pos_label)
    if pos_label is None and len(scored) == 1:
        positive_class(classes)
    yes, cut = value_for_yes(scored) if scored else None, None
    if y_pred is not None:
        questions = with_decisions(y, scored, y_pred, pos_label)
    elif len(scored) > 1:
        if threshold is not None:
            raise InputError(
                f"threshold={rule.written!r} needs one positive class, and there are "
                f"{len(scored)} classes. Name it with pos_label=, or leave threshold out to "
                "decide the top class."
            )
        top = np.argmax([q.scores for q in scored], axis=0)
        questions = [replace(q, decided=top == k) for k, q in enumerate(scored)]
    elif yes is not None and threshold is None:
        questions = [replace(q, decided=q.scores == yes) for q in scored]
    else:
        cut = rule.choose(scored[0].truth, scored[0].scores, weights)
        if rule.name == "fixed" and not origin:
            check_on_scale(cut, scored[0].scores if scale is None else scale)
        questions = [replace(q, decided=reaches(q.scores, cut)) for q in scored]
    if yes is not None:  # Two values rank nothing, and are no risks.
        questions = [Question(q.label, q.truth, decided=q.decided) for q in questions]
    return questions, OperatingPoint(rule, cut, origin, y_pred is not None, yes is not None)


def with_decisions(y: Any, scored: list[Question], y_pred: Any, pos_label: Any) -> list[Question]:
    """The questions with the model's own decisions, and with its scores if it has any."""
    decided = decision_questions(y, y_pred, pos_label)
    if not scored:
        return decided
    by_label = {q.label: q.decided for q in decided}
    if unscored := by_label.keys() - {q.label for q in scored}:
        raise InputError(f"y_pred holds the class {preview(unscored)}, which has no scores.")
    return [replace(q, decided=by_label.get(q.label, np.zeros_like(q.truth))) for q in scored]


def value_for_yes(scored: Sequence[Question]) -> float | None:
    """The higher value, if the scores are really decisions: two whole numbers, such as 0 and 1."""
    low, high = min(q.scores.min() for q in scored), max(q.scores.max() for q in scored)
    whole = low.is_integer() and high.is_integer()
    if not whole or any(((q.scores > low) & (q.scores < high)).any() for q in scored):
        return None
    return float(high) if low < high else 1.0 if high in (0, 1) else None


def check_on_scale(threshold: float, scores: Floats) -> None:
    """Refuse a number that flags everyone or nobody because it is meant for other scores."""
    flagged = reaches(scores, threshold)
    if flagged.any() != flagged.all() or (are_probabilities(scores) and 0 <= threshold <= 1):
        return
    raise InputError(
        f"The threshold {threshold:g} flags {'everyone' if flagged.all() else 'nobody'}, since "
        f"the scores run from {scores.min():.3g} to {scores.max():.3g}. Give a threshold on their "
        "scale, or leave it out to flag as many rows as there are cases."
    )


def decides_alike(question: Question) -> bool:
    """Whether everyone or nobody is flagged, or nearly. Gaps are then small for any model."""
    truth, decided = question.truth, question.decided
    return _hardly_gives(decided, truth) or _hardly_gives(~decided, ~truth)


def _hardly_gives(given: Flags, deserved: Flags) -> bool:
    n_given, n_deserved = np.count_nonzero(given), np.count_nonzero(deserved)
    n_right = np.count_nonzero(given & deserved)
    return bool(n_right < HARDLY_ANY * n_deserved and n_given < n_deserved / 2)
