"""Two groups' rates, standardised to the same covariates by overlap weights.

A row's weight is its probability of belonging to the other group, given its covariates (Li, Morgan
and Zaslavsky, "Balancing Covariates via Propensity Score Weighting"). Both groups then have the mix
that they share. For one categorical covariate, their difference is Mantel and Haenszel's.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from fairreg.data.groups import Codes, Flags, Floats, Grouping, number_distinct_rows
from fairreg.errors import InputError
from fairreg.stats.bounds import Proportion
from fairreg.stats.cells import Cells, everyone
from fairreg.stats.means import Means
from fairreg.stats.quantities import Rate

# A number enters by its rank, as the nearest of these normal scores. Outliers then do no harm, and
# rows share their patterns. The rounding loses under 0.5% of the variance.
NORMAL_SCORES = np.linspace(-2.8, 2.8, 36)
MOST_PIECES = 8  # Of a number's spline.
# A combination of levels gets a term of its own if it holds this many rows, and this share.
FEWEST_TO_CROSS, LEAST_SHARE_TO_CROSS = 40, 0.01
RIDGE = 0.01  # On the summed loss. It only keeps a level that one group lacks from diverging.
MOST_LEVERAGE = 0.5
MOST_DESIGN_VALUES = 100_000_000


@dataclass(frozen=True)
class Linearised:
    """An estimate with each patient's influence on it, whose squares sum to its variance."""

    value: float
    influences: Floats

    def __sub__(self, other: "Linearised") -> "Linearised":
        return Linearised(self.value - other.value, self.influences - other.influences)


class OverlapWeights:
    """The weights of rows that belong to one of two groups: the `second`, or the other.

    A pattern is the rows that agree in all covariates, for which the model is evaluated once.

    Attributes
    ----------
    weights : ndarray
    overlap : float
        The share of their distributions of covariates that the groups have in common.
    """

    def __init__(self, second: Flags, covariates: Sequence[Grouping], rows: Codes) -> None:
        self._design: np.ndarray | None = None
        if len(covariates) > 1 or any(_is_number(each) for each in covariates):
            self._patterns, self._design = _design(covariates, rows)
        else:  # Each level has its own share, so there is nothing to fit.
            self._patterns = pd.factorize(covariates[0].codes[rows])[0] if covariates else 0 * rows
        counts, n_second = np.bincount(self._patterns), np.bincount(self._patterns, second)
        shares = n_second / counts if self._design is None else _fit(self._design, counts, n_second)
        mixes = counts * shares / n_second.sum(), counts * (1 - shares) / (counts - n_second).sum()
        self.overlap = min(float(np.minimum(*mixes).sum()), 1.0)
        self._second, self._counts, self._variances = second, counts, shares * (1 - shares)
        self._residuals = second - shares[self._patterns]
        self.weights = np.abs(self._residuals)

    def allow_for_fit(self, influences: Floats) -> Floats:
        """Rows' influences on a weighted mean, given those that they would have at fixed weights.

        Fitted weights remove the noise that the covariates explain. Leverages then correct for
        overfitting, as in the sandwich estimator HC2.
        """
        slopes = self._residuals + 1 - 2 * self._second  # Of a log weight, in the log odds.
        pulls = np.bincount(self._patterns, influences * slopes)
        if self._design is None:
            shifts = pulls / np.maximum(self._counts * self._variances, RIDGE)
        else:
            whitened = self._whitened
            shifts = whitened @ (pulls.astype(np.float32) @ whitened)
        adjusted: Floats = influences + self._residuals * shifts[self._patterns]
        return adjusted * self._inflation

    @cached_property
    def _whitened(self) -> np.ndarray:
        """The design, in coordinates in which the Hessian is the identity."""
        assert self._design is not None
        weighted = self._design * np.sqrt(self._counts * self._variances, dtype=np.float32)[:, None]
        energies, directions = np.linalg.eigh((weighted.T @ weighted).astype(float))
        kept = energies > 1e-6 * energies.max()  # Terms that repeat others leave only rounding.
        scaled = directions[:, kept] / np.sqrt(energies[kept] + RIDGE)
        return np.asarray(self._design @ scaled.astype(np.float32))

    @cached_property
    def _inflation(self) -> Floats:
        leverages = 1 / self._counts
        if self._design is not None:
            leverages = self._variances * np.einsum("ij,ij->i", self._whitened, self._whitened)
        return np.asarray((1 - leverages.clip(max=MOST_LEVERAGE))[self._patterns] ** -0.5)


class StandardisedRows:
    """Some `rows` of two groups, with their overlap weights. `sides` are 0 or 1 for each row."""

    def __init__(self, rows: Codes, sides: Codes, patients: Codes, model: OverlapWeights) -> None:
        self.rows, self.sides, self._all_patients, self._model = rows, sides, patients, model
        self.weights, self.overlap = model.weights, model.overlap
        self._groups, self._pooled = Grouping("sides", ("0", "1"), sides), everyone(len(rows))

    def rates(self, values: Flags) -> Proportion:
        """Each group's rate, with the effective size that weights and patients leave."""
        rate = Rate(self._cells, values[self._cells.rows]).estimate
        return Proportion(rate.value[0], rate.size[0])

    def combine(self, *terms: tuple[np.ndarray, Floats]) -> Linearised:
        """The sum of the groups' means of some values, each times that group's coefficient."""
        each = np.arange(len(self.rows))  # A patient may be in both groups, so rows are the units.
        cells = Cells(self._groups, self._pooled, each, self.sides, each, self.sides, self.weights)
        value, influences = 0.0, np.zeros(len(each))
        for values, coefficients in terms:
            means = Means(cells, values)
            value += float(means.value[0] @ coefficients)
            influences += means.unit_influences * coefficients[self.sides]
        by_row, patients = self._model.allow_for_fit(influences), self._all_patients
        by_patient = np.bincount(patients[self.rows], by_row, patients.max() + 1)
        return Linearised(value, by_patient.astype(float, copy=False))

    @cached_property
    def _cells(self) -> Cells:
        return Cells.cross(self._groups, self._pooled, self._all_patients[self.rows], self.weights)


def _is_number(covariate: Grouping) -> bool:
    return covariate.order is not None and covariate.order.continuous


def _design(covariates: Sequence[Grouping], rows: Codes) -> tuple[Codes, np.ndarray]:
    """Each row's pattern, and the patterns' terms: the covariates' own, and common combinations."""
    terms = [_terms(covariate, rows) for covariate in covariates]
    if len(covariates) > 1:
        crossed = number_distinct_rows([covariate.codes[rows] for covariate in covariates])
        common = np.bincount(crossed) >= max(FEWEST_TO_CROSS, LEAST_SHARE_TO_CROSS * len(rows))
        codes = np.where(common, np.cumsum(common), 0)[crossed]
        terms.append((codes, np.eye(common.sum() + 1)[:, 1:]))
    patterns = number_distinct_rows([codes for codes, _ in terms])
    examples = np.zeros(patterns.max() + 1, np.int64)
    examples[patterns] = np.arange(len(rows))
    n_terms = sum(table.shape[1] for _, table in terms)
    if len(examples) * n_terms > MOST_DESIGN_VALUES:
        raise InputError(
            f"The covariates make {n_terms:,} terms in {len(examples):,} combinations, and the "
            f"limit is {MOST_DESIGN_VALUES:,} for their product. Use fewer covariates at a time."
        )
    columns = [table.astype(np.float32)[codes[examples]] for codes, table in terms]
    return patterns, np.hstack([np.ones((len(examples), 1), np.float32), *columns])


def _terms(covariate: Grouping, rows: Codes) -> tuple[Codes, Floats]:
    """The rows' codes, and each code's terms: indicators, or a linear spline of a number."""
    values = covariate.positions()[rows] if _is_number(covariate) else np.empty(0)
    if np.isnan(values).all():
        codes, present = pd.factorize(covariate.codes[rows])
        return codes, np.eye(len(present))
    cuts = np.nanquantile(values, special.ndtr((NORMAL_SCORES[1:] + NORMAL_SCORES[:-1]) / 2))
    n_pieces = min(max(round(len(rows) ** 0.25), 2), MOST_PIECES)
    knots = special.ndtri(np.linspace(0, 1, n_pieces + 1)).clip(*NORMAL_SCORES[[0, -1]])
    table = np.zeros((len(NORMAL_SCORES) + 1, len(knots) + 1))
    for k, peak in enumerate(np.eye(len(knots))):
        table[:-1, k] = np.interp(NORMAL_SCORES, knots, peak)
    table[-1, -1] = 1  # The rows without a value.
    return np.where(np.isnan(values), len(NORMAL_SCORES), np.searchsorted(cuts, values)), table


def _fit(design: np.ndarray, counts: Codes, n_second: np.ndarray) -> Floats:
    """Each pattern's probability of the second group, by logistic regression."""
    from fairreg.metrics.logistic import fit_logistic  # scipy.optimize is slow to import.

    weights = np.r_[counts - n_second, n_second]
    present = np.flatnonzero(weights)
    y, patterns = np.divmod(present, len(counts))
    ridge = RIDGE / counts.sum()
    slopes, bias = fit_logistic(design[patterns], y, weights[present], 2, ridge=ridge)
    return np.asarray(special.expit(design @ slopes[0].astype(np.float32) + bias[0]), float)
