"""Normalises the spellings of values and names, so that they can be compared."""

import re
import unicodedata

BOOLEANS = {"true": True, "false": False}
NEGATIONS = frozenset({"no", "non", "not", "never", "without"})
_YES_AND_NO = dict.fromkeys(["yes", "y", "t"], 1.0) | dict.fromkeys(["no", "n", "f"], 0.0)
_TEST_RESULTS = {
    **dict.fromkeys(["positive", "pos", "+ve", "present"], 1.0),
    **dict.fromkeys(["negative", "neg", "-ve", "absent"], 0.0),
}
# What word processors put in place of quotes, hyphens and minus, and two invisible characters.
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2212", "''\"\"--", "\u200b\0")
# The apostrophe that keeps a spreadsheet from running "+ve" or "=A1" as a formula.
_FORMULA_ESCAPE = re.compile(r"^'(\s*[=+\-@]|[\t\r])")
_CAMEL_CASE = re.compile(r"(?<=[a-z])(?=[A-Z])")


def unescaped(text: str) -> str:
    """Take off the apostrophe that guards against formulas."""
    return _FORMULA_ESCAPE.sub(r"\1", text)


def fold(value: object) -> str:
    """Case-fold a value, and normalise its Unicode, spacing, quotes and final full stop."""
    plain = unicodedata.normalize("NFKC", unescaped(str(value))).translate(_TYPOGRAPHY)
    return " ".join(plain.split()).casefold().removesuffix(".")


def meaning(value: object) -> str | float:
    """A key under which "1", "1.0", 1 and True are equal, as are "Male" and "male "."""
    word = fold(value)
    try:
        return float(BOOLEANS.get(word, word))
    except ValueError:
        return word


def yes_or_no(value: object) -> str | float:
    """As `meaning`, with "Yes" as 1 and "N" as 0."""
    return _YES_AND_NO.get(fold(value), meaning(value))


def answer(value: object) -> str | float:
    """As `yes_or_no`, with a test's result too: "positive" is 1, and "absent" is 0."""
    return _TEST_RESULTS.get(fold(value), yes_or_no(value))


def words_of(text: str) -> tuple[str, ...]:
    """Lower-case words. A sign is part of "ER+" or ">50K", but a hyphen inside a name is not."""
    spaced = _CAMEL_CASE.sub(" ", text).casefold()
    return tuple(re.findall(r"[<>≤≥]|[^\W_]+(?:[+-](?![^\W_]))?", spaced))


def name_words(name: object) -> str:
    """A column's name without any signs: "PatientID" and "patient_id" are "patient id"."""
    return " ".join(re.findall(r"[^\W_]+", _CAMEL_CASE.sub(" ", str(name)).casefold()))
