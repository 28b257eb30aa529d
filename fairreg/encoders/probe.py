"""A network's output on fixed, made-up rows, which shows a change that weights and names do not."""

import contextlib
import functools
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from fairreg.data.groups import Floats
from fairreg.data.images import UnreadableImageError, read_stored
from fairreg.data.inputs import Inputs
from fairreg.encoders.base import Encoder
from fairreg.encoders.depth import RANGES, Ranges
from fairreg.nn.runtime import Runtime, seeded
from fairreg.nn.settings import default_settings, switched

Form = Mapping[str, Any]
N_ROWS, N_PROJECTIONS = 2, 8
# Odd and not square, so that any resize or crop shows.
SIDES = (83, 101)
FLOAT32 = Runtime(torch.device("cpu"), torch.float32)


def row_form(inputs: Inputs, encoder: Encoder) -> dict[str, Any]:
    """The type and shape of the first row, and nothing of its content."""
    if inputs.kind == "table":
        numeric = [dtype.kind in "biuf" for dtype in inputs.rows.dtypes]
        return {"type": "table", "names": inputs.column_names, "numeric": numeric}
    if encoder.takes == "volumes":
        return {"type": "array", "shape": [7, *SIDES], "dtype": "uint8"}
    row = inputs.rows[0]
    if isinstance(row, Tensor):
        dtype = "float32" if row.dtype == torch.bfloat16 else row.numpy().dtype.name
        return {"type": "tensor", "shape": list(row.shape), "dtype": dtype}
    if isinstance(row, np.ndarray):
        return {"type": "array", "shape": list(row.shape), "dtype": row.dtype.name}
    try:
        shape = list(read_stored(row).values.shape)
    except UnreadableImageError:  # A plugin's encoder may read it; it may take a picture, too.
        shape = [*SIDES, 3]
    return {"type": "picture" if isinstance(row, Image.Image) else "file", "shape": shape}


def probe(encoder: Encoder, network: Callable[[Tensor], list[Tensor]], form: Form) -> Floats | None:
    """Summarise the outputs on made-up rows of this form; None if it takes no such rows.

    Each row gives its output's length and direction, the latter as a few random projections.
    """
    ranges = getattr(encoder, "state", {}).get(RANGES, {})
    for shaped in _shapes_to_try(form):
        # Any error only means that a user's transform or network needs another kind of row.
        with (
            contextlib.suppress(Exception),
            warnings.catch_warnings(),
            _made_up(shaped, ranges) as rows,
        ):
            warnings.simplefilter("ignore")
            with seeded(0), full_precision():
                outputs = network(encoder.transform(rows, False))
            return np.hstack([_summarise(output) for output in outputs])
    return None


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """Plain float32 on the CPU without gradients, whatever the caller's program has set."""
    # Some CPUs multiply in bfloat16 after torch.set_float32_matmul_precision("medium").
    matmul = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    with (
        default_settings(),
        torch.no_grad(),
        switched(matmul, "fp32_precision", "ieee"),
        FLOAT32.active(),
    ):
        yield


def agree(first: Any, second: Any) -> bool:
    """Whether two probes differ by no more than another machine's rounding."""
    return np.shape(first) == np.shape(second) and np.allclose(first, second, rtol=0, atol=2e-3)


def _summarise(tensor: Tensor) -> Floats:
    output = tensor.flatten(1).double().nan_to_num(0, 0, 0).numpy()
    lengths = np.linalg.norm(output, axis=1, keepdims=True) + 1e-6
    return np.hstack([np.log(lengths), output @ _directions(output.shape[1]) / lengths])


@functools.lru_cache(maxsize=2)  # Every prediction from images draws a million of them.
def _directions(width: int) -> Floats:
    # NumPy keeps the stream of RandomState fixed in every release.
    return np.random.RandomState(0).standard_normal((width, N_PROJECTIONS))


def _shapes_to_try(form: Form) -> Iterator[Form]:
    """First one size for all images, so that the result does not hang on which row came first."""
    shape = form.get("shape", [])
    if len(shape) <= 3 and sum(length > 4 for length in shape) == len(SIDES):
        sides = iter(SIDES)
        resized = [next(sides) if length > 4 else length for length in shape]
        yield {**form, "shape": resized if "dtype" in form else [*SIDES, 3]}
        if 4 in shape:  # An encoder of RGB images takes a fourth channel only if it is opaque.
            yield {**form, "shape": resized, "alpha_axis": shape.index(4)}
    yield form


@contextlib.contextmanager
def _made_up(form: Form, ranges: Ranges) -> Iterator[Any]:
    rng = np.random.RandomState(0)
    if form["type"] == "table":
        columns = [
            rng.standard_normal(N_ROWS) * [1, 100] if numeric else ["?"] * N_ROWS
            for numeric in form["numeric"]
        ]
        yield pd.DataFrame(dict(zip(form["names"] or range(len(columns)), columns, strict=True)))
        return
    dtype = np.dtype(form.get("dtype", "uint8"))
    arrays = [_pattern(form["shape"], dtype, ranges, rng) for _ in range(N_ROWS)]
    for array in arrays if "alpha_axis" in form else ():
        np.moveaxis(array, form["alpha_axis"], 0)[3] = 1
    if "dtype" in form:
        yield arrays if form["type"] == "array" else list(map(torch.from_numpy, arrays))
        return
    pictures = [Image.fromarray(a[:, :, 0] if a.shape[2] == 1 else a) for a in arrays]
    with tempfile.TemporaryDirectory() as folder:
        paths = [str(Path(folder, f"{number}.png")) for number in range(N_ROWS)]
        for picture, path in zip(pictures, paths, strict=True):
            picture.save(path)
        yield paths if form["type"] == "file" else pictures


def _pattern(
    shape: list[int], dtype: np.dtype[Any], ranges: Ranges, rng: np.random.RandomState
) -> NDArray[Any]:
    """Noise on a slope along every axis, so that flips, swapped channels and windows show."""
    slopes = sum(np.ix_(*(np.linspace(0, rng.uniform(0.3, 1), length) for length in shape)))
    values = 0.7 * slopes / len(shape) + 0.3 * rng.random_sample(shape)
    black, white = _limits(dtype, ranges)
    return np.asarray(black + (white - black) * values / values.max()).astype(dtype)


def _limits(dtype: np.dtype[Any], ranges: Ranges) -> tuple[float, float]:
    """The training images' range, out to powers of two, which are the same in most splits."""
    if dtype == np.uint8:
        return 0, 255
    whole = dtype.kind in "iu"
    learned = np.array(ranges.get("integer" if whole else "float", [0, 4095 if whole else 1]))
    limits = np.sign(learned) * 2 ** np.ceil(np.log2(np.maximum(np.abs(learned), 1)))
    black, white = limits.clip(np.iinfo(dtype).min, np.iinfo(dtype).max) if whole else limits
    return black, white
