"""An audit's arguments, checked once."""

from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from fairreg.data import groups
from fairreg.data.disclosure import MIN_GROUP_SIZE, Withheld, withheld
from fairreg.data.groups import JOINT, Attributes, Codes, Flags, Grouping
from fairreg.errors import InputError
from fairreg.stats.cells import Cells, everyone

MAX_CELLS = 3000
# The smallest p-value is 1 / (draws + 1), which must lie below 0.05.
MIN_DRAWS = 20
# Draws times cells: the size of the largest arrays that an audit holds.
MAX_DRAWN_VALUES = 20_000_000
# Cells times classes or findings: the rows of the largest table, which set the running time.
MAX_TABLE_ROWS = 60_000


@dataclass(frozen=True)
class Sample:
    """Each row's groups, patient, and level of the confounder `within`.

    `groupings` holds each attribute and then, if there are several, their intersection. Rows
    without a value are the group, or the level, "not recorded".
    """

    attributes: Attributes
    groupings: list[Grouping]
    patients: Codes
    within: Grouping | None
    min_group_size: int = MIN_GROUP_SIZE
    classes: Codes | None = None  # They say whether "not recorded" is large enough to compare.

    @classmethod
    def check(
        cls,
        n_rows: int,
        sensitive_features: Any,
        patients: Any,
        within: Any,
        min_group_size: int = MIN_GROUP_SIZE,
    ) -> "Sample":
        """Code the attributes, the patients and the confounder's levels."""
        if not (isinstance(min_group_size, Integral) and min_group_size > 0):
            raise InputError(f"min_group_size={min_group_size!r} must be a whole number from 1 up.")
        attributes = _with_unknown(groups.encode_attributes(sensitive_features, n_rows))
        levels = None if within is None else _confounder_levels(within, n_rows)
        ids = groups.encode_patients(patients, n_rows)
        sample = cls(attributes, audited_groupings(attributes), ids, levels, min_group_size)
        if sample.n_cells > MAX_CELLS:
            crossed = " crossed with within=" if levels else ""
            raise InputError(
                f"sensitive_features{crossed} gives {sample.n_cells} groups, and an audit's limit "
                f"is {MAX_CELLS}. Audit fewer attributes at a time, or merge some of their values."
            )
        return sample

    @property
    def n_cells(self) -> int:
        """The most groups of a grouping, times the confounder's levels."""
        n_levels = len(self.within.labels) if self.within else 1
        return n_levels * max(len(grouping.labels) for grouping in self.groupings)

    def take(self, rows: Codes) -> "Sample":
        """What `check` would make of these rows alone."""
        if len(rows) == len(self.patients):
            return self
        each = [_on_rows(grouping, rows) for grouping in self.attributes.each()]
        codes = np.column_stack([grouping.codes for grouping in each])
        attributes = Attributes(self.attributes.names, tuple(g.labels for g in each), codes)
        return replace(
            self,
            attributes=attributes,
            groupings=audited_groupings(attributes),
            patients=groups.encode_patients(self.patients[rows], len(rows)),
            within=_on_rows(self.within, rows) if self.within else None,
            classes=None if self.classes is None else self.classes[rows],
        )

    def check_draws(self, n_boot: int, seed: int | None = 0, n_questions: int = 1) -> None:
        """Refuse too few draws for a test at the 5% level, or more work than an audit can do."""
        check_seed(seed)
        most = MAX_DRAWN_VALUES // self.n_cells
        if not isinstance(n_boot, Integral) or not MIN_DRAWS <= n_boot <= most:
            raise InputError(
                f"n_boot={n_boot!r} is out of range. For these groups, pass a whole number from "
                f"{MIN_DRAWS} to {most}."
            )
        if n_questions * self.n_cells > MAX_TABLE_ROWS:
            raise InputError(
                f"{n_questions} classes or findings in {self.n_cells} groups are more than an "
                f"audit's limit, which is {MAX_TABLE_ROWS:,} for their product. Audit fewer "
                "attributes, classes or findings at a time."
            )

    def cells(self, grouping: Grouping | None = None) -> Cells:
        """Lay out one grouping, or all rows as one group."""
        pooled = everyone(len(self.patients))
        return Cells.cross(grouping or pooled, pooled, self.patients)

    def compared(self, grouping: Grouping, *, by_level: bool = True) -> Cells:
        """Lay out a grouping by the confounder's levels, for its gaps.

        Tiny groups are left empty, since a gap names its two groups and gives their difference.
        """
        levels = self.within if by_level and self.within else everyone(len(self.patients))
        cells = Cells.cross(self.without_tiny(grouping), levels, self.patients)
        return cells.concealing(self.min_group_size)

    @cached_property
    def withheld(self) -> dict[str, Withheld]:
        """By grouping, what no table may show."""
        return {g.name: withheld(g, self.patients, self.min_group_size) for g in self.groupings}

    def without_tiny(self, grouping: Grouping) -> Grouping:
        """The grouping in which the rows of groups that are not compared belong to none."""
        shown = self.withheld[grouping.name].without_tiny(grouping)
        few = [rows for name, rows in self.few_unknown.items() if grouping.name in (name, JOINT)]
        return replace(shown, codes=np.where(np.any(few, axis=0), groups.MISSING, shown.codes))

    @cached_property
    def few_unknown(self) -> dict[str, Flags]:
        """By attribute, the rows of a group "not recorded" that is shown, but not compared."""
        if self.classes is None:
            return {}
        each = self.attributes.without_few_unknown(self.classes).each()
        return {g.name: g.codes < 0 for g in each if (g.codes < 0).any()}

    def left_out(self, grouping: Grouping) -> Flags:
        """Which of its groups are not compared."""
        codes = self.without_tiny(grouping).codes
        return np.asarray(np.bincount(codes + 1, minlength=len(grouping.labels) + 1)[1:] == 0)

    def shows_counts(self, attribute: str, group: str) -> bool:
        """Whether a sentence may say how many cases this group has."""
        labels = next(g.labels for g in self.groupings if g.name == attribute)
        return not self.withheld[attribute].counts[labels.index(group)]

    def crossed(self, grouping: Grouping) -> list[Codes]:
        """For the intersection, each attribute's value in each of its groups; else nothing."""
        if grouping.name != JOINT:
            return []
        examples = np.unique(grouping.codes, return_index=True)[1]
        return list(self.attributes.codes[examples].T)

    def stack(self, tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
        """Join the tables of `groupings` under an index level `attribute`.

        `joint` is always there: with a single attribute, it repeats that attribute's table.
        """
        with_joint = {**tables, JOINT: tables[self.groupings[-1].name]}
        return pd.concat(with_joint, names=["attribute"])


def audited_groupings(attributes: Attributes) -> list[Grouping]:
    """Each attribute and then, if there are several, their intersection."""
    return attributes.groupings() if len(attributes.names) > 1 else attributes.each()


def check_seed(seed: int | None) -> None:
    if seed is not None and not (isinstance(seed, int | np.integer) and seed >= 0):
        raise InputError(f"random_state={seed!r} must be a whole number from 0 up, or None.")


def name_of(column: Any) -> str | None:
    """The name of a Series, if it has one in words."""
    name = getattr(column, "name", None)
    return name if isinstance(name, str) and name else None


def _with_unknown(attributes: Attributes) -> Attributes:
    for name, values in zip(attributes.names, attributes.values, strict=True):
        if not values:
            raise InputError(f"{name!r} is unknown in every row. Leave out this column.")
    return attributes.with_unknown()


def _on_rows(grouping: Grouping, rows: Codes) -> Grouping:
    codes, present = pd.factorize(grouping.codes[rows], sort=True)
    return Grouping(grouping.name, tuple(grouping.labels[code] for code in present), codes)


def _confounder_levels(within: Any, n_rows: int) -> Grouping:
    """Code `within`, crossing its columns if it has several."""
    try:
        confounders = _with_unknown(groups.encode_attributes(within, n_rows))
    except InputError as error:
        reworded = str(error).replace("sensitive_features", "within")
        raise InputError(f"within= cannot be used as given. {reworded}") from None
    crossed = confounders.joint()
    name = " and ".join(confounders.names).replace("attribute_0", "the confounder")
    return Grouping(name, crossed.labels, crossed.codes)
