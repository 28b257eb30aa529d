"""A table's columns of scores, matched to the classes by name."""

import re
from typing import Any

import numpy as np
import pandas as pd
import scipy  # It loads scipy.optimize, which is slow to import, on first use.

from fairreg.data.class_columns import count_positions, mentioned_classes, negates, strip_shared
from fairreg.data.findings import places_of
from fairreg.errors import InputError, preview
from fairreg.io.tables.labels import has_finding
from fairreg.io.tables.table import Table
from fairreg.io.tables.words import Column, find_value, meaning

# As `fairreg predict` names its columns.
_PREDICT_PREFIX = re.compile(r"(new_)*score[_ ]", re.IGNORECASE)


def read_scores(
    table: Table, names: list[str], y: Column, positive: Any
) -> tuple[pd.DataFrame, list[Any] | None]:
    """Return the scores and, where there are several and their names tell, each one's class.

    The classes of `y` come first, in sorted order, and then those that no row has.
    """
    headers = [table.header(name) for name in names]
    if len(set(headers)) < len(headers):
        raise InputError(f"--score names a column twice: {preview(map(repr, names))}.")
    scores = pd.DataFrame({name: read_score_column(table, name) for name in headers})
    classes = sorted(y.unique().tolist())
    if len(headers) == 1:
        _check_single_column(table, headers[0], y, positive)
        return scores, None
    named = _class_names(headers, classes)
    by_meaning = {meaning(label): label for label in classes}
    found = [by_meaning.get(meaning(name)) for name in named]
    mentioned = mentioned_classes(headers, classes)
    if places_of(classes, found) is None and places_of(classes, mentioned) is not None:
        found = mentioned
    unscored = [label for label in classes if label not in found]
    if not unscored:
        order = [found.index(label) for label in classes]
        absent = [place for place in range(len(headers)) if place not in order]
        if positive is not None:
            return scores[[headers[found.index(positive)]]], None
        if absent:
            listed = preview(repr(named[place]) for place in absent)
            table.notes.append(f"No row has the class {listed}. Deciding it counts as an error.")
        return scores.iloc[:, order + absent], classes + [named[place] for place in absent]
    if positive is not None and classes == sorted([positive, f"not {positive}"], key=str):
        # The model took each list of findings as a class, and their probabilities add up.
        listing = [has_finding(name, positive) for name in named]
        if any(listing):
            return scores.loc[:, listing].sum(axis=1).to_frame(), None
    if _names_forbid_order(headers, found, classes):
        raise InputError(
            f"{table.path}: the class {unscored[0]!r} has no column among "
            f"{preview(map(repr, headers))}. Name one column for each class, as score_CLASS."
        )
    if len(headers) == len(classes):
        _check_order(table, scores, y)
        pairs = preview(f"{h!r} for {c!r}" for h, c in zip(headers, classes, strict=True))
        table.notes.append(
            f"The score columns are not named after the classes, so they are taken in order: "
            f"{pairs}."
        )
    return scores, None


def _check_order(table: Table, scores: pd.DataFrame, y: Column) -> None:
    """Refuse to take p_ill and p_well for the codes 0 and 1, if the labels contradict that."""
    if count_positions(list(scores)):
        return
    means = scores.groupby(y.to_numpy()).mean().to_numpy()
    best = means[scipy.optimize.linear_sum_assignment(means, maximize=True)].sum()
    if best > means.trace() and not np.isclose(best, means.trace()):
        raise InputError(
            f"{table.path}: the columns {preview(map(repr, scores))} do not name the classes "
            f"{preview(sorted(y.unique().tolist()))}, and fit them better in another order than "
            "this. Name one column for each class, as score_CLASS."
        )


def read_score_column(table: Table, name: str) -> Column:
    """One column of scores, each a finite number."""
    fix = "Scores must be numbers."
    scores = table.values(name, may_be_ages=False, fix=fix)
    if scores.dtype.kind not in "biuf":
        words = scores[pd.to_numeric(scores, errors="coerce").isna()]
        raise table.fault(words if len(words) else scores, f"is no score. {fix}")
    faulty = ~np.isfinite(scores)
    if faulty.any():
        raise table.fault(table.text(name)[faulty], "is no score. Add one, or delete the row.")
    return scores


def _check_single_column(table: Table, header: str, y: Column, positive: Any) -> None:
    """Another class's column would turn every ranking upside down."""
    prefix = _PREDICT_PREFIX.match(header)
    named = find_value(header[prefix.end() :], y) if prefix else None
    # The other columns may show a pattern, as resnet_benign does beside resnet_malignant.
    for headers in ([header], list(table.cells.columns)):
        if named is None:
            named = mentioned_classes(headers, y.unique().tolist())[headers.index(header)]
    if positive is None and set(y) == {0, 1}:
        positive = 1
    if named is None and negates(header, positive):
        named = f"not {positive}"
    if named is None or positive is None or named == positive:
        return
    problem = f"{header!r} is named after the class {named!r}, but {positive!r} is the positive one"
    if isinstance(named, str) or _has_complement(table, header, named, positive):
        raise InputError(f"{table.path}: {problem}. Change --score or --positive.")
    # A number may also count models or folds.
    table.notes.append(f"The column {problem}. It is taken as the positive class's score.")


def _has_complement(table: Table, header: str, named: Any, positive: Any) -> bool:
    """Whether the positive class has a column like this one, and the two add up to 1."""
    other = f"{header.removesuffix(str(named))}{positive}"
    return other in table.cells and np.allclose(
        read_score_column(table, header) + read_score_column(table, other), 1, atol=0.01
    )


def _class_names(headers: list[str], classes: list[Any]) -> list[str]:
    """Strip what the headers share, as in "p(a)" and "p(b)", so that most classes are matched."""
    wanted = set(map(meaning, classes))
    readings = [strip_shared(headers, wanted, meaning)]
    if all(map(_PREDICT_PREFIX.match, headers)):
        readings.insert(0, [_PREDICT_PREFIX.sub("", header, count=1) for header in headers])
    return max(readings, key=lambda names: len(wanted & set(map(meaning, names))))


def _names_forbid_order(headers: list[str], found: list[Any], classes: list[Any]) -> bool:
    """Whether columns that do not name every class cannot be taken by position either.

    They can if they only count positions, or if the classes are codes that they do not name.
    """
    if all(label is None for label in found):
        return isinstance(classes[0], str) and not count_positions(headers)
    return len(headers) != len(classes) or not count_positions(headers)
