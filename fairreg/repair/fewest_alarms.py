"""The shift with the fewest false alarms, given a price on unequal rates and on missed floors.

Levelling up, a requirement and an incumbent all solve this, on smoothed decisions.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from fairreg.data.groups import Codes, Floats
from fairreg.metrics.statistics import ratio
from fairreg.repair.path import SMOOTHING, ShiftFeatures, rate_variance, ridge_for, smoothed
from fairreg.repair.rates import Comparison
from fairreg.repair.rows import LabelledRows

CORNER = 0.02  # The width over which an upward shift is rounded off at 0, in `spread_of` units.
# The price of a group's squared shortfall in sensitivity, in false alarm rate.
SHORTFALL_PRICE = 300
# The price of the shifts' variance, which stands for the AUC that they cost. Without it, a budget
# in AUC would be spent on saving a few false alarms.
VARIANCE_PRICE = 0.03
LEAST_RIDGE = 1e-4  # Without a price on unequal rates, a group without a floor would sink for ever.


@dataclass(frozen=True)
class Targets:
    """The sensitivity that each of the rows' `groups` should reach, and how much each counts."""

    groups: Codes
    sensitivities: Floats
    importance: Floats


class FewestAlarms:
    """Minimises the false alarm rate, plus `strength` times the variance of the groups' rates.

    `margins` are the distances from the threshold in `spread_of` units, and so are the shifts. If
    `upward`, a negative shift counts as none.
    """

    def __init__(
        self,
        rows: LabelledRows,
        margins: Floats,
        features: ShiftFeatures,
        comparisons: list[list[Comparison]],
        targets: Targets | None = None,
        *,
        upward: bool = False,
    ) -> None:
        self.rows, self.margins, self.comparisons = rows, margins, comparisons
        self.targets, self.upward, self.ridge = targets, upward, ridge_for(comparisons)
        self.features, self.basis, self.centre = features.whitened(rows.weights)
        self.alarms = rows.weights * ~rows.truth / (rows.weights @ ~rows.truth)
        if targets is not None:
            cases = rows.weights * rows.truth
            totals = np.bincount(targets.groups, cases, len(targets.sensitivities))
            self.case_shares = np.nan_to_num(ratio(cases, totals[targets.groups]))

    def solve(self, strength: float) -> Floats:
        """The features' coefficients, and then the offset."""
        # A warm start would keep at 0 whatever a weaker strength had left there.
        start, options = np.zeros(self.basis.shape[1] + 1), {"maxiter": 80, "ftol": 1e-7}
        point = minimize(self, start, (strength,), "L-BFGS-B", jac=True, options=options).x
        return np.append(self.basis @ point[:-1], point[-1] - self.centre @ point[:-1])

    def __call__(self, point: Floats, strength: float) -> tuple[float, Floats]:
        table, index = self.features.table, self.features.index
        shifts, slopes = table @ point[:-1] + point[-1], np.ones(len(table))
        if self.upward:
            shifts, slopes = CORNER * np.logaddexp(0, shifts / CORNER), expit(shifts / CORNER)
        decided = smoothed(self.margins + shifts[index])
        cost, by_row = self._cost(decided, strength)
        pull = slopes * np.bincount(index, by_row * decided * (1 - decided) / SMOOTHING, len(table))
        coefficients, ridge = self.basis @ point[:-1], max(strength * self.ridge, LEAST_RIDGE)
        price = VARIANCE_PRICE if strength else 0.0
        cost += ridge * float(coefficients @ coefficients) + price * float(point[:-1] @ point[:-1])
        gradient = pull @ table + 2 * ridge * coefficients @ self.basis + 2 * price * point[:-1]
        return cost, np.append(gradient, pull.sum())

    def _cost(self, decided: Floats, strength: float) -> tuple[float, Floats]:
        """Its value, and its gradient in the decisions."""
        variance, by_cell = rate_variance(self.comparisons, self.rows.cell_sums(decided))
        cost = float(self.alarms @ decided) + strength * variance
        gradient = self.alarms + strength * by_cell[self.rows.cells] * self.rows.weights
        if (targets := self.targets) is None:
            return cost, gradient
        found = np.bincount(targets.groups, self.case_shares * decided, len(targets.sensitivities))
        shortfalls = np.maximum(targets.sensitivities - found, 0)
        # The price grows with the strength, or equal rates would be bought by levelling down.
        pulls = (SHORTFALL_PRICE + 30 * strength) * targets.importance * shortfalls
        gradient -= 2 * pulls[targets.groups] * self.case_shares
        return cost + float(pulls @ shortfalls), gradient
