"""Trials in processes on this machine."""

import contextlib
import multiprocessing
import os
from collections.abc import Sequence
from multiprocessing.managers import SyncManager
from typing import Any

import joblib
import torch

from fairreg._utils.workers import start_worker
from fairreg.benchmark.backends.jobs import Finished, Finishing, Job, fill_cache
from fairreg.benchmark.trials import StudyData
from fairreg.data.items import Items

# Starting a worker takes seconds, and each holds its own copy of the data.
TRIALS_PER_WORKER, MAX_DEFAULT_WORKERS = 4, 8


def run_locally(
    data: StudyData, jobs: Sequence[Job], n_jobs: int | None, verbose: bool
) -> Finishing:
    fill_cache(data, jobs, verbose)  # Outside the generator, so that its bar comes first.
    return _in_processes(data, jobs, default_workers(data, len(jobs)) if n_jobs is None else n_jobs)


def default_workers(data: StudyData, n_trials: int) -> int:
    """One for each GPU, or else each core, as far as the trials make them worth starting."""
    if isinstance(data.rows.inputs.rows, Items):  # A user's dataset may hold an open file.
        return 1
    worthwhile = max(1, min(n_trials // TRIALS_PER_WORKER, MAX_DEFAULT_WORKERS))
    return int(min(torch.cuda.device_count() or joblib.cpu_count(), worthwhile))


def _work(job: Job, data: StudyData, gpus: Any) -> Finished:
    device = gpus.get() if gpus else None
    try:
        return job.run(data, device)
    finally:
        if gpus:
            gpus.put(device)


def _in_processes(data: StudyData, jobs: Sequence[Job], n_jobs: int) -> Finishing:
    n_gpus = torch.cuda.device_count()
    with contextlib.ExitStack() as stack:
        gpus = None
        if n_gpus and n_jobs != 1:
            manager = SyncManager(ctx=multiprocessing.get_context("spawn"))
            manager.start(start_worker, (os.getpid(),))
            gpus = stack.enter_context(manager).Queue()
            for index in range(n_gpus):
                gpus.put(f"cuda:{index}")
        parallel = joblib.Parallel(
            n_jobs,
            return_as="generator_unordered",
            batch_size=1,
            initializer=start_worker,
            initargs=(os.getpid(), __name__),
        )
        yield from parallel(joblib.delayed(_work)(job, data, gpus) for job in jobs)
