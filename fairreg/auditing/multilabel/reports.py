"""What the audits of several findings return. Their layout is imported on demand."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import pandas as pd

from fairreg.auditing import description
from fairreg.auditing.multilabel import wording
from fairreg.auditing.multilabel.results import (
    FindingsResults,
    PairedFindingsResults,
    under_targets,
)
from fairreg.auditing.reportable import FirstScreen, Reportable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fairreg.report.page import Section


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class FindingsAudit(FindingsResults, Reportable):
    """One model's audit on several findings.

    Attributes
    ----------
    gaps, summary, groups, overall : DataFrame
        As in `Audit`, under a first index level ``target``. ``p_adjusted`` and ``exceeds_noise``
        allow for all the findings.
    by_target : dict
        Each finding's own `Audit`, whose verdict allows for that finding alone.
    cases : dict
        Each finding's number of positive rows.
    too_rare : tuple
        The findings with under 20 cases, or under 20 others. One with none has no audit.
    threshold : Series or None
    n_tests : int
    """

    title = "Fairness audit of several findings"

    def findings(self) -> list[str]:
        """What was found, in plain words. The verdict comes first, after anything that voids it."""
        overview = description.as_sentences(wording.facts(self))
        return [*wording.alerts(self), *wording.headline(self), *wording.details(self), overview]

    def patients_needed(self, gap: float = 0.1, power: float = 0.8) -> pd.DataFrame:
        """As `Audit.patients_needed`, for a verdict that allows for all the findings."""
        each = {name: own.patients_needed(gap, power) for name, own in self.judged.items()}
        return under_targets(each)

    def methods(self) -> str:
        """A paragraph on how this audit was made, which a paper can quote."""
        return wording.methods(self)

    def plot(self) -> "Figure":
        """The map of findings by attributes."""
        from fairreg.auditing.multilabel import layout

        return layout.plot_map(self)

    def first_screen(self) -> FirstScreen:
        """What the page opens with."""
        said, facts = wording.headline(self), wording.facts(self)
        return FirstScreen(self.title, said, facts, wording.alerts(self))

    def sections(self) -> list["Section"]:
        """What the page shows below the findings."""
        from fairreg.auditing.multilabel import layout

        return layout.audit_sections(self)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class PairedFindingsAudit(PairedFindingsResults, Reportable):
    """Two models on the same rows and findings.

    Attributes
    ----------
    changes, groups : DataFrame
        As in `PairedAudit`, under a first index level ``target``. What is ``clear`` allows for all
        the findings.
    by_target : dict
        Each finding's own `PairedAudit`.
    before, after : FindingsAudit
    """

    title = "Paired audit of two models on several findings"
    stages: ClassVar[tuple[str, str]] = ("First model", "Second model")

    before: FindingsAudit
    after: FindingsAudit

    def findings(self) -> list[str]:
        """What changed, in plain words. Harm comes first, after anything that voids the result."""
        top = self.first_screen()
        return [*top.alerts, *top.findings, description.as_sentences(top.facts)]

    def methods(self) -> str:
        """A paragraph on how this audit was made, which a paper can quote."""
        return wording.pair_methods(self)

    def first_screen(self) -> FirstScreen:
        """What the page opens with."""
        said, facts = wording.pair_headline(self), wording.pair_facts(self, self.stages)
        return FirstScreen(self.title, said, facts, wording.pair_alerts(self))

    def sections(self) -> list["Section"]:
        """What the page shows below the findings."""
        from fairreg.auditing.multilabel import layout

        return layout.pair_sections(self, self.stages)
