"""FRP on its paper's backbone, CLIP ViT-B/16, on 60/40 splits of HAM10000."""

import math
import sys
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import open_clip
import pandas as pd
from sixty_forty import by_name, encoded, ham10000_images, split, tabulate

import fairreg
from fairreg.datasets import Dataset
from fairreg.nn.runtime import choose_runtime
from fairreg.training import feeds
from fairreg.training.features import frozen_features

sys.path.append(str(Path(__file__).with_name("speed")))
from frp import BATCH, EPOCHS, plain_steps
from timing import cpu_time, empty_cache, one_thread, seconds

Variants = Mapping[str, tuple[str, dict[str, Any]]]

N_TIMED = 64
cpu_seconds = partial(seconds, clock=cpu_time)
SHOWN = ["AUC", "gap", "change", "sensitivity"]
NAMED: dict[str, Any] = {"class_names": ["benign skin lesion", "malignant skin lesion"]}
ON_ALL_BLOCKS: Variants = {
    "erm": ("erm", {}),
    "frp": ("frp", NAMED),
    "frp, no variance loss": ("frp", NAMED | {"lambda_fair": 0}),
    "frp, prompts not trained": ("frp", NAMED | {"epochs": 1, "lr": 1e-12}),
    "frp, no graph": ("frp", NAMED | {"graph": False}),
    "frp, flat graph": ("frp", NAMED | {"hyperbolic": False}),
    "fcro": ("fcro", {}),
}
ON_THE_EMBEDDING: Variants = {
    "erm": ("erm", {}),
    "coop": ("coop", NAMED),
    "frp, no heads": ("frp", NAMED | {"head_folds": 0}),
    "frp, paper": ("frp", NAMED | {"preset": "paper"}),
    "fcro": ("fcro", {}),
    "repair": ("repair", {}),
    "clip, zero-shot": ("clip", NAMED),
}
ON_SMALL_IMAGES: Variants = {
    "erm": ("erm", {}),
    **{name: (name, NAMED) for name in ("frp", "coop", "cocoop", "vpt", "maple", "fairclip")},
    "clip, zero-shot": ("clip", NAMED),
}


def compare(data: Dataset, encoder: Any, variants: Variants, seeds: range) -> pd.DataFrame:
    # Otherwise the splits, which run side by side, would each encode the same images.
    encoded(data, encoder)
    models = {
        label: by_name(name, encoder=encoder, verbose=False, **params)
        for label, (name, params) in variants.items()
    }
    return tabulate(data, models, seeds)


def on_all_blocks(folder: Path) -> pd.DataFrame:
    return compare(ham10000_images(folder), fairreg.CLIPEncoder(), ON_ALL_BLOCKS, range(5))[SHOWN]


def on_the_embedding(folder: Path) -> pd.DataFrame:
    """The last row has all the blocks, so no change from this ERM is shown for it."""
    data, seeds = ham10000_images(folder), range(3)
    published = compare(data, fairreg.CLIPEncoder(blocks="last"), ON_THE_EMBEDDING, seeds)
    default = compare(data, fairreg.CLIPEncoder(), {"frp, default": ("frp", NAMED)}, seeds)
    return pd.concat([published, default])[SHOWN]


def on_small_images(folder: Path) -> pd.DataFrame:
    """Small enough for a CPU to train through the image tower. A third of the rows are cases."""
    data = ham10000_images(folder)
    order = np.random.default_rng(0).permutation(len(data))
    malignant = np.asarray(data.y)[order] == 1
    subset = data.take(np.concatenate([order[malignant][:160], order[~malignant][:320]]))
    clip = open_clip.create_model("ViT-B-16-quickgelu", "openai", force_image_size=64)
    table = compare(subset, fairreg.CLIPEncoder(clip), ON_SMALL_IMAGES, range(1))
    return table[["AUC", "gap", "sensitivity"]]


@one_thread()
def default_seconds(train: Dataset, encoder: Any, precision: str) -> tuple[float, float]:
    """The default's time to encode the files, scaled up from a sample, and to fit on them."""
    sample = train.take(np.arange(N_TIMED))
    with empty_cache():
        encode = partial(encoded, sample, encoder, precision, device="cpu")
        cold, warm = cpu_seconds(encode), cpu_seconds(encode)
    model = fairreg.FRPClassifier(
        encoder=encoder, device="cpu", precision=precision, verbose=False, **NAMED
    )
    fit = partial(model.fit, train.X, train.y, sensitive_features=train.sensitive_features)
    # Both precisions read one cache, which saves a pass over all the images.
    cached = choose_runtime("auto", "auto", images=True, verbose=False)

    def from_that_cache(encoder: Any, inputs: Any, views: int, _: object) -> Any:
        return frozen_features(encoder, inputs, views, cached)

    with mock.patch.object(feeds, "frozen_features", from_that_cache):
        return (cold - warm) * len(train) / N_TIMED, cpu_seconds(fit)


def against_the_papers_time(folder: Path) -> pd.DataFrame:
    """The default from JPEG files, against the paper's recipe scaled up from its steps."""
    (train, _), encoder = split(ham10000_images(folder), 0), fairreg.CLIPEncoder()
    encoded(train, encoder)
    step = plain_steps(encoder.network, list(train.X)[:BATCH])[0]
    with one_thread():
        recipe = EPOCHS * math.ceil(len(train) / BATCH) * min(cpu_seconds(step) for _ in range(3))
    rows = {"the paper's recipe, float32": [f"{recipe / 60:.0f}", "", ""]}
    for precision in ("float32", "bfloat16"):
        encoding, training = default_seconds(train, encoder, precision)
        total = encoding + training
        shown = [f"{total / 60:.1f}", f"{encoding / total:.0%}", f"{recipe / total:.0f}x"]
        rows[f"the default, {precision}"] = shown
    columns = ["CPU minutes", "encoding", "speed"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("FRP")
