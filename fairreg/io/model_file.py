"""The envelope of a model file: safetensors with a JSON record and a checksum."""

import hashlib
import json
import os
from collections.abc import Container, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import safetensors
import safetensors.numpy

from fairreg import __version__, registry
from fairreg._utils.files import atomic_path
from fairreg.errors import InputError, ModelFileError
from fairreg.io.upgrades import complete, upgrade

FORMAT = 2


@dataclass(frozen=True)
class TableOptions:
    """How a command read its table, so that ``fairreg predict`` can read new rows alike.

    `command` is None for a model that was saved from Python. `attributes` is None unless the
    model needs them to predict. `score`, `features` and `categories` are a repair's columns.
    `labels` has the flags that named the target, the attributes and the patients.
    """

    command: Literal["fit", "repair", "adapt"] | None = None
    image: str | None = None
    missing: list[str] = field(default_factory=list)
    recode: list[str] = field(default_factory=list)
    attributes: dict[str, dict[str, str]] | None = None
    score: str | list[str] | None = None
    features: list[str] | None = None
    categories: dict[str, list[str]] = field(default_factory=dict)
    labels: dict[str, Any] = field(default_factory=dict)

    def patient_column(self, columns: Container[str]) -> str | None:
        """The column that ``--patient`` named, if another table has it too."""
        name = self.labels.get("patient")
        return name if name in columns else None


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


def as_arguments(params: Mapping[str, Any]) -> dict[str, Any]:
    """Stored parameters, with the tuples that JSON has turned into lists."""
    return {
        key: tuple(value) if isinstance(value, list) else value for key, value in params.items()
    }


def seal(
    record: Mapping[str, Any], buffers: Mapping[str, Any], table: TableOptions | None
) -> dict[str, str]:
    """A file's metadata. `buffers` are its tensors' bytes."""
    header = json.dumps({**record, "table": asdict(table or TableOptions())}, default=as_builtin)
    return {"format": str(FORMAT), "fairreg": header, "sha256": digest(header, buffers)}


def unseal(metadata: Mapping[str, str], buffers: Mapping[str, Any]) -> dict[str, Any]:
    """The record in the current format, if the checksum holds."""
    if metadata.get("sha256") != digest(metadata["fairreg"], buffers):
        raise ModelFileError("it is damaged: its content does not match its checksum.")
    return _record(metadata)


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


def holds_backbone(path: str | os.PathLike[str]) -> bool:
    """Whether a model was saved with ``embed_backbone``."""
    with safetensors.safe_open(path, "numpy") as file:
        names = file.keys()
    return any(name.startswith("backbone.") for name in names)


def read_table_options(path: str | os.PathLike[str]) -> TableOptions:
    """How the training table was read. The file's tensors are not loaded."""
    return TableOptions(**_record(read_metadata(path)[0])["table"])


def save_postprocessor(
    fitted: Any, path: str | os.PathLike[str], table: TableOptions | None = None
) -> None:
    """Write a post-processor's ``to_record()``, which its ``from_record`` gets on loading."""
    record = {"kind": "postprocessor", "postprocessor": fitted.to_record()}
    metadata = seal(identify("postprocessor", fitted) | record, {}, table)
    with atomic_path(path) as temporary:
        temporary.write_bytes(safetensors.numpy.save({}, metadata))


def digest(header: str, buffers: Mapping[str, Any]) -> str:
    hashed = hashlib.sha256(header.encode())
    for key in sorted(buffers):
        hashed.update(key.encode())
        hashed.update(buffers[key])
    return hashed.hexdigest()


def _record(metadata: Mapping[str, str]) -> dict[str, Any]:
    record: dict[str, Any] = json.loads(metadata["fairreg"])
    return complete(record if int(metadata["format"]) == FORMAT else upgrade(record))


def as_builtin(value: object) -> Any:
    """What JSON takes in place of a value that it does not know."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, pd.Series):
        return value.to_dict()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.random.RandomState):
        return None
    raise InputError(f"Cannot save {value!r}: parameters and labels must be plain data.")
