"""Measures what changes between two audits of the same rows."""

import numpy as np
import pandas as pd

from fairreg.auditing.costs import tabulate_changes_in_errors
from fairreg.auditing.measurement import tabulate
from fairreg.auditing.reports import Audit, PairedAudit
from fairreg.auditing.results import AuditResults
from fairreg.metrics.metric import Metric
from fairreg.stats.bounds import TAIL
from fairreg.stats.changes import ChangeLimits, PairedEstimates, bootstrap_limits
from fairreg.stats.extra_metrics import ExtraMetric
from fairreg.stats.gaps import Row


def pair_audits(
    before: Audit, after: Audit, metrics: dict[str, Metric], seed: int | None
) -> PairedAudit:
    """A change is clear if it stays so among all that are looked at, in all `n_findings`."""
    drawn = int(np.random.default_rng(seed).integers(2**32))
    errors = tabulate_changes_in_errors(before.model, after.model, before.sample, before.n_findings)
    return PairedAudit(
        _tabulate_changes(before, after, metrics, drawn), before, after, groups=errors
    )


def _tabulate_changes(
    before: AuditResults, after: AuditResults, metrics: dict[str, Metric], seed: int
) -> pd.DataFrame:
    """The change in AUC, in each gap and in each extra metric, by attribute."""
    sample, questions = before.sample, (before.model.questions, after.model.questions)
    results = pd.concat([before.results, after.results], axis=1, keys=["before", "after"])
    risks, pooled = before.model.has_risks and after.model.has_risks, {}
    if before.model.has_scores and after.model.has_scores:
        pooled["auc"] = PairedEstimates.measure(*questions, sample.cells()).auc_limits
    rows = {}
    for grouping in sample.groupings:
        old, new = (results.xs(grouping.name)[model] for model in ("before", "after"))
        compared = sample.compared(grouping)
        limits = PairedEstimates.measure(*questions, compared, risks=risks).gap_limits()
        for name, metric in metrics.items():
            cells = sample.compared(grouping, by_level=metric.gap)
            first, second = (ExtraMetric(name, metric, asked, cells) for asked in questions)
            floors = old["noise_floor"][name], new["noise_floor"][name]
            limits[name] = bootstrap_limits(
                (first, second), floors, sample.patients, before.n_boot, seed
            )
        # The pooled AUC counts once, and the gap in sensitivity is a part of delta_ed.
        n_changes = before.n_findings * (1 + (len(limits) - 1) * len(sample.groupings))
        rows[grouping.name] = {
            name: _change_row(old["value"][name], new["value"][name], limits_at, n_changes)
            for name, limits_at in {**pooled, **limits}.items()
        }
    return tabulate(sample, rows, ["before", "after", "value", "low", "high", "clear"])


def _change_row(before: float, after: float, limits: ChangeLimits, n_changes: int) -> Row:
    """A change is clear if its interval excludes 0 even after Bonferroni's adjustment."""
    row = {"before": before, "after": after, "value": after - before, "clear": False}
    if np.isnan(row["value"]):
        return row
    low, high = limits(TAIL)
    clear = _excludes_zero(low, high) and _excludes_zero(*limits(TAIL / n_changes))
    return row | {"low": low, "high": high, "clear": clear}


def _excludes_zero(low: float, high: float) -> bool:
    return bool(low > 0 or high < 0)
