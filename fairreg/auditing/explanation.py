"""Why there is a gap: the patients' case mix, the threshold, or the model's discrimination."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from fairreg.auditing import caveats, verdicts
from fairreg.auditing.classifiers import audit_predictions, name_of
from fairreg.auditing.reports import Audit
from fairreg.auditing.results import PartResults, under_targets
from fairreg.auditing.standardised import gap_table, with_limits
from fairreg.data.containers import check_aligned
from fairreg.data.covariates import encode_covariates
from fairreg.data.disclosure import MIN_GROUP_SIZE
from fairreg.data.groups import JOINT, Attributes, Grouping
from fairreg.data.orders import Ordered
from fairreg.data.predictions import Predictions
from fairreg.errors import FairregWarning, InputError, unknown_name
from fairreg.report.page import Section
from fairreg.report.reportable import FirstScreen, Reportable
from fairreg.report.statements import Statement, explanations as says, gathered, listed
from fairreg.stats.decomposition import PARTS, Decomposer, GapParts, Obstacle, describe_levels
from fairreg.stats.trends import QUANTITIES

if TYPE_CHECKING:
    from matplotlib.figure import Figure

N_LEADING, MOST_DRAWN = 2, 8  # The gaps that the first screen spells out, and that a page draws.
LITTLE_OVERLAP = 0.5


class Explained(NamedTuple):
    """A gap of one `finding`, which is None for a single label, with the audit's verdict."""

    finding: Any
    gap: GapParts
    exceeds_noise: bool


@dataclass(frozen=True, repr=False, eq=False)
class Explanation(Reportable):
    """The gaps in sensitivity and specificity, split into their parts.

    Attributes
    ----------
    table : DataFrame
        By attribute and quantity, and first by ``target`` for several findings. ``observed`` is the
        rate of the ``better_group`` minus that of the ``worse_group``, and the sum of ``case_mix``,
        ``threshold`` and ``discrimination``. ``standardised`` is the sum of the last two. Each has
        a 95% interval from ``NAME_low`` to ``NAME_high``. ``unanswered`` says why parts are
        missing, and ``exceeds_noise`` is the audit's verdict.
    by_covariate : DataFrame
        The ``case_mix`` and the ``overlap`` that each covariate would give alone.
    audit : Audit
        The audit whose gaps these are.

    Notes
    -----
    The two groups are those that differ most clearly, and ``worse_group`` and ``better_group`` come
    with their rates. Of several classes, the row is of the ``class`` with the clearest gap. The
    findings explain the gaps beyond noise, and the intersection only where it shows a gap that no
    single attribute does. The page draws the eight that matter most.
    """

    title = "Why there is a gap"

    audit: Audit
    covariates: Sequence[Grouping]
    gaps: Sequence[Explained]

    @cached_property
    def table(self) -> pd.DataFrame:
        table = gap_table(self.audit, [each[:2] for each in self.gaps], PARTS)
        return table.assign(exceeds_noise=[each.exceeds_noise for each in self.gaps])

    @cached_property
    def by_covariate(self) -> pd.DataFrame:
        index = ["attribute", "quantity", "covariate"]
        rows: dict[Any, list[dict[str, Any]]] = {name: [] for name in self.audit.parts}
        for finding, gap, _ in self.gaps:
            for name, alone in gap.covariates.items():
                key = dict(zip(index, (gap.attribute, gap.quantity, name), strict=True))
                figures = with_limits("case_mix", alone.case_mix) | {"overlap": alone.overlap}
                rows[finding].append(key | figures)
        columns = [*index, "case_mix", "case_mix_low", "case_mix_high", "overlap"]
        tables = {n: pd.DataFrame(own, columns=columns).set_index(index) for n, own in rows.items()}
        return under_targets(tables)

    @property
    def results(self) -> pd.DataFrame:
        """The same as `table`."""
        return self.table

    @cached_property
    def beyond_noise(self) -> list[Explained]:
        """Missed cases before false alarms, and then the gaps that cost the most errors."""
        found = [each for each in self.gaps if each.exceeds_noise and each.gap.worse.count]
        return sorted(
            found, key=lambda e: (e.gap.test != "tpr", -e.gap.observed.value * e.gap.worse.count)
        )

    def levels(
        self, attribute: str, quantity: str = "sensitivity", target: Any = None
    ) -> pd.DataFrame:
        """One gap's two groups at each level of each covariate. Numbers are cut at quartiles.

        By covariate, level and group: the ``share`` of the group's cases (for specificity, of its
        negatives) at that level, and the ``rate`` there with its limits. Tiny cells are blank.
        """
        gap, part = self._find(attribute, quantity, target), self.audit.parts[target].predicted
        if not gap.covariates:
            reason = gap.obstacle.value if self.covariates and gap.obstacle else "no covariates"
            raise InputError(f"The gap by {attribute!r} has no levels to show: {reason}.")
        own = _on_rows(self.covariates, part.labels.rows)
        tables = {c.name: describe_levels(part, gap, c) for c in own if c.name in gap.covariates}
        return pd.concat(tables, names=["covariate"])

    def figures(
        self, attribute: str, quantity: str = "sensitivity", target: Any = None
    ) -> dict[str, "Figure"]:
        """One gap's ``parts``, ``roc`` curves and ``case_mix``, as far as they were measured."""
        from fairreg.auditing import explanation_layout as layout

        gap = self._find(attribute, quantity, target)
        levels = self.levels(attribute, quantity, target) if gap.covariates else None
        return layout.gap_figures(gap, levels)

    def first_screen(self) -> FirstScreen:
        top, title = self.audit.first_screen(), self._titled(self.audit.target_name)
        facts = top.facts | {"Covariates": listed(c.name for c in self.covariates) or "None"}
        return FirstScreen(title, self.headline(N_LEADING), facts, top.alerts)

    def details(self) -> list[Statement]:
        return self.further(N_LEADING)

    def headline(self, n_gaps: int) -> list[Statement]:
        """The `account` of the first gaps beyond noise, or why there is none."""
        if told := [s for each in self.beyond_noise[:n_gaps] for s in self.account(each)]:
            return told if self.covariates else [*told, says.NoCovariates()]
        if not any(each.gap.worse.count for each in self.gaps):
            return [verdicts.nothing_to_compare(self.audit.sample)]
        return [says.NothingToExplain(bool(verdicts.alerts(self.audit)))]

    def further(self, n_told: int) -> list[Statement]:
        """What the `headline` leaves out."""
        accounts = [s for each in self.beyond_noise[n_told:] for s in self.account(each)]
        return accounts + self.limits()

    def limits(self) -> list[Statement]:
        """The gaps and the findings that are not explained."""
        quiet: dict[Any, list[str]] = {}
        unanswered = []
        for finding, gap, exceeds_noise in self.gaps:
            if exceeds_noise and gap.worse.count:
                continue
            if gap.obstacle in (Obstacle.ONE_GROUP, Obstacle.TOO_FEW, Obstacle.NO_OVERLAP):
                unanswered.append(says.CannotExplain(gap).about(finding))
            elif self.beyond_noise:
                quiet.setdefault(finding, []).append(says.subject(gap))
        noise = gathered(says.WithinNoise(tuple(own)).about(name) for name, own in quiet.items())
        return [*noise, *unanswered, *(caveats.rarity(self.audit) if self.audit.several else ())]

    def account(self, explained: Explained) -> list[Statement]:
        """One gap's parts, and the next step for each that is clear, from the largest down."""
        finding, gap, _ = explained
        sizes = gap.measured_parts
        clear = sorted((p for p in sizes if sizes[p].low > 0), key=lambda p: -sizes[p].value)
        main = next((p for p in clear[:1] if sizes[p].value > gap.observed.value / 2), None)
        shown = self.audit.parts[finding].sample.shows_counts(gap.attribute, gap.worse.group)
        statements: list[Statement] = [says.GapExplained(gap, main, shown)]
        statements += [says.PartSizes(gap)] * bool(sizes)
        statements += [self._advice(explained, part) for part in clear]
        statements += [says.OppositePart(gap, part) for part in sizes if sizes[part].high < 0]
        if gap.obstacle:
            statements.append(says.CannotExplain(gap))
        elif not clear:
            statements.append(says.CauseUnclear(gap))
        if gap.overlap < LITTLE_OVERLAP and gap.obstacle is not Obstacle.NO_OVERLAP:
            statements.append(says.LittleOverlap(gap))
        return [statement.about(finding) for statement in statements]

    def sections(self) -> Iterator[Section]:
        from fairreg.auditing.layout import NOTES

        yield from self.gap_sections(n_told=N_LEADING)
        yield Section(NOTES, [self.audit.notes])

    def gap_sections(self, n_told: int) -> Iterator[Section]:
        """Each gap beyond noise, of which the first screen has told some, and then all."""
        from fairreg.auditing import explanation_layout as layout

        for place, each in enumerate(self.beyond_noise):
            finding, gap, _ = each
            title = f"Why there is a gap in {says.subject(gap)}"
            drawn = self.figures(gap.attribute, gap.quantity, finding) if place < MOST_DRAWN else {}
            account = self.account(each) if place >= n_told else []
            yield layout.gap_section(f"{finding}: " * self.audit.several + title, account, drawn)
        yield Section("Gaps that are not explained", [self.limits()])
        yield layout.table_section(self.table, self.by_covariate, self.audit)

    def _advice(self, explained: Explained, part: str) -> Statement:
        finding, gap, _ = explained
        if part != "case_mix":
            return (says.ThresholdAdvice if part == "threshold" else says.DiscriminationAdvice)(gap)
        clear = {n: own.case_mix.value for n, own in gap.covariates.items() if own.case_mix.low > 0}
        if not clear:
            return says.CaseMixAdvice(gap)
        name = max(clear, key=clear.__getitem__)
        levels = self.levels(gap.attribute, gap.quantity, finding)
        if name not in levels.index.unique("covariate"):  # All its levels are too small to show.
            return says.CaseMixAdvice(gap, name)
        worse, better = (
            levels.loc[name].xs(side.group, level="group") for side in (gap.worse, gap.better)
        )
        # The errors that the worse group has beyond the usual, for having more of each level.
        usual = np.mean([gap.worse.value, gap.better.value])
        rates = pd.concat([worse["rate"], better["rate"]], axis=1).mean(axis=1)
        costs = (worse["share"] - better["share"]).clip(lower=0) * (usual - rates)
        if not (costs > 0).any():
            return says.CaseMixAdvice(gap, name)
        level = str(costs.idxmax())
        return says.CaseMixAdvice(gap, name, level, (worse["share"][level], better["share"][level]))

    def _find(self, attribute: str, quantity: str, target: Any) -> GapParts:
        gaps = {(e.gap.attribute, e.gap.quantity): e.gap for e in self.gaps if e.finding == target}
        if not gaps:
            raise unknown_name("target", target, [n for n in self.audit.parts if n is not None])
        if quantity not in QUANTITIES.values():
            raise unknown_name("quantity", quantity, QUANTITIES.values())
        if (attribute, quantity) not in gaps:
            raise unknown_name("attribute", attribute, [by for by, own in gaps if own == quantity])
        return gaps[attribute, quantity]


def explain_gap(
    y: Any,
    y_score: Any = None,
    *,
    sensitive_features: Any,
    covariates: Any = None,
    threshold: Any = None,
    pos_label: Any = None,
    patients: Any = None,
    y_pred: Any = None,
    n_boot: int = 1000,
    random_state: int | None = 0,
    model_name: str | None = None,
    target_name: str | None = None,
    threshold_origin: str | None = None,
    min_group_size: int = MIN_GROUP_SIZE,
    ordered: Ordered = None,
) -> Explanation:
    """Split the gaps in sensitivity and specificity into case mix, threshold and discrimination.

    Parameters
    ----------
    covariates : array-like, Series, DataFrame or dict, optional
        What may make a row harder, such as the subtype, the view or the scanner: categories,
        numbers or dates. A missing value is a level of its own. Without any, the case mix is 0.
    y, y_score, sensitive_features, threshold, pos_label, patients, y_pred
        As in `audit`, and so are the other arguments. Without scores, only the case mix is found.

    Returns
    -------
    Explanation

    Notes
    -----
    A covariate with more than 12 distinct numbers or dates is a measurement, so pass the codes of
    many sites as text. In a file, write dates as 2024-01-31. An attribute may be a covariate too;
    it is left out of its own gap, unless it is the only one.

    **Parts that cannot be found are NaN.** All are, if a group has fewer than 20 patients of the
    class, if the groups have under 10% of their mix in common (``overlap``), or if what they share
    weighs as much as under 10 patients. Threshold and discrimination are, if that is so in the
    other class, or if a group would have fewer than 3 errors or 3 right decisions there. With
    ``y_pred`` and scores, the threshold part is all that thresholds on those scores could remove.

    **Case mix** is removed by overlap weights within each class (Li, Morgan and Zaslavsky,
    "Balancing Covariates via Propensity Score Weighting"). They come from a logistic model with a
    term for each category, a linear spline in each measurement's rank, and a term for each
    combination of levels that holds 1% of the rows and at least 40. What is left describes the
    kinds of patient that both groups have.

    **Discrimination** is the distance between the groups' weighted ROC curves, at the other error
    rate that they then have together. Tied scores are straight segments.

    **Intervals** of the parts are Student's, from each patient's influence on the rates, the
    weights and the moved thresholds. A curve's slope is Woodruff's secant, on its steeper side, so
    they are wide where errors of the other kind are few. With more than two groups or classes, they
    hold for all pairs at once (Tukey).

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> y, sex = rng.random(4000) < 0.5, rng.choice(["F", "M"], 4000)
    >>> score = rng.normal(2 * y - 0.8 * (sex == "F"))
    >>> why = explain_gap(y, score, sensitive_features={"sex": sex})
    >>> gap = why.table.loc[("sex", "sensitivity")]
    >>> print(gap["worse_group"], gap["threshold"] > 0.75 * gap["observed"])
    F True
    """
    who = {"sensitive_features": sensitive_features, "patients": patients}
    check_aligned(y=y, y_score=y_score, y_pred=y_pred, covariates=covariates, **who)
    predictions = Predictions.check(
        y,
        y_score,
        y_pred=y_pred,
        threshold=threshold,
        threshold_origin=threshold_origin,
        pos_label=pos_label,
        min_group_size=min_group_size,
        ordered=ordered,
        **who,
    )
    encoded = encode_covariates(covariates, len(predictions.sample))
    names = model_name or name_of(y_score, y_pred), target_name or name_of(y)
    audit = audit_predictions(predictions, *names, n_boot=n_boot, seed=random_state)
    return explain_audit(audit, encoded)


def explain_audit(audit: Audit, covariates: Sequence[Grouping]) -> Explanation:
    """`explain_gap`, of an audit. The gaps that are split pool the levels of any confounder."""
    if audit.sample.within:
        pooled = audit.predictions.map(lambda p: replace(p, sample=replace(p.sample, within=None)))
        pooled = replace(pooled, sample=replace(pooled.sample, within=None))
        with warnings.catch_warnings(action="ignore", category=FairregWarning):  # Given already.
            names = audit.model_name, audit.target_name
            audit = audit_predictions(pooled, *names, n_boot=audit.n_boot, seed=audit.seed)
    gaps = [
        Explained(name, gap, exceeds_noise)
        for name, part in audit.parts.items()
        for gap, exceeds_noise in _explain_part(part, covariates)
    ]
    return Explanation(audit, covariates, gaps)


def _explain_part(
    part: PartResults, covariates: Sequence[Grouping]
) -> Iterator[tuple[GapParts, bool]]:
    own, harmed = _on_rows(covariates, part.predicted.labels.rows), verdicts.harmed_by(part)
    for grouping in part.sample.groupings:
        # The intersection repeats its attributes' gaps, so it counts only where they have none.
        tests = [t for t in QUANTITIES if grouping.name != JOINT or harmed.get(t) == [JOINT]]
        # Age can be a covariate of the gap by sex, but not of its own.
        others = [each for each in own if each.name != grouping.name] or own
        if tests:
            decomposer = Decomposer(part.predicted, grouping, others)
            for test in tests:
                yield decomposer.decompose(test), grouping.name in harmed.get(test, ())


def _on_rows(covariates: Sequence[Grouping], rows: np.ndarray) -> Sequence[Grouping]:
    """The covariates of the rows in which a finding is known."""
    if not covariates or len(rows) == len(covariates[0].codes):
        return covariates
    return Attributes.of(covariates).take(rows).each()
