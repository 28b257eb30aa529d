"""What a search refuses before any training."""

import warnings
from typing import Any

import numpy as np

from fairreg.benchmark.decisions import has_own_threshold, last_step
from fairreg.benchmark.entries import Method
from fairreg.benchmark.trials import Outputs, StudyData
from fairreg.data.thresholds import DEFAULT_RULE
from fairreg.errors import FairregWarning, InputError, preview
from fairreg.methods import protocol
from fairreg.metrics.metric import Metric
from fairreg.metrics.selection import Candidate, SelectionRule
from fairreg.repair.base import Postprocessor


def check_methods(
    methods: list[Method], postprocessors: list[Postprocessor], threshold: Any
) -> None:
    """Refuse a candidate that cannot be compared with the others."""
    for each in postprocessors:
        each.check_params()
    if deciders := [m.label for m in methods if not protocol.gives_scores(m.estimator)]:
        raise InputError(
            f"FairSearch keeps to a budget of AUC, and {preview(deciders)} gives no scores. Use "
            "compare for it."
        )
    if selecting := [m.label for m in methods if protocol.setting(m.estimator, "selection", None)]:
        raise InputError(
            f"selection is set for {preview(dict.fromkeys(selecting))}, but FairSearch refits on "
            "all rows, so none are left to choose an epoch on. Leave selection out."
        )
    given = [m for m in methods if has_own_threshold(m)]
    apart = [m.label for m in given if _threshold_of(m) != repr(threshold)]
    shared = (repr(DEFAULT_RULE), repr(threshold))
    apart += [type(each).__name__ for each in postprocessors if repr(each.threshold) not in shared]
    if apart:
        raise InputError(
            f"A threshold is set for {preview(dict.fromkeys(apart))}, but FairSearch compares all "
            "candidates at one operating point. Pass it as FairSearch(threshold=...) instead."
        )


def _threshold_of(method: Method) -> str:
    return repr(getattr(last_step(method.estimator), "threshold", None))


def check_metric(data: StudyData, metric: Metric, name: str) -> None:
    """Refuse a gap that these rows leave undefined, whatever the model."""
    n_rows = len(data.rows)
    scores = np.random.default_rng(0).dirichlet(np.ones(data.target.n_outputs), n_rows)
    guesses = Outputs(scores, data.target.decide(scores, None, None))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FairregWarning)
        predictions = data.predictions(np.arange(n_rows), guesses)
        gap = Candidate.of(predictions, SelectionRule.parse(metric)).gap
    if np.isnan(gap):
        raise InputError(
            f"{name} is undefined on these rows, where too few groups have the classes that it "
            "needs. Merge groups, or choose another metric."
        )
