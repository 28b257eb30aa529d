"""What a search refuses before any training."""

import warnings
from typing import Any

import numpy as np

from fairreg.benchmark.decisions import has_own_threshold, last_step
from fairreg.benchmark.entries import Method
from fairreg.benchmark.trials import StudyData
from fairreg.errors import FairregWarning, InputError, preview
from fairreg.methods import protocol
from fairreg.metrics.metric import Metric
from fairreg.metrics.selection import SelectionRule, score_candidate


def check_methods(methods: list[Method], threshold: Any) -> None:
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
    if apart := [m.label for m in given if _threshold_of(m) != repr(threshold)]:
        raise InputError(
            f"A threshold is set for {preview(dict.fromkeys(apart))}, but FairSearch compares all "
            "candidates at one operating point. Pass it as FairSearch(threshold=...) instead."
        )


def _threshold_of(method: Method) -> str:
    return repr(getattr(last_step(method.estimator), "threshold", None))


def check_metric(bench: StudyData, metric: Metric, name: str) -> None:
    """Refuse a gap that these rows leave undefined, whatever the model."""
    attributes = bench.compared_groups(np.arange(len(bench.rows)))
    rng = np.random.default_rng(0)
    scores = rng.dirichlet(np.ones(bench.target.n_outputs), len(bench.rows))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FairregWarning)
        decisions = bench.target.decide(scores, None, None)
        rule = SelectionRule.parse(metric)
        gap = score_candidate(bench.target, bench.y, scores, decisions, attributes, rule).gap
    if np.isnan(gap):
        raise InputError(
            f"{name} is undefined on these rows, where too few groups have the classes that it "
            "needs. Merge groups, or choose another metric."
        )
