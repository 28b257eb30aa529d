"""The gaps at the same mix of a confounder, which an audit shows beside its worst level's."""

import math
from collections.abc import Sequence
from typing import Any

import pandas as pd

from fairreg.auditing import verdicts
from fairreg.auditing.results import AuditResults, under_targets
from fairreg.data.groups import JOINT
from fairreg.report.statements import Statement
from fairreg.report.statements.explanations import StandardisedGap
from fairreg.stats.bounds import Summary
from fairreg.stats.decomposition import Decomposer, GapParts, Obstacle
from fairreg.stats.trends import QUANTITIES

N_LEADING = 2


def measure(audit: AuditResults) -> list[tuple[Any, StandardisedGap]]:
    """Each finding's gaps in sensitivity and specificity. Without a confounder, there are none."""
    gaps = []
    for name, part in audit.parts.items():
        if not (within := part.sample.within):
            continue
        for grouping in part.sample.groupings:
            decomposer = Decomposer(part.predicted, grouping, [within])
            for test in QUANTITIES:
                gap, worst_level = decomposer.standardise_within(test)
                if gap.obstacle is not Obstacle.ONE_GROUP:
                    gaps.append((name, StandardisedGap(gap, within.name, worst_level)))
    return gaps


def leading(audit: AuditResults, gaps: Sequence[tuple[Any, StandardisedGap]]) -> list[Statement]:
    """Those of the gaps beyond noise, or else that of the widest gap in missed cases."""
    harmed = {name: verdicts.harmed_by(part) for name, part in audit.parts.items()} if gaps else {}

    def exceeds_noise(finding: Any, gap: GapParts) -> bool:
        return gap.attribute in harmed[finding].get(gap.test, ())

    defined = [(name, own) for name, own in gaps if not math.isnan(own.worst_level)]
    defined.sort(
        key=lambda e: (e[1].gap.attribute == JOINT, e[1].gap.test != "tpr", -e[1].worst_level)
    )
    beyond = [(name, own) for name, own in defined if exceeds_noise(name, own.gap)]
    return [own.about(name) for name, own in beyond[:N_LEADING] or defined[:1]]


def gap_table(
    audit: AuditResults, gaps: Sequence[tuple[Any, GapParts]], parts: Sequence[str] = ()
) -> pd.DataFrame:
    """A row for each finding's gap, with those of its `parts`."""

    def row(gap: GapParts) -> dict[str, Any]:
        cells: dict[str, Any] = {"attribute": gap.attribute, "quantity": gap.quantity}
        for name in ("observed", *parts, "standardised"):
            cells |= with_limits(name, getattr(gap, name))
        for name, side in {"worse": gap.worse, "better": gap.better}.items():
            cells |= {f"{name}_group": side.group or None, f"{name}_rate": side.value}
        if "class" in audit.groups.index.names:
            cells["class"] = gap.label
        return cells | {"overlap": gap.overlap, "unanswered": gap.obstacle and gap.obstacle.value}

    columns = list(row(GapParts("", "tpr")))
    tables = {
        name: pd.DataFrame([row(gap) for own, gap in gaps if own == name], columns=columns)
        for name in audit.parts
    }
    return under_targets({name: table.set_index(columns[:2]) for name, table in tables.items()})


def with_limits(name: str, estimate: Summary) -> dict[str, float]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), estimate, strict=True))
