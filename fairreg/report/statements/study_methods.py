"""How a study was made: the facts, and the paragraph that a paper can quote."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from fairreg.data.disclosure import MIN_GROUP_SIZE
from fairreg.data.targets import FEWEST_CASES
from fairreg.report.statements import Statement, listed
from fairreg.report.statements.phrases import quoted, share
from fairreg.report.statements.studies import DecisionRule
from fairreg.stats.paired.bootstrap import DRAWS

MOST_LISTED = 8  # Of groups, classes or seeds. More are counted.
Kind = TypeVar("Kind")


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

    def words(self) -> str:
        rows = f"{self.n_rows:,} {self.noun}"
        who = f" of {self.n_patients:,} patients" if self.n_patients else None
        sentences = [f"The data were {rows}{who or ', each counted as a separate patient'}."]
        if self.n_units < (self.n_patients or self.n_rows):
            sentences.append(
                f"Those with an identical input then counted as one, leaving {self.n_units:,}."
            )
        if len(self.cases) == 1 and not self.are_findings:
            ((label, count),) = self.cases.items()
            part = share(count / self.n_rows)
            sentences.append(f"The positive class, {quoted(label)}, had {count:,} rows ({part}).")
        else:
            kind = "findings" if self.are_findings else "classes"
            names = f": {listed(map(quoted, self.cases))}" * (len(self.cases) <= 2 * MOST_LISTED)
            sentences.append(f"There were {len(self.cases)} {kind}{names}.")
        each = [f"{name} ({_sizes(sizes, self.n_rows)})" for name, sizes in self.groups.items()]
        by = listed([*each, "their intersection"] if len(each) > 1 else each)
        return " ".join([*sentences, f"Groups were formed by {by}."])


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
            test = f"We held out about {_percent(self.test_size or 0)} of the rows for testing"
        if "validation" in self.given:
            yield "We used the given split into training, validation and test rows."
        elif self.folds:
            yield f"{test}, and rotated the validation rows through {self.folds} folds of the rest."
        else:
            rest = "each fold's other rows" if self.cv else "the rest"
            yield f"{test}; about {_percent(self.validation_size)} of {rest} served for validation."
        if "validation" not in self.given:
            strata = "rarest finding" if self.by_findings else "class"
            which = "The validation splits" if self.given else "Splits"
            yield f"{which} were by patient, and stratified by {strata} and group."
        if self.n_kept_out:
            yield (
                "Rows that shared a patient or an input with held-out rows were left out of "
                f"training and validation (at most {self.n_kept_out:,} in a split)."
            )
        yield self._repetition()

    def _repetition(self) -> str:
        if len(self.seeds) == 1:
            return f"The study had one seed ({self.seeds[0]})."
        seeds = f"{len(self.seeds)} seeds"
        seeds += f" ({listed(self.seeds)})" * (len(self.seeds) <= MOST_LISTED)
        if "validation" in self.given:
            return f"Training was repeated with {seeds}."
        drawn = "validation rows, on the same test set" if self.given or self.folds else "splits"
        return f"This was repeated with {seeds}, each with its own {drawn}."

    def _outside(self) -> Iterator[str]:
        if self.external:
            names = listed(f"{name} ({count:,} rows)" for name, count in self.external.items())
            yield f"The models were also tested on external data: {names}."
        if self.sites or self.external:
            yield "No setting or threshold was chosen on the cohort that a model was tested on."
        if self.local_labels:
            yield (
                "Separately, where its scores and the labels allowed, each model was adapted to up "
                f"to {self.local_labels:,} random rows of each such cohort and tested on its other "
                "patients."
            )


class Contender(Statement, frozen=True):
    """One method. `backbone` is "frozen" or "fine-tuned" where its pretrained encoder was."""

    label: str
    name: str
    settings: tuple[str, ...]
    attributes: tuple[str, ...]
    encoder: str | None
    backbone: str | None
    n_settings: int
    epoch_rule: str | None
    decision: DecisionRule
    needs_attributes: bool
    n_trials: int
    n_failed: int
    n_repeats: int

    def words(self) -> str:
        details = [self.name] if self.name.lower() != self.label.lower() else []
        details += self.settings
        details += [f"trained with {listed(self.attributes)} only"] if self.attributes else []
        return self.label + f" ({', '.join(details)})" * bool(details)


class Protocol(Statement, frozen=True):
    """All that the paragraph on a study says.

    `n_repeats` is how many were planned. `not_compared` names attributes.
    """

    population: Population
    splitting: Splitting
    contenders: tuple[Contender, ...]
    shared_settings: tuple[str, ...]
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
            [str(self.population), str(self.splitting), *sentences, f"We used {versions}."]
        )

    @property
    def finished(self) -> list[Contender]:
        return [each for each in self.contenders if each.n_repeats]

    def _training(self) -> Iterator[str]:
        several, methods = len(self.contenders) > 1, listed(self.contenders)
        yield f"We compared {methods} on the same splits." if several else f"We trained {methods}."
        if self.shared_settings:
            yield f"Unless stated, networks were trained with {listed(self.shared_settings)}."
        encoders = {c.label: (c.encoder, c.backbone) for c in self.finished if c.encoder}
        for (encoder, backbone), who in self._by_kind(encoders):
            yield f"{who} used {encoder} as {f'a {backbone}' if backbone else 'the'} encoder."
        if tuned := {c.label: c.n_settings for c in self.contenders if c.n_settings > 1}:
            tried = listed(f"{count} for {label}" for label, count in tuned.items())
            yield (
                f"On each split, several settings were tried ({tried}), and the validation rows "
                f"chose the one with {_rule(self.selection)}."
            )
        else:
            yield "The study searched no hyperparameters."
        epochs = {c.label: c.epoch_rule for c in self.finished if c.epoch_rule}
        for rule, who in self._by_kind(epochs):
            yield f"{who} kept the epoch with {_rule(rule)} on the validation rows."
        for decision, who in self._by_kind({c.label: c.decision for c in self.finished}):
            yield f"{who} {_decided(decision)}."
        if needy := [c.label for c in self.contenders if c.needs_attributes]:
            yield f"{listed(needy)} needed the attributes to predict."

    def _by_kind(self, kinds: Mapping[str, Kind]) -> Iterator[tuple[Kind, str]]:
        """Each kind, with the methods that share it as the subject of a sentence."""
        alike: dict[str, list[str]] = {}
        for label, kind in kinds.items():
            alike.setdefault(repr(kind), []).append(label)
        for labels in alike.values():
            everyone = len(labels) == len(self.contenders) > 1
            yield kinds[labels[0]], "All methods" if everyone else listed(labels)

    def _failures(self) -> Iterator[str]:
        for each in (each for each in self.contenders if each.n_failed):
            failed = f"{each.label} failed in {each.n_failed} of its {each.n_trials} fits"
            if not each.n_repeats:
                yield f"{failed}, and has no result."
            elif each.n_repeats < self.n_repeats:
                repeats = f"{each.n_repeats} of the {self.n_repeats} repeats"
                yield f"{failed}, and its figures are from {repeats}."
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
            rare = f" with at least {FEWEST_CASES} cases and as many others among the test rows"
            yield (
                f"Figures are means over the findings{rare * self.some_too_rare}, each on the rows "
                "where its label is known."
            )
        elif len(population.cases) > 1:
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
        yield (
            "Each method's 95% intervals take patients as the independent units: Clopper-Pearson's "
            "for rates, the larger of DeLong's and Newcombe's variances for AUCs, and Tukey's "
            "simultaneous intervals for the lower limit of a gap."
        )
        if len(self.population.cases) > 1 or len(self.population.groups) > 1:
            yield "The limits of a mean are the means of its parts' limits."
        if self.further_metrics:
            yield f"The intervals of {listed(self.further_metrics)} are from a patient bootstrap."
        if self.n_repeats > 1:
            how = self.splitting
            varied = {"seed": how.seeds[1:], "site": how.sites, "validation fold": how.folds}
            yield (
                f"Figures and their limits are means over the {self.n_repeats} repeats, one for "
                f"each {listed(k for k in varied if varied[k])}, so that a patient who was tested "
                "again does not count as a new one."
            )
        if len(self.finished) < 2:
            return
        one_fit = self.n_repeats == 1 and not self.splitting.cv
        yield (
            f"Each other method was paired with {self.baseline} on the same test rows. The 95% "
            "intervals of the differences in AUC and in the gap hold for all methods at once, and "
            f"come from {DRAWS:,} draws of a multiplier bootstrap over patients"
            f"{'' if one_fit else ' and fits'}."
        )
        if one_fit:
            yield "With one fit of each method, no difference was taken as detected."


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


def _decided(decision: DecisionRule) -> str:
    rules, rows = decision
    if rows is None:
        return "decided by a rule of the method's own"
    if rules is None:
        return "decided for the most probable class"
    if rules.name == "fixed":
        values = [f"{rule.value:g}" for rule in rules.rules]
        several = len(set(values)) > 1
        threshold = f"the thresholds {listed(values)}" if several else f"a threshold of {values[0]}"
    else:
        held = "its own held-out training rows" if rows == "own" else "the validation rows"
        threshold = f"a threshold that was {rules.origin(held)}"
    if rows == "own":
        return f"decided by the method's own rule, starting from {threshold}"
    return f"decided at {threshold}"
