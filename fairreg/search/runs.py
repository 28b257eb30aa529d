"""A search's candidates on its held-out folds. Each is first tried on one fold alone."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from fairreg.benchmark.backends.local import default_workers
from fairreg.benchmark.design import Split, separate
from fairreg.benchmark.entries import Entry
from fairreg.benchmark.sweep import make_backend, run_trials
from fairreg.benchmark.trials import (
    Outcome,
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
from fairreg.search.promises import Promise, Verdict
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
    scores, decisions : array
        Those of `held_out`, as the method gave them.
    threshold : float, array or None
        What the rule or the promise chose on those scores, unless the method decides itself.
    by_rule : bool
        Whether that is the rule's.
    verdict : Verdict
        Whether it keeps the search's promise.
    only_adds : bool
        Whether it flags everyone whom the best plain model flags, on new rows too.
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
    decisions: Any = None
    threshold: Threshold = None
    by_rule: bool = True
    verdict: Verdict = field(default_factory=Verdict)
    only_adds: bool = False
    base: "Run | None" = None
    repair_name: str = ""
    refit: Callable[[], Any] | None = None

    @property
    def failed(self) -> bool:
        return any(outcome.error for outcome in self.outcomes.values())

    @property
    def keeps_promise(self) -> bool:
        return self.only_adds or all(self.verdict)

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
    promise: Promise | None = None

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
            self.decide(run)
        return finished

    def decide(self, run: Run) -> None:
        """Set a finished candidate's threshold, and measure it there."""
        rows, outputs, folds = pooled(run.outcomes, "validation")
        if not run.method.decides_itself:
            # The refitted model has one threshold, so the frontier is measured at that one.
            run.threshold = by_rule = self.data.choose_threshold(run.method, rows, outputs.scores)
            if self.promise and outputs.scores is not None:
                run.threshold = self.promise.threshold(outputs.scores, by_rule)
                run.by_rule = np.array_equal(np.asarray(run.threshold), np.asarray(by_rule))
            outputs = self.data.decided(outputs.scores, run.threshold)
        if self.promise:
            run.verdict = self.promise.verdict(outputs.decisions)
        (run.scores, run.decisions), run.held_out = outputs, self.measure(rows, outputs, folds)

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
                run.first_fold = self._measure_fold(run, trial.split.validation, outcome)
        return [run for run in runs if not run.failed]

    def _measure_fold(self, run: Run, rows: Codes, outcome: Outcome) -> Measured:
        outputs: Any = outcome.validation
        if self.promise and not run.method.decides_itself:
            by_rule = np.asarray(outcome.threshold)
            threshold = self.promise.rough_threshold(rows, outputs.scores, by_rule)
            outputs = self.data.decided(outputs.scores, threshold)
        return self.measure(rows, outputs)
