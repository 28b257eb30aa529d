"""Two hospitals whose patients differ, and a model that knows only the first."""

import functools

import numpy as np
import pandas as pd
from scipy.special import expit

import fairreg
from fairreg.datasets import Dataset


def hospital(n_rows, seed, *, away=False, base_rate=-1.5):
    """At home x0 and x1 mark the disease. Away, x1 is recorded higher, and x2 marks it instead."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 8))).add_prefix("x")
    logits = 1.5 * X["x0"] + 1.5 * X["x2" if away else "x1"] + base_rate
    y = pd.Series(1 * (rng.random(n_rows) < expit(logits)), name="sick")
    X["x1"] += 1.5 * away
    sex = rng.choice(["F", "M", None], n_rows, p=[0.47, 0.47, 0.06])
    return Dataset(X, y, pd.DataFrame({"sex": sex}))


def erm(**params):
    settings = {"encoder": "identity", "epochs": 15, "lr": 0.05, "random_state": 0}
    return fairreg.ERMClassifier(**settings | params, verbose=False)


@functools.cache
def home_model(**params):
    """Shared between tests, which must leave it as it is."""
    home = hospital(2000, 0)
    return erm(**params).fit(home.X, home.y)


def adapted(model, rows, **params):
    adapter = fairreg.SiteAdapter(model, **params)
    return adapter.fit(rows.X, rows.y, sensitive_features=rows.sensitive_features)


def auc(model, rows):
    return fairreg.metrics.auc(rows.y, model.predict_proba(rows.X)[:, 1])
