"""`ScoreRepair` and the tutorial's post-processor pass the kit, and each check can fail."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit

import fairreg
from fairreg.testing import check_postprocessor, postprocessors

EXAMPLE = Path(__file__).parents[2] / "docs/example_plugin/fairreg_example/postprocessor.py"
CaseMeans = runpy.run_path(str(EXAMPLE))["CaseMeans"]


@pytest.mark.parametrize("postprocessor", ["score-repair", CaseMeans])
def test_sound_ones_pass(postprocessor):
    check_postprocessor(postprocessor)


class ChangesItsSettings(CaseMeans):
    def learn(self, rows):
        self.strength = 0.5
        return super().learn(rows)


class DoesNothing(CaseMeans):
    def adjust(self, state, rows):
        return rows.scores


class Inverts(CaseMeans):
    def adjust(self, state, rows):
        return 1 - super().adjust(state, rows)


class KeepsItOnSelf(CaseMeans):
    def learn(self, rows):
        self.offsets = super().learn(rows)
        return self.offsets and {}

    def adjust(self, state, rows):
        return super().adjust(getattr(self, "offsets", {}), rows)


class Unseeded(CaseMeans):
    def learn(self, rows):
        return dict.fromkeys(rows.groups.dropna(), np.random.default_rng().normal())


class CentresEachBatch(CaseMeans):
    def adjust(self, state, rows):
        return expit(rows.logits - rows.logits.mean())


class IgnoresWeights(CaseMeans):
    def learn(self, rows):
        own = {name: rows.truth & (rows.groups == name) for name in rows.groups.dropna().unique()}
        return {name: -rows.logits[cases].mean() for name, cases in own.items()}


class KnowsOnlyItsGroups(CaseMeans):
    def adjust(self, state, rows):
        return expit(rows.logits + rows.groups.map(state))


class NeedsCasesEverywhere(CaseMeans):
    def learn(self, rows):
        names = rows.groups.dropna().unique()
        return {name: 1 / int(rows.truth[rows.groups == name].sum()) for name in names}


class TakesRawScores(CaseMeans):
    def adjust(self, state, rows):
        return rows.raw_scores / 2


class BreaksItsPromise(CaseMeans):
    level_up = True


FAULTS = [
    ("cloning", ChangesItsSettings),
    ("acts", DoesNothing),
    ("ranking", Inverts),
    ("saving", KeepsItOnSelf),
    ("seed", Unseeded),
    ("prediction", CentresEachBatch),
    ("sample_weights", IgnoresWeights),
    ("new_groups", KnowsOnlyItsGroups),
    ("one_row_group", NeedsCasesEverywhere),
    ("extreme_scores", TakesRawScores),
    ("several_findings", KeepsItOnSelf),
    ("cross_fitting", KeepsItOnSelf),
    ("declarations", BreaksItsPromise),
]
CHECKS = {check.__name__ for check in postprocessors.CHECKS}


@pytest.mark.parametrize(("check", "broken"), FAULTS)
def test_each_check_catches_its_fault(check, broken):
    assert dict(FAULTS).keys() == CHECKS
    with pytest.raises(AssertionError, match=f"- {check}: "):
        check_postprocessor(broken, skip=CHECKS - {check})


class LowersTheUnflagged(BreaksItsPromise):
    def adjust(self, state, rows):
        return np.where(rows.scores < 0.01, rows.scores / 2, rows.scores)


class MissesItsFloor(CaseMeans):
    require = "sensitivity:0.95"


class IgnoresTheIncumbent(CaseMeans):
    takes_incumbent = True
    threshold: float = 0.9


@pytest.mark.parametrize(
    ("broken", "complaint"),
    [
        (LowersTheUnflagged, "lowers scores"),
        (MissesItsFloor, "it has require"),
        (IgnoresTheIncumbent, "a group finds fewer cases"),
    ],
)
def test_each_promise_is_checked(broken, complaint):
    with pytest.raises(AssertionError, match=complaint):
        check_postprocessor(broken, skip=CHECKS - {"declarations"})


@pytest.mark.long
@pytest.mark.parametrize(
    "params", [{"level_up": False}, {"require": "sensitivity:0.9"}, {"constraints": "calibration"}]
)
def test_the_repairs_other_promises_pass(params):
    check_postprocessor(fairreg.ScoreRepair(**params))
