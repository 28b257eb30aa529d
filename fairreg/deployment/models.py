"""What adapting a fitted model, or checking it for a shift, reads from it and its inner models."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from fairreg.data.groups import Codes, encode_patients
from fairreg.data.identifiers import recognise_patients
from fairreg.data.inputs import Inputs, as_inputs
from fairreg.errors import InputError
from fairreg.methods.debiaser import Debiaser
from fairreg.methods.on_features import OnFeatures


def check_model(model: Any) -> None:
    """Refuse what is no fitted classifier."""
    if hasattr(model, "adjusts_by"):
        raise InputError(
            f"This {type(model).__name__} repairs scores, and holds no model. Give the model "
            "that makes those scores."
        )
    if isinstance(model, type) or not (hasattr(model, "fit") and hasattr(model, "predict_proba")):
        hint = " Open a file with fairreg.load." * isinstance(model, str)
        raise InputError(f"The model must be a fitted classifier with scores, not {model!r}.{hint}")
    try:
        check_is_fitted(model)
    except AttributeError:
        raise InputError(
            f"This {type(model).__name__} is not fitted. Fit it, or open one with fairreg.load."
        ) from None


def layers(model: Any) -> Iterator[Any]:
    """A fitted model, then the one that it wraps, and so on as far as they take its inputs."""
    while True:
        model = model.estimator if isinstance(model, FrozenEstimator) else model
        yield model
        if not hasattr(model, "to_record"):
            return
        model = model.best_estimator_ if hasattr(model, "best_estimator_") else model.estimator_


def with_repairs(model: Any) -> list[Any]:
    """The `layers`, and then their post-processors."""
    each = list(layers(model))
    return [*each, *(layer.repair_ for layer in each if hasattr(layer, "repair_"))]


def positive_label(model: Any) -> Any:
    """The ``pos_label`` that the model was given, or None."""
    labels = (getattr(layer, "pos_label", None) for layer in with_repairs(model))
    return next((label for label in labels if label is not None), None)


def innermost(model: Any) -> Any:
    return list(layers(model))[-1]


def features_of(model: Any, X: Any, *, projected: bool = True) -> NDArray[np.float32]:
    """As `Debiaser.input_features`, of the innermost model. A stranger's model has none."""
    inner = innermost(model)
    if isinstance(inner, Debiaser) and (inner.task_.vector_dim or hasattr(inner.model_, "embed")):
        features = inner.input_features(X, projected=projected)
    elif isinstance(inner, OnFeatures):
        features = inner.features_.transform(X)
    else:
        features = np.empty((len(as_inputs(X, keep_items=True)), 0), np.float32)
    return np.nan_to_num(features.astype(np.float32, copy=False))


def read_inputs(model: Any, X: Any) -> Inputs:
    """X as the model reads it."""
    task = getattr(innermost(model), "task_", None)
    return as_inputs(X, keep_items=task is None or task.kind != "table")


def read_patients(patients: Any, inputs: Inputs, traits: Any = ()) -> Codes:
    """Those that are given, or else those that a table's own column of ids names."""
    if patients is None and inputs.is_table:
        patients = recognise_patients(inputs.rows, traits)
    return encode_patients(patients, len(inputs))
