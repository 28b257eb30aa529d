"""Runs a set of named checks, on small generated data."""

import contextlib
import tempfile
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

import fairreg
from fairreg import registry
from fairreg.errors import FairregWarning, unknown_name

N_ROWS = 72


def run_checks(checks: Sequence[Callable[[Any], None]], subject: Any, skip: Iterable[str]) -> None:
    """Run every check that is not skipped, and report all failures together."""
    by_name, skipped, failures = {check.__name__: check for check in checks}, set(skip), []
    for name in skipped - set(by_name):
        raise unknown_name("check", name, by_name)
    for name, check in by_name.items():
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", FairregWarning)
                if name not in skipped:
                    check(subject)
        except Exception as error:
            kind = "" if isinstance(error, AssertionError) else f"{type(error).__name__}: "
            failures.append(f"- {name}: {kind}{error}")
    require(not failures, "\n".join([f"{subject} failed:", *failures]))


def require(condition: object, complaint: str) -> None:
    """Like assert, and also under ``python -O``."""
    if not condition:
        raise AssertionError(complaint)


def require_close(found: Any, expected: Any, complaint: str) -> None:
    same_shape = np.shape(found) == np.shape(expected)
    require(same_shape and np.allclose(found, expected, rtol=0, atol=1e-5), complaint)


def sample(kind: str, n_classes: int = 2) -> tuple[Any, Any, pd.DataFrame]:
    """A table or images in which the class shows plainly, with two attributes."""
    rng = np.random.default_rng(0)
    y = np.arange(N_ROWS) % n_classes
    S = pd.DataFrame({"a": rng.choice(["p", "q"], N_ROWS), "b": rng.choice([1, 2, 3], N_ROWS)})
    if kind == "table":
        return rng.normal(size=(N_ROWS, 6)) + 3 * np.eye(6)[y], y, S
    pixels = rng.integers(0, 100, (N_ROWS, 16, 16, 3)) + 150 * np.eye(3)[y][:, None, None]
    return pixels.astype(np.uint8), y, S


def sample_findings(kind: str) -> tuple[Any, pd.DataFrame, pd.DataFrame]:
    """Three findings that show plainly and overlap, with some labels unknown."""
    X, y, S = sample(kind, n_classes=3)
    present = pd.DataFrame({"a": y == 0, "b": y != 1, "c": y == 1}, dtype=float)
    return X, present.mask(np.random.default_rng(0).random(present.shape) < 0.15), S


def reloaded(fitted: Any, kind: registry.Kind = "debiaser") -> Any:
    """Save a model and open it again. An encoder given as an instance is passed again."""
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as cleanup:
        if not registry.name_of(kind, type(fitted)):  # Only a registered class can be saved.
            offer = fairreg.hookimpl(lambda: [fairreg.Spec("method-under-test", type(fitted))])
            registry.register(plugin := SimpleNamespace(**{f"fairreg_{kind}s": offer}))
            cleanup.callback(registry.unregister, plugin)
        fitted.save(Path(folder, "model.fairreg"))
        given = getattr(fitted, "encoder", None)
        encoder = None if isinstance(given, str) else given
        return fairreg.load(Path(folder, "model.fairreg"), encoder=encoder)
