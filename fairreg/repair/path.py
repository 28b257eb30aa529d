"""Fits the shift at rising strengths of the constraint."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from fairreg.data.groups import Codes, Flags, Floats
from fairreg.repair.rates import Comparison
from fairreg.repair.rows import LabelledRows

STRENGTHS = np.geomspace(0.1, 300, 25)
SMOOTHING = 0.15  # The width of a smoothed decision, in standard deviations of the logits.
# An attribute's rates are joined by this norm of their variances, which is nearly their maximum.
NORM = 4
# Costs the large coefficients with which a few patients would be moved far, for a small gain.
RIDGE = 5e-4


@dataclass(frozen=True)
class ShiftFeatures:
    """Row i's features are ``table[index[i]]``, since with attributes most rows repeat.

    `averaged` marks the rows of the table that only stand in for unknown values.
    """

    table: Floats
    index: Codes
    averaged: Flags | None = None

    def take(self, rows: Codes) -> "ShiftFeatures":
        used, index = np.unique(self.index[rows], return_inverse=True)
        averaged = None if self.averaged is None else self.averaged[used]
        return ShiftFeatures(self.table[used], index, averaged)

    def shifts(self, coefficients: Floats) -> Floats:
        return np.asarray((self.table @ coefficients)[self.index])

    def whitened(self, weights: Floats) -> tuple["ShiftFeatures", Floats, Floats]:
        """Centred, in a basis in which L-BFGS converges quickly; that basis; and their mean in it.

        The basis lacks the directions that shift nothing.
        """
        share = np.bincount(self.index, weights, len(self.table)) / weights.sum()
        # A direction that moved only those rows would give a small group a shift of its own.
        if self.averaged is not None and not self.averaged.all():
            share = share * ~self.averaged / (share @ ~self.averaged)
        mean = share @ self.table
        centred = self.table - mean
        variances, directions = np.linalg.eigh((centred.T * share) @ centred)
        kept = variances > 1e-7
        basis = directions[:, kept] / np.sqrt(variances[kept])
        return ShiftFeatures(centred @ basis, self.index), basis, mean @ basis


def spread_of(logits: Floats, weights: Floats) -> float:
    """A standard deviation that saturated scores do not inflate."""
    low, high = np.quantile(logits, [0.1, 0.9], weights=weights, method="inverted_cdf")
    return float((high - low) / 2.56 or logits.std() or 1)


def smoothed(margins: Floats) -> Floats:
    """Decisions from 0 to 1, given the distance from the threshold in `spread_of` units."""
    return np.asarray(0.5 + 0.5 * np.tanh(margins / (2 * SMOOTHING)))


def rate_variance(comparisons: list[list[Comparison]], sums: Floats) -> tuple[float, Floats]:
    """How unequal the groups' rates are, and the gradient of that in the cells' sums."""
    total, gradient = 0.0, np.zeros(len(sums))
    for each in comparisons:
        variances, gradients = [], []
        for one in each:
            deviations = one.deviations(sums)
            variances.append(2 * one.reliability @ deviations**2)
            gradients.append(4 * (one.reliability * deviations)[one.members] * one.shares)
        norm = max(float(np.linalg.norm(variances, NORM)), 1e-30)
        total += norm
        gradient += (np.array(variances) / norm) ** (NORM - 1) @ np.array(gradients)
    return total, gradient


def ridge_for(comparisons: list[list[Comparison]]) -> float:
    """A rate near 0 or 1 answers less to a shift, and so its ridge is smaller."""
    pooled = [np.average(c.rates, weights=c.reliability) for cs in comparisons for c in cs]
    return float(RIDGE * max((r * (1 - r) for r in pooled), default=0) ** 2)


class Objective:
    """The log-loss plus `strength` times the variance of the groups' smoothed decision rates.

    The log-loss is against the `risks` before the repair. Against the labels, it would lower a
    group's scores for having few cases, which is the fault that is being repaired.

    The threshold moves with the shift, so that the rows which `held` weighs keep the decision
    rate `held_rate`. The parameters are the whitened coefficients, then a slope and an intercept.
    """

    def __init__(
        self,
        rows: LabelledRows,
        margins: Floats,
        risks: Floats,
        features: ShiftFeatures,
        comparisons: list[list[Comparison]],
        held: Floats,
        held_rate: float,
    ) -> None:
        self.rows, self.margins, self.comparisons = rows, margins, comparisons
        self.features, self.basis, _ = features.whitened(rows.weights)
        self.share = rows.weights / rows.weights.sum()
        self.held, self.held_rate, self.threshold = held / held.sum(), held_rate, 0.0
        self.risks, self.ridge = risks, ridge_for(comparisons)

    def path(self) -> Iterator[tuple[float, Floats]]:
        """Each strength and its coefficients, each fit starting from the last."""
        point = np.r_[np.zeros(self.basis.shape[1]), 1.0, 0.0]
        for strength in STRENGTHS if self.basis.size and self.comparisons else []:
            options = {"maxiter": 60, "ftol": 1e-6}
            point = minimize(self, point, (strength,), "L-BFGS-B", jac=True, options=options).x
            yield float(strength), self.basis @ point[:-2]

    def __call__(self, point: Floats, strength: float) -> tuple[float, Floats]:
        scores, (slope, intercept) = self.margins + self.features.shifts(point[:-2]), point[-2:]
        logits = slope * scores + intercept
        probabilities = expit(logits)
        # The last term is log(1 + exp(logits)), from the probabilities that are needed anyway.
        softplus = np.maximum(logits, 0) - np.log(np.maximum(probabilities, 1 - probabilities))
        loss = self.share @ (softplus - self.risks * logits)
        residuals = self.share * (probabilities - self.risks)

        decided = self._decide(scores)
        penalty, by_cell = rate_variance(self.comparisons, self.rows.cell_sums(decided))
        density = decided * (1 - decided) / SMOOTHING
        pull = by_cell[self.rows.cells] * self.rows.weights * density
        # Raising a row's score also raises the threshold, which lowers everyone's decision.
        near = self.held * density
        pull -= near * (pull.sum() / max(near.sum(), 1e-12))
        table, by_row = self.features.table, slope * residuals + strength * pull
        gradient = np.bincount(self.features.index, by_row, len(table)) @ table
        coefficients = self.basis @ point[:-2]
        penalty += self.ridge * float(coefficients @ coefficients)
        gradient += 2 * strength * self.ridge * coefficients @ self.basis
        return loss + strength * penalty, np.append(gradient, [residuals @ scores, residuals.sum()])

    def _decide(self, scores: Floats) -> Floats:
        """Smoothed decisions at the threshold that keeps the rate, which Newton's method finds."""
        low, high = scores.min() - 5, scores.max() + 5
        for _ in range(60):
            decided = smoothed(scores - self.threshold)
            excess = self.held @ decided - self.held_rate
            if abs(excess) < 1e-7:
                break
            low, high = (self.threshold, high) if excess > 0 else (low, self.threshold)
            step = SMOOTHING * excess / max(self.held @ (decided * (1 - decided)), 1e-12)
            inside = low < self.threshold + step < high
            self.threshold = self.threshold + step if inside else (low + high) / 2
        return decided
