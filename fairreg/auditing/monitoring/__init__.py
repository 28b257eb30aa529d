"""Alarms by group over time."""

from fairreg.auditing.monitoring.arguments import monitor
from fairreg.auditing.monitoring.result import Monitoring

__all__ = ["Monitoring", "monitor"]
