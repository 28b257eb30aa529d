"""From a model's columns of scores to one score for each yes/no part, and back."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fairreg.data.groups import Codes, Floats
from fairreg.data.scores import (
    are_probabilities,
    class_scores,
    column_classes,
    read_finding_scores,
    read_scores,
)
from fairreg.data.targets import SingleLabel, Target, Threshold
from fairreg.errors import InputError


@dataclass(frozen=True)
class ScoreColumns:
    """The classes or findings that predictions have columns for, and the positive class."""

    target: Target
    positive: int

    @classmethod
    def of(cls, target: Target, y_score: Any, pos_label: Any) -> Self:
        """With one column of scores for one of many classes, the others count as one."""
        classes = target.classes.tolist()
        if target.shape[1] < 2:
            raise InputError(f"y has only one class, {classes[0]!r}. A repair needs two.")
        positive = target.positive(pos_label)
        if target.shape[1] > 2 and read_scores(y_score, None)[0].ndim == 1:
            return cls(SingleLabel(np.array([f"not {pos_label}", classes[positive]], object)), 1)
        return cls(target, positive)

    def read(
        self, y_score: Any, y: Codes | None = None, threshold: Any = None
    ) -> tuple[Floats, Floats | None]:
        """A column for each part; for a single label, also how the other classes share the rest.

        A fit gives its labels `y` and its `threshold`, with which the columns must agree.
        """
        classes, n_rows = self.target.classes, None if y is None else len(y)
        if self.target.findings:
            return read_finding_scores(y_score, classes, n_rows, threshold), None
        scores, names = read_scores(y_score, n_rows)
        if scores.ndim == 1 and len(classes) > 2:
            raise InputError(
                f"y_score has one column, and the repair was fitted on {len(classes)}."
            )
        if scores.ndim == 2:
            labelled = None if y is None else (y, scores)
            labels = column_classes(None, classes, scores.shape[1], names, labelled)
            if len(labels) != len(classes):
                raise InputError(
                    f"y_score has {len(labels)} columns, and y has {len(classes)} classes. Pass "
                    "the positive class's column alone."
                )
            scores = class_scores(scores[:, [labels.index(label) for label in classes.tolist()]])
        if len(classes) > 2 and not are_probabilities(scores):
            raise InputError("With more than two classes, y_score must hold probabilities.")
        return self.split(scores)

    def split(self, scores: Floats) -> tuple[Floats, Floats | None]:
        """As `read`, of scores that are checked and in the order of the classes."""
        if self.target.findings:
            return scores, None
        own = scores[:, None] if scores.ndim == 1 else scores[:, [self.positive]]
        if self.target.n_outputs == 2:
            return own, np.ones((1, 1))
        others = np.delete(scores, self.positive, axis=1).clip(min=1e-300)
        return own, others / others.sum(axis=1, keepdims=True)

    def write(self, probabilities: Floats, others: Floats | None) -> Floats:
        """The inverse of `read`: a column for each class or finding."""
        if others is None:
            return probabilities
        rest = (1 - probabilities) * others
        return np.hstack([rest[:, : self.positive], probabilities, rest[:, self.positive :]])

    def decide(self, probabilities: Any, threshold: Threshold) -> NDArray[Any]:
        """The user's labels, from `write`'s columns or from the positive class's alone."""
        classes = self.target.classes
        if self.target.findings:
            probabilities = self.read(probabilities)[0]
        columns = np.asarray(probabilities, dtype=float)
        if columns.ndim == 1 and len(classes) == 2:
            columns = self.write(columns[:, None], np.ones((len(columns), 1)))
        if columns.shape[1:] != classes.shape:
            raise InputError(
                f"probabilities has shape {columns.shape}, and needs a column for each of the "
                f"{len(classes)} classes, as from predict_proba."
            )
        return self.target.decode(self.target.decide(columns, self.positive, threshold))
