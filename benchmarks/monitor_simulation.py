"""Checks how often `monitor` alarms when nothing changes, and when sensitivity falls.

Patients have a sex and an age band, which cross into four groups. The model has a sensitivity of
0.8 and a specificity of 0.85 at the baseline.
"""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

import fairreg

RUNS = 200
SENSITIVITY, SPECIFICITY = 0.8, 0.85


@dataclass(frozen=True)
class Clinic:
    """Each patient comes in `visits` periods in a row, with errors whose latent correlation is 0.9.

    From the period `change` on, counted from 1, sensitivity is lower by `fall`, which it reaches
    in equal `steps`. Between the baseline and that period, it is higher by `gain` in everyone.
    """

    prevalence: float = 0.2
    women: float = 0.5
    periods: int = 8
    patients: int = 1500
    visits: int = 1
    fall: float = 0.15
    change: int = 6
    steps: int = 1
    gain: float = 0.0

    def rows(self, seed: int, falls_in: str = "nobody") -> dict[str, Any]:
        """The arguments of `monitor`. It falls in "nobody", "women" or "everyone"."""
        rng = np.random.default_rng(seed)
        period, seat = np.divmod(np.arange(self.periods * self.patients), self.patients)
        arrival = (period + seat) // self.visits if self.visits < self.periods else 0
        patient = pd.factorize(arrival * self.patients + seat)[0]
        shares = [[self.prevalence], [self.women], [0.4]]
        y, woman, older = (rng.random((3, patient.max() + 1)) < shares)[:, patient]
        affected = {"nobody": False, "women": woman, "everyone": True}[falls_in]
        progress = np.clip((period + 2 - self.change) / self.steps, 0, 1)
        sensitivity = SENSITIVITY - self.fall * affected * progress
        sensitivity += self.gain * ((period > 0) & (period + 1 < self.change))
        shared, own = rng.standard_normal((2, len(patient)))
        noise = np.sqrt(0.9) * shared[patient] + np.sqrt(0.1) * own
        logit = noise + special.ndtri(np.where(y, sensitivity, 1 - SPECIFICITY))
        return {
            "y": y,
            "y_score": special.expit(logit),
            "sensitive_features": {"woman": woman, "older": older},
            "patients": patient,
            "periods": period + 1,
            "threshold": 0.5,
        }

    def alarm_rate(self, falls_in: str, runs: int = RUNS) -> float:
        """The share of runs with any alarm; after a fall, with one that names that very fall."""
        hits = 0
        for seed in range(runs):
            alarms = fairreg.monitor(**self.rows(seed, falls_in)).alarms
            if falls_in != "nobody":
                attribute, group = ("woman", "True") if falls_in == "women" else ("overall", "all")
                named = alarms[["attribute", "group", "quantity"]] == [
                    attribute,
                    group,
                    "sensitivity",
                ]
                alarms = alarms[named.all(axis=1) & (alarms["period"] >= self.change)]
            hits += bool(len(alarms))
        return hits / runs


CLINICS = {
    "Prevalence 20%": Clinic(),
    "Prevalence 15%": Clinic(prevalence=0.15),
    "Prevalence 10%": Clinic(prevalence=0.1),
    "Women are a quarter of the patients": Clinic(women=0.25),
    "Each patient comes in three quarters in a row": Clinic(visits=3),
    "A fall of 0.08, over the last 12 of 24 periods": Clinic(periods=24, fall=0.08, change=13),
    "A slow drift, from quarter 2 to 8": Clinic(change=2, steps=7),
    "Quarters 2 to 5 are 0.05 above the baseline": Clinic(gain=0.05),
    "Quarters 2 to 5 are 0.10 above the baseline": Clinic(gain=0.1),
}


def tabulate(runs: int = RUNS) -> pd.DataFrame:
    columns = {"nobody": "No fall", "women": "A fall in women", "everyone": "A fall in everyone"}
    with warnings.catch_warnings(action="ignore", category=fairreg.FairregWarning):
        rows = {
            name: {title: clinic.alarm_rate(whom, runs) for whom, title in columns.items()}
            for name, clinic in CLINICS.items()
        }
    return pd.DataFrame(rows).T.rename_axis("Setting")
