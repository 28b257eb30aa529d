"""What an encoder is: its weights, its structure, its preprocessing and its output on a probe."""

import argparse
from dataclasses import is_dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from torch import Tensor, nn

from fairreg._utils.digests import digest, is_constant
from fairreg.data.inputs import Inputs
from fairreg.encoders.base import Encoder
from fairreg.encoders.depth import reading_digest
from fairreg.encoders.probe import probe, row_form
from fairreg.nn.runtime import seeded

# Coarse enough that another number of threads seldom rounds the probe another way.
PROBE_DECIMALS = 3


def encoder_identity(encoder: Encoder, inputs: Inputs) -> str:
    """A digest of a prepared encoder. Two with one digest make the same of the same row."""
    form = row_form(inputs, encoder)
    settings, transformed = _settings(encoder), probe(encoder, lambda x: [x], form)
    preprocessing = digest(
        [type(encoder), settings, encoder.cache_key(), reading_digest(), _rounded(transformed)],
        _networks_by_structure,
    )
    known: dict[str, str] = encoder.shared.setdefault("identities", {})
    if preprocessing not in known or encoder.fingerprint is None:
        with seeded(0):
            network = encoder.module().eval() if encoder.fingerprint is None else encoder.backbone()
        structure = digest(network, _networks_by_structure)
        output = _rounded(probe(encoder, lambda x: [network.cpu()(x)], form))
        known[preprocessing] = digest([preprocessing, structure, output])
    return known[preprocessing]


def _settings(encoder: Encoder) -> dict[str, Any]:
    """A network among the arguments is left out: it counts as the encoder's copy of it is."""
    return {
        name: [type(value), _settings(value)] if isinstance(value, Encoder) else value
        for name, value in vars(encoder).items()
        if name not in ("state", "_shared") and not isinstance(value, nn.Module)
    }


def _rounded(summary: Any) -> Any:
    return None if summary is None else np.round(summary * 10**PROBE_DECIMALS).astype(np.int64)


def _networks_by_structure(value: Any) -> Any:
    """A network as its layers and their options; the fingerprint covers what it saves."""
    if not isinstance(value, nn.Module):
        return value
    options = {
        name: option
        for name, option in vars(value).items()
        if name != "training" and not name.startswith("_") and _is_option(option)
    }
    unsaved = [value._buffers[name] for name in sorted(value._non_persistent_buffers_set)]
    hooks = [*value._forward_pre_hooks.values(), *value._forward_hooks.values()]
    shapes = [(name, tuple(weight.shape)) for name, weight in value.named_parameters(recurse=False)]
    return [type(value), options, unsaved, hooks, shapes, list(value._modules.items())]


def _is_option(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_option, value))
    if isinstance(value, dict):
        return all(map(_is_option, value.values()))
    if isinstance(value, SimpleNamespace | argparse.Namespace) or is_dataclass(value):
        return _is_option(getattr(value, "__dict__", {}))
    return is_constant(value) or callable(value) or isinstance(value, Tensor | np.ndarray)
