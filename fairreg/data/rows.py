"""The arguments of ``fit``, checked against each other."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils.validation import column_or_1d

from fairreg.data.containers import as_array, unwrap
from fairreg.data.groups import (
    Attributes,
    Codes,
    Floats,
    Grouping,
    as_vector,
    as_weights,
    check_length,
    encode_attributes,
    encode_patients,
)
from fairreg.data.identifiers import recognise_patients, without_ids
from fairreg.data.inputs import Inputs, as_inputs, check_not_a_manifest
from fairreg.data.targets import Target, read_target
from fairreg.errors import InputError


@dataclass(frozen=True)
class Rows:
    """Checked columns that line up. `y` is coded as `target` says."""

    inputs: Inputs
    target: Target
    y: Codes
    attributes: Attributes | None
    weights: Floats
    patients: Codes
    text: list[str] | None
    remarks: tuple[str, ...] = ()  # What the user should know about how the rows were read.

    def __len__(self) -> int:
        return len(self.y)

    @property
    def classes(self) -> NDArray[Any]:
        return self.target.classes

    @property
    def labels(self) -> Any:
        """`y` as the user gave it."""
        return self.target.as_given(self.y)

    def take(self, rows: Codes) -> "Rows":
        return Rows(
            self.inputs.take(rows),
            self.target,
            self.y[rows],
            None if self.attributes is None else self.attributes.take(rows),
            self.weights[rows],
            self.patients[rows],
            None if self.text is None else [self.text[row] for row in rows],
        )

    def groups(self) -> Grouping:
        """The groups that methods see: unknown is a value, and without attributes there is one."""
        if self.attributes is None:
            return Grouping("joint", ("all",), np.zeros(len(self), np.int64))
        return self.attributes.joint(keep_missing=True)

    def strata(self) -> Codes:
        """What splits keep in proportion: the class, then the group."""
        return self.target.strata(self.y, self.groups().codes)


def check_rows(
    X: Any,
    y: Any,
    sensitive_features: Any = None,
    sample_weight: Any = None,
    patients: Any = None,
    text: Any = None,
) -> Rows:
    """Check the training columns against each other."""
    if y is None:
        raise InputError("fit requires y to be passed, but the target y is None.")
    inputs, y = as_inputs(X), unwrap(y, "y")
    if as_array(y, "y").shape[1:] == (1,):
        y = column_or_1d(y, warn=True)
    target, codes = read_target(y)
    n_rows = len(inputs)
    check_length("y", len(codes), n_rows)
    weights = as_weights(sample_weight, n_rows)
    remarks = target.check_learnable(codes[weights > 0])
    texts: list[str] | None = None
    if text is not None:
        texts = ["" if pd.isna(note) else str(note) for note in as_vector(text, "text")]
        check_length("text", len(texts), n_rows)
    attributes = (
        None if sensitive_features is None else encode_attributes(sensitive_features, n_rows)
    )
    if inputs.kind == "table":
        check_not_a_manifest(inputs.rows, codes)
        traits = () if attributes is None else attributes.codes.T
        if patients is None:
            patients = recognise_patients(inputs.rows, traits)
    ids = encode_patients(patients, n_rows)
    if inputs.kind == "table":
        table, dropped = without_ids(inputs.rows, None if patients is None else ids)
        inputs, remarks = Inputs("table", table), remarks + dropped
    return Rows(inputs, target, codes, attributes, weights, ids, texts, tuple(remarks))
