"""What `compare` returns: its results, with their statements and their pages."""

import os
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from fairreg._utils.outputs import REPORT, publishing
from fairreg.benchmark import COMMAND, TABLES, conclusions, layout
from fairreg.benchmark.results import StudyResults
from fairreg.report import page, tables
from fairreg.report.statements import Statement, in_words


class Study(StudyResults):
    """What a comparison found. All figures are from test rows.

    Attributes
    ----------
    results : DataFrame
        One row for each method, attribute and metric: the mean ``value`` over the repeats, its
        ``std`` and, for gaps in decisions and further gaps, the ``noise_floor``.
    repeats : DataFrame
        The same before averaging.
    group_aucs : DataFrame
        Each group's AUC in each repeat.
    by_target : DataFrame
        For several findings, `results` for each ``target``; the other tables are means over them.
    differences : DataFrame
        Each method minus `baseline`, with simultaneous 95% intervals and a verdict: in ``auc``,
        and in the per-attribute mean of ``delta_ed`` and of each further metric.
        ``detectable`` is the smallest difference that the study would find four times in five.
    against_best : DataFrame
        The same from the ``best`` method in AUC, and from the best in the gap.
    group_changes : DataFrame
        Each group's sensitivity and specificity, ``before`` (the baseline's) and ``after``.
    harmed : DataFrame
        Of those rows, the worst for each method that only makes a group worse off.
    cohorts : DataFrame
        Each ``value`` by ``cohort``, ``method``, ``attribute`` and ``metric``. The cohorts are
        ``"internal"``, which is `results`, and each site or external data set.
    travel : DataFrame
        For each cohort, each method's gap minus the baseline's ``inside`` and ``outside``, with
        the latter's interval and a verdict.
    adapted : DataFrame
        With ``local_labels``, by cohort and method: ``auc``, ``sensitivity``, ``specificity`` and
        ``delta_ed``, each ``_before`` and ``_after`` adapting, on the rows that were not labelled.
    trials : DataFrame
        Every trial: its settings, validation scores, time, memory or error, and if it was chosen.
    notes : list of str
        What was left out, failed or warned. `remarks` has the same as statements.
    run : dict
        The design, seeds, versions and hardware.
    """

    def summary(self) -> pd.DataFrame:
        """One row for each method: AUC, error rates, gaps, and the verdict against the baseline."""
        return layout.summary(self)

    def statements(self) -> list[Statement]:
        """The outcome as typed records, each with its figures."""
        return conclusions.statements(self)

    def findings(self) -> list[str]:
        """The outcome in plain words."""
        return in_words(self.statements())

    def plot(self) -> Figure:
        """AUC against the mean per-attribute gap, with the Pareto front."""
        return layout.plot(self)

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str:
        """The report as one self-contained page."""
        return page.render_page(self.title, self.findings(), layout.sections(self), path)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write ``report.html``, ``results.csv``, ``differences.csv`` and ``trials.csv``.

        With several findings there is ``by_target.csv`` too, and with other hospitals
        ``cohorts.csv`` and perhaps ``adapted.csv``. Together they replace an earlier study's files.
        """
        optional = {"by_target": len(self.by_target), "cohorts": self.outside}
        optional["adapted"] = len(self.adapted)
        with publishing(Path(folder), COMMAND) as staging:
            for name in (name for name in TABLES if optional.get(name, True)):
                tables.to_csv(getattr(self, name), staging / f"{name}.csv")
            self.to_html(staging / REPORT)

    def __repr__(self) -> str:
        return "\n".join([self.summary().to_string(), "", *self.findings()])

    def _repr_html_(self) -> str:
        return page.render_page(self.title, self.findings(), [layout.overview(self)], notebook=True)
