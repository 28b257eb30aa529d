"""Digests of settings, data and code that are the same in every process.

``joblib.hash`` takes a function or a class by its name, which an edit leaves as it was. Its hasher
is extended here: a library's code counts by name and version, and a user's by value.
"""

import argparse
import contextlib
import copyreg
import dis
import functools
import os
from collections.abc import Callable, Container, Iterator, Mapping
from numbers import Number
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from joblib.hashing import NumpyHasher

from fairreg._utils.sources import is_library, package_version, source_digest

StandIn = Callable[[Any], Any]

MAX_DEPTH = 80
_CONSTANTS = (type(None), Number, str, bytes, np.generic, os.PathLike)
_CODE = (FunctionType, MethodType, functools.partial, type, ModuleType)
_DATA = (list, tuple, dict, set, slice, SimpleNamespace, argparse.Namespace)
_MUTATORS = ("append", "extend", "update", "setdefault")


def digest(
    value: Any,
    stand_in: StandIn = lambda part: part,
    *,
    with_sources: bool = False,
    with_outer_data: bool = False,
) -> str:
    """Hash a value and all that it holds. `stand_in` may replace any part by another value.

    `with_sources` adds the files of fairreg, and of the user's modules that the value has code
    from. `with_outer_data` adds the lists, arrays and other data that this code reads.
    """
    hasher = _Hasher(stand_in, with_outer_data)
    hashed: str = hasher.hash(value)
    return digest([hashed, source_digest(hasher.own_modules)]) if with_sources else hashed


def is_constant(value: Any) -> bool:
    """Whether a value is a number, a text or the like, or a tuple of those."""
    if isinstance(value, tuple | frozenset):
        return all(map(is_constant, value))
    return isinstance(value, _CONSTANTS)


class _Hasher(NumpyHasher):
    def __init__(self, stand_in: StandIn, with_outer_data: bool) -> None:
        super().__init__("sha256")
        self.fast = True  # Without pickle's memo, an object and its equal copy hash alike.
        self.stand_in, self.with_outer_data = stand_in, with_outer_data
        self.own_modules: set[str] = set()
        self.enclosing: set[int] = set()

    def save(self, value: Any) -> None:
        if id(value) in self.enclosing or len(self.enclosing) > MAX_DEPTH:
            super().save("cycle")
            return
        self.enclosing.add(id(value))
        super().save(self._code_by_value(self.stand_in(value)))
        self.enclosing.remove(id(value))

    def _code_by_value(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            self.own_modules.add(value.__name__)
            return value.__name__
        if isinstance(value, CodeType):
            return [value.co_code, value.co_consts, value.co_names]
        if isinstance(value, MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, FunctionType):
            return self._function(value)
        return self._class(value) if isinstance(value, type) else _data_by_value(value)

    def _function(self, function: FunctionType) -> list[Any]:
        module = function.__globals__.get("__name__", "__main__")
        if is_library(module):  # A decorator's closure may hold a user's function.
            return [_released_name(module, function), self._settings(_closure(function))]
        self.own_modules.add(module)
        names = _names(function.__code__)
        outer = {name: function.__globals__.get(name) for name in names.read} | _closure(function)
        defaults = [function.__defaults__, function.__kwdefaults__]
        return [function.__code__, defaults, self._settings(outer, but=names.changed)]

    def _class(self, cls: type) -> Any:
        if is_library(cls.__module__):
            return _released_name(cls.__module__, cls)
        self.own_modules.add(cls.__module__)
        members = {
            name: getattr(member, "fget", None) or getattr(member, "__func__", member)
            for name, member in vars(cls).items()
        }
        methods = {name: f for name, f in members.items() if isinstance(f, FunctionType)}
        # At the top of a module that has a file, the file stands for the class's other members.
        if cls.__module__ != "__main__" and "<locals>" not in cls.__qualname__:
            return [cls.__qualname__, cls.__bases__, methods]
        counters = {name for f in methods.values() for name in _names(f.__code__).attributes_set}
        public = {name: member for name, member in members.items() if not name.startswith("__")}
        return [cls.__qualname__, cls.__bases__, methods | self._settings(public, but=counters)]

    def _settings(self, values: dict[str, Any], but: Container[str] = ()) -> dict[str, Any]:
        """Leave out what may be a program's running state, such as a count of calls."""
        return {
            name: value
            for name, value in values.items()
            if isinstance(value, _CODE)
            or (
                name not in but
                and (is_constant(value) or (self.with_outer_data and _is_data(value)))
            )
        }


def _is_data(value: Any) -> bool:
    """A library's other objects, such as a progress bar or a figure, differ in every run."""
    is_users = not is_library(type(value).__module__)
    is_wrapped_code = hasattr(value, "__wrapped__")
    return is_users or is_wrapped_code or isinstance(value, _DATA) or hasattr(value, "__array__")


def _data_by_value(value: Any) -> Any:
    """Replace what pickle refuses, or writes differently for equal values."""
    if type(value) in (bool, int, float, str, bytes, list, tuple, dict) or value is None:
        return value
    if isinstance(value, np.ndarray):
        return value.tolist() if value.dtype == object else np.asanyarray(value, order="C")
    if isinstance(value, pd.DataFrame):
        rows = pd.util.hash_pandas_object(value, index=False).to_numpy()
        return [list(value.columns), [dtype.kind for dtype in value.dtypes], rows]
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset):
        return sorted(map(digest, value))
    if hasattr(type(value), "detach"):
        tensor = value.detach().cpu().to_dense()
        return (tensor.double() if tensor.is_floating_point() else tensor).contiguous().numpy()
    try:
        registered = copyreg.dispatch_table.get(type(value))
        reduced = registered(value) if registered else value.__reduce_ex__(3)
    except Exception:  # Such as a lock or an open file.
        reduced = ""
    if not isinstance(reduced, str):
        return value
    # Pickle would take it by its name, as it does a function under functools.cache.
    return [type(value), reduced, getattr(value, "__module__", ""), getattr(value, "__dict__", {})]


def _released_name(module: str, code: FunctionType | type) -> str:
    return f"{module}:{code.__qualname__} {package_version(module)}"


def _closure(function: FunctionType) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # A cell that is not yet filled.
            values[name] = cell.cell_contents
    return values


class _Names(NamedTuple):
    """The variables outside a function that it reads and changes, and the attributes it sets."""

    read: set[str]
    changed: set[str]
    attributes_set: set[str]


@functools.cache
def _names(code: CodeType) -> _Names:
    steps = list(_instructions(code))

    def named_by(*operations: str) -> set[str]:
        return {step.argval for step in steps if step.opname in operations}

    changed = named_by("STORE_GLOBAL", "STORE_DEREF")
    for name, key, use in zip(steps, steps[1:], steps[2:], strict=False):
        # As in `calls.append(x)`, `calls[key] = x` and `calls[key] += x`.
        mutates = key.opname in ("LOAD_ATTR", "LOAD_METHOD") and key.argval in _MUTATORS
        sets_item = use.opname == "STORE_SUBSCR" or (use.opname, use.arg) == ("COPY", 2)
        if mutates or (key.opname.startswith("LOAD") and sets_item):
            changed.add(name.argval)
    return _Names(named_by("LOAD_GLOBAL", "LOAD_NAME"), changed, named_by("STORE_ATTR"))


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)
