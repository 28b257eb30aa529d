"""The caution about repeated rows: it notices copies, and lets other ties pass."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit, softmax
from scipy.stats import binom
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

from fairreg import FairregWarning, audit
from fairreg.auditing.cautions import find_cautions
from fairreg.data.predictions import Predictions
from fairreg.report.statements.audit_cautions import RepeatedRows

IMPLAUSIBLE = 1e-3
MOST_FALSE_ALARMS = 0.01
SIZES = [20, pytest.param(500, marks=pytest.mark.slow)]


def rounded(rng, digits, n=1000, n_groups=2, prevalence=0.5, separation=2, group_shift=0):
    """Labels, scores and groups of independent rows."""
    y, group = rng.random(n) < prevalence, rng.integers(n_groups, size=n)
    centre = logit(prevalence) + separation * (y - 0.5) + group_shift * (group / n_groups - 0.5)
    return y, expit(rng.normal(centre)).round(digits), group


def repeated(rng, **options):
    """Each patient's row, from 1 to 5 times."""
    columns = rounded(rng, **options)
    times = rng.integers(1, 6, len(columns[0]))
    return [column.repeat(times) for column in columns]


def a_few_copies(rng, n=1000, n_copies=40):
    return [np.r_[column, column[:n_copies]] for column in rounded(rng, 9, n)]


def ordinal(rng, levels, n):
    y, score, group = rounded(rng, 9, n, n_groups=12, prevalence=0.3, group_shift=2)
    return y, np.floor(score * levels) / levels, group


def repaired(rng, digits, n=1000):
    """Rounded scores of a good model, each group's then shifted by its own amount."""
    y, group = rng.random(n) < 0.15, rng.integers(4, size=n)
    score = expit(rng.normal(7 * y - 6, 3.5)).round(digits).clip(10.0**-digits, 0.999)
    return y, expit(logit(score) + 0.4 * group), group


def predicted(rng, model, digits=12, discrete=False):
    """A model's scores on new rows. It sees the group, on which the class depends."""
    group = rng.integers(2, size=6000)
    X = rng.integers(4, size=(6000, 4)) - 1.5 if discrete else rng.normal(size=(6000, 4))
    y = rng.random(6000) < expit(X @ [1, 0.7, 0.5, 0] + X[:, 0] * X[:, 3] + group - 1)
    X = np.column_stack([X, group])
    model.set_params(random_state=0).fit(X[:2000], y[:2000])
    return y[2000:], model.predict_proba(X[2000:])[:, 1].round(digits), group[2000:]


# Each way to draw rows with copies, and the least share of such datasets that must be noticed.
COPIES = {
    "2 decimals": (partial(repeated, digits=2), 0.9),
    "3 decimals": (partial(repeated, digits=3), 0.99),
    "4 decimals": (partial(repeated, digits=4), 0.99),
    "not rounded": (partial(repeated, digits=12), 0.99),
    "2 decimals, 12 groups": (partial(repeated, digits=2, n_groups=12, prevalence=0.1), 0.85),
    "2 decimals, 10,000 patients": (partial(repeated, digits=2, n=10_000), 0.8),
    "100 patients": (partial(repeated, digits=12, n=100), 0.95),
    "40 copies in 1,040 rows": (a_few_copies, 0.9),
    "15 copies in 315 rows": (partial(a_few_copies, n=300, n_copies=15), 0.95),
}
TREE = DecisionTreeClassifier(min_samples_leaf=10)
FOREST = RandomForestClassifier(10, min_samples_leaf=3)
NO_COPIES = {
    "1 decimal": partial(rounded, digits=1, n=3000),
    "2 decimals": partial(rounded, digits=2, n=3000),
    "3 decimals": partial(rounded, digits=3),
    "4 decimals, rare class": partial(rounded, digits=4, n=3000, prevalence=0.03),
    "by class and group": partial(rounded, digits=2, n=20_000, n_groups=12, group_shift=4),
    "4 decimals, by class and group": partial(rounded, digits=4, separation=5, group_shift=8),
    "saturated": partial(rounded, digits=3, n=3000, separation=10, group_shift=4),
    "5 decimals, repaired": partial(repaired, digits=5),
    "6 decimals, repaired": partial(repaired, digits=6, n=3000),
    "5 levels": partial(ordinal, levels=5, n=1000),
    "10 levels": partial(ordinal, levels=10, n=20_000),
    "tree": partial(predicted, model=TREE),
    "tree, 2 decimals": partial(predicted, model=TREE, digits=2),
    "forest": partial(predicted, model=FOREST),
    "forest, discrete features": partial(predicted, model=FOREST, discrete=True),
    "forest, discrete features, 2 decimals": partial(
        predicted, model=FOREST, digits=2, discrete=True
    ),
    "boosting, discrete features": partial(
        predicted, model=HistGradientBoostingClassifier(max_iter=10), discrete=True
    ),
}


def noticed(y, score, group):
    part = Predictions.check(y, score, sensitive_features=group).parts[None]
    return any(isinstance(caution, RepeatedRows) for caution in find_cautions(part))


def count_noticed(name, draw, n_datasets):
    count = sum(noticed(*draw(np.random.default_rng(seed))) for seed in range(n_datasets))
    print(f"{name}: a caution in {count} of {n_datasets} datasets")
    return count


@pytest.mark.parametrize("n_datasets", SIZES)
@pytest.mark.parametrize("name", COPIES)
def test_copies_are_noticed(name, n_datasets):
    draw, power = COPIES[name]
    assert count_noticed(name, draw, n_datasets) >= binom.ppf(IMPLAUSIBLE, n_datasets, power)


@pytest.mark.parametrize("n_datasets", SIZES)
@pytest.mark.parametrize("name", NO_COPIES)
def test_other_ties_pass(name, n_datasets):
    most = binom.isf(IMPLAUSIBLE, n_datasets, MOST_FALSE_ALARMS)
    assert count_noticed(name, NO_COPIES[name], n_datasets) <= most


@pytest.mark.parametrize("digits", [2, 3, 9])
def test_an_audit_tells_repeated_rows_from_ties(digits):
    y, score, sex = rounded(np.random.default_rng(0), digits)

    def audit_rows(rows, **more):
        return audit(y[rows], score[rows], sensitive_features=sex[rows], n_boot=99, **more)

    thrice = np.tile(np.arange(1000), 3)
    with warnings.catch_warnings(action="error"):
        assert (
            audit_rows(slice(None)).cautions == audit_rows(thrice, patients=thrice).cautions == ()
        )
    with pytest.warns(FairregWarning, match="of 3,000 rows repeat"):
        assert "rows repeat" in audit_rows(thrice).findings()[0]
    if digits == 9:
        with pytest.warns(FairregWarning, match="200 of 1,200 rows repeat"):
            audit_rows(thrice[:1200])


def test_copies_are_noticed_among_several_classes_and_missing_groups():
    rng = np.random.default_rng(0)
    y, sex = rng.choice(3, 1000, p=[0.01, 0.5, 0.49]), rng.choice(["F", "M", None], 1000)
    score = softmax(rng.normal(np.eye(3)[y]), axis=1).round(3)
    rows = np.arange(1000).repeat(rng.integers(1, 6, 1000))
    assert not noticed(y, score, pd.Series(sex))
    assert noticed(y[rows], score[rows], pd.Series(sex[rows]))


def test_groups_with_too_few_scores_to_compare_pass():
    scores = np.r_[np.arange(6).repeat(2), 0] / 5
    with warnings.catch_warnings(action="error"):
        assert not noticed(np.arange(13) % 2, scores, (scores * 5).astype(int))
