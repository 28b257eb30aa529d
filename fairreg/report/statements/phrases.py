"""Plain names, and how a sentence writes a figure. Tables and CSV files keep the short names."""

import math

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


def quoted(label: object) -> str:
    """A class or a group in a sentence. The class 1.0 is “1”."""
    return f"“{int(label) if isinstance(label, float) and label.is_integer() else label}”"


def of_class(label: object, preposition: str = "of") -> str:
    """Names a class, which is None where only one is judged."""
    return "" if label is None else f" {preposition} {quoted(label)}"


def within_levels(confounder: str | None) -> str:
    return "" if confounder is None else f" within the levels of {confounder}"


def attribute_name(attribute: str) -> str:
    return "the intersection" if attribute == JOINT else attribute


def gap_name(attribute: str, metric: str, article: str = "the") -> str:
    """Such as “the gap in sensitivity by sex”. A user's metric keeps its name."""
    name = f"{article} gap in {GAPS[metric]}" if metric in GAPS else metric
    return f"{name} by {attribute_name(attribute)}"


def number(value: float) -> str:
    """A user's value on any scale, to about three digits."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:z.3g}"


def share(fraction: float) -> str:
    """A percentage, which rounds neither a rare thing to 0% nor a nearly certain one to 100%."""
    rest = min(fraction, 1 - fraction)
    digits = 0 if not 0 < rest < 0.01 else -math.floor(math.log10(100 * rest))
    return f"{fraction:.{digits}%}"


def percent(fraction: float) -> str:
    """A share of the cases or of the negatives. "Per 1,000" is kept for shares of all patients."""
    return f"{fraction:z.1%}"


def rounded(value: float, form: str) -> str:
    """A figure such as ``+.3f`` asks for. One that rounds to 0 has no sign."""
    text = format(value, form)
    return text if float(text) else text.lstrip("+-")


def interval(low: float, high: float, form: str | None = ".3f") -> str:
    """With no `form`, the limits are written as `number` writes them."""
    first, second = (number(v) if form is None else rounded(v, form) for v in (low, high))
    return f"95% interval {first} to {second}"


def adjusted(p_value: float) -> str:
    return "adjusted p < 0.001" if p_value < 0.0009 else f"adjusted p = {p_value:.2g}"
