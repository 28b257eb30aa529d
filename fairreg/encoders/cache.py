"""Frozen features on disk, in one SQLite file for each encoder.

SQLite's transactions keep the file whole when a fit is killed, or when several write at once.
"""

import contextlib
import hashlib
import os
import sqlite3
import warnings
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import platformdirs

from fairreg.errors import FairregWarning

DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def cache_folder() -> Path:
    """``FAIRREG_CACHE`` if it is set, else the user's cache folder."""
    return Path(os.environ.get("FAIRREG_CACHE") or platformdirs.user_cache_dir("fairreg"))


def cache_files() -> list[Path]:
    """The files that the cache has written, and no others."""
    return sorted(cache_folder().glob("features-*.sqlite*"))


class Overflow:
    """How a cluster's jobs share features, on disks that may lack locks.

    One job writes and the others only read. What the cache cannot take goes to the study's
    `folder`. Outside such a job there is none.
    """

    folder: Path | None = None
    without_locks = read_only = False

    @classmethod
    def share(cls, folder: Path, *, read_only: bool) -> None:
        folder.mkdir(mode=0o700, exist_ok=True)
        cls.folder, cls.without_locks, cls.read_only = folder, True, read_only


class FeatureCache:
    """Maps keys to bytes. If the disk fails, it warns once and the fit goes on."""

    def __init__(self, namespace: str) -> None:
        digest = hashlib.sha256(namespace.encode()).hexdigest()[:32]
        self.path = cache_folder() / f"features-{digest}.sqlite"
        self._overflow = Overflow.folder and Overflow.folder / self.path.name
        self._warned = False

    def read(self, keys: Sequence[bytes]) -> Iterator[tuple[int, bytes]]:
        """Yield the position and value of each key that is stored."""
        found: dict[int, bytes] = {}
        for path in filter(None, [self.path, self._overflow]):
            try:
                found |= _read(path, keys)
            except (sqlite3.Error, OSError) as error:
                self._recover(path, error)
        return iter(found.items())

    def write(self, entries: Sequence[tuple[bytes, bytes]]) -> None:
        """Store the entries, all or none."""
        if Overflow.read_only:
            return
        try:
            _write(self.path, entries)
        except (sqlite3.Error, OSError) as error:
            if path := self.path if self._recover(self.path, error) else self._overflow:
                with contextlib.suppress(sqlite3.Error, OSError):
                    _write(path, entries)

    def _recover(self, path: Path, error: Exception) -> bool:
        """Remove the file if it is damaged, and return whether a new one can take its place."""
        healed = False
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in DAMAGED and not Overflow.read_only:
            with contextlib.suppress(OSError):
                path.unlink(missing_ok=True)
                healed = True
        kept = "are kept for this study only" if self._overflow else "are made again for each fit"
        problem = (
            f"{path} was damaged ({error}), and is being filled again."
            if healed
            else f"{path.parent} cannot be used ({error}), so new features {kept}. Set "
            "FAIRREG_CACHE to a writable folder with room."
        )
        if not self._warned:  # With one text and one place, Python shows it once for all files.
            warnings.warn(f"The feature cache {problem}", FairregWarning, stacklevel=1)
        self._warned = True
        return healed


def _read(path: Path, keys: Sequence[bytes]) -> dict[int, bytes]:
    if not path.exists():
        return {}
    with _connect(path) as database:
        query = "SELECT value, checksum FROM features WHERE key = ?"
        return {
            position: value
            for position, key in enumerate(keys)
            for value, checksum in database.execute(query, [key])
            # SQLite does not notice damage inside a value, which is then simply made again.
            if isinstance(value, bytes) and zlib.crc32(key + value) == checksum
        }


def _write(path: Path, entries: Sequence[tuple[bytes, bytes]]) -> None:
    # The features derive from patient data, so only their owner may read them.
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.touch(mode=0o600)  # SQLite gives its journal the same mode.
    with _connect(path) as database, database:
        rows = [(key, value, zlib.crc32(key + value)) for key, value in entries]
        database.executemany("INSERT OR REPLACE INTO features VALUES (?, ?, ?)", rows)


@contextlib.contextmanager
def _connect(path: Path) -> Iterator[sqlite3.Connection]:
    alone = Overflow.without_locks and path.parent == Overflow.folder
    access = "?immutable=1" if Overflow.read_only else "?nolock=1" if alone else ""
    address = path.absolute().as_uri() + access if access else path
    with contextlib.closing(sqlite3.connect(address, timeout=120, uri=bool(access))) as database:
        if not Overflow.read_only:
            columns = "key BLOB PRIMARY KEY, value, checksum"
            database.execute(f"CREATE TABLE IF NOT EXISTS features ({columns})")
        yield database
