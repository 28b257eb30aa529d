"""Features from a network's earlier blocks, which a forward pass computes anyway."""

import contextlib
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from numbers import Integral
from typing import Any, TypedDict

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fairreg import InputError

AUTO = "auto"
LAST = "last"
# `AUTO` reads about this many blocks. Neighbours say nearly the same, so more gain nothing.
N_READ = 6


class Tap(TypedDict):
    """Where and how one block is read. It is part of a saved model."""

    block: int  # Its number, from 1, in the order in which the blocks run.
    position: int  # Its place in `Encoder.find_blocks`.
    of_parent: bool  # A dense layer returns only what it adds; its stage returns the whole.
    channels_last: bool
    n_prefix: int  # The class and register tokens, which precede the patches.
    is_last: bool


def check_blocks(blocks: Any) -> str | list[int]:
    """The argument as `AUTO`, `LAST`, or sorted numbers."""
    if isinstance(blocks, str) and blocks in (AUTO, LAST):
        return blocks
    numbers = list(blocks) if isinstance(blocks, list | tuple | range | np.ndarray) else []
    if not numbers or not all(isinstance(n, Integral) and not isinstance(n, bool) for n in numbers):
        raise InputError(
            f"blocks must be 'auto', 'last', or a list of block numbers such as [2, 4, 6], not "
            f"{blocks!r}."
        )
    return sorted(set(map(int, numbers)))


def choose_taps(
    network: nn.Module, found: Sequence[nn.Module], wanted: str | list[int], images: Tensor
) -> list[Tap]:
    """Run the network once, and settle how to read the `wanted` ones of its `found` blocks."""
    shapes = _output_shapes(network, images)
    blocks = [layer for layer in shapes if layer in found]
    readable = {
        number: shapes[block]
        for number, block in enumerate(blocks, 1)
        # Any other shape has folded the batch into windows, or has no positions to average.
        if len(shapes[block]) in (3, 4) and shapes[block][0] == len(images)
    }
    # The image is square, so the two sides of a map are equal, and the channels are the odd one.
    any_last = any(len(shape) == 4 and shape[2] != shape[3] for shape in readable.values())

    def channels_last(shape: torch.Size) -> bool:
        return len(shape) == 3 or (shape[1] == shape[2] and (any_last or shape[2] != shape[3]))

    if isinstance(wanted, str):
        sides = {n: shape[1 if len(shape) == 3 else 2] for n, shape in readable.items()}
        numbers = _spread(sides, len(blocks))
    else:
        numbers = _available(wanted, list(readable), len(blocks))
    taps = []
    for number in numbers:
        block, shape = blocks[number - 1], readable.get(number)
        parent = _parent(network, block)
        whole, closes = shapes.get(parent, torch.Size()), block is [*parent.children()][-1]
        is_map = shape is not None and len(shape) == 4
        wider = shape is not None and whole[2:] == shape[2:] and whole.numel() > shape.numel()
        n_tokens = shape[1] if shape is not None and not is_map else 0
        tap = Tap(
            block=number,
            position=list(found).index(block),
            of_parent=closes and is_map and wider,
            channels_last=shape is not None and channels_last(shape),
            n_prefix=n_tokens - math.isqrt(n_tokens) ** 2,
            is_last=number == len(blocks),
        )
        taps.append(tap)
    return taps


def stops_early(taps: Sequence[Tap]) -> bool:
    """Whether the network's later blocks, and so its own output, are left out."""
    return bool(taps) and not taps[-1]["is_last"]


def _spread(sides: dict[int, int], n_blocks: int) -> list[int]:
    """Blocks at even steps back from the end of each stage, which is a run of one resolution."""
    step = math.ceil(n_blocks / N_READ)
    stages = [list(stage) for _, stage in groupby(sides, sides.get)]
    chosen = {number for stage in stages for number in stage[::-step]}
    return sorted(chosen | {n_blocks}) if chosen else []


def _available(wanted: list[int], readable: list[int], n_blocks: int) -> list[int]:
    if outside := [number for number in wanted if not 1 <= number <= n_blocks]:
        raise InputError(
            f"blocks={wanted} names block {outside[0]}, and this network's blocks are numbered "
            f"from 1 to {n_blocks}."
        )
    if folded := [number for number in wanted if number not in [*readable, n_blocks]]:
        raise InputError(
            f"The output of block {folded[0]} is not one map or sequence for each image. Choose "
            f"blocks from {sorted({*readable, n_blocks})}."
        )
    return wanted


class BlockFeatures(nn.Module):
    """The network's own output, if its last block is read, and then each tapped block's means."""

    def __init__(self, network: nn.Module, found: Sequence[nn.Module], taps: Sequence[Tap]) -> None:
        super().__init__()
        self.network, self.taps = network, list(taps)
        blocks = [found[tap["position"]] for tap in taps]
        # In a list, torch does not register them a second time.
        self._layers = [
            _parent(network, block) if tap["of_parent"] else block
            for block, tap in zip(blocks, taps, strict=True)
        ]

    def forward(self, images: Tensor) -> Tensor:
        parts: dict[int, list[Tensor]] = {}
        # torch's exporter cannot follow an exception, and drops the unread blocks by itself.
        leaves = stops_early(self.taps) and not torch.compiler.is_exporting()

        def read(position: int, output: Tensor) -> None:
            parts[position] = _pool(output, self.taps[position])
            if len(parts) == len(self.taps) and leaves:
                raise _AllReadError

        own = []
        with contextlib.suppress(_AllReadError), _watching(self._layers, read):
            output = self.network(images).float()
            own = [] if stops_early(self.taps) else [output]
        return torch.cat(
            [*own, *(part for _, pooled in sorted(parts.items()) for part in pooled)], 1
        )


class _AllReadError(Exception):
    """Leaves the network's forward pass, which no library lets a caller do."""


def _pool(output: Tensor, tap: Tap) -> list[Tensor]:
    """The class token, if there is one, and the mean over positions."""
    n_prefix = tap["n_prefix"]
    if tap["is_last"] and not n_prefix:
        return []  # The network's own output is this mean already.
    if not tap["channels_last"]:
        return [output.float().mean((2, 3))]
    # A few tokens of a transformer are far larger than the rest, and would swamp the mean.
    tokens = F.layer_norm(output.float().flatten(1, -2), output.shape[-1:])
    mean = tokens[:, n_prefix:].mean(1)
    return [tokens[:, 0], mean] if n_prefix and not tap["is_last"] else [mean]


def _output_shapes(network: nn.Module, images: Tensor) -> dict[nn.Module, torch.Size]:
    """Each layer's shape of output, in the order in which the layers finish."""
    layers = [m for m in network.modules() if not isinstance(m, torch.jit.ScriptModule)]
    shapes: dict[nn.Module, torch.Size] = {}

    def note(position: int, output: Any) -> None:
        shapes[layers[position]] = getattr(output, "shape", torch.Size())

    with torch.no_grad(), _watching(layers, note):
        network(images)
    return shapes


@contextlib.contextmanager
def _watching(layers: Sequence[nn.Module], read: Callable[[int, Any], None]) -> Iterator[None]:
    """Give `read` the output of each layer, by its position."""
    thread = threading.get_ident()

    def hook(position: int, layer: nn.Module, inputs: Any, output: Any) -> None:
        # Another thread may be running the same network on other patients' images.
        if threading.get_ident() == thread:
            read(position, output[0] if isinstance(output, tuple | list) else output)

    with contextlib.ExitStack() as hooks:
        for position, layer in enumerate(layers):
            hooks.enter_context(layer.register_forward_hook(partial(hook, position)))
        yield


def _parent(network: nn.Module, block: nn.Module) -> nn.Module:
    return next(layer for layer in network.modules() if block in layer.children())
