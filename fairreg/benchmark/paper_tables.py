"""A study's tables for a paper: which figures each layout shows, and its caption."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from fairreg.benchmark.measures import MEAN, POOLED, Measurements
from fairreg.benchmark.results import StudyResults
from fairreg.benchmark.verdicts import deciding_alike
from fairreg.data.groups import JOINT
from fairreg.errors import InputError, unknown_name
from fairreg.report import latex
from fairreg.report.latex import BETTER, WORSE, Cell, Column, Panel
from fairreg.report.statements import listed
from fairreg.report.statements.studies import HIGHER, LOWER
from fairreg.report.statements.study_methods import ONE_FIT
from fairreg.stats.paired.estimates import WORST_SENSITIVITY

ARROWS = {True: "\N{NO-BREAK SPACE}↑", False: "\N{NO-BREAK SPACE}↓"}
RATES = {"auc": "AUC", "sensitivity": "Sensitivity", "specificity": "Specificity"}
GAP = "the larger of the ranges in sensitivity and in specificity across groups"


@dataclass(frozen=True)
class Notation:
    """How a layout writes its figures. Without a form for the `deviation`, it shows intervals."""

    scale: float = 1
    digits: int = 3
    deviation: str | None = None

    def cell(self, row: Mapping[Any, Any], verdict: str | None = None, sign: str = "") -> Cell:
        def number(column: str, sign: str = "") -> str:
            return f"{self.scale * row[column]:{sign}z.{self.digits}f}"

        if np.isnan(row["value"]):
            return Cell()
        if self.deviation:
            spread = "" if np.isnan(row["std"]) else self.deviation.format(number("std"))
        else:
            spread = "" if np.isnan(row["low"]) else f"[{number('low')}, {number('high')}]"
        return Cell(number("value", sign), spread, verdict)


class Tables:
    """A study's columns, and for each of `LAYOUTS` its panels and its caption."""

    def __init__(self, study: StudyResults, notation: Notation) -> None:
        self.study, self.notation = study, notation
        self.attributes = study.attributes[1:]
        self.over = ", averaged over the attributes" * (len(self.attributes) > 1)

    def summary(self) -> tuple[list[Panel], str]:
        study = self.study
        columns = [self.measured("", title, POOLED, rate) for rate, title in RATES.items()]
        lowest = pd.concat([study.by_method(name, WORST_SENSITIVITY) for name in self.attributes])
        # The upper limit is that of the attribute whose worst group is shown.
        worst = lowest.groupby(level=0)[["value", "low"]].min()
        worst["high"] = lowest.sort_values("value").groupby(level=0)["high"].first()
        columns.insert(2, self.column("", "Worst group's sensitivity" + ARROWS[True], worst))
        columns.append(self.measured("", "Gap", MEAN, "delta_ed"))
        if len(study.differences):
            columns.append(self.difference("Change in gap", "delta_ed"))
        floor = study.by_method(MEAN, "delta_ed")["noise_floor"][study.baseline]
        caption = f"Accuracy and fairness on the test data. The gap is {GAP}{self.over}."
        if not np.isnan(floor):
            caption += f" Sampling noise alone would give a fair model about {floor:.3f}."
        if len(self.attributes) > 1:
            caption += " The worst group is the one with the lowest value under any one attribute."
        if len(study.differences):
            caption += (
                f" Changes are paired with {study.baseline}, and those intervals hold for all "
                "methods at once."
            )
        return [self.panel("Method", columns)], f"{caption} {self.tested('AUC and the gap')}"

    def differences(self) -> tuple[list[Panel], str]:
        study = self.study
        if study.differences.empty:
            raise InputError("The study has one method, and so no differences.")
        names = {"auc": "AUC", "delta_ed": "Gap"}
        metrics = study.differences.index.unique("metric")
        columns = [self.difference(names.get(metric, metric), metric) for metric in metrics]
        counts = Notation(digits=0)
        columns.append(self.change("Missed per 1,000", study.missed, counts, is_gain=False))
        panel = self.panel("Method", columns)
        caption = (
            f"Each method minus {study.baseline} on the same test data, with the change in missed "
            f"cases per 1,000 cases. The gap is {GAP}{self.over}. Each column's intervals hold "
            "for all methods at once."
        )
        rivals = panel.without(list(study.labels).index(study.baseline))
        return [rivals], f"{caption} {self.tested('every column')}"

    def groups(self) -> tuple[list[Panel], str]:
        study, panels = self.study, []
        for attribute in self.attributes:
            columns = [
                self.column(group, RATES[rate], rows, self.group_verdicts(attribute, group, rate))
                for rate in ("sensitivity", "specificity")
                for group, rows in self.by_group(attribute, rate)
            ]
            by_rate = [replace(c, group=c.heading + ARROWS[True], heading=c.group) for c in columns]
            panels += [self.panel(f"By {attribute}", by_rate)] if columns else []
        if not panels:
            raise InputError("No group has enough test patients to be shown.")
        tested = self.tested("all groups' rates at once") if len(study.labels) > 1 else ""
        return panels, f"Each group's sensitivity and specificity on the test data. {tested}"

    def fcro(self) -> tuple[list[Panel], str]:
        columns = [self.measured("", "AUC", POOLED, "auc")]
        columns.append(self.measured("", "Sens.", POOLED, "sensitivity"))
        several = len(self.attributes) > 1
        for name in [JOINT, *self.attributes] if several else self.attributes:
            group = "Joint" if name == JOINT else name
            columns.append(self.measured(group, "ΔAUC", name, "delta_auc"))
            columns.append(self.measured(group, "ΔED", name if several else MEAN, "delta_ed"))
        columns += [self.measured("Mean", "ΔED", MEAN, "delta_ed")] if several else []
        caption = (
            "AUC, sensitivity and subgroup disparity on the test data. ΔAUC is the range of the "
            f"groups' AUCs, and ΔED is {GAP}."
        )
        caption += " Joint is the attributes' intersection, and the mean is over them." * several
        tested = self.tested("AUC and the mean ΔED" if several else "AUC and ΔED")
        return [self.panel("Method", columns)], f"{caption} {tested}"

    def frp(self) -> tuple[list[Panel], str]:
        panels = []
        for name in self.attributes:
            columns = [
                self.measured("", "DPD", name, "dpd"),
                self.measured("", "DEOdds", name, "deodds"),
                self.measured("", "Sens.", POOLED, "sensitivity"),
                self.measured("", "AUC", POOLED, "auc"),
                self.measured("", "ES-AUC", name, "es_auc"),
            ]
            heading = "Group-wise AUC" + ARROWS[True]
            columns += [self.column(heading, *each) for each in self.by_group(name, "auc")]
            panels.append(self.panel(f"By {name}", columns))
        caption = (
            "Fairness and accuracy on the test data (%). DPD is the range of the share flagged "
            "across groups, DEOdds the largest sum of two groups' differences in sensitivity and "
            "specificity, and ES-AUC the equity-scaled AUC."
        )
        return panels, f"{caption} {self.tested('the overall AUC')}"

    def findings(self) -> tuple[list[Panel], str]:
        table = self.study.by_target
        if table.empty:
            raise InputError("layout='findings' is for several findings, and the study has one.")
        each = {str(name): rows for name, rows in table.groupby("target", sort=False)}
        caption = f"Each finding on the test data. The gap is {GAP}{self.over}."
        return [self.side_by_side(each)], caption

    def cohorts(self) -> tuple[list[Panel], str]:
        study = self.study
        if not study.outside:
            raise InputError("layout='cohorts' needs a study with sites= or external=.")
        each = {name: cohort.results for name, cohort in study.each_cohort.items()}
        caption = (
            "The internal test data and each external cohort, on which no setting or threshold was "
            f"chosen. The gap is {GAP}{self.over}."
        )
        for name, cohort in study.outside.items():
            caption += _one_decision(cohort, f" at {name}")
        return [self.side_by_side(each)], caption

    def side_by_side(self, results: Mapping[str, pd.DataFrame]) -> Panel:
        keys = {"AUC": (POOLED, "auc"), "Sens.": (POOLED, "sensitivity"), "Gap": (MEAN, "delta_ed")}
        columns = [
            self.column(name, title + ARROWS[title != "Gap"], self.study.by_method(*key, table))
            for name, table in results.items()
            for title, key in keys.items()
        ]
        return self.panel("Method", columns)

    def measured(self, group: str, heading: str, attribute: str, metric: str) -> Column:
        """One row of `results` for each method, marked if the study tested that very figure."""
        tested = (attribute, metric) in ((POOLED, "auc"), (MEAN, "delta_ed"))
        heading += ARROWS[metric in (*RATES, "es_auc")]
        rows = self.study.by_method(attribute, metric)
        return self.column(group, heading, rows, self.verdicts(metric) if tested else None)

    def difference(self, heading: str, metric: str) -> Column:
        rows, is_gain = self.differences_in(metric)
        return self.change(heading, rows, self.notation, is_gain=is_gain)

    def change(
        self, heading: str, rows: pd.DataFrame, notation: Notation, *, is_gain: bool
    ) -> Column:
        """Of a table of differences by method. The baseline's cell is empty."""
        changes = rows.rename(columns={"difference": "value"}).to_dict("index")
        marks = _marks(rows, is_gain=is_gain)
        cells = [
            notation.cell(changes[label], marks.get(label), "+") if label in changes else Cell("")
            for label in self.study.labels
        ]
        return Column("", heading, cells)

    def column(
        self,
        group: str,
        heading: str,
        rows: pd.DataFrame,
        verdicts: Mapping[str, str] | None = None,
    ) -> Column:
        figures = rows.reindex(self.study.labels).to_dict("index").items()
        marks = verdicts or {}
        return Column(
            group, heading, [self.notation.cell(r, marks.get(str(m))) for m, r in figures]
        )

    def panel(self, heading: str, columns: list[Column]) -> Panel:
        harmful = self.study.harmed.index.unique("method")
        labels = [label + "\N{NO-BREAK SPACE}‡" * (label in harmful) for label in self.study.labels]
        return Panel(heading, labels, columns)

    def by_group(self, attribute: str, metric: str) -> Iterator[tuple[str, pd.DataFrame]]:
        groups = self.study.groups
        own = groups[groups["attribute"].eq(attribute) & groups["metric"].eq(metric)]
        for group, rows in own.groupby("group", sort=False):
            yield str(group), rows.set_index("method")

    def differences_in(self, metric: str) -> tuple[pd.DataFrame, bool]:
        """One metric's `differences` by method, and whether a rise in it is a gain."""
        rows = self.study.differences.reset_index("metric").query("metric == @metric")
        return rows, metric == "auc" or self.study.metrics[metric].greater_is_better

    def verdicts(self, metric: str) -> dict[str, str]:
        rows, is_gain = self.differences_in(metric)
        return _marks(rows, is_gain=is_gain)

    def group_verdicts(self, *key: str) -> dict[str, str]:
        """By the attribute, group and rate. As in `differences`, one fit yields no winner."""
        study, verdicts = self.study, {}
        changes = study.group_changes[["low", "high"]].reset_index()
        for method, *own, low, high in changes.itertuples(index=False):
            if tuple(own) == key and (low > 0 or high < 0):
                shared = study.predictions[method].keys() & study.predictions[study.baseline].keys()
                if study.run.get("cv") or len(shared) > 1:
                    verdicts[method] = BETTER if low > 0 else WORSE
        return verdicts

    def tested(self, what: str) -> str:
        if len(self.study.labels) < 2:
            return ""
        return f"Differences from {self.study.baseline} were tested in {what}."


def _marks(differences: pd.DataFrame, *, is_gain: bool) -> dict[str, str]:
    """The methods whose difference from the baseline was detected."""
    marks = {HIGHER: BETTER if is_gain else WORSE, LOWER: WORSE if is_gain else BETTER}
    return {str(method): marks[v] for method, v in differences["verdict"].items() if v in marks}


def _one_decision(cohort: Measurements, where: str = "") -> str:
    alike = listed(deciding_alike(cohort.predictions))
    return f" {alike} gave everyone one decision{where}, which voids a gap." * bool(alike)


# Each layout, and how its paper writes a figure that has a deviation over repeats.
LAYOUTS: dict[str, tuple[Callable[[Tables], tuple[list[Panel], str]], Notation]] = {
    "summary": (Tables.summary, Notation()),
    "differences": (Tables.differences, Notation()),
    "groups": (Tables.groups, Notation()),
    "fcro": (Tables.fcro, Notation(deviation="({})")),
    "frp": (Tables.frp, Notation(100, 1, "±{}")),
    "findings": (Tables.findings, Notation()),
    "cohorts": (Tables.cohorts, Notation()),
}


def layouts_of(study: StudyResults) -> list[str]:
    """The layouts that this study has figures for."""
    has = {"differences": len(study.differences), "groups": len(study.groups)}
    has |= {"findings": len(study.by_target), "cohorts": len(study.outside)}
    return [layout for layout in LAYOUTS if has.get(layout, True)]


def to_latex(study: StudyResults, layout: str, wide: bool | None) -> str:
    if layout not in LAYOUTS:
        raise unknown_name("layout", layout, LAYOUTS)
    arrange, notation = LAYOUTS[layout]
    n_repeats = max(map(len, study.predictions.values()))
    notation = notation if n_repeats > 1 else replace(notation, deviation=None)
    panels, caption = arrange(Tables(study, notation))
    notes = " ".join(_notes(study, panels, notation, layout))
    return latex.table(panels, f"{caption} {notes}", f"tab:{layout}", wide=wide)


def _notes(
    study: StudyResults, panels: list[Panel], notation: Notation, layout: str
) -> Iterator[str]:
    """What the marks mean, what the figures are means of, and what is missing."""
    marks = {cell.verdict for p in panels for column in p.columns for cell in column.cells}
    if BETTER in marks:
        yield "Bold: detectably better."
    if WORSE in marks:
        yield "†: detectably worse."
    if marks == {None} and len(study.labels) > 1 and layout not in ("findings", "cohorts"):
        yield ONE_FIT if study.protocol.has_one_fit else "None was detected."
    if len(study.harmed):
        where = " in the internal test data" * bool(study.outside)
        yield f"‡: makes a group worse off{where}, with little or no gain for the worst-off groups."
    protocol = study.protocol
    means = [f"{protocol.n_repeats} repeats"] if protocol.n_repeats > 1 else []
    means += ["the findings"] if len(study.by_target) and layout != "findings" else []
    if layout == "cohorts":
        means[: protocol.n_repeats > 1] = ["the fitted models"]
    spread = "standard deviations over the repeats" if notation.deviation else "95% intervals"
    yield f"Values are {f'means over {listed(means)}, ' if means else 'given '}with {spread}."
    if protocol.population.has_several_classes:
        yield "Rates and AUCs are means over the classes, and a gap is the widest of any class."
    for each in protocol.contenders:
        if not each.n_repeats:
            yield f"{each.label} failed, and has no result."
        elif each.n_repeats < protocol.n_repeats:
            yield f"{each.label} finished only {each.n_repeats} of the repeats."
    yield _one_decision(study)
