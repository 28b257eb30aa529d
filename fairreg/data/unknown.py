"""The words that stand in a cell for a label or an attribute that nobody knows."""

import re

_NOT_RECORDED = (
    r"unk(nown)?|n/a|n\.a|#n/a|nan|null|<na>|missing|pending|tbd|awaited|awaiting.*|\?+|"
    r"un(specified|recorded|reported|available|disclosed|documented|label+ed|assessed|diagnosed)|"
    r"not (yet )?(known|recorded|reported|stated|specified|available|applicable|documented|given|"
    r"disclosed|provided|collected|asked|answered|done|performed|tested|assessed|evaluated|read|"
    r"label+ed|determined)|no (data|info(rmation)?|answer|response|result|label)|"
    r"(patient |pt )?(declined?|refused?|prefers? not|chooses? not|unable)( to .*)?|"
    r"(do not|don't) know|lost to follow ?up|(results?|biopsy|pathology) pending"
)
_UNCERTAIN = (
    r"indeterminate|undetermined|uncertain|unclear|unsure|not sure|equivocal|inconclusive|"
    r"non ?diagnostic|un(gradable|gradeable|readable|interpretable)|not (evaluable|gradable)"
)
_UNCERTAIN_WORD = re.compile(_UNCERTAIN)
_UNKNOWN_WORD = re.compile(f"{_NOT_RECORDED}|{_UNCERTAIN}")
# Stata and SAS write these for missing values.
STATISTICAL_CODES = (".", "._", *(f".{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"))


def means_unknown(value: object) -> bool:
    """Whether a value is a word such as "unknown", "Not recorded", "pending" or "indeterminate"."""
    if not isinstance(value, str):
        return False
    if value.strip().lower() in STATISTICAL_CODES:
        return True
    text = _plain(value)
    # As in "Unknown/Not reported".
    return bool(_UNKNOWN_WORD.fullmatch(text)) or all(
        _UNKNOWN_WORD.fullmatch(part) for part in re.split(r" ?[/,] ?| or ", text)
    )


def means_uncertain(value: object) -> bool:
    """Whether a value is a result that decides nothing. That may be one class among several."""
    return isinstance(value, str) and bool(_UNCERTAIN_WORD.fullmatch(_plain(value)))


def _plain(text: str) -> str:
    return " ".join(re.sub(r"[-_()\[\]]", " ", text).casefold().split()).removesuffix(".")
