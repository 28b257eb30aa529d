"""The words and codes that stand in a cell for a label or an attribute that nobody knows."""

import re
from collections.abc import Collection
from typing import Any

import pandas as pd

from fairreg.data.censored import named_as_ages
from fairreg.data.spelling import answer, meaning

_DOING = (
    r"(answer|respond|say|state|specify|disclose|report|provide|obtain|collect|assess|determine)"
)
_RESULT = r"(results?|report|review|biopsy|pathology|histology)"
_NOT_RECORDED = (
    r"unk(nown)?|n/[ak]|n\.[ak]|#n/a|nan|null|<na>|missing( data)?|pending|tb[cd]|awaited|\?+|"
    r"(diagnosis|label|outcome|result|status|race|ethnicity|sex|gender) unknown|"
    r"unknown (diagnosis|label|outcome|result|status|race|ethnicity|sex|gender)|"
    r"un(specified|recorded|reported|available|disclosed|documented|label+ed|assessed|diagnosed|"
    r"defined|graded|rated|read|tested|verified)|"
    r"not (yet )?(known|recorded|reported|stated|specified|available|applicable|documented|given|"
    r"disclosed|provided|collected|asked|answered|done|performed|tested|assessed|evaluated|read|"
    r"label+ed|determined|examined|measured|graded|biopsied)|"
    r"no (data|info(rmation)?|answer|response|result|label|biopsy)|to be (determined|confirmed)|"
    rf"(patient |pt )?(declined?|refused?|prefers? not|chooses? not|unable)( to {_DOING}.*)?|"
    rf"(do not|don't) know|lost to follow ?up|withheld|"
    rf"{_RESULT} pending|(pending|awaiting) {_RESULT}"
)
_UNCERTAIN = (
    r"indetermina(te|ble)|undetermined|uncertain|unclear|unsure|not sure|equivocal|inconclusive|"
    r"non ?diagnostic|un(gradable|gradeable|readable|interpretable)|"
    r"not (evaluable|gradable|assessable)|cannot (be )?(assess(ed)?|determined?)"
)
# These may be outcomes themselves: of a referral, of a test's uptake, or of an image's quality.
_OUTCOME_WORD = re.compile(
    r"(patient |pt )?(declined?|refused?)|unable|withheld|lost to follow ?up|no (response|answer)|"
    r"not (done|performed|given|tested)|un(tested|diagnosed|grade?able|readable|interpretable)|"
    r"non ?diagnostic"
)
# Beside the second, the first is a result, as "no response" is beside "partial response".
_OPPOSITES = {
    "no response": "respon",
    "declined": "improved|stable|accepted|approved",
    "refused": "accepted|consented|received",
    "undiagnosed": r"\bdiagnosed",
    "unable": r"\bable",
}
_UNCERTAIN_WORD = re.compile(_UNCERTAIN)
_UNKNOWN_WORD = re.compile(f"{_NOT_RECORDED}|{_UNCERTAIN}")
# Stata and SAS write these for missing values.
STATISTICAL_CODES = (".", "._", *(f".{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"))
UNCERTAIN_CODE = -1  # CheXpert's and MIMIC-CXR's.
NEGATIVE_CODES = (-1, -3, -7, -8, -9, -77, -88, -99, -999, -9999)
HIGH_CODES = (99, 999, 9999)


def means_unknown(value: object) -> bool:
    """Whether a value is a word such as "unknown", "Not recorded", "pending" or "indeterminate"."""
    if not isinstance(value, str):
        return False
    if value.strip().lower() in (*STATISTICAL_CODES, "--", "'--"):
        return True
    text = _plain(value)
    # As in "Unknown/Not reported".
    return bool(_UNKNOWN_WORD.fullmatch(text)) or all(
        _UNKNOWN_WORD.fullmatch(part) for part in re.split(r" ?[/,] ?| or ", text)
    )


def unknown_among(values: Collection[Any]) -> list[Any]:
    """Those of a column's distinct values that mean unknown, given what stands beside them."""
    found = [value for value in values if means_unknown(value)]
    outcomes = [value for value in found if _OUTCOME_WORD.fullmatch(_plain(value))]
    if not outcomes:
        return found
    others = [_plain(str(value)) for value in values if value not in found]
    # "Retained" or "lost to follow-up" is an outcome. Yes or "not done" is a finding with gaps.
    if len(outcomes) == len(others) == 1 and not _is_number_or_answer(others[0]):
        return [value for value in found if value not in outcomes]
    beside = " ".join(others)
    real = [word for word, opposite in _OPPOSITES.items() if re.search(opposite, beside)]
    return [value for value in found if _plain(value) not in real]


def means_uncertain(value: object) -> bool:
    """Whether a value is a result that decides nothing. That may be one class among several."""
    return isinstance(value, str) and bool(_UNCERTAIN_WORD.fullmatch(_plain(value)))


def is_unknown_code(value: object) -> bool:
    """Whether a label beside yes and no is a number that registries write for unknown."""
    return meaning(value) in (9, *HIGH_CODES, *NEGATIVE_CODES)


def unknown_codes(numbers: "pd.Series[Any]") -> tuple[list[float], list[float]]:
    """The codes that lie far outside a column's scale, and those that may be its lowest value."""
    values = numbers.dropna().drop_duplicates()
    low, high = values[values < 0], values[values.isin(HIGH_CODES)]
    scale = values[(values >= 0) & ~values.isin(HIGH_CODES)]
    ages = named_as_ages(numbers.name)
    if not (ages or low.isin(NEGATIVE_CODES).all()):
        # The scale itself reaches below 0, as the ITA of skin does.
        codes = values[values.isin([*NEGATIVE_CODES, *HIGH_CODES])]
        return sorted(codes[codes.abs() > 5 * values[~values.isin(codes)].abs().max()]), []
    if len(scale) < 2:
        return [], []
    adjoins = (low == UNCERTAIN_CODE) & (scale.min() < 1) & (not ages)
    far_above = high[(high > 5 * scale.max()) & ((high > 99) | (not ages))]
    return sorted([*low[~adjoins], *far_above]), low[adjoins].tolist()


def _is_number_or_answer(word: str) -> bool:
    return isinstance(answer(word.replace(" ", "")), float)


def _plain(text: str) -> str:
    return " ".join(re.sub(r"[-_()\[\]]", " ", text).casefold().split()).removesuffix(".")
