"""Fairness metrics with Fairlearn's signatures. Importing this package loads nothing heavy."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fairreg.metrics.definitions import (
        auc,
        delta_auc,
        delta_ed,
        deodds,
        dpd,
        es_auc,
        group_auc,
        mean_group_auc,
        worst_group_auc,
    )

__all__ = [
    "auc",
    "delta_auc",
    "delta_ed",
    "deodds",
    "dpd",
    "es_auc",
    "group_auc",
    "mean_group_auc",
    "worst_group_auc",
]


def __getattr__(name: str) -> Any:
    # Listing plugins imports this package for its hook, and must not wait for pandas.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("fairreg.metrics.definitions"), name)


def __dir__() -> list[str]:
    return __all__
