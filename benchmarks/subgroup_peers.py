"""`find_subgroups` beside AIF360's `bias_scan`, on 10,000 rows and 20 columns.

`bias_scan` gets the cases, their decisions and the numeric columns in quartiles, one of which is
the planted cut. It returns its best subgroup with no p-value, so any subgroup counts as reported.
"""

import time
from typing import Any

import numpy as np
import pandas as pd
from review_simulation import cohort, overlap

from fairreg import find_subgroups
from fairreg.data.groups import Flags

DATASETS = 10
PENALTIES = (1e-17, 2.0)  # Its default, and one that asks for short rules.


def ours(data: dict[str, Any], scores: Any) -> Flags | None:
    found = find_subgroups(data["y"], scores, candidates=data["table"], threshold=0.5)
    rules = found.table.query("exceeds_noise")["rule"]
    return found.rows(rules.iloc[0]) if len(rules) else None


def theirs(data: dict[str, Any], scores: Any, penalty: float) -> Flags | None:
    from aif360.detectors.mdss_detector import bias_scan

    table = data["table"].apply(lambda c: pd.qcut(c, 4, labels=False) if c.dtype.kind == "f" else c)
    cases, decided = table[data["y"]], pd.Series(1 * (scores[data["y"]] >= 0.5))
    rule, _ = bias_scan(
        cases.reset_index(drop=True).astype(object), decided, favorable_value=1,
        overpredicted=True, penalty=penalty,
    )  # fmt: skip
    return np.asarray(table[list(rule)].isin(rule).all(axis=1)) if rule else None


def tabulate() -> pd.DataFrame:
    searches = {"find_subgroups": ours} | {
        f"bias_scan, penalty {p:g}": lambda data, scores, p=p: theirs(data, scores, p)
        for p in PENALTIES
    }
    rows = []
    for seed in range(DATASETS):
        data = cohort(10_000, 1, np.random.default_rng(seed))
        for name, search in searches.items():
            started = time.process_time()
            on_fair, on_biased = (search(data, data[scores]) for scores in ("fair", "biased"))
            shared = 0 if on_biased is None else overlap(on_biased, data["planted"])
            rows.append((name, on_fair is not None, shared, (time.process_time() - started) / 2))
    runs = pd.DataFrame(rows, columns=["search", "reports", "overlap", "seconds"])
    searched = runs.groupby("search", sort=False)
    return pd.DataFrame({
        "reports on fair data": searched["reports"].sum().map(f"{{}} of {DATASETS}".format),
        "overlap": searched["overlap"].mean().map("{:.2f}".format),
        "CPU seconds": searched["seconds"].mean().map("{:.1f}".format),
    })  # fmt: skip
