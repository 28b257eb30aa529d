"""What is said of a model at another hospital: whether the rows differ, and what adapting did."""

from enum import Enum
from typing import Any

from fairreg.report.statements import Statement, listed
from fairreg.report.statements.phrases import interval, quoted, share


class Obstacle(Enum):
    """Why a shift cannot be checked."""

    NO_SUMMARY = (
        "the model holds no summary of its training features. Files from before version 0.4 lack "
        "one, and so does a model that was trained on under {fewest} patients, or on pixels with "
        "under {fewest} held out. Its makers can fit it again. It can be adapted all the same."
    )
    FOREIGN = (
        "fairreg did not train this model as a Debiaser, and so holds no summary of its training "
        "features."
    )
    TOO_FEW = "they are of fewer than {fewest} patients."


class CannotCheck(Statement, frozen=True):
    obstacle: Obstacle
    fewest: int

    def words(self) -> str:
        reason = self.obstacle.value.format(fewest=self.fewest)
        return f"Whether these rows differ from the training rows cannot be told: {reason}"


class Shift(Statement, frozen=True):
    """The verdict. `adapted` says that the reference is the site that the model was adapted to."""

    clear: bool
    n_rows: int
    distance: float
    noise_floor: float
    adapted: bool

    def words(self) -> str:
        reference = "adapted to" if self.adapted else "trained on"
        verdict = "differ clearly" if self.clear else "do not differ clearly"
        return (
            f"These {self.n_rows:,} rows {verdict} from those that the model was {reference}. On "
            f"average, a feature's mean has moved by {self.distance:.2f} standard deviations, "
            f"where chance alone gives {self.noise_floor:.2f}."
        )


class SpreadDiffers(Statement, frozen=True):
    ratio: float

    def words(self) -> str:
        return f"They lie {self.ratio:.2f} times as far from the average row as those did."


class ColumnsMoved(Statement, frozen=True):
    """For a table's clearest columns: the name, and the changes in the mean and in the spread."""

    columns: tuple[tuple[str, float, float], ...]
    n_more: int

    def words(self) -> str:
        each = [
            f"“{name}” is {'higher' if mean > 0 else 'lower'} by {abs(mean):.1f}"
            if 2 * abs(mean) >= abs(spread)
            else f"“{name}” varies {'more' if spread > 0 else 'less'}"
            for name, mean, spread in self.columns
        ]
        more = f" {self.n_more:,} more differ too." if self.n_more else ""
        return (
            f"In standard deviations, {listed(each)}.{more} Check those columns' units and codes."
        )


class AfterShiftCheck(Statement, frozen=True):
    clear: bool

    def words(self) -> str:
        if self.clear:
            return (
                "The model may err more often here. Audit it on labelled cases from this site, and "
                "adapt it to them with the command fairreg adapt, or with SiteAdapter."
            )
        return (
            "That does not show that the model works here: without labels, a change in how the "
            "disease is defined or confirmed goes unseen."
        )


class TooFewToAdapt(Statement, frozen=True):
    """`labels` are some of more than two classes."""

    fewest: int
    fewest_of_a_class: int
    labels: tuple[Any, ...] = ()

    def words(self) -> str:
        which = f" of {listed(map(quoted, self.labels))}" if self.labels else ""
        return (
            f"There are too few cases{which} to adapt the model to, or to judge it by. That takes "
            f"{self.fewest} labelled patients, of whom at least {self.fewest_of_a_class} have the "
            f"finding and {self.fewest_of_a_class} do not. Label more."
        )


class Step(Enum):
    """The most that an adaptation changed."""

    CORRECTED = "The model's scores are corrected from its features, and recalibrated to this site."
    RECALIBRATED = (
        "Nothing ranks these patients better than the model does, so its scores are only "
        "recalibrated to this site."
    )
    THRESHOLD = "Nothing beats the model's own scores here, so only its threshold is set anew."
    UNCHANGED = "Nothing beats the model on these patients, so it is kept unchanged."


class Adapted(Statement, frozen=True):
    step: Step

    def words(self) -> str:
        return self.step.value


class AucChange(Statement, frozen=True):
    before: float
    after: float
    low: float
    high: float

    def words(self) -> str:
        doubt = "" if self.low > 0 or self.high < 0 else " On so few patients, that may be chance."
        return (
            f"AUC goes from {self.before:.3f} to {self.after:.3f} (change "
            f"{self.after - self.before:+z.3f}, {interval(self.low, self.high, '+.3f')}).{doubt}"
        )


class FromOtherFolds(Statement, frozen=True):
    n_patients: int
    folds: int

    def words(self) -> str:
        return (
            f"These figures are from held-out patients: the {self.n_patients:,} were split into "
            f"{self.folds} folds, and each fold was scored and decided by an adaptation to the "
            "others. The adapted model itself has learnt from all of them."
        )


class AssumesTypicalRows(Statement, frozen=True):
    """`prevalence` is None for several classes or findings."""

    prevalence: float | None

    def words(self) -> str:
        cases = "" if self.prevalence is None else f", of which {share(self.prevalence)} are cases,"
        return (
            f"The new risks and threshold take these rows{cases} to be typical of the site. If "
            "cases were picked out for labelling, the risks are too high."
        )


class NoFeatures(Statement, frozen=True):
    def words(self) -> str:
        return "fairreg cannot read this model's features, so no correction from them was tried."


class RepairStaysHome(Statement, frozen=True):
    def words(self) -> str:
        return (
            "The model was repaired for its own patients, and what that promised does not hold "
            "here. Read each group's errors, and repair the adapted model if they differ."
        )


class AdaptedAtCohort(Statement, frozen=True):
    """One method in a study. `moves` has each figure before and after."""

    cohort: str
    method: str
    n_labels: int
    moves: dict[str, tuple[float, float]]

    def words(self) -> str:
        moves = (f"{name} from {old:.3f} to {new:.3f}" for name, (old, new) in self.moves.items())
        return (
            f"At {self.cohort}, adapting {self.method} to {self.n_labels:,} local labels takes "
            f"{listed(moves)}, on the other patients there."
        )


class NotAdapted(Statement, frozen=True):
    cohort: str
    method: str
    n_labels: int

    def words(self) -> str:
        return (
            f"At {self.cohort}, there are no adapted figures for {self.method}. They need "
            f"enough cases both among {self.n_labels:,} local labels and among the other patients, "
            "and a method that decides by a threshold on its scores."
        )
