"""Finds a model's own decisions beside its scores, so that a report describes what is deployed."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fairreg.data.groups import Flags
from fairreg.datasets.dataset import Dataset
from fairreg.datasets.finding_outputs import match_columns
from fairreg.datasets.scored_table import read_decisions
from fairreg.datasets.scores import read_score_column
from fairreg.datasets.tables import Table
from fairreg.datasets.words import shell_quoted
from fairreg.errors import InputError, preview
from fairreg.metrics.thresholds import ThresholdRule

_DECISIONS = r"(new_)*(y[_ ]?)?(pred|predicted|predictions?|decisions?)([_ ](label|class))?"


@dataclass(frozen=True)
class OwnDecisions:
    """A model's decisions, and the `threshold` on its scores that makes them, if there is one."""

    columns: list[str]
    decisions: Any
    threshold: Any


def own_decisions(table: Table, scores: list[str], dataset: Dataset) -> OwnDecisions | None:
    """The decisions that belong to the columns `scores`. The table's notes say what was found."""
    if dataset.findings:
        matched = match_columns(table, scores, dataset.findings)
        asked = {name: (matched[name], f"[_ ]{re.escape(name)}") for name in dataset.findings}
    else:
        asked = {"": (scores[-1], "")}
    candidates = {
        name: [c for c in table.cells.columns if re.fullmatch(_DECISIONS + suffix, c, re.I)]
        for name, (_, suffix) in asked.items()
    }
    if not all(candidates.values()):
        return None
    written = [_written_with(table, asked[name][0], among) for name, among in candidates.items()]
    for columns in dict.fromkeys([tuple(written), *zip(*candidates.values(), strict=False)]):
        found = None if None in columns else _read(table, list(map(str, columns)), asked, dataset)
        if found and (found.threshold is not None or list(columns) == written):
            table.notes.append(
                f"The model's decisions are taken from {preview(map(repr, found.columns), 3)}. To "
                "judge other ones, pass --threshold."
            )
            return found
    stranger = next(iter(candidates.values()))[0]
    table.notes.append(
        f"The column {stranger!r} is no threshold on {scores[0]!r}, so it is not taken for that "
        f"model's decisions. To audit it, pass --decision {shell_quoted(stranger)}."
    )
    return None


def flagging_as_many(own: OwnDecisions, scores: Any, dataset: Dataset) -> Any:
    """The threshold at which another model's `scores` flag as many rows as `own` does."""
    table = pd.DataFrame(scores)
    if not dataset.findings and table.shape[1] > 1:
        return None
    source = "set to flag as many rows as the first model does"
    cuts = (
        ThresholdRule.parse("prevalence").choose(flagged, column.to_numpy(float))
        for flagged, (_, column) in zip(
            _flagged(own.decisions, dataset), table.items(), strict=True
        )
    )
    rules = [ThresholdRule("fixed", cut, source) for cut in cuts]
    return dict(zip(dataset.findings, rules, strict=True)) if dataset.findings else rules[0]


def _flagged(decisions: Any, dataset: Dataset) -> Flags:
    """One row for each finding."""
    positive = 1 if dataset.findings or dataset.pos_label is None else dataset.pos_label
    return (pd.DataFrame(decisions) == positive).to_numpy().T


def _written_with(table: Table, score: str, candidates: list[str]) -> str | None:
    """The decisions that ``fairreg predict`` wrote after this score, and not after a later one."""
    columns, plain = list(table.cells.columns), re.sub("^(new_)+", "", table.header(score))
    if not re.fullmatch("score(_.*)?", plain):
        return None
    for name in columns[columns.index(table.header(score)) + 1 :]:
        if name in candidates:
            return str(name)
        if re.sub("^(new_)+", "", name) == plain:
            break
    return None


def _read(
    table: Table, columns: list[str], asked: dict[str, tuple[str, str]], dataset: Dataset
) -> OwnDecisions | None:
    try:
        decisions = read_decisions(table, columns, dataset)
    except InputError:  # Such a name may as well hold probabilities.
        return None
    flagged = _flagged(decisions, dataset)
    rules = {
        name: _threshold(read_score_column(table, score).to_numpy(float), decided, column)
        for (name, (score, _)), decided, column in zip(asked.items(), flagged, columns, strict=True)
    }
    if None in rules.values():
        return OwnDecisions(columns, decisions, None)
    return OwnDecisions(columns, decisions, rules if dataset.findings else rules[""])


def _threshold(scores: Any, decided: Flags, column: str) -> ThresholdRule | None:
    """The lowest score that is flagged, if every higher one is too."""
    if decided.all() or not decided.any() or np.max(scores[~decided]) >= np.min(scores[decided]):
        return None
    source = f"read from the model's own decisions, in the column {column!r}"
    return ThresholdRule("fixed", float(np.min(scores[decided])), source)
