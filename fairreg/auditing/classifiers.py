"""The audit of one classifier, and the paired comparison of two."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fairreg.auditing.measurement import measure_changes, measure_part
from fairreg.auditing.reports import Audit, FindingsAudit, PairedAudit, PairedFindingsAudit
from fairreg.data.containers import check_aligned
from fairreg.data.disclosure import MIN_GROUP_SIZE
from fairreg.data.orders import Ordered
from fairreg.data.predictions import PredictedPart, Predictions
from fairreg.data.requirements import Floors, read_requirement
from fairreg.errors import FairregWarning, InputError
from fairreg.metrics.metric import Metric, Metrics, name_metrics
from fairreg.stats.extra_metrics import BUNDLED
from fairreg.stats.gap_tests import in_threads, measure_gaps
from fairreg.stats.group_table import FEWEST_PATIENTS

SHARED_THRESHOLD = "as for the first model, since some groups' scores are the same in both"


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
    require: Any = None,
    ordered: Ordered = None,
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
        is that of the worst level. ``standardised`` of the result has the adjusted gaps.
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
    require : mapping, optional
        The rates that every group must reach, as ``{"sensitivity": 0.9, "specificity": 0.5}``;
        also ``"ppv"`` and ``"npv"``. One of several findings gets its own as
        ``{"Mass": {"sensitivity": 0.8}}``. See ``requirements`` and ``passed`` of the result.
    ordered : str, list, mapping or True, optional
        The attributes along which to test for a trend, besides any ordered Categorical. They may be
        continuous. Words need their levels, as ``{"tone": ["light", "medium", "dark"]}``. See
        ``trends`` of the result.

    Returns
    -------
    Audit, or for several findings a FindingsAudit

    Notes
    -----
    **Thresholds.** The prevalence rule goes by rank, so it suits percentages, logits and ratings
    too. A rule is applied to the audited rows, and the intervals treat its result as fixed. A
    number off the scores' scale is refused; one between 0 and 1 on other scores than probabilities
    gives a warning, and no verdict of "no difference". Scores of two whole numbers are decisions,
    with no AUC and no calibration.

    A model that finds under a tenth of the cases, and flags under half as many rows as there are
    cases, has small gaps whether it is fair or not. It is not cleared, and a gap of 0 in its
    decisions is undefined. The same holds for a model that flags nearly everyone.

    **Classes.** Each of more than two is judged against the rest: gaps take the worst class, and
    AUCs the mean. With `pos_label`, only that class is judged. Columns of scores are matched as in
    `auc`. Pandas arguments whose indexes are in different orders are refused.

    **Patients.** Without `patients`, repeated images make gaps look surer than they are. Rows that
    look like copies give a warning and a finding.

    **Not recorded.** This group is always shown. It takes part in the gaps if it has 20 rows of
    each class or a tenth of all rows, since a few blank cells would otherwise set every gap by
    chance. Clearly more errors in a smaller one still keep the model from being cleared.

    **Tiny groups.** If an attribute's groups below `min_group_size` together have clearly more
    errors than the rest, the model is not cleared. Where a tiny group's cases would follow by
    subtraction, the number of cases is also blank for the next smallest group and for the
    intersection. With `within`, a thinly spread group is compared in all levels, unless its tiny
    cells hold too few patients even together, and a gap's ``level`` is "withheld" where it would
    point at too few.

    **Confounders.** With `within`, a gap and its noise floor grow as the levels get smaller. The
    test also adds the evidence up across levels. ``groups``, ``summary`` and the figures pool them.

    **Orders.** Levels are read from numbers, from numerals such as ``IV``, ``Type 4``, ``Q1`` and
    ``III-IV``, or from bands such as ``<40`` and ``60+``. They are equally spaced, and one that no
    row has keeps its place. An unclear order is refused. The line leaves out tiny groups and
    unknown values, among them codes such as -1 outside the scale. An attribute with more than 12
    distinct numbers is continuous: its slope uses each row's value, and its quartiles are the
    groups. ``.cat.as_unordered()`` removes a false order, such as pandas gives to a Stata file's
    labels.

    **More metrics.** A gap joins ``gaps``, and any other metric ``summary``. Its function gets 0/1
    labels and the groups' names.

    The statistical methods are under `Audit.methods`.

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
    named = name_metrics(metrics, BUNDLED)
    predictions = Predictions.check(
        y,
        y_score,
        y_pred=y_pred,
        threshold=threshold,
        threshold_origin=threshold_origin,
        pos_label=pos_label,
        min_group_size=min_group_size,
        ordered=ordered,
        **who,
    )
    names = model_name or name_of(y_score, y_pred), target_name or name_of(y)
    return audit_predictions(
        predictions, *names, metrics=named, n_boot=n_boot, seed=random_state, require=require
    )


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
    require: Any = None,
    ordered: Ordered = None,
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
        As in `audit`, and so are `target_name`, `min_group_size` and `ordered`.
    require : mapping, optional
        As in `audit`. Both models are judged, and the pair has ``passed`` if the second has.

    Returns
    -------
    PairedAudit, or for several findings a PairedFindingsAudit
    """
    for name, pair in {"y_pred": y_pred, "model_names": model_names}.items():
        if pair is not None and not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise InputError(f"{name} must be a pair: the first model's, and the second's.")
    scores, decided = (y_score_before, y_score_after), y_pred or (None, None)
    who = {"sensitive_features": sensitive_features, "patients": patients, "within": within}
    check_aligned(y=y, y_score_before=scores[0], y_score_after=scores[1], y_pred=y_pred, **who)
    rules = _for_each_model(threshold, "threshold")
    if not isinstance(threshold, tuple | list) and any(given is None for given in decided):
        rules = [threshold if given is None else None for given in decided]
    origins = _for_each_model(threshold_origin, "threshold_origin")
    named = name_metrics(metrics, BUNDLED)
    read = partial(
        Predictions.check,
        y,
        pos_label=pos_label,
        min_group_size=min_group_size,
        ordered=ordered,
        **who,
    )
    before, after = (
        read(y_score=scores[k], y_pred=decided[k], threshold=rules[k], threshold_origin=origins[k])
        for k in range(2)
    )
    if y_pred is not None:
        before, after = before.map(_without_other_answers), after.map(_without_other_answers)
    if all(rule is None for rule in rules):
        after = after.map(lambda part: _on_one_scale(before.parts[part.name], part))
    for name, part in before.parts.items():
        if (n_old := len(part.questions)) != (n_new := len(after.parts[name].questions)):
            raise InputError(
                f"y_score_before has scores for {n_old} classes and y_score_after for {n_new}. "
                "Pass scores of the same classes for both."
            )
    names = [n or name_of(scores[k], decided[k]) for k, n in enumerate(model_names or ("", ""))]
    options: dict[str, Any] = {
        "metrics": named,
        "n_boot": n_boot,
        "seed": random_state,
        "require": require,
    }
    old = audit_predictions(before, names[0], target_name or name_of(y), **options)
    new = audit_predictions(after, names[1], target_name or name_of(y), **options)
    kind: type[PairedAudit] = PairedFindingsAudit if old.several else PairedAudit
    return kind(before=old, after=new, parts=measure_changes(old, new))


def audit_predictions(
    predictions: Predictions,
    model_name: str | None = None,
    target_name: str | None = None,
    *,
    metrics: dict[str, Metric] | None = None,
    n_boot: int = 1000,
    seed: int | None = 0,
    require: Any = None,
) -> Audit:
    """`audit`, of arguments that are already checked."""
    if predictions.sample.weights is not None:
        raise InputError("An audit counts patients and cases, so it takes no sample_weight.")
    findings = [each.name for each in predictions.labels if predictions.target.findings]
    named, required = metrics or {}, read_requirement(require, findings)
    tests = measure_gaps(predictions, metrics=named, n_boot=n_boot, seed=seed)
    if not tests:
        raise InputError("y has one class. An audit needs two or more.")
    measured = in_threads(lambda n: measure_part(predictions.parts[n], tests[n], named), [*tests])
    parts = dict(zip(tests, measured, strict=True))
    shared: dict[str, Any] = {"model_name": model_name, "n_boot": n_boot, "seed": seed}
    if predictions.target.findings:
        by_target = {}
        for name, part in parts.items():
            alone = tests[name].alone()
            own = {
                None: replace(
                    part, tested=alone.gaps, disparities=alone.disparities, each_trend=alone.trends
                )
            }
            floors: dict[Any, Floors] = {None: required[name]} if name in required else {}
            by_target[name] = Audit(
                predictions.only(name), own, target_name=str(name), required=floors, **shared
            )
        result: Audit = FindingsAudit(
            predictions, parts, by_target=by_target, required=required, **shared
        )
    else:
        result = Audit(predictions, parts, target_name=target_name, required=required, **shared)
    for caution in result.cautions:
        warnings.warn(caution, FairregWarning, stacklevel=3)
    return result


def name_of(*columns: object) -> str | None:
    """The first name of a Series that is in words."""
    names = (getattr(column, "name", None) for column in columns)
    return next((name for name in names if isinstance(name, str) and name), None)


def _for_each_model(given: Any, argument: str) -> list[Any]:
    both = list(given) if isinstance(given, tuple | list) else [given, given]
    if len(both) != 2:
        raise InputError(
            f"{argument}={given!r} must be one for both models, or one for each. For several "
            "findings, pass a mapping from finding to threshold."
        )
    return both


def _without_other_answers(part: PredictedPart) -> PredictedPart:
    """Either model may decide something that is no class, such as "unsure". That is a miss."""
    if len(part.questions) == 1:
        return part
    return replace(part, questions=[q for q in part.questions if q.truth.any()])


def _on_one_scale(first: PredictedPart, second: PredictedPart) -> PredictedPart:
    """The second model at the first's threshold, if it leaves a whole group's scores unchanged.

    A threshold of its own would change that group's decisions, and blame the second model for it.
    """
    if first.point.threshold is None or second.point.threshold is None:
        return second
    old, new = first.questions[0].scores, second.questions[0].scores
    codes, changed = first.sample.groupings[-1].codes, ~np.isclose(old, new, rtol=1e-5, atol=0)
    unchanged = (np.bincount(codes, changed) == 0) & (np.bincount(codes) >= FEWEST_PATIENTS)
    if not unchanged.any() or not np.ptp(old[unchanged[codes]]):
        return second
    return second.at_threshold(first.point.threshold, SHARED_THRESHOLD)
