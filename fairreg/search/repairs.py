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
from fairreg.data.targets import reaches
from fairreg.errors import FairregWarning
from fairreg.methods import adapters
from fairreg.methods.on_features import FeatureMatrix, has_features
from fairreg.methods.repair_classifier import RepairClassifier
from fairreg.repair.base import Postprocessor
from fairreg.repair.plugin import DEFAULT_POSTPROCESSOR
from fairreg.search.runs import Folds, Run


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


class Repairs:
    """Judges one post-processor on the folds of a search, and builds the repair that is chosen."""

    def __init__(
        self, folds: Folds, postprocessor: Postprocessor, constraints: str, use_attributes: bool
    ) -> None:
        self.folds, self.data, self.use_attributes = folds, folds.data, use_attributes
        self.name, self.constraints = name_of(postprocessor), constraints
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
        repair, rows = clone(unfitted), self.data.rows
        # The refit gives the warnings that count.
        with warnings.catch_warnings(action="ignore", category=FairregWarning):
            positive = repair.cross_fit(
                self._positive(run),
                rows.labels,
                sensitive_features=rows.attributes,
                features=self._features(run),
                patients=rows.patients,
                sample_weight=rows.weights,
                folds=self.folds.n_folds,
            )
        if not repair.changed_:
            return None
        decisions = reaches(positive, repair.threshold_).astype(np.int64)
        scores = positive if self.data.target.findings else np.c_[1 - positive, positive]
        repaired = Run(run.method, run.params, mitigates=True, base=run, repair_name=self.name)
        repaired.refit = partial(self._refit, unfitted, run)
        outputs, first = Outputs(scores, decisions), self.folds.splits[0].validation
        folds = run.held_out.predictions.sample.folds
        repaired.held_out = self.folds.measure(np.arange(len(rows)), outputs, folds)
        repaired.first_fold = self.folds.measure(first, outputs.take(first))
        return repaired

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
            threshold=self.data.threshold,
            pos_label=self.data.pos_label,
            random_state=self.folds.seed,
        )
        given = {"sensitive_features": rows.attributes, "held_out_scores": self._positive(base)}
        return adapters.fit(model, rows.inputs, rows, **given)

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
