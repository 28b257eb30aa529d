"""One Slurm job array: submitted, watched through a shared disk, and cancelled."""

import contextlib
import os
import pickle
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairreg.benchmark.backends.origin import environment
from fairreg.errors import InputError, import_extra

# The controller is asked less and less often.
FIRST_POLL_SECONDS, LAST_POLL_SECONDS = 1.0, 30.0
# By default, NFS may hide another machine's new file for 60 seconds.
DISK_DELAY_SECONDS = 90

# Slurm's commands take options from such variables, even over a batch script's own. They hold the
# memory and CPU binding of a job that the study is started in, or a filter that would hide the
# array from squeue.
OPTION_PREFIXES = ("SLURM_", "SLURMD_", "SBATCH_", "SRUN_", "SQUEUE_", "SCANCEL_", "SUBMITIT_")
# These say how to reach the cluster and be admitted to it.
ACCESS_VARIABLES = (
    "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT", "SLURM_SACK_SOCKET",
    "SBATCH_RESERVATION", "SBATCH_WCKEY",
)  # fmt: skip


@dataclass(frozen=True)
class Array:
    """submitit's jobs, and the folder of their logs and results."""

    tasks: Sequence[Any]
    folder: Path

    def polls(self) -> Iterator[None]:
        """Yield now and after each wait, until the files of the last job have had time to show.

        submitit asks `sacct`, and so waits for ever on a cancelled job where accounting is off.
        """
        pause, since_end = FIRST_POLL_SECONDS, 0.0
        while True:
            refresh(self.folder)
            yield
            if since_end >= DISK_DELAY_SECONDS:
                return
            has_ended = not self._is_queued()  # A job may also return, when it is requeued.
            time.sleep(pause)
            since_end = since_end + pause if has_ended else 0.0
            pause = min(LAST_POLL_SECONDS, 1.1 * pause)

    def _is_queued(self) -> bool:
        array_id = str(self.tasks[0].job_id).partition("_")[0]
        queue = _command("squeue", "--all", "--noheader", "--format=%i", f"--jobs={array_id}")
        # Any other failure is the controller's, and says nothing of the jobs.
        unknown = queue.returncode and "Invalid job id" not in queue.stderr
        return bool(unknown) or array_id in queue.stdout


@dataclass(frozen=True)
class Ended:
    """What a job returned, or else a sentence on why it did not."""

    result: Any = None
    problem: str | None = None


@contextlib.contextmanager
def submitted(
    logs: Path, parameters: Mapping[str, Any], work: Any, *arguments: Sequence[Any]
) -> Iterator[Array]:
    """Submit an array, which is cancelled if the block is interrupted."""
    submitit = import_extra("submitit", "slurm")
    logs.mkdir(exist_ok=True)
    # Job ids repeat, so in a common folder an earlier job's result could pass for a new one's.
    folder = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=logs))
    executor, name = submitit.SlurmExecutor(folder), f"fairreg-{folder.name}"
    executor.update_parameters(**parameters, job_name=name)
    try:
        try:
            with environment(dict.fromkeys(_inherited_options())):
                tasks = executor.map_array(work, *arguments)
        except submitit.core.utils.FailedJobError as error:
            raise InputError(f"Slurm refused the jobs: {str(error).strip()}") from error
        yield Array(tasks, folder)
    except BaseException:
        _command("scancel", f"--name={name}")  # sbatch may not have answered with the id yet.
        raise


def ending(task: Any) -> Ended | None:
    """How a job ended, once this machine can read that."""
    try:
        # submitit's own `result()` may wait for sacct, or raise, on a stale view of the file.
        status, result = pickle.loads(task.paths.result_pickle.read_bytes())
    except (OSError, EOFError, pickle.UnpicklingError):
        return None
    if status == "success":
        return Ended(result)
    return Ended(problem=f"Its Slurm job failed, as {task.paths.stdout} tells.")


def vanished(task: Any) -> Ended:
    """The end of a job that left no result."""
    return Ended(
        problem="Its Slurm job was cancelled, or ran out of time or memory. Run the study again "
        f"to resume; the logs are in {task.paths.folder}."
    )


def refresh(folder: Path) -> None:
    """Opening a folder makes NFS check it anew, and forget which names it had found missing."""
    with contextlib.suppress(OSError):
        os.scandir(folder).close()


def read_when_visible(path: Path) -> bytes:
    """The content of a file that another machine has written."""
    for _ in range(DISK_DELAY_SECONDS):
        refresh(path.parent)
        with contextlib.suppress(OSError):
            return path.read_bytes()
        time.sleep(1)
    return path.read_bytes()


def _inherited_options() -> list[str]:
    names = (name for name in os.environ if name.startswith(OPTION_PREFIXES))
    return [name for name in names if name not in ACCESS_VARIABLES]


def _command(*words: str) -> subprocess.CompletedProcess[str]:
    hidden = _inherited_options()
    variables = {name: value for name, value in os.environ.items() if name not in hidden}
    # In its own session, it is out of reach of a second hang-up or Ctrl-C.
    return subprocess.run(
        words, env=variables, capture_output=True, text=True, check=False, start_new_session=True
    )
