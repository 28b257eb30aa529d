"""Permutation p-values, and their adjustment for the number of gaps tested."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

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
    weights = np.nan_to_num(ratio(1, variances))
    if not weights.any():
        return np.full(len(values), -np.inf)
    weighted = np.nan_to_num(values) * weights
    centres = ratio(weighted.sum(axis=2, keepdims=True), weights.sum(axis=1, keepdims=True))
    in_cells = weighted - np.nan_to_num(centres) * weights
    # Residuals summed over levels find a gap that the levels share, as in the Mantel-Haenszel
    # test. Those of single cells find one that differs between levels.
    in_groups, group_weights = in_cells.sum(axis=1), weights.sum(axis=0)
    chi_squares = [_chi_square(in_cells, weights), _chi_square(in_groups, group_weights)]
    for first, second in combinations(crossed, 2):
        chi_squares.append(_interaction(in_groups, group_weights, first, second))
    return np.asarray(np.max(list(map(standardise, chi_squares)), axis=0))


def p_value(statistics: Floats) -> float:
    """The share of all draws whose statistic is at least the first, which is the observed one."""
    if np.isnan(statistics[0]):
        return np.nan
    return float(np.mean(statistics[~np.isnan(statistics)] >= statistics[0] - TIE))


def evidence(statistics: Floats, weight: float) -> Floats:
    """Put a test's statistics on a scale that all tests share: minus the log of each p-value.

    A fitted tail tells apart all tests' top draws. Each test gets a share of the error rate in
    proportion to its weight.
    """
    finite = np.isfinite(statistics)
    values = np.where(finite, statistics, statistics[finite].min(initial=0) - 1).round(8)
    at_least = len(values) - np.searchsorted(np.sort(values), values)
    surprisal = -np.log(at_least / len(values))
    excess = values - np.quantile(values, 1 - TAIL_SHARE)
    if (top := excess > 0).any():
        surprisal[top] = excess[top] / excess[top].mean() - np.log(top.mean())
    return np.asarray(surprisal + np.log(weight))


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


def _chi_square(residuals: Floats, weights: Floats) -> Floats:
    """The chi-square of residuals that are already multiplied by their weights."""
    terms = ratio(residuals**2, weights)
    return np.asarray(np.nansum(terms.reshape(len(terms), -1), axis=1))


def _interaction(residuals: Floats, weights: Floats, first: Codes, second: Codes) -> Floats:
    """The chi-square of two attributes crossed, less what their main effects explain."""
    main_effects = np.hstack([np.eye(codes.max() + 1)[codes] for codes in (first, second)])
    information, margins = main_effects.T * weights @ main_effects, residuals @ main_effects
    explained = np.sum(margins @ np.linalg.pinv(information, TIE, hermitian=True) * margins, axis=1)
    # Sum over the groups that differ only in further attributes.
    order = np.lexsort((second, first))
    starts = np.unique((first * (second.max() + 1) + second)[order], return_index=True)[1]
    crossed = (np.add.reduceat(each[..., order], starts, axis=-1) for each in (residuals, weights))
    return np.asarray(_chi_square(*crossed) - explained)


def standardise(chi_squares: Floats) -> Floats:
    """Z-statistics over the draws, so that unequal degrees of freedom can be compared."""
    # The cube root makes a chi-square nearly normal (Wilson and Hilferty).
    roots = np.cbrt(np.where(chi_squares > ROUNDING, chi_squares, 0))
    if roots.std() < ROUNDING:
        return np.full(len(roots), -np.inf)
    return np.asarray((roots - roots.mean()) / roots.std())
