"""Harvard's two glaucoma data sets, FairVLMed and GF, which hold one .npz file for each patient."""

import zipfile
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import compress
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike, NDArray

from fairreg.data.spelling import meaning
from fairreg.errors import InputError, preview, unknown_name
from fairreg.io.tables.attributes import read_attributes
from fairreg.io.tables.dataset import Dataset
from fairreg.io.tables.split_column import SPLIT_NAMES, read_split
from fairreg.io.tables.table import Table
from fairreg.io.tables.words import as_list, split_spec


@dataclass(frozen=True, repr=False)
class ArchivedImage:
    """An image in an .npz file, read only when `numpy.asarray` asks for it.

    Attributes
    ----------
    path : Path
        The file.
    keys : tuple of str
        The names that the image may have in it.
    black, white : float
        The stored values that become 0 and 1.
    is_volume : bool
        Its first axis runs over slices.
    """

    display_ready: ClassVar[bool] = True  # It is in [0, 1], so no range is learned from it.

    path: Path
    keys: tuple[str, ...]
    black: float
    white: float
    is_volume: bool

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        (stored,) = _read_arrays(self.path, [self.keys])
        scaled = (stored.astype(np.float32) - self.black) / (self.white - self.black)
        return np.asarray(scaled.clip(0, 1), dtype=dtype)

    def __repr__(self) -> str:
        return f"<{self.keys[0]} in {self.path}>"


@dataclass(frozen=True)
class _Field:
    """A value in each file: its keys over the releases, and the names of its codes from 0."""

    keys: tuple[str, ...]
    names: tuple[str, ...] = ()
    synonyms: dict[str, str] = field(default_factory=dict)

    def decode(self, stored: Any, path: Path) -> Any:
        value = meaning(stored.decode() if isinstance(stored, bytes) else stored)
        if value in (-1, "unknown"):
            return None
        if not self.names:
            return stored
        for code, name in enumerate(self.names):
            if value in (code, name.lower()) or self.synonyms.get(str(value)) == name:
                return name
        raise InputError(
            f"{path} has {self.keys[0]} = {stored!r}. Expected are {preview(self.names)}, their "
            "codes from 0, or -1 for unknown. Check that the file is as it was published."
        )


_LABEL = _Field(("glaucoma",), ("no glaucoma", "glaucoma"))
_ATTRIBUTES = {
    "race": _Field(
        ("race",),
        ("Asian", "Black", "White"),
        {"black or african american": "Black", "white or caucasian": "White"},
    ),
    "gender": _Field(("gender", "male"), ("Female", "Male")),
    "ethnicity": _Field(("ethnicity", "hispanic"), ("non-Hispanic", "Hispanic")),
    "language": _Field(("language",), ("English", "Spanish", "other")),
    "maritalstatus": _Field(
        ("maritalstatus",), ("married or partnered", "single", "divorced", "widowed", "separated")
    ),
    "age": _Field(("age",)),
}
# An image's keys over the releases, and its black and white.
_IMAGES = {
    "slo_fundus": (("slo_fundus", "fundus_slo"), 0, 255),
    "rnflt": (("rnflt",), -2, 350),
    "oct_bscans": (("oct_bscans",), 0, 255),
}
_FAIRCLIP_ATTRIBUTES = ("race", "gender", "ethnicity", "language")
_PARTS = ("train", "validation", "test")


def load_fairvlmed(
    folder: str | PathLike[str],
    *,
    attributes: Iterable[str] = _FAIRCLIP_ATTRIBUTES,
    text: str | None = "summary",
    max_characters: int | None = None,
    drop_unknown: bool = False,
) -> Dataset:
    """Load Harvard-FairVLMed's fundus images, with their notes and the official split.

    Parameters
    ----------
    folder : str or Path
        Holds `Training`, `Validation` and `Test`, or the older `data` and `split_files.csv`.
    attributes : list of str
        Any of "race", "gender", "ethnicity", "language", "maritalstatus" and "age", which is cut
        at 60 unless written as "age:40,60".
    text : {"summary", "note", None}
        GPT-4's summaries, the full clinical notes, or no text. Notes give the label away, so
        they serve training only.
    max_characters : int, optional
        Cut a longer text to this length, and then back to its last space. FairCLIP's is 180.
    drop_unknown : bool
        Leave out the validation and test rows whose race, gender, ethnicity or language is
        unknown, as FairCLIP does. All four count, whichever `attributes` are chosen.

    Returns
    -------
    Dataset
        With lazily read images, and the labels "glaucoma" and "no glaucoma".

    Notes
    -----
    ``Testing`` may stand for ``Test``. The summaries are read from ``gpt-4_summarized_notes.csv``,
    ``gpt4_summarized_notes.csv`` or ``data_summary.csv``, and the full notes stand in for absent
    ones. Labels and attributes come from the .npz files. The visual-field values ``md`` and ``tds``
    give the label away, and are never read.
    """
    if text not in ("summary", "note", None):
        raise unknown_name("kind of text", text, ("summary", "note", None))
    if max_characters is not None and (type(max_characters) is not int or max_characters < 1):
        raise InputError(f"max_characters is {max_characters!r}. Give a count, such as 180.")
    (root, files), notes = _find_files(folder), []
    held_out = [file for file, part in files.items() if part != "train" and drop_unknown]
    if dropped := {f for f in held_out if None in _read_fields(f, _FAIRCLIP_ATTRIBUTES).values()}:
        files = {file: part for file, part in files.items() if file not in dropped}
        notes.append(
            f"Left out {len(dropped)} of {len(held_out)} validation and test rows whose race, "
            "gender, ethnicity or language is unknown."
        )
    data = _load(root, files, attributes, "slo_fundus")
    notes += data.notes
    if text is None:
        return replace(data, notes=tuple(notes))
    summaries = _read_summaries(root) if text == "summary" else {}
    texts = [summaries.get(f.name) or str(_read_arrays(f, [("note",)])[0].item()) for f in files]
    if text == "summary" and (n_full := sum(file.name not in summaries for file in files)):
        notes.append(f"{n_full} of {len(files)} rows have no summary, and use their full note.")
    if max_characters is not None:
        texts = [_shorten(whole, max_characters) for whole in texts]
    return replace(data, text=pd.Series(texts, name="text"), notes=tuple(notes))


def load_harvard_gf(
    folder: str | PathLike[str],
    *,
    attributes: Iterable[str] = ("race", "gender"),
    images: str = "rnflt",
) -> Dataset:
    """Load Harvard-GF's nerve fibre layer maps or its OCT volumes, with the official split.

    Parameters
    ----------
    folder : str or Path
        Holds `Training`, `Validation` and `Test`, directly or under `Dataset`.
    attributes : list of str
        As in `load_fairvlmed`.
    images : {"rnflt", "oct_bscans"}
        Maps of retinal nerve fibre layer thickness, scaled from -2..350 micrometres to 0..1, or
        volumes of 200 B-scans.

    Returns
    -------
    Dataset
        With lazily read inputs, and the labels "glaucoma" and "no glaucoma".

    Notes
    -----
    Race may be stored as a code or as a name, and any other value is an error. The visual-field
    values are never read, as in `load_fairvlmed`.
    """
    if images not in ("rnflt", "oct_bscans"):
        raise unknown_name("kind of images", images, ("rnflt", "oct_bscans"))
    return _load(*_find_files(folder), attributes, images)


def _find_files(folder: str | PathLike[str]) -> tuple[Path, dict[Path, str]]:
    """The folder, and the part of the official split that each of its files is in."""
    root = Path(folder).expanduser().absolute()
    if (root / "data").is_dir() and (root / "split_files.csv").is_file():
        table = Table.open(root / "split_files.csv")
        listed = [root / "data" / name for name in table.text("filename").fillna("")]
        absent = [file.name for file in listed if not file.is_file()]
        if absent:
            raise InputError(f"{root / 'data'} lacks {preview(absent)}. Download them again.")
        return root, dict(zip(listed, read_split(table, "file_type"), strict=True))
    found = sorted([*root.glob("*/data_*.npz"), *root.glob("Dataset/*/data_*.npz")])
    parts = {file: SPLIT_NAMES.get(file.parent.name.lower()) for file in found}
    files = {file: part for part in _PARTS for file in found if parts[file] == part}
    if not {"train", "test"} <= set(files.values()):
        raise InputError(
            f"{root} does not hold both Training/data_*.npz and Test/data_*.npz. Name the folder "
            "that has Training, Validation and Test in it, and unzip any archives."
        )
    return root, files


def _load(root: Path, files: dict[Path, str], attributes: Iterable[str], kind: str) -> Dataset:
    specs = ["age:60" if spec == "age" else spec for spec in as_list(attributes)]
    names = [split_spec(spec, _ATTRIBUTES)[0] for spec in specs]
    for name in names:
        if name not in _ATTRIBUTES:
            raise unknown_name("attribute", name, _ATTRIBUTES)
    images = [ArchivedImage(file, *_IMAGES[kind], kind == "oct_bscans") for file in files]
    _read_arrays(images[0].path, [images[0].keys])  # The other data set's folder fails here.
    rows = pd.DataFrame([_read_fields(file, ["glaucoma", *names]) for file in files])
    unlabelled = [file.name for file in compress(files, rows["glaucoma"].isna())]
    if unlabelled:
        raise InputError(f"{root} has no label in {preview(unlabelled)}. Remove those files.")
    table = Table(root, rows)
    sensitive_features = read_attributes(table, specs)
    return Dataset(
        X=images,
        y=rows["glaucoma"],
        sensitive_features=sensitive_features,
        split=pd.Series(list(files.values()), name="split"),
        pos_label="glaucoma",
        notes=tuple(table.notes),
    )


def _read_fields(file: Path, names: Iterable[str]) -> dict[str, Any]:
    fields = {name: _ATTRIBUTES.get(name, _LABEL) for name in names}
    arrays = zip(fields, _read_arrays(file, [each.keys for each in fields.values()]), strict=True)
    return {name: fields[name].decode(array.item(), file) for name, array in arrays}


def _read_arrays(path: Path, wanted: Iterable[tuple[str, ...]]) -> list[NDArray[Any]]:
    """Read one array for each tuple of alternative keys, and leave the rest on disk."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            stored = archive.files
            found = {keys: [key for key in keys if key in stored] for keys in wanted}
            arrays = [archive[keys[0]] for keys in found.values() if keys]
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} cannot be read ({error}). Download it again.") from error
    for keys, present in found.items():
        if not present:
            raise InputError(
                f"{path} has no {keys[0]!r}, only {preview(stored, 20)}. Check that the folder "
                "holds the data set that you mean."
            )
    return arrays


def _shorten(text: str, limit: int) -> str:
    text = text.strip()
    return text if len(text) <= limit else text[:limit].rsplit(" ", 1)[0]


def _read_summaries(root: Path) -> dict[str, str]:
    """Each file's summary, from the first of the releases' tables that is there."""
    for name in ("gpt-4_summarized_notes.csv", "gpt4_summarized_notes.csv", "data_summary.csv"):
        for path in (root / name, root / "ReadMe" / name):
            if not path.is_file():
                continue
            table = Table.open(path)
            columns = list(table.cells.columns)
            if name == "data_summary.csv" or len(columns) < 3:
                files, summaries = table.text("filename"), table.text("gpt4_summary")
            else:
                files, summaries = table.text(columns[0]), table.text(columns[2])
            pairs = zip(files, summaries, strict=True)
            return {file: summary for file, summary in pairs if pd.notna(summary)}
    return {}
