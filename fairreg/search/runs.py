"""A search's candidates on its held-out folds. Each is first tried on one fold alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fairreg.benchmark.backends.local import default_workers
from fairreg.benchmark.decisions import decides_itself, rules_of
from fairreg.benchmark.design import Split
from fairreg.benchmark.entries import Method
from fairreg.benchmark.separation import separate
from fairreg.benchmark.sweep import run_trials, trial_notes
from fairreg.benchmark.trials import Outcome, Outputs, StudyData, Trial
from fairreg.data import splits
from fairreg.data.groups import Codes, Floats
from fairreg.data.predictions import Predictions
from fairreg.data.targets import Threshold
from fairreg.repair.base import Postprocessor
from fairreg.report.statements import Statement


@dataclass(eq=False)
class Run:
    """One method and setting.

    Attributes
    ----------
    outcomes : list of Outcome
        One for each fold so far.
    scores, decisions : array
        Held-out predictions in the order of the rows, as far as `outcomes` reach.
    threshold : float, array or None
        What the rule chose on all the held-out scores, unless the method decides itself.
    repair : Postprocessor or None
        What follows the method, unfitted, if anything does. `repair_name` stands for it in tables.
    """

    method: Method
    params: Mapping[str, Any]
    mitigates: bool
    outcomes: list[Outcome] = field(default_factory=list)
    scores: Floats = field(default_factory=lambda: np.empty(0))
    decisions: Codes = field(default_factory=lambda: np.empty(0, np.int64))
    threshold: Threshold = None
    repair: Postprocessor | None = None
    repair_name: str = ""

    @property
    def failed(self) -> bool:
        return any(outcome.error for outcome in self.outcomes)

    @property
    def label(self) -> str:
        return " + ".join(filter(None, [self.method.label, self.repair_name]))

    def describe_params(self) -> str:
        shown = self.params or {
            name: value for name, value in self.method.params.items() if not self.mitigates
        }
        return ", ".join(f"{name}={value}" for name, value in shown.items())


class Folds:
    """Runs candidates on folds that keep patients whole, and keeps every trial for the notes."""

    def __init__(
        self,
        data: StudyData,
        copies: Codes,
        n_folds: int,
        seed: int,
        n_jobs: int | None,
        *,
        verbose: bool,
    ) -> None:
        self.data, self.seed, self.n_jobs, self.verbose = data, seed, n_jobs, verbose
        folds = splits.folds(data.rows.strata(), data.rows.patients, n_folds, seed)
        drawn = [Split(train, held, held[:0], seed) for train, held in folds]
        self.splits, self._separation_notes = separate(drawn, data.rows.patients, copies)
        self._folds = np.zeros(len(data.rows), np.int64)
        for k, split in enumerate(drawn):
            self._folds[split.validation] = k
        self.trials: list[Trial] = []
        self.outcomes: list[Outcome] = []

    def __len__(self) -> int:
        return len(self.splits)

    def expect(self, n_settings: int) -> None:
        """Choose the number of workers for all the rounds to come, which are each too small."""
        if self.n_jobs is None:
            self.n_jobs = default_workers(self.data, n_settings * len(self))

    def screen(self, runs: Sequence[Run]) -> list[Run]:
        """Run the first fold, and return the candidates that did not fail."""
        return self._advance(runs, 1)

    def finish(self, runs: Sequence[Run]) -> list[Run]:
        """Run the folds that are left, and return the candidates that did not fail."""
        finished = self._advance(runs, len(self))
        data, positive = self.data, self.data.positive
        for run in finished:
            rules = None if decides_itself(run.method) else rules_of(run.method, data)
            if rules and positive is not None:
                # The refitted model has one threshold, so the frontier is measured at that one.
                run.threshold = rules.choose(data.y, run.scores, positive)
                run.decisions = data.target.decide(run.scores, positive, run.threshold)
        return finished

    def predictions(self, run: Run, *, first_fold: bool = False) -> Predictions:
        """Its held-out predictions, of all rows or of the first fold's."""
        outputs = Outputs(run.scores, run.decisions)
        if not first_fold:
            return self.data.predictions(np.arange(len(self._folds)), outputs, self._folds)
        rows = self.splits[0].validation
        # As the candidates that have only this fold decide.
        own = run.outcomes[0].validation if run.repair is None else None
        return self.data.predictions(rows, own or outputs.take(rows))

    def notes(self) -> list[Statement]:
        """What was left out of the folds, and what failed or warned in them."""
        return self._separation_notes + trial_notes(self.trials, self.outcomes)

    def _advance(self, runs: Sequence[Run], n_folds: int) -> list[Run]:
        work = [(run, k) for run in runs for k in range(len(run.outcomes), n_folds)]
        trials = [Trial(run.method, run.params, self.splits[k]) for run, k in work]
        outcomes = run_trials(self.data, trials, n_jobs=self.n_jobs, verbose=self.verbose)
        self.trials += trials
        self.outcomes += outcomes
        for (run, k), outcome in zip(work, outcomes, strict=True):
            if not run.outcomes:
                run.scores = np.zeros((len(self.data.rows), self.data.target.n_outputs))
                run.decisions = np.zeros_like(self.data.y)
            run.outcomes.append(outcome)
            if outcome.validation is not None:
                run.scores[self.splits[k].validation] = outcome.validation.scores
                run.decisions[self.splits[k].validation] = outcome.validation.decisions
        return [run for run in runs if not run.failed]
