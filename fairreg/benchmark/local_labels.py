"""What a few labelled cases from another hospital would do for each model of a study."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fairreg.benchmark.choice import Fits
from fairreg.benchmark.trials import Outputs, StudyData, Trial
from fairreg.data.groups import Codes, Floats
from fairreg.data.predictions import Predictions
from fairreg.data.rows import Rows
from fairreg.data.targets import Threshold
from fairreg.deployment.adaptation import FEWEST_PATIENTS, Adaptation, DecisionPolicy, ScoredSite
from fairreg.deployment.models import features_of
from fairreg.deployment.shift import measure
from fairreg.errors import InputError
from fairreg.metrics.metric import get_metric
from fairreg.report.statements import Statement
from fairreg.report.statements.adaptation import AdaptedAtCohort, NotAdapted
from fairreg.report.statements.studies import NAMES
from fairreg.stats.paired.performance import mean_gap, overall

METRICS = ("auc", "sensitivity", "specificity", "delta_ed")
COLUMNS = [f"{metric}_{stage}" for metric in METRICS for stage in ("before", "after")]


def check_local_labels(n_labels: Any, *, has_cohorts: bool) -> None:
    """Refuse too few labels, and a study that has no other hospital."""
    if n_labels is None:
        return
    if not isinstance(n_labels, int | np.integer) or n_labels < FEWEST_PATIENTS:
        raise InputError(
            f"local_labels must be a whole number from {FEWEST_PATIENTS} up, not {n_labels!r}."
        )
    if not has_cohorts:
        raise InputError("local_labels are another hospital's. Give sites= or external= too.")


def draw(rows: Rows, n_labels: int, seed: int) -> tuple[Codes, Codes]:
    """Random patients' rows to label, at most `n_labels` of them, and the other patients' rows."""
    patients = pd.factorize(rows.patients)[0]
    order = np.random.default_rng(seed).permutation(patients.max() + 1)
    labelled = np.isin(patients, order[np.cumsum(np.bincount(patients)[order]) <= n_labels])
    return np.flatnonzero(labelled), np.flatnonzero(~labelled)


def adapt(
    data: StudyData, trial: Trial, fitted: Any, threshold: Threshold, rows: Rows, scores: Floats
) -> Outputs | None:
    """The adapted model's outputs for a cohort's other rows, unless either part has too few."""
    assert data.local_labels is not None
    y, features = data.target.encode(rows.labels, "y"), features_of(fitted, rows.inputs)
    drawn = draw(rows, data.local_labels, trial.split.seed)
    shifted = measure(fitted, rows.inputs.take(drawn[0]), rows.patients[drawn[0]]).shifted
    site = ScoredSite(data.target, y, scores, features, rows.patients, shifted)
    labelled, others = map(site.take, drawn)
    columns = labelled.learnable(data.positive)
    if not (columns and others.learnable(data.positive)):
        return None
    policy = DecisionPolicy(data.positive, threshold, data.rules_of(trial.method))
    adaptation = Adaptation.fit(labelled, policy, columns)
    adapted = adaptation.probabilities(data.target, others.scores, others.features)
    return data.decided(adapted, adaptation.threshold(data.target))


def tabulate(data: StudyData, fits: Fits) -> pd.DataFrame:
    """By cohort and method, the means over the fits, on the rows that were not labelled."""
    records, n_labels = [], data.local_labels or 0
    for method, repeats in fits.items():
        for trial, outcome in (fit for folds in repeats.values() for fit in folds.items()):
            for cohort, after in outcome.adapted.items():
                there = replace(data, rows=data.cohorts(trial.split)[cohort])
                others = draw(there.rows, n_labels, trial.split.seed)[1]
                both = outcome.outside[cohort].take(others), after
                figures = (_figures(there.predictions(others, outputs)) for outputs in both)
                records.append([cohort, method, *np.column_stack(list(figures)).ravel()])
    table = pd.DataFrame(records, columns=["cohort", "method", *COLUMNS])
    return table.groupby(["cohort", "method"], sort=False).mean()


def statement(table: pd.DataFrame, cohort: str, method: str, n_labels: int) -> Statement:
    """What adapting does for one method at one cohort."""
    if (cohort, method) not in table.index:
        return NotAdapted(cohort, method, n_labels)
    pairs = table.loc[[(cohort, method)]].to_numpy().reshape(-1, 2)
    moves = zip((NAMES.get(metric, metric) for metric in METRICS), pairs, strict=True)
    defined = {name: (old, new) for name, (old, new) in moves if not np.isnan(old + new)}
    return AdaptedAtCohort(cohort, method, n_labels, defined)


def _figures(predictions: Predictions) -> list[float]:
    figures = overall(predictions) | {"delta_ed": mean_gap(predictions, get_metric("delta_ed"))}
    return [figures[metric] for metric in METRICS]
