"""What a post-processor is given of one yes/no part, and what it gives back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self, get_args

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fairreg.data.groups import Attributes, Codes, Flags, Floats, Grouping
from fairreg.data.sample import Sample
from fairreg.data.targets import reaches
from fairreg.data.thresholds import DEFAULT_RULE, ThresholdRule
from fairreg.errors import PluginError
from fairreg.metrics.constraints import CONSTRAINTS, Constraint
from fairreg.repair.scale import Scale
from fairreg.report.statements import Statement

BY_PREVALENCE = ThresholdRule(DEFAULT_RULE)
Promise = Literal["require", "incumbent", "level_up"]
PROMISES: tuple[Promise, ...] = get_args(Promise)


@dataclass(frozen=True, eq=False)
class ScoredRows:
    """The rows whose scores `Postprocessor.adjust` is to change.

    Attributes
    ----------
    scores, logits : ndarray
        The positive class's probabilities, whatever the model's scale, and their finite log-odds.
    groups : Series
        The name of each row's intersectional group, such as ``"F, 60+"``. It is NaN where a value
        is one that the fit did not see.
    attributes : Attributes or None
        The attributes one by one, in the fit's order; ``to_frame()`` gives their names.
    features : ndarray or None
        The ``features=`` as a matrix of numbers, imputed and scaled.
    raw_scores, raw_logits : ndarray
        The model's scores on their own `scale`, and as logits that are not calibrated.
    """

    raw_scores: Floats
    scale: Scale
    attributes: Attributes | None
    features: NDArray[np.float32] | None = None

    def __len__(self) -> int:
        return len(self.raw_scores)

    @cached_property
    def scores(self) -> Floats:
        return self.scale.probabilities(self.raw_scores).clip(0, 1)

    @cached_property
    def raw_logits(self) -> Floats:
        return self.scale.raw_logits(self.raw_scores)

    @cached_property
    def logits(self) -> Floats:
        return self.scale.logits(self.raw_scores)

    @cached_property
    def groups(self) -> "pd.Series[Any]":
        if self.attributes is None:
            raise PluginError(
                "New rows have no groups for this post-processor. Only one that is fitted without "
                "features=, and has 'attributes' in its adjusts_by, can read them in adjust."
            )
        return _names(self.attributes.joint())


@dataclass(frozen=True, eq=False, kw_only=True)
class LabelledRows(ScoredRows):
    """The rows that `Postprocessor.learn` is fitted on: those with a label and a weight above 0.

    Besides what `ScoredRows` has:

    Attributes
    ----------
    truth, flagged : ndarray of bool
        Which rows are cases, and which the model flags. Both classes occur.
    weights, patients : ndarray
    groups : Series
        Here it is NaN in a group that is too small to compare, which ``groupby`` then passes over.
    threshold : float
        The value of `scores` from which the model flags a row, as `rule` chose it.
    within_noise : bool
        Whether an audit of these scores finds the gap to be within sampling noise.
    out_of_fold : bool
        As given to `Postprocessor.fit`.
    level_up : bool
        Whether no score may fall. An incumbent, a floor and calibration each take its place.
    incumbent : ndarray of bool or None
        Which rows the model in use flags.
    floor : float or None
        The sensitivity that ``require`` asks of every group.
    seed : int
        For anything random.
    cells : ndarray
        Each row's class, plus twice the position of its intersectional group in `distinct`. There,
        a group "not recorded" that is too small to compare is unknown.
    """

    truth: Flags
    weights: Floats
    sample: Sample
    cells: Codes
    distinct: Attributes
    constraint: Constraint = CONSTRAINTS["equalized_odds"]
    intersections: bool = False
    rule: ThresholdRule = BY_PREVALENCE
    within_noise: bool = False
    out_of_fold: bool = False
    level_up: bool = False
    incumbent: Flags | None = None
    floor: float | None = None
    seed: int = 0

    @property
    def patients(self) -> Codes:
        return self.sample.patient_ids

    @cached_property
    def flagged(self) -> Flags:
        assert self.scale.cut is not None
        return reaches(self.raw_scores, self.scale.cut)

    @property
    def promise(self) -> Promise | None:
        if self.floor is not None:
            return "require"
        if self.incumbent is not None:
            return "incumbent"
        return "level_up" if self.level_up else None

    @property
    def before(self) -> Flags:
        """The decisions that a repair is measured against."""
        return self.flagged if self.incumbent is None else self.incumbent

    @property
    def has_both_classes(self) -> bool:
        return bool(0 < self.truth.sum() < len(self))

    @cached_property
    def cut(self) -> float:
        """The model's threshold among the `raw_logits`."""
        return self.scale.raw_logits(np.array([self.scale.cut])).item()

    @property
    def threshold(self) -> float:
        return float(self.scale.probabilities(np.array(self.scale.cut)))

    @cached_property
    def groups(self) -> "pd.Series[Any]":
        return _names(self.sample.compared(self.sample.groupings[-1]))

    def mean(self, values: Floats | Flags) -> float:
        """The weighted mean over the rows."""
        return float(np.average(values, weights=self.weights))

    def cell_sums(self, values: Floats | Flags | float) -> Floats:
        """The weighted sum in each cell."""
        n_cells = 2 * len(self.distinct.codes)
        return np.bincount(self.cells, self.weights * values, n_cells).astype(float)

    def take(self, rows: Codes) -> Self:
        """Some of the rows, with the threshold, the verdict on noise and the groups of them all."""
        compared = self.distinct.take(self.cells[rows] // 2)
        return replace(
            self,
            raw_scores=self.raw_scores[rows],
            attributes=self.attributes and self.attributes.take(rows),
            features=None if self.features is None else self.features[rows],
            truth=self.truth[rows],
            weights=self.weights[rows],
            sample=replace(self.sample.take(rows), attributes=compared, classes=None),
            cells=self.cells[rows],
            incumbent=None if self.incumbent is None else self.incumbent[rows],
        )


@dataclass(frozen=True)
class Learnt:
    """What `Postprocessor.learn` may return, if it has more to tell than its state.

    Parameters
    ----------
    state : plain data or None
        What `Postprocessor.adjust` gets. None leaves the scores as they are.
    threshold : float, optional
        From which an adjusted score is flagged. By default, the user's rule is applied to them;
        with ``level_up``, the model's threshold stays.
    statements : list of str or Statement
        They join ``findings_``.
    frontier : DataFrame, optional
        A row for each strength, the model itself first, with the columns of ``frontier_``.
    held_out : callable, optional
        A quicker way to cross-fit than another `learn` and `adjust`. Given the positions of the
        rows to learn from and of others, it returns the others' adjusted scores.
    """

    state: Any
    threshold: float | None = None
    statements: Sequence[Statement | str] = ()
    frontier: pd.DataFrame | None = None
    held_out: Callable[[Codes, Codes], Floats] | None = None


def _names(grouping: Grouping) -> "pd.Series[Any]":
    return pd.Series(np.array([*grouping.labels, np.nan], object)[grouping.codes], dtype=object)
