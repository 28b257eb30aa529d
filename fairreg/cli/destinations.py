"""Checks ``--out`` before the work whose results go there."""

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path

from fairreg._utils.files import atomic_path, check_writable
from fairreg._utils.outputs import REPORT, check_not_taken, file_digest
from fairreg.encoders.cache import cache_folder
from fairreg.errors import InputError

DEFAULT_FOLDER = Path("out")
REPAIR_FILE = "repair.fairreg"


def claim_file(
    out: Path | None, default: Path, is_own: Callable[[Path], bool], *inputs: Path
) -> Path:
    """The file for a command's result. The `default` one is replaced only if it `is_own`."""
    _check_replaceable(out or default, inputs)
    if out is None and default.exists() and not is_own(default):
        raise InputError(
            f"{default} exists, and is not this command's earlier output. Name another file with "
            f"--out, or pass --out {default} to overwrite it."
        )
    return out or default


def remember(table: Path) -> None:
    """Keep a table's digest in the cache, since the table itself cannot say who wrote it."""
    # If this fails, the next run asks before it replaces the table.
    with contextlib.suppress(OSError), atomic_path(_record_of(table), private=True) as record:
        record.write_text(file_digest(table))


def is_remembered(table: Path) -> bool:
    """Whether a table is still as it was when `remember` saw it."""
    return _record_of(table).is_file() and _record_of(table).read_text() == file_digest(table)


def _record_of(table: Path) -> Path:
    return cache_folder() / "outputs" / hashlib.sha256(os.fsencode(table.resolve())).hexdigest()


def claim_folder(
    out: Path | None,
    command: str,
    names: Iterable[str],
    *inputs: Path,
    default: Path = DEFAULT_FOLDER,
    report: str = REPORT,
) -> Path:
    """The folder for a command's files. In the `default` one, it replaces only what it wrote."""
    folder, names = out or default, list(names)
    if folder.is_file():
        raise InputError(f"--out {folder} is a file. Name a folder.")
    check_writable(folder, folder=True)
    for name in names:
        _check_replaceable(folder / name, inputs)
    run = check_not_taken(folder, command, report)
    if REPAIR_FILE not in names and (folder / REPAIR_FILE).exists() and not run:
        raise InputError(
            f"{folder / REPAIR_FILE} exists, and this report would not describe it. Choose "
            "another --out."
        )
    for path in (folder / name for name in names if out is None):
        if path.exists() and not (run and run.wrote(path)):
            raise InputError(
                f"{path} exists, and is not as `fairreg {command}` wrote it. Move it or choose "
                "another --out, so that nothing is overwritten."
            )
    return folder


def _check_replaceable(out: Path, inputs: Iterable[Path]) -> None:
    if out.is_file() and any(source.is_file() and out.samefile(source) for source in inputs):
        raise InputError(f"Writing {out} would overwrite the input. Choose another --out.")
    check_writable(out)
