"""Small generated inputs and models for the tests."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image

import fairreg
from fairreg.datasets import make_shortcut_images, make_shortcut_table
from fairreg.encoders import probe
from fairreg.nn import runtime
from fairreg.nn.layers import Features

RESNET, DINO = "timm:resnet18.a1_in1k", "hf:facebook/dinov2-small"
BUNDLED = [spec.name for spec in fairreg.list_debiasers() if spec.package == "fairreg"]
METHODS = [name for name in BUNDLED if isinstance(fairreg.create(name), fairreg.Debiaser)]
CLIP_ONLY = [name for name in METHODS if fairreg.create(name).needs.clip]
ON_TABLES = [name for name in METHODS if name not in CLIP_ONLY]

TINY_CLIP = {
    "embed_dim": 32,
    "vision_cfg": {"image_size": 16, "layers": 3, "width": 32, "head_width": 16, "patch_size": 4},
    "text_cfg": {"context_length": 77, "vocab_size": 49408, "width": 16, "heads": 2, "layers": 3},
}
# The garbage collector would take a third of a short process's time, in imports and at its exit.
QUICK_START = "import atexit, gc; gc.set_threshold(100_000); atexit.register(gc.freeze)"


def small_mlp():
    """In place of the default network for tables, where its width is beside the point."""
    return fairreg.MLPEncoder(hidden=(16, 16))


def table(n=300, seed=0, **options):
    data = make_shortcut_table(n, random_state=seed, **options)
    return data.X, data.y, data.sensitive_features


def images(n=60, seed=0):
    data = make_shortcut_images(n, random_state=seed)
    return data.X, data.y, data.sensitive_features


def image_files(folder, n=40, seed=0):
    X, y, S = images(n, seed)
    paths = [folder / f"{i}.png" for i in range(n)]
    for path, pixels in zip(paths, X, strict=True):
        Image.fromarray(pixels).save(path)
    return paths, y, S


def manifest(folder, n=120):
    paths, y, S = image_files(folder, n)
    ids = [f"{i // 2:03d}" for i in range(n)]
    rows = pd.DataFrame(
        {"id": ids, "path": [p.name for p in paths], "dx": np.where(y, "ill", "well")}
    )
    pd.concat([rows, S], axis=1).to_csv(folder / "data.csv", index=False)
    return folder / "data.csv"


def save_clip(folder, config=TINY_CLIP):
    import open_clip
    import safetensors.torch

    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    torch.manual_seed(0)
    model = open_clip.create_model(f"local-dir:{folder}")
    state = {name: tensor.contiguous() for name, tensor in model.state_dict().items()}
    safetensors.torch.save_file(state, folder / "open_clip_model.safetensors")
    return folder


class Counting(fairreg.ImageEncoder):
    """A pretrained encoder that is tiny, and counts the real images that its network sees."""

    seen = 0

    def __init__(self, weights=0, size=8):
        self.weights = weights
        self.size = size

    def preprocessing(self, X):
        return {"size": self.size, "mean": [0.5] * 3, "std": [0.25] * 3}

    def module(self):
        layer = torch.nn.Linear(3 * self.size**2, 24)
        generator = torch.Generator().manual_seed(self.weights)
        for parameter in layer.parameters():
            torch.nn.init.normal_(parameter, std=0.1, generator=generator)
        return Features(_Counter(), layer, dim=24)

    @property
    def fingerprint(self):
        return f"weights {self.weights}"


class _Counter(torch.nn.Flatten):
    def forward(self, x):
        Counting.seen += len(x) * (runtime._active.get() is not probe.FLOAT32)
        return super().forward(x)


def python(code, *arguments, **options):
    """Run code in a new interpreter that can import the tests; return what it prints."""
    done = subprocess.run(command(code, *arguments), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def command(code, *arguments):
    here = Path(__file__).parent
    folders = [
        str(folder) for folder in (here, here.parent / "benchmark", here.parent / "encoders")
    ]
    prelude = f"{QUICK_START}; import sys; sys.path[:0] = {folders!r}\n"
    return [sys.executable, "-c", prelude + code, *map(str, arguments)]


class Interrupted(fairreg.FCROClassifier):
    """Stops as Ctrl-C would, once its penalties have been computed `calls_left` times."""

    calls_left = float("inf")

    def _train_target(self, model, encoder, sensitive_of, *rest):
        def counted(batch):
            Interrupted.calls_left -= 1
            if Interrupted.calls_left < 0:
                raise KeyboardInterrupt
            return sensitive_of(batch)

        super()._train_target(model, encoder, counted, *rest)
