"""Writes a file whole or not at all."""

import contextlib
import errno
import os
import platform
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

from fairreg._utils.permissions import withheld_permissions
from fairreg.errors import FairregError, WriteError

# Followed by the writer's process id. Other machines may be writing to the same disk.
_STAGING = f".fairreg-{platform.node()}-"


@contextlib.contextmanager
def atomic_path(path: str | os.PathLike[str], *, private: bool = False) -> Iterator[Path]:
    """Yield a temporary path whose content becomes that of `path` if the block succeeds.

    A link is followed, and a file keeps its permissions. A `private` file is for its owner alone.
    A failure raises `WriteError`.
    """
    destination = Path(path)
    with _naming(destination):
        target = _replaceable(destination)
        with contextlib.suppress(FileExistsError):  # The write then fails, and says why.
            target.parent.mkdir(parents=True, exist_ok=True)
        with staging_folder(target.parent) as folder:
            # Writers choose a format by the name, and archives record it.
            temporary = folder / destination.name
            yield temporary
            _replace(temporary, target, 0o077 if private else withheld_permissions())


def check_writable(path: str | os.PathLike[str], *, folder: bool = False) -> None:
    """Raise `WriteError` now if a file, or with `folder` a file inside it, cannot be written.

    It tries a write, since permission bits say nothing about root, a full disk or a read-only
    mount. It changes nothing, and leaves nothing behind.
    """
    with _naming(Path(path)):
        target = _replaceable(Path(path, ".probe") if folder else Path(path))
        existing = next(parent for parent in target.parents if parent.exists())
        with staging_folder(existing) as staging:
            probe = staging / target.relative_to(existing)
            probe.parent.mkdir(parents=True, exist_ok=True)
            probe.write_bytes(b"\0")
            _flush(probe)


@contextlib.contextmanager
def staging_folder(parent: Path) -> Iterator[Path]:
    """A hidden folder for unfinished files. If its process is killed, the next one clears it."""
    _clear_abandoned(parent)
    prefix = f"{_STAGING}{os.getpid()}."
    with tempfile.TemporaryDirectory(prefix=prefix, dir=parent, ignore_cleanup_errors=True) as name:
        yield Path(name)


@contextlib.contextmanager
def _naming(destination: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if isinstance(error, FairregError):
            raise
        raise WriteError(error.errno, error.strerror or str(error), str(destination)) from error


def _replaceable(destination: Path) -> Path:
    """The file that `destination` leads to, unless a rename over it would do harm."""
    target = Path(os.path.realpath(destination))
    if target.is_dir():
        raise IsADirectoryError(errno.EISDIR, "It is a folder")
    # /dev/stdout and /dev/fd/1 may lead to a log that the shell is appending to.
    is_device = destination.absolute().parent.as_posix() in ("/dev", "/dev/fd", "/proc/self/fd")
    if is_device or (destination.exists() and not destination.is_file()):
        raise OSError(errno.EINVAL, "It is a device or a pipe, and not a regular file")
    with contextlib.suppress(FileNotFoundError):
        os.close(os.open(target, os.O_WRONLY))  # A rename would pass over its write protection.
    return target


def _clear_abandoned(parent: Path) -> None:
    """Remove the staging folders of this machine's processes that were killed."""
    for name in os.listdir(parent):  # noqa: PTH208, as a cache may hold many thousand files.
        if name.startswith(_STAGING) and (pid := name[len(_STAGING) :].split(".")[0]).isdigit():
            import psutil

            if not psutil.pid_exists(int(pid)):
                shutil.rmtree(parent / name, ignore_errors=True)


def _replace(temporary: Path, target: Path, withheld: int) -> None:
    _flush(temporary)
    earlier = (target if target.exists() else temporary).stat()
    with contextlib.suppress(OSError):  # Not every user or file system may set these.
        temporary.chmod(stat.S_IMODE(earlier.st_mode) & ~withheld)
        if hasattr(os, "chown"):
            os.chown(temporary, -1, earlier.st_gid)
            os.chown(temporary, earlier.st_uid, -1)
    temporary.replace(target)


def _flush(path: Path) -> None:
    with path.open("rb+") as written:
        os.fsync(written.fileno())
