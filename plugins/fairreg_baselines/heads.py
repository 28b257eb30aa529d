"""Linear heads that are fitted outside the training loop."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

Matrix = NDArray[np.float64]


def as_matrix(tensor: Tensor) -> Matrix:
    return tensor.cpu().double().numpy()


def standardise(features: Matrix) -> tuple[Matrix, Matrix]:
    """The mean and scale of each column. A unit that hardly fires is not blown up."""
    mean, scale = features.mean(0), features.std(0)
    return mean, np.maximum(scale, max(0.1 * scale.mean(), 1e-9))


def write_head(head: nn.Linear, weight: Any, bias: Any, mean: Any = 0.0, scale: Any = 1.0) -> None:
    """Set a head to a model of standardised features. One row stands for two classes."""
    if len(weight) == 1:
        weight, bias = np.r_[-weight, weight] / 2, np.r_[-bias, bias] / 2
    weight = weight / scale
    with torch.no_grad():
        head.weight.copy_(torch.from_numpy(weight))
        head.bias.copy_(torch.from_numpy(bias - (weight * mean).sum(1)))
