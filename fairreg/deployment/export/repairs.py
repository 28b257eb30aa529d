"""A `Postprocessor` in the graph, and the scores that one takes by itself."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import expit

from fairreg.data.disclosure import MIN_GROUP_SIZE
from fairreg.data.groups import JOINT, NOT_RECORDED
from fairreg.data.scores import ROUNDING
from fairreg.deployment.export.graph import Graph
from fairreg.deployment.export.tables import (
    AttributeInput,
    Feed,
    TableInput,
    encode_numbers,
    every_combination,
)
from fairreg.deployment.export.tracing import EXAMPLE_ROWS, Traced, tracing
from fairreg.errors import ExportError, preview
from fairreg.repair.base import Postprocessor
from fairreg.repair.fitted import FittedPart
from fairreg.repair.rows import ScoredRows
from fairreg.repair.scale import Scale


class ScoreInput:
    """``score``: the positive class's, or else a column for each class or finding."""

    def __init__(self, graph: Graph, repair: Postprocessor) -> None:
        self.fitted = fitted = repair.fitted_
        target, scale = fitted.columns.target, fitted.scale
        self.one_column = not target.findings and target.n_outputs == 2
        classes = target.classes.tolist()
        about = {"class": classes[fitted.columns.positive]} if self.one_column else {}
        # The range of the fit's scores is left out, since its ends are two patients' own.
        about["scale"] = "as in the fit" if scale.top is None else str(scale)
        shape = [] if self.one_column else [target.n_outputs]
        given = Traced.input(graph, "score", np.float32, shape, **about).astype(np.float64)
        self.parts = fitted.columns.split(given)
        given = given[:, None] if self.one_column else given
        low, high = (-1e300, 1e300) if scale.top is None else (-ROUNDING, scale.top + ROUNDING)
        self.invalid = [(~((given >= low) & (given <= high))).sum(axis=1) > 0]

    def made_up(self, n_rows: int, rng: np.random.Generator) -> Any:
        """Scores over the fit's range, with its ends and each threshold among them."""
        target, scale = self.fitted.columns.target, self.fitted.scale
        if target.shape[1] > 2:
            return rng.dirichlet(np.ones(target.n_outputs), n_rows)
        low, high = _range_of(scale)
        scores = low + (high - low) * expit(rng.normal(0, 2.5, (n_rows, target.shape[0])))
        scores[:2] = [[low], [high]]
        scores[2:20] = [part.scale.cut or low for part in self.fitted.parts.values()]
        return scores[:, 0] if self.one_column else scores

    def read(self, y_score: Any) -> tuple[Any, list[Feed]]:
        columns = self.fitted.columns
        scores, others = columns.read(y_score)
        scores = scores[:, 0] if self.one_column else columns.write(scores, others)
        return scores, [{"score": scores.astype(np.float32)}]


def attribute_input(graph: Graph, repair: Postprocessor, table: Any) -> AttributeInput:
    """A repair that changed nothing takes its attributes too, so that a server's code stays.

    A value that few patients have could point to one of them. It stays out of the file, unless the
    repair treats it otherwise than an unseen one.
    """
    costs = repair.costs_  # A tiny group's figures are all withheld there.
    tiny = costs.isna().all(axis=1).groupby(["attribute", "group"], sort=False).all()
    values: dict[str, list[str]] = {}
    treated_apart: set[tuple[str, str]] = set()
    for part in repair.fitted_.parts.values():
        for name, known in part.groups.values.items() if part.groups else ():
            values[name] = list(dict.fromkeys([*values.get(name, []), *known]))
        treated_apart.update(_treated_apart(repair, part) if tiny.any() else ())
    values = values or {name: [] for name, _ in tiny.index if name not in (JOINT, "overall")}
    exposed = [
        pair for pair in tiny.index[tiny] if pair in treated_apart and pair[1] != NOT_RECORDED
    ]
    if exposed:
        graph.remarks.append(
            f"The file names groups of fewer than {MIN_GROUP_SIZE} patients, since the repair "
            f"shifts them by their own rows: {preview(map(': '.join, exposed))}. If that could "
            "point to a patient, merge them with others and fit again."
        )
    named = {
        name: [v for v in known if not tiny.get((name, v), False) or (name, v) in treated_apart]
        for name, known in values.items()
    }
    return AttributeInput(graph, values, named, table)


def _treated_apart(repair: Postprocessor, part: FittedPart) -> Iterator[tuple[str, str]]:
    """The attributes' values that give some score another result than an unseen value does."""
    if part.groups is None:
        return
    every, (low, high) = every_combination(part.groups), _range_of(part.scale)
    adjusted = np.array([
        repair.adjust(part.state, ScoredRows(np.full(len(every.codes), score), part.scale, every))
        for score in np.linspace(low, high, 11)
    ]).reshape(-1, *(len(known) + 1 for known in every.values))  # fmt: skip
    for axis, (name, known) in enumerate(part.groups.values.items(), 1):
        unseen, *each = np.moveaxis(adjusted, axis, 0)
        pairs = zip(known, each, strict=True)
        yield from (
            (name, v) for v, own in pairs if not np.allclose(own, unseen, rtol=1e-9, atol=0)
        )


def _range_of(scale: Scale) -> tuple[float, float]:
    return (0, scale.top) if scale.top else scale.span or (-5, 5)


def feature_input(graph: Graph, repair: Postprocessor) -> TableInput | None:
    """A repair that changed nothing has kept nothing of its features, and takes any matrix."""
    coders = [part.features for part in repair.fitted_.parts.values() if part.features]
    if not coders:
        graph.input("features", np.float32, ["columns"], ignored=True)
        return None
    # A finding's rows may lack a category that another's have.
    columns = [
        same[0] | {"categories": sorted({v for each in same for v in each.get("categories", [])})}
        if any("categories" in each for each in same)
        else same[0]
        for same in zip(*(coder.columns for coder in coders), strict=True)
    ]
    return TableInput(graph, coders[0].names, columns, "features")


def trace_repair(repair: Postprocessor, split: tuple[Any, Any], given: Any) -> Any:
    """As its `predict_proba`, from `ScoreColumns.split`. `given` is what it adjusts by."""
    fitted, (scores, others) = repair.fitted_, split
    with tracing():
        if fitted.squashed:
            scores = fitted.scale.probabilities(scores).clip(0, 1)
        adjusted = [
            _trace_part(repair, part, scores[:, column], given)
            for column, part in enumerate(fitted.parts.values())
        ]
        return fitted.columns.write(np.column_stack(adjusted), others)


def _trace_part(repair: Postprocessor, part: FittedPart, scores: Any, given: Any) -> Any:
    scores = part.scale.lifted(scores)
    if part.state is None:
        return part.scale.probabilities(scores)
    # Without attributes all rows are alike, and look up the first example.
    attributes, features, example_of = None, None, (scores > np.inf).astype(np.int64)
    if part.groups:
        attributes = every_combination(part.groups)
        example_of = given.combination_of_rows(part.groups)
        scores = scores.with_rows(len(attributes.codes))
    elif part.features and isinstance(given, TableInput):
        features = given.encode(part.features.columns)
    elif part.features:
        features = encode_numbers(given, part.features.columns)
    try:
        with tracing(example_of):
            adjusted = repair.adjust(
                part.state, ScoredRows(scores, part.scale, attributes, features)
            )
    except Exception as error:  # A plugin's code may do anything with the scores.
        raise ExportError(
            f"{type(repair).__name__}.adjust cannot be traced ({error}). It may use the attributes "
            "in any way, but the scores and features only in NumPy's arithmetic and np.where."
        ) from error
    adjusted = adjusted if isinstance(adjusted, Traced) else example_of.look_up(np.array(adjusted))
    return adjusted.with_rows(EXAMPLE_ROWS).astype(np.float64)
