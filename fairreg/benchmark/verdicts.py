"""A study's tables of differences: from the baseline, from the best, and group by group."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from fairreg.metrics.metric import Metric
from fairreg.report.statements import studies
from fairreg.report.statements.studies import HIGHER, LOWER
from fairreg.stats.bounds import ALPHA
from fairreg.stats.paired.changes import STANDARD, Pair, of_metric
from fairreg.stats.paired.intervals import ByMethod, Difference, differences, with_intervals
from fairreg.stats.paired.performance import one_decision

COLUMNS = ["difference", "low", "high", "verdict", "detectable"]
# The worst-off group gains nothing to speak of, below this share of what another one loses.
SLIGHT_GAIN = 0.1


def against_baseline(
    predictions: ByMethod[str], baseline: str, further: Mapping[str, Metric]
) -> pd.DataFrame:
    """Each method minus the baseline: in AUC and ``delta_ed``, and then in the user's metrics."""
    changes = differences(predictions, baseline, STANDARD)
    changes |= differences(predictions, baseline, {n: of_metric(m) for n, m in further.items()})
    by_method = {key: changes[key] for method in predictions for key in changes if key[0] == method}
    of_decisions = [name for name, m in further.items() if m.gap and m.takes == "decisions"]
    return _tabulate(predictions, by_method, ["delta_ed", *of_decisions])


def missed_cases(predictions: ByMethod[str], baseline: str) -> pd.DataFrame:
    """How many more of 1,000 cases each method misses than the baseline."""
    changes = differences(predictions, baseline, {"missed": Pair.sensitivity})
    per_thousand = {
        key: Difference(-1000 * value, -1000 * high, -1000 * low, 1000 * detectable, n_fits)
        for key, (value, low, high, detectable, n_fits) in changes.items()
    }
    return _tabulate(predictions, per_thousand, ()).droplevel("metric")


def against_best(predictions: ByMethod[str], best: Mapping[str, str]) -> pd.DataFrame:
    """Each method minus the one that `best` names for each metric."""
    changes: dict[tuple[str, str], Difference] = {}
    alpha = ALPHA / len(STANDARD)
    for name, leader in best.items():
        changes |= differences(predictions, leader, {name: STANDARD[name]}, alpha, all_pairs=True)
    table = _tabulate(predictions, changes, ["delta_ed"])
    table.insert(0, "best", [best[metric] for _, metric in table.index])
    return table


def agreeing_with(
    from_baseline: pd.DataFrame, baseline: str, from_best: pd.DataFrame
) -> pd.DataFrame:
    """Take the baseline's rows from `against_baseline`, which holds whichever method is best."""
    table = from_best.copy()
    for metric in (metric for method, metric in table.index if method == baseline):
        row: Any = from_baseline.loc[table["best"][baseline, metric], metric]
        opposite = {HIGHER: LOWER, LOWER: HIGHER}.get(row["verdict"], row["verdict"])
        turned = [-row["difference"], -row["high"], -row["low"], opposite, row["detectable"]]
        table.loc[(baseline, metric), COLUMNS] = turned
    return table


def group_changes(predictions: ByMethod[str], baseline: str) -> pd.DataFrame:
    """Each group's sensitivity and specificity under each method, against the baseline."""
    before, changes = {}, {}
    for method in (method for method in predictions if method != baseline):
        for key, value, change in Pair(predictions[method], predictions[baseline]).group_rates():
            if not np.isnan(change.value):
                before[method, *key], changes[method, *key] = value, change
    records = [
        (*key, before[key], before[key] + change.value, *change[:3])
        for key, change in with_intervals(changes).items()
    ]
    keys = ["method", "attribute", "group", "rate"]
    return pd.DataFrame(records, columns=[*keys, "before", "after", *COLUMNS[:3]]).set_index(keys)


def levelling_down(groups: pd.DataFrame) -> pd.DataFrame:
    """For each method that only harms a group, that group's row of `group_changes`.

    The group's loss must be clear, and no attribute's worst-off group may gain in return. Fewer
    false alarms do not make up for missed cases, but more cases found make up for false alarms.
    """
    harmed = []
    for _, own in groups.groupby("method", sort=False):
        if (losses := own[own["high"] < 0]).empty:
            continue
        worst = own.groupby(["rate", "attribute"])[["before", "after"]].min()
        gains = worst["after"] - worst["before"]
        missed = losses.index.get_level_values("rate") == "sensitivity"
        if missed.any():
            losses, gains = losses[missed], gains["sensitivity"]
        if gains.max() < -SLIGHT_GAIN * losses["difference"].min():
            harmed.append(losses["difference"].idxmin())
    return groups[groups.index.isin(harmed)]


def deciding_alike(predictions: ByMethod[str]) -> list[str]:
    """The methods that gave everyone one decision in some repeat."""
    return [m for m, repeats in predictions.items() if any(map(one_decision, repeats.values()))]


def verdict(change: Difference, *, void: bool) -> str:
    """A gap in decisions is `void` if the method gave everyone the same one."""
    if np.isnan(change.low):
        return studies.UNDEFINED
    if void:
        return studies.ONE_DECISION
    if change.low <= 0 <= change.high:
        return studies.NO_DIFFERENCE
    if change.n_fits < 2:
        return studies.MORE_SEEDS
    return HIGHER if change.low > 0 else LOWER


def _tabulate(
    predictions: ByMethod[str],
    changes: Mapping[tuple[str, str], Difference],
    gaps_in_decisions: Collection[str],
) -> pd.DataFrame:
    records, alike = [], deciding_alike(predictions)
    for (method, metric), change in changes.items():
        void = method in alike and metric in gaps_in_decisions
        records.append((method, metric, *change[:3], verdict(change, void=void), change.detectable))
    keys = ["method", "metric"]
    return pd.DataFrame(records, columns=[*keys, *COLUMNS]).set_index(keys)
