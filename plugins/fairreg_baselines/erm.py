"""Empirical risk minimisation."""

from typing import ClassVar

from fairreg import BOTH_TARGETS, Debiaser, Needs


class ERMClassifier(Debiaser):
    """Weighted cross-entropy and nothing else: the baseline that a method has to beat.

    Notes
    -----
    Every method starts from these defaults, so none is compared with a weaker baseline. The
    optimiser is AdamW with cosine decay. Below, there are n rows, k findings and d inputs.

    - ``mlp``, on a table or frozen features: batches of 128, about 450 steps in 5 to 100 epochs, a
      learning rate of 0.001 n k / 10,000 between 0.0003 and 0.001, and weight decay 3. It drops a
      share min(0.5, 4d / n, d / 200) of its inputs. On wide features with clean labels the rate is
      higher. Prompt learners take half of it, and on a frozen CLIP their published settings.
    - ``identity``: the same steps, with a rate of 0.02 and weight decay 0.1.
    - ``cnn``: batches of 64, about 800 steps in 5 to 100 epochs, a rate of 0.002 and weight decay
      0.05.
    - A fine-tuned backbone: batches of 64 images or 32 volumes, about 250 steps in 6 to 12 epochs,
      a rate of 0.001 for the new layers and weight decay 0.05.

    When fine-tuning for three epochs or more, the new layers train alone for the first, so that a
    random head cannot damage the features. The backbone's rate then grows for one epoch. In its
    last block it reaches 0.006 times the typical size of its weights, or 0.002 times without batch
    norm, and it falls to 0.3 of that at the input. That size is the median over the layers of the
    weights' root mean square: it differs tenfold among published models, and Adam's steps ignore
    it. These values were chosen with ResNet-18 on HAM10000, and the one for transformers was not
    tuned. ``lr="3x"`` scales all the rates, while a number holds for every layer from the first
    step.
    """

    needs: ClassVar[Needs] = Needs(attributes=False, targets=BOTH_TARGETS)
