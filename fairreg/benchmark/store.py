"""Finished trials on disk: one file each, written atomically and named by what made it."""

import contextlib
import inspect
import json
import zipfile
from pathlib import Path
from typing import Any

import joblib
import numpy as np

import fairreg
from fairreg.benchmark.trials import Bench, Outcome, Predictions, Trial
from fairreg.encoder import Encoder
from fairreg.files import atomic_path
from fairreg.training.fitting import rows_digest

FORMAT = 1
PARTS = ("validation", "test")
FIELDS = ("threshold", "seconds", "peak_mib", "warnings")


class TrialStore:
    """A folder of ``KEY.npz`` files. The key covers the data, split, encoder and method."""

    def __init__(self, folder: Path, bench: Bench) -> None:
        self.folder = folder.resolve()
        rules = [bench.order.tolist(), bench.threshold, bench.epoch_selection]
        self._bench = joblib.hash(
            [fairreg.__version__, rows_digest(bench.rows), _plain(bench.encoder), rules]
        )

    def path(self, trial: Trial) -> Path:
        estimator, split = trial.method.estimator, trial.split
        params = {**estimator.get_params(deep=False), **trial.params}
        settings = {k: _plain(v) for k, v in params.items() if k not in ("verbose", "checkpoint")}
        method = [
            repr(type(estimator)),
            _source(type(estimator)),
            settings,
            repr(trial.method.attributes),
        ]
        rows = [part.tobytes() for part in (split.train, split.validation, split.test)]
        return self.folder / f"{joblib.hash([self._bench, method, rows, split.seed])}.npz"


def _source(method: type) -> list[str]:
    """The method's code, so that its author's next edit is not answered from old trials."""
    found = []
    # A class from a notebook has no module to read, but its functions can be read.
    for part in [inspect.getmodule(method), *filter(inspect.isfunction, vars(method).values())]:
        with contextlib.suppress(OSError, TypeError):
            found.append(inspect.getsource(part))  # type: ignore[arg-type]
    return found


def _plain(value: Any) -> Any:
    if isinstance(value, Encoder):
        return repr([value, value.fingerprint])
    # Equal strings hash differently when one of them is also used elsewhere.
    return repr(value) if isinstance(value, str) else joblib.hash(value)


def write_outcome(path: Path, trial: Trial, outcome: Outcome) -> None:
    """Keep a trial that finished. One that failed is tried again by the next sweep."""
    if outcome.error is not None:
        return
    record = {name: getattr(outcome, name) for name in FIELDS}
    about = {"format": FORMAT, "method": trial.method.label, "seed": trial.split.seed}
    arrays: dict[str, Any] = {"record": json.dumps(record | about | {"params": repr(trial.params)})}
    for name in PARTS:
        part = getattr(outcome, name)
        arrays |= {f"{name}_rows": getattr(trial.split, name), f"{name}_decisions": part.decisions}
        if part.scores is not None:
            arrays[f"{name}_scores"] = part.scores
    with atomic_path(path) as temporary:
        np.savez(temporary, **arrays)


def read_outcome(path: Path) -> Outcome | None:
    """A stored trial, or None if it is absent or damaged."""
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            record = json.loads(arrays["record"].item())
            parts = {
                p: Predictions(arrays.get(f"{p}_scores"), arrays[f"{p}_decisions"]) for p in PARTS
            }
    except (FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile):
        return None
    return Outcome(parts["validation"], parts["test"], **{name: record[name] for name in FIELDS})
