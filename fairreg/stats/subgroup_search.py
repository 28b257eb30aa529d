"""Searches for rules over up to three columns whose rows a model gets wrong more often."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from fairreg.data.groups import Codes, Flags, Floats
from fairreg.data.identifiers import MOST_NAMED_CATEGORIES, is_named_id

CUTS = (0.1, 0.2, 0.25, 0.35, 0.5, 0.65, 0.75, 0.8, 0.9)
FEWEST_NUMBERS = 7  # A column with fewer distinct numbers holds codes.
MOST_CATEGORIES = 30
# On each side of a rule: rows of the class that is searched. Of a condition: patients.
FEWEST_ROWS = 10
BEAM = 40
BLOCK = 128  # Rules are extended this many at a time, which bounds the memory.
SOFTNESS = 0.6  # In standard deviations of the normal scores.
# What a rule of each length must earn, in multiples of what the best condition gets by chance.
LENGTH_COSTS = {1: 0.0, 2: 0.5, 3: 1.5}
# A rule repeats a better one if their rows have a Jaccard index above this.
MOST_OVERLAP = 0.5


@dataclass(frozen=True)
class Conditions:
    """Statements about one column each. `holds` is (conditions, rows).

    `columns` are those that gave any.
    """

    texts: list[str]
    holds: Flags
    columns: tuple[str, ...]

    @classmethod
    def of(cls, table: pd.DataFrame, patients: Codes) -> "Conditions":
        """They depend on no label and no score, so both halves of the patients can share them."""
        repeated = patients.max() < len(patients) - 1

        def n_patients(rows: Flags) -> int:
            return int(np.count_nonzero(np.bincount(patients[rows]) if repeated else rows))

        found = [
            (str(name), text, holds)
            for name, column in table.items()
            if _can_be_searched(column, patients)
            for text, holds in _statements(column)
            if min(n_patients(holds), n_patients(~holds)) >= FEWEST_ROWS
        ]
        holds = np.array([holds for *_, holds in found], bool).reshape(len(found), len(table))
        return cls(
            [f"{name} {text}" for name, text, _ in found],
            holds,
            tuple(dict.fromkeys(name for name, *_ in found)),
        )

    def rows(self, rule: tuple[int, ...]) -> Flags:
        return np.asarray(self.holds[list(rule)].all(axis=0))

    def describe(self, rule: tuple[int, ...]) -> str:
        return " and ".join(self.texts[k] for k in sorted(rule))


def soft_errors(wrong: Flags, scores: Floats) -> Floats:
    """How wrong each row of one class is, given `scores` that rise with that.

    Near misses point to a subgroup too. Without scores, a row is just right or wrong.
    """
    if not len(scores) or wrong.all() or not wrong.any():
        return wrong.astype(float)
    normal_scores = special.ndtri((pd.Series(scores).rank().to_numpy() - 0.5) / len(scores))
    return np.asarray(special.expit((normal_scores + special.ndtri(wrong.mean())) / SOFTNESS))


def best_rules(
    conditions: Conditions, rows: Codes, wrong: Floats, count: int
) -> list[tuple[int, ...]]:
    """The rules that best single out the errors among `rows`, without near repeats.

    `wrong` runs from 0 to 1, as `soft_errors` gives it.
    All pairs are tried, since neither column need stand out alone. The best are then extended.
    """
    if len(rows) < 2 * FEWEST_ROWS:
        return []
    holds = conditions.holds[:, rows].astype(np.float32)
    singles = [(k,) for k in range(len(holds))]
    scored = _extend([()], np.ones((1, len(rows)), np.float32), holds, wrong)
    pairs = _extend(singles, holds, holds, wrong)
    beam = sorted(pairs, key=pairs.__getitem__, reverse=True)[:BEAM]
    inside = np.array([holds[list(rule)].prod(axis=0) for rule in beam])
    scored |= pairs | _extend(beam, inside, holds, wrong)
    by_chance = np.log(max(len(holds), 1))
    ranked = sorted(scored, key=lambda rule: by_chance * LENGTH_COSTS[len(rule)] - scored[rule])
    return without_repeats(ranked, conditions.holds[:, rows], count)


def without_repeats(
    rules: list[tuple[int, ...]], holds: Flags, count: int
) -> list[tuple[int, ...]]:
    """The first `count` rules that each pick other rows than those before."""
    kept: dict[tuple[int, ...], Flags] = {}
    for rule in rules:
        rows = np.asarray(holds[list(rule)].all(axis=0))
        shared = ((rows & other).sum() / max((rows | other).sum(), 1) for other in kept.values())
        if len(kept) < count and all(share <= MOST_OVERLAP for share in shared):
            kept[rule] = rows
    return list(kept)


def _extend(
    rules: list[Any], inside: np.ndarray, holds: np.ndarray, wrong: Floats
) -> dict[tuple[int, ...], float]:
    """The best rules that one more condition makes of these, with their log-likelihood ratios."""
    found: list[tuple[tuple[int, ...], float]] = []
    for start in range(0, len(rules), BLOCK):
        block = inside[start : start + BLOCK]
        sizes, errors = block @ holds.T, (block * wrong.astype(np.float32)) @ holds.T
        ratios = _log_likelihood_ratios(sizes.astype(float), errors.astype(float), wrong)
        best = np.argsort(-ratios, axis=None, kind="stable")[: 10 * BEAM]
        found += [
            (tuple(sorted({*rules[start + i], int(k)})), float(ratios[i, k]))
            for i, k in zip(*np.unravel_index(best, ratios.shape), strict=True)
            if ratios[i, k] > 0
        ]
    return dict(sorted(found, key=lambda entry: -entry[1])[: 10 * BEAM])


def _log_likelihood_ratios(sizes: Floats, errors: Floats, wrong: Floats) -> Floats:
    """Kulldorff's scan statistic for a higher error rate inside than outside; else 0."""

    def likelihood(errors: Any, sizes: Any) -> Any:
        rate = np.clip(errors / np.maximum(sizes, 1), 1e-9, 1 - 1e-9)
        return special.xlogy(errors, rate) + special.xlog1py(sizes - errors, -rate)

    n, total = len(wrong), wrong.sum()
    usable = (sizes >= FEWEST_ROWS) & (n - sizes >= FEWEST_ROWS) & (errors * n > total * sizes)
    split = likelihood(errors, sizes) + likelihood(total - errors, n - sizes)
    # Soft errors vary less than yes and no do, so the same difference is more evidence.
    dispersion = wrong.var() / (wrong.mean() * (1 - wrong.mean())) if np.ptp(wrong) else 1
    return np.where(usable, (split - likelihood(total, n)) / dispersion, 0)


def _can_be_searched(column: "pd.Series[Any]", patients: Codes) -> bool:
    """A list is no value, and a rule on ids or names would print one patient's."""
    if column.dtype == object and not all(issubclass(t, Hashable) for t in set(map(type, column))):
        return False
    if is_named_id(column):
        return False
    known = column.notna().to_numpy()
    if column.dtype.kind not in "iuf" or (column[known] != column[known].round()).any():
        return True
    # Many whole numbers, of which no two patients share one, are ids.
    owners = pd.Series(patients[known]).groupby(column[known].to_numpy()).nunique()
    return len(owners) <= MOST_NAMED_CATEGORIES or bool(owners.max() > 1)


def _statements(column: "pd.Series[Any]") -> Iterator[tuple[str, Flags]]:
    def where(holds: "pd.Series[Any]") -> Flags:
        return holds.to_numpy(dtype=bool, na_value=False)

    yield "is unknown", where(column.isna())
    if pd.api.types.infer_dtype(column) == "date":
        column = pd.to_datetime(column)
    known = column.dropna()
    if column.dtype.kind in "iufMm" and known.nunique() >= FEWEST_NUMBERS:
        quantiles = known.quantile(CUTS, interpolation="lower").unique()
        for cut in dict.fromkeys(_readable(quantiles)):
            text = f"{cut:.10g}" if isinstance(cut, float) else str(cut).removesuffix(" 00:00:00")
            yield f"<= {text}", where(column <= cut)
            yield f"> {text}", where(column > cut)
    else:
        for value in known.value_counts().index[:MOST_CATEGORIES]:
            text = f"{value:.10g}" if isinstance(value, float) else str(value)
            yield f"is {text}", where(column == value)


def _readable(cuts: Any) -> list[Any]:
    """Round the cuts themselves, so that a rule as it is written picks the same rows."""
    if cuts.dtype.kind == "M":  # A cut is one patient's date, which may be a date of birth.
        span = cuts.max() - cuts.min()
        if span > pd.Timedelta(days=365):
            return [cut.normalize().replace(day=1) for cut in cuts]
        return [cut.floor("D" if span > pd.Timedelta(days=10) else "h") for cut in cuts]
    if cuts.dtype.kind != "f":
        return list(cuts)
    finite = [float(cut) for cut in cuts if np.isfinite(cut)]
    digits = 2 - int(np.floor(np.log10(np.ptp(finite) or 1e-4))) if finite else 0
    return [round(cut, digits) + 0.0 for cut in finite]  # Adding 0 turns -0 into 0.
