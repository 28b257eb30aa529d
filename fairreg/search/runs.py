"""A search's candidates on its held-out folds. Each is first tried on one fold alone."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from fairreg.benchmark.backends.local import default_workers
from fairreg.benchmark.design import Split, separate
from fairreg.benchmark.entries import Entry
from fairreg.benchmark.sweep import make_backend, run_trials
from fairreg.benchmark.trials import (
    Outcomes,
    StudyData,
    Trial,
    describe_params,
    pooled,
    trial_notes,
)
from fairreg.data import splits
from fairreg.data.groups import Codes
from fairreg.data.predictions import Predictions
from fairreg.data.targets import Threshold
from fairreg.metrics.metric import Metric
from fairreg.report.statements import Statement
from fairreg.stats.paired.performance import mean_gap, overall


class Measured(NamedTuple):
    """The AUC is that of the pooled scores, which a repair keeps its budget on."""

    predictions: Predictions
    auc: float
    gap: float

    @classmethod
    def of(cls, predictions: Predictions, metric: Metric) -> Self:
        return cls(predictions, overall(predictions)["auc"], mean_gap(predictions, metric))


@dataclass(eq=False)
class Run:
    """One method and setting.

    Attributes
    ----------
    outcomes : dict
        One for each fold so far.
    first_fold, held_out : Measured
        Its predictions of the first fold's rows and, once it has finished, of all rows.
    scores : array
        Those of `held_out`, as the method gave them.
    threshold : float, array or None
        What the rule chose on those scores, unless the method decides itself.
    base, repair_name, refit : Run, str and callable
        Of a repaired candidate: the one that was repaired, what with, and its fit on all rows.
    """

    method: Entry
    params: Mapping[str, Any]
    mitigates: bool
    outcomes: Outcomes = field(default_factory=dict)
    first_fold: Measured = field(init=False)
    held_out: Measured = field(init=False)
    scores: Any = None
    threshold: Threshold = None
    base: "Run | None" = None
    repair_name: str = ""
    refit: Callable[[], Any] | None = None

    @property
    def failed(self) -> bool:
        return any(outcome.error for outcome in self.outcomes.values())

    @property
    def description(self) -> tuple[str, str]:
        """Its method and settings, as tables show them."""
        label = " + ".join(filter(None, [self.method.label, self.repair_name]))
        return label, describe_params(self.params if self.mitigates else self.method.params)


@dataclass
class Folds:
    """Runs candidates on folds that keep patients whole, and keeps every trial for the notes."""

    data: StudyData
    copies: Codes
    metric: Metric
    n_folds: int
    seed: int
    n_jobs: int | None
    verbose: bool

    def __post_init__(self) -> None:
        rows = self.data.rows
        folds = splits.folds(rows.strata(), rows.patients, self.n_folds, self.seed)
        drawn = [Split(train, held, held[:0], self.seed) for train, held in folds]
        self.splits, self._left_out = separate(drawn, rows.patients, self.copies)
        self.outcomes: Outcomes = {}

    def expect(self, n_settings: int) -> None:
        """Choose the number of workers for all the rounds to come, which are each too small."""
        if self.n_jobs is None:
            self.n_jobs = default_workers(self.data, n_settings * self.n_folds)

    def screen(self, runs: Sequence[Run]) -> list[Run]:
        """Run the first fold, and return the candidates that did not fail."""
        return self._advance(runs, 1)

    def finish(self, runs: Sequence[Run]) -> list[Run]:
        """Run the folds that are left, and return the candidates that did not fail."""
        finished = self._advance(runs, self.n_folds)
        for run in finished:
            rows, outputs, folds = pooled(run.outcomes, "validation")
            if not run.method.decides_itself:
                # The refitted model has one threshold, so the frontier is measured at that one.
                run.threshold = self.data.choose_threshold(run.method, rows, outputs.scores)
                outputs = self.data.decided(outputs.scores, run.threshold)
            run.scores, run.held_out = outputs.scores, self.measure(rows, outputs, folds)
        return finished

    def measure(self, rows: Codes, outputs: Any, folds: Codes | None = None) -> Measured:
        return Measured.of(self.data.predictions(rows, outputs, folds), self.metric)

    def notes(self) -> list[Statement]:
        """What was left out of the folds, and what failed or warned in them."""
        return self._left_out + trial_notes(self.outcomes)

    def _advance(self, runs: Sequence[Run], n_folds: int) -> list[Run]:
        owners = {
            Trial(run.method, run.params, split): run
            for run in runs
            for split in self.splits[len(run.outcomes) : n_folds]
        }
        backend = make_backend("local", self.n_jobs, verbose=self.verbose)
        outcomes = run_trials(self.data, list(owners), backend, verbose=self.verbose)
        for trial, run in owners.items():
            self.outcomes[trial] = run.outcomes[trial] = outcome = outcomes[trial]
            if trial.split is self.splits[0] and outcome.error is None:
                run.first_fold = self.measure(trial.split.validation, outcome.validation)
        return [run for run in runs if not run.failed]
