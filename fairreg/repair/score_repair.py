"""`ScoreRepair`: anyone's scores, shifted so that every group is served alike."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import msgspec
import numpy as np
import pandas as pd
from scipy.special import expit

from fairreg.auditing.cautions import repeated_rows
from fairreg.data.groups import Codes, Flags, Floats
from fairreg.data.targets import Question
from fairreg.errors import InputError
from fairreg.metrics.constraints import CALIBRATION
from fairreg.repair import risks
from fairreg.repair.base import LIMITS, Postprocessor
from fairreg.repair.calibration import GroupCalibration, keeps_level
from fairreg.repair.features import EstimatedAttributes, GroupShifts, KnownAttributes
from fairreg.repair.fitted import Input
from fairreg.repair.floor_search import FloorSearch, at_working_point
from fairreg.repair.floors import Floors
from fairreg.repair.level_up import LevelUpSearch
from fairreg.repair.path import ShiftFeatures
from fairreg.repair.rates import compare_rates, mean_gap
from fairreg.repair.rows import LabelledRows, Learnt, ScoredRows
from fairreg.repair.scale import AS_LOGITS
from fairreg.repair.shift import MOVED_SHARE, Limits, Shift, ShiftSearch
from fairreg.report.statements import Statement, promises, repairs as say

BUDGET_WITHOUT_ATTRIBUTES = 0.02


class ScoreRepair(Postprocessor):
    """Shifts a model's scores so that its error rates are alike in all groups.

    Fit it on rows that the model was not trained on. It is deterministic. By default it only
    raises scores, and leaves a model alone whose gap is within sampling noise. Its methods and
    fitted attributes are those of `Postprocessor`.

    `require`, an ``incumbent=`` in `fit`, and ``constraints="calibration"`` each make a promise of
    their own in place of `level_up`. Only the first two go together.

    Parameters
    ----------
    constraints : str
        ``"equalized_odds"``, ``"true_positive_rate_parity"``, ``"false_positive_rate_parity"``
        or ``"demographic_parity"``. With ``"calibration"``, a score comes to mean the same risk in
        every group, which may widen the gap in error rates.
    max_auc_loss : float, optional
        The pooled AUC that may be given up. By default 0.02 with ``features=``, and any amount
        with the attributes, since the ranking within each intersectional group is then kept.
    max_gap : float, optional
        Stop at the weakest shift that reaches this gap.
    intersections : bool
        Equalise the intersectional groups too, and not only each attribute's.
    level_up : bool
        Lower no score, so that no case is lost. The price is more false alarms. False keeps the
        operating point, and so takes from one group what it gives to another.
    require : mapping or str, optional
        As ``{"sensitivity": 0.9}``: each intersectional group's true sensitivity reaches this with
        95% confidence, at the fewest false alarms. A finding may have its own, as in `audit`.
    threshold, pos_label, random_state
        As for `Postprocessor`.
    """

    adjusts_by: ClassVar[tuple[Input, ...]] = ("attributes", "features")
    takes_incumbent: ClassVar[bool] = True
    has_path: ClassVar[bool] = True

    constraints: str = "equalized_odds"
    max_auc_loss: float | None = None
    max_gap: float | None = None
    intersections: bool = False
    level_up: bool = True
    require: Any = None

    @property
    def limits(self) -> tuple[str, ...]:
        """A requirement and calibration each have one answer, and no strength to limit."""
        return () if self.require is not None or self.constraints == CALIBRATION else LIMITS

    def check_params(self) -> None:
        super().check_params()
        for name in LIMITS:
            if (value := getattr(self, name)) is None:
                continue
            if not value >= 0:
                raise InputError(f"{name} must be a number from 0, or None, not {value!r}.")
            if name not in self.limits:
                other = "constraints='calibration'" if self.require is None else "require"
                raise InputError(f"{other} leaves no strength for {name} to limit. Keep one.")

    def learn(self, rows: LabelledRows) -> Learnt | None:
        budget = 1.0 if rows.features is None else BUDGET_WITHOUT_ATTRIBUTES
        limits = Limits(budget if self.max_auc_loss is None else self.max_auc_loss, self.max_gap)
        if rows.floor is not None or rows.incumbent is not None:
            return _meet_floors(rows, limits)
        if rows.within_noise:
            return None
        if self.constraints == CALIBRATION:
            return _calibrate(rows)
        return _narrow_gap((LevelUpSearch if rows.level_up else ShiftSearch)(rows, limits))

    def adjust(self, state: Any, rows: ScoredRows) -> Floats:
        if "risks" in state:
            calibrated = msgspec.convert(state, _Calibrated)
            features = calibrated.source.transform(rows)
            return calibrated.risks.probabilities(rows.raw_logits, features)
        fitted = msgspec.convert(state, _Shifted)
        return fitted.probabilities(rows, fitted.shift.of(fitted.source.transform(rows)))


@dataclass(frozen=True)
class _Shifted:
    """A fitted shift. Once the logits are calibrated, `threshold` stands for their `cut`."""

    source: KnownAttributes | EstimatedAttributes | GroupShifts
    shift: Shift
    cut: float
    calibration: tuple[float, float]
    threshold: float
    level_up: bool = False

    def probabilities(self, rows: ScoredRows, shifts: Floats) -> Floats:
        shifted = rows.raw_logits + shifts
        risk = expit(self.calibration[0] * shifted + self.calibration[1])
        if self.level_up:  # The way to logits and back rounds, and moves an exact 0 or 1.
            given = rows.scale.probabilities(rows.raw_scores)
            risk = np.where(shifts > 0, np.maximum(risk, given), given)
        # Rounding must not take a score that reaches the cut below the threshold.
        return np.asarray(np.where(shifted >= self.cut, np.maximum(risk, self.threshold), risk))


@dataclass(frozen=True)
class _Calibrated:
    source: KnownAttributes | EstimatedAttributes
    risks: GroupCalibration


def _narrow_gap(search: ShiftSearch) -> Learnt:
    rows = search.rows
    source, table = _fit_features(rows)
    coefficients, frontier = search.run(table)
    if coefficients is None or frontier is None:
        tied = rows.mean(rows.raw_logits == rows.cut)
        blocked = not rows.level_up and tied > 2 * _slack(rows)
        return Learnt(None, None, [say.TiesBlockShift(tied)] if blocked else [], frontier)
    # The mean of the folds' heads varies less than they do, and needs its own offset.
    deployed = table if rows.features is None else source.transform(rows)
    shift = search.anchor(rows, deployed, coefficients)
    shifted = shift.apply(rows.raw_logits, deployed)
    state = _Shifted(source, shift, rows.cut, *_calibration(rows, shifted), rows.level_up)

    def held_out(kept: Codes, held: Codes) -> Floats:
        """The folds share the estimates of the attributes, which are out of fold already."""
        shifts, fold = np.zeros(len(held)), replace(search, rows=rows.take(kept))
        if fold.rows.has_both_classes:
            own, _ = fold.run(known := table.take(kept), whole_path=False)
            if own is not None:
                shifts = fold.anchor(fold.rows, known, own).of(table.take(held))
        return state.probabilities(rows.take(held), shifts)

    statements = [*_remarks(rows, shifted >= rows.cut, frontier, search), *_caveats(rows)]
    return Learnt(msgspec.to_builtins(state), state.threshold, statements, frontier, held_out)


def _meet_floors(rows: LabelledRows, limits: Limits) -> Learnt:
    source, table = _fit_features(at_working_point(rows))
    tables = [table] if rows.features is None else [table, source.transform(rows)]
    solution = FloorSearch(rows, limits, tables).run()
    shifted = rows.raw_logits + solution.shifts(rows, tables[-1])
    state = _Shifted(
        solution.groups or source, solution.shift, rows.cut, *_calibration(rows, shifted)
    )

    def held_out(kept: Codes, held: Codes) -> Floats:
        others, new, shifts = rows.take(kept), rows.take(held), np.zeros(len(held))
        if others.has_both_classes:
            own = FloorSearch(others, limits, [table.take(kept)]).run()
            shifts = own.shifts(new, table.take(held))
        return state.probabilities(new, shifts)

    statements = [*_proofs(rows, shifted), *_caveats(rows)]
    record = msgspec.to_builtins(state)
    return Learnt(record, state.threshold, statements, solution.frontier, held_out)


def _calibrate(rows: LabelledRows) -> Learnt:
    source, table = _fit_features(rows)
    if not table.table.size:
        return Learnt(None)
    state = _Calibrated(source, GroupCalibration.fit(rows, table))

    def held_out(kept: Codes, held: Codes) -> Floats:
        others, new = rows.take(kept), rows.take(held)
        if not others.has_both_classes:
            return new.scores
        own = GroupCalibration.fit(others, table.take(kept))
        return own.probabilities(new.raw_logits, table.take(held))

    statements: list[Statement] = [] if keeps_level(rows) else [promises.CalibratedToRows()]
    if rows.features is not None:
        statements.append(say.EstimatesGroups())
    return Learnt(msgspec.to_builtins(state), None, statements, None, held_out)


def _fit_features(
    rows: LabelledRows,
) -> tuple[KnownAttributes | EstimatedAttributes, ShiftFeatures]:
    return (KnownAttributes if rows.features is None else EstimatedAttributes).fit(rows)


def _calibration(rows: LabelledRows, shifted: Floats) -> tuple[tuple[float, float], float]:
    """The map to probabilities, and their threshold. If that is a number, scores keep their scale.

    So they do when levelled up, since any new map would lower some. Otherwise risks keep their
    level, since these rows may be enriched with cases.
    """
    if rows.level_up:
        return rows.scale.calibration, rows.threshold
    if rows.scale.top is not None and rows.rule.name == "fixed":
        return AS_LOGITS, rows.threshold
    fit = risks.keep_level if risks.have_own_level(rows) else risks.calibrate
    slope, intercept = fit(shifted, rows)
    return (slope, intercept), float(expit(slope * rows.cut + intercept))


def _remarks(
    rows: LabelledRows, decided: Flags, frontier: pd.DataFrame, search: ShiftSearch
) -> Iterator[Statement]:
    """What ties and the budget have done to a shift."""
    old, new, budget = rows.mean(rows.flagged), rows.mean(decided), search.limits.max_auc_loss
    if not (rows.level_up or search.keeps_sensitivity) and abs(new - old) > _slack(rows):
        yield say.TiesMoveShare(old, new)
    losses = search.losses(frontier["gap"].to_numpy(), frontier["specificity"].to_numpy())
    furthest = frontier.iloc[int(np.argmin(losses))]
    gap = mean_gap(compare_rates(rows, decided), rows.cell_sums(decided))
    if furthest["gap"] < gap - 0.01 and furthest["auc_loss"] > budget:
        yield say.LargerBudget(furthest["auc_loss"], budget, furthest["gap"])


def _proofs(rows: LabelledRows, shifted: Floats) -> Iterator[Statement]:
    """For which groups a requirement is proven, and what the others lack."""
    if rows.floor is None:
        return
    floors = Floors(rows)
    proof, counts = floors.required(shifted)[0], np.bincount(floors.groups, rows.truth)
    question = Question(None, rows.truth, rows.raw_scores)
    if copies := next(repeated_rows([question], rows.sample), None):
        yield promises.CopiesVoidProof(rows.floor, copies.n_repeats, copies.n_rows)
    elif proof.proven.any():
        n_proven, n_groups = int(proof.proven.sum()), len(proof.proven)
        yield promises.FloorProven(rows.floor, n_proven, n_groups, rows.out_of_fold)
    hidden = rows.sample.withheld[rows.sample.groupings[-1].name].counts.any()
    unproven = tuple(
        promises.SmallGroup(floors.joint.labels[k], None if hidden else int(counts[k]), int(needed))
        for k, needed in enumerate(proof.needed)
        if not proof.proven[k]
    )
    if unproven:
        yield promises.FloorUnproven(rows.floor, unproven)


def _caveats(rows: LabelledRows) -> Iterator[Statement]:
    """What any shift costs."""
    yield say.CostsCalibration()
    if rows.features is not None:
        yield say.EstimatesGroups()


def _slack(rows: LabelledRows) -> float:
    """By how much the share flagged may move unremarked."""
    share = rows.mean(rows.flagged)
    return max(MOVED_SHARE * min(share, 1 - share), float(rows.weights.max() / rows.weights.sum()))
