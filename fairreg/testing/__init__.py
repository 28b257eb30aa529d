"""Conformance checks for plugin authors. Each raises one AssertionError that lists what failed."""

from fairreg.testing.debiasers import check_debiaser
from fairreg.testing.encoders import check_encoder
from fairreg.testing.metrics import check_metric

__all__ = ["check_debiaser", "check_encoder", "check_metric"]
