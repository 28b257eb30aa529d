"""How a study was made: the facts, and the paragraph that a paper can quote."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fairreg.data.disclosure import MIN_GROUP_SIZE
from fairreg.data.targets import FEWEST_CASES
from fairreg.data.thresholds import ThresholdRule
from fairreg.report.statements import Statement, listed
from fairreg.report.statements.phrases import quoted, share
from fairreg.report.statements.studies import DecisionRule
from fairreg.stats.paired.bootstrap import DRAWS

MOST_LISTED = 8  # Of groups, classes or seeds. More are counted.
ONE_FIT = "With one fit of each method, no difference was taken as detected."
# How an author writes the settings that all networks have. Any other is written as an equation.
SETTINGS = {
    "epochs": "an epoch count of {}",
    "batch_size": "a batch size of {}",
    "lr": "a learning rate of {}",
    "weight_decay": "a weight decay of {}",
    "optimizer": "the {} optimiser",
    "schedule": "a {} schedule",
    "precision": "{} precision",
}
Settings = dict[str, str]


class Population(Statement, frozen=True):
    """`cases` counts each class or finding, or only the positive class. `groups` count rows.

    Tiny groups are not named. `n_units` is the number of patients once those who share an input
    count as one.
    """

    n_rows: int
    noun: str
    n_patients: int | None
    n_units: int
    cases: dict[Any, int]
    are_findings: bool
    groups: dict[str, dict[str, int]]

    @property
    def has_several_classes(self) -> bool:
        """Whether there are more than two."""
        return len(self.cases) > 1 and not self.are_findings

    def words(self) -> str:
        each = [f"{name} ({_sizes(sizes, self.n_rows)})" for name, sizes in self.groups.items()]
        by = listed([*each, "their intersection"] if len(each) > 1 else each)
        return f"{self._patients()} {self._labels()} Groups were defined by {by}."

    def _patients(self) -> str:
        data = f"The data comprised {self.n_rows:,} {self.noun}"
        has_copies = self.n_units < (self.n_patients or self.n_rows)
        if not self.n_patients:
            but = f" unless it duplicated another ({self.n_units:,} patients)" * has_copies
            return f"{data}, each treated as a separate patient{but}."
        merged = f" Patients linked by duplicate {self.noun} were merged, leaving {self.n_units:,}."
        return f"{data} from {self.n_patients:,} patients.{merged * has_copies}"

    def _labels(self) -> str:
        if len(self.cases) == 1 and not self.are_findings:
            ((label, count),) = self.cases.items()
            name = "" if label in (1, "1") else f" ({quoted(label)})"
            part = f"{count:,} of the {self.noun} ({share(count / self.n_rows)})"
            return f"The label was positive{name} in {part}."
        kind = "findings" if self.are_findings else "classes"
        each = (f"{quoted(label)} (n = {count:,})" for label, count in self.cases.items())
        names = f": {listed(each)}" * (len(self.cases) <= 2 * MOST_LISTED)
        return f"There were {len(self.cases)} {kind}{names}."


class Splitting(Statement, frozen=True):
    """`given` names the parts that the user's split has. `external` counts each data set's rows."""

    seeds: tuple[int, ...]
    cv: int | None
    folds: int | None
    test_size: float | None
    validation_size: float
    given: tuple[str, ...]
    by_findings: bool
    n_kept_out: int
    sites: tuple[str, ...]
    external: dict[str, int]
    local_labels: int | None

    def words(self) -> str:
        return " ".join([*self._inside(), *self._outside()])

    def _inside(self) -> Iterator[str]:
        if self.sites:
            names = f" ({listed(self.sites)})" * (len(self.sites) <= MOST_LISTED)
            yield (
                f"Each of {len(self.sites)} sites{names} was left out in turn for external "
                "validation, and the patients who were not seen there were split as follows."
            )
        if self.cv:
            test = f"We used {self.cv}-fold cross-validation and pooled the folds' test predictions"
        elif self.given:
            test = "We used the given test set"
        else:
            test = f"We held out about {_percent(self.test_size or 0)} of the data for testing"
        if "validation" in self.given:
            yield "We used the given split into training, validation and test sets."
        elif self.folds:
            yield f"{test}, and rotated the validation set through {self.folds} folds of the rest."
        else:
            rest = "the remaining data in each fold" if self.cv else "the rest"
            yield f"{test}; about {_percent(self.validation_size)} of {rest} served for validation."
        if "validation" not in self.given:
            strata = "rarest finding" if self.by_findings else "class"
            which = "The validation splits" if self.given else "Splits"
            yield f"{which} were by patient, and stratified by {strata} and group."
        if self.n_kept_out:
            yield (
                "Records that duplicated held-out data, or came from a held-out patient, were "
                f"excluded from training and validation (at most {self.n_kept_out:,} in a split)."
            )
        yield self._repetition()

    def _repetition(self) -> str:
        if len(self.seeds) == 1:
            return f"The study was run with one random seed ({self.seeds[0]})."
        seeds = f"{len(self.seeds)} seeds"
        seeds += f" ({listed(self.seeds)})" * (len(self.seeds) <= MOST_LISTED)
        if "validation" in self.given:
            return f"Training was repeated with {seeds}."
        drawn = "validation data, on the same test set" if self.given or self.folds else "splits"
        return f"This was repeated with {seeds}, each with its own {drawn}."

    def _outside(self) -> Iterator[str]:
        if self.external:
            names = listed(f"{name} (n = {count:,})" for name, count in self.external.items())
            yield f"The models were also tested on external data: {names}."
        if self.sites or self.external:
            yield (
                "No setting or threshold was chosen on the cohort that a model was tested on, and "
                "a cohort's results are means over the fitted models."
            )
        if self.local_labels:
            yield (
                "Separately, where its scores and the labels allowed, each model was adapted to up "
                f"to {self.local_labels:,} random records of each such cohort and tested on its "
                "other patients."
            )


class EncoderUse(Statement, frozen=True):
    """`finetune` is as the method has it. `is_pretrained` and `is_frozen` are None if unknown."""

    name: str
    settings: Settings
    finetune: bool | str
    is_pretrained: bool | None
    is_frozen: bool | None

    def words(self) -> str:
        encoder = self.name + f" (with {_settings(self.settings)})" * bool(self.settings)
        if self.is_pretrained is False:
            return f"{encoder}, trained from scratch"
        if isinstance(self.finetune, str) and self.finetune.startswith("last:"):
            count = int(self.finetune.removeprefix("last:"))
            blocks = "block" if count == 1 else f"{count} blocks"
            return f"{encoder}, fine-tuned in its last {blocks}"
        if self.finetune:
            return f"{encoder}, fine-tuned"
        return encoder + ", kept frozen" * bool(self.is_frozen)


class Contender(Statement, frozen=True):
    """One method. `name` is its registry name if it `is_registered`, and else its class's."""

    label: str
    name: str
    is_registered: bool
    settings: Settings
    takes_shared_settings: bool
    attributes: tuple[str, ...]
    encoder: EncoderUse | None
    n_settings: int
    epoch_rule: str | None
    decision: DecisionRule
    needs_attributes: bool
    n_trials: int
    n_failed: int
    n_repeats: int

    def words(self) -> str:
        details = []
        if not re.search(rf"\b{re.escape(self.name)}", self.label, re.IGNORECASE):
            details.append(f"the {quoted(self.name)} method" if self.is_registered else self.name)
        if self.settings:
            details.append(f"with {_settings(self.settings)}")
        if self.attributes:
            details.append(f"given only {listed(self.attributes)} in training")
        return self.label + f" ({', '.join(details)})" * bool(details)


class Protocol(Statement, frozen=True):
    """All that the paragraph on a study says.

    `n_repeats` is how many were planned. `not_compared` names attributes.
    """

    population: Population
    splitting: Splitting
    contenders: tuple[Contender, ...]
    shared_settings: Settings
    selection: str
    baseline: str
    n_repeats: int
    versions: dict[str, str]
    further_metrics: tuple[str, ...] = ()
    not_compared: tuple[str, ...] = ()
    some_too_rare: bool = False

    def words(self) -> str:
        versions = listed(f"{name} {version}" for name, version in self.versions.items())
        parts = self._training(), self._failures(), self._figures(), self._inference()
        sentences = [sentence for part in parts for sentence in part]
        return " ".join(
            [
                str(self.population),
                str(self.splitting),
                *sentences,
                f"The analysis used {versions}.",
            ]
        )

    @property
    def finished(self) -> list[Contender]:
        return [each for each in self.contenders if each.n_repeats]

    @property
    def has_one_fit(self) -> bool:
        return self.n_repeats == 1 and not self.splitting.cv

    def _training(self) -> Iterator[str]:
        several, methods = len(self.contenders) > 1, listed(self.contenders)
        yield f"We compared {methods} on the same splits." if several else f"We trained {methods}."
        encoders = {c.label: str(c.encoder) for c in self.finished if c.encoder}
        for encoder, who in self._by_kind(encoders):
            yield f"For {who}, the encoder was {encoder}."
        takers = [c.label for c in self.contenders if c.takes_shared_settings]
        if self.shared_settings and takers:
            own = (self.shared_settings.keys() & c.settings.keys() for c in self.contenders)
            unless = ", unless stated otherwise" * any(own)
            yield f"We specified {_settings(self.shared_settings)} for {self._who(takers)}{unless}."
        if tuned := {c.label: c.n_settings for c in self.contenders if c.n_settings > 1}:
            tried = listed(f"{count} for {label}" for label, count in tuned.items())
            yield (
                f"On each split we tried several configurations ({tried}), the first as stated and "
                f"the others drawn at random, and kept the one with {_rule(self.selection)} on the "
                "validation data. Other settings were left at their defaults."
            )
        else:
            yield "Each method ran in one configuration, with other settings at their defaults."
        epochs = {c.label: c.epoch_rule for c in self.finished if c.epoch_rule}
        for rule, who in self._by_kind(epochs):
            yield (
                f"Where training ran in epochs, we kept for {who} the one with {_rule(rule)} on "
                "the validation data."
            )
        decisions = {c.label: self._decided(c.decision) for c in self.finished}
        for decided, who in self._by_kind(decisions):
            yield f"For {who}, {decided}."
        if needy := [c.label for c in self.contenders if c.needs_attributes]:
            yield f"The attributes were also needed at prediction time by {listed(needy)}."

    def _by_kind(self, kinds: Mapping[str, str]) -> Iterator[tuple[str, str]]:
        """Each distinct phrase, and the methods that share it."""
        return ((kind, self._who(labels)) for kind, labels in _grouped(kinds))

    def _who(self, labels: Sequence[str]) -> str:
        return "all methods" if len(labels) == len(self.contenders) > 1 else listed(labels)

    def _decided(self, decision: DecisionRule) -> str:
        rules, rows = decision
        if rows is None:
            return "decisions followed the method's own rule"
        if rules is None:
            return "the decision was the most probable class"
        held = "held-out training data" if rows == "own" else "the validation data"
        each = [_threshold(rule, held) for rule in rules.rules]
        threshold = each[0]
        if len(set(each)) > 1:
            by_finding = dict(zip(map(quoted, self.population.cases), each, strict=True))
            threshold = "as follows: " + "; ".join(
                f"for {listed(who)}, {how}" for how, who in _grouped(by_finding)
            )
        if rows == "own":
            return f"decisions followed the method's own rule, from a threshold {threshold}"
        whose = "each finding's" if self.population.are_findings else "the decision"
        return f"{whose} threshold was {threshold}"

    def _failures(self) -> Iterator[str]:
        for each in (each for each in self.contenders if each.n_failed):
            failed = f"{each.label} failed in {each.n_failed} of its {each.n_trials} fits"
            if not each.n_repeats:
                yield f"{failed}, and has no result."
            elif each.n_repeats < self.n_repeats:
                repeats = f"{each.n_repeats} of the {self.n_repeats} repeats"
                yield f"{failed}, and its results are from {repeats}."
            else:
                yield f"{failed}, which took no part in the choice of settings."

    def _figures(self) -> Iterator[str]:
        population = self.population
        averaged = ", averaged over the attributes" * (len(population.groups) > 1)
        yield (
            "The equalised-odds gap was the larger of the ranges in sensitivity and in specificity "
            f"across an attribute's groups{averaged}."
        )
        if population.are_findings:
            rare = f" with at least {FEWEST_CASES} cases and as many others in the test data"
            yield (
                f"Results are means over the findings{rare * self.some_too_rare}, each measured "
                "where its label was known."
            )
        elif population.has_several_classes:
            yield (
                "Each class was judged against the rest; AUC, sensitivity and specificity are "
                "means over the classes, and a gap is that of the class in which it is widest."
            )
        if self.splitting.cv:
            yield "AUCs were computed on the scores' ranks within each fold."
        if self.not_compared:
            yield (
                f"Groups with fewer than {MIN_GROUP_SIZE} test patients, and rare unrecorded "
                f"values, took no part in the gaps by {listed(self.not_compared)}."
            )

    def _inference(self) -> Iterator[str]:
        clustered = self.population.n_units < self.population.n_rows
        yield (
            "Each method's 95% confidence intervals treat patients as the independent units. We "
            f"used the Clopper-Pearson method{' at the effective sample size' * clustered} for "
            "rates, the larger of DeLong's and Newcombe's variances for AUCs, and Tukey's "
            "simultaneous intervals for the lower limit of a gap."
        )
        if len(self.population.cases) > 1 or len(self.population.groups) > 1:
            yield "The limits of a mean were obtained by averaging those of its terms."
        if self.further_metrics:
            yield f"The intervals of {listed(self.further_metrics)} are from a patient bootstrap."
        if self.n_repeats > 1:
            how = self.splitting
            varied = {"seed": how.seeds[1:], "site": how.sites, "validation fold": how.folds}
            yield (
                f"Results and their limits are means over the {self.n_repeats} repeats, one for "
                f"each {listed(k for k in varied if varied[k])}, so that a patient who was tested "
                "again does not count as a new one."
            )
        if len(self.finished) < 2:
            return
        yield (
            f"Each other method was compared with {self.baseline} on the same test data, by a "
            f"paired multiplier bootstrap over patients{'' if self.has_one_fit else ' and fits'} "
            f"({DRAWS:,} draws). The 95% intervals of the differences in AUC and in the gap hold "
            "simultaneously for all methods, as do, separately, those in missed cases and those in "
            "the groups' rates."
        )
        if self.has_one_fit:
            yield ONE_FIT


def _grouped(phrases: Mapping[str, str]) -> Iterator[tuple[str, list[str]]]:
    """Each distinct value, with its keys."""
    for phrase in dict.fromkeys(phrases.values()):
        yield phrase, [key for key in phrases if phrases[key] == phrase]


def _settings(settings: Settings) -> str:
    each = (
        SETTINGS[name].format(value) if name in SETTINGS else f"{name} = {value}"
        for name, value in settings.items()
    )
    return listed(each)


def _sizes(sizes: Mapping[str, int], n_rows: int) -> str:
    each = [f"{quoted(group)}, n = {count:,}" for group, count in sizes.items()]
    each = each if len(each) <= MOST_LISTED else [f"{len(each)} groups"]
    if sum(sizes.values()) < n_rows:
        each.append("the rest in groups too small to name" if each else "no group large enough")
    return "; ".join(each)


def _percent(fraction: float) -> str:
    return f"{100 * fraction:.3g}%"


def _rule(written: str) -> str:
    """A selection rule, as a phrase that follows "the one with"."""
    plain = {
        "auc": "the best AUC",
        "worst-group-auc": "the best AUC of the worst intersectional group",
        "top-five": "the smallest gap among the five best AUCs",
    }
    name, _, budget = written.rpartition(":")
    if not (name and budget.replace(".", "", 1).replace("e-", "", 1).isdecimal()):
        return plain.get(written, f"the best {written}")
    aims = {"gap": "the smallest gap", "encoding": "the least encoding of the attributes"}
    lacking = " (or the best AUC, if a method has no features of its own)" * (name == "encoding")
    return f"{aims.get(name, f'the best {name}')} within {budget} of the best AUC{lacking}"


def _threshold(rule: ThresholdRule, held: str) -> str:
    """A phrase that follows "the threshold was"."""
    if rule.name == "prevalence":
        return f"chosen on {held} so that the rate of positive predictions matched the prevalence"
    if rule.name == "sensitivity":
        return f"chosen on {held} to reach a sensitivity of {100 * rule.value:g}%"
    return f"fixed at {rule.value:g}"
