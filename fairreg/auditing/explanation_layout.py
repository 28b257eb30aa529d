"""Which tables and figures the page of an explanation shows, and their captions."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from fairreg.auditing import tables
from fairreg.auditing.results import AuditResults
from fairreg.report.explanation_figures import draw_case_mix, draw_curves, draw_parts
from fairreg.report.page import Block, Section
from fairreg.report.statements import Statement
from fairreg.stats.decomposition import GapParts

MOST_COVARIATES, MOST_LEVELS = 3, 10  # In a figure.

CAPTIONS = {
    "parts": "Lines are 95% intervals. A part below 0 narrows the gap.",
    "roc": (
        "On the ROC curves, a mark is where the model decides for that group. Two marks on the "
        "same curve are a matter of threshold. A lower curve is worse discrimination."
    ),
    "case_mix": (
        "Case mix makes a gap if one group has more of the kinds on which the model errs in both. "
        "Lines are 95% intervals. Only the commonest levels are drawn, and none where a group has "
        "very few patients."
    ),
}
DEFINITIONS = (
    "Case mix is the part of the gap that goes when both groups are given the same mix of the "
    "covariates. The errors behind it are real, and a covariate such as the site may itself be "
    "unfairly shared out.",
    "Threshold is the part that goes next, when each group's threshold is moved until their other "
    "error rates are equal.",
    "Discrimination is what remains: the model ranks worse in one group. It includes any case mix "
    "that the covariates do not describe.",
)
READING_TABLE = (
    "Figures are percentage points, with 95% intervals. The parts add up to the gap. Of a gap "
    "within noise, they may be noise too. Overlap is the share of their mix of covariates that "
    "the two groups have in common."
)
READING_COVARIATES = (
    "The case mix that each covariate would give if it were the only one. Covariates that go "
    "together explain the same errors, so these figures need not add up."
)
METHOD = (
    "For each attribute we took the two groups whose rates differ most clearly. Within each class "
    "they were standardised by overlap weights from a logistic model of the group (Li, Morgan and "
    "Zaslavsky, 2018). Their ROC curves were then compared at their pooled other error rate. "
    "Intervals come from the patients' influences on each estimate, including those on the weights "
    "and on the moved thresholds, and allow for the choice of the pair by Tukey's method. The "
    "parts describe these data, and prove no cause."
)


def gap_figures(gap: GapParts, levels: pd.DataFrame | None) -> dict[str, Figure]:
    """Those that can be drawn."""
    drawn = {}
    if gap.measured_parts:
        drawn["parts"] = draw_parts(gap)
    if gap.curves is not None:
        drawn["roc"] = draw_curves(gap)
    if levels is not None and len(shown := _main_levels(gap, levels)):
        drawn["case_mix"] = draw_case_mix(gap, shown)
    return drawn


def gap_section(title: str, account: Sequence[Statement], drawn: dict[str, Figure]) -> Section:
    """One gap in words, and its figures with their captions."""
    blocks: list[Block] = [account]
    for line in (["parts", "roc"], ["case_mix"]):
        present = [name for name in line if name in drawn]
        blocks += [*(drawn[name] for name in present), " ".join(map(CAPTIONS.__getitem__, present))]
    return Section(title, blocks)


def table_section(table: pd.DataFrame, by_covariate: pd.DataFrame, audit: AuditResults) -> Section:
    """Every gap, also those within noise."""
    blocks: list[Block] = [tables.gap_parts(table, audit), READING_TABLE, DEFINITIONS]
    if len(by_covariate.index.unique("covariate")) > 1:
        blocks += [tables.gap_parts(by_covariate, audit), READING_COVARIATES]
    return Section("The parts of every gap", [*blocks, METHOD])


def _main_levels(gap: GapParts, levels: pd.DataFrame) -> pd.DataFrame:
    """The commonest levels of the covariates that explain most, or that keep the groups apart."""
    sizes = {n: np.nan_to_num(abs(a.case_mix.value), nan=1) for n, a in gap.covariates.items()}
    shares = levels["share"].groupby(level=["covariate", "level"], sort=False).sum()
    common = shares[shares.groupby(level="covariate").rank("first", ascending=False) <= MOST_LEVELS]
    leading = sorted(sizes, key=lambda name: -sizes[name])[:MOST_COVARIATES]
    kept = levels[levels.droplevel("group").index.isin(common.index)]
    covariates = kept.index.get_level_values("covariate")
    return pd.concat([kept[covariates == name] for name in leading])
