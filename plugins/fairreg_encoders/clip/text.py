"""CLIP's text tower, run from embeddings, and only as far as the last token that matters."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from open_clip import CLIP
from open_clip.transformer import TextTransformer, text_global_pool
from torch import Tensor, nn

from fairreg import InputError, PromptTower, mixed_precision
from fairreg.nn import Frozen
from fairreg_encoders.clip.blocks import at_tokens, replacing_tokens, splice
from fairreg_encoders.clip.tokens import PromptTokens


class PromptTree(nn.Module):
    """All classes' prompts as one sequence of nodes, in which their common start stands once.

    Under a causal mask a token depends only on those before it, so equal starts are shared. The
    first prompt comes first, in order.
    """

    ids: Tensor  # Each node's token.
    positions: Tensor  # Its place in a prompt.
    visible: Tensor  # The nodes that it attends to: itself, and those before it in its prompts.
    ends: Tensor  # The node of each prompt's end token.

    def __init__(self, tokens: Tensor) -> None:
        super().__init__()
        nodes: dict[tuple[int, ...], int] = {}
        paths = [
            [nodes.setdefault(tuple(row[: at + 1]), len(nodes)) for at in range(end + 1)]
            for row, end in zip(tokens.tolist(), tokens.argmax(dim=1).tolist(), strict=True)
        ]
        visible = torch.zeros(len(nodes), len(nodes), dtype=torch.bool)
        for path in map(torch.tensor, paths):
            visible[path[:, None], path] = path[:, None] >= path
        buffers = {
            "ids": torch.tensor([start[-1] for start in nodes]),
            "positions": torch.tensor([len(start) - 1 for start in nodes]),
            "visible": visible,
            "ends": torch.tensor([path[-1] for path in paths]),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=False)


class _NativeTower:
    """open_clip's own transformer."""

    def __init__(self, text: Any) -> None:
        plain = isinstance(text, CLIP | TextTransformer) and getattr(text, "cls_emb", None) is None
        if not plain:
            raise InputError(
                f"Prompts cannot enter this model's text tower, a {type(text).__name__}. Use a "
                "CLIP or SigLIP model, or a method without learned prompts."
            )
        self.text, self.embedding = text, text.token_embedding
        self.blocks = text.transformer.resblocks
        self.pooling = getattr(text, "text_pool_type", None) or text.pool_type
        self.end_id = getattr(text, "text_eos_id", getattr(text, "eos_id", None))
        # Under a causal mask, nothing after the end token can reach it.
        self.ends_early = text.attn_mask is not None and self.pooling == "argmax"
        self.shares_starts = self.ends_early and not getattr(text, "use_pad_mask", False)

    def length(self, tokens: Tensor) -> int:
        return int(tokens.argmax(dim=1).max()) + 1 if self.ends_early else tokens.shape[1]

    def encode(self, x: Tensor, tokens: Tensor) -> Tensor:
        text, length = self.text, tokens.shape[1]
        mask = None if text.attn_mask is None else text.attn_mask[:length, :length]
        if getattr(text, "use_pad_mask", False):
            padding = text._build_additive_mask(tokens, length, x.dtype)
            mask = padding if mask is None else mask + padding
        x = text.transformer(x + text.positional_embedding[:length], attn_mask=mask)
        return self._project(text_global_pool(text.ln_final(x), tokens, self.pooling, self.end_id))

    def encode_tree(
        self, contexts: Tensor, deeper: Sequence[Tensor], start: int, tree: PromptTree
    ) -> Tensor:
        """The features of each context with each class, shaped (contexts, classes, dim)."""
        x = splice(self.embedding(tree.ids).expand(contexts.shape[0], -1, -1), contexts, start)
        x = x + self.text.positional_embedding[tree.positions]
        for depth, block in enumerate(self.blocks, 1):
            if depth == len(self.blocks):
                x = at_tokens(block, x, tree.ends, tree.visible)
            else:
                x = block(x, attn_mask=tree.visible)
                x = splice(x, deeper[depth - 1], start) if depth <= len(deeper) else x
        return self._project(self.text.ln_final(x))

    def _project(self, pooled: Tensor) -> Tensor:
        projection = self.text.text_projection
        if projection is None:
            return pooled
        features: Tensor = projection(pooled) if callable(projection) else pooled @ projection
        return features


class _HuggingFaceTower:
    """A BERT-like tower, as in BiomedCLIP. It masks its padding."""

    def __init__(self, text: Any) -> None:
        self.text, self.embedding = text, text.transformer.get_input_embeddings()
        depth = text.config.num_hidden_layers
        stacks = (m for m in text.transformer.modules() if isinstance(m, nn.ModuleList))
        self.blocks = next(stack for stack in stacks if len(stack) == depth)

    def length(self, tokens: Tensor) -> int:
        return int(self._mask(tokens).any(dim=0).nonzero().max()) + 1

    def _mask(self, tokens: Tensor) -> Tensor:
        padding = self.text.config.pad_token_id
        return torch.ones_like(tokens) if padding is None else (tokens != padding).long()

    def encode(self, x: Tensor, tokens: Tensor) -> Tensor:
        mask = self._mask(tokens)
        output = self.text.transformer(inputs_embeds=x, attention_mask=mask)
        features: Tensor = self.text.proj(self.text.pooler(output, mask))
        return features


def _tower(model: Any) -> _NativeTower | _HuggingFaceTower:
    text = getattr(model, "text", model)
    return _HuggingFaceTower(text) if hasattr(text, "config") else _NativeTower(text)


def encode_tokens(model: Any, tokens: Tensor) -> Tensor:
    """The same as ``model.encode_text``, without the cost of the padding."""
    try:
        tower = _tower(model)
    except InputError:
        features: Tensor = model.encode_text(tokens)
        return features
    tokens = tokens[:, : tower.length(tokens)]
    return tower.encode(tower.embedding(tokens), tokens)


class TextPrompts(PromptTower):
    """Reads [start, context, class name, ".", end] with the frozen text tower."""

    tokens: Tensor

    def __init__(self, model: Any, prompts: PromptTokens) -> None:
        super().__init__()
        tower = _tower(model)
        self.clip, self.scale = Frozen(model), float(model.logit_scale.exp())
        self.width, self.depth = tower.embedding.embedding_dim, len(tower.blocks)
        tokens, self.start, self.n_ctx, self.n_random = prompts
        self.register_buffer("tokens", tokens[:, : tower.length(tokens)], persistent=False)
        shared = isinstance(tower, _NativeTower) and tower.shares_starts
        # An unmeasured layout may hold a class's name where the context goes.
        alike = bool((tokens == tokens[0])[:, : self.start + self.n_ctx].all())
        self.tree = PromptTree(tokens) if shared and alike else None

    def initial_context(self) -> Tensor:
        embedding = _tower(self.clip.network).embedding
        ids = self.tokens[0, self.start + self.n_random : self.start + self.n_ctx]
        # Some embeddings scale their rows, so the layer is called.
        written = embedding(ids.to(embedding.weight.device)).cpu()
        return torch.cat([0.02 * torch.randn(self.n_random, self.width), written])

    def forward(self, context: Tensor, deeper: Sequence[Tensor] = ()) -> Tensor:
        tower, n_classes = _tower(self.clip.network), len(self.tokens)
        contexts = context.reshape(-1, self.n_ctx, self.width)
        with mixed_precision(frozen=True):
            if self.tree and isinstance(tower, _NativeTower):
                features = tower.encode_tree(contexts, deeper, self.start, self.tree)
            else:
                tokens = self.tokens.repeat(contexts.shape[0], 1)
                each = contexts.repeat_interleave(n_classes, 0)
                with replacing_tokens(tower.blocks[1:], deeper, self.start):
                    features = tower.encode(
                        splice(tower.embedding(tokens), each, self.start), tokens
                    )
        return features.float().view(*context.shape[:-2], n_classes, -1)

    def logits(self, cosines: Tensor) -> Tensor:
        return self.scale * cosines


class TrainableText(nn.Module):
    """A copy of the text tower in which the transformer's blocks train."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.clip = copy.deepcopy(model, {id(model.visual): nn.Identity()})
        _tower(self.clip).blocks.requires_grad_(True)

    def forward(self, tokens: Tensor) -> Tensor:
        return encode_tokens(self.clip, tokens)
