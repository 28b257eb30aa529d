"""Users' rules for what a value means, such as "sex:M=Male" and "race:White*=White"."""

import re
from collections.abc import Iterable, Mapping

from fairreg.errors import InputError
from fairreg.io.tables.words import Column, fold, meaning, split_spec

# The sign in a value such as ">=90" or "<=50K" is not the rule's own.
_RULE = re.compile(r"(.+)(?<![<>])=(.*)", re.DOTALL)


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
