"""Chooses each method's settings on validation rows."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fairreg.benchmark.design import Split
from fairreg.benchmark.trials import Outcome, Outcomes, Outputs, StudyData, Trial, describe_params
from fairreg.errors import InputError, unknown_name
from fairreg.metrics.metric import Metric
from fairreg.metrics.selection import RULES, Candidate, SelectionRule
from fairreg.metrics.statistics import defined_mean
from fairreg.report.statements import Statement
from fairreg.report.statements.study_notes import Caveat

ENCODING_RULE = "encoding:0.02"
Fits = dict[str, dict[int, Outcomes]]  # By method and repeat, the chosen trial of each fold.


class LeastEncoding(SelectionRule):
    """The rule ``"gap:BUDGET"``, with the encoding of the attributes in place of the gap."""


def parse_rule(written: str | Metric, metrics: Mapping[str, Metric]) -> SelectionRule:
    name, _, budget = str(ENCODING_RULE if written == "encoding" else written).partition(":")
    if name != "encoding":
        return SelectionRule.parse(written, metrics)
    try:
        return LeastEncoding.parse(f"gap:{budget}")
    except InputError:
        raise unknown_name("selection rule", written, (*RULES, ENCODING_RULE)) from None


def check_rules(data: StudyData, rule: SelectionRule, budget: int, splits: Sequence[Split]) -> None:
    """Refuse a selection rule that some split's validation rows give nothing to go on."""
    for_settings = SelectionRule("auc") if isinstance(rule, LeastEncoding) else rule
    rules = [for_settings if budget > 1 else None, data.epoch_selection]
    for each, held in itertools.product(filter(None, rules), (s.validation for s in splits)):
        each.check(data.target, data.y[held], data.sample.take(held).compared_attributes)


def choose_settings(
    data: StudyData, outcomes: Outcomes, rule: SelectionRule
) -> tuple[pd.DataFrame, Fits]:
    """Pick each method's setting for each split. Return `Study.trials`, and the chosen fits.

    A repeat counts only if all its folds finished, so that it tests the same patients as others.
    """
    records = {trial: _record(trial, outcome) for trial, outcome in outcomes.items()}
    rivals: dict[tuple[str, int], dict[int | None, dict[Trial, Candidate]]] = defaultdict(dict)
    for trial, outcome in outcomes.items():
        candidates = rivals[trial.method.label, trial.split.repeat].setdefault(trial.split.fold, {})
        if outcome.error is None:
            candidates[trial], figures = _judge(data, rule, trial.split, outcome)
            records[trial] |= {f"validation_{name}": value for name, value in figures.items()}
    fits: Fits = {}
    for (label, repeat), folds in rivals.items():
        for candidates in folds.values() if all(folds.values()) else ():
            best = list(candidates)[rule.choose(list(candidates.values()))]
            records[best]["chosen"] = True
            fits.setdefault(label, {}).setdefault(repeat, {})[best] = outcomes[best]
    return pd.DataFrame(list(records.values())), fits


def _judge(
    data: StudyData, rule: SelectionRule, split: Split, outcome: Outcome
) -> tuple[Candidate, dict[str, float]]:
    """What the rule compares, and the figures that show it. It sees only validation rows."""
    assert outcome.validation is not None
    scores, decisions = outcome.validation
    outputs = Outputs(data.target.certain(decisions) if scores is None else scores, decisions)
    predictions = data.predictions(split.validation, outputs)
    candidate = Candidate.of(predictions)
    figures = {"auc": candidate.auc, "gap": candidate.gap}
    if rule.metric:
        candidate = Candidate.of(predictions, rule)
        figures[rule.name] = -candidate.gap if rule.metric.greater_is_better else candidate.gap
    if data.probes:
        figures["encoding"] = float(defined_mean(np.array(outcome.encoding or [], float)))
    if isinstance(rule, LeastEncoding):  # Among settings with no encoding, the best AUC wins.
        candidate = replace(candidate, gap=figures["encoding"])
    return candidate, figures


def _record(trial: Trial, outcome: Outcome) -> dict[str, Any]:
    place = {"fold": trial.split.fold, "site": trial.split.site}
    return {
        "method": trial.method.label, "repeat": trial.split.repeat, "seed": trial.split.seed,
        **{name: value for name, value in place.items() if value is not None},
        "params": describe_params(trial.params), "chosen": False, "threshold": outcome.threshold,
        "seconds": outcome.seconds, "peak_mib": outcome.peak_mib, "error": outcome.error,
    }  # fmt: skip


def notes(trials: pd.DataFrame, rule: SelectionRule, budget: int) -> list[Statement]:
    """What kept the choice from going as planned."""
    statements = []
    for method, own in trials.groupby("method", sort=False):
        counted, chosen = own.groupby("repeat")["chosen"].any(), own[own["chosen"]]
        if "fold" in own and not counted.all():
            counts = {"n_lacking": int((~counted).sum()), "n_repeats": len(counted)}
            statements.append(Caveat.LACKS_FOLD.note(method=method, **counts))
        tuned = isinstance(rule, LeastEncoding) and budget > 1 and len(chosen)
        if tuned and chosen["validation_encoding"].isna().all():
            statements.append(Caveat.NOTHING_TO_PROBE.note(method=method))
    return statements
