"""Train and audit classifiers for fairness across intersecting groups.

The public names are listed once, in ``__init__.pyi``, and each is imported on first use. So
listing plugins and computing metrics never load torch.
"""

import ast
import importlib
import importlib.util
from pathlib import Path
from typing import Any

import lazy_loader

__version__ = "0.3.0"

_stub = ast.parse(Path(__file__).with_suffix(".pyi").read_text("utf-8"))
_imports = [node for node in _stub.body if isinstance(node, ast.ImportFrom)]
__all__ = sorted(alias.name for node in _imports for alias in node.names)
# lazy_loader takes the core's names. A plugin's class is found through the registry.
_core_name, _, _core_names = lazy_loader.attach(
    __name__,
    submod_attrs={
        node.module: [alias.name for alias in node.names]
        for node in _imports
        if node.level and node.module
    },
)


def __getattr__(name: str) -> Any:
    if name in _core_names:
        return _core_name(name)
    if name[:1].isupper():
        if found := importlib.import_module("fairreg.registry").find_class(name):
            return found
    elif name.isidentifier() and name[0] != "_" and importlib.util.find_spec(f"fairreg.{name}"):
        return importlib.import_module(f"fairreg.{name}")
    raise AttributeError(f"module 'fairreg' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
