"""Fairlearn's and AIF360's mitigators as registered methods, around any other method."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import logit
from sklearn.base import BaseEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.utils.validation import check_is_fitted

from fairreg._utils.hyperparameters import Hyperparameters
from fairreg.data.containers import check_aligned
from fairreg.data.groups import Attributes, Codes, Floats, encode_attributes
from fairreg.data.inputs import as_inputs
from fairreg.data.rows import Rows, check_rows
from fairreg.data.targets import SingleLabel, reaches
from fairreg.data.thresholds import AUTO, ThresholdRule
from fairreg.encoders.base import Encoder
from fairreg.errors import FairregWarning, InputError
from fairreg.interop.aif import import_aif360
from fairreg.interop.draws import draw_decisions
from fairreg.methods import adapters
from fairreg.methods.adapters import ATTRIBUTES
from fairreg.methods.cross_fitting import fit_copy, out_of_fold_scores
from fairreg.methods.on_features import FeatureMatrix, check_trainable, has_features, positive_last
from fairreg.methods.scoring import ClassifierMixin
from fairreg.methods.wrapping import base_of, inherit_settings
from fairreg.needs import Needs
from fairreg.training.fitting import draw_seed
from fairreg.training.operating_point import MOST_PROBABLE


class _Mitigator(ClassifierMixin, Hyperparameters):
    """What the three have in common.

    Parameters
    ----------
    prior_variance : float
        Sets the ridge penalty of the default estimator, as in ``fair-probe``.
    random_state : int, optional
        Fixes the folds, the estimator and any randomised decisions. A row's draw then follows from
        its content, alone as in a batch. Equal rows draw independently within one call, and alike
        in separate calls: leave it None if patients come one by one and their rows often agree.
    estimator : str or estimator, optional
        A registry name or any classifier. By default, logistic regression on the features.
    folds : int
        The mitigator is tuned on the estimator's scores on this many held-out folds of patients.
    encoder, pos_label, device
        As for `Debiaser`.

    Notes
    -----
    They take two classes, merge a group that lacks one into the largest, and cannot be saved. A
    fairness method as `estimator` keeps its own fairness term. Held-out scores are used because a
    network is nearly always right on its training rows, and shows no gap there. On images without a
    pretrained encoder, `Reduction` has those scores alone, can do little, and warns.
    """

    needs: ClassVar[Needs] = Needs(features=True)
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"sensitive_features": True}

    prior_variance: float = 4.0
    random_state: int | None = None
    estimator: Any = None
    folds: int = 5
    encoder: str | Encoder = "auto"
    pos_label: Any = None
    device: str = "auto"

    @property
    def search_space(self) -> Mapping[str, Sequence[Any]]:
        """The default estimator's penalty, or else the space of the one that was given."""
        if self.estimator is None:
            return {"prior_variance": (1.0, 4.0, 16.0)}
        own = getattr(self.estimator, "search_space", {})
        return {f"estimator__{name}": values for name, values in own.items()}

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        sensitive_features: Any = None,
        text: Any = None,
        patients: Any = None,
    ) -> Self:
        """The arguments are those of `Debiaser.fit`. The estimator gets the attributes too."""
        check_aligned(X=X, y=y, sensitive_features=sensitive_features, text=text, patients=patients)
        rows = check_rows(X, y, sensitive_features, patients=patients, text=text)
        adapters.check_target(self, rows.target)
        if len(rows.classes) != 2:
            raise InputError(
                "Only binary classification is supported. Fairlearn's and AIF360's mitigators take "
                f"two classes only, and y has {len(rows.classes)}."
            )
        self.classes_, self.target_ = rows.classes, positive_last(rows.target, self.pos_label)
        self.positive_ = self.classes_.tolist().index(self.target_.classes[1])
        self.seed_, truth = draw_seed(self.random_state), self.target_.encode(rows.labels, "y")
        attributes = encode_attributes(rows.attributes, len(rows))
        self.values_ = dict(zip(attributes.names, attributes.values, strict=True))
        labels = _joint_labels(attributes)
        both = pd.Series(truth).groupby(labels).nunique() == 2
        # The peers fail on a group with one class, and decide 0 for one that they have not seen.
        by_size = pd.Series(labels).value_counts().index
        self.groups_ = by_size.intersection(both.index[both], sort=False)
        base, X, rows = self._prepare(rows)
        self.base_target_ = rows.target
        self._fit(base, X, rows, truth, self._groups(attributes, len(rows)))
        return self

    def _fit(self, base: Any, X: Any, rows: Rows, y: Codes, groups: Codes) -> None:
        """Mitigate the unfitted `base`, which takes `X` and `rows`. `y` is 1 for the positive."""
        raise NotImplementedError

    def _prepare(self, rows: Rows) -> tuple[Any, Any, Rows]:
        """The base estimator, with X and the rows as it takes them."""
        base = None if self.estimator is None else base_of(self, self.seed_)
        self.features_: FeatureMatrix | None = None
        if adapters.encodes_inputs(base):
            if self.pos_label is not None:
                adapters.offer(base, pos_label=self.pos_label)
            # Prompt learners read the classes' names, so the labels stay the user's.
            return inherit_settings(base, self), rows.inputs, rows
        self.features_, features = FeatureMatrix.fit(self.encoder, rows.inputs, self.device)
        base = self._ridge(features) if base is None else base
        check_trainable(base)
        return base, features, self._zero_one(rows)

    def _zero_one(self, rows: Rows) -> Rows:
        """The rows with their positive class renamed 1, and the other 0."""
        return replace(rows, target=SingleLabel(1 * (np.arange(2) == self.positive_)))

    def _out_of_fold(self, estimator: Any, X: Any, rows: Rows) -> Floats:
        return out_of_fold_scores(estimator, X, rows, self.folds, self.seed_)[:, self.positive_]

    def _ridge(self, features: NDArray[Any]) -> Any:
        return LogisticRegression(C=self.prior_variance / max(1, features.shape[1]), max_iter=500)

    def _scores(self, X: Any, sensitive_features: Any) -> Floats:
        check_is_fitted(self)
        check_aligned(X=X, sensitive_features=sensitive_features)
        inputs = as_inputs(X) if self.features_ is None else self.features_.transform(X)
        if sensitive_features is not None:  # In the form that the estimator was fitted with.
            sensitive_features = encode_attributes(sensitive_features, len(inputs)).to_frame()
        scores = adapters.class_probabilities(
            self.estimator_, inputs, sensitive_features, self.base_target_
        )
        return scores[:, self.positive_]

    def _groups(self, sensitive_features: Any, n_rows: int) -> Codes:
        """Positions among the usable groups. Any other row joins the largest, which is first."""
        attributes = encode_attributes(sensitive_features, n_rows).matching(self.values_)
        positions: Codes = self.groups_.get_indexer(pd.Index(_joint_labels(attributes)))
        return positions.clip(min=0)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.non_deterministic = not adapters.gives_scores(self)  # Its decisions are drawn.
        return tags


class Reduction(_Mitigator):
    """Fairlearn's ``ExponentiatedGradient`` under equalised odds: a random mixture of classifiers.

    They are logistic regressions on the features, and on the held-out scores of any `estimator`.
    A missed case costs so much that about as many rows are flagged as there are cases.
    """

    def _fit(self, base: Any, X: Any, rows: Rows, y: Codes, groups: Codes) -> None:
        from fairlearn.reductions import EqualizedOdds, ErrorRate, ExponentiatedGradient

        self.estimator_, scores = None, None
        if self.estimator is not None:
            self.estimator_, scores = fit_copy(base, X, rows), self._out_of_fold(base, X, rows)
        self.side_features_, features = self.features_, X
        if self.features_ is None and has_features(base.encoder, rows.inputs):
            self.side_features_, features = FeatureMatrix.fit(base.encoder, X, self.device)
        elif self.features_ is None:
            features = np.empty((len(y), 0))
            warnings.warn(
                "fairlearn-eg has no features to act on, only scores. Use a pretrained encoder.",
                FairregWarning,
                stacklevel=3,
            )
        design, ridge = _beside(features, scores), self._ridge(features)
        risks = self._out_of_fold(ridge, design, self._zero_one(rows))
        # With these costs, the best decision is to flag each risk from the threshold up.
        cut = ThresholdRule.parse(AUTO).choose(y == 1, risks)
        errors = ErrorRate(costs={"fp": 2 * cut, "fn": 2 * (1 - cut)})
        self.reduction_ = ExponentiatedGradient(ridge, EqualizedOdds(), objective=errors)
        self.reduction_.fit(design, y, sensitive_features=groups)

    def predict(self, X: Any, **metadata: Any) -> NDArray[Any]:
        """Each row's class, drawn from the mixture."""
        check_is_fitted(self)
        inputs, side = as_inputs(X), self.side_features_
        features = np.empty((len(inputs), 0)) if side is None else side.transform(inputs)
        scores = None if self.estimator_ is None else self._scores(inputs, metadata.get(ATTRIBUTES))
        chances = self.reduction_._pmf_predict(_beside(features, scores))[:, 1]
        return self.target_.decode(draw_decisions(chances, inputs, self.random_state))


class GroupThresholds(_Mitigator):
    """Fairlearn's ``ThresholdOptimizer`` under equalised odds: random thresholds for each group.

    They maximise balanced accuracy. Plain accuracy, on a rare outcome, is highest with no flags.
    """

    needs: ClassVar[Needs] = Needs(attributes_at_predict=True, features=True)

    def _fit(self, base: Any, X: Any, rows: Rows, y: Codes, groups: Codes) -> None:
        from fairlearn.postprocessing import ThresholdOptimizer

        optimizer = ThresholdOptimizer(
            estimator=_GivenScores(),
            constraints="equalized_odds",
            objective="balanced_accuracy_score",
            predict_method="predict",
        )
        scores = self._out_of_fold(base, X, rows)
        self.thresholds_ = optimizer.fit(scores[:, None], y, sensitive_features=groups)
        self.estimator_ = fit_copy(base, X, rows)

    def predict(self, X: Any, *, sensitive_features: Any = None) -> NDArray[Any]:
        """Each row's class, at its group's thresholds."""
        scores = self._scores(X, sensitive_features)
        groups = self._groups(sensitive_features, len(scores))
        chances = self.thresholds_._pmf_predict(scores[:, None], sensitive_features=groups)[:, 1]
        return self.target_.decode(draw_decisions(chances, as_inputs(X), self.random_state))


class Reweighing(_Mitigator):
    """AIF360's ``Reweighing``, which makes label and group independent. It has nothing to tune.

    Parameters
    ----------
    threshold : float, str or None
        As for `Debiaser`. A rule is applied to the scores on the held-out `folds`.
    """

    only_cuts_scores: ClassVar[bool] = True  # So a study sets the threshold, and fits it once.

    threshold: float | str | None = AUTO

    def _fit(self, base: Any, X: Any, rows: Rows, y: Codes, groups: Codes) -> None:
        indexed = pd.DataFrame({"row": range(len(y))}, pd.Index(groups, name="group"))
        reweighing = import_aif360("sklearn.preprocessing").Reweighing()
        weighted = replace(rows, weights=np.asarray(reweighing.fit_transform(indexed, y)[1]))
        self.threshold_, self.threshold_origin_ = None, MOST_PROBABLE
        if self.threshold is not None:
            rule = ThresholdRule.parse(self.threshold)
            if rule.name != "prevalence":  # Only that rule treats both classes alike.
                SingleLabel(self.classes_).positive(self.pos_label)
            self.threshold_, self.threshold_origin_ = rule.value, rule.origin("the held-out rows")
            if rule.name != "fixed":
                self.threshold_ = rule.choose(y == 1, self._out_of_fold(base, X, weighted))
        self.estimator_ = fit_copy(base, X, weighted)

    def set_threshold(self, threshold: float, origin: str) -> Self:
        """As `Debiaser.set_threshold`."""
        self.threshold = self.threshold_ = threshold
        self.threshold_origin_ = origin
        return self

    def predict_proba(self, X: Any, **metadata: Any) -> Floats:
        """The probability of each class in `classes_`."""
        scores = self._scores(X, metadata.get(ATTRIBUTES))
        return np.asarray(np.c_[1 - scores, scores][:, self.target_.encode(self.classes_, "y")])

    def predict(self, X: Any, **metadata: Any) -> NDArray[Any]:
        """Each row's class, at `threshold_`. Without one, the most probable."""
        scores = self._scores(X, metadata.get(ATTRIBUTES))
        flagged = scores > 0.5 if self.threshold_ is None else reaches(scores, self.threshold_)
        return self.target_.decode(flagged.astype(np.int64))


class _GivenScores(BaseEstimator):
    """Passes ready scores to a post-processor that expects an estimator."""

    def fit(self, X: Any, y: Any) -> Self:
        self.fitted_ = True
        return self

    def predict(self, X: Any) -> Any:
        return np.asarray(X)[:, 0]


def _beside(features: NDArray[Any], scores: Floats | None) -> NDArray[Any]:
    """The features and the scores' logit, which is scaled to bear the ridge as they do together."""
    if scores is None:
        return features
    scaled = logit(scores.clip(0.01, 0.99)) * max(1, features.shape[1]) ** 0.5
    return np.column_stack([features, scaled])


def _joint_labels(attributes: Attributes) -> NDArray[np.str_]:
    """A label for each row's combination of codes."""
    return np.array([str(codes) for codes in attributes.codes.tolist()])
