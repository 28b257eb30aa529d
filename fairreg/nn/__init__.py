"""Layers for encoders and methods to build with. It is the lowest package with torch."""

from fairreg.nn.arguments import as_codes, as_rows, full_precision, row_weights
from fairreg.nn.layers import (
    AttributeHeads,
    Classifier,
    Features,
    Frozen,
    Head,
    Standardise,
    UnitClassifier,
    default_dropout,
    mlp,
    one_hot_attributes,
    unit_length,
)
from fairreg.nn.sums import sum_by
from fairreg.nn.towers import present_minus_absent

__all__ = [
    "AttributeHeads",
    "Classifier",
    "Features",
    "Frozen",
    "Head",
    "Standardise",
    "UnitClassifier",
    "as_codes",
    "as_rows",
    "default_dropout",
    "full_precision",
    "mlp",
    "one_hot_attributes",
    "present_minus_absent",
    "row_weights",
    "sum_by",
    "unit_length",
]
