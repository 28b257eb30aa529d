"""The audit of one method's test rows in one repeat of a study."""

from dataclasses import replace
from typing import Any

import numpy as np

from fairreg.auditing.classifiers import audit_predictions
from fairreg.auditing.reports import Audit
from fairreg.benchmark.cohorts import INTERNAL
from fairreg.benchmark.results import StudyResults
from fairreg.data.predictions import PredictedPart
from fairreg.data.targets import reaches
from fairreg.errors import InputError, preview, unknown_name
from fairreg.report.statements.study_methods import Contender

RAW_SCORES = (
    "Each row was scored by the model of its own fold. AUCs here pool those scores as they are, "
    "and can differ a little from the study's, which ranks them within each fold."
)


def audit(
    study: StudyResults, method: str, repeat: int | None, cohort: str | None, **options: Any
) -> Audit:
    """`Study.audit`. The `options` are those of `audit_predictions`."""
    contender = _find(study, method)
    if (cohort := INTERNAL if cohort is None else str(cohort)) not in study.each_cohort:
        raise unknown_name("cohort", cohort, study.each_cohort)
    repeats = study.each_cohort[cohort].predictions.get(contender.label, {})
    if not repeats:
        where = "" if cohort == INTERNAL else f" at {cohort}"
        raise InputError(
            f"{contender.label} failed, and has no scores{where}. See the study's notes."
        )
    if (repeat := next(iter(repeats)) if repeat is None else repeat) not in repeats:
        raise InputError(f"repeat={repeat!r} must be one that finished: {preview(repeats)}.")

    trials = study.trials[study.trials["chosen"] & study.trials["method"].eq(contender.label)]
    if cohort == INTERNAL:
        fits = trials[trials["repeat"] == repeat]
    else:  # Each fold's model scored the whole cohort, and counts as a repeat there.
        whole, fold = divmod(repeat, study.run.get("cv") or 1)
        fits = trials[trials["repeat"] == whole]
        fits = fits[fits["fold"] == fold] if "fold" in fits else fits
    thresholds = list(fits["threshold"])
    predictions = repeats[repeat].map(lambda part: _as_audited(part, contender, thresholds))
    predictions = replace(predictions, sample=predictions.sample.without_empty_groups())

    place = "" if cohort == INTERNAL else f" at {cohort}"
    if "site" in fits and cohort not in study.protocol.splitting.sites:
        place += f", trained without {fits['site'].iloc[0]}"
    notes = [RAW_SCORES] if len(fits) > 1 else []
    if len(repeats) > 1:
        place += f" (repeat {repeat})"
        notes.append(
            f"This is one of {len(repeats)} repeats, so that no patient counts twice. The study's "
            "figures are means over all of them."
        )
    result = audit_predictions(predictions, contender.label + place, **options)
    return replace(result, notes=tuple(notes))


def _find(study: StudyResults, method: str) -> Contender:
    """By its label or, if only one has it, by its registry name."""
    each = study.protocol.contenders
    matches = [c for c in each if c.label == method] or [c for c in each if c.name == method]
    if len(matches) != 1:
        raise unknown_name("method", method, [c.label for c in matches or each])
    return matches[0]


def _as_audited(part: PredictedPart, method: Contender, thresholds: list[Any]) -> PredictedPart:
    """Say where the decisions came from. One threshold for all rows also gives its curves."""
    part = replace(part, sample=part.sample.without_empty_groups())
    rules, rows = method.decision
    origin = f"made in {len(thresholds)} folds by the model of each fold" * (len(thresholds) > 1)
    if rules and rows == "validation":
        column = part.labels.column or 0
        rule = rules.rules[column].origin("the validation rows")
        cut, *others = {float(np.ravel(each)[column]) for each in thresholds}
        (question,) = part.questions
        if not others and (reaches(question.scores, cut) == question.decided).all():
            return part.at_threshold(cut, rule)
        origin += f", at a threshold that was {rule}"
    return replace(part, point=replace(part.point, origin=origin.lstrip(", ") or None))
