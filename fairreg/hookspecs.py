"""The hooks through which a plugin offers its methods, encoders, metrics and post-processors."""

from collections.abc import Iterable
from dataclasses import dataclass

import pluggy

hookspec = pluggy.HookspecMarker("fairreg")
hookimpl = pluggy.HookimplMarker("fairreg")


@dataclass(frozen=True)
class Spec:
    """One entry of the registry.

    Parameters
    ----------
    name : str
        What users type, such as ``"fcro"``.
    target : str or object
        ``"module:Name"``, imported on first use, or the object itself.
    summary : str
        One line for ``fairreg list``.
    package : str
        Who provides it. The registry fills this in.
    """

    name: str
    target: object
    summary: str = ""
    package: str = ""


@hookspec
def fairreg_debiasers() -> Iterable[Spec]:
    """Return entries whose targets are classifiers that declare ``needs``, as `Debiaser` does."""
    raise NotImplementedError


@hookspec
def fairreg_encoders() -> Iterable[Spec]:
    """Return entries whose targets are `Encoder` subclasses."""
    raise NotImplementedError


@hookspec
def fairreg_metrics() -> Iterable[Spec]:
    """Return entries whose targets are `Metric` records."""
    raise NotImplementedError


@hookspec
def fairreg_postprocessors() -> Iterable[Spec]:
    """Return entries whose targets are `Postprocessor` subclasses, which take a model's scores."""
    raise NotImplementedError
