"""Runs a fitted network over a feed."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from fairreg._utils.progress import track
from fairreg.errors import InputError, preview
from fairreg.nn.runtime import Runtime
from fairreg.training.feeds import Feed, VectorFeed
from fairreg.training.loading import is_finite


def infer(
    network: Callable[[Tensor], Tensor], feed: Feed, batch_size: int, runtime: Runtime
) -> Tensor:
    """Return the network's output for each row, on the CPU."""
    n_rows, vectors = len(feed), isinstance(feed, VectorFeed)
    most = 256 if isinstance(feed, VectorFeed) else max(1, 64 // feed.encoder.images_per_row)
    size = min(batch_size, most)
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
