"""Discovers plugins and looks their entries up by name, importing a target only when it is used."""

import functools
import pkgutil
import warnings
from collections.abc import Mapping
from dataclasses import replace
from importlib.metadata import entry_points
from typing import Any, Literal, NamedTuple, get_args

import pluggy

from fairreg import hookspecs
from fairreg.errors import FairregError, FairregWarning, InputError, PluginError, unknown_name
from fairreg.hookspecs import Spec

Kind = Literal["debiaser", "encoder", "metric", "postprocessor"]
KINDS: tuple[Kind, ...] = get_args(Kind)
_IN_WORDS = {"debiaser": "method", "postprocessor": "post-processor"}


class _Plugin(NamedTuple):
    hooks: object
    entries: dict[Kind, list[Spec]]


def _read(hooks: object, package: str) -> _Plugin:
    """Call all of a plugin's hooks at once, so that it is registered whole or not at all."""
    manager = pluggy.PluginManager("fairreg")
    manager.add_hookspecs(hookspecs)
    manager.register(hooks)
    manager.check_pending()
    entries = {}
    for kind in KINDS:
        offers = getattr(manager.hook, f"fairreg_{kind}s")()
        entries[kind] = [replace(spec, package=package) for offer in offers for spec in offer]
    return _Plugin(hooks, entries)


@functools.cache
def _plugins() -> dict[int, _Plugin]:
    """The registered plugins, by the id of the object that has their hooks."""
    plugins = {}
    for point in entry_points(group="fairreg"):
        package = point.dist.name if point.dist else point.module
        try:
            plugins[id(point.load())] = _read(point.load(), package)
        except Exception as error:
            warnings.warn(
                f"The plugin {point.name!r} of the package {package!r} failed to load and is left "
                f"out: {type(error).__name__}: {error}",
                FairregWarning,
                stacklevel=2,
            )
    return plugins


def specs(kind: Kind) -> dict[str, Spec]:
    """Return the entries of one kind by name."""
    found: dict[str, Spec] = {}
    for plugin in _plugins().values():
        for spec in plugin.entries[kind]:
            if spec.name in found:
                raise PluginError(
                    f"The {kind} name {spec.name!r} is claimed by both "
                    f"{found[spec.name].package!r} and {spec.package!r}. Rename one, or remove "
                    "it with pip uninstall or fairreg.unregister."
                )
            found[spec.name] = spec
    return dict(sorted(found.items()))


def resolve(kind: Kind, name: str) -> Any:
    """Import and return the class or record that is registered under a name."""
    known = specs(kind)
    if name in known:
        return load_target(known[name])
    if kind == "debiaser" and name in specs("postprocessor"):
        raise InputError(
            f"{name!r} is a post-processor, which takes a model's scores and trains none. Use "
            f"RepairClassifier(postprocessor={name!r}), or `fairreg repair --method {name}`."
        )
    raise unknown_name(_IN_WORDS.get(kind, kind), name, known)


def load_target(spec: Spec) -> Any:
    """Import what an entry points to."""
    if not isinstance(spec.target, str):
        return spec.target
    try:
        return pkgutil.resolve_name(spec.target)
    except FairregError:
        raise
    except Exception as error:
        raise PluginError(
            f"The entry {spec.name!r} of the package {spec.package!r} failed to load: "
            f"{type(error).__name__}: {error}"
        ) from error


def _class_name(spec: Spec) -> str | None:
    if isinstance(spec.target, str):
        return spec.target.rpartition(":")[2]
    return getattr(spec.target, "__name__", None)


def find_class(class_name: str) -> Any:
    """Return the registered method, encoder or post-processor class of this name, or None."""
    for kind in ("debiaser", "encoder", "postprocessor"):
        for spec in specs(kind).values():
            if _class_name(spec) == class_name:
                return resolve(kind, spec.name)
    return None


def name_of(kind: Kind, cls: type) -> str | None:
    """Return the name under which a class is registered, or None."""
    for spec in specs(kind).values():
        if _class_name(spec) == cls.__name__ and resolve(kind, spec.name) is cls:
            return spec.name
    return None


def list_debiasers() -> list[Spec]:
    """List the registered methods."""
    return list(specs("debiaser").values())


def list_encoders() -> list[Spec]:
    """List the registered encoders."""
    return list(specs("encoder").values())


def list_metrics() -> list[Spec]:
    """List the registered metrics."""
    return list(specs("metric").values())


def list_postprocessors() -> list[Spec]:
    """List the registered post-processors."""
    return list(specs("postprocessor").values())


def is_postprocessor(name: object) -> bool:
    """Whether this is a post-processor's registry name. One that a method has too means that."""
    return isinstance(name, str) and name in specs("postprocessor").keys() - specs("debiaser")


def create(name: str, **params: Any) -> Any:
    """Make a method or a post-processor by its registry name, as in ``create("fcro", rank=3)``."""
    if name not in (known := specs("postprocessor") | specs("debiaser")):
        raise unknown_name("method", name, sorted(known))
    made = load_target(known[name])()
    return configure(made, name, params) if params else made


def configure(estimator: Any, name: str, params: Mapping[str, Any]) -> Any:
    """``set_params``, with the nearest names for a misspelt one."""
    known = estimator.get_params()
    for param in params:
        if param.partition("__")[0] not in known:
            raise unknown_name(f"parameter of {name}", param, known)
    return estimator.set_params(**params)


def register(plugin: object) -> None:
    """Add a plugin without packaging it: any module or object with `hookimpl` functions.

    A `Spec`'s target may then be the class itself. Two plugins with one name are an error that
    names both. A plugin that fails to load is reported, and the others still work.
    """
    package = getattr(plugin, "__name__", type(plugin).__name__)
    offered = _read(plugin, package)
    if not any(offered.entries.values()):
        raise InputError(
            f"{package} offers nothing. A plugin has a function fairreg_debiasers, "
            "fairreg_encoders, fairreg_metrics or fairreg_postprocessors, marked with "
            "@fairreg.hookimpl."
        )
    _plugins()[id(plugin)] = offered  # A notebook cell that is run again offers its newer classes.
    try:
        for kind in KINDS:
            specs(kind)
    except PluginError:
        unregister(plugin)
        raise


def unregister(plugin: object) -> None:
    """Remove a plugin that `register` added."""
    if _plugins().pop(id(plugin), None) is None:
        raise InputError(f"{plugin!r} is not a registered plugin.")
