"""Each group's net benefit and decision curve, and their change between two models."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fairreg.auditing.results import OVERALL, AuditResults, PartChanges, PartResults, under_targets
from fairreg.data.groups import Floats, Grouping
from fairreg.data.predictions import PredictedPart
from fairreg.errors import InputError
from fairreg.report.statements import Statement, audit_performance as says
from fairreg.report.statements.audit_changes import Change
from fairreg.stats.cells import Cells, everyone
from fairreg.stats.net_benefit import (
    NetBenefit,
    decision_curves,
    default_thresholds,
    has_curves,
    risk_threshold,
)

COLUMNS = ["net_benefit", "net_benefit_low", "net_benefit_high"]
CHANGES = [f"net_benefit_{name}" for name in ("before", "after", "change", "low", "high", "clear")]
NEEDS_RISKS = (
    "Decision curves need probabilities of one positive class. Pass scores between 0 and 1, and "
    "with several classes name one with pos_label=."
)


def with_net_benefit(
    table: pd.DataFrame, part: PredictedPart, grouping: Grouping | None
) -> pd.DataFrame:
    """Add the `COLUMNS` to a grouping's table. Without a risk threshold, they are missing."""
    if (threshold := risk_threshold(part)) is None:
        return table.assign(**dict.fromkeys(COLUMNS, np.nan))
    cells = Cells.shown(part.sample, grouping)
    limits = NetBenefit.of(part.questions[0], cells, threshold).bounds()
    return table.join(_shown(COLUMNS, [limits.value, limits.low, limits.high], part, grouping))


def with_change(
    table: pd.DataFrame,
    models: tuple[PredictedPart, PredictedPart],
    grouping: Grouping | None,
    tail: float,
) -> pd.DataFrame:
    """Add the `CHANGES`, as `describe_changes` gives them for the errors."""
    if (threshold := shared_threshold(*models)) is None:
        return table.assign(**dict.fromkeys(CHANGES[:-1], np.nan), net_benefit_clear=False)
    cells = Cells.shown(models[0].sample, grouping)
    old, new = (NetBenefit.of(part.questions[0], cells, threshold) for part in models)
    change = new.change_from(old)
    limits, strict = change.bounds(), change.bounds(tail)
    clear = (strict.low > 0) | (strict.high < 0)
    columns = [old.value, new.value, change.value, limits.low, limits.high, clear]
    return table.join(_shown(CHANGES, columns, models[0], grouping))


def shared_threshold(before: PredictedPart, after: PredictedPart) -> float | None:
    """A false alarm must weigh the same under both models, so the first's threshold serves both."""
    return risk_threshold(before) or risk_threshold(after)


def curves(audit: AuditResults, thresholds: Any) -> pd.DataFrame:
    """The table of `Audit.decision_curves`."""
    parts = {name: audit.parts[name].predicted for name in _with_curves(audit)}
    return under_targets({name: part_curves([part], thresholds)[0] for name, part in parts.items()})


def paired_curves(before: AuditResults, after: AuditResults, thresholds: Any) -> pd.DataFrame:
    """The table of `PairedAudit.decision_curves`."""
    tables = {}
    for name in _with_curves(before, after):
        models = before.parts[name].predicted, after.parts[name].predicted
        old, new = part_curves(models, thresholds)
        both = pd.DataFrame({"before": old["net_benefit"], "after": new["net_benefit"]})
        tables[name] = both.assign(change=both["after"] - both["before"], flag_all=old["flag_all"])
    return under_targets(tables)


def part_curves(models: Sequence[PredictedPart], thresholds: Any) -> list[pd.DataFrame]:
    """Each model's curves for one part, at the same thresholds."""
    if not all(map(has_curves, models)):
        raise InputError(NEEDS_RISKS)
    steps = _steps(thresholds, models[0])
    return [_curves(part, steps) for part in models]


def _curves(part: PredictedPart, thresholds: Floats) -> pd.DataFrame:
    """By attribute, group and threshold. Tiny groups are left out."""
    sample = part.sample
    groupings = [everyone(len(sample)), *sample.groupings]
    overall, *tables = decision_curves(part.questions[0], groupings, thresholds)
    shown = [overall]
    for grouping, table in zip(sample.groupings, tables, strict=True):
        hidden, n_steps = sample.withheld[grouping.name], len(thresholds)
        shown.append(table[~hidden.figures.repeat(n_steps)])
    names = [OVERALL, *(grouping.name for grouping in sample.groupings)]
    return pd.concat(shown, keys=names, names=["attribute"])


def drawable(*audits: AuditResults) -> list[Any]:
    """The parts for which all these models give probabilities."""
    return [n for n in audits[0].parts if all(has_curves(a.parts[n].predicted) for a in audits)]


def harmed_groups(part: PartResults) -> Iterator[Statement]:
    """The groups in which flagging nobody would clearly do better than the model."""
    harmed = part.groups.index[part.groups["net_benefit_high"] < 0]
    if len(harmed) and (threshold := risk_threshold(part.predicted)):
        yield says.NoNetBenefit(tuple(harmed), threshold)


def changes(part: PartChanges) -> Iterator[Statement]:
    """The change on all rows, and in the group whose net benefit clearly falls most."""
    if (threshold := shared_threshold(part.before.predicted, part.after.predicted)) is None:
        return
    table = part.groups[CHANGES].set_axis(
        ["before", "after", "value", "low", "high", "clear"], axis=1
    )
    falling = table.iloc[1:].query("clear and value < 0").nsmallest(1, "value")
    row: Any
    for position, row in enumerate(pd.concat([table.iloc[:1], falling]).itertuples()):
        before, after, low, high = (1000 * x for x in (row.before, row.after, row.low, row.high))
        change = Change(before, after, low, high, row.clear)
        group = row.Index if position else None
        yield says.NetBenefitChange(group, change, threshold, part.before.sample.unit)


def _shown(
    names: list[str], columns: list[np.ndarray], part: PredictedPart, grouping: Grouping | None
) -> pd.DataFrame:
    index = pd.Index((grouping or everyone(0)).labels, name="group")
    table = pd.DataFrame({name: own[0] for name, own in zip(names, columns, strict=True)}, index)
    return part.sample.withheld[grouping.name].apply(table) if grouping else table


def _with_curves(*audits: AuditResults) -> list[Any]:
    if names := drawable(*audits):
        return names
    raise InputError(NEEDS_RISKS)


def _steps(thresholds: Any, part: PredictedPart) -> Floats:
    if thresholds is None:
        return default_thresholds(part)
    try:
        steps = np.unique(np.asarray(thresholds, float))
    except (TypeError, ValueError):
        steps = np.empty(0)
    if not len(steps) or not ((steps > 0) & (steps < 1)).all():
        raise InputError(
            f"thresholds={thresholds!r} must be risks strictly between 0 and 1, as in [0.05, 0.1]."
        )
    return steps
