"""What explains a gap, and what to do next."""

from fairreg.report.statements import Statement, listed
from fairreg.report.statements.phrases import (
    attribute_name,
    interval,
    of_class,
    percent,
    quoted,
    share,
)
from fairreg.stats.bounds import Summary
from fairreg.stats.decomposition import FEWEST_EFFECTIVE, LEAST_OVERLAP, GapParts, Obstacle
from fairreg.stats.group_table import FEWEST_PATIENTS

PART_NAMES = {"case_mix": "case mix", "threshold": "threshold", "discrimination": "discrimination"}
# By test: the rows that the rate is a share of, and what happens to those that it gets wrong.
ROWS = {"tpr": "cases", "fpr": "negatives"}
WRONGLY = {"tpr": "missed", "fpr": "flagged"}
ERRORS = {"tpr": "missed cases", "fpr": "false alarms"}
OTHER = {"tpr": "fpr", "fpr": "tpr"}


def points(estimate: Summary) -> str:
    """A difference between rates, in percentage points."""
    value, low, high = (100 * figure for figure in estimate)
    return f"{value:z.1f} points ({interval(low, high, '.1f')})"


def subject(gap: GapParts) -> str:
    """Such as “missed cases by age”."""
    return f"{ERRORS[gap.test]}{of_class(gap.label, 'for')} by {attribute_name(gap.attribute)}"


class NothingToExplain(Statement, frozen=True):
    """No gap exceeds noise. That clears nothing after a caution, which makes it `doubtful`."""

    doubtful: bool

    def words(self) -> str:
        if self.doubtful:
            return "No gap is explained until that is checked."
        return (
            "No gap in sensitivity or specificity exceeds sampling noise, so there is none to "
            "explain. That is no proof of fairness: the audit says how large one could still be."
        )


class GapExplained(Statement, frozen=True):
    """A gap beyond noise. Its `main` part, if it has one, is clear and over half of it."""

    gap: GapParts
    main: str | None
    counts_shown: bool

    def words(self) -> str:
        gap, test, mostly = self.gap, self.gap.test, ""
        worse, better = gap.worse, gap.better
        excess = gap.observed.value * worse.count
        counted = f", or about {excess:,.0f} of its {worse.count:,} {ROWS[test]}"
        if self.main:
            certain = getattr(gap, self.main).low > gap.observed.value / 2
            mostly = f" Most of it {'is' if certain else 'seems to be'} {PART_NAMES[self.main]}."
        return (
            f"By {attribute_name(gap.attribute)}, {percent(1 - worse.value)} of the "
            f"{ROWS[test]}{of_class(gap.label, 'for')} in {quoted(worse.group)} are "
            f"{WRONGLY[test]}, against {percent(1 - better.value)} in {quoted(better.group)}. "
            f"The gap is {points(gap.observed)}{counted * self.counts_shown}.{mostly}"
        )


class PartSizes(Statement, frozen=True):
    """Of a gap that has some `measured_parts`."""

    gap: GapParts

    def words(self) -> str:
        sizes = [(PART_NAMES[part], points(own)) for part, own in self.gap.measured_parts.items()]
        verbs = "accounts for", "for", "for"
        each = (f"{name} {verb} {size}" for (name, size), verb in zip(sizes, verbs, strict=False))
        return f"Of the gap in {subject(self.gap)}, {listed(each)}."


class CaseMixAdvice(Statement, frozen=True):
    """The `covariate` explains most by itself, if any clearly does.

    Its `level` is the hard one that the worse group has more of, with both groups' `shares`.
    """

    gap: GapParts
    covariate: str | None = None
    level: str | None = None
    shares: tuple[float, ...] = ()

    def words(self) -> str:
        gap, rows = self.gap, ROWS[self.gap.test]
        names, alone, example = listed(gap.covariates), "", ""
        if self.level:
            example = (
                f". In {share(self.shares[0])} of its {rows}, {self.covariate} is "
                f"{quoted(self.level)}, against {share(self.shares[1])}"
            )
        if self.covariate and len(gap.covariates) > 1:
            size = 100 * gap.covariates[self.covariate].case_mix.value
            alone = f" By itself, {self.covariate} accounts for {size:.1f} points."
        return (
            f"Case mix, for {subject(gap)}: {quoted(gap.worse.group)} has more {rows} of kinds "
            f"that the model often gets wrong{example}. At the same mix of {names}, the gap is "
            f"{points(gap.standardised)}.{alone} Next step: look at {self.covariate or names}, "
            f"and improve the model on those kinds of {rows}."
        )


class ThresholdAdvice(Statement, frozen=True):
    gap: GapParts

    def words(self) -> str:
        gap, other = self.gap, OTHER[self.gap.test]
        worse, better = quoted(gap.worse.group), quoted(gap.better.group)
        mix = " at the same case mix" * bool(gap.covariates)
        how, cost = "less", f"It finds more cases in {worse}, at the price of more false alarms."
        if gap.test == "fpr":
            how = "more"
            cost = (
                f"By default it flags more in {better}, since fewer false alarms in {worse} would "
                "cost missed cases there."
            )
        own, theirs = gap.other_errors
        gain = (
            f", so{mix} it also has fewer {ERRORS[other]}: {percent(own)} of its {ROWS[other]}, "
            f"against {percent(theirs)}"
        )
        return (
            f"Threshold, for {subject(gap)}: the model flags {worse} {how} readily"
            f"{gain * (own < theirs)}. Next step: a repair (fairreg repair), which needs no "
            f"retraining. {cost}"
        )


class DiscriminationAdvice(Statement, frozen=True):
    gap: GapParts

    def words(self) -> str:
        gap, worse = self.gap, quoted(self.gap.worse.group)
        return (
            f"Discrimination, for {subject(gap)}: the model tells cases from negatives less well "
            f"in {worse}, so this part stays at equal rates of {ERRORS[OTHER[gap.test]]}. A "
            "repair would only trade one error for the other. Next step: a better model, or "
            f"more training cases from {worse}."
        )


class CauseUnclear(Statement, frozen=True):
    """No part is clearly above 0."""

    gap: GapParts

    def words(self) -> str:
        return (
            f"For {subject(self.gap)}, these patients are too few to tell which part matters: "
            "each one's interval reaches 0. Next step: explain the gap again with more patients."
        )


class OppositePart(Statement, frozen=True):
    """A `part` that is clearly below 0."""

    gap: GapParts
    part: str

    def words(self) -> str:
        gap = self.gap
        without = 100 * (gap.observed.value - getattr(gap, self.part).value)
        return (
            f"For {subject(gap)}, {PART_NAMES[self.part]} favours "
            f"{quoted(gap.worse.group)}. Without it, the gap would be {without:.1f} points."
        )


class LittleOverlap(Statement, frozen=True):
    gap: GapParts

    def words(self) -> str:
        gap = self.gap
        return (
            f"For {subject(gap)}, the two groups have only {share(gap.overlap)} of their mix of "
            f"{listed(gap.covariates)} in common. What is left after the case mix describes "
            f"{ROWS[gap.test]} of the kinds that both have."
        )


class CannotExplain(Statement, frozen=True):
    """Why the `gap` lacks some parts, or all."""

    gap: GapParts

    def words(self) -> str:
        gap = self.gap
        own, other = ROWS[gap.test], ROWS[OTHER[gap.test]]
        worse, better = quoted(gap.worse.group), quoted(gap.better.group)
        whole = f"The gap in {subject(gap)} cannot be explained"
        rest = f"For {subject(gap)}, threshold and discrimination cannot be told apart"
        match gap.obstacle:
            case Obstacle.ONE_GROUP:
                return f"{whole}: no two groups have {own} and are large enough to compare."
            case Obstacle.TOO_FEW:
                return f"{whole}: {_too_few(gap, own)}"
            case Obstacle.NO_OVERLAP:
                return f"{whole}: {_no_overlap(gap)} Merge rare levels, or leave a covariate out."
            case Obstacle.NO_SCORES:
                return f"{rest} from decisions alone. Pass the model's scores too."
            case Obstacle.TOO_FEW_OTHERS:
                return f"{rest}: {_too_few(gap, other)}"
            case Obstacle.NO_OVERLAP_OF_OTHERS:
                return (
                    f"{rest}: the {other} of {worse} and {better} hardly overlap in "
                    f"{listed(gap.covariates)}. Merge rare levels, or leave a covariate out."
                )
        return (
            f"{rest}: too few of the {other} lie on one side of the threshold to give both groups "
            f"the same rate of {ERRORS[OTHER[gap.test]]}. It takes more patients."
        )


class WithinNoise(Statement, frozen=True):
    """The gaps, by their subjects, that the audit does not tell from noise."""

    subjects: tuple[str, ...]

    def words(self) -> str:
        return f"Within sampling noise, so not explained: the gaps in {listed(self.subjects)}."


class NoCovariates(Statement, frozen=True):
    def words(self) -> str:
        return (
            "No covariates were given, so the case mix counts as 0, and any difference in it "
            "hides in the other two parts. Name those that make a case harder, such as its "
            "subtype or the scanner, in covariates= (--covariate)."
        )


class StandardisedGap(Statement, frozen=True):
    """A gap at the same mix of a confounder, beside the audit's gap in its `worst_level`."""

    gap: GapParts
    within: str
    worst_level: float

    def words(self) -> str:
        gap = self.gap
        opening = (
            f"The gap in {subject(gap)} is {100 * self.worst_level:.1f} points in the worst level "
            f"of {self.within}, which is not an adjusted gap."
        )
        if gap.obstacle is Obstacle.TOO_FEW:
            return f"{opening} There is no standardised one: {_too_few(gap, ROWS[gap.test])}"
        if gap.obstacle:
            return f"{opening} There is no standardised one: {_no_overlap(gap)}"
        worse, better = (percent(1 - rate) for rate in gap.rates)
        return (
            f"{opening} Standardised to the same mix of {self.within}, it is "
            f"{points(gap.standardised)}: {worse} of the {ROWS[gap.test]} in "
            f"{quoted(gap.worse.group)} are {WRONGLY[gap.test]}, against {better} in "
            f"{quoted(gap.better.group)}."
        )


def _too_few(gap: GapParts, rows: str) -> str:
    return (
        f"the {rows} of {quoted(gap.worse.group)} or of {quoted(gap.better.group)} are too few. "
        f"Each group needs those of {FEWEST_PATIENTS} patients or more."
    )


def _no_overlap(gap: GapParts) -> str:
    apart = [name for name, alone in gap.covariates.items() if alone.overlap < LEAST_OVERLAP]
    names, rows = listed(apart or gap.covariates), ROWS[gap.test]
    groups = f"{quoted(gap.worse.group)} and {quoted(gap.better.group)}"
    if gap.overlap >= LEAST_OVERLAP:
        return (
            f"where the {rows} of {groups} overlap in {names}, they are too few to compare, with "
            f"the weight of under {FEWEST_EFFECTIVE} patients."
        )
    return (
        f"the {rows} of {groups} hardly overlap in {names}, so its effect cannot be told from "
        "that of the group."
    )
