"""Checks a model's scores or decisions against the labels, and puts them as yes/no questions."""

from typing import Any

import numpy as np
import pandas as pd

from fairreg.data.containers import unwrap
from fairreg.data.groups import as_vector, check_length, encode_labels, positive_class
from fairreg.data.scores import class_scores, column_classes, declared_classes, read_scores
from fairreg.data.targets import Question, SingleLabel
from fairreg.errors import InputError, preview


def score_questions(
    y_true: Any, y_score: Any, pos_label: Any, *, symmetric: bool = False
) -> list[Question]:
    """Pair each class that is judged with its column of scores.

    A `symmetric` metric is the same whichever of two classes is positive, so none need be named.
    """
    y_true = unwrap(y_true, "y_true")
    classes, codes = encode_labels(y_true, "y_true")
    target = SingleLabel(classes)
    scores, names = read_scores(y_score, len(codes))
    if len(classes) == 1:  # As in a small group's slice: no AUC exists, whichever column is meant.
        return target.questions(codes, scores=np.zeros(len(codes)))
    if scores.ndim == 1:
        if len(classes) > 2 and pos_label is None:
            raise InputError(
                f"y_true has {len(classes)} classes but y_score has one column. Pass all of "
                "predict_proba's columns, or name this column's class with pos_label=."
            )
        if not symmetric:
            positive_class(classes, pos_label)
        return target.questions(codes, pos_label, scores=scores)
    labels = column_classes(y_true, classes, scores.shape[1], names, (codes, scores))
    columns = np.array([labels.index(label) for label in classes.tolist()])
    if len(labels) == len(classes):  # Whatever the columns' order, the classes keep theirs.
        return target.questions(codes, pos_label, scores=class_scores(scores[:, columns]))
    whole = SingleLabel(np.array(labels, dtype=object))
    return whole.questions(columns[codes], pos_label, scores=class_scores(scores))


def decision_questions(
    y_true: Any, y_pred: Any, pos_label: Any, *, symmetric: bool = False
) -> list[Question]:
    """Pair each class that is judged with whether it was decided. `symmetric` is as above."""
    y_true = unwrap(y_true, "y_true")
    classes, codes = encode_labels(y_true, "y_true")
    decided_codes, decided = pd.factorize(as_vector(y_pred, "y_pred"), use_na_sentinel=False)
    check_length("y_pred", len(decided_codes), len(codes))
    known, declared = classes.tolist(), declared_classes(y_true)
    strangers = [label for label in decided.tolist() if label not in known]
    if not (set(strangers) <= set(declared) or _could_be_classes(strangers, known)):
        raise InputError(
            f"y_pred holds {preview(strangers, 3)}, but the classes are {preview(known)}. This "
            "metric takes decisions, not scores: pass predict(X), or threshold the scores first."
        )
    known += strangers
    decisions = np.array([known.index(label) for label in decided.tolist()])[decided_codes]
    if len(known) <= 2 and pos_label is None:
        if set(known) <= {0, 1} or set(known) <= {-1, 1}:
            pos_label = 1
        elif len(declared) > 2:  # These rows hold only some of many classes.
            return [
                Question(label, codes == k, decided=decisions == k) for k, label in enumerate(known)
            ]
        elif not symmetric:
            ordered = sorted(known)
            pos_label = ordered[positive_class(np.array(ordered, dtype=object))]
    if len(known) == 1 and pos_label not in (None, *known):  # A small slice may have no cases.
        known.append(pos_label)
    whole = SingleLabel(np.array(known, dtype=object))
    return whole.questions(codes, pos_label, decisions=decisions)


def _could_be_classes(strangers: list[Any], known: list[Any]) -> bool:
    """Whether decisions that never occur in y_true may be classes that a small sample lacks."""
    alike = all(
        isinstance(label, str) if isinstance(known[0], str) else _is_whole(label)
        for label in strangers
    )
    return not strangers or (alike and len(known) != 2 and len(strangers) <= len(known))


def _is_whole(value: Any) -> bool:
    return isinstance(value, int | float) and float(value).is_integer()
