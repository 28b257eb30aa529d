"""Repairs a candidate's held-out scores, which costs no training."""

import warnings
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator

from fairreg import registry
from fairreg.benchmark.execution import configured, fit_on
from fairreg.data.groups import Floats
from fairreg.data.targets import reaches
from fairreg.errors import FairregWarning
from fairreg.methods import protocol
from fairreg.methods.on_features import FeatureMatrix, has_features
from fairreg.search.candidates import REPAIR, SCORE_REPAIR
from fairreg.search.runs import Folds, Run


class Repairs:
    """Judges repairs on the folds of a search, and builds the one that is chosen."""

    def __init__(self, folds: Folds, constraints: str, *, use_attributes: bool) -> None:
        self.folds, self.bench, self.use_attributes = folds, folds.data, use_attributes
        self.shared = {
            "constraints": constraints,
            "threshold": self.bench.threshold,
            "pos_label": self.bench.pos_label,
            "random_state": folds.seed,
        }
        self._refitted: dict[int, Any] = {}

    def applies_to(self, run: Run) -> bool:
        """Whether the method's decisions are one threshold on scores that need no attributes."""
        estimator = run.method.estimator
        return (
            run.repair is None
            and run.method.attributes is None
            and not protocol.needs_of(estimator).attributes_at_predict
            and registry.name_of("debiaser", type(estimator)) != REPAIR
        )

    def of(self, run: Run, **limits: float | None) -> Run | None:
        """The candidate with its scores repaired out of fold, or None if they are left alone."""
        repair, rows = (
            registry.resolve("postprocessor", SCORE_REPAIR)(**self.shared, **limits),
            self.bench.rows,
        )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FairregWarning)  # The refit gives those that count.
            positive = repair.cross_fit(
                self._positive(run),
                rows.labels,
                sensitive_features=rows.attributes,
                features=self._features(run),
                patients=rows.patients,
                sample_weight=rows.weights,
                folds=len(self.folds),
            )
        if not repair.changed_:
            return None
        decisions = reaches(positive, repair.threshold_).astype(np.int64)
        scores = positive if self.bench.target.findings else np.c_[1 - positive, positive]
        return replace(run, mitigates=True, scores=scores, decisions=decisions, repair=limits)

    def refit(self, repaired: Run, base: Run) -> Any:
        """The method on all rows, inside a repair that is fitted on its held-out scores."""
        fitted, rows = self._refitted.get(id(base)), self.bench.rows
        return registry.create(
            REPAIR,
            estimator=self._unfitted(base) if fitted is None else FrozenEstimator(fitted),
            use_attributes=self.use_attributes,
            folds=len(self.folds),
            encoder=self.bench.encoder,
            verbose=self.folds.verbose,
            **self.shared,
            **(repaired.repair or {}),
        ).fit(
            rows.inputs,
            rows.labels,
            sensitive_features=rows.attributes,
            sample_weight=rows.weights,
            text=rows.text,
            patients=rows.patients,
            held_out_scores=self._positive(base),
        )

    def _positive(self, run: Run) -> Floats:
        return run.scores if self.bench.target.findings else run.scores[:, 1]

    def _unfitted(self, run: Run) -> Any:
        estimator = configured(self.bench, run.method, run.params, self.folds.seed)
        return protocol.offer(estimator, threshold=None, verbose=self.folds.verbose)

    def _features(self, run: Run) -> Any:
        if self.use_attributes:
            return None
        if has_features(self.bench.encoder, self.bench.rows.inputs):
            return self._shared_features
        # An encoder that learns from pixels has features only once it is trained.
        if id(run) not in self._refitted:
            self._refitted[id(run)] = fit_on(self._unfitted(run), run.method, self.bench.rows)
        return self._refitted[id(run)].input_features(self.bench.rows.inputs)

    @cached_property
    def _shared_features(self) -> Any:
        return FeatureMatrix.fit(self.bench.encoder, self.bench.rows.inputs, "auto")[1]
