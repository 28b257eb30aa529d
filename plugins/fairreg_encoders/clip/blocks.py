"""Runs a transformer's blocks on other tokens, or on fewer, without changing the network."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from open_clip.transformer import ResidualAttentionBlock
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
    prompt = prompt.to(x.dtype).expand(x.shape[0], -1, -1)
    return torch.cat([x[:, :start], prompt, x[:, start + prompt.shape[1] :]], dim=1)


def _replace(
    prompt: Tensor, start: int | None, block: nn.Module, arguments: tuple[Any, ...]
) -> tuple[Any, ...]:
    x, *rest = arguments
    return splice(x, prompt, x.shape[1] - len(prompt) if start is None else start), *rest


def at_tokens(block: Any, x: Tensor, read: Tensor | slice, mask: Tensor | None = None) -> Tensor:
    """The same as ``block(x)[:, read]``. The other tokens serve only as keys and values."""
    if type(block) is not ResidualAttentionBlock:
        whole: Tensor = block(x, attn_mask=mask)
        return whole[:, read]
    normed, rows = block.ln_1(x), None if mask is None else mask[read]
    x = x[:, read] + block.ls_1(block.attention(normed[:, read], normed, normed, rows))
    output: Tensor = x + block.ls_2(block.mlp(block.ln_2(x)))
    return output
