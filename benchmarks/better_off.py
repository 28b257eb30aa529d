"""An incumbent, a better model, and their repairs beside Fairlearn's and OxonFair's, on HAM10000.

Every post-processor gets the same out-of-fold scores of a split's training rows, and the groups of
sex and age. Its own decisions are measured on the test rows.

- OxonFair solves the repair's own problem, with a threshold for each group: the smallest gap at
  which no group finds fewer cases than the incumbent, within the incumbent's false alarms. To level
  up, it may only lower thresholds, and gets the false alarms that the repair spent.
- Fairlearn's ``ThresholdOptimizer`` takes no operating point and no floor for a group. Its cases
  are repeated until its false alarms on the training rows are nearest to the incumbent's, or its
  sensitivity to the floor.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from fairlearn.postprocessing import ThresholdOptimizer
from scipy.stats import binom
from sixty_forty import SEEDS, ham10000_images, ham10000_scores, in_one_cell, judge, split
from sklearn.base import BaseEstimator

from fairreg import ScoreRepair
from fairreg.data.thresholds import ThresholdRule
from fairreg.datasets import Dataset

FLOOR = 0.9
# ThresholdOptimizer sees each case up to this many times, and each other lesion that many.
MOST_REPEATS, OTHERS_REPEATS = 127, 5

Decisions = tuple[np.ndarray, np.ndarray]  # Of the training rows, and of the test rows.


class GivenScores(BaseEstimator):
    """Hands `ThresholdOptimizer` scores that were made elsewhere."""

    def fit(self, X: Any, y: Any) -> "GivenScores":
        self.fitted_ = True
        return self

    def predict(self, X: Any) -> Any:
        return X[:, 0]


def groups_of(rows: Dataset) -> np.ndarray:
    return rows.sensitive_features.astype(str).agg(", ".join, axis=1).to_numpy(str)


@dataclass
class Scored:
    """One model's scores on one split, and each way to decide by them."""

    train: Dataset
    test: Dataset
    scores: tuple[np.ndarray, np.ndarray]
    seed: int

    def __post_init__(self) -> None:
        self.y, self.groups = np.asarray(self.train.y) == 1, groups_of(self.train)
        self.scores = self.scores[0].astype(float), self.scores[1].astype(float)
        self.threshold = ThresholdRule("prevalence").choose(self.y, self.scores[0])

    def at(self, threshold: float) -> Decisions:
        return self.scores[0] >= threshold, self.scores[1] >= threshold

    def false_alarm_rate(self, decided: np.ndarray) -> float:
        return float(decided[~self.y].mean())

    def sensitivity(self, decided: np.ndarray) -> float:
        return float(decided[self.y].mean())

    def repair(self, incumbent: np.ndarray | None = None, **params: Any) -> Decisions:
        who = self.train.sensitive_features, self.test.sensitive_features
        fix = ScoreRepair(**params, random_state=self.seed)
        fix.fit(self.scores[0], self.y, sensitive_features=who[0], incumbent=incumbent)
        old, new = (fix.predict(self.scores[k], sensitive_features=who[k]) for k in (0, 1))
        return old, new

    def proving_floor(self) -> float:
        """The one threshold that proves the floor for every group, by Wilks's tolerance limit."""
        ranked = (np.sort(self.scores[0][self.y & (self.groups == g)]) for g in set(self.groups))
        cuts = [own[max(int(binom.ppf(0.05, len(own), 1 - FLOOR)) - 1, 0)] for own in ranked]
        return float(min(cuts))

    def fairlearn(self, constraints: str, rate: Callable[..., float], aim: float) -> Decisions:
        """At the operating point whose `rate` on the training rows is nearest to `aim`.

        It takes neither an operating point nor weights, so its accuracy is steered by repeating
        the cases.
        """
        tried, low, high = [], 1, MOST_REPEATS + 1
        groups = self.groups, groups_of(self.test)
        while low < high:
            middle = (low + high) // 2
            rows = np.repeat(np.arange(len(self.y)), np.where(self.y, middle, OTHERS_REPEATS))
            peer = ThresholdOptimizer(
                estimator=GivenScores(), constraints=constraints, predict_method="predict"
            ).fit(self.scores[0][rows, None], self.y[rows], sensitive_features=self.groups[rows])
            old, new = (
                peer.predict(scores[:, None], sensitive_features=own, random_state=self.seed) == 1
                for scores, own in zip(self.scores, groups, strict=True)
            )
            tried.append((old, new))
            low, high = (middle + 1, high) if rate(old) < aim else (low, middle)
        return min(tried, key=lambda decisions: abs(rate(decisions[0]) - aim))

    def oxonfair(self, objective: Any, constraint: Any, value: float, **options: Any) -> Decisions:
        """A threshold for each group, from its own search. Metrics are functions of the counts."""
        import oxonfair

        old, new = (
            oxonfair.DataDict(np.asarray(rows.y), np.c_[0 * own + self.threshold, own], groups)
            for rows, own, groups in zip(
                (self.train, self.test), self.scores, (self.groups, groups_of(self.test)),
                strict=True,
            )
        )  # fmt: skip
        peer = oxonfair.FairPredictor(None, old).fit(objective, constraint, value, **options)
        return peer.predict(old) == 1, peer.predict(new) == 1

    def oxonfair_gap(self, alarms: float, incumbent: np.ndarray | None = None) -> Decisions:
        """The repair's own problem: the smallest gap that is reported here, within these alarms.

        No group may fall behind the `incumbent`. Without one, thresholds may only be lowered.
        """
        from oxonfair import group_metrics

        names, first = np.unique(self.groups, return_index=True)
        members = [
            pd.get_dummies(values.iloc[first]).to_numpy(float)
            for _, values in self.train.sensitive_features.items()
        ]

        def gap(found: Any, alarms: Any, missed: Any, cleared: Any) -> Any:
            def spread(yes: Any, no: Any, own: Any) -> Any:
                return np.ptp(yes @ own / ((yes + no) @ own), axis=-1)

            each = [
                np.maximum(spread(found, missed, m), spread(alarms, cleared, m)) for m in members
            ]
            return np.mean(each, axis=0)

        options: dict[str, Any] = {"force_levelling_up": True}
        if incumbent is not None:
            in_use = [incumbent[self.y & (self.groups == name)].sum() for name in names]
            least_gain = of_counts(lambda found, *_: (found - in_use).min(axis=-1), True)
            options = {"additional_constraints": [(least_gain, 0, ">")]}
        return self.oxonfair(of_counts(gap, False), group_metrics.false_pos_rate, alarms, **options)


def of_counts(function: Callable[..., Any], greater_is_better: bool) -> Any:
    """An OxonFair metric of all the groups' true and false positives and negatives."""
    from oxonfair.utils.group_metric_classes import PerGroup

    return PerGroup(function, function.__name__, greater_is_better)


def against_incumbent(old: Scored, new: Scored) -> dict[str, Decisions]:
    in_use, levelled = old.at(old.threshold), old.repair()
    alarms = old.false_alarm_rate(in_use[0])
    return {
        "Last block: the incumbent": in_use,
        "+ repair": levelled,
        "+ repair, level_up=False": old.repair(level_up=False),
        "+ repair, calibration": old.repair(constraints="calibration"),
        "+ OxonFair, levelling up": old.oxonfair_gap(old.false_alarm_rate(levelled[0])),
        "All blocks": new.at(new.threshold),
        "+ repair, against the incumbent": new.repair(in_use[0]),
        "+ OxonFair, against the incumbent": new.oxonfair_gap(alarms, in_use[0]),
        "+ Fairlearn, equal odds": new.fairlearn("equalized_odds", new.false_alarm_rate, alarms),
        "+ Fairlearn, equal sensitivity": new.fairlearn(
            "true_positive_rate_parity", new.false_alarm_rate, alarms
        ),
    }


def to_a_floor(_: Scored, new: Scored) -> dict[str, Decisions]:
    from oxonfair import group_metrics

    return {
        "One threshold": new.at(new.proving_floor()),
        "Repair": new.repair(require={"sensitivity": FLOOR}),
        "OxonFair": new.oxonfair(group_metrics.false_pos_rate, group_metrics.recall.min, FLOOR),
        "Fairlearn": new.fairlearn("true_positive_rate_parity", new.sensitivity, FLOOR),
    }


def measure(test: Dataset, decided: np.ndarray) -> dict[Any, float]:
    """Errors are per 1,000 test lesions, so the groups' add up to the total."""
    y, groups = np.asarray(test.y) == 1, groups_of(test)
    figures: dict[Any, float] = dict(judge(test, decided))
    members = {name: groups == name for name in np.unique(groups).tolist()}
    figures["floor held"] = np.mean([decided[y & own].mean() >= FLOOR for own in members.values()])
    for name, own in {"all": True, **members}.items():
        figures[name, "missed"] = 1000 * np.mean(own & y & ~decided)
        figures[name, "false alarms"] = 1000 * np.mean(own & ~y & decided)
    return figures


def means_of(folder: Path, ways: Callable[[Scored, Scored], dict[str, Decisions]]) -> pd.DataFrame:
    """Over the splits. Each group's errors stand in one cell."""
    data, runs = ham10000_images(folder), {}
    for seed in SEEDS:
        train, test = split(data, seed)
        scores = (ham10000_scores(folder, blocks, seed) for blocks in ("last", "auto"))
        for name, (_, decided) in ways(*(Scored(train, test, own, seed) for own in scores)).items():
            runs[name, seed] = measure(test, decided)
    every = pd.DataFrame(list(runs.values()), pd.MultiIndex.from_tuples(runs))
    means = every.groupby(level=0, sort=False).mean().rename_axis("decisions")
    table = means[["gap", "sensitivity"]].assign(held=means["floor held"].map("{:.0%}".format))
    for group in dict.fromkeys(column[0] for column in means if isinstance(column, tuple)):
        table[group] = in_one_cell(means[[(group, "missed"), (group, "false alarms")]], digits=1)
    return table


def tabulate_promises(folder: Path) -> pd.DataFrame:
    return means_of(folder, against_incumbent).drop(columns=["sensitivity", "held"])


def tabulate_floor(folder: Path) -> pd.DataFrame:
    table = means_of(folder, to_a_floor)[["gap", "sensitivity", "held", "all"]]
    return table.rename(columns={"held": "floor held", "all": "missed / false alarms"})
