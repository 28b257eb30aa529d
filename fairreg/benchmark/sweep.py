"""Runs the trials that a folder does not hold yet, and reports how they went."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from fairreg._utils.progress import track
from fairreg.benchmark.backends import make_backend
from fairreg.benchmark.backends.jobs import Backend, Job
from fairreg.benchmark.store import TrialStore, read_outcome, write_outcome
from fairreg.benchmark.trials import Outcome, StudyData, Trial
from fairreg.data.unreadable import listing_unreadable
from fairreg.report.statements import Statement, study_notes


def run_trials(
    data: StudyData,
    trials: Sequence[Trial],
    *,
    folder: Path | None = None,
    n_jobs: int | None = None,
    backend: str | Backend = "local",
    verbose: bool = True,
) -> list[Outcome]:
    """Return each trial's outcome."""
    if isinstance(backend, str):
        backend = make_backend(backend, n_jobs, folder, verbose=verbose)
    with listing_unreadable(data.rows.inputs):
        store = None if folder is None else TrialStore(folder, data)
        paths = [store.path(trial) if store else None for trial in trials]
    done = {i: outcome for i, path in enumerate(paths) if path and (outcome := read_outcome(path))}
    if jobs := [Job(i, trials[i], paths[i]) for i in range(len(trials)) if i not in done]:
        for i, outcome in track(backend.run(data, jobs), len(jobs), "Trials", verbose=verbose):
            done[i], path = outcome, paths[i]
            if path and not path.exists():  # The worker's disk may be another machine's.
                write_outcome(path, trials[i], outcome)
    return [done[i] for i in range(len(trials))]


def trial_notes(trials: Sequence[Trial], outcomes: Sequence[Outcome]) -> list[Statement]:
    """What failed or warned, once for each method and message."""
    counts = Counter[tuple[str, bool, str]]()
    for trial, outcome in zip(trials, outcomes, strict=True):
        failed, messages = bool(outcome.error), filter(None, [outcome.error, *outcome.warnings])
        counts.update((trial.method.label, failed, message) for message in messages)
    return [study_notes.TrialMessage(*key, count) for key, count in counts.items()]
