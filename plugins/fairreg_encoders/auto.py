"""Chooses an encoder from the kind of input and the method."""

from collections.abc import Sequence

from fairreg import Encoder, InputError, Needs, resolve_encoder
from fairreg_encoders.blocks import AUTO, check_blocks

TABLES = "mlp"
IMAGES = "hf:facebook/dinov2-small"
PROMPTS = "clip:ViT-B-16-quickgelu/openai"
FAST_SIZE, FAST_BLOCKS = 112, (2, 4, 6, 8)


class AutoEncoder(Encoder):
    """An MLP for tables. For images, CLIP ViT-B/16 under prompt learners, else DINOv2-small.

    Parameters
    ----------
    blocks : "auto", "last" or list of int
        For images, as for any pretrained encoder.
    """

    def __init__(self, *, blocks: str | Sequence[int] = AUTO) -> None:
        self.blocks = blocks

    def choose(self, kind: str, needs: Needs) -> Encoder:
        if kind == "table":
            if not isinstance(self.blocks, str):
                raise InputError(f"blocks={self.blocks} is for images, and X is a table.")
            return resolve_encoder(TABLES, kind, needs)
        of_images = self._of_images(needs)
        if check_blocks(self.blocks) != AUTO:
            of_images.set_params(blocks=self.blocks)
        return resolve_encoder(of_images, kind, needs)  # It takes volumes slice by slice.

    def _of_images(self, needs: Needs) -> Encoder:
        name = PROMPTS if needs.prompts or needs.clip else IMAGES
        return resolve_encoder(name, "images", Needs())


class FastEncoder(AutoEncoder):
    """As ``auto``, but images go through eight of DINOv2-small's twelve blocks, at 112 px.

    That is a sixth of the arithmetic. Prompt learners get the learned prompt tower, and not CLIP.

    Parameters
    ----------
    blocks : "auto", "last" or list of int
        ``"auto"`` is ``[2, 4, 6, 8]``.
    """

    def _of_images(self, needs: Needs) -> Encoder:
        encoder = resolve_encoder(IMAGES, "images", Needs())
        return encoder.set_params(size=FAST_SIZE, blocks=list(FAST_BLOCKS))
