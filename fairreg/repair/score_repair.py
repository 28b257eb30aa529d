"""`ScoreRepair`: anyone's scores, shifted towards equal error rates."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import msgspec
import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.base import clone

from fairreg.data.groups import Codes, Flags, Floats
from fairreg.errors import InputError
from fairreg.repair import risks
from fairreg.repair.base import Postprocessor
from fairreg.repair.features import EstimatedAttributes, KnownAttributes
from fairreg.repair.fitted import Input
from fairreg.repair.rates import Parity
from fairreg.repair.rows import LabelledRows, Learnt, ScoredRows
from fairreg.repair.shift import MOVED_SHARE, Goal, Shift, anchor, fit_shift
from fairreg.report.statements import Statement, repairs as say

BUDGET_WITHOUT_ATTRIBUTES = 0.02


class ScoreRepair(Postprocessor):
    """Shifts a model's scores so that its error rates are alike in all groups.

    Fit it on rows that the model was not trained on. It is deterministic, and keeps the operating
    point. A model whose gap is within sampling noise is left as it is. Its methods and fitted
    attributes are those of `Postprocessor`.

    Parameters
    ----------
    constraints : str
        ``"equalized_odds"``, ``"true_positive_rate_parity"``, ``"false_positive_rate_parity"``
        or ``"demographic_parity"``.
    max_auc_loss : float, optional
        The pooled AUC that may be given up. By default 0.02 with ``features=``, and any amount
        with the attributes, since the ranking within each intersectional group is then kept.
    max_gap : float, optional
        Stop at the weakest shift that reaches this gap.
    intersections : bool
        Equalise the intersectional groups too, and not only each attribute's.
    level_up : bool
        Take no positive decision away, so that no group's sensitivity falls. The price is more
        false alarms.
    threshold, pos_label, random_state
        As for `Postprocessor`. Of a number, the share of positive decisions is kept.
    """

    adjusts_by: ClassVar[tuple[Input, ...]] = ("attributes", "features")
    has_path: ClassVar[bool] = True

    constraints: str = "equalized_odds"
    max_auc_loss: float | None = None
    max_gap: float | None = None
    intersections: bool = False
    level_up: bool = False

    @property
    def parity(self) -> Parity:
        return Parity(self.constraints, bool(self.intersections))

    @property
    def keeps_positives(self) -> bool:
        return bool(self.level_up)

    def with_limits(self, constraints: str, max_auc_loss: float, max_gap: float | None) -> Self:
        if self.max_auc_loss is not None:
            max_auc_loss = min(max_auc_loss, self.max_auc_loss)
        copy: Self = clone(self).set_params(
            constraints=constraints,
            max_auc_loss=max_auc_loss,
            max_gap=self.max_gap if max_gap is None else max_gap,
        )
        return copy

    def check_params(self) -> None:
        super().check_params()
        for name, value in {"max_auc_loss": self.max_auc_loss, "max_gap": self.max_gap}.items():
            if value is not None and not value >= 0:
                raise InputError(f"{name} must be a number from 0, or None, not {value!r}.")

    def learn(self, rows: LabelledRows) -> Learnt | None:
        if rows.within_noise:
            return None
        grouped, goal = rows.grouped, self._goal(rows)
        source: KnownAttributes | EstimatedAttributes
        if rows.features is None:
            source, table = KnownAttributes.fit(grouped, goal)
        else:
            source, table = EstimatedAttributes.fit(grouped, goal, rows.features, rows.seed)
        shift, frontier = fit_shift(grouped, table, goal)
        if shift is None:
            return Learnt(None, statements=list(_blocking_ties(rows, goal)), frontier=frontier)
        assert frontier is not None
        deployed = table
        if isinstance(source, EstimatedAttributes):
            # The mean of the folds' heads varies less than they do, and needs its own offset.
            deployed = source.transform(rows, grouped.logits)
            shift = anchor(grouped, deployed, np.array(shift.coefficients), goal)
        shifted = shift.apply(grouped.logits, deployed)
        output = _Output.fit(rows, shifted, goal.cut)

        def held_out(kept: Codes, held: Codes) -> Floats:
            """The folds share the estimates of the attributes, which are out of fold already."""
            logits, own = grouped.logits[held], None
            if 0 < rows.truth[kept].sum() < len(kept):
                own, _ = fit_shift(grouped.take(kept), table.take(kept), goal, whole_path=False)
            return output.probabilities(own.apply(logits, table.take(held)) if own else logits)

        state = {"shift": shift, "source": source, "output": output}
        statements = list(_remarks(rows, shifted >= goal.cut, frontier, goal))
        return Learnt(state, output.threshold, statements, frontier, held_out)

    def adjust(self, state: Any, rows: ScoredRows) -> Floats:
        source: KnownAttributes | EstimatedAttributes
        if rows.features is None:
            source = msgspec.convert(state["source"], KnownAttributes)
        else:
            source = msgspec.convert(state["source"], EstimatedAttributes)
        shift = msgspec.convert(state["shift"], Shift)
        logits = rows.score_map.scale.logits(rows.raw_scores)
        shifted = shift.apply(logits, source.transform(rows, logits))
        return msgspec.convert(state["output"], _Output).probabilities(shifted)

    def _goal(self, rows: LabelledRows) -> Goal:
        budget = 1.0 if rows.features is None else BUDGET_WITHOUT_ATTRIBUTES
        return Goal(
            self.parity,
            self.keeps_positives,
            budget if self.max_auc_loss is None else self.max_auc_loss,
            self.max_gap,
            rows.score_map.scale.logits(np.array([rows.raw_threshold])).item(),
            rows.rule.name == "sensitivity",
        )


@dataclass(frozen=True)
class _Output:
    """From shifted logits to probabilities, such that `threshold` stands for the logit `cut`."""

    calibration: tuple[float, float] | None
    cut: float
    threshold: float

    @classmethod
    def fit(cls, rows: LabelledRows, shifted: Floats, cut: float) -> Self:
        """Scores keep their own scale if the threshold is a number.

        Otherwise risks keep their level, since these rows may be enriched with cases.
        """
        scale = rows.score_map.scale
        if scale.top is not None and rows.rule.name == "fixed":
            return cls(None, cut, rows.threshold)
        own_level = not rows.out_of_fold and risks.are_risks(scale, rows.grouped)
        slope, intercept = (risks.keep_level if own_level else risks.calibrate)(
            shifted, rows.grouped
        )
        return cls((slope, intercept), cut, float(expit(slope * cut + intercept)))

    def probabilities(self, logits: Floats) -> Floats:
        if self.calibration is not None:
            return np.asarray(expit(self.calibration[0] * logits + self.calibration[1]))
        # Rounding must not take a score that reaches the cut below the threshold.
        risk: Floats = expit(logits)
        return np.where(logits >= self.cut, np.maximum(risk, self.threshold), risk)


def _remarks(
    rows: LabelledRows, decided: Flags, frontier: pd.DataFrame, goal: Goal
) -> Iterator[Statement]:
    """What ties and the budget have done to a shift, and what any shift costs."""
    old, new = (float(np.average(f, weights=rows.weights)) for f in (rows.flagged, decided))
    if not (goal.level_up or goal.keeps_sensitivity) and abs(new - old) > _slack(rows):
        yield say.TiesMoveShare(old, new)
    furthest = frontier.iloc[int(frontier["gap"].argmin())]
    narrower = furthest["gap"] < rows.grouped.gap(decided, goal.parity) - 0.01
    if narrower and frontier["auc_loss"].max() > goal.max_auc_loss:
        yield say.LargerBudget(furthest["auc_loss"], goal.max_auc_loss, furthest["gap"])
    yield say.CostsCalibration()
    if rows.features is not None:
        yield say.EstimatesGroups()


def _blocking_ties(rows: LabelledRows, goal: Goal) -> Iterator[Statement]:
    """Say so if ties may be why no shift narrows a real gap."""
    tied = float(np.average(rows.grouped.logits == goal.cut, weights=rows.weights))
    if not goal.level_up and tied > 2 * _slack(rows):
        yield say.TiesBlockShift(tied)


def _slack(rows: LabelledRows) -> float:
    """By how much the share flagged may move unremarked."""
    share = float(np.average(rows.flagged, weights=rows.weights))
    return max(MOVED_SHARE * min(share, 1 - share), float(rows.weights.max() / rows.weights.sum()))
