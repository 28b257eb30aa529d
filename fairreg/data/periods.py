"""Puts rows into periods in time order, from dates or from labels such as "Q1 2026".

The order is never guessed: what could be read in two ways is refused.
"""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fairreg.data.containers import unwrap
from fairreg.data.groups import Codes, as_vector, check_length, group_name, is_ordered
from fairreg.data.spelling import fold
from fairreg.errors import InputError, preview, unknown_name

MAX_PERIODS = 400
_MOST_DATES = 100 * 366
# For each value of `every`: pandas' frequency, and how a period is named after its first day.
LENGTHS = {
    "day": ("D", "%Y-%m-%d"),
    "week": ("W", "%G-W%V"),
    "month": ("M", "%Y-%m"),
    "quarter": ("Q", None),
    "year": ("Y", "%Y"),
}
_MONTHS = (
    "jan(uary)?", "feb(ruary)?", "mar(ch)?", "apr(il)?", "may", "june?", "july?", "aug(ust)?",
    "sep(t|tember)?", "oct(ober)?", "nov(ember)?", "dec(ember)?",
)  # fmt: skip
_TIME_OF_DAY = r"(?:[T:]|,? +)\d{1,2}:\d\d.*$"
_YEAR = r"(19|20)\d\d"
# DICOM and HL7 write a date, and a time after it, without separators.
_COMPACT_DATE = r"^((?:19|20)\d\d)(\d\d)(\d\d)?$"
_COMPACT_TIME = r"^((?:19|20)\d{6})T?\d{4,6}(?:[.+Z-].*)?$"
# The formats apply to a date's `_words`, joined by spaces.
_CLEAR_FORMATS = ("%Y %m %d", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%Y %m", "%m %Y", "%b %Y")
_RIVAL_FORMATS = (
    "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%y %m %d", "%d %b %y", "%b %d %y",
)  # fmt: skip
# Days of the month that are taken for two-digit years spread the dates over up to 30 years.
_LONGEST_SPAN = pd.Timedelta(days=20 * 365)
_WRITE_ISO = "Write dates with the year first, as 2026-01-31."
_WRITE_LABELS = (
    "Write them in one form with the full year, as 2026-01 or 2026Q1, or number them. Dates and "
    "an ordered Categorical will do as well."
)


@dataclass(frozen=True)
class Periods:
    """The periods that have rows, from first to last. Each row's code indexes `labels`."""

    labels: list[Any]
    codes: Codes

    @property
    def names(self) -> list[str]:
        return list(map(group_name, self.labels))

    def find(self, named: Any) -> list[int]:
        """The places of the period or periods that a user named, in any spelling."""
        several = pd.api.types.is_list_like(named)
        places = {tuple(map(_plain, _words(name))): k for k, name in enumerate(self.names)}
        chosen = set()
        for name in map(group_name, named if several else [named]):
            spelt = tuple(map(_plain, _words(re.sub(_TIME_OF_DAY, "", name))))
            place = self.names.index(name) if name in self.names else places.get(spelt)
            if place is None:
                raise unknown_name("baseline period", name, self.names)
            chosen.add(place)
        if not chosen:
            raise InputError("baseline is empty. Name a period, or leave it out for the first.")
        return sorted(chosen)


def read_periods(periods: Any, n_rows: int, every: str | None = None) -> Periods:
    """Code each row's label, or with `every` the period in which its date lies."""
    if every is not None and str(every) not in LENGTHS:
        raise unknown_name("length of a period in every", every, LENGTHS)
    given = unwrap(periods, "periods")
    keeps_dtype = isinstance(given, pd.Series | pd.Index | pd.api.extensions.ExtensionArray)
    column = pd.Series(given if keeps_dtype else as_vector(given, "periods"))
    check_length("periods", len(column), n_rows)
    if column.hasnans:
        rows = preview(np.flatnonzero(column.isna()))
        raise InputError(f"periods is empty at positions {rows}. Give each row its period or date.")
    if every and isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.start_time
    if column.dtype.kind == "M":
        column = column.dt.tz_localize(None).dt.normalize()
    codes, values = pd.factorize(column, sort=is_ordered(column))
    if not every and (is_ordered(column) or isinstance(column.dtype, pd.PeriodDtype)):
        places, labels = pd.factorize(values, sort=True)
    else:
        places, labels = _in_time_order(pd.Series(np.asarray(values, object)), every)
    if len(labels) > MAX_PERIODS:
        raise InputError(
            f"There are {len(labels):,} periods, and the limit is {MAX_PERIODS}. Gather dates into "
            "longer periods, as with every='month' (--every month)."
        )
    return Periods(labels.tolist(), places[codes].astype(np.int64))


def _in_time_order(values: "pd.Series[Any]", every: str | None) -> tuple[Codes, Any]:
    """Each distinct value's period, and the periods' labels."""
    written = values.map(group_name).astype("str").str.strip()
    # A time of day goes with its zone, so that a row counts on the date that is written.
    written = written.str.replace(_TIME_OF_DAY, "", regex=True)
    codes, texts = pd.factorize(written.str.replace(_COMPACT_TIME, r"\1", regex=True))
    if len(texts) > _MOST_DATES:
        raise InputError(
            f"periods has {len(texts):,} distinct values, such as {texts[0]!r}. Is it an id, or a "
            f"measurement? {_WRITE_ISO}"
        )
    texts = _with_full_years(texts)
    words = list(map(_words, texts))
    if every or any(map(_is_full_date, words)):
        dates, (frequency, form) = _dates(texts, words), LENGTHS[every or "day"]
        if frequency in ("D", "W") and (months := [t for t in texts if _is_month(_words(t))]):
            raise InputError(f"{months[0]!r} names no day, unlike a date. {_WRITE_ISO}")
        places, spans = pd.factorize(dates.to_period(frequency), sort=True)
        labels = spans.start_time.strftime(form) if form else spans.astype("str")  # type: ignore[attr-defined]
        return places[codes], labels
    keys = _numbers(texts, values)
    if keys is None:
        keys = _fields(texts, words)
    places = np.unique(keys, axis=0, return_inverse=True)[1].ravel()[codes]
    return places, values.groupby(places).first()


def _with_full_years(texts: "pd.Index[str]") -> "pd.Index[str]":
    """Read "26Q1", and months as Excel saves them: "Jan-26".

    The latter could be a day, so the months must follow each other without a gap.
    """
    if texts.str.fullmatch(r"[A-Za-z]{3}[- ]\d\d").all():
        months = pd.to_datetime(texts.str[:3] + texts.str[4:], format="%b%y", errors="coerce")
        if (np.diff(np.sort(12 * months.year + months.month)) == 1).all() and not months.hasnans:
            return months.strftime("%Y-%m")
    return texts.str.replace(r"(?i)^(?:FY ?)?(\d\d)[- ]?(Q[1-4])$", r"20\1\2", regex=True)


def _words(text: str) -> list[str]:
    """The runs of digits and of letters, with a month's name cut to three letters."""
    words = re.findall(r"[0-9]+|[^\W0-9_]+", fold(text))
    return [word[:3] if _month(word) else word for word in words]


def _month(word: str) -> int:
    """From 1 to 12, or 0 for another word."""
    if word.isdecimal():
        return 0
    return next((k for k, name in enumerate(_MONTHS, 1) if re.fullmatch(name, word)), 0)


def _plain(word: str) -> int | str:
    return int(word) if word.isdecimal() else _month(word) or word


def _is_full_date(words: list[str]) -> bool:
    return len(words) == 3 and all(isinstance(_plain(word), int) for word in words)


def _is_month(date: list[str]) -> bool:
    return len(date) == 2 or (len(date) == 1 and len(date[0]) == len("YYYYMM"))


def _dates(texts: "pd.Index[str]", words: list[list[str]]) -> pd.DatetimeIndex:
    """Day and month are read in the one order that suits all the dates."""
    spaced = pd.Series(list(map(" ".join, words)), texts, dtype="str")
    spaced = spaced.str.replace(_COMPACT_DATE, r"\1 \2 \3", regex=True).str.strip()

    def read(form: str) -> "pd.Series[Any]":
        return pd.to_datetime(spaced, format=form, errors="coerce")

    dates = read(_CLEAR_FORMATS[0])
    for form in _CLEAR_FORMATS[1:]:
        dates = dates.fillna(read(form))
    if not dates.hasnans:
        return pd.DatetimeIndex(dates)
    readings = [dates.fillna(read(form)) for form in _RIVAL_FORMATS]
    complete = [each for each in readings if not each.hasnans]
    if not complete:
        unread = str(max(readings, key=pd.Series.count).isna().idxmax())
        if any(each.notna()[unread] for each in readings):
            raise InputError(f"{unread!r} is written in another order than others. {_WRITE_ISO}")
        raise InputError(
            f"{unread!r} is no date. {_WRITE_ISO} Labels such as 2026Q1 take no every= (--every)."
        )
    first, *others = [d for d in complete if d.max() - d.min() < _LONGEST_SPAN] or complete
    for other in others:
        if (differ := first != other).any():
            text = str(differ.idxmax())
            raise InputError(
                f"The date {text!r} may be {first[text]:%d %B %Y} or {other[text]:%d %B %Y}, and "
                f"no other date settles the order of day and month. {_WRITE_ISO}"
            )
    # A spreadsheet in another locale swaps day and month where it can, and leaves the rest as text.
    could_swap = first.dt.day <= len(_MONTHS)
    if dates.notna().any() and could_swap.equals(dates.notna()):
        raise InputError(
            f"Dates with a day up to 12 are written like {could_swap.idxmax()!r}, and all others "
            f"like {could_swap.idxmin()!r}. A spreadsheet may have swapped day and month in the "
            f"former. Export the table again. {_WRITE_ISO}"
        )
    return pd.DatetimeIndex(first)


def _numbers(texts: "pd.Index[str]", values: "pd.Series[Any]") -> np.ndarray | None:
    """The labels as numbers, if they are. In the text "2026.10", the 10 may be a month."""
    numbers = pd.to_numeric(texts.to_series(), errors="coerce")
    if numbers.hasnans or texts.str.fullmatch(rf"\d\d?\.{_YEAR}").all():
        return None
    if texts.str.fullmatch(rf"\d{{1,4}}{_YEAR}").all() and not texts.str.match(_YEAR).all():
        raise InputError(
            f"The periods {preview(texts, 3)} seem to end in their year. {_WRITE_LABELS}"
        )
    decimals = texts.str.extract(r"\.(\d+)$", expand=False).dropna().str.len()
    if isinstance(values.iloc[0], str) and decimals.nunique() > 1:
        raise _order_error(texts)
    return numbers.to_numpy()


def _fields(texts: "pd.Index[str]", words: list[list[str]]) -> np.ndarray:
    """The numbers in labels that are otherwise alike, such as "week 9", with the year first."""
    plain = [list(map(_plain, each)) for each in words]
    if len(texts) == 1:
        return np.zeros((1, 1))
    forms = [tuple(None if isinstance(word, int) else word for word in each) for each in plain]
    ((commonest, _),) = Counter(forms).most_common(1)
    if odd := [text for text, form in zip(texts, forms, strict=True) if form != commonest]:
        raise _order_error([odd[0], texts[forms.index(commonest)]])
    fields = np.array([[word for word in each if isinstance(word, int)] for each in plain], float)
    years = np.flatnonzero(((fields >= 1900) & (fields < 2100)).all(axis=0))
    if len(years) and (years[0] == 0 or len(years) == fields.shape[1] - 1):
        return np.column_stack([fields[:, years[0]], fields])
    # Without a year, nothing says whether January comes before December.
    if np.count_nonzero(np.ptp(fields, axis=0)) > 1 or any(map(_month, words[0])):
        raise _order_error(texts)
    return np.column_stack([np.zeros(len(fields)), fields])


def _order_error(texts: Any) -> InputError:
    return InputError(
        f"The periods {preview(map(repr, texts), 4)} do not show their order in time. "
        f"{_WRITE_LABELS}"
    )
