"""Times every feature through Python and through its command, and the start-up, in CPU time.

    python benchmarks/speed/every_feature.py [start-up] [small] [large] [wide] [images]

Both sides write the feature's page, where it has one. A command also starts an interpreter, imports
its libraries, reads its table and writes its files. `one_row.py` times single rows.
"""

import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

import fairreg
from timing import announce, cpu_time, empty_cache, jpeg_files, seconds
from wide import generated

SIZES = {"small": (1000, 32), "large": (100_000, 32), "wide": (2000, 4608), "images": (400, 0)}
LOCAL_ROWS = 300
ATTRIBUTES = ["attribute_0", "attribute_1"]
LABELLED = "--target y --sensitive attribute_0 --sensitive attribute_1"
SCORED = f"scores.csv {LABELLED} --score p"
# Each with the libraries that it cannot do without.
START_UPS = {
    "fairreg --help": "typer",
    "fairreg list": "typer",
    "from fairreg import audit": "pandas, scipy.special",
    "from fairreg import ScoreRepair": "pandas, sklearn.base",
    "from fairreg import ERMClassifier": "pandas, sklearn.base, torch",
    "from fairreg import FRPLoss": "torch",
}

Feature = tuple[Callable[[], object], str | None]


def interpreter(*arguments: str) -> float:
    run = partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True)
    return seconds(run, cpu_time)


def start_up() -> None:
    floors = {names: interpreter("-c", f"import {names}") for names in set(START_UPS.values())}
    for line, libraries in START_UPS.items():
        taken = interpreter(*(["-c", line] if "import" in line else ["-m", *line.split()]))
        print(f"{line}: {taken:.2f} s, against {floors[libraries]:.2f} for {libraries}")


def of_scores(y: Any, groups: pd.DataFrame) -> dict[str, Feature]:
    """The features that take a model's scores, and write the table that their commands read."""
    rng = np.random.default_rng(0)
    p, other = expit(rng.normal(size=(2, len(y))) + np.array(1.5 * y + groups.iloc[:, 0] - 1.5))
    more = pd.DataFrame({"age": rng.integers(20, 90, len(y)), "site": rng.choice([*"ABC"], len(y))})
    dates = np.datetime64("2026-01-01") + rng.integers(365, size=len(y))
    groups.join(more).assign(y=y, p=p, other=other, date=dates).to_csv("scores.csv", index=False)
    who: dict[str, Any] = {"sensitive_features": groups}

    def repair() -> object:
        repaired = fairreg.ScoreRepair().fit(p, y, **who)
        return fairreg.audit_pair(y, p, repaired.predict_proba(p, **who)[:, 1], **who).to_html()

    return {
        "audit": (lambda: fairreg.audit(y, p, **who).to_html(), f"audit {SCORED}"),
        "audit_pair": (
            lambda: fairreg.audit_pair(y, p, other, **who).to_html(),
            f"audit {SCORED} --against other",
        ),
        "audit_values": (
            lambda: fairreg.audit_values(p, **who).to_html(),
            "audit scores.csv --value p --sensitive attribute_0 --sensitive attribute_1",
        ),
        "explain_gap": (
            lambda: fairreg.explain_gap(y, p, covariates=more, **who).to_html(),
            f"audit {SCORED} --explain --covariate age --covariate site",
        ),
        "find_subgroups": (
            lambda: fairreg.find_subgroups(y, p, candidates=groups.join(more)).to_html(),
            f"audit {SCORED} --explore --candidates age --candidates site",
        ),
        "monitor": (
            lambda: fairreg.monitor(y, p, periods=dates, every="month", **who).to_html(),
            f"monitor {SCORED} --period date --every month",
        ),
        "ScoreRepair": (repair, f"repair {SCORED}"),
    }


def of_models(X: Any, y: Any, groups: pd.DataFrame) -> dict[str, Feature]:
    """Those that train or run a model. Each command runs after `fit` has saved one."""
    table = X.join(groups).assign(y=y)
    table.to_parquet("rows.parquet")
    table[:LOCAL_ROWS].to_parquet("local.parquet")
    X, image = (X["path"], "--image path") if "path" in X else (X, "")
    options: dict[str, Any] = {"encoder": "cnn" if image else "auto", "random_state": 0}
    rows = f"rows.parquet {LABELLED} {image} --encoder {options['encoder']}"
    model = fairreg.ERMClassifier(**options, verbose=False)
    local = X[:LOCAL_ROWS], y[:LOCAL_ROWS]

    def compare() -> object:
        study = fairreg.compare(
            X, y, sensitive_features=groups, methods=["erm", "reweight"], seeds=1, budget=1,
            encoder=options["encoder"], n_jobs=1, verbose=False,
        )  # fmt: skip
        return study.to_html()

    def fit(name: str) -> object:
        return fairreg.create(name, **options, verbose=False).fit(X, y, sensitive_features=groups)

    features: dict[str, Feature] = {
        "fit": (lambda: model.fit(X, y), f"fit {rows} --method erm --out model.fairreg"),
        "predict": (lambda: model.predict_proba(X), "predict model.fairreg rows.parquet"),
        "check_shift": (lambda: fairreg.check_shift(model, X).to_html(), None),
        "SiteAdapter": (
            lambda: fairreg.SiteAdapter(model).fit(*local).to_html(),
            f"adapt model.fairreg local.parquet --target y {image}",
        ),
        "export": (lambda: fairreg.export(model, "model.onnx"), "export model.fairreg"),
    }
    if image:  # The encoding benchmarks time training on images.
        return features
    return features | {
        "RepairClassifier": (partial(fit, "repair"), None),
        "compare": (
            compare,
            f"compare {rows} --methods erm,reweight --seeds 1 --budget 1 --jobs 1",
        ),
        "FairSearch": (
            lambda: fairreg.FairSearch(n_jobs=1, verbose=False, random_state=0).fit(
                X, y, sensitive_features=groups
            ),
            None,
        ),
    }


def time_size(size: str, wanted: list[str]) -> None:
    n_rows, width = SIZES[size]
    data = generated(n_rows) if size == "wide" else fairreg.datasets.make_shortcut_table(n_rows)
    y, groups = np.asarray(data.y), pd.DataFrame(data.sensitive_features, columns=ATTRIBUTES)
    with jpeg_files(0 if width else n_rows, 300, 225) as paths:
        X = pd.DataFrame(np.asarray(data.X) if width else {"path": list(map(str, paths))})
        features = of_scores(y, groups) if size in ("small", "large") else {}
        features |= of_models(X.add_prefix("x") if width else X, y, groups)
        for name, (call, command) in features.items():
            if wanted and name not in wanted:
                continue
            line = f"{size}, {name}: {seconds(call, cpu_time):.2f} s in Python"
            if command:
                out = [] if "--out" in command else ["--out", f"{name}{suffix(command)}"]
                line += f", {interpreter('-m', 'fairreg', *command.split(), *out):.2f} s by command"
            print(line, flush=True)


def suffix(command: str) -> str:
    return {"predict": ".parquet", "export": ".onnx"}.get(command.split()[0], "")


def warm_up() -> None:
    """Pay for the imports, which the Python side's times leave out."""
    few = fairreg.datasets.make_shortcut_table(200)
    scores = fairreg.ERMClassifier(epochs=1, verbose=False).fit(few.X, few.y).predict_proba(few.X)
    fairreg.audit(few.y, scores[:, 1], sensitive_features=few.sensitive_features).to_html()


def main() -> None:
    """Arguments that are no size name the features to time."""
    warnings.simplefilter("ignore", fairreg.FairregWarning)
    announce("Every feature")
    parts = [part for part in ["start-up", *SIZES] if part in sys.argv] or ["start-up", *SIZES]
    warm_up()
    for part in parts:
        with tempfile.TemporaryDirectory() as folder, chdir(folder), empty_cache():
            if part == "start-up":
                start_up()
            else:
                time_size(part, [name for name in sys.argv[1:] if name not in parts])


if __name__ == "__main__":
    main()
