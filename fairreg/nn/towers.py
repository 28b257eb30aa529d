"""Prompt towers, which map context vectors to one feature vector for each class."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn


def present_minus_absent(logits: Tensor) -> Tensor:
    """One logit for each finding, from those of its pair of prompts."""
    return logits[:, 1::2] - logits[:, ::2]


class PromptTower(nn.Module):
    """The interface that prompt learners use.

    Attributes
    ----------
    width : int
        The length of one context vector.
    depth : int
        How many blocks can take a prompt.
    """

    width: int
    depth: int = 1

    def forward(self, context: Tensor, deeper: Sequence[Tensor] = ()) -> Tensor:
        """Map (..., n_ctx, width) to (..., classes, dim). `deeper` feeds blocks 2, 3 and so on."""
        raise NotImplementedError

    def initial_context(self) -> Tensor:
        """The (n_ctx, width) context that training starts from."""
        raise NotImplementedError

    def logits(self, cosines: Tensor) -> Tensor:
        """Scale the cosines between images and classes."""
        raise NotImplementedError


class LearnedTower(PromptTower):
    """For encoders without a text tower: each class's token attends to the context."""

    def __init__(self, n_classes: int, n_ctx: int, dim: int, width: int = 64) -> None:
        super().__init__()
        self.width, self.n_ctx = width, n_ctx
        self.classes = nn.Parameter(torch.randn(n_classes, width))
        self.positions = nn.Parameter(torch.randn(n_ctx, width))
        self.value = nn.Linear(width, width)
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, dim))
        # Cosines of wide vectors are small: this scale gives logits of about unit size.
        self.log_scale = nn.Parameter(torch.tensor(math.log(dim) / 2))
        # CLIP's text features can absorb the class prior; centred features cannot.
        self.bias = nn.Parameter(torch.zeros(n_classes))

    def forward(self, context: Tensor, deeper: Sequence[Tensor] = ()) -> Tensor:
        keys = (context + self.positions).transpose(-1, -2)
        attention = (self.classes @ keys / math.sqrt(self.width)).softmax(-1)
        features: Tensor = self.project(self.classes + self.value(attention @ context))
        return features

    def initial_context(self) -> Tensor:
        return 0.02 * torch.randn(self.n_ctx, self.width)

    def logits(self, cosines: Tensor) -> Tensor:
        return self.log_scale.exp() * cosines + self.bias


class VisionLanguageTowers:
    """What a CLIP-like encoder offers beyond image features."""

    @property
    def logit_scale(self) -> float:
        """The factor from cosines to logits."""
        raise NotImplementedError

    @property
    def joint_dim(self) -> int | None:
        """How many of the first image features lie in the text's space, if not all."""
        return None

    def tokenize(self, texts: Sequence[str]) -> Tensor:
        """Token ids, one row for each text. A text must fit the tower; see `split_texts`."""
        raise NotImplementedError

    def split_texts(self, texts: Sequence[str]) -> list[list[str]]:
        """Each text as consecutive passages that fit the text tower."""
        return [[text] for text in texts]

    def embed_text(self, texts: Sequence[str]) -> Tensor:
        """Frozen text features, one row for each text. A long one has its passages' mean."""
        raise NotImplementedError

    def text_module(self) -> nn.Module:
        """A fresh copy of the text tower, from token ids to features, whose blocks can train."""
        raise NotImplementedError

    def prompted_vision(self) -> nn.Module:
        """The frozen image tower, called as ``(images, prompts)``, with a ``width`` and ``depth``.

        ``prompts[0]`` is appended to the patches; each later entry replaces those tokens before
        the next block.
        """
        raise NotImplementedError
