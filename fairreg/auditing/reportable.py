"""The ways in which a result is printed, displayed and saved."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

import pandas as pd

from fairreg.report import tables
from fairreg.report.chart import printable
from fairreg.report.tables import Destination

if TYPE_CHECKING:
    from fairreg.report.page import Section


@dataclass(frozen=True)
class FirstScreen:
    """What was audited, what voids the result, and the main findings."""

    title: str
    findings: Sequence[str]
    facts: Mapping[str, str] = field(default_factory=dict)
    alerts: Sequence[str] = ()


class Reportable(ABC):
    """A result with findings, one main table and a page. Only a page loads matplotlib."""

    title: ClassVar[str]

    @property
    @abstractmethod
    def results(self) -> pd.DataFrame:
        """One row for each attribute and metric, with the number in ``value``."""

    @abstractmethod
    def findings(self) -> list[str]:
        """What was found, in plain words; the verdict comes first."""

    @abstractmethod
    def sections(self) -> list["Section"]:
        """What the page shows below the findings."""

    def first_screen(self) -> FirstScreen:
        """What the page opens with."""
        return FirstScreen(self.title, self.findings())

    def to_html(self, path: Destination | None = None) -> str:
        """Return the self-contained report, and write it to `path` if one is given."""
        from fairreg.report.page import render_page

        top = self.first_screen()
        return render_page(
            top.title, top.findings, self.sections(), path, facts=top.facts, alerts=top.alerts
        )

    def to_csv(self, path: Destination | None = None) -> str:
        """Return `results` as CSV, and write it to `path` if one is given."""
        return tables.to_csv(self.results, path)

    def to_markdown(self, path: Destination | None = None) -> str:
        """Return `results` as Markdown, and write it to `path` if one is given."""
        return tables.to_markdown(self.results, path)

    def to_latex(self, path: Destination | None = None) -> str:
        """Return `results` as LaTeX, and write it to `path` if one is given."""
        return tables.to_latex(self.results, path)

    def __repr__(self) -> str:
        return printable("\n".join(self.findings()))

    def _repr_html_(self) -> str:
        from fairreg.report.page import render_fragment

        top = self.first_screen()
        return render_fragment(
            top.title, top.findings, self.sections()[:2], facts=top.facts, alerts=top.alerts
        )
