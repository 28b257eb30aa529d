"""The methods of a study, and the settings that each may try."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import ParameterGrid

from fairreg import registry
from fairreg.errors import InputError, unknown_name
from fairreg.methods import protocol
from fairreg.methods.debiaser import Debiaser
from fairreg.methods.on_features import check_trainable
from fairreg.methods.repair_classifier import RepairClassifier
from fairreg.repair.base import as_postprocessor

MAX_METHODS = 200


@dataclass(frozen=True)
class Method:
    """One row of a study.

    Parameters
    ----------
    estimator : str or estimator
        A registry name, or any scikit-learn classifier.
    params : dict
        Settings that are fixed, and so left out of the search.
    label : str, optional
        Its name in the results.
    attributes : list of str, optional
        The attributes that it trains with; it is judged on all.
    """

    estimator: Any
    params: Mapping[str, Any] = field(default_factory=dict)
    label: str = ""
    attributes: Sequence[str] | None = None


def as_methods(methods: Any, settings: Mapping[str, Any]) -> list[Method]:
    """Turn names, estimators and `Method` records, in a list or by label, into ready records."""
    for name in settings:
        if name not in Debiaser().get_params():
            raise unknown_name("shared setting", name, Debiaser().get_params())
    if isinstance(methods, str):
        methods = [name.strip() for name in methods.split(",") if name.strip()]
    labelled = methods.items() if isinstance(methods, Mapping) else (("", m) for m in methods)
    ready: list[Method] = []
    for label, given in labelled:
        if len(ready) == MAX_METHODS:
            raise InputError(
                f"There are too many methods: the limit is {MAX_METHODS}. Compare them in several "
                "studies, or let budget= draw their settings."
            )
        method = _ready(given if isinstance(given, Method) else Method(given), settings)
        base = label = str(label or method.label)
        for copy in range(2, len(ready) + 2):
            label = f"{base} ({copy})" if any(m.label == label for m in ready) else label
        ready.append(replace(method, label=label))
    if not ready:
        raise InputError("methods is empty. Name some, such as ['erm', 'frp', 'fcro'].")
    return ready


def _ready(method: Method, settings: Mapping[str, Any]) -> Method:
    given, name = method.estimator, method.estimator
    if isinstance(given, str):
        estimator = registry.resolve("debiaser", given)()
    elif hasattr(given, "fit") and not isinstance(given, type):
        name = registry.name_of("debiaser", type(given)) or type(given).__name__
        estimator = clone(given)
    else:
        raise InputError(f"A method is a registry name or an estimator instance, not {given!r}.")
    if not protocol.encodes_inputs(estimator):
        check_trainable(estimator)
    nested = {key: value for key, value in method.params.items() if "__" in key}
    registry.configure(estimator, name, {k: v for k, v in method.params.items() if k not in nested})
    if (inner := protocol.wrapped(estimator)) is not None:
        estimator.set_params(estimator=clone(inner))  # By name, its parameters could not be set.
    if isinstance(estimator, RepairClassifier) and isinstance(estimator.postprocessor, str):
        estimator.set_params(postprocessor=as_postprocessor(estimator.postprocessor))
    registry.configure(estimator, name, nested)
    protocol.request_metadata(estimator)
    fixed = _share_settings(estimator, settings, method.params) | dict(method.params)
    return replace(method, estimator=estimator, params=fixed, label=method.label or name)


def _share_settings(
    estimator: Any, settings: Mapping[str, Any], given: Mapping[str, Any]
) -> dict[str, Any]:
    """Apply the study's settings to each `Debiaser` in an estimator, where it has none of its own.

    Return all that is now set on them, which a search leaves alone.
    """
    parts = {"": estimator} | {f"{key}__": part for key, part in estimator.get_params().items()}
    fixed: dict[str, Any] = {}
    for prefix, part in parts.items():
        if isinstance(part, Debiaser):
            defaults = type(part)().get_params(deep=False)
            own = {
                key: value
                for key, value in part.get_params(deep=False).items()
                if prefix + key in given or repr(value) != repr(defaults[key])
            }
            part.set_params(**{**settings, **own})._check_hyperparameters()
            fixed |= {prefix + key: value for key, value in {**settings, **own}.items()}
    return fixed


def own_encoder(method: Method) -> Any:
    """The encoder that a method was given in place of the study's, or None."""
    given = (layer.encoder for layer in protocol.layers_of(method.estimator))
    return next((encoder for encoder in given if encoder != "auto"), None)


def find_baseline(methods: Sequence[Method], named: str | None) -> str:
    """The label of the method that the others are measured from."""
    labels = [method.label for method in methods]
    if named in labels:
        return str(named)
    wanted = "erm" if named is None else named
    same_kind = [m for m in methods if registry.name_of("debiaser", type(m.estimator)) == wanted]
    if same_kind:  # Of several, the one nearest to its defaults.
        return min(same_kind, key=lambda method: len(method.params)).label
    if named is not None:
        raise unknown_name("baseline", named, labels)
    return labels[0]


def draw_settings(method: Method, budget: int, seed: int = 0) -> list[dict[str, Any]]:
    """Up to `budget` settings: the method as given, then distinct draws from its search space."""
    declared = getattr(method.estimator, "search_space", {})
    space = {name: list(values) for name, values in declared.items() if name not in method.params}
    grid, current = ParameterGrid(space), method.estimator.get_params()
    size = math.prod(map(len, space.values()))
    # The draws for a smaller budget are among those for a larger one, which can so resume from it.
    drawn = (
        grid[int(i)] for i in np.random.default_rng(seed).permutation(min(size, 10**6))[:budget]
    )
    others = [params for params in drawn if any(current[k] != v for k, v in params.items())]
    return [{}, *others][:budget]
