"""`Postprocessor`: the base of everything that changes a model's scores, and not the model."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import replace
from itertools import filterfalse
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from fairreg import registry
from fairreg._utils.hyperparameters import Hyperparameters
from fairreg.auditing.results import under_targets
from fairreg.data import splits
from fairreg.data.containers import check_aligned
from fairreg.data.groups import Codes, Floats, encode_attributes
from fairreg.data.requirements import check_requirement, read_requirement
from fairreg.data.scores import are_probabilities
from fairreg.data.targets import SingleLabel, too_rare
from fairreg.data.thresholds import (
    DEFAULT_RULE,
    ThresholdRule,
    ThresholdRules,
    below_ties,
    check_threshold,
)
from fairreg.errors import FairregWarning, InputError, PluginError
from fairreg.io.model_file import save_postprocessor
from fairreg.metrics.constraints import CALIBRATION, Constraint
from fairreg.repair import review
from fairreg.repair.columns import ScoreColumns
from fairreg.repair.fitted import Fitted, FittedPart, GroupCoder, Input, as_plain
from fairreg.repair.plugin import DEFAULT_POSTPROCESSOR
from fairreg.repair.preparation import REQUIRED_RATES, RepairData
from fairreg.repair.rates import Baseline
from fairreg.repair.rows import LabelledRows, Learnt, Promise, ScoredRows
from fairreg.report.statements import in_words
from fairreg.report.statements.repairs import Doubt

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ROWS = "the repair's rows"
ORIGINS: dict[Promise, str] = {
    "require": "set for the sensitivity that is required of every group",
    "incumbent": "set to find as many cases as the incumbent in every group",
}
LIMITS = ("max_auc_loss", "max_gap")


class Postprocessor(Hyperparameters):
    """Changes a model's scores without retraining it. A subclass overrides `learn` and `adjust`.

    Both see one yes/no part, such as one of several findings. Annotated class attributes become
    the constructor's arguments.

    Parameters
    ----------
    threshold : float, str or mapping
        The operating point: ``"prevalence"``, ``"sensitivity:0.9"``, or a number on the scores'
        scale. A mapping gives each of several findings its own.
    pos_label : optional
        The positive class, unless the labels are 0 and 1 or booleans.
    random_state : int, optional
        Fixes the folds, and `LabelledRows.seed`.

    Attributes
    ----------
    classes_ : ndarray
    threshold_ : float or ndarray
        The adjusted probability from which `predict` decides positive, for each finding.
    threshold_origin_ : str
        Where the operating point came from.
    needs_ : str or None
        What new rows must bring besides their scores: ``"attributes"`` or ``"features"``.
    changed_ : bool
        Whether any score is adjusted.
    promise_ : str or None
        ``"level_up"``, ``"incumbent"`` or ``"require"``; with an incumbent and a requirement, the
        last.
    within_noise_ : bool
        Whether the gap was within sampling noise already, as a default `audit` finds it.
    statements_, findings_ : list of Statement, list of str
        What was gained and who pays, on the rows of the fit.
    doubts_ : list of str
        Those of them that `fit` warned of.
    costs_ : DataFrame
        Each group's missed cases and false alarms, before and after. Before is the incumbent, if
        there is one.
    frontier_ : DataFrame
        The AUC, gap, sensitivity and specificity at each strength, and which was ``chosen``.
    by_target_ : dict
        For several findings, the post-processor of each that is not too rare. The two tables then
        have the finding as a first level.

    Notes
    -----
    The user's threshold rule is applied to the adjusted scores, and a number stays as it is. A
    subclass may also have any of these:

    - ``adjusts_by``, if `adjust` reads something else than the groups: ``("features",)``, either of
      ``("attributes", "features")``, or ``()`` for the scores alone. New rows then need only that.
    - ``constraints`` and ``intersections``, as in `ScoreRepair`, if it narrows another gap than
      equalised odds for each attribute.
    - ``level_up = True``, if it only raises scores. The model's threshold then stays, and
      `check_postprocessor` holds it to that.
    - ``takes_incumbent = True``, if it reads ``rows.incumbent`` and finds as many cases in every
      group. The findings then compare it with the incumbent.
    - A parameter ``require``, if it reads ``rows.floor``.
    - Parameters ``constraints``, ``max_auc_loss`` or ``max_gap``, which a `FairSearch` then sets.
    - `check_params`, to raise `InputError` on a wrong value.
    - ``has_path = True``, if `learn` returns a `Learnt` with a ``frontier`` for the report to draw.
    """

    #: What `adjust` can go by besides the scores. Of both, it gets features if `fit` had any.
    adjusts_by: ClassVar[tuple[Input, ...]] = ("attributes",)
    #: Whether `learn` reads ``rows.incumbent``, and finds as many cases in every group.
    takes_incumbent: ClassVar[bool] = False
    #: Whether `learn` tries many strengths and returns their `frontier`, which a page then draws.
    has_path: ClassVar[bool] = False

    # A subclass may set the next four, or annotate them to make them parameters.
    #: The gap that it narrows, which its findings and its page report.
    constraints = "equalized_odds"
    #: Whether that is the intersectional groups' gap too, and not only each attribute's.
    intersections = False
    #: Whether it promises to lower no score, and so to flag everyone whom the model flags.
    level_up = False
    #: The sensitivity that it gives every group, which `learn` reads as ``rows.floor``.
    require = None

    threshold: Any = DEFAULT_RULE
    pos_label: Any = None
    random_state: int | None = 0

    def learn(self, rows: LabelledRows) -> Any:
        """Return plain data for `adjust`, or None to leave the scores alone, or a `Learnt`.

        Keep nothing on ``self``: this is called for each finding and each fold.
        """
        raise NotImplementedError

    def adjust(self, state: Any, rows: ScoredRows) -> Any:
        """Return each row's new probability of the positive class.

        `state` is what `learn` returned, as JSON gives it back: arrays are lists, and keys text.
        """
        raise NotImplementedError

    @property
    def limits(self) -> tuple[str, ...]:
        """Which of ``max_auc_loss`` and ``max_gap`` it can keep to."""
        return tuple(name for name in LIMITS if name in self.get_params())

    def with_limits(self, constraints: str, max_auc_loss: float, max_gap: float | None) -> Self:
        """A copy with a search's gap and limits, where it has parameters of these names."""
        params = self.get_params()
        if params.get("max_auc_loss") is not None:
            max_auc_loss = min(max_auc_loss, params["max_auc_loss"])
        copy: Self = clone(self)
        if "constraints" in params:
            copy.set_params(constraints=constraints)
        limits = {"max_auc_loss": max_auc_loss, "max_gap": max_gap}
        copy.set_params(**{name: limits[name] for name in copy.limits if limits[name] is not None})
        return copy

    def check_params(self) -> None:
        """Refuse a wrong parameter, as `fit` does first."""
        self._check_hyperparameters()
        check_threshold(self.threshold)
        Constraint.named(self.constraints)
        if check_requirement(self.require, REQUIRED_RATES) and self.constraints == CALIBRATION:
            raise InputError(
                "constraints='calibration' gives everyone one threshold on their risk, and require "
                "gives each group its own. Keep one of the two."
            )

    def check_incumbent(self, incumbent: Any) -> None:
        """Refuse an incumbent that it could not beat, whatever the rows."""
        if incumbent is None:
            return
        if not self.takes_incumbent:
            raise InputError(f"{type(self).__name__} takes no incumbent=. Leave it out.")
        if self.constraints == CALIBRATION:
            raise InputError(
                "constraints='calibration' gives everyone one threshold on their risk, so it "
                "cannot promise each group the incumbent's cases. Keep one of the two."
            )

    @classmethod
    def input_for(cls, prefer_attributes: bool) -> Input | None:
        """Which of `adjusts_by` new rows will have to bring."""
        preferred: Input = "attributes" if prefer_attributes else "features"
        return preferred if preferred in cls.adjusts_by else next(iter(cls.adjusts_by), None)

    def fit(
        self,
        y_score: Any,
        y: Any,
        *,
        sensitive_features: Any,
        features: Any = None,
        patients: Any = None,
        sample_weight: Any = None,
        incumbent: Any = None,
        out_of_fold: bool = False,
    ) -> Self:
        """Learn from rows that the model was not trained on.

        Parameters
        ----------
        y_score : array-like of shape (n,) or (n, classes)
            The positive class's probabilities, percentages or logits, or a column for each class.
            For several findings, a column for each.
        y, sensitive_features, patients, sample_weight
            As in `Debiaser.fit`.
        features : matrix or DataFrame, optional
            The model's embeddings or input table. New rows then need these, and no attributes.
        incumbent : array-like, optional
            What the model in use decides for these rows: classes of `y`, or 0 and 1. For several
            findings, a column for each. No intersectional group then finds fewer cases than under
            it, with no more false alarms in all. If the scores cannot do both, cases come first.
        out_of_fold : bool
            The model was trained on these rows after all, and the scores are from held-out folds.
            It then knows no other prevalence than theirs.
        """
        who = {"sensitive_features": sensitive_features, "patients": patients}
        self._fit(y_score, y, features, incumbent, out_of_fold, sample_weight=sample_weight, **who)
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
        incumbent: Any = None,
        folds: int = 5,
    ) -> Floats:
        """Fit, and return each row's probability as adjusted by a fit without its patient.

        They are for the positive class or for each finding, and `decide` takes them.
        """
        who = {"sensitive_features": sensitive_features, "patients": patients}
        who["sample_weight"] = sample_weight
        return self._fit(y_score, y, features, incumbent, folds=folds, **who)

    def predict_proba(
        self, y_score: Any, *, sensitive_features: Any = None, features: Any = None
    ) -> Floats:
        """The adjusted probability of each class or finding in `classes_`.

        Pass `features` if the fit had them, and else `sensitive_features`.
        """
        check_is_fitted(self)
        check_aligned(y_score=y_score, sensitive_features=sensitive_features, features=features)
        scores, others = self.fitted_.columns.read(y_score)
        self.fitted_.scale.check(scores)
        return self.fitted_.columns.write(self._apply(scores, sensitive_features, features), others)

    def predict(
        self, y_score: Any, *, sensitive_features: Any = None, features: Any = None
    ) -> NDArray[Any]:
        """Each row's class, at `threshold_`."""
        return self.decide(
            self.predict_proba(y_score, sensitive_features=sensitive_features, features=features)
        )

    def decide(self, probabilities: Floats) -> NDArray[Any]:
        """The classes that `predict` gives for these probabilities."""
        check_is_fitted(self)
        return self.fitted_.columns.decide(probabilities, self.threshold_)

    @property
    def by_target_(self) -> dict[Any, Self]:
        fitted, target = self.fitted_, self.fitted_.columns.target
        if not target.findings:
            raise AttributeError("Only a repair of several findings has by_target_.")
        rules = ThresholdRules.parse(self.threshold, target).rules
        each, required = {}, read_requirement(self.require, fitted.parts, REQUIRED_RATES)
        for (name, part), rule in zip(fitted.parts.items(), rules, strict=True):
            if report := fitted.reports.get(name):
                alone = Fitted(
                    ScoreColumns(SingleLabel(np.arange(2)), 1), part.scale, fitted.needs,
                    _origin(rule, {None: part}), {None: part}, {None: report}, report.statements,
                )  # fmt: skip
                own = clone(self).set_params(threshold=rule, pos_label=None)
                if "require" in own.get_params():
                    own.set_params(require=required.get(name))
                each[name] = own._adopt(alone)
        return each

    def plot(self) -> "Figure":
        """The AUC and the sensitivity against the gap, along the path of strengths."""
        from fairreg.repair.figure import draw_paths

        check_is_fitted(self)
        frontiers = {name: report.frontier for name, report in self.fitted_.reports.items()}
        return draw_paths(frontiers, Constraint.named(self.constraints).title)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file that `fairreg.load` opens, without pickle."""
        save_postprocessor(self, path)

    def to_record(self) -> dict[str, Any]:
        """The fitted post-processor as plain data."""
        check_is_fitted(self)
        return dict(as_plain({"params": self.get_params(deep=False), **self.fitted_.to_record()}))

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        """The inverse of `to_record`."""
        return cls(**record["params"])._adopt(Fitted.from_record(record))

    def _fit(
        self,
        y_score: Any,
        y: Any,
        features: Any,
        incumbent: Any,
        out_of_fold: bool = False,
        folds: int | None = None,
        **who: Any,
    ) -> Floats:
        """With `folds`, return the cross-fitted probabilities."""
        self.check_params()
        self.check_incumbent(incumbent)
        needs = self.input_for(prefer_attributes=features is None)
        if (needs == "features") != (features is not None):
            mistake = "needs" if features is None else "takes no"
            raise InputError(f"{type(self).__name__} {mistake} features=.")
        data = RepairData(y_score, y, features, incumbent, self, **who)
        seed = int(check_random_state(self.random_state).randint(2**31))
        parts, reports, held_out = data.rare_parts(), {}, {}
        for labels in filterfalse(too_rare, data.labels):
            rows, coder = data.rows(labels, out_of_fold=out_of_fold, seed=seed)
            baseline = Baseline(rows, rows, rows.before)
            learnt = self._learn(rows) if (ranks := baseline.auc > 0.5) else Learnt(None)
            adjusted = self._adjust(learnt.state, self._as_new(rows))
            promise = rows.promise if ranks or rows.level_up else None
            part = FittedPart(rows.scale, rows.threshold, promise=promise)
            if learnt.state is not None:
                groups = GroupCoder.of(rows.sample.attributes) if needs == "attributes" else None
                threshold = self._threshold_after(rows, learnt, adjusted)
                part = FittedPart(rows.scale, threshold, learnt.state, groups, coder, rows.promise)
            if not rows.rule.is_given:
                part = replace(part, threshold=below_ties(part.threshold, adjusted))
            searched = self.has_path and ranks
            report = review.report(baseline, learnt, adjusted, part.threshold, searched)
            parts[labels.name], reports[labels.name] = part, report
            if folds is not None:
                unchanged = learnt.state is None
                held_out[labels] = adjusted if unchanged else self._cross_fit(rows, learnt, folds)
        parts = {labels.name: parts[labels.name] for labels in data.labels}
        origin = _origin(data.rules, parts)
        statements = review.overview(data, parts, reports)
        self._adopt(Fitted(data.columns, data.scale, needs, origin, parts, reports, statements))
        for doubt in self.doubts_:
            warnings.warn(doubt, FairregWarning, stacklevel=3)
        if folds is None:
            return np.empty(0)
        # A row that no fit has learnt from is held out of the whole fit too.
        crossed = np.empty_like(data.scores)
        if sum(map(len, held_out.values())) < crossed.size:
            crossed = self._apply(data.scores, who["sensitive_features"], data.features)
        for labels, probabilities in held_out.items():
            crossed[labels.rows, labels.column or 0] = probabilities
        return crossed if data.columns.target.findings else crossed[:, 0]

    def _threshold_after(self, rows: LabelledRows, learnt: Learnt, adjusted: Floats) -> float:
        """The post-processor's own threshold, or else the user's rule on the adjusted scores."""
        if learnt.threshold is not None:
            return float(learnt.threshold)
        # On raised scores, a rule would raise the threshold and take positive decisions away.
        if rows.rule.name == "fixed" or rows.level_up:
            return rows.threshold
        return rows.rule.choose(rows.truth, adjusted, rows.weights)

    def _cross_fit(self, rows: LabelledRows, learnt: Learnt, folds: int) -> Floats:
        def learn_again(kept: Codes, held: Codes) -> Floats:
            others = rows.take(kept)
            state = self._learn(others).state if others.has_both_classes else None
            return self._adjust(state, self._as_new(rows.take(held)))

        crossed, held_out = np.empty(len(rows)), learnt.held_out or learn_again
        for kept, held in splits.folds(rows.cells, rows.patients, folds, rows.seed):
            crossed[held] = held_out(kept, held)
        return crossed

    def _as_new(self, rows: LabelledRows) -> ScoredRows:
        """Without the labels, and without anything else that new rows will lack."""
        known = self.input_for(prefer_attributes=rows.features is None) == "attributes"
        return ScoredRows(
            rows.raw_scores, rows.scale, rows.attributes if known else None, rows.features
        )

    def _apply(self, scores: Floats, sensitive_features: Any, features: Any) -> Floats:
        """Each part's probabilities, from its column of scores."""
        fitted, n_rows = self.fitted_, len(scores)
        given = features if fitted.needs == "features" else sensitive_features
        if fitted.needs and given is None:
            argument = "features" if fitted.needs == "features" else "sensitive_features"
            raise InputError(f"This repair shifts scores by {argument}=. Pass them for these rows.")
        if fitted.needs == "attributes":
            given = encode_attributes(given, n_rows)
        if fitted.squashed:
            scores = fitted.scale.probabilities(scores).clip(0, 1)
        adjusted = []
        for part, column in zip(fitted.parts.values(), scores.T, strict=True):
            attributes = part.groups.encode(given) if part.groups else None
            matrix = part.features.encode(given, n_rows) if part.features else None
            rows = ScoredRows(part.scale.lifted(column), part.scale, attributes, matrix)
            adjusted.append(self._adjust(part.state, rows))
        return np.column_stack(adjusted)

    def _learn(self, rows: LabelledRows) -> Learnt:
        """`learn`, with its state as a file would give it back, so that saving changes nothing."""
        returned = self.learn(rows)
        learnt = returned if isinstance(returned, Learnt) else Learnt(returned)
        try:
            return replace(learnt, state=as_plain(learnt.state))
        except (TypeError, InputError) as error:
            raise PluginError(
                f"{type(self).__name__}.learn must return plain data, which can be saved without "
                f"pickle: numbers, text, arrays, lists and dicts. {error}"
            ) from error

    def _adjust(self, state: Any, rows: ScoredRows) -> Floats:
        if state is None:
            return rows.scale.probabilities(rows.raw_scores)
        adjusted = np.asarray(self.adjust(state, rows), dtype=np.float64)
        if adjusted.shape != (len(rows),) or not are_probabilities(adjusted):
            raise PluginError(
                f"{type(self).__name__}.adjust must return a probability for each of the "
                f"{len(rows)} rows, also for a group that learn did not see. It gave the shape "
                f"{adjusted.shape}, with values from {adjusted.min():.3g} to {adjusted.max():.3g}."
            )
        return adjusted

    def _adopt(self, fitted: Fitted) -> Self:
        reports, thresholds = fitted.reports, [part.threshold for part in fitted.parts.values()]
        self.fitted_, self.classes_ = fitted, fitted.columns.target.classes
        self.threshold_: Any = (
            np.array(thresholds) if fitted.columns.target.findings else thresholds[0]
        )
        self.threshold_origin_, self.needs_ = fitted.threshold_origin, fitted.needs
        self.changed_ = any(part.state is not None for part in fitted.parts.values())
        self.promise_ = fitted.promise
        self.within_noise_ = all(report.within_noise for report in reports.values())
        self.statements_, self.findings_ = fitted.statements, in_words(fitted.statements)
        self.doubts_ = in_words(each for each in fitted.statements if isinstance(each, Doubt))
        self.costs_: pd.DataFrame = under_targets({n: r.costs for n, r in reports.items()})
        self.frontier_: pd.DataFrame = under_targets({n: r.frontier for n, r in reports.items()})
        return self


def _origin(rule: ThresholdRule | ThresholdRules, parts: Mapping[Any, FittedPart]) -> str:
    """Under a promise, the threshold flags other rows than its rule asked for."""
    promises = {None if part.state is None else part.promise for part in parts.values()}
    origins = [ORIGINS[promise] for promise in ORIGINS if promise in promises]
    if promises - set(ORIGINS):
        levelled = "level_up" in promises and rule.name != "fixed"
        origins.append(
            rule.origin(ROWS) + levelled * ", before the repair added positive decisions"
        )
    return ", or ".join(origins)


def as_postprocessor(given: Any) -> Postprocessor:
    """An unfitted post-processor, from a registry name, an instance, or None for the default."""
    given = DEFAULT_POSTPROCESSOR if given is None else given
    made = registry.resolve("postprocessor", given) if isinstance(given, str) else type(given)
    if not (isinstance(made, type) and issubclass(made, Postprocessor)):
        raise InputError(
            f"{given!r} is no fairreg.Postprocessor. Give an instance of a subclass, or the "
            "registry name of one."
        )
    postprocessor: Postprocessor = made() if isinstance(given, str) else clone(given)
    return postprocessor
