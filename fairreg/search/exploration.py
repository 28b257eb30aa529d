"""The order of a search: plain models, their repairs, then the methods that could do better."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd

from fairreg.benchmark.entries import Entry
from fairreg.errors import TrainingError
from fairreg.report.statements import in_words
from fairreg.search import frontier
from fairreg.search.candidates import QUICK_METHODS, WIDEST_FOR_TREES, free_strength, settings_of
from fairreg.search.frontier import Goal, Standing
from fairreg.search.promises import LevelUp
from fairreg.search.repairs import Repairs, can_be_repaired
from fairreg.search.runs import Folds, Run
from fairreg.stats.noise import NoiseCheck

# One fold's AUC is rough, so a candidate gets this much beyond the budget before it is dropped.
AUC_SLACK = 0.005
# Less of the budget than this is not worth a repair.
LEAST_SHARE_LEFT = 0.25
# The second plain model is repaired too, if it leaves this share of the budget.
RUNNER_UP_SHARE = 0.75
# A mild mitigation and a repair often beat either alone. It must leave this share of the budget.
MILD_SHARE = 0.4
# A rival lies at the noise floor at best, and a difference of two gaps errs by about one floor.
FLOORS_TO_STOP = 2.5
# The levelled-up plain model gives way only to a lead of two standard errors.
FLOORS_TO_STOP_LEVELLED = 5


@dataclass
class Exploration:
    """`finished` has the candidates that ran on all folds, and `dropped` those that ran on one."""

    folds: Folds
    goal: Goal
    repairs: Sequence[Repairs]  # One for each post-processor.
    finished: list[Run] = field(default_factory=list)
    dropped: list[Run] = field(default_factory=list)

    def start(self, network: Entry, probe: Entry, trees: Entry) -> None:
        """Run the plain models."""
        self.finished += self.folds.finish([Run(m, {}, mitigates=False) for m in (network, probe)])
        rows = self.folds.data.rows
        narrow = rows.inputs.is_table and rows.inputs.rows.shape[1] <= WIDEST_FOR_TREES
        run = Run(trees, {}, mitigates=False)
        # Trees would be fitted once for each finding.
        if narrow and not rows.target.findings and self.folds.screen([run]):
            if self.finished and self._standing(run, first_fold=True).auc_loss > AUC_SLACK:
                self.dropped.append(run)
            else:
                self.finished += self.folds.finish([run])
        if not self.finished:
            notes = in_words(self.folds.notes())
            raise TrainingError(" ".join(["No unmitigated model could be fitted.", *notes]))

    def level_up(self) -> None:
        """From here on, no group may find fewer cases than under the best plain model."""
        reference = frontier.best_plain(self.finished)
        self.folds.promise = LevelUp(self.folds.data, reference.decisions, reference.scores)
        reference.only_adds = True
        for run in self.finished:
            if run is not reference:
                self.folds.decide(run)

    def repair_plain(self) -> None:
        """Repair the best plain model, and the second if it is close."""
        for run in sorted(self.finished, key=lambda run: -run.held_out.auc)[:2]:
            if self._leaves(run, RUNNER_UP_SHARE):
                self._repair(run)

    def repair_most_accurate(self, methods: Sequence[Entry]) -> Run:
        """For a repair that aims at no gap: run the methods, and return the best one's repair.

        The best is found by AUC. Among repairs to a floor, the fewest false alarms would pick the
        one whose thresholds are too high by chance, and the floor would hold less often.
        """
        self.finished += self.folds.finish([Run(method, {}, mitigates=True) for method in methods])
        base = max(filter(can_be_repaired, self.finished), key=lambda run: run.held_out.auc)
        tried = (repairs.of(base, max_auc_loss=1.0, max_gap=None) for repairs in self.repairs)
        self.finished += (repaired := [run for run in tried if run])
        return repaired[0] if repaired else base

    def follow_defaults(self, methods: Sequence[Entry], budget: int, kin: Sequence[Entry]) -> None:
        """The quick methods and then the slow ones, as far as they could still be chosen.

        They are networks and probes like their plain `kin`, so trees may leave them no budget.
        """
        plain = [run for run in self.finished if run.method in kin and not run.mitigates]
        if len(plain) == len(kin) and all(self._budget_left(run) is None for run in plain):
            return
        quick = [method for method in methods if method.label in QUICK_METHODS]
        left = self.follow(quick, budget, draws=False)
        if not self._near_the_noise_floor():
            self.folds.expect(left)
            self.follow([method for method in methods if method not in quick], left, draws=False)

    def follow(self, methods: Sequence[Entry], budget: int, *, draws: bool) -> int:
        """Give each method one setting in turn, until all are done or the budget is spent.

        With `draws`, a method that has no strength tries more settings from its search space.
        Return the budget that is left.
        """
        beyond = self.goal.max_gap is not None
        queues = [(m, settings_of(m, budget if draws else 1, beyond=beyond)) for m in methods]
        waiting = [(Run(method, next(queue), mitigates=True), queue) for method, queue in queues]
        first_round = True
        while waiting := waiting[:budget]:
            budget -= len(waiting)
            screened = self.folds.screen([run for run, _ in waiting])
            mild = [run for run in screened if first_round and self._is_mild(run)]
            self.finished += self.folds.finish(mild)
            for run in mild:
                self._repair(run)
            verdicts, first_round = {run: self._screened(run) for run in screened}, False
            rest = [run for run in screened if run not in mild]
            self.dropped += [run for run in rest if verdicts[run] != "promising"]
            self.finished += self.folds.finish([r for r in rest if verdicts[r] == "promising"])
            later = []
            for run, queue in waiting:
                if run.failed or (verdicts[run] == "hopeless" and self._gives_up(run.method)):
                    continue
                with contextlib.suppress(StopIteration):
                    params = queue.send(self._progress(run))
                    later.append((Run(run.method, params, mitigates=True), queue))
            waiting = later
        best = self._best()
        if best and best.mitigates and not any(run.base is best for run in self.finished):
            self._repair(best)
        return budget

    def dropped_table(self) -> pd.DataFrame:
        """How the dropped candidates did on their one fold."""
        records = [
            (*run.description, *self._standing(run, first_fold=True)) for run in self.dropped
        ]
        return pd.DataFrame(records, columns=["method", "params", *Standing._fields])

    def _near_the_noise_floor(self) -> bool:
        """Whether the leader's gap is too small for these rows to show a rival to be better."""
        best = self._best()
        if self.goal.max_gap is not None or best is None or not best.mitigates:
            return False
        floor = frontier.noise_floor(NoiseCheck(best.held_out.predictions, self.goal.metric))
        levelled = (run for run in self.finished if run.only_adds and run.mitigates)
        return best.held_out.gap <= FLOORS_TO_STOP * floor or any(
            run.held_out.gap <= FLOORS_TO_STOP_LEVELLED * floor
            for run in levelled
            if self.goal.allows(self._standing(run))
        )

    def _standing(self, run: Run, *, first_fold: bool = False) -> Standing:
        return frontier.standing(run, frontier.best_plain(self.finished), first_fold=first_fold)

    def _best(self) -> Run | None:
        """The candidate that would be chosen so far, but for the guard against noise."""
        kept = frontier.eligible(self.finished, self.goal)
        return self.goal.best({run: self._standing(run) for run in kept})

    def _auc_limit(self) -> float:
        """The AUC loss that a better candidate would have to stay within."""
        if self.goal.max_gap is None:
            return self.goal.max_auc_loss
        return self._standing(best).auc_loss if (best := self._best()) else 1.0

    def _budget_left(self, run: Run) -> float | None:
        limit = self._auc_limit()
        left = limit - self._standing(run).auc_loss
        return left if left >= LEAST_SHARE_LEFT * limit else None

    def _leaves(self, run: Run, share: float) -> bool:
        return self._expected_auc_loss(run) <= (1 - share) * self._auc_limit()

    def _is_mild(self, run: Run) -> bool:
        return bool(self.repairs) and can_be_repaired(run) and self._leaves(run, MILD_SHARE)

    def _expected_auc_loss(self, run: Run) -> float:
        """On all folds. One fold tends to err alike for all the settings of a method."""
        if run in self.finished:
            return self._standing(run).auc_loss
        errors = [
            self._standing(other, first_fold=True).auc_loss - self._standing(other).auc_loss
            for other in self.finished
            if other.method is run.method and other.base is None
        ]
        return self._standing(run, first_fold=True).auc_loss - (errors[-1] if errors else 0)

    def _progress(self, run: Run) -> float:
        """The share of the AUC budget that it spends, or of the way to `max_gap` that it goes."""
        if self.goal.max_gap is None:
            return self._expected_auc_loss(run) / max(self.goal.max_auc_loss, 1e-4)
        own = self._standing(run, first_fold=run not in self.finished)
        return own.gain / max(own.gap + own.gain - self.goal.max_gap, 1e-4)

    def _screened(self, run: Run) -> str:
        """Judge the first fold. A gain is taken to grow with the square root of the AUC spent."""
        own, limit, best = self._standing(run, first_fold=True), self._auc_limit(), self._best()
        # A method's strength is always followed further while that method leads unrepaired.
        leads = best and best.method is run.method and best.base is None
        if best and best.mitigates and not (leads and free_strength(run.method)):
            rival = self._standing(best, first_fold=True)
            spent = max(own.auc_loss, limit / 4, 1e-4)
            if not own.gain * math.sqrt(max(rival.auc_loss, limit) / spent) > rival.gain:
                return "hopeless"
            if own.gain < rival.gain and own.auc_loss < limit / 2:
                return "too weak"
        too_strong = self._expected_auc_loss(run) > 1.5 * limit + AUC_SLACK
        return "too strong" if too_strong else "promising"

    def _gives_up(self, method: Entry) -> bool:
        """A strength is followed no further. Other settings get one more chance."""
        return (
            free_strength(method) is not None or sum(r.method is method for r in self.dropped) > 1
        )

    def _repair(self, base: Run) -> None:
        if not base.failed and can_be_repaired(base):
            for repairs in self.repairs:
                self._repair_with(repairs, base)

    def _repair_with(self, repairs: Repairs, base: Run) -> None:
        aim, overshoot = self.goal.max_gap, 0.0
        for _ in range(3):  # Out of fold, a repair can miss a limit that it keeps on its own rows.
            if (left := self._budget_left(base)) is None:
                return
            if not (run := repairs.of(base, max_auc_loss=max(left - overshoot, 0), max_gap=aim)):
                return
            self.finished.append(run)
            # A tighter limit would not help a repair to keep the promise.
            if self.goal.allows(own := self._standing(run)) or not run.keeps_promise:
                return
            if aim is None:
                overshoot += own.auc_loss - self.goal.max_auc_loss + 0.1 * left
            else:
                aim /= 2
