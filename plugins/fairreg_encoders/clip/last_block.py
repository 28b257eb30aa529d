"""Runs a transformer's last block only for the tokens that are read afterwards."""

from typing import Any

from open_clip.transformer import ResidualAttentionBlock
from torch import Tensor


def at_tokens(block: Any, x: Tensor, read: Tensor | slice, mask: Tensor | None = None) -> Tensor:
    """The same as ``block(x)[:, read]``. The other tokens serve only as keys and values."""
    if type(block) is not ResidualAttentionBlock:
        whole: Tensor = block(x, attn_mask=mask)
        return whole[:, read]
    normed, rows = block.ln_1(x), None if mask is None else mask[read]
    x = x[:, read] + block.ls_1(block.attention(normed[:, read], normed, normed, rows))
    output: Tensor = x + block.ls_2(block.mlp(block.ln_2(x)))
    return output
