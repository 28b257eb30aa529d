"""Generated scores for the tests of repairs. It loads no torch."""

import numpy as np
import pandas as pd
from scipy.special import expit, logit

import fairreg

WHO = ["sex", "age"]
SCALES = {
    "probabilities": lambda p: p,
    "percentages": lambda p: 100 * p,
    "logits": logit,
    "thousands": lambda p: 1000 * p,
    "ratings": lambda p: np.ceil(10 * p),
}


def patients(n, seed=0):
    """`p` is the true risk, which is higher in men and in the old. `today` is a noisier model."""
    rng = np.random.default_rng(seed)
    male, old = rng.random((2, n)) < 0.5
    prior = -2 + 0.6 * male + 1.4 * old
    y = 1 * (rng.random(n) < expit(prior))
    logits = prior + 2 * rng.normal(2 * y - 1)
    return pd.DataFrame(
        {
            "y": y,
            "p": expit(logits),
            "today": 1 * (logits + rng.normal(0, 2, n) > 0),
            "sex": np.where(male, "M", "F"),
            "age": np.where(old, "old", "young"),
            "z0": rng.normal(3 * male),
            "z1": rng.normal(3 * old),
        }
    )


def inputs(table, by_features=False):
    features = table[["z0", "z1"]] if by_features else None
    return {"sensitive_features": table[WHO], "features": features}


def by_group(table, values):
    """The mean in each intersectional group."""
    return pd.Series(np.asarray(values, float), table.index).groupby([table.sex, table.age]).mean()


def sensitivities(table, decided):
    return by_group(table[table.y == 1], np.asarray(decided)[table.y == 1])


def false_alarms(table, decided):
    return int((np.asarray(decided) > table.y).sum())


def gap(table, decided):
    each = [fairreg.metrics.delta_ed(table.y, decided, sensitive_features=table[a]) for a in WHO]
    return np.mean(each)
