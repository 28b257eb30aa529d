"""The flags that several commands share.

A command takes a group, such as `Reading`, as one parameter. Its fields are named as the arguments
of `load_table` are.
"""

import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from fairreg import registry
from fairreg.data.spelling import fold
from fairreg.errors import InputError

Table = Annotated[Path, Argument(help="A CSV, TSV, Excel or Parquet file.", metavar="TABLE")]
TARGET = Option(help="The column of labels. Repeat for several findings.")
SENSITIVE = Option(help="An attribute: sex, age:40,60 or race=White. Repeat for several.")
Image = Annotated[
    str | None, Option(help="The column of image or volume paths, relative to the table.")
]
ImageRoot = Annotated[
    Path | None, Option(help="The folder that those paths start from, if not the table's.")
]
SkipUnreadable = Annotated[
    bool, Option("--skip-unreadable", help="Leave out the images that cannot be read.")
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
Ordered = Annotated[
    list[str] | None,
    Option(
        help="An attribute with an order, along which a trend is tested: skin_type, or with its "
        "levels, tone:light,medium,dark. Repeat for several."
    ),
]
Require = Annotated[
    list[str] | None,
    Option(
        help="A rate that every group must reach, as sensitivity:0.9; for one of several findings, "
        "as Mass=sensitivity:0.8. Repeat for several."
    ),
]
Incumbent = Annotated[
    list[str] | None,
    Option(
        help="The column that holds the decisions of the model in use, or one for each finding. No "
        "group then finds fewer cases, with no more false alarms in all.",
        metavar="COLUMN",
    ),
]
LevelUp = Annotated[
    bool | None,
    Option(
        "--level-up/--no-level-up",
        help="By default no score falls, at the price of false alarms. Else as many are flagged "
        "as before, and one group's gain is another's loss.",
        show_default=False,
    ),
]
_NAMED_RULE = re.compile(r"([^=]+)=([^=,;]+)(?:[,;]\s*|$)")


@dataclass
class Reading:
    """How a file's cells are read."""

    missing: Annotated[
        list[str] | None, Option(help="A word that means unknown. Repeat for several.")
    ] = None
    sheet: Annotated[str | None, Option(help="The sheet of a workbook.")] = None
    header_row: Annotated[
        int | None, Option(help="The header's row, counted from 1, if a title stands above it.")
    ] = None
    recode: Annotated[
        list[str] | None,
        Option(help="Rename a value, as sex:M=Male or 'race:White*=White'. Repeat for several."),
    ] = None


@dataclass
class Labels:
    """What the labels mean, and whose they are."""

    positive: Annotated[
        str | None, Option(help="The positive class, unless the labels are 0 and 1.")
    ] = None
    negative: Annotated[
        str | None, Option(help="The class or word that means no finding. All others are positive.")
    ] = None
    separator: Annotated[
        str | None, Option(help="What parts the findings in a cell, as '|' in Effusion|Mass.")
    ] = None
    patient: Annotated[
        str | None, Option(help="The column of patient ids, if it is not recognised; or none.")
    ] = None


@dataclass
class Inputs:
    """What a method is trained on."""

    image: Image = None
    image_root: ImageRoot = None
    skip_unreadable: SkipUnreadable = False
    text: Annotated[str | None, Option(help="The column of clinical notes.")] = None
    features: Annotated[list[str] | None, Option(help="The input columns, as a,b,c.")] = None
    drop: Annotated[list[str] | None, Option(help="Columns that are not inputs, as a,b,c.")] = None
    text_columns: Annotated[
        list[str] | None, Option(help="Columns of categories that look like numbers.")
    ] = None
    split: Annotated[
        str | None,
        Option(help="A column of train, validation and test, if it is not recognised; or none."),
    ] = None

    def __post_init__(self) -> None:
        self.features = names(self.features) or None
        self.drop, self.text_columns = names(self.drop), names(self.text_columns)


@dataclass
class Encoding:
    """Which blocks of the encoder are read, and how a volume's slices are encoded."""

    blocks: Annotated[
        str | None, Option(help="A pretrained encoder's blocks to read: auto, last, or 2,4,6.")
    ] = None
    slices: Annotated[
        int | None, Option(help="Of a volume, how many to encode; 16 by default.")
    ] = None
    pooling: Annotated[
        str | None, Option(help="Over a volume's slices: mean, max or attention.")
    ] = None
    window: Annotated[
        str | None,
        Option(
            help="For CT: lung, soft-tissue, brain, bone or CENTRE,WIDTH; own for each's range."
        ),
    ] = None

    def around(self, encoder: str | None) -> Any:
        """The encoder's name, or the encoder that these flags make of it."""
        given = {name: value for name, value in vars(self).items() if value is not None}
        if not given:
            return encoder or "auto"
        from fairreg.encoders.base import make_encoder
        from fairreg.encoders.volume import VolumeEncoder

        name, of_volumes = re.subn(r"^volume(:|$)", "", encoder or "")
        inner: Any = name or "auto"
        if blocks := given.pop("blocks", None):
            listed = [int(part) if part.isdecimal() else part for part in names([blocks])]
            chosen = {"blocks": blocks if blocks.isalpha() else listed}
            inner = registry.configure(make_encoder(inner), f"the encoder {inner}", chosen)
        return VolumeEncoder(inner, **given) if given or of_volumes else inner


def names(values: list[str] | None) -> list[str]:
    """Flatten a flag that may be repeated, and may hold commas."""
    return [name.strip() for value in values or [] for name in value.split(",") if name.strip()]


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
