import datetime

import numpy as np
import pandas as pd
import pytest

from fairreg.data.periods import read_periods
from fairreg.errors import InputError

DATES = pd.to_datetime(["2025-11-30", "2025-12-02", "2026-01-05", "2026-02-01", "2026-10-13"])


@pytest.mark.parametrize(
    "in_order",
    [
        ["2025Q4", "2026Q1", "2026Q2"],
        ["Q4 2025", "Q1 2026", "q2-2026"],
        ["Dec 2025", "January 2026", "Feb 2026", "Sept 2026"],
        ["12/2025", "1/2026", "10/2026"],
        ["12.2025", "01.2026", "10.2026"],
        ["2025-9", "2025-10", "2026-1"],
        ["week 2", "Week 9", "week 10"],
        ["Q1", "Q2", "Q10"],
        ["2025/26 Q4", "2026/27 Q1", "2026/27 Q2"],
        ["Nov-25", "Dec-25", "Jan-26"],
        ["25Q4", "26Q1"],
        ["FY25 Q4", "FY26 Q1"],
        ["2025-W52", "2026-W01"],
        [-1, 2, 10],
        ["2", "9", "10"],
        [2026.25, 2026.5, 2026.75],
        [202512, 202601],
        list(pd.period_range("2025-11", periods=3, freq="M")),
        list(pd.period_range("2025-12-20", periods=3, freq="W")),
    ],
)
def test_labels_are_put_in_time_order(in_order):
    periods = read_periods(in_order[::-1], len(in_order))
    assert periods.labels == in_order
    assert periods.codes.tolist() == list(range(len(in_order)))[::-1]


def test_an_ordered_categorical_keeps_its_order():
    column = pd.Categorical(["after", "before"], ["before", "unused", "after"], ordered=True)
    periods = read_periods(column, 2)
    assert (periods.labels, periods.codes.tolist()) == (["before", "after"], [1, 0])


def test_spellings_of_one_period_are_merged():
    assert read_periods(["2026Q1", "2026-q1 ", "2026Q2"], 3).codes.tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    "labels",
    [
        ["before", "after"],
        ["Nov", "Dec", "Jan"],
        ["Jan-05", "Jan-06", "Feb-01"],
        ["Q4 25", "Q1 26"],
        ["2026Q1", "2026Q2", "pending"],
        ["2026.9", "2026.10", "2026.11"],
        [122025, 12026],
    ],
)
def test_labels_without_a_clear_order_are_refused(labels):
    with pytest.raises(InputError, match="full year"):
        read_periods(labels, len(labels))


@pytest.mark.parametrize(
    "dates",
    [
        *map(
            DATES.strftime,
            [
                "%Y-%m-%d", "%Y-%m-%dT23:30:00-05:00", "%Y/%m/%d", "%Y%m%d", "%d/%m/%Y", "%m/%d/%Y",
                "%d.%m.%Y 14:05", "%m/%d/%y 2:05 PM", "%d/%m/%y", "%d-%b-%y", "%d %B %Y",
                "%b %d, %Y", "%d%b%Y:08:00:00", "%Y-%m", "%Y%m%d0830", "%Y%m%d083000",
            ],
        ),
        DATES,
        DATES.to_numpy(),
        DATES.tz_localize("Asia/Tokyo"),
        DATES.to_period("M"),
        DATES.strftime("%Y%m%d").astype(int),
        list(DATES.date),
        pd.Categorical(DATES),
    ],
)  # fmt: skip
def test_dates_in_any_form_fall_into_the_same_quarters(dates):
    periods = read_periods(dates, 5, "quarter")
    assert periods.labels == ["2025Q4", "2026Q1", "2026Q4"]
    assert periods.codes.tolist() == [0, 0, 1, 1, 2]


@pytest.mark.parametrize(
    ("every", "last"),
    [(None, "2026-10-13"), ("week", "2026-W42"), ("month", "2026-10"), ("year", "2026")],
)
def test_each_length_of_period(every, last):
    assert read_periods(DATES.strftime("%d/%m/%Y"), 5, every).labels[-1] == last


@pytest.mark.parametrize(
    ("dates", "every", "message"),
    [
        (["01/02/2026", "01/03/2026"], "month", "01 February 2026 or 02 January 2026"),
        (["01/02/2026", "01/03/2026"], None, "order of day and month"),
        (["13/01/2026", "01/14/2026"], "month", "another order"),
        (["2026-05-01", "13/01/2026"], "month", "may have swapped day and month"),
        (np.arange(40_000), "month", "Is it an id"),
        (["2026-01-05", "2026-02-30"], "month", "'2026-02-30' is no date"),
        ([46023, 46054], "month", "'46023' is no date"),
        (["2026Q1", "2026Q2"], "quarter", "take no every"),
        (["2026-01", "2026-02"], "week", "no day"),
        (["2026-01-05", None], "month", "empty at positions 1"),
        (DATES, "fortnight", "Choose from: day, week"),
        (np.datetime64("2026-01-01") + np.arange(500), None, "limit is 400"),
    ],
)
def test_unclear_dates_are_refused(dates, every, message):
    with pytest.raises(InputError, match=message):
        read_periods(dates, len(dates), every)


def test_a_baseline_is_found_in_any_spelling():
    months, days = read_periods(DATES, 5, "month"), read_periods(DATES, 5)
    assert months.find(["2026-1", pd.Period("2025-11")]) == [0, 2]
    assert days.find(DATES[1]) == days.find(datetime.date(2025, 12, 2)) == [1]
    assert read_periods([1, 2], 2).find("2") == [1]
    with pytest.raises(InputError, match="Choose from: 2025-11, 2025-12"):
        months.find("2026Q1")
