"""What a study found, in plain words."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from fairreg.benchmark import travel
from fairreg.benchmark.evaluation import NO_DIFFERENCE
from fairreg.benchmark.measures import ENCODING, MEAN, POOLED
from fairreg.benchmark.results import StudyResults
from fairreg.benchmark.verdicts import MORE_SEEDS, ONE_DECISION
from fairreg.data.groups import Flags
from fairreg.report.tables import with_interval

ENCODING_TIE = 0.03  # About what the choice of validation rows moves a probe's AUC by.
NAMES = {"auc": "AUC", "delta_ed": "gap"}
IN_BOTH_PLACES = {
    "AUC": (POOLED, "auc"),
    "sensitivity": (POOLED, "sensitivity"),
    "specificity": (POOLED, "specificity"),
    "gap": (MEAN, "delta_ed"),
}
TRAVEL_WORDS = {
    travel.TRAVELLED: "The gain travelled for",
    travel.SHRANK: "It travelled only in part for",
    travel.LOST: "The gain did not travel for",
    travel.UNCLEAR: "There are too few cases to tell whether it travelled for",
    travel.OUTSIDE_ONLY: "The gap is clearly narrower there, though not clearly inside, for",
    travel.WIDER: "The gap there is wider than the baseline's for",
    MORE_SEEDS: "The gap there may differ, but one seed cannot tell, for",
}


def findings(study: StudyResults) -> list[str]:
    harmed = study.harmed.reset_index()
    return [
        _baseline(study),
        *(_cohort(study, name) for name in study.outside),
        *(_harm(study, row) for _, row in harmed.iterrows()),
        *_best(study),
        *_differences(study, set(harmed["method"])),
        *_further_differences(study),
        *(
            f"{method} failed without some of the sites, so its means are of other patients than "
            "the rest's. Read only its differences."
            for method in study.incomplete
        ),
        *_power(study),
        *_encoding(study),
        *filter(None, [study.run.get("decisions")]),
    ]


def describe_cohort(study: StudyResults, cohort: str) -> str:
    scored = next(iter(next(iter(study.outside[cohort].outside.values())).values()))
    binary = scored.target.shape == (1, 2)
    return f"{len(scored.y):,} rows" + (f", with {scored.y.sum():,} cases." if binary else ".")


def mean_gap_outside(study: StudyResults) -> "pd.Series[float]":
    each = [study.by_method(MEAN, "delta_ed", cohort)["value"] for cohort in study.outside]
    return pd.concat(each, axis=1).dropna(axis=1, how="all").mean(axis=1, skipna=False)


def _listed(methods: Iterable[object]) -> str:
    """A label may hold a comma itself."""
    names = list(map(str, methods))
    return ("; " if any("," in name for name in names) else ", ").join(names)


def _baseline(study: StudyResults) -> str:
    gap = study.by_method(MEAN, "delta_ed").loc[study.baseline]
    if np.isnan(gap["value"]):
        return "No gap can be measured: the test rows have no two groups to compare."
    size = gap["value"]
    sentence = f"The mean per-attribute equalised-odds gap of {study.baseline} is {size:.3f}."
    if not np.isnan(floor := gap["noise_floor"]):
        sentence += f" Sampling noise alone would give a fair model about {floor:.3f}."
    if not np.isnan(found := study.by_method(POOLED, "sensitivity")["value"][study.baseline]):
        sentence += f" It misses {1000 * (1 - found):.0f} of every 1,000 cases."
    several = " Gaps and AUCs are means over the findings that are not too rare."
    return sentence + several * bool(len(study.by_target))


def _cost(study: StudyResults, method: str) -> str:
    rows = study.repeats.query("attribute == @POOLED and metric == 'sensitivity'")
    found = rows.pivot(index="repeat", columns="method", values="value")
    if np.isnan(missed := 1000 * (found[study.baseline] - found[method]).mean()):
        return ""
    if abs(missed) < 0.5:
        return f" It misses as many cases as {study.baseline}."
    more = "more" if missed > 0 else "fewer"
    return f" Of 1,000 cases, it misses {abs(missed):.0f} {more} than {study.baseline}."


def _differences(study: StudyResults, harmful: set[str]) -> Iterator[str]:
    alike = []
    by_method = study.differences[_is_standard(study)].groupby("method", sort=False)
    for method, rows in sorted(by_method, key=lambda each: each[1]["verdict"].iloc[1] != "lower"):
        changes = [
            f"a {row['verdict']} {name} ({with_interval(*row[['difference', 'low', 'high']])})"
            for name, (_, row) in zip(NAMES.values(), rows.iterrows(), strict=True)
            if row["verdict"] in ("higher", "lower")
        ]
        if changes and rows["verdict"].iloc[1] == NO_DIFFERENCE:
            changes.append("no detectable difference in the gap")
        if changes:
            cost = _cost(study, str(method))
            yield f"Against {study.baseline}, {method} has {' and '.join(changes)}.{cost}"
        elif rows["verdict"].iloc[1] == "undefined":
            yield f"The gap of {method} cannot be compared with {study.baseline}'s."
        elif set(rows["verdict"]) <= {NO_DIFFERENCE, "undefined"}:
            alike += [method] * (method not in harmful)
        elif MORE_SEEDS in set(rows["verdict"]):
            yield f"{method} may differ from {study.baseline}, but one seed cannot tell."
    if alike:
        yield f"There is {NO_DIFFERENCE} from {study.baseline} for: {_listed(alike)}."


def _is_standard(study: StudyResults) -> Flags:
    """Which rows of `differences` are the AUC's and the gap's, and not a further metric's."""
    return np.asarray(study.differences.index.isin(list(NAMES), level="metric"))


def _further_differences(study: StudyResults) -> Iterator[str]:
    further = study.differences[~_is_standard(study)].reset_index()
    for _, row in further[further["verdict"].isin(["higher", "lower"])].iterrows():
        change = with_interval(*row[["difference", "low", "high"]])
        yield (
            f"Against {study.baseline}, {row['method']} has a {row['verdict']} {row['metric']} "
            f"({change}).{_cost(study, row['method'])}"
        )


def _harm(study: StudyResults, row: "pd.Series[Any]") -> str:
    narrower = study.differences["verdict"][row["method"], "delta_ed"] == "lower"
    what = (
        "narrows the gap only by making"
        if narrower
        else "does not clearly narrow the gap, and makes"
    )
    return (
        "{method} {what} a group worse off: where {attribute} is {group}, {rate} falls from "
        "{before:.3f} to {after:.3f}, with little or no gain for the worst-off groups."
    ).format(what=what, **row)


def _best(study: StudyResults) -> Iterator[str]:
    if len(study.predictions) < 3:  # Of two, the difference has said it.
        return
    for metric, superlative in (("delta_ed", "smallest"), ("auc", "highest")):
        table = study.against_best.reset_index()
        table = table[table["metric"].eq(metric) & table["verdict"].ne("undefined")]
        if not len(table):
            continue
        best, tied = table["best"].iloc[0], table[~table["verdict"].isin(["higher", "lower"])]
        sentence = f"{best} has the {superlative} {NAMES[metric]}."
        if len(study.harmed):
            sentence = f"Of the methods that are not flagged for harm, {sentence}"
        if metric == "delta_ed" and best != study.baseline:
            sentence += _cost(study, best)
        if not len(tied):
            yield f"{sentence} Every other method is clearly behind."
        elif len(tied) == len(table):
            yield f"{sentence} No other method can be told from it."
        else:
            yield f"{sentence} These cannot be told from it: {_listed(tied['method'])}."


def _power(study: StudyResults) -> Iterator[str]:
    table = study.differences[_is_standard(study)].reset_index()
    if "detectable" not in table:
        return
    sizes = table.groupby("metric")["detectable"].median().dropna()
    if len(sizes):
        said = " and ".join(f"{sizes[m]:.3f} in the {NAMES[m]}" for m in reversed(sizes.index))
        advice = "" if study.run.get("cv") else " Cross-validation (cv=5) sees smaller ones."
        yield f"For a typical method, this study could see a difference of about {said}.{advice}"


def _cohort(study: StudyResults, cohort: str) -> str:
    moves: list[str] = []
    for name, (attribute, metric) in IN_BOTH_PLACES.items():
        inside = study.of_same_models(cohort, metric)[study.baseline]
        outside = study.by_method(attribute, metric, cohort)["value"][study.baseline]
        if not np.isnan(inside + outside):
            moves.append(f"{name} {'goes ' * (not moves)}from {inside:.3f} to {outside:.3f}")
    if not moves:
        return f"At {cohort}, {study.baseline} has no result to compare with."
    sentences = [f"Outside, at {cohort}, {study.baseline}'s {', its '.join(moves)}."]
    tested = study.outside[cohort].outside
    if constant := [m for m in tested if any(s.one_decision for s in tested[m].values())]:
        sentences.append(
            f"These gave {ONE_DECISION} there, which voids a gap: {_listed(constant)}."
        )
    own = study.travel.reset_index().query("cohort == @cohort")
    for verdict, words in TRAVEL_WORDS.items():
        if len(methods := own["method"][own["verdict"] == verdict]):
            costs = (f"{method}{_cost_outside(study, cohort, method)}" for method in methods)
            sentences.append(f"{words}: {'; '.join(costs)}.")
    if len(own) and (own["verdict"] == travel.NO_GAIN).all():
        sentences.append("No method clearly narrows the gap, inside or there.")
    return " ".join(sentences)


def _cost_outside(study: StudyResults, cohort: str, method: str) -> str:
    found = study.by_method(POOLED, "sensitivity", cohort)["value"]
    if np.isnan(missed := 1000 * (found[study.baseline] - found[method])):
        return ""
    return f", which misses {abs(missed):.0f} {'more' if missed > 0 else 'fewer'} of 1,000 cases"


def _encoding(study: StudyResults) -> Iterator[str]:
    probed = study.by_method(MEAN, ENCODING)["value"].dropna()
    if len(probed) < 2:
        return
    least, most = str(probed.idxmin()), str(probed.idxmax())
    if probed[most] - probed[least] < ENCODING_TIE:
        yield (
            "The methods' features encode the attributes alike: a probe reads them with an AUC of "
            f"about {probed.mean():.2f}."
        )
        return
    sentence = (
        f"The features of {least} encode the attributes least: a probe reads them with an AUC of "
        f"{probed[least]:.2f}, against {probed[most]:.2f} for {most}."
    )
    gaps = mean_gap_outside(study)[probed.index].dropna() if study.outside else pd.Series()
    if least in gaps.index:
        place = int(gaps.rank(method="min")[least])
        sentence += f" Of {len(gaps)} such methods, it comes in place {place} by its gap outside."
    yield sentence
