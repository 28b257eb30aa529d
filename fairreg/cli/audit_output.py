"""Writes an audit's page and tables, and prints its gaps and its findings."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from fairreg._utils.outputs import publishing
from fairreg.auditing import Audit, Explanation, PairedAudit, Subgroups, ValueAudit, benefit, tables
from fairreg.cli.output import print_notes, print_table, say
from fairreg.report.page import Section
from fairreg.report.statements import in_words
from fairreg.report.tables import as_text, to_csv

AnyAudit = Audit | PairedAudit | ValueAudit


def write_audit(
    audit: AnyAudit,
    out: Path,
    subgroups: Subgroups | None = None,
    explanation: Explanation | None = None,
    *,
    scored: Any = None,
) -> None:
    """Publish any kind of audit, and print it. ``fit`` adds the rows that it `scored`."""
    top, sections, findings = audit.first_screen(), list(audit.sections()), audit.findings()
    with publishing(out, "audit" if scored is None else "fit") as folder:
        if subgroups:
            explored = subgroups.first_screen().statements
            blocks = [tuple(in_words(explored)), *next(subgroups.sections()).blocks]
            sections.insert(1, Section("Groups that nobody named", blocks))
            top = replace(top, statements=[*top.statements, *explored[:2]])
            findings += in_words(explored)
            subgroups.to_csv(folder / "subgroups.csv")
        if explanation:
            told = explanation.headline(n_gaps=1)
            sections[1:1] = explanation.gap_sections(n_told=1)
            top = replace(top, statements=[*top.statements, *told])
            findings += in_words([*told, *explanation.further(n_told=1)])
            explanation.to_csv(folder / "explanation.csv")
        top.page(sections, folder / "report.html")
        audit.to_csv(folder / "results.csv")
        for name, table in _further_tables(audit).items():
            to_csv(table, folder / name)
        if scored is not None:
            to_csv(scored, folder / "scores.csv")
    print_table(*as_text(_printed_table(audit))[:2])
    first = audit.before if isinstance(audit, PairedAudit) else audit
    if isinstance(first, Audit) and (judged := getattr(audit, "requirements", None)) is not None:
        print_table(*as_text(tables.requirements(judged, first))[:2])
    if isinstance(audit, Audit) and audit.standardised is not None and len(audit.standardised):
        print_table(*as_text(_narrow(tables.gap_parts(audit.standardised, audit)))[:2])
    if explanation:
        print_table(*as_text(_narrow(tables.gap_parts(explanation.table, explanation.audit)))[:2])
    say(*dict.fromkeys(findings))
    print_notes(first.notes)
    say(f"Wrote {out / 'report.html'} and {out / 'results.csv'}")


def _further_tables(audit: AnyAudit) -> dict[str, pd.DataFrame]:
    """By file name."""
    written = {"groups.csv": audit.groups}
    if isinstance(audit, ValueAudit):
        return written
    if audit.requirements is not None:
        written["requirements.csv"] = audit.requirements
    if isinstance(audit, Audit) and audit.standardised is not None:
        written["standardised.csv"] = audit.standardised
    if len(audit.trends):
        written["trends.csv"] = audit.trends
    if benefit.drawable(*([audit] if isinstance(audit, Audit) else [audit.before, audit.after])):
        written["decision_curves.csv"] = audit.decision_curves()
    return written


def _narrow(parts: pd.DataFrame) -> pd.DataFrame:
    """Without the columns that the findings put into words, so that it fits a terminal."""
    return parts.drop(columns=["better group", "overlap", "unanswered"], errors="ignore")


def _printed_table(audit: AnyAudit) -> pd.DataFrame:
    if isinstance(audit, ValueAudit):
        return tables.gaps(audit)
    if isinstance(audit, Audit):
        return tables.each_finding(audit) if audit.several else tables.gaps(audit.parts[None])
    if audit.before.several:
        return tables.each_finding_changes(audit)
    return tables.metric_changes(audit.parts[None])
