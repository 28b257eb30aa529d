"""`SiteAdapter`: a fitted model, corrected for another hospital by a few of its labelled cases."""

import copy
import os
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import field
from typing import Any, ClassVar, Self

import msgspec
import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from fairreg._utils.hyperparameters import Hyperparameters
from fairreg.auditing.classifiers import name_of
from fairreg.data.containers import check_aligned
from fairreg.data.disclosure import hide_rare
from fairreg.data.groups import Floats
from fairreg.data.targets import KINDS, Target
from fairreg.deployment import local_rows, models, shift
from fairreg.deployment.adaptation import FEWEST_PATIENTS, Adaptation, DecisionPolicy, ScoredSite
from fairreg.deployment.audit import AdaptationAudit, audit_adaptation, steps_taken, too_few
from fairreg.errors import FairregWarning, InputError
from fairreg.methods import adapters, storage
from fairreg.methods.scoring import ClassifierMixin
from fairreg.needs import BOTH_TARGETS, Needs
from fairreg.report.page import render_page
from fairreg.report.statements import Statement, Text, adaptation as says, in_words
from fairreg.report.tables import Destination
from fairreg.stats.shift import FeatureSummary
from fairreg.training.fitting import draw_seed
from fairreg.training.operating_point import MOST_PROBABLE
from fairreg.training.reuse import reading_once
from fairreg.training.summary import summarise

_OF_THE_MODEL = ("encoder", "embed", "task_", "n_features_in_", "feature_names_in_")


class _State(msgspec.Struct, frozen=True):
    """All that is learnt and kept. It holds no patient's row."""

    target_kind: str
    positive: int | None
    adaptation: Adaptation
    threshold_rule: Any
    threshold_origin: str
    changed: bool
    feature_summary: FeatureSummary | None
    findings: list[str]


class SiteAdapter(ClassifierMixin, Hyperparameters):
    """Adapts a fitted model to another hospital, from 50 to 500 of its labelled cases.

    It learns a correction from the model's frozen features, recalibrates the scores, and sets the
    threshold on held-out rows. What it cannot beat, it keeps. It needs no training row.

    Parameters
    ----------
    model : estimator
        A fitted or loaded fairreg model. It is not changed, and ``clone`` keeps it fitted.
    threshold : float, str or mapping, optional
        As for `Debiaser`. By default, the rule that the model's own threshold was set by.
    pos_label : optional
        The positive class, if the model names none.
    folds : int
        For judging the adaptation on patients that it was not fitted on.
    random_state : int, optional
        The seed of those folds and of the audit. The adapted model does not depend on it.

    Attributes
    ----------
    classes_, threshold_, threshold_origin_
        As for `Debiaser`.
    threshold_rule_ : float, str, list or None
        The rule that was followed, as ``threshold`` takes it.
    changed_ : bool
        Whether any score or threshold differs from the model's.
    findings_ : list of str
        The outcome in plain words. `statements_` has the same as typed records.
    audit_ : PairedAudit or None
        Before against after, on held-out patients. None with too few cases, and after `load`,
        since a file holds no patient's row.
    feature_summary_ : FeatureSummary or None
        Averages of the site's features, for `check_shift`.

    Notes
    -----
    Each step is taken only if the labelled rows support it:

    1. The correction is a ridge logistic regression on the model's ``input_features``, on top of
       its recalibrated logit. Its log Bayes factor against recalibration alone must exceed 2 if
       `check_shift` finds no shift, -1 if it finds one, and 0 if it cannot tell. A classifier that
       fairreg did not train has no features to read, and gets none.
    2. A slope and an intercept recalibrate the logit, if there is a correction or a
       likelihood-ratio test rejects the model's own risks at 5%.
    3. The threshold is set again, on scores that leave out each row's own patient, if the scores
       changed, you gave a rule, or the model's threshold misses its rule here. A number is kept,
       and then applies to the new risks. A threshold that was set by ``require`` or ``incumbent``
       follows no rule, so such a model needs `threshold`. So does a search's ``best_estimator_``,
       but not the search itself.

    With fewer than 30 patients, or fewer than 5 with the finding or without, `fit` warns and keeps
    the model as it is. Each of several findings is adapted by itself, matched by name; one that the
    site has too few of, or did not label, stays as it is.

    `audit_` tends to understate the change in AUC, most of all on 50 patients, since each fold
    learns from fewer rows and has a scale of its own.

    A saved adapter holds the model, a weight for each feature, the site's feature means and
    `findings_`. A feature in which fewer than five patients differ from the rest gets no weight,
    and their values do not count in its mean. As with any model of few rows, someone who already
    has a patient's features may infer from the weights that the patient was among them, and the
    label.
    """

    __metadata_request__fit: ClassVar[dict[str, bool]] = {"sensitive_features": True}
    stored_as: ClassVar[str] = storage.ADAPTER

    model: Any = field(kw_only=False)
    threshold: Any = None
    pos_label: Any = None
    folds: int = 5
    random_state: int | None = 0

    def fit(self, X: Any, y: Any, *, sensitive_features: Any = None, patients: Any = None) -> Self:
        """Learn from the site's labelled rows. The arguments are as for `Debiaser.fit`."""
        self._check_hyperparameters()
        if not 2 <= self.folds <= FEWEST_PATIENTS:
            raise InputError(f"folds must be from 2 to {FEWEST_PATIENTS}, not {self.folds}.")
        models.check_model(self.model)
        model = copy.copy(next(models.layers(self.model)))  # The user may fit theirs again.
        rows = local_rows.check_rows(model, X, y, sensitive_features, patients)
        policy = local_rows.decision_policy(model, rows.target, self.threshold, self.pos_label)
        with reading_once():
            given = rows.inputs if _ours(model) else X
            scores = adapters.probabilities(model, given, sensitive_features)
            local_rows.check_decisions(model, X, sensitive_features, rows.target, scores)
            features = models.features_of(model, rows.inputs)
            whole = models.features_of(model, rows.inputs, projected=False)
            shifted = shift.measure(model, rows.inputs, rows.patients).shifted
        site = ScoredSite(rows.target, rows.y, scores, features, rows.patients, shifted)
        columns = site.learnable(policy.positive)
        fitted = Adaptation.fit(site, policy, columns)

        steps = steps_taken(site, policy, fitted)
        changed = set(steps.values()) != {says.Step.UNCHANGED}
        origins = _origins(model, policy, steps)
        statements = [*too_few(site, policy), *map(Text, rows.remarks)]
        for doubt in in_words(statements):
            warnings.warn(doubt, FairregWarning, stacklevel=2)
        audit, summary = None, None
        if columns:
            limits = [*statements, *(_limits(model, site, policy, columns) if changed else ())]
            audit = audit_adaptation(
                rows, site, policy, steps, origins=origins, limits=limits, target_name=name_of(y),
                folds=self.folds, seed=draw_seed(self.random_state),
            )  # fmt: skip
            statements = audit.statements()
            summary = summarise(torch.from_numpy(hide_rare(whole, rows.patients)), rows.patients)
        state = _State(
            rows.target.kind, policy.positive, fitted, policy.rules and policy.rules.written,
            origins[1], changed, summary, in_words(statements),
        )  # fmt: skip
        return self._adopt(model, state, statements, audit)

    def predict_proba(self, X: Any, *, sensitive_features: Any = None) -> Floats:
        """The adapted probability of each class or finding in `classes_`.

        Only a model that needs the attributes itself needs them here.
        """
        check_is_fitted(self)
        check_aligned(X=X, sensitive_features=sensitive_features)
        X = models.read_inputs(self.base_, X) if _ours(self.base_) else X
        uses_features = self._state.adaptation.uses_features
        with reading_once():
            scores = adapters.probabilities(self.base_, X, sensitive_features)
            features = models.features_of(self.base_, X) if uses_features else None
        return self._correct(scores, features)

    def _correct(self, scores: Floats, features: Any) -> Floats:
        return self._state.adaptation.probabilities(self._target, scores, features)

    def predict(self, X: Any, *, sensitive_features: Any = None) -> NDArray[Any]:
        """Each row's class or findings, at `threshold_`. Without one, the most probable."""
        return self.decide(self.predict_proba(X, sensitive_features=sensitive_features))

    def decide(self, probabilities: Floats) -> NDArray[Any]:
        """The classes that `predict` gives for these probabilities."""
        target = self._target
        return target.decode(target.decide(probabilities, self._state.positive, self.threshold_))

    def input_features(self, X: Any) -> NDArray[np.float32]:
        """As `Debiaser.input_features`. A repair estimates the attributes from them."""
        return models.features_of(self.base_, X)

    def to_html(self, path: Destination | None = None) -> str:
        """Return the report, and write it to any `path`. Without `audit_`, it has only words."""
        check_is_fitted(self)
        if self.audit_ is None:
            return render_page(AdaptationAudit.title, self.findings_, [], path)
        return self.audit_.to_html(path)

    def save(self, path: str | os.PathLike[str], *, embed_backbone: bool = False) -> None:
        """As `Debiaser.save`. The one file holds the model and its adaptation."""
        check_is_fitted(self)
        storage.save(self, path, embed_backbone=embed_backbone)

    def to_record(self) -> dict[str, Any]:
        """What a model file holds besides the model."""
        return dict(msgspec.to_builtins(self._state))

    def restore(self, record: Mapping[str, Any], model: Any) -> Self:
        """The inverse of `to_record`, around the loaded model."""
        state = msgspec.convert(record, _State, str_keys=True)
        return self._adopt(model, state, list(map(Text, state.findings)), None)

    def _adopt(
        self, model: Any, state: _State, statements: list[Statement], audit: AdaptationAudit | None
    ) -> Self:
        self.base_, self._state, self.classes_ = model, state, np.asarray(model.classes_)
        self.threshold_ = state.adaptation.threshold(self._target)
        self.threshold_origin_, self.changed_ = state.threshold_origin, state.changed
        self.statements_, self.findings_, self.audit_ = statements, state.findings, audit
        self.threshold_rule_, self.feature_summary_ = state.threshold_rule, state.feature_summary
        return self

    @property
    def _target(self) -> Target:
        return KINDS[self._state.target_kind](self.classes_)

    @property
    def estimator_(self) -> Any:
        """The model that is saved. Of a `FairSearch`, it is the one that was chosen."""
        return getattr(self.base_, "best_estimator_", self.base_)

    @property
    def positive_label(self) -> Any:
        """`pos_label`, or else the model's."""
        return models.positive_label(self.model) if self.pos_label is None else self.pos_label

    @property
    def needs(self) -> Needs:
        own = adapters.needs_of(getattr(self.model, "best_estimator_", self.model))
        at_predict = own.attributes_at_predict
        return Needs(attributes=at_predict, attributes_at_predict=at_predict, targets=BOTH_TARGETS)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Its own parameters. The model is fitted, so its parameters are not to be set."""
        return dict(super().get_params(deep=False))

    def __sklearn_clone__(self) -> Self:
        unfitted = copy.copy(self)
        unfitted.model = None
        cloned: Self = super(SiteAdapter, unfitted).__sklearn_clone__()
        cloned.model = self.model
        return cloned

    def __getattr__(self, name: str) -> Any:
        if name in _OF_THE_MODEL:
            return getattr(self.estimator_, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")


def _ours(model: Any) -> bool:
    """Whether the model takes inputs that are already read. Any other gets them as given."""
    return adapters.encodes_inputs(models.innermost(model))


def _origins(model: Any, policy: DecisionPolicy, steps: dict[Any, says.Step]) -> tuple[str, str]:
    """Where the model's threshold came from, and where the adapted one does."""
    unnamed = MOST_PROBABLE if policy.threshold is None else "that of the model"
    before, rules = getattr(model, "threshold_origin_", unnamed), policy.rules
    kept = [step is says.Step.UNCHANGED for step in steps.values()]
    if rules is None or all(kept) or (rules.name == "fixed" and not policy.given):
        return before, before
    after = rules.origin("the site's held-out rows")
    return before, f"{after}, or kept from the model" if any(kept) else after


def _limits(
    model: Any, site: ScoredSite, policy: DecisionPolicy, columns: list[int]
) -> Iterator[Statement]:
    """What a user must know before relying on the adapted model."""
    one_question = policy.positive is not None and not site.target.findings
    yield says.AssumesTypicalRows(np.mean(site.y == policy.positive) if one_question else None)
    if policy.rules and policy.positive is not None:
        for rule, part in zip(policy.rules.rules, site.target.parts(site.y), strict=True):
            n_cases = site.n_patients(part.rows[part.y == policy.positive])
            if part.column in (None, *columns) and (doubt := rule.doubt(n_cases, "Label more.")):
                yield Text(doubt).about(part.name)
    if not site.features.size:
        yield says.NoFeatures()
    if any(hasattr(layer, "repair_") for layer in models.layers(model)):
        yield says.RepairStaysHome()
