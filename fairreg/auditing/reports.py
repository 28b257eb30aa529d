"""What the audits return: results, with their findings, figures and pages.

The layouts are imported on demand, since they load matplotlib.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd

from fairreg.auditing import description, findings, pair_findings, planning
from fairreg.auditing.costs import tabulate_changes_in_errors
from fairreg.auditing.reportable import FirstScreen, Reportable
from fairreg.auditing.results import AuditResults, PairedResults, Subject, ValueResults
from fairreg.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fairreg.report.page import Section


def _titled(kind: str, subject: Subject) -> str:
    return f"{kind}: {subject.target}" if subject.target else kind


@dataclass(frozen=True, repr=False, eq=False)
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

    def findings(self) -> list[str]:
        """What was found, in plain words. The verdict comes first, after anything that voids it."""
        return findings.of_audit(self)

    def patients_needed(self, gap: float = 0.1, power: float = 0.8) -> pd.DataFrame:
        """Each group's ``patients`` now, and how many are ``needed``; indexed like `groups`.

        With that many in every group of an attribute, an audit like this one has this `power` to
        call it beyond noise if any one group's sensitivity is `gap` below the others'. With
        `within`, each group is taken to be spread over the levels as it is now.
        """
        return planning.patients_needed(self, gap, power)

    def methods(self) -> str:
        """A paragraph on how this audit was made, which a paper can quote."""
        return description.methods(self)

    def plot_thresholds(self) -> "Figure":
        """The gaps and the false alarms against the missed cases, across all thresholds."""
        from fairreg.auditing import layout
        from fairreg.report.figures import draw

        if chart := layout.threshold_figure(self):
            return draw(chart)
        raise InputError("The plot needs one class's scores and a threshold, and not y_pred.")

    def first_screen(self) -> FirstScreen:
        """What the page opens with."""
        title, facts = _titled(self.title, self.subject), description.facts(self)
        return FirstScreen(title, findings.headline(self), facts, findings.alerts(self))

    def figures(self, attribute: str = "joint", label: object = None) -> dict[str, "Figure"]:
        """One attribute's figures: ``intervals``, ``roc``, ``calibration`` and ``sizes``.

        With several classes, `label` names the one to draw. Scores that are not probabilities
        have no calibration curves.
        """
        from fairreg.auditing import layout
        from fairreg.report.figures import draw

        charts = layout.attribute_figures(self, attribute, label)
        return {name: draw(chart) for name, chart in charts.items()}

    def sections(self) -> list["Section"]:
        """What the page shows below the findings."""
        from fairreg.auditing import layout

        return layout.audit_sections(self)


@dataclass(frozen=True, repr=False, eq=False)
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

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Open a pair that was pickled without `groups`."""
        vars(self).update(state)
        if "groups" not in state:
            models = self.before.model, self.after.model
            vars(self)["groups"] = tabulate_changes_in_errors(*models, self.before.sample)

    def findings(self) -> list[str]:
        """What changed, in plain words. Harm comes first, after anything that voids the result."""
        return pair_findings.of_pair(self, self.stages)

    def methods(self) -> str:
        """A paragraph on how this audit was made, which a paper can quote."""
        return description.pair_methods(self)

    def first_screen(self) -> FirstScreen:
        """What the page opens with."""
        return FirstScreen(
            _titled(self.title, self.before.subject),
            pair_findings.headline(self),
            description.pair_facts(self, self.stages),
            pair_findings.alerts(self),
        )

    def sections(self) -> list["Section"]:
        """What the page shows below the findings."""
        from fairreg.auditing.pair_layout import pair_sections

        return pair_sections(self, self.stages)


@dataclass(frozen=True, repr=False, eq=False)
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

    def findings(self) -> list[str]:
        """What was found, in plain words; the verdict comes first."""
        return findings.of_values(self)

    def methods(self) -> str:
        """A paragraph on how this audit was made, which a paper can quote."""
        return description.value_methods(self)

    def plot(self) -> "Figure":
        """Each group's mean and its interval."""
        from fairreg.auditing import layout
        from fairreg.report.figures import draw

        return draw(layout.value_figure(self))

    def first_screen(self) -> FirstScreen:
        """What the page opens with."""
        title = _titled(self.title, self.subject)
        said, facts = findings.value_headline(self), description.value_facts(self)
        return FirstScreen(title, said, facts, self.cautions)

    def sections(self) -> list["Section"]:
        """What the page shows below the findings."""
        from fairreg.auditing import layout

        return layout.value_sections(self)
