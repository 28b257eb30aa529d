"""Judges a search's candidates on their held-out folds, and chooses one without chasing noise."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairreg.benchmark.differences import PairedDifference
from fairreg.benchmark.evaluation import Scored
from fairreg.benchmark.measures import N_BOOT
from fairreg.data.groups import Floats
from fairreg.metrics.metric import Metric
from fairreg.metrics.statistics import defined_mean
from fairreg.report.tradeoffs import pareto_front

ALPHA = 0.05


@dataclass(frozen=True)
class Contender:
    """One method and setting, with a prediction for every row from a model that did not see it.

    For a repaired candidate, `base` is the position of the one that was repaired.
    """

    method: str
    params: str
    mitigates: bool
    scored: Scored
    base: int | None = None


@dataclass(frozen=True)
class Choice:
    """`position` and `reference` are the rows of the chosen and of the best unmitigated model."""

    position: int
    reference: int
    frontier: pd.DataFrame
    noise_floor: float
    within_noise: bool
    reaches_max_gap: bool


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
    jackknife_estimates = [c.scored.jackknife(metric) for c in contenders]
    table, reference = _tabulate(contenders, jackknife_estimates)
    floor, within_noise = noise_of(contenders[reference].scored, metric, name)
    credible = table.pop("usable") & ((table["gain_low"] > 0) | (not within_noise))
    credible.iloc[reference] = True
    position, reached = _best(table[credible], max_auc_loss, max_gap)
    if max_gap is None and contenders[position].base is not None:
        rivals = table.index[credible & (table["auc_loss"] <= max_auc_loss)]
        position = _least_repaired(contenders, jackknife_estimates, position, list(rivals))
    table["chosen"] = table.index == position
    return Choice(position, reference, table, floor, within_noise, reached)


def _tabulate(
    contenders: Sequence[Contender], jackknife_estimates: list[Floats]
) -> tuple[pd.DataFrame, int]:
    """Each one's AUC and gap against the best unmitigated model, and that model's row."""
    table = pd.DataFrame(
        [
            (c.method, c.params, c.mitigates, *estimates[:, 0])
            for c, estimates in zip(contenders, jackknife_estimates, strict=True)
        ],
        columns=["method", "params", "mitigates", "auc", "gap"],
    )
    if contenders[0].scored.n_classes == 2:
        for name, label in {"sensitivity": 1, "specificity": 0}.items():
            table[name] = [_share_found(c.scored, label) for c in contenders]
    reference = int(table["auc"].where(~table["mitigates"]).argmax())
    gains = [
        PairedDifference.of((jackknife_estimates[reference] - estimates)[1:])
        for estimates in jackknife_estimates
    ]
    table["auc_loss"] = table["auc"].iloc[reference] - table["auc"]
    table["gain"] = [gain.value for gain in gains]
    table[["gain_low", "gain_high"]] = [gain.interval(max(1, len(table) - 1)) for gain in gains]
    usable = np.array([not c.scored.one_decision for c in contenders]) & table["gap"].notna()
    table["on_frontier"] = pareto_front(
        table["gap"].where(usable).to_numpy(), table["auc"].to_numpy()
    )
    return table.assign(usable=usable), reference


def _share_found(scored: Scored, label: int) -> float:
    shares = [
        defined_mean(1.0 * (p.decisions[p.y == label] == label)) for p in scored.judged.values()
    ]
    return float(defined_mean(np.array(shares)))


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


def _least_repaired(
    contenders: Sequence[Contender], jackknife_estimates: list[Floats], best: int, rivals: list[int]
) -> int:
    """Of those within a standard error of the best, the one with the least gap before its repair.

    A cross-fitted gap flatters a repair, and the more so the more of the work it does.
    """

    def is_tied(rival: int) -> bool:
        behind = PairedDifference.of((jackknife_estimates[rival] - jackknife_estimates[best])[1:])
        return bool(behind.value <= behind.standard_error)

    def gap_before(rival: int) -> float:
        base = contenders[rival].base
        return float(jackknife_estimates[rival if base is None else base][1, 0])

    return min([best, *filter(is_tied, rivals)], key=gap_before)


def noise_of(scored: Scored, metric: Metric, name: str) -> tuple[float, bool]:
    """The mean per-attribute noise floor, and whether no attribute's gap stands out from it."""
    if not metric.gap:
        return np.nan, False
    parts = [part for part in scored.judged.values() if np.ptp(part.y)]
    n_gaps = len(parts) * len(scored.attributes.names)
    # With too few shuffles, no p-value could get below its share of the 5%.
    n_boot = max(N_BOOT, round(2 * n_gaps / ALPHA))
    rows = [(attribute, name) for attribute in scored.attributes.names]
    gaps = pd.concat([part.audited({name: metric}, n_boot).reindex(rows) for part in parts])
    return float(gaps["noise_floor"].mean()), not (gaps["p_value"] <= ALPHA / n_gaps).any()
