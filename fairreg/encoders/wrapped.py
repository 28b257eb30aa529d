"""Makes an encoder of a network that the user brings."""

import copy
import hashlib
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor, nn

from fairreg.encoder import Encoder, checksum
from fairreg.inputs.images import read_image
from fairreg.layers import Features
from fairreg.training.runtime import seeded


class ModuleEncoder(Encoder):
    """Wraps a network as a pretrained encoder: frozen, unless ``finetune=True``.

    Parameters
    ----------
    module : torch.nn.Module
        From a batch to features. It is copied, and never changed.
    transform : callable, optional
        From one row to a tensor, as a torchvision transform. It gets files as RGB PIL images,
        and arrays and table rows as they are. Without it, 8-bit images become (channels, height,
        width) floats in [0, 1], and other arrays pass unchanged.
    augment : callable, optional
        The same for augmented views.
    """

    def __init__(
        self,
        module: nn.Module,
        transform: Callable[[Any], Tensor] | None = None,
        augment: Callable[[Any], Tensor] | None = None,
    ) -> None:
        self.network = module
        self.preprocess = transform
        self.augment = augment

    def prepare(self, X: Any) -> dict[str, Any]:
        fingerprint = self.fingerprint
        if self.shared.get("weights") != fingerprint:  # The user may have trained it since.
            self.shared.pop("backbone", None)
            self.shared["weights"] = fingerprint
        with torch.no_grad():
            probe = copy.deepcopy(self.network).cpu().eval()(self.transform(X[:1], False))
        return {"dim": probe[0].numel()}

    def transform(self, rows: Any, augment: bool) -> Tensor:
        return apply_transform((augment and self.augment) or self.preprocess, rows)

    def module(self) -> nn.Module:
        network = copy.deepcopy(self.network).cpu().requires_grad_(True)
        return Features(network, nn.Flatten(), dim=self.state["dim"])

    @property
    def fingerprint(self) -> str:
        return checksum(self.network)

    def identify(self, row: Any) -> bytes:
        # A transform's code cannot be hashed, but what it makes of the image can.
        with seeded(0):
            views = [self.transform([row], False)]
            views += [self.transform([row], True)] if self.augment else []
        return hashlib.sha256(b"".join(view.numpy().tobytes() for view in views)).digest()

    # The constructor's arguments share their names with two methods, and are stored under others.
    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {"module": self.network, "transform": self.preprocess, "augment": self.augment}

    def set_params(self, **params: Any) -> Self:
        self.__dict__ = ModuleEncoder(**(self.get_params() | params)).__dict__
        return self

    def __repr__(self) -> str:
        return f"ModuleEncoder({type(self.network).__name__})"


def apply_transform(transform: Callable[[Any], Tensor] | None, rows: Any) -> Tensor:
    """Run a user's transform on each row, and stack the results."""
    if isinstance(rows, pd.DataFrame):
        rows = rows.to_numpy(np.float32, copy=True)
        if transform is None:
            return torch.from_numpy(rows)
    if transform is None:
        return torch.stack([_plain_tensor(row) for row in rows])
    return torch.stack([torch.as_tensor(transform(_as_given(row))) for row in rows])


def _as_given(row: Any) -> Any:
    if isinstance(row, np.ndarray):
        return row
    pixels = read_image(row)
    if pixels.dtype != np.uint8:
        pixels = (pixels.clip(0, 1) * 255).round().astype(np.uint8)
    return Image.fromarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3)).copy())


def _plain_tensor(row: Any) -> Tensor:
    if isinstance(row, np.ndarray) and row.dtype != np.uint8:
        return torch.tensor(row, dtype=torch.float32)
    pixels = read_image(row)
    scale = 255 if pixels.dtype == np.uint8 else 1
    return torch.tensor(pixels, dtype=torch.float32).permute(2, 0, 1) / scale
