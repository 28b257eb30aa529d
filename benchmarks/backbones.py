"""Effusion in ChestX-ray14, on each frozen backbone."""

from pathlib import Path

import pandas as pd
from sixty_forty import in_one_cell

from fairreg import Method, Needs, resolve_encoder
from fairreg.benchmark.config import compare_dataset
from fairreg.datasets import load_table

BACKBONES = (
    "hf:facebook/dinov2-small",
    "timm:resnet18.a1_in1k",
    "timm:densenet121.tv_in1k",
    "clip:ViT-B-16-quickgelu/openai",
)
SHOWN = ("overall", "auc"), ("per-attribute mean", "delta_ed"), ("overall", "sensitivity")


def on_chest_x_rays(folder: Path) -> pd.DataFrame:
    """ERM, and the two methods that need no prompts, on each backbone's features."""
    data = load_table(
        folder / "nih_cxr14/metadata.csv", image="path", target="effusion",
        sensitive=["sex", "age:59"], patient="patient",
    )  # fmt: skip
    tables = {}
    for backbone in BACKBONES:
        encoder = resolve_encoder(backbone, "images", Needs()).set_params(blocks="last")
        study = compare_dataset(
            data, out=None, title=backbone, encoder=encoder, cv=5, seeds=1,
            methods=["erm", "fcro", Method("repair", {"level_up": False})],
        )  # fmt: skip
        figures = [study.by_method(*key)["value"] for key in SHOWN]
        tables[backbone] = in_one_cell(pd.concat(figures, axis=1))
    return pd.DataFrame(tables).T.rename_axis("frozen backbone")
