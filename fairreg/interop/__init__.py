"""Scorers, and adapters for Fairlearn and AIF360."""
