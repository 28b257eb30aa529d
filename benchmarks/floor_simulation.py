"""How often ``ScoreRepair(require=...)`` keeps its promise on generated patients, and its price.

Each design has four groups, of sex by age. True rates are those of its population. The
yardstick is one threshold that gives the same promise: the lowest of the groups' own.
"""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri

from fairreg import FairregWarning, ScoreRepair

FLOOR, FITS, PER_CELL = 0.9, 300, 2500
GROUPS = pd.DataFrame({"sex": ["F", "F", "M", "M"], "age": ["young", "old", "young", "old"]})
Four = tuple[float, float, float, float]


@dataclass(frozen=True)
class Design:
    """In each group, others score N(`shift`, 1) and cases N(`shift` + `separation`, `spread`²).

    A share `atypical` of the first group's cases score only half as far above its others. A
    patient has up to `most_rows` rows, which share 70% of their noise. With `features`, the repair
    sees the attributes only through noisy columns.
    """

    n_patients: int = 4000
    shares: Four = (0.25, 0.25, 0.25, 0.25)
    shift: Four = (-0.5, 0.2, -0.2, 0.5)
    separation: Four = (2.2, 2.2, 2.2, 2.2)
    spread: Four = (1, 1, 1, 1)
    prevalence: float = 0.15
    atypical: float = 0.0
    most_rows: int = 1
    ratings: bool = False
    features: bool = False

    def sample(self, rng: np.random.Generator) -> pd.DataFrame:
        n = self.n_patients
        patient = np.repeat(np.arange(n), rng.integers(self.most_rows, size=n) + 1)
        group, y = rng.choice(4, n, p=self.shares), rng.random(n) < self.prevalence
        own = np.c_[group, y, rng.random(n), 0.7**0.5 * rng.normal(size=n)][patient]
        own[:, 3] += 0.3**0.5 * rng.normal(size=len(patient))
        group, y, typicality, noise = own.T
        return self._rows(group, y, typicality, noise, rng).assign(patient=patient)

    def population(self, rng: np.random.Generator) -> pd.DataFrame:
        """As many rows of each group and class, with evenly spread noise, so rates are exact."""
        group, y, place = np.indices((4, 2, PER_CELL)).reshape(3, -1)
        return self._rows(group, y, place % 20 / 20, ndtri((place + 0.5) / PER_CELL), rng=rng)

    def _rows(
        self, group: Any, y: Any, typicality: Any, noise: Any, rng: np.random.Generator
    ) -> pd.DataFrame:
        group, y = group.astype(int), y == 1
        atypical = (group == 0) & (typicality < self.atypical)
        logits = np.take(self.shift, group) + y * np.take(self.separation, group) / (1 + atypical)
        logits += np.where(y, np.take(self.spread, group), 1) * noise
        table: pd.DataFrame = GROUPS.astype("category").iloc[group].reset_index(drop=True)
        shown = np.c_[table["sex"] == "M", table["age"] == "old", np.zeros((len(table), 6))]
        table[[f"z{k}" for k in range(8)]] = rng.normal(3 * shown)
        scores = np.round(2 * logits) if self.ratings else expit(2 * logits - 4)
        return table.assign(group=group, y=y, score=scores)


UNEQUAL: Four = (0.07, 0.18, 0.25, 0.5)
DESIGNS = {
    "shifted scores": Design(),
    "unequal sizes": Design(shares=UNEQUAL),
    "different ROC curves": Design(
        shares=UNEQUAL, separation=(1.8, 2.6, 2.2, 2.4), spread=(1.2, 0.8, 1.0, 1.3)
    ),
    "atypical cases in one group": Design(shares=UNEQUAL, atypical=0.25),
    "up to five rows a patient": Design(most_rows=5),
    "ratings": Design(ratings=True),
    "features, no attributes": Design(features=True),
    "features, unequal sizes": Design(shares=UNEQUAL, features=True),
    "no difference between groups": Design(shares=UNEQUAL, shift=(0, 0, 0, 0)),
    "a group of 15 cases": Design(shares=(0.025, 0.225, 0.25, 0.5)),
}


def simulate(design: Design, n_fits: int, seed: int = 0) -> dict[str, float]:
    """The share of fits in which the worst-served group reaches the floor, and the false alarms."""
    rng = np.random.default_rng(seed)
    everyone, reached, alarms = design.population(rng), [], []
    scores = everyone["score"].to_numpy()

    def rates(decided: Any) -> Any:
        """Each group's false alarm rate, and then each group's sensitivity."""
        return decided.reshape(4, 2, -1).mean(axis=2).T

    def decide(rows: pd.DataFrame, *, by_features: bool) -> Any:
        def inputs(table: pd.DataFrame) -> dict[str, Any]:
            features = table.filter(regex="^z").to_numpy() if by_features else None
            return {"sensitive_features": table[list(GROUPS)], "features": features}

        fix = ScoreRepair(require={"sensitivity": FLOOR})
        with warnings.catch_warnings(action="ignore", category=FairregWarning):
            fix.fit(rows["score"], rows["y"], patients=rows["patient"], **inputs(rows))
        return fix.predict(scores, **inputs(everyone)) == 1

    for _ in range(n_fits):
        rows = design.sample(rng)
        by_group = decide(rows, by_features=False)
        decided = decide(rows, by_features=True) if design.features else by_group
        one_threshold = scores >= scores[by_group].min()
        reached.append(rates(decided)[1] >= FLOOR)
        alarms.append([rates(each)[0] @ design.shares for each in (decided, one_threshold)])
    own, shared = np.mean(alarms, axis=0)
    return {
        "floor reached, worst group": float(np.mean(reached, axis=0).min()),
        "false alarm rate": own,
        "with one threshold": shared,
        "fewer by": 1 - own / shared,
    }


def tabulate() -> pd.DataFrame:
    """A fit with features takes longer, so those designs get a third as many."""
    rows = {name: simulate(d, FITS // 3 if d.features else FITS) for name, d in DESIGNS.items()}
    table = pd.DataFrame(rows).T.drop(columns="fewer by")
    return table.map("{:.0%}".format).rename_axis("design")
