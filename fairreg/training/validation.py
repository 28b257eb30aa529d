"""Scores the validation rows after each epoch, and remembers the epochs to choose from."""

from dataclasses import asdict, dataclass
from typing import Any

from torch import nn

from fairreg.groups import Floats
from fairreg.selection import Candidate, SelectionRule, decide, judge
from fairreg.thresholds import ThresholdRule
from fairreg.training.data import Rows
from fairreg.training.feeds import Feed
from fairreg.training.inference import infer, to_probabilities
from fairreg.training.runtime import Runtime


@dataclass(frozen=True)
class Validator:
    """Held-out rows, with the rules for deciding on them and for choosing an epoch."""

    rows: Rows
    feed: Feed
    positive: int | None
    threshold: ThresholdRule | None
    selection: SelectionRule | None

    def score(self, model: nn.Module, batch_size: int, runtime: Runtime) -> dict[str, Any]:
        """One row of the history."""
        probabilities = to_probabilities(infer(model, self.feed, batch_size, runtime))
        decisions = decide(probabilities, self.positive, self.choose_threshold(probabilities))
        return asdict(judge(self.rows.y, probabilities, decisions, self.rows.attributes))

    def choose_threshold(self, probabilities: Floats) -> float | None:
        if self.threshold is None or self.positive is None:
            return None
        return self.threshold.choose(self.rows.y == self.positive, probabilities[:, self.positive])

    def choose_epoch(self, history: list[dict[str, Any]]) -> int | None:
        """The epoch to go back to, or None to keep the last."""
        if self.selection is None:
            return None
        fields = Candidate.__dataclass_fields__
        return self.selection.choose([Candidate(*(row[f] for f in fields)) for row in history])
