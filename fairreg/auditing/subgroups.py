"""Finds groups that nobody thought of: it searches half of the patients, and tests the rest."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import scipy  # It loads scipy.stats, which is slow to import, on first use.

from fairreg.auditing import names
from fairreg.auditing.cautions import doubts_about_scores, one_decision
from fairreg.auditing.description import decision_rule
from fairreg.auditing.reportable import FirstScreen, Reportable
from fairreg.auditing.sample import ModelOutputs, check_seed
from fairreg.data.containers import as_frame, check_aligned, unwrap
from fairreg.data.disclosure import MIN_GROUP_SIZE
from fairreg.data.findings import holds_findings
from fairreg.data.groups import Codes, Flags, Grouping, check_length, encode_patients
from fairreg.data.targets import Question
from fairreg.errors import FairregWarning, InputError, preview, unknown_name
from fairreg.stats.bounds import ALPHA
from fairreg.stats.cells import Cells, everyone
from fairreg.stats.means import Means
from fairreg.stats.quantities import Rate
from fairreg.stats.rules import (
    FEWEST_ROWS,
    Conditions,
    best_rules,
    soft_errors,
    without_repeats,
)

if TYPE_CHECKING:
    from fairreg.report.page import Section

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
    cautions: tuple[str, ...]
    decision: str = "Not named"

    @property
    def results(self) -> pd.DataFrame:
        """The same as `table`."""
        return self.table

    def rows(self, rule: str) -> Flags:
        """Which rows a rule of the table holds."""
        if rule not in self.members:
            raise unknown_name("rule", rule, self.members)
        return self.members[rule]

    def findings(self) -> list[str]:
        """The verdict, each subgroup that exceeds noise, and how the decisions were made."""
        return [*self.cautions, *self.verdict(), f"Decision: {self.decision}."]

    def first_screen(self) -> FirstScreen:
        """What the page opens with."""
        return FirstScreen(self.title, self.verdict(), {"Decision": self.decision}, self.cautions)

    def verdict(self) -> list[str]:
        """The findings that an audit of the same decisions does not have already."""
        found = [_describe(row) for row in self.table[self.table["exceeds_noise"]].itertuples()]
        searched = f"A search of {len(self.columns)} column{'s' * (len(self.columns) != 1)} finds"
        if found:
            verdict = f"{searched} subgroups with more errors than sampling noise explains."
        elif self.cautions:
            verdict = f"{searched} no subgroup, which clears nothing until that is checked."
        elif len(self.table):
            verdict = f"{searched} no subgroup with more errors than sampling noise explains."
        else:
            verdict = f"{searched} no rule to test: too few rows, or errors that do not vary."
        if self.skipped:
            found.append(
                "Not searched, since they identify patients, hold lists, or have no value that "
                f"{FEWEST_ROWS} patients share and {FEWEST_ROWS} lack: {preview(self.skipped)}."
            )
        return [verdict, *found]

    def sections(self) -> list["Section"]:
        """What the page shows below the findings."""
        from fairreg.report.page import Section

        table = self.table[COLUMNS].replace({"quantity": names.QUANTITIES})
        headers = ["rule", "rows", "measure", "inside", "in the rest", "adjusted p", "beyond noise"]
        searched = (
            f"Columns searched: {', '.join(self.columns)}. One that follows from the label or the "
            "score finds errors trivially, and should be left out."
        )
        return [Section("Subgroups tested", [table.set_axis(headers, axis=1), METHOD, searched])]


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
    """
    check_aligned(y=y, y_score=y_score, y_pred=y_pred, candidates=candidates, patients=patients)
    if holds_findings(unwrap(y, "y")):
        raise InputError("The search takes one finding at a time. Pass that finding's column as y.")
    model = ModelOutputs.check(y, y_score, threshold, pos_label, y_pred, threshold_origin)
    if len(model.questions) > 1:
        raise InputError(
            "The search needs one positive class. Name it with pos_label=, or --positive."
        )
    check_seed(random_state)
    n_rows = len(model.questions[0].truth)
    table, ids = _as_table(candidates, n_rows), encode_patients(patients, n_rows)
    cautions = (*doubts_about_scores(model), *one_decision(model, "The model"))
    for caution in cautions:
        warnings.warn(caution, FairregWarning, stacklevel=2)
    conditions = Conditions.of(table, ids)
    first_half = np.random.default_rng(random_state).permutation(ids.max() + 1)[ids] % 2 == 0
    tested = [
        found
        for quantity in RATE_SHARES
        for half in (first_half, ~first_half)
        for found in _search_and_test(model, conditions, quantity, half, ids)
    ]
    ranked = _rank(tested, conditions)
    members = {conditions.describe(rule): conditions.rows(rule) for rule in ranked["rule"]}
    ranked["rule"] = ranked["rule"].map(conditions.describe)
    skipped = tuple(str(name) for name in table.columns if str(name) not in conditions.columns)
    return Subgroups(ranked, conditions.columns, skipped, members, cautions, decision_rule(model))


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
    model: ModelOutputs, conditions: Conditions, quantity: str, half: Flags, patients: Codes
) -> Iterator[dict[str, Any]]:
    """Search this half for one error rate, and test its best rules on the other half."""
    question, of_cases = model.questions[0], quantity == "tpr"
    counted = question.truth == of_cases
    rows = np.flatnonzero(counted & half)
    scores = np.empty(0) if model.decisions_given or not model.has_scores else question.scores[rows]
    wrong = soft_errors(question.decided[rows] != of_cases, -scores if of_cases else scores)
    rules = best_rules(conditions, rows, wrong, len(RANK_SHARES))
    for rule, share in zip(rules, RANK_SHARES, strict=False):
        inside, tested = conditions.rows(rule), counted & ~half
        # The rate of a few patients, inside or outside, would be their own diagnoses.
        if (
            min(len(np.unique(patients[tested & side])) for side in (inside, ~inside))
            < MIN_GROUP_SIZE
        ):
            continue
        found = _test(question, inside, tested, patients)
        log_p = found.pop("log_p") - np.log(share * RATE_SHARES[quantity] / 2)
        yield {"rule": rule, "quantity": quantity, "log_p": log_p, **found}


def _test(question: Question, inside: Flags, counted: Flags, patients: Codes) -> dict[str, Any]:
    """Compare the `counted` rows inside with the others, allowing for patients."""
    sides = Grouping("rule", ("rest", "inside"), 1 * inside)
    cells = Cells.cross(sides, everyone(len(inside)), patients)
    rate = Rate(Means(cells, question.decided, counted)).estimate
    errors = Rate(Means(cells, question.decided != question.truth, counted)).estimate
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


def _describe(row: Any) -> str:
    inside, rest, *limits = 1000 * np.array([row.value, row.rest, row.value_low, row.value_high])
    what = "negative rows raise a false alarm"
    if row.quantity == "tpr":
        inside, rest, limits = 1000 - inside, 1000 - rest, [1000 - limits[1], 1000 - limits[0]]
        what = "cases are missed"
    return (
        f"Where {row.rule} ({row.n:,} rows), {inside:.0f} per 1,000 {what} "
        f"({names.interval(limits[0], limits[1], '.0f')}), against {rest:.0f} in the rest; "
        f"{names.adjusted(row.p_adjusted)}."
    )
