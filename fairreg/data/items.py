"""A map-style torch ``Dataset`` as rows that are loaded only when they are asked for."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Number
from typing import Any

from PIL import Image
from scipy import sparse

from fairreg.errors import InputError, preview

IMAGE_KEYS = ("image", "img", "pixel_values")  # As in MONAI, TorchXRayVision and Hugging Face.


@dataclass(frozen=True, eq=False, repr=False)
class Items:
    """The inputs at some positions of a dataset. It is itself a map-style dataset."""

    dataset: Any
    positions: Sequence[int]

    def __len__(self) -> int:
        return len(self.positions)

    def __iter__(self) -> Iterator[Any]:
        return map(self._load, self.positions)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return Items(self.dataset, self.positions[index])
        return self._load(self.positions[index])

    def take(self, positions: Any) -> "Items":
        return Items(self.dataset, [self.positions[position] for position in positions])

    def _load(self, position: int) -> Any:
        item = _input_of(self.dataset[position])
        return item.detach().cpu() if hasattr(item, "detach") else item


def _input_of(item: Any) -> Any:
    """The input within an item, which may hold an index, a label and attributes too."""
    if isinstance(item, Mapping):
        named = [item[key] for key in IMAGE_KEYS if key in item]
        if len(named) == 1 and not _is_scalar(named[0]):
            return named[0]
        raise InputError(
            f"The items of X are dicts, with the keys {preview(item)}. Have the dataset return "
            "the input alone, under the key 'image', or in a tuple that starts with it."
        )
    if not isinstance(item, tuple | list) or not item:
        return item
    if not _is_scalar(item[0]):
        return _input_of(item[0]) if isinstance(item[0], Mapping) else item[0]
    if all(isinstance(entry, Number) for entry in item) and (
        isinstance(item, list) or len(item) != 2
    ):
        return item
    # A vector after a number may as well be the labels of several findings.
    images = [entry for entry in item if is_loaded_image(entry) or is_existing_path(entry)]
    if len(images) == 1:
        return images[0]
    raise InputError(
        "The items of X start with a number, which may be an index, and what follows may be the "
        "label. Have the dataset return the input as a tensor, alone or first."
    )


def is_loaded_image(entry: Any) -> bool:
    is_array = hasattr(entry, "__array__") and getattr(entry, "ndim", 2) >= 2
    return is_array or isinstance(entry, Image.Image)


def is_existing_path(entry: Any) -> bool:
    # Path.exists raises on text too long for a path.
    return isinstance(entry, str | os.PathLike) and os.path.exists(entry)  # noqa: PTH110


def _is_scalar(entry: Any) -> bool:
    return isinstance(entry, Number) or getattr(entry, "ndim", None) == 0


def as_items(X: Any) -> Items | None:
    """A map-style dataset's items, or None for any other X. Nothing here imports torch."""
    if isinstance(X, Items):
        return X
    bases = {base.__name__ for base in type(X).__mro__ if base.__module__.startswith("torch.")}
    if "DataLoader" in bases:
        raise InputError(
            "X is a DataLoader, whose rows may come in any order. Pass its dataset, as "
            "loader.dataset, with y and the attributes in the dataset's order."
        )
    if "IterableDataset" in bases or ("Dataset" in bases and not hasattr(X, "__len__")):
        raise InputError(
            "X is a dataset that cannot be indexed. Pass a map-style one, with __len__ and "
            "__getitem__, so that its rows line up with y."
        )
    indexed = hasattr(type(X), "__getitem__") and hasattr(type(X), "__len__")
    container = isinstance(X, Sequence | Mapping) or sparse.issparse(X)
    array_like = any(hasattr(type(X), name) for name in ("__array__", "shape", "to_pandas"))
    if "Dataset" not in bases and (not indexed or container or array_like):
        return None
    if not len(X):
        raise InputError("X has no rows.")
    return Items(X, range(len(X)))
