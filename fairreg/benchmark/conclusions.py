"""Decides which statements hold of a study."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from fairreg.benchmark import local_labels
from fairreg.benchmark.measures import ENCODING, MEAN, POOLED
from fairreg.benchmark.results import StudyResults
from fairreg.benchmark.verdicts import deciding_alike
from fairreg.report.statements import Statement, studies
from fairreg.report.statements.studies import HIGHER, LOWER, MORE_SEEDS, NO_DIFFERENCE, UNDEFINED
from fairreg.report.statements.study_notes import Caveat
from fairreg.stats.paired.changes import STANDARD

ENCODING_TIE = 0.03  # About what the choice of validation rows moves a probe's AUC by.


def statements(study: StudyResults) -> list[Statement]:
    table = study.differences.reset_index()
    is_standard = table["metric"].isin(list(STANDARD))
    return [
        _baseline(study),
        *(_at_cohort(study, name) for name in study.outside),
        *_adapted(study),
        *_harms(study),
        *_best(study),
        *_differences(study, table[is_standard]),
        *_further_differences(study, table[~is_standard]),
        *(Caveat.LACKS_SITES.note(method=method) for method in study.incomplete),
        *_power(study, table[is_standard]),
        *_encoding(study),
        study.thresholds,
    ]


def _baseline(study: StudyResults) -> Statement:
    gaps = study.by_method(MEAN, "delta_ed")
    gap, floor = gaps["value"][study.baseline], gaps["noise_floor"][study.baseline]
    missed = 1000 * (1 - study.by_method(POOLED, "sensitivity")["value"][study.baseline])
    several = bool(len(study.by_target))
    return studies.BaselineGap(study.baseline, gap, floor, missed, several)


def _clear(rows: pd.DataFrame) -> dict[str, tuple[float, float, float]]:
    """By metric, those of one method's differences that have a winner."""
    clear = rows.loc[rows["verdict"].isin([HIGHER, LOWER]), ["metric", "difference", "low", "high"]]
    return {metric: (value, low, high) for metric, value, low, high in clear.to_numpy()}


def _differences(study: StudyResults, table: pd.DataFrame) -> Iterator[Statement]:
    gaps = table[table["metric"] == "delta_ed"].set_index("method")["verdict"]
    alike, harmful = [], study.harmed.index.unique("method")
    for method in sorted(gaps.index, key=lambda method: gaps[method] != LOWER):
        rows = table[table["method"] == method]
        if changes := _clear(rows):
            cost, same_gap = study.more_missed(method), gaps[method] == NO_DIFFERENCE
            yield studies.Differs(method, study.baseline, changes, cost, same_gap)
        elif gaps[method] == UNDEFINED:
            yield studies.Inconclusive((method,), study.baseline, UNDEFINED)
        elif MORE_SEEDS in set(rows["verdict"]):
            yield studies.Inconclusive((method,), study.baseline, MORE_SEEDS)
        elif gaps[method] == NO_DIFFERENCE and method not in harmful:
            alike.append(method)
    if alike:
        yield studies.Inconclusive(tuple(alike), study.baseline, NO_DIFFERENCE)


def _further_differences(study: StudyResults, table: pd.DataFrame) -> Iterator[Statement]:
    for method in table["method"].unique():
        for metric, change in _clear(table[table["method"] == method]).items():
            cost = study.more_missed(method)
            yield studies.Differs(method, study.baseline, {metric: change}, cost)


def _harms(study: StudyResults) -> Iterator[Statement]:
    for method, *change in study.harmed[["before", "after"]].reset_index().itertuples(index=False):
        narrower = study.differences["verdict"][method, "delta_ed"] == LOWER
        yield studies.LevelsDown(method, narrower, *change)


def _best(study: StudyResults) -> Iterator[Statement]:
    if len(study.predictions) < 3:  # Of two, the difference has said it.
        return
    table = study.against_best.reset_index()
    for metric in ("delta_ed", "auc"):
        rivals = table[table["metric"].eq(metric) & table["verdict"].ne(UNDEFINED)]
        if rivals.empty:
            continue
        best, harm = rivals["best"].iloc[0], not study.harmed.empty
        tied = tuple(rivals["method"][~rivals["verdict"].isin([HIGHER, LOWER])])
        has_cost = metric == "delta_ed" and best != study.baseline
        cost = study.more_missed(best) if has_cost else np.nan
        yield studies.Best(best, metric, tied, len(rivals), harm, study.baseline, cost)


def _power(study: StudyResults, table: pd.DataFrame) -> Iterator[Statement]:
    sizes = table.groupby("metric")["detectable"].median().dropna()
    if len(sizes):
        gap_first = {metric: float(sizes[metric]) for metric in reversed(sizes.index)}
        yield studies.Detectable(gap_first, cross_validated=bool(study.run.get("cv")))


def _at_cohort(study: StudyResults, cohort: str) -> Statement:
    baseline, both = study.baseline, study.outside[cohort].in_both_places
    figures = {m: (own["inside"][baseline], own["outside"][baseline]) for m, own in both.items()}
    moves = {metric: move for metric, move in figures.items() if not np.isnan(move).any()}
    sensitivity = both["sensitivity"]["outside"]
    travel = study.travel.reset_index().query("cohort == @cohort")
    gains = {
        method: (verdict, 1000 * (sensitivity[baseline] - sensitivity[method]))
        for method, verdict in zip(travel["method"], travel["verdict"], strict=True)
    }
    alike = tuple(deciding_alike(study.outside[cohort].predictions))
    return studies.AtCohort(cohort, baseline, moves, alike, gains)


def _adapted(study: StudyResults) -> Iterator[Statement]:
    if n_labels := study.local_labels:
        for cohort in study.outside:
            yield local_labels.statement(study.adapted, cohort, study.baseline, n_labels)


def _encoding(study: StudyResults) -> Iterator[Statement]:
    probed = study.by_method(MEAN, ENCODING)["value"].dropna()
    if len(probed) < 2:
        return
    least, most = str(probed.idxmin()), str(probed.idxmax())
    if probed[most] - probed[least] < ENCODING_TIE:
        yield studies.EncodeAlike(probed.mean())
        return
    gaps = study.mean_gap_outside[probed.index].dropna() if study.outside else pd.Series()
    place = int(gaps.rank(method="min")[least]) if least in gaps.index else None
    yield studies.EncodesLeast(least, probed[least], most, probed[most], place, len(gaps))
