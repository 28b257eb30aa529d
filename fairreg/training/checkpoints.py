"""Keeps a fit's progress on disk after each epoch, so that it can resume."""

import os
from pathlib import Path
from typing import Any

import torch

from fairreg.files import atomic_path
from fairreg.training import distributed


class Checkpoints:
    """One file for each `Trainer.run`, named by a digest of the fit's settings and data.

    A resumed fit repeats the method's ``train``; each run then skips the epochs that it has.
    """

    def __init__(self, folder: str | os.PathLike[str], digest: str) -> None:
        self.folder, self.digest = Path(folder), digest

    def load(self, run: int) -> dict[str, Any] | None:
        path = self._path(run)
        return torch.load(path, map_location="cpu", weights_only=True) if path.exists() else None

    def save(self, run: int, state: dict[str, Any]) -> None:
        if distributed.is_leader():
            with atomic_path(self._path(run)) as temporary:
                torch.save(state, temporary)

    def clear(self) -> None:
        """Remove this fit's files, once it is finished."""
        for path in self.folder.glob(f"{self.digest}-*.pt"):
            path.unlink(missing_ok=True)

    def _path(self, run: int) -> Path:
        return self.folder / f"{self.digest}-{run}.pt"
