"""`RepairClassifier`: any classifier, with its held-out scores repaired."""

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from fairreg.data.containers import check_aligned
from fairreg.data.groups import Floats
from fairreg.data.rows import check_rows
from fairreg.data.thresholds import AUTO, DEFAULT_RULE, ThresholdRules
from fairreg.encoders.base import Encoder
from fairreg.errors import FairregWarning, InputError
from fairreg.methods.scoring import ClassifierMixin
from fairreg.methods.storage import save
from fairreg.methods.wrapping import Inner, inputs_for
from fairreg.needs import BOTH_TARGETS, Needs, Strength
from fairreg.registry import create
from fairreg.repair.binary import Given
from fairreg.repair.score_repair import ScoreRepair

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_OF_THE_REPAIR = (
    "classes_", "threshold_", "threshold_origin_", "findings_", "costs_", "frontier_", "by_target_",
)  # fmt: skip


class _NeedsAsConfigured:
    """``needs``, which depends on `use_attributes`, and can still be read on the class."""

    def __get__(self, instance: "RepairClassifier | None", owner: type) -> Needs:
        at_predict = instance is not None and bool(instance.use_attributes)
        return Needs(attributes_at_predict=at_predict, targets=BOTH_TARGETS)


class RepairClassifier(ClassifierMixin, BaseEstimator):
    """Fits a classifier, and repairs the scores that it gives on held-out folds of patients.

    Parameters
    ----------
    estimator : str or estimator, optional
        A registry name or any scikit-learn classifier. By default, a ridge logistic probe on the
        encoder's features. One inside a ``FrozenEstimator`` is not fitted again, so give `fit`
        rows that it was not trained on.
    use_attributes : bool
        Shift by the attributes, which `predict` then needs. Otherwise they are estimated from X.
    threshold : float, str or mapping
        As for `ScoreRepair`. By default the estimator's own if it has one, else ``"prevalence"``.
    constraints, max_auc_loss, max_gap, intersections, level_up, pos_label
        As for `ScoreRepair`.
    folds : int
        The number of held-out folds.
    encoder, device, verbose, random_state
        As for `Debiaser`.

    Attributes
    ----------
    estimator_ : estimator
        The classifier, fitted on all rows.
    repair_ : ScoreRepair
    classes_, threshold_, threshold_origin_, findings_, costs_, frontier_, by_target_
        Those of `repair_`.
    """

    needs = _NeedsAsConfigured()
    search_space: ClassVar[Mapping[str, Sequence[Any]]] = {
        "max_auc_loss": (0.005, 0.01, 0.02, 0.04)
    }
    strength_range: ClassVar[Strength | None] = Strength("max_auc_loss", 0.002, 0.1)
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"sensitive_features": True}

    def __init__(
        self,
        estimator: Any = None,
        *,
        use_attributes: bool = False,
        constraints: str = "equalized_odds",
        threshold: Any = AUTO,
        max_auc_loss: float | None = None,
        max_gap: float | None = None,
        intersections: bool = False,
        level_up: bool = False,
        pos_label: Any = None,
        folds: int = 3,
        encoder: str | Encoder = "auto",
        device: str = "auto",
        verbose: bool = True,
        random_state: int | None = 0,
    ) -> None:
        self.estimator = estimator
        self.use_attributes = use_attributes
        self.constraints = constraints
        self.threshold = threshold
        self.max_auc_loss = max_auc_loss
        self.max_gap = max_gap
        self.intersections = intersections
        self.level_up = level_up
        self.pos_label = pos_label
        self.folds = folds
        self.encoder = encoder
        self.device = device
        self.verbose = verbose
        self.random_state = random_state

    @property
    def default_estimator(self) -> Any:
        """What stands for ``estimator=None``."""
        return create("fair-probe", strength=0.0)

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        sensitive_features: Any = None,
        sample_weight: Any = None,
        text: Any = None,
        patients: Any = None,
        held_out_scores: Any = None,
    ) -> Self:
        """The arguments are those of `Debiaser.fit`.

        `held_out_scores` spares the folds, if you have the estimator's cross-fitted scores.
        """
        who = {"sensitive_features": sensitive_features, "patients": patients}
        check_aligned(X=X, y=y, **who, sample_weight=sample_weight, scores=held_out_scores)
        automatic = self.threshold is None or (
            isinstance(self.threshold, str) and self.threshold == AUTO
        )
        repair = ScoreRepair(**{name: getattr(self, name) for name in ScoreRepair().get_params()})
        if automatic:
            repair.threshold = DEFAULT_RULE
        repair.check_params()
        if self.use_attributes not in (True, False):
            raise InputError(f"use_attributes must be True or False, not {self.use_attributes!r}.")
        X = inputs_for([self.encoder, getattr(self.estimator, "encoder", None)], X)
        rows = check_rows(X, y, sensitive_features, sample_weight, patients, text)
        rows.target.positive(self.pos_label)
        ThresholdRules.parse(repair.threshold, rows.target)
        if rows.attributes is None:
            raise InputError(
                "sensitive_features is None. A repair is fitted on the groups' errors."
            )
        inner = Inner.fit(self, rows, X, with_features=not self.use_attributes)
        if automatic:
            repair.threshold = inner.threshold(self, rows) or repair.threshold
        trained_here = not inner.frozen or held_out_scores is not None
        if held_out_scores is None:
            held_out_scores = inner.held_out_scores(rows, X, self.folds)
        features = None if self.use_attributes else inner.features(X)
        given = Given(rows.attributes, features, rows.patients, rows.weights, trained_here)
        repair.learn(held_out_scores, rows.labels, given, None)
        if not trained_here and repair.learnt_.perfect:
            raise InputError(
                "The frozen estimator separates these rows' classes perfectly, as it would its own "
                "training rows, so they show neither its gap nor a threshold. Fit the repair on "
                "rows that it was not trained on, or leave out FrozenEstimator."
            )
        for doubt in repair.doubts_:
            warnings.warn(doubt, FairregWarning, stacklevel=2)
        self.repair_, self.inner_ = repair, inner
        return self

    def predict_proba(self, X: Any, *, sensitive_features: Any = None) -> Floats:
        """The repaired probability of each class or finding in `classes_`."""
        check_is_fitted(self)
        check_aligned(X=X, sensitive_features=sensitive_features)
        return self.repair_.learnt_.apply(
            self.inner_.scores(X, sensitive_features),
            sensitive_features,
            self.inner_.features(X) if self.repair_.takes_features_ else None,
        )

    def predict(self, X: Any, *, sensitive_features: Any = None) -> NDArray[Any]:
        """Each row's class, at `threshold_`."""
        return self.decide(self.predict_proba(X, sensitive_features=sensitive_features))

    def decide(self, probabilities: Floats) -> NDArray[Any]:
        """The classes that `predict` gives for these probabilities."""
        return self.repair_.decide(probabilities)

    def plot(self) -> "Figure":
        """As `ScoreRepair.plot`."""
        check_is_fitted(self)
        return self.repair_.plot()

    def save(self, path: str | os.PathLike[str], *, embed_backbone: bool = False) -> None:
        """As `Debiaser.save`. The estimator must be a `Debiaser`."""
        check_is_fitted(self)
        save(self, path, embed_backbone=embed_backbone)

    def to_record(self) -> dict[str, Any]:
        """What a model file holds besides the estimator."""
        return self.repair_.to_record()

    def restore(self, record: Mapping[str, Any], estimator: Any) -> Self:
        """The inverse of `to_record`, around the loaded estimator."""
        self.repair_, self.inner_ = ScoreRepair.from_record(record), Inner(estimator)
        return self

    @property
    def estimator_(self) -> Any:
        return self.inner_.estimator

    def __sklearn_tags__(self) -> Any:
        return Inner.tags(self, super().__sklearn_tags__())

    def __getattr__(self, name: str) -> Any:
        if name in _OF_THE_REPAIR:
            return getattr(self.repair_, name)
        if name in ("embed", "task_", "history_", "n_features_in_", "feature_names_in_"):
            return getattr(self.estimator_, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
