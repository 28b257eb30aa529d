"""Finished trials on disk: one file each, written atomically and named by what made it."""

import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from fairreg._utils.digests import digest
from fairreg._utils.files import atomic_path
from fairreg.benchmark.trials import Outcome, Outputs, StudyData, Trial
from fairreg.encoders.base import Encoder, resolve_encoder
from fairreg.errors import FairregError, FairregWarning
from fairreg.needs import Needs
from fairreg.nn.runtime import seeded
from fairreg.training.identity import data_identity, fit_identity, method_identity

FORMAT = 1
PARTS = ("validation", "test")
FIELDS = ("threshold", "seconds", "peak_mib", "warnings", "encoding")


class TrialStore:
    """A folder of ``KEY.npz`` files, each named by the identity of its fit."""

    def __init__(self, folder: Path, data: StudyData) -> None:
        self.folder, self._study = folder.resolve(), data
        self._shared_data = self._data(data.encoder, Needs())
        self._methods: dict[str, tuple[str, str]] = {}

    def path(self, trial: Trial) -> Path:
        data, method, split = self._study, trial.method, trial.split
        if method.label not in self._methods:
            own = method.own_encoder
            inputs = self._shared_data if own is None else self._data(own, method.needs)
            identity = method_identity(method.estimator, with_outer_data=True)
            self._methods[method.label] = identity, inputs
        identity, inputs = self._methods[method.label]
        rules = [data.target.classes.tolist(), data.threshold, data.epoch_selection, data.probes]
        rules.append(data.local_labels)
        settings = digest([identity, trial.params, method.attributes, rules])
        rows = [split.train, split.validation, split.test, split.site, split.outside]
        return self.folder / f"{fit_identity(settings, inputs, rows, split.seed)}.npz"

    def _data(self, encoder: Encoder | str, needs: Needs) -> str:
        rows = self._study.rows
        try:
            with seeded(0):
                prepared = resolve_encoder(encoder, rows.inputs.kind, needs)
                prepared.state = prepared.prepare(rows.inputs.rows)
                cohorts = self._study.external.items()
                outside = [(name, data_identity(each, prepared)) for name, each in cohorts]
                return digest([data_identity(rows, prepared), outside])
        except FairregError:
            if encoder is self._study.encoder:
                raise
            return ""  # Its trials fail for the same reason, and are reported.


def write_outcome(path: Path, trial: Trial, outcome: Outcome) -> None:
    """Keep a trial that finished. One that failed is tried again by the next sweep."""
    if outcome.error is not None:
        return
    record = {name: getattr(outcome, name) for name in FIELDS} | {"cohorts": [*outcome.outside]}
    record |= {"adapted": [*outcome.adapted]}
    record |= {"format": FORMAT, "method": trial.method.label, "seed": trial.split.seed}
    arrays: dict[str, Any] = {"record": json.dumps(record | {"params": repr(trial.params)})}
    arrays |= {f"{name}_rows": getattr(trial.split, name) for name in PARTS}
    parts = {name: getattr(outcome, name) for name in PARTS}
    parts |= {f"outside{k}": part for k, part in enumerate(outcome.outside.values())}
    parts |= {f"adapted{k}": part for k, part in enumerate(outcome.adapted.values())}
    for name, part in parts.items():
        arrays[f"{name}_decisions"] = part.decisions
        if part.scores is not None:
            arrays[f"{name}_scores"] = part.scores
    with atomic_path(path, private=True) as temporary:  # It holds each patient's score.
        np.savez(temporary, **arrays)


def read_outcome(path: Path, *, warn: bool = True) -> Outcome | None:
    """A stored trial, or None if it is absent or damaged."""
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            unused: dict[str, Any] = {"cohorts": [], "adapted": [], "encoding": None}
            record = unused | json.loads(arrays["record"].item())

            def outputs(name: str) -> Outputs:
                return Outputs(arrays.get(f"{name}_scores"), arrays[f"{name}_decisions"])

            return Outcome(
                outputs("validation"),
                outputs("test"),
                {name: outputs(f"outside{k}") for k, name in enumerate(record["cohorts"])},
                adapted={name: outputs(f"adapted{k}") for k, name in enumerate(record["adapted"])},
                **{name: record[name] for name in FIELDS},
            )
    except FileNotFoundError:
        return None
    except Exception as error:  # Damage shows in the zip, the arrays or the record.
        if warn:
            message = f"The trial {path} is damaged ({error}), and is run again."
            warnings.warn(message, FairregWarning, stacklevel=2)
        return None
