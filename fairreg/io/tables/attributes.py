"""Sensitive attributes from specs such as "sex", "age:40,60" and "race=White"."""

import csv
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from fairreg.data.censored import named_as_ages
from fairreg.data.orders import band_labels, encode_ordered
from fairreg.data.spelling import fold, meaning
from fairreg.data.tables import spell
from fairreg.data.unknown import unknown_codes
from fairreg.errors import InputError, preview, unknown_name
from fairreg.io.tables.dataset import Dataset
from fairreg.io.tables.recoding import (
    left_out_notes,
    lookalike_notes,
    merge_synonyms,
    recode_advice,
    synonyms_of,
)
from fairreg.io.tables.table import Table
from fairreg.io.tables.words import Column, as_list, find_value, split_spec

# As in "White - Irish", "White: Irish" and "White (Irish)". "White/Asian" may be mixed.
_BEFORE_SUBCATEGORY = re.compile(r"\s[-\u2013\u2014]\s|:\s|\s?\(")


def read_attributes(table: Table, specs: Iterable[str]) -> pd.DataFrame:
    """Make one column for each spec, named after the column that it reads."""
    attributes: dict[str, Column] = {}
    for spec in as_list(specs):
        name, operator, argument = split_spec(spec, table.cells.columns)
        if table.header(name) in map(table.header, attributes):
            raise InputError(f"The attribute {name!r} is given twice. Keep one of its forms.")
        attributes[name] = _read_attribute(table, name, operator, argument)
    if not attributes:
        raise InputError("No sensitive attribute is named. Name one or more, such as 'sex'.")
    return pd.DataFrame(attributes).reset_index(drop=True)


def attribute_columns(table: Table, specs: Iterable[str]) -> list[str]:
    """The column that each spec reads."""
    return [split_spec(spec, table.cells.columns)[0] for spec in as_list(specs)]


def parse_orders(specs: Iterable[str], attributes: Iterable[str]) -> dict[str, list[str] | None]:
    """``ordered=`` from specs such as "skin_type" and "tone:light,medium,dark"."""
    spellings, orders = {fold(name): name for name in attributes}, {}
    for spec in as_list(specs):
        name, operator, listed = split_spec(spec, spellings.values())
        if fold(name) not in spellings:
            raise InputError(
                f"--ordered names {name!r}, which is not among the attributes "
                f"({preview(spellings.values())}). Name it in --sensitive too."
            )
        levels = [level.strip() for level in next(csv.reader([listed], skipinitialspace=True))]
        orders[spellings[fold(name)]] = levels if operator else None
    return orders


def with_orders(dataset: Dataset, specs: Iterable[str] | None) -> Dataset:
    """Make the named attributes ordered Categoricals, for what takes no ``ordered=``."""
    attributes = dataset.sensitive_features
    if not (orders := parse_orders(specs or [], attributes.columns)):
        return dataset
    coded = encode_ordered(attributes[list(orders)], len(attributes), orders)
    for name, order in coded.orders.items():
        if order.continuous:
            raise InputError(
                f"{name!r} is continuous, and only an audit takes it so. Cut it into bands, which "
                f"are ordered, as in --sensitive {name}:40,60."
            )
    columns = {str(name): own.array for name, own in coded.to_frame().items()}
    return replace(dataset, sensitive_features=attributes.assign(**columns))


def parse_cuts(name: str, listed: str) -> list[float]:
    """The cut points in a spec such as "age:40,60"."""
    try:
        cuts = [float(cut) for cut in listed.split(",")]
    except ValueError:
        cuts = [np.nan]
    edges = [-np.inf, *cuts, np.inf]
    if not all(low < high for low, high in pairwise(edges)):
        raise InputError(
            f"The cut points in '{name}:{listed}' must be numbers in rising order, as in "
            f"'{name}:40,60'. To set one value against the rest, write "
            f"'{name}=VALUE'."
        )
    return cuts


def _read_attribute(table: Table, name: str, operator: str, argument: str) -> Column:
    cuts = parse_cuts(name, argument) if operator == ":" else None
    unrecorded, notes = _unrecorded(table, name, operator, argument)
    own = table.with_missing([*table.missing, *unrecorded])
    column = own.codes(name) if cuts is None else _bands(own, name, cuts)
    table.notes += own.notes + notes
    n_unknown = int(column.isna().sum())
    if n_unknown == len(column):
        raise InputError(
            f"{table.path} has no value of {name!r} in the {len(column)} rows that are used. If it "
            "stands in other rows, as REDCap puts it in each record's first, copy it into the "
            "rows with a label. Otherwise choose another attribute."
        )
    if n_unknown:
        spelt = f", counting {preview(repr(spell(v)) for v in unrecorded)}" * bool(unrecorded)
        table.notes.append(f"{name!r} is unknown in {n_unknown} of {len(column)} rows{spelt}.")
    if column.dtype == "str":
        column, merges = merge_synonyms(column, argument)
        table.notes += merges + ([] if operator else lookalike_notes(column))
    return _one_against_rest(column, argument, table) if operator == "=" else column


def _unrecorded(
    table: Table, name: str, operator: str, argument: str
) -> tuple[list[object], list[str]]:
    """The words and codes that mean not recorded in this column, and notes on the doubtful."""
    cells = table.text(name)
    found: list[object] = [*table.unknown_words(name, but=[argument])]
    if argument != "NA" and (cells == "NA").any():
        others = set(cells.dropna().unique()) - {"NA", *found}
        # Beside "W", "B" and "AA", it may be Native American. Elsewhere, R wrote it.
        found += ["NA"] * (sum(word.isalpha() and len(word) <= 3 for word in others) < 3)
    # With no operator, a code is a group of its own, and joins no other.
    if not (operator and cells.str.match("[-\N{MINUS SIGN}]|99").any()):
        return found, []
    own = table.with_missing([*table.missing, *found])
    own.keep(~cells.duplicated())
    numbers = own.bounds(name)[0] if operator == ":" else own.codes(name)
    if numbers.dtype == "str":
        return found, []
    codes, doubtful = unknown_codes(numbers[np.isfinite(numbers)])
    notes = [
        f"In {name!r}, {code:g} is read as a value. If it means unknown, pass --missing={code:g}."
        for code in doubtful
    ]
    return found + [code for code in codes if code != meaning(argument)], notes


def _bands(table: Table, name: str, cuts: list[float]) -> Column:
    """Bin a column into right-closed intervals. A censored value must lie within one."""
    low, high = table.bounds(name)
    if named_as_ages(name):
        # Ages count whole years, so a cut at 49 parts "[20-50)" from "[50-70)".
        open_ended = (low < high) & (np.nextafter(high, np.inf) == np.floor(high) + 1)
        high = high.mask(open_ended & np.isin(np.floor(high), cuts), np.floor(high))
    lowest, highest = np.searchsorted(cuts, low), np.searchsorted(cuts, high)
    straddling = lowest != highest
    if straddling.any():
        cells, cut = table.text(name)[straddling], cuts[lowest[straddling][0]]
        raise table.fault(
            cells,
            f"may lie on either side of the cut point {cut:.15g}, as a band includes its upper "
            f"end. Move that cut point, name {name!r} with no cut points to keep its own bands, or "
            f"{recode_advice(name, cells.iloc[0], 'NUMBER')}.",
        )
    codes, labels = np.where(low.isna(), -1, lowest), band_labels(cuts)
    return pd.Series(pd.Categorical.from_codes(codes, pd.Index(labels), ordered=True), low.index)


def _one_against_rest(column: Column, typed: str, table: Table) -> Column:
    """Two groups: a value with its subcategories, and all other values."""
    value, known = find_value(typed, column), sorted(column.dropna().unique())
    is_text = column.dtype == "str"
    subcategories = [
        v for v in known if is_text and v != value and fold(_main_category(v)) == fold(typed)
    ]
    if value is None and not subcategories:
        raise unknown_name(f"value of {column.name!r} in {table.path}:", typed, known)
    if value is None:
        value = _main_category(subcategories[0])
    elif len(subcategories) + 1 == len(known):  # No rest would be left, so they are the rest.
        subcategories = []
    label = value if isinstance(value, str) else f"{value:.15g}"
    members = [value, *subcategories]
    if subcategories:
        table.notes.append(
            f"In {column.name!r}, subcategories count as {label!r}: "
            f"{preview(map(repr, subcategories), 5)}. To count one among the rest, "
            f"{recode_advice(column.name, subcategories[0], 'other')}."
        )
    if is_text:
        table.notes += left_out_notes(column.name, label, set(known) - set(members))
    codes = np.where(column.isna(), -1, ~column.isin(members))
    groups = pd.Categorical.from_codes(codes, pd.Index([label, f"not {label}"]))
    return pd.Series(groups, index=column.index)


def _main_category(value: str) -> str:
    return _BEFORE_SUBCATEGORY.split(value)[0]


def describe_attributes(table: Table, specs: Iterable[str]) -> dict[str, dict[str, str]]:
    """For each spec, the group of each spelling that new rows need, and "" for a code of unknown.

    The values within a band, or among the rest, are left out: each may be one patient's.
    """
    groups, described = read_attributes(table, specs), {}
    for spec in specs:
        name, operator, argument = split_spec(spec, table.cells.columns)
        unrecorded = _unrecorded(table, name, operator, argument)[0]
        own = table.with_missing([*table.missing, *unrecorded])
        pairs = [] if operator == ":" else zip(own.codes(name), groups[name], strict=True)
        found = {spell(raw): spell(group) for raw, group in set(pairs) if pd.notna(raw)}
        if operator == "=":
            label = str(groups[name].cat.categories[0])
            found = {label: label} | {
                raw: group
                for raw, group in found.items()
                if group != _group_of(raw, {label: label}, argument)
            }
        described[spec] = found | dict.fromkeys(map(spell, unrecorded), "")
    return described


def read_attributes_like(table: Table, described: Mapping[str, Mapping[str, str]]) -> pd.DataFrame:
    """Put new rows into the groups of `describe_attributes`, whichever of them they hold."""
    attributes: dict[str, Column] = {}
    for spec, known in described.items():
        name, operator, argument = split_spec(spec, table.cells.columns)
        groups = {raw: group for raw, group in known.items() if group}
        unrecorded = [*(known.keys() - groups), *table.unknown_words(name, but=groups)]
        own = table.with_missing([*table.missing, *unrecorded])
        if operator == ":":
            attributes[name] = _bands(own, name, parse_cuts(name, argument))
        else:
            cells = own.codes(name)
            found = {v: _group_of(spell(v), groups, argument) for v in cells.dropna().unique()}
            attributes[name] = cells.map(found)
    return pd.DataFrame(attributes).reset_index(drop=True)


def _group_of(value: str, groups: Mapping[str, str], singled_out: str) -> str:
    """A value that the fit did not see joins its main category or the rest, or stays as it is."""
    by_meaning = {meaning(raw): group for raw, group in groups.items()}
    for spelling in (value, *synonyms_of(value)):
        if meaning(spelling) in by_meaning:
            return by_meaning[meaning(spelling)]
    if not singled_out:
        return value
    label = min(groups.values(), key=len)  # The other one is "not" that.
    return label if fold(_main_category(value)) == fold(singled_out) else f"not {label}"
