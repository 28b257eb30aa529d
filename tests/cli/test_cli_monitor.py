import numpy as np
import pandas as pd
import pytest

import fairreg

FLAGS = "--target dx --positive cancer --sensitive sex --period date --every quarter"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fairreg.auditing.monitoring.layout.plots", lambda *_: [])


@pytest.fixture
def visits():
    """In the third quarter women's cancers are missed, and the fourth has no labels yet."""
    rng, n = np.random.default_rng(0), 4000
    date = pd.Timestamp("2026-01-01") + pd.to_timedelta(rng.integers(365, size=n), "D")
    ill, sex = rng.random(n) < 0.3, rng.choice(["F", "M"], n)
    seen = ill & ~((sex == "F") & (date.quarter > 2))
    score = (1 / (1 + np.exp(1 - rng.normal(2 * seen)))).round(6)
    dx = np.where(date.quarter == 4, rng.choice(["", "pending"], n), np.where(ill, "cancer", "no"))
    return pd.DataFrame({"date": date, "sex": sex, "dx": dx, "score": score})


def expected(visits, **options):
    y = visits.dx.map({"cancer": 1, "no": 0})
    return fairreg.monitor(
        y, visits.score, sensitive_features=visits.sex, periods=visits.date, every="quarter",
        **options,
    ).table  # fmt: skip


def assert_written(table):
    written = pd.read_csv("out/results.csv")
    assert written.value.tolist() == pytest.approx(table.value.tolist(), nan_ok=True)
    assert written.alarm.tolist() == table.alarm.tolist()


@pytest.mark.parametrize("name", ["visits.csv", "visits.parquet", "visits.xlsx"])
def test_an_alarm_exits_with_3_and_unlabelled_rows_stay(cli, visits, name):
    if name.endswith("csv"):
        visits.to_csv(name, sep=";", decimal=",", date_format="%d.%m.%Y", index=False)
    else:
        (visits.to_parquet if name.endswith("parquet") else visits.to_excel)(name, index=False)
    status, printed, _ = cli("monitor", name, *FLAGS.split(), "--score", "score")
    assert status == 3
    assert printed.startswith("Alarm in 2026Q3")
    assert f"Kept {(visits.date.dt.quarter == 4).sum()} of" in printed
    assert_written(expected(visits))
    assert set(pd.read_csv("out/alarms.csv").period) == {"2026Q3"}


def test_no_alarm_exits_with_0_and_a_requirement_is_judged(cli, visits):
    visits.to_csv("visits.csv", index=False)
    men = ["monitor", "visits.csv", *FLAGS.split(), "--score", "score", "--where", "sex=M"]
    assert cli(*men, "--baseline", "2026q1,2026q2")[0] == 0
    assert pd.read_csv("out/alarms.csv").empty
    assert cli(*men, "--require", "sensitivity:0.95")[0] == 3


@pytest.mark.parametrize("flags", ["--score score", "--decision prediction"])
def test_the_models_own_decisions_are_monitored(cli, visits, flags):
    visits.assign(prediction=np.where(visits.score >= 0.3, "cancer", "no")).to_csv("visits.csv")
    assert cli("monitor", "visits.csv", *FLAGS.split(), *flags.split())[0] == 3
    assert_written(expected(visits, threshold=0.3))


def test_several_findings(cli, visits):
    mass = visits.dx.map({"cancer": 1, "no": 0})
    visits.assign(
        Mass=mass, Edema=mass.mask(visits.index % 2 == 0), p_Mass=visits.score, p_Edema=visits.score
    ).to_csv("visits.csv")
    flags = "--target Mass,Edema --score p_* --sensitive sex --period date --every quarter"
    assert cli("monitor", "visits.csv", *flags.split())[0] == 3
    written = pd.read_csv("out/results.csv").query("target == 'Mass'")
    assert written.value.tolist() == pytest.approx(expected(visits).value.tolist(), nan_ok=True)


@pytest.mark.parametrize(
    ("dates", "message"),
    [
        (lambda d: d.dt.strftime("01/%m/%Y"), "order of day and month"),
        (lambda d: d.mask(d.index == 5), "row 7, column 'date': the empty cell is no period"),
        (lambda d: "2026-01-31", "All rows are from one period, 2026Q1"),
    ],
)
def test_unusable_dates_get_a_message(cli, visits, dates, message, tmp_path):
    visits.assign(date=dates(visits.date)).to_csv("visits.csv", index=False)
    status, _, error = cli("monitor", "visits.csv", *FLAGS.split(), "--score", "score")
    assert (status, message in error) == (1, True)
    assert not (tmp_path / "out").exists()
