"""The Encoder interface."""

import copy
import hashlib
import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

import torch
from sklearn.base import BaseEstimator
from torch import Tensor, nn

from fairreg import registry
from fairreg.data.images import content_hash
from fairreg.encoders.depth import SPANS
from fairreg.errors import InputError, PluginError
from fairreg.needs import Needs
from fairreg.nn.finetuning import repeated_blocks
from fairreg.nn.layers import Features
from fairreg.nn.towers import LearnedTower, PromptTower, VisionLanguageTowers


class Encoder(BaseEstimator):
    """Turns inputs into feature vectors, and owns their preprocessing.

    A subclass stores its constructor's arguments, as any scikit-learn estimator does, and
    implements `prepare`, `transform` and `module`. A pretrained one also has a `fingerprint`.

    Attributes
    ----------
    takes : {"table", "images", "volumes", "any"}
        The inputs that it accepts. Tables arrive as DataFrames, and the others as sequences.
    state : dict
        What `prepare` returned. It is set for you, after a fit and after a load.
    """

    takes: ClassVar[str] = "any"
    state: dict[str, Any]

    def prepare(self, X: Any) -> dict[str, Any]:
        """Learn what is needed from the training inputs, and return it as JSON-ready data."""
        return {}

    def transform(self, rows: Any, augment: bool) -> Tensor:
        """Turn raw rows into one tensor. Augmentation draws from torch's generator."""
        raise NotImplementedError

    def export_transform(self) -> nn.Module | None:
        """A module that does what `transform` does to a raw batch, so that `export` can hold it.

        It gets a table as a float32 matrix, and other rows in the shape that training had. A
        `TableEncoder` or an `ImageEncoder` needs none, unless it changes its preprocessing.
        """
        return None

    def check_inputs(self, rows: Any) -> None:
        """Warn if new rows are unlike those that `prepare` saw, so that results would be off."""

    def module(self) -> nn.Module:
        """Make a fresh network from that tensor to features, with their width as ``dim``."""
        raise NotImplementedError

    def find_blocks(self, module: nn.Module) -> list[nn.Module]:
        """The blocks of a network that `module` made, for ``finetune="last:2"`` and ``blocks=``."""
        return repeated_blocks(module)

    @property
    def fingerprint(self) -> str | None:
        """A checksum of the pretrained weights, or None if the module starts from scratch."""
        return None

    def cache_key(self) -> str:
        """What the encoder itself says that its features depend on: its weights and its state."""
        state = _feature_state(self)
        return json.dumps([type(self).__qualname__, self.fingerprint, state], sort_keys=True)

    def identify(self, row: Any) -> bytes:
        """The image's part of the cache key."""
        return content_hash(row)

    def prompt_tower(
        self, class_names: Sequence[str], n_ctx: int, dim: int, phrase: str = ""
    ) -> PromptTower:
        """Make the tower that turns context vectors into one feature of width `dim` a class."""
        return LearnedTower(len(class_names), n_ctx, dim)

    def choose(self, kind: str, needs: Needs) -> "Encoder":
        """Return the encoder to use for these inputs, as ``auto`` hands over to another."""
        return self

    def accepts_kind(self, kind: str) -> bool:
        """An array may be an image or a volume, and an encoder may read its files itself."""
        return self.takes == "any" or (self.takes == "table") == (kind == "table")

    def as_vision_language(self) -> VisionLanguageTowers | None:
        """The encoder as one with a text tower, if it has one."""
        return None

    @property
    def images_per_row(self) -> int:
        """Batches that are only a matter of memory shrink by this factor."""
        return 1

    def cached_stage(self) -> "tuple[Encoder, Callable[[Tensor], Tensor]]":
        """The encoder whose features are cached, and what makes this one's of them."""
        return self, nn.Identity()

    @property
    def projected_width(self) -> int | None:
        """The width of its vectors, if a method should see their principal components instead.

        The vectors are frozen features, or a table's. `feature_reader` is put on the components.

        Notes
        -----
        There are 384 components of the standardised columns. With few rows there is one for every
        four, and with many one for every ten, up to 1,024. They are learnt from at most 16,384
        training rows, and saved with the model: 7 MB for the default backbone. Each is divided by
        the square root of its size, which is halfway to whitening, and a random rotation then
        gives all columns about one size. A column that they explain much worse than most, such as
        an age beside an embedding, is kept as it is. If the width would not fall by a third,
        nothing is projected.

        Labels that the features predict well are worth fitting closely, and noisy ones are not. So
        the usual learning rate is multiplied by (R² / 0.22)² where that is above 1, up to a rate
        of 0.001. R² is that of a ridge regression on the components, with each patient left out
        in turn.

        FCRO and JTT, which need errors on the training rows, drop inputs a second time, at 0.6 of
        the rate; a plugin asks for that with ``task.encoder(cautious=True)``. A method with
        ``takes_components = False`` gets all the columns, as does the plain probe of a
        `RepairClassifier`.
        """
        return None

    def feature_reader(self, width: int) -> Features:
        """Make the fresh layers, if any, that a model puts on frozen features of this width."""
        return Features(dim=width)

    def backbone(self) -> nn.Module:
        """The frozen network that makes features. It is made once, and clones share it."""
        state = _feature_state(self)  # A clone prepared on other rows may build another network.
        if "backbone" not in self.shared or self.shared.get("backbone_state") != state:
            network = self.module().eval().requires_grad_(False)
            self.shared.update(backbone=network, backbone_state=state)
        backbone: nn.Module = self.shared["backbone"]
        return backbone

    def export_weights(self) -> Mapping[str, Tensor]:
        """The pretrained weights, for a saved model that embeds them."""
        return self.backbone().state_dict()

    def import_weights(self, weights: Mapping[str, Tensor] | None) -> None:
        """Take the weights of a saved model. None says that all will be overwritten anyway."""
        if weights is not None:
            self.backbone().load_state_dict(weights)

    @property
    def shared(self) -> dict[str, Any]:
        """What is slow to load, kept in common with clones."""
        shared: dict[str, Any] = self.__dict__.setdefault("_shared", {})
        return shared

    def set_params(self, **params: Any) -> Self:
        self.__dict__.pop("_shared", None)
        super().set_params(**params)
        return self

    def __sklearn_clone__(self) -> Self:
        twin = copy.copy(self)
        twin.__dict__["_shared"] = self.shared
        return twin


def _feature_state(encoder: Encoder) -> dict[str, Any]:
    """The state without what serves only warnings, and differs from split to split."""
    return {key: value for key, value in getattr(encoder, "state", {}).items() if key != SPANS}


def describe_encoder(encoder: Encoder) -> str:
    """The encoder for a message: as its repr, but with networks and functions by name alone."""
    defaults = inspect.signature(type(encoder)).parameters
    arguments = []
    for name, value in encoder.get_params(deep=False).items():
        shown = getattr(value, "__name__", type(value).__name__) if callable(value) else repr(value)
        shown = describe_encoder(value) if isinstance(value, Encoder) else shown
        if name not in defaults or shown != repr(defaults[name].default):
            arguments.append(f"{name}={shown}")
    return f"{type(encoder).__name__}({', '.join(arguments)})"


def output_width(encoder: Encoder, module: nn.Module) -> int:
    """The width of the features that an encoder's `module` promises."""
    dim = getattr(module, "dim", getattr(encoder, "dim", None))
    if not isinstance(dim, int):
        raise PluginError(
            f"{type(encoder).__name__}.module() must set its output width as module.dim."
        )
    return dim


def make_encoder(encoder: str | Encoder) -> Encoder:
    """Turn a name such as ``"timm:NAME"`` into an encoder; an instance is returned as it is."""
    if isinstance(encoder, str):
        name, colon, argument = encoder.partition(":")
        factory = registry.resolve("encoder", name)
        try:
            encoder = factory(argument) if colon else factory()
        except TypeError as error:
            raise InputError(f"Cannot make the encoder {encoder!r}: {error}") from error
    if not isinstance(encoder, Encoder):
        raise InputError(
            f"encoder must be a name or an Encoder, not a {type(encoder).__name__}. Wrap a "
            "network of your own in fairreg.ModuleEncoder(module, transform)."
        )
    return encoder


def resolve_encoder(encoder: str | Encoder, kind: str, needs: Needs) -> Encoder:
    """Return an encoder of one's own, that suits this kind of input."""
    chosen = make_encoder(encoder).choose(kind, needs)
    if not chosen.accepts_kind(kind):
        raise InputError(
            f"The encoder {describe_encoder(chosen)} takes {chosen.takes}, but X is read as "
            f"{kind}. Use encoder='auto', or see `fairreg list`."
        )
    return chosen.__sklearn_clone__()


def checksum(module: nn.Module) -> str:
    """A digest of a network's weights, for use as a `fingerprint`."""
    digest = hashlib.sha256()
    for _, tensor in sorted(module.state_dict().items()):
        digest.update(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
