"""Harvard's two glaucoma data sets, FairVLMed and GF, which hold one .npz file for each patient."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import compress
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from fairreg.data.spelling import meaning
from fairreg.datasets.archives import ArchivedImage, read_arrays
from fairreg.errors import InputError, preview, unknown_name
from fairreg.io.tables.attributes import read_attributes
from fairreg.io.tables.dataset import Dataset
from fairreg.io.tables.split_column import SPLIT_NAMES, read_split
from fairreg.io.tables.table import Table
from fairreg.io.tables.words import as_list, split_spec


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
    """
    if text not in ("summary", "note", None):
        raise unknown_name("kind of text", text, ("summary", "note", None))
    if max_characters is not None and (type(max_characters) is not int or max_characters < 1):
        raise InputError(f"max_characters is {max_characters!r}. Give a count, such as 180.")
    root, files = _find_files(folder)
    files, notes = _without_unknown_held_out(files) if drop_unknown else (files, ())
    data = _load(root, files, attributes, ("slo_fundus", "fundus_slo"), black=0, white=255)
    data = replace(data, notes=(*notes, *data.notes))
    if text is None:
        return data
    texts, notes = _read_texts(root, list(files), summarised=text == "summary")
    if max_characters is not None:
        texts = [_shorten(whole, max_characters) for whole in texts]
    return replace(data, text=pd.Series(texts, name="text"), notes=(*data.notes, *notes))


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
    """
    limits = {"rnflt": (-2, 350), "oct_bscans": (0, 255)}
    if images not in limits:
        raise unknown_name("kind of images", images, limits)
    (root, files), (black, white) = _find_files(folder), limits[images]
    return _load(root, files, attributes, (images,), black=black, white=white)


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


def _load(
    root: Path,
    files: dict[Path, str],
    attributes: Iterable[str],
    image_keys: tuple[str, ...],
    *,
    black: float,
    white: float,
) -> Dataset:
    specs = ["age:60" if spec == "age" else spec for spec in as_list(attributes)]
    fields = {"glaucoma": _LABEL}
    for spec in specs:
        name = split_spec(spec, _ATTRIBUTES)[0]
        if name not in _ATTRIBUTES:
            raise unknown_name("attribute", name, _ATTRIBUTES)
        fields[name] = _ATTRIBUTES[name]
    volumes = "oct_bscans" in image_keys
    images = [ArchivedImage(file, image_keys, black, white, volumes) for file in files]
    read_arrays(images[0].path, [image_keys])  # The other data set's folder fails here, at once.
    rows = pd.DataFrame([_read_fields(file, fields) for file in files])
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


def _read_fields(file: Path, fields: dict[str, _Field]) -> dict[str, Any]:
    arrays = read_arrays(file, [wanted.keys for wanted in fields.values()])
    return {
        name: wanted.decode(array.item(), file)
        for (name, wanted), array in zip(fields.items(), arrays, strict=True)
    }


def _without_unknown_held_out(files: dict[Path, str]) -> tuple[dict[Path, str], tuple[str, ...]]:
    """Drop the validation and test files that lack one of FairCLIP's attributes, with a note."""
    held_out = [file for file, part in files.items() if part != "train"]
    dropped = set(filter(_has_unknown, held_out))
    note = (
        f"Left out {len(dropped)} of {len(held_out)} validation and test rows whose race, "
        "gender, ethnicity or language is unknown."
    )
    kept = {file: part for file, part in files.items() if file not in dropped}
    return kept, (note,) if dropped else ()


def _has_unknown(file: Path) -> bool:
    fields = {name: _ATTRIBUTES[name] for name in _FAIRCLIP_ATTRIBUTES}
    return None in _read_fields(file, fields).values()


def _shorten(text: str, limit: int) -> str:
    text = text.strip()
    return text if len(text) <= limit else text[:limit].rsplit(" ", 1)[0]


def _read_texts(
    root: Path, files: list[Path], *, summarised: bool
) -> tuple[list[str], tuple[str, ...]]:
    """Each file's summary or clinical text, and a note on those that lack a summary."""
    summaries = _read_summaries(root) if summarised else {}
    texts = [summaries.get(file.name) or _read_clinical_text(file) for file in files]
    n_full = sum(file.name not in summaries for file in files)
    note = f"{n_full} of {len(files)} rows have no summary, and use their full note."
    return texts, (note,) if summarised and n_full else ()


def _read_clinical_text(file: Path) -> str:
    return str(read_arrays(file, [("note",)])[0].item())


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
