"""An exported file in onnxruntime beside `predict_proba`, in CPU time on one thread.

python benchmarks/speed/export.py [METHOD ...]
"""

import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch

import fairreg
from timing import announce, empty_cache, jpeg_files, labels

# Each with its default encoder: DINOv2-small, and CLIP ViT-B/16.
METHODS = ("erm", "frp")
TRAINING_ROWS, BATCH, REPEATS = 16, 8, 3


def cpu_seconds(work: Callable[[], object]) -> float:
    """`predict_proba` would read a repeated image's features from the cache, so that is empty."""
    with empty_cache():
        started = time.process_time()
        work()
        return time.process_time() - started


def measure(method: str, folder: Path) -> None:
    with jpeg_files(TRAINING_ROWS) as paths:
        images = np.stack(list(map(fairreg.read_image, paths)))
    y, attributes = labels(TRAINING_ROWS)
    model = fairreg.create(method, epochs=1, device="cpu", verbose=False, random_state=0)
    with empty_cache():
        model.fit(images, y, sensitive_features=attributes)
        fairreg.export(model, path := folder / f"{method}.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)

    def predict(precision: str, batch: Any) -> Any:
        return model.set_params(precision=precision).predict_proba(batch)

    ways: dict[str, Callable[[Any], object]] = {
        "onnxruntime": lambda batch: session.run(None, {"image": batch}),
        "predict_proba, float32": partial(predict, "float32"),
        "predict_proba, auto": partial(predict, "auto"),
    }
    works = [partial(way, images[:n]) for way in ways.values() for n in (1, BATCH)]
    # They take turns, so that a slow moment does not pick the winner.
    times = np.min([list(map(cpu_seconds, works)) for _ in range(REPEATS)], axis=0)
    print(f"{method}, in a file of {path.stat().st_size / 1e6:.0f} MB")
    for name, (one, batch) in zip(ways, times.reshape(-1, 2), strict=True):
        print(f"  {name}: {1000 * one:.0f} ms for one image, {BATCH / batch:.1f} images a second")


if __name__ == "__main__":
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", fairreg.FairregWarning)
    announce(f"Decoded images of 600 x 450, alone and in batches of {BATCH}")
    with tempfile.TemporaryDirectory() as folder:
        for method in sys.argv[1:] or METHODS:
            measure(method, Path(folder))
