"""Keeps the model's state at those epochs that the selection rule may yet go back to."""

import math
from typing import Any

from torch import Tensor, nn

from fairreg.training.validation import Validator

Snapshots = dict[int, dict[str, Tensor]]
History = list[dict[str, Any]]


def updated(
    snapshots: Snapshots, model: nn.Module, history: History, validator: Validator
) -> Snapshots:
    """The snapshots to keep once the last epoch of `history` is scored."""

    def copy() -> dict[str, Tensor]:
        return {name: value.to("cpu", copy=True) for name, value in model.state_dict().items()}

    last = len(history) - 1
    return {
        epoch: copy() if epoch == last else snapshots[epoch]
        for epoch in contenders(history, validator)
    }


def contenders(history: History, validator: Validator) -> list[int]:
    """The epoch that the rule would choose now, and those that later epochs could make it choose.

    A rule takes the best of a pool of high AUCs. A later epoch can push the chosen one out of that
    pool, and the choice then falls to it, or to one of higher AUC.
    """
    pool = sorted(history, key=lambda row: math.inf if math.isnan(row["auc"]) else -row["auc"])
    rule, epochs = validator.selection, []
    while pool and (best := validator.choose_epoch(pool)) is not None:
        chosen = pool[best]
        epochs.append(chosen["epoch"])
        if rule and (rule.name == "worst-group-auc" or rule.auc_budget == math.inf):
            break  # Its pool is every epoch, so none is pushed out.
        pool = [row for row in pool[:best] if row["one_decision"] == chosen["one_decision"]]
    return epochs
