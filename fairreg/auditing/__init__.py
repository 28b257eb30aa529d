"""Audits of any model's scores: intervals, noise floors and findings in plain words. No torch."""

from fairreg.auditing.classifiers import audit, audit_pair
from fairreg.auditing.explanation import Explanation, explain_gap
from fairreg.auditing.monitoring import Monitoring, monitor
from fairreg.auditing.reports import (
    Audit,
    FindingsAudit,
    PairedAudit,
    PairedFindingsAudit,
    ValueAudit,
)
from fairreg.auditing.subgroups import Subgroups, find_subgroups
from fairreg.auditing.values import audit_values

__all__ = [
    "Audit",
    "Explanation",
    "FindingsAudit",
    "Monitoring",
    "PairedAudit",
    "PairedFindingsAudit",
    "Subgroups",
    "ValueAudit",
    "audit",
    "audit_pair",
    "audit_values",
    "explain_gap",
    "find_subgroups",
    "monitor",
]
