"""A folder of results, which holds the files of one run.

The report ends with a comment that names the command and the digest of each file. So a later run
can tell its own files from the user's, wherever the folder has been moved.
"""

import contextlib
import hashlib
import json
import re
import shutil
from collections.abc import Container, Iterator
from dataclasses import dataclass
from pathlib import Path

from fairreg._utils.files import atomic_path, check_writable, staging_folder
from fairreg.errors import InputError

REPORT = "report.html"
_STAMP = re.compile(rb'\n<!-- fairreg (\w+) (\{("[\w.-]+": "\w{64}"(, )?)*\}) -->\n\Z')


@dataclass(frozen=True)
class Run:
    """A command's report, and the digest of each other file that it wrote."""

    command: str
    report: Path
    digests: dict[Path, str]

    def wrote(self, path: Path) -> bool:
        """Whether a file is still as the command wrote it."""
        if path in self.digests:
            return path.is_file() and file_digest(path) == self.digests[path]
        return path == self.report


def earlier_run(folder: Path, report: str = REPORT) -> Run | None:
    """The run whose report is in `folder`, if there is one."""
    page = (folder / report).read_bytes() if (folder / report).is_file() else b""
    if not (stamp := _STAMP.search(page)):
        return None
    digests = {folder / name: digest for name, digest in json.loads(stamp[2]).items()}
    return Run(stamp[1].decode(), folder / report, digests)


def check_not_taken(folder: Path, command: str, report: str = REPORT) -> Run | None:
    """Refuse a folder that holds another command's results. Return this one's earlier run."""
    if (run := earlier_run(folder, report)) and run.command != command:
        names = ", ".join(path.name for path in (run.report, *run.digests) if run.wrote(path))
        raise InputError(
            f"{folder} holds the results of `fairreg {run.command}` ({names}), and this would "
            f"overwrite them. Choose another folder, as with --out {command}."
        )
    return run


def withdraw(folder: Path, report: str = REPORT, *, keep: Container[str] = ()) -> None:
    """Remove the files of the earlier run, but for the names in `keep`."""
    if run := earlier_run(folder, report):
        for path in (run.report, *run.digests):
            # A link is written through, and stays.
            if path.name not in keep and not path.is_symlink() and run.wrote(path):
                path.unlink()


@contextlib.contextmanager
def publishing(folder: Path, command: str, report: str = REPORT) -> Iterator[Path]:
    """Yield a folder to write a run's files to. They replace the earlier run's if all succeed."""
    check_not_taken(folder, command, report)
    check_writable(folder, folder=True)
    folder.mkdir(parents=True, exist_ok=True)
    with staging_folder(folder) as staging:
        yield staging
        digests = {
            path.name: file_digest(path)
            for path in sorted(staging.iterdir())
            if path.name != report
        }
        with (staging / report).open("ab") as page:
            page.write(f"\n<!-- fairreg {command} {json.dumps(digests)} -->\n".encode())
        if earlier_run(folder, report):  # The old report is removed below, with its permissions.
            shutil.copymode(folder / report, staging / report)
        with contextlib.ExitStack() as renames:  # They happen on leaving, the report's last.
            for name in [report, *digests]:
                shutil.move(staging / name, renames.enter_context(atomic_path(folder / name)))
            # An old report beside new files would mislead, even for a moment.
            withdraw(folder, report, keep=digests)


def file_digest(path: Path) -> str:
    """The SHA-256 of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
