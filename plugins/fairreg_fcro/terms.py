"""FCRO's two losses, scaled as in the authors' code. Rows are samples."""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

DECISION_TEMPERATURE = 0.5
DECISION_SCALE = 0.3  # Beside a representation of length 1.
# Weights stand in for balanced batches. Larger ones would let one case steer a batch.
LARGEST_CLASS_WEIGHT = 4.0


def column_loss(target: Tensor, basis: Tensor, weight: Tensor) -> Tensor:
    """The mean share of a row's energy that lies in the sensitive subspace (eq. 5).

    The paper sums over the rows; the code averages, and the published weights assume that.
    """
    shares = (target @ basis).square().sum(1) / target.square().sum(1).clamp(min=1e-12)
    return (weight * shares).sum() / weight.sum().clamp(min=1e-12)


def row_loss(target: Tensor, sensitive: Tensor, weight: Tensor, *, noise_free: bool) -> Tensor:
    """The mean squared entry of the two branches' cross-product (eq. 7).

    Each feature is centred over the rows, as in the code. With `noise_free`, each row's product
    with itself is dropped: that part is positive even for independent branches.
    """
    share = weight / weight.sum().clamp(min=1e-12)
    target = (target - share @ target) * weight[:, None]
    sensitive = sensitive - share @ sensitive
    total = (target.T @ sensitive).square().sum()
    if noise_free:
        total = torch.relu(total - target.square().sum(1) @ sensitive.square().sum(1))
    return total / (target.shape[1] * sensitive.shape[1])


def soft_decisions(logits: Tensor) -> Tensor:
    """Sharpened class probabilities, for the row loss. They are not in the paper.

    The row loss matches the groups' means. Given enough steps, a network meets it by moving a few
    rows far from the threshold, and leaves the error rates unequal. Bounded values prevent that.
    """
    return DECISION_SCALE * (logits / DECISION_TEMPERATURE).softmax(dim=-1)


def class_weights(counts: Tensor) -> Tensor:
    """Weights that make the classes along the last axis equally common, up to a limit."""
    even = counts.sum(-1, keepdim=True) / counts.clamp(min=1) / counts.shape[-1]
    return even.clamp(max=LARGEST_CLASS_WEIGHT)


def class_terms(
    target: Tensor,
    sensitive: Tensor,
    bases: Tensor,
    members: Tensor,
    weight: Tensor,
    logits: Tensor | None,
    *,
    noise_free: bool,
) -> tuple[Tensor, Tensor]:
    """The column and row losses, averaged over the classes with two rows or more.

    `bases` and `members`, which flags rows, have an entry for each class.
    """
    if logits is not None:
        by_class = F.pad(logits, (1, 0)) if logits.shape[1] == 1 else logits
        target = torch.cat([target, soft_decisions(by_class)], dim=1)
    column = row = usable = target.new_zeros(())
    for basis, member in zip(bases, members, strict=True):
        enough = member.sum() >= 2
        # Weights of zero stand in for selecting rows, which would make a GPU wait.
        inside = weight * member * enough
        column = column + column_loss(target[:, : len(basis)], basis, inside)
        row = row + row_loss(target, sensitive, inside, noise_free=noise_free)
        usable = usable + enough
    return column / usable.clamp(min=1), row / usable.clamp(min=1)


def finding_terms(
    target: Tensor,
    sensitive: Tensor,
    bases: Tensor,
    members: Tensor,
    weight: Tensor,
    logits: Tensor | None,
    head: Tensor,
    counts: Tensor,
    *,
    noise_free: bool,
) -> tuple[Tensor, Tensor]:
    """Both losses for several findings: within each finding's classes in turn, and averaged.

    `bases` and `members` have an entry for each finding's classes, or for each finding. A finding's
    row loss covers only the direction that its head reads. The other directions hold other
    findings, which may go with an attribute even within this one's classes.
    """
    n_sets = len(members) // len(counts)
    enough = members.sum(1) >= 2
    balancing = class_weights(counts[:, :n_sets]).flatten()
    inside = weight * members * (enough * balancing)[:, None]
    read = (target @ F.normalize(head, dim=1).T)[:, :, None]
    if logits is not None:
        # As if the classes were equally common, or a rare finding's would all be near 0.
        even = logits[:, :, None] * logits.new_tensor([-0.5, 0.5]) - counts.log()
        read = torch.cat([read, soft_decisions(even)], dim=2)
    read = read.transpose(0, 1).repeat_interleave(n_sets, dim=0)
    columns = torch.vmap(column_loss, (None, 0, 0))(target, bases, inside)
    rows = torch.vmap(partial(row_loss, noise_free=noise_free), (0, None, 0))(
        read, sensitive, inside
    )
    # On the scale of a whole representation's loss, so that `lambda_row` means the same.
    rows = rows * read.shape[2] / (target.shape[1] + read.shape[2] - 1)
    usable = enough.sum().clamp(min=1)
    return columns.sum() / usable, rows.sum() / usable
