"""How much of a planted shortcut the methods remove, on 60/40 splits of generated tables.

A model gains accuracy there by reading the attributes, which go with the label. Of six findings
only the first two do, with one attribute each.
"""

import numpy as np
import pandas as pd
from sixty_forty import IN_SHORT, by_name, in_one_cell, judge, measure, scores_only, split

from fairreg import metrics
from fairreg.datasets import Dataset, make_shortcut_findings, make_shortcut_table

METHODS, SEEDS = ("erm", "repair", "fcro", "frp"), range(3)
TABLES = {
    "1,000 rows, 2 attributes": {"n_rows": 1000, "n_attributes": 2},
    "6,000 rows, 2 attributes": {"n_rows": 6000, "n_attributes": 2},
    "6,000 rows, 8 attributes": {"n_rows": 6000, "n_attributes": 8},
}


def on_findings(method: str, seed: int) -> list[dict[str, object]]:
    train, test = split(make_shortcut_findings(6000, random_state=seed), seed)
    model = scores_only(by_name(method, random_state=seed))
    model.fit(train.X, train.y, sensitive_features=train.sensitive_features)
    records: list[dict[str, object]] = []
    for k, scores in enumerate(model.predict_proba(test.X).T):
        y, attributes = test.y.iloc[:, k], test.sensitive_features
        own = Dataset(test.X, y, attributes.iloc[:, [k] if k < 2 else [0, 1]])
        decided = scores >= np.quantile(scores, 1 - train.y.iloc[:, k].mean())
        name = "2 findings with a shortcut" if k < 2 else "4 beside them without"
        records.append({"data": name, "AUC": metrics.auc(y, scores), **judge(own, decided)})
    return records


def on_tables(method: str, seed: int) -> list[dict[str, object]]:
    records: list[dict[str, object]] = []
    for name, shape in TABLES.items():
        data = make_shortcut_table(**shape, bias=0.65, random_state=seed)
        records.append({"data": name, **measure(by_name(method), data, seed)})
    return records


def tabulate() -> pd.DataFrame:
    columns = {}
    for method in METHODS:
        runs = [
            row for kind in (on_tables, on_findings) for seed in SEEDS for row in kind(method, seed)
        ]
        means = pd.DataFrame(runs).groupby("data", sort=False).mean()
        columns[method] = in_one_cell(means[IN_SHORT], digits=2)
    return pd.DataFrame(columns)
