"""`RepairClassifier`: any classifier, with its held-out scores repaired."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from fairreg import registry
from fairreg._utils.hyperparameters import Hyperparameters
from fairreg.data.containers import check_aligned
from fairreg.data.groups import Floats, encode_attributes
from fairreg.data.requirements import read_requirement
from fairreg.data.rows import check_rows
from fairreg.data.thresholds import AUTO, ThresholdRules
from fairreg.encoders.base import Encoder
from fairreg.errors import InputError
from fairreg.io import model_file
from fairreg.methods import adapters
from fairreg.methods.scoring import ClassifierMixin
from fairreg.methods.storage import save
from fairreg.methods.wrapping import FittedBase, inputs_for, wrapper_tags
from fairreg.needs import BOTH_TARGETS, Needs, Strength
from fairreg.repair.base import Postprocessor, as_postprocessor
from fairreg.repair.fitted import as_plain
from fairreg.repair.incumbent_decisions import read_incumbent
from fairreg.report.statements.repairs import PerfectScores
from fairreg.training.reuse import reading_once

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Value = TypeVar("Value")

_HANDED_ON = (
    "constraints", "threshold", "max_auc_loss", "max_gap", "intersections", "level_up", "require",
    "pos_label",
)  # fmt: skip
_OF_THE_REPAIR = (
    "classes_", "threshold_", "threshold_origin_", "statements_", "findings_", "costs_",
    "frontier_", "by_target_", "promise_",
)  # fmt: skip


class _AsConfigured(Generic[Value]):
    """A property that can be read on the class too, where it describes the defaults."""

    def __init__(self, read: Callable[["RepairClassifier"], Value]) -> None:
        self.read = read

    def __get__(self, instance: "RepairClassifier | None", owner: type[Any]) -> Value:
        return self.read(owner() if instance is None else instance)


class RepairClassifier(ClassifierMixin, Hyperparameters):
    """Fits a classifier, and repairs the scores that it gives on held-out folds of patients.

    Parameters
    ----------
    estimator : str or estimator, optional
        A registry name or any scikit-learn classifier. By default, a ridge logistic probe on the
        encoder's features. One inside a ``FrozenEstimator`` is not fitted again, so give `fit`
        rows that it was not trained on.
    postprocessor : str or Postprocessor, optional
        A registry name or an instance. By default, `ScoreRepair`.
    use_attributes : bool
        Shift by the attributes, which `predict` then needs. Otherwise they are estimated from X.
        A post-processor that can only go by the attributes needs them either way.
    threshold : float, str or mapping
        As for `ScoreRepair`. By default the estimator's own if it has one, else ``"prevalence"``.
    constraints, max_auc_loss, max_gap, intersections, level_up, require, pos_label
        As for `ScoreRepair`. One that is set goes to the post-processor, which must take it.
        Otherwise the post-processor's own holds, so by default the repair levels up.
    folds : int
        The number of held-out folds.
    encoder, device, verbose, random_state
        As for `Debiaser`.

    Attributes
    ----------
    estimator_ : estimator
        The classifier, fitted on all rows.
    repair_ : Postprocessor
    classes_, threshold_, threshold_origin_, statements_, findings_, costs_, frontier_, by_target_
        Those of `repair_`, and so is ``promise_``.

    Notes
    -----
    A required floor is proven for the folds' models, and then applied to the model of all rows. For
    a strict proof, wrap a trained model in ``FrozenEstimator``.
    """

    __metadata_request__fit: ClassVar[dict[str, bool]] = {"sensitive_features": True}

    estimator: Any = field(default=None, kw_only=False)
    postprocessor: str | Postprocessor | None = None
    use_attributes: bool = False
    constraints: str = "equalized_odds"
    threshold: Any = AUTO
    max_auc_loss: float | None = None
    max_gap: float | None = None
    intersections: bool = False
    level_up: bool | None = None
    require: Any = None
    pos_label: Any = None
    folds: int = 3
    encoder: str | Encoder = "auto"
    device: str = "auto"
    verbose: bool = True
    random_state: int | None = 0

    @_AsConfigured
    def needs(self) -> Needs:
        needed = as_postprocessor(self.postprocessor).input_for(bool(self.use_attributes))
        return Needs(attributes_at_predict=needed == "attributes", targets=BOTH_TARGETS)

    @_AsConfigured
    def strength_range(self) -> Strength | None:
        repair = as_postprocessor(self.postprocessor)
        given = {name: getattr(self, name) for name in _HANDED_ON if _is_set(self, name)}
        has_budget = "max_auc_loss" in adapters.offer(repair, **given).limits
        return Strength("max_auc_loss", 0.002, 0.1) if has_budget else None

    @_AsConfigured
    def search_space(self) -> Mapping[str, Sequence[Any]]:
        return {"max_auc_loss": (0.005, 0.01, 0.02, 0.04)} if self.strength_range else {}

    @property
    def default_estimator(self) -> Any:
        """What stands for ``estimator=None``."""
        return registry.create("fair-probe", strength=0.0)

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        sensitive_features: Any = None,
        sample_weight: Any = None,
        text: Any = None,
        patients: Any = None,
        incumbent: Any = None,
        held_out_scores: Any = None,
    ) -> Self:
        """The arguments are those of `Debiaser.fit`.

        `incumbent` is as in `Postprocessor.fit`, from a model that was not trained on these rows.
        `held_out_scores` spares the folds, if you have the estimator's cross-fitted scores.
        """
        who = {"sensitive_features": sensitive_features, "patients": patients}
        more = {"sample_weight": sample_weight, "incumbent": incumbent, "scores": held_out_scores}
        check_aligned(X=X, y=y, **who, **more)
        repair = self._configured()
        repair.check_incumbent(incumbent)
        X = inputs_for([self.encoder, getattr(self.estimator, "encoder", None)], X)
        rows = check_rows(X, y, sensitive_features, sample_weight, patients, text)
        positive = rows.target.positive(repair.pos_label)
        ThresholdRules.parse(repair.threshold, rows.target)
        read_requirement(repair.require, rows.classes.tolist() if rows.target.findings else [])
        if incumbent is not None:  # Before any training.
            flagged = read_incumbent(incumbent, rows.target, rows.y, repair.pos_label)
            # As classes, since the repair would take True for the class of a boolean y.
            incumbent = rows.target.decode(np.where(flagged, positive, int(positive == 0)))
        if rows.attributes is None:
            raise InputError(
                "sensitive_features is None. A repair is fitted on the groups' errors."
            )
        by_features = repair.input_for(bool(self.use_attributes)) == "features"
        base = FittedBase.fit(self, rows, X, with_features=by_features)
        if not (_is_set(self, "threshold") or _is_set(repair, "threshold")):
            repair.threshold = base.threshold(self, rows) or repair.threshold
        out_of_fold = not base.frozen or held_out_scores is not None
        if held_out_scores is None:
            held_out_scores = base.out_of_fold_scores(rows, X, self.folds)
        repair.fit(
            held_out_scores, rows.labels, sensitive_features=rows.attributes,
            features=base.features(X) if by_features else None, patients=rows.patients,
            sample_weight=rows.weights, incumbent=incumbent, out_of_fold=out_of_fold,
        )  # fmt: skip
        n_perfect = sum(isinstance(each, PerfectScores) for each in repair.statements_)
        if n_perfect == len(repair.fitted_.reports):
            raise InputError(
                "The frozen estimator separates these rows' classes perfectly, as it would its own "
                "training rows, so they show neither its gap nor a threshold. Fit the repair on "
                "rows that it was not trained on, or leave out FrozenEstimator."
            )
        self.repair_, self.base_ = repair, base
        return self

    def _configured(self) -> Postprocessor:
        """The post-processor, with the parameters that are set here."""
        self._check_hyperparameters()
        if registry.is_postprocessor(self.estimator) or isinstance(self.estimator, Postprocessor):
            raise InputError(f"{self.estimator!r} is no classifier. Pass it as postprocessor=.")
        repair = as_postprocessor(self.postprocessor)
        for name in (name for name in _HANDED_ON if _is_set(self, name)):
            value = getattr(self, name)
            if name not in repair.get_params() and value is not getattr(repair, name, None):
                raise InputError(f"{type(repair).__name__} takes no {name}. Leave it out.")
            if _is_set(repair, name) and repr(value) != repr(getattr(repair, name)):
                raise InputError(
                    f"{name} is {value!r} here, and {getattr(repair, name)!r} in the "
                    "post-processor. Keep one."
                )
            setattr(repair, name, value)
        repair.random_state = self.random_state
        repair.check_params()
        return repair

    def predict_proba(self, X: Any, *, sensitive_features: Any = None) -> Floats:
        """The repaired probability of each class or finding in `classes_`."""
        check_is_fitted(self)
        check_aligned(X=X, sensitive_features=sensitive_features)
        with reading_once():
            scores, attributes = self.base_.scores(X, sensitive_features), None
            features = self.base_.features(X) if self.repair_.needs_ == "features" else None
        if self.repair_.needs_ == "attributes" and sensitive_features is not None:
            # Without their index, which is that of X and not that of the scores.
            attributes = encode_attributes(sensitive_features, len(scores))
        return self.repair_.predict_proba(scores, sensitive_features=attributes, features=features)

    def predict(self, X: Any, *, sensitive_features: Any = None) -> NDArray[Any]:
        """Each row's class, at `threshold_`."""
        return self.decide(self.predict_proba(X, sensitive_features=sensitive_features))

    def decide(self, probabilities: Floats) -> NDArray[Any]:
        """The classes that `predict` gives for these probabilities."""
        return self.repair_.decide(probabilities)

    def plot(self) -> "Figure":
        """As `Postprocessor.plot`."""
        check_is_fitted(self)
        return self.repair_.plot()

    def save(self, path: str | os.PathLike[str], *, embed_backbone: bool = False) -> None:
        """As `Debiaser.save`. The estimator must be a `Debiaser`."""
        check_is_fitted(self)
        save(self, path, embed_backbone=embed_backbone)

    def to_record(self) -> dict[str, Any]:
        """What a model file holds besides the estimator."""
        given: Any = self.postprocessor
        if isinstance(given, Postprocessor):
            given = as_plain(given.get_params(deep=False))
        return model_file.identify("postprocessor", self.repair_) | {
            "argument": given,
            "postprocessor": self.repair_.to_record(),
        }

    def restore(self, record: Mapping[str, Any], estimator: Any) -> Self:
        """The inverse of `to_record`, around the loaded estimator."""
        made, given = model_file.find_class("postprocessor", record), record["argument"]
        self.postprocessor = (
            made(**model_file.as_arguments(given)) if isinstance(given, dict) else given
        )
        self.repair_, self.base_ = made.from_record(record["postprocessor"]), FittedBase(estimator)
        return self

    @property
    def estimator_(self) -> Any:
        return self.base_.estimator

    def __sklearn_tags__(self) -> Any:
        return wrapper_tags(self, super().__sklearn_tags__())

    def __getattr__(self, name: str) -> Any:
        if name in _OF_THE_REPAIR:
            return getattr(self.repair_, name)
        if name in ("embed", "task_", "history_", "n_features_in_", "feature_names_in_"):
            return getattr(self.estimator_, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")


def _is_set(estimator: Hyperparameters, name: str) -> bool:
    """Whether a parameter is neither None nor its default. It may be an array."""
    # A subclass's own default is a choice, which the post-processor must get.
    owner = RepairClassifier if isinstance(estimator, RepairClassifier) else type(estimator)
    return repr(getattr(estimator, name)) not in ("None", repr(getattr(owner, name, None)))
