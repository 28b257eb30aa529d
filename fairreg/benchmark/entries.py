"""The methods of a study: how each is built and decides, and which settings it may try."""

import inspect
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import (
    GridSearchCV,
    ParameterGrid,
    RandomizedSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.pipeline import Pipeline

from fairreg import registry
from fairreg.data.thresholds import AUTO
from fairreg.errors import InputError, unknown_name
from fairreg.methods import adapters
from fairreg.methods.debiaser import Debiaser
from fairreg.methods.on_features import check_trainable
from fairreg.methods.repair_classifier import RepairClassifier
from fairreg.needs import Needs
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


class Entry(Method):
    """A `Method` whose estimator is built, and has its `params` and the study's settings."""

    @cached_property
    def needs(self) -> Needs:
        return adapters.needs_of(self.estimator)

    @property
    def reads_pixels(self) -> bool:
        """Whether it trains on the images themselves, and not on a frozen encoder's features."""
        return bool(self.needs.pixels or adapters.setting(self.estimator, "finetune", False))

    @cached_property
    def own_encoder(self) -> Any:
        """The encoder that it was given in place of the study's, or None."""
        given = (layer.encoder for layer in adapters.layers_of(self.estimator))
        return next((encoder for encoder in given if encoder != "auto"), None)

    @cached_property
    def has_own_threshold(self) -> bool:
        """Whether the user gave it a threshold, which the study's then does not replace."""
        return _threshold_was_given(self.estimator, named="threshold" in self.params)

    @cached_property
    def decides_itself(self) -> bool:
        """Whether its decisions come from ``predict``, and not from a rule on validation rows."""
        if adapters.decides_itself(self.estimator):
            return True
        # A repair applies the rule to held-out scores of its own.
        has_rule = "threshold" in self.estimator.get_params(deep=False)
        sets_it = self.has_own_threshold or (has_rule and adapters.encodes_inputs(self.estimator))
        return sets_it and not only_cuts_scores(self.estimator)

    def draw_settings(self, budget: int) -> list[dict[str, Any]]:
        """Up to `budget` settings: those given, then distinct draws from its search space."""
        declared = getattr(self.estimator, "search_space", {})
        space = {name: list(values) for name, values in declared.items() if name not in self.params}
        grid, current = ParameterGrid(space), self.estimator.get_params()
        # The draws for a smaller budget are among those for a larger one, which can so resume.
        order = np.random.default_rng(0).permutation(
            min(math.prod(map(len, space.values())), 10**6)
        )
        drawn = (grid[int(i)] for i in order[:budget])
        others = [params for params in drawn if any(current[k] != v for k, v in params.items())]
        return [{}, *others][:budget]


def as_entries(methods: Any, settings: Mapping[str, Any]) -> list[Entry]:
    """Build names, estimators and `Method` records, given in a list or by label."""
    for name in settings:
        if name not in Debiaser().get_params():
            raise unknown_name("shared setting", name, Debiaser().get_params())
    entries: dict[str, Entry] = {}
    for given in as_methods(methods):
        if len(entries) == MAX_METHODS:
            raise InputError(
                f"There are too many methods: the limit is {MAX_METHODS}. Compare them in several "
                "studies, or let budget= draw their settings."
            )
        estimator, name = _build(given)
        fixed = _share_settings(estimator, settings, given.params) | dict(given.params)
        base = str(given.label or name)
        labels = (base, *(f"{base} ({copy})" for copy in range(2, len(entries) + 2)))
        label = next(label for label in labels if label not in entries)
        entries[label] = Entry(estimator, fixed, label, given.attributes)
    if not entries:
        raise InputError("methods is empty. Name some, such as ['erm', 'frp', 'fcro'].")
    return list(entries.values())


def as_methods(methods: Any) -> Iterator[Method]:
    """The user's ``methods`` as records, with any labels that a dict gives them."""
    if isinstance(methods, str):
        methods = [name.strip() for name in methods.split(",") if name.strip()]
    labelled = methods.items() if isinstance(methods, Mapping) else (("", m) for m in methods)
    for label, given in labelled:
        method = given if isinstance(given, Method) else Method(given)
        yield replace(method, label=label or method.label)


def _build(method: Method) -> tuple[Any, str]:
    """The estimator with the method's params, and its name."""
    given, name = method.estimator, method.estimator
    if isinstance(given, str):
        estimator = registry.resolve("debiaser", given)()
    elif hasattr(given, "fit") and not isinstance(given, type):
        name = registry.name_of("debiaser", type(given)) or type(given).__name__
        estimator = clone(given)
    else:
        raise InputError(f"A method is a registry name or an estimator instance, not {given!r}.")
    if not adapters.encodes_inputs(estimator):
        check_trainable(estimator)
    nested = {key: value for key, value in method.params.items() if "__" in key}
    registry.configure(estimator, name, {k: v for k, v in method.params.items() if k not in nested})
    if (inner := adapters.wrapped(estimator)) is not None:
        estimator.set_params(estimator=clone(inner))  # By name, its parameters could not be set.
    if isinstance(estimator, RepairClassifier) and isinstance(estimator.postprocessor, str):
        estimator.set_params(postprocessor=as_postprocessor(estimator.postprocessor))
    registry.configure(estimator, name, nested)
    return adapters.request_metadata(estimator), name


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


def find_baseline(methods: Sequence[Entry], named: str | None) -> str:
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


def last_step(estimator: Any) -> Any:
    """The part of a pipeline that decides. Any other estimator is that part itself."""
    return last_step(estimator[-1]) if isinstance(estimator, Pipeline) else estimator


def only_cuts_scores(estimator: Any) -> bool:
    """Whether its ``threshold`` only cuts finished scores, so a study can choose it afterwards."""
    return isinstance(estimator, Debiaser) or getattr(estimator, "only_cuts_scores", False)


def _threshold_was_given(estimator: Any, *, named: bool = False) -> bool:
    final = last_step(estimator)
    if isinstance(final, FrozenEstimator) and getattr(final, "threshold_", None) is not None:
        return True
    if isinstance(final, FrozenEstimator | GridSearchCV | RandomizedSearchCV):
        return _threshold_was_given(final.estimator)
    if (parameter := inspect.signature(type(final)).parameters.get("threshold")) is None:
        return isinstance(final, TunedThresholdClassifierCV)
    if repr(final.threshold) == repr(AUTO):  # A repair then takes that of the model inside it.
        inner = None if only_cuts_scores(final) else adapters.wrapped(final)
        return inner is not None and _threshold_was_given(inner)
    return named or repr(final.threshold) != repr(parameter.default)
