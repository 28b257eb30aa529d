"""What a shift costs in AUC, with the standard error of that cost."""

import numpy as np

from fairreg.data.groups import Floats
from fairreg.metrics.statistics import placements
from fairreg.repair.rates import GroupedLogits


class AucLoss:
    """Compares shifted logits of the `summary` rows with their own, by DeLong's placements."""

    def __init__(self, summary: GroupedLogits, grouped: GroupedLogits) -> None:
        self.shares = [summary.weights * (summary.truth == label) for label in (True, False)]
        self.shares = [weights / weights.sum() for weights in self.shares]
        self.truth, self.weights = summary.truth, summary.weights
        self.before = self._placements(summary.logits)
        # Kish's effective number of patients in each class.
        totals = [
            np.bincount(grouped.patients, grouped.weights * (grouped.truth == label))
            for label in (True, False)
        ]
        self.n_patients = [total.sum() ** 2 / (total @ total) for total in totals]

    def __call__(self, logits: Floats) -> dict[str, float]:
        after = self._placements(logits)
        lost = self.before - after
        loss = float(self.shares[0] @ lost)
        parts = zip(self.shares, self.n_patients, strict=True)
        variance = sum(share @ (lost - loss) ** 2 / n for share, n in parts)
        return {
            "auc": float(self.shares[0] @ after),
            "auc_loss": loss,
            "auc_loss_error": variance**0.5,
        }

    def _placements(self, logits: Floats) -> Floats:
        """The share of the other class that each row is rightly ranked against."""
        ranks = np.unique(logits, return_inverse=True)[1]
        return placements(self.truth, ranks, weights=self.weights)
