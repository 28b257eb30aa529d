"""Converts users' containers to NumPy, pandas or a list."""

import itertools
from collections.abc import Iterator, Mapping, Sequence, ValuesView
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from fairreg.errors import InputError, preview

MAX_DENSE_CELLS = 10**9
MOST_LISTED_COLUMNS = 50


def unwrap(given: Any, argument: str) -> Any:
    """Convert tensors, sparse matrices and other libraries' tables, also inside lists and dicts."""
    if isinstance(given, str | bytes):
        return given
    if isinstance(given, pd.DataFrame):
        return _unwrap_frame(given, argument)
    if isinstance(given, pd.Series):
        return _unwrap_series(given, argument)
    if isinstance(given, np.ndarray):
        return _unwrap_array(given, argument)
    if _is_tensor(given):
        return _from_tensor(given, argument)
    if sparse.issparse(given):
        _check_dense_size(given.shape, argument)
        return given.toarray()
    if isinstance(given, Mapping):
        return {name: unwrap(values, argument) for name, values in given.items()}
    if isinstance(given, set | frozenset):
        raise InputError(f"{argument} is a set, which has no order. Pass a list or an array.")
    if isinstance(given, Sequence | Iterator | ValuesView):
        return _unwrap_entries(list(given), argument)
    return _from_other_library(given, argument)


def as_array(given: Any, argument: str) -> NDArray[Any]:
    """Any container as an array. A column that holds one vector a row becomes a matrix."""
    values = unwrap(given, argument)
    if isinstance(values, dict):
        values = as_frame(values, argument)
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    if isinstance(values, list):
        return _stack(values, argument)
    array = np.asarray(values)
    return _stack(list(array), argument) if holds_vectors(array) else array


def as_frame(columns: Mapping[Any, Any], argument: str) -> pd.DataFrame:
    """Named columns as a table. They align by position, whatever their pandas index."""
    series = {name: _as_series(values, f"{argument}[{name!r}]") for name, values in columns.items()}
    lengths = {name: len(column) for name, column in series.items()}
    if len(set(lengths.values())) > 1:
        listed = preview(f"{name!r} has {length}" for name, length in lengths.items())
        raise InputError(f"The columns of {argument} differ in their number of rows: {listed}.")
    return pd.DataFrame(series)


def listed_columns(entries: Any, n_rows: int | None = None) -> dict[Any, Any] | None:
    """The entries of a list by name, if they are columns as in ``[sex, race]``, and not rows."""
    if not isinstance(entries, list) or not entries or np.ndim(entries[0]) not in (1, 2):
        return None
    if n_rows is not None and len(entries) != n_rows:
        are_columns = all(np.ndim(entry) and len(entry) == n_rows for entry in entries)
    else:
        are_columns = all(_is_named_column(entry) for entry in entries)
    if not are_columns:
        return None
    names = [getattr(entry, "name", None) for entry in entries]
    named = {k if name is None else name: entries[k] for k, name in enumerate(names)}
    if len(named) < len(entries):
        raise InputError(f"The columns are named {preview(names)}. Give each a name of its own.")
    return named


def check_aligned(**arguments: Any) -> None:
    """Refuse pandas arguments whose indexes show that their rows are in different orders."""
    indexes = [pair for name, given in arguments.items() for pair in _indexes(given, name)]
    for (first, own), (second, other) in itertools.combinations(indexes, 2):
        if _in_other_order(own, other):
            raise InputError(
                f"{first} and {second} share labels in their pandas indexes, but not in the same "
                "order, so one patient's row would be paired with another's. Put them in one "
                "order with .loc[index], or if they do go together by position, pass "
                ".reset_index(drop=True) of each."
            )


def _in_other_order(own: "pd.Index[Any]", other: "pd.Index[Any]") -> bool:
    if len(own) != len(other) or own.nlevels != other.nlevels or own.equals(other):
        return False
    shared = min(own.isin(other).mean(), other.isin(own).mean())
    # 0, 1, 2... may only count the rows, as in pd.Series(model.predict(X_test)) beside y_test.
    counting = any(index.equals(pd.RangeIndex(len(index))) for index in (own, other))
    # Indexes that share few labels name different things, such as images and patients.
    return bool(shared == 1 if counting else shared > 0.5)


def _indexes(given: Any, name: str) -> Iterator[tuple[str, "pd.Index[Any]"]]:
    if isinstance(given, pd.Series | pd.DataFrame):
        yield name, given.index
    elif isinstance(given, Mapping):
        for key, values in given.items():
            yield from _indexes(values, f"{name}[{key!r}]")
    elif isinstance(given, list | tuple) and len(given) <= MOST_LISTED_COLUMNS:  # Else, rows.
        for position, values in enumerate(given):
            yield from _indexes(values, f"{name}[{position}]")


def holds_vectors(column: Any) -> bool:
    """Whether a column has a list or an array in its cells."""
    if column.ndim != 1 or column.dtype != object:
        return False
    return any(issubclass(kind, list | np.ndarray) for kind in set(map(type, column)))


def is_number_type(dtype: Any) -> bool:
    """Whether it is one of NumPy's own types of real numbers."""
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def holds_only_numbers(table: pd.DataFrame) -> bool:
    """Whether all columns have such a type. It takes no step in Python for each column."""
    dtypes = table.dtypes.to_numpy().tolist()
    alike = bool(dtypes) and dtypes[0] is dtypes[-1] and dtypes.count(dtypes[0]) == len(dtypes)
    return all(map(is_number_type, dtypes[:1] if alike else set(dtypes)))


def _is_named_column(entry: Any) -> bool:
    # A table's row is a Series too, but its index holds the columns' names.
    named = isinstance(entry, pd.Series) and isinstance(entry.name, str)
    return named and entry.index.inferred_type != "string"


def _as_series(values: Any, argument: str) -> "pd.Series[Any]":
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    if isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        return pd.Series(values).reset_index(drop=True)
    array = as_array(values, argument)
    if not array.ndim:
        raise InputError(f"{argument} must hold one value for each row, but is {values!r}.")
    if array.ndim > 1:
        return pd.Series(array[:, 0] if array.shape[1:] == (1,) else list(array))
    return pd.Series(array).infer_objects()


def _stack(entries: list[Any], argument: str) -> NDArray[Any]:
    try:
        array = np.asarray(entries)
    except ValueError:
        raise InputError(
            f"The entries of {argument} differ in length, or some are missing. Give each row an "
            "entry of the same shape, and join batches with np.concatenate or torch.cat."
        ) from None
    # Among words, NumPy would spell numbers and NaN as words too.
    if array.dtype.kind == "U" and set(map(type, entries)) - {str, np.str_}:
        return np.asarray(entries, dtype=object)
    return array


def _is_tensor(given: Any) -> bool:
    return hasattr(type(given), "detach")  # Audits and metrics must not import torch.


def _from_tensor(tensor: Any, argument: str) -> Any:
    tensor = tensor.detach().cpu()
    if tensor.is_nested:
        return [_from_tensor(part, argument) for part in tensor.unbind()]
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    if "sparse" in str(tensor.layout):
        _check_dense_size(tensor.shape, argument)
    if tensor.is_floating_point() and tensor.element_size() < 4:
        tensor = tensor.float()
    array = tensor.to_dense().numpy(force=True)
    return array if array.ndim else array[()]


def _check_dense_size(shape: Sequence[int], argument: str) -> None:
    if np.prod(shape, dtype=float) > MAX_DENSE_CELLS:
        raise InputError(
            f"{argument} is sparse, and too large to make dense: its shape is {tuple(shape)}. "
            "Reduce its columns first, as with sklearn.decomposition.TruncatedSVD."
        )


def _needs_unwrapping(entries: Any) -> bool:
    containers = (Sequence, np.ndarray, pd.Series, sparse.sparray, sparse.spmatrix)
    return any(
        (issubclass(kind, containers) and not issubclass(kind, str | bytes))
        or any(hasattr(kind, method) for method in ("detach", "to_pandas"))
        for kind in set(map(type, entries))
    )


def _unwrap_entries(entries: list[Any], argument: str) -> list[Any]:
    plain_rows = set(map(type, entries)) <= {list, tuple}
    if plain_rows and not _needs_unwrapping(itertools.chain.from_iterable(entries)):
        return list(map(list, entries))
    return [unwrap(entry, argument) for entry in entries] if _needs_unwrapping(entries) else entries


def _unwrap_array(array: NDArray[Any], argument: str) -> Any:
    if array.dtype.names:
        return pd.DataFrame(array)
    if isinstance(array, np.ma.MaskedArray) and np.ma.is_masked(array):
        return np.ma.filled(array.astype(float if array.dtype.kind in "biuf" else object), np.nan)
    if isinstance(array, np.matrix | np.ma.MaskedArray):
        return np.asarray(array)
    if array.dtype == object and array.ndim == 1 and _needs_unwrapping(array):
        return _unwrap_series(pd.Series(array), argument).to_numpy()
    return array


def _unwrap_series(column: "pd.Series[Any]", argument: str) -> "pd.Series[Any]":
    if isinstance(column.dtype, pd.SparseDtype):
        return pd.Series(np.asarray(column), column.index, name=column.name)
    if column.dtype.kind != "O" or isinstance(column.dtype, pd.StringDtype | pd.CategoricalDtype):
        return column
    cells = column.tolist()
    # A tuple in a cell is a value, such as a pair of attributes.
    if tuple in set(map(type, cells)) or not _needs_unwrapping(cells):
        return column
    cells = [_rectangular(cell, argument) for cell in _unwrap_entries(cells, argument)]
    return pd.Series(cells, column.index, name=column.name)


def _rectangular(cell: Any, argument: str) -> Any:
    """Arrow gives a nested list as an array of arrays."""
    nested = isinstance(cell, np.ndarray) and holds_vectors(cell)
    return _stack(list(cell), argument) if nested or isinstance(cell, list) else cell


def _unwrap_frame(table: pd.DataFrame, argument: str) -> pd.DataFrame:
    table = table.copy(deep=False)
    for position, dtype in enumerate([] if holds_only_numbers(table) else table.dtypes):
        if dtype.kind == "O" or isinstance(dtype, pd.SparseDtype):
            table.isetitem(position, _unwrap_series(table.iloc[:, position], argument).array)
    return table


def _from_other_library(given: Any, argument: str) -> Any:
    wrapped = nw.from_native(given, allow_series=True, pass_through=True)
    if isinstance(wrapped, nw.LazyFrame):
        wrapped = wrapped.collect()
    # Arrow's arrays and record batches are not narwhals' kinds, but convert themselves.
    if not (isinstance(wrapped, nw.DataFrame | nw.Series) or hasattr(given, "__arrow_c_array__")):
        return given
    converted = wrapped.to_pandas()
    if isinstance(converted, pd.DataFrame):
        return unwrap(converted.apply(_sort_categories), argument)
    return unwrap(_sort_categories(converted).rename(converted.name or None), argument)


def _sort_categories(column: "pd.Series[Any]") -> "pd.Series[Any]":
    """Arrow lists categories as they first occur, which would tie results to the rows' order."""
    if isinstance(column.dtype, pd.CategoricalDtype) and not column.cat.ordered:
        return column.cat.reorder_categories(column.cat.categories.sort_values())
    return column
