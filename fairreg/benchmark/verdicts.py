"""A study's tables of differences: from the baseline, from the best, and group by group."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fairreg.benchmark.changes import Pair
from fairreg.benchmark.evaluation import NO_DIFFERENCE, Scored
from fairreg.benchmark.further_metrics import jackknife_intervals
from fairreg.benchmark.simultaneous import ALPHA, Change, Interval, intervals, moderated
from fairreg.metrics.metric import Metric

ByMethod = Mapping[str, Mapping[int, Scored]]
MEASURES = {"auc": Pair.auc, "delta_ed": Pair.gap}
ONE_DECISION, MORE_SEEDS = "one decision for everyone", "needs more seeds"
COLUMNS = ["method", "metric", "difference", "low", "high", "verdict", "detectable"]
# The worst-off group gains nothing to speak of, below this share of what another one loses.
SLIGHT_GAIN = 0.1


def paired_differences(scored: ByMethod, baseline: str) -> pd.DataFrame:
    """Each method minus the baseline, in AUC and in the mean per-attribute ``delta_ed``."""
    changes = {
        (method, metric): change
        for metric in MEASURES
        for method, change in against(scored, baseline, metric).items()
    }
    by_method = {(m, name): changes[m, name] for m in scored if m != baseline for name in MEASURES}
    return tabulate(scored, by_method, intervals(list(by_method.values())))


def further_differences(
    scored: ByMethod, baseline: str, metrics: Mapping[str, Metric]
) -> pd.DataFrame:
    """The same for the user's own metrics, each as its mean over the attributes."""
    records = []
    for (method, name), interval in jackknife_intervals(scored, baseline, metrics).items():
        shared = [each for repeat, each in scored[method].items() if repeat in scored[baseline]]
        on_decisions = metrics[name].gap and metrics[name].takes == "decisions"
        void = on_decisions and any(each.one_decision for each in shared)
        verdict = _verdict(interval, sum(each.n_folds for each in shared), one_decision=void)
        records.append((method, name, *interval[:3], verdict, interval.detectable))
    return pd.DataFrame(records, columns=COLUMNS).set_index(["method", "metric"])


def against(scored: ByMethod, reference: str, metric: str) -> dict[str, Change]:
    """Each other method's change in one of `MEASURES`."""
    rivals = [method for method in scored if method != reference]
    changes = [MEASURES[metric](Pair(scored[method], scored[reference])) for method in rivals]
    return dict(zip(rivals, moderated(changes), strict=True))


def against_best(scored: ByMethod, best: Mapping[str, str]) -> pd.DataFrame:
    """Each method minus the one that `best` names for each metric."""
    changes: dict[tuple[str, str], Change] = {}
    found: list[Interval] = []
    for metric, leader in best.items():
        own = against(scored, leader, metric)
        changes |= {(method, metric): change for method, change in own.items()}
        found += intervals(list(own.values()), ALPHA / len(MEASURES), all_pairs=True)
    table = tabulate(scored, changes, found)
    table.insert(0, "best", [best[metric] for _, metric in table.index])
    return table


def agreeing_with(
    differences: pd.DataFrame, baseline: str, from_best: pd.DataFrame
) -> pd.DataFrame:
    """Take the baseline's rows from `differences`, which holds for whichever method is best."""
    table, opposite = from_best.copy(), {"higher": "lower", "lower": "higher"}
    for metric in (metric for method, metric in table.index if method == baseline):
        row: Any = differences.loc[table["best"][baseline, metric], metric]
        verdict = opposite.get(row["verdict"], row["verdict"])
        turned = [-row["difference"], -row["high"], -row["low"], verdict, row.get("detectable")]
        for column, value in zip(COLUMNS[2:], turned, strict=True):
            table.loc[(baseline, metric), column] = value
    return table


def group_changes(scored: ByMethod, baseline: str) -> pd.DataFrame:
    """Each group's sensitivity and specificity under each method, against the baseline."""
    by_rate: dict[tuple[str, str, str], dict[str, tuple[float, Change]]] = defaultdict(dict)
    rivals = [method for method in scored if method != baseline]
    for method in rivals:
        for key, before, change in Pair(scored[method], scored[baseline]).group_rates():
            if not np.isnan(change.value):
                by_rate[key][method] = before, change
    each = []
    for key, own in by_rate.items():
        changes = moderated([change for _, change in own.values()])
        for (method, (before, _)), change in zip(own.items(), changes, strict=True):
            each.append(((method, *key, before, before + change.value), change))
    each.sort(key=lambda entry: rivals.index(entry[0][0]))
    found = intervals([change for _, change in each])
    keys = ["method", "attribute", "group", "rate"]
    return pd.DataFrame(
        [(*row, *interval[:3]) for (row, _), interval in zip(each, found, strict=True)],
        columns=[*keys, "before", "after", "difference", "low", "high"],
    ).set_index(keys)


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


def tabulate(
    scored: ByMethod, changes: Mapping[tuple[str, str], Change], found: list[Interval]
) -> pd.DataFrame:
    records = []
    for ((method, metric), change), interval in zip(changes.items(), found, strict=True):
        void = metric == "delta_ed" and any(s.one_decision for s in scored[method].values())
        verdict = _verdict(interval, change.n_fits, one_decision=void)
        records.append((method, metric, *interval[:3], verdict, interval.detectable))
    return pd.DataFrame(records, columns=COLUMNS).set_index(["method", "metric"])


def _verdict(interval: Interval, n_fits: int, *, one_decision: bool) -> str:
    if np.isnan(interval.low):
        return "undefined"
    if one_decision:
        return ONE_DECISION
    if interval.low <= 0 <= interval.high:
        return NO_DIFFERENCE
    return MORE_SEEDS if n_fits < 2 else "higher" if interval.low > 0 else "lower"
