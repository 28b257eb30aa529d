"""A fitted post-processor as data: what new rows need, what it reports, and its record."""

import json
import warnings
from collections.abc import Mapping
from dataclasses import asdict, dataclass, is_dataclass
from typing import Any, Literal, Self

import msgspec
import numpy as np
import pandas as pd

from fairreg.data.coder import TableCoder
from fairreg.data.groups import MISSING, NOT_RECORDED, Attributes
from fairreg.data.targets import KINDS
from fairreg.data.thresholds import ThresholdRule
from fairreg.errors import FairregWarning
from fairreg.io import model_file
from fairreg.repair.columns import ScoreColumns
from fairreg.repair.rows import PROMISES, Promise
from fairreg.repair.scale import Scale
from fairreg.report.statements import Statement, Text
from fairreg.report.statements.repairs import Doubt, WordedDoubt

Input = Literal["attributes", "features"]
FEWEST_EMPTY = 10  # So many rows without any value suggest a column that was not read.


@dataclass(frozen=True)
class GroupCoder:
    """Matches new rows' attributes to the fit's `values`, by name.

    `unrecorded` is each attribute's code for a row without a value, or -1 if the fit had none.
    """

    values: dict[str, list[str]]
    unrecorded: list[int]

    @classmethod
    def of(cls, attributes: Attributes) -> Self:
        values = dict(zip(attributes.names, map(list, attributes.values), strict=True))
        codes = [v.index(NOT_RECORDED) if NOT_RECORDED in v else MISSING for v in values.values()]
        return cls(values, codes)

    def encode(self, given: Attributes) -> Attributes:
        matched = given.matching(self.values)
        # Matching makes a new value unknown too, so the empty cells are matched by themselves.
        marks = Attributes(given.names, (("",),) * len(given.names), -1 * (given.codes >= 0))
        empty = marks.matching({name: [""] for name in self.values}).codes == 0
        for name, code, rows in zip(self.values, self.unrecorded, empty.T, strict=True):
            if (code == MISSING and rows.any()) or (rows.all() and len(rows) >= FEWEST_EMPTY):
                warnings.warn(
                    f"In {rows.sum()} of {len(rows)} rows, {name!r} is empty, so the repair cannot "
                    "narrow its gap among them. Check that this column was read.",
                    FairregWarning,
                    stacklevel=4,
                )
        codes = np.where(empty, self.unrecorded, matched.codes)
        return Attributes(matched.names, matched.values, codes)


@dataclass(frozen=True)
class FittedPart:
    """What new rows of one yes/no part need.

    `state` is what the post-processor learnt, or None if the scores are left as they are. `groups`
    and `features` read what it adjusts by. `threshold` is for the probabilities that come out.
    """

    scale: Scale
    threshold: float
    state: Any = None
    groups: GroupCoder | None = None
    features: TableCoder | None = None
    promise: Promise | None = None


@dataclass(frozen=True)
class Report:
    """What the post-processor does to one part's rows of the fit."""

    within_noise: bool
    statements: list[Statement]
    costs: pd.DataFrame
    frontier: pd.DataFrame

    def to_record(self) -> dict[str, Any]:
        tables = {"costs": self.costs.reset_index(), "frontier": self.frontier}
        return vars(self) | {name: table.to_dict("list") for name, table in tables.items()}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        costs = pd.DataFrame(record["costs"]).set_index(["attribute", "group"])
        statements, frontier = _read(record["statements"]), pd.DataFrame(record["frontier"])
        return cls(record["within_noise"], statements, costs, frontier)


@dataclass(frozen=True)
class Fitted:
    """All the `parts` by name, and the `reports` of those that are not too rare.

    The `scale` is that of all the scores, since a rare finding's own may look like another's. If
    `squashed`, as some stored files are, the parts get the scores as its probabilities.
    """

    columns: ScoreColumns
    scale: Scale
    needs: Input | None
    threshold_origin: str
    parts: dict[Any, FittedPart]
    reports: dict[Any, Report]
    statements: list[Statement]
    squashed: bool = False

    @property
    def promise(self) -> Promise | None:
        """The first of `PROMISES` that any part has."""
        made = {part.promise for part in self.parts.values()}
        return next((promise for promise in PROMISES if promise in made), None)

    def to_record(self) -> dict[str, Any]:
        target, reports = self.columns.target, map(self.reports.get, self.parts)
        return vars(self) | {
            "columns": [
                target.kind,
                target.classes,
                target.classes.dtype.str,
                self.columns.positive,
            ],
            "parts": list(self.parts.values()),
            "reports": [report and report.to_record() for report in reports],
        }

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        kind, classes, dtype, positive = record["columns"]
        target = KINDS[kind](np.array(classes, dtype))
        names = classes if target.findings else [None]
        reports = zip(names, record["reports"], strict=True)
        return cls(
            ScoreColumns(target, positive),
            msgspec.convert(record["scale"], Scale),
            record["needs"],
            record["threshold_origin"],
            dict(zip(names, msgspec.convert(record["parts"], list[FittedPart]), strict=True)),
            {name: Report.from_record(report) for name, report in reports if report},
            _read(record["statements"]),
            record["squashed"],
        )


def as_plain(value: Any) -> Any:
    """The value as a file would give it back."""
    return json.loads(json.dumps(value, default=_written))


def _written(value: object) -> Any:
    if isinstance(value, Statement):
        return {"text": str(value), "doubt": isinstance(value, Doubt)}
    if isinstance(value, ThresholdRule):
        return value.written
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    return dict(value) if isinstance(value, Mapping) else model_file.as_builtin(value)


def _read(written: list[dict[str, Any]]) -> list[Statement]:
    return [(WordedDoubt if each["doubt"] else Text)(each["text"]) for each in written]
