"""Whose threshold decides in a trial: the study's, or the one that the method was given."""

import inspect
from collections.abc import Sequence
from typing import Any

from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV, TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline

from fairreg.benchmark.entries import Method
from fairreg.benchmark.trials import Bench
from fairreg.data.thresholds import AUTO, ThresholdRules
from fairreg.errors import InputError, preview
from fairreg.methods import protocol
from fairreg.methods.debiaser import Debiaser


def last_step(estimator: Any) -> Any:
    """The part of a pipeline that decides. Any other estimator is that part itself."""
    return last_step(estimator[-1]) if isinstance(estimator, Pipeline) else estimator


def only_cuts_scores(estimator: Any) -> bool:
    """Whether its ``threshold`` only cuts finished scores, so a study can choose it afterwards."""
    return isinstance(estimator, Debiaser) or getattr(estimator, "only_cuts_scores", False)


def has_own_threshold(method: Method) -> bool:
    """Whether the user gave this method a threshold, which the study's then does not replace."""
    return _was_given(method.estimator, named="threshold" in method.params)


def _was_given(estimator: Any, *, named: bool = False) -> bool:
    final = last_step(estimator)
    if isinstance(final, FrozenEstimator):
        return getattr(final, "threshold_", None) is not None or _was_given(final.estimator)
    if isinstance(final, GridSearchCV | RandomizedSearchCV):
        return _was_given(final.estimator)
    if isinstance(final, TunedThresholdClassifierCV):
        return True
    if (parameter := inspect.signature(type(final)).parameters.get("threshold")) is None:
        return False
    if repr(final.threshold) == repr(AUTO):  # A repair then takes that of the model inside it.
        inner = None if only_cuts_scores(final) else protocol.wrapped(final)
        return inner is not None and _was_given(inner)
    return named or repr(final.threshold) != repr(parameter.default)


def decides_itself(method: Method) -> bool:
    """Whether its decisions come from ``predict``, and not from a rule on the validation rows."""
    estimator = method.estimator
    if protocol.decides_itself(estimator):
        return True
    if only_cuts_scores(estimator):
        return False
    return has_own_threshold(method) or _sets_its_threshold(estimator)


def rules_of(method: Method, bench: Bench) -> ThresholdRules | None:
    """The rules of a method that does not decide itself. None takes the most probable class."""
    threshold = method.estimator.threshold if has_own_threshold(method) else bench.threshold
    if threshold is None or (bench.positive is None and not has_own_threshold(method)):
        return None
    if bench.positive is None:
        raise InputError(
            f"The threshold of {method.label} applies to two classes, and y has more. Leave it "
            "out, or name the positive class."
        )
    return ThresholdRules.parse(threshold, bench.target)


def check_positive(method: Method, bench: Bench) -> None:
    """Refuse a method whose decisions are for a class that the study does not take as positive."""
    if bench.target.findings or (bench.pos_label is not None and not has_own_threshold(method)):
        return
    for layer in protocol.layers_of(method.estimator):
        label = getattr(layer, "pos_label", None)
        if label is not None and bench.pos_label not in (label, str(label)):
            raise InputError(
                f"The threshold of {method.label} is for the class {label!r}, which is not the "
                "positive class here. Give the method and the study the same pos_label."
            )


def describe_thresholds(methods: Sequence[Method], bench: Bench) -> str:
    """Where each method's threshold came from, in one sentence for each origin."""
    by_origin: dict[str, list[str]] = {}
    for method in methods:
        by_origin.setdefault(_origin(method, bench), []).append(method.label)
    if len(by_origin) == 1:
        return f"Each model decides {next(iter(by_origin))}."
    return " ".join(
        f"{preview(labels)} {'decides' if len(labels) == 1 else 'decide'} {origin}."
        for origin, labels in by_origin.items()
    )


def _sets_its_threshold(estimator: Any) -> bool:
    """Whether it applies a rule to held-out scores of its own, as a repair does."""
    return protocol.encodes_inputs(estimator) and "threshold" in estimator.get_params(deep=False)


def _origin(method: Method, bench: Bench) -> str:
    estimator, rows = method.estimator, "the validation rows"
    if decides_itself(method):
        if protocol.decides_itself(estimator) or has_own_threshold(method):
            return "at a threshold of its own"
        rows = "its own held-out rows"
    if (rules := rules_of(method, bench)) is None:
        return "for the most probable class"
    number = f" of {rules.written:g}" if isinstance(rules.written, float) else ""
    return f"at a threshold{number} that was {rules.origin(rows)}"
