"""Tells libraries, which count by their version, from a user's modules, whose files count."""

import ast
import functools
import importlib.util
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path

import joblib

CORE = "fairreg"
STANDARD = sys.stdlib_module_names - {"__main__"}


def source_digest(modules: Iterable[str]) -> str:
    """Hash the files of fairreg, of these modules' packages, and of the user's that they import."""
    found, pending = {CORE: _package_digest(CORE)}, list(modules)
    while pending:
        name = pending.pop().partition(".")[0]
        if name not in found and not is_library(name):
            sources = list(_sources(_places(name)))
            found[name] = joblib.hash(sources)
            pending += set[str]().union(*map(_imports, sources))
    return str(joblib.hash(found))


@functools.cache
def is_library(module: str) -> bool:
    """Whether a module is Python's, an installed package's or fairreg's, and so not the user's."""
    name = module.partition(".")[0]
    if name == CORE or name in STANDARD:
        return True
    folders = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("purelib")]
    places = [] if name == "__main__" else _places(name)
    return any(place.is_relative_to(folder) for place in places for folder in folders)


def package_version(module: str) -> str:
    """The version of a loaded library. If it states none, as a plugin may not, its files count."""
    if (name := module.partition(".")[0]) in STANDARD:
        return ""
    return str(getattr(sys.modules.get(name), "__version__", None) or _package_digest(name))


@functools.cache
def _package_digest(name: str) -> str:
    return str(joblib.hash(list(_sources(_places(name)))))


def _places(name: str) -> list[Path]:
    """A package's folders or a module's file, found without importing it."""
    if name in sys.modules:
        module = sys.modules[name]
        places = getattr(module, "__path__", None) or [getattr(module, "__file__", None)]
    elif name.isidentifier() and (spec := importlib.util.find_spec(name)):
        places = spec.submodule_search_locations or [spec.origin]
    else:
        places = []
    return [Path(place) for place in places if place and Path(place).exists()]


def _sources(places: Iterable[Path]) -> Iterator[bytes]:
    """The content of these files, and of the modules in these folders."""
    for place in places:
        if place.is_file():
            yield place.read_bytes()
        elif place.is_dir():
            entries = sorted(place.iterdir())
            yield from _sources(e for e in entries if e.suffix == ".py" or _is_package(e))


def _is_package(entry: Path) -> bool:
    is_folder = entry.name.isidentifier() and entry.is_dir() and not entry.is_symlink()
    return is_folder and not (entry / "pyvenv.cfg").exists()


@functools.lru_cache(maxsize=4096)
def _imports(source: bytes) -> set[str]:
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):  # A draft or a compiled file imports nothing that we follow.
        return set()
    plain = (alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names)
    froms = (n.module for n in nodes if isinstance(n, ast.ImportFrom) and n.module and not n.level)
    return {*plain, *froms}
