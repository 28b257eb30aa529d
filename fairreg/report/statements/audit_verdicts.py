"""An audit's verdict, and who is worse off.

In all the audits' statements, `within` names the confounder, and `unit` is what a row is called.
"""

from enum import Enum
from typing import Any

from fairreg.data.groups import JOINT
from fairreg.errors import preview
from fairreg.report.statements import Statement, listed
from fairreg.report.statements.audit_cautions import Which
from fairreg.report.statements.phrases import (
    QUANTITIES,
    adjusted,
    attribute_name,
    interval,
    number,
    of_class,
    percent,
    quoted,
    share,
    within_levels,
)
from fairreg.stats.contrasts import Contrast, Disparity, Side
from fairreg.stats.gaps import Gap

_HARMS = {
    "tpr": "missed cases",
    "risk": "what a score means",
    "fpr": "false alarms",
    "auc": "how well cases are ranked",
}
_PREVALENCE_TOO = " They differ in prevalence too."
_CONFLICT = (
    "Where prevalence differs, even true risks tend to miss more cases where the finding is rarer, "
    "and equal error rates cost calibration."
)


class Calibration(Enum):
    """Whether a score means the same risk in each group, from the worst state to the best."""

    FAILS = "does not hold", "the same score means another risk in some groups"
    DOUBTFUL = "is in doubt", "its gap is significant alone, but not among so many tests"
    HOLDS = "holds", "within noise, a score means the same risk in each group"
    UNTESTED = "is not tested", "that needs probabilities"

    def __init__(self, verb: str, reason: str) -> None:
        self.verb, self.reason = verb, reason


class GroupsDiffer(Statement, frozen=True):
    """By bundled test, and by the user's metric, the attributes whose groups differ."""

    tests: dict[str, list[str]]
    metrics: dict[str, list[str]]
    within: str | None
    in_prevalence_too: bool = False

    def words(self) -> str:
        named = {_HARMS[test]: by for test, by in self.tests.items()} | self.metrics
        kinds = listed(
            f"{what} (by {preview(attribute_name(a) for a in by if a != JOINT or len(by) == 1)})"
            for what, by in named.items()
        )
        return (
            f"Groups differ beyond sampling noise{within_levels(self.within)} in {kinds}."
            f"{_PREVALENCE_TOO * self.in_prevalence_too}"
        )


class GroupsDifferInFindings(Statement, frozen=True):
    findings: tuple[Any, ...]
    n_audited: int
    within: str | None
    in_prevalence_too: bool = False

    def words(self) -> str:
        return (
            f"Groups differ beyond sampling noise{within_levels(self.within)} in "
            f"{len(self.findings)} of {self.n_audited} findings: {listed(self.findings)}."
            f"{_PREVALENCE_TOO * self.in_prevalence_too}"
        )


class NoDifference(Statement, frozen=True):
    """A single label may have `undecided` classes, and findings are `cleared` or `doubtful`."""

    within: str | None
    undecided: tuple[Any, ...] = ()
    cleared: tuple[Any, ...] = ()
    doubtful: tuple[Any, ...] = ()

    def words(self) -> str:
        opening, where = "No", ""
        if self.undecided:
            opening = (
                f"No verdict on {preview(map(quoted, self.undecided))}, for which the model flags "
                "nearly nobody or nearly everyone. For the other classes, no"
            )
        elif self.doubtful:
            opening = f"No verdict on {listed(self.doubtful)}. Otherwise, no"
        if len(self.cleared) > 1:
            where = f", in any of {len(self.cleared)} findings"
        elif self.cleared:
            where = f", in {self.cleared[0]}"
        return (
            f"{opening} difference in errors between groups{within_levels(self.within)} exceeds "
            f"sampling noise{where}."
        )


class NothingToCompare(Statement, frozen=True):
    """`min_group_size` is None if no attribute has two groups of any size."""

    min_group_size: int | None
    few_unknown: bool

    def words(self) -> str:
        large = f" of {self.min_group_size} patients or more" if self.min_group_size else ""
        if self.few_unknown:
            large = " that are large enough"
        return f"No gap can be measured: no attribute has two groups{large} to compare."


class GapStillPossible(Statement, frozen=True):
    """The gap in sensitivity whose upper limit is largest; of findings, in the `commonest`."""

    attribute: str
    gap: Gap
    several_classes: bool
    within: str | None
    commonest: Any

    def words(self) -> str:
        gap = self.gap
        finding = "" if self.commonest is None else f"{self.commonest}, the commonest finding: "
        where = f", for the class {quoted(gap.label)}" if self.several_classes else ""
        if self.within:
            where += f", where {self.within} is {gap.level}"
        return (
            f"{finding}That is no proof of fairness. By {self.attribute}, the share of cases "
            f"missed is {100 * gap.value:.1f} points higher in {quoted(gap.lower_group)} than in "
            f"{quoted(gap.higher_group)}{where}. Chance alone gives a gap of about "
            f"{100 * gap.noise_floor:.1f}, and the true one could be as large as "
            f"{100 * gap.high:.1f}."
        )


class PrevalenceDiffers(Statement, frozen=True):
    """Where it differs most clearly, and the `other_attributes` by which it differs too."""

    contrast: Contrast
    other_attributes: tuple[str, ...]
    calibration: Calibration
    model: Which = None

    def words(self) -> str:
        lower, higher, others = self.contrast.lower, self.contrast.higher, self.other_attributes
        also = f" It also differs by {listed(others)}." if others else ""
        state = self.calibration
        by = "" if state is Calibration.UNTESTED else f" by {self.contrast.attribute}"
        return (
            f"{_by(self.contrast)}, prevalence{of_class(self.contrast.label)} differs: "
            f"{share(higher.value)} in {quoted(higher.group)}, against {share(lower.value)} in "
            f"{quoted(lower.group)}.{also} {_whose(self.model)} {state.verb}{by}: "
            f"{state.reason}. {_CONFLICT}"
        )


class PrevalencesDiffer(Statement, frozen=True):
    """By finding, the state of calibration for each attribute by which its prevalence differs."""

    calibration: dict[Any, dict[str, Calibration]]
    model: Which = None

    def words(self) -> str:
        by_state: dict[Calibration, list[str]] = {}
        for finding, own in self.calibration.items():
            worst = min(own.values(), key=list(Calibration).index)
            attributes = listed(name for name, state in own.items() if state is worst)
            by_state.setdefault(worst, []).append(f"{finding} (by {attributes})")
        whose = _whose(self.model)
        states = (f"{whose} {s.verb} for {preview(named)}." for s, named in by_state.items())
        opening = f"The groups differ in the prevalence of {preview(self.calibration)}."
        return " ".join([opening, *states, _CONFLICT])


class Difference(Statement, frozen=True):
    """Two groups that differ beyond noise in a rate or in AUC, as `disparity.test` says.

    `counts_shown` says whether the rows of the group that is worse off may be counted.
    """

    disparity: Disparity
    unit: str
    counts_shown: bool

    def words(self) -> str:
        contrast, unit = self.disparity.contrast, self.unit
        lower, higher, by = contrast.lower, contrast.higher, _by(contrast)
        low_group, high_group = quoted(lower.group), quoted(higher.group)
        cases, for_class = f"cases{of_class(contrast.label)}", of_class(contrast.label, "for")
        less, more = (min(max(side.value, 0), 1) for side in (lower, higher))
        certainty = _certainty(self.disparity, 100, ".1f")
        margin = f"That is {100 * contrast.difference:.1f} points more {certainty}"
        match self.disparity.test:
            case "auc":
                return (
                    f"{by}, {cases} are ranked worse in {low_group}: the AUC is {lower.value:.3f}, "
                    f"against {higher.value:.3f} in {high_group}. The difference is "
                    f"{contrast.difference:.3f} {_certainty(self.disparity, 1, '.3f')}."
                )
            case "tpr":
                return (
                    f"{by}, more {cases} are missed in {low_group}: {percent(1 - less)} of its "
                    f"cases, against {percent(1 - more)} in {high_group}. {margin}"
                    f"{self._in_counts(lower, ' cases')}."
                )
            case "fpr":
                return (
                    f"{by}, there are more false alarms{for_class} in {high_group}: "
                    f"{percent(more)} of its negative {unit}, against {percent(less)} in "
                    f"{low_group}. {margin}{self._in_counts(higher, '')}."
                )
            case "risk":
                band = "lower" if contrast.quantity == "low_score_risk" else "higher"
                return (
                    f"{by}, the same score{for_class} means a higher risk in {high_group}: at "
                    f"{band} scores, {percent(more)} of its {unit} are cases, against "
                    f"{percent(less)} in {low_group}. {margin}."
                )
        return (
            f"{by}, more {unit} are flagged{for_class} in {high_group}: {percent(more)}, against "
            f"{percent(less)} in {low_group}. {margin}."
        )

    def _in_counts(self, side: Side, noun: str) -> str:
        if not self.counts_shown:
            return ""
        excess = self.disparity.contrast.difference * side.count
        return f", or about {excess:,.0f} of the group's {side.count:,}{noun} here"


class MetricBeyondNoise(Statement, frozen=True):
    """A gap of the user's own."""

    attribute: str
    metric: str
    gap: Gap

    def words(self) -> str:
        gap = self.gap
        limits = f" ({interval(gap.low, gap.high)})" if gap.low * gap.high > 0 else ""
        return (
            f"Beyond noise: {self.metric} for {attribute_name(self.attribute)} is "
            f"{gap.value:z.3f}{limits}, where a fair model would show about "
            f"{gap.noise_floor:.3f}; {adjusted(gap.p_adjusted)}."
        )


class MeanVerdict(Statement, frozen=True):
    """The `attributes` by which the mean of a value differs. It is `doubtful` after a caution."""

    name: str | None
    attributes: tuple[str, ...]
    within: str | None
    doubtful: bool

    def words(self) -> str:
        name, within = self.name or "the value", within_levels(self.within)
        if self.attributes:
            by = listed(map(attribute_name, self.attributes))
            return f"The mean of {name} differs by {by}{within}, beyond sampling noise."
        if self.doubtful:
            return (
                f"No verdict until that is checked: the rows with {name} show no gap in its mean."
            )
        return f"No difference in the mean of {name} between groups{within} exceeds sampling noise."


class MeanGapStillPossible(Statement, frozen=True):
    attribute: str
    high: float

    def words(self) -> str:
        return (
            f"That is no proof of equality: by {attribute_name(self.attribute)}, the means could "
            f"differ by as much as {number(self.high)}."
        )


class MeanDifference(Statement, frozen=True):
    disparity: Disparity
    unit: str
    greater_is_better: bool | None

    def words(self) -> str:
        contrast = self.disparity.contrast
        worse, better = contrast.lower, contrast.higher
        if self.greater_is_better is False:
            worse, better = better, worse
        verdict = "has the lower mean" if self.greater_is_better is None else "is worse off"
        return (
            f"{_by(contrast)}, {quoted(worse.group)} {verdict}: {number(worse.value)} on "
            f"{worse.count:,} {self.unit}, against {number(better.value)} in "
            f"{quoted(better.group)}. The difference is {number(contrast.difference)} "
            f"{_certainty(self.disparity, 1, None)}."
        )


def describe_contrast(contrast: Contrast) -> str:
    """Two groups' values side by side, for the column ``clearest``."""
    label = "" if contrast.label is None else f" of class {contrast.label}"
    lower, higher = (f"{s.value:z.3f} for “{s.group}”" for s in (contrast.lower, contrast.higher))
    return f"{QUANTITIES[contrast.quantity]}{label} is {lower} and {higher}{_at_level(contrast)}"


def _certainty(disparity: Disparity, scale: int, form: str | None) -> str:
    contrast, p_value = disparity.contrast, adjusted(disparity.p_adjusted)
    if contrast.low > 0:
        return f"({interval(scale * contrast.low, scale * contrast.high, form)}; {p_value})"
    return f"({p_value} for the pattern over all groups; this pair alone is uncertain)"


def _whose(model: Which) -> str:
    return f"The {model} model's calibration" if model else "Calibration"


def _by(contrast: Contrast) -> str:
    where = "In the intersection" if contrast.attribute == JOINT else f"By {contrast.attribute}"
    return where + _at_level(contrast)


def _at_level(contrast: Contrast) -> str:
    return "" if contrast.level is None else f" where {contrast.confounder} is {contrast.level}"
