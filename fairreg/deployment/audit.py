"""The audit of an adaptation, on patients that it was not fitted on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from fairreg.auditing import changes
from fairreg.auditing.classifiers import audit_predictions
from fairreg.auditing.measurement import measure_changes
from fairreg.auditing.reports import PairedAudit
from fairreg.data.decisions import OperatingPoint
from fairreg.data.groups import Attributes, Codes, Floats, Grouping
from fairreg.data.predictions import PredictedPart, Predictions
from fairreg.data.rows import Rows
from fairreg.data.sample import Sample
from fairreg.deployment.adaptation import (
    FEWEST_OF_A_CLASS,
    FEWEST_PATIENTS,
    Adaptation,
    DecisionPolicy,
    ScoredSite,
    cross_fit,
)
from fairreg.report.page import Block, Section
from fairreg.report.reportable import FirstScreen
from fairreg.report.statements import Statement, adaptation as says, gathered
from fairreg.report.statements.audit_changes import GroupAlarmsRise, GroupCasesChange

MODELS = ("The model as it came", "The model, adapted to the other folds")
READING_CURVES = (
    "On the held-out patients. The higher a ROC curve lies, the more cases are found for the same "
    "false alarms. A calibration curve on the diagonal means that of the patients with a score of "
    "0.3, three in ten have the finding."
)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class AdaptationAudit(PairedAudit):
    """The model as it came, against adaptations that were fitted on the other folds.

    `steps` say what was changed, and `limits` how to read the figures. If nothing has `changed`,
    it is the model's own audit.
    """

    title = "Adaptation to a site"
    stages = ("Before adapting", "After adapting")

    steps: list[Any]
    limits: list[Statement]
    changed: bool

    def first_screen(self) -> FirstScreen:
        if not self.changed:
            top = self.before.first_screen()
            statements = [*self.steps, *top.statements, *self.limits]
            return replace(top, title=self._titled(self.before.target_name), statements=statements)
        costs = changes.headline(self)
        if len(self.before.sample.groupings[-1].labels) == 1:  # The one group is everyone.
            costs = [s for s in costs if not isinstance(s, GroupCasesChange | GroupAlarmsRise)]
        statements = [*self.steps, *self._aucs(), *costs, *self.limits]
        return replace(super().first_screen(), statements=statements)

    def statements(self) -> list[Statement]:
        top = self.first_screen()
        return [*top.alerts, *top.statements]

    def sections(self) -> Iterator[Section]:
        if not self.changed:
            yield from self.before.sections()
            return
        sections = super().sections()
        yield from islice(sections, 1)
        yield Section("Ranking and calibration", self._curves())
        yield from sections

    def _aucs(self) -> Iterator[Statement]:
        """Of the corrected parts. The others' order stays, though their folds' scales differ."""
        for step in (each for each in self.steps if each.step is says.Step.CORRECTED):
            for name in step.parts or [None]:
                auc = self.parts[name].changes.xs("auc", level="metric").iloc[0]
                yield says.AucChange(*auc[["before", "after", "low", "high"]]).about(name)

    def _curves(self) -> list[Block]:
        from fairreg.report import figures

        if self.before.several or len(self.parts[None].before.predicted.questions) > 1:
            return []
        both = (audit.parts[None].predicted.questions[0] for audit in (self.before, self.after))
        curves = {
            stage: (question.truth, question.scores)
            for stage, question in zip(self.stages, both, strict=True)
            if len(question.scores)
        }
        return [figures.roc_curves(curves), figures.calibration_curves(curves), READING_CURVES]


def steps_taken(
    site: ScoredSite, policy: DecisionPolicy, fitted: Adaptation
) -> dict[Any, says.Step]:
    """By part of the target, the most that was changed."""
    parts, steps = site.target.parts(site.y), {}
    today = policy.thresholds(len(parts))
    for part, old, new in zip(parts, today, fitted.thresholds or today, strict=True):
        own = [each for k, each in fitted.corrections.items() if part.column in (None, k)]
        if own:
            with_features = any(correction.weights for correction in own)
            steps[part.name] = says.Step.CORRECTED if with_features else says.Step.RECALIBRATED
        else:
            steps[part.name] = says.Step.UNCHANGED if new == old else says.Step.THRESHOLD
    return steps


def too_few(site: ScoredSite, policy: DecisionPolicy) -> list[Statement]:
    """The findings or classes from which nothing can be learnt."""
    columns, target = site.learnable(policy.positive), site.target
    sizes = FEWEST_PATIENTS, FEWEST_OF_A_CLASS
    if not columns:
        return [says.TooFewToAdapt(*sizes)]
    lacking = [target.classes.tolist()[k] for k in site.outputs() if k not in columns]
    if target.findings:
        return gathered(says.TooFewToAdapt(*sizes).about(name) for name in lacking)
    return [says.TooFewToAdapt(*sizes, tuple(lacking))] if lacking else []


def audit_adaptation(
    rows: Rows,
    site: ScoredSite,
    policy: DecisionPolicy,
    steps: dict[Any, says.Step],
    *,
    origins: tuple[str, str],
    limits: list[Statement],
    target_name: str | None,
    folds: int,
    seed: int,
) -> AdaptationAudit:
    """Audit the model and its adaptation. `origins` are those of their thresholds."""
    target, columns = site.target, site.learnable(policy.positive)
    before = site.scores, target.decide(site.scores, policy.positive, policy.threshold)
    kept = np.array([step is says.Step.UNCHANGED for step in steps.values()])
    after = before
    if not kept.all():
        crossed = cross_fit(site, policy, columns, rows.strata(), folds, seed)
        # A fold may adapt a finding that the model itself leaves as it is.
        after = np.where(kept, before[0], crossed[0]), np.where(kept, before[1], crossed[1])
        limits = [says.FromOtherFolds(site.n_patients(np.arange(len(rows))), folds), *limits]
    old, new = (
        audit_predictions(
            _predictions(rows, *outputs, policy.positive, columns, origin), name, target_name,
            seed=seed,
        )
        for outputs, name, origin in zip((before, after), MODELS, origins, strict=True)
    )  # fmt: skip
    taken = gathered(says.Adapted(steps[name]).about(name) for name in old.parts)
    return AdaptationAudit(
        before=old, after=new, parts=measure_changes(old, new), steps=taken, limits=limits,
        changed=not kept.all(),
    )  # fmt: skip


def _predictions(
    rows: Rows,
    scores: Floats,
    decisions: Codes,
    positive: int | None,
    columns: list[int],
    origin: str,
) -> Predictions:
    """Of the positive class, or else of the classes or findings in `columns`."""
    everyone = Attributes.of([Grouping("patients", ("all",), np.zeros(len(rows), np.int64))])
    sample = Sample.check(len(rows), (rows.attributes or everyone).to_frame(), rows.patients)
    point, labels = (
        replace(OperatingPoint.given(), origin=f"whose threshold was {origin}"),
        rows.target.parts(rows.y),
    )
    parts = {}
    for part in (part for part in labels if part.column in (None, *columns)):
        label = None if positive is None else part.target.classes.tolist()[positive]
        asked = part.target.questions(
            part.y, label, scores=part.probabilities(scores), decisions=part.decisions(decisions)
        )
        asked = [asked[k] for k in columns] if positive is None else asked
        own = PredictedPart.among(sample, part, asked, point)
        parts[part.name] = replace(own, sample=own.sample.without_empty_groups())
    return Predictions(rows.target, parts, sample, labels)
