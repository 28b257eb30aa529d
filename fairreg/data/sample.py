"""Who the rows are: their groups and patients, and which groups are large enough to compare."""

from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from fairreg.data import groups
from fairreg.data.disclosure import MIN_GROUP_SIZE, Withheld, withheld
from fairreg.data.groups import JOINT, MISSING, Attributes, Codes, Flags, Floats, Grouping
from fairreg.data.orders import Ordered, encode_ordered
from fairreg.errors import InputError


@dataclass(frozen=True, eq=False)
class Sample:
    """Everything about the rows but their labels and a model's outputs.

    Attributes
    ----------
    attributes : Attributes
        Rows without a value are the group "not recorded".
    patient_ids : ndarray
        Codes that `take` leaves as they are, so that samples of one study agree on them.
    weights : ndarray, optional
    within : Grouping, optional
        The levels of a confounder.
    folds : ndarray, optional
        Under cross-validation, which fit predicted each row.
    min_group_size : int
        A group with fewer patients is not compared, and its figures are not shown.
    classes : ndarray, optional
        Each row's true class, which says whether "not recorded" is large enough to compare.
    """

    attributes: Attributes
    patient_ids: Codes
    weights: Floats | None = None
    within: Grouping | None = None
    folds: Codes | None = None
    min_group_size: int = MIN_GROUP_SIZE
    classes: Codes | None = None

    @classmethod
    def check(
        cls,
        n_rows: int,
        sensitive_features: Any,
        patients: Any = None,
        within: Any = None,
        sample_weight: Any = None,
        min_group_size: int = MIN_GROUP_SIZE,
        ordered: Ordered = None,
    ) -> Self:
        """Code a user's arguments."""
        if not (isinstance(min_group_size, Integral) and min_group_size > 0):
            raise InputError(f"min_group_size={min_group_size!r} must be a whole number from 1 up.")
        return cls(
            _with_unknown(encode_ordered(sensitive_features, n_rows, ordered)),
            groups.encode_patients(patients, n_rows),
            None if sample_weight is None else groups.as_weights(sample_weight, n_rows),
            None if within is None else _confounder_levels(within, n_rows),
            min_group_size=min_group_size,
        )

    def __len__(self) -> int:
        return len(self.patient_ids)

    def take(self, rows: Codes | Flags) -> Self:
        """Some of the rows. Groups keep their codes, also those that are left empty."""
        columns: dict[str, Any] = {
            name: column[rows]
            for name in ("patient_ids", "weights", "folds", "classes")
            if (column := getattr(self, name)) is not None
        }
        within = self.within and replace(self.within, codes=self.within.codes[rows])
        return replace(self, attributes=self.attributes.take(rows), within=within, **columns)

    def without_empty_groups(self) -> Self:
        """Drop the groups and levels that `take` left without rows."""
        attributes = Attributes.of(list(map(_without_empty, self.attributes.each())))
        within = self.within and _without_empty(self.within)
        return replace(self, attributes=attributes, within=within)

    @cached_property
    def patients(self) -> Codes:
        """The patients, numbered from 0 in these rows."""
        if np.bincount(self.patient_ids).all():
            return self.patient_ids
        return pd.factorize(self.patient_ids)[0].astype(np.int64)

    @property
    def n_patients(self) -> int:
        return int(self.patients.max(initial=-1)) + 1

    @property
    def unit(self) -> Literal["patients", "rows"]:
        """What a row is called: a patient, unless some have several."""
        return "patients" if self.n_patients == len(self) else "rows"

    @property
    def within_name(self) -> str | None:
        return self.within.name if self.within else None

    @cached_property
    def groupings(self) -> list[Grouping]:
        """Each attribute and then, if there are several, their intersection."""
        several = len(self.attributes.names) > 1
        return self.attributes.groupings() if several else self.attributes.each()

    @cached_property
    def withheld(self) -> dict[str, Withheld]:
        """By grouping, what no table may show."""
        return {g.name: withheld(g, self.patients, self.min_group_size) for g in self.groupings}

    @cached_property
    def few_unknown(self) -> dict[str, Flags]:
        """By attribute, the rows of a group "not recorded" that is shown, but not compared."""
        if self.classes is None:
            return {}
        kept = self.attributes.without_few_unknown(self.classes).each()
        lost = {
            own.name: own.codes != shown.codes
            for own, shown in zip(kept, self.attributes.each(), strict=True)
        }
        return {name: rows for name, rows in lost.items() if rows.any()}

    def compared(self, grouping: Grouping) -> Grouping:
        """One of `groupings`, in which the rows of groups that are too small belong to none."""
        tiny = np.append(self.withheld[grouping.name].figures, False)[grouping.codes]
        few = [rows for name, rows in self.few_unknown.items() if grouping.name in (name, JOINT)]
        left_out = np.any([tiny, *few], axis=0)
        return replace(grouping, codes=np.where(left_out, MISSING, grouping.codes))

    @cached_property
    def compared_attributes(self) -> Attributes:
        """`compared`, for each attribute."""
        columns = [self.compared(grouping).codes for grouping in self.attributes.each()]
        return replace(self.attributes, codes=np.column_stack(columns))

    def left_out(self, grouping: Grouping) -> Flags:
        """Which of its groups are not compared."""
        codes = self.compared(grouping).codes
        return np.asarray(np.bincount(codes + 1, minlength=len(grouping.labels) + 1)[1:] == 0)

    def shows_counts(self, attribute: str, group: str) -> bool:
        """Whether a sentence may say how many cases this group has."""
        labels = next(g.labels for g in self.groupings if g.name == attribute)
        return not self.withheld[attribute].counts[labels.index(group)]

    def crossed(self, grouping: Grouping) -> list[Codes]:
        """For the intersection, each attribute's value in each of its groups; else nothing."""
        if grouping.name != JOINT:
            return []
        codes, examples = np.unique(grouping.codes, return_index=True)
        return list(self.attributes.codes[examples[codes >= 0]].T)

    def stack(self, tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
        """Join the tables of `groupings` under an index level `attribute`."""
        return pd.concat({g.name: tables[g.name] for g in self.groupings}, names=["attribute"])


def _with_unknown(attributes: Attributes) -> Attributes:
    for name, values in zip(attributes.names, attributes.values, strict=True):
        if not values:
            raise InputError(f"{name!r} is unknown in every row. Leave out this column.")
    return attributes.with_unknown()


def _without_empty(grouping: Grouping) -> Grouping:
    codes, present = pd.factorize(grouping.codes, sort=True)
    return replace(grouping, labels=tuple(grouping.labels[code] for code in present), codes=codes)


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
