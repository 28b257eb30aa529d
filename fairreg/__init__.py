"""Train and audit classifiers for fairness across intersecting groups.

The public names are listed once, in ``__init__.pyi``, and each is imported on first use. So
listing plugins and computing metrics never load torch.
"""

import ast
import importlib
import importlib.util
from pathlib import Path
from typing import Any

__version__ = "0.4.0"

_stub = ast.parse(Path(__file__).with_suffix(".pyi").read_text("utf-8"))
_imports = [node for node in _stub.body if isinstance(node, ast.ImportFrom)]
__all__ = sorted(alias.name for node in _imports for alias in node.names)
_homes = {alias.name: node for node in _imports for alias in node.names}


def __getattr__(name: str) -> Any:
    home = _homes.get(name)
    # A plugin's method or encoder is found through the registry, be it bundled or a stranger's.
    if name[:1].isupper() and not (home and home.level):
        registered = importlib.import_module("fairreg.registry").find_class(name)
        if registered:
            return registered
    if home and home.module:
        return getattr(importlib.import_module("." * home.level + home.module, __name__), name)
    if name.isidentifier() and name[0].islower() and importlib.util.find_spec(f"fairreg.{name}"):
        return importlib.import_module(f"fairreg.{name}")
    raise AttributeError(f"module 'fairreg' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
