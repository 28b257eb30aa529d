"""Runs a frozen backbone over each image once, through the cache."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from fairreg._utils.progress import track
from fairreg.data.inputs import Inputs
from fairreg.data.items import Items
from fairreg.encoders.base import Encoder
from fairreg.encoders.cache import FeatureCache
from fairreg.encoders.identity import encoder_identity
from fairreg.encoders.quantized import QuantizedBackbone
from fairreg.errors import TrainingError
from fairreg.nn.runtime import INT8, Runtime, mixed_precision
from fairreg.training.loading import Request, load_batches

# On a CPU, small batches stay in the processor's cache and run faster.
BATCH_SIZES = {"cpu": 8, "cuda": 128}


def frozen_features(encoder: Encoder, inputs: Inputs, views: int, runtime: Runtime) -> Tensor:
    """Return (views, rows, dim) features. View 0 is the plain image; the others are augmented."""
    if inputs.kind == "table":
        requests = list(map(Request, _batched(range(len(inputs)), 1024)))
        return torch.cat(list(_encode(encoder, inputs, requests, runtime)))[None]
    cached, pool = encoder.cached_stage()
    precision = INT8 if runtime.quantized else runtime.dtype
    cache = FeatureCache(f"{encoder_identity(cached, inputs)} {precision}")
    size = runtime.rows_at_once(BATCH_SIZES.get(runtime.device.type, 32) // encoder.images_per_row)

    def all_views(part: Inputs, runtime: Runtime) -> Tensor:
        hashes = [cached.identify(row) for row in part.rows]
        found = [_view(cached, part, hashes, view, cache, size, runtime) for view in range(views)]
        return pool(torch.stack(found))

    if not isinstance(inputs.rows, Items):
        return all_views(inputs, runtime)
    # A dataset may augment its items, so a key and its features must come from one reading.
    starts, quiet = range(0, len(inputs), size), replace(runtime, verbose=False)
    parts = (Inputs(inputs.kind, list(inputs.rows[start : start + size])) for start in starts)
    tracked = track(parts, len(starts), "Encoding", verbose=runtime.verbose)
    return torch.cat([all_views(part, quiet) for part in tracked], dim=1)


def _view(
    encoder: Encoder,
    inputs: Inputs,
    hashes: list[bytes],
    view: int,
    cache: FeatureCache,
    batch_size: int,
    runtime: Runtime,
) -> Tensor:
    keys = [hashlib.sha256(content + str(view).encode()).digest() for content in hashes]
    found = {keys[position]: value for position, value in cache.read(keys)}
    wanted = list({key: row for row, key in enumerate(keys) if key not in found}.values())
    # An image's own content seeds its views, so that they do not depend on the other rows.
    requests = [
        Request(rows, [int.from_bytes(keys[row][:7]) for row in rows] if view else None)
        for rows in _batched(wanted, batch_size)
    ]
    pending: list[tuple[bytes, bytes]] = []
    batches = _encode(encoder, inputs, requests, runtime, cache)
    for request, batch in zip(requests, batches, strict=True):
        encoded = zip(request.positions, batch.numpy(), strict=True)
        pending += [(keys[position], row.tobytes()) for position, row in encoded]
        if len(pending) >= 128 or request is requests[-1]:
            cache.write(pending)
            found.update(pending)
            pending = []
    return torch.from_numpy(np.stack([np.frombuffer(found[key], np.float32) for key in keys]))


def _batched(positions: Sequence[int], size: int) -> list[Sequence[int]]:
    return [positions[start : start + size] for start in range(0, len(positions), size)]


def _encode(
    encoder: Encoder,
    inputs: Inputs,
    requests: list[Request],
    runtime: Runtime,
    cache: FeatureCache | None = None,
) -> Iterator[Tensor]:
    if not requests:
        return
    backbone = encoder.backbone()
    network = (
        QuantizedBackbone(backbone, cache)
        if cache and runtime.quantized
        else _WithinMemory(backbone, len(requests[0].positions), runtime)
    )
    batches = load_batches(encoder, inputs, requests, runtime)
    try:
        backbone.to(runtime.device)
        for batch in track(batches, len(requests), "Encoding", verbose=runtime.verbose):
            yield network(batch).float().cpu()
    except torch.OutOfMemoryError as error:
        raise _too_large(runtime.device) from error
    finally:
        backbone.cpu()


@dataclass
class _WithinMemory:
    """Halves its batches until they fit, since not every estimator has a ``batch_size``."""

    backbone: nn.Module
    size: int
    runtime: Runtime

    def __call__(self, batch: Tensor) -> Tensor:
        with torch.no_grad(), self.runtime.active(), mixed_precision(frozen=True):
            while True:
                try:
                    return torch.cat([self.backbone(part) for part in batch.split(self.size)])
                except torch.OutOfMemoryError as error:
                    if self.size == 1:
                        raise _too_large(batch.device) from error
                self.size //= 2


def _too_large(device: torch.device) -> TrainingError:
    return TrainingError(
        f"{device} has too little free memory for this encoder, even on one row at a time. Free "
        "some, or choose a smaller encoder, fewer slices of a volume, or another device."
    )
