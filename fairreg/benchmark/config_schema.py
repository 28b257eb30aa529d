"""The keys and types that a study's config may have.

A table holds a function's arguments, so its schema comes from that function's signature.
"""

import functools
import inspect
import operator
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, get_args, get_origin

import msgspec

from fairreg.errors import InputError, unknown_name

Table = dict[str, Any]
Schema = TypeVar("Schema", bound=msgspec.Struct)

# TOML reads a name such as 2024 as a number, unless it is quoted.
Name = str | int | float
Columns = Name | list[Name] | Table
# How TOML writes a value of each annotation.
_TOML_TYPES: dict[Any, Any] = {
    bool: bool | int,
    int: int | bool,
    float: float | bool,
    str: str,
    os.PathLike[str]: str,
    Iterable[str]: str | list[str],
    Mapping[str, Any]: Table,
}


class Config(msgspec.Struct, forbid_unknown_fields=True):
    """The file's sections."""

    data: Table
    methods: list[str | Table]
    title: Any = None  # It is only printed.
    amplify: Table | None = None
    encoder: str | Table = "auto"
    study: Table = msgspec.field(default_factory=dict)
    settings: Table = msgspec.field(default_factory=dict)
    external: dict[str, Table] = msgspec.field(default_factory=dict)
    slurm: Table = msgspec.field(default_factory=dict)


class MethodTable(msgspec.Struct, forbid_unknown_fields=True):
    """One of the ``[[methods]]``."""

    name: str
    label: Any = ""  # It is only printed.
    params: Table = msgspec.field(default_factory=dict)
    attributes: list[str] = msgspec.field(default_factory=list)


class Source(msgspec.Struct):
    """The keys of ``[data]`` that are not the loader's arguments."""

    loader: str = "table"
    path: str = "."


def convert(table: Table, schema: type[Schema], section: str) -> Schema:
    """Read a table as its schema, or name the key at fault."""
    try:
        return msgspec.convert(table, schema)
    except msgspec.ValidationError as error:
        check_keys(table, schema.__struct_fields__, section)  # msgspec suggests no names.
        problem, _, key = str(error).partition(" - at `$.")
        place = f"key {key.removesuffix('`')!r} of {section}" if key else section
        # A switch passes for a number, as it does in Python, but is not to be suggested.
        problem = problem.replace("object", "table").replace("`bool | ", "`")
        raise InputError(f"In {place}: {problem}.") from None


def without_unset(table: Table, optional: Collection[str]) -> Table:
    """TOML has no None, so false or an empty value leaves an optional key unset."""
    return {key: value for key, value in table.items() if value or key not in optional}


def check_keys(table: Table, known: Collection[str], section: str) -> None:
    """Refuse an unknown key, with the nearest known ones."""
    for key in table:
        if key not in known:
            raise unknown_name(f"key of {section}", key, known)


def check_arguments(
    table: Table,
    function: Callable[..., Any],
    section: str,
    keys: Collection[str],
    types: Mapping[str, Any] | None = None,
) -> None:
    """Hold a table to these `keys` among a function's parameters.

    `types` replaces the annotation of a parameter for which TOML may say more, or less.
    """
    parameters = [p for name, p in inspect.signature(function).parameters.items() if name in keys]
    for key in (p.name for p in parameters if p.annotation in (bool, bool | None)):
        if isinstance(value := table.get(key), str):
            raise InputError(
                f"In {section}, {key} = {value!r} is text. Write true or false, without quotes."
            )
    toml = {p.name: _toml_type(p.annotation) for p in parameters} | dict(types or {})
    fields = [
        (p.name, toml[p.name], msgspec.NODEFAULT if p.default is p.empty else None)
        for p in parameters
    ]
    arguments = msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=True)
    optional = [p.name for p in parameters if p.default is None]
    convert(without_unset(table, optional), arguments, section)


def check_parameters(table: Table, estimator: Any, section: str) -> None:
    """Hold the parameters of an estimator, and of any inside it, to their constructors' types."""
    own = table.keys() & inspect.signature(type(estimator)).parameters.keys()
    own -= {"random_state"}  # The study sets it.
    check_arguments({key: table[key] for key in own}, type(estimator), section, own)
    for key, value in table.items():
        inner, _, name = key.rpartition("__")
        if inner and inner in estimator.get_params():
            check_parameters({name: value}, estimator.get_params()[inner], section)


def _toml_type(annotation: Any) -> Any:
    """Any value passes for an annotation that TOML has no type for."""
    members = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else [annotation]
    types = [
        next((toml for python, toml in _TOML_TYPES.items() if python == member), None)
        for member in members
        if member is not NoneType
    ]
    return Any if None in types else functools.reduce(operator.or_, types)
