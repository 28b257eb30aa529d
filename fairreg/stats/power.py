"""How many patients an audit needs to find a gap in sensitivity."""

import numpy as np
from scipy import special

from fairreg.data.groups import Floats
from fairreg.data.targets import Question
from fairreg.metrics.statistics import ratio
from fairreg.stats.cells import Cells
from fairreg.stats.means import Means


def patients_to_find(
    question: Question, cells: Cells, *, gap: float, power: float, alpha: float
) -> Floats:
    """Each group's patients, such that all groups have equally many independent cases.

    A chi-square test at `alpha` then finds any one group whose sensitivity is `gap` below the rest.
    """
    truth, patients = question.truth[cells.rows], cells.patients[0]
    n_groups = int(np.count_nonzero(patients))
    if n_groups < 2 or not truth.any():
        return np.full(len(patients), np.nan)
    found = Means(cells, question.decided[cells.rows], truth)
    others = max(found.level_mean.item(), gap)
    cases = _cases_for_each_group(others - gap, others, n_groups, power, alpha)
    # One case at the overall rate steadies a group with few. Without any, nothing can be said.
    independent = cells.by_cell(found.unit_variances)[0]
    independent = np.divide(found.count[0] ** 2, independent, independent, where=independent > 0)
    cases_per_patient = (independent + 1) / (patients + patients.sum() / independent.sum())
    return np.where(found.count[0] > 0, np.ceil(cases / cases_per_patient), np.nan)


def cost_of_levels(question: Question, cells: Cells) -> Floats:
    """The factor by which comparing only within a confounder's levels raises the patients needed.

    A case counts as far as its level holds other groups' cases, as in the Mantel-Haenszel test. The
    group that overlaps least sets the factor. One that shares no level cannot be compared at all.
    """
    cases = cells.total(question.truth[cells.rows])
    shares = np.nan_to_num(ratio(cases, cases.sum(axis=0)))
    overlap = np.nansum(shares * (1 - ratio(shares, shares.sum(axis=1, keepdims=True))), axis=0)
    comparable = overlap > 0
    if not comparable.any():
        return np.full(len(overlap), np.nan)
    return np.where(comparable, (1 - 1 / comparable.sum()) / overlap[comparable].min(), np.nan)


def _cases_for_each_group(
    lower: float, others: float, n_groups: int, power: float, alpha: float
) -> float:
    """Fleiss's formula for one group against the rest, with the chi-square's critical value."""
    share, critical = 1 / n_groups, special.chdtri(n_groups - 1, alpha)
    pooled = share * lower + (1 - share) * others
    if_equal = pooled * (1 - pooled) / (1 - share)
    if_unequal = lower * (1 - lower) + others * (1 - others) / (n_groups - 1)
    # The noncentrality with this power, less the part that `power` adds, is the critical distance.
    distance = np.sqrt(special.chndtrinc(critical, n_groups - 1, 1 - power)) - special.ndtri(power)
    needed = distance * np.sqrt(if_equal) + special.ndtri(power) * np.sqrt(if_unequal)
    return float((needed / (others - lower)) ** 2)
