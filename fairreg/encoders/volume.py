"""Makes an encoder of volumes from one of images."""

import copy
import functools
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from numbers import Integral
from typing import Any, ClassVar, Self

import msgspec
import torch
from torch import Tensor, nn

from fairreg.data.volumes import DEFAULT_SLICES, check_header, volume_hash
from fairreg.encoders.base import Encoder, output_width, resolve_encoder
from fairreg.encoders.slices import Viewing, window_limits
from fairreg.errors import InputError, unknown_name
from fairreg.needs import Needs
from fairreg.nn.layers import Features
from fairreg.nn.pooling import PooledVision, SlicePooling, Slicewise
from fairreg.nn.runtime import seeded
from fairreg.nn.towers import PromptTower

POOLINGS = ("mean", "max", "attention")
MAX_SLICES = 1024
VIEWING = "viewing"  # The key of the state that is not the image encoder's.


@dataclass(eq=False, repr=False)
class VolumeEncoder(Encoder):
    """Encodes evenly spaced slices of each volume with an image encoder, and pools them.

    A volume is a NIfTI file, a multi-frame DICOM file, a folder of one DICOM series, or an array
    shaped (slices, height, width).

    Parameters
    ----------
    encoder : str or Encoder
        Any encoder of images.
    slices : int
        How many slices to take. What lies between them is not seen.
    pooling : {"mean", "max", "attention"}
        Attention is trained with the model, on a frozen encoder too.
    window : str or (float, float), optional
        For CT: ``"lung"``, ``"soft-tissue"``, ``"brain"``, ``"bone"``, or a centre and a width in
        Hounsfield units. Without it, CT runs from -1000 to 1000, and any other volume of more than
        8 bits is scaled by its own range, as all are with ``"own"``.

    Notes
    -----
    A fit reads up to eight training volumes, and settles the plane and the scale, which a saved
    model keeps. Only the slices that are taken are held in memory. Each is padded to a square in
    its true proportions, and all of a volume's slices get the same augmentation.

    Slices are evenly spaced among the stored ones, whatever their thickness. Without positions, a
    series follows its InstanceNumber, and a clip its frames. Images are thick if they lie at least
    twice as far apart as their pixels. An oblique volume is cut along a stored axis, without
    resampling. Convert NRRD, MHA and other formats to NIfTI first.

    The named windows have a centre and a width of (-600, 1500), (40, 400), (40, 80) and
    (400, 1800). A window clips. Without one, values may rise to twice white, so that dense bone
    and bright lesions stay distinct. CT is known by its DICOM header, or by its air. If the
    training volumes hold NaN, it marks what lies outside a mask, and is black; otherwise NaN is
    refused.

    Mixed passes are known by their positions and by DICOM's standard tags. No vendor's private
    tag is read.

    With attention, methods that train no network see all the slices' features side by side. A
    `ModuleEncoder` must be wrapped by hand, and there is no Grad-CAM for volumes.
    """

    takes: ClassVar[str] = "volumes"

    encoder: str | Encoder = "auto"
    slices: int = DEFAULT_SLICES
    pooling: str = "mean"
    window: str | Sequence[float] | None = None

    @functools.cached_property
    def of_slices(self) -> Encoder:
        """The image encoder, as a copy that holds this one's state."""
        return resolve_encoder(self.encoder, "images", Needs())

    @property
    def state(self) -> dict[str, Any]:
        return {**self.of_slices.state, VIEWING: asdict(self.viewing)}

    @state.setter
    def state(self, state: dict[str, Any]) -> None:
        self.viewing = msgspec.convert(state[VIEWING], Viewing)
        self.of_slices.state = {key: value for key, value in state.items() if key != VIEWING}

    def choose(self, kind: str, needs: Needs) -> Encoder:
        if not isinstance(self.slices, Integral) or not 1 <= self.slices <= MAX_SLICES:
            raise InputError(
                f"slices must be a whole number from 1 to {MAX_SLICES:,}, not {self.slices!r}."
            )
        if self.pooling not in POOLINGS:
            raise unknown_name("pooling", self.pooling, POOLINGS)
        window_limits(self.window)
        chosen = copy.copy(self).set_params(encoder=resolve_encoder(self.encoder, "images", needs))
        if chosen.of_slices.takes == "volumes":
            raise InputError("VolumeEncoder takes an encoder of images, not another of volumes.")
        return chosen

    def cutting(self) -> dict[str, Any]:
        """The arguments besides the encoder, as plain data."""
        window = self.window
        plain = window if window is None or isinstance(window, str) else list(map(float, window))
        return {"slices": int(self.slices), "pooling": self.pooling, "window": plain}

    def prepare(self, X: Sequence[Any]) -> dict[str, Any]:
        for row in X if isinstance(X, list) else ():
            check_header(row)
        viewing = Viewing.learn(X, self.slices, self.window)
        viewing.check(X)
        first = viewing.show(X[0], self.slices, self.window)
        return {**self.of_slices.prepare(first), VIEWING: asdict(viewing)}

    def check_inputs(self, rows: Sequence[Any]) -> None:
        self.viewing.check(rows)

    def transform(self, rows: Sequence[Any], augment: bool) -> Tensor:
        return torch.stack([self._transform(row, augment) for row in rows])

    def module(self) -> nn.Module:
        network = self.of_slices.module()
        dim = output_width(self.of_slices, network)
        slicewise = Slicewise(network, recompute=self.fingerprint is not None)
        with seeded(0):  # A pretrained encoder's module always starts from the same weights.
            pooling = SlicePooling(self.pooling, self.slices, dim)
        return Features(slicewise, pooling, dim=dim)

    def find_blocks(self, module: Any) -> list[nn.Module]:
        return self.of_slices.find_blocks(module[0].network)

    def backbone(self) -> nn.Module:
        """With attention, which is trained, it ends in all the slices' features."""
        slicewise = Slicewise(self.of_slices.backbone(), recompute=True)
        return nn.Sequential(slicewise, self._fixed_pooling()).eval()

    def cached_stage(self) -> tuple[Encoder, Callable[[Tensor], Tensor]]:
        unpooled = copy.copy(self)
        unpooled.pooling = "attention"
        return unpooled, self._fixed_pooling()

    @property
    def projected_width(self) -> int | None:
        return self.of_slices.projected_width

    def feature_reader(self, width: int) -> Features:
        if self.pooling != "attention":
            return Features(dim=width)
        dim = width // self.slices
        return Features(SlicePooling(self.pooling, self.slices, dim), dim=dim)

    @property
    def images_per_row(self) -> int:
        return self.slices

    @property
    def fingerprint(self) -> str | None:
        return self.of_slices.fingerprint

    def cache_key(self) -> str:
        own = [type(self).__qualname__, asdict(self.viewing)]
        return json.dumps([*own, self.of_slices.cache_key()])

    def identify(self, row: Any) -> bytes:
        check_header(row)  # One that is too large is refused before all its bytes are read.
        return volume_hash(row)

    def prompt_tower(
        self, class_names: Sequence[str], n_ctx: int, dim: int, phrase: str = ""
    ) -> PromptTower:
        return self.of_slices.prompt_tower(class_names, n_ctx, dim, phrase)

    def as_vision_language(self) -> Any:
        if (clip := self.of_slices.as_vision_language()) is None:
            return None
        pooled: Any = copy.copy(clip)
        pooled.__dict__["_shared"] = self.shared
        pooled.prompted_vision = lambda: PooledVision(
            clip.prompted_vision(), self.pooling, self.slices
        )
        return pooled

    def export_weights(self) -> Mapping[str, Tensor]:
        return self.of_slices.export_weights()

    def import_weights(self, weights: Mapping[str, Tensor] | None) -> None:
        self.of_slices.import_weights(weights)

    @property
    def shared(self) -> dict[str, Any]:
        return self.of_slices.shared

    def set_params(self, **params: Any) -> Self:
        self.__dict__.pop("of_slices", None)
        return super().set_params(**params)

    def __sklearn_clone__(self) -> Self:
        twin = copy.copy(self)
        if isinstance(self.encoder, Encoder):
            twin.encoder = self.encoder.__sklearn_clone__()
        if "of_slices" in vars(self):
            twin.of_slices = self.of_slices.__sklearn_clone__()
        return twin

    def _transform(self, volume: Any, augment: bool) -> Tensor:
        slices = self.viewing.show(volume, self.slices, self.window)
        if not augment:
            return self.of_slices.transform(slices, False)
        seed, views = int(torch.randint(2**62, ())), []
        for image in slices:
            with seeded(seed):  # All slices get one crop, so that the anatomy stays aligned.
                views.append(self.of_slices.transform([image], True))
        return torch.cat(views)

    def _fixed_pooling(self) -> nn.Module:
        trained = self.pooling == "attention"
        return nn.Identity() if trained else SlicePooling(self.pooling, self.slices, 0)
