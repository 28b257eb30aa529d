"""Inspects and calls any scikit-learn classifier, with the metadata that it takes."""

import contextlib
import inspect
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import sklearn
from scipy.special import expit, softmax
from sklearn.utils.metadata_routing import MetadataRouter, get_routing_for_object

from fairreg import registry
from fairreg.data.groups import Floats
from fairreg.data.rows import Rows
from fairreg.data.targets import Target
from fairreg.errors import InputError
from fairreg.needs import BOTH_TARGETS, Needs

ATTRIBUTES = "sensitive_features"
ROUTED_METHODS = ("fit", "predict", "predict_proba", "decision_function")


def declared_needs(estimator: Any) -> Needs | None:
    """An estimator's own ``needs``, if it has any."""
    needs = getattr(estimator, "needs", None)
    return needs if isinstance(needs, Needs) else None


def encodes_inputs(estimator: Any) -> bool:
    """Whether it takes raw inputs, as with an ``encoder``, and not a matrix of features."""
    if declared_needs(estimator) is None:
        return False
    return "encoder" in estimator.get_params(deep=False) or hasattr(estimator, "input_features")


def wrapped(estimator: Any) -> Any:
    """The method that a declared wrapper holds as ``estimator``, by name or as an instance."""
    if not encodes_inputs(estimator):
        return None
    inner = getattr(estimator, "estimator", None)
    inner = getattr(estimator, "default_estimator", None) if inner is None else inner
    return registry.create(inner) if isinstance(inner, str) else inner


def layers_of(estimator: Any) -> Iterator[Any]:
    """A method, then the one that it wraps, and so on, as far as they encode their inputs."""
    while estimator is not None and encodes_inputs(estimator):
        yield estimator
        estimator = wrapped(estimator)


def setting(estimator: Any, name: str, default: Any) -> Any:
    """A parameter of the innermost of its `layers_of` that has it."""
    values = [getattr(layer, name) for layer in layers_of(estimator) if hasattr(layer, name)]
    return values[-1] if values else default


def needs_of(estimator: Any) -> Needs:
    """What an estimator needs as it is configured, with any method that it wraps."""
    own = declared_needs(estimator) or Needs(
        attributes=takes(estimator, "fit", ATTRIBUTES),
        attributes_at_predict=takes(estimator, "predict", ATTRIBUTES),
        targets=BOTH_TARGETS,  # If need be, with a model for each finding.
    )
    if not encodes_inputs(estimator):
        return replace(own, features=True)
    if (inner := wrapped(estimator)) is None:
        return own
    needs = needs_of(inner)
    return replace(
        needs,
        attributes=own.attributes or needs.attributes,
        attributes_at_predict=own.attributes_at_predict or needs.attributes_at_predict,
        targets=tuple(kind for kind in own.targets if kind in needs.targets),
    )


def offer(estimator: Any, **params: Any) -> Any:
    """Set those of the parameters that the estimator has."""
    known = estimator.get_params(deep=False)
    return estimator.set_params(**{name: params[name] for name in params if name in known})


def seed_all(estimator: Any, seed: int | None) -> Any:
    """Set every ``random_state``, however deep."""
    seeded = [name for name in estimator.get_params() if name.endswith("random_state")]
    return estimator.set_params(**dict.fromkeys(seeded, seed))


def takes(estimator: Any, method: str, name: str) -> bool:
    """Whether a method has this keyword, or routes it to a part that asks for it."""
    if not hasattr(estimator, method):
        return False
    parameters = inspect.signature(getattr(estimator, method)).parameters
    if name in parameters or _routes(estimator, method, name):
        return True
    if not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        return False
    # An open-ended signature says nothing, so the declaration does.
    if declared_needs(estimator) is None:
        return getattr(estimator, "hands_on_metadata", False)
    needs = needs_of(estimator)
    if method != "fit":
        return name == ATTRIBUTES and needs.attributes_at_predict
    return encodes_inputs(estimator) or (name == ATTRIBUTES and needs.attributes)


def call(estimator: Any, method: str, *arguments: Any, **metadata: Any) -> Any:
    """Call a method with as much of the metadata as it takes. Weights are never dropped."""
    given = {name: value for name, value in metadata.items() if value is not None}
    taken = {name: value for name, value in given.items() if takes(estimator, method, name)}
    if "sample_weight" in given.keys() - taken.keys():
        raise InputError(
            f"{type(estimator).__name__} takes no sample_weight, which is needed here. In a "
            "Pipeline, each step must say whether it does, with set_fit_request(sample_weight=...)."
        )
    # A splitter inside it, such as a search's GroupKFold, knows the patients as groups.
    if "patients" in given and _routes(estimator, method, "groups"):
        taken["groups"] = given["patients"]
    routed = any(_routes(estimator, method, name) for name in taken)
    with sklearn.config_context(enable_metadata_routing=routed or None):
        return getattr(estimator, method)(*arguments, **taken)


def fit(estimator: Any, X: Any, rows: Rows, **metadata: Any) -> Any:
    """Fit it on `X`, with the labels of `rows` and all else that it takes of them."""
    own = {
        ATTRIBUTES: None if rows.attributes is None else rows.attributes.to_frame(),
        "sample_weight": None if (rows.weights == 1).all() else rows.weights,
        "patients": rows.patients,
        "text": rows.text,
    }
    call(estimator, "fit", X, rows.labels, **own | metadata)
    return estimator


def request_metadata(estimator: Any) -> Any:
    """Make each declared method inside a meta-estimator ask for the metadata that it takes."""
    parts = [part for part in estimator.get_params().values() if declared_needs(part)]
    with sklearn.config_context(enable_metadata_routing=True):
        for part, method in ((p, m) for p in parts for m in ROUTED_METHODS):
            requests = getattr(get_routing_for_object(part), method).requests
            unset = [name for name in (ATTRIBUTES, "patients") if requests.get(name, False) is None]
            if unset:
                getattr(part, f"set_{method}_request")(**dict.fromkeys(unset, True))
    return estimator


def gives_scores(estimator: Any) -> bool:
    """Whether it ranks rows, and does not only decide."""
    return hasattr(estimator, "predict_proba") or hasattr(estimator, "decision_function")


def decides_itself(estimator: Any) -> bool:
    """Whether its decisions are more than a threshold on its scores, as with one for each group."""
    scoring = "predict_proba" if hasattr(estimator, "predict_proba") else "decision_function"
    by_group = takes(estimator, "predict", ATTRIBUTES) and not takes(estimator, scoring, ATTRIBUTES)
    return by_group or not gives_scores(estimator)


def probabilities(
    estimator: Any, X: Any, sensitive_features: Any = None, *, findings: bool = False
) -> Floats:
    """One column for each of its classes, or `findings`. Margins are squashed, in their order."""
    if hasattr(estimator, "predict_proba"):
        scores = call(estimator, "predict_proba", X, sensitive_features=sensitive_features)
        if isinstance(scores, list) and np.ndim(scores[0]) == 2:  # A forest's, for each finding.
            return np.column_stack([each[:, 1] for each in scores])
        return np.asarray(scores)
    margins = call(estimator, "decision_function", X, sensitive_features=sensitive_features)
    if margins.ndim == 1:
        return np.asarray(expit(np.c_[-margins, margins]))
    return np.asarray(expit(margins) if findings else softmax(margins, axis=1))


def class_probabilities(estimator: Any, X: Any, sensitive_features: Any, target: Target) -> Floats:
    """One column for each of the target's classes. A method that only decides gives 0 or 1."""
    if not gives_scores(estimator):
        decided = call(estimator, "predict", X, sensitive_features=sensitive_features)
        return target.certain(target.encode(decided, "predict's result"))
    own = probabilities(estimator, X, sensitive_features, findings=target.findings)
    scores = np.zeros((len(own), target.n_outputs))
    # A class may be too rare to occur among the training rows.
    scores[:, [target.classes.tolist().index(label) for label in estimator.classes_.tolist()]] = own
    return scores


def target_obstacle(needs: Needs, target: Target) -> str | None:
    """Why a method cannot take this y, if it cannot."""
    if target.kind in needs.targets:
        return None
    given = f"{target.kind}, with {target.n_outputs} findings" if target.findings else target.kind
    return f"it takes {' and '.join(needs.targets) or 'no'} targets, and y is {given}"


def check_target(estimator: Any, target: Target) -> None:
    """Refuse a y that the method, or one that it wraps, cannot take."""
    if reason := target_obstacle(needs_of(estimator), target):
        raise InputError(f"{type(estimator).__name__} cannot be fitted: {reason}.")


def _routes(estimator: Any, method: str, name: str) -> bool:
    if not hasattr(estimator, "get_metadata_routing"):
        return False
    with contextlib.suppress(NotImplementedError):  # Some meta-estimators cannot route.
        # In scikit-learn 1.8, get_routing_for_object would copy the whole fitted model.
        routing = estimator.get_metadata_routing()
        return isinstance(routing, MetadataRouter) and bool(routing.consumes(method, [name]))
    return False
