"""Finds a model's own decisions beside its scores, so that a report describes what is deployed."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fairreg.data.groups import Flags, Floats
from fairreg.data.targets import reaches
from fairreg.data.thresholds import ThresholdRule
from fairreg.errors import InputError, preview
from fairreg.io.tables.dataset import Dataset
from fairreg.io.tables.scored_table import read_decisions
from fairreg.io.tables.scores import columns_of_findings, read_score_column, read_scores
from fairreg.io.tables.table import Table
from fairreg.io.tables.words import find_value, shell_quoted

_DECISIONS = r"(new_)*(y[_ ]?)?(pred|predicted|predictions?|decisions?)([_ ](label|class))?"
_AS_MANY = ThresholdRule("prevalence")


@dataclass(frozen=True)
class OwnDecisions:
    """A model's decisions, and the `threshold` on its scores that makes them, if there is one."""

    columns: list[str]
    decisions: Any
    threshold: Any


def own_decisions(
    table: Table, scores: list[str], dataset: Dataset, taken: Sequence[str] = ()
) -> OwnDecisions | None:
    """The decisions that belong to the columns `scores`. The table's notes say what was found.

    They belong if ``fairreg predict`` wrote them so, or if a threshold on the scores makes them.
    `taken` are another model's decisions.
    """
    scores = list(map(table.header, scores))
    used = [*scores, *taken]
    if dataset.findings:
        matched = columns_of_findings(table, scores, dataset.findings)
        scores = list(matched.values())
        candidates = [_named(table, [f, _subject(s)], used) for f, s in matched.items()]
    else:
        used.append(table.header(dataset.y.name))  # The labels may be a doctor's "decision".
        candidates = [_named(table, [_subject(scores[-1]), ""], used)]
    if not all(candidates):
        return None
    written = _written_with(table, scores, candidates, dataset)
    for columns in filter(None, [written, *map(list, zip(*candidates, strict=False))]):
        if found := _read(table, columns, scores, dataset, written=columns == written):
            table.notes.append(
                f"The model's decisions are taken from {preview(map(repr, columns), 3)}. To judge "
                "other ones, pass --threshold."
            )
            return found
    stranger = candidates[0][0]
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
    cuts = map(_AS_MANY.choose, _flagged(own.decisions, dataset), table.to_numpy(float).T)
    return _fixed(list(cuts), source, dataset)


def _subject(score: str) -> str | None:
    """The class, finding or model in a name such as ``score_Mass``."""
    found = re.fullmatch(r"(?:new_)*+[^_ ]+[_ ](.+)", score)
    return found[1] if found else None


def _named(table: Table, subjects: list[Any], used: list[str]) -> list[str]:
    """The columns whose names say that they hold decisions about one of these subjects."""
    endings = [f"[_ ]{re.escape(str(s))}" if s != "" else "" for s in subjects if s is not None]
    return [
        name
        for ending in dict.fromkeys(endings)
        for name in table.cells.columns
        if name not in used and re.fullmatch(_DECISIONS + ending, name, re.IGNORECASE)
    ]


def _written_with(
    table: Table, scores: list[str], candidates: list[list[str]], dataset: Dataset
) -> list[str]:
    """The decisions that ``fairreg predict`` wrote after these scores, and not after later ones."""
    columns, written = list(table.cells.columns), []
    for score, among in zip(scores[-len(candidates) :], candidates, strict=True):
        if not re.fullmatch("score(_.*)?", plain := _first_name(score)):
            return []
        # In score_old, score_new, prediction, the names do not say whose the decisions are.
        subject = _subject(score)
        of_a_class = (
            subject is None or len(scores) > 1 or find_value(subject, dataset.y) is not None
        )
        ends = [plain, f"prediction_{subject}", *["prediction"] * of_a_class]
        later = columns[columns.index(score) + 1 :]
        first = next((name for name in later if _first_name(name) in ends), None)
        if first not in among:
            return []
        written.append(str(first))
    return written


def _first_name(column: str) -> str:
    return re.sub("^(new_)+", "", column)


def _read(
    table: Table, columns: list[str], scores: list[str], dataset: Dataset, *, written: bool
) -> OwnDecisions | None:
    if (decisions := _decisions(table, columns, dataset)) is None:
        return None
    if dataset.findings:
        values = np.array([read_score_column(table, name) for name in scores], float)
    else:
        values = read_scores(table, scores, dataset.y, dataset.pos_label)[0].to_numpy(float).T
    flagged = _flagged(decisions, dataset)
    cuts = list(map(_lowest_flagged, values[-len(flagged) :], flagged))
    made = reaches(values[-len(flagged) :], np.array(cuts)[:, None])
    follows = len(values) <= len(flagged) + 1 and np.array_equal(made, flagged)
    if not (follows or written):
        return None
    # A column for each class is no single score, and one decision for all shows no threshold.
    if not follows or len(values) > len(flagged) or flagged.all() or not flagged.any():
        return OwnDecisions(columns, decisions, None)
    source = f"read from the model's own decisions, in {columns_in_words(columns)}"
    return OwnDecisions(columns, decisions, _fixed(cuts, source, dataset))


def _decisions(table: Table, columns: list[str], dataset: Dataset) -> Any:
    """None if the columns hold something else, such as probabilities."""
    with suppress(InputError):
        return read_decisions(table, columns, dataset)
    positive, cells = dataset.pos_label, table.text(columns[0])
    if positive is None or (others := dataset.y[dataset.y != positive]).empty:
        return None
    # `fairreg predict` may write a class that these rows lack, or a repair's "not CLASS".
    if all(
        cell in (str(positive), f"not {positive}") or f"score_{cell}" in table.cells
        for cell in cells.unique()
    ):
        return pd.Series([positive if cell == str(positive) else others.iloc[0] for cell in cells])
    return None


def columns_in_words(headers: list[str]) -> str:
    """Such as "the column 'prediction'"."""
    return f"the column{'s' * (len(headers) > 1)} {preview(map(repr, headers), 3)}"


def _flagged(decisions: Any, dataset: Dataset) -> Flags:
    """One row for each finding."""
    positive = 1 if dataset.findings or dataset.pos_label is None else dataset.pos_label
    return (pd.DataFrame(decisions) == positive).to_numpy().T


def _lowest_flagged(scores: Floats, flagged: Flags) -> float:
    """Or for a rare finding that nobody is flagged for, just above the highest score."""
    return float(scores[flagged].min()) if flagged.any() else _AS_MANY.choose(flagged, scores)


def _fixed(cuts: list[float], source: str, dataset: Dataset) -> Any:
    rules = [ThresholdRule("fixed", cut, source) for cut in cuts]
    return dict(zip(dataset.findings, rules, strict=True)) if dataset.findings else rules[0]
