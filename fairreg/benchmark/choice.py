"""Chooses each method's settings on validation rows, and pools the chosen fits' test rows."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from fairreg.benchmark.trials import Outcome, Outputs, StudyData, Trial
from fairreg.data.groups import Codes
from fairreg.errors import InputError, unknown_name
from fairreg.metrics.metric import Metric
from fairreg.metrics.selection import RULES, Candidate, SelectionRule
from fairreg.metrics.statistics import defined_mean
from fairreg.report.statements import Statement
from fairreg.report.statements.study_notes import AboutMethod, Caveat, LacksFold
from fairreg.stats.paired.intervals import ByMethod

ENCODING_RULE = "encoding:0.02"
Fit = tuple[Trial, Outcome]
# By method and repeat: the fit of each fold, or the one fit.
Fits = Mapping[str, Mapping[int, Sequence[Fit]]]


@dataclass(frozen=True)
class SettingRule:
    """A `SelectionRule`, or the least encoding of the attributes within a budget of AUC."""

    rule: SelectionRule
    by_encoding: bool = False

    @classmethod
    def parse(cls, written: str | Metric, metrics: Mapping[str, Metric] | None = None) -> Self:
        name, _, budget = str(ENCODING_RULE if written == "encoding" else written).partition(":")
        if name != "encoding":
            return cls(SelectionRule.parse(written, metrics))
        try:
            return cls(SelectionRule.parse(f"gap:{budget}"), by_encoding=True)
        except InputError:
            raise unknown_name("selection rule", written, (*RULES, ENCODING_RULE)) from None

    def judge(
        self, data: StudyData, trial: Trial, outcome: Outcome
    ) -> tuple[Candidate, dict[str, float]]:
        """What the rule compares, and the columns that show it. It sees only validation rows."""
        assert outcome.validation is not None
        scores, decisions = outcome.validation
        outputs = Outputs(data.target.certain(decisions) if scores is None else scores, decisions)
        predictions = data.predictions(trial.split.validation, outputs)
        candidate = Candidate.of(predictions)
        figures = {"auc": candidate.auc, "gap": candidate.gap}
        if metric := self.rule.metric:
            candidate = Candidate.of(predictions, self.rule)
            figures[self.rule.name] = -candidate.gap if metric.greater_is_better else candidate.gap
        if data.probes:
            figures["encoding"] = float(defined_mean(np.array(outcome.encoding or [], float)))
        if self.by_encoding:  # Among settings with no encoding, the best AUC wins.
            candidate = replace(candidate, gap=figures["encoding"])
        return candidate, {f"validation_{name}": value for name, value in figures.items()}


def choose_settings(
    data: StudyData, trials: Sequence[Trial], outcomes: Sequence[Outcome], rule: SettingRule
) -> tuple[pd.DataFrame, Fits]:
    """Pick each method's setting for each split. Return `Study.trials`, and the chosen fits.

    A repeat counts only if all its folds finished, so that it tests the same patients as others.
    """
    records = []
    rivals: dict[tuple[str, int], dict[int | None, dict[int, Candidate]]] = defaultdict(dict)
    for i, (trial, outcome) in enumerate(zip(trials, outcomes, strict=True)):
        records.append(_record(trial, outcome))
        candidates = rivals[trial.method.label, trial.split.repeat].setdefault(trial.split.fold, {})
        if outcome.error is None:
            candidates[i], figures = rule.judge(data, trial, outcome)
            records[i] |= figures
    fits: dict[str, dict[int, list[Fit]]] = {}
    for (label, repeat), folds in rivals.items():
        for candidates in folds.values() if all(folds.values()) else ():
            best = list(candidates)[rule.rule.choose(list(candidates.values()))]
            records[best]["chosen"] = True
            fits.setdefault(label, {}).setdefault(repeat, []).append((trials[best], outcomes[best]))
    return pd.DataFrame(records), fits


def notes(trials: pd.DataFrame, rule: SettingRule, budget: int) -> list[Statement]:
    """What kept the choice from going as planned."""
    statements: list[Statement] = []
    for method, own in trials.groupby("method", sort=False):
        counted, chosen = own.groupby("repeat")["chosen"].any(), own[own["chosen"]]
        if "fold" in own and not counted.all():
            statements.append(LacksFold(str(method), int((~counted).sum()), len(counted)))
        tuned = rule.by_encoding and budget > 1 and len(chosen)
        if tuned and chosen["validation_encoding"].isna().all():
            statements.append(AboutMethod(str(method), Caveat.NOTHING_TO_PROBE))
    return statements


def held_out(data: StudyData, fits: Fits) -> ByMethod[str]:
    """Each repeat's test rows, with the folds pooled."""
    return {
        label: {repeat: data.predictions(*pooled(folds)) for repeat, folds in repeats.items()}
        for label, repeats in fits.items()
    }


def pooled(folds: Sequence[Fit]) -> tuple[Codes, Outputs, Codes]:
    """The test rows in the order that they were given in, with their outputs and their folds."""
    scores, decisions = zip(*(outcome.test for _, outcome in folds if outcome.test), strict=True)
    outputs = Outputs(None if scores[0] is None else np.vstack(scores), np.concatenate(decisions))
    rows = np.concatenate([trial.split.test for trial, _ in folds])
    order, fold = np.argsort(rows), np.repeat(range(len(folds)), list(map(len, decisions)))
    return rows[order], outputs.take(order), fold[order]


def _record(trial: Trial, outcome: Outcome) -> dict[str, Any]:
    place = {"fold": trial.split.fold, "site": trial.split.site}
    return {
        "method": trial.method.label, "repeat": trial.split.repeat, "seed": trial.split.seed,
        **{name: value for name, value in place.items() if value is not None},
        "params": trial.describe_params(), "chosen": False, "threshold": outcome.threshold,
        "seconds": outcome.seconds, "peak_mib": outcome.peak_mib, "error": outcome.error,
    }  # fmt: skip
