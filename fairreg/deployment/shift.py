"""`check_shift`: whether new rows are like those that a model was trained on."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fairreg.data.containers import check_aligned
from fairreg.data.tables import encoded_names
from fairreg.deployment import models
from fairreg.errors import FairregWarning
from fairreg.report.page import Section
from fairreg.report.reportable import FirstScreen, Reportable
from fairreg.report.statements import Statement, adaptation as says
from fairreg.stats.shift import FEWEST_PATIENTS, FeatureShift, measure_shift
from fairreg.training import reuse
from fairreg.training.summary import sample_rows

# More rows would change no verdict, and each image takes a pass through the network.
MOST_ROWS, MOST_IMAGES = 5000, 500
N_NAMED, N_DRAWN = 3, 15
READING_COLUMNS = (
    "The columns that differ most, with 95% intervals. Both panels are in standard deviations, "
    "and 0 is no change. A category has a row for each of its values."
)
READING_FEATURES = (
    "The model describes each row by {:,} numbers, its features. The bars count them by how far "
    "their mean has moved. Without a shift, they would follow the line."
)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class ShiftCheck(Reportable):
    """What `check_shift` found.

    Attributes
    ----------
    shifted : bool or None
        Whether the rows clearly differ. None if that cannot be told; `findings` says why.
    distance, noise_floor : float
        The root mean square of the changes in the features' means, in standard deviations, and
        what chance alone would give.
    results : DataFrame
        By feature, the change in its ``mean`` and in its ``spread``, each with ``_low`` and
        ``_high``, and whether either is ``clear``.
    """

    title = "Shift from the training rows"

    measured: FeatureShift | None = None
    obstacle: says.Obstacle | None = None
    n_rows: int = 0
    names: list[str] | None = None  # Of a table's encoded columns.
    adapted: bool = False

    @property
    def shifted(self) -> bool | None:
        return None if self.measured is None else self.measured.clear

    @property
    def distance(self) -> float:
        return np.nan if self.measured is None else self.measured.distance

    @property
    def noise_floor(self) -> float:
        return np.nan if self.measured is None else self.measured.noise_floor

    @property
    def results(self) -> pd.DataFrame:
        table = pd.DataFrame() if self.measured is None else self.measured.features
        return (table.set_axis(self.names) if self.names else table).rename_axis("feature")

    def statements(self) -> list[Statement]:
        if (shift := self.measured) is None:
            assert self.obstacle is not None
            return [says.CannotCheck(self.obstacle, FEWEST_PATIENTS)]
        figures = self.n_rows, shift.distance, shift.noise_floor
        statements: list[Statement] = [says.Shift(shift.clear, *figures, self.adapted)]
        if shift.spread_differs:
            statements.append(says.SpreadDiffers(shift.spread))
        if self.names and len(moved := self._largest_first().query("clear")):
            named = tuple(moved[["mean", "spread"]].head(N_NAMED).itertuples(name=None))
            statements.append(says.ColumnsMoved(named, len(moved) - len(named)))
        return [*statements, says.AfterShiftCheck(shift.clear)]

    def first_screen(self) -> FirstScreen:
        return FirstScreen(self.title, self.statements(), {})

    def sections(self) -> Iterator[Section]:
        from fairreg.report import figures

        if self.names:
            titles = {"mean": "Change in the mean", "spread": "Change in the spread"}
            drawn = self._largest_first().head(N_DRAWN)
            figure = figures.intervals(drawn, titles, dict.fromkeys(titles, 0), panel_width=3)
            yield Section("Which columns differ", [figure, READING_COLUMNS])
        elif self.measured is not None:
            changes = self.results["mean"].to_numpy()
            figure = figures.changes_against_noise(changes, self.noise_floor)
            yield Section(
                "How far the features moved", [figure, READING_FEATURES.format(len(changes))]
            )

    def _largest_first(self) -> pd.DataFrame:
        sizes = self.results[["mean", "spread"]].abs().max(axis=1).to_numpy()
        return self.results.iloc[np.argsort(-sizes, kind="stable")]


def check_shift(model: Any, X: Any, *, patients: Any = None) -> ShiftCheck:
    """Tell whether new rows differ from those that a model was trained on. It needs no labels.

    Parameters
    ----------
    model : estimator
        A fitted or loaded fairreg model. A `SiteAdapter` is held to the rows of its own site.
    X : as for ``model.predict``
        Of many rows, a random 5,000 are looked at, or 500 images.
    patients : array-like, optional
        Ids that make patients, not rows, the independent units.

    Returns
    -------
    ShiftCheck
        With ``shifted``, ``findings()`` and ``to_html()``.

    Notes
    -----
    The model holds each feature's mean and spread in training. New rows are compared with them by
    three tests, each at the 1% level. Among enough rows any difference is significant, so each also
    asks for a least size:

    - The ``distance`` between the means is 0.1 standard deviations beyond its ``noise_floor``.
    - The rows lie 1.25 times as far from the average training row, or as near.
    - One feature's mean or spread has moved by 0.5 standard deviations.

    ``shifted`` is None, with a warning, for rows of under 20 patients and for a model without that
    summary. Files from before version 0.4 lack it. A network that learnt from pixels is summarised
    on its held-out rows, so it needs some.
    """
    check = measure(model, X, patients)
    if check.shifted is None:  # It would pass for False.
        warnings.warn(check.findings()[0], FairregWarning, stacklevel=2)
    return check


def measure(model: Any, X: Any, patients: Any) -> ShiftCheck:
    """`check_shift`, without a warning where it cannot answer."""
    models.check_model(model)
    check_aligned(X=X, patients=patients)
    inner = models.innermost(model)
    owners = (layer for layer in models.layers(model) if getattr(layer, "feature_summary_", None))
    if (owner := next(owners, None)) is None:
        ours = hasattr(inner, "feature_summary_")
        return ShiftCheck(obstacle=says.Obstacle.NO_SUMMARY if ours else says.Obstacle.FOREIGN)
    inputs = models.read_inputs(model, X)
    most = MOST_ROWS if inputs.is_table else MOST_IMAGES
    rows = sample_rows(len(inputs), most)
    ids = pd.factorize(models.read_patients(patients, inputs)[rows])[0]
    if ids.max() + 1 < FEWEST_PATIENTS:
        return ShiftCheck(obstacle=says.Obstacle.TOO_FEW)
    features = models.features_of(model, reuse.take(inputs, rows), projected=False)
    return ShiftCheck(
        measured=measure_shift(owner.feature_summary_, features, ids),
        n_rows=len(inputs),
        names=_column_names(inner, features.shape[1]),
        adapted=owner is not inner,
    )


def _column_names(model: Any, width: int) -> list[str] | None:
    """What each feature is called, if they are a table's named columns."""
    task = getattr(model, "task_", None)
    if task is None or task.frozen or not (task.columns and "columns" in task.source.state):
        return None
    names = encoded_names(task.columns, task.source.state["columns"])
    return names if len(names) == width else None
