"""An audit's tables in plain names, as a page or a terminal shows them."""

from typing import Any

import pandas as pd

from fairreg.auditing import trends, verdicts
from fairreg.auditing.measurement import patients_needed
from fairreg.auditing.results import (
    OVERALL,
    AuditResults,
    GroupResults,
    PairedResults,
    PartChanges,
    PartResults,
    ValueResults,
)
from fairreg.data.groups import JOINT
from fairreg.report.statements.audit_requirements import RATE_NAMES
from fairreg.report.statements.phrases import GAPS, QUANTITIES, attribute_name, rounded
from fairreg.report.tables import with_interval
from fairreg.stats.decomposition import PARTS
from fairreg.stats.gaps import TREND_TESTS

SUMMARIES = {
    "auc": "pooled AUC",
    "worst_group_auc": "worst group's AUC",
    "mean_group_auc": "mean AUC within groups",
    "es_auc": "equity-scaled AUC",
}
CROSSED = {JOINT: "intersection"}
HARMS = {"tpr": "missed cases", "risk": "calibration", "fpr": "false alarms", "auc": "AUC"}
# One wide table of all these would fit neither a screen nor a sheet of paper.
NARROW_TABLES = ("tpr", "fpr", "decision_rate"), ("auc", "ppv", "npv", "calibration_error")
CHANGED_RATES = {
    "missed_per_1000": ("missed cases per 1,000", 0),
    "false_alarms_per_1000": ("false alarms per 1,000", 0),
    "sensitivity": ("sensitivity", 2),
    "specificity": ("specificity", 2),
}


def in_plain_names(table: pd.DataFrame, results: GroupResults | AuditResults) -> pd.DataFrame:
    """Rename the rows of a table that is indexed by attribute, and perhaps by metric."""
    if CROSSED[JOINT] not in results.sample.attributes.names:  # Else two would share that name.
        table = table.rename(index=CROSSED, level="attribute")
    if "metric" not in table.index.names:
        return table
    table = table.rename(index=SUMMARIES | GAPS, level="metric")
    return table.rename_axis(index={"metric": "measure"})


def errors(part: PartResults, n_parts: int) -> pd.DataFrame:
    """Counts and percentages, as a clinician reads them."""
    groups = part.groups
    table = groups[[*_counts(groups), "positives"]]
    table = pd.concat([table, _error_rates(groups)], axis=1)
    table["flagged for each case found"] = [
        f"{1 / ppv:,.1f}" if ppv > 0 else "" for ppv in groups["ppv"].to_numpy(float)
    ]
    table["patients needed"] = patients_needed(part, n_parts, gap=0.1, power=0.8)["needed"]
    return in_plain_names(table.rename(columns={"n": "rows", "positives": "cases"}), part)


def requirements(judged: pd.DataFrame, audit: AuditResults) -> pd.DataFrame:
    """An audit's or a pair's `requirements`, in percent."""
    own = in_plain_names(judged, audit).rename(index=RATE_NAMES, level="quantity")
    percent = 100 * own[["value", "low", "high"]]
    table = pd.DataFrame({"required, %": [f"{100 * x:.10g}" for x in own["required"]]}, own.index)
    table["found, %"], table["verdict"] = _with_intervals(percent, "value", 1), own["verdict"]
    table[["rows", "rows needed"]] = own[["cases", "cases_needed"]]
    if "verdict_before" in own:
        table["before, %"] = [f"{100 * x:.1f}" if pd.notna(x) else "" for x in own["value_before"]]
        table["verdict before"] = own["verdict_before"]
    return table.rename_axis(index={"target": "finding"}) if audit.several else table


def net_benefit(part: PartResults) -> pd.DataFrame:
    """On all rows and in each group, per 1,000."""
    overall = pd.concat({OVERALL: part.overall}, names=["attribute"])
    per_1000 = 1000 * pd.concat([overall, part.groups]).filter(like="net_benefit")
    column = _with_intervals(in_plain_names(per_1000, part), "net_benefit", 1)
    return column.to_frame(f"net benefit per 1,000 {part.sample.unit}")


def net_benefit_changes(part: PartChanges) -> pd.DataFrame:
    groups = in_plain_names(part.groups, part.before)
    moves = _moves(1000 * groups.filter(like="net_benefit"), "net_benefit", 1)
    title = f"net benefit per 1,000 {part.before.sample.unit}"
    return pd.DataFrame({title: moves, "clear": groups["net_benefit_clear"]})


def means(audit: ValueResults) -> pd.DataFrame:
    groups = in_plain_names(audit.groups, audit)
    return groups[_counts(groups)].assign(mean=_with_intervals(groups, "mean"))


def rates(groups: pd.DataFrame) -> list[pd.DataFrame]:
    return [
        pd.DataFrame(
            {QUANTITIES[q]: _with_intervals(groups, q, 2) for q in names if groups[q].notna().any()}
        )
        for names in NARROW_TABLES
    ]


def summaries(part: PartResults) -> pd.DataFrame:
    return _with_intervals(in_plain_names(part.summary, part), "value").unstack(sort=False)


def gaps(results: GroupResults) -> pd.DataFrame:
    own = in_plain_names(results.gaps, results)
    table = pd.DataFrame({"gap": [_gap_with_limits(row) for row in own.itertuples()]}, own.index)
    table[["noise floor", "adjusted p"]] = own[["noise_floor", "p_adjusted"]]
    table["beyond noise"] = own["exceeds_noise"]
    return table


def gaps_with_sources(results: GroupResults) -> pd.DataFrame:
    """`gaps`, with the quantities and the groups behind each."""
    differing = {
        (d.contrast.attribute, d.test): QUANTITIES[d.contrast.quantity] for d in results.disparities
    }
    for trend in trends.beyond_noise(results) if isinstance(results, PartResults) else ():
        differing[trend.attribute, TREND_TESTS[trend.test]] = f"trend in {trend.quantity}"
    evidence = []
    for (by, _), gap in results.each_gap.items():
        tests = [test for test in gap.tests if gap.exceeds_noise and (by, test) in differing]
        evidence.append(", ".join(differing[by, test] for test in tests))
    own, table = in_plain_names(results.gaps, results), gaps(results)
    table["evidence in"], table["widest in"] = evidence, own["quantity"].map(QUANTITIES)
    sources = own.filter(["class", "level", "lower_group", "higher_group"])
    names = {"lower_group": "lowest group", "higher_group": "highest group"}
    return pd.concat([table, sources.rename(columns=names)], axis=1)


def gap_parts(gaps: pd.DataFrame, audit: AuditResults) -> pd.DataFrame:
    """An explanation's tables, or an audit's `standardised`, in percentage points."""
    own = in_plain_names(gaps, audit)
    table = own.filter(["class", "worse_group", "better_group"])
    if "worst_level" in own:
        table["worst level"] = [f"{100 * x:.1f}" if pd.notna(x) else "" for x in own["worst_level"]]
    shown = ["standardised", "observed"] if "worst_level" in own else ["observed", *PARTS]
    for name in filter(own.__contains__, shown):
        table[name] = _with_intervals(100 * own[[name, f"{name}_low", f"{name}_high"]], name, 1)
    if own["overlap"].notna().any():
        table["overlap"] = [f"{x:.0%}" if pd.notna(x) else "" for x in own["overlap"]]
    for name, title in {"exceeds_noise": "beyond noise", "unanswered": "unanswered"}.items():
        if name in own and own[name].notna().any():
            table[title] = own[name]
    table = table.rename(columns=lambda name: name.replace("_", " "))
    return table.rename_axis(index={"target": "finding"})


def slopes(part: PartResults) -> pd.DataFrame:
    """The trends that are more than a gap between two levels."""
    own = _in_points(part.trends.rename(columns={"slope": "value"}), part)
    table = own.filter(["class", "with each"])
    table["slope"] = _with_intervals(own, "value", 1)
    table[["adjusted p", "beyond noise"]] = own[["p_adjusted", "exceeds_noise"]]
    return table


def slope_changes(part: PartChanges) -> pd.DataFrame:
    own = _in_points(part.trends, part.before)
    moves = _moves(own.add_prefix("slope_"), "slope", 1)
    return own[["with each"]].assign(slope=moves, clear=own["clear"])


def harms(part: PartResults) -> dict[str, list[str]]:
    """By attribute, what differs beyond noise."""
    named: dict[str, list[str]] = {}
    for test, attributes in verdicts.harmed_by(part).items():
        for attribute in attributes:
            named.setdefault(attribute, []).append(HARMS[test])
    for gap in verdicts.own_gaps(part):
        named.setdefault(gap.attribute, []).append(gap.metric)
    return named


def each_finding(audit: AuditResults) -> pd.DataFrame:
    """Each finding's cases, errors and AUC, and where its groups differ."""
    overall = audit.overall
    table = overall[["n", "positives"]].set_axis(["rows", "cases"], axis=1)
    if audit.threshold is not None:
        table["threshold"] = audit.threshold
    table = table.join(_error_rates(overall))
    if overall["auc"].notna().any():
        table["AUC"] = _with_intervals(overall, "auc", 2)
    table["groups differ by"] = [
        ", ".join(map(attribute_name, harms(part))) for part in audit.parts.values()
    ]
    return table.rename_axis("finding")


def each_finding_changes(pair: PairedResults) -> pd.DataFrame:
    """Each finding's errors, AUC and gap under both models."""

    def figures(part: PartResults) -> dict[str, str]:
        gap = part.gaps.xs("delta_ed", level="metric").drop(JOINT, errors="ignore")["value"].mean()
        shares = {"AUC": part.overall["auc"].item(), "gap": gap}
        return {
            "missed": f"{part.errors.missed:,}",
            "false alarms": f"{part.errors.false_alarms:,}",
            **{title: f"{value:.3f}" for title, value in shares.items() if pd.notna(value)},
        }

    rows = {}
    for name, part in pair.parts.items():
        old, new = figures(part.before), figures(part.after)
        moves = {title: f"{old[title]} → {new[title]}" for title in old if title in new}
        rows[name] = {"cases": part.before.errors.cases, **moves}
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("finding")


def group_changes(part: PartChanges) -> pd.DataFrame:
    groups = in_plain_names(part.groups, part.before)
    table = groups[["positives"]].rename(columns={"positives": "cases"})
    for name, (title, digits) in CHANGED_RATES.items():
        table[title] = _moves(groups, name, digits)
    return table


def metric_changes(part: PartChanges) -> pd.DataFrame:
    changes = in_plain_names(part.changes, part.before)
    change = _with_intervals(changes, "value")
    return changes[["before", "after"]].assign(change=change, clear=changes["clear"])


def _in_points(slopes: pd.DataFrame, part: PartResults) -> pd.DataFrame:
    """Slopes as percentage points for each step of their attribute, which a column names."""
    axes = trends.axes(part.sample)
    own = slopes[slopes.index.isin(list(axes), level="attribute")].copy()
    steps = [axes[attribute] for attribute in own.index.get_level_values("attribute")]
    for column in own.columns.intersection(["before", "after", "value", "low", "high"]):
        own[column] *= [100 * axis.step for axis in steps]
    own["with each"] = [axis.step_name for axis in steps]
    return own


def _moves(groups: pd.DataFrame, name: str, digits: int) -> list[str]:
    """A figure before and after, with the limits of its change."""
    columns = groups[[f"{name}_{column}" for column in ("before", "after", "low", "high")]]
    plain, signed = f"z.{digits}f", f"+.{digits}f"
    return [
        f"{old:{plain}} → {new:{plain}} [{rounded(low, signed)}, {rounded(high, signed)}]"
        if pd.notna(old)
        else ""
        for old, new, low, high in columns.to_numpy()
    ]


def _error_rates(groups: pd.DataFrame) -> pd.DataFrame:
    """The missed cases, and both error rates with their intervals."""
    percent = 100 * groups.filter(regex="^[tf]pr")
    missed = 100 - percent[["tpr", "tpr_high", "tpr_low"]]
    missed.columns = pd.Index(["value", "low", "high"])
    return pd.DataFrame({
        "missed": (groups["positives"] * (1 - groups["tpr"].fillna(0))).round().astype("Int64"),
        "% of cases missed": _with_intervals(missed, "value", 1),
        "% of negatives flagged": _with_intervals(percent, "fpr", 1),
    })  # fmt: skip


def _counts(groups: pd.DataFrame) -> list[str]:
    return ["n", "patients"] if (groups["patients"] < groups["n"]).any() else ["patients"]


def _with_intervals(table: pd.DataFrame, name: str, digits: int = 3) -> "pd.Series[str]":
    """A column as text, with its limits."""
    limits = ["low", "high"] if name == "value" else [f"{name}_low", f"{name}_high"]
    triples = table[[name, *limits]].to_numpy(dtype=float)
    return pd.Series([with_interval(v, low, high, digits) for v, low, high in triples], table.index)


def _gap_with_limits(row: Any) -> str:
    """The lower limit concerns one pair of groups, and can be 0 where their pattern is clear."""
    if row.exceeds_noise and row.low == 0:
        return f"{row.value:z.3f} [at most {row.high:z.3f}]"
    return with_interval(row.value, row.low, row.high)
