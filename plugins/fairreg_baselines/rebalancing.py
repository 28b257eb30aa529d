"""What the methods that train on rebalanced rows have in common."""

from typing import Any

from fairreg import Debiaser, Trainer
from fairreg.training.risks import restore_prevalence


class Rebalancing(Debiaser):
    """A method whose scores would overstate a rare class.

    Parameters
    ----------
    prior_correction : bool
        Shift the scores back to the true class shares. The published methods do not, and their
        most probable class favours rare ones.
    """

    prior_correction: bool = True

    @property
    def corrects_prior(self) -> bool:
        """Whether it has a use for held-out rows, on which to measure that shift."""
        return self.prior_correction

    def correct_prior(self, model: Any, trainer: Trainer) -> None:
        """The last step of `train`."""
        if self.prior_correction:
            restore_prevalence(model, model.head.bias, trainer)
