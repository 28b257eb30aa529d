"""What the audits return: results, with their statements, figures and pages.

The layouts are imported on demand, since they load matplotlib.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd

from fairreg.auditing import caveats, changes, description, verdicts
from fairreg.auditing.measurement import measure_changes, patients_needed
from fairreg.auditing.results import (
    AuditResults,
    PairedResults,
    PartResults,
    Subject,
    ValueResults,
    under_targets,
)
from fairreg.errors import InputError
from fairreg.report import tables
from fairreg.report.statements import Statement, gathered, in_words
from fairreg.report.statements.audit_facts import Facts
from fairreg.report.tables import Destination
from fairreg.report.text import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fairreg.report.page import Section


@dataclass(frozen=True)
class FirstScreen:
    """The main statements, what was audited, and what voids the result."""

    title: str
    statements: Sequence[Statement]
    facts: Facts
    alerts: Sequence[Statement] = ()

    def page(self, sections: Iterable["Section"], path: Destination | None = None) -> str:
        """The report that opens with this, which is also written to `path` if one is given."""
        from fairreg.report.page import render_page

        return render_page(sections=[s for s in sections if s.blocks], path=path, **self._words())

    def fragment(self, sections: Iterable["Section"]) -> str:
        """The same for a notebook, with the first two sections."""
        from fairreg.report.page import render_fragment

        shown = islice((section for section in sections if section.blocks), 2)
        return render_fragment(sections=list(shown), **self._words())

    def _words(self) -> dict[str, Any]:
        return {
            "title": self.title,
            "findings": in_words(self.statements),
            "facts": self.facts.table(),
            "alerts": in_words(self.alerts),
        }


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
    def sections(self) -> Iterator["Section"]:
        """What the page shows below that."""

    def details(self) -> list[Statement]:
        """The statements that the first screen leaves out."""
        return []

    def statements(self) -> list[Statement]:
        """What was found, as typed data. The verdict comes first, after anything that voids it."""
        top = self.first_screen()
        return [*top.alerts, *top.statements, *self.details(), top.facts]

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
        return printable("\n".join(self.findings()))

    def _repr_html_(self) -> str:
        return self.first_screen().fragment(self.sections())

    def _titled(self, subject: Subject) -> str:
        return f"{self.title}: {subject.target}" if subject.target else self.title


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Audit(AuditResults, Reportable):
    """One model's audit. Every interval is at 95%.

    Attributes
    ----------
    gaps : DataFrame
        By attribute and metric: ``value``, ``low``, ``high``, ``noise_floor``, ``p_value``,
        ``p_adjusted``, ``exceeds_noise``, and the groups behind the gap.
    summary : DataFrame
        The same index, for the metrics that are not gaps, such as ``es_auc``.
    groups : DataFrame
        By attribute, group and, with several classes, class: counts, AUC, rates and calibration
        error. ``NAME_low`` and ``NAME_high`` are each one's interval. What would reveal the
        diagnoses of a group below `min_group_size` is missing.
    overall : DataFrame
        The columns of `groups`, on all rows.
    n_tests : int
        The number of gaps for which ``p_adjusted`` allows.
    cautions : tuple of str
        Signs that the arguments are not what the audit takes them for. They are findings too.
    notes : tuple of str
        How the data was read, for the page.
    """

    title = "Fairness audit"

    @property
    def cautions(self) -> tuple[str, ...]:
        doubts = (doubt.about(name) for name, part in self.parts.items() for doubt in part.doubts)
        return tuple(in_words(gathered(doubts)))

    def patients_needed(self, gap: float = 0.1, power: float = 0.8) -> pd.DataFrame:
        """Each group's ``patients`` now, and how many are ``needed``; indexed like `groups`.

        With that many in every group of an attribute, an audit like this one has this `power` to
        call it beyond noise if any one group's sensitivity is `gap` below the others'. With
        `within`, each group is taken to be spread over the levels as it is now.
        """
        parts = self.parts.items()
        return under_targets({n: patients_needed(p, len(parts), gap, power) for n, p in parts})

    def methods(self) -> str:
        """A paragraph on how this audit was made, which a paper can quote."""
        return str(description.methods(self))

    def plot_thresholds(self) -> "Figure":
        """The gaps and the false alarms against the missed cases, across all thresholds."""
        from fairreg.auditing import layout

        if figure := layout.threshold_figure(self._only_part()):
            return figure
        raise InputError("The plot needs one class's scores and a threshold, and not y_pred.")

    def figures(self, attribute: str = "joint", label: object = None) -> dict[str, "Figure"]:
        """One attribute's figures: ``intervals``, ``roc``, ``calibration`` and ``sizes``.

        With several classes, `label` names the one to draw. Scores that are not probabilities
        have no calibration curves.
        """
        from fairreg.auditing import layout

        return layout.attribute_figures(self._only_part(), attribute, label)

    def first_screen(self) -> FirstScreen:
        headline, facts = verdicts.headline(self), description.facts(self)
        return FirstScreen(self._titled(self.subject), headline, facts, verdicts.alerts(self))

    def details(self) -> list[Statement]:
        return verdicts.details(self)

    def sections(self) -> Iterator["Section"]:
        from fairreg.auditing import layout

        return layout.audit_sections(self)

    def _only_part(self) -> PartResults:
        if self.several:
            raise InputError("This figure shows one finding. Draw it from by_target[NAME].")
        return self.parts[None]


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class FindingsAudit(Audit):
    """One model's audit on several findings.

    Attributes
    ----------
    gaps, summary, groups, overall : DataFrame
        As in `Audit`, under a first index level ``target``. ``p_adjusted`` and ``exceeds_noise``
        allow for all the findings.
    by_target : dict
        Each finding's own `Audit`, whose verdict allows for that finding alone.
    too_rare : tuple
        The findings with under 20 cases, or under 20 others. One with none has no audit.
    threshold : Series or None
    n_tests : int
    """

    title = "Fairness audit of several findings"

    by_target: dict[Any, Audit]

    @property
    def cases(self) -> dict[Any, int]:
        """Each finding's number of positive rows."""
        return {labels.name: int(labels.y.sum()) for labels in self.predictions.labels}

    def plot(self) -> "Figure":
        """The map of findings by attributes."""
        from fairreg.auditing import layout

        return layout.findings_map(self)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class PairedAudit(PairedResults, Reportable):
    """Two models on the same rows.

    Attributes
    ----------
    changes : DataFrame
        By attribute and metric: the values ``before`` and ``after``; their difference ``value``
        with its 95% interval from ``low`` to ``high``; and whether it is ``clear``, that is, not
        0 even when allowing for all the changes looked at.
    groups : DataFrame
        For all rows, as ``("overall", "all")``, and each group: ``sensitivity``, ``specificity``,
        ``missed_per_1000`` and ``false_alarms_per_1000``, each with ``_before``, ``_after``,
        ``_change``, that change's ``_low`` and ``_high``, and ``_clear``.
    before, after : Audit
        Each model's own audit.
    """

    title = "Paired audit of two models"
    stages: ClassVar[tuple[str, str]] = ("First model", "Second model")

    before: Audit
    after: Audit

    def methods(self) -> str:
        """A paragraph on how this audit was made, which a paper can quote."""
        return str(description.methods(self.before, self.after))

    def first_screen(self) -> FirstScreen:
        title, facts = self._titled(self.before.subject), description.pair_facts(self, self.stages)
        return FirstScreen(title, changes.headline(self), facts, changes.alerts(self))

    def details(self) -> list[Statement]:
        return [] if self.before.several else changes.details(self.parts[None])

    def sections(self) -> Iterator["Section"]:
        from fairreg.auditing import layout

        return layout.pair_sections(self, self.stages)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class PairedFindingsAudit(PairedAudit):
    """Two models on the same rows and findings.

    Attributes
    ----------
    changes, groups : DataFrame
        As in `PairedAudit`, under a first index level ``target``. What is ``clear`` allows for all
        the findings.
    before, after : FindingsAudit
    """

    title = "Paired audit of two models on several findings"

    before: FindingsAudit
    after: FindingsAudit

    @cached_property
    def by_target(self) -> dict[Any, PairedAudit]:
        """Each finding's own `PairedAudit`."""
        pairs = {}
        for name, old in self.before.by_target.items():
            new = self.after.by_target[name]
            pairs[name] = PairedAudit(before=old, after=new, parts=measure_changes(old, new))
        return pairs


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class ValueAudit(ValueResults, Reportable):
    """The audit of a number per case.

    Attributes
    ----------
    gaps : DataFrame
        As in `Audit`, with the one metric ``mean_gap``.
    groups, overall : DataFrame
        ``n``, ``patients``, ``mean`` with ``mean_low`` and ``mean_high``, and ``too_small``.
    """

    title = "Fairness audit"

    @property
    def cautions(self) -> tuple[str, ...]:
        """A sentence if one group lacks clearly more values than another."""
        return tuple(in_words(self.doubts))

    def methods(self) -> str:
        """A paragraph on how this audit was made, which a paper can quote."""
        return str(description.value_methods(self))

    def plot(self) -> "Figure":
        """Each group's mean and its interval."""
        from fairreg.auditing import layout

        return layout.value_figure(self)

    def first_screen(self) -> FirstScreen:
        headline, facts = verdicts.value_headline(self), description.value_facts(self)
        return FirstScreen(self._titled(self.subject), headline, facts, self.doubts)

    def details(self) -> list[Statement]:
        return list(caveats.of_values(self))

    def sections(self) -> Iterator["Section"]:
        from fairreg.auditing import layout

        return layout.value_sections(self)
