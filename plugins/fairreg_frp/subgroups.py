"""FRP's fairness loss, and the memory that lets rare groups count in every batch."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fairreg import Batch, Task

MEMORY = 0.95  # The share of the past that each batch keeps.
MEMORY_ROWS = 128  # A batch larger than this forgets as several would, or the memory would lag.
RELIABLE_ROWS = 10  # A cell of this size counts half: a tiny one is memorised, not learnt.


def variance(means: Tensor, counts_as: Tensor, scale: Tensor | float = 1.0) -> Tensor:
    """The population variance down each column, over the rows that count; averaged over columns."""
    share = counts_as / counts_as.sum(0).clamp(min=1e-12)
    return (scale * (share * (means - (share * means).sum(0)).square()).sum(0)).mean()


class SubgroupVariance(nn.Module):
    """The variance of the groups' mean losses, within each class if `conditional`.

    Several findings are taken in turn, and averaged.
    """

    sums: Tensor
    totals: Tensor
    sizes: Tensor
    scale: Tensor

    def __init__(self, task: Task, *, conditional: bool, memory: bool) -> None:
        super().__init__()
        self.conditional, self.memory = conditional, memory
        sizes = torch.tensor(task.cell_counts, dtype=torch.float32)
        self.n_parts, self.n_classes = task.target.shape
        by_part = sizes.view(len(sizes), self.n_parts, -1).sum(2)
        self.register_buffer("sizes", sizes if conditional else by_part)
        # A rare finding's task loss is small, and the noise of its few cases would outweigh it.
        shares = F.normalize(sizes.sum(0).view(self.n_parts, -1), p=1)
        scale = 4 * shares.prod(1) if task.findings else torch.ones(1)
        per_column = scale.repeat_interleave(self.n_classes if conditional else 1)
        self.register_buffer("scale", per_column, persistent=False)
        self.register_buffer("sums", torch.zeros_like(self.sizes))
        self.register_buffer("totals", torch.zeros_like(self.sizes))

    def forward(self, losses: Tensor, batch: Batch, merged: Tensor) -> Tensor:
        """`losses` is (rows, parts). `merged` maps each group to a curriculum's coarser one."""

        def merge(table: Tensor) -> Tensor:
            return torch.zeros_like(table).index_add(0, merged, table)

        each = batch.by_part()
        part = torch.arange(self.n_parts, device=losses.device).repeat(len(batch))
        cells = (each.group, part * self.n_classes + each.y if self.conditional else part)
        sums, totals = (
            torch.zeros_like(self.sizes).index_put(cells, values, accumulate=True)
            for values in (losses.flatten() * each.weight, each.weight)
        )
        means = merge(sums) / merge(totals).clamp(min=1e-12)
        if not self.memory:
            return variance(means, (merge(totals) > 0).float(), self.scale)
        kept = MEMORY ** max(1, len(batch) / MEMORY_ROWS)
        self.sums = kept * self.sums + sums.detach()
        self.totals = kept * self.totals + totals
        seen, sizes = merge(self.totals), merge(self.sizes)
        # The memory says which way each group should move; the batch supplies the gradient.
        steady = merge(self.sums) / seen.clamp(min=1e-12) + means - means.detach()
        return variance(steady, (seen > 1e-6) * sizes / (sizes + RELIABLE_ROWS), self.scale)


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
            counts = torch.zeros_like(self.totals).index_add(0, groups, nodes.new_ones(len(nodes)))
            kept = torch.where(counts > 0, MEMORY, 1.0)
            self.sums = (kept[:, None] * self.sums).index_add(0, groups, nodes)
            self.totals = kept * self.totals + counts
        return self.sums / self.totals.clamp(min=1)[:, None]
