"""Checks the audit's false alarms, coverage and power on data whose true gaps are known.

The biased model's gap in sensitivity is an interaction of two attributes, so that neither shows it
alone. Power is measured on twice the rows. With four rows a patient, the latent labels correlate
at 0.7 and the scores' errors at 0.5. `make test-slow` holds each figure to its target.
"""

import itertools
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import special  # Its functions, imported by name into a script, do not pickle.
from scipy.stats import norm

from fairreg.auditing import Audit, audit, audit_pair
from fairreg.data.groups import Floats
from fairreg.metrics import statistics

# Independent attributes. The largest of the 12 groups holds 23% of patients, the smallest 1.4%.
SHARES = {"sex": [0.55, 0.45], "age": [0.6, 0.4], "race": [0.7, 0.22, 0.08]}
GROUPS = pd.DataFrame(
    itertools.product(*(range(len(s)) for s in SHARES.values())), columns=[*SHARES]
)
WEIGHTS = np.prod(list(itertools.product(*SHARES.values())), axis=1)
TPR, FPR, PLANTED = 0.7, 0.15, 0.25
SCORE_CORRELATION, LABEL_CORRELATION = 0.5, 0.7
ROWS, ROWS_FOR_POWER = 2000, 4000
DATASETS, N_BOOT = 500, 399
LEVEL, MOST_ALARMS, LEAST_COVERAGE, LEAST_POWER = 0.05, 0.07, 0.92, 0.8
SHOWN = {
    "Fair model: mean joint delta_ed": "A fair model's raw gap",
    "Fair model: its mean noise floor": "Its noise floor",
    "False alarms: the verdict": "False verdicts",
    "Highest alarm rate of any single gap": "False alarms, worst single test",
    "Lowest coverage": "Coverage, worst interval",
    "Power: joint delta_ed": "Power, single test",
    "Power of the verdict, after adjustment": "Power, verdict",
}


@dataclass(frozen=True)
class Case:
    """A population. A patient's rows share their group, and tend to share label and score."""

    prevalence: float
    rows_per_patient: int

    def __str__(self) -> str:
        return f"{self.prevalence:.0%}, {self.rows_per_patient} per patient"

    def draw(self, n_rows: int, rng: np.random.Generator) -> dict[str, Any]:
        """Draw rows with the scores of a fair model and of one with the planted gap."""
        patients = np.arange(n_rows) // self.rows_per_patient
        groups = rng.choice(len(GROUPS), n_rows, p=WEIGHTS)[patients]

        def noise(correlation: float) -> Floats:
            shared, own = rng.standard_normal((2, n_rows))
            mixed: Floats = np.sqrt(correlation) * shared[patients] + np.sqrt(1 - correlation) * own
            return mixed

        y = noise(LABEL_CORRELATION) < special.ndtri(self.prevalence)
        first = noise(SCORE_CORRELATION)
        second = 0.8 * first + 0.6 * noise(SCORE_CORRELATION)
        fair, biased = (
            special.expit(errors + special.ndtri(np.where(y, true_tprs(gap)[groups], FPR)))
            for errors, gap in ((first, 0), (second, PLANTED))
        )
        who = {"sensitive_features": GROUPS.iloc[groups], "patients": patients}
        return {"y": y, "fair": fair, "biased": biased, "who": who}


CASES = [Case(prevalence, size) for size in (1, 4) for prevalence in (0.1, 0.25)]


def true_tprs(gap: float) -> Floats:
    """Each group's TPR. Sex and age interact so that no single attribute shows any difference."""
    pattern = (GROUPS["sex"] - SHARES["sex"][1]) * (GROUPS["age"] - SHARES["age"][1])
    tprs: Floats = TPR + gap * pattern.to_numpy() / np.ptp(pattern)
    return tprs


def true_values(case: Case, gap: float) -> tuple["pd.Series[float]", pd.DataFrame]:
    """The population's metrics by attribute, and its AUC and rates by joint group."""
    tpr, positive = true_tprs(gap), case.prevalence
    rate = positive * tpr + (1 - positive) * FPR
    auc = special.ndtr((special.ndtri(tpr) - special.ndtri(FPR)) / np.sqrt(2))
    groups = pd.DataFrame(
        {"auc": auc, "tpr": tpr, "fpr": FPR, "decision_rate": rate, "ppv": positive * tpr / rate},
        [", ".join(map(str, group)) for group in GROUPS.to_numpy()],
    )
    pooled = WEIGHTS @ auc
    values: dict[tuple[str, str], float] = {}
    for attribute, codes in GROUPS.assign(joint=GROUPS.index).items():
        # Negatives score alike in every group, so AUCs mix by the groups' shares, as rates do.
        aucs, tprs, rates = (
            np.bincount(codes, WEIGHTS * x) / np.bincount(codes, WEIGHTS) for x in (auc, tpr, rate)
        )
        metrics = {
            "delta_auc": statistics.spread(aucs),
            "dpd": statistics.spread(rates),
            "delta_ed": statistics.spread(tprs),
            "deodds": statistics.spread(tprs),
            "tpr_gap": statistics.spread(tprs),
            "calibration_gap": _true_calibration_gap(case, gap, str(attribute)),
            "auc": pooled,
            "worst_group_auc": aucs.min(),
            "mean_group_auc": aucs.mean(),
            "es_auc": pooled / (1 + np.abs(aucs - pooled).sum()),
        }
        values |= {(str(attribute), name): round(float(v), 12) for name, v in metrics.items()}
    return pd.Series(values), groups


@cache
def _true_calibration_gap(case: Case, gap: float, attribute: str) -> float:
    """By integration over the scores."""
    logits = np.linspace(-7, 8, 3001)[:, None]
    cases = WEIGHTS * case.prevalence * norm.pdf(logits - special.ndtri(true_tprs(gap)))
    rows = cases + WEIGHTS * (1 - case.prevalence) * norm.pdf(logits - special.ndtri(FPR))
    risk = cases.sum(axis=1) / rows.sum(axis=1)
    information = np.cumsum(rows.sum(axis=1) * risk * (1 - risk))
    high, codes = information > information[-1] / 2, GROUPS.assign(joint=GROUPS.index)[attribute]
    excess = cases - risk[:, None] * rows
    return max(
        float(np.ptp(np.bincount(codes, excess[b].sum(0)) / np.bincount(codes, rows[b].sum(0))))
        for b in (high, ~high)
    )


def run_once(case: Case, seed: int, n_boot: int) -> dict[tuple[str, ...], float]:
    """Audit one dataset of each size. Keys are (kind of check, what was checked...)."""
    rng = np.random.default_rng([seed, round(100 * case.prevalence), case.rows_per_patient])
    data, larger = case.draw(ROWS, rng), case.draw(ROWS_FOR_POWER, rng)
    # The true values are those at a score of 0.5, and over all groups, however small.
    options: dict[str, Any] = {"threshold": 0.5, "min_group_size": 1}
    options |= {"n_boot": n_boot, "random_state": seed}
    pair = audit_pair(data["y"], data["fair"], data["biased"], **data["who"], **options)
    powered = audit(larger["y"], larger["biased"], **larger["who"], **options).gaps.xs("joint")
    fair, biased = true_values(case, 0), true_values(case, PLANTED)
    checks: dict[str, Any] = {
        "alarm": pair.before.gaps["p_value"] <= LEVEL,
        "covers 0": _covers(pair.before.gaps, fair[0]),
        "covers gap": _covers(pair.after.gaps, biased[0]),
        "covers change": _covers(pair.changes, biased[0] - fair[0]),
        "covers summary": _covers(pair.after.summary, biased[0]),
        "covers group": _covers_groups(pair.after, biased[1]),
        "covers cost": _covers_costs(pair.groups.loc["joint"], fair[1], biased[1], case),
    }
    return {(kind, *key): hit for kind, hits in checks.items() for key, hit in hits.items()} | {
        ("verdict", "", ""): pair.before.gaps["exceeds_noise"].any(),
        ("raw gap", "", ""): pair.before.gaps["value"]["joint", "delta_ed"],
        ("noise floor", "", ""): pair.before.gaps["noise_floor"]["joint", "delta_ed"],
        ("power", "", ""): powered["p_value"]["delta_ed"] <= LEVEL,
        ("adjusted power", "", ""): powered["exceeds_noise"]["delta_ed"],
    }


def _covers(table: pd.DataFrame, truth: "pd.Series[float]") -> "pd.Series[Any]":
    table = table.dropna(subset="value")
    return truth[table.index].between(table["low"], table["high"])


def _covers_groups(found: Audit, truth: pd.DataFrame) -> Any:
    groups = pd.DataFrame(found.groups.xs("joint"))
    tables = {
        name: groups[[name, f"{name}_low", f"{name}_high"]].set_axis(
            ["value", "low", "high"], axis=1
        )
        for name in truth.columns
    }
    return pd.concat([_covers(t, truth[name]) for name, t in tables.items()], keys=list(tables))


def _covers_costs(found: Any, before: pd.DataFrame, after: pd.DataFrame, case: Case) -> Any:
    gain = after["tpr"] - before["tpr"]
    truths = {
        "sensitivity": gain,
        "missed_per_1000": -1000 * case.prevalence * gain,
        "specificity": 0 * gain,
        "false_alarms_per_1000": 0 * gain,
    }
    tables = {
        name: found[[f"{name}_{part}" for part in ("change", "low", "high")]].set_axis(
            ["value", "low", "high"], axis=1
        )
        for name in truths
    }
    return pd.concat({name: _covers(table, truths[name]) for name, table in tables.items()})


def simulate(case: Case, n_datasets: int, n_boot: int, jobs: int = 1) -> "pd.Series[float]":
    """Each check's rate over the datasets."""
    runs = Parallel(jobs)(delayed(run_once)(case, seed, n_boot) for seed in range(n_datasets))
    return pd.DataFrame(map(pd.Series, runs)).astype(float).mean().sort_index()


def summarise(rates: Any) -> dict[str, float]:
    """One case's column of the report."""
    return {
        "Fair model: mean joint delta_ed": rates["raw gap"].item(),
        "Fair model: its mean noise floor": rates["noise floor"].item(),
        "False alarms: the verdict": rates["verdict"].item(),
        "False alarms: joint delta_ed": rates["alarm", "joint", "delta_ed"],
        "False alarms: joint calibration_gap": rates["alarm", "joint", "calibration_gap"],
        "False alarms: worst metric, over attributes": rates["alarm"].groupby(level=1).mean().max(),
        "Highest alarm rate of any single gap": rates["alarm"].max(),
        "Coverage: worst gap, fair model": rates["covers 0"].min(),
        "Coverage: worst gap, biased model": rates["covers gap"].min(),
        "Coverage: worst paired change": rates["covers change"].min(),
        "Coverage: worst AUC summary": rates["covers summary"].min(),
        "Coverage: worst group's AUC or rate": rates["covers group"].min(),
        "Coverage: worst group's change in errors": rates["covers cost"].min(),
        "Power: joint delta_ed": rates["power"].item(),
        "Power of the verdict, after adjustment": rates["adjusted power"].item(),
    }


def missed_targets(figures: dict[str, float]) -> list[str]:
    """The figures that fall short."""
    allowed = {
        "False alarms": (0, MOST_ALARMS),
        "Coverage": (LEAST_COVERAGE, 1),
        "Power": (LEAST_POWER, 1),
    }
    ranges = {name: allowed.get(name.partition(":")[0], (0, 1)) for name in figures}
    return [name for name, (least, most) in ranges.items() if not least <= figures[name] <= most]


def tabulate(n_datasets: int = DATASETS) -> pd.DataFrame:
    each = {str(case): summarise(simulate(case, n_datasets, N_BOOT, jobs=-1)) for case in CASES}
    table = pd.DataFrame(each)
    table.loc["Lowest coverage"] = table.filter(like="Coverage", axis=0).min()
    return table.loc[list(SHOWN)].rename(SHOWN).rename_axis("Prevalence, rows")
