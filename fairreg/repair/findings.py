"""What a repair gained and who pays, in plain words."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fairreg.auditing.costs import describe_costs
from fairreg.data.groups import Flags
from fairreg.data.targets import FEWEST_CASES
from fairreg.data.thresholds import ThresholdRule
from fairreg.metrics.constraints import Constraint
from fairreg.repair import risks
from fairreg.repair.audit import CALIBRATION
from fairreg.repair.rates import Cohort
from fairreg.repair.scale import Scale
from fairreg.repair.shift import MOVED_SHARE, Goal

OPTIMISTIC = "These figures are from the rows of the fit. Expect a larger gap on new patients."
PERFECT_AUC = 0.999


def describe(
    frontier: pd.DataFrame,
    before: Mapping[str, float],
    after: Mapping[str, float] | None,
    costs: pd.DataFrame,
    goal: Goal,
    *,
    within_noise: bool,
) -> list[str]:
    """The verdict comes first. `after` is None if nothing is shifted."""
    gap = f"The {Constraint.named(goal.constraints).title}, averaged over the attributes,"
    if np.isnan(before["gap"]):
        return ["No attribute has two groups to compare, so the scores are left as they are."]
    if after is None:
        reason = (
            "That is within sampling noise"
            if within_noise
            else "No shift of the groups with enough patients narrows it within the limits"
        )
        return [
            f"{gap} is {before['gap']:.3f}. {reason}, so the scores are left as they are.",
            f"The sensitivity stays at {before['sensitivity']:.2f}, and the specificity at "
            f"{before['specificity']:.2f}.",
        ]
    said = [
        f"{gap} goes from {before['gap']:.3f} to {after['gap']:.3f}, and the AUC from "
        f"{before['auc']:.3f} to {after['auc']:.3f}.",
        *describe_costs(costs),
    ]
    if (
        frontier["gap"].min() < after["gap"] - 0.01
        and frontier["auc_loss"].max() > goal.max_auc_loss
    ):
        furthest = frontier.iloc[int(frontier["gap"].argmin())]
        said.append(
            f"Giving up {furthest['auc_loss']:.3f} of AUC, and not {goal.max_auc_loss:g}, would "
            f"reach a gap of {furthest['gap']:.3f}."
        )
    return [*said, CALIBRATION, OPTIMISTIC]


def describe_each(repairs: Mapping[Any, Any], names: list[Any], doubts: list[str]) -> list[str]:
    """Which findings are repaired, and then what each of those gained and who pays."""
    changed = [name for name, repair in repairs.items() if repair.changed_]
    quiet = [name for name, repair in repairs.items() if repair.within_noise_]
    said = [f"Repaired {len(changed)} of {len(names)} findings: {_listed(changed)}."]
    if not changed:
        said = ["No finding's scores are changed."]
    if quiet:
        said.append(f"Left as they are, with gaps within sampling noise: {_listed(quiet)}.")
    if rare := [name for name in names if name not in repairs]:
        said.append(too_rare(rare))
    shared = [CALIBRATION, OPTIMISTIC]
    for name in (name for name in repairs if name not in quiet):
        said += [f"{name}: {line}" for line in repairs[name].findings_ if line not in shared]
    return list(dict.fromkeys([*said, *shared * bool(changed), *doubts]))


def too_rare(names: list[Any]) -> str:
    return (
        f"Too rare to repair, with under {FEWEST_CASES} cases or under {FEWEST_CASES} others: "
        f"{_listed(names)}."
    )


def _listed(names: list[Any]) -> str:
    return ", ".join(map(str, names))


def scale_doubts(rule: ThresholdRule, scale: Scale) -> list[str]:
    if rule.name != "fixed" or rule.source or not 0 < rule.value < 1 or scale.top == 1:
        return []
    return [
        f"The threshold {rule.value:g} suits probabilities, and the scores are none. It is taken "
        "on their own scale."
    ]


def is_perfect(auc: float, truth: Flags) -> bool:
    """Whether the scores separate so many cases as hardly any but training rows' do."""
    return bool(auc >= PERFECT_AUC and min(truth.sum(), (~truth).sum()) >= FEWEST_CASES)


def score_doubts(auc: float, *, perfect: bool) -> list[str]:
    """Signs that the scores are not what the repair takes them for."""
    if auc < 0.5:
        return [
            f"The AUC is {auc:.2f}, no better than guessing, so nothing is repaired. Check that "
            "these are the positive class's scores."
        ]
    if perfect:
        return [
            f"The AUC is {auc:.3f}. If the model was trained on these rows, neither their gap nor "
            "their threshold holds for new patients. Fit the repair on other rows."
        ]
    return []


def threshold_doubts(
    rule: ThresholdRule, scale: Scale, cohort: Cohort, flagged: Flags
) -> list[str]:
    """Signs that the operating point is not one that the user wants."""
    said, truth, weights = scale_doubts(rule, scale), cohort.truth, cohort.weights
    if flagged.all() or not flagged.any():
        said.append("At this threshold everyone gets one decision, so there is no gap to mend.")
    elif rule.name == "prevalence" and risks.looks_enriched(scale, cohort):
        said.append(
            f"{np.average(truth, weights=weights):.0%} of these rows are cases, and the model's "
            f"risks average {risks.mean_risk(cohort):.1%}. If the sample is enriched with cases, a "
            "threshold set by its prevalence is too low: it flags "
            f"{np.average(flagged[~truth], weights=weights[~truth]):.0%} of those without the "
            "finding. Give the threshold in use, one such as 'sensitivity:0.9', or a sample_weight "
            "that restores the true prevalence."
        )
    return said + list(filter(None, [rule.doubt(int(truth.sum()))]))


def tie_doubts(
    cohort: Cohort, before: Flags, after: Flags, goal: Goal, *, stuck: bool
) -> list[str]:
    """Say so if ties move the share flagged, or may be why a real gap is `stuck`."""
    old, new = (np.average(flagged, weights=cohort.weights) for flagged in (before, after))
    slack = max(MOVED_SHARE * min(old, 1 - old), cohort.weights.max() / cohort.weights.sum())
    tied = np.average(cohort.logits == goal.cut, weights=cohort.weights)
    if stuck and not goal.level_up and tied > 2 * slack:
        return [
            f"{tied:.0%} of the rows share the score at the threshold, and move together. No shift "
            "both narrows the gap and keeps the operating point. One that flags more may: try "
            "level_up=True, or --level-up."
        ]
    if goal.level_up or goal.keeps_sensitivity or abs(new - old) <= slack:
        return []
    return [
        f"The share flagged goes from {old:.1%} to {new:.1%}. Patients with equal scores move "
        "together, so these ties allow no nearer share."
    ]
