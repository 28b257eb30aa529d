"""Conformance checks for plugin authors. Each raises one AssertionError that lists what failed."""

from fairreg.testing.debiasers import check_debiaser
from fairreg.testing.encoders import check_encoder
from fairreg.testing.metrics import check_metric
from fairreg.testing.postprocessors import check_postprocessor

__all__ = ["check_debiaser", "check_encoder", "check_metric", "check_postprocessor"]
