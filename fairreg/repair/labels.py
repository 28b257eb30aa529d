"""Which class a repair is for, and how its one score becomes all the classes' again."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fairreg.data.groups import Flags, Floats, encode_labels, positive_class
from fairreg.data.scores import are_probabilities, class_scores, column_classes, read_scores
from fairreg.data.targets import reaches
from fairreg.errors import InputError


@dataclass(frozen=True)
class Labels:
    """The classes that predictions have columns for, and the positive one's position."""

    classes: NDArray[Any]
    positive: int

    @classmethod
    def of(cls, y: Any, y_score: Any, pos_label: Any) -> tuple[Self, Flags]:
        """Return the labels, and which rows are positive."""
        classes, codes = encode_labels(y)
        if len(classes) < 2:
            raise InputError(f"y has only one class, {classes.tolist()[0]!r}. A repair needs two.")
        positive = positive_class(classes, pos_label)
        if len(classes) > 2 and read_scores(y_score, len(codes))[0].ndim == 1:
            both = np.array([f"not {pos_label}", classes[positive]], dtype=object)
            return cls(both, 1), codes == positive
        return cls(classes, positive), codes == positive

    def read(self, y_score: Any, n_rows: int | None = None) -> tuple[Floats, Floats]:
        """The positive class's scores, and how each row's remainder is shared by the others."""
        scores, names = read_scores(y_score, n_rows)
        n_classes = len(self.classes)
        if scores.ndim == 1 and n_classes > 2:
            raise InputError(f"y_score has one column, and the repair was fitted on {n_classes}.")
        if scores.ndim == 2:
            found = column_classes(None, self.classes, scores.shape[1], names)
            if len(found) != n_classes:
                raise InputError(
                    f"y_score has {len(found)} columns, and y has {n_classes} classes. Pass the "
                    "positive class's column alone."
                )
            scores = class_scores(scores[:, [found.index(c) for c in self.classes.tolist()]])
        own = scores if scores.ndim == 1 else scores[:, self.positive]
        if n_classes == 2:
            return own, np.ones((len(own), 1))
        if not are_probabilities(scores):
            raise InputError("With more than two classes, y_score must hold probabilities.")
        others = np.delete(scores, self.positive, axis=1).clip(min=1e-300)
        return own, others / others.sum(axis=1, keepdims=True)

    def columns(self, probability: Floats, others: Floats) -> Floats:
        """One column for each class."""
        return np.insert((1 - probability)[:, None] * others, self.positive, probability, axis=1)

    def decide(self, probabilities: Floats, threshold: float) -> NDArray[Any]:
        """The positive class from the threshold up, and else the likeliest other."""
        ranked = np.array(probabilities, dtype=float)
        if ranked.ndim == 1 and len(self.classes) == 2:
            ranked = self.columns(ranked, np.ones((len(ranked), 1)))
        if ranked.shape[1:] != self.classes.shape:
            raise InputError(
                f"probabilities has shape {ranked.shape}, and needs a column for each of the "
                f"{len(self.classes)} classes, as from predict_proba."
            )
        ranked[:, self.positive] = np.where(reaches(ranked[:, self.positive], threshold), 2, -1)
        return np.asarray(self.classes[ranked.argmax(axis=1)])
