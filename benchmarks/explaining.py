"""Explains ERM's gap in age on HAM10000 by diagnosis and site."""

from pathlib import Path

import numpy as np
import pandas as pd
from sixty_forty import ham10000_images, ham10000_scores, split

import fairreg
from fairreg.auditing import Explanation, tables


def scored_lesions(folder: Path) -> pd.DataFrame:
    """The metadata, with ERM's held-out score of every image: out of fold, or on the test rows."""
    parts = split(ham10000_images(folder), seed=0)
    table = pd.read_csv(folder / "ham10000/metadata.csv")
    table.index = pd.Index([Path(path).name for path in table["path"]])
    names = [Path(path).name for part in parts for path in np.ravel(part.X)]
    scores = np.concatenate(ham10000_scores(folder, "auto", 0))
    return table.loc[names].assign(score=scores).reset_index(drop=True)


def explain(lesions: pd.DataFrame) -> Explanation:
    return fairreg.explain_gap(
        lesions["malignant"],
        lesions["score"],
        sensitive_features={"age": np.where(lesions["age"] < 60, "under 60", "60 or over")},
        covariates=lesions[["dx", "site"]],
        patients=lesions["patient"],
    )


def on_ham10000(folder: Path) -> pd.DataFrame:
    why = explain(scored_lesions(folder))
    parts = tables.gap_parts(why.table, why.audit).droplevel("attribute")
    return parts[["worse group", "observed", "case mix", "threshold", "discrimination"]]
