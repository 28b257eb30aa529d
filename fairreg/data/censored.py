"""Values that are not plain numbers: ages with a unit, and censored values such as "90+"."""

import math
import re
from typing import NamedTuple

import pandas as pd

from fairreg.data.spelling import fold

_UNITS_IN_A_YEAR = {
    r"y|yrs?|years?|yo|y/o|y\.o": 1.0,
    r"m|mos?|months?": 12.0,
    r"w|wks?|weeks?": 365.25 / 7,
    r"d|days?": 365.25,
}
_UNIT = rf" ?({'|'.join(_UNITS_IN_A_YEAR)})(?: old)?(?![a-z])"
# Three decimals are left out, as in ">1,000" they may be thousands.
_NUMBER = r"(0?[.,][0-9]+|[0-9]+(?:[.,][0-9]{1,2}|\.[0-9]{4,})?)"
_DICOM_AGE_OR_YEARS = r"0[0-9]{2}[dwm]|[0-9]{2,3} ?y|[0-9]{1,3} ?(yrs?|years?)"
_AGE_IN_NAME = re.compile(r"(?<![A-Za-z])(?i:(patient)?age)(?![a-z])|(?<=[a-z])Age(?![a-z])")


class Span(NamedTuple):
    """The least and the greatest value that a cell allows, both included."""

    low: float
    high: float


def named_as_ages(name: object) -> bool:
    """Whether a column's name has the word "age"."""
    return bool(_AGE_IN_NAME.search(str(name)))


def holds_ages(column: "pd.Series[str]") -> bool:
    """Whether the column's name or its cells show ages, so that "18M" means months."""
    named = named_as_ages(column.name)
    return bool(named or column.str.fullmatch(_DICOM_AGE_OR_YEARS, case=False).any())


def all_are_ages(filled: "pd.Series[str]") -> bool:
    """Whether each cell is one age or the open top band, and none a band such as "40-59"."""
    found = (read_span(cell, ages=True) for cell in filled.unique())
    return all(age and age.high in (age.low, math.inf) for age in found) and holds_ages(filled)


def read_span(cell: str, *, ages: bool) -> Span | None:
    """Read "045Y", "90+", ">89" or "40-49"; None if it is none of these. Ages are in years."""
    text, units_per_year = _strip_age_unit(fold(cell)) if ages else (fold(cell), 1.0)
    values = [
        float(found.replace(",", ".")) / units_per_year for found in re.findall(_NUMBER, text)
    ]
    if not values or values != sorted(values):
        return None
    first, last = values[0], values[-1]
    above, below = math.nextafter(first, math.inf), math.nextafter(last, -math.inf)
    forms = {
        "#": Span(first, last),
        r"(>=|≥|atleast)#|#(\+|plus)": Span(first, math.inf),
        r"#(or|and|&)(older|over|above|more|up)": Span(first, math.inf),
        r"(>|over|above|olderthan|morethan)#": Span(above, math.inf),
        r"(<=|≤|upto)#|#(or|and|&)(younger|under|below|less)": Span(-math.inf, last),
        r"(<|under|below|youngerthan|lessthan)#": Span(-math.inf, below),
        r"#(-|to)#|\[#[-,]#\]": Span(first, last),
        r"\[#[-,]#\)": Span(first, below),
        r"\(#[-,]#\]": Span(above, last),
    }
    shape = re.sub(_NUMBER, "#", text).replace(" ", "")
    found = next((bounds for form, bounds in forms.items() if re.fullmatch(form, shape)), None)
    return found if found and (ages or found.low < found.high) else None


def _strip_age_unit(text: str) -> tuple[str, float]:
    """The text without its unit, if it has just one, and how many of that unit make a year."""
    after_number = rf"(?<=[0-9+]){_UNIT}"
    units = set(re.findall(after_number, text))
    if len(units) != 1:
        return text, 1.0
    (unit,) = units
    per_year = next(n for names, n in _UNITS_IN_A_YEAR.items() if re.fullmatch(names, unit))
    return re.sub(after_number, "", text), per_year


def as_number(span: Span, *, ages: bool) -> float | None:
    """The one value that stands for a cell, or None if the user must choose it.

    De-identification censors the oldest ages, so they count as the nearest whole year they allow.
    """
    low, high = span
    if low == high:
        return low
    if ages and high == math.inf and math.isclose(low, round(low)):
        return float(math.ceil(low))
    if ages and low == -math.inf and math.isclose(high, round(high)):
        return float(math.floor(high))
    return None
