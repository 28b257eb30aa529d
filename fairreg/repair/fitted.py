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
from fairreg.errors import FairregWarning
from fairreg.repair.columns import ScoreColumns
from fairreg.repair.scale import Scale, ScoreMap
from fairreg.report.statements import Statement, Text
from fairreg.report.statements.repairs import Doubt, WordedDoubt

Input = Literal["attributes", "features"]
FEWEST_EMPTY = 10  # So many rows without any value suggest a column that was not read.


@dataclass(frozen=True)
class GroupCoder:
    """Matches new rows' attributes to those of the fit, by name.

    Attributes
    ----------
    values : dict
        Each attribute's values.
    unrecorded : list of int
        Each attribute's code for a row without a value, or -1 if the fit had no such row.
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

    score_map: ScoreMap
    threshold: float
    state: Any
    groups: GroupCoder | None
    features: TableCoder | None


@dataclass(frozen=True)
class PartReport:
    """What the post-processor does to one part's rows of the fit."""

    within_noise: bool
    statements: list[Statement]
    costs: pd.DataFrame
    frontier: pd.DataFrame

    def to_record(self) -> dict[str, Any]:
        return {
            "within_noise": self.within_noise,
            "statements": _written(self.statements),
            "costs": self.costs.reset_index().to_dict("list"),
            "frontier": self.frontier.to_dict("list"),
        }

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        costs = pd.DataFrame(record["costs"]).set_index(["attribute", "group"])
        statements, frontier = _read(record["statements"]), pd.DataFrame(record["frontier"])
        return cls(record["within_noise"], statements, costs, frontier)


@dataclass(frozen=True)
class Fitted:
    """All the parts, by name. A single label is the one part None.

    Attributes
    ----------
    scale : Scale
        Of all the scores together, since a rare finding's own may look like another scale's.
    needs : str or None
        What new rows bring besides their scores.
    reports : dict
        Of the parts that are not too rare.
    squash : ScoreMap, optional
        Applied to all the scores before the parts get them, as some stored files ask.
    """

    columns: ScoreColumns
    scale: Scale
    needs: Input | None
    threshold_origin: str
    parts: dict[Any, FittedPart]
    reports: dict[Any, PartReport]
    statements: list[Statement]
    squash: ScoreMap | None = None

    def to_record(self) -> dict[str, Any]:
        target = self.columns.target
        return {
            "kind": target.kind,
            "classes": target.classes.tolist(),
            "classes_dtype": target.classes.dtype.str,
            "positive": self.columns.positive,
            "scale": as_plain(self.scale),
            "squash": as_plain(self.squash),
            "needs": self.needs,
            "threshold_origin": self.threshold_origin,
            "parts": as_plain(list(self.parts.values())),
            "reports": [
                self.reports[name].to_record() if name in self.reports else None
                for name in self.parts
            ],
            "statements": _written(self.statements),
        }

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        target = KINDS[record["kind"]](np.array(record["classes"], dtype=record["classes_dtype"]))
        names = record["classes"] if target.findings else [None]
        reports = zip(names, record["reports"], strict=True)
        return cls(
            ScoreColumns(target, record["positive"]),
            msgspec.convert(record["scale"], Scale),
            record["needs"],
            record["threshold_origin"],
            dict(zip(names, msgspec.convert(record["parts"], list[FittedPart]), strict=True)),
            {name: PartReport.from_record(report) for name, report in reports if report},
            _read(record["statements"]),
            record["squash"] and msgspec.convert(record["squash"], ScoreMap),
        )


def as_plain(value: Any) -> Any:
    """The value as a file would give it back. Raises TypeError for what no file can hold."""
    return json.loads(json.dumps(value, default=_builtin))


def _builtin(value: object) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, pd.Series):
        return value.to_dict()
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    raise TypeError(f"it holds a {type(value).__name__}")


def _written(statements: list[Statement]) -> list[dict[str, Any]]:
    return [{"text": str(each), "doubt": isinstance(each, Doubt)} for each in statements]


def _read(written: list[dict[str, Any]]) -> list[Statement]:
    return [(WordedDoubt if each["doubt"] else Text)(each["text"]) for each in written]
