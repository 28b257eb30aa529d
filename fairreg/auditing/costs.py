"""What a change of decisions costs each group, in missed cases and false alarms."""

import msgspec
import numpy as np
import pandas as pd

from fairreg.auditing.results import OVERALL
from fairreg.data.groups import JOINT, Flags, Grouping
from fairreg.data.predictions import PredictedPart, Predictions
from fairreg.data.sample import Sample
from fairreg.metrics.statistics import ratio
from fairreg.report.statements import Statement
from fairreg.report.statements.audit_changes import Errors, GroupAlarms, GroupCost, TotalCost


def count_costs(truth: Flags, before: Flags, after: Flags, sample: Sample) -> pd.DataFrame:
    """Count cases, misses and false alarms: for everyone, then by attribute and group.

    Weights are scaled to a mean of 1, so that the counts stay on the scale of rows. What would
    reveal a tiny group's diagnoses is NaN.
    """
    weights = np.ones(len(truth)) if sample.weights is None else sample.weights
    weights = weights / weights[weights > 0].mean()
    counted = {
        "cases": truth,
        "missed_before": truth & ~before,
        "missed_after": truth & ~after,
        "others": ~truth,
        "false_alarms_before": ~truth & before,
        "false_alarms_after": ~truth & after,
    }
    everyone = Grouping(OVERALL, ("all",), np.zeros(len(truth), np.int64))
    groupings, tables = [everyone, *sample.groupings], []
    for grouping in groupings:
        codes, size = grouping.codes + 1, len(grouping.labels) + 1
        sums: dict[str, np.ndarray] = {
            name: np.bincount(codes, weights * rows, size)[1:] for name, rows in counted.items()
        }
        for when in ("before", "after"):
            sums[f"sensitivity_{when}"] = 1 - ratio(sums[f"missed_{when}"], sums["cases"])
        for error in ("missed", "false_alarms"):
            sums[f"{error}_change"] = sums[f"{error}_after"] - sums[f"{error}_before"]
        table = pd.DataFrame(sums, pd.Index(grouping.labels, name="group"))
        if grouping is not everyone:
            table = sample.withheld[grouping.name].apply(table, list(counted))
        tables.append(table)
    return pd.concat(tables, keys=[grouping.name for grouping in groupings], names=["attribute"])


def part_costs(before: PredictedPart, after: PredictedPart) -> pd.DataFrame:
    """`count_costs` from one model to another, where one class is the positive one."""
    (old,), (new,) = before.questions, after.questions
    return count_costs(old.truth, old.decided, new.decided, before.sample)


def cost_statements(costs: pd.DataFrame) -> list[Statement]:
    """The totals, then the groups that lose and gain the most cases, and get most new alarms."""
    total, groups = costs.iloc[0], costs.iloc[1:].drop(JOINT, level="attribute", errors="ignore")
    before, after = (
        Errors(*total[["cases", f"missed_{when}", f"false_alarms_{when}"]])
        for when in ("before", "after")
    )
    statements: list[Statement] = [TotalCost(before, after)]
    named = groups.round({"missed_change": 0, "false_alarms_change": 0}).reset_index()
    missed, alarms = named["missed_change"], named["false_alarms_change"]
    for kind, change in ((GroupCost, missed), (GroupCost, -missed), (GroupAlarms, alarms)):
        if change.max() > 0:
            statements.append(msgspec.convert(named.iloc[int(change.argmax())].to_dict(), kind))
    return statements


def costs_of_change(before: Predictions, after: Predictions) -> list[Statement]:
    """`cost_statements` of each part. Of several findings, each gets the first two."""
    statements: list[Statement] = []
    for name, part in before.judged.items():
        own = cost_statements(part_costs(part, after.parts[name]))
        statements += [each.about(name) for each in (own if name is None else own[:2])]
    return statements
