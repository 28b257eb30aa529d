"""ERM's AUC on each candidate for the default frozen backbone: python backbones.py DATA_FOLDER"""

import sys
from pathlib import Path

from fairreg.benchmark.config import compare_dataset
from fairreg.datasets import load_table

BACKBONES = ("timm:resnet18.a1_in1k", "hf:facebook/dinov2-small")
TARGETS = {"ham10000": "malignant", "nih_cxr14": "effusion"}

if __name__ == "__main__":
    for name, target in TARGETS.items():
        table = Path(sys.argv[1], name, "metadata.csv")
        data = load_table(table, image="path", target=target, sensitive=["sex"], patient="patient")
        for backbone in BACKBONES:
            study = compare_dataset(
                data, out=None, title=name, methods=["erm"], encoder=backbone, seeds=5
            )
            print(f"{name}, {backbone}: AUC {study.summary()['AUC'].item()}", flush=True)
