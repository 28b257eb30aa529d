"""The order of a search: plain models, their repairs, then the methods that could do better."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pandas as pd

from fairreg.benchmark.entries import Method
from fairreg.metrics.metric import Metric
from fairreg.search.candidates import Settings, free_strength, settings_of
from fairreg.search.frontier import Contender, auc_and_gap, noise_floor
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


class Standing(NamedTuple):
    """A candidate against the best plain model, on the same rows."""

    auc_loss: float
    gap: float
    gain: float


@dataclass
class Exploration:
    """`finished` has the candidates that ran on all folds, and `dropped` those that ran on one."""

    folds: Folds
    metric: Metric
    metric_name: str
    max_auc_loss: float
    max_gap: float | None
    repairs: Sequence[Repairs]  # One for each post-processor.
    finished: list[Run] = field(default_factory=list)
    dropped: list[Run] = field(default_factory=list)
    bases: dict[Run, Run] = field(default_factory=dict)  # Of the repaired candidates.
    _measured: dict[tuple[Run, bool], tuple[float, float]] = field(default_factory=dict)

    def start(self, always: Sequence[Method], if_promising: Sequence[Method]) -> None:
        """Run the plain models, and repair the best."""
        self.finished += self.folds.finish([Run(m, {}, mitigates=False) for m in always])
        for run in self.folds.screen([Run(m, {}, mitigates=False) for m in if_promising]):
            if self.finished and self.standing(run, first_fold=True).auc_loss > AUC_SLACK:
                self.dropped.append(run)
            else:
                self.finished += self.folds.finish([run])
        for run in sorted(self.finished, key=lambda run: self.standing(run).auc_loss)[:2]:
            if self._leaves(run, RUNNER_UP_SHARE):
                self._repair(run)

    def follow(self, methods: Sequence[Method], budget: int, *, draws: bool) -> int:
        """Give each method one setting in turn, until all are done or the budget is spent.

        With `draws`, a method that has no strength tries more settings from its search space.
        Return the budget that is left.
        """
        beyond = self.max_gap is not None
        queues: list[tuple[Method, Settings]] = [
            (m, settings_of(m, budget if draws else 1, beyond=beyond)) for m in methods
        ]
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
                progress = self._progress(run)
                try:
                    later.append((Run(run.method, queue.send(progress), mitigates=True), queue))
                except StopIteration:
                    continue
            waiting = later
        if (best := self._best()) and best.mitigates and best not in self.bases.values():
            self._repair(best)
        return budget

    def near_the_noise_floor(self) -> bool:
        """Whether the leader's gap is too small for these rows to show a rival to be better."""
        best = self._best()
        if self.max_gap is not None or best is None or not best.mitigates:
            return False
        floor = noise_floor(NoiseCheck(self.folds.predictions(best), self.metric))
        return self.standing(best).gap <= FLOORS_TO_STOP * floor

    def contenders(self) -> list[Contender]:
        """The finished candidates, in order."""
        bases = {run: self.finished.index(base) for run, base in self.bases.items()}
        return [
            Contender(
                r.label, r.describe_params(), r.mitigates, self.folds.predictions(r), bases.get(r)
            )
            for r in self.finished
        ]

    def dropped_table(self) -> pd.DataFrame:
        """How the dropped candidates did on their one fold."""
        records = [
            (run.label, run.describe_params(), *self.standing(run, first_fold=True))
            for run in self.dropped
        ]
        return pd.DataFrame(records, columns=["method", "params", *Standing._fields])

    def leaves_room(self, method: Method) -> bool:
        """Whether this plain model is close enough to the best for its mitigated kin to compete."""
        plain = [run for run in self.finished if run.method is method and not run.mitigates]
        return not plain or self._budget_left(plain[0]) is not None

    def standing(self, run: Run, *, first_fold: bool = False) -> Standing:
        plain = [other for other in self.finished if not other.mitigates]
        reference = max(plain, key=lambda other: self._measure(other, first_fold=False)[0])
        (auc, gap), (best_auc, plain_gap) = (
            self._measure(r, first_fold=first_fold) for r in (run, reference)
        )
        return Standing(best_auc - auc, gap, plain_gap - gap)

    def _measure(self, run: Run, *, first_fold: bool) -> tuple[float, float]:
        if (run, first_fold) not in self._measured:
            predictions = self.folds.predictions(run, first_fold=first_fold)
            self._measured[run, first_fold] = auc_and_gap(predictions, self.metric)
        return self._measured[run, first_fold]

    def _best(self) -> Run | None:
        """The candidate that would be chosen so far, but for the guard against noise."""
        standings = {run: self.standing(run) for run in self.finished}
        if self.max_gap is None:
            allowed = [run for run, s in standings.items() if s.auc_loss <= self.max_auc_loss]
            return min(allowed, key=lambda run: standings[run].gap, default=None)
        allowed = [run for run, s in standings.items() if s.gap <= self.max_gap]
        return min(allowed, key=lambda run: standings[run].auc_loss, default=None)

    def _auc_limit(self) -> float:
        """The AUC loss that a better candidate would have to stay within."""
        if self.max_gap is None:
            return self.max_auc_loss
        return self.standing(best).auc_loss if (best := self._best()) else 1.0

    def _budget_left(self, run: Run) -> float | None:
        limit = self._auc_limit()
        left = limit - self.standing(run).auc_loss
        return left if left >= LEAST_SHARE_LEFT * limit else None

    def _leaves(self, run: Run, share: float) -> bool:
        return self._expected_auc_loss(run) <= (1 - share) * self._auc_limit()

    def _is_mild(self, run: Run) -> bool:
        return bool(self.repairs) and can_be_repaired(run) and self._leaves(run, MILD_SHARE)

    def _expected_auc_loss(self, run: Run) -> float:
        """On all folds. One fold tends to err alike for all the settings of a method."""
        if run in self.finished:
            return self.standing(run).auc_loss
        errors = [
            self.standing(other, first_fold=True).auc_loss - self.standing(other).auc_loss
            for other in self.finished
            if other.method is run.method and other.repair is None
        ]
        return self.standing(run, first_fold=True).auc_loss - (errors[-1] if errors else 0)

    def _progress(self, run: Run) -> float:
        """The share of the AUC budget that it spends, or of the way to `max_gap` that it goes."""
        if self.max_gap is None:
            return self._expected_auc_loss(run) / max(self.max_auc_loss, 1e-4)
        own = self.standing(run, first_fold=run not in self.finished)
        return own.gain / max(own.gap + own.gain - self.max_gap, 1e-4)

    def _screened(self, run: Run) -> str:
        """Judge the first fold. A gain is taken to grow with the square root of the AUC spent."""
        own, limit, best = self.standing(run, first_fold=True), self._auc_limit(), self._best()
        # A method's strength is always followed further while that method leads unrepaired.
        leads = best and best.method is run.method and best.repair is None
        if best and best.mitigates and not (leads and free_strength(run.method)):
            rival = self.standing(best, first_fold=True)
            spent = max(own.auc_loss, limit / 4, 1e-4)
            if not own.gain * math.sqrt(max(rival.auc_loss, limit) / spent) > rival.gain:
                return "hopeless"
            if own.gain < rival.gain and own.auc_loss < limit / 2:
                return "too weak"
        too_strong = self._expected_auc_loss(run) > 1.5 * limit + AUC_SLACK
        return "too strong" if too_strong else "promising"

    def _gives_up(self, method: Method) -> bool:
        """A strength is followed no further. Other settings get one more chance."""
        return (
            free_strength(method) is not None or sum(r.method is method for r in self.dropped) > 1
        )

    def _repair(self, base: Run) -> None:
        if not base.failed and can_be_repaired(base):
            for repairs in self.repairs:
                self._repair_with(repairs, base)

    def _repair_with(self, repairs: Repairs, base: Run) -> None:
        aim = self.max_gap
        for _ in range(3):  # Out of fold, a repair can miss a limit that it keeps on its own rows.
            left = self._budget_left(base)
            if left is None:
                return
            overshoot = sum(
                max(0, self.standing(run).auc_loss - self._auc_limit()) + 0.1 * left
                for run, origin in self.bases.items()
                if origin is base and run.repair_name == repairs.name and aim is None
            )  # fmt: skip
            run = repairs.of(base, max_auc_loss=max(left - overshoot, 0), max_gap=aim)
            if run is None:
                return
            self.finished.append(run)
            self.bases[run], own = base, self.standing(run)
            if (
                own.auc_loss <= self.max_auc_loss
                if self.max_gap is None
                else own.gap <= self.max_gap
            ):
                return
            aim = aim and aim / 2
