"""What the speed benchmarks share: a clock, generated files and an empty feature cache."""

import contextlib
import os
import platform
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import nibabel
import numpy as np
import torch
from PIL import Image
from threadpoolctl import threadpool_limits

from fairreg.nn.runtime import choose_runtime

RUNTIME = choose_runtime("auto", "auto", images=True, verbose=False)
DEVICE, MIXED = RUNTIME.device, RUNTIME.dtype != torch.float32
BASELINES = ("The paper's recipe in float32", "The same under plain autocast")


def announce(title: str) -> None:
    machine = f"{joblib.cpu_count()} cores, {platform.machine()}"
    hardware = torch.cuda.get_device_name() if DEVICE.type == "cuda" else machine
    print(f"\n{title} ({hardware}; precision='auto' is {RUNTIME.dtype})")


def now() -> float:
    """The time, once the device has finished its work."""
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def cpu_time() -> float:
    """The CPU time of this process and its finished children, which other load hardly moves."""
    return time.process_time() + sum(os.times()[2:4])


def seconds(work: Callable[[], object], clock: Callable[[], float] = now) -> float:
    started = clock()
    work()
    return clock() - started


def fastest(
    *works: Callable[[], object], repeats: int = 3, clock: Callable[[], float] = now
) -> list[float]:
    """Each work's best time. They take turns, so that a slow moment does not pick the winner."""
    times = [[seconds(work, clock) for work in works] for _ in range(repeats)]
    return [min(column) for column in zip(*times, strict=True)]


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """For CPU time, to which more threads would add their waiting."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        torch.set_num_threads(before)


@contextlib.contextmanager
def empty_cache() -> Iterator[None]:
    before = os.environ.get("FAIRREG_CACHE", "")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["FAIRREG_CACHE"] = folder
        try:
            yield
        finally:
            os.environ["FAIRREG_CACHE"] = before


@contextlib.contextmanager
def jpeg_files(count: int, width: int = 600, height: int = 450) -> Iterator[list[Path]]:
    """Distinct, smooth colour images with some grain, which decode as slowly as photographs."""
    rng = np.random.default_rng(0)
    grain = rng.normal(0, 4, (height, width, 3)).astype(np.float32)

    def write(path: Path, coarse: np.ndarray) -> None:
        pixels = np.asarray(Image.fromarray(coarse).resize((width, height))) + grain
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path, quality=85)

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        paths = [Path(folder, f"{i}.jpg") for i in range(count)]
        list(pool.map(write, paths, rng.integers(30, 225, (count, 12, 16, 3), dtype=np.uint8)))
        yield paths


@contextlib.contextmanager
def nifti_files(count: int, shape: tuple[int, int, int]) -> Iterator[list[Path]]:
    """Distinct volumes of noise."""
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{i}.nii") for i in range(count)]
        for path in paths:
            nibabel.Nifti1Image(rng.integers(0, 900, shape, np.int16), np.eye(4)).to_filename(path)
        yield paths


def labels(n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Two classes, and attributes that cross into six groups."""
    rng = np.random.default_rng(0)
    return np.arange(n_rows) % 2, np.c_[rng.integers(3, size=n_rows), rng.integers(2, size=n_rows)]
