"""What every post-processor must do."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from sklearn.base import clone

from fairreg.data.groups import Flags, Floats
from fairreg.data.requirements import check_requirement
from fairreg.data.targets import reaches
from fairreg.metrics.constraints import CALIBRATION
from fairreg.metrics.definitions import auc
from fairreg.repair.base import Postprocessor, as_postprocessor
from fairreg.repair.fitted import Input
from fairreg.testing.running import reloaded, require, require_close, run_checks

N_ROWS = 1200


def check_postprocessor(postprocessor: Any, *, skip: Iterable[str] = ()) -> None:
    """Check a post-processor on generated scores, with each input in its ``adjusts_by``.

    Parameters
    ----------
    postprocessor : Postprocessor, its class or its registry name
    skip : list of str
        Checks that cannot apply: ``cloning``, ``acts``, ``ranking``, ``saving``, ``seed``,
        ``prediction``, ``sample_weights``, ``new_groups``, ``one_row_group``, ``extreme_scores``,
        ``several_findings``, ``cross_fitting`` or ``declarations``.
    """
    made = as_postprocessor(postprocessor() if isinstance(postprocessor, type) else postprocessor)
    unknown = set(made.adjusts_by) - {"attributes", "features"}
    require(not unknown, f"adjusts_by is a tuple of 'attributes' and 'features', not {unknown}")
    skipped = list(skip)
    for needs in made.adjusts_by or [None]:
        run_checks(CHECKS, _Subject(made, needs), skipped)


class _Subject:
    """A model that scores one sex too high, and features that show the sex."""

    def __init__(self, postprocessor: Postprocessor, needs: Input | None) -> None:
        rng = np.random.default_rng(0)
        self.postprocessor, self.needs = postprocessor, needs
        self.male, self.y = rng.random(N_ROWS) < 0.5, 1 * (rng.random(N_ROWS) < 0.35)
        self.fair_logits = 2 * rng.normal(2 * self.y - 1) - 0.6
        self.scores = self.biased(1.0)
        sex, site = np.where(self.male, "M", "F"), rng.choice(["north", "south"], N_ROWS)
        self.S = pd.DataFrame({"sex": sex, "site": site})
        self.Z = rng.normal(size=(N_ROWS, 3)) + 4 * self.male[:, None] * [1, 0, 0]

    def __str__(self) -> str:
        return type(self.postprocessor).__name__ + (f", by {self.needs}," if self.needs else "")

    def biased(self, bias: float) -> Floats:
        return np.asarray(expit(self.fair_logits + bias * np.where(self.male, 1, -1)))

    def make(self) -> Any:
        return clone(self.postprocessor).set_params(random_state=0, pos_label=None)

    def inputs(self, rows: Any = slice(None), S: pd.DataFrame | None = None) -> dict[str, Any]:
        return {
            "sensitive_features": (self.S if S is None else S).iloc[rows].reset_index(drop=True),
            "features": self.Z[rows] if self.needs == "features" else None,
        }

    def fit(self, scores: Floats, S: pd.DataFrame | None = None) -> Any:
        return self.make().fit(scores, self.y, **self.inputs(S=S))

    @functools.cached_property
    def fitted(self) -> Any:
        return self.fit(self.scores)

    def adjusted(
        self, fitted: Any, rows: Any = slice(None), S: pd.DataFrame | None = None
    ) -> Floats:
        return np.asarray(fitted.predict_proba(self.scores[rows], **self.inputs(rows, S))[:, 1])

    def by_group(self, counted: Flags) -> "pd.Series[int]":
        return self.S.assign(counted=counted).groupby(list(self.S))["counted"].sum()

    def agrees(self, other: Any, complaint: str) -> None:
        require_close(self.adjusted(other), self.adjusted(self.fitted), complaint)


def cloning(subject: _Subject) -> None:
    same = repr(subject.fitted.get_params()) == repr(subject.make().get_params())
    require(same, "fit changes a parameter")


def acts(subject: _Subject) -> None:
    moved = np.abs(subject.adjusted(subject.fitted) - subject.scores).max()
    require(moved > 1e-6, "it changes no score of a model with a plain gap")


def ranking(subject: _Subject) -> None:
    kept = auc(subject.y, subject.adjusted(subject.fitted))
    require(kept > 0.7, f"its scores rank the cases with an AUC of only {kept:.2f}")


def saving(subject: _Subject) -> None:
    subject.agrees(
        reloaded(subject.fitted, "postprocessor"),
        "a loaded one predicts otherwise. Return all that adjust needs from learn",
    )


def seed(subject: _Subject) -> None:
    complaint = "two fits with one random_state differ. Draw from rows.seed"
    subject.agrees(subject.fit(subject.scores), complaint)


def prediction(subject: _Subject) -> None:
    together = subject.adjusted(subject.fitted)
    for rows in ([5], np.flatnonzero(subject.male)[::-1]):
        apart = subject.adjusted(subject.fitted, rows)
        require_close(apart, together[rows], "a row's score depends on its batch, or is random")


def sample_weights(subject: _Subject) -> None:
    # Each patient is scored by two unlike models, so only the weights say which one counts.
    twice = np.tile(np.arange(N_ROWS), 2)
    scores = np.r_[subject.scores, expit(0.5 * logit(subject.biased(-1.0)) - 1)]
    adjusted = []
    for weights in ([1, 0.01], [0.01, 1]):
        fitted = subject.make().fit(
            scores, subject.y[twice], **subject.inputs(twice), patients=twice,
            sample_weight=np.repeat(weights, N_ROWS),
        )  # fmt: skip
        adjusted.append(subject.adjusted(fitted))
    require(not np.allclose(adjusted[0], adjusted[1]), "weights do not weigh. Use rows.weights")


def new_groups(subject: _Subject) -> None:
    """The base refuses what is no probability, such as the NaN of a group without an entry."""
    unseen = pd.DataFrame({"sex": ["X", None], "site": ["north", "east"]})
    subject.adjusted(subject.fitted, [0, 1], unseen)


def one_row_group(subject: _Subject) -> None:
    """One patient is a group, and a larger group has no case."""
    S = subject.S.copy()
    S.loc[(subject.y == 0) & (S.index < 30), "site"] = "screening"
    S.loc[0, "sex"] = "alone"
    subject.adjusted(subject.fit(subject.scores, S), S=S)


def extreme_scores(subject: _Subject) -> None:
    """Exact zeros and ones, and scores that are no probabilities."""
    for scores in (subject.scores.round(1), 1000 * subject.scores):
        subject.fit(scores).predict(scores, **subject.inputs())


def several_findings(subject: _Subject) -> None:
    scores, y = np.c_[subject.scores, subject.biased(-1.5)], np.c_[subject.y, subject.y]
    together = subject.make().fit(scores, y, **subject.inputs())
    require_close(
        together.predict_proba(scores, **subject.inputs())[:, 0],
        subject.adjusted(subject.fitted),
        "a finding is adjusted otherwise beside another than alone. Keep nothing on self",
    )


def cross_fitting(subject: _Subject) -> None:
    fitted = subject.make()
    held_out = fitted.cross_fit(subject.scores, subject.y, **subject.inputs(), folds=2)
    subject.agrees(
        fitted, "the folds of cross_fit change the fit on all rows. Keep nothing on self"
    )
    kept = auc(subject.y, held_out)
    require(kept > 0.7, f"on held-out rows, its AUC is only {kept:.2f}")


def declarations(subject: _Subject) -> None:
    """It keeps the promises that its attributes make."""
    fitted, cases = subject.fitted, subject.y == 1
    adjusted = subject.adjusted(fitted)
    decided = reaches(adjusted, fitted.threshold_)
    if fitted.promise_ == "level_up":
        before = reaches(subject.scores, fitted.fitted_.parts[None].scale.cut)
        require(decided[before].all(), "it has level_up, and takes positive decisions away")
        require((adjusted >= subject.scores - 1e-9).all(), "it has level_up, and lowers scores")
    if floor := check_requirement(fitted.require).get(None, {}).get("sensitivity"):
        lowest = subject.by_group(decided & cases).div(subject.by_group(cases)).min()
        require(lowest >= floor, f"it has require, and a group's sensitivity is {lowest:.2f}")
    if fitted.takes_incumbent and fitted.constraints != CALIBRATION:
        # A noisier model that favours the other sex, and flags more.
        noise = np.random.default_rng(1).normal(0, 2, N_ROWS)
        today = logit(subject.biased(-0.5)) + noise > -0.5
        beaten = subject.make().fit(subject.scores, subject.y, **subject.inputs(), incumbent=today)
        decided = reaches(subject.adjusted(beaten), beaten.threshold_)
        kept = subject.by_group(decided & cases) >= subject.by_group(today & cases)
        require(kept.all(), "it has takes_incumbent, and a group finds fewer cases than under one")
    fitted.plot()


CHECKS = (
    cloning, acts, ranking, saving, seed, prediction, sample_weights, new_groups, one_row_group,
    extreme_scores, several_findings, cross_fitting, declarations,
)  # fmt: skip
