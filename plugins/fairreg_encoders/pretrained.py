"""What the encoders that load published weights have in common."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from fairreg import (
    IMAGENET,
    Encoder,
    ImageEncoder,
    InputError,
    Needs,
    WeightsError,
    checksum,
    describe_encoder,
    to_square,
    unknown_name,
)
from fairreg.nn import Features
from fairreg_encoders.blocks import AUTO, LAST, BlockFeatures, check_blocks, choose_taps
from fairreg_encoders.preprocessing import resize

ALTERNATIVES = (
    "Check the name and the connection, load a local copy (timm:FOLDER, hf:FOLDER, "
    "clip:ARCH/FILE), or choose another encoder: 'timm:resnet18.a1_in1k', "
    "'hf:facebook/dinov2-small', or 'cnn', which downloads nothing."
)
# Two runs of one network may differ by this share of the largest feature, through rounding.
REPEAT_TOLERANCE = 1e-5
WIDEST_UNPROJECTED = 512
BLACK = (0.0, 0.0, 0.0)

Value = TypeVar("Value")


@dataclass(eq=False, repr=False)
class PretrainedEncoder(ImageEncoder):
    """An image encoder whose network is loaded by name, once.

    Parameters
    ----------
    name : str
        The model, on the hub or on disk.
    blocks : "auto", "last" or list of int
        Which blocks give the features. ``"auto"`` is about six, spread over a frozen network, and
        ``"last"`` for one that is fine-tuned. ``"last"`` is the network's own output alone. A list
        numbers them from 1, and later blocks do not run.
    size : int, optional
        The side that images are resized to; by default the model's own.
    stretch : bool, optional
        By default the whole image is padded to a square, or squeezed if the model's own library
        does so. True always squeezes it. False is the centre crop that most models were published
        with, which cuts off the ends of an oblong image.
    augmentation : {"shrink", "crop", "rotate"}, optional
        The default is ``"shrink"``, which keeps the whole image, or with ``stretch=False``
        ``"crop"``.
    normalization : {"own", "imagenet"}
        Whose pixel statistics to use.

    Notes
    -----
    A block is one of the network's repeated units, as for ``finetune="last:2"``. ``"auto"`` takes
    them at even steps back from the end of each stage: every second block of DINOv2-small (4,608
    numbers), or the four stages of ResNet-18 (960). A convolutional block gives its mean over
    positions. A transformer's gives its class token and the mean of its patch tokens, after a
    layer norm. The network's own output comes first, and stands for the last block's class token
    or mean. For a Hugging Face model that is its pooled output, or else its class token, or else
    the mean over positions. ViT-MAE sees all its patches.

    The ``"shrink"`` augmentation shrinks each side of the whole image by up to a fifth, and moves
    and flips it at random. ``"crop"`` takes at least half the area, flipped at random.
    ``"rotate"`` turns it by up to half a turn, which cuts off corners.

    The pixel statistics and the resizing filter follow the model's own library. A Hugging Face
    processor is run on probe images, to learn its size, scaling and channel order. If `size` is no
    multiple of the patch size, the image is fitted into the whole patches. A network with one
    input channel gets grey images. One that was trained on oblong images gets squares, with a
    warning.

    These are refused, and need a `ModuleEncoder`: a network whose features are unpooled or random
    in eval mode, and a processor that makes tiles, patches or video, or whose colours are not
    linear in the pixels.
    """

    name: str
    _: KW_ONLY
    blocks: str | Sequence[int] = AUTO
    size: int | None = None
    augmentation: str | None = None
    stretch: bool | None = None
    normalization: str = "own"

    def load(self) -> nn.Module:
        """Load the network with its weights, or raise."""
        raise NotImplementedError

    def describe(self) -> dict[str, Any]:
        """The network's ``size``, ``mean`` and ``std``, and whatever `assemble` needs.

        It may add ``interpolation``, the name of a Pillow filter, by default bicubic; ``stretch``;
        and ``fill``, the RGB colour in 0..1 that pads the whole image to a square.
        """
        raise NotImplementedError

    def mismatch(self) -> str | None:
        """The cause and the fix, if the weights were trained for another architecture."""
        return None

    def assemble(self) -> nn.Module:
        """Make the network from `state` alone, for weights that come from a saved model."""
        raise NotImplementedError

    @property
    def network(self) -> Any:
        """The loaded network, frozen."""
        if "network" not in self.shared:
            # A saved model has a state, and goes on with the network that it was fitted on.
            is_new = not hasattr(self, "state")
            if is_new:
                self._refuse_mismatch()
            try:
                network = self.load()
            except Exception as error:  # Each hub client fails in its own way.
                raise self._cannot_load(first_line(error)) from error
            if is_new:
                self._refuse_mismatch()
            self._keep(network)
        return self.shared["network"]

    @property
    def fingerprint(self) -> str:
        return self._once("fingerprint", lambda: checksum(self.network))

    def choose(self, kind: str, needs: Needs) -> Encoder:
        chosen, blocks = self.__sklearn_clone__(), check_blocks(self.blocks)
        # A network that trains brings what it needs to its own output.
        chosen.blocks = LAST if blocks == AUTO and needs.pixels else blocks
        return super(PretrainedEncoder, chosen).choose(kind, needs)

    def preprocessing(self, X: Sequence[Any]) -> dict[str, Any]:
        if self.normalization not in ("own", "imagenet"):
            raise unknown_name("normalization", self.normalization, ["own", "imagenet"])
        described = self._once("described", self.describe)
        self._refuse_mismatch()
        statistics = IMAGENET if self.normalization == "imagenet" else {}
        return {**described, "size": self.size or described["size"], **statistics}

    def prepare(self, X: Sequence[Any]) -> dict[str, Any]:
        if self.shared.get("untrained"):
            self.set_params()  # Forget the empty network that a fine-tuned model was read into.
        state = {"interpolation": "bicubic", "fill": None, "layers": {}, **super().prepare(X)}
        if self.stretch is None:
            state["stretch"] = self.preprocessing(X).get("stretch") or None
        else:
            state["fill"] = None
        cropped = state["stretch"] is False
        state["margin"] = 0 if cropped else state["size"] % _patch_size(self.network)
        blocks = check_blocks(self.blocks)
        probed = f"probe {state['size']} {state['layers']} {blocks}"
        return state | self._once(probed, lambda: self._probe(state, blocks))

    def with_blocks(self, own: Features) -> Features:
        """What `module` returns, given the layers that make the network's own output."""
        if not (taps := self.state["taps"] if hasattr(self, "state") else []):
            return own
        return Features(BlockFeatures(own, self.find_blocks(own), taps), dim=self.state["dim"])

    @property
    def projected_width(self) -> int | None:
        wide = self.state["taps"] and self.state["dim"] > WIDEST_UNPROJECTED
        return self.state["dim"] if wide else None

    def export_weights(self) -> Mapping[str, Tensor]:
        weights: Mapping[str, Tensor] = self.network.state_dict()
        return weights

    def import_weights(self, weights: Mapping[str, Tensor] | None) -> None:
        self._keep(self.assemble())
        if weights is None:
            self.shared["untrained"] = True
        else:
            self.network.load_state_dict(weights)
            # The library's config is not at hand, so a new fit preprocesses as the saved one.
            self.shared["described"] = self.state

    def _layer_settings(self) -> dict[str, Any]:
        """The part of `state` that sets the fixed layers around the network in `module`."""
        return dict(self.state["layers"]) if hasattr(self, "state") else {}

    def resizing(self) -> tuple[str, Sequence[float] | None]:
        return self.state["interpolation"], self.state["fill"]

    def unit_square(self, row: Any, augment: bool) -> Tensor:
        state = self.state
        interpolation, fill = state["interpolation"], state["fill"]
        cropped_at_random = augment and state["augmentation"] == "crop"
        if cropped_at_random or (interpolation == "bicubic" and fill is None):
            return super().unit_square(row, augment)
        fill = fill or (BLACK if state["stretch"] is None else None)
        image = resize(*self.read_pixels(row), self._side, interpolation, state["stretch"], fill)
        if not augment:
            return image
        square = image.permute(1, 2, 0).numpy()
        return to_square(square, self._side, stretch=True, augmentation=state["augmentation"])

    def _probe(self, state: dict[str, Any], blocks: str | list[int]) -> dict[str, Any]:
        """The taps and the widths, once the network gives one repeatable vector an image."""
        twin = copy.copy(self)
        twin.state = state | {"dim": 0, "output_dim": 0, "taps": []}
        module, size = twin.module().cpu().eval(), state["size"]
        image = torch.arange(3.0 * size * size).sin().view(1, 3, size, size)
        try:
            with torch.no_grad():
                first, second = module(image), module(image)
        except Exception as error:  # Each family fails in its own way.
            problem = f"fails on an image of {size} by {size} pixels ({first_line(error)})"
            raise self._unusable(problem, own_size=self.size is None) from error
        if first.ndim != 2:
            raise self._unusable(f"gives features of shape {tuple(first.shape[1:])}, unpooled")
        if (first - second).abs().max() > REPEAT_TOLERANCE * first.abs().max():
            raise self._unusable("gives random features, even in eval mode")
        widths = {"dim": int(first.shape[1]), "output_dim": int(first.shape[1])}
        if blocks == LAST:
            return widths | {"taps": []}
        taps = choose_taps(module, self.find_blocks(module), blocks, image.expand(2, -1, -1, -1))
        twin.state |= {"taps": taps}
        module = twin.module().cpu().eval()
        if not any(isinstance(layer, BlockFeatures) for layer in module.modules()):
            if blocks == AUTO:
                return widths | {"taps": []}
            raise InputError(
                f"{type(self).__name__}.module() reads no blocks. Leave out blocks={blocks}, or "
                "return self.with_blocks(network) there."
            )
        with torch.no_grad():
            return widths | {"taps": taps, "dim": int(module(image).shape[1])}

    def _once(self, key: str, make: Callable[[], Value]) -> Value:
        """What is slow to make, kept for this encoder and its clones."""
        if key not in self.shared:
            self.shared[key] = make()
        made: Value = self.shared[key]
        return made

    def _unusable(self, problem: str, own_size: bool = True) -> InputError:
        fix = "Choose another model" if own_size else f"Leave out size={self.size}"
        return InputError(
            f"The network of {describe_encoder(self)} {problem}. {fix}, or adapt the network "
            "and wrap it in fairreg.ModuleEncoder(module, transform)."
        )

    def _note_keys(self, missing: Sequence[str], unused: Sequence[str]) -> None:
        """Record the network's tensors that `load` left at random, and those that it dropped."""
        problems = [
            f"the checkpoint {verb} {len(keys)} tensors {whose}, such as {min(keys)}"
            for keys, verb, whose in [
                (missing, "lacks", "of the network"),
                (unused, "has", "that the network has no place for"),
            ]
            if keys
        ]
        fix = (
            "save them under the network's own names and with its config, or build the network "
            "yourself and wrap it in fairreg.ModuleEncoder"
        )
        self.shared["partly_loaded"] = problems and "; ".join([*problems, fix])

    def _refuse_mismatch(self) -> None:
        if reason := self.shared.get("partly_loaded") or self.mismatch():
            raise self._cannot_load(reason)

    def _cannot_load(self, reason: str) -> WeightsError:
        return WeightsError(f"Cannot load the weights of {self.name!r} ({reason}). {ALTERNATIVES}")

    def _keep(self, network: nn.Module) -> None:
        self.shared["network"] = network.eval().requires_grad_(False)


def _patch_size(network: nn.Module) -> int:
    """A network that cuts images into patches never sees the rows and columns left over."""
    stem = next((layer for layer in network.modules() if isinstance(layer, nn.Conv2d)), None)
    return max(stem.stride) if stem is not None and stem.kernel_size == stem.stride else 1


def first_line(error: Exception) -> str:
    """The start of a library's error, to quote in one of ours."""
    first, *rest = [line.strip() for line in str(error).strip().split("\n")]
    return " ".join([first, *rest[:1]] if first.endswith(":") else [first])[:300]
