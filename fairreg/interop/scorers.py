"""scikit-learn scorers for any registered metric."""

import inspect
import traceback
from collections.abc import Sequence
from itertools import islice
from typing import Any, NoReturn, Self

import numpy as np
import pandas as pd
import sklearn
import sklearn.metrics

from fairreg.data.containers import check_aligned
from fairreg.data.findings import holds_findings
from fairreg.errors import InputError, unknown_name
from fairreg.interop.fold_metric import FoldMetric
from fairreg.methods import adapters
from fairreg.metrics.metric import Metric, get_metric, metric_name


def make_scorer(
    metric: str | Metric,
    *,
    prot_attr: str | Sequence[str] | None = None,
    joint: bool = False,
    **options: Any,
) -> Any:
    """Make a scorer for ``cross_validate`` or ``GridSearchCV``. Gaps are negated.

    It is the metric's mean over the attributes. Of several findings, a gap is that of the worst
    one, and any other metric their mean. A model that treats everyone alike scores -2, below any
    other. A fold that cannot be scored stops the search, whatever its ``error_score``.

    Parameters
    ----------
    metric : str or Metric
        A name from `list_metrics`, or a record.
    prot_attr : str or list of str, optional
        The attributes, as levels of ``y``'s pandas index or as columns of ``X``. Without it, the
        scorer gets ``sensitive_features`` through metadata routing.
    joint : bool
        Compare all the intersections, however small. By default each attribute is taken alone,
        without the groups whose figures in a fold would be mostly noise.
    **options
        For the metric, such as ``pos_label``, which by default is the estimator's.

    Notes
    -----
    Unless `joint` is set, a group with fewer than 10 rows in a fold is left out with a warning, if
    two groups remain. For error rates and AUCs of two classes, so is one with fewer than 5 rows of
    either. That is stricter than an audit, since a scorer has no test against noise, and one small
    group would give every model the same large gap.

    With routing, it also passes the attributes to a model that needs them to predict. Pass them as
    a DataFrame or an array, since scikit-learn does not slice a dict into folds. With unknown
    labels of findings, give a splitter such as ``GroupKFold()`` as ``cv``, and not a number.

    For one of AIF360's metrics, each group takes its turn as the privileged one, and the most
    unequal result counts, without its sign. A group that lacks a class which the metric needs is
    left out, with a warning.
    """
    names = [prot_attr] if isinstance(prot_attr, str) else prot_attr
    return _Scorer(FoldMetric(get_metric(metric), metric_name(metric), joint), names, options)


class _Scorer:
    """Asks the model itself, since scikit-learn's scorers give ``predict`` no attributes.

    One of those is kept for all else: the requests for metadata, and the name.
    """

    def __init__(
        self, measure: FoldMetric, names: Sequence[str] | None, options: dict[str, Any]
    ) -> None:
        self.measure, self.names, self.options = measure, names, options
        self.plain = sklearn.metrics.make_scorer(
            measure,
            response_method="predict_proba" if measure.metric.takes == "scores" else "predict",
            greater_is_better=measure.metric.greater_is_better,
            **options,
        )
        # The request outlives the context, so the scorer works whenever routing is switched on.
        with sklearn.config_context(enable_metadata_routing=True):
            self.set_score_request()

    def __call__(self, estimator: Any, X: Any, y_true: Any, **metadata: Any) -> Any:
        try:
            return self._score(estimator, X, y_true, self.options | metadata)
        except Exception as error:
            if _caller_hides_errors():
                return _Failure(error)
            raise

    def _score(self, estimator: Any, X: Any, y_true: Any, options: dict[str, Any]) -> float:
        for_model = options.get(adapters.ATTRIBUTES)
        if self.names is not None:
            options[adapters.ATTRIBUTES] = _named_attributes(self.names, X, y_true)
            for_model = options[adapters.ATTRIBUTES] if for_model is None else for_model
        check_aligned(X=X, y=y_true, **options)
        self.measure.check_attributes(options.get(adapters.ATTRIBUTES))
        findings, classes = holds_findings(y_true), getattr(estimator, "classes_", None)
        classes = classes if isinstance(classes, np.ndarray) else None  # A forest lists several.
        predicted: Any
        if self.measure.metric.takes == "scores":
            predicted = adapters.probabilities(estimator, X, for_model, findings=findings)
        else:
            predicted = adapters.call(estimator, "predict", X, sensitive_features=for_model)
        if findings:
            predicted = pd.DataFrame(np.asarray(predicted), columns=classes)
        elif classes is not None and len(classes) == 2:
            options.setdefault("pos_label", _own_pos_label(estimator))
        return self.measure.sign * self.measure(y_true, predicted, classes=classes, **options)

    def set_score_request(self, **requests: Any) -> Self:
        """Change what it asks for: by default the attributes, and weights if it takes them."""
        own = {adapters.ATTRIBUTES: True, "sample_weight": self._accept_sample_weight()}
        wanted = {name: wish for name, wish in own.items() if name not in self.options}
        self.plain.set_score_request(**wanted | requests)
        return self

    def _accept_sample_weight(self) -> bool:
        # scikit-learn asks this of a scorer when routing is off.
        return self.measure.takes("sample_weight")

    def __getattr__(self, name: str) -> Any:
        # While it is being unpickled, there is no scorer yet.
        return getattr(self.__dict__.get("plain"), name)

    def __repr__(self) -> str:
        return repr(self.plain)


class _Failure:
    """Stands in for a score, and raises the error as soon as it is looked at.

    scikit-learn turns a scorer's error into NaN, and a search then picks its first candidate.
    """

    def __init__(self, error: Exception) -> None:
        self.error = error

    @property
    def item(self) -> NoReturn:
        raise self.error

    def __repr__(self) -> str:
        return repr(self.error)


def _caller_hides_errors() -> bool:
    """Whether scikit-learn called the scorer, alone or among several, with an ``error_score``."""
    return any(
        frame.f_globals["__name__"].startswith("sklearn.")
        and frame.f_locals.get("error_score", "raise") != "raise"
        for frame, _ in islice(traceback.walk_stack(inspect.currentframe()), 4)
    )


def _own_pos_label(estimator: Any) -> Any:
    """The positive class that the estimator, or a step of it, was told."""
    params = estimator.get_params() if hasattr(estimator, "get_params") else {}
    told = (value for name, value in params.items() if name.rpartition("__")[2] == "pos_label")
    return next((value for value in told if value is not None), None)


def _named_attributes(names: Sequence[str], X: Any, y_true: Any) -> pd.DataFrame:
    tables = [X] if isinstance(X, pd.DataFrame) else []
    if isinstance(y_true, pd.Series | pd.DataFrame):
        tables.append(y_true.index.to_frame(index=False))
    if not tables:
        raise InputError(
            f"prot_attr={list(names)} names levels of y's index or columns of X, so pass y as a "
            "Series or X as a DataFrame."
        )
    columns = {name: column.array for table in tables for name, column in table.items()}
    for name in names:
        if name not in columns:
            raise unknown_name("level of y's index or column of X", name, list(map(str, columns)))
    return pd.DataFrame({name: columns[name] for name in names})
