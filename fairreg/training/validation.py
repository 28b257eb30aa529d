"""Scores the validation rows after each epoch, and remembers the epochs to choose from."""

from dataclasses import asdict, dataclass
from typing import Any

from torch import nn

from fairreg.data.groups import Attributes, Floats
from fairreg.data.predictions import Predictions
from fairreg.data.rows import Rows
from fairreg.data.sample import Sample
from fairreg.data.targets import Threshold
from fairreg.data.thresholds import ThresholdRules
from fairreg.metrics.selection import Candidate, SelectionRule
from fairreg.nn.runtime import Runtime
from fairreg.training.feeds import Feed
from fairreg.training.inference import infer


@dataclass(frozen=True)
class Validator:
    """Held-out rows, with the rules for deciding on them and for choosing an epoch."""

    rows: Rows
    feed: Feed
    positive: int | None
    threshold: ThresholdRules | None
    selection: SelectionRule | None
    each_epoch: bool = True  # Rows that are held out only for the threshold are scored once.

    def score(self, model: nn.Module, batch_size: int, runtime: Runtime) -> dict[str, Any]:
        """One row of the history."""
        if not self.each_epoch:
            return {}
        rows = self.rows
        probabilities = rows.target.activate(infer(model, self.feed, batch_size, runtime))
        threshold = self.choose_threshold(probabilities)
        decisions = rows.target.decide(probabilities, self.positive, threshold)
        attributes = rows.attributes or Attributes.none(len(rows))
        sample = Sample(attributes.with_unknown(), rows.patients)
        predictions = Predictions.of(rows.target, rows.y, probabilities, decisions, sample)
        return asdict(Candidate.of(predictions, self.selection))

    def choose_threshold(self, probabilities: Floats) -> Threshold:
        if self.threshold is None or self.positive is None:
            return None
        return self.threshold.choose(self.rows.y, probabilities, self.positive)

    def choose_epoch(self, history: list[dict[str, Any]]) -> int | None:
        """The epoch to go back to, or None to keep the last."""
        if self.selection is None:
            return None
        fields = Candidate.__dataclass_fields__
        return self.selection.choose([Candidate(*(row[f] for f in fields)) for row in history])
