"""Small building blocks for encoders and methods."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Features(nn.Sequential):
    """Layers in a row, with the width of their output as ``dim``."""

    def __init__(self, *layers: nn.Module, dim: int) -> None:
        super().__init__(*layers)
        self.dim = dim


def mlp(width: int, dropout: float, hidden: Sequence[int] = (256, 128)) -> Features:
    """The network for tables and for frozen features. `dropout` applies to its inputs."""
    layers: list[nn.Module] = [InputDropout(dropout)]
    for size in hidden:
        layers += [nn.Linear(width, size), nn.ReLU()]
        width = size
    return Features(*layers, dim=width)


def default_dropout(width: int, n_rows: int) -> float:
    """More for wide inputs and few rows, and little where each column is needed.

    A network that memorises its rows shows no gap on them, which leaves a penalty nothing to do.
    """
    return min(0.5, 4 * width / n_rows, width / 200)


class InputDropout(nn.Dropout):
    """Dropout from uniform numbers, which a CPU draws faster than Bernoulli ones."""

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and self.p):
            return input
        return input * torch.rand_like(input).ge_(self.p).div_(1 - self.p)


class Standardise(nn.Module):
    """Subtracts a fixed mean and divides by a fixed scale."""

    mean: Tensor
    scale: Tensor

    def __init__(self, mean: Sequence[float], scale: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean), persistent=False)
        self.register_buffer("scale", torch.tensor(scale), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.scale


class Columns(nn.Module):
    """Keeps the features from `start` to before `stop`."""

    def __init__(self, start: int, stop: int) -> None:
        super().__init__()
        self.start, self.stop = start, stop

    def forward(self, x: Tensor) -> Tensor:
        return x[:, self.start : self.stop]


class Head(nn.Linear):
    """A linear head on top of fixed `prior` logits, which weight decay cannot pull towards 0."""

    prior: Tensor

    def __init__(self, dim: int, n_classes: int, prior: Sequence[float] | None = None) -> None:
        super().__init__(dim, n_classes)
        self.register_buffer("prior", fixed_logits(prior, n_classes), persistent=False)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias + self.prior)


def fixed_logits(prior: Sequence[float] | None, n_classes: int) -> Tensor:
    return torch.zeros(n_classes) if prior is None else torch.tensor(prior)


class Classifier(nn.Module):
    """An encoder and a linear head: the default deployed module. `prior` is `Task.prior`."""

    def __init__(
        self, encoder: Features, n_classes: int, prior: Sequence[float] | None = None
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = Head(encoder.dim, n_classes, prior)

    def embed(self, x: Tensor) -> Tensor:
        """The representation that the head reads."""
        features: Tensor = self.encoder(x)
        return features

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.head(self.embed(x))
        return logits


class Frozen(nn.Module):
    """Holds a shared pretrained network that follows its owner between devices.

    Gradients pass through it, but it is never trained, copied or put into a ``state_dict``.
    """

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self._held = (network,)  # In a tuple, torch does not register it.

    @property
    def network(self) -> Any:
        return self._held[0]

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self.network._apply(fn)
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


class _Normalise(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return F.normalize(x, dim=-1)


def unit_length(encoder: Features) -> Features:
    """The same layers, with their output scaled to length 1."""
    return Features(*encoder, _Normalise(), dim=encoder.dim)


class UnitClassifier(Classifier):
    """A classifier on a unit-length representation, whose head would learn slowly without a scale.

    `offset` is added to the logits. It starts as `prior`, and a method that trains under other
    class shares can set it.
    """

    offset: Tensor

    def __init__(
        self, encoder: Features, n_classes: int, scale: float, prior: Sequence[float] | None = None
    ) -> None:
        super().__init__(unit_length(encoder), n_classes)
        self.scale = scale
        self.register_buffer("offset", fixed_logits(prior, n_classes))

    def classify(self, z: Tensor) -> Tensor:
        """The logits of a representation."""
        logits: Tensor = self.scale * self.head(z) + self.offset
        return logits

    def forward(self, x: Tensor) -> Tensor:
        return self.classify(self.embed(x))


class AttributeHeads(nn.ModuleList):
    """One linear head for each attribute."""

    def __init__(self, dim: int, n_values: Sequence[int]) -> None:
        super().__init__(nn.Linear(dim, size) for size in n_values)

    def forward(self, z: Tensor) -> list[Tensor]:
        return [head(z) for head in self]


def one_hot_attributes(s: Tensor, n_values: Sequence[int]) -> Tensor:
    """All attributes side by side, one column for each value; unknown is all zeros."""
    blocks = [F.one_hot(s[:, j] + 1, size + 1)[:, 1:] for j, size in enumerate(n_values)]
    return torch.cat([s[:, :0], *blocks], dim=1).float()
