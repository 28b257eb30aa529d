"""Signs that an audit's arguments are not what it takes them for."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product

import numpy as np
import pandas as pd

from fairreg.auditing.names import quoted
from fairreg.auditing.sample import ModelOutputs, Sample
from fairreg.data.groups import MISSING, Codes, Flags, Grouping
from fairreg.data.scores import are_probabilities
from fairreg.data.targets import Question
from fairreg.metrics import definitions
from fairreg.stats.bounds import ALPHA
from fairreg.stats.cells import Cells, everyone
from fairreg.stats.contrasts import Contrast
from fairreg.stats.prevalence import clearest_in_prevalence
from fairreg.stats.repeats import ties_exceed_chance

# Fewer ties than this are not worth testing.
FEWEST_TIES = 5
# The counts of this many distinct rows share a divisor by chance about once in a million.
FEWEST_DISTINCT_ROWS = 20
# Ties that all agree in class and group are copies, if chance would make them so this seldom.
CHANCE = 1e-3
# Standard errors below guessing. It is wide because a patient's rows may go together.
BACKWARDS_Z = 4
# Below this AUC less evidence will do, so that a small sample is warned too.
CLEARLY_BACKWARDS = 0.35
# The test of the tiny groups together is outside the audit's family, so it adds little to its 5%.
POOLED_ALPHA = 0.005


def find_cautions(model: ModelOutputs, sample: Sample) -> tuple[str, ...]:
    """One sentence for each sign."""
    repeats = _repeated_rows(model, sample) if model.has_scores else ()
    return (*doubts_about_scores(model), *repeats, *_tiny_groups_fare_worse(model, sample))


def doubts_about_scores(model: ModelOutputs) -> tuple[str, ...]:
    """The signs that need no groups."""
    inverted = _decides_backwards(model) if model.decisions_given or not model.has_scores else ()
    if not model.has_scores:
        return tuple(inverted)
    return (*_threshold_off_scale(model), *_ranks_backwards(model), *inverted)


def one_decision(model: ModelOutputs, subject: str) -> Iterator[str]:
    """Flag a model whose gaps are small only because it decides nothing, or nearly."""
    if not model.decides_alike:
        return
    asked, typed = model.questions[0], model.threshold is not None and model.rule.name == "fixed"
    nearly = "nearly " * any(0 < q.decided.mean() < 1 for q in model.questions)
    cost = ""
    if len(model.questions) == 1:
        missed = np.mean(~asked.decided[asked.truth])
        cost = f": it flags {asked.decided.sum():,} of {len(asked.truth):,} rows"
        if asked.decided.mean() < asked.truth.mean():
            cost += f", and misses {'every case' if missed == 1 else f'{missed:.0%} of the cases'}"
    advice = " Try another threshold, or leave it out to flag as many rows as there are cases."
    yield (
        f"{subject} gives {nearly}everyone the same decision{cost}. Small gaps in its errors say "
        f"nothing about fairness.{advice * typed}"
    )


def values_missing_unevenly(missing: Flags, sample: Sample) -> Iterator[str]:
    """Values are often missing where a model fails, as a distance is for an empty mask."""
    for contrast in (
        differing_prevalence([Question(None, missing)], sample) if missing.any() else ()
    ):
        most, least = contrast.higher, contrast.lower
        yield (
            f"Rows with no value: {missing.sum():,}, left out of everything. By "
            f"{contrast.attribute}, they are {most.value:.0%} of {quoted(most.group)} and "
            f"{least.value:.0%} of {quoted(least.group)}. If a value is missing where the model "
            "failed, the means hide that: give those rows the worst value."
        )


def differing_prevalence(questions: Sequence[Question], sample: Sample) -> tuple[Contrast, ...]:
    """The clearest difference in how often something holds, for each attribute that shows one."""
    attributes = sample.attributes.each()
    alpha = ALPHA / len(attributes)
    found = (clearest_in_prevalence(questions, sample.compared(g), alpha) for g in attributes)
    return tuple(filter(None, found))


def _tiny_groups_fare_worse(model: ModelOutputs, sample: Sample) -> Iterator[str]:
    """The gaps leave tiny groups out, so compare them together with everyone else."""
    attributes, pooled = sample.attributes.each(), everyone(len(sample.patients))
    alpha = POOLED_ALPHA / (len(attributes) * len(model.questions))
    for attribute in attributes:
        tiny = sample.without_tiny(attribute).codes < 0
        for question, of_cases in product(model.questions if tiny.any() else (), (True, False)):
            counted, wrong = question.truth == of_cases, question.decided != question.truth
            if np.count_nonzero(tiny & counted & wrong) < sample.min_group_size:
                continue
            sides = Grouping(attribute.name, ("rest", "tiny"), np.where(counted, tiny, MISSING))
            cells = Cells.cross(sides, pooled, sample.patients).concealing(sample.min_group_size)
            contrast = clearest_in_prevalence([Question(None, wrong)], cells, alpha)
            if contrast and contrast.higher.group == "tiny":
                errors = "cases are missed" if of_cases else "negatives raise a false alarm"
                of_class = f", for {quoted(question.label)}" * (len(model.questions) > 1)
                yield (
                    f"By {attribute.name}, the groups that are too small to compare "
                    f"fare worse when taken together{of_class}: "
                    f"{contrast.higher.value:.0%} of their {errors}, against "
                    f"{contrast.lower.value:.0%} in the rest. The gaps leave them out. Give them "
                    "one label to compare them as a group."
                )


def _decides_backwards(model: ModelOutputs) -> Iterator[str]:
    for question in model.questions:
        truth, decided = question.truth, question.decided
        varies = 0 < truth.mean() < 1 and 0 < decided.mean() < 1
        if varies and np.corrcoef(truth, decided)[0, 1] * np.sqrt(len(truth)) < -BACKWARDS_Z:
            yield (
                f"The decisions for {question.label} run backwards: they flag "
                f"{decided[truth].mean():.0%} of the cases, and {decided[~truth].mean():.0%} of "
                "the others. Check that they are coded as the labels are."
            )


def _threshold_off_scale(model: ModelOutputs) -> Iterator[str]:
    asked, cut = model.questions[0], model.threshold
    scores = asked.scores
    typed = model.rule.name == "fixed" and not model.origin
    if cut is None or not typed or not 0 < cut < 1 or are_probabilities(scores):
        return
    if scores.min() < 0:
        same_cut = f"logits, that probability is a threshold of {np.log(cut / (1 - cut)):.3g}"
    else:
        same_cut = f"percentages, that probability is a threshold of {100 * cut:g}"
    yield (
        f"The threshold {cut:g} suits probabilities, but the scores run from {scores.min():.3g} "
        f"to {scores.max():.3g}, and {asked.decided.mean():.0%} of the rows reach it. If "
        f"they are {same_cut}. Set the threshold on their scale, or leave it out."
    )


def _ranks_backwards(model: ModelOutputs) -> Iterator[str]:
    """The usual cause is the other class's column, which swaps misses and false alarms."""
    for question in model.questions:
        n_cases, n_others = float(question.truth.sum()), float((~question.truth).sum())
        # The Mann-Whitney standard error of the AUC of scores that know nothing.
        error = np.sqrt((n_cases + n_others + 1) / max(12 * n_cases * n_others, 1))
        if n_cases and question.scores[question.truth].mean() < question.scores.mean():
            auc = definitions.auc(question.truth, question.scores)
            if auc < 0.5 - BACKWARDS_Z * error * (0.6 if auc < CLEARLY_BACKWARDS else 1):
                yield (
                    f"The scores rank {question.label} backwards: the AUC is {auc:.2f}, below the "
                    "0.5 of guessing. Check that they are this class's scores, and not another's."
                )


def _repeated_rows(model: ModelOutputs, sample: Sample) -> Iterator[str]:
    """Look for copies, unless the patients are named, which allows for them."""
    n_rows = len(sample.patients)
    # The class nearest to half of the rows says most about whether tied rows agree.
    question = min(model.questions, key=lambda q: abs(q.truth.mean() - 0.5))
    if sample.patients.max() < n_rows - 1 or np.sum(np.bincount(question.ranks) > 1) < FEWEST_TIES:
        return
    groups = _number_distinct_rows(sample.attributes.codes.T + 1)
    outputs = [column for q in model.questions for column in (q.ranks, q.truth)]
    copies = np.bincount(_number_distinct_rows([groups, *outputs]))
    n_repeats = n_rows - len(copies)
    whole_table_repeats = len(copies) >= FEWEST_DISTINCT_ROWS and np.gcd.reduce(copies) > 1
    n_ties = n_rows - (question.ranks.max() + 1)
    n_tied_scores = np.sum(np.bincount(question.ranks) > 1)
    ties_are_copies = (
        n_repeats == n_ties and _neighbours_agree(question, groups) ** n_tied_scores < CHANCE
    )
    if (
        whole_table_repeats
        or ties_are_copies
        or (n_repeats >= FEWEST_TIES and ties_exceed_chance(question, groups))
    ):
        yield (
            f"{n_repeats:,} of {n_rows:,} rows repeat another's score, class and groups, which is "
            "more than chance explains. If they are duplicates, or one patient's, the intervals "
            "are too narrow and a gap can pass for real. Drop the duplicates, or name the patients."
        )


def _neighbours_agree(question: Question, groups: Codes) -> float:
    """How often a tied row has the class and group of a row at the next score, as by chance."""
    _, first, sizes = np.unique(question.ranks, return_index=True, return_counts=True)
    kinds = (2 * groups + question.truth)[first]
    tied = np.flatnonzero(sizes > 1)
    nearby = (tied[:, None] + np.r_[-3:0, 1:4]).clip(0, len(kinds) - 1)
    return float(np.mean(kinds[nearby] == kinds[tied, None]))


def _number_distinct_rows(columns: Iterable[np.ndarray]) -> Codes:
    """Give one code to the rows that agree in all the columns, which hold codes from 0."""
    codes = np.zeros(1, np.int64)
    for column in columns:
        codes = pd.factorize(codes * (int(column.max()) + 1) + column)[0]
    return codes
