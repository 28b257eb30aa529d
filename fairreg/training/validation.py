"""The rows that a fit keeps out of training, and the epoch and threshold that they choose."""

import math
from dataclasses import asdict, dataclass, fields, replace
from numbers import Real
from typing import Any

import numpy as np
from torch import Tensor, nn

from fairreg.data import splits
from fairreg.data.containers import check_aligned
from fairreg.data.groups import Attributes, Floats, check_length, encode_attributes
from fairreg.data.inputs import Inputs, as_inputs
from fairreg.data.predictions import Predictions
from fairreg.data.rows import Rows
from fairreg.data.sample import Sample
from fairreg.data.tables import match_columns
from fairreg.errors import InputError
from fairreg.metrics.selection import Candidate, SelectionRule
from fairreg.training import leaks
from fairreg.training.feeds import Feed, infer
from fairreg.training.operating_point import ThresholdPlan

History = list[dict[str, Any]]


@dataclass(frozen=True)
class Validator:
    """Held-out rows, with the rules for deciding on them and for choosing an epoch."""

    rows: Rows
    feed: Feed
    batch_size: int
    plan: ThresholdPlan
    selection: SelectionRule | None
    each_epoch: bool  # Rows that are held out only for the threshold are scored once.

    def logits(self, model: nn.Module) -> Tensor:
        return infer(model, self.feed, self.batch_size)

    def probabilities(self, model: nn.Module) -> Floats:
        return self.rows.target.activate(self.logits(model))

    def score(self, model: nn.Module) -> dict[str, Any]:
        """One row of the history."""
        if not self.each_epoch:
            return {}
        rows, plan, probabilities = self.rows, self.plan, self.probabilities(model)
        threshold = plan.rules.choose(rows.y, probabilities, plan.positive) if plan.rules else None
        decisions = rows.target.decide(probabilities, plan.positive, threshold)
        attributes = rows.attributes or Attributes.none(len(rows))
        sample = Sample(attributes.with_unknown(), rows.patients)
        predictions = Predictions.of(rows.target, rows.y, probabilities, decisions, sample)
        return asdict(Candidate.of(predictions, self.selection))


def choose_epoch(rule: SelectionRule, history: History) -> int:
    """The position in `history` of the epoch to go back to."""
    return rule.choose([Candidate(*(row[f.name] for f in fields(Candidate))) for row in history])


def contenders(rule: SelectionRule, history: History) -> list[int]:
    """The epoch that the rule would choose now, and those that later epochs could make it choose.

    A rule takes the best of a pool of high AUCs. A later epoch can push the chosen one out of that
    pool, and the choice then falls to it, or to one of higher AUC.
    """
    pool = sorted(history, key=lambda row: math.inf if math.isnan(row["auc"]) else -row["auc"])
    epochs = []
    while pool:
        chosen = pool[best := choose_epoch(rule, pool)]
        epochs.append(chosen["epoch"])
        if rule.name == "worst-group-auc" or rule.auc_budget == math.inf:
            break  # Its pool is every epoch, so none is pushed out.
        pool = [row for row in pool[:best] if row["one_decision"] == chosen["one_decision"]]
    return epochs


def split_validation(rows: Rows, validation: Any, seed: int) -> tuple[Rows, Rows | None]:
    """Return the rows to train on, with remarks on any leak, and the validation rows."""
    remarks, held = list(rows.remarks), None
    if isinstance(validation, Real):
        rows, duplicates = leaks.merge_copies(rows, leaks.input_codes(rows.inputs))
        kept, out = splits.hold_out(rows.strata(), rows.patients, float(validation), seed)
        rows, held, remarks = rows.take(kept), rows.take(out), remarks + duplicates
    elif validation is not None:
        held = _given_rows(rows, validation)
        copies = np.split(leaks.input_codes(rows.inputs, held.inputs), [len(rows)])
        remarks += leaks.copies_between(
            {"training": copies[0], "validation": copies[1]}, rows.inputs
        )
    return replace(rows, remarks=tuple(remarks)), held


def _given_rows(rows: Rows, validation: Any) -> Rows:
    if not isinstance(validation, tuple | list) or len(validation) not in (2, 3):
        raise InputError("validation must be a share of the rows, (X, y) or (X, y, S).")
    X, y, *sensitive_features = validation
    check_aligned(validation=validation)
    inputs = as_inputs(X, keep_items=not rows.inputs.is_table)
    codes = rows.target.encode(y, "validation's y")
    if inputs.is_table != rows.inputs.is_table:
        raise InputError(f"X is read as {rows.inputs.kind}, but validation's X as {inputs.kind}.")
    if inputs.kind == "table":
        columns = rows.inputs.rows.columns
        table = match_columns(inputs.rows, rows.inputs.column_names, len(columns), "the model")
        inputs = Inputs("table", table.set_axis(columns, axis=1))
    check_length("validation's y", len(codes), len(inputs))
    given = sensitive_features[0] if sensitive_features else None
    attributes = None if given is None else encode_attributes(given, len(codes))
    everyone = np.arange(len(codes))
    return Rows(inputs, rows.target, codes, attributes, np.ones(len(codes)), everyone, None)
