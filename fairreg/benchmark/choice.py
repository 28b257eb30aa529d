"""From finished trials to each method's held-out predictions, inside and outside."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fairreg.benchmark.evaluation import Scored
from fairreg.benchmark.measures import ENCODING, MEAN
from fairreg.benchmark.setting_rule import SettingRule
from fairreg.benchmark.trials import Bench, Outcome, Trial
from fairreg.metrics.statistics import defined_mean

Fit = tuple[Trial, Outcome]
# By method and repeat: the fit of each fold, or the one fit.
Fits = Mapping[str, Mapping[int, Sequence[Fit]]]


@dataclass(frozen=True)
class Cohort:
    """Rows from outside as each fit predicted them, and those same fits' test rows inside.

    `inside` leaves out the groups, classes and findings that `outside` lacks.
    """

    outside: Mapping[str, Mapping[int, Scored]]
    inside: Mapping[str, Mapping[int, Scored]]

    @cached_property
    def headlines_inside(self) -> pd.DataFrame:
        """Each method's `Scored.headline`, averaged over its repeats."""
        means = {
            method: pd.DataFrame([scored.headline() for scored in repeats.values()]).mean()
            for method, repeats in self.inside.items()
        }
        return pd.DataFrame(means).T


def choose_settings(
    bench: Bench, trials: Sequence[Trial], outcomes: Sequence[Outcome], rule: SettingRule
) -> tuple[pd.DataFrame, Fits]:
    """Pick each method's setting for each split, by its validation rows alone.

    A repeat counts only if all its folds finished, so that it tests the same patients as others.
    """
    records = [_record(trial, outcome) for trial, outcome in zip(trials, outcomes, strict=True)]
    rivals: dict[tuple[str, int], dict[int | None, dict[int, Any]]] = defaultdict(dict)
    for i, (trial, outcome) in enumerate(zip(trials, outcomes, strict=True)):
        candidates = rivals[trial.method.label, trial.repeat].setdefault(trial.split.fold, {})
        if outcome.error is None:
            candidates[i] = found = outcome.candidate(bench, trial.split)
            records[i] |= {"validation_auc": found.auc, "validation_gap": found.gap}
            if metric := rule.rule.metric:
                candidates[i] = found = outcome.candidate(bench, trial.split, rule.rule)
                value = -found.gap if metric.greater_is_better else found.gap
                records[i][f"validation_{rule.rule.name}"] = value
            if bench.probes:
                records[i]["validation_encoding"] = _mean(outcome.encoding)
    fits: dict[str, dict[int, list[Fit]]] = {}
    for (label, repeat), folds in rivals.items():
        for candidates in folds.values() if all(folds.values()) else ():
            encodings = [outcomes[i].encoding for i in candidates]
            best = list(candidates)[rule.choose(list(candidates.values()), encodings)]
            records[best]["chosen"] = True
            fits.setdefault(label, {}).setdefault(repeat, []).append((trials[best], outcomes[best]))
    return pd.DataFrame(records), fits


def inside(bench: Bench, fits: Fits) -> dict[str, dict[int, Scored]]:
    """Each repeat's test rows, with the folds pooled."""
    return {
        label: {repeat: _pooled(bench, folds) for repeat, folds in repeats.items()}
        for label, repeats in fits.items()
    }


def cohorts(
    bench: Bench, fits: Fits, scored: Mapping[str, Mapping[int, Scored]]
) -> dict[str, Cohort]:
    """Each site, and then each external data set. `scored` is what `inside` gave."""
    found: dict[str, Any] = defaultdict(lambda: Cohort(defaultdict(dict), defaultdict(dict)))
    elsewhere = {name: replace(bench, rows=rows) for name, rows in bench.external.items()}
    for label, repeats in fits.items():
        for trial, outcome in (fit for folds in repeats.values() for fit in folds):
            split = trial.split
            number = split.repeat * len(repeats[split.repeat]) + (split.fold or 0)
            for name, predicted in outcome.outside.items():
                own = elsewhere.get(name, bench)
                rows: Any = np.arange(len(own.rows)) if name in elsewhere else split.outside
                tested = Scored.on(own, rows, predicted.scores, predicted.decisions)
                found[name].outside[label][number] = tested
                found[name].inside[label][split.repeat] = scored[label][split.repeat].like(tested)
    in_order = sorted(found, key=lambda name: name in elsewhere)
    return {name: Cohort(dict(found[name].outside), dict(found[name].inside)) for name in in_order}


def encodings(bench: Bench, fits: Fits) -> list[dict[str, Any]]:
    """Records as `Study.repeats` has them, for the methods that have features of their own."""
    assert bench.rows.attributes is not None
    records = []
    for label, repeats in fits.items():
        for repeat, folds in repeats.items():
            if probed := [outcome.encoding for _, outcome in folds if outcome.encoding]:
                each = defined_mean(np.array(probed), axis=0).tolist()
                values = zip(
                    [*bench.rows.attributes.names, MEAN], [*each, _mean(each)], strict=True
                )
                key = {"method": label, "repeat": repeat, "metric": ENCODING}
                records += [key | {"attribute": name, "value": value} for name, value in values]
    return records


def _mean(values: list[float] | None) -> float:
    return float(defined_mean(np.array(values or [], float)))


def _record(trial: Trial, outcome: Outcome) -> dict[str, Any]:
    place = {"fold": trial.split.fold, "site": trial.split.site}
    return {
        "method": trial.method.label, "repeat": trial.repeat, "seed": trial.split.seed,
        **{name: value for name, value in place.items() if value is not None},
        "params": trial.describe_params(), "chosen": False, "threshold": outcome.threshold,
        "seconds": outcome.seconds, "peak_mib": outcome.peak_mib, "error": outcome.error,
    }  # fmt: skip


def _pooled(bench: Bench, folds: Sequence[Fit]) -> Scored:
    """The rows keep the order that they were given in."""
    tests: list[Any] = [outcome.test for _, outcome in folds]
    rows = np.concatenate([trial.split.test for trial, _ in folds])
    order = np.argsort(rows)
    scores = None if tests[0].scores is None else np.concatenate([t.scores for t in tests])[order]
    decisions = np.concatenate([test.decisions for test in tests])[order]
    fold = np.repeat(range(len(folds)), [len(test.decisions) for test in tests])[order]
    return replace(Scored.on(bench, rows[order], scores, decisions), folds=fold)
