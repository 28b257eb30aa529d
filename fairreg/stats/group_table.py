"""The tables of each group's size and performance, and the summaries of the groups' AUCs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fairreg.data.groups import Floats
from fairreg.data.predictions import PredictedPart
from fairreg.data.targets import Question
from fairreg.stats.bounds import TAIL, Bounds, Estimate, Summary, mean_of_classes
from fairreg.stats.calibration import calibration_error
from fairreg.stats.cells import Cells
from fairreg.stats.clustered_rates import ClusteredRate
from fairreg.stats.extra_metrics import SUMMARIES
from fairreg.stats.gap_tests import GapTests
from fairreg.stats.quantities import Mean, Quantity, Rate, measure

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
    of_all = [_estimate(question, pooled) for question in questions]
    overall = [_describe_class(q, pooled, own) for q, own in zip(questions, of_all, strict=True)]
    groups, summaries = {}, {}
    for grouping in sample.groupings:
        name, left_out = grouping.name, sample.left_out(grouping)
        draws = tests.groupings[name]
        # Where the gaps compare the very cells that are shown, their AUCs serve again.
        same = not (sample.within or left_out.any())
        cells = draws.cells if same else Cells.shown(sample, grouping)
        tables, aucs = [], []
        for question, tested in zip(questions, draws.classes, strict=True):
            own = _estimate(question, cells, tested.estimates.get("auc") if same else None)
            table = _describe_class(question, cells, own)
            tables.append(sample.withheld[name].apply(table, ["positives"], SIZES))
            aucs.append(replace(own["auc"], value=np.where(left_out, np.nan, own["auc"].value)))
        groups[name] = join_classes(tables, questions)
        of_aucs = auc_summaries([own["auc"] for own in of_all], aucs) if part.has_scores else {}
        summaries[name] = of_aucs | draws.summaries
    return PartTables(join_classes(overall, questions), groups, summaries)


def _estimate(question: Question, cells: Cells, auc: Estimate | None = None) -> dict[str, Estimate]:
    """Each of `SHOWN`. The AUC is measured unless it is given."""
    measured = measure(question, cells, [name for name in SHOWN if not (name == "auc" and auc)])
    given: dict[str, Estimate] = {"auc": auc} if auc else {}
    return given | {name: shown_estimate(own) for name, own in measured.items()}


def shown_estimate(quantity: Quantity) -> Estimate:
    """The estimate behind a table's interval."""
    return (
        ClusteredRate.of(quantity).estimate() if isinstance(quantity, Rate) else quantity.estimate
    )


def _describe_class(
    question: Question, cells: Cells, estimates: Mapping[str, Estimate]
) -> pd.DataFrame:
    """One row for each group of `cells`, which has a single level."""
    truth = question.truth[cells.rows]
    positives, negatives = cells.by_unit(truth), cells.by_unit(~truth)
    rarer = np.minimum(cells.by_cell(positives > 0), cells.by_cell(negatives > 0))
    limits = {name: estimate.bounds() for name, estimate in estimates.items()}
    limits["calibration_error"] = calibration_error(question, cells)
    counts = {"n": cells.by_cell(positives + negatives), "patients": cells.patients}
    counts["positives"] = cells.by_cell(positives)
    return _table(cells, counts, _with_limits(limits) | {"too_small": rarer < FEWEST_PATIENTS})


def auc_summaries(pooled: Sequence[Estimate], by_group: Sequence[Estimate]) -> dict[str, Summary]:
    """Each of `SUMMARIES`, from each class's AUC on all rows and in each group."""
    overall, each = mean_of_classes(pooled), mean_of_classes(by_group)
    rows = dict.fromkeys(SUMMARIES, Summary()) | {"auc": Summary.of(overall)}
    defined = ~np.isnan(each.value)
    if not defined.any():
        return rows
    n_groups = defined.sum()
    each, simultaneous = each[defined], mean_of_classes(by_group, TAIL / n_groups)[defined]
    down, up = np.linalg.norm(each.down), np.linalg.norm(each.up)
    return rows | {
        "worst_group_auc": lowest_group(by_group),
        "mean_group_auc": Summary.of(Bounds(*np.array([each.value.sum(), down, up]) / n_groups)),
        "es_auc": _equity_scaled(overall, each, simultaneous),
    }


def lowest_group(by_class: Sequence[Estimate]) -> Summary:
    """The lowest of the groups' means over the classes."""
    each = mean_of_classes(by_class)
    if not (defined := ~np.isnan(each.value)).any():
        return Summary()
    # Noise picks the group that looks worst, so the upper limit must hold for all groups at once
    # (Bonferroni). The lower limit need only hold for the group that truly is worst.
    simultaneous = mean_of_classes(by_class, TAIL / defined.sum())[defined]
    return Summary(each[defined].value.min(), each[defined].low.min(), simultaneous.high.min())


def _equity_scaled(overall: Bounds, each: Bounds, simultaneous: Bounds) -> Summary:
    """The pooled AUC over 1 plus the groups' summed distances from it.

    Noise inflates the sum, so its lower limit counts only how far each group's simultaneous
    interval lies from the pooled AUC.
    """
    distances, differences = each.value - overall.value, simultaneous - overall
    least = np.maximum(np.maximum(differences.low, -differences.high), 0).sum()
    # Every group's distance shares the pooled AUC's error, which cancels between the groups
    # above it and those below.
    shared = np.sign(distances).sum() * np.maximum(overall.down, overall.up)
    total = np.abs(distances).sum()
    most = total + np.linalg.norm(np.r_[np.maximum(each.down, each.up), shared])
    value, low, high = Summary.of(overall)
    return Summary(value / (1 + total), low / (1 + most), high / (1 + least))


def describe_values(values: Floats, cells: Cells) -> pd.DataFrame:
    """Each group's mean of a number per case."""
    mean, patients = Mean.of(values, cells), cells.patients
    figures = _with_limits({"mean": mean.estimate.bounds()})
    figures["too_small"] = patients < FEWEST_PATIENTS
    return _table(cells, {"n": mean.n_rows, "patients": patients}, figures)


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
    figures: dict[str, np.ndarray] = {}
    for name, (values, counted, scale) in definitions.items():
        old, new = (Rate(cells, each, counted) for each in values)
        change = new.change_from(old)
        bounds, strict = change.bounds(), change.bounds(tail)
        figures |= {
            f"{name}_before": scale * old.value,
            f"{name}_after": scale * new.value,
            f"{name}_change": scale * change.value,
            f"{name}_low": scale * bounds.low.clip(-1, 1),
            f"{name}_high": scale * bounds.high.clip(-1, 1),
            f"{name}_clear": (strict.low > 0) | (strict.high < 0),
        }
    return _table(cells, {"n": cells.total(everyone), "positives": cells.total(truth)}, figures)


def _with_limits(limits: Mapping[str, Bounds]) -> dict[str, np.ndarray]:
    return {
        name + suffix: column
        for name, own in limits.items()
        for suffix, column in (("", own.value), ("_low", own.low), ("_high", own.high))
    }


def _table(cells: Cells, counts: dict[str, Floats], figures: dict[str, np.ndarray]) -> pd.DataFrame:
    columns = {name: n.astype(np.int64) for name, n in counts.items()} | figures
    index = pd.Index(cells.groups.labels, name="group")
    return pd.DataFrame({name: column[0] for name, column in columns.items()}, index)


def join_classes(tables: list[pd.DataFrame], questions: list[Question]) -> pd.DataFrame:
    """With several classes, index each group's rows by class."""
    if len(tables) == 1:
        return tables[0]
    labels = [question.label for question in questions]
    joined = pd.concat(tables, keys=labels, names=["class"]).swaplevel()
    # Bring each group's classes together, without sorting the labels.
    return joined.iloc[np.arange(len(joined)).reshape(len(tables), -1).T.ravel()]
