"""Histogram gradient boosting, with trees that grow leaf by leaf, as LightGBM's do.

scikit-learn's version gives no public access to its trees, so they could be saved only by pickle.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import log_softmax

from fairreg import Codes
from fairreg_baselines.heads import Matrix

Table = NDArray[np.float32]

RIDGE = 1.0
FEWEST_IN_LEAF = 20
PATIENCE = 10  # Rounds without a gain on the held-out rows.
# The search for a split reads every cut, so a wide or short table's columns get fewer each.
ALL_CUTS, FEWEST_BINS, MOST_BINS = 8192, 32, 255
# Exactly halfway between 7.2 and 7.4, a cut would leave a new 7.3 to be placed by its rounding.
NEARLY_HALF = 0.5 + 0.01 / np.pi


class Bins:
    """Every column's candidate cuts in one list, and the highest cut that each value exceeds."""

    def __init__(self, X: Table) -> None:
        self.by_column = np.ascontiguousarray(X.T)
        distinct = [np.unique(column, return_counts=True) for column in self.by_column]
        n_continuous = max(1, sum(len(values) > FEWEST_BINS for values, _ in distinct))
        n_bins = min(ALL_CUTS // n_continuous, len(X) // FEWEST_BINS, MOST_BINS)
        each = [_cuts(values, counts, max(n_bins, FEWEST_BINS)) for values, counts in distinct]
        sizes = np.array([len(cuts) for cuts in each])
        ends = np.cumsum(sizes)
        self.cuts, self.columns = np.concatenate(each), np.repeat(np.arange(len(each)), sizes)
        self.ends = ends[self.columns]
        exceeded = np.column_stack(list(map(np.searchsorted, each, self.by_column)))
        # The lowest bin is left out, which makes one-hot columns nearly free.
        above = exceeded > 0
        slots = (exceeded + ends - sizes - 1)[above].astype(np.int32)
        starts = np.r_[0, np.cumsum(above.sum(1))]
        self.members = sparse.csr_matrix(
            (np.ones(len(slots)), slots, starts), shape=(len(X), len(self.cuts))
        )

    def right_of_cuts(self, rows: Codes, terms: Matrix) -> Matrix:
        """The sums of `terms` over those of `rows` that exceed each cut, shaped (terms, cuts)."""
        members = self.members if len(rows) == len(terms) else self.members[rows]
        running = np.zeros((terms.shape[1], len(self.cuts) + 1))
        np.cumsum((members.T @ terms.take(rows, axis=0)).T, axis=1, out=running[:, 1:])
        return np.asarray(running.take(self.ends, axis=1) - running[:, :-1])


@dataclass
class Node:
    """`total` and `right` hold sums of gradients, Hessians and rows. `cut` is its best split."""

    rows: Codes
    total: Matrix
    right: Matrix
    gain: float = 0.0
    cut: int = 0

    def __post_init__(self) -> None:
        gradient, hessian, count = self.total
        if count < 2 * FEWEST_IN_LEAF or not self.right.size:
            return
        gains = _score(*self.right[:2]) + _score(gradient - self.right[0], hessian - self.right[1])
        gains *= (self.right[2] >= FEWEST_IN_LEAF) & (self.right[2] <= count - FEWEST_IN_LEAF)
        self.cut = int(gains.argmax())
        self.gain = float(gains[self.cut] - _score(gradient, hessian))

    @property
    def value(self) -> float:
        """The Newton step for its rows."""
        return float(-self.total[0] / (self.total[1] + RIDGE))


@dataclass(frozen=True)
class Tree:
    """One entry for each node. A value above the cut goes right, and a leaf is its own child."""

    columns: Codes
    cuts: Table
    children_of: Codes
    values: Matrix

    def predict(self, X: Table) -> Matrix:
        rows, nodes, before = np.arange(len(X)), np.zeros(len(X), np.int64), -1
        while np.any(nodes != before):
            right = X[rows, self.columns[nodes]] > self.cuts[nodes]
            nodes, before = self.children_of[nodes, 1 * right], nodes
        return self.values[nodes]


def grow(bins: Bins, terms: Matrix, leaves: int, shrinkage: float) -> tuple[Tree, Matrix]:
    """Split the leaf that gains most, again and again. Return the tree and each row's value."""
    everyone = np.arange(len(terms))
    nodes = [Node(everyone, terms.sum(0), bins.right_of_cuts(everyone, terms))]
    size = 2 * leaves - 1
    columns, cuts = np.zeros(size, np.int64), np.zeros(size, np.float32)
    children, open_leaves = np.arange(size)[:, None].repeat(2, axis=1), [0]
    while len(nodes) < size:
        best = max(open_leaves, key=lambda leaf: nodes[leaf].gain)
        parent = nodes[best]
        if parent.gain <= 0:
            break
        columns[best], cuts[best] = bins.columns[parent.cut], bins.cuts[parent.cut]
        children[best] = len(nodes), len(nodes) + 1
        open_leaves.remove(best)
        open_leaves += children[best].tolist()
        nodes += _split(parent, bins, terms)
    values, fitted = np.zeros(size), np.empty(len(terms))
    for leaf in open_leaves:
        fitted[nodes[leaf].rows] = values[leaf] = shrinkage * nodes[leaf].value
    return Tree(columns, cuts, children, values), fitted


def boost(
    X: Table, y: Codes, weight: Matrix, baseline: Matrix, held: Codes, leaves: int, shrinkage: float
) -> Iterator[list[Tree]]:
    """Each round's trees, until the `held` rows, if any, gain no more.

    `baseline` holds each class's first logit. Of two classes, only the second gets trees.
    """
    kept = np.setdiff1d(np.arange(len(y)), held)
    bins, X_held, ones = Bins(X[kept]), X[held], np.ones(len(kept))
    logits, losses = baseline[:, None].repeat(len(y), axis=1), []
    while True:
        log_chances = log_softmax(logits, axis=0)
        losses.append(-weight[held] @ log_chances[y[held], held])
        if len(held) and len(losses) - 1 - np.argmin(losses) >= PATIENCE:
            return
        trees = []
        for k in [1] if len(baseline) == 2 else range(len(baseline)):
            p, w = np.exp(log_chances[k, kept]), weight[kept]
            terms = np.column_stack([w * (p - (y[kept] == k)), w * p * (1 - p), ones])
            tree, fitted = grow(bins, terms, leaves, shrinkage)
            logits[k, kept] += fitted
            logits[k, held] += tree.predict(X_held)
            trees.append(tree)
        yield trees


def _split(parent: Node, bins: Bins, terms: Matrix) -> list[Node]:
    above = bins.by_column[bins.columns[parent.cut]].take(parent.rows) > bins.cuts[parent.cut]
    left, right, total = parent.rows[~above], parent.rows[above], parent.right[:, parent.cut]
    # Only the smaller child is summed. The other is what remains of the parent.
    small = bins.right_of_cuts(min(left, right, key=len), terms)
    sums = [small, parent.right - small][:: 1 if len(left) <= len(right) else -1]
    return [Node(left, parent.total - total, sums[0]), Node(right, total, sums[1])]


def _score(gradient: Matrix, hessian: Matrix) -> Matrix:
    return gradient * gradient / (hessian + RIDGE)


def _cuts(values: Table, counts: Codes, n_bins: int) -> Table:
    """About midway between neighbouring values: all of them, or those at the quantiles."""
    below = np.arange(len(values) - 1)
    if len(values) > n_bins:
        # A value that most rows share, such as 0, must not use up the bins.
        running = np.cumsum(np.minimum(counts, counts.sum() / n_bins))
        quantiles = np.searchsorted(running, np.arange(1, n_bins) * running[-1] / n_bins)
        below = np.unique(quantiles.clip(max=len(values) - 2))
    lower, upper = values[below].astype(np.float64), values[below + 1]
    return np.asarray(lower + NEARLY_HALF * (upper - lower), np.float32)
