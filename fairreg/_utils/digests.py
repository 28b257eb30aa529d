"""Digests of settings, data and code that are the same in every process.

``joblib.hash`` takes a function or a class by its name, which an edit leaves as it was. So it is
given a description in plain lists: a library's code by name and version, and a user's by value.
"""

import argparse
import contextlib
import copyreg
import dis
import functools
import os
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Number
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import joblib
import numpy as np
import pandas as pd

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
    describer = _Describer(stand_in, with_outer_data)
    description = describer.describe(value)
    return str(
        joblib.hash([description, with_sources and source_digest(describer.modules)], "sha1")
    )


def is_constant(value: Any) -> bool:
    """Whether a value is a number, a text or the like, or a tuple of those."""
    if isinstance(value, tuple | frozenset):
        return all(map(is_constant, value))
    return isinstance(value, _CONSTANTS)


@dataclass
class _Describer:
    stand_in: StandIn
    with_outer_data: bool
    modules: set[str] = field(default_factory=set)  # Those that it has met code from.
    met: dict[Any, int] = field(default_factory=dict)  # Functions and classes, in their order.

    def describe(self, value: Any, enclosing: tuple[int, ...] = ()) -> Any:
        """Every list is a new one, so an object and its equal copy hash alike."""
        if value is None or type(value) in (bool, int, float, str, bytes):
            return value
        if isinstance(value, np.ndarray) and value.dtype != object and not np.ma.isMA(value):
            return np.asanyarray(value, order="C")
        if id(value) in enclosing or len(enclosing) > MAX_DEPTH:
            return "cycle"
        if isinstance(value, FunctionType | type):
            if value in self.met:
                return ["as before", self.met[value]]
            self.met[value] = len(self.met)
        enclosing, parts = (*enclosing, id(value)), self._parts(self.stand_in(value))
        return [type(value).__name__, *(self.describe(part, enclosing) for part in parts)]

    def _parts(self, value: Any) -> Iterable[Any]:
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
            return [value.__name__]
        if isinstance(value, CodeType):
            return [_code_digest(value)]
        if isinstance(value, MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, FunctionType):
            return self._function(value)
        return self._class(value) if isinstance(value, type) else _data_parts(value)

    def _function(self, function: FunctionType) -> list[Any]:
        module, code = function.__globals__.get("__name__", "__main__"), function.__code__
        outer = {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # A cell that is not yet filled.
                outer[name] = cell.cell_contents
        if is_library(module):  # A decorator's closure may hold a user's function.
            return [module, function.__qualname__, package_version(module), self._settings(outer)]
        self.modules.add(module)
        for name in _named_by(code, "LOAD_GLOBAL", "LOAD_NAME"):
            outer.setdefault(name, function.__globals__.get(name))
        settings = self._settings(outer, but=_changed_by(code))
        return [code, function.__defaults__, function.__kwdefaults__, settings]

    def _class(self, cls: type) -> list[Any]:
        if is_library(cls.__module__):
            return [cls.__module__, cls.__qualname__, package_version(cls.__module__)]
        self.modules.add(cls.__module__)
        members = {
            name: getattr(member, "fget", None) or getattr(member, "__func__", member)
            for name, member in vars(cls).items()
        }
        methods = {name: f for name, f in members.items() if isinstance(f, FunctionType)}
        # At the top of a module that has a file, the file stands for the class's other members.
        if cls.__module__ != "__main__" and "<locals>" not in cls.__qualname__:
            return [cls.__qualname__, cls.__bases__, methods]
        counters = {name for f in methods.values() for name in _named_by(f.__code__, "STORE_ATTR")}
        public = {name: member for name, member in members.items() if not name.startswith("__")}
        return [cls.__qualname__, cls.__bases__, methods | self._settings(public, but=counters)]

    def _settings(self, values: dict[str, Any], but: Container[str] = ()) -> dict[str, Any]:
        """Leave out what may be a program's running state, such as a count of calls."""
        counts = _is_data if self.with_outer_data else is_constant
        return {
            name: value
            for name, value in values.items()
            if isinstance(value, _CODE) or (name not in but and counts(value))
        }


def _is_data(value: Any) -> bool:
    """A library's other objects, such as a progress bar or a figure, differ in every run."""
    if is_constant(value) or isinstance(value, _DATA) or not is_library(type(value).__module__):
        return True
    return hasattr(value, "__wrapped__") or hasattr(value, "__array__")


def _data_parts(value: Any) -> Iterable[Any]:
    """What a value holds: by default, what pickle would write of it."""
    if type(value) in (list, tuple):
        return list(value)
    if isinstance(value, Mapping):
        return [part for key in sorted(value, key=repr) for part in (key, value[key])]
    if isinstance(value, set | frozenset):
        return sorted(map(digest, value))
    if isinstance(value, np.ndarray):
        return [value.tolist()]
    if isinstance(value, pd.DataFrame):
        rows = pd.util.hash_pandas_object(value, index=False).to_numpy()
        return [list(value.columns), [dtype.kind for dtype in value.dtypes], rows]
    if hasattr(type(value), "detach"):
        tensor = value.detach().cpu().to_dense()
        return [(tensor.double() if tensor.is_floating_point() else tensor).numpy()]
    try:
        registered = copyreg.dispatch_table.get(type(value))
        reduced = registered(value) if registered else value.__reduce_ex__(3)
    except Exception:  # Such as a lock or an open file.
        reduced = ""
    if not isinstance(reduced, str):
        return [*reduced[:3], *(list(items or ()) for items in reduced[3:5])]
    # Pickle would take it by its name, as it does a function under functools.cache.
    return [type(value), reduced, getattr(value, "__module__", ""), getattr(value, "__dict__", {})]


@functools.cache
def _code_digest(code: CodeType) -> str:
    return digest([code.co_code, code.co_consts, code.co_names])


@functools.cache
def _named_by(code: CodeType, *operations: str) -> set[str]:
    return {step.argval for step in _instructions(code) if step.opname in operations}


@functools.cache
def _changed_by(code: CodeType) -> set[str]:
    """The variables outside a function that it assigns to, or whose content it changes."""
    steps, changed = _instructions(code), set(_named_by(code, "STORE_GLOBAL", "STORE_DEREF"))
    for name, key, use in zip(steps, steps[1:], steps[2:], strict=False):
        # As in `calls.append(x)`, `calls[key] = x` and `calls[key] += x`.
        mutates = key.opname in ("LOAD_ATTR", "LOAD_METHOD") and key.argval in _MUTATORS
        sets_item = use.opname == "STORE_SUBSCR" or (use.opname, use.arg) == ("COPY", 2)
        if mutates or (key.opname.startswith("LOAD") and sets_item):
            changed.add(name.argval)
    return changed


def _instructions(code: CodeType) -> list[dis.Instruction]:
    inner = [_instructions(part) for part in code.co_consts if isinstance(part, CodeType)]
    return [step for steps in [dis.get_instructions(code), *inner] for step in steps]
