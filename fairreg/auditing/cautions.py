"""Signs that an audit's arguments are not what it takes them for."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
from scipy.special import kolmogorov

from fairreg.data.groups import MISSING, Codes, Flags, Grouping, number_distinct_rows
from fairreg.data.predictions import PredictedPart
from fairreg.data.sample import Sample
from fairreg.data.scores import are_probabilities
from fairreg.data.targets import Question
from fairreg.metrics import definitions
from fairreg.report.statements import Statement, audit_cautions as says
from fairreg.stats.bounds import ALPHA
from fairreg.stats.cells import Cells, everyone
from fairreg.stats.contrasts import Contrast, clearest_in_prevalence
from fairreg.stats.repeats import ties_exceed_chance

# Fewer ties than this are not worth testing.
FEWEST_TIES = 5
# The counts of this many distinct rows share a divisor by chance about once in a million.
FEWEST_DISTINCT_ROWS = 20
# Ties that all agree in class and group are copies, if chance would make them so this seldom.
CHANCE = 1e-3
# Ties gather among certain scores, if an even spread over the ranks would look so this seldom.
GATHERED_ALPHA = 0.01
# Standard errors below guessing. It is wide because a patient's rows may go together.
BACKWARDS_Z = 4
# Below this AUC less evidence will do, so that a small sample is warned too.
CLEARLY_BACKWARDS = 0.35
# The test of the tiny groups together is outside the audit's family, so it adds little to its 5%.
POOLED_ALPHA = 0.005


def find_cautions(part: PredictedPart) -> tuple[Statement, ...]:
    """One statement for each sign."""
    repeats = repeated_rows(part.questions, part.sample) if part.has_scores else ()
    return (*doubts_about_scores(part), *repeats, *_tiny_groups_fare_worse(part))


def doubts_about_scores(part: PredictedPart) -> Iterator[Statement]:
    """The signs that need no groups."""
    if part.has_scores:
        yield from _threshold_off_scale(part)
        yield from _ranks_backwards(part)
    if part.point.decisions_given or not part.has_scores:
        yield from _decides_backwards(part)


def one_decision(part: PredictedPart, model: says.Which = None) -> Iterator[Statement]:
    """Flag a model whose gaps are small only because it decides nothing, or nearly."""
    if not part.decides_alike:
        return
    nearly = any(0 < q.decided.mean() < 1 for q in part.questions)
    fixed = part.point.threshold is not None and part.point.rule.name == "fixed"
    if len(part.questions) > 1:
        yield says.OneDecision(model, nearly, fixed)
        return
    truth, decided = part.questions[0].truth, part.questions[0].decided
    missed = float(np.mean(~decided[truth])) if decided.sum() < truth.sum() else None
    yield says.OneDecision(model, nearly, fixed, len(truth), int(decided.sum()), missed)


def values_missing_unevenly(missing: Flags, sample: Sample) -> tuple[Statement, ...]:
    """Values are often missing where a model fails, as a distance is for an empty mask."""
    contrasts = differing_prevalence([Question(None, missing)], sample) if missing.any() else ()
    return tuple(says.ValuesMissing(int(missing.sum()), contrast) for contrast in contrasts)


def differing_prevalence(questions: Sequence[Question], sample: Sample) -> tuple[Contrast, ...]:
    """The clearest difference in how often something holds, for each attribute that shows one."""
    attributes = sample.attributes.each()
    alpha = ALPHA / len(attributes)
    cells = (Cells.compared(sample, attribute) for attribute in attributes)
    return tuple(filter(None, (clearest_in_prevalence(questions, each, alpha) for each in cells)))


def _tiny_groups_fare_worse(part: PredictedPart) -> Iterator[Statement]:
    """The gaps leave tiny groups out, so compare them together with everyone else."""
    sample = part.sample
    attributes, pooled = sample.attributes.each(), everyone(len(sample))
    alpha = POOLED_ALPHA / (len(attributes) * len(part.questions))
    for attribute in attributes:
        tiny = sample.compared(attribute).codes < 0
        for question, of_cases in product(part.questions if tiny.any() else (), (True, False)):
            counted, wrong = question.truth == of_cases, question.decided != question.truth
            if np.count_nonzero(tiny & counted & wrong) < sample.min_group_size:
                continue
            sides = Grouping(attribute.name, ("rest", "tiny"), np.where(counted, tiny, MISSING))
            cells = Cells.cross(sides, pooled, sample.patients).concealing(sample.min_group_size)
            contrast = clearest_in_prevalence([Question(None, wrong)], cells, alpha)
            if contrast and contrast.higher.group == "tiny":
                label = question.label if len(part.questions) > 1 else None
                rates = contrast.higher.value, contrast.lower.value
                yield says.TinyGroupsFareWorse(attribute.name, label, of_cases, *rates)


def _decides_backwards(part: PredictedPart) -> Iterator[Statement]:
    for question in part.questions:
        truth, decided = question.truth, question.decided
        varies = 0 < truth.mean() < 1 and 0 < decided.mean() < 1
        if varies and np.corrcoef(truth, decided)[0, 1] * np.sqrt(len(truth)) < -BACKWARDS_Z:
            rates = decided[truth].mean(), decided[~truth].mean()
            yield says.DecidesBackwards(question.label, *rates)


def _threshold_off_scale(part: PredictedPart) -> Iterator[Statement]:
    scores, decided, cut = part.questions[0].scores, part.questions[0].decided, part.point.threshold
    typed = part.point.rule.name == "fixed" and not part.point.origin
    if typed and cut is not None and 0 < cut < 1 and not are_probabilities(scores):
        yield says.ThresholdOffScale(cut, scores.min(), scores.max(), decided.mean())


def _ranks_backwards(part: PredictedPart) -> Iterator[Statement]:
    """The usual cause is the other class's column, which swaps misses and false alarms."""
    for question in part.questions:
        n_cases, n_others = float(question.truth.sum()), float((~question.truth).sum())
        # The Mann-Whitney standard error of the AUC of scores that know nothing.
        error = np.sqrt((n_cases + n_others + 1) / max(12 * n_cases * n_others, 1))
        if n_cases and question.scores[question.truth].mean() < question.scores.mean():
            auc = definitions.auc(question.truth, question.scores)
            if auc < 0.5 - BACKWARDS_Z * error * (0.6 if auc < CLEARLY_BACKWARDS else 1):
                yield says.RanksBackwards(question.label, auc)


def repeated_rows(questions: Sequence[Question], sample: Sample) -> Iterator[says.RepeatedRows]:
    """Look for copies, unless the patients are named, which allows for them."""
    n_rows = len(sample)
    # The class nearest to half of the rows says most about whether tied rows agree.
    question = min(questions, key=lambda q: abs(q.truth.mean() - 0.5))
    n_tied_scores = np.sum(np.bincount(question.ranks) > 1)
    if sample.n_patients < n_rows or n_tied_scores < FEWEST_TIES:
        return
    groups = number_distinct_rows(sample.attributes.codes.T + 1)
    outputs = [column for q in questions for column in (q.ranks, q.truth)]
    copies = np.bincount(number_distinct_rows([groups, *outputs]))
    n_repeats = n_rows - len(copies)
    whole_table_repeats = len(copies) >= FEWEST_DISTINCT_ROWS and np.gcd.reduce(copies) > 1
    n_ties = n_rows - (question.ranks.max() + 1)
    ties_are_copies = (
        n_repeats == n_ties and _neighbours_agree(question, groups) ** n_tied_scores < CHANCE
    )
    if (
        whole_table_repeats
        or ties_are_copies
        or (n_repeats >= FEWEST_TIES and ties_exceed_chance(question, groups))
    ):
        yield says.RepeatedRows(n_repeats, n_rows)


def _neighbours_agree(question: Question, groups: Codes) -> float:
    """How often a tied row has the class and group of a row at the next score, as by chance."""
    _, first, sizes = np.unique(question.ranks, return_index=True, return_counts=True)
    tied = np.flatnonzero(sizes > 1)
    # Once a repair has shifted rounded scores by group, chance ties agree in group too. They gather
    # where the scores are dense, so the groups count only for ties that are spread as copies are.
    distance = np.abs((tied + 0.5) / len(sizes) - (np.arange(len(tied)) + 0.5) / len(tied)).max()
    gathered = kolmogorov(np.sqrt(len(tied)) * (distance + 0.5 / len(tied))) < GATHERED_ALPHA
    kinds = (question.truth if gathered else 2 * groups + question.truth)[first]
    nearby = (tied[:, None] + np.r_[-3:0, 1:4]).clip(0, len(kinds) - 1)
    return float(np.mean(kinds[nearby] == kinds[tied, None]))
