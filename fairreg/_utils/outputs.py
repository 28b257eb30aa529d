"""A folder of results, which holds the files of one run.

The report ends with a comment that names the command and the digest of each file. So a later run
can tell its own files from the user's, wherever the folder has been moved.
"""

import contextlib
import hashlib
import json
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fairreg._utils.files import atomic_path, check_writable, staging_folder
from fairreg.errors import InputError

REPORT = "report.html"
_STAMP = re.compile(rb'\n<!-- fairreg (\w+) (\{("[\w.-]+": "\w{64}"(, )?)*\}) -->\n\Z')


@dataclass(frozen=True)
class Run:
    """A command, and those of its files that are still as it wrote them."""

    command: str
    files: list[Path]


def earlier_run(folder: Path, report: str = REPORT) -> Run | None:
    """The run whose report is in `folder`, if there is one."""
    page = (folder / report).read_bytes() if (folder / report).is_file() else b""
    if not (stamp := _STAMP.search(page)):
        return None
    digests = {folder / name: digest for name, digest in json.loads(stamp[2]).items()}
    intact = [
        path for path, digest in digests.items() if path.is_file() and file_digest(path) == digest
    ]
    return Run(stamp[1].decode(), [folder / report, *intact])


def check_not_taken(folder: Path, command: str, report: str = REPORT) -> None:
    """Refuse a folder that holds another command's results."""
    if (run := earlier_run(folder, report)) and run.command != command:
        names = ", ".join(path.name for path in run.files)
        raise InputError(
            f"{folder} holds the results of `fairreg {run.command}` ({names}), and this would "
            f"overwrite them. Choose another folder, as with --out {command}."
        )


def withdraw(folder: Path, report: str = REPORT) -> None:
    """Remove the files of the earlier run."""
    run = earlier_run(folder, report)
    for path in run.files if run else []:
        if not path.is_symlink():  # A link is written through, and stays.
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
        run = earlier_run(folder, report)
        if run:  # The old report is removed below, and its permissions would go with it.
            shutil.copymode(folder / report, staging / report)
        with contextlib.ExitStack() as renames:  # They happen on leaving, the report's last.
            for name in [report, *digests]:
                shutil.move(staging / name, renames.enter_context(atomic_path(folder / name)))
            # An old report beside new files would mislead, even for a moment.
            for path in run.files if run else []:
                if path.name not in digests and not path.is_symlink():
                    path.unlink()


def file_digest(path: Path) -> str:
    """The SHA-256 of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
