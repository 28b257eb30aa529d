"""Plain names for pages and plots. Tables and CSV files keep the short ones."""

import math
from collections.abc import Iterable
from typing import Any

import pandas as pd

from fairreg.auditing.sample import Sample
from fairreg.data.groups import JOINT

GAPS = {
    "tpr_gap": "sensitivity",
    "delta_ed": "equalised odds",
    "deodds": "summed error rates",
    "calibration_gap": "calibration",
    "delta_auc": "AUC",
    "dpd": "share flagged",
    "mean_gap": "mean",
}
QUANTITIES = {
    "tpr": "sensitivity",
    "fpr": "false alarm rate",
    "tpr + fpr": "both error rates",
    "tpr - fpr": "both error rates",
    "decision_rate": "share flagged",
    "auc": "AUC",
    "ppv": "PPV",
    "npv": "NPV",
    "calibration_error": "calibration error",
    "low_score_risk": "risk at low scores",
    "high_score_risk": "risk at high scores",
    "mean": "mean",
}
SUMMARIES = {
    "auc": "pooled AUC",
    "worst_group_auc": "worst group's AUC",
    "mean_group_auc": "mean AUC within groups",
    "es_auc": "equity-scaled AUC",
}
TESTS = {
    "mean": "the mean",
    "tpr": "missed cases",
    "risk": "what a score means",
    "fpr": "false alarms",
    "auc": "how well cases are ranked",
}


def quoted(label: Any) -> str:
    """A class or a group in a sentence. The class 1.0 is “1”."""
    whole = isinstance(label, float) and label.is_integer()
    return f"“{int(label) if whole else label}”"


def listed(words: Iterable[str]) -> str:
    """Join as in “a, b and c”."""
    *first, last = list(words) or [""]
    return f"{', '.join(first)} and {last}" if first else last


def attribute_name(attribute: str) -> str:
    return "the intersection" if attribute == JOINT else attribute


def gap_name(attribute: str, metric: str) -> str:
    """Such as “the gap in sensitivity by sex”. A user's metric keeps its name."""
    name = f"the gap in {GAPS[metric]}" if metric in GAPS else metric
    return f"{name} by {attribute_name(attribute)}"


def unit_name(sample: Sample) -> str:
    """What a row is called: a patient, unless some have several."""
    return "patients" if sample.patients.max() == len(sample.patients) - 1 else "rows"


def number(value: float) -> str:
    """A user's value on any scale, to about three digits."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def share(fraction: float) -> str:
    """A percentage, which rounds neither a rare thing to 0% nor a nearly certain one to 100%."""
    rest = min(fraction, 1 - fraction)
    digits = 0 if not 0 < rest < 0.01 else -math.floor(math.log10(100 * rest))
    return f"{fraction:.{digits}%}"


def interval(low: float, high: float, form: str | None = ".3f") -> str:
    """With no `form`, the limits are written as `number` writes them."""
    first, second = (number(v) if form is None else format(v, form) for v in (low, high))
    return f"95% interval {first} to {second}"


def adjusted(p_value: float) -> str:
    return "adjusted p < 0.001" if p_value < 0.0009 else f"adjusted p = {p_value:.2g}"


def distinct(table: pd.DataFrame, sample: Sample) -> pd.DataFrame:
    """Leave out the intersection of a single attribute, which repeats it."""
    return table if len(sample.groupings) > 1 else table.drop(JOINT, level="attribute")


def in_plain_names(table: pd.DataFrame) -> pd.DataFrame:
    """Rename the index of a table that is indexed by attribute, and perhaps by metric."""
    table = table.rename(index={JOINT: "intersection"}, level="attribute")
    if "metric" not in table.index.names:
        return table
    return table.rename(index=SUMMARIES | GAPS, level="metric").rename_axis(
        index={"metric": "measure"}
    )
