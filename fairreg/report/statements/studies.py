"""What a study concludes."""

import math
from collections.abc import Sequence
from typing import Literal

from fairreg.data.thresholds import ThresholdRules
from fairreg.errors import preview
from fairreg.report.statements import Statement
from fairreg.report.tables import with_interval

# The verdicts on a difference, as the tables show them.
HIGHER, LOWER, NO_DIFFERENCE = "higher", "lower", "no detectable difference"
UNDEFINED, ONE_DECISION, MORE_SEEDS = "undefined", "one decision for everyone", "needs more seeds"
# And those on a gain at another hospital.
TRAVELLED, SHRANK, LOST = "travelled", "travelled in part", "did not travel"
WIDER, OUTSIDE_ONLY = "wider outside", "clear only outside"
UNCLEAR, NO_GAIN = "cannot tell", "no gain"

# The rules of a method's threshold, and the held-out rows that they are applied to.
DecisionRule = tuple[ThresholdRules | None, Literal["validation", "own"] | None]
NAMES = {"auc": "AUC", "delta_ed": "gap"}
TRAVEL_WORDS = {
    TRAVELLED: "The gain travelled for",
    SHRANK: "It travelled only in part for",
    LOST: "The gain did not travel for",
    UNCLEAR: "There are too few cases to tell whether it travelled for",
    OUTSIDE_ONLY: "The gap is clearly narrower there, though not clearly inside, for",
    WIDER: "The gap there is wider than the baseline's for",
    MORE_SEEDS: "The gap there may differ, but one seed cannot tell, for",
}


class BaselineGap(Statement, frozen=True):
    """Each figure is NaN where it cannot be measured. `missed` is of 1,000 cases."""

    baseline: str
    gap: float
    noise_floor: float
    missed: float
    several_findings: bool

    def words(self) -> str:
        if math.isnan(self.gap):
            return "No gap can be measured: the test rows have no two groups to compare."
        words = f"The mean per-attribute equalised-odds gap of {self.baseline} is {self.gap:.3f}."
        if not math.isnan(self.noise_floor):
            words += f" Sampling noise alone would give a fair model about {self.noise_floor:.3f}."
        if not math.isnan(self.missed):
            words += f" It misses {self.missed:.0f} of every 1,000 cases."
        if self.several_findings:
            words += " Gaps and AUCs are means over the findings that are not too rare."
        return words


class Differs(Statement, frozen=True):
    """`changes` has each clear difference and its limits. `more_missed` is of 1,000 cases."""

    method: str
    baseline: str
    changes: dict[str, tuple[float, float, float]]
    more_missed: float
    same_gap: bool = False

    def words(self) -> str:
        changes = [
            f"a {HIGHER if change[0] > 0 else LOWER} {NAMES.get(metric, metric)} "
            f"({with_interval(*change)})"
            for metric, change in self.changes.items()
        ]
        if self.same_gap:
            changes.append(f"{NO_DIFFERENCE} in the gap")
        cost = _cost(self.more_missed, self.baseline)
        return f"Against {self.baseline}, {self.method} has {' and '.join(changes)}.{cost}"


class Inconclusive(Statement, frozen=True):
    methods: tuple[str, ...]
    baseline: str
    verdict: str

    def words(self) -> str:
        methods, baseline = _listed(self.methods), self.baseline
        return {
            UNDEFINED: f"The gap of {methods} cannot be compared with {baseline}'s.",
            MORE_SEEDS: f"{methods} may differ from {baseline}, but one seed cannot tell.",
            NO_DIFFERENCE: f"There is {NO_DIFFERENCE} from {baseline} for: {methods}.",
        }[self.verdict]


class LevelsDown(Statement, frozen=True):
    method: str
    narrows_gap: bool
    attribute: str
    group: str
    rate: str
    before: float
    after: float

    def words(self) -> str:
        does = "does not clearly narrow the gap, and makes"
        if self.narrows_gap:
            does = "narrows the gap only by making"
        return (
            f"{self.method} {does} a group worse off: where {self.attribute} is {self.group}, "
            f"{self.rate} falls from {self.before:.3f} to {self.after:.3f}, with little or no gain "
            "for the worst-off groups."
        )


class Best(Statement, frozen=True):
    """`tied` are those of its rivals that cannot be told from it."""

    method: str
    metric: str
    tied: tuple[str, ...]
    n_rivals: int
    some_harm: bool
    baseline: str
    more_missed: float

    def words(self) -> str:
        among = "Of the methods that are not flagged for harm, " if self.some_harm else ""
        best = "highest AUC" if self.metric == "auc" else "smallest gap"
        words = f"{among}{self.method} has the {best}.{_cost(self.more_missed, self.baseline)}"
        if not self.tied:
            return f"{words} Every other method is clearly behind."
        if len(self.tied) == self.n_rivals:
            return f"{words} No other method can be told from it."
        return f"{words} These cannot be told from it: {_listed(self.tied)}."


class Detectable(Statement, frozen=True):
    sizes: dict[str, float]
    cross_validated: bool

    def words(self) -> str:
        sizes = " and ".join(f"{size:.3f} in the {NAMES[m]}" for m, size in self.sizes.items())
        advice = "" if self.cross_validated else " Cross-validation (cv=5) sees smaller ones."
        return f"For a typical method, this study could see a difference of about {sizes}.{advice}"


class AtCohort(Statement, frozen=True):
    """`moves` has the baseline's figures inside and outside.

    `gains` has each other method's verdict, and how many more of 1,000 cases it misses there.
    """

    cohort: str
    baseline: str
    moves: dict[str, tuple[float, float]]
    one_decision: tuple[str, ...]
    gains: dict[str, tuple[str, float]]

    def words(self) -> str:
        if not self.moves:
            return f"At {self.cohort}, {self.baseline} has no result to compare with."
        moves = ", its ".join(
            f"{NAMES.get(metric, metric)} {'' if k else 'goes '}from {inside:.3f} to {outside:.3f}"
            for k, (metric, (inside, outside)) in enumerate(self.moves.items())
        )
        sentences = [f"Outside, at {self.cohort}, {self.baseline}'s {moves}."]
        if constant := _listed(self.one_decision):
            sentences.append(f"These gave {ONE_DECISION} there, which voids a gap: {constant}.")
        for verdict, words in TRAVEL_WORDS.items():
            if own := [_with_cost(m, cost) for m, (v, cost) in self.gains.items() if v == verdict]:
                sentences.append(f"{words}: {'; '.join(own)}.")
        if {verdict for verdict, _ in self.gains.values()} == {NO_GAIN}:
            sentences.append("No method clearly narrows the gap, inside or there.")
        return " ".join(sentences)


class EncodeAlike(Statement, frozen=True):
    auc: float

    def words(self) -> str:
        return (
            "The methods' features encode the attributes alike: a probe reads them with an AUC of "
            f"about {self.auc:.2f}."
        )


class EncodesLeast(Statement, frozen=True):
    """`place_outside` is the method's rank by its gap at other hospitals, among `n_outside`."""

    method: str
    auc: float
    encodes_most: str
    highest_auc: float
    place_outside: int | None
    n_outside: int

    def words(self) -> str:
        words = (
            f"The features of {self.method} encode the attributes least: a probe reads them with "
            f"an AUC of {self.auc:.2f}, against {self.highest_auc:.2f} for {self.encodes_most}."
        )
        if self.place_outside is None:
            return words
        return (
            f"{words} Of {self.n_outside} such methods, it comes in place {self.place_outside} by "
            "its gap outside."
        )


class Thresholds(Statement, frozen=True):
    """How each method decides: by which rules, applied to which rows.

    Without rules it takes the most probable class, and without rows a threshold of its own.
    """

    by_method: dict[str, DecisionRule]

    def words(self) -> str:
        alike: dict[str, list[str]] = {}
        for method, rule in self.by_method.items():
            alike.setdefault(_how_it_decides(rule), []).append(method)
        if len(alike) == 1:
            return f"Each model decides {next(iter(alike))}."
        return " ".join(
            f"{preview(methods)} {'decides' if len(methods) == 1 else 'decide'} {how}."
            for how, methods in alike.items()
        )


def _how_it_decides(rule: DecisionRule) -> str:
    rules, rows = rule
    if rows is None:
        return "at a threshold of its own"
    if rules is None:
        return "for the most probable class"
    number = f" of {rules.written:g}" if isinstance(rules.written, float) else ""
    origin = rules.origin("its own held-out rows" if rows == "own" else "the validation rows")
    return f"at a threshold{number} that was {origin}"


def _listed(methods: Sequence[str]) -> str:
    """A label may hold a comma itself."""
    return ("; " if any("," in method for method in methods) else ", ").join(methods)


def _cost(more_missed: float, baseline: str) -> str:
    if math.isnan(more_missed):
        return ""
    if abs(more_missed) < 0.5:
        return f" It misses as many cases as {baseline}."
    return f" Of 1,000 cases, it misses {_more(more_missed)} than {baseline}."


def _with_cost(method: str, more_missed: float) -> str:
    if math.isnan(more_missed):
        return method
    return f"{method}, which misses {_more(more_missed)} of 1,000 cases"


def _more(count: float) -> str:
    return f"{abs(count):.0f} {'more' if count > 0 else 'fewer'}"
