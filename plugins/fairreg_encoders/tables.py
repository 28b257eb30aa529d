"""Encoders for tables and embeddings."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from torch import nn

from fairreg import TableEncoder
from fairreg.nn import Features, default_dropout, mlp

WIDEST_UNPROJECTED = 2048  # As wide as a ResNet-50's own output.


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
    dropout : float, optional
        The dropout rate of the inputs. By default it grows with the columns for each row.
    project : bool
        Of over 2,048 correlated columns, train on the principal components.
    """

    def __init__(
        self,
        *,
        hidden: Sequence[int] = (256, 128),
        dropout: float | None = None,
        project: bool = True,
    ) -> None:
        self.hidden = hidden
        self.dropout = dropout
        self.project = project

    def prepare(self, X: pd.DataFrame) -> dict[str, Any]:
        return {**super().prepare(X), "n_rows": len(X)}

    @property
    def projected_width(self) -> int | None:
        # A subclass's own network is made for the whole table.
        wide = self.width > WIDEST_UNPROJECTED and type(self).module is MLPEncoder.module
        return self.width if wide and self.project else None

    def module(self) -> nn.Module:
        return self.feature_reader(self.width)

    def feature_reader(self, width: int) -> Features:
        automatic = default_dropout(width, self.state["n_rows"])
        return mlp(width, automatic if self.dropout is None else self.dropout, self.hidden)
