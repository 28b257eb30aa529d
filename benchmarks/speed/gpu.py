"""Whole runs on a GPU, from JPEG files, against plain torch. The ViT-B/16 is untrained.

python benchmarks/speed/gpu.py
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import open_clip
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader

import fairreg
from fairreg.data.inputs import as_inputs
from fairreg.training.features import frozen_features
from fairreg.training.loading import MAX_WORKERS
from frp import BATCH, IMAGES, STEPS, plain_steps
from timing import (
    BASELINES,
    DEVICE,
    RUNTIME,
    announce,
    empty_cache,
    fastest,
    jpeg_files,
    labels,
    seconds,
)


def print_encoding(clip: Any, paths: Sequence[Path]) -> None:
    preprocess = open_clip.image_transform(224, is_train=False)
    encoder = fairreg.resolve_encoder(fairreg.CLIPEncoder(clip), "images", fairreg.Needs())
    encoder.state = encoder.prepare(paths)

    def decode(batch: list[Path]) -> Tensor:
        return torch.stack([preprocess(Image.open(path)) for path in batch])

    def plain() -> None:
        files: Any = paths
        loader = DataLoader(files, 128, num_workers=MAX_WORKERS, collate_fn=decode, pin_memory=True)
        tower = clip.visual.to(DEVICE)
        with torch.no_grad(), torch.autocast(DEVICE.type, RUNTIME.dtype):
            torch.cat([tower(batch.to(DEVICE, non_blocking=True)) for batch in loader]).cpu()

    def ours() -> None:
        with empty_cache():
            frozen_features(encoder, as_inputs(paths), 1, RUNTIME)

    taken, theirs = fastest(ours, plain, repeats=2)
    print(
        f"Encoding, with hashing and the cache: {len(paths) / taken:.0f} images a second, "
        f"{theirs / taken:.2f} times as fast as a DataLoader with as many workers"
    )


def print_fit(clip: Any, paths: Sequence[Path]) -> None:
    y, S = labels(len(paths))
    recipes = fastest(*plain_steps(clip.to(DEVICE), paths[:BATCH]), repeats=20)
    clip.cpu()
    model = fairreg.FRPClassifier(encoder=fairreg.CLIPEncoder(clip), verbose=False)
    torch.cuda.reset_peak_memory_stats()
    with empty_cache():
        taken = seconds(lambda: model.fit(paths, y, sensitive_features=S))
    print(f"The default fit: {taken:.0f} s and {torch.cuda.max_memory_allocated() / 1e9:.1f} GB")
    for name, step in zip(BASELINES, recipes, strict=True):
        print(f"  {name}, scaled up: {STEPS * step:.0f} s, or {STEPS * step / taken:.1f} times")


if __name__ == "__main__":
    announce(f"FRP on {IMAGES:,} JPEG files of 600 x 450")
    network = open_clip.CLIP(**open_clip.get_model_config("ViT-B-16-quickgelu"))
    network.eval().requires_grad_(False)
    with jpeg_files(IMAGES) as files:
        print_encoding(network, files)
        print_fit(network, files)
