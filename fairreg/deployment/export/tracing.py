"""An array that writes the NumPy operations on it into an ONNX graph.

Repairs and adapters are plain NumPy in float64. Running their own code on such an array exports
them, so their equations are not written a second time.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NoReturn
from unittest import mock

import numpy as np
import onnx_ir as ir
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

from fairreg.deployment.export.graph import Graph, data_type
from fairreg.errors import ExportError

EXAMPLE_ROWS = 2  # torch would take a single row for a fixed size.
OPERATORS = {
    "add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "negative": "Neg",
    "power": "Pow", "matmul": "MatMul", "absolute": "Abs", "sqrt": "Sqrt", "exp": "Exp",
    "log": "Log", "sin": "Sin", "tanh": "Tanh", "floor": "Floor", "rint": "Round",
    "maximum": "Max", "minimum": "Min", "isnan": "IsNaN", "isinf": "IsInf", "equal": "Equal",
    "greater": "Greater", "greater_equal": "GreaterOrEqual", "less": "Less",
    "less_equal": "LessOrEqual", "bitwise_and": "And", "bitwise_or": "Or", "invert": "Not",
}  # fmt: skip
# NumPy's and SciPy's other functions, by name, in terms of those.
COMPOSED: dict[str, Callable[..., Any]] = {
    "expit": lambda x: 1 / (1 + np.exp(-x)),
    "logit": lambda x: np.log(x / (1 - x)),
    "log1p": lambda x: np.log(1 + x),
    "square": lambda x: x * x,
    "not_equal": lambda x, y: ~(x == y),
    # onnxruntime has this one in float32 only.
    "arctan": lambda x: x.astype(np.float32).op("Atan").astype(x.dtype),
    "clip": lambda x, *limits, **named: x.clip(*limits, **named),
    "sum": lambda x, *axis, **named: x.sum(*axis, **named),
    "max": lambda x, *axis, **named: x.max(*axis, **named),
    "delete": lambda x, which, axis: x.take(np.delete(np.arange(x.shape[axis]), which), axis),
    "hstack": lambda arrays: _side_by_side(arrays),
    "column_stack": lambda arrays: _side_by_side([a[:, None] if a.ndim < 2 else a for a in arrays]),
}

# While a repair runs: for each row, which of the examples it is like.
_example_of: ContextVar["Traced | None"] = ContextVar("example_of", default=None)


class Traced(NDArrayOperatorsMixin):
    """A `value` in the `graph`. Its `example` supplies the shape and type, by NumPy's own rules.

    The first axis holds the rows, whose number the file leaves open.
    """

    __pandas_priority__ = 5000  # So that a Series leaves their arithmetic to this class.

    def __init__(self, graph: Graph, value: ir.Value, example: Any) -> None:
        self.graph, self.value, self.example = graph, value, np.array(example, copy=None)
        self.shape, self.ndim, self.dtype = example.shape, example.ndim, example.dtype

    @classmethod
    def input(cls, graph: Graph, name: str, dtype: Any, shape: Sequence[Any], **about: Any) -> Any:
        """A new input. An axis with a name in place of its length is left open."""
        sizes = [size if isinstance(size, int) else 5 + axis for axis, size in enumerate(shape)]
        example = np.zeros((EXAMPLE_ROWS, *sizes), dtype)
        return cls(graph, graph.input(name, dtype, shape, **about), example)

    def op(self, name: str, *others: Any, like: Any = None, **attributes: Any) -> Any:
        """An ONNX operator, whose result is shaped `like` that array, or else like this one."""
        value = self.graph.op(name, self.value, *others, **attributes)
        return Traced(self.graph, value, self.example if like is None else like)

    def with_rows(self, n_rows: int) -> Any:
        """The same value, with an example of so many rows."""
        return Traced(self.graph, self.value, np.zeros((n_rows, *self.shape[1:]), self.dtype))

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        if dtype == self.dtype:
            return self
        return self.op("Cast", to=data_type(dtype), like=self.example.astype(dtype))

    def clip(self, min: Any = None, max: Any = None) -> Any:
        raised: Any = self if min is None else np.maximum(self, min)
        return raised if max is None else np.minimum(raised, max)

    def sum(self, axis: int | None = None, keepdims: bool = False) -> Any:
        like = self.example.sum(self._within_rows(axis), keepdims=keepdims)
        return self.astype(like.dtype).op("ReduceSum", [axis], keepdims=int(keepdims), like=like)

    def max(self, axis: int | None = None, keepdims: bool = False) -> Any:
        like = self.example.max(self._within_rows(axis), keepdims=keepdims)
        return self.op("ReduceMax", [axis], keepdims=int(keepdims), like=like)

    def argmax(self, axis: int) -> Any:
        like = self.example.argmax(self._within_rows(axis))
        return self.op("ArgMax", axis=axis, keepdims=0, like=like)

    def transpose(self, *axes: int) -> Any:
        return self.op("Transpose", perm=axes, like=self.example.transpose(axes))

    def take(self, positions: Any, axis: int) -> Any:
        like = self.example.take(positions, self._within_rows(axis))
        return self.op("Gather", np.array(positions, np.int64), axis=axis, like=like)

    def look_up(self, table: NDArray[Any]) -> Any:
        """``table[self]``."""
        like = np.zeros((*self.shape, *table.shape[1:]), table.dtype)
        return Traced(self.graph, self.graph.op("Gather", table, self.value), like)

    def __getitem__(self, key: Any) -> Any:
        rows, *columns = key if isinstance(key, tuple) else (key,)
        everyone = np.arange(len(self))
        if isinstance(rows, Traced) or not np.array_equal(everyone[rows], everyone):
            _refuse("picks some of the rows")
        if not columns:
            return self
        (columns,) = columns
        if columns is None:
            return self.op("Unsqueeze", [1], like=self.example[:, None])
        return self.take(np.arange(self.shape[1])[columns], 1)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        name = ufunc.__name__
        if method != "__call__" or options or name not in {*OPERATORS, *COMPOSED}:
            _refuse(f"calls {name} in this way" if name in OPERATORS else f"calls {name}")
        if name in COMPOSED:
            return COMPOSED[name](*operands)
        examples = list(map(_example, operands))
        like = ufunc(*examples)
        dtype = np.result_type(*examples) if like.dtype == bool else like.dtype
        # The right side of a matrix product is the one operand whose first axis is never the rows.
        shapes = [like.shape, () if name == "matmul" else like.shape]
        values = map(self._operand, operands, [dtype] * 2, shapes)
        return Traced(self.graph, self.graph.op(OPERATORS[name], *values), like)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function is np.where:
            like = np.where(*map(_example, arguments))
            dtypes = bool, like.dtype, like.dtype
            values = map(self._operand, arguments, dtypes, [like.shape] * 3)
            return Traced(self.graph, self.graph.op("Where", *values), like)
        if function.__name__ not in COMPOSED:
            _refuse(f"calls {function.__name__}")
        return COMPOSED[function.__name__](*arguments, **options)

    def __len__(self) -> int:
        return len(self.example)

    def __bool__(self) -> NoReturn:
        _refuse("branches on the scores")

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        _refuse("assigns into an array")

    def __array__(self, *arguments: Any, **options: Any) -> NoReturn:
        _refuse("hands the scores to other code than NumPy's arithmetic")

    def _operand(self, operand: Any, dtype: Any, result_shape: tuple[int, ...]) -> ir.Value:
        if not isinstance(operand, Traced):
            operand, index = np.array(operand, dtype), _example_of.get()
            by_row = operand.ndim >= len(result_shape) > 0 and len(operand) == result_shape[0]
            if index is None or not by_row:
                return self.graph.constant(operand)
            operand = index.look_up(operand)
        value: ir.Value = operand.astype(dtype).value
        return value

    def _within_rows(self, axis: int | None) -> int:
        if axis is None or axis % self.ndim == 0:
            _refuse("makes a row's result depend on the other rows")
        return axis


@contextlib.contextmanager
def tracing(example_of: Traced | None = None) -> Iterator[None]:
    """Let ordinary NumPy code run on `Traced` arrays.

    Code that reads only the attributes, in pandas or any other way, runs as usual on examples that
    hold every combination of their values. Its result is stored as a table, in which each real row
    looks up its `example_of`.
    """
    usual = np.asarray

    def asarray(array: Any, dtype: Any = None, *more: Any, **options: Any) -> Any:
        """No protocol of NumPy's reaches this function, which much code ends with."""
        if isinstance(array, Traced):
            return array if dtype is None else array.astype(dtype)
        return usual(array, dtype, *more, **options)

    token = _example_of.set(example_of)
    try:
        # The examples are zeros, whose logarithms and quotients mean nothing.
        with mock.patch.object(np, "asarray", asarray), np.errstate(all="ignore"):
            yield
    finally:
        _example_of.reset(token)


def _side_by_side(arrays: Sequence[Any]) -> Traced:
    first = next(array for array in arrays if isinstance(array, Traced))
    like = np.hstack(list(map(_example, arrays)))
    filled = [array for array in arrays if array.shape[1]] or [first]
    values = [first._operand(array, like.dtype, like.shape) for array in filled]
    return Traced(first.graph, first.graph.op("Concat", *values, axis=1), like)


def _example(operand: Any) -> Any:
    if isinstance(operand, Traced):
        return operand.example
    return operand if np.isscalar(operand) else np.array(operand)


def _refuse(reason: str) -> NoReturn:
    raise ExportError(f"it {reason}")
