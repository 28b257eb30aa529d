"""LEACE, from "LEACE: Perfect linear concept erasure in closed form"."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fairreg import BOTH_TARGETS, Debiaser, Needs, Task, Trainer, import_extra
from fairreg.nn import Classifier, Features, one_hot_attributes
from fairreg_baselines.heads import refit_head

# The closed form is cubic in the columns, so wider features are erased within a subspace.
WIDEST_EXACT, SUBSPACE = 512, 256


def krylov_basis(features: Tensor, concepts: Tensor) -> Tensor:
    """Orthonormal columns that span the covariance with the concepts, C, and then SC, S^2 C...

    An erasure within them leaves no covariance. It also does nearly the least damage, for which
    it needs S^-1 C, where S is the features' own covariance.
    """
    centred = features - features.mean(0)
    basis: Tensor = torch.linalg.qr(centred.T @ concepts).Q
    newest = basis
    while basis.shape[1] < SUBSPACE:
        extended = torch.cat([basis, centred.T @ (centred @ newest)], dim=1)
        known, basis = basis.shape[1], torch.linalg.qr(extended).Q
        newest = basis[:, known:]
    return basis


class Eraser(nn.Module):
    """The fitted erasure, held as buffers so that it is saved. It starts as the identity."""

    left: Tensor
    right: Tensor
    bias: Tensor

    def __init__(self, dim: int, n_columns: int) -> None:
        super().__init__()
        rank = min(dim, n_columns)
        self.register_buffer("left", torch.zeros(dim, rank))
        self.register_buffer("right", torch.zeros(rank, dim))
        self.register_buffer("bias", torch.zeros(dim))

    def fit(self, features: Tensor, concepts: Tensor, tolerance: float) -> None:
        erasure = import_extra("concept_erasure", "leace")
        features, concepts = features.cpu().double(), concepts.cpu().double()
        mean, basis = features.mean(0), None
        if features.shape[1] > max(WIDEST_EXACT, concepts.shape[1]):
            basis = krylov_basis(features, concepts)
            features = features @ basis
        # Limiting the covariance's trace mixes in another projection, and is not idempotent.
        fitted = erasure.LeaceEraser.fit(
            features, concepts, svd_tol=tolerance, constrain_cov_trace=False
        )
        self.left.copy_(fitted.proj_left if basis is None else basis @ fitted.proj_left)
        self.right.copy_(fitted.proj_right if basis is None else fitted.proj_right @ basis.T)
        self.bias.copy_(mean)

    def forward(self, z: Tensor) -> Tensor:
        return z - (z - self.bias) @ self.right.T @ self.left.T


class LEACEClassifier(Debiaser):
    """Trains as ERM, erases all linear trace of the attributes, and refits the head.

    Parameters
    ----------
    joint : bool
        Erase the intersectional group, instead of each attribute.
    tolerance : float
        Weaker directions stay. The package's own 0.01 can leave a rare group unerased.

    Notes
    -----
    It needs the ``leace`` extra. The guarantee covers linear probes on the training rows, and costs
    accuracy where base rates differ. Sample weights weigh the network and the head, but not the
    erasure. Features wider than 512 are erased within a subspace of about 256 dimensions, which
    keeps the guarantee.
    """

    needs: ClassVar[Needs] = Needs(targets=BOTH_TARGETS)
    search_space: ClassVar[Mapping[str, Sequence[Any]]] = {
        "joint": (False, True),
        **Debiaser.search_space,
    }

    joint: bool = False
    tolerance: float = 1e-4

    def build(self, task: Task) -> nn.Module:
        encoder = task.encoder()
        eraser = Eraser(encoder.dim, task.n_groups if self.joint else sum(task.n_values))
        return Classifier(Features(encoder, eraser, dim=encoder.dim), task.n_classes, task.prior)

    def train(self, model: Any, trainer: Trainer) -> None:
        import_extra("concept_erasure", "leace")  # Fail before the training, not after it.
        super().train(model, trainer)
        encoder, eraser = model.encoder
        features = trainer.collect(lambda batch: encoder(batch.x))
        eraser.fit(features, self._concepts(trainer), self.tolerance)
        refit_head(model.head, eraser(features), trainer, prior_variance=16)

    def _concepts(self, trainer: Trainer) -> Tensor:
        task = trainer.task
        if self.joint:
            return F.one_hot(trainer.group, task.n_groups)
        blocks = one_hot_attributes(trainer.s, task.n_values).split(task.n_values, 1)
        # An unknown value takes the mean, and so adds nothing to the covariance.
        filled = [
            b + (1 - b.sum(1, keepdim=True)) * b.sum(0) / b.sum().clamp(min=1) for b in blocks
        ]
        return torch.cat(filled, dim=1)
