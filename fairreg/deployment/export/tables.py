"""A table, or the attributes, as inputs of the file."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fairreg.data.groups import MAX_GROUPS, MISSING, NOT_RECORDED, Attributes, Grouping
from fairreg.data.inputs import as_inputs
from fairreg.data.tables import encode_table, encoded_width, match_columns, spell
from fairreg.deployment.export.graph import Graph
from fairreg.deployment.export.tracing import EXAMPLE_ROWS, Traced
from fairreg.errors import ExportError, InputError, preview
from fairreg.repair.fitted import GroupCoder

Column = dict[str, Any]  # As `describe_columns` makes it.
Feed = dict[str, NDArray[Any]]

# onnxruntime spells out whatever it finds in an array of strings, such as None or NaN.
MISSING_SPELLINGS = ("", "nan", "None", "<NA>")
UNSEEN = "a value that training did not see"
COARSEST_STEP = 1e-3  # Between two float32 values of a column, in its standard deviations.
LARGEST_EXACT = 2**23  # Float32 holds every whole number up to twice this.
PLAIN_NUMBER: Column = {"median": 0.0, "mean": 0.0, "scale": 1.0, "flag_missing": False}


class TableInput:
    """One matrix of this name if that suits the columns, and else an input for each column."""

    def __init__(
        self, graph: Graph, names: list[str] | None, columns: list[Column], matrix: str | None
    ) -> None:
        self.graph, self.names, self.columns = graph, names, columns
        self.numeric = [k for k, column in enumerate(columns) if "categories" not in column]
        self.words: dict[int, Any] = {}
        self.is_matrix = matrix is not None and len(self.numeric) == len(columns)
        labels, earlier = names or [f"x{k}" for k in range(len(columns))], len(graph.inputs)
        _check_float32([(labels[k], columns[k]) for k in self.numeric])
        if matrix is not None and self.is_matrix:
            about = {"missing": "NaN"} | ({"columns": names} if names else {})
            numbers = [Traced.input(graph, matrix, np.float32, [len(columns)], **about)]
        else:
            numbers = []
            for position, (name, column) in enumerate(zip(labels, columns, strict=True)):
                if (known := column.get("categories")) is not None:
                    about = {"column": name, "missing": missing_word(known), "values": known}
                    self.words[position] = graph.input(name, str, [], **about)
                else:
                    number = Traced.input(graph, name, np.float32, [], column=name, missing="NaN")
                    numbers.append(number[:, None])
        self.input_names = list(graph.inputs)[earlier:]
        self.numbers: Any = None
        self.invalid: list[Traced] = []
        if numbers:
            self.numbers = cast(Any, np.hstack(numbers))
            self.invalid.append(np.isinf(self.numbers).sum(axis=1) > 0)

    def encode(self, columns: list[Column]) -> Any:
        """As `encode_table`. Each part of a repair has its own `columns` for the same inputs."""
        starts = np.cumsum([0, *(encoded_width([column]) for column in columns)])
        blocks: list[Any] = []
        places: list[int] = []
        if self.numeric:
            blocks.append(encode_numbers(self.numbers, [columns[k] for k in self.numeric]))
            for k in self.numeric:
                places += range(starts[k], starts[k + 1])
        for k, words in self.words.items():
            known = columns[k].get("categories", [])
            if starts[k] < starts[k + 1]:
                each = pd.DataFrame({"value": pd.Series([*known, None, UNSEEN], dtype=object)})
                codes = positions_among(self.graph, words, known)
                blocks.append(codes.look_up(encode_table(each, [columns[k]])))
                places += range(starts[k], starts[k + 1])
        return np.hstack(blocks).take(np.argsort(places), axis=1)

    def made_up(self, n_rows: int, rng: np.random.Generator) -> pd.DataFrame:
        """Rows around the columns' means, with every category, unseen ones and missing values."""
        made: dict[int, Any] = {}
        for position, column in enumerate(self.columns):
            if "categories" in column:
                values = np.array([*column["categories"], None, UNSEEN], object)
                made[position] = rng.permutation(np.resize(values, n_rows))
            else:
                scale = column["scale"] if column["scale"] < 1e29 else 1.0  # Else it is constant.
                numbers = rng.normal(column["mean"], scale, n_rows)
                gaps = rng.random(n_rows) < (0 if column is PLAIN_NUMBER else 0.1)
                made[position] = np.where(gaps, np.nan, numbers).astype(np.float32)
        return pd.DataFrame(made).set_axis(self.names or list(made), axis=1)

    def read(self, X: Any) -> tuple[pd.DataFrame, list[Feed]]:
        """The rows as the model takes them, and as the file does."""
        if not (inputs := as_inputs(X)).is_table:
            raise InputError(f"check is read as {inputs.kind}, and the model takes a table.")
        table = match_columns(inputs.rows, self.names, len(self.columns), "the model")
        table = table.set_axis(self.names or range(table.shape[1]), axis=1)
        encode_table(table, self.columns)  # It names a column that holds text or inf.
        numbers = table.iloc[:, self.numeric].to_numpy(np.float32, na_value=np.nan)
        if self.is_matrix:
            return table, [{self.input_names[0]: numbers}]
        given = dict(zip(self.numeric, numbers.T, strict=True))
        for k in self.words:
            _check_missing_words(table.iloc[:, k], self.columns[k])
            given[k] = as_strings(table.iloc[:, k], self.columns[k]["categories"])
        return table, [{name: given[k] for k, name in enumerate(self.input_names)}]


class AttributeInput:
    """A string input for each attribute. A table's column of the same name and values serves."""

    def __init__(
        self, graph: Graph, values: dict[str, list[str]], named: dict[str, list[str]], table: Any
    ) -> None:
        """Of each attribute's `values`, the file holds the `named`. The others count as unseen."""
        self.graph, self.values, self.named = graph, values, named
        self.words: dict[str, Any] = {}
        self.shared: list[str] = []
        for name, known in named.items():
            in_table = isinstance(table, TableInput) and name in (table.names or ())
            column = graph.inputs.get(name, {}) if in_table else {}
            if "values" in column and set(column["values"]) == set(known) - {NOT_RECORDED}:
                self.words[name] = table.words[table.input_names.index(name)]
                self.shared.append(name)
            else:
                self.words[name] = graph.input(
                    f"{name}_group" if name in graph.inputs else name, str, [],
                    attribute=name, missing=missing_word(known), values=known,
                )  # fmt: skip

    def combination_of_rows(self, coder: GroupCoder) -> Traced:
        """Each row's position among `every_combination`."""
        index: Any = 0
        for (name, known), unrecorded in zip(coder.values.items(), coder.unrecorded, strict=True):
            named = [value for value in known if value in self.named[name]]
            codes = np.array([*map(known.index, named), unrecorded, MISSING]) + 1
            own = positions_among(self.graph, self.words[name], named).look_up(codes)
            index = index * (len(known) + 1) + own
        return cast(Traced, index)

    def made_up(self, X: Any, n_rows: int, rng: np.random.Generator) -> tuple[Attributes, Feed]:
        """Attributes for the rows of `X`, as the model and the file take them."""
        made = {
            name: rng.choice(np.array([*known, *known, None, UNSEEN], object), n_rows)
            for name, known in self.values.items()
        }
        feed = {
            self.words[name].name: as_strings(column, self.named[name])
            for name, column in made.items()
            if name not in self.shared
        }
        made |= {name: X[name].to_numpy(object) for name in self.shared}
        codes = {name: pd.factorize(column) for name, column in made.items()}
        each = [Grouping(name, tuple(map(spell, v)), own) for name, (own, v) in codes.items()]
        return Attributes.of(each), feed


def every_combination(coder: GroupCoder) -> Attributes:
    """A row for each combination of the attributes' values. Unknown comes first in each."""
    sizes = [len(known) + 1 for known in coder.values.values()]
    if math.prod(sizes) > MAX_GROUPS:
        raise ExportError(
            f"the attributes {preview(coder.values)} cross into {math.prod(sizes)} groups, and "
            f"the limit is {MAX_GROUPS}. Merge some of their values."
        )
    codes = np.indices(sizes).reshape(len(sizes), -1).T - 1
    return Attributes(tuple(coder.values), tuple(map(tuple, coder.values.values())), codes)


def encode_numbers(numbers: Any, columns: Sequence[Column]) -> Any:
    """As `encode_table`, of a matrix without categories."""
    median, mean, scale, flagged = (
        np.array([column[key] for column in columns])
        for key in ("median", "mean", "scale", "flag_missing")
    )
    missing = np.isnan(numbers)
    scaled = ((np.where(missing, median, numbers) - mean) / scale).astype(np.float32)
    if not flagged.any():
        return scaled
    places = np.r_[np.arange(len(columns)), np.flatnonzero(flagged) + 0.5]
    return np.hstack([scaled, missing[:, flagged]])[:, np.argsort(places)]


def positions_among(graph: Graph, words: Any, known: Sequence[str]) -> Traced:
    """Each word's position. After those of the `known` ones come missing, and then unseen."""
    positions = dict.fromkeys(MISSING_SPELLINGS, len(known))
    # A column of whole numbers turns into floats once one is missing.
    positions |= {f"{w}.0": k for k, w in enumerate(known) if w.removeprefix("-").isdecimal()}
    positions |= {word: position for position, word in enumerate(known)}
    codes = graph.op(
        "LabelEncoder", words, domain="ai.onnx.ml", keys_strings=list(positions),
        values_int64s=list(positions.values()), default_int64=len(known) + 1,
    )  # fmt: skip
    return Traced(graph, codes, np.zeros(EXAMPLE_ROWS, np.int64))


def missing_word(known: Sequence[str]) -> str:
    """What the server gives for a missing value: an empty string, unless that is a category."""
    return next((word for word in MISSING_SPELLINGS if word not in known), "")


def as_strings(column: Iterable[Any], known: Sequence[str]) -> NDArray[Any]:
    missing = missing_word(known)
    return np.array([missing if pd.isna(value) else spell(value) for value in column], object)


def _check_missing_words(values: "pd.Series[Any]", column: Column) -> None:
    words = set(values.dropna()) & set(MISSING_SPELLINGS) - set(column["categories"])
    if words and column["flag_missing"]:
        raise ExportError(
            f"the column {values.name!r} of check= holds {preview(map(repr, sorted(words)))}, "
            "which the file reads as missing, and the model as an unseen category. Replace it "
            "with NaN."
        )


def _check_float32(columns: list[tuple[str, Column]]) -> None:
    for name, column in columns:
        if column["median"] % 0.5 == 0 and abs(column["median"]) < LARGEST_EXACT:
            continue  # Whole numbers, such as years, lose nothing.
        if np.spacing(np.float32(abs(column["mean"]))) > COARSEST_STEP * column["scale"]:
            raise ExportError(
                f"the column {name!r} varies too little around {column['mean']:.3g} for float32, "
                "which the file takes. Subtract a constant from it, and fit again."
            )
