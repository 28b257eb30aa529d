"""Permutation p-values, and their adjustment for the number of gaps tested."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy import sparse

from fairreg.data.groups import Codes, Floats
from fairreg.metrics.statistics import ratio

# Permutations of a rate tie with the observed one, up to rounding, and must count against it.
TIE = 1e-9
# A chi-square below this is 0.
ROUNDING = 1e-6
# The share of the draws whose p-values come from an exponential tail, and not from their ranks.
TAIL_SHARE = 0.1


def max_chi_square(values: Floats, variances: Floats, crossed: Sequence[Codes]) -> Floats:
    """The test statistic of each draw: the largest of several standardised chi-squares.

    Each chi-square measures how much the groups differ, weighting them by inverse variance.

    Parameters
    ----------
    values : array (draws, levels, groups)
        The observed values, then the permutations. All draws are treated alike, which is what
        makes the observed one's rank a p-value.
    variances : array (levels, groups)
        Each value's variance under the null.
    crossed : sequence of arrays (groups,)
        The attributes that were crossed to make the groups. Each two are also scored on their
        interaction, which no test of one attribute sees and which many small groups would dilute.
    """
    weights = np.nan_to_num(ratio(np.ones(1), variances))
    if not weights.any():
        return np.full(len(values), -np.inf)
    weighted = np.nan_to_num(values) * weights
    centres = ratio(weighted.sum(axis=2, keepdims=True), weights.sum(axis=1, keepdims=True))
    in_cells = weighted - np.nan_to_num(centres) * weights
    # Residuals summed over levels find a gap that the levels share, as in the Mantel-Haenszel
    # test. Those of single cells find one that differs between levels.
    in_groups, group_weights = in_cells.sum(axis=1), weights.sum(axis=0)
    chi_squares = [_chi_square(in_cells, weights), _chi_square(in_groups, group_weights)]
    chi_squares += [
        _interaction(in_groups, group_weights, *two) for two in combinations(crossed, 2)
    ]
    statistics: Floats = np.max([_standardise(chi_square) for chi_square in chi_squares], axis=0)
    return statistics


def p_value(statistics: Floats) -> float:
    """The share of all draws whose statistic is at least the first, which is the observed one."""
    defined = statistics[~np.isnan(statistics)]
    return (
        float("nan") if np.isnan(statistics[0]) else float(np.mean(defined >= statistics[0] - TIE))
    )


def evidence(statistics: Floats, weight: float) -> Floats:
    """Put a test's statistics on a scale that all tests share.

    Each test gets a share of the error rate in proportion to its weight.
    """
    return np.asarray(_surprisal(statistics) + np.log(weight))


def step_down(evidence: Floats) -> Floats:
    """Westfall and Young's adjusted p-values, which bound the chance of any false alarm.

    `evidence` is (tests, draws), with the observed one first. Unlike Holm's, the smallest adjusted
    p-value does not grow with the number of tests.
    """
    order = np.argsort(evidence[:, 0])
    maxima = np.maximum.accumulate(evidence[order], axis=0)
    p_values = np.mean(maxima >= evidence[order, :1] - TIE, axis=1)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(p_values[::-1])[::-1]
    return adjusted


def _surprisal(statistics: Floats) -> Floats:
    """Minus the log of each draw's p-value. A fitted tail tells apart all tests' top draws."""
    finite = np.isfinite(statistics)
    values = np.where(finite, statistics, statistics[finite].min(initial=0) - 1).round(8)
    at_least = len(values) - np.searchsorted(np.sort(values), values)
    surprisal: Floats = -np.log(at_least / len(values))
    excess = values - np.quantile(values, 1 - TAIL_SHARE)
    if (top := excess > 0).any():
        surprisal[top] = excess[top] / excess[top].mean() - np.log(top.mean())
    return surprisal


def _chi_square(residuals: Floats, weights: Floats) -> Floats:
    """The chi-square of residuals that are already multiplied by their weights."""
    terms = ratio(residuals**2, weights)
    total: Floats = np.nansum(terms.reshape(len(terms), -1), axis=1)
    return total


def _interaction(residuals: Floats, weights: Floats, first: Codes, second: Codes) -> Floats:
    """The chi-square of two attributes crossed, less what their main effects explain."""
    both = _indicators(first * (second.max() + 1) + second)
    main_effects = sparse.hstack([_indicators(first), _indicators(second)])
    information = (main_effects.T @ sparse.diags_array(weights) @ main_effects).toarray()
    margins = residuals @ main_effects
    explained = np.sum(margins @ np.linalg.pinv(information, TIE, hermitian=True) * margins, axis=1)
    rest: Floats = _chi_square(residuals @ both, weights @ both) - explained
    return rest


def _indicators(codes: Codes) -> sparse.csr_array:
    """The one-hot matrix of `codes`."""
    return sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))


def _standardise(chi_squares: Floats) -> Floats:
    """Z-statistics over the draws, so that unequal degrees of freedom can be compared."""
    # The cube root makes a chi-square nearly normal (Wilson and Hilferty).
    roots = np.cbrt(np.where(chi_squares > ROUNDING, chi_squares, 0))
    if roots.std() < ROUNDING:
        return np.full(len(roots), -np.inf)
    standard: Floats = (roots - roots.mean()) / roots.std()
    return standard
