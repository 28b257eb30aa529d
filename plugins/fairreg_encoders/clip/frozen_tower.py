"""A frozen image tower with the same weights and features, and less work."""

import copy
from typing import Any

import torch
from open_clip.layers import QuickGELU
from torch import Tensor, nn

from fairreg_encoders.clip.last_block import at_tokens


def lightened(visual: Any) -> nn.Module:
    """A twin of a transformer that reads its class token. Any other tower comes back as it is."""
    plain = getattr(visual, "pool_type", None) == "tok" and visual.attn_pool is None
    if not plain or visual.output_tokens:
        tower: nn.Module = visual
        return tower
    *earlier, last = visual.transformer.resblocks
    blocks = nn.ModuleList([*map(_activating_in_place, earlier), _ClassToken(last)])
    return _with(visual, transformer=_with(visual.transformer, resblocks=blocks)).eval()


class _ClassToken(nn.Module):
    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        self.block = block

    def forward(self, x: Tensor, attn_mask: Tensor | None = None) -> Tensor:
        return at_tokens(self.block, x, slice(1), attn_mask)


class _InPlaceQuickGELU(QuickGELU):
    """open_clip's makes three more copies of a block's largest tensor, each in fresh memory."""

    def forward(self, x: Tensor) -> Any:
        if torch.is_grad_enabled():
            return super().forward(x)
        return x.mul_((1.702 * x).sigmoid_())


def _activating_in_place(block: Any) -> Any:
    if type(getattr(block.mlp, "gelu", None)) is not QuickGELU:
        return block
    return _with(block, mlp=_with(block.mlp, gelu=_InPlaceQuickGELU()))


def _with(module: nn.Module, **children: nn.Module) -> nn.Module:
    twin = copy.copy(module)
    twin._modules = {**module._modules, **children}
    return twin
