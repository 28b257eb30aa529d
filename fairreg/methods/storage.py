"""Turns a fitted method into a record and tensors, and back. Nothing is unpickled."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, Protocol, Self

import msgspec
import numpy as np
import pandas as pd
import safetensors.torch
import torch
from numpy.typing import NDArray
from sklearn.base import clone
from torch import Tensor, nn

from fairreg import __version__, registry
from fairreg._utils.files import atomic_path
from fairreg.data.targets import Threshold
from fairreg.encoders.base import Encoder, describe_encoder
from fairreg.encoders.probe import agree, full_precision, probe
from fairreg.encoders.records import encoder_from_record, encoder_to_record
from fairreg.errors import FairregWarning, InputError, ModelFileError
from fairreg.io import model_file
from fairreg.methods import adapters
from fairreg.methods.on_features import OnFeatures
from fairreg.nn.projection import Projection
from fairreg.nn.runtime import seeded
from fairreg.stats.shift import FeatureSummary
from fairreg.training.fitting import Fitted, Trainable
from fairreg.training.recipe import Recipe
from fairreg.training.task import Task

Record = dict[str, Any]
Tensors = dict[str, Tensor]

# These describe the machine that trained the model, not the model.
LOCAL_PARAMETERS = ("encoder", "device", "checkpoint")
ADAPTER = "site-adapter"  # The kind of a `SiteAdapter`, which is no method and is not registered.


class Saveable(Trainable, Protocol):
    """What a model file takes from a `Debiaser`, and gives back to it."""

    model_: nn.Module
    task_: Task
    recipe_: Recipe
    classes_: NDArray[Any]
    threshold_: Threshold
    threshold_origin_: str
    history_: pd.DataFrame
    feature_summary_: FeatureSummary | None

    def get_params(self, deep: bool) -> dict[str, Any]: ...

    def _adopt(self, fitted: Fitted, classes: NDArray[Any]) -> Self: ...


def save(
    method: Any,
    path: str | os.PathLike[str],
    *,
    embed_backbone: bool = False,
    search: Mapping[str, Any] | None = None,
    table: model_file.TableOptions | None = None,
) -> None:
    """Write a fitted method. `search` is the record of the `FairSearch` that chose it."""
    check_saveable(method)
    record, tensors = _describe_any(method, embed_backbone)
    metadata = model_file.seal(record | {"search": search}, _buffers(tensors), table)
    # Under torchrun every caller writes. Waiting for one writer would hang a script in which only
    # that process saves.
    with atomic_path(path) as temporary:
        temporary.write_bytes(safetensors.torch.save(tensors, metadata))


def _describe_any(method: Any, embed_backbone: bool) -> tuple[Record, Tensors]:
    """A `Debiaser`, inside any wrappers whose own state is plain data."""
    if not hasattr(method, "to_record"):
        return _describe(method, embed_backbone)
    inner, tensors = _describe_any(method.estimator_, embed_backbone)
    described_apart = (*LOCAL_PARAMETERS, "estimator", "postprocessor", "model")
    kept = {k: v for k, v in method.get_params(deep=False).items() if k not in described_apart}
    record = {"params": kept, "state": method.to_record(), "estimator": inner}
    if getattr(method, "stored_as", None) == ADAPTER:
        return {"kind": ADAPTER, "written_by": __version__} | record, tensors
    return model_file.identify("debiaser", method) | {"kind": "wrapper"} | record, tensors


def _describe(method: Saveable, embed_backbone: bool) -> tuple[Record, Tensors]:
    identity = model_file.identify("debiaser", method)
    task, params = method.task_, method.get_params(deep=False)
    # A fine-tuned network is all in the model's own tensors, unless a frozen tower is used too.
    referenced = task.source.fingerprint is not None and (
        task.frozen or (task.clip and (method.needs.prompts or method.needs.clip))
    )
    tensors = _prefixed("model.", method.model_.state_dict())
    if task.projection:
        tensors |= _prefixed("projection.", task.projection.state_dict())
    if referenced and embed_backbone:
        tensors |= _prefixed("backbone.", task.source.export_weights())
    outputs = _repeatable_probe(method.model_, task)
    record = {
        **identity,
        "kind": "debiaser",
        "params": {k: v for k, v in params.items() if k not in LOCAL_PARAMETERS},
        "encoder": encoder_to_record(
            task.source, method.encoder, referenced=referenced, probed=outputs is not None
        ),
        "probe": outputs,
        "task": task.to_dict(),
        "classes_dtype": method.classes_.dtype.str,
        "recipe": asdict(method.recipe_),
        "threshold": method.threshold_,
        "threshold_origin": method.threshold_origin_,
        "history": method.history_.to_dict("records"),
        "feature_summary": msgspec.to_builtins(method.feature_summary_),
    }
    return record, tensors


def check_saveable(method: Any) -> None:
    """Refuse a classifier, fitted or not, that is not made of plain data and tensors."""
    if not hasattr(method, "save"):
        raise InputError(
            "This method is no Debiaser, so it cannot be saved without pickle. Use it in compare, "
            "or from Python."
        )
    if hasattr(method, "to_record"):
        inner = getattr(method, "estimator_", None) or adapters.wrapped(method)
        if hasattr(inner, "estimator_") and hasattr(inner, "restore"):
            check_saveable(inner)
        elif not hasattr(inner, "build"):
            name = type(inner.estimator if isinstance(inner, OnFeatures) else inner).__name__
            raise InputError(
                f"Its estimator, {name}, is no Debiaser, so it cannot be saved without pickle. "
                "Use a registered method as the estimator, or save your model in its own way and "
                "repair its scores with ScoreRepair, which can be saved."
            )


def load(
    path: str | os.PathLike[str],
    metadata: Mapping[str, str],
    encoder: Encoder | str | None,
    adapter: type[Any],
) -> tuple[Any, Record | None]:
    """The inverse of `save`: the method and its `search`. `encoder` stands in for the file's.

    `adapter` is the class of the kind `ADAPTER`, which lies in a higher layer.
    """
    tensors = safetensors.torch.load_file(path)

    def restore(record: Record) -> Any:
        if record["kind"] == "debiaser":
            with seeded(0), full_precision():
                return _restore(record, tensors, encoder)
        made = adapter if record["kind"] == ADAPTER else model_file.find_class("debiaser", record)
        inner, params = restore(record["estimator"]), model_file.as_arguments(record["params"])
        if made is adapter:
            return made(inner, **params).restore(record["state"], inner)
        wrapper = made(**params, estimator=clone(inner), encoder=inner.encoder)
        return wrapper.restore(record["state"], inner)

    whole = model_file.unseal(metadata, _buffers(tensors))
    return restore(whole), whole["search"]


def _restore(record: Record, tensors: Tensors, given: Encoder | str | None) -> Saveable:
    needs = model_file.find_class("debiaser", record).needs
    encoder, argument = encoder_from_record(
        record["encoder"], _unprefixed("backbone.", tensors), given, record["task"]["kind"], needs
    )
    params = model_file.as_arguments(record["params"])
    method: Saveable = registry.create(record["method"], **params, encoder=argument)
    projection = _unprefixed("projection.", tensors)
    task = Task(
        **record["task"],
        source=encoder,
        projection=Projection(**projection) if projection else None,
    )
    model = method.build(task)
    try:
        model.load_state_dict(_unprefixed("model.", tensors))
    except RuntimeError as error:
        raise ModelFileError(f"its weights do not fit the model that is built: {error}") from error
    _check_probe(record, model.eval(), task, given=given is not None)
    recipe = Recipe(**model_file.as_arguments(record["recipe"]))
    threshold = record["threshold"]
    threshold = np.array(threshold) if isinstance(threshold, list) else threshold
    summary = msgspec.convert(record["feature_summary"], FeatureSummary | None)
    fitted = Fitted(
        model, task, recipe, threshold, record["history"], record["threshold_origin"], summary
    )
    return method._adopt(fitted, np.array(task.classes, dtype=record["classes_dtype"]))


def _probe(model: nn.Module, task: Task) -> list[Any] | None:
    """What the frozen backbone, and then the whole model, make of fixed made-up rows."""
    if task.row_form is None:
        return None
    fixed = task.fixed_layers()

    def features_and_logits(x: Tensor) -> list[Tensor]:
        features = fixed(x)
        # Logits near 0 would make rounding look large, so they are measured beside a constant.
        return [features] * task.frozen + [nn.functional.pad(model(features), (0, 1), value=1)]

    summary = probe(task.source, features_and_logits, task.row_form)
    return None if summary is None else list(summary.tolist())


def _repeatable_probe(model: nn.Module, task: Task) -> list[Any] | None:
    """A transform that draws from NumPy's generator gives nothing to hold it to."""
    first, second = _probe(model, task), _probe(model, task)
    return first if first is not None and agree(first, second) else None


def _check_probe(record: Record, model: nn.Module, task: Task, *, given: bool) -> None:
    described, expected = record["encoder"], record["probe"]
    if expected is None:
        if given and described["params"] is None:
            warnings.warn(
                f"This model file cannot show whether {describe_encoder(task.source)} has the "
                "layers and the transform that it was fitted with. Check that it does.",
                FairregWarning,
                stacklevel=6,
            )
    elif not agree(_probe(model, task), expected):
        fix = (
            "Pass the same network and transform as then."
            if given
            else "A plugin or a library has changed. Install the earlier version, or fit again."
        )
        raise ModelFileError(
            f"{describe_encoder(task.source)} gives another output on a test input than it did "
            f"when the model was fitted. {fix}"
        )


def _prefixed(prefix: str, state: Mapping[str, Tensor]) -> Tensors:
    # safetensors takes neither shared memory nor the channels-last layout.
    layout = torch.contiguous_format
    return {prefix + key: t.detach().cpu().clone(memory_format=layout) for key, t in state.items()}


def _unprefixed(prefix: str, tensors: Tensors) -> Tensors:
    return {key.removeprefix(prefix): t for key, t in tensors.items() if key.startswith(prefix)}


def _buffers(tensors: Tensors) -> dict[str, Any]:
    return {key: t.reshape(-1).view(torch.uint8).numpy().data for key, t in tensors.items()}
