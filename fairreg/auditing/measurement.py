"""Measures one model on checked arguments, and lays out its tables."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd

from fairreg.auditing.cautions import differing_prevalence, find_cautions
from fairreg.auditing.findings import describe_contrast
from fairreg.auditing.reports import Audit
from fairreg.auditing.sample import ModelOutputs, Sample
from fairreg.data.groups import Grouping
from fairreg.data.targets import true_classes
from fairreg.errors import FairregWarning, InputError
from fairreg.metrics.metric import Metric
from fairreg.stats.bounds import Estimate
from fairreg.stats.extra_metrics import ExtraMetric, extra_metric_row
from fairreg.stats.family import Family
from fairreg.stats.gaps import OF_DECISIONS, Row, permute_groups
from fairreg.stats.group_table import SIZES, describe_groups, join_classes
from fairreg.stats.quantities import measure, to_compare
from fairreg.stats.summaries import auc_summaries

INTERVAL_COLUMNS = ["value", "low", "high"]
TEST_COLUMNS = ["noise_floor", "p_value", "p_adjusted", "exceeds_noise"]


def run_audit(
    model: ModelOutputs, sample: Sample, metrics: dict[str, Metric], n_boot: int, seed: int | None
) -> Audit:
    """Audit arguments that are already checked, and warn of any cautions."""
    found, _ = measure_model(model, sample, metrics, n_boot, seed)
    for caution in found.cautions:
        warnings.warn(caution, FairregWarning, stacklevel=3)
    return found


def measure_model(
    model: ModelOutputs, sample: Sample, metrics: dict[str, Metric], n_boot: int, seed: int | None
) -> tuple[Audit, Family]:
    """The audit, and its tests, which can be judged again among others."""
    sample.check_draws(n_boot, seed, len(model.questions))
    sample = replace(sample, classes=true_classes(model.questions))
    on_scores = [name for name, metric in metrics.items() if metric.takes == "scores"]
    if on_scores and not model.has_scores:
        raise InputError(
            f"The metric {on_scores[0]!r} takes scores, and only decisions were given. Pass the "
            "model's scores as y_score."
        )
    # Separate streams, so that asking for another metric leaves the bundled ones as they were.
    rng, extra_rng = np.random.default_rng(seed).spawn(2)
    family, groups, summaries = Family(), {}, {}
    overall, pooled_aucs = _measure_grouping(model, sample, None, family, n_boot, rng)
    for grouping in sample.groupings:
        name = grouping.name
        groups[name], aucs = _measure_grouping(model, sample, grouping, family, n_boot, rng)
        summaries[name] = auc_summaries(pooled_aucs, aucs) if model.has_scores else {}
        for key, metric in metrics.items():
            cells = sample.compared(grouping, by_level=metric.gap)
            extra = ExtraMetric(key, metric, model.questions, cells)
            row = extra_metric_row(extra, sample.patients, n_boot, extra_rng)
            if metric.gap:
                family.add_metric(name, key, row)
            else:
                summaries[name][key] = row
                family.leave_out(name, key)
    if model.decides_alike:
        family.undefine_zeros([*OF_DECISIONS, *(name for name in metrics if name not in on_scores)])
    disparities = family.judge()
    found = Audit(
        gaps=tabulate_gaps(family, sample, several_classes=len(model.questions) > 1),
        summary=tabulate(sample, summaries, INTERVAL_COLUMNS).astype(float),
        groups=sample.stack(groups),
        overall=overall,
        model=model,
        sample=sample,
        n_boot=n_boot,
        n_tests=family.n_tests,
        disparities=disparities,
        cautions=find_cautions(model, sample),
        extra_metrics=tuple(metrics),
        prevalences=differing_prevalence(model.questions, sample),
    )
    return found, family


def tabulate(sample: Sample, rows: dict[str, dict[str, Row]], columns: list[str]) -> pd.DataFrame:
    """Turn each grouping's rows into one table, indexed by attribute and metric."""
    return sample.stack(
        {
            name: pd.DataFrame(list(found.values()), pd.Index(list(found), name="metric"), columns)
            for name, found in rows.items()
        }
    )


def tabulate_gaps(family: Family, sample: Sample, *, several_classes: bool) -> pd.DataFrame:
    """The table of a family that has been judged."""
    where = ["class"] * several_classes + ["level"] * (sample.within is not None)
    source_columns = ["higher_group", "lower_group", "quantity", *where, "clearest"]
    table = tabulate(sample, family.rows, INTERVAL_COLUMNS + TEST_COLUMNS + source_columns)
    return table.assign(clearest=table["clearest"].map(describe_contrast, na_action="ignore"))


def _measure_grouping(
    model: ModelOutputs,
    sample: Sample,
    grouping: Grouping | None,
    family: Family,
    n_boot: int,
    rng: np.random.Generator,
) -> tuple[pd.DataFrame, list[Estimate]]:
    """A grouping's table and each class's AUCs; its gaps join `family`. None is all rows as one.

    One loop does all three, so that only one class's row-sized arrays live at a time.
    """
    cells, tables, classes = sample.cells(grouping), [], []
    # The table pools the confounder's levels, and the gaps compare within them.
    compared = cells
    left_out = sample.left_out(grouping) if grouping else np.zeros(1, bool)
    if grouping and (sample.within or left_out.any()):
        compared = sample.compared(grouping)
    aucs: list[Estimate] = []
    for question in model.questions:
        quantities = measure(question, cells)
        table, auc = describe_groups(question, cells, quantities), quantities["auc"].estimate
        if grouping:
            table = sample.withheld[grouping.name].apply(table, ["positives"], SIZES)
            auc = replace(auc, value=np.where(left_out, np.nan, auc.value))
            known = quantities if compared is cells else None
            quantities = to_compare(question, compared, known, risks=model.has_risks)
            crossed = sample.crossed(grouping)
            classes.append(permute_groups(question.label, quantities, crossed, n_boot, rng))
        tables.append(table)
        aucs.append(auc)
    if grouping:
        family.add(classes, compared)
    return join_classes(tables, model.questions), aucs
