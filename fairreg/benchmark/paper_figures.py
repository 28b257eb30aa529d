"""A study's figures. Each one's label is its caption."""

import pandas as pd
from matplotlib.figure import Figure

from fairreg.benchmark.measures import MEAN, POOLED
from fairreg.benchmark.results import StudyResults
from fairreg.report import figures, tradeoffs
from fairreg.report.statements.study_methods import ONE_FIT

MOST_GROUPS = 20
RATES = {"sensitivity": "Sensitivity", "specificity": "Specificity", "auc": "AUC"}
HEADLINE = {
    (POOLED, "auc"): "AUC",
    (POOLED, "sensitivity"): "Sensitivity",
    (MEAN, "delta_ed"): "Gap",
}


def by_name(study: StudyResults) -> dict[str, Figure]:
    drawn = {"tradeoff": tradeoff(study), "differences": differences(study)}
    drawn |= {f"groups_{name}": by_group(study, name) for name in study.attributes[1:]}
    if len(study.by_target):
        drawn["findings"] = _side_by_side(study, study.by_target, "target", "for each finding")
    if study.outside:
        each = {name: cohort.results for name, cohort in study.each_cohort.items()}
        table = pd.concat(each, names=["cohort"]).reset_index()
        where = "on the internal test data and in each external cohort"
        drawn["cohorts"] = _side_by_side(study, table, "cohort", where)
    return {name: figure for name, figure in drawn.items() if figure}


def tradeoff(study: StudyResults) -> Figure:
    gap, auc, sensitivity = (
        study.by_method(*key)
        for key in ((MEAN, "delta_ed"), (POOLED, "auc"), (POOLED, "sensitivity"))
    )
    floor = float(gap["noise_floor"][study.baseline])
    figure = tradeoffs.against_gap(gap, {"AUC": auc, "Sensitivity": sensitivity}, floor)
    figure.set_label(
        "AUC and sensitivity against the equalised-odds gap, with each method's own 95% intervals. "
        "The noise floor is the gap that sampling alone would give a fair model."
    )
    return figure


def differences(study: StudyResults) -> Figure | None:
    if study.differences.empty:
        return None
    table = pd.DataFrame(index=study.labels.drop(study.baseline))
    changes = {name: study.differences.xs(name, level="metric") for name in ("delta_ed", "auc")}
    for name, own in (changes | {"missed": study.missed}).items():
        table[[name, f"{name}_low", f"{name}_high"]] = own[["difference", "low", "high"]]
    titles = {"delta_ed": "Gap", "auc": "AUC", "missed": "Missed per 1,000 cases"}
    figure = figures.intervals(table, titles, dict.fromkeys(titles, 0), panel_width=1.9)
    for axes in figure.axes:
        axes.locator_params("x", nbins=3)
        axes.margins(x=0.1)
    figure.set_label(
        f"Each method minus {study.baseline}, on the same test data. The 95% intervals hold for "
        "all methods at once. One that crosses the dashed line shows no detectable difference."
        + f" {ONE_FIT}"
        * study.protocol.has_one_fit
    )
    return figure


def by_group(study: StudyResults, attribute: str) -> Figure | None:
    table = study.groups[study.groups["attribute"] == attribute]
    sizes = study.protocol.population.groups[attribute]
    present = list(table["group"].unique())
    largest = sorted(present, key=lambda group: -sizes[group])[:MOST_GROUPS]
    table = table[table["group"].isin(largest)].assign(panel=table["metric"].map(RATES))
    if table.empty:
        return None
    figure = tradeoffs.methods_in_rows(
        table.rename(columns={"group": "row"}), list(RATES.values()), study.labels, attribute
    )
    which = f"the {MOST_GROUPS} largest groups" if len(present) > MOST_GROUPS else "each group"
    means = ", as means over the findings" * bool(len(study.by_target))
    figure.set_label(f"Each method in {which} of {attribute}{means}, with 95% intervals.")
    return figure


def _side_by_side(study: StudyResults, results: pd.DataFrame, key: str, where: str) -> Figure:
    panels = [
        HEADLINE.get(own, "") for own in zip(results["attribute"], results["metric"], strict=True)
    ]
    table = results.assign(panel=panels, row=results[key])
    figure = tradeoffs.methods_in_rows(table, list(HEADLINE.values()), study.labels)
    figure.set_label(f"AUC, sensitivity and equalised-odds gap {where}, with 95% intervals.")
    return figure
