"""Times the repair and the search on 4,608 columns against their time on 384, in CPU time.

    python benchmarks/speed/wide.py [DATA_FOLDER]

With the folder, the columns are DINOv2-small's for HAM10000, of which the first 384 are its last
output. Without it they are generated, and as strongly correlated.
"""

import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import scale

import fairreg
from fairreg.datasets import Dataset, make_shortcut_table
from timing import announce

NARROW, WIDE, ROWS, MANY_ROWS = 384, 4608, 3600, 10_000


def generated(n_rows: int) -> Dataset:
    """A table's few columns, mixed into many, beside noise whose variances fall as a power law."""
    data, rng = make_shortcut_table(n_rows), np.random.default_rng(0)
    causes = np.c_[scale(data.X) / 4, rng.normal(size=(n_rows, 600)) / np.arange(1, 601) ** 0.6]
    X = causes.astype(np.float32) @ rng.standard_normal((causes.shape[1], WIDE), np.float32)
    return replace(data, X=X + 0.4 * rng.standard_normal(X.shape, np.float32))


def skin_lesions(folder: Path) -> Dataset:
    sys.path.append(str(Path(__file__).parents[1]))
    from sixty_forty import ham10000

    data = ham10000(folder, "auto")
    return data.take(np.random.default_rng(0).permutation(len(data))[:ROWS])


def fits(data: Dataset) -> dict[str, Callable[[Any], Any]]:
    who: dict[str, Any] = {"y": data.y, "sensitive_features": data.sensitive_features}
    plain, narrow = LogisticRegression(C=0.003), scale(data.X[:, :NARROW].astype(float))
    scores = cross_val_predict(plain, narrow, data.y, method="predict_proba")[:, 1]
    search = fairreg.FairSearch(n_jobs=1, verbose=False, random_state=0)

    def repair(X: Any) -> None:
        if not fairreg.ScoreRepair().fit(scores, **who, features=X).changed_:
            raise SystemExit("The repair changed nothing, so its time would say nothing.")

    return {
        "ScoreRepair": repair,
        "RepairClassifier": partial(fairreg.RepairClassifier(verbose=False).fit, **who),
        "FairSearch": partial(search.fit, **who),
    }


def cpu_seconds(fit: Callable[[Any], Any], X: Any) -> float:
    X, started = np.ascontiguousarray(X), time.process_time()
    fit(X)
    return time.process_time() - started


def main() -> None:
    warnings.simplefilter("ignore", fairreg.FairregWarning)
    announce(f"Fits on {WIDE:,} columns against {NARROW}")
    first = skin_lesions(Path(sys.argv[1])) if sys.argv[1:] else generated(ROWS)
    few = first.take(range(300))  # Pays for the imports.
    fairreg.ERMClassifier(epochs=1, verbose=False).fit(few.X[:, :8], few.y)
    for data in (first, generated(MANY_ROWS)):
        for name, fit in fits(data).items():
            if name != "FairSearch" or data is first:
                narrow, wide = (cpu_seconds(fit, data.X[:, :width]) for width in (NARROW, WIDE))
                times = f"{narrow:.1f} s and {wide:.1f} s, {wide / narrow:.1f} times"
                print(f"{name}, {len(data):,} rows: {times}", flush=True)


if __name__ == "__main__":
    main()
