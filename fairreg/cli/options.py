"""The flags that several commands share."""

import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from fairreg.data.spelling import fold
from fairreg.errors import InputError

Table = Annotated[Path, Argument(help="A CSV, TSV, Excel or Parquet file.", metavar="TABLE")]
TARGET = Option(help="The column of labels. Repeat for several findings.")
Separator = Annotated[
    str | None, Option(help="What parts the findings in a cell, as '|' in Effusion|Mass.")
]
SENSITIVE = Option(help="An attribute: sex, age:40,60 or race=White. Repeat for several.")
Image = Annotated[
    str | None, Option(help="The column of image or volume paths, relative to the table.")
]
ImageRoot = Annotated[
    Path | None, Option(help="The folder that those paths start from, if not the table's.")
]
Slices = Annotated[int | None, Option(help="Of a volume, how many to encode; 16 by default.")]
Pooling = Annotated[str | None, Option(help="Over a volume's slices: mean, max or attention.")]
Window = Annotated[
    str | None,
    Option(help="For CT: lung, soft-tissue, brain, bone or CENTRE,WIDTH; own for each's range."),
]
Patient = Annotated[
    str | None, Option(help="The column of patient ids, if it is not recognised; or none.")
]
Positive = Annotated[str | None, Option(help="The positive class, unless the labels are 0 and 1.")]
Negative = Annotated[
    str | None, Option(help="The class or word that means no finding. All others are positive.")
]
Text = Annotated[str | None, Option(help="The column of clinical notes.")]
Missing = Annotated[list[str] | None, Option(help="A word that means unknown. Repeat for several.")]
Features = Annotated[list[str] | None, Option(help="The input columns, as a,b,c.")]
Drop = Annotated[list[str] | None, Option(help="Columns that are not inputs, as a,b,c.")]
TextColumns = Annotated[
    list[str] | None, Option(help="Columns of categories that look like numbers.")
]
Sheet = Annotated[str | None, Option(help="The sheet of a workbook.")]
HeaderRow = Annotated[
    int | None, Option(help="The header's row, counted from 1, if a title stands above it.")
]
Recode = Annotated[
    list[str] | None,
    Option(help="Rename a value, as sex:M=Male or 'race:White*=White'. Repeat for several."),
]
SkipUnreadable = Annotated[
    bool, Option("--skip-unreadable", help="Leave out the images that cannot be read.")
]
Split = Annotated[
    str | None,
    Option(help="A column of train, validation and test, if it is not recognised; or none."),
]
Encoder = Annotated[str | None, Option(help="Such as timm:resnet18.a1_in1k; see `fairreg list`.")]
Settings = Annotated[
    list[str] | None, Option("--set", help="A hyperparameter, as epochs=10. Repeat for several.")
]
THRESHOLD = Option(
    help="A number, prevalence or sensitivity:0.9; for several findings also Effusion=0.3,Mass=0.1."
)
ScoresThreshold = Annotated[
    str | None,
    Option(help=f"{THRESHOLD.help} By default the table's prediction column, or else prevalence."),
]
_NAMED_RULE = re.compile(r"([^=]+)=([^=,;]+)(?:[,;]\s*|$)")


def names(values: list[str] | None) -> list[str]:
    """Flatten a flag that may be repeated, and may hold commas."""
    return [name.strip() for value in values or [] for name in value.split(",") if name.strip()]


def columns_named(given: Iterable[str] | str | None, columns: Iterable[str]) -> list[str]:
    """Read a flag of columns, as ``a,b`` or ``'score_*'``. A column's own name may hold either."""
    known, found = list(columns), []
    for value in [given] if isinstance(given, str) else given or []:
        for name in [value] if value in known else names([value]):
            pattern = re.escape(name).replace(r"\*", ".*")
            matches = [] if name in known else [c for c in known if re.fullmatch(pattern, c, re.I)]
            found += matches or [name]
    return found


def encoder_for(encoder: str | None, slices: int | None, pooling: Any, window: Any) -> Any:
    """The encoder's name, or with any of the volume flags a `VolumeEncoder` around it."""
    flags = {"slices": slices, "pooling": pooling, "window": window}
    given = {name: value for name, value in flags.items() if value is not None}
    if not given:
        return encoder or "auto"
    from fairreg.encoders.volume import VolumeEncoder

    inner = re.sub(r"^volume(:|$)", "", encoder or "")
    return VolumeEncoder(inner or "auto", **given)


def hyperparameters(assignments: list[str] | None, **flags: Any) -> dict[str, Any]:
    """Read ``name=value`` pairs, which must not contradict each other or the `flags` given."""
    settings: dict[str, Any] = {}
    for assignment in assignments or []:
        name, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"--set takes name=value, such as epochs=10, not {assignment!r}.")
        name, value = name.replace("-", "_"), _literal(text)
        if settings.setdefault(name, value) != value:
            raise InputError(f"--set gives {name} as {settings[name]!r} and {value!r}. Keep one.")
        if flags.get(name) is not None and value not in (flags[name], _literal(str(flags[name]))):
            raise InputError(
                f"--set gives {name} as {value!r}, and its own flag as {flags[name]!r}. Keep one."
            )
    return settings


def _literal(text: str) -> Any:
    """A number, true, false, None or a [list]; anything else is text."""
    literal = (
        text.lower() if text in ("True", "False") else text.replace(".", "0.", text[:1] == ".")
    )
    try:
        return tomllib.loads(f"value = {literal}")["value"]
    except tomllib.TOMLDecodeError:
        return None if text == "None" else text


def thresholds(text: str | None, findings: Iterable[str] = ()) -> Any:
    """Read ``--threshold``: one rule as it is, or ``Effusion=0.3,Mass=0.1`` as a mapping.

    A name takes the spelling that it has in `findings`.
    """
    if text is None or "=" not in text:
        return text
    if _NAMED_RULE.sub("", text):
        raise InputError(
            "--threshold takes one rule, or one for each finding as Effusion=0.3,Mass=0.1, with "
            f"decimal points, not {text!r}."
        )
    spellings = {fold(name): name for name in findings}
    rules: dict[str, Any] = {}
    for typed, written in _NAMED_RULE.findall(text):
        name, rule = spellings.setdefault(fold(typed), typed.strip()), _literal(written.strip())
        if rules.setdefault(name, rule) != rule:
            raise InputError(f"--threshold gives {name!r} {rules[name]!r} and {rule!r}. Keep one.")
    return rules


def row_filter(conditions: list[str], columns: list[str]) -> dict[str, list[str]]:
    """Read the conditions of ``--where``."""
    from fairreg.io.tables.words import split_spec

    wanted: dict[str, list[str]] = {}
    for condition in conditions:
        name, operator, value = split_spec(condition, columns)
        if operator != "=":
            raise InputError(f"--where takes COLUMN=VALUE, such as split=test, not {condition!r}.")
        wanted.setdefault(name, []).append(value)
    return wanted
