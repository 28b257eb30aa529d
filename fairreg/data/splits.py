"""Splits that keep each patient on one side, stratified by label and group.

`strata` has one code a row. It may have further columns that each mark the cases of a finding.
"""

import numpy as np

from fairreg.data.groups import Codes, Flags, Floats
from fairreg.errors import InputError


def hold_out(strata: Codes, patients: Codes, share: float, seed: int) -> tuple[Codes, Codes]:
    """Return the positions to keep, and about `share` of them to hold out."""
    if not 0 < share < 1:
        raise InputError(f"The share of rows to hold out must be between 0 and 1, not {share}.")
    held = _places(strata, patients, seed, np.array([share, 1 - share])) == 0
    if held.all() or not held.any():
        raise InputError(
            f"{len(np.unique(patients))} patients are too few to hold out {share:.0%}."
        )
    return np.flatnonzero(~held), np.flatnonzero(held)


def folds(strata: Codes, patients: Codes, n_folds: int, seed: int) -> list[tuple[Codes, Codes]]:
    """Return the kept and the held-out positions of each fold."""
    if not 2 <= n_folds <= len(np.unique(patients)):
        raise InputError(f"folds must be from 2 to the number of patients, not {n_folds}.")
    fold = _places(strata, patients, seed, np.full(n_folds, 1 / n_folds))
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(n_folds)]


def _places(strata: Codes, patients: Codes, seed: int, shares: Floats) -> Codes:
    """Deal patients out, stratum by stratum, each to the part that is furthest behind its share.

    scikit-learn's StratifiedGroupKFold refuses strata smaller than the number of folds, which
    intersections are full of, and makes equal parts only.
    """
    columns = strata.reshape(len(strata), -1)
    strata, cases = columns[:, 0], columns[:, 1:]
    _, patient, sizes = np.unique(patients, return_inverse=True, return_counts=True)
    by_rarity = np.argsort(-np.bincount(strata)[strata], kind="stable")
    stratum = np.zeros(len(sizes), np.int64)
    stratum[patient[by_rarity]] = strata[by_rarity]  # A patient counts in their rarest stratum.
    rng = np.random.default_rng(seed)
    place, behind = np.zeros(len(sizes), np.int64), rng.random(len(shares)) / 2
    step = shares * sizes.min()
    for next_patient in np.lexsort((rng.random(len(sizes)), stratum)):
        # Blind to this patient's size, or the larger part would get all who have many rows.
        place[next_patient] = part = (behind + step).argmax()
        behind += shares * sizes[next_patient]
        behind[part] -= sizes[next_patient]
    carries = np.zeros((len(sizes), cases.shape[1]), bool)
    np.logical_or.at(carries, patient, cases > 0)
    _spread_rare(place, carries, len(shares), rng)
    return place[patient]


def _spread_rare(place: Codes, carries: Flags, n_parts: int, rng: np.random.Generator) -> None:
    """Move a patient wherever all who carry a finding fell into one part."""
    for finding in np.argsort(carries.sum(axis=0), kind="stable"):
        carriers = np.flatnonzero(carries[:, finding])
        if len(carriers) < 2 or np.ptp(place[carriers]):
            continue
        source = place[carriers[0]]
        # Whoever is this part's only carrier of another finding has to stay.
        needed = np.asarray(carries[:, carries[place == source].sum(axis=0) == 1].any(axis=1))
        if len(free := carriers[~needed[carriers]]):
            place[rng.choice(free)] = (source + 1) % n_parts
