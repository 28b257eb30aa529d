"""The audit of a repair, on patients that it was not fitted on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from fairreg.auditing import audit_pair, caveats, changes
from fairreg.auditing.costs import part_costs
from fairreg.auditing.reports import FirstScreen, PairedAudit
from fairreg.auditing.results import under_targets
from fairreg.data.groups import JOINT, Floats
from fairreg.data.sample import Sample
from fairreg.data.targets import reaches
from fairreg.datasets import Dataset
from fairreg.metrics.constraints import Constraint
from fairreg.repair.base import Postprocessor
from fairreg.report.page import Section
from fairreg.report.statements import Statement, repairs as say
from fairreg.stats.extra_metrics import BUNDLED
from fairreg.stats.limits import check_draws

_AUDITED_AS = {"delta_tpr": "tpr_gap"}
HOW_TO_USE = (
    "The file repair.fairreg holds the repair, fitted on all these rows. The command fairreg "
    "predict applies it to new rows. Check the repair on new patients, and at another site, before "
    "you rely on it."
)
READING_PATH = "On the rows of the fit: what each step towards a smaller gap costs."
KEPT = "which keeps the operating point from before the repair"
LEVELLED = "which flags everyone who was flagged before the repair"
# So many rows of one score, and this share of those flagged, make a block.
FEWEST_IN_BLOCK, BLOCK_SHARE = 5, 0.02


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class RepairAudit(PairedAudit):
    """The scores before, against those of repairs that were fitted on the other folds.

    Without `held_out`, against those of the saved `repair`.
    """

    title = "Repair of a model's scores"
    stages = ("Before the repair", "After the repair")
    n_shown = 0

    repair: Postprocessor
    held_out: bool

    @property
    def costs(self) -> pd.DataFrame:
        """Each group's missed cases and false alarms, before and after."""
        pairs = self.parts.items()
        costs = {name: part_costs(p.before.predicted, p.after.predicted) for name, p in pairs}
        return under_targets(costs)

    def statements(self) -> list[Statement]:
        if not self.repair.changed_:
            return self.repair.statements_
        top = self.first_screen()
        return [*top.alerts, *top.statements, *self.details()]

    def first_screen(self) -> FirstScreen:
        if not self.repair.changed_:
            statements = [*self.repair.statements_, *self.before.opening()]
            return replace(self.before.first_screen(), statements=statements)
        limits = [s for s in self.repair.statements_ if isinstance(s, say.Doubt | say.Caveat)]
        source = say.FromHeldOutRows() if self.held_out else say.FromSavedRepair()
        statements = [*self._headline(), *limits, source, *caveats.rarity(self.before)]
        return replace(super().first_screen(), statements=statements)

    def sections(self) -> Iterator[Section]:
        if not self.repair.changed_:
            yield from self.before.sections()
            return
        sections = super().sections()
        yield from islice(sections, 1 if self.before.several else 2)
        yield Section("Using the repair", [HOW_TO_USE])
        if self.repair.has_path:
            yield Section("The path of strengths", [self.repair.plot(), READING_PATH])
        yield from sections

    def _headline(self) -> Iterator[Statement]:
        """The cost in missed cases and the gap; of several findings, only the main cost of each."""
        if self.before.several:
            yield self.repair.statements_[0]
            for name, own in self.repair.by_target_.items():
                if own.changed_:
                    yield self._gap_change(name).about(name)
                    yield changes.harm(self.parts[name])[0].about(name)
            return
        yield from changes.harm(self.parts[None])
        yield self._gap_change(None)
        widened = (gap for gap in changes.clear_changes(self.parts[None]) if gap.change.value > 0)
        yield from [gap for gap in widened if gap.metric == "calibration_gap"][:1]

    def _gap_change(self, name: Any) -> Statement:
        constraint, part = Constraint.named(self.repair.constraints), self.parts[name]
        before, after = (
            audit.gaps.xs(_AUDITED_AS.get(constraint.metric, constraint.metric), level="metric")
            .drop(JOINT, errors="ignore")[["value", "noise_floor"]]
            .mean()
            for audit in (part.before, part.after)
        )
        return say.AuditedGap(
            constraint.title, before["value"], after["value"], after["noise_floor"]
        )


def audit_repair(
    repair: Postprocessor, dataset: Dataset, features: Any, folds: int, n_boot: int, model_name: str
) -> RepairAudit:
    """Fit `repair` on a dataset whose X is the scores, and judge it by cross-fitting."""
    scores, attributes = dataset.X.to_numpy(dtype=float), dataset.sensitive_features
    who: dict[str, Any] = {"sensitive_features": attributes, "patients": dataset.patients}
    check_draws(Sample.check(len(scores), **who), n_boot, repair.random_state)
    crossed = repair.cross_fit(scores, dataset.y, **who, features=features, folds=folds)
    saved = repair.predict_proba(scores, sensitive_features=attributes, features=features)
    if not dataset.findings:
        saved = saved[:, repair.fitted_.columns.positive]
    held_out = not _cut_elsewhere(scores, saved, crossed, repair.threshold_)
    metric = Constraint.named(repair.constraints).metric
    pair = audit_pair(
        dataset.y,
        scores,
        crossed if held_out else saved,
        **who,
        threshold=(repair.threshold, repair.threshold_),
        threshold_origin=(None, LEVELLED if repair.level_up else KEPT),
        pos_label=dataset.pos_label,
        metrics=None if metric in (*BUNDLED, *_AUDITED_AS) else [metric],
        n_boot=n_boot,
        random_state=repair.random_state,
        model_names=(model_name, "Those scores, shifted"),
    )
    before = replace(pair.before, notes=dataset.notes)
    return RepairAudit(
        before=before, after=pair.after, parts=pair.parts, repair=repair, held_out=held_out
    )


def _cut_elsewhere(
    scores: Floats, saved: Floats, crossed: Floats, threshold: float | Floats
) -> bool:
    """Whether the folds' repairs decide a block of tied scores otherwise than the saved one."""
    own, other = (reaches(found, threshold).reshape(len(scores), -1) for found in (saved, crossed))
    for column, flagged, differs in zip(
        scores.reshape(own.shape).T, own.T, (own != other).T, strict=True
    ):
        block = np.unique(column[differs], return_counts=True)[1].max(initial=0)
        if block >= max(FEWEST_IN_BLOCK, BLOCK_SHARE * flagged.sum()):
            return True
    return False
