"""The pages of several findings: a map of them all, and then each one's own tables."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fairreg.auditing import findings, layout, names, pair_findings, pair_layout
from fairreg.auditing.multilabel import wording
from fairreg.auditing.multilabel.results import (
    FindingsResults,
    PairedFindingsResults,
    under_targets,
)
from fairreg.auditing.results import AuditResults
from fairreg.data.groups import JOINT
from fairreg.report.page import Section

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHORT_TESTS = {"tpr": "missed cases", "risk": "calibration", "fpr": "false alarms", "auc": "AUC"}
READING_MAP = (
    "Each cell holds the largest difference between two groups in either error rate, and in "
    "brackets what chance alone would give. A cell is coloured where the groups differ beyond "
    "sampling noise, allowing for all findings, and says in what. Grey findings are too rare to "
    "show any but a gross gap."
)
READING_CHANGES = (
    "Each cell goes from before to after, on the same rows. The gap is the largest difference "
    "between groups in either error rate, averaged over the attributes."
)


def audit_sections(found: FindingsResults) -> list[Section]:
    """The map and each finding's errors, and then each finding's groups."""
    sections = [
        Section("Findings by attributes", [plot_map(found), READING_MAP]),
        Section("Each finding, on all rows", [overview(found), "Brackets hold 95% intervals."]),
        Section("Further differences, and limits", layout.bullets(wording.details(found))),
        Section("How the table was read", layout.bullets(found.notes)),
        *(
            Section(
                f"{name}: who is missed, and who is alarmed",
                [
                    layout.errors_table(own),
                    layout.READING_GROUPS,
                    *layout.pooling(own),
                    *layout.bullets([*findings.prevalence(own), *findings.limits(own)]),
                ],
            )
            for name, own in found.judged.items()
        ),
        Section(
            "Statistics: the gaps",
            [layout.READING_GAPS.format(found.n_tests), layout.GAP_DEFINITIONS, _all_gaps(found)],
        ),
        Section("Methods, for a paper", [wording.methods(found)]),
    ]
    return [section for section in sections if section.blocks]


def pair_sections(found: PairedFindingsResults, titles: tuple[str, str]) -> list[Section]:
    """Each finding before and after, the two maps, and then who gains and who pays in each."""
    sections = [
        Section("Each finding", [pair_overview(found), READING_CHANGES]),
        *(
            Section(title, [tuple(wording.headline(own)), plot_map(own), READING_MAP])
            for title, own in zip(titles, (found.before, found.after), strict=True)
        ),
        Section("How the table was read", layout.bullets(found.before.notes)),
        *(
            Section(
                f"{name}: who gains and who pays",
                [
                    (*pair_findings.harm(own), *pair_findings.details(own, n_shown=0)),
                    pair_layout.groups_table(own),
                    pair_layout.READING_GROUPS,
                ],
            )
            for name, own in found.judged.items()
            if _differs(own.before, own.after)
        ),
        Section("Methods, for a paper", [wording.pair_methods(found)]),
    ]
    return [section for section in sections if section.blocks]


def plot_map(found: FindingsResults) -> "Figure":
    """A row for each finding, and a column for each attribute."""
    attributes = [grouping.name for grouping in found.sample.groupings]
    cells, labels = [], []
    for name, cases in found.cases.items():
        own = found.judged.get(name)
        missed = "" if own is None else f", {1 - own.overall['tpr'].item():.0%} missed"
        labels.append((name, f"{cases:,} case{'s' * (cases != 1)}{missed}"))
        cells.append([_cell(own, attribute) for attribute in attributes])
    muted = [name in found.too_rare or name not in found.judged for name in found.cases]
    columns = ["intersection" if name == JOINT else name for name in attributes]
    from fairreg.report.gap_map import gap_map  # Only this page needs matplotlib.

    return gap_map(labels, columns, cells, muted)


def overview(found: FindingsResults) -> pd.DataFrame:
    """Each finding's cases, errors and AUC, and where its groups differ."""
    overall = found.overall
    table = overall[["n", "positives"]].set_axis(["rows", "cases"], axis=1)
    if found.threshold is not None:
        table["threshold"] = found.threshold
    table = table.join(layout.error_rates(overall))
    if overall["auc"].notna().any():
        table["AUC"] = layout.format_intervals(overall, "auc", "auc_", 2)
    table["groups differ by"] = [
        ", ".join(dict.fromkeys(map(names.attribute_name, _differences(own))))
        for own in found.judged.values()
    ]
    return table.rename_axis("finding")


def pair_overview(found: PairedFindingsResults) -> pd.DataFrame:
    """Each finding's errors, AUC and gap under both models."""

    def figures(own: AuditResults) -> dict[str, str]:
        (asked,), auc = own.model.questions, own.overall["auc"].item()
        gap = own.gaps.xs("delta_ed", level="metric").drop(JOINT)["value"].mean()
        return {
            "missed": f"{np.sum(asked.truth & ~asked.decided):,}",
            "false alarms": f"{np.sum(~asked.truth & asked.decided):,}",
            **{k: f"{v:.3f}" for k, v in {"AUC": auc, "gap": gap}.items() if pd.notna(v)},
        }

    rows = {}
    for name, own in found.judged.items():
        old, new = figures(own.before), figures(own.after)
        changes = {key: f"{old[key]} → {new[key]}" for key in old if key in new}
        rows[name] = {"cases": found.before.cases[name], **changes}
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("finding")


def _differences(own: AuditResults) -> dict[str, list[str]]:
    """By attribute, what differs beyond noise."""
    found: dict[str, list[str]] = {}
    for disparity in own.disparities:
        if disparity.test in SHORT_TESTS:
            found.setdefault(disparity.contrast.attribute, []).append(SHORT_TESTS[disparity.test])
    for attribute, metric in findings.own_metrics(own)[["attribute", "metric"]].to_numpy():
        found.setdefault(attribute, []).append(metric)
    return found


def _cell(own: AuditResults | None, attribute: str) -> tuple[str, str]:
    if own is None:
        return "not audited", ""
    gap: Any = own.gaps.xs(attribute).loc["delta_ed"]
    text = "" if pd.isna(gap["value"]) else f"{gap['value']:.2f} ({gap['noise_floor']:.2f})"
    return text, ", ".join(_differences(own).get(attribute, []))


def _all_gaps(found: FindingsResults) -> pd.DataFrame:
    each = {name: findings.gaps_in_words(own) for name, own in found.judged.items()}
    return under_targets(each, "finding")


def _differs(before: AuditResults, after: AuditResults) -> bool:
    (old,), (new,) = before.model.questions, after.model.questions
    return not (np.array_equal(old.decided, new.decided) and np.array_equal(old.ranks, new.ranks))
