"""Judges a search's candidates on their held-out folds, and chooses one without chasing noise."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairreg.benchmark.differences import Difference
from fairreg.benchmark.evaluation import Scored
from fairreg.errors import FairregWarning
from fairreg.metric import Metric
from fairreg.report.tables import with_interval
from fairreg.report.tradeoffs import pareto_front
from fairreg.selection import Candidate, SelectionRule


@dataclass(frozen=True)
class Contender:
    """One method and setting, with a prediction for every row from a model that did not see it."""

    method: str
    params: str
    mitigates: bool
    scored: Scored


@dataclass(frozen=True)
class Choice:
    position: int
    frontier: pd.DataFrame
    within_noise: bool
    findings: list[str]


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
    knives = [c.scored.jackknife(metric) for c in contenders]
    table = pd.DataFrame(
        [
            (c.method, c.params, c.mitigates, *knife[:, 0])
            for c, knife in zip(contenders, knives, strict=True)
        ],
        columns=["method", "params", "mitigates", "auc", "gap"],
    )
    reference = int(table["auc"].where(~table["mitigates"]).argmax())
    gains = [Difference.of((knives[reference] - knife)[1:]) for knife in knives]
    table["auc_loss"] = table["auc"].iloc[reference] - table["auc"]
    table["gain"] = [gain.value for gain in gains]
    table[["gain_low", "gain_high"]] = [gain.interval(max(1, len(table) - 1)) for gain in gains]
    usable = np.array([not c.scored.one_decision for c in contenders]) & table["gap"].notna()
    table["on_frontier"] = pareto_front(
        table["gap"].where(usable).to_numpy(), table["auc"].to_numpy()
    )

    floor, within_noise = _noise(contenders[reference].scored, metric, name)
    credible = usable & ((table["gain_low"] > 0) | (not within_noise))
    credible.iloc[reference] = True
    remarks = []
    if max_gap is None:
        allowed, rule = credible & (table["auc_loss"] <= max_auc_loss), SelectionRule("gap", np.inf)
    elif (allowed := credible & (table["gap"] <= max_gap)).any():
        rule = SelectionRule("auc")
    else:
        allowed, rule = credible, SelectionRule("gap", np.inf)
        remarks.append(f"No candidate credibly reaches a gap of {max_gap:g}; this is the nearest.")
        warnings.warn(remarks[0], FairregWarning, stacklevel=3)
    pool = table[allowed]
    candidates = [
        Candidate(auc, np.nan, gap, False)
        for auc, gap in zip(pool["auc"], pool["gap"], strict=True)
    ]
    position = int(pool.index[rule.choose(candidates)])
    table["chosen"] = table.index == position
    return Choice(
        position,
        table,
        within_noise,
        _findings(table, reference, name, floor, within_noise) + remarks,
    )


def _noise(scored: Scored, metric: Metric, name: str) -> tuple[float, bool]:
    """The mean per-attribute noise floor, and whether no attribute's gap stands out from it."""
    if not metric.gap:
        return np.nan, False
    gaps = scored.audited({name: metric}).loc[[(a, name) for a in scored.attributes.names]]
    return float(gaps["noise_floor"].mean()), not (gaps["p_value"] <= 0.05 / len(gaps)).any()


def _findings(
    table: pd.DataFrame, reference: int, name: str, floor: float, within_noise: bool
) -> list[str]:
    base, chosen = table.iloc[reference], table[table["chosen"]].iloc[0]
    noise = (
        f", which is {'within' if within_noise else 'beyond'} sampling noise (floor {floor:.3f})"
    )
    opening = (
        f"Without mitigation, {base['method']} reaches AUC {base['auc']:.3f} with a mean {name} of "
        f"{abs(base['gap']):.3f}{'' if np.isnan(floor) else noise}."
    )
    if not chosen["mitigates"]:
        return [
            opening,
            f"No mitigation is called for or credibly helps, so {chosen['method']} is kept.",
        ]
    settings = f" ({chosen['params']})" if chosen["params"] else ""
    sure = "so the gain is clear" if chosen["gain_low"] > 0 else "so the gain may be noise"
    gain = with_interval(chosen["gain"], chosen["gain_low"], chosen["gain_high"])
    return [
        opening,
        f"Chosen: {chosen['method']}{settings}, with AUC {chosen['auc']:.3f} and a mean {name} of "
        f"{abs(chosen['gap']):.3f}.",
        f"It gains {gain}, {sure}. The interval allows for choosing among {len(table)} candidates; "
        "the estimate itself is optimistic.",
    ]
