"""The studies in configs/, as the manual shows them."""

from pathlib import Path

import pandas as pd
from sixty_forty import in_one_cell, side_by_side

import fairreg
from fairreg.benchmark import layout
from fairreg.benchmark.measures import ENCODING, MEAN, POOLED
from fairreg.benchmark.study import Study
from fairreg.report.tables import to_markdown, with_interval

ROOT = Path(__file__).parents[1]
MARKS = {"lower": " ↓", "higher": " ↑"}


def run(name: str, folder: Path) -> Study:
    """Its report and trials stay in out/results, from which it resumes."""
    config = ROOT / f"benchmarks/configs/{name}.toml"
    return fairreg.run_config(config, data=folder, out=ROOT / "out/results" / name)


def every_method(study: Study) -> str:
    shown = study.summary()
    table = pd.DataFrame({
        "AUC": study.by_method(POOLED, "auc")["value"],
        "sensitivity": study.by_method(POOLED, "sensitivity")["value"],
        "worst group's": shown["worst group's sensitivity"],
        "specificity": shown["specificity"],
        "gap": study.by_method(MEAN, "delta_ed")["value"],
        "change in the gap": _changes(study),
    }, shown.index)  # fmt: skip
    floor = study.by_method(MEAN, "delta_ed")["noise_floor"][study.baseline]
    sizes = study.differences["detectable"].groupby("metric").median()
    behind = study.against_best.xs("delta_ed", level="metric")
    tied = [behind["best"].iloc[0], *behind.index[behind["verdict"] != "higher"]]
    harmful = study.harmed.index.unique("method")
    facts = {
        "The gap's noise floor": f"{floor:.3f}",
        "Detectable": f"{sizes['delta_ed']:.3f} in the gap, and {sizes['auc']:.3f} in AUC",
        "Makes a group worse off, with little or no gain for the worst-off": _listed(list(harmful)),
        "Of the rest, the smallest gap": _listed(tied[:1]),
        "Cannot be told from it": _listed(tied[1:]),
    }
    return to_markdown(table) + "\n" + "".join(f"- {k}: {v}.\n" for k, v in facts.items())


def with_figure(study: Study, name: str) -> str:
    study.plot().savefig(ROOT / f"docs/{name}.png", dpi=110)
    return f"{every_method(study)}\n![AUC against the gap]({name}.png)\n"


def each_finding(study: Study) -> str:
    """The means over the findings, and then AUC / gap / sensitivity for each."""
    values = study.by_target.set_index(["attribute", "metric", "target", "method"])["value"]
    keys = (POOLED, "auc"), (MEAN, "delta_ed"), (POOLED, "sensitivity")
    figures = pd.concat([values.xs(key) for key in keys], axis=1)
    table = side_by_side(in_one_cell(figures)).rename_axis("finding")
    parts = study.predictions[study.baseline][0].parts
    table.insert(0, "cases", [int(parts[name].labels.y.sum()) for name in table.index])
    return f"{every_method(study)}\n{to_markdown(table.sort_values('cases', ascending=False))}"


def by_site(study: Study) -> str:
    """The baseline inside and outside, and then each method's AUC / gap / sensitivity outside."""
    both = {site: layout.inside_and_outside(study, site) for site in study.outside}
    baseline = pd.DataFrame({site: own.loc[study.baseline].iloc[:-2] for site, own in both.items()})
    cases = [int(cohort.example.labels[0].y.sum()) for cohort in study.outside.values()]
    methods = pd.DataFrame({"encoding": study.by_method(MEAN, ENCODING)["value"]})
    for site, own in both.items():
        figures = own[["AUC outside", "gap outside", "sensitivity outside"]].map("{:.2f}".format)
        verdicts = own["gain"].replace("no gain", "").map(lambda word: f", {word}" * bool(word))
        methods[site] = figures.agg(" / ".join, axis=1) + verdicts
    first = baseline.T.astype(float).rename_axis("site left out")
    first.insert(0, "cases", cases)
    return f"{to_markdown(first)}\n{to_markdown(methods)}"


def _changes(study: Study) -> "pd.Series[str]":
    gaps = study.differences.xs("delta_ed", level="metric")
    cells = [with_interval(*row) for row in gaps[["difference", "low", "high"]].to_numpy()]
    return pd.Series(cells, gaps.index) + gaps["verdict"].map(lambda word: MARKS.get(word, ""))


def _listed(methods: list[str]) -> str:
    return ", ".join(f"`{method}`" for method in methods) or "none"
