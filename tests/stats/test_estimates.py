"""The building blocks, each against a plain or an outside calculation."""

import numpy as np
import pytest
from scipy import stats

from fairreg.metrics.statistics import placements
from fairreg.stats.contrasts import tukey_tail
from fairreg.stats.means import variances_of_means
from fairreg.stats.significance import evidence, step_down


@pytest.mark.parametrize("n_groups", [2, 3, 12, 500])
@pytest.mark.parametrize("alpha", [0.05, 1e-4])
def test_tukeys_tail_is_scipys(n_groups, alpha):
    width = stats.studentized_range.isf(alpha, n_groups, np.inf)
    assert tukey_tail(n_groups, alpha) == pytest.approx(stats.norm.sf(width / 2**0.5), rel=1e-5)


def test_the_step_down_holds_its_level_and_follows_its_weights():
    draws = np.random.default_rng(0).chisquare([[1], [3], [8], [2]], (600, 4, 200))
    weights = [4, 1, 1, 1]
    alarms = np.array([step_down(np.array(list(map(evidence, d, weights)))) <= 0.05 for d in draws])
    assert 0.025 < alarms.any(axis=1).mean() < 0.075
    assert alarms[:, 0].mean() > 2 * alarms[:, 1:].mean()


@pytest.mark.parametrize("by_cell", [False, True])
def test_placements_are_weighted_shares_of_pairs(by_cell):
    rng = np.random.default_rng(0)
    truth, ranks, weights = rng.random(80) < 0.4, rng.integers(9, size=80), rng.random(80)
    cells = rng.integers(3, size=80) * by_cell
    opponents = weights * (truth[:, None] != truth) * (cells[:, None] == cells)
    right = (1 + np.sign(ranks[:, None] - ranks) * np.where(truth, 1, -1)[:, None]) / 2
    expected = (opponents * right).sum(axis=1) / opponents.sum(axis=1)
    assert placements(truth, ranks, cells if by_cell else None, weights) == pytest.approx(expected)


def test_a_cell_with_one_class_has_no_placements():
    places = placements(np.array([True, False, True]), np.array([1, 0, 2]), np.array([0, 0, 1]))
    np.testing.assert_array_equal(places, [1, 1, np.nan])


def test_the_variance_of_a_weighted_mean_is_kishs_and_copies_add_nothing():
    rng = np.random.default_rng(0)
    values, weights, groups = rng.normal(size=60), rng.random(60), np.arange(60) % 2
    spread = np.cov(values, aweights=weights, bias=True)
    kish = spread * np.bincount(groups, weights**2) / np.bincount(groups, weights) ** 2
    columns = values, weights, groups, 7 * np.arange(60)
    assert variances_of_means(*columns) == pytest.approx(kish)
    copied = variances_of_means(*(np.tile(column, 3) for column in columns))
    assert copied == pytest.approx(kish, rel=0.1)
