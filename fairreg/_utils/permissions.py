"""Keeps what is written no more readable than the files that it came from."""

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from pathlib import Path

_WITHHELD: ContextVar[int] = ContextVar("withheld", default=0)


def withheld_permissions() -> int:
    """The permission bits that even a file that is replaced must lose."""
    return _WITHHELD.get()


@contextlib.contextmanager
def as_private_as(sources: Iterable[Path], destination: Path) -> Iterator[None]:
    """Narrow the umask to what `sources` allow, so that workers and libraries follow too."""
    withheld = 0
    for source in sources:
        withheld |= _closed_to(source.resolve(), destination.resolve())
    usual, token = os.umask(0o077), _WITHHELD.set(withheld)
    os.umask(usual | withheld)
    try:
        yield
    finally:
        os.umask(usual)
        _WITHHELD.reset(token)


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
