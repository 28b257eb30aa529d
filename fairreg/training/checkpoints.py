"""Keeps a fit's progress on disk after each epoch, so that it can resume."""

import io
import os
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from fairreg._utils.files import atomic_path
from fairreg.errors import FairregWarning
from fairreg.nn import distributed

State = dict[str, Any]


class Checkpoints:
    """One file for each `Trainer.run`, and one for each snapshot, named by the fit's identity.

    A resumed fit repeats the method's ``train``; each run then skips the epochs that it has.
    """

    def __init__(self, folder: str | os.PathLike[str], digest: str) -> None:
        self.folder, self.digest = Path(folder), digest

    def load(self, run: int) -> tuple[State, dict[int, State]] | None:
        """What `save` was last given, or None if the run has to start over."""
        if not (path := self._path(run)).exists():
            return None
        try:
            state, snapshots = _read(path), {}
            for epoch in state["snapshots"]:
                snapshots[epoch] = _read(path := self._path(run, epoch))
        except Exception as error:  # Damage shows in the zip, the pickle or the tensors.
            message = f"The checkpoint {path} is damaged ({error}), so its epochs are run again."
            warnings.warn(message, FairregWarning, stacklevel=2)
            return None
        return state, snapshots

    def save(self, run: int, state: State, epoch: int, snapshots: Mapping[int, State]) -> None:
        """Record a finished epoch. A snapshot is written once, and removed when it is dropped."""
        if not distributed.is_leader():
            return
        # In this order, the run's file never names a snapshot that is missing.
        if epoch in snapshots:
            _write(self._path(run, epoch), snapshots[epoch])
        _write(self._path(run), state | {"snapshots": list(snapshots)})
        kept = {self._path(run, earlier) for earlier in snapshots}
        for path in set(self.folder.glob(f"{self.digest}-{run}-*.pt")) - kept:
            path.unlink(missing_ok=True)

    def clear(self) -> None:
        """Remove this fit's files, once it is finished."""
        for path in self.folder.glob(f"{self.digest}-*.pt"):
            path.unlink(missing_ok=True)

    def _path(self, run: int, epoch: int | None = None) -> Path:
        return self.folder / f"{self.digest}-{run}{'' if epoch is None else f'-{epoch}'}.pt"


def _read(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:  # torch.load does not check the archive's checksums.
        if damaged := archive.testzip():
            raise zipfile.BadZipFile(f"{damaged} does not match its checksum")
    return torch.load(path, map_location="cpu", weights_only=True)


def _write(path: Path, state: State) -> None:
    # torch would report a full disk as a RuntimeError that names no file.
    buffer = io.BytesIO()
    torch.save(state, buffer)
    with atomic_path(path, private=True) as temporary:
        temporary.write_bytes(buffer.getbuffer())
