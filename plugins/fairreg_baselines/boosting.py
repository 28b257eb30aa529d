"""Gradient-boosted trees, which are hard to beat on tables."""

import contextlib
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fairreg import Debiaser, InputError, Needs, Step, Task, Trainer
from fairreg.nn import Classifier, Features
from fairreg_baselines.heads import as_matrix
from fairreg_baselines.trees import boost

FEWEST_TO_STOP_EARLY = 100  # Rows of each class, since a tenth of them are held out.


class Trees(Classifier):
    """Fitted trees as tensors, so that they save without pickle.

    The buffers are shaped (rounds, scores, nodes), and a leaf is its own child. The linear head
    only serves to train an encoder that takes pixels.
    """

    columns: Tensor
    cuts: Tensor
    children_of: Tensor
    values: Tensor
    baseline: Tensor

    def __init__(self, encoder: Features, n_classes: int, rounds: int, leaves: int) -> None:
        super().__init__(encoder, n_classes)
        shape = rounds, 1 if n_classes == 2 else n_classes, 2 * leaves - 1
        self.register_buffer("columns", torch.zeros(shape, dtype=torch.int64))
        self.register_buffer("cuts", torch.zeros(shape))
        self.register_buffer("children_of", torch.zeros((*shape, 2), dtype=torch.int64))
        self.register_buffer("values", torch.zeros(shape))
        self.register_buffer("baseline", torch.zeros(shape[1]))

    def classify(self, z: Tensor) -> Tensor:
        rounds, n_scores, n_nodes = self.cuts.shape
        roots = torch.arange(rounds * n_scores, device=z.device) * n_nodes
        nodes = roots.expand(z.shape[0], -1)
        for _ in range(n_nodes // 2):  # No path passes more splits than a tree has.
            right = z.gather(1, self.columns.take(nodes)) > self.cuts.take(nodes)
            nodes, before = roots + self.children_of.take(2 * nodes + right), nodes
            if not torch.compiler.is_exporting() and nodes.equal(before):
                break
        scores = self.baseline + self.values.take(nodes).view(-1, rounds, n_scores).sum(1)
        return F.pad(scores, (1, 0)) if n_scores == 1 else scores

    def forward(self, x: Tensor) -> Tensor:
        return self.classify(self.embed(x))


class BoostingClassifier(Debiaser):
    """Histogram gradient boosting, with no mitigation: a base for `repair`.

    An encoder that takes pixels is first trained as in ERM, and then frozen.

    Parameters
    ----------
    rounds : int
        The most trees for each class. With enough rows, it stops when a tenth of them gain no more.
    leaves : int
        The most leaves of a tree.
    shrinkage : float
        The weight of each tree.
    """

    needs: ClassVar[Needs] = Needs(attributes=False)
    search_space: ClassVar[Mapping[str, Sequence[Any]]] = {
        "leaves": (7, 15, 31),
        "shrinkage": (0.05, 0.1),
    }

    rounds: int = 120
    leaves: int = 31
    shrinkage: float = 0.1

    def build(self, task: Task) -> nn.Module:
        if self.rounds < 1 or self.leaves < 2 or not self.shrinkage > 0:
            raise InputError("rounds must be 1 or more, leaves 2 or more, and shrinkage above 0.")
        pixels = task.vector_dim is None
        encoder = task.encoder() if pixels else Features(nn.Flatten(), dim=task.vector_dim or 0)
        return Trees(encoder, task.n_classes, self.rounds, self.leaves)

    def train(self, model: Any, trainer: Trainer) -> None:
        if trainer.task.vector_dim is None:
            trainer.run(Step(lambda b: b.cross_entropy(model.head(model.embed(b.x))), model))
        features = trainer.collect(lambda batch: model.embed(batch.x))
        if not all(trainer.task.class_counts):
            raise InputError("boosting needs training rows of every class, and one has none.")
        X, y, weight = features.cpu().numpy(), trainer.y.cpu().numpy(), as_matrix(trainer.weight)
        held = np.empty(0, np.int64)
        if min(trainer.task.class_counts) >= FEWEST_TO_STOP_EARLY:
            with contextlib.suppress(InputError):  # The rows may be of too few patients.
                held = trainer.hold_out(0.1)[1]
        totals = np.bincount(y, weight)
        baseline = np.log(totals / totals[0])
        model.baseline.copy_(torch.from_numpy(baseline[-len(model.baseline) :]))
        rounds = boost(X, y, weight, baseline, held, self.leaves, self.shrinkage)
        for step, trees in enumerate(itertools.islice(rounds, self.rounds)):
            for score, tree in enumerate(trees):
                for name, array in vars(tree).items():
                    model.get_buffer(name)[step, score] = torch.from_numpy(array)
