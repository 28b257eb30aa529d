"""The audit of one model."""

from dataclasses import replace
from typing import Any

from fairreg.auditing.measurement import run_audit
from fairreg.auditing.multilabel.audits import FindingRows, audit_findings
from fairreg.auditing.reports import Audit
from fairreg.auditing.results import Subject
from fairreg.auditing.sample import ModelOutputs, Sample, name_of
from fairreg.data.containers import check_aligned, unwrap
from fairreg.data.disclosure import MIN_GROUP_SIZE
from fairreg.data.findings import holds_findings
from fairreg.metrics.metric import Metrics, name_metrics
from fairreg.stats.extra_metrics import BUNDLED


def audit(
    y: Any,
    y_score: Any = None,
    *,
    sensitive_features: Any,
    threshold: Any = None,
    pos_label: Any = None,
    patients: Any = None,
    within: Any = None,
    metrics: Metrics = None,
    n_boot: int = 1000,
    random_state: int | None = 0,
    y_pred: Any = None,
    model_name: str | None = None,
    target_name: str | None = None,
    threshold_origin: str | None = None,
    min_group_size: int = MIN_GROUP_SIZE,
) -> Audit | Any:
    """Measure a model in every group, and tell the gaps between groups from sampling noise.

    Parameters
    ----------
    y : array-like of shape (n,) or (n, findings)
        The true classes; or for each finding 1, 0, or missing for unknown.
    y_score : array-like of shape (n,) or (n, classes), optional
        The positive class's scores, or one column for each class in sorted order. Findings' columns
        are matched by name, or else by position.
    sensitive_features : array-like, Series, DataFrame or dict
        One attribute or several. Each is audited, and so is their intersection, ``"joint"``.
        Rows without a value are the group "not recorded".
    threshold : float, str or mapping, optional
        A number, ``"prevalence"`` or ``"sensitivity:0.9"``. A score at or above it is positive.
        By default, as many rows are flagged as there are cases, and scores of only 0 and 1 are
        decisions. With more than two classes and no `pos_label`, the top class is decided. Of
        several findings, each gets the rule, or its own from a mapping.
    pos_label : optional
        The positive class; needed for two labels other than 0/1 or booleans.
    patients : array-like of shape (n,), optional
        Ids that make patients, not rows, the independent units.
    within : array-like, Series or DataFrame, optional
        A confounder such as the site. Groups are then compared only inside its levels, and a gap
        is that of the worst level.
    metrics : sequence or dict of str or Metric, optional
        More metrics. Each is called up to ``2 * n_boot`` times for each attribute.
    n_boot : int
        The number of shuffles and resamples.
    random_state : int or None
        Their seed.
    y_pred : array-like of shape (n,), optional
        The classes that the model decided, in place of a threshold. Scores are then optional.
    model_name, target_name : str, optional
        What the report calls the model and the finding. By default, the names of the Series.
    threshold_origin : str, optional
        For the report: where the threshold or `y_pred` came from, such as ``"set on the
        validation patients"``.
    min_group_size : int
        A group with fewer patients would show their diagnoses. Only its size is given, and it takes
        no part in the gaps. Its rows count in the overall figures.

    Returns
    -------
    Audit, or for several findings a FindingsAudit

    Examples
    --------
    >>> y, score = [0, 1] * 100, [0.2, 0.8] * 50 + [0.2, 0.4] * 50
    >>> found = audit(y, score, sensitive_features={"sex": ["M"] * 100 + ["F"] * 100})
    >>> gap = found.gaps.loc[("sex", "delta_ed")]
    >>> print(gap["value"], gap["lower_group"], gap["exceeds_noise"])
    1.0 F True
    """
    who = {"sensitive_features": sensitive_features, "patients": patients, "within": within}
    check_aligned(y=y, y_score=y_score, y_pred=y_pred, **who)
    subject = Subject(model_name or name_of(y_score) or name_of(y_pred), target_name or name_of(y))
    y, named = unwrap(y, "y"), name_metrics(metrics, BUNDLED)
    if holds_findings(y):
        rows = FindingRows.check(y, pos_label, **who, min_group_size=min_group_size)
        models = rows.outputs(y_score, threshold, y_pred, threshold_origin)
        return audit_findings(rows, models, subject, named, n_boot, random_state)
    model = ModelOutputs.check(y, y_score, threshold, pos_label, y_pred, threshold_origin)
    sample = Sample.check(len(model.questions[0].truth), **who, min_group_size=min_group_size)
    return replace(run_audit(model, sample, named, n_boot, random_state), subject=subject)
