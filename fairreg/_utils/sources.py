"""Tells libraries, which count by their version, from a user's modules, whose files count."""

import ast
import functools
import hashlib
import importlib.util
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path

CORE = "fairreg"
STANDARD = sys.stdlib_module_names - {"__main__"}


def source_digest(modules: Iterable[str]) -> str:
    """Hash the files of fairreg, of these modules' packages, and of the user's that they import."""
    pending = {_top(module) for module in modules if not is_library(module)}
    found = {CORE: _package_digest(CORE)}
    while pending:
        name = pending.pop()
        sources = [file.read_bytes() for file in _files(name)]
        found[name] = _digest(sources)
        imported = set[str]().union(*map(_imports, sources))
        pending |= {module for module in imported - found.keys() if not is_library(module)}
    return _digest([ascii(sorted(found.items())).encode()])


@functools.cache
def is_library(module: str) -> bool:
    """Whether a module is Python's, an installed package's or fairreg's, and so not the user's."""
    name = _top(module)
    if name == CORE or name in STANDARD:
        return True
    folders = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("purelib")]
    places = [] if name == "__main__" else _places(name)
    return any(place.is_relative_to(folder) for place in places for folder in folders)


def package_version(module: str) -> str:
    """The version of a loaded library. If it states none, as a plugin may not, its files count."""
    name = _top(module)
    if name in STANDARD:
        return ""
    return str(getattr(sys.modules.get(name), "__version__", None) or _package_digest(name))


@functools.cache
def _package_digest(name: str) -> str:
    return _digest(file.read_bytes() for file in _files(name))


def _digest(sources: Iterable[bytes]) -> str:
    return hashlib.sha256(b"\0".join(sources)).hexdigest()


def _top(module: str) -> str:
    return module.partition(".")[0]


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


def _files(name: str) -> Iterator[Path]:
    for place in _places(name):
        yield from [place] if place.is_file() else _files_under(place)


def _files_under(folder: Path) -> Iterator[Path]:
    for entry in sorted(folder.iterdir()):
        if entry.suffix == ".py" and entry.is_file():
            yield entry
        elif entry.name.isidentifier() and entry.is_dir() and not entry.is_symlink():
            yield from [] if (entry / "pyvenv.cfg").exists() else _files_under(entry)


@functools.lru_cache(maxsize=4096)
def _imports(source: bytes) -> set[str]:
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):  # A draft or a compiled file imports nothing that we follow.
        return set()
    plain = (alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names)
    froms = (n.module for n in nodes if isinstance(n, ast.ImportFrom) and n.module and not n.level)
    return {_top(module) for module in (*plain, *froms)}
