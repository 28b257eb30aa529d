"""Decodes batches of images, ahead of the network where a GPU is waiting."""

import multiprocessing
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import joblib
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from fairreg.data.inputs import Inputs
from fairreg.encoders.base import Encoder
from fairreg.errors import FairregError, InputError
from fairreg.nn.runtime import Runtime, seeded

MAX_WORKERS = 12


@dataclass(frozen=True)
class Request:
    """Rows to decode. With seeds they are augmented, alike in any batch and any process."""

    positions: Sequence[int]
    seeds: Sequence[int] | None = None


class _Batches(Dataset[Any]):
    def __init__(self, encoder: Encoder, inputs: Inputs, requests: Sequence[Request]) -> None:
        self.encoder, self.inputs, self.requests = encoder, inputs, requests

    def __len__(self) -> int:
        return len(self.requests)

    def __getitem__(self, index: int) -> Tensor | FairregError:
        request = self.requests[index]
        try:
            if request.seeds is None:
                batch = self.encoder.transform(self.inputs.take(request.positions).rows, False)
            else:
                batch = torch.cat(list(map(self._augmented, request.positions, request.seeds)))
            check_finite(batch, allow_nan=True)
        except FairregError as error:
            return error  # Raised in a worker, it would come back buried in a traceback.
        return batch

    def _augmented(self, position: int, seed: int) -> Tensor:
        with seeded(seed):
            return self.encoder.transform(self.inputs.take([position]).rows, True)


def check_finite(encoded: Tensor, *, allow_nan: bool = False) -> None:
    """Refuse what an encoder made of its rows, if a network would make nonsense of it.

    A user's own network may fill in NaN. If it does not, its output shows that.
    """
    if not is_finite(encoded) and (not allow_nan or encoded.isinf().any()):
        raise InputError(
            "X holds NaN or infinite values, or the encoder makes some of it. Leave those rows "
            "out, or fill the values in, as with torch.nan_to_num in your dataset or transform."
        )


def is_finite(values: Tensor) -> bool:
    """The sum is much the quicker test, but may overflow."""
    return bool(values.sum().isfinite() or values.isfinite().all())


def load_batches(
    encoder: Encoder, inputs: Inputs, requests: Sequence[Request], runtime: Runtime
) -> Iterator[Tensor]:
    """Yield each request's tensor, on the device."""
    cuda = runtime.device.type == "cuda"
    workers = count_workers(runtime, len(requests)) if can_fork() else 0
    for batch in DataLoader(
        _Batches(encoder, inputs, requests),
        batch_size=None,
        num_workers=workers,
        multiprocessing_context="fork" if workers else None,
        pin_memory=cuda,
        generator=torch.Generator(),  # Else each pass would draw from the global one.
    ):
        if isinstance(batch, FairregError):
            raise batch
        yield batch.to(runtime.device, non_blocking=cuda)


def count_workers(runtime: Runtime, n_batches: int) -> int:
    """On a CPU, workers would only take cores from the network."""
    most = min(MAX_WORKERS, joblib.cpu_count() - 1, n_batches // 4)
    return 0 if runtime.device.type == "cpu" else int(most)


def can_fork() -> bool:
    """Workers that are not forked would pickle the user's transform, and import their script."""
    return sys.platform == "linux" and not multiprocessing.current_process().daemon
