"""The sample size for an audit like a given one."""

from numbers import Real

import numpy as np
import pandas as pd

from fairreg.auditing.results import PartResults
from fairreg.errors import InputError
from fairreg.stats.bounds import ALPHA
from fairreg.stats.cells import Cells
from fairreg.stats.gaps import TERMS, WEIGHTS, tests_of
from fairreg.stats.group_table import join_classes
from fairreg.stats.power import cost_of_levels, patients_to_find


def patients_needed(part: PartResults, n_parts: int, gap: float, power: float) -> pd.DataFrame:
    """The table of `Audit.patients_needed`, for one of the parts that share a verdict."""
    for name, value, least in (("gap", gap, 0), ("power", power, 0.5)):
        if not (isinstance(value, Real) and value > 0 and least <= float(value) < 1):
            raise InputError(f"{name}={value!r} must be a fraction between {least} and 1.")
    sample, questions = part.sample, part.predicted.questions
    tests = {t for m in part.gaps.index.unique("metric") if m in TERMS for t in tests_of(m)}
    total = sum(WEIGHTS[test] for test in tests) * len(sample.groupings) * len(questions)
    alpha, tables = ALPHA * WEIGHTS["tpr"] / (total * n_parts), {}
    if sample.within:  # The test then looks twice: at each level, and over all of them.
        alpha /= 2
    for grouping in sample.groupings:
        cells = Cells.compared(sample, grouping, by_level=False)
        needed = [patients_to_find(q, cells, gap=gap, power=power, alpha=alpha) for q in questions]
        if sample.within:
            by_level = Cells.cross(grouping, sample.within, sample.patients)
            needed = [
                np.ceil(pooled * cost_of_levels(question, by_level))
                for pooled, question in zip(needed, questions, strict=True)
            ]
        index = pd.Index(grouping.labels, name="group")
        by_class = [pd.DataFrame({"needed": each}, index) for each in needed]
        tables[grouping.name] = join_classes(by_class, questions)
    return part.groups[["patients"]].assign(needed=sample.stack(tables)["needed"].astype("Int64"))
