import numpy as np
import pandas as pd
from scipy.special import expit

from fairreg import LabelledRows, Postprocessor, ScoredRows


class CaseMeans(Postprocessor):
    """Moves each group's logits until its cases score as everyone's do, on average."""

    strength: float = 1.0

    def learn(self, rows: LabelledRows) -> dict[str, float] | None:
        if rows.within_noise:
            return None
        weights = rows.weights * rows.truth
        behind = np.average(rows.logits, weights=weights) - rows.logits
        table = pd.DataFrame({"behind": weights * behind, "cases": weights})
        sums = table.groupby(rows.groups).sum().query("cases > 0")
        return {str(name): own.behind / own.cases for name, own in sums.iterrows()}

    def adjust(self, state: dict[str, float], rows: ScoredRows) -> np.ndarray:
        offsets = rows.groups.map(state).fillna(0).to_numpy()
        return np.asarray(expit(rows.logits + self.strength * offsets))
