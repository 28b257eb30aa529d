"""The envelope of a model file: safetensors with a JSON record and a checksum."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors
import safetensors.numpy

from fairreg import __version__, registry
from fairreg._utils.files import atomic_path
from fairreg.errors import InputError, ModelFileError

FORMAT = 1


def identify(kind: registry.Kind, model: Any) -> dict[str, Any]:
    """The fields by which `load` finds a model's class again."""
    name = registry.name_of(kind, type(model))
    if name is None:
        raise InputError(
            f"{type(model).__name__} is not registered, so the file could not be opened again. "
            f"Offer it through the fairreg_{kind}s hook, and install or fairreg.register that."
        )
    return {
        "written_by": __version__,
        "method": name,
        "package": registry.specs(kind)[name].package,
    }


def find_class(kind: registry.Kind, record: Mapping[str, Any]) -> Any:
    """The inverse of `identify`."""
    if record["method"] not in registry.specs(kind):
        raise ModelFileError(
            f"its method {record['method']!r} comes from the plugin {record['package']!r}, which "
            "is not installed or registered."
        )
    return registry.resolve(kind, record["method"])


def seal(record: Mapping[str, Any], buffers: Mapping[str, Any]) -> dict[str, str]:
    """A file's metadata. `buffers` are its tensors' bytes."""
    header = json.dumps(record, default=_plain)
    return {"format": str(FORMAT), "fairreg": header, "sha256": digest(header, buffers)}


def unseal(metadata: Mapping[str, str], buffers: Mapping[str, Any]) -> dict[str, Any]:
    """The record, if the checksum holds."""
    if metadata.get("sha256") != digest(metadata["fairreg"], buffers):
        raise ModelFileError("it is damaged: its content does not match its checksum.")
    return dict(json.loads(metadata["fairreg"]))


def read_metadata(path: str | os.PathLike[str]) -> tuple[dict[str, str], bool]:
    """A file's metadata, and whether it has tensors."""
    if not Path(path).is_file():
        raise ModelFileError("there is no such file.")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata, has_tensors = file.metadata() or {}, bool(file.keys())
    except safetensors.SafetensorError as error:
        raise ModelFileError(f"it is damaged, or is no fairreg model ({error}).") from error
    if "fairreg" not in metadata or not metadata.get("format", "").isdecimal():
        raise ModelFileError("it holds tensors, but is no fairreg model.")
    if int(metadata["format"]) > FORMAT:
        raise ModelFileError(
            f"it has format {metadata['format']}, which is newer than this version's {FORMAT}. "
            "Upgrade fairreg."
        )
    return metadata, has_tensors


def table_options(path: str | os.PathLike[str]) -> dict[str, Any]:
    """How the training table was read, if the model comes from the command line."""
    return dict(json.loads(read_metadata(path)[0]["fairreg"])["table"] or {})


def save_postprocessor(
    fitted: Any, path: str | os.PathLike[str], table: Mapping[str, Any] | None = None
) -> None:
    """Write a post-processor's ``to_record()``, which its ``from_record`` gets on loading."""
    record = {"postprocessor": fitted.to_record(), "table": table}
    metadata = seal(identify("postprocessor", fitted) | record, {})
    with atomic_path(path) as temporary:
        temporary.write_bytes(safetensors.numpy.save({}, metadata))


def digest(header: str, buffers: Mapping[str, Any]) -> str:
    found = hashlib.sha256(header.encode())
    for key in sorted(buffers):
        found.update(key.encode())
        found.update(buffers[key])
    return found.hexdigest()


def _plain(value: object) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, pd.Series):
        return value.to_dict()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.random.RandomState):
        return None
    raise InputError(f"Cannot save {value!r}: parameters and labels must be plain data.")
