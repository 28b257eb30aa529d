"""What a method asks of the data and the encoder."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Needs:
    """A method's class-level declaration.

    Parameters
    ----------
    attributes : bool
        It uses sensitive attributes. Without them, it warns and trains without its fairness term.
    prompts : bool
        It is a prompt learner, so ``encoder="auto"`` means CLIP on images.
    clip : bool
        It runs on a CLIP encoder and no other.
    pixels : bool
        It changes the image tower, so it takes images instead of cached features.
    text : bool
        It uses ``text=`` where that is given.
    """

    attributes: bool = True
    prompts: bool = False
    clip: bool = False
    pixels: bool = False
    text: bool = False
