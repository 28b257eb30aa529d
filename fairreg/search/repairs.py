"""Repairs a candidate's held-out scores, which costs no training."""

import warnings
from functools import cached_property, partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from fairreg import registry
from fairreg.benchmark.execution import configured, fit_on
from fairreg.benchmark.trials import Outputs
from fairreg.data.targets import Threshold, reaches
from fairreg.data.thresholds import AUTO, ThresholdRule, ThresholdRules
from fairreg.errors import FairregWarning
from fairreg.methods import adapters
from fairreg.methods.on_features import FeatureMatrix, has_features
from fairreg.methods.repair_classifier import RepairClassifier
from fairreg.repair.base import Postprocessor
from fairreg.repair.plugin import DEFAULT_POSTPROCESSOR
from fairreg.search.promises import BeatIncumbent, LevelUp
from fairreg.search.runs import Folds, Run

HELD_OUT = "the held-out rows"


def can_be_repaired(run: Run) -> bool:
    """Whether the method's decisions are one threshold on scores that need no attributes."""
    return (
        run.base is None
        and run.method.attributes is None
        and not run.method.needs.attributes_at_predict
        and not isinstance(run.method.estimator, RepairClassifier)
    )


def name_of(postprocessor: Postprocessor) -> str:
    """What a search's tables call it. One with parameters of its own is spelt out."""
    name = registry.name_of("postprocessor", type(postprocessor))
    if name is None or not repr(postprocessor).endswith("()"):
        return repr(postprocessor)
    return "repair" if name == DEFAULT_POSTPROCESSOR else name


def threshold_origin(folds: Folds, *, by_rule: bool) -> str:
    """Where a candidate's threshold came from, as a phrase that follows "the threshold was"."""
    if by_rule or folds.promise is None:
        return ThresholdRules.parse(folds.data.threshold, folds.data.target).origin(HELD_OUT)
    return folds.promise.origin


class Repairs:
    """Judges one post-processor on the folds of a search, and builds the repair that is chosen."""

    def __init__(
        self,
        folds: Folds,
        postprocessor: Postprocessor,
        name: str,
        constraints: str,
        use_attributes: bool,
    ) -> None:
        self.folds, self.data, self.use_attributes = folds, folds.data, use_attributes
        self.name, self.constraints = name, constraints
        self.postprocessor: Postprocessor = clone(postprocessor).set_params(
            threshold=self.data.threshold, pos_label=self.data.pos_label, random_state=folds.seed
        )
        self._tried: set[tuple[Run, str]] = set()
        self._refitted: dict[Run, Any] = {}

    def of(self, run: Run, *, max_auc_loss: float, max_gap: float | None) -> Run | None:
        """The candidate with its scores repaired out of fold.

        None if they are left alone, or if these limits make no post-processor that is new to it.
        """
        unfitted = self.postprocessor.with_limits(self.constraints, max_auc_loss, max_gap)
        if (attempt := (run, repr(unfitted.get_params()))) in self._tried:
            return None
        self._tried.add(attempt)
        promise = self.folds.promise
        if isinstance(promise, LevelUp):  # It adds to exactly the decisions that were judged.
            source = threshold_origin(self.folds, by_rule=run.by_rule)
            unfitted.set_params(
                threshold=self._fixed(run.threshold, f"{source}, before the repair")
            )
        repaired, repair = self._cross_fit(run, unfitted)
        if promise and repaired and not repaired.keeps_promise and repair.promise_ is None:
            # A post-processor that promises nothing gets a threshold as a method does.
            threshold = promise.threshold(repaired.scores, repair.threshold_)
            moved = clone(unfitted).set_params(threshold=self._fixed(threshold, promise.origin))
            return self._cross_fit(run, moved)[0]
        return repaired

    def _cross_fit(self, run: Run, unfitted: Postprocessor) -> tuple[Run | None, Postprocessor]:
        repair, rows, promise = clone(unfitted), self.data.rows, self.folds.promise
        given = {"sensitive_features": rows.attributes, "features": self._features(run)}
        # The refit gives the warnings that count.
        with warnings.catch_warnings(action="ignore", category=FairregWarning):
            positive = repair.cross_fit(
                self._positive(run),
                rows.labels,
                **given,
                patients=rows.patients,
                sample_weight=rows.weights,
                incumbent=self._incumbent,
                folds=self.folds.n_folds,
            )
            if not repair.changed_:
                return None, repair
        decisions = reaches(positive, repair.threshold_).astype(np.int64)
        scores = positive if self.data.target.findings else np.c_[1 - positive, positive]
        repaired = Run(run.method, run.params, mitigates=True, base=run, repair_name=self.name)
        repaired.refit = partial(self._refit, unfitted, run)
        outputs, first = Outputs(scores, decisions), self.folds.splits[0].validation
        folds = run.held_out.predictions.sample.folds
        repaired.held_out = self.folds.measure(np.arange(len(rows)), outputs, folds)
        repaired.first_fold = self.folds.measure(first, outputs.take(first))
        repaired.scores, repaired.decisions = outputs
        repaired.only_adds = run.only_adds and repair.promise_ == "level_up"
        if promise and repair.promise_ == "incumbent":
            # Like a method's threshold, it keeps the promise on the rows that set it.
            with warnings.catch_warnings(action="ignore", category=FairregWarning):
                decided = repair.predict(self._positive(run), **given)
            decisions = self.data.target.encode(decided, "predict's result")
        if promise:
            repaired.verdict = promise.verdict(decisions)
        return repaired, repair

    def _fixed(self, threshold: Threshold, source: str) -> Any:
        """Thresholds as a post-processor takes them, with where they came from."""
        rules = [ThresholdRule("fixed", float(t), source) for t in np.ravel(np.asarray(threshold))]
        return rules if self.data.target.findings else rules[0]

    @cached_property
    def _incumbent(self) -> Any:
        promise = self.folds.promise
        if isinstance(promise, BeatIncumbent) and self.postprocessor.takes_incumbent:
            return self.data.target.decode(promise.decisions)
        return None

    def _refit(self, repair: Postprocessor, base: Run) -> Any:
        """The method on all rows, inside a repair that is fitted on its held-out scores."""
        fitted, rows = self._refitted.get(base), self.data.rows
        model = RepairClassifier(
            estimator=self._unfitted(base) if fitted is None else FrozenEstimator(fitted),
            postprocessor=repair,
            use_attributes=self.use_attributes,
            folds=self.folds.n_folds,
            encoder=self.data.encoder,
            verbose=self.folds.verbose,
            threshold=AUTO if self.folds.promise else self.data.threshold,
            pos_label=self.data.pos_label,
            random_state=self.folds.seed,
        )
        given = {"sensitive_features": rows.attributes, "held_out_scores": self._positive(base)}
        return adapters.fit(model, rows.inputs, rows, **given, incumbent=self._incumbent)

    def _positive(self, run: Run) -> Any:
        return run.scores if self.data.target.findings else run.scores[:, 1]

    def _unfitted(self, run: Run) -> Any:
        estimator = configured(self.data, run.method, run.params, self.folds.seed)
        return adapters.offer(estimator, threshold=None, verbose=self.folds.verbose)

    def _features(self, run: Run) -> Any:
        if self.postprocessor.input_for(self.use_attributes) != "features":
            return None
        if has_features(self.data.encoder, self.data.rows.inputs):
            return self._shared_features
        # An encoder that learns from pixels has features only once it is trained.
        if run not in self._refitted:
            self._refitted[run] = fit_on(self._unfitted(run), run.method, self.data.rows)
        return self._refitted[run].input_features(self.data.rows.inputs)

    @cached_property
    def _shared_features(self) -> Any:
        return FeatureMatrix.fit(self.data.encoder, self.data.rows.inputs, "auto")[1]
