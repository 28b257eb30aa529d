"""A table's columns of scores, one for each class or finding."""

from typing import Any

import numpy as np
import pandas as pd

from fairreg.data import score_columns
from fairreg.data.score_columns import Kind, Match
from fairreg.errors import InputError, preview
from fairreg.io.tables.finding_lists import has_finding
from fairreg.io.tables.table import Table
from fairreg.io.tables.words import Column, find_value


def read_scores(table: Table, names: list[str], y: Any, positive: Any) -> pd.DataFrame:
    """One column of scores, or one under the name of each class or finding of `y`.

    Its classes come first, in sorted order, and then those that no row has.
    """
    if y.ndim == 2:
        return read_scores_by_finding(table, names, list(y))
    headers = _headers(table, names)
    scores = pd.DataFrame({name: read_score_column(table, name) for name in headers})
    if len(headers) == 1:
        _check_single_column(table, headers[0], y, positive)
        return scores
    codes, present = pd.factorize(y, sort=True)
    classes = present.tolist()
    if set(classes) == {positive, f"not {positive}"}:
        # A model may have taken each list of findings as a class. Their probabilities add up.
        own = score_columns.own_names(headers, classes)
        listing = [has_finding(name, positive) for name in own]
        if any(listing) and f"not {positive}" not in own:
            return scores.loc[:, listing].sum(axis=1).to_frame()
    match = _match(table, headers, classes, "class", (codes, scores.to_numpy(float)))
    if positive is not None and match.by_name:
        return scores.iloc[:, [match.labels.index(positive)]]
    absent = [place for place in range(len(headers)) if place not in match.places]
    others = [match.labels[place] for place in absent]
    if absent:
        listed = preview(map(repr, others))
        table.notes.append(f"No row has the class {listed}. Deciding it counts as an error.")
    return scores.iloc[:, match.places + absent].set_axis(classes + others, axis=1)


def read_scores_by_finding(table: Table, names: list[str], findings: list[Any]) -> pd.DataFrame:
    """A column of scores under each finding's name."""
    matched = columns_of_findings(table, names, findings)
    return pd.DataFrame(
        {name: read_score_column(table, header) for name, header in matched.items()}
    )


def columns_of_findings(table: Table, names: list[str], findings: list[Any]) -> dict[Any, str]:
    """Each finding's column of scores or decisions."""
    headers = _headers(table, names)
    places = _match(table, headers, findings, "finding").places
    matched = {finding: headers[place] for finding, place in zip(findings, places, strict=True)}
    if unused := [repr(header) for header in headers if header not in matched.values()]:
        table.notes.append(f"No finding has the name of {preview(unused, 20)}: not used.")
    return matched


def named_findings(table: Table, names: list[str], findings: list[Any]) -> list[Any]:
    """Of the findings that a column lists, those that the model has an output for.

    They come in alphabetical order, which says nothing of the model's, so only names can match.
    """
    headers = _headers(table, names)
    named = set(score_columns.named_labels(headers, findings, "finding"))
    covered = [finding for finding in findings if finding in named]
    if len(covered) < 2:
        raise InputError(
            f"{table.path} lists the findings {preview(findings)}, and the columns "
            f"{preview(map(repr, headers))} do not name two of them. Name each column after its "
            "finding, as score_NAME, or choose one finding with --positive."
        )
    if left_out := [finding for finding in findings if finding not in named]:
        table.notes.append(f"No column is named after {preview(left_out, 20)}: these are left out.")
    return covered


def read_score_column(table: Table, name: str) -> Column:
    """One column of scores, each a finite number."""
    fix = "Scores must be numbers."
    scores = read_measurements(table, name, fix, f"is no score. {fix}")
    if (faulty := ~np.isfinite(scores)).any():
        raise table.fault(table.text(name)[faulty], "is no score. Add one, or delete the row.")
    return scores.reset_index(drop=True)


def read_measurements(table: Table, name: str, fix: str, if_words: str) -> Column:
    """A column that a program wrote, as numbers or booleans. It has no ages, and no words."""
    values = table.values(name, may_be_ages=False, fix=fix)
    if values.dtype.kind not in "biuf":
        words = values[values.notna() & pd.to_numeric(values, errors="coerce").isna()]
        raise table.fault(words if len(words) else values, if_words)
    return values


def _headers(table: Table, names: list[str]) -> list[str]:
    headers = list(map(table.header, names))
    if len(set(headers)) < len(headers):
        raise InputError(f"A column is named twice: {preview(map(repr, names))}.")
    return headers


def _match(
    table: Table, headers: list[str], labels: list[Any], kind: Kind, rows: Any = None
) -> Match:
    match = score_columns.match_columns(headers, labels, kind, table.path, rows)
    if not match.by_name:
        pairs = (f"{h!r} for {label!r}" for h, label in zip(headers, match.labels, strict=True))
        table.notes.append(f"The model's columns are taken in order: {preview(pairs, 20)}.")
    return match


def _check_single_column(table: Table, header: str, y: Column, positive: Any) -> None:
    """Another class's column would turn every ranking upside down."""
    classes = y.unique().tolist()
    (own,) = score_columns.own_names([header], classes)
    named = find_value(own, y) if own != header else None
    # The other columns may show a pattern, as resnet_benign does beside resnet_malignant.
    for headers in ([header], list(table.cells.columns)):
        if named is None:
            named = score_columns.mentioned_labels(headers, classes)[headers.index(header)]
    if positive is None and set(classes) == {0, 1}:
        positive = 1
    if named is None and score_columns.negates(header, positive):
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
