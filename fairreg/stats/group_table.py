"""The tables of each group's size and performance."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import pandas as pd

from fairreg.data.predictions import PredictedPart
from fairreg.data.targets import Question
from fairreg.stats.bounds import Estimate, Proportion
from fairreg.stats.calibration import calibration_error
from fairreg.stats.cells import Cells
from fairreg.stats.gap_tests import GapTests
from fairreg.stats.means import Means
from fairreg.stats.quantities import Rate, measure
from fairreg.stats.summaries import Summary, auc_summaries
from fairreg.stats.values import Mean

# Below this, a rate near one half is uncertain by more than 0.2 either way.
FEWEST_PATIENTS = 20
SHOWN = ("auc", "tpr", "fpr", "ppv", "npv", "decision_rate")
# The columns that say nothing of anyone's diagnosis.
SIZES = ("n", "patients", "too_small")


@dataclass(frozen=True)
class PartTables:
    """One part's performance: on all rows, and by attribute its groups' and their summaries."""

    overall: pd.DataFrame
    groups: dict[str, pd.DataFrame]
    summaries: dict[str, dict[str, Summary]]


def describe_part(part: PredictedPart, tests: GapTests) -> PartTables:
    """The tables pool the confounder's levels, and withhold the figures of tiny groups."""
    sample, questions = part.sample, part.questions
    pooled = Cells.shown(sample)
    of_all = [_estimate(question, pooled, {}) for question in questions]
    overall = [_describe_class(q, pooled, own) for q, own in zip(questions, of_all, strict=True)]
    groups, summaries = {}, {}
    for grouping in sample.groupings:
        name, left_out = grouping.name, sample.left_out(grouping)
        draws = tests.groupings[name].draws
        # Where the gaps compare the very cells that are shown, their estimates serve again.
        same = not (sample.within or left_out.any())
        cells = draws.cells if same else Cells.shown(sample, grouping)
        tables, aucs = [], []
        for question, tested in zip(questions, draws.classes, strict=True):
            own = _estimate(question, cells, tested.estimates if same else {})
            table = _describe_class(question, cells, own)
            tables.append(sample.withheld[name].apply(table, ["positives"], SIZES))
            aucs.append(replace(own["auc"], value=np.where(left_out, np.nan, own["auc"].value)))
        groups[name] = join_classes(tables, questions)
        of_aucs = auc_summaries([own["auc"] for own in of_all], aucs) if part.has_scores else {}
        summaries[name] = of_aucs | tests.summaries[name]
    return PartTables(join_classes(overall, questions), groups, summaries)


def _estimate(
    question: Question, cells: Cells, known: Mapping[str, Estimate]
) -> dict[str, Proportion]:
    """Each of `SHOWN`, measured unless it is `known`."""
    rest = measure(question, cells, [name for name in SHOWN if name not in known])
    return {name: cast("Proportion", known.get(name) or rest[name].estimate) for name in SHOWN}


def _describe_class(
    question: Question, cells: Cells, estimates: Mapping[str, Estimate]
) -> pd.DataFrame:
    """One row for each group of `cells`, which has a single level."""
    truth = question.truth[cells.rows]
    positives, negatives = cells.by_unit(truth), cells.by_unit(~truth)
    counts = {
        "n": cells.by_cell(positives + negatives),
        "patients": cells.patients,
        "positives": cells.by_cell(positives),
    }
    columns: dict[str, np.ndarray] = {name: n[0].astype(np.int64) for name, n in counts.items()}
    limits = {name: estimate.bounds() for name, estimate in estimates.items()}
    limits["calibration_error"] = calibration_error(question, cells)
    for name, bounds in limits.items():
        columns |= {
            name: bounds.value[0],
            f"{name}_low": bounds.low[0],
            f"{name}_high": bounds.high[0],
        }
    rarer = np.minimum(cells.by_cell(positives > 0), cells.by_cell(negatives > 0))
    columns["too_small"] = rarer[0] < FEWEST_PATIENTS
    return pd.DataFrame(columns, pd.Index(cells.groups.labels, name="group"))


def describe_values(mean: Mean) -> pd.DataFrame:
    """The same for a number per case."""
    cells, bounds = mean.means.cells, mean.estimate.bounds()
    patients = cells.by_cell(mean.means.unit_sizes > 0)[0].astype(np.int64)
    columns = {
        "n": mean.counts[0].astype(np.int64),
        "patients": patients,
        "mean": bounds.value[0],
        "mean_low": bounds.low[0],
        "mean_high": bounds.high[0],
        "too_small": patients < FEWEST_PATIENTS,
    }
    return pd.DataFrame(columns, pd.Index(cells.groups.labels, name="group"))


def describe_changes(before: Question, after: Question, cells: Cells, tail: float) -> pd.DataFrame:
    """Each group's errors under two models, with paired intervals for the changes.

    A change is `clear` if its limits exclude 0 even where each may fail with only `tail`.
    """
    truth = before.truth[cells.rows]
    everyone, flagged = np.ones_like(truth), [q.decided[cells.rows] for q in (before, after)]
    definitions = {
        "sensitivity": (flagged, truth, 1),
        "specificity": ([~decided for decided in flagged], ~truth, 1),
        "missed_per_1000": ([truth & ~decided for decided in flagged], everyone, 1000),
        "false_alarms_per_1000": ([~truth & decided for decided in flagged], everyone, 1000),
    }
    counts = {"n": everyone, "positives": truth}
    columns: dict[str, np.ndarray] = {
        name: cells.by_cell(cells.by_unit(rows))[0].astype(np.int64)
        for name, rows in counts.items()
    }
    for name, (values, counted, scale) in definitions.items():
        old, new = (Rate(Means(cells, each, counted)) for each in values)
        change = new.change_from(old)
        bounds, strict = change.bounds(), change.bounds(tail)
        found = {
            "before": old.means.value, "after": new.means.value, "change": change.value,
            "low": bounds.low.clip(-1, 1), "high": bounds.high.clip(-1, 1),
        }  # fmt: skip
        columns |= {f"{name}_{part}": scale * numbers[0] for part, numbers in found.items()}
        columns[f"{name}_clear"] = ((strict.low > 0) | (strict.high < 0))[0]
    return pd.DataFrame(columns, pd.Index(cells.groups.labels, name="group"))


def join_classes(tables: list[pd.DataFrame], questions: list[Question]) -> pd.DataFrame:
    """With several classes, index each group's rows by class."""
    if len(tables) == 1:
        return tables[0]
    labels = [question.label for question in questions]
    joined = pd.concat(tables, keys=labels, names=["class"]).swaplevel()
    # Bring each group's classes together, without sorting the labels.
    return joined.iloc[np.arange(len(joined)).reshape(len(tables), -1).T.ravel()]
