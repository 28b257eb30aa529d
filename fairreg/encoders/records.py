"""A prepared encoder as plain data for a model file, and back."""

import hashlib
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from fairreg import registry
from fairreg._utils.digests import digest
from fairreg.encoders.base import Encoder, describe_encoder, make_encoder, resolve_encoder
from fairreg.encoders.image import ImageEncoder
from fairreg.encoders.volume import VolumeEncoder
from fairreg.encoders.wrapped import ModuleEncoder
from fairreg.errors import ModelFileError
from fairreg.io.model_file import as_arguments
from fairreg.needs import Needs

RENAMED_LAYERS = (
    "If transformers or timm was upgraded since the fit, install the earlier version: a release "
    "may rename a network's layers."
)


def encoder_to_record(
    encoder: Encoder, argument: object, *, referenced: bool, probed: bool
) -> dict[str, Any]:
    """`argument` is the method's ``encoder``. A `referenced` backbone is needed on loading.

    Its layers may have new names then, if the model is `probed`, which shows a misplaced weight.
    """
    return {
        **_naming(encoder),
        "argument": argument if isinstance(argument, str) else None,
        "description": describe_encoder(encoder),
        "state": encoder.state,
        "volume": encoder.cutting() if isinstance(encoder, VolumeEncoder) else None,
        "pretrained": encoder.fingerprint is not None,
        "fingerprint": encoder.fingerprint if referenced else None,
        "weights": _weight_digests(encoder) if referenced and probed else None,
    }


def encoder_from_record(
    record: Mapping[str, Any],
    weights: Mapping[str, Tensor],
    given: Encoder | str | None,
    kind: str,
    needs: Needs,
) -> tuple[Encoder, Encoder | str]:
    """The prepared encoder, and the method's ``encoder``. `weights` are an embedded backbone's."""
    if given is not None and record["volume"]:  # The slices are part of what was learnt.
        named = make_encoder(given)
        inner = named.encoder if isinstance(named, VolumeEncoder) else named
        given = VolumeEncoder(inner, **as_arguments(record["volume"]))
    encoder = _stored(record) if given is None else _checked(given, record, kind, needs)
    encoder.state, expected = record["state"], record["fingerprint"]
    if record["pretrained"] and given is None and (weights or expected is None):
        try:
            encoder.import_weights(weights or None)
        except RuntimeError as error:  # torch's message lists every name that differs.
            raise ModelFileError(
                f"its backbone does not fit {describe_encoder(encoder)} as it is built here. "
                f"{RENAMED_LAYERS}"
            ) from error
    elif expected is not None and encoder.fingerprint != expected and not _renamed(encoder, record):
        raise ModelFileError(
            f"the weights of {describe_encoder(encoder)} have changed since the model was fitted. "
            "Pass the original ones as encoder=, or fit again; save(..., embed_backbone=True) "
            f"avoids this. {RENAMED_LAYERS}"
        )
    argument = given or record["argument"] or encoder
    # An encoder that is made with its defaults would pad where the model has seen the centre.
    cropped = encoder.state.get("stretch") is False
    if cropped and isinstance(encoder, ImageEncoder) and encoder.stretch is None:
        encoder.stretch = False
        if given is None and "stretch" in encoder.get_params(deep=False):
            argument = encoder
    return encoder, argument


def _weight_digests(encoder: Encoder) -> dict[str, str]:
    # A backbone may also export other state, such as a tokenizer's files once it has been used.
    weights = {
        name: value
        for name, value in encoder.export_weights().items()
        if isinstance(value, Tensor) and value.is_floating_point()
    }
    as_bytes = (w.detach().cpu().reshape(-1).view(torch.uint8).numpy() for w in weights.values())
    values = sorted(hashlib.sha256(each.data).hexdigest() for each in as_bytes)
    return {"names": digest(sorted(weights)), "values": digest(values)}


def _renamed(encoder: Encoder, record: Mapping[str, Any]) -> bool:
    """Whether it has the same weights under other names. The probe then checks their places."""
    if not (then := record["weights"]):
        return False
    now = _weight_digests(encoder)
    return bool(now["values"] == then["values"] and now["names"] != then["names"])


def _naming(encoder: Encoder) -> dict[str, Any]:
    """What makes the encoder again. Its ``params`` are None if only the user can make it."""
    name, params = registry.name_of("encoder", type(encoder)), encoder.get_params(deep=False)
    inner = {key: _naming(value) for key, value in params.items() if isinstance(value, Encoder)}
    own_network = (
        isinstance(encoder, ModuleEncoder)
        or any(map(callable, params.values()))
        or any(named["params"] is None for named in inner.values())
    )
    plain = {key: value for key, value in params.items() if key not in inner}
    return {
        "name": name,
        "package": registry.specs("encoder")[name].package if name else None,
        "params": None if own_network or name is None else plain,
        "inner": inner,
    }


def _stored(record: Mapping[str, Any]) -> Encoder:
    """The inverse of `_naming`."""
    if record["params"] is None:
        raise ModelFileError(
            f"it was fitted with your own {record['description']}. Pass that again, as in "
            "fairreg.load(path, encoder=...)."
        )
    if record["name"] not in registry.specs("encoder"):
        raise ModelFileError(
            f"its encoder {record['name']!r} comes from the plugin {record['package']!r}, "
            "which is not installed or registered."
        )
    inner = {key: _stored(named) for key, named in record["inner"].items()}
    made = registry.resolve("encoder", record["name"])
    encoder: Encoder = made(**as_arguments(record["params"]), **inner)
    return encoder


def _checked(given: Encoder | str, record: Mapping[str, Any], kind: str, needs: Needs) -> Encoder:
    encoder = resolve_encoder(given, kind, needs)
    if record["name"] and registry.name_of("encoder", type(encoder)) not in (None, record["name"]):
        raise ModelFileError(
            f"it was fitted with {record['description']}, and {describe_encoder(encoder)} is "
            "another kind of encoder."
        )
    return encoder
