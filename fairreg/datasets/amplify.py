"""Bias amplification, from FCRO's protocol (Deng et al., IPMI 2023, Table 1)."""

from typing import Any

import numpy as np
import pandas as pd
import scipy  # It loads scipy.optimize, which is slow to import, on first use.

from fairreg.data.groups import (
    Attributes,
    Codes,
    Flags,
    Floats,
    encode_attributes,
    encode_patients,
)
from fairreg.data.targets import read_target
from fairreg.errors import InputError, preview, unknown_name

# Whole patients rule out an exact gap. The local search aims at the first, and may miss by the
# second.
_SEARCH_TOLERANCE = 0.001
_ACCEPTED_TOLERANCE = 0.01
_MAX_DRAWS = 20
# This many candidates cover the kinds of patient, and keep a step of the search cheap.
_CANDIDATES_PER_STEP = 500
# A rate far above 1 is a penalty that keeps the search from emptying a group.
_EMPTY_GROUP_RATE = 9.0


def amplify_bias(
    y: Any,
    *,
    sensitive_features: Any,
    patients: Any = None,
    gap: float = 0.12,
    pos_label: Any = None,
    keep_at_least: float = 0.25,
    random_state: int | None = 0,
    finding: Any = None,
) -> Codes:
    """Drop whole patients until every attribute's positive-rate gap is `gap`.

    The paper does not say whom it drops. Here the patients of each intersectional subgroup form
    two strata, with and without a positive row. A small optimisation finds the share of each
    stratum to keep that loses the fewest rows, and those patients are drawn at random. Each
    attribute's highest and lowest groups stay so; a gap that is wider than `gap` is narrowed.

    Parameters
    ----------
    y : array of shape (rows,) or (rows, findings)
        The labels.
    sensitive_features : Series, DataFrame, array or dict
        The attributes. A row with an unknown value does not count towards that attribute's gap.
    patients : array of shape (rows,), optional
        Ids. A patient's rows may differ in label and in group. By default each row is a patient.
    gap : float
        The highest positive rate among an attribute's groups, less the lowest, counted in rows.
    pos_label : optional
        The positive class, unless the labels are 0/1 or booleans.
    keep_at_least : float
        The share of each stratum that stays. Without it the cheapest way is to drop all of a
        subgroup's positives, which leaves its error rates undefined.
    random_state : int or None
        Seeds the draw.
    finding : optional
        Of several findings, the one whose gaps are set. Rows where it is unknown do not count.

    Returns
    -------
    ndarray
        The positions of the kept rows, in order. Their gaps are within 0.01 of `gap`.

    Raises
    ------
    InputError
        If no such rows are found.
    """
    for argument, share in (("gap", gap), ("keep_at_least", keep_at_least)):
        if not 0 <= share < 1:
            raise InputError(f"{argument} is {share!r}. Give a share from 0 to below 1, like 0.12.")
    positive, known = _positive_and_known(y, pos_label, finding)
    attributes = encode_attributes(sensitive_features, len(known))
    patient = encode_patients(patients, len(known))

    by_group = _GroupCounts(positive, known, attributes, patient)
    stratum = _strata(positive, attributes, patient)
    sizes = np.bincount(stratum)
    min_kept = np.maximum(np.ceil(keep_at_least * sizes), 1)
    shares = _shares_to_keep(
        by_group, stratum, np.bincount(stratum[patient]), min_kept / sizes, gap
    )

    rng = np.random.default_rng(random_state)
    closest = np.full(len(attributes.names), np.inf)
    for _ in range(_MAX_DRAWS):
        ranks = pd.Series(rng.random(len(stratum))).groupby(stratum).rank().to_numpy()
        drawn = ranks <= np.round(shares * sizes)[stratum]  # Each stratum's quota of patients.
        kept = _local_search(drawn, by_group, stratum, min_kept, gap, rng)
        reached = by_group.gaps(by_group.counts[kept].sum(axis=0))
        if np.abs(reached - gap).max() <= _ACCEPTED_TOLERANCE:
            return np.flatnonzero(kept[patient])
        closest = min(closest, reached, key=lambda gaps: np.abs(gaps - gap).max())
    listed = ", ".join(f"{g:.3f} for {n!r}" for n, g in zip(attributes.names, closest, strict=True))
    raise InputError(
        f"Dropping patients does not bring every gap to {gap}: the closest found is {listed}, "
        f"from {len(stratum)} patients. Choose a gap nearer to those, fewer attributes, more "
        f"patients, or a lower keep_at_least than {keep_at_least}."
    )


def _positive_and_known(y: Any, pos_label: Any, finding: Any) -> tuple[Flags, Flags]:
    target, labels = read_target(y)
    if labels.ndim > 1:
        findings = target.classes.tolist()
        if finding is None:
            raise InputError(
                "y holds several findings, and a gap is set for one. Name it with finding=: "
                f"{preview(map(repr, findings))}."
            )
        if finding not in findings:
            raise unknown_name("finding", finding, findings)
        labels = labels[:, findings.index(finding)]
    elif finding is not None:
        raise InputError(f"finding={finding!r} is for several findings. Here, pass pos_label.")
    return labels == target.positive(pos_label), labels >= 0


class _GroupCounts:
    """Positive rows and `known` rows, as (patients, 2, groups), and each attribute's groups."""

    def __init__(
        self, positive: Flags, known: Flags, attributes: Attributes, patient: Codes
    ) -> None:
        columns: list[list[Any]] = []
        self.spans: list[slice] = []
        for grouping in attributes.each():
            present = np.unique(grouping.codes[known & (grouping.codes >= 0)])
            if len(present) < 2:
                raise InputError(
                    f"The attribute {grouping.name!r} has fewer than two values, so it has no "
                    "gap. Leave it out."
                )
            self.spans.append(slice(len(columns), len(columns) + len(present)))
            for code in present:
                inside = known & (grouping.codes == code)
                columns.append([np.bincount(patient, rows) for rows in (inside & positive, inside)])
        self.counts: Floats = np.array(columns).T

    def gaps(self, totals: Floats) -> Floats:
        """Each attribute's gap, for totals of shape (..., 2, groups)."""
        rates = _positive_rates(totals)
        return np.stack([np.ptp(rates[..., span], axis=-1) for span in self.spans], axis=-1)


def _positive_rates(totals: Floats) -> Floats:
    positives, rows = totals[..., 0, :], totals[..., 1, :]
    penalties = np.full_like(rows, _EMPTY_GROUP_RATE)
    return np.asarray(np.divide(positives, rows, out=penalties, where=rows > 0))


def _strata(positive: Flags, attributes: Attributes, patient: Codes) -> Codes:
    """Number the patients by subgroup and class: those of their first positive row, if any."""
    order = np.lexsort((~positive, patient))
    row = order[np.unique(patient[order], return_index=True)[1]]
    subgroup = attributes.joint(keep_missing=True).codes
    return np.unique(2 * subgroup[row] + positive[row], return_inverse=True)[1]


def _shares_to_keep(
    by_group: _GroupCounts, stratum: Codes, n_rows: Codes, lowest: Floats, gap: float
) -> Floats:
    """The share of each stratum that keeps the most rows, in the continuous relaxation."""
    totals = np.zeros((len(n_rows), *by_group.counts.shape[1:]))
    np.add.at(totals, stratum, by_group.counts)
    row_shares = n_rows / n_rows.sum()
    result = scipy.optimize.minimize(
        lambda shares: -row_shares @ shares,
        np.ones(len(n_rows)),
        jac=lambda _: -row_shares,
        bounds=[(low, 1) for low in lowest],
        constraints=_gap_constraints(totals, by_group.spans, gap),
        method="SLSQP",
        options={"maxiter": 500, "ftol": 1e-9},
    )
    # Even where this fails it is a start, and the caller checks the gaps themselves.
    return np.asarray(np.clip(result.x, lowest, 1))


def _gap_constraints(totals: Floats, spans: list[slice], gap: float) -> list[Any]:
    """Each attribute's extreme groups differ by `gap`, and its other groups stay between them."""
    before = _positive_rates(totals.sum(axis=0))
    basis = np.eye(len(before))
    extremes, orderings = [], []
    for span in spans:
        low, *between, high = basis[span][np.argsort(before[span])]
        extremes.append(high - low)
        orderings += [contrast for group in between for contrast in (group - low, high - group)]

    def bounded(contrasts: list[Floats], at_least: float, at_most: float) -> Any:
        matrix = np.array(contrasts)
        return scipy.optimize.NonlinearConstraint(
            lambda shares: matrix @ _positive_rates(np.tensordot(shares, totals, 1)),
            at_least,
            at_most,
        )

    return [bounded(extremes, gap, gap), *([bounded(orderings, 0, np.inf)] if orderings else [])]


def _local_search(
    drawn: Flags,
    by_group: _GroupCounts,
    stratum: Codes,
    min_kept: Floats,
    gap: float,
    rng: np.random.Generator,
) -> Flags:
    """Correct the sample's gaps greedily, by dropping or restoring one patient at a time."""
    kept = drawn.copy()
    totals = by_group.counts[kept].sum(axis=0)
    while np.abs(misses := by_group.gaps(totals) - gap).max() > _SEARCH_TOLERANCE:
        has_spare = np.bincount(stratum, kept) > min_kept
        movable = rng.permutation(np.flatnonzero(~kept | has_spare[stratum]))[:_CANDIDATES_PER_STEP]
        after = totals + np.where(kept[movable], -1, 1)[:, None, None] * by_group.counts[movable]
        errors = np.square(by_group.gaps(after) - gap).sum(axis=1)
        if errors.min(initial=np.inf) >= np.square(misses).sum():
            break
        best = errors.argmin()
        kept[movable[best]] ^= True
        totals = after[best]
    return kept
