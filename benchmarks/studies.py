"""The studies in configs/, as the manual shows them. Each one's own report has much more."""

from pathlib import Path

import pandas as pd
from sixty_forty import RESULTS, in_one_cell

import fairreg
from fairreg.benchmark.measures import MEAN, POOLED
from fairreg.benchmark.study import Study
from fairreg.report.tables import with_interval

MARKS = {"lower": " ↓", "higher": " ↑"}
TABLES = {"Adult": "adult", "SUPPORT2": "support2"}
SHOWN_ON_TABLES = [
    "erm", "repair", "frp", "frp, paper", "fcro", "group-dro", "jtt", "boosting", "fairlearn-eg",
    "fairlearn-threshold",
]  # fmt: skip


def run(name: str, folder: Path) -> Study:
    """Its report and trials stay in out/results, from which it resumes."""
    config = Path(__file__).parent / f"configs/{name}.toml"
    return fairreg.run_config(config, data=folder, out=RESULTS / name)


def changes(study: Study) -> pd.DataFrame:
    """Each method minus the baseline. The change in the gap is a share of the baseline's gap."""
    values = _figures(study)
    differences = (values - values.loc[study.baseline]).drop(study.baseline)
    table = differences[["AUC", "sensitivity", "specificity"]].map("{:+z.3f}".format)
    gaps = study.differences.xs("delta_ed", level="metric")[["difference", "low", "high"]]
    shares = (gaps / values["gap"][study.baseline]).clip(lower=-1)  # No gap is below 0.
    cells = ["{:+z.0%} [{:+z.0%}, {:+z.0%}]".format(*row) for row in shares.to_numpy()]
    table["gap"] = pd.Series(cells, gaps.index) + _arrows(study)
    return table.replace("+nan", "").rename(lambda method: method + _harm(study, method))


def in_full(study: Study) -> pd.DataFrame:
    gaps = study.differences.xs("delta_ed", level="metric")
    cells = [with_interval(*row) for row in gaps[["difference", "low", "high"]].to_numpy()]
    table = _figures(study)
    table["change in the gap"] = pd.Series(cells, gaps.index) + _arrows(study)
    return table


def on_tables(folder: Path) -> pd.DataFrame:
    columns = {}
    for title, name in TABLES.items():
        study = run(name, folder)
        cells = in_one_cell(_figures(study)[["gap", "sensitivity", "specificity"]])
        marks = _arrows(study).reindex(cells.index, fill_value="")
        columns[title] = cells + marks + [_harm(study, method) for method in cells.index]
    return pd.DataFrame(columns).loc[SHOWN_ON_TABLES]


def _figures(study: Study) -> pd.DataFrame:
    return pd.DataFrame({
        "AUC": study.by_method(POOLED, "auc")["value"],
        "sensitivity": study.by_method(POOLED, "sensitivity")["value"],
        "specificity": study.by_method(POOLED, "specificity")["value"],
        "gap": study.by_method(MEAN, "delta_ed")["value"],
    }, pd.Index(study.labels, name="method"))  # fmt: skip


def _arrows(study: Study) -> "pd.Series[str]":
    verdicts = study.differences.xs("delta_ed", level="metric")["verdict"]
    return verdicts.map(lambda verdict: MARKS.get(verdict, ""))


def _harm(study: Study, method: str) -> str:
    return " †" if method in study.harmed.index.unique("method") else ""
