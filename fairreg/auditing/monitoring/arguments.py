"""`monitor`: reads its arguments, and fixes each threshold on the baseline."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from fairreg.auditing.classifiers import name_of
from fairreg.auditing.monitoring.measurement import Timeline, Watched, measure_periods
from fairreg.auditing.monitoring.result import Monitoring
from fairreg.auditing.results import OVERALL
from fairreg.data.containers import check_aligned
from fairreg.data.disclosure import MIN_GROUP_SIZE
from fairreg.data.groups import Flags
from fairreg.data.late_labels import with_stand_ins
from fairreg.data.periods import read_periods
from fairreg.data.predictions import PredictedPart, Predictions
from fairreg.data.requirements import read_requirement
from fairreg.data.targets import Question
from fairreg.errors import FairregWarning, InputError, preview
from fairreg.report.statements import monitoring as says
from fairreg.stats.limits import MAX_TABLE_ROWS, check_cells
from fairreg.stats.sequential import FEWEST_TO_TEST


def monitor(
    y: Any,
    y_score: Any = None,
    *,
    sensitive_features: Any,
    periods: Any,
    every: str | None = None,
    baseline: Any = None,
    threshold: Any = None,
    pos_label: Any = None,
    patients: Any = None,
    require: Any = None,
    y_pred: Any = None,
    model_name: str | None = None,
    target_name: str | None = None,
    threshold_origin: str | None = None,
    min_group_size: int = MIN_GROUP_SIZE,
) -> Monitoring:
    """Follow a model's errors in every group over time, and raise an alarm when they get worse.

    If nothing changes, the chance of any alarm is at most 5%, over all groups and periods together.
    A later period never changes an earlier one's alarms.

    Parameters
    ----------
    y : array-like of shape (n,) or (n, findings)
        As in `audit`, and missing or "pending" where a label has not come yet. Such a row counts
        only in the share flagged.
    periods : array-like of shape (n,)
        Each row's date, or a label that shows its order in time, such as ``"2026Q1"`` or 3.
    every : {"day", "week", "month", "quarter", "year"}, optional
        Gathers dates into periods of this length.
    baseline : label or list of labels, optional
        The periods that later ones are compared with; by default the first.
    threshold : float, str or mapping, optional
        As in `audit`. A rule, also the default one, is applied once, to the baseline's rows.
    patients : array-like of shape (n,), optional
        Ids, which allow for several rows of one patient in a period or across periods.
    require : mapping, optional
        As in `audit`. A rate that is clearly below its floor raises an alarm.
    y_score, sensitive_features, pos_label, y_pred, model_name, target_name, threshold_origin
        As in `audit`, and so is `min_group_size`, which applies in each period.

    Returns
    -------
    Monitoring

    Notes
    -----
    **Periods.** Dates may look like ``2026-01-31 14:05``, ``31/01/2026``, ``31-Jan-26`` or
    ``20260131``, and labels like ``2026Q1``, ``26Q1``, ``Jan 2026`` or ``week 9``. Other labels
    need an ordered Categorical. Day and month are read in the one order that suits all the dates.
    An order that is unclear is refused, and so is a single period. Periods before the end of the
    baseline are shown, but not judged.

    **Late labels.** The share flagged never alarms, since it also follows prevalence; but while
    most of the latest labels are awaited, the findings say if it has moved. If flagged patients get
    their labels sooner than the others, sensitivity looks too good, and you get a warning.

    **Small groups.** A rate is shown from 5 patients in a period, and tested from 10 in the periods
    that are compared. A group that first appears after the baseline is compared with its own first
    periods. Each of several findings or classes needs 10 patients with it and 10 without in the
    baseline, or it is named and left out.

    **Method.** After each period, the last 1, 2, 3, 4, 6, 8, 11... periods are compared with all
    those before them, since the baseline alone would be too noisy a reference. A rate must also lie
    below the baseline's. An alarm ends once the latest periods are clearly back near the old rate.
    The first eight looks share three quarters of the 5% equally, and after that the first k looks
    use all but 2/k of it. The tests of one look share its part by Bonferroni's rule, with most
    weight on the groups' sensitivities.

    Periods are left out of the reference if they were better than the baseline at a one-sided level
    of 10%, and by over a third of the fall being tested. A noisy baseline can hide such a gain.
    Losing it again then alarms, although nothing is worse than at the baseline. A stricter rule
    would miss more true falls; a longer baseline helps with both.

    Examples
    --------
    >>> y, sex = [0, 1] * 400, ["F", "F", "M", "M"] * 200
    >>> score = [0.2, 0.8] * 200 + [0.2, 0.3, 0.2, 0.8] * 100
    >>> year = [2025] * 400 + [2026] * 400
    >>> watch = monitor(y, score, sensitive_features={"sex": sex}, periods=year, threshold=0.5)
    >>> print(*watch.alarms.query("attribute == 'sex'").iloc[0][["period", "group", "quantity"]])
    2026 F sensitivity
    """
    who = {"sensitive_features": sensitive_features, "patients": patients}
    check_aligned(y=y, y_score=y_score, y_pred=y_pred, periods=periods, **who)
    filled, known = with_stand_ins(y)
    timeline = Timeline.of(read_periods(periods, len(known), every), baseline)
    decided = Predictions.check(
        filled,
        y_score,
        y_pred=y_pred,
        threshold=threshold,
        threshold_origin=threshold_origin,
        pos_label=pos_label,
        min_group_size=min_group_size,
        **who,
    )
    if OVERALL in decided.sample.attributes.names:
        raise InputError(f"An attribute is named {OVERALL!r}, as all patients are. Rename it.")
    findings = [each.name for each in decided.labels if decided.target.findings]
    required = read_requirement(require, findings)
    watched, parts, too_rare = [], {}, []
    for labels in decided.labels:
        real = known[:, labels.column or 0]
        part, at_baseline = decided.parts.get(labels.name), real & timeline.in_baseline
        asked = part.questions if part else [Question(1, labels.y == 1)]
        enough = [_has_enough(question, at_baseline, decided) for question in asked]
        classes = [question.label if len(asked) > 1 else None for question in asked]
        too_rare += [(labels.name, c) for c, ok in zip(classes, enough, strict=True) if not ok]
        if part and any(enough):
            part = _decided_as_at(at_baseline, part)
            parts[part.name] = _labelled(part, real)
            floors = required.get(part.name, {})
            each = zip(classes, part.questions, enough, strict=True)
            watched += [Watched(part.name, c, q, real, floors) for c, q, ok in each if ok]
    if not watched:
        raise InputError(
            f"The baseline, {preview(timeline.baseline_names, 4)}, has too few cases to compare "
            f"later periods with. It needs labels for {FEWEST_TO_TEST} patients with the finding "
            f"and {FEWEST_TO_TEST} without. Name more periods in baseline= (--baseline), or gather "
            "dates into longer ones with every= (--every)."
        )
    _check_size(decided, len(watched), len(timeline.rows))
    result = Monitoring(
        predictions=replace(decided, parts=parts),
        timeline=timeline,
        measured=measure_periods(watched, decided.sample, timeline),
        required=required,
        unwatched=tuple(says.NotMonitored(label).about(name) for name, label in too_rare),
        model_name=model_name or name_of(y_score, y_pred),
        target_name=target_name or name_of(y),
    )
    for caution in result.cautions:
        warnings.warn(caution, FairregWarning, stacklevel=2)
    return result


def _has_enough(question: Question, rows: Flags, predictions: Predictions) -> bool:
    patients, truth = predictions.sample.patients, question.truth
    return all(len(np.unique(patients[rows & side])) >= FEWEST_TO_TEST for side in (truth, ~truth))


def _decided_as_at(baseline: Flags, part: PredictedPart) -> PredictedPart:
    """A threshold that followed later periods would hide the very changes that are looked for."""
    rule, question = part.point.rule, part.questions[0]
    if part.point.threshold is None or rule.name == "fixed":
        return part
    threshold = rule.choose(question.truth[baseline], question.scores[baseline])
    return part.at_threshold(threshold, f"{rule.origin(says.BASELINE_ROWS)}, and kept since")


def _labelled(part: PredictedPart, real: Flags) -> PredictedPart:
    """The part without the rows whose labels are stand-ins."""
    labels = replace(part.labels, rows=np.flatnonzero(real), y=part.labels.y[real])
    questions = [question.take(real) for question in part.questions]
    return PredictedPart.among(part.sample, labels, questions, part.point)


def _check_size(predictions: Predictions, n_questions: int, n_periods: int) -> None:
    n_groups = check_cells(predictions.sample)
    if n_questions * n_groups * n_periods > MAX_TABLE_ROWS:
        each = f", for each of {n_questions} classes or findings," * (n_questions > 1)
        raise InputError(
            f"{n_groups} groups in {n_periods} periods{each} are more than the limit, which is "
            f"{MAX_TABLE_ROWS:,} for their product. Monitor fewer attributes at a time, or use "
            "longer periods."
        )
