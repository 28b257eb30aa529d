"""`ScoreRepair`: anyone's scores, shifted towards equal error rates."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import msgspec
import numpy as np
import pandas as pd
from scipy.special import expit

from fairreg.data.groups import Codes, Flags, Floats
from fairreg.errors import InputError
from fairreg.repair import risks
from fairreg.repair.base import Postprocessor
from fairreg.repair.features import EstimatedAttributes, KnownAttributes
from fairreg.repair.fitted import Input
from fairreg.repair.rates import compare_rates, mean_gap
from fairreg.repair.rows import LabelledRows, Learnt, ScoredRows
from fairreg.repair.scale import AS_LOGITS
from fairreg.repair.shift import MOVED_SHARE, Shift, ShiftSearch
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

    def check_params(self) -> None:
        super().check_params()
        for name, value in {"max_auc_loss": self.max_auc_loss, "max_gap": self.max_gap}.items():
            if value is not None and not value >= 0:
                raise InputError(f"{name} must be a number from 0, or None, not {value!r}.")

    def learn(self, rows: LabelledRows) -> Learnt | None:
        if rows.within_noise:
            return None
        budget = 1.0 if rows.features is None else BUDGET_WITHOUT_ATTRIBUTES
        budget = budget if self.max_auc_loss is None else self.max_auc_loss
        search = ShiftSearch(rows, bool(self.level_up), budget, self.max_gap)
        kind = KnownAttributes if rows.features is None else EstimatedAttributes
        source, table = kind.fit(rows)
        coefficients, frontier = search.run(table)
        if coefficients is None or frontier is None:
            tied = rows.mean(rows.raw_logits == rows.cut)
            blocked = not self.level_up and tied > 2 * _slack(rows)
            return Learnt(None, None, [say.TiesBlockShift(tied)] if blocked else [], frontier)
        # The mean of the folds' heads varies less than they do, and needs its own offset.
        deployed = table if rows.features is None else source.transform(rows)
        shift = search.anchor(rows, deployed, coefficients)
        shifted = shift.apply(rows.raw_logits, deployed)
        state = _State(source, shift, rows.cut, *_calibration(rows, shifted))

        def held_out(kept: Codes, held: Codes) -> Floats:
            """The folds share the estimates of the attributes, which are out of fold already."""
            logits, fold = rows.raw_logits[held], replace(search, rows=rows.take(kept))
            if 0 < rows.truth[kept].sum() < len(kept):
                own, _ = fold.run(known := table.take(kept), whole_path=False)
                if own is not None:
                    logits = fold.anchor(fold.rows, known, own).apply(logits, table.take(held))
            return state.probabilities(logits)

        statements = list(_remarks(rows, shifted >= rows.cut, frontier, search))
        return Learnt(msgspec.to_builtins(state), state.threshold, statements, frontier, held_out)

    def adjust(self, state: Any, rows: ScoredRows) -> Floats:
        fitted = msgspec.convert(state, _State)
        shifted = fitted.shift.apply(rows.raw_logits, fitted.source.transform(rows))
        return fitted.probabilities(shifted)


@dataclass(frozen=True)
class _State:
    """A fitted repair. Once the logits are calibrated, `threshold` stands for their `cut`."""

    source: KnownAttributes | EstimatedAttributes
    shift: Shift
    cut: float
    calibration: tuple[float, float]
    threshold: float

    def probabilities(self, shifted: Floats) -> Floats:
        risk = expit(self.calibration[0] * shifted + self.calibration[1])
        # Rounding must not take a score that reaches the cut below the threshold.
        return np.asarray(np.where(shifted >= self.cut, np.maximum(risk, self.threshold), risk))


def _calibration(rows: LabelledRows, shifted: Floats) -> tuple[tuple[float, float], float]:
    """The map to probabilities, and their threshold. If that is a number, scores keep their scale.

    Otherwise risks keep their level, since these rows may be enriched with cases.
    """
    if rows.scale.top is not None and rows.rule.name == "fixed":
        return AS_LOGITS, rows.threshold
    fit = risks.keep_level if risks.have_own_level(rows) else risks.calibrate
    slope, intercept = fit(shifted, rows)
    return (slope, intercept), float(expit(slope * rows.cut + intercept))


def _remarks(
    rows: LabelledRows, decided: Flags, frontier: pd.DataFrame, search: ShiftSearch
) -> Iterator[Statement]:
    """What ties and the budget have done to a shift, and what any shift costs."""
    old, new = rows.mean(rows.flagged), rows.mean(decided)
    if not search.keeps_sensitivity and abs(new - old) > _slack(rows):
        yield say.TiesMoveShare(old, new)
    furthest = frontier.iloc[int(frontier["gap"].argmin())]
    gap = mean_gap(compare_rates(rows, decided), rows.cell_sums(decided))
    if furthest["gap"] < gap - 0.01 and frontier["auc_loss"].max() > search.max_auc_loss:
        yield say.LargerBudget(furthest["auc_loss"], search.max_auc_loss, furthest["gap"])
    yield say.CostsCalibration()
    if rows.features is not None:
        yield say.EstimatesGroups()


def _slack(rows: LabelledRows) -> float:
    """By how much the share flagged may move unremarked."""
    share = rows.mean(rows.flagged)
    return max(MOVED_SHARE * min(share, 1 - share), float(rows.weights.max() / rows.weights.sum()))
