"""A model's decisions in a table: those that the user names, or those beside its scores.

A report on a model's own decisions describes what is deployed.
"""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from fairreg.data.groups import Flags, Floats
from fairreg.data.spelling import answer
from fairreg.data.tables import spell
from fairreg.data.targets import reaches
from fairreg.data.thresholds import ThresholdRule
from fairreg.errors import InputError, preview
from fairreg.io.tables.dataset import Dataset
from fairreg.io.tables.finding_lists import has_finding
from fairreg.io.tables.scores import columns_of_findings
from fairreg.io.tables.table import Table
from fairreg.io.tables.target import read_yes_no_columns
from fairreg.io.tables.words import Column, find_value, shell_quoted

_DECISIONS = r"(new_)*(y[_ ]?)?(pred|predicted|predictions?|decisions?)([_ ](label|class))?"
_AS_MANY = ThresholdRule("prevalence")


@dataclass(frozen=True)
class Decisions:
    """The `values` in some `columns`, or the `threshold` on the scores that decides, or both."""

    threshold: Any = None
    values: Any = None
    columns: Sequence[str] = ()

    def as_arguments(self) -> dict[str, Any]:
        """How an audit is told of them: by the threshold, if there is one."""
        given = self.threshold is None and self.values is not None
        return {
            "threshold": self.threshold,
            "y_pred": self.values if given else None,
            "threshold_origin": _in_columns(self.columns) if given else None,
        }


def read_decisions(table: Table, names: Sequence[str], dataset: Dataset) -> Decisions:
    """One column of decisions, or one for each of several findings."""
    columns = list(map(table.header, names))
    if not dataset.findings:
        if len(names) > 1:
            raise InputError(f"One target has one column of decisions, not {preview(names)}.")
        return Decisions(None, _read_classes(table, names[0], dataset), columns)
    headers = list(columns_of_findings(table, columns, dataset.findings).values())
    for header in headers:
        _decided(table, header)
    flags = read_yes_no_columns(table, headers, None, None).set_axis(dataset.findings, axis=1)
    return Decisions(None, flags.reset_index(drop=True), columns)


def holds_decisions(table: Table, name: str) -> bool:
    """Whether a column is words, or two whole numbers, and so cannot be scores."""
    cells = table.codes(name).dropna()
    if cells.dtype.kind in "biuf":
        return cells.nunique() <= 2 and bool((cells % 1 == 0).all())
    return bool(pd.to_numeric(cells, errors="coerce").isna().all())


def own_decisions(
    table: Table, scores: list[str], dataset: Dataset, taken: Sequence[str] = ()
) -> Decisions | None:
    """The decisions that belong to the columns `scores`, which `dataset.X` was read from.

    They belong if ``fairreg predict`` wrote them so, or if a threshold on the scores makes them.
    `taken` are another model's decisions. The table's notes say what was found.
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
        if found := _belonging(table, columns, dataset, written=columns == written):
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


def flagging_as_many(first: Decisions, dataset: Dataset) -> Decisions:
    """The threshold at which the scores `dataset.X` flag as many rows as another model does."""
    if not dataset.findings and dataset.X.shape[1] > 1:
        return Decisions()
    cuts = map(_AS_MANY.choose, _flagged(first, dataset), dataset.X.to_numpy(float).T)
    return Decisions(_fixed(cuts, "set to flag as many rows as the first model does", dataset))


def _decided(table: Table, name: str, classes: Iterable[object] = ()) -> Column:
    """A column's cells, none of which may be unknown."""
    cells = table.codes(name).mask(table.text(name).isin(table.unknown_words(name, but=classes)))
    table.complete(cells, "is no decision. Add one, or delete the row.")
    return cells


def _read_classes(table: Table, name: str, dataset: Dataset) -> Column:
    """A column of decisions, in the labels' own classes.

    With one positive class, yes and no will do as well. The rest is then one other class.
    """
    y, positive = dataset.y, dataset.pos_label
    cells = _decided(table, name, y.unique())
    if positive is None and set(y) == {0, 1}:
        positive = y.max()
    others = [label for label in y.unique() if label != positive]
    classes = {value: find_value(value, y) for value in cells.unique()}
    if positive is not None and others and None in classes.values():
        said: dict[Any, bool] = {0: False, 1: True}
        answers = {value: said.get(answer(value)) for value in classes}
        if others == [f"not {positive}"]:  # The labels were lists of findings, and so are these.
            answers = {v: has_finding(v, positive) if a is None else a for v, a in answers.items()}
        if None not in answers.values() and answer(positive) != 0:
            classes = {value: positive if yes else others[0] for value, yes in answers.items()}
            readings = preview(f"{spell(v)!r} as {spell(label)!r}" for v, label in classes.items())
            table.notes.append(f"The decisions in {name!r} are read so: {readings}.")
    if unmatched := [value for value, label in classes.items() if label is None]:
        raise table.fault(
            table.text(name)[cells.isin(unmatched)],
            f"is none of the classes, which are {preview(map(repr, y.unique().tolist()))}. Rename "
            "it with --recode, name the class for yes with --positive, or pass a column of "
            "scores as --score.",
        )
    return cells.map(classes).reset_index(drop=True)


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


def _belonging(
    table: Table, columns: list[str], dataset: Dataset, *, written: bool
) -> Decisions | None:
    if (own := _if_decisions(table, columns, dataset)) is None:
        return None
    scores, flagged = dataset.X.to_numpy(float).T, _flagged(own, dataset)
    cuts = list(map(_lowest_flagged, scores[-len(flagged) :], flagged))
    made = reaches(scores[-len(flagged) :], np.array(cuts)[:, None])
    if len(scores) > len(flagged) + 1 or not np.array_equal(made, flagged):
        return own if written else None
    # A column for each class is no single score, and one decision for all shows no threshold.
    if len(scores) > len(flagged) or flagged.all() or not flagged.any():
        return own
    source = f"read from the model's own decisions, {_in_columns(columns)}"
    return replace(own, threshold=_fixed(cuts, source, dataset))


def _if_decisions(table: Table, columns: list[str], dataset: Dataset) -> Decisions | None:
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
        classes = [positive if cell == str(positive) else others.iloc[0] for cell in cells]
        return Decisions(None, pd.Series(classes), columns)
    return None


def _in_columns(headers: Sequence[str]) -> str:
    return f"in the column{'s' * (len(headers) > 1)} {preview(map(repr, headers), 3)}"


def _flagged(decisions: Decisions, dataset: Dataset) -> Flags:
    """One row for each finding."""
    positive = 1 if dataset.findings or dataset.pos_label is None else dataset.pos_label
    return (pd.DataFrame(decisions.values) == positive).to_numpy().T


def _lowest_flagged(scores: Floats, flagged: Flags) -> float:
    """Or for a rare finding that nobody is flagged for, just above the highest score."""
    return float(scores[flagged].min()) if flagged.any() else _AS_MANY.choose(flagged, scores)


def _fixed(cuts: Iterable[float], source: str, dataset: Dataset) -> Any:
    rules = [ThresholdRule("fixed", cut, source) for cut in cuts]
    return dict(zip(dataset.findings, rules, strict=True)) if dataset.findings else rules[0]
