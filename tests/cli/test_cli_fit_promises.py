"""`fairreg fit` with --incumbent, --require and --no-level-up."""

import numpy as np
import pandas as pd
import pytest

import fairreg
from samples import table

pytestmark = pytest.mark.usefixtures("short_pages")

COLUMNS = ["--target", "dx", "--positive", "ill", "--sensitive", "attribute_0"]
SEARCH = [
    "--method", "search", "--set", "methods=fair-probe", "--set", "budget=1", "--set", "folds=2",
    "--set", "n_jobs=1", "--set", "settings={epochs=1}", "--set", "verbose=false",
]  # fmt: skip


@pytest.fixture
def data(tmp_path):
    """One row has no label and no decision, so later rows are not at their place in the file."""
    X, y, S = table(900)
    flagged = np.where(np.arange(900) % 4, y, 1 - y)
    rows = X.assign(dx=np.where(y, "ill", "well"), today=np.where(flagged, "yes", "no"))
    rows.loc[3, ["dx", "today"]] = None
    rows.join(S["attribute_0"]).to_csv(tmp_path / "data.csv", index=False)
    return tmp_path / "data.csv"


@pytest.mark.long
@pytest.mark.parametrize("method", [SEARCH, ["--method", "repair"]], ids=["search", "repair"])
def test_the_incumbents_column_is_beaten_and_is_no_feature(cli, data, method):
    out = data.parent / "m.fairreg"
    flags = ["--incumbent", "today", "--test-size", 0.3, "--out", out]
    status, printed, errors = cli("fit", data, *COLUMNS, *method, *flags)
    assert status == 0, errors
    model, test = fairreg.load(out), pd.read_csv(data.parent / "m-audit/scores.csv")
    assert model.promise_ == "incumbent" and "today" not in model.feature_names_in_
    cases = test.query("dx == 'ill'")
    before, after = (cases["today"] == "no").sum(), (cases["prediction"] == "well").sum()
    change = printed.partition("From the incumbent to this model")[2]
    assert f"{before} were missed before and {after} are missed after" in change


def test_a_requirement_is_met_and_audited_and_levelling_up_can_be_left_out(cli, data):
    out = data.parent / "m.fairreg"
    flags = ["--require", "sensitivity:0.8", "--test-size", 0.3, "--out", out]
    assert cli("fit", data, *COLUMNS, *SEARCH, *flags, "--drop", "today")[0] == 0
    assert fairreg.load(out).promise_ == "require"
    assert (pd.read_csv(data.parent / "m-audit/requirements.csv")["value"] > 0.8).all()
    assert cli("fit", data, *COLUMNS, "--method", "repair", "--no-level-up", "--out", out)[0] == 0
    assert fairreg.load(out).promise_ is None


def test_a_users_own_requirements_file_is_not_overwritten(cli, data):
    (own := data.parent / "m-audit/requirements.csv").parent.mkdir()
    own.write_text("mine")
    flags = ["--require", "sensitivity:0.8", "--test-size", 0.3, "--out", data.parent / "m.fairreg"]
    status, _, errors = cli("fit", data, *COLUMNS, "--method", "repair", *flags)
    assert status == 1 and "requirements.csv" in errors and own.read_text() == "mine"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--method erm --incumbent today", "erm takes no --incumbent"),
        ("--require sensitivity:0.9", "fcro takes no --require"),
        ("--method erm --no-level-up", "erm takes no --no-level-up"),
        ("--method search --level-up --incumbent today", "Keep one"),
        ("--method search --no-level-up --set level_up=true", "Keep one"),
        ("--method search --incumbent x0", "none of the classes"),
        ("--method search --incumbent todya", "today"),
    ],
)
def test_a_flag_that_would_not_count_is_refused(cli, data, flags, message):
    status, _, errors = cli("fit", data, *COLUMNS, *flags.split(), "--out", data.parent / "m")
    assert status == 1 and message in " ".join(errors.split())
