"""The README's picture: the first screen of a real report. It needs Chromium."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
from sixty_forty import by_name, scores_only
from sklearn.model_selection import StratifiedKFold
from studies import ROOT

import fairreg
from fairreg.datasets import Dataset, load_table


def held_out_scores(method: str, data: Dataset) -> np.ndarray:
    """Each lesion's score from a model that was trained on the other four folds."""
    scores = np.empty(len(data))
    for kept, held in StratifiedKFold(5, shuffle=True, random_state=0).split(data.X, data.y):
        train, model = data.take(kept), scores_only(by_name(method, random_state=0))
        model.fit(train.X, train.y, sensitive_features=train.sensitive_features)
        scores[held] = model.predict_proba(data.take(held).X)[:, 1]
    return scores


def first_screen(folder: Path) -> str:
    data = load_table(
        folder / "ham10000/metadata.csv", image="path", target="malignant",
        sensitive=["sex", "age:59"], missing=["unknown"],
    )  # fmt: skip
    before, after = (held_out_scores(name, data) for name in ("erm", "repair"))
    pair = fairreg.audit_pair(
        data.y, before, after, sensitive_features=data.sensitive_features,
        threshold="prevalence", model_names=("ERM", "Repair"), target_name="malignant",
    )  # fmt: skip
    with tempfile.TemporaryDirectory() as scratch:
        page = Path(scratch, "report.html")
        pair.to_html(page)
        flags = ["--headless", "--no-sandbox", "--hide-scrollbars", "--window-size=1100,860"]
        picture = f"--screenshot={ROOT / 'docs/report.png'}"
        subprocess.run(
            ["chromium", *flags, picture, page.as_uri()], check=True, capture_output=True
        )
    return "![The first screen of a report on a repair](report.png)\n"
