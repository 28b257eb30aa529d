"""FRP on its paper's backbone, CLIP ViT-B/16, on 60/40 splits of HAM10000."""

from pathlib import Path
from typing import Any

import pandas as pd
from sixty_forty import encoded, ham10000_images, tabulate

import fairreg

SPLITS = range(3)
SHOWN = ["AUC", "gap", "change", "sensitivity"]
ENCODER = "clip:ViT-B-16-quickgelu/openai"
CLASS_NAMES = ["benign skin lesion", "malignant skin lesion"]


def models() -> dict[str, Any]:
    named = {"class_names": CLASS_NAMES}
    variants: dict[str, tuple[str, dict[str, Any]]] = {
        "erm": ("erm", {}),
        "coop": ("coop", named),
        "frp": ("frp", named),
        "frp, paper": ("frp", named | {"preset": "paper"}),
        "fcro": ("fcro", {}),
        "repair": ("repair", {"level_up": False}),
        "clip, zero-shot": ("clip", named),
    }
    return {
        label: fairreg.create(name, encoder=ENCODER, verbose=False, **params)
        for label, (name, params) in variants.items()
    }


def on_skin_lesions(folder: Path) -> pd.DataFrame:
    data = ham10000_images(folder)
    # Otherwise the splits, which run side by side, would each encode the same images.
    encoded(data, fairreg.resolve_encoder(ENCODER, "images", fairreg.Needs()))
    return tabulate(data, models(), SPLITS)[SHOWN]
