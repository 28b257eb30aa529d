"""What every method must do."""

import contextlib
import functools
import pickle
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from fairreg import registry
from fairreg.encoders.base import make_encoder
from fairreg.errors import InputError
from fairreg.methods import adapters
from fairreg.methods.debiaser import Debiaser
from fairreg.methods.on_features import as_method
from fairreg.needs import MULTI_LABEL
from fairreg.testing.running import (
    N_ROWS,
    reloaded,
    require,
    require_close,
    run_checks,
    sample,
    sample_findings,
)


def check_debiaser(method: Any, *, skip: Iterable[str] = ()) -> None:
    """Check a method on small generated data.

    Parameters
    ----------
    method : estimator, its class or its registry name
        It gets images if its encoder takes them, so give a CLIP method a small CLIP encoder.
    skip : list of str
        Checks that cannot apply: ``cloning``, ``pickling``, ``saving``, ``sample_weights``,
        ``seed``, ``prediction``, ``no_attributes``, ``many_classes``, ``several_findings``,
        ``one_row_group``, ``uniform_batches``, ``finite_gradients`` or ``declarations``. A
        classifier that is no `Debiaser` gets ``cloning``, ``seed``, ``prediction``,
        ``several_findings`` and ``declarations``.
    """
    if isinstance(method, str):
        method = registry.create(method)
    estimator = method() if isinstance(method, type) else method
    require(adapters.declared_needs(estimator), f"{estimator!r} declares no needs")
    kind = "table"
    checks: Any = (cloning, seed, prediction, several_findings, declarations)
    if isinstance(estimator, Debiaser):
        if estimator.needs.clip or make_encoder(estimator.encoder).takes == "images":
            kind = "images"
        short = {"epochs": estimator.epochs or 3, "batch_size": 24, "precision": "float32"}
        estimator, checks = clone(estimator).set_params(**short), CHECKS
    run_checks(checks, _Subject(estimator, kind, *sample(kind)), skip)


@dataclass
class _Subject:
    """A method and its rows. It is fitted and asked as a study would."""

    estimator: Any
    kind: str
    X: Any
    y: Any
    S: Any
    weights: Any = None

    def __str__(self) -> str:
        return type(self.estimator).__name__

    def make(self, **params: Any) -> Any:
        return as_method(adapters.seed_all(clone(self.estimator).set_params(**params), 0))

    def fit(self, **params: Any) -> Any:
        metadata = {"sensitive_features": self.S, "sample_weight": self.weights}
        return adapters.call(self.make(**params), "fit", self.X, self.y, **metadata)

    @functools.cached_property
    def fitted(self) -> Any:
        return self.fit()

    def output(self, fitted: Any) -> Any:
        """A `Debiaser`'s probabilities, or another classifier's decisions."""
        if isinstance(fitted, Debiaser):
            return fitted.predict_proba(self.X)
        attributes = self.S if adapters.needs_of(self.estimator).attributes_at_predict else None
        return np.asarray(adapters.call(fitted, "predict", self.X, sensitive_features=attributes))

    def agrees(self, other: Any, complaint: str) -> None:
        require_close(self.output(other), self.output(self.fitted), complaint)

    def usable(self, fitted: Any) -> Any:
        """The `output`, if it has the right shape. Decisions must be mostly right, too."""
        found, truth = self.output(fitted), np.asarray(self.y)
        if isinstance(fitted, Debiaser):
            shape = (len(truth), len(fitted.classes_))
            require(found.shape == shape, f"predict_proba has shape {found.shape}")
            require(np.isfinite(found).all(), "predict_proba is not finite")
        else:
            require(found.shape == truth.shape, f"predict has shape {found.shape}")
            right = np.mean((found == truth)[~np.isnan(truth)])
            require(right > 0.7, "it does not learn labels that show plainly")
        return found

    def survives(self, epochs: int = 1, **rows: Any) -> None:
        """Fit a `Debiaser` briefly on other rows, and expect usable probabilities."""
        other = replace(self, **rows)
        other.usable(other.fit(epochs=epochs))


def cloning(subject: _Subject) -> None:
    twin, before = clone(subject.fitted), subject.make().get_params()
    require(repr(twin.get_params()) == repr(before), "fit changes a hyperparameter")
    require(not hasattr(twin, "model_"), "a clone is fitted already")


def pickling(subject: _Subject) -> None:
    subject.agrees(pickle.loads(pickle.dumps(subject.fitted)), "a pickled model predicts otherwise")


def saving(subject: _Subject) -> None:
    subject.agrees(
        reloaded(subject.fitted),
        "a loaded model predicts otherwise. Keep what prediction needs in parameters or buffers",
    )


def sample_weights(subject: _Subject) -> None:
    # Every row occurs with both labels, so only the weights say which one is right.
    rows, leans = np.tile(np.arange(N_ROWS), 2), []
    y = np.r_[subject.y, 1 - subject.y]
    twice = replace(subject, X=subject.X[rows], y=y, S=subject.S.iloc[rows])
    for weights in ([1, 0.01], [0.01, 1]):
        fitted = replace(twice, weights=np.repeat(weights, N_ROWS)).fit()
        leans.append(np.cov(subject.output(fitted)[:, 1], subject.y)[0, 1])
    require(leans[0] > leans[1] + 1e-7, "weights do not weigh. Use batch.mean or batch.weight")


def seed(subject: _Subject) -> None:
    complaint = "two fits with one random_state differ. Draw from torch or trainer.seed"
    subject.agrees(subject.fit(), complaint)


def prediction(subject: _Subject) -> None:
    together = subject.usable(subject.fitted)
    if isinstance(subject.fitted, Debiaser):  # Another classifier may draw its decisions.
        for rows in ([5], np.flatnonzero(subject.y == 1)[::-1]):
            apart = subject.fitted.predict_proba(subject.X[rows])
            complaint = "a row's prediction depends on its batch, or is random"
            require_close(apart, together[rows], complaint)


def no_attributes(subject: _Subject) -> None:
    """A method either says that it needs them, and refuses, or does without."""
    if not subject.estimator.needs.attributes:
        subject.survives(S=None)
        return
    with contextlib.suppress(InputError):
        subject.survives(S=None)
        require(False, "it needs attributes, and yet fits without them")


def many_classes(subject: _Subject) -> None:
    """Three named classes, and attributes that are sometimes missing."""
    X, y, S = sample(subject.kind, n_classes=3)
    missing = np.random.default_rng(0).random(S.shape) < 0.2
    subject.survives(X=X, y=np.array(["a", "b", "c"])[y], S=S.mask(missing))


def several_findings(subject: _Subject) -> None:
    """A method that declares them must follow each finding's own known labels."""
    needs = adapters.needs_of(subject.estimator)
    if MULTI_LABEL not in needs.targets:
        return
    X, y, S = sample_findings(subject.kind)
    subject = replace(subject, X=X, y=y, S=S)
    found = subject.usable(subject.fitted)
    if not isinstance(subject.fitted, Debiaser):
        return
    require(np.ptp(found.sum(axis=1)) > 1e-6, "the findings' probabilities add up as classes' do")
    saving(subject)
    if len(subject.fitted.history_) or not needs.clip:  # Zero-shot learns nothing.
        for guess in (0, 1):
            # Two like rows take turns as unknown, so that all counts stay the same.
            groups, fits = S.groupby(list(S), dropna=False).ngroup()[y["a"] == guess], []
            for row in groups.index[groups == groups.mode()[0]][:2]:
                hidden = y.assign(a=y["a"].mask(y.index == row))
                fits.append(subject.output(replace(subject, y=hidden).fit()))
            same = np.array_equal(*fits)
            require(not same, f"an unknown label counts as {guess}. Use batch.part_losses")


def one_row_group(subject: _Subject) -> None:
    subject.survives(S=["alone"] + ["many"] * (N_ROWS - 1))


def uniform_batches(subject: _Subject) -> None:
    """Batches of two often hold one group or one class; then all rows are of one group."""
    few = replace(subject, X=subject.X[:24], y=subject.y[:24], S=subject.S[:24])
    subject.usable(few.fit(epochs=1, batch_size=2))
    subject.survives(S=["same"] * N_ROWS)


def finite_gradients(subject: _Subject) -> None:
    """Duplicate rows put distances and variances at 0. The trainer stops at a NaN gradient."""
    subject.survives(epochs=2, X=subject.X[subject.y])


def declarations(subject: _Subject) -> None:
    """What a search would set must exist, and the ends of the strength's range must fit."""
    estimator, strength = subject.estimator, getattr(subject.estimator, "strength_range", None)
    named = {*getattr(estimator, "search_space", {})}
    named |= {strength.parameter} if strength else set()
    unknown = sorted(named - estimator.get_params().keys())
    require(not unknown, f"it declares settings that are no parameters: {unknown}")
    if strength:
        rises = 0 <= strength.low < strength.high
        require(rises, "its strength_range does not rise from 0 or more")
        for value in (0.0, strength.high):
            if isinstance(estimator, Debiaser):
                subject.usable(subject.fit(epochs=1, **{strength.parameter: value}))
            else:
                subject.fit(**{strength.parameter: value})


CHECKS = (
    cloning, pickling, saving, sample_weights, seed, prediction, no_attributes, many_classes,
    several_findings, one_row_group, uniform_batches, finite_gradients, declarations,
)  # fmt: skip
