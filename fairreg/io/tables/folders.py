"""The images or volumes in a folder, as a table of their paths."""

from pathlib import Path

import pandas as pd

from fairreg.data.formats.dicom import is_dicom
from fairreg.data.formats.series import holds_frames, is_hidden
from fairreg.data.inputs import IMAGE_SUFFIXES
from fairreg.data.volumes import is_nifti
from fairreg.errors import InputError, preview
from fairreg.io.tables.table import Table


def list_folder(folder: Path, column: str, *, volumes: bool) -> Table:
    """One row for each, in subfolders too. A folder of single DICOM frames is one volume."""
    found, others = [], []
    for file in sorted(folder.rglob("*")):
        inside = file.relative_to(folder)
        if file.is_dir() or any(map(is_hidden, inside.parts)):
            continue
        dicom = file.is_file() and is_dicom(file)
        if volumes and dicom:
            found.append(inside if holds_frames(file) else inside.parent)
        elif is_nifti(file) if volumes else dicom or file.suffix.lower() in IMAGE_SUFFIXES:
            found.append(inside)
        else:
            others.append(inside.as_posix())
    kind = "volumes" if volumes else "images"
    if not found:
        raise InputError(f"{folder} holds no {kind}. Name a folder that does, or a table.")
    paths = [path.as_posix() for path in dict.fromkeys(found)]
    table = Table(folder, pd.DataFrame({column: paths}, range(1, len(paths) + 1), dtype="str"))
    if others:
        table.notes.append(f"Left out {len(others)} files that are no {kind}: {preview(others)}.")
    return table
