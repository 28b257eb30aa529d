"""What a row's shift depends on: its attributes, or estimates of them from its features."""

from typing import Any, Self

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fairreg._utils.memo import stored_array
from fairreg.data.groups import MISSING, Codes, Flags, Floats, Grouping
from fairreg.metrics.logistic import fit_logistic, softmax
from fairreg.repair.path import ShiftFeatures, spread_of
from fairreg.repair.rates import distinct_groups
from fairreg.repair.rows import LabelledRows, ScoredRows

# For a shift of its own, a group must expect this many of the rarer decision among so many.
FEWEST_EXPECTED_TO_SHIFT, FEWEST_PATIENTS = 5, 10
FOLDS = 3
FAR_ROW_WEIGHT = 0.1  # In a head, beside 1 more for a row at the threshold.
MOST_ROWS = 30_000  # For each head.
PRIOR_VARIANCE = 2.0  # Of a head's log-odds, which sets its ridge penalty.


class KnownAttributes(msgspec.Struct, frozen=True, tag="known"):
    """One-hot codes of the attributes, and perhaps of their intersections.

    Attributes
    ----------
    groups : list of list of int
        The groups that have a column: a code for each attribute, or -1 for any value.
    shares : list of float
        Each column's mean, which a row gets where it is unknown.
    small : list of list of int
        Each attribute's codes that are too rare for a column, and count as unknown.
    """

    groups: list[list[int]]
    shares: list[float]
    small: list[list[int]]

    @classmethod
    def fit(cls, rows: LabelledRows) -> tuple[Self, ShiftFeatures]:
        attributes, width = rows.distinct, len(rows.distinct.names)
        large = [_measurable(rows, one) for one in attributes.each()]
        small = [np.flatnonzero(~own).tolist() for own in large]
        chosen = [
            np.where(np.arange(width) == column, code, MISSING)
            for column, own in enumerate(large)
            for code in np.flatnonzero(own)
        ]
        codes = _without(attributes.codes, small)
        if rows.intersections and width > 1:
            joint = attributes.joint(keep_missing=True)
            crossed = _measurable(rows, joint)[joint.codes]
            chosen += list(codes[crossed & (codes >= 0).all(axis=1)])
        groups = np.array(chosen, np.int64).reshape(-1, width)
        member, known = _membership(codes, groups)
        weights = np.bincount(rows.cells // 2, rows.weights, len(codes))
        shares = weights @ member / (weights @ known)
        made = cls(groups.tolist(), shares.tolist(), small)
        averaged = ~np.asarray(known.all(axis=1)) if rows.intersections and width > 1 else None
        return made, ShiftFeatures(made._table(codes), rows.cells // 2, averaged)

    def transform(self, rows: ScoredRows) -> ShiftFeatures:
        assert rows.attributes is not None
        index, distinct = distinct_groups(rows.attributes)
        return ShiftFeatures(self._table(_without(distinct.codes, self.small)), index)

    def _table(self, codes: Codes) -> Floats:
        groups = np.array(self.groups, dtype=np.int64).reshape(-1, codes.shape[1])
        member, known = _membership(codes, groups)
        return np.where(known, member, self.shares)


class GroupShifts(msgspec.Struct, frozen=True, tag="groups"):
    """One column, which holds the shift of each row's intersectional group.

    Attributes
    ----------
    groups, shifts : list
        The groups of the fit, as a code for each attribute, and their shifts.
    wider, wider_shifts : list
        Groups with -1 for any value. A new group gets the largest shift of those that it is in.
    """

    groups: list[list[int]]
    shifts: list[float]
    wider: list[list[int]]
    wider_shifts: list[float]

    def transform(self, rows: ScoredRows) -> ShiftFeatures:
        assert rows.attributes is not None
        index, distinct = distinct_groups(rows.attributes)
        member = _membership(distinct.codes, np.array(self.wider, np.int64))[0]
        cautious = np.where(member, self.wider_shifts, -np.inf).max(axis=1)
        own = dict(zip(map(tuple, self.groups), self.shifts, strict=True))
        shifts = list(map(own.get, map(tuple, distinct.codes.tolist()), cautious))
        return ShiftFeatures(np.array(shifts)[:, None], index)


class EstimatedAttributes(msgspec.Struct, frozen=True, tag="estimated"):
    """P(attribute | features, class) for both classes, from one logistic head for each attribute.

    Xian and Zhao show that the best fair classifier without attributes is linear in these.

    Attributes
    ----------
    logit_scale : list of float
        The centre and spread by which the model's own logit is made one more feature.
    heads : list of array (values, features + 3)
        Weights for the features, the logit, the class and a constant.
    """

    logit_scale: list[float]
    heads: list[Any]

    @classmethod
    def fit(cls, rows: LabelledRows) -> tuple[Self, ShiftFeatures]:
        """These rows' estimates are made out of fold. New rows get the mean of the folds' heads."""
        rng, attributes = np.random.default_rng(rows.seed), rows.distinct
        scale = [float(np.median(rows.raw_logits)), spread_of(rows.raw_logits, rows.weights)]
        design = _design(rows, scale)
        # Only rows near the threshold change their decision, so the heads attend to those.
        attention = np.exp(-0.5 * ((rows.raw_logits - rows.cut) / scale[1]) ** 2) + FAR_ROW_WEIGHT
        fold = rng.permutation(rows.patients.max() + 1)[rows.patients] % FOLDS
        joint = rows.intersections and len(attributes.names) > 1
        heads, estimates = [], [np.empty((len(design), 0))]
        for grouping in attributes.groupings() if joint else attributes.each():
            large = _measurable(rows, grouping)
            numbers = np.append(np.where(large, np.cumsum(large) - 1, MISSING), MISSING)
            codes = numbers[grouping.codes[rows.cells // 2]]
            if codes.max() < 1 or len(set(fold[codes >= 0])) < 2:
                continue
            fitted, own = [], np.empty((len(design), 2 * (codes.max() + 1)))
            for k in range(FOLDS):
                kept = rng.permutation(np.flatnonzero((fold != k) & (codes >= 0)))[:MOST_ROWS]
                weights = rows.weights[kept] * attention[kept]
                labels = rows.truth[kept], codes[kept]
                fitted.append(_fit_head(design[kept], *labels, weights, codes.max() + 1))
                own[fold == k] = _estimate(design[fold == k], fitted[-1])
            heads.append(np.mean(fitted, axis=0).tolist())
            estimates.append(own)
        return cls(scale, heads), ShiftFeatures(np.hstack(estimates), np.arange(len(design)))

    def transform(self, rows: ScoredRows) -> ShiftFeatures:
        design = _design(rows, self.logit_scale)
        estimates = [_estimate(design, stored_array(head)) for head in self.heads]
        return ShiftFeatures(np.hstack([design[:, :0], *estimates]), np.arange(len(design)))


def _measurable(rows: LabelledRows, grouping: Grouping) -> Flags:
    """Which groups have enough patients that a harmful shift would show in a compared rate.

    `grouping` codes the rows' intersectional groups.
    """
    codes, n_groups = grouping.codes[rows.cells // 2], len(grouping.labels)
    enough = np.zeros(n_groups, bool)
    for classes in rows.constraint.classes:
        own = np.isin(rows.truth, classes) & (codes >= 0)
        if own.any():
            rate = np.average(rows.raw_logits[own] >= rows.cut, weights=rows.weights[own])
            members = pd.unique(rows.patients[own] * n_groups + codes[own]) % n_groups
            sizes = np.bincount(members, minlength=n_groups)
            expected = sizes * min(rate, 1 - rate)
            enough |= (sizes >= FEWEST_PATIENTS) & (expected >= FEWEST_EXPECTED_TO_SHIFT)
    return enough


def _membership(codes: Codes, groups: Codes) -> tuple[NDArray[Any], NDArray[Any]]:
    """For each row and group: whether the row is in it, and whether that is known."""
    member, known = np.ones((2, len(codes), len(groups)), bool)
    for own, wanted in zip(codes.T, groups.T, strict=True):
        member &= (wanted < 0) | (own[:, None] == wanted)
        known &= (wanted < 0) | (own[:, None] >= 0)
    return member, known


def _without(codes: Codes, dropped: list[list[int]]) -> Codes:
    """Make these codes of each attribute unknown."""
    kept = codes.copy()
    for column, own in enumerate(dropped):
        kept[np.isin(codes[:, column], own), column] = MISSING
    return kept


def _design(rows: ScoredRows, scale: list[float]) -> NDArray[Any]:
    assert rows.features is not None
    standardised = ((rows.raw_logits - scale[0]) / scale[1]).clip(-4, 4)
    return np.column_stack([rows.features, standardised.astype(np.float32)])


def _fit_head(
    design: NDArray[Any], truth: Flags, codes: Codes, weights: Floats, n_values: int
) -> Floats:
    # The class is scaled up, so that the ridge hardly shrinks its weight.
    boost = np.float32(design.shape[1] ** 0.5)
    ridge = max(float(design.var(0).sum()), 1) / (PRIOR_VARIANCE * len(design))
    with_class = np.column_stack([design, boost * truth])
    slopes, bias = fit_logistic(with_class, codes, weights, n_values, ridge=ridge)
    head = np.column_stack([slopes[:, :-1], boost * slopes[:, -1], bias])
    return np.vstack([np.zeros_like(head), head]) if n_values == 2 else head


def _estimate(design: NDArray[Any], head: Floats) -> Floats:
    logits = design @ head[:, :-2].T + head[:, -1]
    return np.hstack([softmax(logits), softmax(logits + head[:, -2])])
