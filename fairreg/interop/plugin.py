"""Registers the metrics and mitigators of Fairlearn and AIF360."""
