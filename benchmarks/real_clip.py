"""FRP on its paper's backbone, CLIP ViT-B/16, on 60/40 splits of HAM10000."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import open_clip
import pandas as pd
from sixty_forty import by_name, encoded, ham10000_images, split, tabulate

import fairreg
from fairreg.datasets import Dataset

Variants = Mapping[str, tuple[str, dict[str, Any]]]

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
    encoder = fairreg.CLIPEncoder(blocks="last")
    return compare(ham10000_images(folder), encoder, ON_THE_EMBEDDING, range(3))[SHOWN]


def on_small_images(folder: Path) -> pd.DataFrame:
    """Small enough for a CPU to train through the image tower. A third of the rows are cases."""
    data = ham10000_images(folder)
    order = np.random.default_rng(0).permutation(len(data))
    malignant = np.asarray(data.y)[order] == 1
    subset = data.take(np.concatenate([order[malignant][:160], order[~malignant][:320]]))
    clip = open_clip.create_model("ViT-B-16-quickgelu", "openai", force_image_size=64)
    table = compare(subset, fairreg.CLIPEncoder(clip), ON_SMALL_IMAGES, range(1))
    return table[["AUC", "gap", "sensitivity"]]


def against_the_papers_time(folder: Path) -> str:
    """The paper's 50 epochs are scaled up from the time that two more of them take."""
    (train, _), encoder = split(ham10000_images(folder), 0), fairreg.CLIPEncoder()
    encoded(train, encoder)

    def seconds(**params: Any) -> float:
        model = fairreg.FRPClassifier(encoder=encoder, verbose=False, **NAMED, **params)
        started = time.process_time()
        model.fit(train.X, train.y, sensitive_features=train.sensitive_features)
        return time.process_time() - started

    default = seconds()
    one, three = (seconds(preset="paper", epochs=epochs) for epochs in (1, 3))
    paper = one + 49 * (three - one) / 2
    return (
        f"On the cached features of {len(train):,} images, the default fits in {default:.0f} s of "
        f'CPU time, which is {paper / default:.0f} times quicker than `preset="paper"`. That '
        "preset's 50 epochs are scaled up from fits of one and three.\n"
    )
