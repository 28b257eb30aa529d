"""Fine-tuning against frozen features, on 60/40 splits of HAM10000."""

from pathlib import Path
from typing import Any

import pandas as pd
from sixty_forty import ham10000_images, tabulate

import fairreg

SPLITS = range(3)
SHOWN = ["AUC", "gap", "change", "sensitivity"]


def models() -> dict[str, Any]:
    variants = {
        "erm, fine-tuned": ("erm", True),
        "fcro, fine-tuned": ("fcro", True),
        "erm, last two blocks": ("erm", "last:2"),
        "erm, frozen": ("erm", False),
        "fcro, frozen": ("fcro", False),
    }
    encoder = fairreg.TimmEncoder("resnet18.a1_in1k", blocks="last", size=96, stretch=False)
    return {
        label: fairreg.create(name, encoder=encoder, finetune=finetune, verbose=False)
        for label, (name, finetune) in variants.items()
    }


def against_frozen(folder: Path) -> pd.DataFrame:
    """ResNet-18 at 96 px."""
    return tabulate(ham10000_images(folder), models(), SPLITS)[SHOWN]


def densenet(folder: Path) -> pd.DataFrame:
    """The backbone of FCRO's paper, at 64 px."""
    encoder = fairreg.TimmEncoder("densenet121.tv_in1k", size=64)
    variants = {
        f"{name}, fine-tuned": fairreg.create(name, encoder=encoder, finetune=True, verbose=False)
        for name in ("erm", "fcro")
    }
    return tabulate(ham10000_images(folder), variants, SPLITS[:2])[SHOWN]


def transformer(folder: Path) -> pd.DataFrame:
    """ERM on the default backbone, at 84 px and on one split."""
    encoder = fairreg.HuggingFaceEncoder(
        "facebook/dinov2-small", blocks="last", size=84, stretch=False
    )
    variants = {
        label: fairreg.ERMClassifier(encoder=encoder, finetune=finetune, verbose=False)
        for label, finetune in [("erm, fine-tuned", True), ("erm, frozen", False)]
    }
    table = tabulate(ham10000_images(folder), variants, range(100, 101))
    return table[SHOWN].drop(columns="change")
