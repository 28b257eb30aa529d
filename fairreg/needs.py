"""What a method declares: what it asks of the data and the encoder, and how strong it can be."""

from dataclasses import dataclass

SINGLE_LABEL = "single-label"
MULTI_LABEL = "multi-label"
BOTH_TARGETS = (SINGLE_LABEL, MULTI_LABEL)


@dataclass(frozen=True)
class Needs:
    """A method's class-level declaration, as ``needs``.

    Parameters
    ----------
    attributes : bool
        It uses sensitive attributes. Without them, a fit is refused.
    prompts : bool
        It is a prompt learner, so ``encoder="auto"`` means CLIP on images.
    clip : bool
        It runs on a CLIP encoder and no other.
    pixels : bool
        It changes the image tower, so it takes images instead of cached features.
    text : bool
        It uses ``text=`` where that is given.
    attributes_at_predict : bool
        It takes ``sensitive_features=`` when it predicts, too.
    features : bool
        It works on a matrix of numbers, so images need a pretrained encoder. This is implied for
        a classifier that has no ``encoder`` parameter.
    targets : tuple of str
        The kinds of `Target` that it takes: ``"single-label"``, and ``"multi-label"`` for several
        findings at once.

    Notes
    -----
    With ``attributes=False``, a batch may have no attributes and one group. A scikit-learn
    classifier that is no `Debiaser` gets a matrix of features, labels from 0, and
    ``sensitive_features`` as a DataFrame of categories. A ``Pipeline`` hands these on by metadata
    routing. Of several findings it is fitted once for each, unless it takes them itself.
    """

    attributes: bool = True
    prompts: bool = False
    clip: bool = False
    pixels: bool = False
    text: bool = False
    attributes_at_predict: bool = False
    features: bool = False
    targets: tuple[str, ...] = (SINGLE_LABEL,)


@dataclass(frozen=True)
class Strength:
    """The hyperparameter with which a method trades accuracy for fairness, as ``strength_range``.

    Parameters
    ----------
    parameter : str
        Its name. At 0, the term that it weighs is off.
    low, high : float
        From where it starts to act, to where more does only harm.
    """

    parameter: str
    low: float
    high: float
