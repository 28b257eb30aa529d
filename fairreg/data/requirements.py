"""Reads `require=` and ``--require``: the rates that every group must reach.

Users write ``{"sensitivity": 0.9}`` or ``"sensitivity:0.9"``, which holds for every finding. One
finding's own is ``{"Mass": {"sensitivity": 0.8}}`` or ``"Mass=sensitivity:0.8"``.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

import pandas as pd

from fairreg.data.spelling import fold
from fairreg.errors import InputError, preview, unknown_name

RATES = ("sensitivity", "specificity", "ppv", "npv")
_SYNONYMS = {
    "recall": "sensitivity",
    "tpr": "sensitivity",
    "tnr": "specificity",
    "precision": "ppv",
}
_EXAMPLE = "{'sensitivity': 0.9}, or sensitivity:0.9 as text"

Floors = dict[str, float]  # The least value allowed, by rate.


def read_requirement(
    require: Any, findings: Iterable[Any] = (), rates: Sequence[str] = RATES
) -> dict[Any, Floors]:
    """The floors of each part that has any. A single label is the one part None.

    `findings` are the target's, or none for a single label. `rates` are those that the caller can
    meet. A finding's own floor takes the place of the common one.
    """
    given, names = check_requirement(require, rates), list(findings)
    common = given.pop(None, {})
    if given and not names:
        raise InputError(
            f"require names the findings {preview(map(repr, given))}, but the target is a single "
            f"label. Write it as {_EXAMPLE}."
        )
    spelt = {fold(name): name for name in names}
    own: dict[Any, Floors] = {}
    for typed, floors in given.items():
        if typed not in names and fold(typed) not in spelt:
            raise unknown_name("finding in require", typed, names)
        for rate, floor in floors.items():
            _add(own, typed if typed in names else spelt[fold(typed)], rate, floor)
    each = {name: common | own.get(name, {}) for name in names or [None]}
    return {name: floors for name, floors in each.items() if floors}


def check_requirement(require: Any, rates: Sequence[str] = RATES) -> dict[Any, Floors]:
    """Refuse a bad requirement before the target is known. The common floors are under None."""
    floors: dict[Any, Floors] = {}
    for finding, name, value in () if require is None else _entries(require):
        rate = _rate(name, rates)
        _add(floors, finding, rate, _floor(rate, value))
    if require is not None and not floors:
        raise InputError(f"require={require!r} asks for nothing. Write it as {_EXAMPLE}.")
    return floors


def _entries(require: Any, finding: Any = None) -> Iterator[tuple[Any, Any, Any]]:
    """Each floor's finding, rate and value, as they were written."""
    if isinstance(require, str):
        yield from _entries_of_text(require, finding)
    elif isinstance(require, Mapping | pd.Series):
        for name, value in require.items():
            nested = isinstance(value, Mapping | pd.Series | list | tuple) or ":" in str(value)
            if nested and finding is None:
                yield from _entries(value, name)
            else:
                yield finding, name, value
    elif isinstance(require, list | tuple) and all(isinstance(each, str) for each in require):
        for text in require:
            yield from _entries_of_text(text, finding)
    else:
        raise InputError(f"require holds {require!r}, which names no rate. Write it as {_EXAMPLE}.")


def _entries_of_text(text: str, finding: Any) -> Iterator[tuple[Any, str, str]]:
    """Read ``sensitivity:0.9,specificity:0.5``, before which ``Mass=`` may stand."""
    named, equals, floors = text.partition("=") if "=" in text else ("", "", text)
    for each in floors.split(","):
        rate, colon, value = each.partition(":")
        if not colon or "=" in each:
            raise InputError(
                f"Cannot read the requirement {text!r}. Write it as sensitivity:0.9, with a "
                "decimal point, or for one of several findings as Mass=sensitivity:0.9. Give each "
                "finding's separately."
            )
        yield named.strip() if equals else finding, rate, value.strip()


def _rate(name: Any, rates: Sequence[str]) -> str:
    rate = _SYNONYMS.get(fold(name), fold(name))
    if rate in RATES and rate not in rates:
        raise InputError(
            f"require asks for {rate}, but only {preview(rates)} can be required here. An audit "
            "can check the others."
        )
    if rate not in rates:
        raise unknown_name("rate in require", name, rates)
    return rate


def _floor(rate: str, value: Any) -> float:
    percent = isinstance(value, str) and value.endswith("%")
    try:
        if isinstance(value, bool) or not isinstance(value, Real | str):
            raise ValueError
        floor = float(f"{str(value)[:-1].strip()}e-2" if percent else value)
    except ValueError:
        raise InputError(
            f"require gives {rate} as {value!r}, which is not a number. Give one such as 0.9."
        ) from None
    if floor == 1:
        raise InputError(
            f"require asks for a {rate} of 100%, which no number of patients can prove. Give a "
            "fraction below 1, such as 0.99."
        )
    if not 0 < floor < 1:
        meant = f" For {floor:g}%, write {floor / 100:g}." if 1 < floor < 100 else ""
        raise InputError(
            f"require gives {rate} as {value}, but it must be a fraction between 0 and 1.{meant}"
        )
    return floor


def _add(floors: dict[Any, Floors], finding: Any, rate: str, floor: float) -> None:
    if (first := floors.setdefault(finding, {}).setdefault(rate, floor)) != floor:
        whose = "" if finding is None else f" of {finding!r}"
        raise InputError(f"require gives the {rate}{whose} as {first:g} and {floor:g}. Keep one.")
