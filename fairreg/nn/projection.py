"""Narrows wide, correlated features to their principal components.

A network memorises a few thousand rows of thousands of columns. It then shows no gap on them, and
leaves a fairness penalty nothing to act on.
"""

import torch
from torch import Tensor, nn

from fairreg.nn.runtime import seeded

USUAL_COMPONENTS, MOST_COMPONENTS = 384, 1024
MOST_ROWS = 16_384
FAINTEST = 0.01  # Of the first component. Anything fainter may be rounding.


class Projection(nn.Module):
    """The `kept` columns as they are, and then the components.

    A row may hold several vectors side by side, as a volume's slices do. Each is projected.
    """

    kept: Tensor
    mean: Tensor
    basis: Tensor

    def __init__(self, kept: Tensor, mean: Tensor, basis: Tensor) -> None:
        super().__init__()
        for name, tensor in {"kept": kept, "mean": mean, "basis": basis}.items():
            self.register_buffer(name, tensor)

    def forward(self, x: Tensor) -> Tensor:
        kept, mean, basis = (tensor.to(x.device) for tensor in (self.kept, self.mean, self.basis))
        vectors = x.unflatten(-1, (-1, len(mean)))
        return torch.cat([vectors[..., kept], (vectors - mean) @ basis], -1).flatten(-2)


def column_scales(features: Tensor) -> Tensor:
    """Standard deviations. A column that hardly varies in training must not explode later."""
    scale = features.std(0, correction=0)
    return scale.clamp(min=max(1e-6, 0.1 * float(scale.mean())))


def fit_projection(features: Tensor, width: int, n_joint: int = 0) -> Projection | None:
    """Learn it from rows of vectors of this `width`; None where it would save under a third.

    The first `n_joint` columns are kept too, since a text tower needs them.
    """
    # With fewer than four rows for each, components would describe these rows and not new ones.
    usual = min(USUAL_COMPONENTS, len(features) // 4)
    n_components = min(max(usual, len(features) // 10), MOST_COMPONENTS)
    if not 0 < 2 * n_components <= width:
        return None
    with seeded(0):
        vectors = features.reshape(-1, width)
        vectors = vectors[torch.randperm(len(vectors))[:MOST_ROWS].to(vectors.device)].cpu()
        mean, scale = vectors.mean(0), column_scales(vectors)
        standardised = vectors.sub_(mean).div_(scale)
        _, sizes, directions = torch.svd_lowrank(standardised, n_components, niter=1)
        rotation = torch.linalg.qr(torch.randn(n_components, n_components))[0]
    lost = (standardised.square().sum(0) - (directions * sizes).square().sum(1)) / len(vectors)
    # A column that loses far more of its variance than most, as an age beside an embedding, stays.
    apart = lost > (3 * lost.median()).clamp(0.1, 0.5)
    kept = torch.cat([torch.arange(n_joint), apart.nonzero()[:, 0]])
    if 3 * (len(kept) - n_joint + n_components) > 2 * width or not sizes.any():
        return None
    # Halfway to whitening: the faint components hold signal too, and the strong ones still lead.
    # After a rotation, all columns have about one size.
    gains = (sizes.clamp(min=FAINTEST * sizes[0]) * sizes.mean() / len(vectors)).rsqrt()
    return Projection(kept, mean, (directions * gains) @ rotation / scale[:, None])
