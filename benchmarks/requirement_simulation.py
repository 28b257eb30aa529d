"""Checks a requirement's one-sided limits, and net benefit's intervals, where the truth is known.

Each figure is the worst over groups of 10 to 300 patients, and over the true rates. The
correlation is that of a latent normal error, and rows "on average" follow a geometric distribution.
"""

from dataclasses import astuple, dataclass
from itertools import product

import numpy as np
import pandas as pd
from scipy import special

from fairreg.data.groups import Codes, Flags, Floats
from fairreg.data.targets import Question
from fairreg.stats.bounds import ALPHA, Proportion
from fairreg.stats.cells import Cells, everyone
from fairreg.stats.clustered_rates import ClusteredRate
from fairreg.stats.net_benefit import NetBenefit
from fairreg.stats.requirements import FAIL, PASS, measure_rate, verdicts

DATASETS = 1000
PATIENTS, RATES = (10, 30, 100, 300), (0.5, 0.9, 0.97, 0.99)
# Prevalence, sensitivity, false alarm rate and risk threshold.
CLINICS = (
    (0.02, 0.8, 0.1, 0.02),
    (0.15, 0.7, 0.1, 0.3),
    (0.5, 0.95, 0.5, 0.2),
    (0.3, 0.5, 0.02, 0.8),
)


@dataclass(frozen=True)
class Design:
    """A patient has so many `rows` on average, whose latent errors have this `correlation`."""

    rows: int
    correlation: float
    uneven: bool = False

    def __str__(self) -> str:
        rows = f"{self.rows} rows{' on average' * self.uneven}, correlation {self.correlation}"
        return rows if self.rows > 1 else "1 row"

    def patients(self, n_patients: int, rng: np.random.Generator) -> Codes:
        """Each row's patient."""
        sizes = rng.geometric(1 / self.rows, n_patients) if self.uneven else self.rows
        return np.repeat(np.arange(n_patients), sizes)

    def events(self, patients: Codes, rate: float | np.ndarray, rng: np.random.Generator) -> Flags:
        shared, own = rng.standard_normal((2, len(patients)))
        latent = np.sqrt(self.correlation) * shared[patients] + np.sqrt(1 - self.correlation) * own
        return np.asarray(latent < special.ndtri(rate))


DESIGNS = Design(1, 0), Design(4, 0.5), Design(4, 0.9), Design(4, 0.9, True), Design(20, 0.5, True)


def one_group(patients: Codes) -> Cells:
    return Cells.cross(everyone(len(patients)), everyone(len(patients)), patients)


def limits_beyond_truth(
    design: Design, n_patients: int, rate: float, datasets: int = DATASETS
) -> Floats:
    """How often a floor at the true rate is passed, failed, and passed by plain limits."""
    rng, rates = np.random.default_rng(0), []
    for _ in range(datasets):
        patients = design.patients(n_patients, rng)
        found = design.events(patients, rate, rng)
        cases = Question(1, np.ones(len(patients), bool), decided=found)
        rates.append(astuple(measure_rate(cases, one_group(patients), "sensitivity")))
    each = ClusteredRate(*np.concatenate(rates, axis=1))
    own = verdicts(each.limits(), rate)
    plain = verdicts(Proportion(each.value, each.count / each.design_effect).bounds(ALPHA), rate)
    return np.array([np.mean(own == PASS), np.mean(own == FAIL), np.mean(plain == PASS)])


def benefit_coverage(
    design: Design, n_patients: int, clinic: tuple[float, ...], datasets: int = DATASETS
) -> tuple[float, float]:
    """Of net benefit, and of its change to a model that misses half as many cases."""
    rng, (prevalence, tpr, fpr, threshold) = np.random.default_rng(0), clinic
    odds, covered = threshold / (1 - threshold), []
    level = prevalence * tpr - odds * (1 - prevalence) * fpr
    change = prevalence * (1 - tpr) / 2 - odds * (1 - prevalence) * (1 - fpr) * fpr
    for _ in range(datasets):
        patients = design.patients(n_patients, rng)
        truth, cells = design.events(patients, prevalence, rng), one_group(patients)
        first = design.events(patients, np.where(truth, tpr, fpr), rng)
        second = first | design.events(patients, np.where(truth, 0.5, fpr), rng)
        old, new = (
            NetBenefit.of(Question(1, truth, decided=d), cells, threshold) for d in (first, second)
        )
        checks = (old.bounds(), level), (new.change_from(old).bounds(), change)
        covered.append([limits.low.item() <= true <= limits.high.item() for limits, true in checks])
    of_level, of_change = np.mean(covered, axis=0)
    return of_level, of_change


def tabulate() -> pd.DataFrame:
    """For each design, the worst of all the sizes and rates."""
    rows = {}
    for design in DESIGNS:
        wrong = np.array([limits_beyond_truth(design, *case) for case in product(PATIENTS, RATES)])
        covered = np.array([benefit_coverage(design, *case) for case in product(PATIENTS, CLINICS)])
        rows[str(design)] = [*wrong.max(axis=0), *covered.min(axis=0)]
    columns = [
        "False passes",
        "False failures",
        "False passes, plain design effect",
        "Coverage: net benefit",
        "Coverage: its change",
    ]
    return pd.DataFrame.from_dict(rows, "index", columns=columns).rename_axis("Each patient has")
