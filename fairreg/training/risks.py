"""Prior correction: turns the scores of a model that was trained on rebalanced rows into risks."""

import functools
from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax
from torch import Tensor, nn

from fairreg.data.groups import Codes, Floats
from fairreg.data.rows import Rows
from fairreg.training.operating_point import FEWEST_PATIENTS, FEWEST_ROWS, HELD_OUT_SHARE
from fairreg.training.trainer import Trainer

# Keeps the shift finite for a class or a finding that has no rows.
SHIFT_VARIANCE = 100.0
# Of each class, among the held-out rows. Few will do, since the other rows set most of the mean.
FEWEST_CASES, ENOUGH_CASES = 2, 30
# The usual rule of thumb: with fewer events per variable, a model overfits.
EVENTS_PER_VARIABLE = 10


def needs_unseen_rows(method: Any, rows: Rows) -> bool:
    """Whether a method that ``corrects_prior`` may memorise a rare class among these rows."""
    if not getattr(method, "corrects_prior", False) or rows.target.findings:
        return False
    rarest = np.bincount(rows.y, minlength=len(rows.classes)).min()
    narrow = rows.inputs.is_table and rarest >= EVENTS_PER_VARIABLE * rows.inputs.rows.shape[1]
    return not narrow and FEWEST_CASES <= rarest < len(rows) / len(rows.classes) / 2


def share_for_correction(method: Any, rows: Rows) -> float | None:
    """The share of the rows to hold out for `restore_prevalence`, if none are held out anyway."""
    if method.threshold is None or not needs_unseen_rows(method, rows):
        return None
    rarest = min(len(np.unique(rows.patients[rows.y == k])) for k in range(len(rows.classes)))
    small = len(rows) < FEWEST_ROWS or len(np.unique(rows.patients)) < FEWEST_PATIENTS
    if small or rarest * HELD_OUT_SHARE < FEWEST_CASES:
        return None
    return min(HELD_OUT_SHARE, ENOUGH_CASES / rarest)


def restore_prevalence(
    model: nn.Module, bias: Tensor, trainer: Trainer, rows: Codes | None = None
) -> None:
    """Shift a trained model's logits until each class's mean probability is its share of the rows.

    Everyone gets the same shift, so it brings back no link between the label and the groups.

    Parameters
    ----------
    model : torch.nn.Module
    bias : Tensor
        What `model` adds to its logits, such as ``model.head.bias``. It is changed in place.
    trainer : Trainer
    rows : positions, optional
        Training rows that the model's encoder has not seen. A model is too sure of the others, so
        by default the validation rows serve, and all the training rows only if those are too few.

    Notes
    -----
    With two classes or several findings, the ranking and the decisions of a threshold rule stay as
    they were. With more classes, ``predict`` takes the highest risk, and so finds a rare class no
    more often than ERM does.

    A network memorises a rare class in images, or with fewer than ten cases for each column. There,
    a method with ``corrects_prior = True`` gets up to a fifth of the patients held out, unless some
    are held out anyway. The training rows serve instead, which may understate a rare class, with
    ``threshold=None``; with under 100 rows, 25 patients or ten patients of that class; and inside
    `FairSearch` or a repair.
    """
    target, validator = trainer.task.target, trainer._validator
    y, weight = trainer.y.cpu().numpy(), trainer.weight.cpu().double().numpy()
    among = np.arange(len(y)) if rows is None else rows

    @functools.cache
    def logits(held_out: bool) -> Floats:
        if validator and held_out:
            found = validator.logits(model)
        else:
            found = trainer.collect(lambda batch: model(batch.x), among)
        return target.part_logits(found.cpu().double()).numpy()

    shifts, n_classes = [], target.shape[1]
    for k, (whole, part) in enumerate(zip(target.parts(y), target.parts(y[among]), strict=True)):
        used, own = part, weight[among][part.rows]
        if validator and rows is None:
            unseen = target.parts(validator.rows.y)[k]
            if np.bincount(unseen.y, minlength=n_classes).min() >= FEWEST_CASES:
                used, own = unseen, validator.rows.weights[unseen.rows]
        # Each class weighs what it does in training, since validation rows may be enriched.
        totals = np.bincount(whole.y, weight[whole.rows], n_classes)
        own = own * totals[used.y] / np.bincount(used.y, own)[used.y]
        shifts.append(_intercepts(logits(used is not part)[used.rows, k], used.y, own))
    with torch.no_grad():
        bias.add_(bias.new_tensor(np.diff(shifts)[:, 0] if target.findings else shifts[0]))


def _intercepts(logits: Floats, y: Codes, weight: Floats) -> Floats:
    """What to add to each column for the lowest cross-entropy."""
    truth = np.eye(logits.shape[1])[y]

    def objective(shift: Floats) -> tuple[float, Floats]:
        log_chances = log_softmax(logits + shift, axis=1)
        loss = shift @ shift / (2 * SHIFT_VARIANCE) - weight @ (log_chances * truth).sum(1)
        return loss, shift / SHIFT_VARIANCE + weight @ (np.exp(log_chances) - truth)

    return np.asarray(minimize(objective, np.zeros(truth.shape[1]), jac=True, method="L-BFGS-B").x)
