"""The audit of a repair, on patients that it was not fitted on."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fairreg.auditing import audit_pair, caveats, changes
from fairreg.auditing.costs import part_costs
from fairreg.auditing.reports import FirstScreen, PairedAudit, PairedFindingsAudit
from fairreg.auditing.results import PartChanges, under_targets
from fairreg.data.groups import JOINT, Floats, positive_class
from fairreg.data.sample import Sample
from fairreg.data.targets import reaches
from fairreg.metrics.constraints import Constraint
from fairreg.report.statements import Statement, Text
from fairreg.stats.extra_metrics import BUNDLED
from fairreg.stats.limits import check_draws

if TYPE_CHECKING:
    from fairreg.datasets import Dataset
    from fairreg.report.page import Section

_AUDITED_AS = {"delta_tpr": "tpr_gap"}
HOW_TO_USE = (
    "The file repair.fairreg holds the repair, fitted on all these rows. The command fairreg "
    "predict applies it to new rows. Check the repair on new patients, and at another site, before "
    "you rely on it."
)
HELD_OUT = (
    "These figures are from patients that the repair was not fitted on. The folds' errors cancel "
    "in part, so expect a somewhat larger gap on new patients."
)
OWN_ROWS = (
    "These figures are the saved repair's, on the rows of its fit, since many scores are tied and "
    "repairs of fewer patients cut them elsewhere. Expect a larger gap on new patients."
)
CALIBRATION = (
    "The repaired scores are not each patient's own risk: where prevalence differs between groups, "
    "equal error rates cost calibration within them."
)
KEPT = "which keeps the operating point from before the repair"
LEVELLED = "which flags everyone who was flagged before the repair"
# So many rows of one score, and this share of those flagged, make a block.
FEWEST_IN_BLOCK, BLOCK_SHARE = 5, 0.02
ESTIMATED = (
    "This repair estimates each patient's groups from the features, and acts on the estimate. At "
    "another site the estimate can stand for something else."
)


@dataclass(frozen=True, repr=False, eq=False)
class RepairAudit(PairedAudit):
    """The scores before, against those of repairs that were fitted on the other folds."""

    title = "Repair of a model's scores"

    stages = ("Before the repair", "After the repair")

    repair: Any
    held_out: bool = field(default=True, kw_only=True)

    @property
    def costs(self) -> pd.DataFrame:
        return part_costs(self.before.parts[None].predicted, self.after.parts[None].predicted)

    def statements(self) -> list[Statement]:
        """The cost in missed cases comes first, and then the gap before and after."""
        if not self.repair.changed_:
            return list(map(Text, self.repair.findings_))
        others = changes.details(self.parts[None], n_shown=0)
        return [*changes.alerts(self), *self._headline(), *others]

    def first_screen(self) -> FirstScreen:
        if self.repair.changed_:
            return replace(super().first_screen(), statements=self._headline())
        return replace(self.before.first_screen(), statements=self.statements())

    def sections(self) -> Iterator["Section"]:
        from fairreg.auditing.layout import pair_sections

        if not self.repair.changed_:
            return self.before.sections()
        sections = list(pair_sections(self, self.stages, n_shown=0))
        return iter([*sections[:2], *_repair_sections(self.repair), *sections[2:]])

    def _headline(self) -> list[Statement]:
        part = self.parts[None]
        widened = [gap for gap in changes.clear_changes(part) if gap.change.value > 0]
        return [
            *changes.harm(part),
            Text(_gap_change(part, self.repair)),
            *[gap for gap in widened if gap.metric == "calibration_gap"][:1],
            *map(Text, _limits(self.repair, held_out=self.held_out)),
        ]


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class FindingsRepairAudit(PairedFindingsAudit):
    """The same for several findings."""

    title = "Repair of a model's scores for several findings"
    stages = RepairAudit.stages

    repair: Any
    held_out: bool = True

    @property
    def costs(self) -> pd.DataFrame:
        each = {
            name: part_costs(own.before.predicted, own.after.predicted)
            for name, own in self.parts.items()
        }
        return under_targets(each)

    def first_screen(self) -> FirstScreen:
        if not self.repair.changed_:
            return replace(
                self.before.first_screen(), statements=list(map(Text, self.repair.findings_))
            )
        changed = [name for name, own in self.repair.by_target_.items() if own.changed_]
        said = [self.repair.findings_[0]]
        for name in changed:
            own = self.parts[name]
            said.append(f"{name}: {_gap_change(own, self.repair)} {changes.harm(own)[0]}")
        limits = _limits(self.repair, held_out=self.held_out)
        stated = [*map(Text, said + limits), *caveats.rarity(self.before)]
        return replace(super().first_screen(), statements=stated)

    def sections(self) -> Iterator["Section"]:
        if not self.repair.changed_:
            return self.before.sections()
        sections = list(super().sections())
        return iter([sections[0], *_repair_sections(self.repair), *sections[1:]])


def _repair_sections(repair: Any) -> list["Section"]:
    from fairreg.report.page import Section

    caption = "On the rows of the fit: what each step towards a smaller gap costs."
    return [
        Section("Using the repair", [HOW_TO_USE]),
        Section("The path of strengths", [repair.plot(), caption]),
    ]


def _limits(repair: Any, *, held_out: bool) -> list[str]:
    """What a reader must know before relying on the figures."""
    said = [*repair.doubts_, CALIBRATION, HELD_OUT if held_out else OWN_ROWS]
    return [*said, ESTIMATED] if repair.takes_features_ else said


def _gap_change(found: PartChanges, repair: Any) -> str:
    constraint = Constraint.named(repair.constraints)
    before, after = (
        audit.gaps.xs(_AUDITED_AS.get(constraint.metric, constraint.metric), level="metric")
        .drop(JOINT)[["value", "noise_floor"]]
        .mean()
        for audit in (found.before, found.after)
    )
    return (
        f"The {constraint.title}, averaged over the attributes, goes from "
        f"{before['value']:.3f} to {after['value']:.3f}. Sampling noise alone gives "
        f"{after['noise_floor']:.3f}."
    )


def audit_repair(
    repair: Any, dataset: "Dataset", *, features: Any, folds: int, n_boot: int, model_name: str
) -> RepairAudit | FindingsRepairAudit:
    """Fit `repair` on a dataset whose X is the scores, and judge it by cross-fitting."""
    scores = dataset.X.to_numpy(dtype=float)
    who: dict[str, Any] = {
        "sensitive_features": dataset.sensitive_features,
        "patients": dataset.patients,
    }
    check_draws(Sample.check(len(scores), **who), n_boot, repair.random_state)
    repaired = repair.cross_fit(scores, dataset.y, **who, features=features, folds=folds)
    saved = repair.predict_proba(
        scores, sensitive_features=dataset.sensitive_features, features=features
    )
    if not dataset.findings:
        positive = positive_class(repair.classes_, dataset.pos_label)
        saved = saved[:, positive]
    held_out = not _cut_elsewhere(scores, saved, repaired, repair.threshold_)
    metric = Constraint.named(repair.constraints).metric
    found: Any = audit_pair(
        dataset.y,
        scores,
        repaired if held_out else saved,
        **who,
        threshold=(repair.threshold, repair.threshold_),
        threshold_origin=(None, LEVELLED if repair.level_up else KEPT),
        pos_label=dataset.pos_label,
        metrics=None if metric in (*BUNDLED, *_AUDITED_AS) else [metric],
        n_boot=n_boot,
        random_state=repair.random_state,
        model_names=(model_name, "Those scores, shifted"),
    )
    before = replace(found.before, notes=dataset.notes)
    kind = FindingsRepairAudit if dataset.findings else RepairAudit
    return kind(
        before=before, after=found.after, parts=found.parts, repair=repair, held_out=held_out
    )


def _cut_elsewhere(scores: Floats, saved: Floats, crossed: Floats, threshold: Any) -> bool:
    """Whether the folds' repairs decide a block of tied scores otherwise than the saved one."""
    own, other = (reaches(found, threshold).reshape(len(scores), -1) for found in (saved, crossed))
    for column, flagged, differs in zip(
        scores.reshape(own.shape).T, own.T, (own != other).T, strict=True
    ):
        block = np.unique(column[differs], return_counts=True)[1].max(initial=0)
        if block >= max(FEWEST_IN_BLOCK, BLOCK_SHARE * flagged.sum()):
            return True
    return False
