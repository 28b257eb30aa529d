"""Converts to and from AIF360's ``BinaryLabelDataset``."""

import importlib
import inspect
import logging
import warnings
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from fairreg.data.containers import check_aligned
from fairreg.data.groups import (
    Attributes,
    as_vector,
    as_weights,
    check_length,
    encode_attributes,
    encode_labels,
    positive_class,
)
from fairreg.data.inputs import as_inputs
from fairreg.data.questions import score_questions
from fairreg.errors import FairregWarning, InputError, preview, unknown_name


def import_aif360(module: str) -> ModuleType:
    """Import a part of AIF360, without the handler and notices that it gives the root logger."""
    root, placeholder = logging.getLogger(), logging.NullHandler()
    root.addHandler(placeholder)  # With a handler in place, logging installs none of its own.
    try:
        return importlib.import_module(f"aif360.{module}")
    finally:
        root.removeHandler(placeholder)


def to_aif360(
    y: Any,
    *,
    sensitive_features: Any,
    y_pred: Any = None,
    y_score: Any = None,
    X: Any = None,
    pos_label: Any = None,
    sample_weight: Any = None,
    privileged: Any = None,
) -> Any:
    """Make a ``BinaryLabelDataset``, of the true labels or, given `y_pred`, of a model's decisions.

    ``ClassificationMetric`` takes one of each. The positive class becomes 1. `X` is an optional
    numeric table; images have no place in AIF360.

    `privileged` names each attribute's privileged value, as in ``{"race": "White"}``; for a single
    attribute, the value is enough. It gets the highest code, as AIF360 expects, and the other
    values their positions in sorted order. ``metadata["protected_attribute_maps"]`` lists them.
    Only an attribute that is coded as AIF360's are, with 1 for privileged and 0, goes unnamed.
    """
    check_aligned(
        y=y, sensitive_features=sensitive_features, y_pred=y_pred, y_score=y_score, X=X,
        sample_weight=sample_weight,
    )  # fmt: skip
    classes, codes = encode_labels(y)
    if len(classes) != 2:
        raise InputError(f"AIF360 takes two classes, and y has {len(classes)}.")
    others = classes.tolist()
    positive = others.pop(positive_class(classes, pos_label))
    labels = classes[codes] if y_pred is None else as_vector(y_pred, "y_pred")
    check_length("y_pred", len(labels), len(codes))
    if strangers := set(labels.tolist()) - set(classes.tolist()):
        raise InputError(f"y_pred must hold decisions, but holds {preview(strangers, 3)}.")
    attributes = _privileged_last(encode_attributes(sensitive_features, len(codes)), privileged)
    if (unknown := (attributes.codes < 0).any(axis=1)).any():
        raise InputError(
            f"AIF360 takes no missing attributes. Drop the {unknown.sum()} rows with one."
        )

    inputs = None if X is None else as_inputs(X)
    if inputs is not None and inputs.kind != "table":
        raise InputError("AIF360 takes no images. Pass a numeric table as X, or leave X out.")
    table = pd.DataFrame(index=range(len(codes))) if inputs is None else inputs.rows
    check_length("X", len(table), len(codes))
    table = table.rename(columns=str).reset_index(drop=True)
    table[list(attributes.names)] = attributes.codes
    label = "_" * max(map(len, table.columns)) + "label" if "label" in table else "label"
    table[label] = labels == positive
    dataset = import_aif360("datasets").BinaryLabelDataset(
        df=table,
        label_names=[label],
        protected_attribute_names=list(attributes.names),
        metadata={
            "label_maps": [{0.0: others[0], 1.0: positive}],
            "protected_attribute_maps": [
                {float(i): v for i, v in enumerate(values)} for values in attributes.values
            ],
        },
    )
    dataset.instance_weights = as_weights(sample_weight, len(codes))
    if y_score is not None:
        dataset.scores = score_questions(y, y_score, positive)[0].scores[:, None]
    return dataset


def _privileged_last(attributes: Attributes, privileged: Any) -> Attributes:
    """Recode the attributes. AIF360 takes the highest code for the privileged group."""
    if privileged is not None and not isinstance(privileged, Mapping):
        if len(attributes.names) > 1:
            raise InputError(
                f"privileged={privileged!r} needs its attribute's name: pass a dict with keys "
                f"among {preview(attributes.names)}."
            )
        privileged = {attributes.names[0]: privileged}
    named = {name: str(value) for name, value in (privileged or {}).items()}
    for name in named.keys() - set(attributes.names):
        raise unknown_name("attribute", name, attributes.names)
    orders = {}
    for grouping in attributes.each():
        last = named.get(grouping.name, grouping.labels[-1])
        if last not in grouping.labels:
            raise unknown_name(f"value of {grouping.name!r}:", last, grouping.labels)
        if grouping.name not in named and grouping.labels not in (("0", "1"), ("False", "True")):
            raise InputError(
                f"AIF360 needs the privileged value of {grouping.name!r}, which has "
                f"{preview(map(repr, grouping.labels))}. Name it, as in "
                f"privileged={{{grouping.name!r}: VALUE}}."
            )
        orders[grouping.name] = [*(label for label in grouping.labels if label != last), last]
    return attributes.matching(orders)


def from_aif360(dataset: Any) -> tuple[pd.DataFrame, Any, pd.DataFrame]:
    """Return a ``BinaryLabelDataset`` as (X, y, sensitive_features), for ``fit``.

    y is 1 for the favourable label. X leaves out the protected columns, which AIF360 keeps among
    the features. The rows' weights stay in ``dataset.instance_weights``.

    If the dataset's value names were listed for other attributes, the codes stay, with a warning.
    """
    names = dataset.protected_attribute_names
    X = pd.DataFrame(dataset.features, columns=dataset.feature_names)
    attributes = pd.DataFrame(dataset.protected_attributes, columns=names)
    for name, meaning in _value_names(dataset).items():
        attributes[name] = [meaning.get(value, value) for value in attributes[name]]
    y = np.asarray(dataset.labels[:, 0] == dataset.favorable_label, dtype=np.int64)
    return X.drop(columns=names, errors="ignore"), y, attributes


def _value_names(dataset: Any) -> dict[str, Any]:
    """What each attribute's codes mean. AIF360 lists that by position, without the attribute."""
    names = list(dataset.protected_attribute_names)
    maps = dataset.metadata.get("protected_attribute_maps", [])
    # A bundled data set keeps the list for its default attributes, whichever are chosen.
    defaults = {k: p.default for k, p in inspect.signature(type(dataset)).parameters.items()}
    bundled = defaults.get("metadata")
    stale = (
        isinstance(bundled, Mapping)
        and bundled.get("protected_attribute_maps") == maps
        and defaults.get("protected_attribute_names") != names
    )
    if len(maps) == len(names) and not stale:
        return dict(zip(names, maps, strict=True))
    if maps:
        warnings.warn(
            f"The dataset's protected_attribute_maps were not written for {preview(names)}, so "
            "these keep AIF360's codes. To name the values, give it one map for each, in order.",
            FairregWarning,
            stacklevel=3,
        )
    return {}
