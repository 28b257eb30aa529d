"""What the encoders that load published weights have in common."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from fairreg import ImageEncoder, checksum
from fairreg.encoders.image import IMAGENET
from fairreg.errors import WeightsError, unknown_name

ALTERNATIVES = (
    "Check the name and the connection, load a local copy (timm:FOLDER, hf:FOLDER, "
    "clip:ARCH/FILE), or choose another encoder: 'timm:resnet18.a1_in1k', "
    "'hf:facebook/dinov2-small', or 'cnn', which downloads nothing."
)


class PretrainedEncoder(ImageEncoder):
    """An image encoder whose network is loaded by name, once.

    Parameters
    ----------
    name : str
        The model, on the hub or on disk.
    size : int, optional
        The side that images are resized to; by default the model's own.
    augmentation : {"crop", "rotate"}
        Random resized crops with flips, or rotations.
    stretch : bool
        Squeeze the whole image into the square, instead of keeping its centre.
    normalization : {"own", "imagenet"}
        Whose pixel statistics to use.
    """

    def __init__(
        self,
        name: str,
        *,
        size: int | None = None,
        augmentation: str = "crop",
        stretch: bool = False,
        normalization: str = "own",
    ) -> None:
        self.name = name
        self.size = size
        self.augmentation = augmentation
        self.stretch = stretch
        self.normalization = normalization

    def load(self) -> nn.Module:
        """Load the network with its weights, or raise."""
        raise NotImplementedError

    def describe(self) -> dict[str, Any]:
        """The network's ``size``, ``mean`` and ``std``, and whatever `assemble` needs."""
        raise NotImplementedError

    def assemble(self) -> nn.Module:
        """Make the network from `state` alone, for weights that come from a saved model."""
        raise NotImplementedError

    @property
    def network(self) -> Any:
        """The loaded network, frozen."""
        if "network" not in self.shared:
            try:
                self._keep(self.load())
            except Exception as error:  # Each hub client fails in its own way.
                reason = str(error).strip().partition("\n")[0][:300]
                raise WeightsError(
                    f"Cannot load the weights of {self.name!r} ({reason}). {ALTERNATIVES}"
                ) from error
        return self.shared["network"]

    @property
    def fingerprint(self) -> str:
        if "fingerprint" not in self.shared:
            self.shared["fingerprint"] = checksum(self.network)
        return str(self.shared["fingerprint"])

    def preprocessing(self, X: Sequence[Any]) -> dict[str, Any]:
        if self.normalization not in ("own", "imagenet"):
            raise unknown_name("normalization", self.normalization, ["own", "imagenet"])
        described = self.describe()
        statistics = IMAGENET if self.normalization == "imagenet" else {}
        return {**described, "size": self.size or described["size"], **statistics}

    def export_weights(self) -> Mapping[str, Tensor]:
        weights: Mapping[str, Tensor] = self.network.state_dict()
        return weights

    def import_weights(self, weights: Mapping[str, Tensor] | None) -> None:
        self._keep(self.assemble())
        if weights is not None:
            self.network.load_state_dict(weights)

    def _keep(self, network: nn.Module) -> None:
        self.shared["network"] = network.eval().requires_grad_(False)
