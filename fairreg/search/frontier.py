"""Judges a search's candidates on their held-out folds, and chooses one without chasing noise."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairreg.benchmark.results import rare_notes
from fairreg.data.predictions import Predictions
from fairreg.errors import FairregWarning
from fairreg.metrics.metric import Metric, get_metric
from fairreg.metrics.statistics import defined_mean
from fairreg.report.statements import Statement, searches
from fairreg.report.tradeoffs import pareto_front
from fairreg.stats.noise import NoiseCheck
from fairreg.stats.paired.changes import STANDARD, Pair, of_metric
from fairreg.stats.paired.intervals import differences
from fairreg.stats.paired.performance import mean_gap, one_decision, overall


@dataclass(frozen=True)
class Contender:
    """One method and setting, with a prediction for every row from a model that did not see it.

    For a repaired candidate, `base` is the position of the one that was repaired.
    """

    method: str
    params: str
    mitigates: bool
    predictions: Predictions
    base: int | None = None


@dataclass(frozen=True)
class Choice:
    """`position` is the chosen model's row of `frontier`.

    `before` are the best plain model's predictions, and `after` the chosen one's.
    """

    position: int
    frontier: pd.DataFrame
    within_noise: bool
    before: Predictions
    after: Predictions
    statements: list[Statement]
    notes: list[Statement]


def auc_and_gap(predictions: Predictions, metric: Metric) -> tuple[float, float]:
    """The AUC is that of the pooled scores, which a repair keeps its budget on."""
    return overall(predictions)["auc"], mean_gap(predictions, metric)


def noise_floor(check: NoiseCheck) -> float:
    """A fair model's gap, as the mean over the attributes and the judged parts."""
    if not get_metric(check.metric).gap:
        return np.nan
    return float(defined_mean(np.array([check.noise_floors[n] for n in check.predictions.judged])))


def choose(
    contenders: Sequence[Contender],
    metric: Metric,
    name: str,
    *,
    max_auc_loss: float,
    max_gap: float | None,
) -> Choice:
    """The smallest gap within the AUC budget, or the best AUC within the largest gap.

    Among many noisy gaps one is always small. So where the unmitigated gap is itself within noise,
    a candidate must beat it by an interval that holds for all the candidates at once.
    """
    gains = _Gains(contenders, metric)
    table, reference = _tabulate(contenders, metric, gains)
    before = contenders[reference].predictions
    check = NoiseCheck(before, metric)
    within_noise = metric.gap and not any(check.beyond_noise[part] for part in before.judged)
    credible = table.pop("usable") & ((table["gain_low"] > 0) | (not within_noise))
    credible.iloc[reference] = True
    position, reached = _best(table[credible], max_auc_loss, max_gap)
    if max_gap is None and contenders[position].base is not None:
        rivals = table.index[credible & (table["auc_loss"] <= max_auc_loss)].drop([position])
        tied = [position, *(rival for rival in rivals if gains.ties_with(position, rival))]
        position = _least_repaired(contenders, table, tied)
    table["chosen"] = table.index == position
    notes = list(rare_notes([before]))
    if max_gap is not None and not reached:
        notes.insert(0, searches.MissedMaxGap(max_gap))
        warnings.warn(str(notes[0]), FairregWarning, stacklevel=3)
    statements = _statements(table, reference, name, noise_floor(check), within_noise=within_noise)
    after = contenders[position].predictions
    return Choice(position, table, within_noise, before, after, statements, notes)


def _statements(
    table: pd.DataFrame, reference: int, name: str, floor: float, *, within_noise: bool
) -> list[Statement]:
    """The plain model, and then what was chosen and what it gains."""
    method, auc, gap = table.iloc[reference][["method", "auc", "gap"]]
    plain = searches.Unmitigated(method, auc, name, abs(gap), floor, within_noise)
    row = table[table["chosen"]].iloc[0]
    if not row["mitigates"]:
        return [plain, searches.PlainModelKept(row["method"], within_noise)]
    return [
        plain,
        searches.Chosen(row["method"], row["params"], row["auc"], name, abs(row["gap"])),
        searches.Gain(row["gain"], row["gain_low"], row["gain_high"], len(table)),
    ]


class _Gains:
    """How much less of the gap one candidate has than another, exactly as a study measures it."""

    def __init__(self, contenders: Sequence[Contender], metric: Metric) -> None:
        self.repeats = {row: {0: c.predictions} for row, c in enumerate(contenders)}
        self.sign = 1 if metric.greater_is_better else -1
        # A study's intervals hold for the AUC and ``delta_ed`` at once, and so do these.
        standard = metric == get_metric("delta_ed")
        self.measures = STANDARD if standard else {"metric": of_metric(metric)}
        self.name = "delta_ed" if standard else "metric"

    def over(self, reference: int) -> pd.DataFrame:
        """Each one's gain, with intervals that hold for all of them at once."""
        gains = np.zeros((len(self.repeats), 3))
        for (row, name), change in differences(self.repeats, reference, self.measures).items():
            if name == self.name:
                limits = np.sort([self.sign * change.low, self.sign * change.high])
                gains[row] = self.sign * change.value, *limits
        return pd.DataFrame(gains, columns=["gain", "gain_low", "gain_high"])

    def ties_with(self, best: int, rival: int) -> bool:
        """Whether the best leads by no more than a standard error."""
        lead = self.measures[self.name](Pair(self.repeats[best], self.repeats[rival]))
        return self.sign * lead.value <= lead.standard_error


def _tabulate(
    contenders: Sequence[Contender], metric: Metric, gains: _Gains
) -> tuple[pd.DataFrame, int]:
    """Each one's AUC and gap against the best unmitigated model, and that model's row."""
    figures = pd.DataFrame(overall(c.predictions) for c in contenders)
    table = pd.DataFrame(
        [(c.method, c.params, c.mitigates) for c in contenders],
        columns=["method", "params", "mitigates"],
    ).assign(auc=figures["auc"], gap=[mean_gap(c.predictions, metric) for c in contenders])
    if contenders[0].predictions.target.shape[1] == 2:
        table = table.join(figures[["sensitivity", "specificity"]])
    reference = int(table["auc"].where(~table["mitigates"]).argmax())
    table["auc_loss"] = table["auc"].iloc[reference] - table["auc"]
    table = table.join(gains.over(reference))
    usable = np.array([not one_decision(c.predictions) for c in contenders]) & table["gap"].notna()
    table["on_frontier"] = pareto_front(
        table["gap"].where(usable).to_numpy(), table["auc"].to_numpy()
    )
    return table.assign(usable=usable), reference


def _best(table: pd.DataFrame, max_auc_loss: float, max_gap: float | None) -> tuple[int, bool]:
    """The row to take, and whether it keeps to `max_gap`. A tie goes to the higher AUC."""
    by_auc = table.sort_values("auc", ascending=False, kind="stable")
    if max_gap is None:
        pool = by_auc[by_auc["auc_loss"] <= max_auc_loss]
    elif (by_auc["gap"] <= max_gap).any():
        return int(by_auc.index[by_auc["gap"] <= max_gap][0]), True
    else:
        pool = by_auc
    return int(pool.index.to_numpy()[pool["gap"].fillna(np.inf).argmin()]), max_gap is None


def _least_repaired(contenders: Sequence[Contender], table: pd.DataFrame, tied: list[int]) -> int:
    """The one with the least gap before its repair.

    A cross-fitted gap flatters a repair, and the more so the more of the work it does.
    """
    bases = [row if (base := contenders[row].base) is None else base for row in tied]
    return tied[int(table["gap"].iloc[bases].argmin())]
