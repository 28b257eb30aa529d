"""What cached views and reduced precision cost in test AUC, on real images.

    python benchmarks/speed/shortcuts.py DATA_FOLDER

ResNet-18 runs at 64 px, since fresh augmentation encodes every image in every epoch, and a CPU
without bfloat16 emulates it slowly.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np

import fairreg
from fairreg.datasets import load_table
from timing import announce

ROWS, TRAIN, SEEDS, EPOCHS = 3600, 1800, 2, 6


def main(folder: Path) -> None:
    announce("ERM on HAM10000")
    data = load_table(
        folder / "ham10000/metadata.csv",
        image="path",
        target="malignant",
        sensitive=["sex", "age:59"],
    )
    order = np.random.default_rng(0).permutation(len(data))
    train, test = data.take(order[:TRAIN]), data.take(order[TRAIN:ROWS])
    encoder = fairreg.TimmEncoder("resnet18.a1_in1k", blocks="last", size=64, stretch=False)

    def auc(**params: Any) -> float:
        scores = []
        for seed in range(SEEDS):
            clf = fairreg.ERMClassifier(encoder=encoder, epochs=EPOCHS, lr=1e-3, random_state=seed)
            clf.set_params(**params).fit(train.X, train.y)
            scores.append(fairreg.metrics.auc(test.y, clf.predict_proba(test.X)))
        return float(np.mean(scores))

    pairs: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
        "4 cached views against fresh augmentation": (
            {"views": 4, "precision": "float32"},
            {"views": "fresh", "precision": "float32"},
        ),
        "bfloat16 against float32": ({"precision": "bfloat16"}, {"precision": "float32"}),
    }
    for title, (fast, exact) in pairs.items():
        ours, reference = auc(**fast), auc(**exact)
        print(f"{title}: AUC {ours:.4f} against {reference:.4f} (target: within 0.01)", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
