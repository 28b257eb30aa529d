"""The audit of any number per case."""

from typing import Any

import numpy as np
import pandas as pd

from fairreg.auditing.cautions import values_missing_unevenly
from fairreg.auditing.classifiers import name_of
from fairreg.auditing.reports import ValueAudit
from fairreg.data.containers import check_aligned
from fairreg.data.disclosure import MIN_GROUP_SIZE
from fairreg.data.groups import Floats, as_vector
from fairreg.data.sample import Sample
from fairreg.errors import InputError, preview
from fairreg.stats.cells import Cells
from fairreg.stats.gap_tests import measure_value_gaps
from fairreg.stats.group_table import SIZES, describe_values


def audit_values(
    values: Any,
    *,
    sensitive_features: Any,
    patients: Any = None,
    within: Any = None,
    greater_is_better: bool | None = None,
    n_boot: int = 1000,
    random_state: int | None = 0,
    model_name: str | None = None,
    value_name: str | None = None,
    min_group_size: int = MIN_GROUP_SIZE,
) -> ValueAudit:
    """Compare the mean of a number per case between groups: a Dice score, an error, a grade.

    Parameters
    ----------
    values : array-like of shape (n,)
        Rows with NaN are left out. The findings count them, and say if one group lacks more.
    greater_is_better : bool, optional
        Says which group is worse off. Without it, the findings say only whose mean is lower.
    value_name : str, optional
        For the report. By default, the name of a Series.
    sensitive_features, patients, within, n_boot, random_state, model_name, min_group_size
        As in `audit`.

    Returns
    -------
    ValueAudit

    Notes
    -----
    The intervals are Student's, widened for skewness. The test takes the larger of a group's own
    variance and the shared one. The group "not recorded" is compared from five patients on. There
    are no trends and no standardised gaps.

    Examples
    --------
    >>> dice = [0.9, 0.8] * 50 + [0.7, 0.6] * 50
    >>> found = audit_values(dice, sensitive_features={"sex": ["M"] * 100 + ["F"] * 100})
    >>> gap = found.gaps.loc[("sex", "mean_gap")]
    >>> print(round(gap["value"], 2), gap["lower_group"], gap["exceeds_noise"])
    0.2 F True
    """
    if greater_is_better not in (True, False, None):
        raise InputError(f"greater_is_better must be True or False, not {greater_is_better!r}.")
    who = {"sensitive_features": sensitive_features, "patients": patients, "within": within}
    check_aligned(values=values, **who)
    numbers = _as_numbers(values)
    known = ~np.isnan(numbers)
    everyone = Sample.check(len(numbers), **who, min_group_size=min_group_size)
    sample, numbers = everyone.take(known).without_empty_groups(), numbers[known]
    tests, groups = measure_value_gaps(numbers, sample, n_boot=n_boot, seed=random_state), {}
    for grouping in sample.groupings:
        table = describe_values(numbers, Cells.shown(sample, grouping))
        groups[grouping.name] = sample.withheld[grouping.name].apply(table, kept=SIZES)
    return ValueAudit(
        tested=tests.gaps,
        groups=sample.stack(groups),
        overall=describe_values(numbers, Cells.shown(sample)),
        sample=sample,
        n_boot=n_boot,
        disparities=tests.disparities,
        model_name=model_name,
        target_name=value_name or name_of(values),
        greater_is_better=None if greater_is_better is None else bool(greater_is_better),
        n_without_value=int(np.sum(~known)),
        doubts=values_missing_unevenly(~known, everyone),
    )


def _as_numbers(values: Any) -> Floats:
    given = pd.Series(as_vector(values, "values"))
    numbers = pd.to_numeric(given, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    faulty = np.isinf(numbers) | (np.isnan(numbers) & given.notna().to_numpy())
    if faulty.any():
        raise InputError(
            f"values must be finite numbers, and holds {preview(given[faulty].unique(), 3)} at "
            f"positions {preview(np.flatnonzero(faulty))}. Use NaN where a row has no value."
        )
    if np.isnan(numbers).all():
        raise InputError("values holds no number.")
    return numbers
