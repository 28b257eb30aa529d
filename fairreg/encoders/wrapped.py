"""Makes an encoder of a network that the user brings."""

import copy
import hashlib
import json
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor, nn

from fairreg.data.formats.dicom import CTLimits, find_ct_limits
from fairreg.encoders import depth
from fairreg.encoders.base import Encoder, checksum
from fairreg.errors import InputError
from fairreg.needs import Needs
from fairreg.nn.layers import Features
from fairreg.nn.runtime import seeded

UNSCALED: dict[str, Any] = {depth.RANGES: None, depth.CT_LIMITS: None, depth.LITERAL: False}


class ModuleEncoder(Encoder):
    """Wraps a network as a pretrained encoder: frozen, unless ``finetune=True``.

    Parameters
    ----------
    module : torch.nn.Module
        From a batch to features. It is copied, and never changed.
    transform : callable, optional
        From one row to a tensor, as a torchvision transform. It gets files as RGB PIL images,
        and arrays, table rows and a dataset's tensors as they are. Without it, 8-bit images become
        (channels, height, width) floats in [0, 1], and other arrays and tensors pass unchanged.
    augment : callable, optional
        The same for augmented views.

    Notes
    -----
    A dataset's item may also be a tuple of an index, an image and labels, and a list of
    ``(image, label)`` pairs gives its images. Infinite values are refused, as is NaN that the
    dataset, the transform or the network does not fill in.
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

    def choose(self, kind: str, needs: Needs) -> Encoder:
        if kind == "volumes":
            raise InputError(
                "X holds files of volumes. For a network of images, pass "
                "fairreg.VolumeEncoder(fairreg.ModuleEncoder(...)). For a 3-D network, pass arrays "
                "or a torch Dataset that reads them."
            )
        return self

    def prepare(self, X: Any) -> dict[str, Any]:
        self.shared.clear()  # The user may have trained the network since the last copy.
        state = UNSCALED if _go_unscaled(X) else depth.learn(X, find_ct_limits(X))
        first = apply_transform(self.preprocess, X[:1], state[depth.RANGES], state[depth.CT_LIMITS])
        with torch.no_grad():
            return {"dim": self.backbone()(first)[0].numel(), **state}

    def transform(self, rows: Any, augment: bool) -> Tensor:
        state = getattr(self, "state", UNSCALED)
        transform = (augment and self.augment) or self.preprocess
        reading = state[depth.RANGES], state[depth.CT_LIMITS], state[depth.LITERAL]
        return apply_transform(transform, rows, *reading)

    def export_transform(self) -> nn.Module | None:
        return _AsNetworkInput() if self.preprocess is None else None

    def check_inputs(self, rows: Any) -> None:
        if not _go_unscaled(rows):
            depth.check(rows, self.state, converts=False)

    def module(self) -> nn.Module:
        layers = copy.deepcopy(self.backbone()).requires_grad_(True)
        return Features(*layers.children(), dim=self.state["dim"])

    def backbone(self) -> nn.Module:
        """A copy of the network as it was at the fit, whatever becomes of the original."""
        if "backbone" not in self.shared:
            layers = nn.Sequential(copy.deepcopy(self.network).cpu(), nn.Flatten())
            self.shared.update(
                backbone=layers.eval().requires_grad_(False), weights=checksum(layers)
            )
        backbone: nn.Module = self.shared["backbone"]
        return backbone

    @property
    def fingerprint(self) -> str:
        return str(self.shared.get("weights") or checksum(self.network))

    def cache_key(self) -> str:
        # The pixel ranges are left to `identify`, so that splits share their features.
        return json.dumps([type(self).__qualname__, self.fingerprint, self.state["dim"]])

    def identify(self, row: Any) -> bytes:
        # What a transform makes of the image covers whatever its code reads from elsewhere.
        with seeded(0):
            views = [self.transform([row], False)]
            views += [self.transform([row], True)] if self.augment else []
        return hashlib.sha256(
            b"".join(view.detach().float().numpy().tobytes() for view in views)
        ).digest()

    # The constructor's arguments share their names with two methods, and are stored under others.
    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {"module": self.network, "transform": self.preprocess, "augment": self.augment}

    def set_params(self, **params: Any) -> Self:
        self.__dict__ = ModuleEncoder(**(self.get_params() | params)).__dict__
        return self

    def __sklearn_clone__(self) -> Self:
        twin = copy.copy(self)
        twin.__dict__.pop("_shared", None)
        return twin


class _AsNetworkInput(nn.Module):
    """What `apply_transform` makes of a batch of arrays, without a transform."""

    def forward(self, rows: Tensor) -> Tensor:
        if rows.dtype != torch.uint8:
            return rows
        images = rows[..., None] if rows.ndim == 3 else rows
        return (images.permute(0, 3, 1, 2) if images.shape[3] in (1, 3) else images) / 255


def apply_transform(
    transform: Callable[[Any], Tensor] | None,
    rows: Any,
    ranges: depth.Ranges | None = None,
    ct_limits: CTLimits = None,
    literal: bool = False,
) -> Tensor:
    """Run a user's transform on each row, and stack the results.

    Without `ranges`, each deep file is scaled by its own brightest pixel.
    """
    if isinstance(rows, pd.DataFrame):
        rows = rows.to_numpy(np.float32, copy=True)
        if transform is None:
            return torch.from_numpy(rows)

    def as_tensor(row: Any) -> Tensor:
        if transform is not None and isinstance(row, np.ndarray | Tensor):
            return torch.as_tensor(transform(row))
        if isinstance(row, Tensor):
            return row
        if isinstance(row, np.ndarray) and row.dtype != np.uint8:
            return torch.tensor(row, dtype=torch.float32)
        pixels, black, white = depth.read_pixels(row, ranges, ct_limits, literal)
        if transform is None:
            image = torch.from_numpy(pixels.astype(np.float32)).permute(2, 0, 1)
            return (image - black) / (white - black)
        if pixels.dtype != np.uint8:
            unit = (pixels.astype(np.float32) - black) / (white - black)
            pixels = (unit.clip(0, 1) * 255).round().astype(np.uint8)
        picture = Image.fromarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3)).copy())
        return torch.as_tensor(transform(picture))

    return torch.stack([as_tensor(row) for row in rows])


def _go_unscaled(rows: Any) -> bool:
    """Whether the rows are a table's, or tensors that a dataset has made ready."""
    return isinstance(rows, pd.DataFrame) or isinstance(rows[0], Tensor)
