"""Runs one trial, in the same way for every method."""

import contextlib
import os
import re
import sys
import time
import traceback
import warnings
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from sklearn.base import clone
from threadpoolctl import threadpool_limits

from fairreg.benchmark import local_labels
from fairreg.benchmark.entries import Entry, last_step, only_cuts_scores
from fairreg.benchmark.trials import Outcome, Outputs, StudyData, Trial
from fairreg.data.images import UnreadableImageError
from fairreg.data.rows import Rows
from fairreg.errors import FairregError, FairregWarning, TrainingError
from fairreg.methods import adapters
from fairreg.methods.on_features import OnFeatures, as_method
from fairreg.metrics.probes import probe_attributes
from fairreg.nn.runtime import INT8
from fairreg.training.feeds import FRESH
from fairreg.training.risks import needs_unseen_rows


def run_trial(data: StudyData, trial: Trial, device: str | None = None) -> Outcome:
    """Fit and predict. An exception becomes the outcome, so that the other trials go on."""
    started, method, split = time.perf_counter(), trial.method, trial.split
    with warnings.catch_warnings(record=True) as caught, _threads_for(data, method):
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", FairregWarning)
        try:
            fitted = _fit(data, trial, device)
            cohorts = data.cohorts(split)
            held = [*map(data.rows.take, (split.validation, split.test)), *cohorts.values()]
            scores = [_scores(fitted, method, rows, data) for rows in held]
            if method.decides_itself:
                threshold = getattr(fitted, "threshold_", None)
                decisions = [_own_decisions(fitted, method, rows, data) for rows in held]
                validation, test, *outside = map(Outputs, scores, decisions)
            else:
                threshold = data.choose_threshold(method, split.validation, scores[0])
                validation, test, *outside = (data.decided(each, threshold) for each in scores)
            encoding = _encoding(fitted, held[0]) if data.probes else None
            adapted = {}
            if data.local_labels and (threshold is not None or not method.decides_itself):
                for (name, rows), own in zip(cohorts.items(), scores[2:], strict=True):
                    adapted[name] = local_labels.adapt(data, trial, fitted, threshold, rows, own)
        except Exception as error:
            return Outcome(error=_without_paths([_describe(error)], data)[0])
    return Outcome(
        validation,
        test,
        threshold=None if threshold is None else np.asarray(threshold).tolist(),
        seconds=time.perf_counter() - started,
        peak_mib=_peak_mib(),
        warnings=_without_paths({str(warning.message) for warning in caught}, data),
        outside=dict(zip(cohorts, outside, strict=True)),
        encoding=encoding,
        adapted={name: outputs for name, outputs in adapted.items() if outputs},
    )


def configured(data: StudyData, method: Entry, params: Mapping[str, Any], seed: int) -> Any:
    """A fresh estimator with the trial's settings, and the study's encoder, rule and seed."""
    estimator = as_method(adapters.seed_all(clone(method.estimator).set_params(**params), seed))
    if method.own_encoder is None:
        estimator.set_params(encoder=data.encoder)
    if data.positive is not None:
        adapters.offer(estimator, pos_label=data.pos_label)
        if not method.has_own_threshold:
            adapters.offer(estimator, threshold=data.threshold)
    return estimator


def without_threshold(estimator: Any) -> None:
    """Spare a `configured` estimator the rows that it would hold out for an unused threshold."""
    final = last_step(estimator.estimator if isinstance(estimator, OnFeatures) else estimator)
    if only_cuts_scores(final):
        final.set_params(threshold=None)


def fit_on(estimator: Any, method: Entry, rows: Rows, validation: Rows | None = None) -> Any:
    """Fit a `configured` estimator, with all that it takes of these rows."""
    held = validation and (validation.inputs, validation.labels, _attributes(validation, method))
    attributes = _attributes(rows, method)
    return adapters.fit(
        estimator, rows.inputs, rows, sensitive_features=attributes, validation=held
    )


def _attributes(rows: Rows, method: Entry) -> Any:
    # As a table again, so that a value which occurs only among test rows leaves no trace.
    assert rows.attributes is not None
    return rows.attributes.to_frame()[list(method.attributes or rows.attributes.names)]


def _fit(data: StudyData, trial: Trial, device: str | None) -> Any:
    estimator = configured(data, trial.method, trial.params, trial.split.seed)
    for layer in adapters.layers_of(estimator):
        adapters.offer(layer, verbose=False)
        if device is not None and getattr(layer, "device", None) == "auto":
            layer.set_params(device="cpu" if getattr(layer, "precision", None) == INT8 else device)
    train, validation = map(data.rows.take, (trial.split.train, trial.split.validation))
    selects = False
    if "selection" in estimator.get_params(deep=False):
        estimator.set_params(selection=estimator.selection or data.epoch_selection)
        selects = estimator.selection is not None
    if not selects and not trial.method.decides_itself:
        without_threshold(estimator)  # It is chosen on the validation rows later.
    # A search has no test rows, and judges a fit on the validation rows themselves.
    corrects = len(trial.split.test) and needs_unseen_rows(estimator, train)
    return fit_on(estimator, trial.method, train, validation if selects or corrects else None)


def _describe(error: Exception) -> str:
    if isinstance(error, UnreadableImageError):  # The lines after its summary name the files.
        return str(error).partition("\n")[0]
    if isinstance(error, FairregError):
        return str(error)
    return traceback.format_exception_only(error)[-1].strip()


def _without_paths(messages: Collection[str], data: StudyData) -> list[str]:
    """The distinct messages, fit for a report. A file's path often holds its patient's name."""
    if not messages:
        return []
    listed = [rows.inputs.rows for rows in (data.rows, *data.external.values())]
    files = (row for rows in listed if isinstance(rows, list) for row in rows)
    paths = {str(file) for file in files if isinstance(file, str | os.PathLike)}
    text = "\0".join(messages)
    if named := sorted((path for path in paths if path in text), key=len, reverse=True):
        text = re.sub(rf"(?<!\w)({'|'.join(map(re.escape, named))})(?!\w)", "(a file)", text)
    return sorted(set(text.split("\0")))


def _scores(fitted: Any, method: Entry, rows: Rows, data: StudyData) -> Any:
    """Probabilities in the order of `data.target`, or None of a method that only decides."""
    if not adapters.gives_scores(fitted):
        return None
    if not len(rows):
        return np.zeros((0, data.target.n_outputs))
    attributes = _attributes(rows, method)
    scores = adapters.class_probabilities(fitted, rows.inputs, attributes, data.target)
    if not np.isfinite(scores).all():
        raise TrainingError("Its scores are NaN or infinite.")
    return scores


def _own_decisions(fitted: Any, method: Entry, rows: Rows, data: StudyData) -> Any:
    if not len(rows):
        return rows.y
    decided = adapters.call(
        fitted, "predict", rows.inputs, sensitive_features=_attributes(rows, method)
    )
    return data.target.encode(decided, "predict's result")


def _encoding(fitted: Any, rows: Rows) -> list[float] | None:
    """How well a probe reads each attribute from the features, if the model has its own."""
    if not hasattr(getattr(fitted, "model_", None), "embed"):
        return None
    features = fitted.embed(rows.inputs)
    with warnings.catch_warnings(action="ignore"):
        aucs = probe_attributes(
            features, sensitive_features=rows.attributes, patients=rows.patients
        )
    return aucs.tolist()


@contextlib.contextmanager
def _threads_for(data: StudyData, method: Entry) -> Iterator[None]:
    """Small networks get one thread: as fast, and the same rounding in serial and parallel."""
    before, heavy = torch.get_num_threads(), _runs_a_large_network(data, method)
    try:
        with threadpool_limits(None if heavy else 1):
            torch.set_num_threads(before if heavy else 1)
            yield
    finally:
        torch.set_num_threads(before)


def _runs_a_large_network(data: StudyData, method: Entry) -> bool:
    if method.needs.features or data.rows.inputs.is_table:
        return False
    return bool(
        method.reads_pixels
        or adapters.setting(method.estimator, "views", None) == FRESH
        or data.encoder.fingerprint is None
        or data.encoder.as_vision_language()
    )


def _peak_mib() -> float | None:
    """The most memory that this process has held so far."""
    if sys.platform == "win32":
        return None
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (2**20 if sys.platform == "darwin" else 2**10)
