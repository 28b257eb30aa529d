"""What `compare` returns: its results, with their statements and their pages."""

import os
import re
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from fairreg._utils.outputs import REPORT, earlier_run, publishing
from fairreg.auditing.reports import Audit
from fairreg.benchmark import (
    AUDIT,
    COMMAND,
    PAPER,
    TABLES,
    conclusions,
    held_out_audit,
    layout,
    paper_figures,
    paper_tables,
)
from fairreg.benchmark.results import StudyResults
from fairreg.errors import InputError
from fairreg.metrics.metric import Metrics, name_metrics
from fairreg.report import page, tables
from fairreg.report.latex import document, escape
from fairreg.report.statements import Statement, in_words
from fairreg.report.tables import Destination
from fairreg.stats.extra_metrics import BUNDLED


class Study(StudyResults):
    """What a comparison found. All figures are from test rows.

    Attributes
    ----------
    results : DataFrame
        One row for each method, attribute and metric: the mean ``value`` over the repeats, its
        ``std`` and, for gaps in decisions and further gaps, the ``noise_floor``. ``low`` and
        ``high`` are the 95% limits that an audit of one repeat gives, averaged over the repeats:
        testing the same patients again does not narrow them. They count the choice of test
        patients, and not the variation between fits. Compare two methods by `differences`, which
        pairs them, and not by whether these overlap. Besides your attributes there are ``joint``,
        ``per-attribute mean`` and ``overall``. With more than two classes, AUCs and rates are
        means over each class against the rest, and a gap is that of the worst class.
        ``overall`` has ``auc``, ``accuracy``, ``sensitivity``, ``specificity``,
        ``balanced_accuracy`` and ``decision_rate``, and each attribute has its
        ``worst_group_sensitivity``.
    repeats : DataFrame
        The same before averaging.
    groups : DataFrame
        The same by ``group``, of ``auc``, ``sensitivity`` and ``specificity``.
    group_aucs : DataFrame
        Each group's AUC in each repeat.
    by_target : DataFrame
        For several findings, `results` for each ``target``; the other tables are means over them.
    differences : DataFrame
        Each method minus `baseline`, with simultaneous 95% intervals and a verdict: in ``auc``,
        and in the per-attribute mean of ``delta_ed`` and of each further metric.
        ``detectable`` is the smallest difference that the study would find four times in five.
    missed : DataFrame
        The same for the cases that each method misses, per 1,000. These intervals hold for all
        methods at once, apart from those of `differences`.
    against_best : DataFrame
        `differences` from the ``best`` method in AUC, and from the best in the gap.
    group_changes : DataFrame
        Each group's sensitivity and specificity, ``before`` (the baseline's) and ``after``.
    harmed : DataFrame
        Of those rows, the worst for each method that only makes a group worse off.
    cohorts : DataFrame
        Each ``value`` by ``cohort``, ``method``, ``attribute`` and ``metric``. The cohorts are
        ``"internal"``, which is `results`, and each site or external data set.
        ``outside[NAME].results`` has a cohort's limits too.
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

    Notes
    -----
    The folds' predictions are pooled. Each fold's model has a scale of its own, so AUCs use the
    ranks within each fold. A group with fewer than five test patients takes no part in the gaps.

    For `differences`, each rate and AUC is redrawn 2,000 times by a multiplier bootstrap of
    patients in 500 random blocks. All methods share the multipliers, and the critical value comes
    from the largest standardised error in each draw. What varies between fits is drawn too, with
    Student's allowance for few fits, and each rival gets at least the rivals' median of it. The
    gap is a maximum, so it is recomputed in each draw around the observed rates and around the
    nearest tie; its interval spans both, which is conservative. A further metric's terms come from
    the jackknife, and its own limits from 40 resamples. All intervals concern models trained on
    these patients, and not on another sample.

    A method is in `harmed` if some group clearly loses, and no attribute's worst-off group gains a
    tenth of that loss. Fewer false alarms do not make up for missed cases. Such a method does not
    compete in `against_best`.

    In `travel`, a gain "travelled" if the gap is clearly lower inside and outside, and "in part"
    if the gain outside is clearly smaller. One that is clear only inside "did not travel" if it is
    clearly smaller outside, and else the study "cannot tell". The other verdicts are "clear only
    outside", "no gain" and "wider outside".

    With other hospitals or the ``encoding`` rule, `results` has ``attribute_encoding``: the
    cross-validated AUC with which logistic regression reads an attribute from ``embed`` on the
    validation rows. It has no limits. "The limits of fair medical imaging AI in real-world
    generalization" (Yang et al., 2024) found that models which encode least stay fairest elsewhere.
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
        """AUC and sensitivity against the mean per-attribute gap, with 95% intervals."""
        return paper_figures.tradeoff(self)

    def figures(self) -> dict[str, Figure]:
        """The figures by name, with 95% intervals. ``get_label()`` gives each one's caption.

        ``tradeoff`` is `plot`, ``differences`` sets each method against the baseline, and
        ``groups_ATTRIBUTE`` shows each method in each group. Several findings add ``findings``, and
        other hospitals ``cohorts``. ``savefig`` embeds TrueType fonts in a PDF or EPS file; a
        ``PdfPages`` follows matplotlib's ``pdf.fonttype``.
        """
        return paper_figures.by_name(self)

    def methods(self, *, latex: bool = False) -> str:
        """A paragraph on how this study was made, which a paper can quote.

        It gives the data, splits, seeds, selection, thresholds, failures, tests and versions. Add
        where the data came from. With `latex`, it is escaped for a LaTeX document.
        """
        return escape(str(self.protocol)) if latex else str(self.protocol)

    def to_latex(
        self, path: Destination | None = None, *, layout: str = "summary", wide: bool | None = None
    ) -> str:
        """Return a booktabs table with its caption, and write it to `path` if one is given.

        Its label is ``tab:LAYOUT``. Columns and rows that a page cannot hold continue below. With
        graphicx loaded, it also shrinks to a narrower page. Bold marks a figure that the study
        found to be better than the baseline's, and a dagger a worse one.

        Parameters
        ----------
        path : path, optional
        layout : str
            ``"summary"``; the paired ``"differences"``; each group's rates, ``"groups"``; each of
            the ``"findings"`` or ``"cohorts"``; or the main table of ``"fcro"`` or ``"frp"``. Those
            two also have the sensitivity. As in their papers they show the deviation over the
            repeats, or intervals if there is only one.
        wide : bool, optional
            True gives a ``table*`` across both columns of a page, and False a ``table`` in one. By
            default a table is wide only if it must be.
        """
        if isinstance(path, str) and path in paper_tables.LAYOUTS:
            raise InputError(f"The first argument is a file. Pass layout={path!r}.")
        return tables.save(paper_tables.to_latex(self, layout, wide), path)

    def audit(
        self,
        method: str,
        *,
        repeat: int | None = None,
        cohort: str | None = None,
        require: Any = None,
        metrics: Metrics = None,
        n_boot: int = 1000,
        random_state: int | None = 0,
    ) -> Audit | Any:
        """The `audit` of one method's test rows, at the decisions that the study measured.

        Parameters
        ----------
        method : str
            Its label, or its registry name.
        repeat : int, optional
            By default the first that finished. Repeats test the same patients again, so they are
            never pooled. The folds of one are, since each tests other patients.
        cohort : str, optional
            A site or an external data set, where each fold's model is a repeat of its own.
        require, metrics, n_boot, random_state
            As in `audit`.

        Returns
        -------
        Audit, or for several findings a FindingsAudit
        """
        named = name_metrics(metrics, BUNDLED)
        options = {"metrics": named, "n_boot": n_boot, "seed": random_state, "require": require}
        return held_out_audit.audit(self, method, repeat, cohort, **options)

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str:
        """The report as one self-contained page."""
        return page.render_page(self.title, self.findings(), layout.sections(self), path)

    def save(
        self, folder: str | os.PathLike[str], *, paper: bool = False, audit: str | None = None
    ) -> None:
        """Write ``report.html``, ``results.csv``, ``differences.csv`` and ``trials.csv``.

        With several findings there is ``by_target.csv`` too, and with other hospitals
        ``cohorts.csv`` and perhaps ``adapted.csv``. With `paper`, ``paper.tex`` is a two-column
        article with the `methods` paragraph and every table and figure, the latter as
        ``paper-NAME.pdf``. `audit` names a method whose audit goes to ``audit.html``. Together they
        replace an earlier study's files.
        """
        source, run = Path(folder, PAPER), earlier_run(Path(folder))
        if paper and source.exists() and not (run and run.wrote(source)):
            raise InputError(f"{source} is not as a study wrote it. Move it, or it would be lost.")
        optional = {"by_target": len(self.by_target), "cohorts": self.outside}
        optional["adapted"] = len(self.adapted)
        with publishing(Path(folder), COMMAND) as staging:
            for name in (name for name in TABLES if optional.get(name, True)):
                tables.to_csv(getattr(self, name), staging / f"{name}.csv")
            if paper:
                self._write_paper(staging)
            if audit is not None:
                self.audit(audit).to_html(staging / AUDIT)
            self.to_html(staging / REPORT)

    def _write_paper(self, folder: Path) -> None:
        captions: dict[str, str] = {}
        for name, figure in self.figures().items():
            # An attribute's name may hold what neither a file's name nor LaTeX allows.
            stem = "paper-" + re.sub("[^a-z0-9]+", "-", name.lower()).strip("-")[:60]
            file = f"{stem}-{len(captions)}.pdf" if f"{stem}.pdf" in captions else f"{stem}.pdf"
            figure.savefig(folder / file, metadata={"CreationDate": None})
            captions[file] = str(figure.get_label())
        each = [self.to_latex(layout=name) for name in paper_tables.layouts_of(self)]
        tables.save(document(self.methods(), each, captions), folder / PAPER)

    def __repr__(self) -> str:
        return "\n".join([self.summary().to_string(), "", *self.findings()])

    def _repr_html_(self) -> str:
        return page.render_page(self.title, self.findings(), [layout.overview(self)], notebook=True)
