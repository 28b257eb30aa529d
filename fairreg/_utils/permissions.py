"""Keeps what is written no more readable than the files that it came from."""

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path


@dataclass
class _Output:
    destination: Path
    withheld: int = 0


_OUTPUT: ContextVar[_Output | None] = ContextVar("output", default=None)


def withheld_permissions() -> int:
    """The permission bits that even a file that is replaced must lose."""
    return output.withheld if (output := _OUTPUT.get()) else 0


@contextlib.contextmanager
def as_private_as(sources: Iterable[Path], destination: Path) -> Iterator[None]:
    """Narrow the umask to what `sources` allow, so that workers and libraries follow too."""
    usual, token = os.umask(0o077), _OUTPUT.set(_Output(destination.resolve()))
    os.umask(usual)
    try:
        for source in sources:
            add_source(source)
        yield
    finally:
        os.umask(usual)
        _OUTPUT.reset(token)


def add_source(source: Path) -> None:
    """Within `as_private_as`, count one more file that is read, such as one that a config names."""
    if output := _OUTPUT.get():
        output.withheld |= _closed_to(source.expanduser().resolve(), output.destination)
        os.umask(os.umask(0o077) | output.withheld)


def _closed_to(source: Path, destination: Path) -> int:
    """The bits of the group and of others, as far as they cannot read `source`."""
    if os.name != "posix" or not source.exists():
        return 0
    # A folder that holds the destination too protects both alike.
    folders = [folder for folder in source.parents if not destination.is_relative_to(folder)]
    home = next(folder for folder in (destination, *destination.parents) if folder.exists()).stat()
    new_files_group = home.st_gid if home.st_mode & stat.S_ISGID else os.getegid()
    withheld = 0
    for path, needed in [(source, stat.S_IROTH), *((folder, stat.S_IXOTH) for folder in folders)]:
        status = path.stat()
        if not status.st_mode & needed:
            open_to_group = status.st_mode & (needed << 3) and status.st_gid == new_files_group
            withheld |= stat.S_IRWXO if open_to_group else stat.S_IRWXO | stat.S_IRWXG
    return withheld
