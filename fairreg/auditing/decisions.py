"""Tells scores from decisions, and a usable threshold from one that decides nothing."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fairreg.data.groups import Flags, Floats
from fairreg.data.targets import Question, reaches
from fairreg.errors import InputError, preview
from fairreg.metrics.questions import decision_questions
from fairreg.metrics.scores import are_probabilities

# A model hardly ever gives an answer if it gives it to less than this share of the rows that
# deserve it, and in all to less than half as many rows as deserve it.
HARDLY_ANY = 0.1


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
