"""Checks the audit's other tests, the subgroup search and sample sizes on known truths."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import special  # Its functions, imported by name into a script, do not pickle.

from fairreg import audit, audit_values, find_subgroups
from fairreg.data.groups import Codes, Flags, Floats

SHARES = [0.6, 0.25, 0.12, 0.03]
ROWS, N_BOOT, DATASETS, N_FINDINGS = 2000, 199, 400, 14
THRESHOLD = 0.5  # The planted sensitivities hold at this score.
Outcomes = dict[str, Any]


def noise(patients: Codes, correlation: float, rng: np.random.Generator) -> Floats:
    """Standard normal, and correlated within a patient."""
    shared, own = rng.standard_normal((2, len(patients)))
    return np.asarray(np.sqrt(correlation) * shared[patients] + np.sqrt(1 - correlation) * own)


def calibration(rows_each: int, rng: np.random.Generator) -> Outcomes:
    """The groups' risks differ widely. Scores are too extreme for all, or for one group only."""
    ids = np.arange(ROWS) // rows_each
    group = rng.choice(len(SHARES), ROWS, p=SHARES)[ids]
    logits = 1.3 * noise(ids, 0.5, rng) - 1.5 + np.array([0, 1, -1, 1.5])[group]
    y = special.ndtr(noise(ids, 0.5, rng)) < special.expit(logits)
    fair, biased = (
        audit(
            y,
            special.expit(scores),
            sensitive_features={"group": group},
            patients=ids,
            threshold=THRESHOLD,
            n_boot=N_BOOT,
        )
        .gaps.loc["group"]
        .loc["calibration_gap"]
        for scores in (2 * logits, logits - (group == 1))
    )
    return {
        "False alarms": fair["p_value"] <= 0.05,
        "Coverage of 0": fair["low"] == 0,
        "Power of the verdict, for odds off by a factor of e": biased["exceeds_noise"],
    }


def values(rows_each: int, rng: np.random.Generator) -> Outcomes:
    """Skewed errors with equal means, which spread twice as widely in the smallest group."""
    ids = np.arange(ROWS) // rows_each
    group = rng.choice(len(SHARES), ROWS, p=SHARES)[ids]
    errors = np.exp(0.8 * noise(ids, 0.5, rng)) - np.exp(0.32)
    unequal, shifted = errors * np.where(group == 3, 2, 1), errors + 0.5 * (group == 1)
    fair, spread, biased = (
        audit_values(v, sensitive_features={"group": group}, patients=ids, n_boot=N_BOOT)
        for v in (errors, unequal, shifted)
    )
    gap, smallest = biased.gaps.iloc[0], fair.groups.iloc[-1]
    return {
        "False alarms": fair.gaps["exceeds_noise"].any(),
        "False alarms, with unequal spreads": spread.gaps["exceeds_noise"].any(),
        "Coverage of 0": fair.gaps["low"].iloc[0] == 0,
        "Coverage of the gap": gap["low"] <= 0.5 <= gap["high"],
        "Coverage of the smallest group's mean": smallest["mean_low"] <= 0 <= smallest["mean_high"],
        "Power, for a gap of 0.4 standard deviations": gap["exceeds_noise"],
    }


def cohort(n_rows: int, rows_each: int, rng: np.random.Generator) -> dict[str, Any]:
    """Twenty columns, and scores that find 75% of the cases, or 50% in a subgroup of 5%."""
    ids = np.arange(n_rows) // rows_each
    numbers = {f"x{k}": rng.normal(size=n_rows)[ids] for k in range(10)}
    codes = {f"c{k}": rng.choice(list("abcde")[: 2 + k % 4], n_rows)[ids] for k in range(10)}
    table = pd.DataFrame(numbers | codes)
    planted = ((table["x0"] > special.ndtri(0.75)) & (table["c3"] == "a")).to_numpy()
    y, errors = noise(ids, 0.7, rng) < special.ndtri(0.3), noise(ids, 0.5, rng)
    fair, biased = (
        special.expit(errors + special.ndtri(np.where(y, 0.75 - gap * planted, 0.15)))
        for gap in (0, 0.25)
    )
    return {"y": y, "fair": fair, "biased": biased, "table": table, "ids": ids, "planted": planted}


def overlap(rows: Flags, planted: Flags) -> float:
    """Jaccard's index."""
    return float((rows & planted).sum() / (rows | planted).sum())


def subgroups(rows_each: int, rng: np.random.Generator) -> Outcomes:
    data = cohort(10_000, rows_each, rng)
    fair, biased = (
        find_subgroups(
            data["y"],
            data[name],
            candidates=data["table"],
            patients=data["ids"],
            threshold=THRESHOLD,
        )
        for name in ("fair", "biased")
    )
    reported = biased.table.query("exceeds_noise")["rule"]
    return {
        "False alarms": fair.table["exceeds_noise"].any(),
        "Power: the first rule names both planted columns": any(
            "x0 >" in rule and "c3 is a" in rule for rule in reported[:1]
        ),
    }


def sample_size(rows_each: int, rng: np.random.Generator) -> Outcomes:
    """A pilot of 3,000 rows sets the sizes, and a new sample of those sizes is audited."""

    def audited(sizes: Any, gap: float) -> Any:
        group = np.repeat(np.arange(len(sizes)), np.asarray(sizes, int) * rows_each)
        ids = np.arange(len(group)) // rows_each
        y = noise(ids, 0.7, rng) < special.ndtri(np.linspace(0.3, 0.15, len(sizes))[group])
        scores = noise(ids, 0.5, rng) + special.ndtri(np.where(y, 0.8 - gap * (group == 1), 0.15))
        return audit(
            y,
            special.expit(scores),
            sensitive_features={"g": group},
            patients=ids,
            n_boot=N_BOOT,
            threshold=THRESHOLD,
        )

    found = {}
    for n_groups, power in ((2, 0.8), (4, 0.8), (2, 0.6)):
        pilot = audited([3000 // n_groups // rows_each] * n_groups, 0)
        needed = pilot.patients_needed(gap=0.1, power=power).loc["g", "needed"]
        verdict = audited(needed, 0.1).gaps.loc[("g", "tpr_gap"), "exceeds_noise"]
        found[f"Power with {n_groups} groups, planned for {power}"] = verdict
    return found


def findings(rows_each: int, rng: np.random.Generator) -> Outcomes:
    """A fair model's correlated findings of 1% to 25%, in 12 groups. A tenth are unknown."""
    ids = np.arange(ROWS) // rows_each
    shares = {"sex": [0.5, 0.5], "age": [0.6, 0.4], "race": [0.7, 0.2, 0.1]}
    S = pd.DataFrame({name: rng.choice(len(p), ROWS, p=p)[ids] for name, p in shares.items()})

    def correlated(in_patient: float) -> Any:
        own = np.column_stack([noise(ids, in_patient, rng) for _ in range(N_FINDINGS + 1)])
        return np.sqrt(0.3) * own[:, :1] + np.sqrt(0.7) * own[:, 1:]

    y = correlated(0.7) < special.ndtri(np.geomspace(0.25, 0.01, N_FINDINGS))
    scores, unknown = special.expit(correlated(0.5) + 1.7 * y - 1), rng.random(y.shape) < 0.1
    y = np.where(unknown, np.nan, y)
    joint: Any = audit(y, scores, sensitive_features=S, patients=ids, n_boot=N_BOOT)
    return {
        "False alarms": joint.gaps["exceeds_noise"].any(),
        "Unadjusted": any(own.gaps["exceeds_noise"].any() for own in joint.by_target.values()),
    }


STUDIES: dict[str, Callable[[int, np.random.Generator], Outcomes]] = {
    study.__name__: study for study in (calibration, values, subgroups, sample_size)
}
# The tests hold STUDIES to their targets. Audits of 14 findings take too long for that.
ALL_STUDIES = STUDIES | {"findings": findings}
SHOWN = {
    ("findings", "False alarms"): "14 findings in one audit: false verdicts",
    ("findings", "Unadjusted"): "The same in 14 audits",
    ("calibration", "False alarms"): "Calibration: false alarms",
    ("calibration", "Power of the verdict, for odds off by a factor of e"): "Calibration: power",
    ("values", "False alarms, with unequal spreads"): "audit_values: false alarms, unequal spreads",
    ("values", "Coverage of the smallest group's mean"): "audit_values: coverage, smallest group",
    ("values", "Power, for a gap of 0.4 standard deviations"): "audit_values: power",
    ("sample_size", "Power with 4 groups, planned for 0.8"): "patients_needed: power, planned 0.8",
    ("subgroups", "False alarms"): "find_subgroups: false alarms",
    ("subgroups", "Power: the first rule names both planted columns"): "find_subgroups: power",
}


def simulate(study: str, rows_each: int, n_datasets: int, jobs: int = 1) -> "pd.Series[float]":
    """Each outcome's rate over the data sets."""
    streams = np.random.default_rng(rows_each).spawn(n_datasets)
    runs = Parallel(jobs)(delayed(ALL_STUDIES[study])(rows_each, rng) for rng in streams)
    return pd.DataFrame(runs).astype(float).mean()


def tabulate(n_datasets: int = DATASETS) -> pd.DataFrame:
    rates = pd.DataFrame({
        f"{n} per patient": pd.concat({s: simulate(s, n, n_datasets, jobs=-1) for s in ALL_STUDIES})
        for n in (1, 4)
    })  # fmt: skip
    return rates.loc[list(SHOWN)].set_axis(pd.Index(SHOWN.values(), name="Rows"))
