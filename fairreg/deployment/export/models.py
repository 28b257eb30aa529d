"""Traces a whole model, from its innermost classifier out to its decisions."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from fairreg.data.targets import Target, Threshold
from fairreg.deployment import models
from fairreg.deployment.adapter import SiteAdapter
from fairreg.deployment.export import repairs
from fairreg.deployment.export.graph import Graph
from fairreg.deployment.export.networks import trace_debiaser
from fairreg.deployment.export.tables import AttributeInput, TableInput
from fairreg.deployment.export.tracing import tracing
from fairreg.errors import ExportError
from fairreg.methods import adapters
from fairreg.methods.debiaser import Debiaser
from fairreg.methods.on_features import OnFeatures
from fairreg.methods.repair_classifier import RepairClassifier
from fairreg.repair.base import Postprocessor
from fairreg.training.operating_point import thresholded_class

# A threshold is some row's score, and many rows may tie with it, as ratings and trees' scores do.
# Another runtime's rounding must not drop them all, so the file flags from this far below, in
# log-odds.
TIE_MARGIN = 1e-5
REFUSED = -1  # The decision for a row that `predict` would refuse.


@dataclass
class TracedModel:
    """A model's graph, the inputs that feed it, and how it decides."""

    graph: Graph = field(default_factory=Graph)
    source: Any = None  # The first argument of `predict_proba`.
    attributes: AttributeInput | None = None
    features: TableInput | None = None
    probabilities: Any = None
    target: Any = None
    positive: int | None = None
    threshold: Threshold = None

    def save(self, path: Path) -> None:
        with tracing():
            invalid = np.isnan(self.probabilities).sum(axis=1) > 0
            for rows in [*self.source.invalid, *(self.features.invalid if self.features else [])]:
                invalid = invalid | rows
            decisions = self._decisions()
            outputs: list[Any] = [
                np.where(invalid[:, None], np.nan, self.probabilities),
                np.where(invalid[:, None] if self.target.findings else invalid, REFUSED, decisions),
            ]
        classes = self.target.classes.tolist()
        thresholded = self.threshold is not None and not self.target.findings
        metadata = {
            "classes": classes,
            "target": self.target.kind,
            "threshold": np.asarray(self.threshold).tolist(),
            "positive_class": classes[self.positive] if thresholded else None,
        }
        self.graph.save(path, [(each.value, each.example) for each in outputs], metadata)

    def _decisions(self) -> Any:
        lowered = self.threshold
        if lowered is not None:
            lowered = lowered - TIE_MARGIN * lowered * (1 - lowered)
        return self.target.decide(self.probabilities, self.positive, lowered)


def trace(model: Any) -> TracedModel:
    """Raise `ExportError` with the reason if some part of the model cannot be traced."""
    traced = TracedModel()
    for part in [model] if isinstance(model, Postprocessor) else models.with_repairs(model):
        _check_inherited(part)
    if isinstance(model, Postprocessor):
        with tracing():
            traced.source = repairs.ScoreInput(traced.graph, model)
            if model.needs_ == "features":
                traced.features = repairs.feature_input(traced.graph, model)
        _add_repair(traced, model, traced.source.parts, traced.features)
        return traced
    # A search only hands on to the model that it chose.
    inner, *wrappers = (m for m in [*models.layers(model)][::-1] if not _is_search(m))
    if not isinstance(inner, Debiaser):
        raise ExportError(_obstacle(inner))
    traced.source, traced.probabilities, features = trace_debiaser(
        traced.graph, inner, with_features=bool(wrappers)
    )
    traced.target, traced.threshold = inner.task_.target, inner.threshold_
    if inner.threshold_ is not None:
        traced.positive = thresholded_class(traced.target, inner.pos_label)
    for wrapper in wrappers:
        if isinstance(wrapper, SiteAdapter):
            with tracing():
                traced.probabilities = wrapper._correct(traced.probabilities, features)
            traced.positive, traced.threshold = wrapper._state.positive, wrapper.threshold_
        elif isinstance(wrapper, RepairClassifier) and wrapper.base_.matrix is None:
            with tracing():
                scores = traced.probabilities[:, _order(traced.target, wrapper.classes_)]
                parts = wrapper.repair_.fitted_.columns.split(scores)
            _add_repair(traced, wrapper.repair_, parts, features)
        else:
            raise ExportError(
                f"its {type(wrapper).__name__} computes features of its own, outside the model "
                "that it wraps. Wrap a Debiaser, such as a search's best_estimator_."
            )
    return traced


def _add_repair(traced: TracedModel, repair: Postprocessor, parts: Any, features: Any) -> None:
    if repair.needs_ == "attributes":
        if traced.attributes is not None:
            raise ExportError("it holds two repairs by the attributes. Keep one.")
        traced.attributes = repairs.attribute_input(traced.graph, repair, traced.source)
    given = traced.attributes if repair.needs_ == "attributes" else features
    traced.probabilities = repairs.trace_repair(repair, parts, given)
    columns = repair.fitted_.columns
    traced.target, traced.positive = columns.target, columns.positive
    traced.threshold = repair.threshold_


def _check_inherited(part: Any) -> None:
    """A subclass's own rule may apply only to rare rows, which no made-up one would show."""
    for base in (Debiaser, RepairClassifier, SiteAdapter, Postprocessor):
        for name in ("predict_proba", "predict", "decide") if isinstance(part, base) else ():
            if getattr(type(part), name) is not getattr(base, name):
                raise ExportError(
                    f"{type(part).__name__} has its own {name}, in Python. Move that work into "
                    "the module that build returns, or into a post-processor's adjust."
                )


def _order(target: Target, classes: Any) -> list[int]:
    """A repair of a frozen model may list the findings in another order."""
    own, wanted = target.classes.tolist(), classes.tolist()
    return [own.index(label) for label in wanted]


def _is_search(model: Any) -> bool:
    return hasattr(model, "best_estimator_") and hasattr(model, "to_record")


def _obstacle(model: Any) -> str:
    """Why a classifier that is no `Debiaser` cannot be exported."""
    if not adapters.gives_scores(model):
        return (
            "it gives no probabilities, only decisions, which a randomised method draws anew at "
            "each call. The method 'repair' is deterministic."
        )
    name = type(model.estimator_ if isinstance(model, OnFeatures) else model).__name__
    return (
        f"its scores come from {name}, which runs in Python. Fit one of fairreg's own methods, "
        "such as 'fair-probe', 'reweight' or 'boosting', or export a ScoreRepair of its scores."
    )
