"""What y is: how it is coded, trained on, decided, split, and put as yes/no questions."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fairreg.data.containers import unwrap
from fairreg.data.findings import encode_findings, findings_table, holds_findings, in_order_of
from fairreg.data.groups import Codes, Flags, Floats, as_vector, encode_labels, positive_class
from fairreg.errors import InputError, preview
from fairreg.needs import MULTI_LABEL, SINGLE_LABEL

if TYPE_CHECKING:
    from torch import Tensor

Threshold = float | Floats | None  # One number, or one for each finding.
FEWEST_CASES = 20


def reaches(scores: Floats, threshold: float | Floats) -> Flags:
    """Which scores are flagged: those at or above the threshold.

    A float32 0.7 lies just below the float64 0.7, and reaches it all the same. A threshold
    too small for a float32 is not reached by 0.
    """
    with np.errstate(over="ignore"):
        rounded = np.asarray(threshold, np.float32)
    return np.asarray((scores >= threshold) | ((scores == rounded) & (rounded != 0)))


@dataclass(frozen=True)
class Question:
    """One yes/no question about each row, such as one class against the rest.

    A metric needs a model's `scores` or what it `decided`, and an audit needs both.
    """

    label: Any
    truth: Flags
    scores: Floats = field(default_factory=lambda: np.empty(0))
    decided: Flags = field(default_factory=lambda: np.empty(0, bool))

    @cached_property
    def ranks(self) -> Codes:
        """Each score's place among the distinct scores."""
        return np.unique(self.scores, return_inverse=True)[1]

    def take(self, rows: Codes | Flags) -> "Question":
        """The same question about some of the rows."""
        scores = self.scores[rows] if len(self.scores) else self.scores
        decided = self.decided[rows] if len(self.decided) else self.decided
        return Question(self.label, self.truth[rows], scores, decided)


def true_classes(questions: list[Question]) -> Codes:
    """Each row's class as far as these questions tell them apart."""
    return np.asarray(sum((k + 1) * q.truth for k, q in enumerate(questions)), np.int64)


@dataclass(frozen=True, eq=False)
class Part:
    """One single-label problem within a target: the whole of it, or one of its findings.

    Attributes
    ----------
    name : object
        The finding, or None for the whole of a single-label target.
    column : int or None
        The finding's position.
    target : SingleLabel
    rows : ndarray
        The positions of the rows whose label is known.
    y : ndarray
        Those rows' classes.
    """

    name: Any
    column: int | None
    target: "SingleLabel"
    rows: Codes
    y: Codes

    def probabilities(self, probabilities: Floats) -> Floats:
        """A column for each of its classes, on its rows, from the whole target's."""
        if self.column is None:
            return probabilities
        own = probabilities[self.rows, self.column]
        return np.column_stack([1 - own, own])

    def decisions(self, decisions: Codes) -> Codes:
        """Its own decisions on its rows, from the whole target's."""
        return decisions if self.column is None else decisions[self.rows, self.column]


def too_rare(part: Part) -> bool:
    """Whether a finding has so few cases, or so few others, that its figures are mostly noise."""
    return part.column is not None and np.bincount(part.y, minlength=2).min() < FEWEST_CASES


@dataclass(frozen=True, eq=False)
class Target(ABC):
    """One kind of y. The loop, the splits and the harness ask it, and assume nothing themselves.

    A target is made of parts, each a choice among classes: a single label is one part, and each
    of several findings is a part with two classes. Code that loops over the parts takes both.

    Below, `y` and `decisions` are coded, as `encode` returns them.

    Attributes
    ----------
    kind : str
        Its name in `Needs.targets` and in a model file.
    classes : ndarray
        What each of a model's outputs stands for.
    """

    kind: ClassVar[str]
    classes: NDArray[Any]

    @property
    def n_outputs(self) -> int:
        """How many logits a model gives for a row."""
        return len(self.classes)

    @property
    def findings(self) -> bool:
        """Whether it holds several findings."""
        return self.kind == MULTI_LABEL

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """The number of parts, and of classes in each."""

    @abstractmethod
    def parts(self, y: Codes) -> list[Part]:
        """What metrics, audits and repairs loop over."""

    @abstractmethod
    def positive(self, pos_label: Any) -> int:
        """The position of the positive class in each part."""

    @abstractmethod
    def encode(self, labels: Any, argument: str) -> Codes:
        """Code more labels of this target, such as those of validation rows."""

    @abstractmethod
    def decode(self, y: Codes) -> NDArray[Any]:
        """The user's own labels again."""

    def as_given(self, y: Codes) -> Any:
        """The labels in a form from which another ``fit`` reads this same target."""
        return self.decode(y)

    @abstractmethod
    def check_learnable(self, y: Codes) -> list[str]:
        """Refuse labels that leave nothing to learn, and remark on any part that does."""

    @abstractmethod
    def strata(self, y: Codes, groups: Codes) -> Codes:
        """What `splits` keeps in proportion: the label first, and then the group."""

    def part_classes(self, y: Any) -> Any:
        """Each row's class in each part, shaped (n, parts); of an array or a tensor alike."""
        return y.reshape(len(y), self.shape[0])

    @abstractmethod
    def part_logits(self, logits: "Tensor") -> "Tensor":
        """A model's output as a logit for each class of each part: (n, parts, classes)."""

    def part_losses(self, logits: "Tensor", y: "Tensor") -> "Tensor":
        """Cross-entropy shaped (n, parts), which is 0 where the label is unknown (-1)."""
        # The tensors' own methods serve, so that this module loads no torch.
        classes = self.part_classes(y)
        log_likelihoods = self.part_logits(logits).log_softmax(2)
        own = log_likelihoods.gather(2, classes.clamp(min=0)[:, :, None])[:, :, 0]
        return -own.masked_fill(classes < 0, 0)

    def losses(self, logits: "Tensor", y: "Tensor") -> "Tensor":
        """Each row's loss: the mean of its `part_losses`."""
        return self.part_losses(logits, y).mean(1)

    @abstractmethod
    def activate(self, logits: "Tensor") -> Floats:
        """Probabilities in float64, which Fairlearn's post-processing requires."""

    @abstractmethod
    def decide(self, probabilities: Floats, positive: int | None, threshold: Threshold) -> Codes:
        """Coded decisions. A threshold applies to each part's class at `positive`.

        A row below it gets the most probable of the other classes.
        """

    @abstractmethod
    def certain(self, decisions: Codes) -> Floats:
        """The probabilities of a model that is sure of these decisions."""


class SingleLabel(Target):
    """Each row has one of two or more classes, and is coded as that class's position."""

    kind = SINGLE_LABEL

    @property
    def shape(self) -> tuple[int, int]:
        return 1, len(self.classes)

    def parts(self, y: Codes) -> list[Part]:
        return [Part(None, None, self, np.arange(len(y)), y)]

    def positive(self, pos_label: Any) -> int:
        return positive_class(self.classes, pos_label)

    def encode(self, labels: Any, argument: str) -> Codes:
        column = as_vector(labels, argument)
        codes = pd.Index(self.classes).get_indexer(pd.Index(column)).astype(np.int64)
        if (codes < 0).any():
            strangers = preview(set(column[codes < 0]))
            raise InputError(f"{argument} has classes that y lacks: {strangers}.")
        return np.asarray(codes)

    def decode(self, y: Codes) -> NDArray[Any]:
        return self.classes[y]

    def check_learnable(self, y: Codes) -> list[str]:
        present = self.decode(np.unique(y)).tolist()
        if len(present) < 2:
            raise InputError(f"y has only one class, {present[0]!r}. Training needs two or more.")
        return []

    def strata(self, y: Codes, groups: Codes) -> Codes:
        return np.asarray(y * (groups.max(initial=0) + 1) + groups)

    def part_logits(self, logits: "Tensor") -> "Tensor":
        return logits[:, None]

    def losses(self, logits: "Tensor", y: "Tensor") -> "Tensor":
        log_likelihoods = logits.log_softmax(1).gather(1, y.clamp(min=0)[:, None])[:, 0]
        return -log_likelihoods.masked_fill(y < 0, 0)

    def activate(self, logits: "Tensor") -> Floats:
        return logits.double().softmax(dim=1).numpy()

    def decide(self, probabilities: Floats, positive: int | None, threshold: Threshold) -> Codes:
        if threshold is None or positive is None:
            return np.asarray(probabilities.argmax(axis=1), dtype=np.int64)
        flagged = reaches(probabilities[:, positive], threshold)
        if probabilities.shape[1] == 2:
            return np.where(flagged, positive, 1 - positive)
        others = np.delete(probabilities, positive, axis=1).argmax(axis=1)
        return np.where(flagged, positive, others + (others >= positive))

    def certain(self, decisions: Codes) -> Floats:
        return np.eye(self.n_outputs)[decisions]

    def questions(
        self,
        y: Codes,
        pos_label: Any = None,
        *,
        scores: Floats | None = None,
        decisions: Codes | None = None,
    ) -> list[Question]:
        """Each class against the rest; of two, or given `pos_label`, the positive one alone."""
        if pos_label is not None:
            asked = [positive_class(self.classes, pos_label, y)]
        else:
            asked = [1] if self.n_outputs == 2 else list(range(self.n_outputs))
        questions = []
        for k in asked:
            given: dict[str, Any] = {} if decisions is None else {"decided": decisions == k}
            if scores is not None:
                given["scores"] = scores if scores.ndim == 1 else scores[:, k]
            questions.append(Question(self.classes[k], y == k, **given))
        return questions


class MultiLabel(Target):
    """Several findings, which are its `classes`. A row has 1, 0 or -1 (unknown) for each."""

    kind = MULTI_LABEL

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.classes), 2

    def parts(self, y: Codes) -> list[Part]:
        known, absent_or_present = [np.flatnonzero(c >= 0) for c in y.T], SingleLabel(np.arange(2))
        return [
            Part(name, column, absent_or_present, rows, y[rows, column])
            for column, (name, rows) in enumerate(zip(self.classes.tolist(), known, strict=True))
        ]

    def positive(self, pos_label: Any) -> int:
        if pos_label not in (None, 1):
            raise InputError(
                f"pos_label={pos_label!r} does not apply to several findings, where 1 is positive. "
                "Leave it out, or pass one finding's column as y."
            )
        return 1

    def encode(self, labels: Any, argument: str) -> Codes:
        table = in_order_of(self.classes, findings_table(labels, argument), argument)
        return encode_findings(table, argument)

    def decode(self, y: Codes) -> NDArray[Any]:
        return np.where(y < 0, np.nan, y) if (y < 0).any() else y

    def as_given(self, y: Codes) -> pd.DataFrame:
        return pd.DataFrame(self.decode(y), columns=self.classes.tolist())

    def check_learnable(self, y: Codes) -> list[str]:
        constant = ~((y == 0).any(axis=0) & (y == 1).any(axis=0))
        if constant.all():
            raise InputError("No finding in y is both present and absent. Training needs both.")
        if not constant.any():
            return []
        names = preview(map(repr, self.classes[constant].tolist()))
        return [f"These findings are never present, or never absent, and are not learnt: {names}."]

    def strata(self, y: Codes, groups: Codes) -> Codes:
        """A row counts under its rarest finding. The further columns mark each finding's cases."""
        present = y == 1
        rarest = np.where(present, present.sum(axis=0), np.inf).argmin(axis=1)
        label = np.where(present.any(axis=1), rarest + 1, 0)
        return np.column_stack([label * (groups.max(initial=0) + 1) + groups, present])

    def part_logits(self, logits: "Tensor") -> "Tensor":
        return logits[:, :, None] * logits.new_tensor([-0.5, 0.5])

    def activate(self, logits: "Tensor") -> Floats:
        return logits.double().sigmoid().numpy()

    def decide(self, probabilities: Floats, positive: int | None, threshold: Threshold) -> Codes:
        return reaches(probabilities, 0.5 if threshold is None else threshold).astype(np.int64)

    def certain(self, decisions: Codes) -> Floats:
        return np.asarray(decisions == 1, np.float64)


KINDS: dict[str, type[Target]] = {kind.kind: kind for kind in (SingleLabel, MultiLabel)}


def read_target(y: Any, argument: str = "y") -> tuple[Target, Codes]:
    """Tell which kind of target a user's y is, and code it."""
    y = unwrap(y, argument)
    if holds_findings(y, argument):
        return read_findings(y, argument)
    classes, codes = encode_labels(y, argument)
    return SingleLabel(classes), codes


def read_findings(y: Any, argument: str = "y") -> tuple[MultiLabel, Codes]:
    """Code a y that has a column for each finding."""
    table = findings_table(y, argument)
    return MultiLabel(table.columns.to_numpy()), encode_findings(table, argument)
