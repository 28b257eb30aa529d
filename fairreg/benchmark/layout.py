"""Arranges a study as tables and report sections."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from fairreg.benchmark import paper_figures
from fairreg.benchmark.measures import ENCODING, MEAN, METRICS, POOLED
from fairreg.benchmark.results import StudyResults
from fairreg.data.groups import JOINT
from fairreg.report import tradeoffs
from fairreg.report.page import Block, Section
from fairreg.report.reportable import METHODS
from fairreg.report.statements.phrases import rounded
from fairreg.report.statements.studies import NAMES
from fairreg.report.tables import with_interval
from fairreg.stats.paired.estimates import WORST_SENSITIVITY

RATES = {
    "specificity": "specificity",
    "balanced accuracy": "balanced_accuracy",
    "share flagged": "decision_rate",
}


def _mean_and_deviation(mean: float, deviation: float) -> str:
    spread = "" if np.isnan(deviation) else f" ± {deviation:.3f}"
    return "" if np.isnan(mean) else f"{mean:z.3f}{spread}"


def _table(study: StudyResults, columns: dict[str, tuple[str, str]]) -> pd.DataFrame:
    """One row for each method, and a column for each named (attribute, metric)."""
    rows = {title: study.by_method(*key) for title, key in columns.items()}
    texts = {t: list(map(_mean_and_deviation, r["value"], r["std"])) for t, r in rows.items()}
    return pd.DataFrame(texts, study.labels)


def summary(study: StudyResults) -> pd.DataFrame:
    columns = {"AUC": (POOLED, "auc"), "within-group AUC": (JOINT, "mean_group_auc")}
    table = _table(study, columns | {"sensitivity": (POOLED, "sensitivity")})
    lowest = [study.by_method(name, WORST_SENSITIVITY)["value"] for name in study.attributes[1:]]
    table["worst group's sensitivity"] = pd.concat(lowest, axis=1).min(axis=1).round(3)
    for title, metric in RATES.items():
        if (values := study.by_method(POOLED, metric)["value"]).notna().any():
            table[title] = values.round(3)
    table = table.join(_table(study, {"gap": (MEAN, "delta_ed"), "joint gap": (JOINT, "delta_ed")}))
    table["joint noise floor"] = study.by_method(JOINT, "delta_ed")["noise_floor"].round(3)
    verdicts = [study.differences["verdict"].get((m, "delta_ed"), "") for m in study.labels]
    table[f"gap against {study.baseline}"] = verdicts
    return table


def overview(study: StudyResults) -> Section:
    rows = "the pooled test rows of all folds" if study.run.get("cv") else "test rows"
    if "site" in study.trials:
        rows += " at the training sites"
    caption = (
        f"Means and standard deviations over the repeats, on {rows}. The gap is the "
        "larger of the ranges in sensitivity and in false alarms (delta_ed), averaged over the "
        "attributes; the joint gap is that of their intersection. A noise floor is the gap of a "
        "fair model on groups of these sizes. The worst group is that of any one attribute. The "
        "bars are each method's own 95% intervals."
    )
    return Section(
        "Accuracy against fairness", [caption, summary(study), paper_figures.tradeoff(study)]
    )


def sections(study: StudyResults) -> list[Section]:
    differences: list[Block] = [
        "Paired on the same rows. The 95% intervals hold for all of these differences at once, and "
        "count both the choice of test patients and the variation between fits. The study would "
        "find a difference of the detectable size four times in five. Further metrics count as "
        "means over the attributes, and their intervals hold for all of them at once.",
        study.differences,
        *_captioned(paper_figures.differences(study)),
    ]
    groups = (paper_figures.by_group(study, name) for name in study.attributes[1:])
    cost = study.trials.groupby("method", sort=False).agg(
        trials=("seconds", "size"),
        failed=("error", "count"),
        seconds=("seconds", "sum"),
        process_peak_mib=("peak_mib", "max"),
    )
    chosen = study.trials[study.trials["chosen"] & study.trials["params"].ne("")]
    run = pd.DataFrame({"setting": list(study.run), "value": list(map(str, study.run.values()))})
    by_title: dict[str, list[Block]] = {
        **{f"Outside: {name}": _cohort(study, name) for name in study.outside},
        "What the features encode": _encoding(study),
        "Each finding": _each_finding(study) if len(study.by_target) else [],
        "Notes": list(study.notes),
        f"Differences from {study.baseline}": differences if len(study.differences) else [],
        "Each group": [block for figure in groups for block in _captioned(figure)],
        "Who gains, and who pays": _by_group(study),
        "Gaps, jointly and by attribute (FCRO's layout)": [_fcro_table(study)],
        **{f"{name} (FRP's layout)": [_frp_table(study, name)] for name in study.attributes},
        "Further metrics": _further_metrics(study),
        "Calibration of the intersectional groups": _calibration(study),
        "Settings that tuning chose": [chosen[["method", "seed", "params"]]] if len(chosen) else [],
        METHODS: [str(study.protocol)],
        "The run": [cost, run],
    }
    return [overview(study), *map(Section, by_title, by_title.values())]


def _captioned(figure: Figure | None) -> list[Block]:
    return [str(figure.get_label()), figure] if figure else []


def inside_and_outside(study: StudyResults, cohort: str) -> pd.DataFrame:
    """Each method's figures on one cohort, beside those of the same models inside."""
    table = pd.DataFrame(index=study.labels)
    for metric, both in study.outside[cohort].in_both_places.items():
        table = table.join(both.add_prefix(f"{NAMES.get(metric, metric)} "))
    travel = study.travel.reindex([(cohort, method) for method in table.index])
    table[f"gap outside, against {study.baseline}"] = [
        with_interval(*row) for row in travel[["outside", "low", "high"]].to_numpy(float)
    ]
    return table.assign(gain=travel["verdict"].fillna("").to_numpy())


def _cohort(study: StudyResults, cohort: str) -> list[Block]:
    floor = study.outside[cohort].by_method(MEAN, "delta_ed")["noise_floor"][study.baseline]
    tested = study.outside[cohort].example
    cases = f", with {tested.labels[0].y.sum():,} cases" if tested.target.shape == (1, 2) else ""
    caption = (
        f"{len(tested.sample):,} rows{cases}. Settings and thresholds come from the training "
        "data alone. Inside are the same models on their own test rows, without the groups, "
        "classes and findings that this cohort lacks. The intervals hold for all methods at once."
    )
    if not np.isnan(floor):
        caption += f" Sampling noise alone would give a fair model a gap of {floor:.3f} here."
    return [caption, inside_and_outside(study, cohort), *_adapted(study, cohort)]


def _adapted(study: StudyResults, cohort: str) -> list[Block]:
    if cohort not in study.adapted.index.unique("cohort"):
        return []
    names = {c: " ".join(NAMES.get(w, w) for w in c.rsplit("_", 1)) for c in study.adapted.columns}
    caption = (
        f"Before and after adapting each model to {study.local_labels:,} random rows of this "
        "cohort, on its other patients. A method without a row has no scores to adapt."
    )
    return [caption, pd.DataFrame(study.adapted.xs(cohort)).rename(columns=names)]


def _encoding(study: StudyResults) -> list[Block]:
    columns = {name: (name, ENCODING) for name in [*study.attributes[1:], MEAN]}
    table = _table(study, columns)
    if (table == "").all(axis=None):
        return []
    if study.outside:
        table["mean gap outside"] = study.mean_gap_outside
    caption = (
        "The AUC with which logistic regression reads each attribute from a model's features, on "
        "the validation rows; 0.5 is chance. Methods without features of their own are left out."
    )
    return [caption, table[table[MEAN] != ""]]


def _by_group(study: StudyResults) -> list[Block]:
    if not len(changes := study.group_changes):
        return []
    blocks: list[Block] = [
        f"Each group's rate under {study.baseline}, and its change under the other methods. A star "
        "marks a change that is clear even when all of these are allowed for."
    ]
    for rate, own in changes.reset_index().groupby("rate", sort=False):
        stars = np.where((own["low"] > 0) | (own["high"] < 0), " *", "")
        own = own.assign(
            text=own["difference"].apply(rounded, form="+.3f") + stars,
            group=own["attribute"] + ": " + own["group"],
        )
        table = own.pivot(index="method", columns="group", values="text")
        table.loc[study.baseline] = own.groupby("group")["before"].first().map("{:.3f}".format)
        methods = list(dict.fromkeys([study.baseline, *own["method"]]))
        table = table.reindex(index=methods, columns=own["group"].unique())
        blocks.append(table.rename_axis(index=str(rate), columns=None))
    return blocks


def _each_finding(study: StudyResults) -> list[Block]:
    blocks: list[Block] = []
    repeats = study.predictions[study.baseline].values()
    cases = pd.DataFrame({part.name: part.y.sum() for part in each.labels} for each in repeats)
    findings = study.by_target["target"].unique()
    for caption, attribute, metric in (
        ("AUC. The cases are those among one repeat's test rows, on average.", POOLED, "auc"),
        ("The gap, beside that of a fair model.", MEAN, "delta_ed"),
        ("Sensitivity: the share of the cases that are found.", POOLED, "sensitivity"),
    ):
        rows = study.by_target.query(f"attribute == {attribute!r} and metric == {metric!r}")
        values = rows.pivot(index="target", columns="method", values=["value", "noise_floor"])
        table = pd.DataFrame(values["value"]).reindex(index=findings, columns=study.labels)
        table.insert(0, "cases", cases.mean().round().astype(int), allow_duplicates=True)
        if metric == "delta_ed":
            floor = values["noise_floor", study.baseline]
            table.insert(1, "noise floor", floor, allow_duplicates=True)
        blocks += [caption, table.rename_axis(index="finding", columns=None)]
    return blocks


def _further_metrics(study: StudyResults) -> list[Block]:
    by_attribute = study.results[study.results["attribute"] != POOLED]
    more = [m for m in by_attribute["metric"].unique() if m not in (*METRICS, ENCODING)]
    columns = {f"{a}: {m}": (a, m) for m in more for a in study.attributes}
    table = _table(study, columns)
    for title, key in columns.items():
        if (floors := study.by_method(*key)["noise_floor"]).notna().any():
            table[title] += ["" if np.isnan(f) else f" (floor {f:.3f})" for f in floors]
    return [table] if columns else []


def _fcro_table(study: StudyResults) -> pd.DataFrame:
    gaps = {"ΔAUC": "delta_auc", "ΔED": "delta_ed"}
    columns = {f"{a} {title}": (a, m) for a in study.attributes for title, m in gaps.items()}
    return _table(study, {"AUC": (POOLED, "auc"), **columns})


def _frp_table(study: StudyResults, attribute: str) -> pd.DataFrame:
    columns = {"DPD": (attribute, "dpd"), "DEOdds": (attribute, "deodds"), "AUC": (POOLED, "auc")}
    scaled = {"ES-AUC": (attribute, "es_auc"), "worst group's AUC": (attribute, "worst_group_auc")}
    table = _table(study, columns | scaled)
    aucs = study.groups[study.groups["attribute"] == attribute]
    for group, rows in aucs[aucs["metric"] == "auc"].groupby("group", sort=False):
        auc = study.by_method(attribute, "auc", rows)
        table[f"AUC: {group}"] = list(map(_mean_and_deviation, auc["value"], auc["std"]))
    return table


def _calibration(study: StudyResults) -> list[Block]:
    curves = {}
    for method, repeats in study.predictions.items():
        parts = [p for each in repeats.values() for p in each.judged.values() if p.has_scores]
        if parts and len(parts[0].questions) == 1:
            joints = [part.sample.compared(part.sample.groupings[-1]) for part in parts]
            groups = np.concatenate([np.array([*j.labels, ""])[j.codes] for j in joints])
            truth = np.concatenate([part.questions[0].truth for part in parts])
            scores = np.concatenate([part.questions[0].scores for part in parts])
            curves[method] = [(truth[groups == g], scores[groups == g]) for g in set(groups) - {""}]
    caption = (
        "The share of positives against the predicted probability, in five bins of equal size: the "
        "mean over the groups, and one standard deviation. A wider band means that a score means "
        "different things in different groups."
    )
    return [caption, tradeoffs.calibration_bands(curves)] if curves else []
