"""What voids an audit: signs that its arguments are not what it takes them for."""

import math
from collections.abc import Hashable
from typing import Any, Literal

from fairreg.report.statements import Statement
from fairreg.report.statements.phrases import quoted
from fairreg.stats.contrasts import Contrast

Which = Literal["first", "second"] | None  # Of the two models of a pair.


class OneDecision(Statement, frozen=True):
    """The counts are None for several classes, and `missed` also if too many rows are flagged."""

    model: Which
    nearly: bool
    fixed_threshold: bool
    n_rows: int | None = None
    n_flagged: int | None = None
    missed: float | None = None

    def gist(self) -> Hashable:
        return super().gist(), self.missed == 1

    def words(self) -> str:
        model = f"The {self.model} model" if self.model else "The model"
        cost, advice = "", ""
        if self.n_rows:
            cost = f": it flags {self.n_flagged:,} of {self.n_rows:,} rows"
        if self.missed == 1:
            cost += ", and misses every case"
        elif self.missed is not None:
            cost += f", and misses {self.missed:.0%} of the cases"
        if self.fixed_threshold:
            advice = (
                " Try another threshold, or leave it out to flag as many rows as there are cases."
            )
        return (
            f"{model} gives {'nearly ' if self.nearly else ''}everyone the same decision{cost}. "
            f"Small gaps in its errors say nothing about fairness.{advice}"
        )


class ThresholdOffScale(Statement, frozen=True):
    threshold: float
    lowest: float
    highest: float
    flagged: float

    def gist(self) -> Hashable:
        return super().gist(), self.lowest < 0

    def words(self) -> str:
        cut = self.threshold
        if self.lowest < 0:
            scale, same_cut = "logits", f"{math.log(cut / (1 - cut)):.3g}"
        else:
            scale, same_cut = "percentages", f"{100 * cut:g}"
        return (
            f"The threshold {cut:g} suits probabilities, but the scores run from "
            f"{self.lowest:z.3g} to {self.highest:z.3g}, and {self.flagged:.0%} of the rows reach "
            f"it. If they are {scale}, that probability is a threshold of {same_cut}. Set the "
            "threshold on their scale, or leave it out."
        )


class RanksBackwards(Statement, frozen=True):
    label: Any
    auc: float

    def words(self) -> str:
        return (
            f"The scores rank {self.label} backwards: the AUC is {self.auc:.2f}, below the 0.5 of "
            "guessing. Check that they are this class's scores, and not another's."
        )


class DecidesBackwards(Statement, frozen=True):
    label: Any
    tpr: float
    fpr: float

    def words(self) -> str:
        return (
            f"The decisions for {self.label} run backwards: they flag {self.tpr:.0%} of the cases, "
            f"and {self.fpr:.0%} of the others. Check that they are coded as the labels are."
        )


class RepeatedRows(Statement, frozen=True):
    n_repeats: int
    n_rows: int

    def words(self) -> str:
        return (
            f"{self.n_repeats:,} of {self.n_rows:,} rows repeat another's score, class and groups, "
            "which is more than chance explains. If they are duplicates, or one patient's, the "
            "intervals are too narrow and a gap can pass for real. Drop the duplicates, or name "
            "the patients."
        )


class TinyGroupsFareWorse(Statement, frozen=True):
    """Their error `rate` together, among the cases or else among the negatives."""

    attribute: str
    label: Any
    of_cases: bool
    rate: float
    rest: float

    def words(self) -> str:
        errors = "cases are missed" if self.of_cases else "negatives raise a false alarm"
        for_class = "" if self.label is None else f", for {quoted(self.label)}"
        return (
            f"By {self.attribute}, the groups that are too small to compare fare worse when taken "
            f"together{for_class}: {self.rate:.0%} of their {errors}, against {self.rest:.0%} in "
            "the rest. The gaps leave them out. Give them one label to compare them as a group."
        )


class ValuesMissing(Statement, frozen=True):
    """`contrast` is there if one group lacks clearly more values than another."""

    n_rows: int
    contrast: Contrast | None = None

    def words(self) -> str:
        counted = f"Rows with no value: {self.n_rows:,}, left out of everything."
        if self.contrast is None:
            return counted
        most, least = self.contrast.higher, self.contrast.lower
        return (
            f"{counted} By {self.contrast.attribute}, they are {most.value:.0%} of "
            f"{quoted(most.group)} and {least.value:.0%} of {quoted(least.group)}. If a value is "
            "missing where the model failed, the means hide that: give those rows the worst value."
        )
