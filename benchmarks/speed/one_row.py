"""Times the prediction of one row of 4,608 columns against one of 384, in CPU time.

python benchmarks/speed/one_row.py
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import fairreg
from timing import announce, cpu_time, fastest
from wide import NARROW, WIDE, generated

ROWS, LOCAL_ROWS = 2000, 400
TURNS, CALLS = 25, 3  # Short turns, so that both widths meet the same load.


def predictors(X: pd.DataFrame, y: Any, groups: Any) -> dict[str, Callable[[Any], Any]]:
    """The length of training does not change the time of a prediction, so it is short."""
    who = {"y": y[:ROWS], "sensitive_features": groups[:ROWS]}
    methods = {
        name: fairreg.create(name, epochs=2, verbose=False, random_state=0).fit(X[:ROWS], **who)
        for name in ("erm", "fcro", "frp")
    }
    scores = methods["erm"].predict_proba(X[:ROWS])[:, 1]
    repair = fairreg.ScoreRepair().fit(scores, **who, features=X[:ROWS])
    repaired = fairreg.RepairClassifier(verbose=False, random_state=0).fit(X[:ROWS], **who)
    adapter = fairreg.SiteAdapter(methods["erm"]).fit(X[ROWS:], 1 * (X.iloc[ROWS:, 0] > 0))
    if not (repair.changed_ and repaired.repair_.changed_ and adapter.changed_):
        raise SystemExit("A repair or the adapter changed nothing, so its time would say nothing.")
    models = methods | {"RepairClassifier": repaired, "SiteAdapter": adapter}
    return {name: model.predict_proba for name, model in models.items()} | {
        "ScoreRepair": lambda row: repair.predict_proba(scores[:1], features=row)
    }


def repeat(predict: Callable[[Any], Any], row: Any) -> None:
    for _ in range(CALLS):
        predict(row)


def main() -> None:
    warnings.simplefilter("ignore", fairreg.FairregWarning)
    announce(f"One row of {WIDE:,} columns against one of {NARROW}")
    data = generated(ROWS + LOCAL_ROWS)
    tables = [pd.DataFrame(data.X[:, :width]).add_prefix("x") for width in (NARROW, WIDE)]
    fitted = [predictors(X, data.y, data.sensitive_features) for X in tables]
    for name in fitted[0]:
        for form, convert in [("array", np.array), ("DataFrame", pd.DataFrame.copy)]:
            calls = [
                partial(repeat, own[name], convert(X[:1]))  # type: ignore[operator]
                for own, X in zip(fitted, tables, strict=True)
            ]
            narrow, wide = (
                1000 * t / CALLS for t in fastest(*calls, repeats=TURNS, clock=cpu_time)
            )
            print(f"{name}, {form}: {narrow:.1f} and {wide:.1f} ms, {wide / narrow:.1f} times")


if __name__ == "__main__":
    main()
