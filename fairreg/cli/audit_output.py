"""Writes an audit's page and tables, and prints its gaps and its findings."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from fairreg._utils.outputs import publishing
from fairreg.auditing import FindingsAudit, PairedAudit, PairedFindingsAudit, Subgroups
from fairreg.auditing.findings import gaps_in_words
from fairreg.auditing.multilabel.layout import overview, pair_overview
from fairreg.auditing.pair_layout import changes_in_words
from fairreg.cli.output import print_notes, print_table, say
from fairreg.report.page import Section, render_page
from fairreg.report.tables import as_text, to_csv


def write_audit(found: Any, out: Path, subgroups: Subgroups | None = None) -> None:
    """Publish any kind of audit in a folder, and print it."""
    with publishing(out, "audit") as staging:
        findings = write_files(found, staging, subgroups)
    print_audit(found, findings, out)


def write_files(found: Any, folder: Path, subgroups: Subgroups | None = None) -> list[str]:
    """Write the page and the tables, and return the findings."""
    top, sections, said = found.first_screen(), found.sections(), found.findings()
    if subgroups:
        explored = subgroups.verdict()
        blocks = [tuple(explored), *subgroups.sections()[0].blocks]
        sections.insert(1, Section("Groups that nobody named", blocks))
        top, said = replace(top, findings=[*top.findings, " ".join(explored[:2])]), said + explored
        subgroups.to_csv(folder / "subgroups.csv")
    page = folder / "report.html"
    render_page(top.title, top.findings, sections, page, facts=top.facts, alerts=top.alerts)
    found.to_csv(folder / "results.csv")
    to_csv(found.groups, folder / "groups.csv")
    return list(said)


def print_audit(found: Any, findings: list[str], out: Path) -> None:
    print_table(*as_text(_printed_table(found))[:2])
    say(*findings)
    print_notes(getattr(found, "before", found).notes)
    say(f"Wrote {out / 'report.html'} and {out / 'results.csv'}")


def _printed_table(found: Any) -> pd.DataFrame:
    if isinstance(found, FindingsAudit):
        return overview(found)
    if isinstance(found, PairedFindingsAudit):
        return pair_overview(found)
    return changes_in_words(found) if isinstance(found, PairedAudit) else gaps_in_words(found)
