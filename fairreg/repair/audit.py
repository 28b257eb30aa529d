"""The audit of a repair, on patients that it was not fitted on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from fairreg.auditing import audit_pair, caveats, changes
from fairreg.auditing.costs import part_costs
from fairreg.auditing.reports import PairedAudit
from fairreg.auditing.results import under_targets
from fairreg.data.groups import JOINT, Floats
from fairreg.data.sample import Sample
from fairreg.data.targets import reaches
from fairreg.datasets import Dataset
from fairreg.io.tables.decisions import Decisions
from fairreg.metrics.constraints import CALIBRATION, Constraint
from fairreg.repair.base import Postprocessor
from fairreg.repair.review import cases_gained
from fairreg.report.page import Section
from fairreg.report.reportable import FirstScreen
from fairreg.report.statements import Statement, promises, repairs as say
from fairreg.stats.extra_metrics import BUNDLED
from fairreg.stats.gaps import TERMS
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
CALIBRATED = "on the risks that are calibrated within groups"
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
        source: Statement = say.FromHeldOutRows() if self.held_out else say.FromSavedRepair()
        if self.requirements is not None:
            source = promises.FromRowsOfProof()
        kept = [s for s in self.repair.statements_ if isinstance(s, promises.Kept)]
        broken = [s for s in limits if isinstance(s, promises.Broken)]
        rest = [*(s for s in limits if s not in broken), source, *caveats.rarity(self.before)]
        statements = [*broken, *kept, *self._price(), *self._headline(), *rest]
        return replace(super().first_screen(), statements=statements)

    def sections(self) -> Iterator[Section]:
        if not self.repair.changed_:
            yield from self.before.sections()
            return
        sections = super().sections()
        yield from islice(sections, 1 + (not self.before.several) + (self.requirements is not None))
        yield Section("Using the repair", [HOW_TO_USE])
        paths = (report.frontier for report in self.repair.fitted_.reports.values())
        if self.repair.has_path and max(map(len, paths)) > 2:  # Before and after are no path.
            yield Section("The path of strengths", [self.repair.plot(), READING_PATH])
        yield from sections

    def _price(self) -> Iterator[Statement]:
        """The false alarms for each case that levelling up gains, by this audit's decisions."""
        costs = [
            part_costs(self.parts[name].before.predicted, self.parts[name].after.predicted)
            for name, part in self.repair.fitted_.parts.items()
            if part.promise == "level_up" and part.state is not None
        ]
        if costs:
            yield cases_gained(costs, over_findings=self.before.several)

    def _headline(self) -> Iterator[Statement]:
        """The cost in missed cases and the gap; of several findings, only the main cost of each."""
        if self.before.several:
            yield from (s for s in self.repair.statements_ if isinstance(s, say.FindingsRepaired))
            for name, own in self.repair.by_target_.items():
                if own.changed_:
                    yield self._gap_change(name).about(name)
                    yield changes.harm(self.parts[name])[0].about(name)
            return
        yield from changes.harm(self.parts[None])
        yield self._gap_change(None)
        widened = (gap for gap in changes.clear_changes(self.parts[None]) if gap.change.value > 0)
        traded = "delta_ed" if self.repair.constraints == CALIBRATION else "calibration_gap"
        yield from [gap for gap in widened if gap.metric == traded][:1]

    def _gap_change(self, name: Any) -> Statement:
        constraint, part = Constraint.named(self.repair.constraints), self.parts[name]
        if self.repair.constraints == CALIBRATION and not part.before.predicted.has_risks:
            # An audit measures calibration only of probabilities.
            own = self.repair.fitted_.reports[name].frontier
            return say.GapAndAuc(constraint.title, *own["gap"], *own["auc"])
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
    repair: Postprocessor,
    dataset: Dataset,
    features: Any,
    incumbent: Decisions | None,
    folds: int,
    n_boot: int,
    model_name: str,
) -> RepairAudit:
    """Fit `repair` on a dataset whose X is the scores, and judge it by cross-fitting.

    It is judged against the `incumbent` if there is one, and else against the scores as they were.
    """
    scores, attributes = dataset.X.to_numpy(dtype=float), dataset.sensitive_features
    who: dict[str, Any] = {"sensitive_features": attributes, "patients": dataset.patients}
    check_draws(Sample.check(len(scores), **who), n_boot, repair.random_state)
    given = {"features": features, "incumbent": incumbent and incumbent.values}
    crossed = repair.cross_fit(scores, dataset.y, **who, **given, folds=folds)
    saved = repair.predict_proba(scores, sensitive_features=attributes, features=features)
    if not dataset.findings:
        saved = saved[:, repair.fitted_.columns.positive]
    # These rows are the proof of a floor, and a fold's fewer cases would need lower thresholds.
    proven = repair.promise_ == "require" and features is None and incumbent is None
    held_out = not (proven or _cut_elsewhere(scores, saved, crossed, repair.threshold_))
    metric = Constraint.named(repair.constraints).metric
    first = incumbent.as_arguments() if incumbent else {"threshold": repair.threshold}
    pair = audit_pair(
        dataset.y,
        None if incumbent else scores,
        crossed if held_out else saved,
        **who,
        y_pred=(incumbent.values, None) if incumbent else None,
        threshold=(first["threshold"], repair.threshold_),
        threshold_origin=(first.get("threshold_origin"), _origin(repair)),
        pos_label=dataset.pos_label,
        metrics=None if metric in (*BUNDLED, *TERMS, *_AUDITED_AS) else [metric],
        require=repair.require if proven else None,
        n_boot=n_boot,
        random_state=repair.random_state,
        model_names=(
            ("The incumbent", f"{model_name}, shifted")
            if incumbent
            else (model_name, "Those scores, shifted")
        ),
    )
    before = replace(pair.before, notes=dataset.notes)
    return RepairAudit(
        before=before, after=pair.after, parts=pair.parts, repair=repair, held_out=held_out
    )


def _origin(repair: Postprocessor) -> str:
    if repair.promise_ is None:
        return CALIBRATED if repair.constraints == CALIBRATION else KEPT
    return LEVELLED if repair.promise_ == "level_up" else repair.threshold_origin_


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
