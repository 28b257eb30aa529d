"""DFR, from "Last Layer Re-Training is Sufficient for Robustness to Spurious Correlations"."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.linear_model import LogisticRegression

from fairreg import Codes, Debiaser, FairregWarning, Step, Trainer
from fairreg.training.risks import restore_prevalence
from fairreg_baselines.heads import Matrix, as_matrix, write_head

C_VALUES = (1.0, 0.7, 0.3, 0.1, 0.07, 0.03, 0.01)


def balanced_subsample(cells: Codes, min_cell: int, rng: np.random.Generator) -> Codes:
    """Equally many rows of each cell. One under `min_cell` gives all, and shrinks no other."""
    present, counts = np.unique(cells, return_counts=True)
    size = min(counts[counts >= min_cell], default=counts.max())
    return np.concatenate([rng.permutation(np.flatnonzero(cells == c))[:size] for c in present])


@dataclass(frozen=True)
class _HeldOut:
    features: Matrix
    y: Codes
    cells: Codes
    weight: Matrix
    n_classes: int

    def fit(self, rows: Codes, c: float) -> Matrix:
        """L1 regression of each class against the rest; the last column is the intercept."""
        heads = []
        for label in [1] if self.n_classes == 2 else range(self.n_classes):
            solver = LogisticRegression(
                C=c, l1_ratio=1, solver="liblinear", tol=1e-2, random_state=0
            )
            solver.fit(self.features[rows], self.y[rows] == label, sample_weight=self.weight[rows])
            heads.append(np.r_[solver.coef_[0], solver.intercept_])
        return np.array(heads)

    def best_c(self, min_cell: int, rng: np.random.Generator) -> float:
        """The c with which a fit on one half of the rows does best on the other's worst cell."""
        order = np.lexsort((rng.random(len(self.y)), self.cells, self.y))
        half, other = order[::2], order[1::2]
        subsample = half[balanced_subsample(self.cells[half], min_cell // 2, rng)]
        cells, counts = np.unique(self.cells[other], return_counts=True)
        judged = cells[counts >= min(min_cell / 2, counts.max())]

        def worst_accuracy(c: float) -> float:
            heads = self.fit(subsample, c)
            scores = self.features[other] @ heads[:, :-1].T + heads[:, -1]
            right = (scores[:, 0] > 0 if len(heads) == 1 else scores.argmax(1)) == self.y[other]
            return min(float(right[self.cells[other] == cell].mean()) for cell in judged)

        return max(C_VALUES, key=worst_accuracy)


class DFRClassifier(Debiaser):
    """Trains as ERM, then refits the head on held-out rows with balanced cells.

    Parameters
    ----------
    held_out : float
        The share of the patients kept back for the head.
    c : float, optional
        The inverse strength of its L1 penalty. By default, chosen by worst-cell accuracy.
    refits : int
        How many balanced subsamples the head is averaged over.
    min_cell : int
        Smaller cells do not set the subsample's size.
    prior_correction : bool
        Shift the scores back to the true class shares, which the paper does not.

    Notes
    -----
    Empty cells are skipped with a warning. If the penalty removes every feature, ERM's head stays,
    with a warning.
    """

    search_space: ClassVar[Mapping[str, Sequence[Any]]] = {
        "held_out": (0.2, 0.3, 0.5),
        **Debiaser.search_space,
    }

    held_out: float = 0.3
    c: float | None = None
    refits: int = 20
    min_cell: int = 20
    prior_correction: bool = True

    def train(self, model: Any, trainer: Trainer) -> None:
        task, (kept, held) = trainer.task, trainer.hold_out(self.held_out)
        y, cells = trainer.y.cpu().numpy()[held], trainer.cell.cpu().numpy()[held]
        if np.bincount(y, minlength=task.n_classes).min() < 2:
            message = "DFR has too few held-out rows of a class to refit the head, and is ERM."
            warnings.warn(message, FairregWarning, stacklevel=2)
            return super().train(model, trainer)
        if np.count_nonzero(task.cell_counts) > len(set(cells)):
            message = "DFR skips the (group, class) cells that have no held-out rows."
            warnings.warn(message, FairregWarning, stacklevel=2)

        trainer.run(Step(lambda batch: self.loss(model, batch), model), rows=kept)
        features = as_matrix(trainer.collect(lambda batch: model.embed(batch.x)))
        mean, scale = features[kept].mean(0), features[kept].std(0)
        # A unit that hardly fires is not blown up.
        scale = np.maximum(scale, max(0.1 * scale.mean(), 1e-9))
        weight = as_matrix(trainer.weight)[held]
        rows = _HeldOut((features[held] - mean) / scale, y, cells, weight, task.n_classes)
        rng = np.random.default_rng(trainer.seed)
        c = self.c or rows.best_c(self.min_cell, rng)
        subsamples = (balanced_subsample(cells, self.min_cell, rng) for _ in range(self.refits))
        heads = np.mean([rows.fit(subsample, c) for subsample in subsamples], axis=0)
        if not heads[:, :-1].any():
            message = (
                f"DFR's L1 penalty (c={c:g}) removed every feature, so the head stays as ERM "
                "trained it. Give more rows, or a larger c."
            )
            return warnings.warn(message, FairregWarning, stacklevel=2)
        write_head(model.head, heads[:, :-1], heads[:, -1], mean, scale)
        if self.prior_correction:
            restore_prevalence(model, model.head.bias, trainer, held)
        return None
