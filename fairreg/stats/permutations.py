"""The null distribution of the groups' means, from permuting units among a level's groups."""

import numpy as np

from fairreg.data.groups import Codes, Floats
from fairreg.metrics.statistics import ratio
from fairreg.stats.means import Means

# Up to this many units are permuted in full. Above it, large groups use the normal approximation.
EXACT_UNITS = 2000
# A group is large from this many units times their kurtosis: 150 units of a bell-shaped value, or
# about 50 occurrences of a rare one.
NORMAL_UNITS = 50
# Permutations are drawn in batches of this many values, which bounds the memory.
BATCH_VALUES = 1_000_000


def permuted_deviations(means: Means, n_draws: int, rng: np.random.Generator) -> Floats:
    """Each cell's mean minus its level's, in each permutation: (draws, levels, groups)."""
    n_levels, n_groups = means.cells.shape
    totals = np.zeros((n_draws, n_levels, n_groups))
    for level in np.flatnonzero(means.level_variance > 0):
        counts = means.count[level]
        if means.values.dtype == bool and means.simple:
            # Permuting independent yes/no rows gives hypergeometric counts, at any size.
            rate = means.level_mean[level, 0]
            hits = rng.multivariate_hypergeometric(
                counts.astype(np.int64), round(rate * counts.sum()), n_draws
            )
            totals[:, level] = hits - rate * counts
            continue
        groups = means.cells.unit_cells - level * n_groups
        units = np.flatnonzero((groups >= 0) & (groups < n_groups) & (means.unit_sizes > 0))
        drawn = _group_totals(
            means.unit_residuals[units], means.unit_variances[units], groups[units], n_draws, rng
        )
        totals[:, level, counts > 0] = drawn
        # Centre the totals, since a permutation leaves the level's mean as it is.
        totals[:, level] -= totals[:, level].sum(axis=1, keepdims=True) * counts / counts.sum()
    return ratio(totals, means.count)


def _group_totals(
    residuals: Floats, variances: Floats, groups: Codes, n_draws: int, rng: np.random.Generator
) -> Floats:
    """Each non-empty group's sum of residuals, with the units permuted: (draws, groups)."""
    sizes = np.bincount(groups)
    own_variances, sizes = np.bincount(groups, variances)[sizes > 0], sizes[sizes > 0]
    squares = np.sum(residuals**2)
    exact = len(residuals) <= EXACT_UNITS
    kurtosis = len(residuals) * np.sum((residuals**2) ** 2) / squares**2 if squares > 0 else 0
    permuted = exact | (sizes < NORMAL_UNITS * kurtosis)
    # By the central limit theorem, a large group's sum can be drawn from a normal distribution.
    scale = np.sqrt(squares / variances.sum())
    standardised = rng.normal(0, scale, (n_draws, len(sizes)))
    if permuted.any():
        standardised[:, permuted] = _permuted_sums(
            residuals, variances, sizes[permuted], n_draws, rng, exact=exact
        )
    if exact:
        # A permutation fixes the grand total, so the rescaling below would give too little
        # variance. A random grand total restores it. If all units are of one size, the caller's
        # centring removes exactly this term.
        standardised += rng.normal(0, scale, (n_draws, 1)) * np.sqrt(sizes / sizes.sum())
    # Groups may differ in rows per patient, so each sum is brought to its own group's variance.
    return standardised * np.sqrt(own_variances)


def _permuted_sums(
    residuals: Floats,
    variances: Floats,
    sizes: Codes,
    n_draws: int,
    rng: np.random.Generator,
    *,
    exact: bool,
) -> Floats:
    """Permute units among groups of `sizes`; return standardised sums of their residuals."""
    starts, n_units = np.cumsum(sizes) - sizes, int(sizes.sum())
    batch = max(1, BATCH_VALUES // n_units)
    # Units of one variance are permuted as they are, which spares two look-ups for each.
    alike = not np.ptp(variances)
    sums = []
    for done in range(0, n_draws, batch):
        shape = (min(batch, n_draws - done), n_units)
        if exact:
            pool = residuals if alike else np.arange(n_units)
            drawn = rng.permuted(np.broadcast_to(pool, shape), axis=1)
        else:  # Among so many units, sampling with replacement differs only in the grand mean.
            drawn = rng.integers(len(residuals), size=shape)
        totals = np.add.reduceat(drawn if exact and alike else residuals[drawn], starts, axis=1)
        variance = (
            sizes * variances[0] if alike else np.add.reduceat(variances[drawn], starts, axis=1)
        )
        sums.append(totals / np.sqrt(variance))
    return np.concatenate(sums)
