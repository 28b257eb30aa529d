"""The rule that picks one of a method's settings on the validation rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fairreg.errors import InputError, unknown_name
from fairreg.metrics.metric import Metric
from fairreg.metrics.selection import RULES, Candidate, SelectionRule
from fairreg.metrics.statistics import defined_mean

ENCODING_RULE = "encoding:0.02"


@dataclass(frozen=True)
class SettingRule:
    """A `SelectionRule`, or the least encoding of the attributes within a budget of AUC."""

    rule: SelectionRule
    by_encoding: bool = False

    @classmethod
    def parse(cls, written: str | Metric, metrics: Mapping[str, Metric] | None = None) -> Self:
        name, _, budget = str(ENCODING_RULE if written == "encoding" else written).partition(":")
        if name != "encoding":
            return cls(SelectionRule.parse(written, metrics))
        try:
            return cls(SelectionRule.parse(f"gap:{budget}"), by_encoding=True)
        except InputError:
            raise unknown_name("selection rule", written, (*RULES, ENCODING_RULE)) from None

    def choose(
        self, candidates: Sequence[Candidate], encodings: Sequence[list[float] | None]
    ) -> int:
        """The position of the best. Among settings with no encoding, the best AUC wins."""
        if self.by_encoding:
            means = [float(defined_mean(np.array(each or [], float))) for each in encodings]
            candidates = [replace(c, gap=mean) for c, mean in zip(candidates, means, strict=True)]
        return self.rule.choose(candidates)
