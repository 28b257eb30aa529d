"""The highest cut that each intersectional group may have: by a requirement, or by an incumbent."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from fairreg.data.disclosure import withheld
from fairreg.data.groups import JOINT, Attributes, Codes, Flags, Floats, Grouping
from fairreg.data.targets import Question
from fairreg.metrics.statistics import ratio
from fairreg.repair.rates import distinct_groups
from fairreg.repair.rows import LabelledRows
from fairreg.stats.cells import Cells, everyone
from fairreg.stats.requirements import fewest_to_pass, measure_rate

MOST_ROUNDS = 6


@dataclass(frozen=True)
class Proof:
    """For each group of one grouping, a cut at which its true sensitivity reaches a floor.

    A group that is not `proven` has its lowest case's score there, or infinity without any.
    `needed` is how many cases such as its own would prove the floor, if none were missed.
    """

    cuts: Floats
    proven: Flags
    needed: Floats


class Floors:
    """The intersectional groups of some rows, and the cases that each must find."""

    def __init__(self, rows: LabelledRows) -> None:
        assert rows.attributes is not None
        self.rows, self.attributes = rows, rows.attributes
        self.groups, self.distinct = distinct_groups(rows.attributes)
        self.joint = Grouping(JOINT, self.distinct.joint(keep_missing=True).labels, self.groups)
        self.cases = self.sums(rows.truth)

    def sums(self, counted: Flags | Floats) -> Floats:
        """The weight of these rows in each group."""
        return np.bincount(self.groups, self.rows.weights * counted).astype(float)

    @cached_property
    def tiny(self) -> Flags:
        """A cut of their own would tell of their few patients' diagnoses, and fit only those."""
        return self._tiny(self.joint)

    @cached_property
    def wider(self) -> tuple[list[Grouping], Attributes]:
        """Everyone and each attribute; then those groups in turn, with -1 for any value."""
        width, each = len(self.attributes.names), self.attributes.each()
        codes = [np.full(width, -1)] + [
            np.where(np.arange(width) == column, code, -1)
            for column, grouping in enumerate(each)
            for code in range(len(grouping.labels))
        ]
        patterns = Attributes(self.attributes.names, self.attributes.values, np.array(codes))
        return [everyone(len(self.rows)), *each], patterns

    def required(self, scores: Floats) -> tuple[Proof, Floats]:
        """The groups' cuts for `rows.floor`, and those of the `wider` groups.

        One that cannot prove the floor takes the lowest cut of all the groups that it belongs to.
        """
        own, groupings = self._prove(scores, self.joint), self.wider[0]
        wider = [self._prove(scores, grouping).cuts for grouping in groupings]
        cautious = np.minimum(own.cuts, wider[0].item())
        for cuts, codes in zip(wider[1:], self.distinct.codes.T, strict=True):
            cautious = np.minimum(cautious, np.append(cuts, np.inf)[codes])
        cuts = np.where(own.proven, own.cuts, cautious)
        return Proof(cuts, own.proven, own.needed), np.concatenate(wider)

    def matching(self, scores: Floats, found: Floats) -> Floats:
        """The highest cuts at which the groups find this weight of cases."""
        ranked = _RankedCases(self.rows, scores, self.joint)
        enough = ranked.found >= np.minimum(found, self.cases)[ranked.groups] * (1 - 1e-9)
        return np.where(self.tiny | (found <= 0), np.inf, ranked.highest(enough))

    def _prove(self, scores: Floats, grouping: Grouping) -> Proof:
        """The highest case's score at which the audit's one-sided 95% limit reaches the floor.

        For independent cases this is Wilks's tolerance limit, which holds for any distribution.
        """
        rows, floor, ranked = self.rows, self.rows.floor, _RankedCases(self.rows, scores, grouping)
        assert floor is not None
        cells = Cells.cross(grouping, everyone(len(rows)), rows.patients, rows.weights)
        rates = np.minimum(ranked.found / ranked.totals[ranked.groups], 1)
        reached, n_groups = rates >= floor, len(grouping.labels)
        cuts = ranked.highest(reached)
        # How alike a patient's rows are depends on the cut, and the cut on that.
        for _ in range(MOST_ROUNDS):
            flagged = scores >= np.append(cuts, np.inf)[grouping.codes]
            rate = measure_rate(Question(None, rows.truth, decided=flagged), cells, "sensitivity")
            at_each = replace(rate[ranked.groups[reached]], value=rates[reached])
            reached[reached] = at_each.limits().low >= floor
            earlier, cuts = cuts, ranked.highest(reached | ranked.is_lowest)
            if (cuts == earlier).all():
                break
        tiny, proven = self._tiny(grouping), np.bincount(ranked.groups, reached, n_groups) > 0
        n_cases = np.bincount(ranked.groups, minlength=n_groups)
        inflation = np.fmax(ratio(n_cases * rate.worst_design_effect, rate.count), 1)
        needed = np.ceil(fewest_to_pass(floor) * np.where(tiny, 1, inflation) - 1e-9)
        # With fewer patients in all than a group needs, there is nobody else to go by.
        hidden = tiny & (n_groups > 1)
        return Proof(np.where(hidden, np.inf, cuts), proven & ~hidden, needed)

    def _tiny(self, grouping: Grouping) -> Flags:
        return withheld(grouping, self.rows.patients, self.rows.sample.min_group_size).figures


class _RankedCases:
    """The distinct scores of each group's cases, and the weight of those `found` at each."""

    def __init__(self, rows: LabelledRows, scores: Floats, grouping: Grouping) -> None:
        cases, self.n_groups = rows.truth & (grouping.codes >= 0), len(grouping.labels)
        groups, own = grouping.codes[cases], scores[cases]
        order = np.lexsort((-own, groups))
        self.groups: Codes = groups[order]
        self.scores: Floats = own[order]
        weights = pd.Series(rows.weights[cases][order])
        self.totals = np.bincount(self.groups, weights, self.n_groups).astype(float)
        # Equal scores are flagged together, so each takes the running sum at the last of them.
        self.is_lowest = np.append(np.diff(self.groups) != 0, True)
        ends = np.flatnonzero(self.is_lowest | np.append(np.diff(self.scores) != 0, True))
        running = np.asarray(weights.groupby(self.groups).cumsum(), np.float64)
        self.found: Floats = running[ends[np.searchsorted(ends, np.arange(len(order)))]]

    def highest(self, allowed: Flags) -> Floats:
        """Each group's highest score among those allowed, or infinity if it has none."""
        cuts = np.full(self.n_groups, -np.inf)
        np.maximum.at(cuts, self.groups[allowed], self.scores[allowed])
        return np.where(cuts > -np.inf, cuts, np.inf)
