"""The memory of the graph, which lets rare groups count in every batch."""

import torch
from torch import Tensor, nn

from fairreg.nn import sum_by
from fairreg_frp.loss import MEMORY


class Prototypes(nn.Module):
    """A running mean node for each group. They join every batch's graph as neighbours."""

    sums: Tensor
    totals: Tensor

    def __init__(self, n_groups: int, dim: int) -> None:
        super().__init__()
        self.register_buffer("sums", torch.zeros(n_groups, dim))
        self.register_buffer("totals", torch.zeros(n_groups))

    def forward(self, nodes: Tensor, groups: Tensor) -> Tensor:
        if self.training:
            # Only the groups that are present forget, so a rare one's mean is never lost.
            counts = sum_by(nodes.new_ones(len(nodes)), groups, len(self.totals))
            kept = torch.where(counts > 0, MEMORY, 1.0)
            self.sums = kept[:, None] * self.sums + sum_by(nodes, groups, len(self.totals))
            self.totals = kept * self.totals + counts
        return self.sums / self.totals.clamp(min=1)[:, None]
