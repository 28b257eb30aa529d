"""Swaps tokens on their way into a transformer block, without changing the network."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn


@contextlib.contextmanager
def replacing_tokens(
    blocks: Iterable[nn.Module], prompts: Sequence[Tensor], start: int | None
) -> Iterator[None]:
    """Give each block its prompt, at position `start`, or at the end if that is None."""
    with contextlib.ExitStack() as hooks:
        for block, prompt in zip(blocks, prompts, strict=False):
            hooks.enter_context(block.register_forward_pre_hook(partial(_replace, prompt, start)))
        yield


def splice(x: Tensor, prompt: Tensor, start: int) -> Tensor:
    """Overwrite the tokens from `start` on; at the sequence's end, that appends them."""
    prompt = prompt.to(x.dtype).expand(len(x), -1, -1)
    return torch.cat([x[:, :start], prompt, x[:, start + prompt.shape[1] :]], dim=1)


def _replace(
    prompt: Tensor, start: int | None, block: nn.Module, arguments: tuple[Any, ...]
) -> tuple[Any, ...]:
    x, *rest = arguments
    return splice(x, prompt, x.shape[1] - len(prompt) if start is None else start), *rest
