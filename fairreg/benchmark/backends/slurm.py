"""Trials as a Slurm job array, through submitit."""

import datetime
import math
import os
import re
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairreg.benchmark.backends.jobs import Finished, Finishing, Job, fill_cache
from fairreg.benchmark.backends.slurm_queue import (
    Ended,
    ending,
    read_when_visible,
    refresh,
    submitted,
    vanished,
)
from fairreg.benchmark.store import read_outcome
from fairreg.benchmark.trials import Outcome, StudyData
from fairreg.encoders.cache import Overflow
from fairreg.errors import FairregError, InputError, TrainingError, import_extra, unknown_name

MAX_ARRAY = 1000  # Slurm's default limit.
DEFAULT_PARALLELISM = 50
COMMANDS = ("sbatch", "srun", "squeue", "scancel")
NOT_SHARED = "Its file is not on the shared disk. Run the study again to resume."

_NAME, _COUNT = (r"\S+", "a name without spaces"), (r"[1-9]\d*", "a whole number from 1")
# Slurm would read 2:00 as two minutes, and a bare 16 as megabytes.
FORMS = {
    "partition": _NAME,
    "time": (r"[1-9]\d*|(\d+-)?\d+:\d\d:\d\d", 'minutes, or "hours:minutes:seconds"'),
    "gpus": (r"([\w.-]+:)?\d+", 'a number, or a kind and a number such as "a100:1"'),
    "memory": (r"(?i)[1-9]\d*[KMGT]B?", 'a size with its unit, such as "16G"'),
    "cpus": _COUNT,
    "account": _NAME,
    "qos": _NAME,
    "constraint": _NAME,
    "trials_per_job": _COUNT,
}
# Sites have their users export these, as in SBATCH_ACCOUNT. The study's own settings come first.
FROM_ENVIRONMENT = ("partition", "account", "qos", "constraint")


def check_settings(settings: Mapping[str, Any]) -> dict[str, str]:
    """The settings as text, each in a form that Slurm reads as it was meant."""
    checked = {}
    for name, value in settings.items():
        if name not in FORMS:
            raise unknown_name("Slurm setting", name, FORMS)
        pattern, form = FORMS[name]
        # TOML reads 02:00:00 as a time of day.
        plain = isinstance(value, str | int | datetime.time) and not isinstance(value, bool)
        if not (plain and re.fullmatch(pattern, str(value))):
            raise InputError(f"Slurm's {name} must be {form}, not {value!r}.")
        checked[name] = str(value)
    return checked


def sbatch_parameters(settings: Mapping[str, str]) -> dict[str, Any]:
    """In submitit's names. None leaves a value to the cluster, in place of submitit's default."""
    gpus = settings.get("gpus", "0")
    return {
        **{name: settings.get(name, _exported(name)) for name in FROM_ENVIRONMENT},
        "time": settings.get("time"),
        "mem": settings.get("memory"),
        "cpus_per_task": settings.get("cpus"),
        "gres": None if gpus == "0" else f"gpu:{gpus}",
        "wckey": None,
        "stderr_to_stdout": True,
        "signal_delay_s": 0,
    }


def _exported(setting: str) -> str | None:
    return os.environ.get(f"SBATCH_{setting.upper()}") or None


@dataclass(frozen=True)
class _PickledStudy:
    """The file of a study's data and trials, and the folders of the modules that it names."""

    path: Path
    module_folders: list[str]

    def load_in_job(self, *, read_only: bool) -> tuple[StudyData, Sequence[Job]]:
        # submitit ignores a cancellation, and raises at the time limit as if the trial had failed.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)
        sys.path[:0] = [folder for folder in self.module_folders if folder not in sys.path]
        data, jobs = import_extra("cloudpickle", "slurm").loads(read_when_visible(self.path))
        Overflow.share(self.path.parents[1] / "features", read_only=read_only)
        return data, jobs


class Slurm:
    """One job fills the feature cache, and then an array runs the trials, which only read it."""

    def __init__(
        self, n_jobs: int | None, out: str | os.PathLike[str] | None, settings: Mapping[str, Any]
    ) -> None:
        checked = check_settings(settings)
        if out is None:
            raise InputError("backend='slurm' needs out=, a folder on a disk that all nodes share.")
        import_extra("submitit", "slurm")
        if missing := [name for name in COMMANDS if not shutil.which(name)]:
            raise InputError(f"{missing[0]} is not found. Start the study on a Slurm login node.")
        self.folder = Path(out).resolve() / "slurm"
        parallelism = n_jobs if n_jobs and n_jobs > 0 else DEFAULT_PARALLELISM
        self.parameters = sbatch_parameters(checked) | {"array_parallelism": parallelism}
        self.trials_per_job = int(checked.get("trials_per_job", 1))

    def run(self, data: StudyData, jobs: Sequence[Job]) -> Finishing:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # It will hold patient data.
        with tempfile.TemporaryDirectory(prefix="data-", dir=self.folder) as scratch:
            study = _PickledStudy(Path(scratch, "study.pkl"), list(map(os.path.abspath, sys.path)))
            study.path.write_bytes(import_extra("cloudpickle", "slurm").dumps((data, jobs)))
            if not data.rows.inputs.is_table:
                self._encode(study)
            yield from self._train(study, jobs)

    def _encode(self, study: _PickledStudy) -> None:
        with submitted(self.folder / "logs", self.parameters, _fill, [study]) as array:
            (task,) = array.tasks
            endings = (ending(task) for _ in array.polls())
            ended = next(filter(None, endings), vanished(task))
        if ended.result is not None:
            raise ended.result
        if ended.problem:
            raise TrainingError(f"The images were not encoded. {ended.problem}")

    def _train(self, study: _PickledStudy, jobs: Sequence[Job]) -> Iterator[Finished]:
        size = max(self.trials_per_job, math.ceil(len(jobs) / MAX_ARRAY))
        shares = [slice(start, start + size) for start in range(0, len(jobs), size)]
        work = (_run_share, [study] * len(shares), shares)
        with submitted(self.folder / "logs", self.parameters, *work) as array:
            tasks = {job.index: array.tasks[k // size] for k, job in enumerate(jobs)}
            waiting, ended = {job.index: job for job in jobs}, dict[Any, Ended]()
            for _ in array.polls():
                ended |= {t: end for t in array.tasks if t not in ended and (end := ending(t))}
                for folder in {job.path.parent for job in waiting.values() if job.path}:
                    refresh(folder)
                # A trial's file may show long after the result of its job, or before it.
                for index in [index for index in waiting if tasks[index] in ended]:
                    failures = ended[tasks[index]].result or {}
                    if outcome := failures.get(index) or _filed(waiting[index]):
                        yield waiting.pop(index).index, outcome
                if not waiting:
                    return
            # A job that ended early has still filed the trials that it finished.
            for index, job in waiting.items():
                problem = ended.get(tasks[index], vanished(tasks[index])).problem
                yield index, _filed(job) or Outcome(error=problem or NOT_SHARED)


def _filed(job: Job) -> Outcome | None:
    # A damaged file is not reported again: it is the one that this job is to replace.
    return read_outcome(job.path, warn=False) if job.path else None


def _fill(study: _PickledStudy) -> FairregError | None:
    try:
        fill_cache(*study.load_in_job(read_only=False))
    except FairregError as error:
        return error
    return None


def _run_share(study: _PickledStudy, share: slice) -> dict[int, Outcome]:
    """Return the failures. The other outcomes are in their files."""
    data, jobs = study.load_in_job(read_only=True)
    # Slurm starts a job anew after pre-empting it, or when its node fails.
    finished = (job.run(data) for job in jobs[share] if not _filed(job))
    return {index: outcome for index, outcome in finished if outcome.error}
