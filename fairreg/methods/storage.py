"""Saves and loads models as one safetensors file with a JSON header. Nothing is unpickled."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors
import safetensors.torch
import torch
from sklearn.base import clone
from torch import Tensor, nn

from fairreg import registry
from fairreg._utils.files import atomic_path
from fairreg.encoders.base import Encoder, describe_encoder, make_encoder, resolve_encoder
from fairreg.encoders.image import ImageEncoder
from fairreg.encoders.probe import agree, full_precision, probe
from fairreg.encoders.volume import VolumeEncoder
from fairreg.encoders.wrapped import ModuleEncoder
from fairreg.errors import FairregWarning, InputError, ModelFileError
from fairreg.io import model_file
from fairreg.methods import protocol
from fairreg.methods.on_features import OnFeatures
from fairreg.nn.runtime import seeded
from fairreg.training.fitting import Fitted
from fairreg.training.operating_point import MOST_PROBABLE
from fairreg.training.recipe import Recipe
from fairreg.training.task import Task

if TYPE_CHECKING:
    from fairreg.methods.debiaser import Debiaser

# These describe the machine that trained the model, not the model.
LOCAL_PARAMETERS = ("encoder", "device", "checkpoint")


def save(
    method: Any,
    path: str | os.PathLike[str],
    *,
    embed_backbone: bool = False,
    search: Mapping[str, Any] | None = None,
    table: Mapping[str, Any] | None = None,
) -> None:
    """Write a fitted method.

    `search` is the record of the `FairSearch` that chose it, and `table` says how ``fairreg fit``
    read its data, so that ``fairreg predict`` can read new rows alike.
    """
    check_saveable(method)
    if hasattr(method, "to_record"):
        record, tensors = _describe_wrapper(method, embed_backbone)
    else:
        record, tensors = _describe(method, embed_backbone)
    metadata = model_file.seal(record | {"search": search, "table": table}, _buffers(tensors))
    # Under torchrun every caller writes. Waiting for one writer would hang a script in which only
    # that process saves.
    with atomic_path(path) as temporary:
        temporary.write_bytes(safetensors.torch.save(tensors, metadata))


def _describe_wrapper(
    wrapper: Any, embed_backbone: bool
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """A method whose own state is plain data, around a `Debiaser`."""
    inner, tensors = _describe(wrapper.estimator_, embed_backbone)
    params = wrapper.get_params(deep=False)
    kept = {k: v for k, v in params.items() if k not in (*LOCAL_PARAMETERS, "estimator")}
    record = {"params": kept, "state": wrapper.to_record(), "estimator": inner}
    return model_file.identify("debiaser", wrapper) | record, tensors


def _describe(method: "Debiaser", embed_backbone: bool) -> tuple[dict[str, Any], dict[str, Tensor]]:
    identity = model_file.identify("debiaser", method)
    task, params = method.task_, method.get_params(deep=False)
    # A fine-tuned network is all in the model's own tensors, unless a frozen tower is used too.
    referenced = task.source.fingerprint is not None and (
        task.frozen or (task.clip and (method.needs.prompts or method.needs.clip))
    )
    tensors = _prefixed("model.", method.model_.state_dict())
    if referenced and embed_backbone:
        tensors |= _prefixed("backbone.", task.source.export_weights())
    record = {
        **identity,
        "params": {k: v for k, v in params.items() if k not in LOCAL_PARAMETERS},
        "encoder": _describe_encoder(task.source, method.encoder, referenced),
        "probe": _repeatable_probe(method.model_, task),
        "task": task.to_dict(),
        "classes_dtype": method.classes_.dtype.str,
        "recipe": asdict(method.recipe_),
        "threshold": method.threshold_,
        "threshold_origin": method.threshold_origin_,
        "history": method.history_.to_dict("records"),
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
        inner = getattr(method, "estimator_", None) or protocol.wrapped(method)
        if not hasattr(inner, "build"):
            name = type(inner.estimator if isinstance(inner, OnFeatures) else inner).__name__
            raise InputError(
                f"Its estimator, {name}, is no Debiaser, so it cannot be saved without pickle. "
                "Use a registered method as the estimator, or save your model in its own way and "
                "repair its scores with ScoreRepair, which can be saved."
            )


def load_method(
    path: str | os.PathLike[str], metadata: Mapping[str, str], encoder: Encoder | str | None
) -> tuple[Any, dict[str, Any] | None]:
    """The method in a file, and the record of the search that chose it, if one did."""
    with safetensors.safe_open(path, "pt") as file:
        tensors = {key: file.get_tensor(key) for key in list(file.keys())}
    record = model_file.unseal(metadata, _buffers(tensors))
    made = model_file.find_class("debiaser", record)
    with seeded(0), full_precision():
        method = _restore(record.get("estimator", record), tensors, encoder)
    if "estimator" in record:
        wrapper = made(**_tuples(record["params"]), estimator=clone(method), encoder=method.encoder)
        return wrapper.restore(record["state"], method), record["search"]
    return method, record["search"]


def _restore(
    record: dict[str, Any], tensors: dict[str, Tensor], given: Encoder | str | None
) -> "Debiaser":
    described = record["encoder"]
    needs = model_file.find_class("debiaser", record).needs
    if given is not None and "volume" in described:  # The slices are part of what was learnt.
        named = make_encoder(given)
        inner = named.encoder if isinstance(named, VolumeEncoder) else named
        given = VolumeEncoder(inner, **_tuples(described["volume"]))
    own = None if given is None else resolve_encoder(given, record["task"]["kind"], needs)
    encoder = _restore_encoder(described, _unprefixed("backbone.", tensors), own)
    argument = given or described["argument"] or encoder
    if isinstance(encoder, ImageEncoder) and _cropped_unasked(encoder, described):
        encoder.stretch = encoder.state["stretch"] = False
        if given is None and "stretch" in encoder.get_params(deep=False):
            argument = encoder
    method: Debiaser = registry.create(
        record["method"], **_tuples(record["params"]), encoder=argument
    )
    task = Task(**record["task"], source=encoder)
    model = method.build(task)
    try:
        model.load_state_dict(_unprefixed("model.", tensors))
    except RuntimeError as error:
        raise ModelFileError(f"its weights do not fit the model that is built: {error}") from error
    _check_probe(record, model.eval(), task, given=given is not None)
    recipe = Recipe(**_tuples(record["recipe"]))
    threshold = record["threshold"]
    threshold = np.array(threshold) if isinstance(threshold, list) else threshold
    origin = record.get("threshold_origin") or _unrecorded_origin(record["params"]["threshold"])
    fitted = Fitted(model.eval(), task, recipe, threshold, record["history"], origin)
    return method._adopt(fitted, np.array(task.classes, dtype=record["classes_dtype"]))


def _cropped_unasked(encoder: ImageEncoder, described: dict[str, Any]) -> bool:
    """Whether it was fitted with the centre crop, which its own `stretch` does not ask for."""
    stretch = encoder.state.get("stretch", True)
    padded = "fill" in encoder.state or (stretch is None and described.get("pads", False))
    return encoder.stretch is None and not stretch and not padded


def _unrecorded_origin(threshold: Any) -> str:
    """Such a file does not say which rows its rule was applied to."""
    if threshold is None:
        return MOST_PROBABLE
    return f"set by threshold={threshold!r} when the model was fitted"


def _probe(model: nn.Module, task: Task) -> list[Any] | None:
    """What the frozen backbone, and then the whole model, make of fixed made-up rows."""
    if task.row_form is None:
        return None
    backbone = task.source.backbone() if task.frozen else nn.Identity()

    def features_and_logits(x: Tensor) -> list[Tensor]:
        features = backbone(x)
        # Logits near 0 would make rounding look large, so they are measured beside a constant.
        return [features] * task.frozen + [nn.functional.pad(model(features), (0, 1), value=1)]

    found = probe(task.source, features_and_logits, task.row_form)
    return None if found is None else list(found.tolist())


def _repeatable_probe(model: nn.Module, task: Task) -> list[Any] | None:
    """A transform that draws from NumPy's generator gives nothing to hold it to."""
    first, second = _probe(model, task), _probe(model, task)
    return first if first is not None and agree(first, second) else None


def _check_probe(record: dict[str, Any], model: nn.Module, task: Task, *, given: bool) -> None:
    described, expected = record["encoder"], record.get("probe")
    if expected is None:
        if given and described["params"] is None:
            warnings.warn(
                f"This model file cannot show whether {describe_encoder(task.source)} has the "
                "layers and the transform that it was fitted with. Check that it does.",
                FairregWarning,
                stacklevel=5,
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


def _describe_encoder(encoder: Encoder, argument: object, referenced: bool) -> dict[str, Any]:
    return {
        **_naming(encoder),
        "argument": argument if isinstance(argument, str) else None,
        "description": describe_encoder(encoder),
        "state": encoder.state,
        "pads": True,  # In a file without it, a stretch of None is the centre crop.
        **({"volume": encoder.cutting()} if isinstance(encoder, VolumeEncoder) else {}),
        "pretrained": encoder.fingerprint is not None,
        "fingerprint": encoder.fingerprint if referenced else None,
    }


def _naming(encoder: Encoder) -> dict[str, Any]:
    """What makes the encoder again. Its ``params`` are None if only the user can make it."""
    name, params = registry.name_of("encoder", type(encoder)), encoder.get_params(deep=False)
    inner = {key: _naming(value) for key, value in params.items() if isinstance(value, Encoder)}
    own_network = (
        isinstance(encoder, ModuleEncoder)
        or any(isinstance(value, nn.Module) or callable(value) for value in params.values())
        or any(named["params"] is None for named in inner.values())
    )
    plain = {key: value for key, value in params.items() if key not in inner}
    return {
        "name": name,
        "package": registry.specs("encoder")[name].package if name else None,
        "params": None if own_network or name is None else plain,
        "inner": inner,
    }


def _named(described: dict[str, Any]) -> Encoder:
    if described["name"] not in registry.specs("encoder"):
        raise ModelFileError(
            f"its encoder {described['name']!r} comes from the plugin {described['package']!r}, "
            "which is not installed or registered."
        )
    inner = {key: _named(named) for key, named in described.get("inner", {}).items()}
    made = registry.resolve("encoder", described["name"])
    encoder: Encoder = made(**_tuples(described["params"]), **inner)
    return encoder


def _restore_encoder(
    described: dict[str, Any], weights: dict[str, Tensor], given: Encoder | None
) -> Encoder:
    encoder: Encoder
    if given is not None:
        encoder = given
        if described["name"] and registry.name_of("encoder", type(given)) not in (
            None,
            described["name"],
        ):
            raise ModelFileError(
                f"it was fitted with {described['description']}, and {describe_encoder(given)} is "
                "another kind of encoder."
            )
    elif described["params"] is None:
        raise ModelFileError(
            f"it was fitted with your own {described['description']}. Pass that again, as in "
            "fairreg.load(path, encoder=...)."
        )
    else:
        encoder = _named(described)
    encoder.state = described["state"]
    expected = described["fingerprint"]
    if described["pretrained"] and given is None and (weights or expected is None):
        encoder.import_weights(weights or None)
    elif expected is not None and encoder.fingerprint != expected:
        raise ModelFileError(
            f"the weights of {describe_encoder(encoder)} have changed since the model was fitted. "
            "Pass the original ones as encoder=, or fit again; save(..., embed_backbone=True) "
            "avoids this."
        )
    return encoder


def _prefixed(prefix: str, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    # safetensors takes neither shared memory nor the channels-last layout.
    layout = torch.contiguous_format
    return {prefix + key: t.detach().cpu().clone(memory_format=layout) for key, t in state.items()}


def _unprefixed(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): t for key, t in tensors.items() if key.startswith(prefix)}


def _buffers(tensors: dict[str, Tensor]) -> dict[str, Any]:
    return {key: t.reshape(-1).view(torch.uint8).numpy().data for key, t in tensors.items()}


def _tuples(params: dict[str, Any]) -> dict[str, Any]:
    return {
        key: tuple(value) if isinstance(value, list) else value for key, value in params.items()
    }
