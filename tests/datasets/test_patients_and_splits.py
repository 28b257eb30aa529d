"""Columns of patient ids and of splits are used, or asked about."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from fairreg import InputError
from fairreg.data.identifiers import patient_column, recognise_patients
from fairreg.datasets import load_table
from fairreg.io.tables.external import load_like
from fairreg.io.tables.scored_table import load_scores
from fairreg.io.tables.table import Table

ROWS = np.arange(90)
WHO = ROWS // 3
CODES = [f"P{number:03}" for number in WHO]
PARTS = np.repeat(["train", "val", "test"], 30)


@pytest.fixture
def save(tmp_path):
    def saved(**columns):
        table = {"dx": ROWS % 2, "sex": np.where(WHO % 2, "F", "M"), "x": ROWS / 90, **columns}
        pd.DataFrame(table).to_csv(tmp_path / "t.csv", index=False)
        return tmp_path / "t.csv"

    return saved


def to_fit(path, **options):
    return load_table(path, target="dx", sensitive="sex", **options)


def to_audit(path, patient=None, **where):
    columns = {"target": "dx", "scores": ["x"], "sensitive": ["sex"]}
    conditions = [f"{name}={v}" for name, values in where.items() for v in np.ravel(values)]
    return load_scores(Table.open(path), patient=patient, where=conditions, **columns)


@pytest.mark.parametrize(
    ("name", "ids"),
    [
        *((name, CODES) for name in ("patient", "Patient ID", "USUBJID", "lesion_id", "id")),
        *((name, WHO + 500) for name in ("patient", "PatientID", "subject_id", "MRN", "id")),
    ],
)
def test_patient_ids_are_used_and_are_no_feature(save, name, ids):
    path = save(**{name: ids})
    assert list(to_fit(path).X) == ["x"]
    for data in (to_fit(path), to_fit(path, drop=name), to_audit(path)):
        assert pd.factorize(data.patients)[0].tolist() == WHO.tolist()
        assert data.notes[0].startswith(f"The column {name!r} gives the patients: 30 in 90 rows")
    assert to_fit(path, patient="none").patients is None
    assert to_audit(path, patient="None").patients is None


@pytest.mark.parametrize(
    ("columns", "chosen"),
    [
        ({"lesion_id": ROWS // 2, "patient_id": WHO}, "patient_id"),
        ({"patient_id": CODES, "mrn": WHO + 7}, "patient_id"),
        ({"ehr_patient_id_x": WHO}, "ehr_patient_id_x"),
        ({"visit_id": ROWS // 2, "case_id": ROWS // 4}, "case_id"),
        ({"patient": ROWS % 2, "PID": ROWS % 2, "study_id": ROWS % 3, "id": ROWS}, None),
        ({"PID": np.resize([0, 1, 9], 90), "person": ROWS % 5}, None),
        ({"pid": ROWS // 9 * 2 + WHO % 2}, "pid"),
        ({"patient_id": [np.nan, *ROWS[1:]]}, None),
        ({"doctor_id": ROWS % 29, "mrna": WHO, "subject": ROWS / 7}, None),
    ],
)
def test_which_column_holds_the_patients(columns, chosen):
    assert patient_column(pd.DataFrame(columns), [WHO % 2]) == chosen


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"patient": WHO, "subject_id": ROWS % 30}, "'subject_id', 'patient' .* disagree"),
        ({"subject": np.repeat(["heart", "lung", "skin"], 30)}, "'subject' may hold patient ids"),
        ({"ref": CODES}, "'ref' may hold patient ids"),
        ({"surname": ["Li" + "n" * k for k in WHO]}, "'surname' may hold patient ids"),
        ({"mrn": ["unknown", *CODES[1:]]}, "row 2, column 'mrn': 'unknown' names no patient"),
        ({"mrn": [f"2.{k:05}E+11" for k in WHO]}, "a spreadsheet has rounded"),
    ],
)
def test_unclear_ids_are_asked_about(save, columns, message):
    for load in (to_fit, to_audit):
        with pytest.raises(InputError, match=f"{message}.*--patient none"):
            load(save(**columns))


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("subset", ["train", "test"]),
        ("Cohort", ["Training set", "Hold-out"]),
        ("is_train", [True, False]),
        ("is_train", ["T", "F"]),
        ("isTest", [0, 1]),
    ],
)
def test_a_split_is_followed_under_any_name(save, name, cells):
    path = save(**{name: np.repeat(cells, 45)})
    data = to_fit(path)
    assert (data.split.tolist(), list(data.X)) == (["train"] * 45 + ["test"] * 45, ["x"])
    assert to_fit(path, split="none").split is to_fit(path, drop=name).split is None
    with pytest.raises(InputError, match=f"marks training rows.*use: --where '{name}={cells[1]}'"):
        to_audit(path)
    assert to_audit(path, **{name: [cells[1]]}).X["x"].tolist() == (ROWS[45:] / 90).tolist()


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"split": ROWS % 2}, "'0' names no split"),
        ({"use": ["", *PARTS[1:]]}, "row 2, column 'use': the empty cell names no split"),
        ({"use": ["train", "eval", "test2"] * 30}, "'eval' names no split"),
        ({"use": ["train", ""] * 45}, "the empty cell names no split"),
        ({"subset": ["test", "other"] * 45}, "'other' names no split"),
        ({"a": PARTS, "b": PARTS[::-1]}, "'a', 'b' each look like a split"),
    ],
)
def test_an_unclear_split_is_asked_about(save, columns, message):
    with pytest.raises(InputError, match=message):
        to_fit(save(**columns))
    with pytest.raises(InputError, match="--where"):
        to_audit(save(**columns))


def test_other_uses_of_the_words_are_features(save):
    path = save(travel=["train", "household car"] * 45, test=ROWS % 2, is_valid=WHO % 2)
    assert (to_fit(path).split, to_fit(path).X.shape[1], len(to_audit(path))) == (None, 4, 90)


def test_patients_in_two_parts_are_never_scored_or_named(save):
    parts = PARTS.copy()
    parts[60] = "train"
    path = save(patient_id=CODES, split=parts)
    with pytest.raises(InputError, match=r"1 of 30 patients .* rows 62, 63, 64") as caught:
        to_fit(path)
    audited = to_audit(path, split=["test"])
    assert audited.patients.tolist() == CODES[63:]
    assert "Left out 2 of 29 rows" in audited.notes[1]
    assert "P020" not in " ".join([str(caught.value), *audited.notes])


def test_an_id_links_test_rows_to_training_rows_although_it_repeats_in_neither(save):
    path = save(lesion_id=[*range(45), *range(40, 85)], split=np.repeat(["train", "test"], 45))
    assert to_audit(path, split=["test"]).X["x"].tolist() == pytest.approx(ROWS[50:] / 90)


def test_a_study_with_many_rows_is_no_patient():
    assert patient_column(pd.DataFrame({"study_id": np.arange(2500) % 25})) is None
    assert patient_column(pd.DataFrame({"study_id": WHO})) == "study_id"


def test_a_frames_ids_may_be_its_index_and_may_have_no_gaps():
    table = pd.DataFrame({"x": ROWS, "patient_id": CODES})
    assert recognise_patients(table.set_index("patient_id"), ()).tolist() == CODES
    with pytest.raises(InputError, match="'patient_id' holds patient ids, but 1 rows have none"):
        recognise_patients(table.mask(table.x == 0), ())


def test_another_hospitals_split_is_not_the_studys(save):
    options = {"target": "dx", "sensitive": "sex"}
    training = load_table(save(), **options)
    external = load_like(training, options, save(patient_id=CODES, split=ROWS % 2))
    assert (external.split, external.patients.tolist()) == (None, CODES)


def test_notes_quote_no_name_and_no_path(save, tmp_path):
    path = save(surname=["Okafor", "OKAFOR", "Lind"] * 30, scan=["a.png", *["MRN77.png"] * 89])
    Image.new("L", (4, 4)).save(tmp_path / "a.png")
    (tmp_path / "MRN77.png").write_text("no image")
    notes = [*to_fit(path).notes, *to_fit(path, image="scan", skip_unreadable=True).notes]
    assert notes[0] == "In 'surname', the spellings of 1 values were merged."
    assert notes[2].startswith("Row 3: Cannot read") and "MRN77" not in " ".join(notes)
