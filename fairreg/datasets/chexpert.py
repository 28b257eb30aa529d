"""CheXpert, joined with its demographics workbook."""

from collections.abc import Iterable
from itertools import pairwise
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from fairreg.errors import InputError, unknown_name
from fairreg.io.tables.attributes import parse_cuts, read_attributes
from fairreg.io.tables.dataset import Dataset
from fairreg.io.tables.table import Table
from fairreg.io.tables.words import Column, as_list, split_spec

FINDINGS = (
    "No Finding",
    "Enlarged Cardiomediastinum",
    "Cardiomegaly",
    "Lung Opacity",
    "Lung Lesion",
    "Edema",
    "Consolidation",
    "Pneumonia",
    "Atelectasis",
    "Pneumothorax",
    "Pleural Effusion",
    "Pleural Other",
    "Fracture",
    "Support Devices",
)
_ATTRIBUTES = ("race", "sex", "age")
_AGE_CUTS = {"fcro": "age:60", "cxr_fairness": "age:40,60,80"}
_UNCERTAIN_IS_POSITIVE = {"fcro": ("Edema", "Atelectasis"), "cxr_fairness": ()}
_UNCERTAIN_AS = {"unknown": np.nan, "positive": 1.0, "negative": 0.0}
_WORKBOOK = "CHEXPERT DEMO.xlsx"
_SHEET = "CheXpert Demo 11-13"


def load_chexpert(
    folder: str | PathLike[str],
    *,
    attributes: Iterable[str] = _ATTRIBUTES,
    target: str | Iterable[str] = "Pleural Effusion",
    coding: str = "fcro",
    frontal_only: bool = False,
    official_split: bool = False,
    demographics: str | PathLike[str] | None = None,
    uncertain: str | None = None,
) -> Dataset:
    """Load CheXpert's chest radiographs.

    Parameters
    ----------
    folder : str or Path
        `CheXpert-v1.0` or `CheXpert-v1.0-small`, or the folder that holds it.
    attributes : list of str
        Any of "race", "sex" and "age". "age:50" sets other cuts than the coding's.
    target : str or list of str
        One or several of the 14 findings. A blank label is negative.
    coding : {"fcro", "cxr_fairness"}
        FCRO has White against non-White and a cut at 60 years, and takes an uncertain label as
        positive for Edema and Atelectasis alone. CXR_Fairness has White, Black and other, cuts
        at 40, 60 and 80, and takes every uncertain label as negative. An age on a cut is in the
        younger band for FCRO, and in the older one for CXR_Fairness.
    frontal_only : bool
        Leave out the lateral views.
    official_split : bool
        Add the rows of `valid.csv` as the test set. By default there is `train.csv` alone, with
        no split.
    demographics : str or Path, optional
        `CHEXPERT DEMO.xlsx`, if it is neither in the folder nor beside it. Only race needs it.
    uncertain : {"unknown", "positive", "negative"}, optional
        What an uncertain label counts as, in place of the coding's rule. A row with no known
        label is left out.

    Returns
    -------
    Dataset
        With image paths, patients, and labels such as "pleural effusion" and "no pleural effusion".
        With several findings, `y` has a column for each: 1, 0, or NaN for unknown.

    Notes
    -----
    Rows whose sex is neither Male nor Female are left out. A stated race of "Unknown" or "Patient
    Refused" counts as non-White or other, as in both codings. A race that is blank or absent from
    the workbook stays unknown, so that no group gains patients by a guess; CXR_Fairness counts the
    first as other, and drops the second.
    """
    findings = list(dict.fromkeys(as_list(target)))
    for finding in findings or [""]:
        if finding not in FINDINGS:
            raise unknown_name("CheXpert finding", finding, FINDINGS)
    if uncertain is not None and uncertain not in _UNCERTAIN_AS:
        raise unknown_name("reading of uncertain labels", uncertain, _UNCERTAIN_AS)
    if coding not in _AGE_CUTS:
        raise unknown_name("CheXpert coding", coding, _AGE_CUTS)
    specs = [_AGE_CUTS[coding] if spec == "age" else spec for spec in as_list(attributes)]
    parsed = [split_spec(spec, _ATTRIBUTES) for spec in specs]
    names = [name for name, _, _ in parsed]
    for name in names:
        if name not in _ATTRIBUTES:
            raise unknown_name("CheXpert attribute", name, _ATTRIBUTES)

    root = _find_root(Path(folder).expanduser().absolute())
    files = {"train": "train.csv", "test": "valid.csv"} if official_split else {"": "train.csv"}
    rows = pd.concat(
        _read_rows(root / file, findings, frontal_only).assign(split=part)
        for part, file in files.items()
    )
    known_sex, notes = rows["sex"].isin(["Male", "Female"]), []
    if not known_sex.all():
        notes.append(f"Left out {(~known_sex).sum()} rows whose sex is neither Male nor Female.")
    rows = _settle_uncertain(rows.loc[known_sex], findings, coding, uncertain, notes)
    if "race" in names:
        stated = rows["patient"].map(_read_races(demographics, root)).astype("str")
        rows["race"] = _code_race(stated, coding)
        if len(withheld := rows["race"][stated.isin(["Unknown", "Patient Refused"])]):
            notes.append(
                f"{len(withheld)} rows whose race is Unknown or Patient Refused count as "
                f"{withheld.iloc[0]!r}, as in the published coding."
            )

    y, positive = (rows[findings], None) if len(findings) > 1 else _as_classes(rows[findings[0]])
    table = Table(root, rows)
    sensitive_features = read_attributes(table, specs)
    for name, operator, cuts in parsed:
        if coding == "cxr_fairness" and (name, operator) == ("age", ":"):
            sensitive_features["age"] = _left_closed_bands(rows["age"], parse_cuts(name, cuts))
    return Dataset(
        X=rows["path"],
        y=y,
        sensitive_features=sensitive_features,
        patients=rows["patient"],
        split=rows["split"] if official_split else None,
        pos_label=positive,
        notes=(*notes, *table.notes),
    )


def _find_root(folder: Path) -> Path:
    for root in (folder, folder / "CheXpert-v1.0", folder / "CheXpert-v1.0-small"):
        if (root / "train.csv").is_file():
            return root
    raise InputError(
        f"{folder} holds no train.csv. Name the folder CheXpert-v1.0 or CheXpert-v1.0-small."
    )


def _read_rows(file: Path, findings: list[str], frontal_only: bool) -> pd.DataFrame:
    table = Table.open(file)
    if frontal_only:
        table.keep(table.text("Frontal/Lateral") == "Frontal")
    paths = table.text("Path")
    # Paths start with the folder's published name, which a copy may no longer have.
    parts = paths.str.extract(r"^[^/]+/(?P<inner>[^/]+/(?P<patient>patient\d+)/.+)$")
    if parts["inner"].isna().any():
        raise table.fault(
            paths[parts["inner"].isna()],
            "is not like CheXpert-v1.0/train/patient00001/study1/view1_frontal.jpg. Use the "
            "published file, or read your own with load_table.",
        )
    labels = {name: table.numbers(name).fillna(0).astype(np.float64) for name in findings}
    for name, column in labels.items():
        if len(invalid := table.text(name)[~column.isin([1, 0, -1])]):
            raise table.fault(invalid, "is not a CheXpert label. Use 1, 0, -1 or a blank.")
    return pd.DataFrame(labels).assign(
        path=f"{file.parent}/" + parts["inner"],
        patient=parts["patient"],
        sex=table.text("Sex"),
        age=table.numbers("Age"),
    )


def _settle_uncertain(
    rows: pd.DataFrame, findings: list[str], coding: str, uncertain: str | None, notes: list[str]
) -> pd.DataFrame:
    """Replace each label of -1, and keep the rows that still have a label."""
    published = {name: float(name in _UNCERTAIN_IS_POSITIVE[coding]) for name in findings}
    readings = published if uncertain is None else dict.fromkeys(findings, _UNCERTAIN_AS[uncertain])
    settled = rows.assign(**{name: rows[name].replace(-1, readings[name]) for name in findings})
    known, n_uncertain = settled[findings].notna().any(axis=1), (rows[findings] == -1).sum().sum()
    if uncertain is None and len(findings) > 1 and n_uncertain:
        notes.append(
            f"{n_uncertain} uncertain labels count as yes or no, as in the coding {coding!r}. To "
            "keep them unknown, pass uncertain='unknown'."
        )
    if not known.all():
        notes.append(f"Left out {(~known).sum()} of {len(rows)} rows with only uncertain labels.")
    return settled.loc[known].reset_index(drop=True)


def _as_classes(present: Column) -> tuple[Column, str]:
    """One finding's labels in words that a prompt can use, and the positive one."""
    positive = str(present.name).lower()
    negative = "a finding" if present.name == "No Finding" else f"no {positive}"
    return (present == 1).map({True: positive, False: negative}), positive


def _read_races(workbook: str | PathLike[str] | None, root: Path) -> Column:
    """Each patient's race, as stated."""
    nearby = filter(Path.is_file, [root / _WORKBOOK, root.parent / _WORKBOOK])
    if not (workbook := workbook or next(nearby, None)):
        raise InputError(
            f"Race comes from {_WORKBOOK!r}, which is neither in {root} nor beside it. Put it "
            "there, name it with demographics=, or use attributes=['sex', 'age']."
        )
    table = Table.open(workbook, sheet=_SHEET)
    races = table.text("PRIMARY_RACE").set_axis(table.text("PATIENT")).dropna()
    return races[~races.index.duplicated()]


def _left_closed_bands(ages: Column, cuts: list[float]) -> Column:
    middle = [f"{low:g} to under {high:g}" for low, high in pairwise(cuts)]
    labels = [f"under {cuts[0]:g}", *middle, f"{cuts[-1]:g} and over"]
    return pd.cut(ages, [-np.inf, *cuts, np.inf], right=False, labels=labels)


def _code_race(stated: Column, coding: str) -> Column:
    if coding == "fcro":
        race = stated.str.contains("White").map({True: "White", False: "non-White"})
    else:
        race = stated.str.extract("^(White|Black)", expand=False).fillna("other")
    return race.where(stated.notna())
