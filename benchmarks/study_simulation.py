"""How often a study's verdicts are false, its intervals cover, and it finds a planted gain.

Each study draws new patients, and trains ERM, 17 reseeded copies of it, and three probes whose
penalties narrow the gap a little, mostly and wholly. The truth is what those very models do on
50,000 more patients.
"""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import joblib
import numpy as np
import pandas as pd

import fairreg
from fairreg.benchmark import choice, setup, verdicts
from fairreg.benchmark.design import StudyDesign
from fairreg.benchmark.entries import as_entries
from fairreg.benchmark.results import held_out
from fairreg.benchmark.sweep import make_backend, run_trials
from fairreg.benchmark.trials import StudyData, Trial
from fairreg.data.predictions import Predictions
from fairreg.data.rows import Rows, check_rows
from fairreg.metrics.metric import get_metric
from fairreg.metrics.selection import SelectionRule
from fairreg.metrics.statistics import group_rates
from fairreg.stats.paired.intervals import ByMethod
from fairreg.stats.paired.performance import mean_gap, overall, ranked_within_folds

ROWS, POPULATION, COPIES, STUDIES = 3000, 50_000, 17, 150
STRENGTHS = {"a little": 0.08, "mostly": 0.3, "wholly": 3.0}
PROTOCOLS = {"cv=5, one seed": StudyDesign(seeds=1, cv=5), "three test sets": StudyDesign(seeds=3)}


class Reseeded(fairreg.ERMClassifier):
    copy: int = 1

    def fit(self, X: Any, y: Any, **arguments: Any) -> Any:
        self.random_state = (self.random_state or 0) + 10**6 * self.copy
        return super().fit(X, y, **arguments)


def draw(n_rows: int, rng: np.random.Generator) -> Rows:
    """Prevalence differs by age, which the features reveal. Race, in four groups, plays no part."""
    age, race = rng.random(n_rows) < 0.4, rng.choice(4, n_rows, p=[0.5, 0.25, 0.15, 0.1])
    y = rng.random(n_rows) < np.where(age, 0.5, 0.15)
    X = rng.normal(size=(n_rows, 8))
    X[:, :2] += np.c_[1.5 * y, 3.0 * age]
    return check_rows(X, 1 * y, {"age": age, "race": race})


def train(data: StudyData, methods: Mapping[str, Any], protocol: StudyDesign) -> Any:
    splits = protocol.splits(data.rows.strata(), data.rows.patients)
    listed = as_entries(methods, {})
    trials = [Trial(method, {}, split) for method in listed for split in splits]
    outcomes = run_trials(data, trials, make_backend("local", n_jobs=1))
    return choice.choose_settings(data, outcomes, SelectionRule("auc"))[1]


def true_gap(population: Rows, repeats: Mapping[int, Any]) -> float:
    """As in the study, a repeat's folds are pooled before the gap is taken."""
    assert population.attributes is not None
    gaps = []
    for folds in repeats.values():
        decided: Any = np.mean([fit.outside["all"].decisions for fit in folds.values()], axis=0)
        for by in population.attributes.each():
            sides = (1.0 * (population.y == label) for label in (0, 1))
            gaps.append(
                max(np.ptp(group_rates(decided, by.codes, len(by.labels), w)) for w in sides)
            )
    return float(np.mean(gaps))


def auc_and_gap(predictions: Predictions) -> tuple[float, float]:
    auc = overall(predictions.map(ranked_within_folds))["auc"]
    return auc, mean_gap(predictions, get_metric("delta_ed"))


def one_study(seed: int) -> dict[str, dict[str, float]]:
    warnings.simplefilter("ignore", fairreg.FairregWarning)
    rng = np.random.default_rng(seed)
    rows, population = draw(ROWS, rng), draw(POPULATION, rng)
    data, _ = setup.study_data(rows, [], fairreg.IdentityEncoder(), None, "prevalence")
    quick: dict[str, Any] = {"epochs": 4, "batch_size": 256, "lr": 0.2}
    copies = {f"copy {k}": Reseeded(copy=k, **quick) for k in range(1, COPIES + 1)}
    probes = {name: fairreg.FairProbeClassifier(strength=s) for name, s in STRENGTHS.items()}
    found = {}
    for name, protocol in PROTOCOLS.items():
        protocol = replace(protocol, seeds=[3 * seed + k for k in protocol.seeds])
        known = replace(data, external={"all": population})
        fits = train(known, {"erm": fairreg.ERMClassifier(**quick), **probes}, protocol)
        truth = {method: true_gap(population, repeats) for method, repeats in fits.items()}
        scored = held_out(data, fits | train(data, copies, protocol))
        found[name] = judge(scored, {m: truth[m] - truth["erm"] for m in probes})
    return found


def judge(scored: ByMethod[str], truth: Mapping[str, float]) -> dict[str, float]:
    alike = {method: each for method, each in scored.items() if method not in truth}
    means = {m: np.mean(list(map(auc_and_gap, alike[m].values())), axis=0) for m in alike}
    best = {
        "auc": max(means, key=lambda m: means[m][0]),
        "delta_ed": min(means, key=lambda m: means[m][1]),
    }
    differences, winners = verdicts.against_baseline(alike, "erm", {}), ["higher", "lower"]
    harmed = verdicts.levelling_down(verdicts.group_changes(alike, "erm"))
    found: dict[str, Any] = {
        "False verdict: against ERM": differences["verdict"].isin(winners).any(),
        "False verdict: against the best": verdicts.against_best(alike, best)["verdict"]
        .isin(winners)
        .any(),
        "False verdict: harm": len(harmed) > 0,
    }
    everyone: Any = verdicts.against_baseline(scored, "erm", {}).xs("delta_ed", level="metric")
    covered = {
        m: everyone["low"][m] <= change <= everyone["high"][m] for m, change in truth.items()
    }
    found["Coverage: all three probes at once"] = all(covered.values())
    for method, change in truth.items():
        found |= {
            f"Narrowed {method}: true change": change,
            f"Narrowed {method}: power": everyone["verdict"][method] == "lower",
        }
    return {name: float(value) for name, value in found.items()}


def tabulate(seeds: range = range(STUDIES)) -> pd.DataFrame:
    studies = joblib.Parallel(-1)(map(joblib.delayed(one_study), seeds))
    means = {name: pd.DataFrame([study[name] for study in studies]).mean() for name in PROTOCOLS}
    return pd.DataFrame(means).rename_axis(f"{len(seeds)} studies")
