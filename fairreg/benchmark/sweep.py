"""Runs the trials that a folder does not hold yet, on the backend that the user names."""

import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from fairreg._utils.progress import track
from fairreg._utils.termination import unwinding_on_termination
from fairreg.benchmark.backends.jobs import Backend, Job
from fairreg.benchmark.backends.local import run_locally
from fairreg.benchmark.backends.ray import run_on_ray
from fairreg.benchmark.backends.slurm import Slurm
from fairreg.benchmark.store import TrialStore, read_outcome, write_outcome
from fairreg.benchmark.trials import Outcomes, StudyData, Trial
from fairreg.data.unreadable import listing_unreadable
from fairreg.errors import InputError, import_extra, unknown_name

BACKENDS = ("local", "ray", "slurm")


def make_backend(
    name: str,
    n_jobs: int | None,
    out: str | os.PathLike[str] | None = None,
    slurm: Mapping[str, Any] | None = None,
    *,
    verbose: bool = False,
) -> Backend:
    """Refuse, before any work, a backend that cannot run."""
    if name not in BACKENDS:
        raise unknown_name("backend", name, BACKENDS)
    if name == "slurm":
        return Slurm(n_jobs, out, slurm or {}).run
    if slurm:
        raise InputError(f"Slurm's settings are given, and the backend is {name!r}. Name 'slurm'.")
    if name == "local":
        return partial(run_locally, n_jobs=n_jobs, verbose=verbose)
    if n_jobs == 0:
        raise InputError("n_jobs is 0. Give the number of trials to run at a time.")
    return partial(run_on_ray, ray=import_extra("ray", "ray"), n_jobs=n_jobs)


def run_trials(
    data: StudyData,
    trials: Sequence[Trial],
    backend: Backend,
    folder: Path | None = None,
    *,
    verbose: bool = False,
) -> Outcomes:
    """Return each trial's outcome, in their order."""
    with listing_unreadable(data.rows.inputs):
        store = None if folder is None else TrialStore(folder, data)
        paths = [store.path(trial) if store else None for trial in trials]
    done = {i: outcome for i, path in enumerate(paths) if path and (outcome := read_outcome(path))}
    if jobs := [Job(i, trials[i], paths[i]) for i in range(len(trials)) if i not in done]:
        with unwinding_on_termination(), closing(backend(data, jobs)) as finishing:
            for i, outcome in track(finishing, len(jobs), "Trials", verbose=verbose):
                done[i], path = outcome, paths[i]
                if path and not read_outcome(path, warn=False):  # Ray's workers file nothing.
                    write_outcome(path, trials[i], outcome)
    return {trial: done[i] for i, trial in enumerate(trials)}
