"""`ScoreRepair`: anyone's scores, shifted towards equal error rates."""

import os
import warnings
from collections.abc import Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from fairreg.data.containers import check_aligned, unwrap
from fairreg.data.findings import holds_findings
from fairreg.data.groups import Floats
from fairreg.data.thresholds import DEFAULT_RULE, ThresholdRule, check_threshold
from fairreg.errors import FairregWarning, InputError
from fairreg.io.model_file import save_postprocessor
from fairreg.metrics.constraints import Constraint
from fairreg.repair.binary import BinaryRepair, Given
from fairreg.repair.by_finding import FindingRepairs

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class ScoreRepair(BaseEstimator):
    """Shifts a model's scores so that its error rates are alike in all groups.

    Fit it on rows that the model was not trained on. It is deterministic, and keeps the operating
    point. A model whose gap is within sampling noise is left as it is.

    Parameters
    ----------
    constraints : str
        ``"equalized_odds"``, ``"true_positive_rate_parity"``, ``"false_positive_rate_parity"``
        or ``"demographic_parity"``.
    threshold : float, str or mapping
        The operating point: ``"prevalence"``, ``"sensitivity:0.9"``, or a number, whose share of
        positive decisions is kept. A mapping gives each of several findings its own.
    max_auc_loss : float, optional
        The pooled AUC that may be given up. By default 0.02 with ``features=``, and any amount
        with the attributes, since the ranking within each intersectional group is then kept.
    max_gap : float, optional
        Stop at the weakest shift that reaches this gap.
    intersections : bool
        Equalise the intersectional groups too, and not only each attribute's.
    level_up : bool
        Take no positive decision away, so that no group's sensitivity falls. The price is more
        false alarms.
    pos_label : optional
        The positive class, unless the labels are 0 and 1 or booleans.
    random_state : int, optional
        Fixes the folds.

    Attributes
    ----------
    classes_ : ndarray
    threshold_ : float or ndarray
        The repaired probability from which `predict` decides positive, for each finding.
    threshold_origin_ : str
        Where the operating point came from.
    changed_ : bool
        Whether any score is shifted.
    within_noise_ : bool
        Whether the gap was within sampling noise already.
    findings_ : list of str
        What was gained and who pays, on the rows of the fit.
    doubts_ : list of str
        Those of them that `fit` warned of.
    costs_ : DataFrame
        Each group's missed cases and false alarms, before and after.
    frontier_ : DataFrame
        The AUC, gap, sensitivity and specificity at each strength, and which was ``chosen``.
    by_target_ : dict
        For several findings, the `ScoreRepair` of each that is not too rare. The two tables then
        have the finding as a first level.
    """

    def __init__(
        self,
        *,
        constraints: str = "equalized_odds",
        threshold: Any = DEFAULT_RULE,
        max_auc_loss: float | None = None,
        max_gap: float | None = None,
        intersections: bool = False,
        level_up: bool = False,
        pos_label: Any = None,
        random_state: int | None = 0,
    ) -> None:
        self.constraints = constraints
        self.threshold = threshold
        self.max_auc_loss = max_auc_loss
        self.max_gap = max_gap
        self.intersections = intersections
        self.level_up = level_up
        self.pos_label = pos_label
        self.random_state = random_state

    def fit(
        self,
        y_score: Any,
        y: Any,
        *,
        sensitive_features: Any,
        features: Any = None,
        patients: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Learn the shift.

        Parameters
        ----------
        y_score : array-like of shape (n,) or (n, classes)
            The positive class's probabilities, percentages or logits, or a column for each class.
            For several findings, a column for each.
        y, sensitive_features, patients, sample_weight
            As in `Debiaser.fit`.
        features : matrix or DataFrame, optional
            The model's embeddings or input table. New rows then need these, and no attributes.
        """
        self._fit(y_score, y, Given(sensitive_features, features, patients, sample_weight), None)
        return self

    def cross_fit(
        self,
        y_score: Any,
        y: Any,
        *,
        sensitive_features: Any,
        features: Any = None,
        patients: Any = None,
        sample_weight: Any = None,
        folds: int = 5,
    ) -> Floats:
        """Fit, and return each row's probability under a shift fitted without its patient.

        They are for the positive class or for each finding, and `decide` takes them.
        """
        given = Given(sensitive_features, features, patients, sample_weight)
        return self._fit(y_score, y, given, folds)

    def predict_proba(
        self, y_score: Any, *, sensitive_features: Any = None, features: Any = None
    ) -> Floats:
        """The repaired probability of each class or finding in `classes_`.

        Pass `features` if the fit had them, and else `sensitive_features`.
        """
        check_is_fitted(self)
        check_aligned(y_score=y_score, sensitive_features=sensitive_features, features=features)
        return self.learnt_.apply(y_score, sensitive_features, features)

    def predict(
        self, y_score: Any, *, sensitive_features: Any = None, features: Any = None
    ) -> NDArray[Any]:
        """Each row's class, at `threshold_`."""
        found = self.predict_proba(
            y_score, sensitive_features=sensitive_features, features=features
        )
        return self.decide(found)

    def decide(self, probabilities: Floats) -> NDArray[Any]:
        """The classes that `predict` gives for these probabilities."""
        check_is_fitted(self)
        return self.learnt_.decide(probabilities, self.threshold_)

    @property
    def classes_(self) -> NDArray[Any]:
        return self.learnt_.classes

    @property
    def by_target_(self) -> dict[Any, "ScoreRepair"]:
        if not isinstance(self.learnt_, FindingRepairs):
            raise AttributeError("Only a repair of several findings has by_target_.")
        return self.learnt_.repairs

    @property
    def changed_(self) -> bool:
        return self.learnt_.changed

    def plot(self) -> "Figure":
        """The AUC and the sensitivity against the gap, along the path of strengths."""
        from fairreg.repair.figure import draw_path, draw_paths

        check_is_fitted(self)
        draw = draw_paths if isinstance(self.learnt_, FindingRepairs) else draw_path
        return draw(self.frontier_, Constraint.named(self.constraints).title)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file that `fairreg.load` opens, without pickle."""
        save_postprocessor(self, path)

    def to_record(self) -> dict[str, Any]:
        """The fitted repair as plain data."""
        check_is_fitted(self)
        params = self.get_params() | {"threshold": _written(self.threshold)}
        return {"params": params, **self.learnt_.to_record()}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        """The inverse of `to_record`."""
        made = cls(**record["params"])
        if "by_finding" in record:
            return made._adopt(FindingRepairs.from_record(record, cls))
        return made._adopt(BinaryRepair.from_record(record))

    def check_params(self) -> None:
        """Refuse a wrong parameter, as `fit` does first."""
        check_threshold(self.threshold)
        Constraint.named(self.constraints)
        for name in ("max_auc_loss", "max_gap"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Real) and float(value) >= 0):
                raise InputError(f"{name} must be a number from 0, or None, not {value!r}.")
        for name in ("intersections", "level_up"):
            if getattr(self, name) not in (True, False):
                raise InputError(f"{name} must be True or False, not {getattr(self, name)!r}.")

    def learn(self, y_score: Any, y: Any, given: Given, folds: int | None) -> Floats:
        """Fit without warning of `doubts_`. With `folds`, return the cross-fitted probabilities."""
        self.check_params()
        y_score, y = unwrap(y_score, "y_score"), unwrap(y, "y")
        fit = FindingRepairs.fit if holds_findings(y) else BinaryRepair.fit
        learnt, repaired = fit(self, y_score, y, given, folds)
        self._adopt(learnt)
        return repaired

    def _fit(self, y_score: Any, y: Any, given: Given, folds: int | None) -> Floats:
        check_aligned(y_score=y_score, y=y, **vars(given))
        repaired = self.learn(y_score, y, given, folds)
        for doubt in self.doubts_:
            warnings.warn(doubt, FairregWarning, stacklevel=3)
        return repaired

    def _adopt(self, learnt: BinaryRepair | FindingRepairs) -> Self:
        self.learnt_, self.findings_ = learnt, learnt.said
        self.threshold_: Any = learnt.threshold
        self.threshold_origin_, self.doubts_ = learnt.origin, learnt.doubts
        self.takes_features_, self.within_noise_ = learnt.takes_features, learnt.within_noise
        self.costs_, self.frontier_ = learnt.costs, learnt.frontier
        return self


def _written(threshold: Any) -> Any:
    """A threshold parameter as plain data."""
    if isinstance(threshold, Mapping):
        return {name: _written(rule) for name, rule in threshold.items()}
    if isinstance(threshold, list):
        return list(map(_written, threshold))
    return threshold.written if isinstance(threshold, ThresholdRule) else threshold
