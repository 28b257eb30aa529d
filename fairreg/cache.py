"""Frozen features on disk, in one SQLite file for each encoder.

SQLite's transactions keep the file whole when a fit is killed, or when several write at once.
"""

import contextlib
import hashlib
import os
import sqlite3
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import platformdirs

from fairreg.errors import FairregWarning


def cache_folder() -> Path:
    """``FAIRREG_CACHE`` if it is set, else the user's cache folder."""
    return Path(os.environ.get("FAIRREG_CACHE") or platformdirs.user_cache_dir("fairreg"))


def cache_files() -> list[Path]:
    """The files that the cache has written, and no others."""
    return sorted(cache_folder().glob("features-*.sqlite*"))


class FeatureCache:
    """Maps keys to bytes. If the disk fails, it warns once and the fit goes on without it."""

    def __init__(self, namespace: str) -> None:
        digest = hashlib.sha256(namespace.encode()).hexdigest()[:32]
        self.path = cache_folder() / f"features-{digest}.sqlite"
        self._warned = False

    def read(self, keys: Sequence[bytes]) -> Iterator[tuple[int, bytes]]:
        """Yield the position and value of each key that is stored."""
        with self._tolerant():
            if self.path.exists():
                with self._connect() as database:
                    for position, key in enumerate(keys):
                        found = database.execute("SELECT value FROM features WHERE key = ?", [key])
                        yield from ((position, value) for (value,) in found)

    def write(self, entries: Sequence[tuple[bytes, bytes]]) -> None:
        """Store the entries, all or none."""
        with self._tolerant():
            # The features derive from patient data, so only their owner may read them.
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self._connect() as database, database:
                database.executemany("INSERT OR REPLACE INTO features VALUES (?, ?)", entries)

    @contextlib.contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        with contextlib.closing(sqlite3.connect(self.path, timeout=120)) as database:
            database.execute("CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, value)")
            yield database

    @contextlib.contextmanager
    def _tolerant(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            if not self._warned:
                warnings.warn(
                    f"The feature cache {self.path} cannot be used ({error}), so images will be "
                    "encoded again next time. Run `fairreg cache --clear`, or set FAIRREG_CACHE "
                    "to a writable folder with room.",
                    FairregWarning,
                    stacklevel=2,
                )
            self._warned = True
