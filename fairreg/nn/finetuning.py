"""A pretrained network in training: its blocks, and which of them train."""

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Self

import torch
from torch import Tensor, nn

from fairreg.nn.pooling import SlicePooling
from fairreg.nn.runtime import Accelerated

# CLIP lists this weight first but applies it last, also when it comes as a user's own module.
OUTPUT_PROJECTION = "proj"
LISTS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)


class FineTuned(Accelerated):
    """A pretrained network that trains whole, or from the start of its `last_blocks` on.

    `calls` is the order in which its layers run, from `recording_calls`. Without it, they are
    taken in the order that the network lists them. `starts` are the layers that each begin a block,
    by default its `repeated_blocks`. `blocks` holds the parameters of the stem, and then of each
    block that runs.
    """

    def __init__(
        self,
        network: nn.Module,
        last_blocks: int | None = None,
        calls: Sequence[nn.Module] = (),
        starts: Sequence[nn.Module] = (),
    ) -> None:
        super().__init__(network)
        layers = _layers_in_blocks(network, starts or repeated_blocks(network), calls)
        self.blocks = _parameters(layers)
        n_fixed = 0 if last_blocks is None else max(1, len(layers) - last_blocks)
        for parameter in chain(*self.blocks[:n_fixed]):
            parameter.requires_grad_(False)
        fixed = dict.fromkeys(chain(*layers[:n_fixed]))
        self._fixed = [layer for layer in fixed if all(m in fixed for m in layer.modules())]

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        # The fixed blocks act as a frozen backbone: no dropout, and batch norm keeps its values.
        for layer in self._fixed:
            layer.eval()
        return self


def heights(parts: Iterable[nn.Module | Tensor]) -> dict[Tensor, float]:
    """Where each fine-tuned parameter lies: from 0 at the input to 1 in the last block."""
    modules = (m for part in parts if isinstance(part, nn.Module) for m in part.modules())
    found: dict[Tensor, float] = {}
    for backbone in (module for module in modules if isinstance(module, FineTuned)):
        for position, block in enumerate(backbone.blocks):
            found |= dict.fromkeys(block, position / max(1, len(backbone.blocks) - 1))
    return found


@contextlib.contextmanager
def recording_calls(network: nn.Module) -> Iterator[list[nn.Module]]:
    """Collect the network's layers as they run."""
    calls: list[nn.Module] = []
    with contextlib.ExitStack() as hooks:
        for layer in network.modules():
            if not isinstance(layer, torch.jit.ScriptModule):  # Those take no hooks.
                hooks.enter_context(layer.register_forward_pre_hook(lambda m, _: calls.append(m)))
        yield calls


def _parameters(layers_in_blocks: list[list[nn.Module]]) -> list[list[Tensor]]:
    blocks: list[list[Tensor]] = []
    projections: list[Tensor] = []
    for layers in layers_in_blocks:
        own = [named for layer in layers for named in layer.named_parameters(recurse=False)]
        blocks.append([parameter for name, parameter in own if name != OUTPUT_PROJECTION])
        projections += [parameter for name, parameter in own if name == OUTPUT_PROJECTION]
    blocks[-1] += projections
    return blocks


def _layers_in_blocks(
    network: nn.Module, starts: Sequence[nn.Module], calls: Sequence[nn.Module]
) -> list[list[nn.Module]]:
    """Layers between blocks go with the one before. A volume's pooling is new, and is in none."""
    called = set(calls)
    # With ``blocks=``, the later ones may never run.
    running = {start for start in starts if not calls or called & set(start.modules())}
    new = {
        m for pool in network.modules() if isinstance(pool, SlicePooling) for m in pool.modules()
    }
    blocks: list[list[nn.Module]] = [[]]
    for layer in (layer for layer in _in_order(network, calls) if layer not in new):
        if layer in running:
            blocks.append([])
        blocks[-1].append(layer)
    return blocks


def _in_order(network: nn.Module, calls: Sequence[nn.Module]) -> list[nn.Module]:
    """The layers by their first call. One that is never called stays behind the one before it."""
    times = {layer: time for time, layer in enumerate(dict.fromkeys(calls))}
    time = 0
    for layer in network.modules():
        time = times.setdefault(layer, time)
    return sorted(network.modules(), key=times.__getitem__)


def repeated_blocks(network: nn.Module) -> list[nn.Module]:
    """The units that a network repeats, such as its residual blocks, as it lists them.

    In a network that repeats nothing, each layer with a weight matrix is one.
    """
    units = list(_repeated_units(network))
    return units or [layer for layer in network.modules() if _n_matrices(layer, recurse=False)]


def _repeated_units(module: nn.Module) -> Iterator[nn.Module]:
    """The innermost groups of layers that stand in a list beside others of their kind."""
    kinds = Counter(type(child) for child in module.children() if _is_group(child))
    types = set(map(type, module.children()))
    is_list = isinstance(module, LISTS)
    is_list |= len(types) == 1 and nn.Sequential not in types  # As RegNet's stages are.
    for child in module.children():
        inner = list(_repeated_units(child))
        # A residual block may list its own convolutions, which are not blocks themselves.
        is_block = not isinstance(child, LISTS) and all(_n_matrices(unit) == 1 for unit in inner)
        if is_list and kinds[type(child)] > 1 and (is_block or not inner):
            yield child
        else:
            yield from inner


def _is_group(module: nn.Module) -> bool:
    return any(list(child.parameters()) for child in module.children())


def _n_matrices(module: nn.Module, *, recurse: bool = True) -> int:
    return sum(parameter.ndim > 1 for parameter in module.parameters(recurse))
