"""Which rows a fit trains on, and which it keeps for choosing an epoch and a threshold."""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from fairreg.data import splits
from fairreg.data.containers import check_aligned
from fairreg.data.groups import check_length, encode_attributes
from fairreg.data.inputs import Inputs, as_inputs
from fairreg.data.rows import Rows
from fairreg.data.tables import match_columns
from fairreg.errors import InputError
from fairreg.training import leaks


def split_validation(rows: Rows, validation: Any, seed: int) -> tuple[Rows, Rows | None]:
    """Return the rows to train on, with remarks on any leak, and the validation rows."""
    remarks, held = list(rows.remarks), None
    if isinstance(validation, Real):
        rows, duplicates = leaks.merge_copies(rows, leaks.input_codes(rows.inputs))
        kept, out = splits.hold_out(rows.strata(), rows.patients, float(validation), seed)
        rows, held, remarks = rows.take(kept), rows.take(out), remarks + duplicates
    elif validation is not None:
        held = _given_rows(rows, validation)
        copies = np.split(leaks.input_codes(rows.inputs, held.inputs), [len(rows)])
        remarks += leaks.copies_between(
            {"training": copies[0], "validation": copies[1]}, rows.inputs
        )
    return replace(rows, remarks=tuple(remarks)), held


def _given_rows(rows: Rows, validation: Any) -> Rows:
    if not isinstance(validation, tuple | list) or len(validation) not in (2, 3):
        raise InputError("validation must be a share of the rows, (X, y) or (X, y, S).")
    X, y, *sensitive_features = validation
    check_aligned(validation=validation)
    inputs = as_inputs(X, keep_items=not rows.inputs.is_table)
    codes = rows.target.encode(y, "validation's y")
    if inputs.is_table != rows.inputs.is_table:
        raise InputError(f"X is read as {rows.inputs.kind}, but validation's X as {inputs.kind}.")
    if inputs.kind == "table":
        columns = rows.inputs.rows.columns
        table = match_columns(inputs.rows, rows.inputs.column_names, len(columns), "the model")
        inputs = Inputs("table", table.set_axis(columns, axis=1))
    check_length("validation's y", len(codes), len(inputs))
    given = sensitive_features[0] if sensitive_features else None
    attributes = None if given is None else encode_attributes(given, len(codes))
    everyone = np.arange(len(codes))
    return Rows(inputs, rows.target, codes, attributes, np.ones(len(codes)), everyone, None)
