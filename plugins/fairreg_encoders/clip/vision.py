"""CLIP's image tower: frozen, with the same features for less work, or with prompt tokens."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from open_clip.layers import QuickGELU
from torch import Tensor, nn

from fairreg import Accelerated, InputError
from fairreg.nn import Frozen
from fairreg_encoders.clip.blocks import at_tokens, replacing_tokens, splice


def pooled(visual: nn.Module) -> nn.Module:
    """The image tower, with only its features as output. CoCa's returns its tokens too."""
    return nn.Sequential(visual, _First()) if getattr(visual, "output_tokens", False) else visual


class _First(nn.Module):
    def forward(self, outputs: tuple[Tensor, Tensor]) -> Tensor:
        return outputs[0]


def lightened(visual: Any, *, all_tokens: bool = False) -> nn.Module:
    """A `pooled` tower with the same weights, which does less work if it reads its class token.

    Its last block makes only that token, unless `all_tokens` are wanted.
    """
    if not _reads_class_token(visual) or visual.output_tokens:
        return pooled(visual)
    *earlier, last = visual.transformer.resblocks
    last = _activating_in_place(last) if all_tokens else _ClassToken(last)
    blocks = nn.ModuleList([*map(_activating_in_place, earlier), last])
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


class PromptedVision(Accelerated):
    """Called as ``(images, prompts)``; see `VisionLanguageEncoder.prompted_vision`."""

    def __init__(self, visual: nn.Module, dim: int) -> None:
        super().__init__(_WithTokens(visual))
        _, blocks, width = _parts(visual)
        self.dim, self.width, self.depth = dim, width, len(blocks)


class _WithTokens(nn.Module):
    def __init__(self, visual: nn.Module) -> None:
        super().__init__()
        self.visual = Frozen(visual)

    def forward(self, images: Tensor, prompts: Sequence[Tensor]) -> Tensor:
        first_norm, blocks, _ = _parts(self.visual.network)

        def append(norm: nn.Module, arguments: tuple[Tensor]) -> Tensor:
            return splice(arguments[0], prompts[0], arguments[0].shape[1])

        deeper = replacing_tokens(blocks[1:], prompts[1:], start=None)
        with first_norm.register_forward_pre_hook(append), deeper:
            features: Tensor = self.visual.network(images)
        return features


def _reads_class_token(visual: Any) -> bool:
    """Whether it is open_clip's own transformer, and its features are its first token's."""
    return hasattr(visual, "ln_pre") and visual.pool_type == "tok" and visual.attn_pool is None


def _parts(visual: Any) -> tuple[nn.Module, Any, int]:
    """The layer that follows the positions, the blocks, and their width."""
    if _reads_class_token(visual):
        return visual.ln_pre, visual.transformer.resblocks, visual.transformer.width
    trunk: Any = getattr(visual, "trunk", None)
    if getattr(trunk, "rope", None) is not None:
        raise InputError(
            "Visual prompts cannot enter this model's image tower: its rotary position embeddings "
            "leave no place for more tokens. Use a model such as ViT-B-16, or another method."
        )
    if hasattr(trunk, "norm_pre") and getattr(trunk, "global_pool", None) == "token":
        return trunk.norm_pre, trunk.blocks, trunk.embed_dim
    raise InputError(
        "Visual prompts need a vision transformer that reads its class token, such as "
        f"ViT-B-16, but this model's image tower is a {type(visual).__name__}."
    )
