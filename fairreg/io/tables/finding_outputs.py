"""A table's columns of scores or decisions for several findings, matched to them."""

from typing import Any

import pandas as pd

from fairreg.data.findings import findings_named, pair_by_order, places_of
from fairreg.errors import InputError, preview
from fairreg.io.tables.finding_columns import read_finding_columns
from fairreg.io.tables.scores import read_score_column
from fairreg.io.tables.table import Table
from fairreg.io.tables.unknown_cells import unknown_words


def named_findings(table: Table, names: list[str], findings: list[Any]) -> list[Any]:
    """Of the findings that a column lists, those that the model has an output for.

    They come in alphabetical order, which says nothing of the model's, so only names can match.
    """
    headers = list(map(table.header, names))
    named = set(findings_named(findings, headers))
    covered = [finding for finding in findings if finding in named]
    if len(covered) < 2:
        raise InputError(
            f"{table.path} lists the findings {preview(findings)}, and the columns "
            f"{preview(map(repr, headers))} do not name two of them. Name each column after its "
            "finding, as score_NAME, or choose one finding with --positive."
        )
    if left_out := [finding for finding in findings if finding not in covered]:
        table.notes.append(f"No column is named after {preview(left_out, 20)}: these are left out.")
    return covered


def match_columns(table: Table, names: list[str], findings: list[Any]) -> dict[Any, str]:
    """Each finding's column: by name, such as ``score_Mass``, or in pairs if numbered."""
    headers = list(map(table.header, names))
    if len(set(headers)) < len(headers):
        raise InputError(f"A column is named twice: {preview(map(repr, names))}.")
    named = findings_named(findings, headers)
    if (places := places_of(findings, named)) is not None:
        if unused := [repr(h) for h, own in zip(headers, named, strict=True) if own is None]:
            table.notes.append(f"No finding has the name of {preview(unused, 20)}: not used.")
        return {finding: headers[place] for finding, place in zip(findings, places, strict=True)}
    if len(headers) != len(findings) or not pair_by_order(findings, headers, named):
        raise InputError(
            f"The columns {preview(map(repr, headers))} do not pair up with the findings "
            f"{preview(findings)}. Give one column for each, named after it as score_NAME."
        )
    pairs = preview((f"{h!r} for {f!r}" for h, f in zip(headers, findings, strict=True)), 20)
    table.notes.append(f"The model's columns are taken in order: {pairs}.")
    return dict(zip(findings, headers, strict=True))


def read_scores_by_finding(table: Table, names: list[str], findings: list[Any]) -> pd.DataFrame:
    """A column of scores under each finding's name."""
    matched = match_columns(table, names, findings)
    scores = {finding: read_score_column(table, header) for finding, header in matched.items()}
    return pd.DataFrame(scores).reset_index(drop=True)


def read_decisions_by_finding(table: Table, names: list[str], findings: list[Any]) -> pd.DataFrame:
    """A column of 0 and 1 under each finding's name."""
    headers = list(match_columns(table, names, findings).values())
    for header in headers:
        cells = table.text(header)
        if (empty := table.codes(header).isna() | cells.isin(unknown_words(cells))).any():
            raise table.fault(cells[empty], "is no decision. Add one, or delete the row.")
    decisions = read_finding_columns(table, headers, None, None)
    return decisions.set_axis(findings, axis=1).reset_index(drop=True)
