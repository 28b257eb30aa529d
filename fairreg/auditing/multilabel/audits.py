"""Audits each finding on the rows where it is known, and judges all their gaps together."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fairreg.auditing.measurement import measure_model
from fairreg.auditing.multilabel import wording
from fairreg.auditing.multilabel.reports import FindingsAudit, PairedFindingsAudit
from fairreg.auditing.pair_measurement import pair_audits
from fairreg.auditing.reports import Audit
from fairreg.auditing.results import Subject
from fairreg.auditing.sample import ModelOutputs, Sample
from fairreg.data.groups import JOINT
from fairreg.data.scores import read_finding_scores
from fairreg.data.targets import MultiLabel, Part, read_findings, too_rare
from fairreg.data.thresholds import ThresholdRules
from fairreg.errors import FairregWarning, InputError
from fairreg.metrics.metric import Metric
from fairreg.stats.family import Adjusted, Family, adjust_together

MOST_THREADS = 4  # Each holds one audit's memory.


@dataclass(frozen=True)
class FindingRows:
    """The labels and the groups. `samples` has the findings that can be audited."""

    target: MultiLabel
    parts: list[Part]
    everyone: Sample
    samples: dict[Any, Sample]

    @classmethod
    def check(
        cls,
        y: Any,
        pos_label: Any,
        sensitive_features: Any,
        patients: Any,
        within: Any,
        min_group_size: int,
    ) -> Self:
        target, codes = read_findings(y)
        target.positive(pos_label)
        everyone = Sample.check(len(codes), sensitive_features, patients, within, min_group_size)
        parts = target.parts(codes)
        samples = {p.name: everyone.take(p.rows) for p in parts if p.y.any() and not p.y.all()}
        if not samples:
            raise InputError("No finding in y is both present and absent. An audit needs both.")
        return cls(target, parts, everyone, samples)

    def outputs(
        self, y_score: Any, threshold: Any, y_pred: Any, origin: str | None
    ) -> dict[Any, ModelOutputs]:
        """One model's scores and decisions for each finding that can be audited."""
        scores, decisions = (
            None
            if given is None
            else read_finding_scores(
                given, self.target.classes, len(self.everyone.patients), threshold
            )
            for given in (y_score, y_pred)
        )
        if decisions is not None and not np.isin(decisions, (0, 1)).all():
            raise InputError("y_pred must hold 0 or 1 for each finding. Pass scores as y_score.")
        rules: Any = [None] * len(self.parts)
        if threshold is not None:
            rules = ThresholdRules.parse(threshold, self.target).rules
        return {
            part.name: ModelOutputs.check(
                part.y,
                None if scores is None else scores[part.rows, part.column],
                rule,
                None,
                None if decisions is None else decisions[part.rows, part.column].astype(np.int64),
                origin,
                scores,  # A rare finding's own may all lie below a threshold that suits the others.
            )
            for part, rule in zip(self.parts, rules, strict=True)
            if part.name in self.samples
        }


def audit_findings(
    rows: FindingRows,
    models: dict[Any, ModelOutputs],
    subject: Subject,
    metrics: dict[str, Metric],
    n_boot: int,
    seed: int | None,
) -> FindingsAudit:
    """Every finding has the same seed, so that its figures are those of its own audit."""
    from joblib import Parallel, cpu_count, delayed  # An audit of one target starts without it.

    rows.everyone.check_draws(n_boot, seed, len(models))
    # The shuffles release the interpreter's lock. A user's metric may not be safe in a thread.
    threads = Parallel(1 if metrics else min(MOST_THREADS, cpu_count()), require="sharedmem")
    measured = threads(
        delayed(measure_model)(model, rows.samples[name], metrics, n_boot, seed)
        for name, model in models.items()
    )
    alone, families = {}, []
    for name, (found, family) in zip(models, measured, strict=True):
        alone[name] = replace(found, subject=replace(subject, target=str(name)))
        families.append(family)
    judged = map(_among_all, alone.values(), families, adjust_together(families))
    together = FindingsAudit(
        by_target=alone,
        judged={n: replace(a, n_findings=len(alone)) for n, a in zip(alone, judged, strict=True)},
        cases={part.name: int(part.y.sum()) for part in rows.parts},
        too_rare=tuple(part.name for part in rows.parts if too_rare(part)),
        sample=rows.everyone,
        subject=subject,
    )
    for caution in wording.gathered({name: found.cautions for name, found in alone.items()}):
        warnings.warn(caution, FairregWarning, stacklevel=3)
    return together


def pair_each_finding(
    before: FindingsAudit, after: FindingsAudit, metrics: dict[str, Metric], seed: int | None
) -> PairedFindingsAudit:
    """Pair two models' audits, finding by finding: each alone, and as one of all."""
    alone, judged = (
        {name: pair_audits(old[name], new[name], metrics, seed) for name in old}
        for old, new in ((before.by_target, after.by_target), (before.judged, after.judged))
    )
    return PairedFindingsAudit(by_target=alone, judged=judged, before=before, after=after)


def _among_all(alone: Audit, family: Family, adjusted: Adjusted) -> Audit:
    disparities, last = family.judge(adjusted), alone.sample.groupings[-1].name
    rows = [family.rows[last if name == JOINT else name][gap] for name, gap in alone.gaps.index]
    verdicts = {column: [row[column] for row in rows] for column in ("p_adjusted", "exceeds_noise")}
    return replace(alone, gaps=alone.gaps.assign(**verdicts), disparities=disparities)
