"""Where a study was started, which its workers need to find the same files."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field


def _working_folder() -> str | None:
    try:
        return os.getcwd()  # noqa: PTH109, as a Path may not unpickle on another system.
    except FileNotFoundError:  # It was deleted.
        return None


@dataclass(frozen=True)
class Origin:
    """The working folder and the feature cache of the process that creates this.

    Ray's workers have those of ``ray start``, and local ones those of the study that they first
    served. There, a relative path to an image, to weights or to a checkpoint names another file.
    """

    folder: str | None = field(default_factory=_working_folder)
    cache: str | None = field(default_factory=lambda: os.environ.get("FAIRREG_CACHE"))

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        before = _working_folder()
        _change_folder(self.folder)
        try:
            with environment({"FAIRREG_CACHE": self.cache} if self.cache else {}):
                yield
        finally:
            _change_folder(before)


def _change_folder(folder: str | None) -> None:
    # Tables and absolute paths need no shared folder, and a missing file is reported by name.
    with contextlib.suppress(OSError):
        if folder is not None:
            os.chdir(folder)


@contextlib.contextmanager
def environment(changes: Mapping[str, str | None]) -> Iterator[None]:
    """Set these environment variables for the block. None removes one."""
    before = {name: os.environ.get(name) for name in changes}
    try:
        _set_variables(changes)
        yield
    finally:
        _set_variables(before)


def _set_variables(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
