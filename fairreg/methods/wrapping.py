"""The classifier inside a post-processing method: fitted, cross-fitted and asked."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from fairreg.data import splits
from fairreg.data.groups import Codes, Floats, encode_attributes
from fairreg.data.inputs import Inputs, as_inputs
from fairreg.data.items import as_items
from fairreg.data.rows import Rows
from fairreg.data.scores import read_finding_scores
from fairreg.encoders.wrapped import ModuleEncoder
from fairreg.errors import InputError, preview
from fairreg.methods import protocol
from fairreg.methods.for_findings import ForFindings
from fairreg.methods.on_features import FeatureMatrix, as_method
from fairreg.methods.own_threshold import own_threshold
from fairreg.needs import MULTI_LABEL
from fairreg.training.fitting import draw_seed


@dataclass
class Inner:
    """A wrapper's fitted ``estimator``, and the features that go with its scores.

    A frozen estimator gets X as the user gave it, and so does a `Pipeline` on a table, since they
    bring their own preprocessing. Any other classifier gets it encoded.
    """

    estimator: Any
    matrix: FeatureMatrix | None = None
    frozen: bool = False
    seed: int = 0
    findings: bool = False

    @classmethod
    def fit(cls, wrapper: Any, rows: Rows, X: Any, *, with_features: bool) -> Self:
        """`wrapper` has an estimator, encoder, device, verbose and random_state as parameters."""
        given, seed = protocol.wrapped(wrapper), draw_seed(wrapper.random_state)
        frozen = isinstance(given, FrozenEstimator)
        estimator = given.estimator if frozen else _configured(given, wrapper, rows, seed)
        if not frozen:
            protocol.check_target(estimator, rows.target)
        if not protocol.gives_scores(estimator):
            raise InputError(f"{type(given).__name__} gives decisions only, and scores are needed.")
        matrix = None
        if with_features and not hasattr(estimator, "input_features"):
            matrix = FeatureMatrix.fit(wrapper.encoder, rows.inputs, wrapper.device)[0]
        findings = rows.target.findings
        if not frozen:
            if findings and not protocol.encodes_inputs(estimator):
                estimator = ForFindings(estimator)
            return cls(
                _fit(estimator, rows, X, np.arange(len(rows))), matrix, frozen, seed, findings
            )
        check_is_fitted(estimator)
        if not findings and set(estimator.classes_.tolist()) != set(rows.classes.tolist()):
            raise InputError(
                f"The frozen estimator has the classes {preview(estimator.classes_)}, and y has "
                f"{preview(rows.classes)}."
            )
        return cls(estimator, matrix, frozen, seed, findings)

    @staticmethod
    def tags(wrapper: Any, tags: Any) -> Any:
        """Fill in scikit-learn's tags of a wrapper with what it takes, given its estimator."""
        given = protocol.wrapped(wrapper)
        as_it_comes = isinstance(given, FrozenEstimator) or _holds_pipeline(given)
        for name in ("allow_nan", "sparse"):
            taken = getattr(get_tags(given).input_tags, name) if as_it_comes else True
            setattr(tags.input_tags, name, taken)
        tags.classifier_tags.multi_label = MULTI_LABEL in protocol.needs_of(wrapper).targets
        return tags

    def scores(self, X: Any, sensitive_features: Any) -> pd.DataFrame:
        """The probabilities, in a column named after each class."""
        estimator, attributes = self.estimator, None
        if sensitive_features is not None and protocol.needs_of(estimator).attributes_at_predict:
            attributes = sensitive_features
            if not self.frozen:  # In the form that it was fitted with.
                attributes = encode_attributes(
                    attributes, len(as_inputs(X, keep_items=True))
                ).to_frame()
        if not protocol.encodes_inputs(estimator) and (isinstance(X, Inputs) or not self.frozen):
            X = as_inputs(X).rows
        found = protocol.probabilities(estimator, X, attributes, findings=self.findings)
        if self.findings and not isinstance(estimator.classes_, np.ndarray):
            return pd.DataFrame(found)  # A forest lists each finding's classes, and has no names.
        return pd.DataFrame(found, columns=pd.Index(estimator.classes_.tolist(), dtype=object))

    def held_out_scores(self, rows: Rows, X: Any, n_folds: int) -> Floats:
        """Each row's scores from a copy that was fitted without its patient, in `rows.classes`."""
        assert rows.attributes is not None
        classes, attributes = rows.classes.tolist(), rows.attributes.to_frame()
        if self.frozen:
            found = self.scores(X, attributes)
            if self.findings:
                return read_finding_scores(found, rows.classes, len(rows))
            return np.asarray(found[classes], dtype=float)
        scores, inputs = (
            np.zeros((len(rows), len(classes))),
            as_inputs(X, keep_items=not rows.inputs.is_table),
        )
        for kept, held in splits.folds(rows.strata(), rows.patients, n_folds, self.seed):
            copy = Inner(_fit(clone(self.estimator), rows, inputs, kept), findings=self.findings)
            found = copy.scores(inputs.take(held), attributes.iloc[held])
            # A class may be too rare to occur among the kept rows.
            scores[held] = found.reindex(columns=pd.Index(classes, dtype=object), fill_value=0.0)
        return scores

    def threshold(self, wrapper: Any, rows: Rows) -> Any:
        """The threshold that the estimator was given or has learnt, if it has one."""
        # A clone has the settings without any earlier fit, and a frozen estimator is its own.
        models = [clone(protocol.wrapped(wrapper)), self.estimator]
        return own_threshold(models, rows.target, wrapper.pos_label)

    def features(self, X: Any) -> NDArray[Any]:
        """What the attributes can be estimated from."""
        found = self.matrix.transform(X) if self.matrix else self.estimator.input_features(X)
        return np.asarray(found)


def inputs_for(encoders: list[Any], X: Any) -> Any:
    """Keep a dataset's items as they are for a user's own network. Any other X passes."""
    own_network = any(isinstance(encoder, ModuleEncoder) for encoder in encoders)
    return as_inputs(X, keep_items=True) if own_network and as_items(X) else X


def _holds_pipeline(estimator: Any) -> bool:
    return any(isinstance(part, Pipeline) for part in [estimator, *estimator.get_params().values()])


def _configured(given: Any, wrapper: Any, rows: Rows, seed: int) -> Any:
    if isinstance(given, type) or not hasattr(given, "fit"):
        raise InputError(f"estimator is a registry name or a classifier instance, not {given!r}.")
    estimator = protocol.seed_all(clone(given), seed)
    if rows.inputs.kind == "table" and _holds_pipeline(estimator):
        return estimator
    estimator = as_method(estimator)
    for name in ("encoder", "device"):
        if getattr(estimator, name, None) == "auto":
            estimator.set_params(**{name: getattr(wrapper, name)})
    # Only its scores are used, so it need hold no rows out for a threshold.
    return protocol.offer(estimator, verbose=wrapper.verbose, threshold=None)


def _fit(estimator: Any, rows: Rows, X: Any, positions: Codes) -> Any:
    part = rows.take(positions)
    assert part.attributes is not None
    inputs = (
        part.inputs if protocol.encodes_inputs(estimator) else as_inputs(X).take(positions).rows
    )
    protocol.call(
        protocol.request_metadata(estimator), "fit", inputs, part.labels,
        sensitive_features=part.attributes.to_frame(), patients=part.patients, text=part.text,
        sample_weight=None if (part.weights == 1).all() else part.weights,
    )  # fmt: skip
    return estimator
