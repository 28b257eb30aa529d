"""What a study measured, as plain tables."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from fairreg.benchmark import verdicts
from fairreg.benchmark.choice import Cohort
from fairreg.benchmark.evaluation import Scored
from fairreg.benchmark.measures import MEAN, METRICS, POOLED, WORST_SENSITIVITY
from fairreg.benchmark.outside import INTERNAL
from fairreg.benchmark.travel import gains
from fairreg.benchmark.verdicts import ByMethod
from fairreg.data.disclosure import MIN_GROUP_SIZE
from fairreg.data.groups import JOINT, NOT_RECORDED
from fairreg.data.targets import FEWEST_CASES
from fairreg.errors import preview
from fairreg.metrics.metric import Metric


@dataclass(frozen=True, repr=False)
class StudyResults:
    """The tables that `Study` documents."""

    results: pd.DataFrame
    repeats: pd.DataFrame
    group_aucs: pd.DataFrame
    differences: pd.DataFrame
    trials: pd.DataFrame
    baseline: str
    notes: list[str]
    run: dict[str, Any]
    predictions: Mapping[str, Mapping[int, Scored]] = field(compare=False)
    title: str
    by_target: pd.DataFrame = field(default_factory=pd.DataFrame)
    outside: Mapping[str, Cohort] = field(default_factory=dict, compare=False)
    by_cohort: Mapping[str, pd.DataFrame] = field(default_factory=dict)

    @classmethod
    def from_predictions(
        cls,
        scored: ByMethod,
        metrics: Mapping[str, Metric],
        trials: pd.DataFrame,
        notes: list[str],
        run: dict[str, Any],
        title: str,
        baseline: str | None = None,
        *,
        outside: Mapping[str, Cohort] | None = None,
        encodings: Sequence[dict[str, Any]] = (),
    ) -> Self:
        measured = _stack(scored, lambda each: each.measure(metrics))
        repeats = _mean_over_parts(measured, ["attribute", "metric"])
        notes = notes + _caveats(scored, repeats)
        repeats = repeats.drop(columns="error", errors="ignore")
        if encodings:
            repeats = pd.concat([repeats, pd.DataFrame(encodings)], ignore_index=True)
        group_aucs = _stack(scored, Scored.group_aucs)
        if len(group_aucs):
            group_aucs = _mean_over_parts(group_aucs, ["attribute", "group"])
        several = measured["target"].notna().any()
        by_target = (
            _mean_over_repeats(measured, ["method", "target"]) if several else pd.DataFrame()
        )
        by_cohort = {}
        for name, cohort in (outside or {}).items():
            there = _stack(cohort.outside, lambda each: each.measure(metrics))
            there = _mean_over_parts(there, ["attribute", "metric"])
            by_cohort[name] = _mean_over_repeats(there, ["method"])
            notes += [f"{name}: {n}" for n in _caveats(cohort.outside, there) if n not in notes]
        baseline = baseline or next(iter(scored))
        differences = verdicts.paired_differences(scored, baseline)
        standard = (*METRICS, WORST_SENSITIVITY, *verdicts.MEASURES)
        further = {name: metric for name, metric in metrics.items() if name not in standard}
        if further and len(differences):
            more = verdicts.further_differences(scored, baseline, further)
            differences = pd.concat([differences, more]).loc[differences.index.unique("method")]
        return cls(
            _mean_over_repeats(repeats, ["method"]), repeats, group_aucs, differences, trials,
            baseline, notes, run, scored, title, by_target, outside or {}, by_cohort,
        )  # fmt: skip

    @cached_property
    def cohorts(self) -> pd.DataFrame:
        each = pd.concat({INTERNAL: self.results, **self.by_cohort}, names=["cohort"])
        columns = ["cohort", "method", "attribute", "metric", "value"]
        return each.reset_index()[columns]

    @cached_property
    def travel(self) -> pd.DataFrame:
        return gains(self.outside, self.baseline)

    @cached_property
    def group_changes(self) -> pd.DataFrame:
        return verdicts.group_changes(self.predictions, self.baseline)

    @cached_property
    def harmed(self) -> pd.DataFrame:
        return verdicts.levelling_down(self.group_changes)

    @cached_property
    def against_best(self) -> pd.DataFrame:
        unfit = {*self.incomplete, *self.harmed.index.unique("method")}
        useful = {
            method: repeats
            for method, repeats in self.predictions.items()
            if not any(scored.one_decision for scored in repeats.values()) and method not in unfit
        }
        ranked = {
            "auc": -self.by_method(POOLED, "auc")["value"],
            "delta_ed": self.by_method(MEAN, "delta_ed")["value"],
        }
        defined = {metric: values[list(useful)].dropna() for metric, values in ranked.items()}
        best = {metric: str(values.idxmin()) for metric, values in defined.items() if len(values)}
        table = verdicts.against_best(useful, best)
        return verdicts.agreeing_with(self.differences, self.baseline, table)

    def by_method(self, attribute: str, metric: str, cohort: str = INTERNAL) -> pd.DataFrame:
        """One attribute's and metric's rows of `results` or of a cohort's, indexed by method."""
        table = self.results if cohort == INTERNAL else self.by_cohort[cohort]
        wanted = table["attribute"].eq(attribute) & table["metric"].eq(metric)
        return table[wanted].set_index("method").reindex(list(self.predictions))

    def of_same_models(self, cohort: str, metric: str) -> "pd.Series[float]":
        """Each method's value inside, from only those models that were tested on this cohort."""
        return self.outside[cohort].headlines_inside[metric].reindex(list(self.predictions))

    @property
    def incomplete(self) -> list[str]:
        """The methods whose means lack a turn of the sites, and so cover other patients."""
        most = max(map(len, self.predictions.values())) * ("site" in self.trials)
        return [method for method, repeats in self.predictions.items() if len(repeats) < most]

    @property
    def attributes(self) -> list[str]:
        """The attributes' names, after ``"joint"``."""
        return [JOINT, *next(iter(self.predictions[self.baseline].values())).attributes.names]


def _stack(scored: ByMethod, records: Callable[[Scored], list[dict[str, Any]]]) -> pd.DataFrame:
    return pd.DataFrame(
        {"method": method, "repeat": repeat} | record
        for method, repeats in scored.items()
        for repeat, each in repeats.items()
        for record in records(each)
    )


def _caveats(scored: ByMethod, repeats: pd.DataFrame) -> list[str]:
    every = [each for by_repeat in scored.values() for each in by_repeat.values()]
    notes = rare_notes(every) if every[0].target.findings else []
    notes += [
        f"{method} gave everyone one decision, so its gap of 0 means nothing."
        for method, by_repeat in scored.items()
        if any(each.one_decision for each in by_repeat.values())
    ]
    return notes + _tiny_group_notes(every) + _undefined_notes(repeats)


def _tiny_group_notes(every: list[Scored]) -> list[str]:
    tiny = dict.fromkeys(
        f"{own.name}: {own.labels[code]}"
        for scored in every
        for part in scored.judged.values()
        for own, compared in zip(part.attributes.each(), part.groupings, strict=False)
        for code in np.unique(own.codes[own.codes != compared.codes])
    )
    unknown = [group for group in tiny if group.endswith(f": {NOT_RECORDED}")]
    others = [group for group in tiny if group not in unknown]
    said = {
        f"Where a group has fewer than {MIN_GROUP_SIZE} patients among the test rows, it takes no "
        "part in the gaps, and its figures are withheld": others,
        "Too few among the test rows to take part in the gaps": unknown,
    }
    return [f"{reason}: {preview(groups)}." for reason, groups in said.items() if groups]


def _mean_over_parts(table: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    judged = table[table["judged"]].drop(columns=["target", "judged"])
    grouped = judged.groupby(["method", "repeat", *keys], sort=False)
    how = {name: "first" if name == "error" else "mean" for name in judged.columns}
    return grouped.agg({name: how[name] for name in judged.columns[2 + len(keys) :]}).reset_index()


def _mean_over_repeats(table: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    means = table.groupby([*keys, "attribute", "metric"], sort=False).agg(
        value=("value", "mean"),
        std=("value", "std"),
        noise_floor=("noise_floor", "mean"),
        repeats=("value", "count"),
    )
    return means.reset_index()


def rare_notes(every: list[Scored]) -> list[str]:
    """Name the findings that the means over findings leave out."""
    findings = every[0].target.classes.tolist()
    counted = {name: {name in scored.judged for scored in every} for name in findings}
    never, sometimes = (
        ", ".join(str(name) for name in findings if counted[name] == kind)
        for kind in ({False}, {False, True})
    )
    notes = [
        f"The figures are means over the findings with at least {FEWEST_CASES} cases and "
        f"{FEWEST_CASES} others among the held-out rows, or over all if none has."
    ]
    notes += [f"Too rare to count in the means, or not labelled: {never}."] * bool(never)
    return notes + [f"Too rare to count in some of the repeats: {sometimes}."] * bool(sometimes)


def _undefined_notes(repeats: pd.DataFrame) -> list[str]:
    """Name each metric that some repeats lack, since the means pass over them."""
    notes = []
    undefined = repeats[repeats["value"].isna() & repeats["attribute"].ne(MEAN)]
    for metric, rows in undefined.groupby("metric", sort=False):
        errors = rows["error"].dropna()
        reason = next(iter(errors), "too few groups have the classes that it needs.")
        notes.append(
            f"{metric} is undefined for {preview(rows['attribute'].unique())} in "
            f"{rows['repeat'].nunique()} of {repeats['repeat'].nunique()} repeats, which its means "
            f"leave out: {reason}"
        )
    return notes
