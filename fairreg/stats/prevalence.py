"""Whether the finding is more common in some groups, which bears on how their errors are read."""

from collections.abc import Sequence

import numpy as np

from fairreg.data.targets import Question
from fairreg.stats.cells import Cells
from fairreg.stats.contrasts import Contrast, clearest
from fairreg.stats.gaps import ClassStatistics, compare_groups
from fairreg.stats.means import Means
from fairreg.stats.quantities import Rate

PREVALENCE = "prevalence"


def clearest_in_prevalence(
    questions: Sequence[Question], cells: Cells, alpha: float
) -> Contrast | None:
    """The clearest difference in prevalence, if any holds by Tukey's simultaneous intervals."""
    classes = []
    for question in questions:
        rate = Rate(Means(cells, question.truth[cells.rows], np.ones(len(cells.rows), bool)))
        estimates, counts = {PREVALENCE: rate.estimate}, {PREVALENCE: rate.counts}
        classes.append(ClassStatistics(question.label, dict(estimates), counts, {}, {}))
    contrast = clearest([PREVALENCE], classes, cells)
    compared = compare_groups([PREVALENCE], [each.estimates for each in classes])
    return contrast if contrast and compared.low(alpha) > 0 else None
