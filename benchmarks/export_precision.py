"""How far a model's own mixed precision takes it from float32, in which an exported file computes.

python benchmarks/export_precision.py DATA

It needs a GPU, or a CPU with bfloat16. Elsewhere precision="auto" is float32, and nothing differs.
"""

import sys
from pathlib import Path

import numpy as np
from blocks import image_set

import fairreg

METHODS, TEST_IMAGES = ("erm", "fcro"), 500


def main(folder: Path) -> None:
    data = image_set(folder, "fitzpatrick17k")
    test, train = map(
        data.take, np.split(np.random.default_rng(0).permutation(len(data)), [TEST_IMAGES])
    )
    for method in METHODS:
        model = fairreg.create(method, precision="float32", verbose=False, random_state=0)
        model.fit(train.X, train.y, sensitive_features=train.sensitive_features)
        exact = model.predict_proba(test.X)
        mixed = model.set_params(precision="auto").predict_proba(test.X)
        differences = np.abs(mixed - exact).max(axis=1)
        print(
            f"{method}: probabilities differ by up to {differences.max():.3f}, and by over 0.01 on "
            f"{(differences > 0.01).sum()} of {len(test)} images. Decisions that differ: "
            f"{(model.decide(mixed) != model.decide(exact)).sum()}."
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
