"""The paired comparison of two models."""

from dataclasses import replace
from typing import Any

import numpy as np

from fairreg.auditing.measurement import run_audit
from fairreg.auditing.multilabel.audits import FindingRows, audit_findings, pair_each_finding
from fairreg.auditing.pair_measurement import pair_audits
from fairreg.auditing.reports import PairedAudit
from fairreg.auditing.results import Subject
from fairreg.auditing.sample import ModelOutputs, Sample, name_of
from fairreg.data.containers import check_aligned, unwrap
from fairreg.data.disclosure import MIN_GROUP_SIZE
from fairreg.data.findings import holds_findings
from fairreg.errors import InputError
from fairreg.metrics.metric import Metrics, name_metrics
from fairreg.stats.extra_metrics import BUNDLED
from fairreg.stats.group_table import FEWEST_PATIENTS


def audit_pair(
    y: Any,
    y_score_before: Any = None,
    y_score_after: Any = None,
    *,
    sensitive_features: Any,
    threshold: Any = None,
    pos_label: Any = None,
    patients: Any = None,
    within: Any = None,
    metrics: Metrics = None,
    n_boot: int = 1000,
    random_state: int | None = 0,
    y_pred: tuple[Any, Any] | None = None,
    model_names: tuple[str, str] | None = None,
    target_name: str | None = None,
    threshold_origin: str | tuple[str | None, str | None] | None = None,
    min_group_size: int = MIN_GROUP_SIZE,
) -> PairedAudit | Any:
    """Compare two models on the same rows: the change in errors, AUC and gaps, with intervals.

    Parameters
    ----------
    y_score_before, y_score_after : array-like
        The two models' scores. A change is the second's value minus the first's.
    threshold : float, str, mapping or a pair of them, optional
        One for both models, or one for each, where None is the default of `audit`. A rule is
        applied to each model's own scores. If none is given and the second model leaves a whole
        group's scores as they were, the two share a scale, and both get the first's threshold.
        A list is always a pair, so give findings their own in a mapping.
    y_pred, model_names, threshold_origin : pair, optional
        Each model's own decisions, or None; its name; and where its decisions came from.
    y, sensitive_features, pos_label, patients, within, metrics, n_boot, random_state
        As in `audit`, and so are `target_name` and `min_group_size`.

    Returns
    -------
    PairedAudit, or for several findings a PairedFindingsAudit
    """
    for name, pair in {"y_pred": y_pred, "model_names": model_names}.items():
        if pair is not None and not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise InputError(f"{name} must be a pair: the first model's, and the second's.")
    scores, decisions = (y_score_before, y_score_after), y_pred or (None, None)
    who = {"sensitive_features": sensitive_features, "patients": patients, "within": within}
    check_aligned(y=y, y_score_before=scores[0], y_score_after=scores[1], y_pred=y_pred, **who)
    rules = _for_each_model(threshold, "threshold")
    if not isinstance(threshold, tuple | list) and any(given is None for given in decisions):
        rules = [threshold if given is None else None for given in decisions]
    origins = _for_each_model(threshold_origin, "threshold_origin")
    by_default = all(rule is None for rule in rules)
    subjects = [
        Subject(name or name_of(scores[k]) or name_of(decisions[k]), target_name or name_of(y))
        for k, name in enumerate(model_names or (None, None))
    ]
    y, named = unwrap(y, "y"), name_metrics(metrics, BUNDLED)
    if holds_findings(y):
        rows = FindingRows.check(y, pos_label, **who, min_group_size=min_group_size)
        each = [rows.outputs(scores[k], rules[k], decisions[k], origins[k]) for k in range(2)]
        if by_default:
            each[1] = {n: _on_one_scale(each[0][n], each[1][n], s) for n, s in rows.samples.items()}
        old, new = (
            audit_findings(rows, models, subject, named, n_boot, random_state)
            for models, subject in zip(each, subjects, strict=True)
        )
        return pair_each_finding(old, new, named, random_state)
    first = ModelOutputs.check(y, scores[0], rules[0], pos_label, decisions[0], origins[0])
    second = ModelOutputs.check(y, scores[1], rules[1], pos_label, decisions[1], origins[1])
    if y_pred is not None and len(first.questions) > 1:
        # Either model may decide something that is no class, such as "unsure". That is a miss.
        first, second = (
            replace(model, questions=[q for q in model.questions if q.truth.any()])
            for model in (first, second)
        )
    if len(first.questions) != len(second.questions):
        raise InputError(
            f"y_score_before has scores for {len(first.questions)} classes and y_score_after for "
            f"{len(second.questions)}. Pass scores of the same classes for both."
        )
    sample = Sample.check(len(first.questions[0].truth), **who, min_group_size=min_group_size)
    if by_default:
        second = _on_one_scale(first, second, sample)
    before, after = (
        replace(run_audit(model, sample, named, n_boot, random_state), subject=subject)
        for model, subject in zip((first, second), subjects, strict=True)
    )
    return pair_audits(before, after, named, random_state)


def _for_each_model(given: Any, argument: str) -> list[Any]:
    both = list(given) if isinstance(given, tuple | list) else [given, given]
    if len(both) != 2:
        raise InputError(
            f"{argument}={given!r} must be one for both models, or one for each. For several "
            "findings, pass a mapping from finding to threshold."
        )
    return both


def _on_one_scale(first: ModelOutputs, second: ModelOutputs, sample: Sample) -> ModelOutputs:
    """The second model at the first's threshold, if it leaves a whole group's scores unchanged.

    A threshold of its own would change that group's decisions, and blame the second model for it.
    """
    if first.threshold is None or second.threshold is None:
        return second
    old, new = first.questions[0].scores, second.questions[0].scores
    codes, changed = sample.groupings[-1].codes, ~np.isclose(old, new, rtol=1e-5, atol=0)
    unchanged = (np.bincount(codes, changed) == 0) & (np.bincount(codes) >= FEWEST_PATIENTS)
    if not unchanged.any() or not np.ptp(old[unchanged[codes]]):
        return second
    origin = "as for the first model, since some groups' scores are the same in both"
    return second.at_threshold_of(first, origin)
