"""An audit's verdict, and who is worse off, in plain words."""

from typing import Any

import pandas as pd

from fairreg.auditing import caveats, names
from fairreg.auditing.cautions import one_decision
from fairreg.auditing.description import overview
from fairreg.auditing.names import distinct, quoted
from fairreg.auditing.results import AuditResults, GroupResults, ValueResults
from fairreg.auditing.sample import Sample
from fairreg.data.groups import JOINT
from fairreg.errors import preview
from fairreg.stats.bounds import ALPHA
from fairreg.stats.contrasts import Contrast, Side
from fairreg.stats.family import Disparity

N_LEADING = 3  # The differences that the first screen spells out.
NO_VERDICT = "No verdict until that is checked: as they stand, these rows cannot clear the model."
CALIBRATION = {
    "does not hold": "the same score means another risk in some groups",
    "is in doubt": "its gap is significant alone, but not among so many tests",
    "holds": "within noise, a score means the same risk in each group",
    "is not tested": "that needs probabilities",
}
CONFLICT = (
    "Where prevalence differs, even true risks tend to miss more cases where the finding is rarer, "
    "and equal error rates cost calibration."
)


def of_audit(found: AuditResults) -> list[str]:
    """What voids the result, the verdict, who is worse off, and then what limits the verdict."""
    return [*alerts(found), *headline(found), *details(found), overview(found)]


def alerts(found: AuditResults, model: str = "The model") -> list[str]:
    """Signs that the numbers do not mean what they seem to."""
    return [*found.cautions, *one_decision(found.model, model)]


def headline(found: AuditResults) -> list[str]:
    """The verdict and the worst harms. Without any, how large a gap the data still allow."""
    if worst := harms(found)[:N_LEADING]:
        return [_verdict(found), worst[0], *prevalence(found), *worst[1:]]
    if not found.n_tests and not found.model.decides_alike:
        return [nothing_to_compare(found.sample)]
    if alerts(found):
        return [NO_VERDICT]
    verdict = f"difference in errors between groups{within(found.sample)} exceeds sampling noise."
    if undecided := [quoted(question.label) for question in found.model.undecided]:
        verdict = (
            f"No verdict on {preview(undecided)}, for which the model flags nearly nobody or "
            f"nearly everyone. For the other classes, no {verdict}"
        )
    else:
        verdict = f"No {verdict}"
    return [verdict, *caveats.gap_still_possible(found), *prevalence(found)]


def nothing_to_compare(sample: Sample) -> str:
    several = any(len(grouping.labels) > 1 for grouping in sample.groupings)
    large = f" of {sample.min_group_size} patients or more" * several
    if sample.few_unknown:
        large = " that are large enough"
    return f"No gap can be measured: no attribute has two groups{large} to compare."


def prevalence(found: AuditResults) -> list[str]:
    """Where prevalence differs most clearly, and whether a score means the same there."""
    if not found.prevalences:
        return []
    contrast = max(found.prevalences, key=lambda each: each.low)
    others = [each.attribute for each in found.prevalences if each is not contrast]
    lower, higher = contrast.lower, contrast.higher
    of_class = "" if contrast.label is None else f" of {quoted(contrast.label)}"
    said = (
        f"{_by(contrast)}, prevalence{of_class} differs: {names.share(higher.value)} in "
        f"{quoted(higher.group)}, against {names.share(lower.value)} in {quoted(lower.group)}."
    )
    also = f" It also differs by {names.listed(others)}." if others else ""
    state = calibration(found, contrast.attribute)
    return [f"{said}{also} Calibration {state}: {CALIBRATION[state]}. {CONFLICT}"]


def calibration(found: AuditResults, attribute: str) -> str:
    """Whether a score means the same risk in each group, as a key of `CALIBRATION`."""
    if not found.model.has_risks or (attribute, "calibration_gap") not in found.gaps.index:
        return "is not tested"
    gap: Any = found.gaps.xs(attribute).loc["calibration_gap"]
    if pd.isna(gap["p_value"]):
        return "is not tested"
    if gap["exceeds_noise"]:
        return "does not hold"
    return "is in doubt" if gap["p_value"] <= ALPHA else "holds"


def details(found: AuditResults) -> list[str]:
    """The further differences, and what the audit could not see."""
    return [*harms(found)[N_LEADING:], *limits(found)]


def limits(found: AuditResults) -> list[str]:
    """Differences that need not be harms, and what the audit could not see."""
    said = [_describe(d, found.sample) for d in found.disparities if d.test == "decision_rate"]
    if said:
        said.append("The share flagged differs even for an accurate model if prevalence does.")
    return [*said, *caveats.of_audit(found)]


def value_headline(found: ValueResults) -> list[str]:
    """The verdict on a number per case, and the groups behind it."""
    name, gaps = found.subject.target or "the value", distinct(found.gaps, found.sample)
    if not found.n_tests:
        return [nothing_to_compare(found.sample)]
    if not found.disparities and found.cautions:
        return [f"No verdict until that is checked: the rows with {name} show no gap in its mean."]
    if not found.disparities:
        widest: Any = next(gaps.nlargest(1, "high").reset_index().itertuples())
        return [
            f"No difference in the mean of {name} between groups{within(found.sample)} exceeds "
            "sampling noise.",
            f"That is no proof of equality: by {names.attribute_name(str(widest.attribute))}, the "
            f"means could differ by as much as {names.number(widest.high)}.",
        ]
    affected = names.listed(names.attribute_name(d.contrast.attribute) for d in found.disparities)
    return [
        f"The mean of {name} differs by {affected}{within(found.sample)}, beyond sampling noise.",
        *(_describe_mean(disparity, found) for disparity in found.disparities),
    ]


def describe_contrast(contrast: Contrast | None) -> str:
    """Two groups' values side by side, for the column ``clearest``."""
    if contrast is None:
        return ""
    quantity = names.QUANTITIES[contrast.quantity]
    of_class = "" if contrast.label is None else f" of class {contrast.label}"
    lower, higher = (f"{s.value:.3f} for “{s.group}”" for s in (contrast.lower, contrast.higher))
    return f"{quantity}{of_class} is {lower} and {higher}{_at_level(contrast)}"


def harms(found: AuditResults) -> list[str]:
    """The clearest of each kind comes first, so that the first screen does not repeat itself."""
    kinds: dict[str, list[Disparity]] = {}
    for disparity in found.disparities:
        if disparity.test in names.TESTS:
            kinds.setdefault(disparity.test, []).append(disparity)
    ranked = [
        (place, disparity)
        for of_kind in kinds.values()
        for place, disparity in enumerate(sorted(of_kind, key=_clarity, reverse=True))
    ]
    ranked.sort(key=lambda entry: entry[0])
    bundled = [_describe(disparity, found.sample) for _, disparity in ranked]
    return bundled + [_describe_metric(row) for row in own_metrics(found).itertuples()]


def _clarity(disparity: Disparity) -> tuple[bool, float]:
    """One attribute is easier to act on than an intersection, which shows its gap again."""
    return disparity.contrast.attribute != JOINT, disparity.contrast.low


def own_metrics(found: AuditResults) -> pd.DataFrame:
    gaps = distinct(found.gaps, found.sample).reset_index()
    return gaps[gaps["exceeds_noise"] & gaps["metric"].isin(found.extra_metrics)]


def _verdict(found: AuditResults) -> str:
    where: dict[str, list[str]] = {}
    for disparity in found.disparities:
        if disparity.test in names.TESTS:
            where.setdefault(names.TESTS[disparity.test], []).append(disparity.contrast.attribute)
    for attribute, metric in own_metrics(found)[["attribute", "metric"]].to_numpy():
        where.setdefault(metric, []).append(attribute)
    parts = [
        f"{what} (by {preview(names.attribute_name(a) for a in by if a != JOINT or len(by) == 1)})"
        for what, by in where.items()
    ]
    return f"Groups differ beyond sampling noise{within(found.sample)} in {names.listed(parts)}."


def _describe(disparity: Disparity, sample: Sample) -> str:
    """One comparison: its two groups, their difference, and that difference's own interval."""
    contrast, unit = disparity.contrast, names.unit_name(sample)
    lower, higher = contrast.lower, contrast.higher
    low_group, high_group = quoted(lower.group), quoted(higher.group)
    cases = "cases" if contrast.label is None else f"cases of {quoted(contrast.label)}"
    if disparity.test == "auc":
        return (
            f"{_by(contrast)}, {cases} are ranked worse in {low_group}: the AUC is "
            f"{lower.value:.3f}, against {higher.value:.3f} in {high_group}. The difference is "
            f"{contrast.difference:.3f} {_certainty(disparity, 1, '.3f')}."
        )
    less, more = (round(1000 * min(max(side.value, 0), 1)) for side in (lower, higher))
    margin = f"That is {more - less} more {_certainty(disparity, 1000, '.0f')}"

    def in_counts(side: Side, noun: str) -> str:
        if not sample.shows_counts(contrast.attribute, side.group):
            return ""
        excess = contrast.difference * side.count
        return f", or about {excess:,.0f} of the group's {side.count:,}{noun} here"

    if disparity.test == "tpr":
        return (
            f"{_by(contrast)}, more {cases} are missed in {low_group}: {1000 - less} per 1,000 "
            f"cases, against {1000 - more} in {high_group}. {margin}"
            f"{in_counts(lower, ' cases')}."
        )
    of_class = "" if contrast.label is None else f" for {quoted(contrast.label)}"
    if disparity.test == "fpr":
        return (
            f"{_by(contrast)}, there are more false alarms{of_class} in {high_group}: {more} per "
            f"1,000 negative {unit}, against {less} in {low_group}. {margin}"
            f"{in_counts(higher, '')}."
        )
    if disparity.test == "risk":
        band = contrast.quantity.partition("_")[0]
        return (
            f"{_by(contrast)}, the same score{of_class} means a higher risk in {high_group}: at "
            f"{band}er scores, {more} per 1,000 {unit} are cases, against {less} in {low_group}. "
            f"{margin}."
        )
    return (
        f"{_by(contrast)}, more {unit} are flagged{of_class} in {high_group}: {more} per 1,000, "
        f"against {less} in {low_group}. {margin}."
    )


def _describe_mean(disparity: Disparity, found: ValueResults) -> str:
    contrast, unit = disparity.contrast, names.unit_name(found.sample)
    worse, better = contrast.lower, contrast.higher
    if found.greater_is_better is False:
        worse, better = better, worse
    verdict = "has the lower mean" if found.greater_is_better is None else "is worse off"
    own, other, difference = map(names.number, (worse.value, better.value, contrast.difference))
    return (
        f"{_by(contrast)}, {quoted(worse.group)} {verdict}: {own} on {worse.count:,} {unit}, "
        f"against {other} in {quoted(better.group)}. The difference is {difference} "
        f"{_certainty(disparity, 1, None)}."
    )


def _describe_metric(row: Any) -> str:
    limits = f" ({names.interval(row.low, row.high)})" if row.low * row.high > 0 else ""
    return (
        f"Beyond noise: {row.metric} for {names.attribute_name(row.attribute)} is "
        f"{row.value:.3f}{limits}, where a fair model would show about {row.noise_floor:.3f}; "
        f"{names.adjusted(row.p_adjusted)}."
    )


def _certainty(disparity: Disparity, scale: int, form: str | None) -> str:
    contrast, p_value = disparity.contrast, names.adjusted(disparity.p_adjusted)
    if contrast.low > 0:
        return f"({names.interval(scale * contrast.low, scale * contrast.high, form)}; {p_value})"
    return f"({p_value} for the pattern over all groups; this pair alone is uncertain)"


def _by(contrast: Contrast) -> str:
    where = "In the intersection" if contrast.attribute == JOINT else f"By {contrast.attribute}"
    return where + _at_level(contrast)


def _at_level(contrast: Contrast) -> str:
    return "" if contrast.level is None else f" where {contrast.confounder} is {contrast.level}"


def within(sample: Sample) -> str:
    return f" within the levels of {sample.within.name}" if sample.within else ""


def of_values(found: ValueResults) -> list[str]:
    """The verdict, who is worse off, and then what limits the verdict."""
    return [*found.cautions, *value_headline(found), *caveats.of_values(found)]


def gaps_in_words(found: GroupResults) -> pd.DataFrame:
    """The table of gaps, as a page or a terminal shows it."""
    gaps = distinct(found.gaps, found.sample)
    shown = pd.DataFrame({"gap": [_with_limits(row) for row in gaps.itertuples()]}, gaps.index)
    shown[["noise floor", "adjusted p"]] = gaps[["noise_floor", "p_adjusted"]]
    shown["beyond noise"] = gaps["exceeds_noise"]
    return names.in_plain_names(shown)


def _with_limits(row: Any) -> str:
    """The lower limit concerns one pair of groups, and can be 0 where their pattern is clear."""
    if pd.isna(row.value):
        return ""
    if row.exceeds_noise and row.low == 0:
        return f"{row.value:.3f} [at most {row.high:.3f}]"
    return f"{row.value:.3f} [{row.low:.3f}, {row.high:.3f}]"
