"""Rates whose limits hold near 0 and 1, even if a patient's rows go together.

Only patients with the rarer outcome show how far their rows agree. Where they are few, the
estimated design effect is often far too small, and most so when the rate looks best.
"""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from fairreg.data.groups import Codes, Flags, Floats
from fairreg.metrics.statistics import ratio
from fairreg.stats.bounds import ALPHA, Bounds, Proportion
from fairreg.stats.means import Means

# A design effect is raised as if so many more patients had the rarer outcome in all their rows.
PSEUDO_PATIENTS = 4


@dataclass(frozen=True)
class ClusteredRate:
    """A rate in each cell, and what its precision depends on.

    `worst_design_effect` holds if a patient's rows always agree. The estimated `design_effect` is
    drawn towards it, the more so the fewer patients are `informative`.
    """

    value: Floats
    count: Floats
    design_effect: Floats
    worst_design_effect: Floats
    informative: Floats

    @classmethod
    def of(cls, rate: Means) -> Self:
        """From the means of something that is true or false."""
        if rate.simple:
            return cls(rate.value, rate.count, *np.ones((3, *rate.cells.shape)))
        cells, sizes, hits = rate.cells, rate.unit_sizes, rate.unit_totals
        worst = ratio(cells.by_cell(sizes**2), rate.count)
        # A patient with few rows says little about the large ones, which set the variance.
        weights = np.minimum(sizes * cells.to_units(1 / worst), 1)
        informative = np.minimum(
            *(cells.by_cell(weights * had) for had in (hits < sizes, hits > 0))
        )
        return cls(rate.value, rate.count, rate.design_effect, worst, informative)

    def __getitem__(self, cells: Flags | Codes | int) -> Self:
        return type(self)(*(getattr(self, field.name)[cells] for field in fields(self)))

    def estimate(self, growth: Floats | float = 1.0) -> Proportion:
        """With its effective sample size, if each cell had `growth` times as many patients."""
        trust = growth * self.informative / (growth * self.informative + PSEUDO_PATIENTS)
        doubt = (1 - trust) * (self.worst_design_effect - self.design_effect)
        return Proportion(self.value, growth * self.count / (self.design_effect + doubt))

    def limits(self, growth: Floats | float = 1.0) -> Bounds:
        """The one-sided 95% limits of that `estimate`."""
        return self.estimate(growth).bounds(ALPHA)
