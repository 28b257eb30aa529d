"""What every result with a page offers: its statements, its main table and its report."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import pandas as pd

from fairreg.report import page as pages, tables
from fairreg.report.page import Section
from fairreg.report.statements import Statement, audit_facts as says, in_words
from fairreg.report.tables import Destination

METHODS = "Methods, for a paper"


@dataclass(frozen=True)
class FirstScreen:
    """The main statements, what was audited, and what voids the result."""

    title: str
    statements: Sequence[Statement]
    facts: dict[str, str | None]
    alerts: Sequence[Statement] = ()

    def page(
        self, sections: Iterable[Section], path: Destination | None = None, notebook: bool = False
    ) -> str:
        """The report that opens with this, as `render_page` makes it."""
        findings, alerts = in_words(self.statements), in_words(self.alerts)
        return pages.render_page(
            self.title, findings, sections, path, facts=self.facts, alerts=alerts, notebook=notebook
        )


class Reportable(ABC):
    """A result with statements, one main table and a page. Only a page loads matplotlib."""

    title: ClassVar[str]

    @property
    @abstractmethod
    def results(self) -> pd.DataFrame:
        """One row for each attribute and metric, with the number in ``value``."""

    @abstractmethod
    def first_screen(self) -> FirstScreen:
        """What the page opens with."""

    @abstractmethod
    def sections(self) -> Iterator[Section]:
        """What the page shows below that."""

    def details(self) -> list[Statement]:
        """The statements that the first screen leaves out."""
        return []

    def statements(self) -> list[Statement]:
        """What was found, as typed data. The verdict comes first, after anything that voids it."""
        top = self.first_screen()
        return [*top.alerts, *top.statements, *self.details(), says.Facts(top.facts)]

    def findings(self) -> list[str]:
        """The `statements` in plain words."""
        return in_words(self.statements())

    def to_html(self, path: Destination | None = None) -> str:
        """Return the self-contained report, and write it to `path` if one is given."""
        return self.first_screen().page(self.sections(), path)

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
        return tables.printable("\n".join(self.findings()))

    def _repr_html_(self) -> str:
        return self.first_screen().page(self.sections(), notebook=True)

    def _titled(self, target: str | None) -> str:
        return f"{self.title}: {target}" if target else self.title
