"""Labels, sensitive attributes, patients and weights, checked and turned into arrays."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fairreg.data.containers import as_array, as_frame, holds_vectors, listed_columns, unwrap
from fairreg.data.spelling import meaning
from fairreg.data.unknown import means_uncertain, unknown_among, unknown_codes
from fairreg.errors import FairregWarning, InputError, preview

Codes = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

JOINT = "joint"
MISSING = -1
NOT_RECORDED = "not recorded"
# Below both, a few blank cells would set every gap by chance, and hide those of the real groups.
FEWEST_UNRECORDED_OF_A_CLASS, LEAST_UNRECORDED_SHARE = 20, 0.1
MAX_VALUES = 50
MAX_CLASSES = 1000
MAX_GROUPS = 10_000


@dataclass(frozen=True)
class Order:
    """The order of an attribute's groups. It goes by their labels, so recoding leaves it true.

    Attributes
    ----------
    steps : tuple of str
        The labels from first to last, also those that no row has or that mean unknown.
    values : ndarray, optional
        Each row's own number, if the groups are bands of a continuous attribute.
    """

    steps: tuple[str, ...]
    values: Floats | None = None

    @property
    def continuous(self) -> bool:
        return self.values is not None

    def levels(self) -> tuple[str, ...]:
        """The `steps` without the words and codes for unknown, which have no place in an order."""
        return _levels(self.steps)

    def take(self, rows: Codes | Flags) -> "Order":
        return self if self.values is None else replace(self, values=self.values[rows])


@dataclass(frozen=True)
class Grouping:
    """One way to divide the rows: `codes` index `labels`, and are -1 where unknown."""

    name: str
    labels: tuple[str, ...]
    codes: Codes
    order: Order | None = None

    def places(self) -> Floats:
        """Each group's place among the levels, from 0. It is NaN for unknown, or without order."""
        levels = list(self.order.levels()) if self.order else []
        places = pd.Index(levels, dtype=object).get_indexer(pd.Index(self.labels, dtype=object))
        return np.where(places < 0, np.nan, places)

    def positions(self) -> Floats:
        """Each row's number if the attribute is continuous, and else its group's place."""
        places = np.append(self.places(), np.nan)[self.codes]
        if self.order is None or self.order.values is None:
            return places
        return np.where(np.isnan(places), np.nan, self.order.values)


@dataclass(frozen=True)
class Attributes:
    """Sensitive attributes: `codes` is (rows, attributes), indexes `values`, and -1 is unknown.

    `orders` has those that are ordered, by name.
    """

    names: tuple[str, ...]
    values: tuple[tuple[str, ...], ...]
    codes: Codes
    orders: Mapping[str, Order] = field(default_factory=dict)

    @classmethod
    def of(cls, groupings: Sequence[Grouping]) -> "Attributes":
        """The inverse of `each`."""
        return cls(
            tuple(g.name for g in groupings),
            tuple(g.labels for g in groupings),
            np.column_stack([g.codes for g in groupings]),
            {g.name: g.order for g in groupings if g.order},
        )

    @classmethod
    def none(cls, n_rows: int) -> "Attributes":
        """Of rows that came without any."""
        return cls((), (), np.empty((n_rows, 0), np.int64))

    def each(self) -> list[Grouping]:
        """One grouping for each attribute."""
        return [
            Grouping(name, values, self.codes[:, column], self.orders.get(name))
            for column, (name, values) in enumerate(zip(self.names, self.values, strict=True))
        ]

    def joint(self, *, keep_missing: bool = False) -> Grouping:
        """Cross the attributes. With `keep_missing`, unknown counts as one more value."""
        kept = np.ones(len(self.codes), bool) if keep_missing else (self.codes >= 0).all(axis=1)
        rows = self.codes[kept]
        crossed = np.zeros(len(rows), np.int64)
        for column, values in zip(rows.T, self.values, strict=True):
            # Recoding after each column keeps the keys small, whatever the number of attributes.
            crossed = pd.factorize(crossed * (len(values) + 1) + column + 1, sort=True)[0]
        n_groups = int(crossed.max(initial=-1)) + 1
        if n_groups > MAX_GROUPS:
            raise InputError(
                f"The attributes {preview(self.names)} cross into {n_groups} groups, and the "
                f"limit is {MAX_GROUPS}. Use fewer attributes, or merge some of their values."
            )
        example = np.zeros(n_groups, np.int64)
        example[crossed] = np.arange(len(rows))
        codes = np.full(len(self.codes), MISSING)
        codes[kept] = crossed
        return Grouping(JOINT, self._labels(rows[example]), codes)

    def with_unknown(self) -> "Attributes":
        """Make the rows without a value a last group of each attribute, "not recorded"."""
        codes, values = self.codes.copy(), list(self.values)
        for column, labels in enumerate(self.values):
            unknown = codes[:, column] == MISSING
            if unknown.any() and labels:  # An attribute that is empty throughout stays so.
                values[column] = tuple(dict.fromkeys([*labels, NOT_RECORDED]))
                codes[unknown, column] = values[column].index(NOT_RECORDED)
        return replace(self, values=tuple(values), codes=codes)

    def without_few_unknown(self, y: NDArray[Any]) -> "Attributes":
        """Take "not recorded" out of the comparison where its error rates would be mostly noise.

        `y` has each row's class. Of several findings, each is judged by itself.
        """
        codes = self.codes.copy()
        for column, labels in enumerate(self.values):
            unknown = codes[:, column] == (*labels, NOT_RECORDED).index(NOT_RECORDED)
            if not unknown.any() or unknown.mean() >= LEAST_UNRECORDED_SHARE:
                continue
            counts = [np.count_nonzero(y[unknown] == k) for k in np.unique(y)]
            if min(counts) < FEWEST_UNRECORDED_OF_A_CLASS:
                codes[unknown, column] = MISSING
        return replace(self, codes=codes)

    def groupings(self) -> list[Grouping]:
        """Each attribute, then their intersection."""
        return [*self.each(), self.joint()]

    def take(self, rows: Codes | Flags) -> "Attributes":
        """The same attributes on some of the rows."""
        orders = {name: order.take(rows) for name, order in self.orders.items()}
        return replace(self, codes=self.codes[rows], orders=orders)

    def matching(self, values: Mapping[str, Sequence[str]]) -> "Attributes":
        """Recode to the attributes and values of a fit. A new value counts as unknown.

        Columns are found by name where both sides have names, and else by order.
        """
        unnamed = any(names[0] == "attribute_0" for names in (self.names, list(values)))
        by_name = {grouping.name: grouping for grouping in self.each()}
        if not by_name.keys() >= values.keys():
            if not unnamed or len(by_name) != len(values):
                raise InputError(
                    f"sensitive_features has the columns {preview(self.names)}, and the fit had "
                    f"{preview(values)}."
                )
            by_name = dict(zip(values, self.each(), strict=True))
        columns = [_recode(by_name[name], name, known) for name, known in values.items()]
        return Attributes(
            tuple(values), tuple(map(tuple, values.values())), np.column_stack(columns)
        )

    def to_frame(self) -> pd.DataFrame:
        """One categorical column for each attribute, which is ordered if the attribute is."""
        return pd.DataFrame({g.name: _as_categorical(g) for g in self.each()})

    def _labels(self, rows: Codes) -> tuple[str, ...]:
        def joined(row: Codes, spell: Any) -> str:
            parts = zip(self.values, row, strict=True)
            return ", ".join("unknown" if k == MISSING else spell(values[k]) for values, k in parts)

        labels = tuple(joined(row, str) for row in rows)
        # A value may hold a comma or be "unknown", and two groups must not share a label.
        return labels if len(set(labels)) == len(rows) else tuple(joined(row, repr) for row in rows)


@lru_cache
def _levels(steps: tuple[str, ...]) -> tuple[str, ...]:
    numbers = pd.Series([n for n in map(meaning, steps) if isinstance(n, float)], dtype=float)
    codes = unknown_codes(numbers[np.isfinite(numbers)])[0]
    # Between "negative" and "positive", "equivocal" is a level.
    words = [w for w in unknown_among(steps) if not (means_uncertain(w) and w in steps[1:-1])]
    return tuple(step for step in steps if step not in words and meaning(step) not in codes)


def _as_categorical(grouping: Grouping) -> "pd.Categorical[Any]":
    column = pd.Categorical.from_codes(grouping.codes, pd.Index(grouping.labels))
    if grouping.order is None:
        return column
    steps = dict.fromkeys([*grouping.order.steps, *grouping.labels])
    return column.set_categories(pd.Index(list(steps)), ordered=True)


def _recode(given: Grouping, name: str, known: Sequence[str]) -> Codes:
    codes = np.append(pd.Index(known).get_indexer(pd.Index(given.labels)), MISSING)[given.codes]
    if (new := (codes == MISSING) & (given.codes != MISSING)).any():
        strangers = preview(repr(given.labels[code]) for code in np.unique(given.codes[new]))
        warnings.warn(
            f"In {new.sum()} of {len(new)} rows, {name!r} has values that the fit did not see "
            f"({strangers}), which count as unknown. The fit had {preview(map(repr, known))}.",
            FairregWarning,
            stacklevel=2,
        )
    return np.asarray(codes, dtype=np.int64)


def encode_attributes(sensitive_features: Any, n_rows: int) -> Attributes:
    """Check and code attributes given as one column or several, in any container."""
    if isinstance(sensitive_features, Attributes):
        check_length("sensitive_features", len(sensitive_features.codes), n_rows)
        return sensitive_features
    columns = attribute_columns(sensitive_features, n_rows)
    # A metric gets an intersection as one ordered Categorical, which may well have more values.
    crossed = isinstance(sensitive_features, pd.Categorical) and sensitive_features.ordered
    most = MAX_GROUPS if crossed else MAX_VALUES
    return Attributes.of([_encode_attribute(name, own, most) for name, own in columns.items()])


def attribute_columns(sensitive_features: Any, n_rows: int) -> dict[str, "pd.Series[Any]"]:
    """Each attribute's column as it was given, by name."""
    columns = _named_columns(sensitive_features, n_rows)
    names = tuple(name for name, _ in columns)
    if not names:
        raise InputError("sensitive_features has no columns. Pass at least one attribute.")
    if JOINT in names or len(set(names)) < len(names):
        raise InputError(
            f"The attributes are named {preview(names)}. Rename them, so that the names differ "
            f"and none is {JOINT!r}, which stands for their intersection."
        )
    for _, column in columns:
        check_length("sensitive_features", len(column), n_rows)
    for name, column in columns:
        if holds_vectors(column):
            raise InputError(f"The attribute {name!r} holds lists. Give each row one value.")
    return dict(columns)


def is_ordered(column: "pd.Series[Any]") -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype) and bool(column.dtype.ordered)


def _named_columns(given: Any, n_rows: int) -> list[tuple[str, "pd.Series[Any]"]]:
    if given is None:
        raise InputError("sensitive_features is None. Pass one column of attributes or several.")
    table = unwrap(given, "sensitive_features")
    table = listed_columns(table, n_rows) or table
    if isinstance(table, pd.Index):
        table = table.to_frame(index=False)
    elif isinstance(table, dict):
        table = as_frame(table, "sensitive_features")
    elif isinstance(table, list) and table and isinstance(table[0], dict | pd.Series):
        table = pd.DataFrame(table)
    elif isinstance(table, pd.Series) and holds_vectors(table):
        table = as_array(table, "sensitive_features")
    if not isinstance(table, pd.DataFrame | pd.Series | pd.Categorical):
        table = as_array(table, "sensitive_features")
        if table.ndim not in (1, 2):
            raise InputError(
                "sensitive_features must hold the attributes' values, one row for each sample, "
                f"such as table[['sex', 'race']]; got a {type(given).__name__} of shape "
                f"{table.shape}."
            )
    return [
        (f"attribute_{name}" if isinstance(name, int) else str(name), values)
        for name, values in pd.DataFrame(table).items()
    ]


def _encode_attribute(name: str, column: "pd.Series[Any]", most_values: int) -> Grouping:
    codes, values = pd.factorize(column, sort=True)
    how_to_cut = (
        f"Cut it into bands first, as in pd.cut(S[{name!r}], [-np.inf, 40, 60, np.inf]), or "
        f"--sensitive {name}:40,60 on the command line. An audit needs no bands if you name it in "
        "ordered= (--ordered)."
    )
    if len(values) > most_values:
        raise InputError(
            f"The attribute {name!r} has {len(values)} distinct values, and the limit is "
            f"{most_values}. Is it an id, or a measurement? {how_to_cut}"
        )
    listed, order = values.tolist(), None
    if is_ordered(column):
        order = Order(tuple(dict.fromkeys(map(group_name, column.cat.categories.tolist()))))
    elif any(isinstance(value, float) and not value.is_integer() for value in listed):
        raise InputError(f"The attribute {name!r} has fractional values. {how_to_cut}")
    spelt = list(map(group_name, listed))
    merged, labels = pd.factorize(np.array(spelt, dtype=object))  # 1 and "1" are one group.
    return Grouping(name, tuple(labels), np.append(merged, MISSING)[codes].astype(np.int64), order)


def group_name(value: Any) -> str:
    """A value as a group's label. 1.0 is "1"."""
    if isinstance(value, bytes):  # As pandas reads SAS files.
        return value.decode(errors="backslashreplace")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def number_distinct_rows(columns: Iterable[np.ndarray]) -> Codes:
    """Give one code to the rows that agree in all the columns, which hold codes from 0."""
    codes = np.zeros(1, np.int64)
    for column in columns:
        codes = pd.factorize(codes * (int(column.max()) + 1) + column)[0]
    return codes


def as_vector(values: Any, argument: str) -> NDArray[Any]:
    """Turn a column, in any container, into a flat array."""
    array = as_array(values, argument)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise InputError(f"{argument} must be one column, but has shape {array.shape}.")
    return pd.Series(array).infer_objects().to_numpy() if array.dtype == object else array


def encode_labels(y: Any, argument: str = "y") -> tuple[NDArray[Any], Codes]:
    """Return the sorted classes, and each row's position among them."""
    labels = as_vector(y, argument)
    if not len(labels):
        raise InputError(f"{argument} is empty.")
    codes, classes = pd.factorize(labels, sort=True)
    if (codes == MISSING).any():
        rows = np.flatnonzero(codes == MISSING)
        raise InputError(
            f"{argument} has no label (NaN) in {len(rows)} rows, at positions {preview(rows)}. "
            "Drop those rows."
        )
    if (
        classes.dtype.kind == "f"
        and not (np.isfinite(classes) & (classes == classes.round())).all()
    ):
        raise InputError(
            f"Unknown label type: {argument} holds continuous values ({preview(classes, 3)}), "
            "where classes are expected."
        )
    if len(classes) > MAX_CLASSES:
        raise InputError(
            f"{argument} has {len(classes)} classes, and the limit is {MAX_CLASSES}. "
            "Is it an id, or a measurement?"
        )
    # An indeterminate result may be one class among several, but "pending" is none.
    _refuse_unknown([c for c in unknown_among(classes.tolist()) if not means_uncertain(c)])
    return np.asarray(classes, dtype=labels.dtype), codes.astype(np.int64)


def _refuse_unknown(labels: list[Any]) -> None:
    if labels:
        raise InputError(
            f"The labels include {preview(map(repr, labels))}, which would count as a diagnosis "
            "or as healthy. Drop those rows, or if it is a real class, rename it."
        )


def positive_class(classes: NDArray[Any], pos_label: Any = None, y: Codes | None = None) -> int:
    """Find the positive class. Only 0/1, -1/1 and booleans go unnamed.

    All other classes count as negative. Give `y` if only some of them are true labels.
    """
    listed = classes.tolist()
    if pos_label is None and listed in ([0, 1], [-1, 1]):
        return 1
    if pos_label is None:
        raise InputError(
            f"The classes are {preview(map(repr, listed))}. Say which one is positive with "
            "pos_label=, or --positive on the command line."
        )
    if pos_label not in listed:
        raise InputError(
            f"The positive class {pos_label!r} is not among the classes, which are "
            f"{preview(map(repr, listed))}."
        )
    uncertain = [c for c in unknown_among(listed) if means_uncertain(c) and c != pos_label]
    _refuse_unknown([c for c in uncertain if y is None or listed.index(c) in y])
    return int(listed.index(pos_label))


def encode_patients(patients: Any, n_rows: int) -> Codes:
    """Number the patients from 0. Without ids, each row is a patient of its own."""
    if patients is None:
        return np.arange(n_rows)
    codes = pd.factorize(as_vector(patients, "patients"))[0].astype(np.int64)
    check_length("patients", len(codes), n_rows)
    if (codes == MISSING).any():
        raise InputError(
            f"patients is empty at positions {preview(np.flatnonzero(codes == MISSING))}. Give "
            "each row an id, so that no patient falls on both sides of a split."
        )
    return codes


def as_weights(sample_weight: Any, n_rows: int) -> Floats:
    """Check the rows' weights, which are 1 if none are given."""
    if sample_weight is None:
        return np.ones(n_rows)
    weights = as_vector(sample_weight, "sample_weight").astype(np.float64)
    check_length("sample_weight", len(weights), n_rows)
    if not np.isfinite(weights).all() or (weights < 0).any():
        raise InputError("sample_weight must be finite and not negative.")
    if not weights.any():
        raise InputError("sample_weight is zero in every row. Give some rows a weight.")
    return weights


def check_length(argument: str, length: int, n_rows: int) -> None:
    """Refuse a column that does not line up with the others."""
    if length != n_rows:
        raise InputError(
            f"{argument} has {length} rows where {n_rows} are expected. Rows align by position, "
            "so every argument needs one entry for each sample."
        )
