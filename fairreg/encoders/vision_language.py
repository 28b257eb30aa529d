"""What CLIP-like encoders offer beyond image features."""

from collections.abc import Sequence

from torch import Tensor, nn

from fairreg.encoders.image import ImageEncoder


class VisionLanguageEncoder(ImageEncoder):
    """An image encoder with a text tower in the same space. `Needs.clip` asks for one."""

    def as_vision_language(self) -> "VisionLanguageEncoder":
        return self

    @property
    def logit_scale(self) -> float:
        """The factor from cosines to logits."""
        raise NotImplementedError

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
