"""What the audits return: results, with their statements, figures and pages.

The layouts are imported on demand, since they load matplotlib.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd

from fairreg.auditing import (
    benefit,
    caveats,
    changes,
    performance,
    requirements,
    standardised,
    verdicts,
)
from fairreg.auditing.measurement import measure_changes, patients_needed
from fairreg.auditing.results import (
    AuditResults,
    PairedResults,
    PartResults,
    ValueResults,
    under_targets,
)
from fairreg.errors import InputError
from fairreg.report.page import Section
from fairreg.report.reportable import METHODS, FirstScreen, Reportable
from fairreg.report.statements import Statement, audit_facts as says, gathered, in_words
from fairreg.report.statements.audit_requirements import FirstModelVerdict
from fairreg.report.statements.explanations import StandardisedGap
from fairreg.stats.requirements import PASS

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Audit(AuditResults, Reportable):
    """One model's audit. Every interval is at 95%.

    Attributes
    ----------
    gaps : DataFrame
        By attribute and metric: ``value``, ``low``, ``high``, ``noise_floor``, ``p_value``,
        ``p_adjusted``, ``exceeds_noise``, and the groups behind the gap.
    trends : DataFrame
        By ordered attribute and quantity, which is sensitivity or specificity: the ``slope`` for
        each level or unit (``per``), ``low``, ``high``, ``p_value``, ``p_adjusted`` and
        ``exceeds_noise``. With several classes, it is of the ``class`` whose trend is clearest.
    summary : DataFrame
        The index of `gaps`, for the metrics that are not gaps, such as ``es_auc``.
    groups : DataFrame
        By attribute, group and, with several classes, class: counts, AUC, rates, calibration error
        and net benefit. ``NAME_low`` and ``NAME_high`` are each one's interval. What would reveal
        the diagnoses of a group below `min_group_size` is missing.
    overall : DataFrame
        The columns of `groups`, on all rows.
    n_tests : int
        The number of gaps for which ``p_adjusted`` allows.
    cautions : tuple of str
        Signs that the arguments are not what the audit takes them for. They are findings too.
    notes : tuple of str
        How the data was read, for the page.

    Notes
    -----
    It has the sentences, pages and exports of `Reportable`. ``fairreg.report.tables`` exports any
    other table in the same way, and ``fairreg.report.figures`` draws from plain tables and arrays.

    In `gaps`, ``higher_group`` and ``lower_group`` lie farthest apart, in ``quantity``; ``class``
    and ``level`` follow where they apply. ``clearest`` is the difference with the best evidence. A
    gap can exceed noise while ``low`` is 0, since the test gathers evidence from all groups and the
    interval concerns the widest pair alone. A trend beyond noise carries that attribute's gaps in
    the same rate with it. With one attribute, no table has ``"joint"``.

    `groups` has ``n``, ``patients``, ``positives``, ``auc``, ``tpr``, ``fpr``, ``ppv``, ``npv``,
    ``decision_rate``, ``calibration_error`` and ``net_benefit``; ``too_small`` marks fewer than 20
    patients of a class. A group with no rows of a class is named, and left out of the gaps that
    need it. ``missing`` counts the rows that are "not recorded", by attribute. Figures draw the 50
    largest groups, and curves the 14 largest.

    - Where most groups hold only a few rows, the AUC test is conservative and every raw gap is near
      1.
    - Where groups differ widely in rows per patient, p-values are approximate. The smallest is
      ``1 / (n_boot + 1)``.
    - A finding's interval is for a pair that was chosen for its evidence, so it is somewhat
      optimistic. The intervals in `gaps` allow for that.
    """

    title = "Fairness audit"

    @property
    def cautions(self) -> tuple[str, ...]:
        doubts = (doubt.about(name) for name, part in self.parts.items() for doubt in part.doubts)
        return tuple(in_words(gathered(doubts)))

    @cached_property
    def requirements(self) -> pd.DataFrame | None:
        """How each group stands against `require`, or None without one.

        By attribute, group and quantity: what is ``required``; the ``value`` with its one-sided 95%
        limits ``low`` and ``high``; and the ``verdict``, which is "pass", "fail" or "cannot tell".
        ``cases`` counts the rows that the rate is a share of. Where the verdict is open,
        ``cases_needed`` is how many in all would settle it, if the rate stayed as it is.

        A new sample of that size has about an even chance of settling it, so plan for more. The
        levels of `within` are pooled. The group "not recorded" must pass like any other, unless it
        is too small to compare; it then need only not fail. Rows that look like copies, without
        ``patients``, stop a pass whatever the table says.

        The limits are Clopper and Pearson's, at the count divided by a design effect. Near a rate
        of 1, too few patients err to estimate it, so it is drawn towards the value for identical
        rows, as if four more patients had erred in all their rows. A pass needs every group, so a
        model with any group below the floor passes at most about 5% of the time. A "fail" is each
        group's own: of many groups just at the floor, some will fail by chance.
        """
        return requirements.judge(self)

    @property
    def passed(self) -> bool | None:
        """Whether every group passes `require`, or None without one."""
        table = self.requirements
        return None if table is None else requirements.overall_verdict(self, table) == PASS

    @cached_property
    def standardised(self) -> pd.DataFrame | None:
        """With `within`, the gaps in sensitivity and specificity at the same mix of its levels.

        By attribute and quantity: the gap in the ``worst_level``, as in `gaps`; and between the
        ``better_group`` and the ``worse_group``, the ``standardised`` gap and the ``observed`` one
        that pools the levels, each with ``_low`` and ``_high``. Without `within`, it is None.

        The two groups are those that lie most clearly apart, and the weights are Mantel and
        Haenszel's. Where they hardly share a level, there is no number.
        """
        if not self.sample.within:
            return None
        gaps = self._standardised_gaps
        table = standardised.gap_table(self, [(name, own.gap) for name, own in gaps])
        table.insert(0, "worst_level", [own.worst_level for _, own in gaps])
        return table

    @cached_property
    def _standardised_gaps(self) -> list[tuple[Any, StandardisedGap]]:
        return standardised.measure(self)

    def decision_curves(self, thresholds: Any = None) -> pd.DataFrame:
        """By attribute, group and risk threshold: the ``net_benefit`` of flagging at that risk.

        ``flag_all`` is that of flagging everyone, and flagging nobody has 0. By default, 49
        `thresholds` cover the prevalence and the threshold in use.

        Net benefit is the cases found minus the false alarms, as shares of the group's rows. A
        false alarm is weighted by the odds of the risk threshold (Vickers and Elkin, "Decision
        Curve Analysis: A Novel Method for Evaluating Prediction Models"). It grows with prevalence,
        so compare models within a group, and not groups with each other. It needs probabilities of
        one positive class. With ``y_pred``, the risk threshold of `groups` is the score that flags
        as many rows. The curves have no intervals; for one at another risk, audit with that
        ``threshold``.
        """
        return benefit.curves(self, thresholds)

    def plot_decision_curves(self, thresholds: Any = None) -> "Figure":
        """The `decision_curves`, in a panel for all rows and one for each of the largest groups."""
        from fairreg.auditing import layout

        return layout.decision_figure({"The model": self._only_part()}, thresholds)

    def patients_needed(self, gap: float = 0.1, power: float = 0.8) -> pd.DataFrame:
        """Each group's ``patients`` now, and how many are ``needed``; indexed like `groups`.

        With that many in every group of an attribute, an audit like this one has this `power` to
        call it beyond noise if any one group's sensitivity is `gap` below the others'. With
        `within`, each group is taken to be spread over the levels as it is now.

        This is Fleiss's formula for one group against the rest, at the sensitivity test's share of
        the 5%. Prevalence and rows per patient come from the audited rows, so it is rough where
        those are few. With `within`, the share is halved and the size is divided by the
        Mantel-Haenszel efficiency of the group that overlaps least; a group that shares no level
        gets no number.
        """
        parts = self.parts.items()
        return under_targets({n: patients_needed(p, len(parts), gap, power) for n, p in parts})

    def methods(self) -> str:
        """A paragraph on how this audit was made, which a paper can quote.

        In full, the methods are these:

        - **Rates** have Clopper-Pearson intervals. With patients, the count is divided by a design
          effect: the larger of the group's own and one from a correlation that all groups share. In
          `groups` and `overall` it is raised where few patients erred, as in `requirements`.
        - **AUC** has the same interval, at the sample size implied by the larger of DeLong's and
          Newcombe's variances, reduced further in tiny groups.
        - **Calibration error** is the mean distance between score and share of positives over 10
          bins of equal width. The lower limit subtracts what noise can add. The page warns if it is
          clearly above 0.05, or above a quarter of the prevalence.
        - **The calibration gap** is the range of the groups' mean residuals, among the lower or the
          higher scores, from one curve of up to 50 straight pieces. Its null counts are binomial
          draws from that curve. It understates a difference between groups whose scores hardly
          overlap.
        - **Net benefit** combines the limits of the cases found and of the false alarms by the
          method of variance estimates recovery (MOVER), with their correlation.
        - **A gap's** lower limit comes from Tukey's simultaneous intervals for all pairs of groups,
          and its upper limit from each pair's own, by MOVER.
        - **Shuffles** swap patients between groups within each class, or across classes for
          ``dpd``. A patient in several groups or levels counts once in each. For AUC, DeLong's
          placements are shuffled, so groups may differ in the scale of their scores. Above 2,000
          patients, a large group's sum is drawn from its normal limit.
        - **A p-value** ranks the largest standardised chi-square among the shuffles: over the
          groups, the cells of ``within``, and the interaction of each two attributes.
        - **The adjustment** is Westfall and Young's step-down over five tests for each attribute,
          weighted 3 for sensitivity, 3 for AUC, 2 for false alarms, 2 for calibration and 1 for the
          share flagged. A gap takes the smallest adjusted p-value of its quantities. Each test has
          its own shuffles, which is conservative.
        - **A trend** is the least-squares slope through the rows, with an intercept for each level
          of ``within`` and a cluster-robust interval. Its test is Cochran and Armitage's, by
          shuffles. From six levels on, the trends weigh as much as all other tests together, 4 to 1
          for sensitivity and specificity. With five, four and three levels they weigh 3/4, 1/2 and
          1/4 of that. Two levels add no test.
        - **Prevalence** differs if Tukey's intervals exclude 0 for some pair of groups, with
          Bonferroni's allowance for the attributes.
        - **Further metrics** get a percentile bootstrap of patients. A gap's lower limit subtracts
          the 95th percentile of its shuffles. No simulation covers this path.
        """
        return says.methods(
            [self.predictions], self.sample, self.n_boot, self.n_tests, self.required
        )

    def plot_thresholds(self) -> "Figure":
        """The gaps and the false alarms against the missed cases, across all thresholds."""
        from fairreg.auditing import layout

        if figure := layout.threshold_figure({self.title: self._only_part()}):
            return figure
        raise InputError("The plot needs one class's scores and a threshold, and not y_pred.")

    def plot_trends(self) -> "Figure":
        """Sensitivity and specificity at each level of the ordered attributes, with the lines."""
        from fairreg.auditing import layout

        return layout.trend_figure({self.title: self._only_part()})

    def figures(self, attribute: str = "joint", label: object = None) -> dict[str, "Figure"]:
        """One attribute's figures: ``intervals``, ``roc``, ``calibration`` and ``sizes``.

        With several classes, `label` names the one to draw. Scores that are not probabilities
        have no calibration curves.
        """
        from fairreg.auditing import layout

        return layout.attribute_figures(self._only_part(), attribute, label)

    def first_screen(self) -> FirstScreen:
        facts = {
            "Model": self.model_name or None,
            **says.target(self.predictions, self.target_name),
            "Decision": says.decision(self.predictions),
            "Compared": says.compared(self.sample),
        }
        parts = self.parts.items()
        risks = gathered(s.about(n) for n, part in parts for s in performance.miscalibration(part))
        adjusted = standardised.leading(self, self._standardised_gaps)
        statements = [*self.opening(), *verdicts.headline(self), *adjusted, *risks]
        return FirstScreen(self._titled(self.target_name), statements, facts, verdicts.alerts(self))

    def opening(self) -> list[Statement]:
        """Whether the model meets the requirement, if there is one, and how good it is."""
        table = self.requirements
        verdict = [] if table is None else requirements.statements(self, table)
        return [*verdict, performance.overall(self)]

    def details(self) -> list[Statement]:
        parts = self.parts.items()
        harmed = [s.about(name) for name, part in parts for s in benefit.harmed_groups(part)]
        return [*verdicts.details(self), *harmed]

    def sections(self) -> Iterator[Section]:
        from fairreg.auditing import layout

        yield from layout.requirement_sections(self.requirements, self)
        yield from layout.standardised_sections(self.standardised, self)
        yield from layout.audit_sections(self)
        yield Section(METHODS, [self.methods()])

    def _only_part(self) -> PartResults:
        if self.several:
            raise InputError("This figure shows one finding. Draw it from by_target[NAME].")
        return self.parts[None]


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class FindingsAudit(Audit):
    """One model's audit on several findings.

    Attributes
    ----------
    gaps, trends, summary, groups, overall : DataFrame
        As in `Audit`, under a first index level ``target``. ``p_adjusted`` and ``exceeds_noise``
        allow for all the findings.
    by_target : dict
        Each finding's own `Audit`, whose verdict allows for that finding alone.
    too_rare : tuple
        The findings with under 20 cases, or under 20 others. One with none has no audit.
    threshold : Series or None
    n_tests : int

    Notes
    -----
    Its page opens with a map of findings by attributes. A statement's ``parts`` are the findings
    that it is about.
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
        ``missed_per_1000``, ``false_alarms_per_1000`` and ``net_benefit``, each with ``_before``,
        ``_after``, ``_change``, that change's ``_low`` and ``_high``, and ``_clear``.
    trends : DataFrame
        By ordered attribute and quantity, the slopes, with the columns of `changes`.
    before, after : Audit
        Each model's own audit.

    Notes
    -----
    In `groups`, "per 1,000" is of the group's rows. Net benefit weighs both models' false alarms by
    the first's threshold, or by the second's if only it gives probabilities.

    Rates have paired Wald intervals with Bonett and Price's adjustment, and AUC has DeLong's. A
    gap's change is bounded pair by pair, which holds when the widest pair differs between the
    models, and is conservative. ``clear`` uses Bonferroni's rule.
    """

    title = "Paired audit of two models"
    stages: ClassVar[tuple[str, str]] = ("First model", "Second model")
    n_shown: ClassVar[int] = verdicts.N_LEADING  # The changes in gaps on the first screen.

    before: Audit
    after: Audit

    @cached_property
    def requirements(self) -> pd.DataFrame | None:
        """The second model's `Audit.requirements`, with ``value_before`` and ``verdict_before``."""
        old, new = self.before.requirements, self.after.requirements
        if old is None or new is None:
            return None
        return new.join(old[["value", "verdict"]].add_suffix("_before").reindex(new.index))

    @property
    def passed(self) -> bool | None:
        """Whether every group passes `require` under the second model, or None without one."""
        return self.after.passed

    def decision_curves(self, thresholds: Any = None) -> pd.DataFrame:
        """As `Audit.decision_curves`: ``before``, ``after``, their ``change``, and ``flag_all``."""
        return benefit.paired_curves(self.before, self.after, thresholds)

    def plot_decision_curves(self, thresholds: Any = None) -> "Figure":
        """Both models' `decision_curves`, for all rows and each of the largest groups."""
        from fairreg.auditing import layout

        parts = (audit._only_part() for audit in (self.before, self.after))
        return layout.decision_figure(dict(zip(self.stages, parts, strict=True)), thresholds)

    def plot_trends(self) -> "Figure":
        """`Audit.plot_trends`, with both models in each panel."""
        from fairreg.auditing import layout

        parts = (audit._only_part() for audit in (self.before, self.after))
        return layout.trend_figure(dict(zip(self.stages, parts, strict=True)))

    def against_requirement(self) -> list[Statement]:
        """Whether the second model meets the requirement, and whether the first does."""
        old, new = self.before.requirements, self.after.requirements
        if old is None or new is None:
            return []
        first = FirstModelVerdict(requirements.overall_verdict(self.before, old))
        return [*requirements.statements(self.after, new, "second"), first]

    def methods(self) -> str:
        """A paragraph on how this audit was made, which a paper can quote."""
        first, models = self.before, [self.before.predictions, self.after.predictions]
        return says.methods(models, first.sample, first.n_boot, first.n_tests, first.required)

    def first_screen(self) -> FirstScreen:
        first, models = self.before, zip(self.stages, (self.before, self.after), strict=True)
        facts: dict[str, str | None] = {
            **{stage: says.decision(own.predictions, own.model_name) for stage, own in models},
            **says.target(first.predictions, first.target_name),
            "Compared": says.compared(first.sample),
        }
        title = self._titled(first.target_name)
        statements = [*self.against_requirement(), *changes.headline(self)]
        return FirstScreen(title, statements, facts, changes.alerts(self))

    def details(self) -> list[Statement]:
        return [] if self.before.several else changes.details(self.parts[None], self.n_shown)

    def sections(self) -> Iterator[Section]:
        from fairreg.auditing import layout

        yield from layout.requirement_sections(self.requirements, self.after)
        yield from layout.pair_sections(self, self.stages, self.n_shown)
        yield Section(METHODS, [self.methods()])


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class PairedFindingsAudit(PairedAudit):
    """Two models on the same rows and findings.

    Attributes
    ----------
    changes, groups, trends : DataFrame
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
        return says.value_methods(self.target_name, self.sample, self.n_boot, self.n_tests)

    def plot(self) -> "Figure":
        """Each group's mean and its interval."""
        from fairreg.auditing import layout

        return layout.value_figure(self)

    def first_screen(self) -> FirstScreen:
        facts = {
            **({"Model": self.model_name} if self.model_name else {}),
            "Measure": says.measure(self.target_name, self.greater_is_better),
            "Compared": says.compared(self.sample),
            "Overall": says.overall_mean(*self.overall[["mean", "mean_low", "mean_high"]].iloc[0]),
        }
        title = self._titled(self.target_name)
        return FirstScreen(title, verdicts.value_headline(self), facts, self.doubts)

    def details(self) -> list[Statement]:
        return list(caveats.of_values(self))

    def sections(self) -> Iterator[Section]:
        from fairreg.auditing import layout

        yield from layout.value_sections(self)
        yield Section(METHODS, [self.methods()])
