"""Reading files: the clean file's result, or a message that names the cause."""

import io
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal

from fairreg import InputError
from fairreg.datasets import read_table

CLEAN = "sex,age,score\nMale,45,0.5\nFemale,61,1.25\nMale,38,\n"
EXPECTED = pd.DataFrame(
    {"sex": ["Male", "Female", "Male"], "age": [45, 61, 38], "score": [0.5, 1.25, np.nan]}
)


@pytest.fixture
def read(tmp_path):
    def save_and_read(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name, **options)

    return save_and_read


SAME_TABLE = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": CLEAN.replace("0.5", '"0,5"').replace("1.25", '"1,25"'),
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "padding": CLEAN.replace(",", " , ").replace("\n", "\xa0\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "spellings": CLEAN.replace("Male,38", "male ,38"),
    "NA among numbers": CLEAN.replace("38,", "38,NA"),
    "failed formula": CLEAN.replace("38,", "38,#DIV/0!"),
    "exponent": CLEAN.replace("0.5", "5E-01"),
}


@pytest.mark.parametrize("form", SAME_TABLE)
def test_forms_of_one_table_read_alike(read, form):
    assert_frame_equal(read(SAME_TABLE[form]), EXPECTED)


def test_excel_and_parquet_read_like_csv(tmp_path):
    EXPECTED.to_excel(tmp_path / "t.xlsx", index=False, startrow=2, startcol=1)
    EXPECTED.astype({"sex": "category", "age": "Int64"}).to_parquet(tmp_path / "t.parquet")
    EXPECTED.set_index("sex").to_parquet(tmp_path / "indexed.parquet")
    for name in ("t.xlsx", "t.parquet", "indexed.parquet"):
        assert_frame_equal(read_table(tmp_path / name), EXPECTED)


FAULTS = {
    "title": ("Study 2024\n" + CLEAN, "row 1 .*Study 2024.* title"),
    "padded title": ("Study 2024,,\n\n" + CLEAN, "row 1 .*Study 2024.* title"),
    "short row": (CLEAN + "Male,0.3\n", "row 5 has 2 cells where 3"),
    "long row": (CLEAN + "Male,50,0,3\n", "row 5 has 4 cells where 3"),
    "unquoted decimal commas": ("sex,score\nF,0,5\nM,0,7\n", "no name for column 3.*quotes"),
    "duplicate header": (CLEAN.replace("score", "age "), "more than one column named 'age'"),
    "repeated header": (CLEAN + CLEAN, "row 5 repeats the header"),
    "totals": (CLEAN + "Total,,1.75\n", "row 5 holds totals"),
    "open quote": (CLEAN.replace("Female", '"Female'), "row 3: a quotation mark"),
    "not UTF-8": (CLEAN.replace("Female", "Féminin").encode("cp1252"), r"not UTF-8.*row 3"),
    "empty": ("", "no rows"),
    "header alone": ("a,b\n", "no rows"),
    "thousands comma": ('a,b\n"1,234",x\n980,y\n', "row 2, column 'a': '1,234' could be 1234"),
    "thousands point": ("a;b\n1.234;0,5\n980;0,7\n", "'1.234' could be 1234"),
    "both marks": ('a,b\n"1,234.5",x\n"2,000.5",y\n', "'1,234.5' is not a plain number"),
    "mixed marks": ("a;b\n0.5;x\n0,7;y\n0.9;z\n", "row 3, column 'a': '0,7' stands beside '0.5'"),
    "stray word": (CLEAN.replace("61", "sixty"), "row 3, column 'age': 'sixty'.*--missing 'sixty'"),
    "mostly a word": ("a\n1.5\n2.5\nskipped\nskipped\nskipped\n", "row 4 .*'skipped'"),
    "percentages": ("a\n12%\n50%\n", "'12%' is not a plain number"),
    "None may be zero": ("a\n1\nNone\n2\n", "'None' is not a plain number"),
    "infinity": ("a\n1\ninf\n2\n", "'inf' is not a plain number"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_an_ambiguous_file_is_refused_with_its_cause(read, fault):
    content, message = FAULTS[fault]
    with pytest.raises(InputError, match=f"table.csv.*{message}"):
        read(content)


def test_another_column_settles_three_decimals(read):
    assert read("a;b\n1,234;0,5\n2,500;7\n")["a"].tolist() == [1.234, 2.5]
    assert read("a,b\n1.234,x\n2.500,y\n")["a"].tolist() == [1.234, 2.5]


def test_none_and_na_are_categories_until_named_missing(read):
    content = "drug,n\nNone,1\nNA,-99\naspirin,3\n#N/A,4\n"
    assert read(content)["drug"].fillna("-").tolist() == ["None", "NA", "aspirin", "-"]
    named = read(content, missing=["na", "-99"])
    assert named["drug"].isna().tolist() == [False, True, False, True]
    assert named["n"].isna().tolist() == [False, True, False, False]


def test_the_chosen_spelling_ignores_row_order(read):
    for rows in (["male", "Male"], ["Male", "male"]):
        assert set(read("\n".join(["sex", *rows]))["sex"]) == {"Male"}
    assert set(read("sex\nMALE\nmale\nmale")["sex"]) == {"male"}
    assert set(read("site\nSt Mary's\nSt  Mary\u2019s.\nSt Mary's")["site"]) == {"St Mary's"}


def test_text_columns_keep_their_digits(read):
    table = read("id,stage\n007,1\n1.10,2a\n", text_columns=["id", "stage"])
    assert table.to_dict("list") == {"id": ["007", "1.10"], "stage": ["1", "2a"]}


def test_numbers_keep_every_digit(read):
    numbers = np.random.default_rng(0).normal(size=200).tolist()
    assert read("\n".join(["x", *map(repr, numbers)]))["x"].tolist() == numbers


def test_several_sheets_need_a_choice(read):
    book = io.BytesIO()
    with pd.ExcelWriter(book) as writer:
        pd.DataFrame({"about": ["a study"]}).to_excel(writer, sheet_name="Notes")
        EXPECTED.to_excel(writer, sheet_name="Data", index=False)
    with pytest.raises(InputError, match="several sheets: 'Notes', 'Data'"):
        read(book.getvalue(), "t.xlsx")
    with pytest.raises(InputError, match="Did you mean 'Data'"):
        read(book.getvalue(), "t.xlsx", sheet="data")
    assert_frame_equal(read(book.getvalue(), "t.xlsx", sheet="Data"), EXPECTED)


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.xls"])
def test_a_file_that_is_not_what_its_name_says(read, name):
    with pytest.raises(InputError, match=name):
        read(CLEAN, name)


def test_absent_files_and_nested_columns(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        read_table(tmp_path / "t.parquet")
    pd.DataFrame({"embedding": [[1.0, 2.0], [3.0, 4.0]]}).to_parquet(tmp_path / "t.parquet")
    with pytest.raises(InputError, match="'embedding' holds lists"):
        read_table(tmp_path / "t.parquet")


def test_a_clean_real_table_reads_as_pandas_reads_it(data_dir):
    path = data_dir / "support2" / "support2.csv"
    assert_frame_equal(read_table(path), pd.read_csv(path))


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".xz", ".zip", ".tar.gz"])
def test_a_compressed_table_reads_alike(read, tmp_path, suffix):
    EXPECTED.to_csv(tmp_path / f"t.csv{suffix}", index=False)
    assert_frame_equal(read_table(tmp_path / f"t.csv{suffix}"), EXPECTED)
    with pytest.raises(InputError, match=f"cut.csv{suffix} cannot be read"):
        read((tmp_path / f"t.csv{suffix}").read_bytes()[:40], f"cut.csv{suffix}")


def test_zstandard_is_unpacked(read, tmp_path):
    packed = pa.compress(CLEAN.encode(), "zstd", asbytes=True)
    assert_frame_equal(read(packed, "t.csv.zst"), EXPECTED)
    with pytest.raises(InputError, match=r"cut\.csv\.zst cannot be read"):
        read(packed[:40], "cut.csv.zst")


def test_an_archive_holds_one_table_beside_what_macos_adds(tmp_path):
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("t.csv", CLEAN)
        archive.writestr("__MACOSX/._t.csv", "attributes")
    assert_frame_equal(read_table(tmp_path / "t.zip"), EXPECTED)
    with zipfile.ZipFile(tmp_path / "t.zip", "a") as archive:
        archive.writestr("other.csv", CLEAN)
    with pytest.raises(InputError, match=r"must hold one file, and holds t\.csv, other\.csv"):
        read_table(tmp_path / "t.zip")


@pytest.mark.parametrize("title", ["Study 2024\n\n", "Study,,\nBy,me,\n", '"Big" study; a; b\n\n'])
def test_the_header_row_skips_a_title(read, title):
    with pytest.raises(InputError, match=r"--header-row [3N]"):
        read(title + CLEAN)
    assert_frame_equal(read(title + CLEAN, header_row=3), EXPECTED)
    with pytest.raises(InputError, match="row 5, column 'age'"):
        read(title + CLEAN.replace("61", "old"), header_row=3)


def test_the_header_row_of_a_workbook_counts_as_the_sheet_does(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as writer:
        pd.DataFrame([["Study"]]).to_excel(writer, header=False, index=False, startrow=1)
        EXPECTED.to_excel(writer, index=False, startrow=3)
    with pytest.raises(InputError, match="--header-row 4"):
        read_table(tmp_path / "t.xlsx")
    assert_frame_equal(read_table(tmp_path / "t.xlsx", header_row=4), EXPECTED)


@pytest.mark.parametrize(("row", "message"), [(0, "counts rows from 1"), (9, "no rows below")])
def test_a_header_row_outside_the_file(read, row, message):
    with pytest.raises(InputError, match=message):
        read(CLEAN, header_row=row)


def test_a_title_as_wide_as_the_table_is_found_by_a_column_name(read):
    with pytest.raises(InputError, match="--header-row 2"):
        read("Study,2024,final\n" + CLEAN, text_columns=["sex"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[\n  {"a": 1, "b": 2}\n]', "is JSON"),
        ('"a"\t"b"\n"1"\t5\t6\n"2"\t7\t8\n', "row.names = FALSE"),
        ('"a" "b"\n"1" 5 6\n', "row.names = FALSE"),
        (b"a\n" + b"1\n" * 99_999 + b"\xe9\n", r"not UTF-8 text \(see row 100001\)"),
    ],
    ids=["json", "row names", "spaces", "late byte"],
)
def test_other_formats_are_named(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize("name", ["t.csv.gz", "t.parquet", "t.xlsx"])
@pytest.mark.parametrize(("limit", "most"), [("ROWS", 2), ("CELLS", 8), ("BYTES", 40)])
def test_a_table_past_a_limit_is_refused(tmp_path, monkeypatch, name, limit, most):
    write = {"gz": EXPECTED.to_csv, "parquet": EXPECTED.to_parquet, "xlsx": EXPECTED.to_excel}
    write[name.rpartition(".")[2]](tmp_path / name, index=False)
    monkeypatch.setattr(f"fairreg.io.tables.cells.MAX_{limit}", most)
    with pytest.raises(InputError, match=f"too large: the limit is {most} {limit.lower()}"):
        read_table(tmp_path / name)
    monkeypatch.setattr(f"fairreg.io.tables.cells.MAX_{limit}", 10**6 if most == 40 else most + 1)
    assert_frame_equal(read_table(tmp_path / name), EXPECTED)


def test_running_out_of_memory_is_said_plainly(read, monkeypatch):
    monkeypatch.setattr("fairreg.io.tables.cells._under_header", lambda *_: bytes(2**60))
    with pytest.raises(InputError, match="too large for the memory"):
        read(CLEAN)


def test_stray_spaces_far_out_in_a_workbook_change_nothing(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as writer:
        EXPECTED.to_excel(writer, index=False)
        for sheet in (writer.book.active, writer.book.create_sheet("notes")):
            sheet["XFD50000"] = " "
    assert_frame_equal(read_table(tmp_path / "t.xlsx"), EXPECTED)
