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

    Notes
    -----
    Scores may be probabilities, percentages, logits, ratings or any other numbers, and come back as
    probabilities. New scores on another scale are refused. Of more than two classes, the others
    share the rest of the probability as before. Each of several findings has its own repair and
    budget of AUC. Tiny groups take no part in any gap, and have no promise of their own.

    **Levelling up.** The threshold stays, and the best-served group keeps its scores exactly. No
    row's probability falls, also in a group that the fit did not see. Logits (some negative, and
    all within 50 of 0) are measured by their ``expit``, and ratings by one logistic fit over
    everyone. Nothing is recalibrated, so the mean probability rises above the prevalence. The
    repair stops where more false alarms would buy little, so it may leave a larger gap than
    ``level_up=False``, which keeps the share flagged, or the sensitivity that `threshold` names.

    **An incumbent.** The gap is made smallest within the promise, and any false alarms to spare are
    spent on more cases. What is met exactly on one sample fails on half of all others. So where the
    scores allow, the repair stays three quarters of a standard error below the incumbent's false
    alarms, and with much to spare each group finds half a standard error more cases. That is no
    proof. An incumbent that is clearly worse than chance is refused, as it was probably coded the
    wrong way round.

    **A requirement.** Only sensitivity can be required, and a finding without a floor is levelled
    up. Each intersectional group gets the highest threshold at which an audit's one-sided 95% limit
    reaches the floor. For independent cases this is Wilks's tolerance limit, which holds for any
    distribution. The confidence is each group's own: of twenty, about one may fall short. A floor
    of 0.9 takes 29 cases, and one of 0.95 takes 59. A group with fewer, or one that the fit did not
    see, takes the lowest threshold among everyone, its attributes' values and its own lowest case.
    A warning names it. Without ``patients``, rows that look like copies void the proof. With
    ``features=``, one shift comes first, and then one threshold that meets every group's limit.

    **Calibration.** Each group gets its own intercept and slope on the logit, shrunk towards
    everyone's, and the threshold rule is applied to these risks. With ``features=``, the correction
    is partial. The risks are those of the fit's rows, unless these look like a case-control sample;
    the model's own mean risk is then kept.

    **Together.** A requirement, an incumbent and calibration may lower scores. With the first two,
    every group gets the more cautious of its two thresholds, and `threshold` changes no decision:
    given a number, the scores are shifted so that it applies. `max_auc_loss` and `max_gap` hold as
    far as an incumbent allows, and are refused with the other two. A finding that is too rare to
    repair has its threshold lowered until every case that had to be found is flagged, with a
    warning that this proves nothing.

    **Ties.** Equal scores move together. On ratings, ``level_up=False`` flags the nearest share
    that the ties allow, and warns if that differs by over a twentieth. It flags that many fewer
    only if the gap falls by more than the sensitivity. If no cut will do, it changes nothing.

    **Method.**

    1. Unless the gap exceeds noise in a default `audit`, the scores come back unchanged. A trend
       counts, and several findings share one error rate. This guard does not apply with a
       requirement or an incumbent.
    2. The repaired logit is the model's, plus a linear function of the attributes' one-hot codes. A
       group has its own shift if it has 10 patients for a compared rate, of whom 5 are expected to
       get the rarer decision; others get the average shift. With ``features=``, the codes are
       replaced by their out-of-fold probabilities under each class, from ridge logistic heads that
       weigh rows near the threshold most. In every group, the highest score of the fit stays
       flagged, and the lowest does not become so.
    3. The shift minimises the smoothed false alarm rate, plus a strength times the variance of the
       groups' smoothed rates, plus small prices on the shifts' size and variance. Each rate is
       first shrunk by empirical Bayes and weighted by its precision, so a small group's noise is
       not fitted. A floor or an incumbent penalises each group's shortfall too, and the thresholds
       are then set exactly. With ``level_up=False``, the log-loss against the model's calibrated
       risks replaces the false alarms.
    4. L-BFGS runs along 25 strengths, above 16,000 rows on quantiles of each group's scores. The
       smallest gap wins whose AUC loss, plus half a standard error and at least 6%, is within the
       budget. Levelling up minimises ``1.5 gap^2 / first gap + false alarm rate`` instead, with the
       gaps summed over the attributes, since flagging everyone would close any gap.
    5. Levelled-up scores stay on their scale. Otherwise one intercept restores the model's mean
       risk, unless the threshold is a number. One logistic fit over everyone calibrates scores that
       are no probabilities (but not the logits of a case-control sample), scores whose mean is 4
       standard errors above the prevalence, and those of a model that `RepairClassifier` has
       trained.

    The background is "Equality of Opportunity in Supervised Learning" (Hardt, Price and Srebro) and
    "A Unified Post-Processing Framework for Group Fairness in Classification" (Xian and Zhao).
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
