"""What a row's shift depends on: its attributes, or estimates of them from its features."""

import warnings
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from fairreg.data.coder import TableCoder
from fairreg.data.groups import MISSING, NOT_RECORDED, Attributes, Codes, Floats, encode_attributes
from fairreg.errors import FairregWarning
from fairreg.metrics.logistic import fit_logistic
from fairreg.repair.path import ShiftFeatures, spread_of
from fairreg.repair.rates import FEWEST_PATIENTS, Cohort, measurable
from fairreg.repair.shift import Goal

FOLDS = 3
FAR_ROW_WEIGHT = 0.1  # In a head, beside 1 more for a row at the threshold.
MOST_ROWS = 30_000  # For each head.
PRIOR_VARIANCE = 2.0  # Of a head's log-odds, which sets its ridge penalty.


@dataclass(frozen=True)
class KnownAttributes:
    """One-hot codes of the attributes, and perhaps of their intersections.

    Attributes
    ----------
    values : dict
        Each attribute's values.
    groups : list of list of int
        The groups that have a column: a code for each attribute, or -1 for any value.
    shares : list of float
        Each column's mean, which a row gets where it is unknown.
    small : list of list of int
        Each attribute's codes that are too rare for a column, and count as unknown.
    unrecorded : list of int
        Each attribute's code for a row without a value, or -1 if the fit had no such row.
    """

    values: dict[str, list[str]]
    groups: list[list[int]]
    shares: list[float]
    small: list[list[int]] = field(default_factory=list)
    unrecorded: list[int] = field(default_factory=list)

    @classmethod
    def fit(cls, cohort: Cohort, goal: Goal) -> tuple[Self, ShiftFeatures]:
        attributes, width = cohort.attributes, len(cohort.attributes.names)
        large = [measurable(cohort, one, goal.cut, goal.constraints) for one in attributes.each()]
        small = [np.flatnonzero(~own).tolist() for own in large]
        chosen = [
            np.where(np.arange(width) == column, code, MISSING)
            for column, own in enumerate(large)
            for code in np.flatnonzero(own)
        ]
        codes = _without(attributes.codes, small)
        if goal.intersections and width > 1:
            joint = attributes.joint(keep_missing=True)
            crossed = measurable(cohort, joint, goal.cut, goal.constraints)[joint.codes]
            chosen += list(codes[crossed & (codes >= 0).all(axis=1)])
        groups = np.array(chosen, np.int64).reshape(-1, width)
        member, known = _membership(codes, groups)
        weights = np.bincount(cohort.groups, cohort.weights, len(codes))
        shares = weights @ member / (weights @ known)
        values = dict(zip(attributes.names, map(list, attributes.values), strict=True))
        unrecorded = [v.index(NOT_RECORDED) if NOT_RECORDED in v else -1 for v in values.values()]
        made = cls(values, groups.tolist(), shares.tolist(), small, unrecorded)
        return made, ShiftFeatures(made._table(codes), cohort.groups)

    def transform(self, sensitive_features: Any, n_rows: int) -> ShiftFeatures:
        given = encode_attributes(sensitive_features, n_rows)
        matched = given.matching(self.values)
        # Matching makes a new value unknown too, so the empty cells are matched by themselves.
        marks = Attributes(given.names, (("",),) * len(given.names), -1 * (given.codes >= 0))
        empty = marks.matching({name: [""] for name in self.values}).codes == 0
        self._warn_of(empty)
        codes = np.where(empty, self.unrecorded or MISSING, matched.codes)
        index, distinct = distinct_groups(Attributes(matched.names, matched.values, codes))
        return ShiftFeatures(self._table(_without(distinct.codes, self.small)), index)

    def _warn_of(self, empty: NDArray[np.bool_]) -> None:
        for column, (name, rows) in enumerate(zip(self.values, empty.T, strict=True)):
            unseen = bool(self.unrecorded) and self.unrecorded[column] == MISSING
            if (unseen and rows.any()) or (rows.all() and len(rows) >= FEWEST_PATIENTS):
                warnings.warn(
                    f"In {rows.sum()} of {len(rows)} rows, {name!r} is empty, so the repair cannot "
                    "narrow its gap among them. Check that this column was read.",
                    FairregWarning,
                    stacklevel=6,
                )

    def _table(self, codes: Codes) -> Floats:
        groups = np.array(self.groups, dtype=np.int64).reshape(-1, codes.shape[1])
        member, known = _membership(codes, groups)
        return np.where(known, member, self.shares)


@dataclass(frozen=True)
class EstimatedAttributes:
    """P(attribute | features, class) for both classes, from one logistic head for each attribute.

    Xian and Zhao show that the best fair classifier without attributes is linear in these.

    Attributes
    ----------
    coder : TableCoder
    logit_scale : list of float
        The centre and spread by which the model's own logit is made one more feature.
    heads : list of array (values, features + 3)
        Weights for the features, the logit, the class and a constant.
    """

    coder: TableCoder
    logit_scale: list[float]
    heads: list[Any]

    @classmethod
    def fit(
        cls, cohort: Cohort, goal: Goal, coder: TableCoder, matrix: NDArray[Any], seed: int
    ) -> tuple[Self, ShiftFeatures]:
        """These rows' estimates are made out of fold. New rows get the mean of the folds' heads."""
        rng, attributes = np.random.default_rng(seed), cohort.attributes
        scale = [float(np.median(cohort.logits)), spread_of(cohort.logits, cohort.weights)]
        design = _design(matrix, cohort.logits, scale)
        # Only rows near the threshold change their decision, so the heads attend to those.
        attention = np.exp(-0.5 * ((cohort.logits - goal.cut) / scale[1]) ** 2) + FAR_ROW_WEIGHT
        fold = rng.permutation(cohort.patients.max() + 1)[cohort.patients] % FOLDS
        joint = goal.intersections and len(attributes.names) > 1
        heads, estimates = [], [np.empty((len(design), 0))]
        for grouping in attributes.groupings() if joint else attributes.each():
            large = measurable(cohort, grouping, goal.cut, goal.constraints)
            numbers = np.append(np.where(large, np.cumsum(large) - 1, MISSING), MISSING)
            codes = np.where(cohort.weights > 0, numbers[grouping.codes[cohort.groups]], MISSING)
            if codes.max() < 1 or len(set(fold[codes >= 0])) < 2:
                continue
            fitted, found = [], np.empty((len(design), 2 * (codes.max() + 1)))
            for k in range(FOLDS):
                rows = rng.permutation(np.flatnonzero((fold != k) & (codes >= 0)))[:MOST_ROWS]
                attended = cohort.take(rows, cohort.weights[rows] * attention[rows])
                fitted.append(_fit_head(design[rows], attended, codes[rows], codes.max() + 1))
                found[fold == k] = _estimate(design[fold == k], fitted[-1])
            heads.append(np.mean(fitted, axis=0).tolist())
            estimates.append(found)
        return cls(coder, scale, heads), ShiftFeatures(np.hstack(estimates), np.arange(len(design)))

    def transform(self, features: Any, logits: Floats) -> ShiftFeatures:
        return self.estimate(self.coder.encode(features, len(logits)), logits)

    def estimate(self, matrix: NDArray[Any], logits: Floats) -> ShiftFeatures:
        """`transform`, for features that are encoded already."""
        design = _design(matrix, logits, self.logit_scale)
        estimates = [_estimate(design, np.array(head)) for head in self.heads]
        return ShiftFeatures(np.hstack(estimates), np.arange(len(design)))


def distinct_groups(attributes: Attributes) -> tuple[Codes, Attributes]:
    """Each row's intersectional group, and the attributes of each such group."""
    groups = attributes.joint(keep_missing=True)
    example = np.zeros(len(groups.labels), np.int64)
    example[groups.codes] = np.arange(len(groups.codes))
    return groups.codes, attributes.take(example)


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


def _design(matrix: NDArray[Any], logits: Floats, scale: list[float]) -> NDArray[Any]:
    standardised = ((logits - scale[0]) / scale[1]).clip(-4, 4)
    return np.column_stack([matrix, standardised.astype(np.float32)])


def _fit_head(design: NDArray[Any], cohort: Cohort, codes: Codes, n_values: int) -> Floats:
    # The class is scaled up, so that the ridge hardly shrinks its weight.
    boost = np.float32(design.shape[1] ** 0.5)
    ridge = max(float(design.var(0).sum()), 1) / (PRIOR_VARIANCE * len(design))
    with_class = np.column_stack([design, boost * cohort.truth])
    weights, bias = fit_logistic(with_class, codes, cohort.weights, n_values, ridge=ridge)
    head = np.column_stack([weights[:, :-1], boost * weights[:, -1], bias])
    return np.vstack([np.zeros_like(head), head]) if n_values == 2 else head


def _estimate(design: NDArray[Any], head: Floats) -> Floats:
    logits = design @ head[:, :-2].T + head[:, -1]
    return np.hstack([softmax(logits, axis=1), softmax(logits + head[:, -2], axis=1)])
