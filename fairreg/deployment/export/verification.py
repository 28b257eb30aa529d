"""Runs an exported file in onnxruntime, and compares it with the model."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch

from fairreg.data.groups import Codes, Flags, Floats
from fairreg.deployment import models
from fairreg.deployment.export.models import TracedModel
from fairreg.deployment.export.repairs import ScoreInput
from fairreg.deployment.export.tables import Feed, TableInput
from fairreg.errors import ExportError
from fairreg.methods.debiaser import Debiaser
from fairreg.nn.settings import switched
from fairreg.repair.base import Postprocessor

TOLERANCE, TOLERANCE_ON_IMAGES = 1e-4, 1e-2
# Made-up rows may all score near 0 or 1, where a fault shows only in the ratio.
LARGEST_RATIO, LEAST_PROBABILITY = 1.5, 1e-6
MADE_UP_ROWS, IMAGES_IN_BATCH, ROWS_IN_BATCH = 256, 8, 255


@dataclass
class Verifier:
    """Holds the file at `path` to the `model`, which was `traced` into it."""

    model: Any
    traced: TracedModel
    path: Path

    def __post_init__(self) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.log_severity_level = 4  # Its errors are raised as well.
        with _in_onnxruntime():
            self.session = onnxruntime.InferenceSession(
                self.path, options, ["CPUExecutionProvider"]
            )
        self.rng = np.random.default_rng(0)
        # How far the model's own precision moves each image, and whether past the threshold.
        self.moved: list[float] = []
        self.crossed: list[bool] = []
        self.on_images = not isinstance(self.traced.source, TableInput | ScoreInput)
        self.tolerance = TOLERANCE_ON_IMAGES if self.on_images else TOLERANCE

    def check_made_up(self) -> None:
        self._check(self.traced.source.made_up(MADE_UP_ROWS, self.rng), "made-up rows")

    def check_given(self, X: Any) -> None:
        # The file has passed on made-up rows, so the likely cause is in these rows' numbers.
        rounded = (
            " It takes numbers in float32, which may be too coarse for these. To accept that, "
            "round them to float32 first, or leave out the check."
        )
        self._check(X, "the rows of check=", "" if self.on_images else rounded)

    def _check(self, X: Any, rows: str, advice: str = "") -> None:
        """Raise `ExportError` if the file disagrees with the model in float32 on these `rows`."""
        X, feeds = self.traced.source.read(X)
        arguments, more = self._further_inputs(X)
        with _in_float32(self.model):
            expected = self.model.predict_proba(X, **arguments)
            decided = self.traced.target.encode(self.model.predict(X, **arguments), "predict")
        probabilities, decisions = self._run(feeds, more)
        if problem := self._difference(expected, probabilities):
            raise ExportError(f"the file disagrees with it on {rows}: {problem}.{advice}")
        wrong = _differ(decisions, decided)
        if n_wrong := (~self._at_edge(expected[wrong], decisions[wrong])).sum():
            raise ExportError(
                f"the file disagrees with it on {rows}: {n_wrong} of {len(wrong)} get another "
                "decision than its predict gives."
            )
        if self.on_images:  # Only they run at a lower precision.
            own = self.model.predict_proba(X, **arguments)
            self.moved += np.abs(own - expected).max(axis=1).tolist()
            self.crossed += _differ(self._decide(own), self._decide(expected)).tolist()

    def remarks(self) -> Iterator[str]:
        """What the user should know of a file that has passed."""
        yield from self.traced.graph.remarks
        # A few images seldom show the largest difference, so any clear one is reported.
        if max(self.moved, default=0) > TOLERANCE:
            yield (
                "The file computes in float32, and on this machine the model uses a lower "
                f"precision. On the {len(self.moved)} images that were checked, that moves a "
                f"probability by up to {max(self.moved):.2g} and changes {sum(self.crossed)} of "
                "the decisions. Other images may differ more. With precision='float32' (--set "
                "precision=float32 in the fit), the two agree."
            )

    def _further_inputs(self, X: Any) -> tuple[dict[str, Any], Feed]:
        """Made-up attributes or features for these rows, as the model and the file take them."""
        if attributes := self.traced.attributes:
            given, feed = attributes.made_up(X, len(X), self.rng)
            return {"sensitive_features": given}, feed
        if features := self.traced.features:
            table, (feed,) = features.read(features.made_up(len(X), self.rng))
            return {"features": table}, feed
        unread = isinstance(self.model, Postprocessor) and self.model.needs_ == "features"
        feed = {"features": np.zeros((len(X), 1), np.float32)} if unread else {}
        return feed, feed

    def _run(self, feeds: Iterable[Feed], more: Feed) -> tuple[Floats, Codes]:
        results, done = [], 0
        for feed in _stacked(feeds) if self.on_images else _divided(feeds):
            n_rows = len(next(iter(feed.values())))
            feed |= {name: column[done : done + n_rows] for name, column in more.items()}
            done += n_rows
            with _in_onnxruntime():
                results.append(self.session.run(None, feed))
        probabilities, decisions = map(np.concatenate, zip(*results, strict=True))
        return probabilities, decisions

    def _difference(self, expected: Floats, probabilities: Floats) -> str | None:
        if expected.shape != probabilities.shape:
            return f"its probabilities have the shape {probabilities.shape}, not {expected.shape}"
        if not (largest := np.abs(probabilities - expected).max()) <= self.tolerance:
            return f"a probability is off by {largest:.2g}, and {self.tolerance:g} is allowed"
        ratios = (probabilities + LEAST_PROBABILITY) / (expected + LEAST_PROBABILITY)
        if (largest := np.maximum(ratios, 1 / ratios).max()) > LARGEST_RATIO:
            return f"a small probability is off by a factor of {largest:.2g}"
        return None

    def _at_edge(self, expected: Floats, decisions: Codes) -> Flags:
        """Which rows would get the file's decisions, had their probabilities moved a little."""
        towards = 2 * self.traced.target.certain(decisions) - 1
        same_if_moved = ~_differ(self._decide(expected + self.tolerance * towards), decisions)
        # If they need no move, the file has another rule than the model.
        return same_if_moved & _differ(self._decide(expected), decisions)

    def _decide(self, probabilities: Floats) -> Codes:
        traced = self.traced
        return np.asarray(traced.target.decide(probabilities, traced.positive, traced.threshold))


def _differ(decisions: Codes, others: Codes) -> Flags:
    """Which rows are decided otherwise, for any finding."""
    return np.asarray((decisions != others).any(axis=tuple(range(1, decisions.ndim))))


def _divided(feeds: Iterable[Feed]) -> Iterator[Feed]:
    """A table in batches. The made-up rows leave one over, so a single row is tried too."""
    for feed in feeds:
        for start in range(0, len(next(iter(feed.values()))), ROWS_IN_BATCH):
            yield {name: column[start : start + ROWS_IN_BATCH] for name, column in feed.items()}


def _stacked(feeds: Iterable[Feed]) -> Iterator[Feed]:
    """Successive images of one size, in batches."""
    for _, alike in groupby((feed["image"] for feed in feeds), np.shape):
        while batch := list(islice(alike, IMAGES_IN_BATCH)):
            yield {"image": np.concatenate(batch)}


@contextlib.contextmanager
def _in_onnxruntime() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Its errors have no common base.
        raise ExportError(f"onnxruntime cannot run the file ({str(error)[:300]}).") from error


@contextlib.contextmanager
def _in_float32(model: Any) -> Iterator[None]:
    """Predict as the file does: on the CPU, and in float32."""
    inner = model if isinstance(model, Postprocessor) else models.innermost(model)
    with contextlib.ExitStack() as settings:
        if isinstance(inner, Debiaser):
            settings.enter_context(switched(inner, "device", "cpu"))
            settings.enter_context(switched(inner, "precision", "float32"))
        yield
