"""Checks the audit's test of trend, at the group sizes of Fitzpatrick17k.

A biased model is judged twice: with the order of skin types, and without it. A fair model gets
three times the data sets. `make test-slow` holds each figure to its target.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import special

from fairreg.data.groups import Floats
from fairreg.data.predictions import Predictions
from fairreg.stats.bounds import ALPHA
from fairreg.stats.gap_tests import measure_gaps

# The cases of skin types 1 to 6, which set the power. All types get the set's overall prevalence,
# since otherwise a fair model's calibration and share flagged would truly differ.
CASES, PREVALENCE, UNKNOWN_ROWS = np.array([414, 689, 420, 291, 142, 59]), 0.517, 144
FALL, FPR, SCORE_CORRELATION, RATED_OTHERWISE = 0.02, 0.15, 0.5, 0.5
DATASETS, TIMES_IF_FAIR, N_BOOT = 300, 3, 199
LEAST_POWER, LEAST_COVERAGE = 0.65, 0.92


@dataclass(frozen=True)
class Case:
    """A population, and a model's errors in it.

    Attributes
    ----------
    sensitivity, fall : float
        That of type 1, and how much lower each further type's is. The unknown have the mean.
    bad_group : tuple, optional
        An attribute, one of its values, and how much lower the sensitivity is there.
    rows_per_patient : int
        A patient's rows share their label and half the variance of their scores. Half of the rows
        are rated one type away from the patient's own.
    continuous : bool
        The audit gets a measurement that spreads each type over a width of 1.
    """

    sensitivity: float = 0.85
    fall: float = 0
    unknown: bool = False
    sex: bool = False
    bad_group: tuple[str, Any, float] | None = None
    rows_per_patient: int = 1
    continuous: bool = False

    @property
    def fair(self) -> bool:
        return not (self.fall or self.bad_group)

    def draw(self, rng: np.random.Generator) -> dict[str, Any]:
        """The arguments of an audit."""
        size, rows = self.rows_per_patient, np.r_[CASES / PREVALENCE, self.unknown * UNKNOWN_ROWS]
        own_types = np.repeat([1, 2, 3, 4, 5, 6, np.nan], np.round(rows / size).astype(int))
        n_patients = len(own_types)
        patients = np.repeat(np.arange(n_patients), size)
        y, types = (rng.random(n_patients) < PREVALENCE)[patients], own_types[patients]
        if size > 1:
            shifts = rng.choice([-1, 1], len(y)) * (rng.random(len(y)) < RATED_OTHERWISE)
            types = np.clip(types + shifts, 1, 6)
        if self.continuous:
            types += rng.uniform(-0.5, 0.5, len(y))
        table = pd.DataFrame({"skin": types, "sex": rng.choice(["F", "M"], n_patients)[patients]})
        tpr = self.sensitivity - self.fall * (table["skin"].fillna(table["skin"].mean()) - 1)
        if self.bad_group:
            attribute, value, drop = self.bad_group
            tpr -= drop * (table[attribute] == value)
        shared, own = rng.standard_normal((2, len(y)))
        noise = np.sqrt(SCORE_CORRELATION) * shared[patients] + np.sqrt(1 - SCORE_CORRELATION) * own
        scores: Floats = special.expit(noise + special.ndtri(np.where(y, tpr, FPR)))
        return {
            "y": y,
            "y_score": scores,
            "sensitive_features": table if self.sex else table[["skin"]],
            "patients": patients,
            "threshold": 0.5,
        }


FALLING = {
    "From 0.80": Case(0.8, FALL),
    "From 0.85": Case(0.85, FALL),
    "From 0.90": Case(0.9, FALL),
    "From 0.80, with the unknown and sex": Case(0.8, FALL, unknown=True, sex=True),
    "From 0.90, with the unknown and sex": Case(0.9, FALL, unknown=True, sex=True),
    "From 0.85, continuous": Case(0.85, FALL, continuous=True),
}
FAIR = {
    "Fair": Case(),
    "Fair, with the unknown and sex": Case(unknown=True, sex=True),
    "Fair, 4 rows per patient": Case(rows_per_patient=4),
    "Fair, continuous, 4 rows per patient": Case(rows_per_patient=4, continuous=True),
}
ONE_GROUP = {
    "Only type 3 is 0.08 lower": Case(bad_group=("skin", 3, 0.08)),
    "Only type 6 is 0.18 lower": Case(bad_group=("skin", 6, 0.18)),
    "Only women are 0.06 lower": Case(sex=True, bad_group=("sex", "F", 0.06)),
}


def run_once(case: Case, seed: int, n_boot: int) -> dict[str, bool]:
    """The verdict is whether any of the audit's tests exceeds noise. Its tables are left out."""
    data = case.draw(np.random.default_rng(seed))
    checks = {}
    for name, ordered in {"Without order": None, "With order": "skin"}.items():
        if not ordered and (case.continuous or case.fair):
            continue
        predictions = Predictions.check(**data, ordered=ordered)
        tests = measure_gaps(predictions, n_boot=n_boot, seed=seed)[None]
        checks[name] = min(tests.adjusted.values()) <= ALPHA
    trend = tests.trends[0]
    checks["As a trend"] = trend.exceeds_noise
    if not case.bad_group:
        checks["Coverage"] = trend.low <= -case.fall <= trend.high
    return checks


def simulate(
    case: Case, n_datasets: int, n_boot: int = N_BOOT, jobs: int = 1
) -> "pd.Series[float]":
    """Each check's rate over the data sets."""
    runs = (delayed(run_once)(case, seed, n_boot) for seed in range(n_datasets))
    return pd.DataFrame(Parallel(jobs)(runs)).mean()


def datasets_for(case: Case, n_datasets: int = DATASETS) -> int:
    return TIMES_IF_FAIR * n_datasets if case.fair else n_datasets


def missed_targets(rates: pd.DataFrame, n_datasets: int = DATASETS) -> list[str]:
    """False alarms may lie two standard errors above 5%."""
    most = ALPHA + 2 * np.sqrt(ALPHA * (1 - ALPHA) / (TIMES_IF_FAIR * n_datasets))
    verdicts = rates["With order"]
    missed = {
        "power": rates.index.isin(list(FALLING)) & (verdicts < LEAST_POWER),
        "false alarms": rates.index.isin(list(FAIR)) & (verdicts > most),
        "coverage": rates["Coverage"] < LEAST_COVERAGE,
    }
    return [f"{kind} ({name})" for kind, rows in missed.items() for name in rates.index[rows]]


def tabulate(n_datasets: int = DATASETS) -> pd.DataFrame:
    cases = FALLING | FAIR | ONE_GROUP
    rates = [simulate(case, datasets_for(case, n_datasets), jobs=-1) for case in cases.values()]
    table = pd.DataFrame(rates, pd.Index(list(cases), name="Sensitivity"))
    return table[["Without order", "With order", "Coverage"]]
