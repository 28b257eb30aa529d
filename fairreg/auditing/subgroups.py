"""Finds groups that nobody thought of: it searches half of the patients, and tests the rest."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy  # It loads scipy.stats, which is slow to import, on first use.

from fairreg.auditing.cautions import doubts_about_scores, one_decision
from fairreg.data.containers import as_frame, check_aligned, unwrap
from fairreg.data.groups import Flags, Grouping, check_length
from fairreg.data.predictions import PredictedPart, Predictions
from fairreg.data.targets import read_target
from fairreg.errors import FairregWarning, InputError, unknown_name
from fairreg.report.page import Section
from fairreg.report.reportable import FirstScreen, Reportable
from fairreg.report.statements import Statement, in_words
from fairreg.report.statements.audit_caveats import Kind, Remark
from fairreg.report.statements.audit_facts import decision
from fairreg.report.statements.phrases import QUANTITIES
from fairreg.report.statements.subgroups import SearchVerdict, WorseSubgroup
from fairreg.stats.bounds import ALPHA
from fairreg.stats.cells import Cells
from fairreg.stats.limits import check_seed
from fairreg.stats.quantities import Rate
from fairreg.stats.subgroup_search import Conditions, best_rules, soft_errors, without_repeats

# The shares of the false alarms: for each error rate, and for a half's best three rules.
RATE_SHARES, RANK_SHARES = {"tpr": 0.6, "fpr": 0.4}, (0.7, 0.2, 0.1)
MOST_COLUMNS = 200
MOST_VALUES = 50_000_000  # Rows times columns. The search holds some 50 bytes for each.
COLUMNS = ["rule", "n", "quantity", "value", "rest", "p_adjusted", "exceeds_noise"]
METHOD = (
    "Rules over up to three columns were searched on a random half of the patients and tested on "
    "the other, and then the halves were swapped. The rates are from the half that did not suggest "
    "the rule, so the search does not inflate them. P-values are from Fisher's one-sided exact "
    "test on effective counts, with a weighted Bonferroni adjustment for all the rules tested."
)


@dataclass(frozen=True, repr=False, eq=False)
class Subgroups(Reportable):
    """The subgroups that were tested.

    Attributes
    ----------
    table : DataFrame
        Strongest first: the ``rule``, its ``n`` rows in all, the ``quantity`` (``tpr`` or
        ``fpr``), its ``value`` inside and in the ``rest``, ``p_adjusted`` and ``exceeds_noise``.
        ``value_low`` and ``value_high`` are a 95% interval, and ``n_tested`` the rows behind it.
    """

    title = "Search for subgroups"

    table: pd.DataFrame
    columns: tuple[str, ...]
    skipped: tuple[str, ...]
    members: dict[str, Flags]
    doubts: tuple[Statement, ...]
    decision: str

    @property
    def cautions(self) -> tuple[str, ...]:
        """Signs that the arguments are not what the search takes them for."""
        return tuple(in_words(self.doubts))

    @property
    def results(self) -> pd.DataFrame:
        """The same as `table`."""
        return self.table

    def rows(self, rule: str) -> Flags:
        """Which rows a rule of the table holds."""
        if rule not in self.members:
            raise unknown_name("rule", rule, self.members)
        return self.members[rule]

    def first_screen(self) -> FirstScreen:
        rows = self.table.loc[self.table["exceeds_noise"], list(WorseSubgroup.__match_args__)]
        worse = [WorseSubgroup(*row) for row in rows.itertuples(index=False)]
        verdict = SearchVerdict(len(self.columns), len(self.table), len(worse), bool(self.doubts))
        statements = [verdict, *worse, *Remark.if_any(Kind.NOT_SEARCHED, self.skipped)]
        return FirstScreen(self.title, statements, {"Decision": self.decision}, self.doubts)

    def sections(self) -> Iterator[Section]:
        table = self.table[COLUMNS].replace({"quantity": QUANTITIES})
        headers = ["rule", "rows", "measure", "inside", "in the rest", "adjusted p", "beyond noise"]
        searched = (
            f"Columns searched: {', '.join(self.columns)}. One that follows from the label or the "
            "score finds errors trivially, and should be left out."
        )
        yield Section("Subgroups tested", [table.set_axis(headers, axis=1), METHOD, searched])


def find_subgroups(
    y: Any,
    y_score: Any = None,
    *,
    candidates: Any,
    patients: Any = None,
    threshold: float | str | None = None,
    pos_label: Any = None,
    y_pred: Any = None,
    random_state: int | None = 0,
    threshold_origin: str | None = None,
) -> Subgroups:
    """Look for subgroups in which a model misses more cases, or raises more false alarms.

    Parameters
    ----------
    candidates : DataFrame or dict of columns
        What rules are made of. Numbers and dates are cut at quantiles, and a missing value is a
        value of its own. Leave out columns that follow from the label or the score.
    random_state : int or None
        Fixes the halves. Trying several until one finds something voids the p-values.
    y, y_score, patients, threshold, pos_label, y_pred, threshold_origin
        As in `audit`. More than two classes need `pos_label`.

    Returns
    -------
    Subgroups

    Notes
    -----
    1. Numbers and dates are cut at nine quantiles, and each of a column's 30 commonest categories
       is a condition. A condition must hold for ten patients or more, and fail for as many. Columns
       of ids, names or lists are not searched. In a file, write dates as 2024-03-31.
    2. On a random half of the patients, every condition and every pair is scored by a likelihood
       ratio, and the best 40 get a third. Longer rules pay a penalty. Given scores, near misses
       count in part.
    3. The best three distinct rules for each error rate are tested on the other half, by Fisher's
       exact test on counts that allow for patients. A rule with fewer than five patients there is
       dropped, as its rate would be their diagnoses.
    4. The halves are swapped. A weighted Bonferroni adjustment covers all 12 tests.

    A rule locates a problem roughly: its cuts are quantiles, and it may stand for a column that you
    lack. It takes one finding at a time.
    """
    check_aligned(y=y, y_score=y_score, y_pred=y_pred, candidates=candidates, patients=patients)
    target, labels = read_target(y)
    if target.findings:
        raise InputError("The search takes one finding at a time. Pass that finding's column as y.")
    predictions = Predictions.check(
        y,
        y_score,
        y_pred=y_pred,
        threshold=threshold,
        threshold_origin=threshold_origin,
        pos_label=pos_label,
        sensitive_features=np.zeros(len(labels), bool),  # The search has no groups to start from.
        patients=patients,
    )
    part = predictions.parts[None]
    if len(part.questions) > 1:
        raise InputError(
            "The search needs one positive class. Name it with pos_label=, or --positive."
        )
    check_seed(random_state)
    table, ids = _as_table(candidates, len(labels)), part.sample.patients
    doubts = (*doubts_about_scores(part), *one_decision(part))
    for caution in in_words(doubts):
        warnings.warn(caution, FairregWarning, stacklevel=2)
    conditions = Conditions.of(table, ids)
    first_half = np.random.default_rng(random_state).permutation(ids.max() + 1)[ids] % 2 == 0
    tested = [
        row
        for quantity in RATE_SHARES
        for half in (first_half, ~first_half)
        for row in _search_and_test(part, conditions, quantity, half)
    ]
    ranked = _rank(tested, conditions)
    members = {conditions.describe(rule): conditions.rows(rule) for rule in ranked["rule"]}
    ranked["rule"] = ranked["rule"].map(conditions.describe)
    skipped = tuple(str(name) for name in table.columns if str(name) not in conditions.columns)
    return Subgroups(ranked, conditions.columns, skipped, members, doubts, decision(predictions))


def _as_table(candidates: Any, n_rows: int) -> pd.DataFrame:
    given = unwrap(candidates, "candidates")
    if not isinstance(given, dict | pd.DataFrame | pd.Series | np.ndarray):
        raise InputError(f"candidates must be a table of columns, not a {type(given).__name__}.")
    table = as_frame(given, "candidates") if isinstance(given, dict) else pd.DataFrame(given)
    check_length("candidates", len(table), n_rows)
    if not 0 < table.shape[1] <= MOST_COLUMNS:
        raise InputError(
            f"candidates has {table.shape[1]} columns, and takes 1 to {MOST_COLUMNS}. Choose those "
            "that describe patients or how they were imaged."
        )
    if table.size > MOST_VALUES:
        raise InputError(
            f"candidates has {len(table):,} rows of {table.shape[1]} columns, and the limit is "
            f"{MOST_VALUES:,} values. Search fewer columns at a time."
        )
    return table.infer_objects().rename(
        columns=lambda c: f"column {c}" if isinstance(c, int) else c
    )


def _search_and_test(
    part: PredictedPart, conditions: Conditions, quantity: str, half: Flags
) -> Iterator[dict[str, Any]]:
    """Search this half for one error rate, and test its best rules on the other half."""
    question, patients, of_cases = part.questions[0], part.sample.patients, quantity == "tpr"
    counted = question.truth == of_cases
    rows = np.flatnonzero(counted & half)
    by_threshold = part.has_scores and not part.point.decisions_given
    scores = question.scores[rows] if by_threshold else np.empty(0)
    wrong = soft_errors(question.decided[rows] != of_cases, -scores if of_cases else scores)
    rules = best_rules(conditions, rows, wrong, len(RANK_SHARES))
    for rule, share in zip(rules, RANK_SHARES, strict=False):
        inside, tested = conditions.rows(rule), counted & ~half
        # The rate of a few patients, inside or outside, would be their own diagnoses.
        fewest = min(len(np.unique(patients[tested & side])) for side in (inside, ~inside))
        if fewest >= part.sample.min_group_size:
            row = _test(part, inside, tested)
            row["log_p"] -= np.log(share * RATE_SHARES[quantity] / 2)
            yield {"rule": rule, "quantity": quantity, **row}


def _test(part: PredictedPart, inside: Flags, counted: Flags) -> dict[str, Any]:
    """Compare the `counted` rows inside with the others, allowing for patients."""
    question, sides = part.questions[0], Grouping("rule", ("rest", "inside"), 1 * inside)
    cells = Cells.shown(part.sample, sides)
    rate = Rate(cells, question.decided, counted).estimate
    errors = Rate(cells, question.decided != question.truth, counted).estimate
    # Fisher's test is valid on effective counts that are rounded against the rule.
    sizes = np.floor(np.nan_to_num(errors.size[0]) + 1e-9)
    outside, within = np.nan_to_num(errors.value[0]) * sizes
    wrong = np.ceil(outside - 1e-9), np.floor(within + 1e-9)
    limits = rate.bounds()[0]
    return {
        "n": int(inside.sum()),
        "value": limits.value[1],
        "rest": limits.value[0],
        "value_low": limits.low[1],
        "value_high": limits.high[1],
        "n_tested": int(np.sum(inside & counted)),
        "log_p": scipy.stats.hypergeom.logsf(wrong[1] - 1, sizes.sum(), sum(wrong), sizes[1])
        if sizes.all()
        else 0.0,
    }


def _rank(tested: Sequence[dict[str, Any]], conditions: Conditions) -> pd.DataFrame:
    """Order the rules by adjusted p-value, and keep the best of those that say the same."""
    shown = [*COLUMNS, "value_low", "value_high", "n_tested"]
    if not tested:
        return pd.DataFrame(columns=shown).astype({"exceeds_noise": bool})
    table = pd.DataFrame(tested).sort_values("log_p", kind="stable")
    table["p_adjusted"] = np.exp(table["log_p"].clip(upper=0))
    table["exceeds_noise"] = table["p_adjusted"] <= ALPHA
    table = table.drop_duplicates(["rule", "quantity"])
    kept = {
        quantity: without_repeats(list(rules), conditions.holds, len(rules))
        for quantity, rules in table.groupby("quantity")["rule"]
    }
    new = [rule in kept[quantity] for rule, quantity in table[["rule", "quantity"]].to_numpy()]
    return table.loc[new, shown].reset_index(drop=True)
