"""Turns row positions into ``batch.x``: from a tensor on the device, or by decoding images."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from fairreg._utils.progress import track
from fairreg.data.groups import Codes
from fairreg.data.inputs import Inputs
from fairreg.encoders.base import Encoder
from fairreg.errors import InputError, preview
from fairreg.nn import distributed
from fairreg.nn.projection import Projection
from fairreg.nn.runtime import Runtime, mixed_precision
from fairreg.training.features import frozen_features
from fairreg.training.loading import Request, is_finite, load_batches

Views = int | str
FRESH = "fresh"
# `infer` fills a batch up, and projecting 64 wide rows takes longer than all else for one row.
PROJECTED_ROWS, FEW_ROWS = 64, 4


class VectorFeed:
    """A preprocessed table or cached features, shaped (views, rows, ...)."""

    def __init__(self, vectors: Tensor, runtime: Runtime) -> None:
        with runtime.active():  # Many views of many images may not fit on the device.
            self.vectors, self.runtime = vectors.to(runtime.device), runtime

    def __len__(self) -> int:
        return self.vectors.shape[1]

    def __call__(
        self, batches: Sequence[Codes], rng: np.random.Generator | None = None
    ) -> Iterator[Tensor]:
        """Yield each batch. Given `rng`, rows are augmented where that is set up."""
        rows, n_views = np.concatenate(batches), len(self.vectors)
        if rng is not None and n_views > 1:
            rows = rows + len(self) * rng.integers(n_views, size=len(rows))
        positions = torch.from_numpy(rows).to(self.vectors.device)
        flat = self.vectors.flatten(0, 1)
        return (flat.index_select(0, part) for part in positions.split(list(map(len, batches))))


@dataclass
class ImageFeed:
    """Images that are decoded for each batch, and never all held in memory."""

    encoder: Encoder
    inputs: Inputs
    runtime: Runtime
    augment: bool
    frozen: bool
    projection: Projection | None = None

    def __len__(self) -> int:
        return len(self.inputs)

    def __call__(
        self, batches: Sequence[Codes], rng: np.random.Generator | None = None
    ) -> Iterator[Tensor]:
        requests = [self._request(rows, rng if self.augment else None) for rows in batches]
        loaded = load_batches(self.encoder, self.inputs, requests, self.runtime)
        for rows, x in zip(batches, loaded, strict=True):
            if self.frozen:
                with torch.no_grad(), mixed_precision(frozen=True):
                    x = self.encoder.backbone().to(x.device)(x).float()
            x = self.projection(x) if self.projection else x
            yield distributed.gather(x, len(rows)) if self.runtime.shared else x

    def _request(self, rows: Codes, rng: np.random.Generator | None) -> Request:
        mine = distributed.my_rows(len(rows)).numpy() if self.runtime.shared else slice(None)
        seeds = None if rng is None else rng.integers(2**62, size=len(rows))[mine].tolist()
        return Request(rows[mine].tolist(), seeds)


Feed = VectorFeed | ImageFeed


def make_feed(
    encoder: Encoder, inputs: Inputs, runtime: Runtime, *, frozen: bool, views: Views = 1
) -> Feed:
    """Do once whatever can be done once."""
    if frozen and (views != FRESH or inputs.kind == "table"):
        n_views = 1 if views == FRESH else int(views)
        return VectorFeed(frozen_features(encoder, inputs, n_views, runtime), runtime)
    if inputs.kind == "table":
        return VectorFeed(encoder.transform(inputs.rows, False)[None], runtime)
    if runtime.quantized:
        raise InputError(
            "precision='int8' is for a frozen backbone's cached features, and this model is given "
            "pixels, as with finetune or views='fresh'. Use precision='auto'."
        )
    return ImageFeed(encoder, inputs, runtime, augment=views != 1, frozen=frozen)


def project(feed: Feed, projection: Projection | None) -> Feed:
    """The feed of narrowed rows."""
    if projection is None:
        return feed
    if isinstance(feed, ImageFeed):
        return replace(feed, projection=projection)
    quiet = replace(feed.runtime, verbose=False)
    one_vector = feed.vectors.shape[2:] == projection.mean.shape
    few = len(feed) <= FEW_ROWS and one_vector and feed.runtime.device.type == "cpu"
    alike = few and _rounds_alike(*projection.basis.shape, torch.get_num_threads())
    size = FEW_ROWS if alike else PROJECTED_ROWS
    views = [infer(projection, VectorFeed(view[None], quiet), size) for view in feed.vectors]
    return VectorFeed(torch.stack(views), feed.runtime)


@functools.cache
def _rounds_alike(width: int, n_components: int, n_threads: int) -> bool:
    """Whether this CPU's matrix product gives a row the same bits in both sizes of batch."""
    generator = torch.Generator().manual_seed(0)
    rows, basis = (
        torch.rand(shape, generator=generator, dtype=torch.float32, device="cpu")
        for shape in [(PROJECTED_ROWS, width), (width, n_components)]
    )
    with torch.autocast("cpu", enabled=False):
        return torch.equal(rows[:FEW_ROWS] @ basis, (rows @ basis)[:FEW_ROWS])


def infer(network: Callable[[Tensor], Tensor], feed: Feed, batch_size: int) -> Tensor:
    """Return the network's output for each row, on the CPU."""
    n_rows, runtime, vectors = len(feed), feed.runtime, isinstance(feed, VectorFeed)
    if isinstance(feed, VectorFeed):
        size = min(batch_size, 128)
    else:
        size = runtime.rows_at_once(min(batch_size, 64 // feed.encoder.images_per_row))
    # Matrix products round differently for different shapes. Vectors are cheap, so the last
    # batch is filled up, and a row's result is the same to the last bit in any company.
    rows = np.arange(-(-n_rows // size) * size if vectors else n_rows).clip(max=n_rows - 1)
    batches = np.split(rows, range(size, len(rows), size))
    inputs = track(feed(batches), len(batches), "Predicting", verbose=runtime.verbose)
    with torch.no_grad(), runtime.active():
        outputs = torch.cat([network(x) for x in inputs])[:n_rows].cpu()
    if not is_finite(outputs):
        failed = np.flatnonzero(~outputs.reshape(n_rows, -1).isfinite().all(dim=1).numpy())
        raise InputError(
            f"The network gives NaN or infinite values for {len(failed)} of {n_rows} rows, at the "
            f"positions {preview(failed)}. If X holds NaN or infinite values there, fill them in. "
            "Otherwise look for extreme values, or set precision='float32'."
        )
    return outputs
