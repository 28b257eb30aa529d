"""The default backbone under onnxruntime and with 8-bit weights, against torch on a CPU.

    python benchmarks/speed/runtimes.py [DATA_FOLDER]

With a folder, it also measures what 8-bit weights cost ERM on Fitzpatrick17k.
"""

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from scipy.stats import sem
from torch import Tensor, nn

import fairreg
from fairreg.datasets import Dataset
from fairreg.encoders.cache import FeatureCache
from fairreg.encoders.quantized import QuantizedBackbone, quiet_exporter
from fairreg.nn.runtime import choose_runtime
from timing import announce, cpu_time, empty_cache, fastest, jpeg_files, one_thread, seconds

Network = Callable[[Tensor], object]
BACKBONE = "facebook/dinov2-small"
SEEDS = range(100, 110)  # This decides what is offered.


def in_torch(backbone: nn.Module, precision: str) -> Network:
    runtime = choose_runtime("cpu", precision, images=True, verbose=False)

    def run(pixels: Tensor) -> object:
        with runtime.active(), fairreg.mixed_precision(frozen=True):
            return backbone(pixels)

    return run


def in_onnxruntime(backbone: nn.Module, image: Tensor) -> Network:
    with quiet_exporter(), tempfile.TemporaryDirectory() as folder:
        path, options = Path(folder, "backbone.onnx"), onnxruntime.SessionOptions()
        torch.onnx.export(backbone, (image,), path, input_names=["x"], verbose=False)
        options.intra_op_num_threads = torch.get_num_threads()
        session = onnxruntime.InferenceSession(path, options)
    return lambda pixels: [session.run(None, {"x": row.numpy()}) for row in pixels.split(1)]


@one_thread()
def print_speeds() -> None:
    encoder = fairreg.HuggingFaceEncoder(BACKBONE)
    with jpeg_files(8) as paths:
        encoder.state = encoder.prepare(paths)
        backbone, pixels = encoder.backbone(), encoder.transform(paths, False)
    quantized = QuantizedBackbone(backbone, FeatureCache("runtimes"))
    converting = seconds(lambda: quantized(pixels[:1]), cpu_time)
    print(f"Converting to 8 bits takes {converting:.0f} s of CPU time")
    networks: dict[str, Network] = {
        "plain torch, float32": backbone,
        "precision='float32'": in_torch(backbone, "float32"),
        "onnxruntime, float32": in_onnxruntime(backbone, pixels[:1]),
        "precision='bfloat16'": in_torch(backbone, "bfloat16"),
        "precision='int8'": quantized,
    }
    passes = (partial(network, pixels) for network in networks.values())
    times = fastest(*passes, repeats=4, clock=cpu_time)
    for name, taken in zip(networks, times, strict=True):
        print(f"{name}: {times[0] / taken:.2f} times as fast, {taken / len(paths):.3f} s an image")


def aucs(data: Dataset, exact: np.ndarray, rounded: np.ndarray, seed: int) -> list[float]:
    """ERM in float32, in 8 bits, and trained in 8 bits but used in float32."""
    y, order = np.asarray(data.y), np.random.default_rng(seed).permutation(len(data))
    train, test = np.split(order, [int(0.6 * len(data))])
    method = partial(fairreg.ERMClassifier, threshold=None, random_state=seed)
    plain, lower = (method().fit(X[train], y[train]) for X in (exact, rounded))
    uses = [(plain, exact), (lower, rounded), (lower, exact)]
    return [fairreg.metrics.auc(y[test], model.predict_proba(X[test])[:, 1]) for model, X in uses]


def print_cost(folder: Path) -> None:
    sys.path.append(str(Path(__file__).parents[1]))
    from blocks import image_set
    from sixty_forty import encoded

    data, encoder = image_set(folder, "fitzpatrick17k"), fairreg.HuggingFaceEncoder(BACKBONE)
    exact, rounded = (encoded(data, encoder, precision) for precision in ("float32", "int8"))
    error = np.sqrt(np.mean(np.square((rounded - exact) / exact.std(0))))
    plain, *lower = np.transpose([aucs(data, exact, rounded, seed) for seed in SEEDS])
    print(f"AUC {plain.mean():.3f}. 8 bits move a feature by {error:.2f} standard deviations")
    for name, auc in zip(("in 8 bits", "in float32"), lower, strict=True):
        print(f"Predicting {name} loses {np.mean(plain - auc):.4f} +- {sem(plain - auc):.4f}")


if __name__ == "__main__":
    announce("DINOv2-small at 224 px")
    with torch.no_grad(), empty_cache():
        print_speeds()
    if sys.argv[1:]:
        print_cost(Path(sys.argv[1]))
