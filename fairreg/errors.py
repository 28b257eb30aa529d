"""Errors and warnings that a user can act on. The command line prints them without a traceback."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class FairregError(Exception):
    """A problem that the user can fix; the message says how."""


class InputError(FairregError, ValueError):
    """Data or an argument cannot be used as given."""


class PluginError(FairregError, RuntimeError):
    """A plugin is broken, or clashes with another."""


class WeightsError(FairregError, OSError):
    """Pretrained weights cannot be loaded."""


class WriteError(FairregError, OSError):
    """A file cannot be written. `errno` and `strerror` say why, and `filename` names it."""

    def __str__(self) -> str:
        return f"Cannot write {self.filename}: {self.strerror}. Mend that, or choose another path."


class TrainingError(FairregError, RuntimeError):
    """A fit cannot go on."""


class ModelFileError(FairregError, ValueError):
    """A saved model cannot be opened."""


class ExportError(FairregError, ValueError):
    """A model cannot be exported, or its file would disagree with it."""


class MissingExtraError(FairregError, ImportError):
    """An optional dependency is not installed."""


class FairregWarning(UserWarning):
    """The result stands, with a caveat."""


class UndefinedMetricWarning(FairregWarning):
    """A rate or an AUC had no rows to stand on."""


def unknown_name(kind: str, name: object, known: Iterable[object]) -> InputError:
    """Build the error for a misspelt name, with the nearest known ones."""
    by_lower_case = {str(choice).lower(): str(choice) for choice in known}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower_case, n=3)
    hint = f" Did you mean {' or '.join(repr(by_lower_case[n]) for n in nearest)}?"
    choices = preview(by_lower_case.values(), limit=40)
    return InputError(f"Unknown {kind} {name!r}.{hint if nearest else ''} Choose from: {choices}.")


def preview(items: Iterable[object], limit: int = 8) -> str:
    """Join the first few items, and count the rest."""
    texts = [str(item) for item in items]
    more = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + more


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"This needs {error.name}, which is not installed. "
            f'In your clone of fairreg, run: pip install ".[{extra}]"'
        ) from error
