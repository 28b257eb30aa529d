"""Renames values, by users' rules such as "sex:M=Male" or as synonyms, and notes look-alikes."""

import re
from collections.abc import Iterable, Mapping
from itertools import combinations

from fairreg.data.groups import MAX_VALUES
from fairreg.data.spelling import NEGATIONS, fold, meaning, words_of
from fairreg.errors import InputError, preview
from fairreg.io.tables.words import Column, as_list, shell_quoted, split_spec

# The sign in a value such as ">=90" or "<=50K" is not the rule's own.
_RULE = re.compile(r"(.+)(?<![<>])=(.*)", re.DOTALL)
# Side by side in one column, these have no other reading.
_SYNONYMS = (
    ("male", "man", "m"),
    ("female", "woman", "f"),
    ("yes", "y"),
    ("no", "n"),
    ("positive", "pos", "+ve"),
    ("negative", "neg", "-ve"),
)
_SHORTEST_MISSPELT_WORD = 4


def parse_rule(spec: str, columns: Iterable[str]) -> tuple[str, str, str]:
    """Split "COLUMN:OLD=NEW" into its three parts."""
    name, operator, rest = split_spec(spec, columns)
    rule = _RULE.fullmatch(rest)
    if operator != ":" or rule is None:
        raise InputError(f"--recode takes COLUMN:OLD=NEW, such as sex:M=Male, not {spec!r}.")
    return name, rule[1].strip(), rule[2].strip()


def covers(old: str, value: str) -> bool:
    """Whether a rule applies to a value. A final * stands for any ending."""
    by_start = old.endswith("*") and fold(value).startswith(fold(old[:-1]))
    return by_start or meaning(old) == meaning(value)


def recoded(column: Column, rules: Mapping[str, str]) -> Column:
    """Apply to each value one rule: its own, or else the longest that covers it."""
    ranked = sorted(rules, key=lambda old: (old.endswith("*"), -len(old)))
    renamed = {
        value: next((rules[old] for old in ranked if covers(old, value)), value)
        for value in column.dropna().unique()
    }
    return column.map(renamed).astype("str")


def rules_for(recode: Iterable[str] | None, columns: Iterable[str]) -> list[str]:
    """The rules that apply to these columns. Another table may lack the rest."""
    folded = [fold(name) for name in columns]
    return [rule for rule in as_list(recode) if fold(split_spec(rule, folded)[0]) in folded]


def merge_synonyms(column: Column, preferred: object = None) -> tuple[Column, list[str]]:
    """Write "M" as "Male" where a column has both, or as `preferred`; return it and notes."""
    spellings = {fold(value): value for value in column.dropna().unique()}
    renamed: dict[str, str] = {}
    for synonyms in _SYNONYMS:
        present = [word for word in synonyms if word in spellings]
        present.sort(key=lambda word: word != fold(preferred))
        renamed |= {spellings[word]: spellings[present[0]] for word in present[1:]}
    if not renamed:
        return column, []
    changes = preview(f"{old!r} as {new!r}" for old, new in renamed.items())
    return column.replace(renamed), [f"In {column.name!r}, synonyms were merged: {changes}."]


def synonyms_of(value: str) -> list[str]:
    """The words that `merge_synonyms` takes for the same."""
    return [word for synonyms in _SYNONYMS if fold(value) in synonyms for word in synonyms]


def lookalike_notes(column: Column) -> list[str]:
    """Point out the values that stay apart although they may mean the same."""
    values = sorted(column.dropna().unique(), key=lambda value: (len(value), value))
    if len(values) > MAX_VALUES:
        return []
    pairs = [pair for pair in combinations(values, 2) if _look_alike(*pair)]
    if not pairs:
        return []
    listed = preview((f"{first!r} and {second!r}" for first, second in pairs), 5)
    return [
        f"In {column.name!r}, values that look alike were kept apart: {listed}. If they mean the "
        f"same, {recode_advice(column.name, *pairs[0])}."
    ]


def left_out_notes(name: object, chosen: str, others: Iterable[str]) -> list[str]:
    """Point out the values that resemble `chosen` and count among the rest."""
    alike = sorted(other for other in others if _look_alike(chosen, other))
    if not alike:
        return []
    return [
        f"In {name!r}, these were not counted as {chosen!r}: {preview(map(repr, alike), 5)}. If "
        f"one should be, {recode_advice(name, alike[0], chosen)}."
    ]


def recode_advice(name: object, old: str, new: str) -> str:
    """The flag that gives a value another meaning."""
    return f"pass --recode {shell_quoted(f'{name}:{old}={new}')}"


def _look_alike(first: str, second: str) -> bool:
    """Whether one value may be a subcategory, an abbreviation or a misspelling of the other."""
    spelt = (words_of(fold(value)) for value in (first, second))
    short, long = sorted(spelt, key=lambda words: len("".join(words)))
    if not short or (set(short) ^ set(long)) & NEGATIONS:
        return False
    brief, full = "".join(short), "".join(long)
    if set(short) <= set(long) or brief == full:
        return True
    if _numerals(short) != _numerals(long):  # Stage II is no misspelling of stage III.
        return False
    initials = "".join(word[0] for word in long)
    abbreviates = len(full) > 2 and (full.startswith(brief) or brief == initials)
    return abbreviates or (len(full) >= _SHORTEST_MISSPELT_WORD and _one_edit_apart(brief, full))


def _numerals(words: Iterable[str]) -> list[str]:
    return [word for word in words if re.search(r"[0-9<>≤≥+-]|^[ivx]+[abc]?$", word)]


def _one_edit_apart(brief: str, full: str) -> bool:
    """Whether one deletion or one adjacent transposition in `full` gives `brief`."""
    deleted = (full[:i] + full[i + 1 :] for i in range(len(full)))
    swapped = (full[:i] + full[i : i + 2][::-1] + full[i + 2 :] for i in range(len(full)))
    return brief in deleted or brief in swapped
