"""Encoders for tables and embeddings."""

from collections.abc import Sequence

from torch import nn

from fairreg import TableEncoder
from fairreg.layers import Features, mlp


class IdentityEncoder(TableEncoder):
    """The preprocessed table itself, on which ERM is logistic regression."""

    def module(self) -> nn.Module:
        return Features(dim=self.width)


class MLPEncoder(TableEncoder):
    """A multilayer perceptron on the preprocessed table.

    Parameters
    ----------
    hidden : sequence of int
        The layers' widths.
    dropout : float
        The dropout rate.
    """

    def __init__(self, *, hidden: Sequence[int] = (256, 128), dropout: float = 0.3) -> None:
        self.hidden = hidden
        self.dropout = dropout

    def module(self) -> nn.Module:
        return mlp(self.width, self.hidden, self.dropout)
