"""Levelling up: a shift that only raises scores, at as few false alarms as narrow the gap."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fairreg.data.groups import Floats
from fairreg.repair.fewest_alarms import FewestAlarms
from fairreg.repair.path import STRENGTHS, ShiftFeatures
from fairreg.repair.rates import compare_rates
from fairreg.repair.rows import LabelledRows
from fairreg.repair.shift import Shift, ShiftSearch, Smoothed, bounds_for

# Closing the whole of the attributes' gaps is worth this many times their sum in false alarm rate.
# The worth falls with the square of what is left, so the first half counts three times the second.
WORTH = 1.5


def level_up_losses(gaps: Floats, specificities: Floats, n_gaps: int) -> Floats:
    """Flagging everyone would close any gap, so false alarms count too. The model comes first."""
    return np.asarray(WORTH * n_gaps * gaps**2 / max(gaps[0], 1e-9) - specificities)


@dataclass(frozen=True)
class LevelUpSearch(ShiftSearch):
    """Its coefficients end with the offset, since the threshold stays where it is."""

    def anchor(self, rows: LabelledRows, features: ShiftFeatures, coefficients: Floats) -> Shift:
        # Those who are served best stay as they are. To raise everyone is to lower the threshold.
        offset = min(coefficients[-1], -features.shifts(coefficients[:-1]).min())
        return Shift(coefficients[:-1].tolist(), float(offset), (0.0, max(bounds_for(rows)[1], 0)))

    def _path(self, start: Smoothed) -> Iterator[tuple[float, Floats]]:
        problem = FewestAlarms(
            start.summary, start.margins, start.features, start.baseline.comparisons, upward=True
        )
        for strength in STRENGTHS if problem.basis.size and problem.comparisons else []:
            yield float(strength), problem.solve(strength)

    def losses(self, gaps: Floats, specificities: Floats) -> Floats:
        return level_up_losses(gaps, specificities, self._n_gaps)

    @cached_property
    def _n_gaps(self) -> int:
        return len(compare_rates(self.rows, self.rows.flagged))
