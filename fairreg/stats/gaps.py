"""The bundled gaps of one grouping, each with its interval, noise floor, p-value and groups."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from fairreg.data.groups import Codes, Floats
from fairreg.metrics.statistics import largest, spread
from fairreg.stats import significance
from fairreg.stats.bounds import Bounds, Estimate, Proportion, sum_bounds
from fairreg.stats.cells import Cells
from fairreg.stats.quantities import Quantity
from fairreg.stats.ranges import GroupEstimates, GroupPair
from fairreg.stats.risk import BANDS

Row = dict[str, Any]
Estimates = Mapping[str, Estimate]

# A term is a quantity, or a sum or difference of two. Each gap is the widest range among its
# terms, over all classes and levels. For deodds, |a| + |b| = max(|a + b|, |a - b|); its single
# rates serve the groups that lack a class.
TERMS = {
    "delta_auc": ("auc",),
    "dpd": ("decision_rate",),
    "delta_ed": ("tpr", "fpr"),
    "deodds": ("tpr + fpr", "tpr - fpr", "tpr", "fpr"),
    "tpr_gap": ("tpr",),
    "calibration_gap": BANDS,
    "mean_gap": ("mean",),
}
OF_DECISIONS = ("dpd", "delta_ed", "deodds", "tpr_gap")
# Each test asks whether the groups differ in some quantities. Gaps that share those share the
# test, so a gap that adds no quantity costs no power.
TESTS = {
    "mean": ("mean",),
    "tpr": ("tpr",),
    "risk": BANDS,
    "fpr": ("fpr",),
    "auc": ("auc",),
    "decision_rate": ("decision_rate",),
}


@dataclass(frozen=True)
class ClassStatistics:
    """What the gaps need of one class.

    Attributes
    ----------
    estimates, counts : dict
        By quantity, its estimate in each cell, and the rows behind that.
    null_ranges : dict
        By term, its range over the groups in each permutation, at the worst level.
    test_statistics : dict
        By test, the observed statistic and then each permutation's.
    """

    label: Any
    estimates: dict[str, Estimate]
    counts: dict[str, Floats]
    null_ranges: dict[str, Floats]
    test_statistics: dict[str, Floats]


def made_of(table: Mapping[str, Sequence[str]], quantities: Collection[str]) -> list[str]:
    """The entries of `TERMS` or `TESTS` that these quantities suffice for."""
    return [name for name, terms in table.items() if terms[-1] in quantities]


def tests_of(metric: str) -> list[str]:
    """The tests of which one must find a difference for this gap to exceed noise."""
    return made_of(TESTS, TERMS[metric])


def permute_groups(
    label: Any,
    quantities: Mapping[str, Quantity],
    crossed: Sequence[Codes],
    n_draws: int,
    rng: np.random.Generator,
) -> ClassStatistics:
    """Draw one class's quantities under the null, and summarise each draw."""
    estimates: dict[str, Estimate] = {name: q.estimate for name, q in quantities.items()}
    null = {name: quantity.null_draws(n_draws, rng) for name, quantity in quantities.items()}
    test_statistics = {}
    for test in made_of(TESTS, quantities):
        # Bands of scores count as levels do: a difference may be in one, or add up over them.
        values = [np.concatenate([estimates[q].value[None], null[q]]) for q in TESTS[test]]
        variances = [quantities[q].null_variance for q in TESTS[test]]
        test_statistics[test] = significance.max_chi_square(
            np.concatenate(values, axis=1), np.concatenate(variances), crossed
        )
    null |= {q: null[q].clip(0, 1) for q in null if isinstance(estimates[q], Proportion)}
    terms = {term for metric in made_of(TERMS, quantities) for term in TERMS[metric]}
    ranges = {term: largest(spread(_term_values(term, null))) for term in terms}
    counts = {name: quantity.counts for name, quantity in quantities.items()}
    return ClassStatistics(label, estimates, counts, ranges, test_statistics)


def over_classes(test: str, classes: Sequence[ClassStatistics]) -> Floats:
    """A test's statistic in each draw, for the class where it is largest."""
    return np.asarray(np.max([c.test_statistics[test] for c in classes], axis=0))


def compare_groups(terms: Sequence[str], classes: Sequence[Estimates]) -> GroupEstimates:
    """Stack the terms into rows, by class, then term, then level."""

    @cache
    def bounds(tail: float) -> Bounds:
        return Bounds.concatenate([_term_bounds(term, c, tail) for c in classes for term in terms])

    return GroupEstimates(bounds)


def gap_row(metric: str, classes: Sequence[ClassStatistics], cells: Cells) -> Row:
    """One row of the table of gaps; only a NaN value if no two groups can be compared."""
    estimates = compare_groups(TERMS[metric], [c.estimates for c in classes])
    widest = estimates.widest()
    if np.isinf(widest.value):
        return {"value": np.nan}
    null_gaps = np.array([c.null_ranges[term] for c in classes for term in TERMS[metric]]).T
    test_statistics = np.max([over_classes(test, classes) for test in tests_of(metric)], axis=0)
    of_class, term, level = locate(widest, TERMS[metric], classes, cells)
    # The normal limits of a tiny group's risk reach beyond any difference between two risks.
    most = max(1.0, widest.value) if TERMS[metric] == BANDS else np.inf
    return {
        "value": widest.value,
        "low": estimates.low(),
        "high": min(estimates.high(), most),
        "noise_floor": float(largest(null_gaps).mean()),
        "p_value": significance.p_value(test_statistics),
        "higher_group": cells.groups.labels[widest.higher],
        "lower_group": cells.groups.labels[widest.lower],
        "quantity": term,
        "class": of_class.label,
        "level": cells.level_name(level, [widest.lower, widest.higher]),
    }


def locate(
    pair: GroupPair, terms: Sequence[str], classes: Sequence[ClassStatistics], cells: Cells
) -> tuple[ClassStatistics, str, int]:
    """The class, term and level of a pair's row in `compare_groups`."""
    k, term, level = np.unravel_index(pair.row, (len(classes), len(terms), cells.shape[0]))
    return classes[int(k)], terms[int(term)], int(level)


def _term_values(term: str, quantities: Mapping[str, Floats]) -> Floats:
    match term.split():
        case [first, "+", second]:
            return quantities[first] + quantities[second]
        case [first, "-", second]:
            return quantities[first] - quantities[second]
    return quantities[term]


def _term_bounds(term: str, estimates: Estimates, tail: float) -> Bounds:
    if term in estimates:
        return estimates[term].bounds(tail)
    first, sign, second = term.split()
    return sum_bounds(estimates[first], estimates[second], tail, subtract=sign == "-")
