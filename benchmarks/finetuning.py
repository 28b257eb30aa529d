"""Fine-tuning against frozen features, on small images and 60/40 splits of HAM10000.

The frozen features are the last block's. Training ResNet-18's last two blocks takes about half the
time of training all. FCRO's higher AUC on DenseNet-121 may come from its second stage of training
on the stored features, and not from its losses.
"""

from pathlib import Path
from typing import Any

import pandas as pd
from sixty_forty import IN_SHORT, ham10000_images, in_one_cell, tabulate

from fairreg import HuggingFaceEncoder, TimmEncoder, create

VARIANTS = {
    "erm, frozen": ("erm", False),
    "erm, last two blocks": ("erm", "last:2"),
    "erm, fine-tuned": ("erm", True),
    "fcro, frozen": ("fcro", False),
    "fcro, fine-tuned": ("fcro", True),
}
CROPPED: dict[str, Any] = {"blocks": "last", "stretch": False}
# Each backbone with its splits and variants.
BACKBONES = {
    "ResNet-18, 96 px": (
        TimmEncoder("resnet18.a1_in1k", size=96, **CROPPED),
        range(3),
        [*VARIANTS],
    ),
    "DenseNet-121, 64 px": (
        TimmEncoder("densenet121.tv_in1k", size=64),
        range(2),
        ["erm, fine-tuned", "fcro, fine-tuned"],
    ),
    "DINOv2-small, 84 px": (
        HuggingFaceEncoder("facebook/dinov2-small", size=84, **CROPPED),
        range(100, 101),
        ["erm, frozen", "erm, fine-tuned"],
    ),
}


def against_frozen(folder: Path) -> pd.DataFrame:
    data, columns = ham10000_images(folder), {}
    for backbone, (encoder, seeds, labels) in BACKBONES.items():
        models = {
            label: create(method, encoder=encoder, finetune=finetune, verbose=False)
            for label, (method, finetune) in VARIANTS.items()
            if label in labels
        }
        columns[backbone] = in_one_cell(tabulate(data, models, seeds)[IN_SHORT])
    return pd.DataFrame(columns).loc[list(VARIANTS)]
