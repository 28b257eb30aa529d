"""Decodes batches of images, ahead of the network where a GPU is waiting."""

import multiprocessing
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import Any

import joblib
import safetensors.torch
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from fairreg.data.inputs import Inputs
from fairreg.data.items import Items
from fairreg.encoders.base import Encoder
from fairreg.errors import FairregError, InputError
from fairreg.nn.runtime import Runtime, seeded

MAX_WORKERS = 12


@dataclass(frozen=True)
class Request:
    """Rows to decode. With seeds they are augmented, alike in any batch and any process."""

    positions: Sequence[int]
    seeds: Sequence[int] | None = None


@dataclass
class _Batches(Dataset[Any]):
    encoder: Encoder
    inputs: Inputs
    requests: Sequence[Request]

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
    batches, cuda = _Batches(encoder, inputs, requests), runtime.device.type == "cuda"
    workers = count_workers(runtime, len(requests))
    processes = workers if can_fork() else 0
    loader: Iterable[Any] = DataLoader(
        batches,
        batch_size=None,
        collate_fn=_for_transfer if processes else None,
        num_workers=processes,
        multiprocessing_context="fork" if processes else None,
        pin_memory=cuda,
        generator=torch.Generator(),  # Else each pass would draw from the global one.
    )
    # Threads share torch's generator, so whatever may draw from it is decoded in turn.
    draws = isinstance(inputs.rows, Items) or any(request.seeds for request in requests)
    for batch in _in_threads(batches, workers) if workers > processes and not draws else loader:
        if isinstance(batch, FairregError):
            raise batch
        if isinstance(batch, bytes):
            batch = safetensors.torch.load(batch)["batch"]
        yield batch.to(runtime.device, non_blocking=cuda)


def _for_transfer(batch: Any) -> Any:
    """Docker's shared memory holds less than a batch, and the loader would wait for ever."""
    try:
        return batch.share_memory_() if isinstance(batch, Tensor) else batch
    except RuntimeError:
        return safetensors.torch.save({"batch": batch.contiguous()})


def _in_threads(batches: _Batches, workers: int) -> Iterator[Tensor | FairregError]:
    with ThreadPoolExecutor(workers) as pool:
        futures = (pool.submit(batches.__getitem__, index) for index in range(len(batches)))
        ahead = deque(islice(futures, workers))  # No more than these are held in memory.
        while ahead:
            ahead.extend(islice(futures, 1))
            yield ahead.popleft().result()


def count_workers(runtime: Runtime, n_batches: int) -> int:
    """On a CPU, workers would only take cores from the network."""
    most = min(MAX_WORKERS, joblib.cpu_count() - 1, n_batches // 4)
    return 0 if runtime.device.type == "cpu" else int(most)


def can_fork() -> bool:
    """Workers that are not forked would pickle the user's transform, and import their script."""
    return sys.platform == "linux" and not multiprocessing.current_process().daemon
