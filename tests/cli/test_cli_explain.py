"""``fairreg audit --explain``."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fairreg

pytestmark = pytest.mark.usefixtures("short_pages")

PARTS = ["observed", "case_mix", "threshold", "discrimination", "case_mix_low"]


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, n = np.random.default_rng(0), 3000
    ill, women = rng.random(n) < 0.4, np.repeat(rng.random(n // 2) < 0.5, 2)
    supine, size = rng.random(n) < np.where(women, 0.75, 0.25), rng.normal(10, 3, n).round(1)
    table = pd.DataFrame({
        "patient": np.arange(n) // 2, "ill": 1 * ill, "sex": np.where(women, "F", "M"),
        "view": np.where(supine, "AP", "PA"), "size": size,
        "score": rng.normal(ill * (2.5 - 1.5 * supine)).round(6),
    })  # fmt: skip
    table.to_csv("t.csv", index=False)
    return table


@pytest.fixture
def run(cli, table):
    def run(flags):
        fixed = "audit t.csv --target ill --score score --sensitive sex --resamples 99"
        status, out, err = cli(*fixed.split(), *flags.split())
        return out if status == 0 else err

    return run


def assert_explained_by(table, covariates):
    expected = fairreg.explain_gap(
        table["ill"], table["score"], sensitive_features=table["sex"], covariates=covariates,
        patients=table["patient"], n_boot=99,
    ).table  # fmt: skip
    written = pd.read_csv("out/explanation.csv", index_col=[0, 1])
    columns = [*PARTS, "exceeds_noise"]
    pd.testing.assert_frame_equal(written[columns], expected[columns], atol=1e-4)


def test_the_command_explains_as_the_function_does(run, table):
    assert "Next step: look at view" in run("--covariate view,size")
    assert_explained_by(table, table[["view", "size"]])
    assert "Why there is a gap in missed cases by sex" in Path("out/report.html").read_text()
    assert "No covariates were given" in run("--explain")
    assert_explained_by(table, None)
    run("")
    assert not Path("out/explanation.csv").exists()


def test_covariates_are_read_as_people_save_them(run, table):
    untidy = table.assign(view=table["view"].mask(table.index % 2 == 0, table["view"].str.lower()))
    untidy["size"] = untidy["size"].astype(str).str.replace(".", ",")
    untidy.loc[:99, "size"] = ["unknown", "-999", "", "n/a"] * 25
    untidy.to_csv("t.csv", index=False, sep=";", decimal=",")
    table.loc[:99, "size"] = np.nan
    run("--covariate VIEW --covariate size")
    assert_explained_by(table, table[["view", "size"]])
    run("--covariate size:8,12")
    assert_explained_by(table, pd.cut(table["size"], [-np.inf, 8, 12, np.inf]))


def test_a_measurement_does_not_turn_into_categories(run, table):
    ages = (table["size"] * 6).round().clip(18, 90).astype(int)
    written = ages.astype(str).replace("90", "90+").mask(ages < 30, "unknown")
    table.assign(age=written, depth=ages.astype(str) + " mm").to_csv("t.csv", index=False)
    assert f"'depth' is read as {ages.nunique()} categories" in run("--covariate depth")
    run("--covariate age")
    assert_explained_by(table, {"age": ages.mask(ages < 30)})


def test_dates_are_a_measurement(run, table):
    days = pd.Timestamp("2020") + pd.to_timedelta(np.arange(3000) // 2, "D")
    table.assign(taken=days).to_csv("t.csv", index=False)
    run("--covariate taken")
    assert_explained_by(table, {"taken": days})


def test_a_confounder_gets_its_standardised_gap_and_counts_as_a_covariate(run, table):
    assert "Standardised to the same mix of view" in run("--within view --covariate size")
    assert_explained_by(table, table[["view", "size"]])
    gap = pd.read_csv("out/standardised.csv").iloc[0]
    assert gap["standardised_low"] < 0 < gap["standardised_high"] < abs(gap["observed"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--covariate score", "the model's own output"),
        ("--covariate veiw", "view"),
        ("--covariate view --covariate View", "given twice"),
        ("--explain --against size", "--explain does not go with --against"),
    ],
)
def test_flags_that_cannot_explain_are_refused(run, flags, message):
    assert message in run(flags)
    assert not Path("out/report.html").exists()
