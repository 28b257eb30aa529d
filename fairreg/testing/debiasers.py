"""What every method must do."""

import contextlib
import copy
import functools
import pickle
from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.base import clone

from fairreg import registry
from fairreg.data.groups import Floats
from fairreg.encoders.base import make_encoder
from fairreg.errors import InputError
from fairreg.methods.debiaser import Debiaser
from fairreg.methods.protocol import declared_needs
from fairreg.needs import MULTI_LABEL
from fairreg.testing import classifiers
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
    require(declared_needs(estimator), f"{estimator!r} declares no needs")
    if isinstance(estimator, Debiaser):
        run_checks((*CHECKS, declarations), _Subject(estimator), skip)
    else:
        run_checks((*classifiers.CHECKS, declarations), classifiers.Subject(estimator), skip)


class _Subject:
    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator
        images = estimator.needs.clip or make_encoder(estimator.encoder).takes == "images"
        self.kind = "images" if images else "table"
        self.X, self.y, self.S = sample(self.kind)

    def __str__(self) -> str:
        return type(self.estimator).__name__

    def make(self, **params: Any) -> Any:
        short = {"epochs": self.estimator.epochs or 3, "batch_size": 24, "random_state": 0}
        return clone(self.estimator).set_params(precision="float32", **(short | params))

    def fit(self, S: Any, **params: Any) -> None:
        """Fit briefly with other attributes, and expect usable probabilities."""
        fitted = self.make(epochs=1, **params).fit(self.X, self.y, sensitive_features=S)
        _require_probabilities(fitted.predict_proba(self.X), 2)

    @functools.cached_property
    def fitted(self) -> Any:
        return self.make().fit(self.X, self.y, sensitive_features=self.S)

    def agrees(self, other: Any, complaint: str) -> None:
        require_close(other.predict_proba(self.X), self.fitted.predict_proba(self.X), complaint)


def _require_probabilities(found: Floats, n_classes: int) -> None:
    require(found.shape == (N_ROWS, n_classes), f"predict_proba has shape {found.shape}")
    require(np.isfinite(found).all(), "predict_proba is not finite")


def cloning(subject: _Subject) -> None:
    estimator = subject.make(epochs=1)
    before = repr(copy.copy(estimator).get_params())
    twin = clone(estimator.fit(subject.X, subject.y, sensitive_features=subject.S))
    require(repr(twin.get_params()) == before, "fit changes a hyperparameter")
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
    rows = np.tile(np.arange(N_ROWS), 2)
    y, S, leans = np.r_[subject.y, 1 - subject.y], subject.S.iloc[rows], []
    for weights in ([1, 0.01], [0.01, 1]):
        fitted = subject.make().fit(
            subject.X[rows], y, sensitive_features=S, sample_weight=np.repeat(weights, N_ROWS)
        )
        leans.append(np.cov(fitted.predict_proba(subject.X)[:, 1], subject.y)[0, 1])
    require(leans[0] > leans[1] + 1e-7, "weights do not weigh. Use batch.mean or batch.weight")


def seed(subject: _Subject) -> None:
    again = subject.make().fit(subject.X, subject.y, sensitive_features=subject.S)
    subject.agrees(again, "two fits with one random_state differ. Draw from torch or trainer.seed")


def prediction(subject: _Subject) -> None:
    together = subject.fitted.predict_proba(subject.X)
    _require_probabilities(together, 2)
    for rows in ([5], np.flatnonzero(subject.y == 1)[::-1]):
        apart = subject.fitted.predict_proba(subject.X[rows])
        require_close(
            apart, together[rows], "a row's prediction depends on its batch, or is random"
        )


def no_attributes(subject: _Subject) -> None:
    """A method either says that it needs them, and refuses, or does without."""
    if not subject.estimator.needs.attributes:
        return subject.fit(None)
    with contextlib.suppress(InputError):
        subject.fit(None)
        require(False, "it needs attributes, and yet fits without them")
    return None


def many_classes(subject: _Subject) -> None:
    """Three named classes, and attributes that are sometimes missing."""
    X, y, S = sample(subject.kind, n_classes=3)
    S = S.mask(np.random.default_rng(0).random(S.shape) < 0.2)
    fitted = subject.make(epochs=1).fit(X, np.array(["a", "b", "c"])[y], sensitive_features=S)
    _require_probabilities(fitted.predict_proba(X), 3)


def several_findings(subject: _Subject) -> None:
    """A method that declares them must follow each finding's own known labels."""
    if MULTI_LABEL not in subject.estimator.needs.targets:
        return
    X, y, S = sample_findings(subject.kind)
    fitted = subject.make().fit(X, y, sensitive_features=S)
    found = fitted.predict_proba(X)
    _require_probabilities(found, y.shape[1])
    require(np.ptp(found.sum(axis=1)) > 1e-6, "the findings' probabilities add up as classes' do")
    require_close(reloaded(fitted).predict_proba(X), found, "a loaded model predicts otherwise")
    if len(fitted.history_) or not subject.estimator.needs.clip:  # Zero-shot learns nothing.
        for guess in (0, 1):
            # Two like rows take turns as unknown, so that all counts stay the same.
            groups = S.groupby(list(S), dropna=False).ngroup()[y.iloc[:, 0] == guess]
            alike = groups.index[groups == groups.mode()[0]][:2]
            fits = []
            for row in alike:
                hidden = y.copy()
                hidden.loc[row, y.columns[0]] = np.nan
                fits.append(subject.make().fit(X, hidden, sensitive_features=S).predict_proba(X))
            same = np.array_equal(*fits)
            require(not same, f"an unknown label counts as {guess}. Use batch.part_losses")


def one_row_group(subject: _Subject) -> None:
    subject.fit(["alone"] + ["many"] * (N_ROWS - 1))


def uniform_batches(subject: _Subject) -> None:
    """Batches of two often hold one group or one class; then all rows are of one group."""
    few, in_pairs = slice(24), subject.make(epochs=1, batch_size=2)
    in_pairs.fit(subject.X[few], subject.y[few], sensitive_features=subject.S[few])
    _require_probabilities(in_pairs.predict_proba(subject.X), 2)
    subject.fit(["same"] * N_ROWS)


def finite_gradients(subject: _Subject) -> None:
    """Duplicate rows put distances and variances at 0. The trainer stops at a NaN gradient."""
    X = subject.X[subject.y]
    fitted = subject.make(epochs=2).fit(X, subject.y, sensitive_features=subject.S)
    _require_probabilities(fitted.predict_proba(X), 2)


def declarations(subject: Any) -> None:
    """What a search would set must exist, and the ends of the strength's range must fit."""
    estimator, strength = subject.estimator, getattr(subject.estimator, "strength_range", None)
    named = {*getattr(estimator, "search_space", {})}
    named |= {strength.parameter} if strength else set()
    unknown = sorted(named - estimator.get_params().keys())
    require(not unknown, f"it declares settings that are no parameters: {unknown}")
    if strength:
        require(
            0 <= strength.low < strength.high, "its strength_range does not rise from 0 or more"
        )
        for value in (0.0, strength.high):
            subject.fit(subject.S, **{strength.parameter: value})


CHECKS = (
    cloning, pickling, saving, sample_weights, seed, prediction, no_attributes, many_classes,
    several_findings, one_row_group, uniform_batches, finite_gradients,
)  # fmt: skip
