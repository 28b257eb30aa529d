"""Whose threshold decides in a trial: the study's, or the one that the method was given."""

import inspect
from collections.abc import Sequence
from typing import Any

from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV, TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline

from fairreg.benchmark.entries import Method
from fairreg.benchmark.trials import StudyData
from fairreg.data.thresholds import AUTO, ThresholdRules
from fairreg.errors import InputError
from fairreg.methods import protocol
from fairreg.methods.debiaser import Debiaser
from fairreg.report.statements.studies import DecisionRule, Thresholds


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


def rules_of(method: Method, data: StudyData) -> ThresholdRules | None:
    """The rules of a method that does not decide itself. None takes the most probable class."""
    threshold = method.estimator.threshold if has_own_threshold(method) else data.threshold
    if threshold is None or (data.positive is None and not has_own_threshold(method)):
        return None
    if data.positive is None:
        raise InputError(
            f"The threshold of {method.label} applies to two classes, and y has more. Leave it "
            "out, or name the positive class."
        )
    return ThresholdRules.parse(threshold, data.target)


def check_positive(method: Method, data: StudyData) -> None:
    """Refuse a method whose decisions are for a class that the study does not take as positive."""
    if data.target.findings or (data.pos_label is not None and not has_own_threshold(method)):
        return
    for layer in protocol.layers_of(method.estimator):
        label = getattr(layer, "pos_label", None)
        if label is not None and data.pos_label not in (label, str(label)):
            raise InputError(
                f"The threshold of {method.label} is for the class {label!r}, which is not the "
                "positive class here. Give the method and the study the same pos_label."
            )


def thresholds(methods: Sequence[Method], data: StudyData) -> Thresholds:
    """Where each method's threshold came from."""
    return Thresholds({method.label: _decision_rule(method, data) for method in methods})


def _sets_its_threshold(estimator: Any) -> bool:
    """Whether it applies a rule to held-out scores of its own, as a repair does."""
    return protocol.encodes_inputs(estimator) and "threshold" in estimator.get_params(deep=False)


def _decision_rule(method: Method, data: StudyData) -> DecisionRule | None:
    if not decides_itself(method):
        return DecisionRule(rules_of(method, data), "validation")
    if protocol.decides_itself(method.estimator) or has_own_threshold(method):
        return None
    return DecisionRule(rules_of(method, data), "own")
