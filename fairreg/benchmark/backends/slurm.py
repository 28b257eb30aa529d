"""Trials as a Slurm job array, through submitit."""

import contextlib
import datetime
import math
import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from fairreg.benchmark.backends.jobs import Finished, Job, fill_cache
from fairreg.benchmark.store import read_outcome
from fairreg.benchmark.trials import Outcome, StudyData
from fairreg.encoders.cache import Overflow
from fairreg.errors import FairregError, InputError, TrainingError, import_extra, unknown_name

MAX_ARRAY = 1000  # Slurm's default limit.
DEFAULT_PARALLELISM = 50
# The controller is asked less and less often. A shared disk may show a job's files late.
FIRST_POLL_SECONDS, LAST_POLL_SECONDS, GRACE_SECONDS = 1.0, 30.0, 5.0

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
SAME_IN_SUBMITIT = ("partition", "time", "account", "qos", "constraint")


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
        **{name: settings.get(name) for name in SAME_IN_SUBMITIT},
        "mem": settings.get("memory"),
        "cpus_per_task": settings.get("cpus"),
        "gres": None if gpus == "0" else f"gpu:{gpus}",
        "job_name": "fairreg",
        "wckey": None,
        "stderr_to_stdout": True,
        "signal_delay_s": 0,
    }


class Slurm:
    """One job fills the feature cache, and then an array runs the trials, which only read it."""

    def __init__(
        self, n_jobs: int | None, out: str | os.PathLike[str] | None, settings: Mapping[str, Any]
    ) -> None:
        self.settings = check_settings(settings)
        if out is None:
            raise InputError("backend='slurm' needs out=, a folder on a disk that all nodes share.")
        import_extra("submitit", "slurm")
        if missing := [name for name in ("sbatch", "srun", "squeue") if not shutil.which(name)]:
            raise InputError(f"{missing[0]} is not found. Start the study on a Slurm login node.")
        self.folder = Path(out).resolve() / "slurm"
        self.parallelism = n_jobs if n_jobs and n_jobs > 0 else DEFAULT_PARALLELISM

    def run(self, data: StudyData, jobs: Sequence[Job]) -> Iterable[Finished]:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # It will hold patient data.
        with tempfile.TemporaryDirectory(prefix="data-", dir=self.folder) as scratch:
            pickled = Path(scratch, "study.pkl")
            pickled.write_bytes(import_extra("cloudpickle", "slurm").dumps((data, jobs)))
            if not data.rows.inputs.is_table:
                self._encode(pickled)
            yield from self._train(pickled, jobs)

    def _encode(self, pickled: Path) -> None:
        with self._submitted(_fill, [pickled]) as (submitted,):
            for _ in _while_queued([submitted]):
                pass
            problem = _result(submitted)
        if isinstance(problem, FairregError):
            raise problem
        if problem:
            raise TrainingError(f"The images were not encoded. {problem}")

    def _train(self, pickled: Path, jobs: Sequence[Job]) -> Iterator[Finished]:
        size = max(int(self.settings.get("trials_per_job", 1)), math.ceil(len(jobs) / MAX_ARRAY))
        shares = [range(start, min(start + size, len(jobs))) for start in range(0, len(jobs), size)]
        with self._submitted(_run_share, [pickled] * len(shares), shares) as submitted:
            open_shares = dict(zip(submitted, shares, strict=True))
            for _ in _while_queued(submitted):
                for done in [task for task in open_shares if task.paths.result_pickle.exists()]:
                    yield from _outcomes(done, [jobs[k] for k in open_shares.pop(done)])
            for ended, share in open_shares.items():
                yield from _outcomes(ended, [jobs[k] for k in share])

    @contextlib.contextmanager
    def _submitted(self, work: Any, *arguments: Sequence[Any]) -> Iterator[list[Any]]:
        """Submit an array, which is cancelled if the study is interrupted."""
        submitit = import_extra("submitit", "slurm")
        executor = submitit.SlurmExecutor(self.folder / "logs")
        parameters = sbatch_parameters(self.settings)
        executor.update_parameters(**parameters, array_parallelism=self.parallelism)
        try:
            submitted = executor.map_array(work, *arguments)
        except submitit.core.utils.FailedJobError as error:
            raise InputError(f"Slurm refused the jobs: {str(error).strip()}") from error
        try:
            yield submitted
        except BaseException:
            subprocess.run(["scancel", _array_id(submitted)], check=False)
            raise


def _array_id(submitted: Sequence[Any]) -> str:
    return str(submitted[0].job_id).partition("_")[0]


def _while_queued(submitted: Sequence[Any]) -> Iterator[None]:
    """Yield after each wait, until all have ended.

    submitit asks `sacct`, and so waits for ever on a cancelled job where accounting is off.
    """
    pause, command = FIRST_POLL_SECONDS, ["squeue", "-h", "-o", "%i", "-j", _array_id(submitted)]
    while not all(task.paths.result_pickle.exists() for task in submitted):
        time.sleep(pause)
        pause = min(LAST_POLL_SECONDS, 1.1 * pause)
        queue = subprocess.run(command, capture_output=True, text=True, check=False)
        # Any other failure is the controller's, and says nothing of the jobs.
        if "Invalid job id" in queue.stderr or not (queue.returncode or queue.stdout.strip()):
            time.sleep(GRACE_SECONDS)
            return
        yield


def _result(task: Any) -> Any:
    """What a job returned, or else a sentence on why it did not."""
    if not task.paths.result_pickle.exists():
        return (
            "Its Slurm job was cancelled, or ran out of time or memory. Run the study again to "
            f"resume; the logs are in {task.paths.folder}."
        )
    if error := task.exception():
        return f"Its Slurm job failed, as {task.paths.stdout} tells: {type(error).__name__}."
    return task.result()


def _outcomes(task: Any, jobs: Sequence[Job]) -> Iterator[Finished]:
    """A job that ended early has still written the trials that it finished."""
    result = _result(task)
    for job in jobs:
        failure = Outcome(error=result) if isinstance(result, str) else result.get(job.index)
        found = read_outcome(job.path) if job.path else None
        yield job.index, found or failure or Outcome(error="Its file is not on the shared disk.")


def _start(pickled: Path, *, read_only: bool) -> tuple[StudyData, Sequence[Job]]:
    # submitit ignores a cancellation, and raises at the time limit as if the trial had failed.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    Overflow.share(pickled.parents[1] / "features", read_only=read_only)
    data, jobs = import_extra("cloudpickle", "slurm").loads(pickled.read_bytes())
    return data, jobs


def _fill(pickled: Path) -> FairregError | None:
    try:
        fill_cache(*_start(pickled, read_only=False))
    except FairregError as error:
        return error
    return None


def _run_share(pickled: Path, share: range) -> dict[int, Outcome]:
    """Return the failures. The other outcomes are in their files."""
    data, jobs = _start(pickled, read_only=True)
    finished = (jobs[position].run(data) for position in share)
    return {index: outcome for index, outcome in finished if outcome.error}
