"""Brings a model's scores to the logit scale, on which they are shifted."""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import bdtrc, expit, logit

from fairreg.data.groups import Floats
from fairreg.data.scores import ROUNDING
from fairreg.data.targets import reaches
from fairreg.errors import FairregWarning, InputError

AS_LOGITS = (1.0, 0.0)  # The calibration that changes nothing.
# Scores that stay below this are more likely a rating, such as BI-RADS, than percentages.
LEAST_TOP_PERCENTAGE = 20
# New scores are refused, or warned of, where the fit's would give their like this seldom.
REFUSED_CHANCE, DOUBTED_CHANCE = 1e-6, 0.01
LARGEST_LOGIT = 50  # Scores beyond this are on some other scale.
LEAST_SHARE = 0.005  # Other patients differ, so no range of scores counts as rarer than this.


@dataclass(frozen=True)
class Scale:
    """What the scores are, and how they become logits and probabilities.

    Attributes
    ----------
    top : float or None
        1 for probabilities and 100 for percentages. Any other score is taken as a logit.
    lowest, highest : float
        The logits that stand for scores of exactly 0 and `top`.
    span : pair of float, optional
        The lowest and highest score of the fit.
    n_scores : int
        How many there were.
    fractions, percents : float
        The shares of them from 0 to 1, and from 0 to 100.
    calibration : pair of float
        One part's slope and intercept, for scores that are neither probabilities nor percentages.
    cut : float or None
        The model's threshold for that part, on the scores' own scale.
    """

    top: float | None
    lowest: float
    highest: float
    span: tuple[float, float] | None
    n_scores: int
    fractions: float
    percents: float
    calibration: tuple[float, float] = AS_LOGITS
    cut: float | None = None

    @classmethod
    def of(cls, scores: Floats) -> Self:
        low, high = float(scores.min()), float(scores.max())
        fractions, percents = (float(np.mean((scores >= 0) & (scores <= k))) for k in (1, 100))
        seen = (low, high), scores.size, fractions, percents
        if low < -ROUNDING or high > 100 or 1 + ROUNDING < high < LEAST_TOP_PERCENTAGE:
            return cls(None, 0.0, 0.0, *seen)
        top = 1.0 if high <= 1 + ROUNDING else 100.0
        inner = logit(scores[(scores > 0) & (scores < top)] / top)
        return cls(top, float(inner.min(initial=0) - 1), float(inner.max(initial=0) + 1), *seen)

    def __str__(self) -> str:
        if self.top is not None:
            return "probabilities" if self.top == 1 else "percentages"
        return "scores from {:.3g} to {:.3g}".format(*self.span) if self.span else "logits"

    @property
    def may_be_logits(self) -> bool:
        """Whether a user could take expit of these scores for the model's probabilities."""
        return (
            self.span is not None
            and -LARGEST_LOGIT < self.span[0] < 0
            and self.span[1] < LARGEST_LOGIT
        )

    def lifted(self, scores: Floats) -> Floats:
        """Lift a float32 that only rounding keeps below the cut, so that no new scale loses it."""
        if self.cut is None:
            return scores
        return np.where(reaches(scores, self.cut), np.maximum(scores, self.cut), scores)

    def raw_logits(self, scores: Floats) -> Floats:
        """Finite values in the scores' order, before any calibration."""
        if self.top is None:
            return scores
        exact = logit((scores / self.top).clip(0, 1))
        # Scores beyond those of the fit are squeezed in, so that none overtakes an exact 0 or 1.
        inside = exact.clip(self.lowest + 1, self.highest - 1)
        return np.asarray(inside + 2 / np.pi * np.arctan(np.pi / 2 * (exact - inside)))

    def logits(self, scores: Floats) -> Floats:
        return self.calibration[0] * self.raw_logits(scores) + self.calibration[1]

    def probabilities(self, scores: Floats) -> Floats:
        if self.top is None:
            return np.asarray(expit(self.logits(scores)))
        return np.maximum(scores / self.top, 0)

    def check(self, scores: Floats) -> None:
        """Refuse new scores on another scale, or warn if they are too few to tell."""
        if (chance := self._chance_of(scores)) >= DOUBTED_CHANCE:
            return
        problem = (
            f"The repair was fitted on {self}, but these scores run from {scores.min():.3g} to "
            f"{scores.max():.3g}, as on another scale. Pass the same model's scores, in the same "
            "form."
        )
        if chance < REFUSED_CHANCE:
            raise InputError(problem)
        warnings.warn(problem, FairregWarning, stacklevel=3)

    def _chance_of(self, scores: Floats) -> float:
        """The p-value of so many scores in a narrower scale's range, or far beyond the fit's."""
        low, high = scores.min(), scores.max()
        if self.top is not None and (low < -ROUNDING or high > self.top + ROUNDING):
            return 0.0
        chances = [1.0]
        if self.top != 1 and low >= -ROUNDING and high <= 1 + ROUNDING:
            # Equal scores count once: thirty ratings of 1 are no probabilities.
            chances.append(max(self.fractions, LEAST_SHARE) ** len(np.unique(scores)))
        if self.top is None and self.span:
            margin = (self.span[1] - self.span[0]) / 2
            far = np.sum((scores < self.span[0] - margin) | (scores > self.span[1] + margin))
            share = np.clip(3 / self.n_scores, LEAST_SHARE, 1)
            chances.append(bdtrc(int(far) - 1, scores.size, share))
            # A few scores under 100 are just low ones, and so are many if the scale ends near it.
            if low >= 0 and high <= 100 and self.span[1] > 500:
                chances.append(max(self.percents, 0.8) ** len(np.unique(scores)))
        return float(min(chances))
