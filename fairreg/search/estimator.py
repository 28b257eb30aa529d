"""`FairSearch`: the fairest model for an accuracy cost that the user chooses."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from fairreg import registry
from fairreg._utils.hyperparameters import Hyperparameters
from fairreg.benchmark import setup
from fairreg.benchmark.design import merge_copies
from fairreg.benchmark.entries import Entry, as_entries, as_methods, only_cuts_scores
from fairreg.benchmark.execution import configured, fit_on, without_threshold
from fairreg.benchmark.trials import StudyData
from fairreg.data.containers import check_aligned
from fairreg.data.groups import Codes, Floats, encode_attributes
from fairreg.data.inputs import as_inputs
from fairreg.data.requirements import read_requirement
from fairreg.data.rows import Rows, check_rows
from fairreg.data.targets import FEWEST_CASES, MultiLabel, SingleLabel, too_rare
from fairreg.data.thresholds import DEFAULT_RULE
from fairreg.encoders.base import Encoder
from fairreg.errors import InputError
from fairreg.methods import adapters, storage
from fairreg.methods.scoring import ClassifierMixin
from fairreg.methods.wrapping import inputs_for
from fairreg.metrics.constraints import CALIBRATION, CONSTRAINTS, Constraint
from fairreg.metrics.metric import Metric, get_metric, metric_name
from fairreg.repair.base import Postprocessor, as_postprocessor
from fairreg.repair.incumbent_decisions import read_incumbent
from fairreg.repair.plugin import DEFAULT_POSTPROCESSOR
from fairreg.repair.preparation import REQUIRED_RATES
from fairreg.report.statements import Text, in_words
from fairreg.report.statements.repairs import GaveNoCandidate, NeedsAttributes
from fairreg.report.statements.searches import LeftUncalibrated, ThresholdOrigin
from fairreg.search import candidates
from fairreg.search.exploration import Exploration
from fairreg.search.figure import draw_frontier
from fairreg.search.frontier import Choice, Goal, choose
from fairreg.search.promises import BeatIncumbent
from fairreg.search.repairs import Repairs, name_of, threshold_origin
from fairreg.search.runs import Folds, Run
from fairreg.stats.paired.performance import mean_gap, overall
from fairreg.training.fitting import draw_seed

LIMITS = {"budget": 1000, "folds": 100}


class FairSearch(ClassifierMixin, Hyperparameters):
    """Searches methods and their strengths on held-out folds, and refits the choice on all rows.

    By default, no group may find fewer cases than under the best model without mitigation.
    `require`, an ``incumbent=`` in `fit`, and ``constraints="calibration"`` each make a promise of
    their own in place of that. Only the first two go together.

    Parameters
    ----------
    max_auc_loss : float
        The AUC that may be given up, counted from the best model without mitigation.
    max_gap : float, optional
        Instead, take the best AUC among the candidates with at most this gap.
    metric : str or Metric
        The gap; it is averaged over the attributes.
    constraints : str, optional
        The gap by the name that `ScoreRepair` knows it by, such as ``"true_positive_rate_parity"``.
        With ``"calibration"``, the most accurate model is repaired so that a score means the same
        risk in every group.
    level_up : bool
        Let no group find fewer cases than under the best plain model. The price is false alarms.
        False keeps the operating point, and may trade one group's cases for another's.
    require : mapping or str, optional
        As for `ScoreRepair`, such as ``{"sensitivity": 0.9}``. The most accurate model is repaired
        so that every group reaches it.
    use_attributes : bool
        Let the repair shift by the attributes, which `predict` then needs.
    repair : bool
        Repair the best models as a last step. It needs two classes and a gap in decision rates.
    methods : list, optional
        Registry names or classifiers that give scores, to try in place of the default ones. A
        post-processor among them is added to `postprocessors`.
    postprocessors : list, optional
        Registry names or instances, to repair with in place of `ScoreRepair`. One that can only go
        by the attributes gets them, and `predict` needs them if it is chosen.
    budget : int
        The most settings to try, over all methods, besides the plain models and the repairs.
    folds : int
        Each setting is fitted this many times, on folds that keep patients whole.
    encoder, threshold, pos_label, verbose, random_state
        As for `Debiaser`. A threshold rule is applied to the held-out folds.
    settings : dict, optional
        Arguments for every candidate, such as ``{"views": 4}``.
    n_jobs : int, optional
        As for `compare`.

    Attributes
    ----------
    best_estimator_ : estimator
    threshold_ : float, ndarray or None
        As the held-out folds set it; for several findings, one for each.
    threshold_origin_ : str
        Where it came from.
    promise_ : str or None
        What the choice was held to: ``"level_up"``, ``"incumbent"`` or ``"require"``.
    frontier_ : DataFrame
        Each candidate's held-out AUC and gap, its gain with a simultaneous 95% interval, and
        whether it ``keeps_promise``.
    incumbent_ : dict or None
        The incumbent's gap, sensitivity and specificity on the same rows.
    dropped_ : DataFrame
        The candidates that ran on one fold only, and how they did there.
    within_noise_ : bool
        Whether the unmitigated gap was within sampling noise already.
    findings_ : list of str
        The outcome in plain words. `statements_` has the same as typed records.

    Notes
    -----
    **Order.** Every row gets a held-out prediction from each candidate.

    1. The plain models are ``erm``, unpenalised ``fair-probe`` and, on tables of up to 200 columns,
       ``boosting``. The best by AUC is the reference. It is repaired, and so is the second if it is
       close.
    2. ``fair-probe`` and ``reweight`` follow, unless trees lead so far that they have no budget to
       spend. The search raises a method's strength until its loss of AUC reaches the budget, and
       finds that point by interpolation (regula falsi). One whose first setting leaves 40% of the
       budget is also repaired with the rest.
    3. ``fcro`` and ``frp`` follow, unless the leader's gap is within 2.5 noise floors, or that of
       the levelled-up reference within 5. These rows could then not show a rival to be better.
    4. The leader is repaired too. Of the candidates that keep the promise, the smallest gap within
       the budget wins. A model that gives everyone one decision never wins.

    A setting runs on one fold first, and is dropped if it is far too strong or too weak. Every one
    of `methods` runs, but installing a plugin changes no search. A candidate has one threshold, at
    which the frontier is measured and the refitted model decides, so a method with a threshold of
    its own is refused. With `require` or calibration, the plain models and `methods` run at their
    given settings, and the one with the best AUC is repaired: choosing by false alarms would favour
    thresholds that are too high by chance. `max_auc_loss` and `budget` are then not used, and
    `max_gap` is refused.

    **Promises** are for the intersectional groups of five patients or more, by ``sample_weight``,
    and for each finding. Among more than two classes they are for `pos_label`, and without one
    nothing is promised.

    - A repair of the reference flags everyone whom the reference flags, on new patients too. It is
      chosen unless a rival's gap is smaller by two standard errors, and worth its false alarms.
    - Another model's promise is for each group's count on the held-out rows. Its threshold, unless
      you gave a number, is lowered until every group finds as many cases, plus one standard error.
      It may raise no more false alarms than the reference would, if one threshold brought every
      group with 20 cases up to the best-served one's sensitivity.
    - An incumbent sets the operating point in place of `threshold`: as many false alarms, or more
      if a group needs it. Costs are counted from the incumbent, but gains and the budget of AUC
      from the reference.

    **Noise.** The smallest of many noisy gaps looks better than it is. So gaps are measured once,
    on all the held-out rows, and each gain has a study's 95% interval, which holds for all
    candidates at once. It counts the variation between the folds' fits, so more `folds` can narrow
    it. A cross-fitted gap flatters a repair: among candidates within one standard error of a
    repaired leader, the smallest gap before the repair wins, unless the leader only adds to the
    reference's decisions. If the reference's gap is within noise, it is kept, unless a candidate's
    whole interval is a gain or it falls behind the incumbent.
    """

    __metadata_request__fit: ClassVar[dict[str, bool]] = {"sensitive_features": True}

    max_auc_loss: float = 0.02
    max_gap: float | None = None
    metric: str | Metric = "delta_ed"
    methods: Sequence[Any] | None = None
    budget: int = 16
    folds: int = 3
    encoder: str | Encoder = "auto"
    threshold: float | str | Mapping[Any, float | str] = DEFAULT_RULE
    pos_label: Any = None
    settings: Mapping[str, Any] | None = None
    n_jobs: int | None = None
    verbose: bool = True
    random_state: int | None = None
    constraints: str | None = None
    use_attributes: bool = False
    repair: bool = True
    postprocessors: Sequence[str | Postprocessor] | None = None
    level_up: bool = True
    require: Any = None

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
    ) -> Self:
        """Search and refit. The arguments are those of `Debiaser.fit`.

        `incumbent` holds the decisions of the model in use, on these rows, which it must not have
        been trained on. No group may then find fewer cases than under it, with no more false
        alarms in all. If no candidate can do both, cases come first.
        """
        check_aligned(
            X=X, y=y, sensitive_features=sensitive_features, sample_weight=sample_weight,
            text=text, patients=patients, incumbent=incumbent,
        )  # fmt: skip
        goal, settings = self._goal(), self.settings or {}
        plain = as_entries(candidates.unmitigated(), settings)
        named, postprocessors = self._named_methods(settings), self._postprocessors()
        methods = named if self.methods else as_entries(candidates.DEFAULT_METHODS, settings)
        candidates.check_comparable([*plain, *methods], postprocessors, self.threshold)
        X = inputs_for([self.encoder], X)
        rows = check_rows(X, y, sensitive_features, sample_weight, patients, text)
        findings = rows.classes.tolist() if rows.target.findings else []
        read_requirement(self.require, findings, REQUIRED_RATES)
        counted, in_use = np.flatnonzero(rows.weights), self._read_incumbent(incumbent, rows)
        rows = replace(rows.take(counted), remarks=rows.remarks)
        rows, copies, duplicates = merge_copies(rows)
        # Only methods that the user names may make "auto" mean CLIP. A study would merge the
        # classes other than `pos_label`, but `predict` must tell them apart.
        data, notes = setup.study_data(
            rows, named or plain, self.encoder, self.pos_label, self.threshold, merge_classes=False
        )
        methods, left_out = setup.runnable(methods, data) if methods else ([], [])
        _check_defined(goal, data)

        seed = draw_seed(self.random_state)
        folds = Folds(data, copies, goal.metric, self.folds, seed, self.n_jobs, self.verbose)
        if in_use is not None:
            folds.promise = BeatIncumbent(data, in_use[counted])
        repairs = self._repairs(folds, postprocessors, goal.metric_name)
        exploration = Exploration(folds, goal, repairs)
        choice = self._explore(exploration, plain, methods)
        self._refit(choice.run, folds)
        self.frontier_, self.within_noise_ = choice.frontier, choice.within_noise
        self.dropped_, self.statements_ = exploration.dropped_table(), choice.statements
        self._record_promise(folds, choice.run)
        if self.threshold_ is not None:
            threshold = None if np.ndim(self.threshold_) else self.threshold_
            self.statements_.append(ThresholdOrigin(threshold, self.threshold_origin_))
        if adapters.needs_of(self.best_estimator_).attributes_at_predict:
            self.statements_.append(NeedsAttributes())
        self.statements_ += choice.notes + left_out + notes + duplicates + folds.notes()
        if self._names_postprocessors:
            used = {run.repair_name for run in exploration.finished}
            self.statements_ += [GaveNoCandidate(r.name) for r in repairs if r.name not in used]
        self.findings_ = in_words(self.statements_)
        return self

    def _explore(
        self, exploration: Exploration, plain: list[Entry], methods: list[Entry]
    ) -> Choice:
        folds, settled = exploration.folds, None
        exploration.start(*plain)
        if self._aim:
            settled = exploration.repair_most_accurate(methods if self.methods else [])
            return choose(exploration.finished, exploration.goal, folds.promise, settled)
        # Among more than two classes, only a `pos_label` says what a case is.
        if self.level_up and folds.promise is None and folds.data.positive is not None:
            exploration.level_up()
        exploration.repair_plain()
        if self.methods:
            folds.expect(self.budget)
            exploration.follow(methods, self.budget, draws=True)
        else:
            exploration.follow_defaults(methods, self.budget, kin=plain[:2])
        return choose(exploration.finished, exploration.goal, folds.promise)

    def _record_promise(self, folds: Folds, chosen: Run) -> None:
        promise = folds.promise
        self.promise_ = "require" if self.require is not None else promise and promise.name
        self.incumbent_: dict[str, float] | None = None
        if isinstance(promise, BeatIncumbent):
            rates, gap = overall(promise.predictions), mean_gap(promise.predictions, folds.metric)
            self.incumbent_ = {"gap": gap} | {n: rates[n] for n in ("sensitivity", "specificity")}
        if self._aim and chosen.base:  # Only the repair knows what it has proven or calibrated.
            self.statements_ += self.best_estimator_.statements_
        elif self._aim:
            self.statements_.append(LeftUncalibrated(chosen.method.label))

    @property
    def _aim(self) -> str | None:
        """The argument, if any, that sets the repair an aim other than a gap."""
        if self.require is not None:
            return "require"
        return "constraints='calibration'" if self.constraints == CALIBRATION else None

    def _read_incumbent(self, incumbent: Any, rows: Rows) -> Codes | None:
        """Its decisions: 1 where it flags, for the positive class or for each finding."""
        if incumbent is None:
            return None
        if rows.target.shape[1] != 2:
            raise InputError(
                f"incumbent needs two classes, and y has {len(rows.classes)}. Merge the others, as "
                "in y == 'melanoma'."
            )
        if self.constraints == CALIBRATION:
            raise InputError(
                "constraints='calibration' cannot promise to beat an incumbent. Keep one."
            )
        flagged = read_incumbent(incumbent, rows.target, rows.y, self.pos_label)
        return flagged.reshape(rows.y.shape).astype(np.int64)

    def _goal(self) -> Goal:
        self._check_hyperparameters()
        if self._aim and self.max_gap is not None:
            raise InputError(f"{self._aim} leaves no strength for max_gap to limit. Keep one.")
        for name, least in {"max_auc_loss": 0, "max_gap": 0, "budget": 1, "folds": 2}.items():
            value = 0 if name == "max_gap" and self.max_gap is None else getattr(self, name)
            if not value >= least:
                raise InputError(f"{name} must be a number from {least}, not {value!r}.")
            if value > LIMITS.get(name, np.inf):
                raise InputError(f"{name}={value} is too large: the limit is {LIMITS[name]}.")
        metric, name = get_metric(self._metric), metric_name(self._metric)
        if metric.greater_is_better and self.max_gap is not None:
            raise InputError(
                f"max_gap bounds a gap, and {name} is better when larger. Leave it out."
            )
        return Goal(metric, name, self.max_auc_loss, self.max_gap)

    @property
    def _metric(self) -> str | Metric:
        if self.constraints in (None, CALIBRATION):
            return self.metric
        name = Constraint.named(str(self.constraints)).metric
        if metric_name(self.metric) not in (name, "delta_ed"):
            raise InputError(
                f"constraints={self.constraints!r} means metric={name!r}, and not "
                f"{metric_name(self.metric)!r}. Give one of the two."
            )
        return name

    def _named_methods(self, settings: Mapping[str, Any]) -> list[Entry]:
        named = candidates.split_named(self.methods)[0]
        return as_entries(named, settings) if named else []

    @property
    def _names_postprocessors(self) -> bool:
        return bool(self.postprocessors or candidates.split_named(self.methods)[1])

    def _postprocessors(self) -> list[Postprocessor]:
        """Those that are named, or else the default; and those among the methods."""
        if self.postprocessors and not self.repair:
            raise InputError("postprocessors names repairs, and repair=False. Leave out one.")
        default = [DEFAULT_POSTPROCESSOR] if self.repair else []
        listed = default if self.postprocessors is None else _as_list(self.postprocessors)
        each = map(as_postprocessor, [*listed, *candidates.split_named(self.methods)[1]])
        return list({name_of(made): made for made in each}.values())

    def _repairs(
        self, folds: Folds, postprocessors: list[Postprocessor], name: str
    ) -> list[Repairs]:
        data, gap = folds.data, name.replace("deodds", "delta_ed")
        parity = next((key for key, each in CONSTRAINTS.items() if each.metric == gap), None)
        if self._aim:
            parity = self.constraints or parity or "equalized_odds"
        has_cases = not all(map(too_rare, data.target.parts(data.y)))
        if postprocessors and parity and data.binary and has_cases:
            each = (self._with_promise(p, parity) for p in postprocessors)
            return [Repairs(folds, *made, parity, bool(self.use_attributes)) for made in each]
        if self._aim:
            raise InputError(
                f"{self._aim} is met by the repair, which needs repair=True and two classes, or "
                f"findings with at least {FEWEST_CASES} cases."
            )
        if self._names_postprocessors:
            raise InputError(
                "A post-processor in a search needs two classes and a gap in decision rates, such "
                "as delta_ed. Leave it out, or use it in a RepairClassifier."
            )
        if self.use_attributes:
            raise InputError(
                "use_attributes is for the repair, which needs repair=True, two classes and a gap "
                "in decision rates, such as delta_ed."
            )
        return []

    def _with_promise(self, given: Postprocessor, parity: str) -> tuple[Postprocessor, str]:
        """A copy that makes the search's promise if it can, and its name as the user gave it."""
        made, params = clone(given), given.get_params()
        needed = "constraints" if self.require is None else "require"
        if self._aim and needed not in params:
            raise InputError(f"{name_of(given)} cannot meet {self._aim}. Leave out one of the two.")
        if params.get("require") is not None and repr(params["require"]) != repr(self.require):
            raise InputError(
                f"require is set for {name_of(given)}, but FairSearch holds all candidates to one "
                "promise. Pass it as FairSearch(require=...) instead."
            )
        adapters.offer(made, require=self.require, constraints=parity)
        if not self.level_up:
            adapters.offer(made, level_up=False)
        made.check_params()
        return made, name_of(given)

    def _refit(self, run: Run, folds: Folds) -> None:
        data, self._trained_with = folds.data, run.method.attributes
        origin = threshold_origin(folds, by_rule=run.by_rule)
        if run.refit:
            best = run.refit()
            if folds.promise or self._aim:
                origin = best.threshold_origin_
        else:
            best = configured(data, run.method, run.params, folds.seed)
            adapters.offer(best, verbose=self.verbose)
            if run.threshold is not None:
                # Scores on training rows are too sure of themselves to set a threshold.
                without_threshold(best)
            fit_on(best, run.method, data.rows)
            if run.threshold is not None and only_cuts_scores(best):
                best.set_threshold(run.threshold, origin)
        self.best_estimator_, self.threshold_origin_ = best, origin
        decides = run.base or run.method.decides_itself
        self.threshold_: Any = getattr(best, "threshold_", None) if decides else run.threshold

    @property
    def _best(self) -> Any:
        check_is_fitted(self)
        return self.best_estimator_

    @property
    def classes_(self) -> NDArray[Any]:
        return np.asarray(self._best.classes_)

    @property
    def n_features_in_(self) -> int:
        return int(self._best.n_features_in_)

    @property
    def feature_names_in_(self) -> NDArray[Any]:
        return np.asarray(self._best.feature_names_in_)

    def _predicts_with_attributes(self) -> bool:
        """Whether the model that it chooses may need the attributes to predict."""
        try:
            methods, postprocessors = self._named_methods({}), self._postprocessors()
        except InputError:  # A loaded search has only the names of unregistered candidates.
            return hasattr(self, "_best") and adapters.needs_of(self._best).attributes_at_predict
        inputs = [each.input_for(bool(self.use_attributes)) for each in postprocessors]
        return "attributes" in inputs or any(m.needs.attributes_at_predict for m in methods)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.classifier_tags.multi_label = True
        return tags

    def predict_proba(self, X: Any, *, sensitive_features: Any = None) -> Floats:
        """As `Debiaser.predict_proba`. Only a method that declares so needs the attributes."""
        return adapters.probabilities(self._best, X, self._attributes(X, sensitive_features))

    def predict(self, X: Any, *, sensitive_features: Any = None) -> NDArray[Any]:
        """As `Debiaser.predict`, at the threshold from the held-out folds."""
        best, attributes = self._best, self._attributes(X, sensitive_features)
        if self.threshold_ is None or "threshold" in best.get_params(deep=False):
            return np.asarray(adapters.call(best, "predict", X, sensitive_features=attributes))
        scores = adapters.probabilities(best, X, attributes)
        target = (MultiLabel if np.ndim(self.threshold_) else SingleLabel)(self.classes_)
        positive = target.positive(self.pos_label)
        return target.decode(target.decide(scores, positive, self.threshold_))

    def _attributes(self, X: Any, sensitive_features: Any) -> Any:
        """The attributes in the form that the chosen method was fitted with."""
        if not adapters.needs_of(self._best).attributes_at_predict:
            return None
        if sensitive_features is None:
            raise InputError("The chosen method needs sensitive_features= to predict.")
        check_aligned(X=X, sensitive_features=sensitive_features)
        given = encode_attributes(sensitive_features, len(as_inputs(X, keep_items=True))).to_frame()
        return given[list(self._trained_with or given)]

    def embed(self, X: Any) -> NDArray[np.float32]:
        """As `Debiaser.embed`."""
        if not hasattr(self._best, "embed"):
            raise InputError("The chosen method has no representation of its own to give.")
        return np.asarray(self._best.embed(X))

    def plot(self) -> Figure:
        """Each candidate's held-out AUC, missed cases and false alarms against its gap."""
        check_is_fitted(self)
        return draw_frontier(self.frontier_, metric_name(self._metric), self.incumbent_)

    def save(self, path: str | os.PathLike[str], *, embed_backbone: bool = False) -> None:
        """As `Debiaser.save`; the frontier and the findings are kept too."""
        storage.save(self._best, path, embed_backbone=embed_backbone, search=self.to_record())

    def to_record(self) -> dict[str, Any]:
        """The search as plain data. Instances among its arguments are kept by name."""
        params = self.get_params(deep=False) | {"metric": metric_name(self.metric)}
        if self.methods is not None:
            params["methods"] = [_stored_name(m.estimator) for m in as_methods(self.methods)]
        if self.postprocessors is not None:
            params["postprocessors"] = list(map(_stored_name, _as_list(self.postprocessors)))
        if not isinstance(self.encoder, str):
            del params["encoder"]
        return {
            "params": params,
            "frontier": self.frontier_.to_dict("list"),
            "dropped": self.dropped_.to_dict("list"),
            "threshold_origin": self.threshold_origin_,
            "within_noise": self.within_noise_,
            "findings": self.findings_,
            "promise": self.promise_,
            "incumbent": self.incumbent_,
        }

    @classmethod
    def from_record(cls, record: Mapping[str, Any], best: Any) -> Self:
        """The inverse of `to_record`, around the loaded model."""
        search = cls(**{"encoder": best.encoder, **record["params"]})
        search.best_estimator_, search.frontier_ = best, pd.DataFrame(record["frontier"])
        search.threshold_, search.dropped_ = best.threshold_, pd.DataFrame(record["dropped"])
        search.within_noise_, search.findings_ = record["within_noise"], record["findings"]
        search.threshold_origin_, search._trained_with = record["threshold_origin"], None
        search.promise_, search.incumbent_ = record.get("promise"), record.get("incumbent")
        search.statements_ = list(map(Text, search.findings_))
        return search


def _as_list(given: Any) -> list[Any]:
    return [given] if isinstance(given, str | Postprocessor) else list(given)


def _stored_name(given: Any) -> str:
    if isinstance(given, str):
        return given
    kind: registry.Kind = "postprocessor" if isinstance(given, Postprocessor) else "debiaser"
    return registry.name_of(kind, type(given)) or type(given).__name__


def _check_defined(goal: Goal, data: StudyData) -> None:
    """Refuse a gap that these rows leave undefined, whatever the model."""
    scores = np.random.default_rng(0).dirichlet(np.ones(data.target.n_outputs), len(data.rows))
    guesses = data.predictions(np.arange(len(scores)), data.decided(scores, None))
    if np.isnan(mean_gap(guesses, goal.metric)):
        raise InputError(
            f"{goal.metric_name} is undefined on these rows, where too few groups have the classes "
            "that it needs. Merge groups, or choose another metric."
        )
