"""What each promise of the repair does to ERM's decisions on HAM10000.

In each 60/40 split, the repair is fitted on the training rows' out-of-fold scores. Its own
decisions are measured on the test rows.
"""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sixty_forty import SEEDS, ham10000_images, ham10000_scores, judge, split

from fairreg import FairregWarning, ScoreRepair
from fairreg.datasets import Dataset

REPAIRS: dict[str, dict[str, Any]] = {
    "the default repair": {},
    "without levelling up": {"level_up": False},
    "calibration": {"constraints": "calibration"},
    "sensitivity 0.9 required": {"require": {"sensitivity": 0.9}},
}
FORMS = {"gap": "{:.3f}", "change": "{:+.0%}", "missed": "{:.0f}", "false alarms": "{:.0f}"}


def describe(test: Dataset, decided: Any) -> dict[Any, float]:
    """The gap, the errors per 1,000 lesions, and each group's sensitivity."""
    y, groups = np.asarray(test.y) == 1, test.sensitive_features.astype(str).agg(", ".join, axis=1)
    return {
        "gap": judge(test, decided)["gap"],
        "missed": 1000 * np.mean(y & ~decided),
        "false alarms": 1000 * np.mean(~y & decided),
        **pd.Series(decided[y]).groupby(groups.to_numpy()[y]).mean().to_dict(),
    }


def measure(data: Dataset, seed: int, held_out: Any, scores: Any) -> pd.DataFrame:
    train, test = split(data, seed)
    decisions = {"ERM": scores >= np.sort(held_out)[-train.y.sum()]}
    for name, params in REPAIRS.items():
        fix = ScoreRepair(**params, random_state=seed)
        with warnings.catch_warnings(action="ignore", category=FairregWarning):
            fix.fit(held_out, train.y, sensitive_features=train.sensitive_features)
        decisions[name] = fix.predict(scores, sensitive_features=test.sensitive_features) == 1
    return pd.DataFrame({name: describe(test, decided) for name, decided in decisions.items()}).T


def on_ham10000(folder: Path) -> pd.DataFrame:
    data = ham10000_images(folder)
    runs = [measure(data, seed, *ham10000_scores(folder, "last", seed)) for seed in SEEDS]
    means = pd.concat(runs).groupby(level=0, sort=False).mean().rename_axis("decisions")
    means.insert(1, "change", means["gap"] / means["gap"].iloc[0] - 1)
    cells = {name: own.map(FORMS.get(str(name), "{:.2f}").format) for name, own in means.items()}
    return pd.DataFrame(cells).replace("+0%", "")
