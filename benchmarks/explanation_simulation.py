"""Checks `explain_gap` on planted causes, whose true parts are found by integration.

The covariates are a view and a size. Where patients have three rows on average, the noise of their
scores correlates at 0.7. Coverage is over both error rates.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, special

from fairreg.data.covariates import encode_covariates
from fairreg.data.groups import Floats
from fairreg.data.predictions import Predictions
from fairreg.stats.decomposition import PARTS, Decomposer

DATASETS = 500
FIGURES = ("observed", *PARTS)
PREVALENCE, CORRELATION = 0.3, 0.7


@dataclass(frozen=True)
class Case:
    """Group 0 has more hard views and small lesions, lower scores, or lower scores for cases.

    All other groups are alike. With several `rows` on average, a patient's rows share the class,
    the lesion and most of the score's noise.
    """

    case_mix: float = 0
    threshold: float = 0
    discrimination: float = 0
    patients: int = 2000
    rows: int = 1
    groups: int = 2
    cut: float = 1.0

    def mean_score(self, y: Any, behind: Any, hard: Any, size: Any) -> Any:
        of_cases = 2.4 - 0.9 * hard + 0.4 * np.tanh(size) - 0.6 * self.discrimination * behind
        return np.where(y, of_cases, 0.3 * hard) - 0.5 * self.threshold * behind

    def mix(self, behind: Any) -> tuple[Any, Any]:
        """The share of hard views, and the mean size."""
        return 0.25 + 0.5 * self.case_mix * behind, -0.6 * self.case_mix * behind

    def draw(self, rng: np.random.Generator) -> dict[str, Any]:
        """The arguments of `explain_gap`."""
        n = self.patients
        ids = np.repeat(np.arange(n), rng.geometric(1 / self.rows, n))
        y, group = (rng.random(n) < PREVALENCE)[ids], rng.integers(self.groups, size=n)[ids]
        hard_share, mean_size = self.mix(group == 0)
        hard, size = rng.random(len(ids)) < hard_share, mean_size + rng.normal(size=n)[ids]
        noise = np.sqrt(CORRELATION) * rng.normal(size=n)[ids]
        noise += np.sqrt(1 - CORRELATION) * rng.normal(size=len(ids))
        return {
            "y": y,
            "y_score": self.mean_score(y, group == 0, hard, size) + noise,
            "sensitive_features": {"group": group},
            "covariates": {"view": np.where(hard, "AP", "PA"), "size": size},
            "threshold": self.cut,
            "patients": ids,
        }

    def truth(self, of_cases: bool) -> dict[str, float]:
        """The parts of another group's rate minus group 0's."""
        hard, size = np.meshgrid([0, 1], np.linspace(-7, 7, 281))
        own_mixes = [
            np.where(hard, share, 1 - share) * np.exp(-((size - mean) ** 2) / 2)
            for share, mean in map(self.mix, (True, False))
        ]
        shared = 1 / (1 / own_mixes[0] + 1 / own_mixes[1])

        def correct(y: bool, behind: bool, cut: float, mix: Floats = shared) -> float:
            flagged = special.ndtr(self.mean_score(y, behind, hard, size) - cut)
            return float(np.average(flagged if y else 1 - flagged, weights=mix))

        pooled = np.mean([correct(not of_cases, behind, self.cut) for behind in (True, False)])

        def rates(behind: bool) -> Floats:
            moved = optimize.brentq(lambda cut: correct(not of_cases, behind, cut) - pooled, -9, 9)
            raw = correct(of_cases, behind, self.cut, own_mixes[not behind])
            return np.array([raw, *(correct(of_cases, behind, cut) for cut in (self.cut, moved))])

        observed, standardised, remaining = rates(False) - rates(True)
        parts = observed, observed - standardised, standardised - remaining, remaining
        return dict(zip(FIGURES, parts, strict=True))


ALL_THREE = Case(1, 1, 1)
ONE_CAUSE = {
    "Case mix": Case(case_mix=1),
    "Threshold": Case(threshold=1),
    "Discrimination": Case(discrimination=1),
}
CASES = {
    **ONE_CAUSE,
    **{f"{name}, 3 rows a patient": replace(case, rows=3) for name, case in ONE_CAUSE.items()},
    "All three": ALL_THREE,
    "All three, 3 rows a patient": replace(ALL_THREE, rows=3),
    "All three, 400 patients": replace(ALL_THREE, patients=400),
    "All three, 400 patients of 3 rows": replace(ALL_THREE, patients=400, rows=3),
    "All three, 2% false alarms": replace(ALL_THREE, cut=2),
    "None, in six groups": Case(groups=6),
}


def simulate(case: Case, seeds: range) -> dict[str, float]:
    """The planted part's share of the gap in sensitivity, and coverage over both rates."""
    truths = {"tpr": case.truth(True), "fpr": case.truth(False)}
    estimates, covered = [], []
    for seed in seeds:
        arguments = case.draw(np.random.default_rng(seed))
        covariates = encode_covariates(arguments.pop("covariates"), len(arguments["y"]))
        # As `explain_gap` does, without the audit around it.
        part = Predictions.check(**arguments).parts[None]
        decomposer = Decomposer(part, part.sample.groupings[0], covariates)
        for test, truth in truths.items():
            gap = decomposer.decompose(test)
            sign = (gap.worse.group == "0") - (gap.better.group == "0")
            value, low, high = np.array([getattr(gap, name) for name in FIGURES]).T
            true = sign * np.array(list(truth.values()))
            holds = (low <= true) & (true <= high)
            covered.append(np.where(np.isnan(value), np.nan, holds))
            if test == "tpr":
                estimates.append(sign * value)
    sizes = pd.DataFrame(estimates, columns=FIGURES)
    planted = [part for part in PARTS if getattr(case, part)]
    shares = sizes[planted[0]] / sizes["observed"] if len(planted) == 1 else pd.Series([np.nan])
    return {
        "Median share": shares.median(),
        "Over 3/4": (shares > 0.75).mean() if len(planted) == 1 else np.nan,
        "Split": float(np.mean(~np.isnan(covered)[:, -1])),
        **{
            name.replace("_", " ").capitalize(): float(share)
            for name, share in zip(FIGURES, np.nanmean(covered, axis=0), strict=True)
        },
    }


def tabulate(seeds: range = range(DATASETS)) -> pd.DataFrame:
    table = pd.DataFrame({name: simulate(case, seeds) for name, case in CASES.items()}).T
    table["Lowest coverage"] = table.loc[:, "Observed":"Discrimination"].min(axis=1)
    return table[["Over 3/4", "Lowest coverage"]].rename_axis("Planted")
