"""The design of a study, and splits in which no model learns from the patients it is judged on."""

from collections.abc import Iterator, Sequence, Sized
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from fairreg.data import splits
from fairreg.data.groups import Codes, Grouping, as_vector, check_length
from fairreg.data.inputs import Inputs
from fairreg.data.rows import Rows
from fairreg.data.thresholds import DEFAULT_RULE, check_threshold
from fairreg.data.unreadable import listing_unreadable
from fairreg.errors import InputError, preview
from fairreg.report.statements import Statement, Text
from fairreg.report.statements.study_notes import Caveat
from fairreg.training import leaks

PARTS = ("train", "validation", "test")
TEST_SIZE = 0.25
AUTO, DEFAULT_CV = "auto", 5
# One seed of cross-validation is five fits, and already tests every patient.
SEEDS_WITH_CV, SEEDS_WITHOUT_CV = 1, 3
MAX_SEEDS, MAX_SPLITS, MAX_TRIALS = 500, 2000, 100_000
# A table's row that occurs more often than this may be a common profile, and no copy.
MOST_COPIES = 20


@dataclass(frozen=True)
class Split:
    """Row positions for one fit, and the seed of every method that trains on it.

    The test rows of one `repeat`'s folds are pooled. `outside` has the rows of the `site` that is
    left out.
    """

    train: Codes
    validation: Codes
    test: Codes
    seed: int
    fold: int | None = None
    repeat: int = 0
    site: str | None = None
    outside: Codes | None = None


@dataclass
class StudyDesign:
    """What is the same for every method, as `compare` takes it. Defaults are filled in."""

    seeds: Any = None
    folds: int | None = None
    test_size: Any = None
    validation_size: float = 0.2
    budget: int = 1
    selection: str = "auc"
    epoch_selection: str | None = None
    threshold: Any = DEFAULT_RULE
    cv: Any = None

    def __post_init__(self) -> None:
        if self.cv == AUTO:  # Cross-validate, unless the user has said which rows to test on.
            self.cv = None if self.folds or self.test_size is not None else DEFAULT_CV
        elif self.cv == 0:  # TOML has no None, and writes false.
            self.cv = None
        default = SEEDS_WITH_CV if self.cv else SEEDS_WITHOUT_CV
        self.seeds = _seed_list(default if self.seeds is None else self.seeds)
        if not isinstance(self.budget, Integral) or self.budget < 1:
            raise InputError(f"budget must be a whole number from 1, not {self.budget!r}.")
        if self.folds and not isinstance(self.folds, Integral):
            raise InputError(f"folds must be a whole number from 2, not {self.folds!r}.")
        if self.cv is None:
            self.test_size = TEST_SIZE if self.test_size is None else self.test_size
        elif not isinstance(self.cv, Integral) or self.cv < 2:
            raise InputError(f"cv must be a number of folds from 2, not {self.cv!r}.")
        elif self.folds or self.test_size not in (None, TEST_SIZE):
            raise InputError("cv tests every patient once, so leave folds and test_size out.")
        else:
            self.test_size = None
        check_threshold(self.threshold)

    def check_size(self, n_methods: int, n_sites: int) -> None:
        """Refuse a study too large to finish, before its splits are drawn."""
        n_splits = len(self.seeds) * (self.cv or self.folds or 1) * n_sites
        if n_splits > MAX_SPLITS:
            raise InputError(
                f"The seeds, folds and sites make {n_splits:,} splits, and the limit is "
                f"{MAX_SPLITS:,}. Use fewer seeds or folds."
            )
        if (n_trials := n_splits * n_methods * self.budget) > MAX_TRIALS:
            raise InputError(
                f"The methods, their budget and the splits make up to {n_trials:,} trials, and "
                f"the limit is {MAX_TRIALS:,}. Lower the budget, or use fewer seeds."
            )

    def splits(
        self, strata: Codes, patients: Codes, official: Any = None, sites: Grouping | None = None
    ) -> list[Split]:
        """The splits of all the rows or, with `sites`, of all but each site's in turn."""
        if official is not None:
            if self.cv:
                raise InputError(
                    "cv draws its own test rows, and the data come with a split. Leave out one of "
                    "the two; --split none ignores a column of that name."
                )
            official = as_vector(official, "split")
            check_length("split", len(official), len(strata))
        if sites is None:
            return _in_repeats(list(self._draw(np.arange(len(strata)), strata, patients, official)))
        drawn = []
        for code, site in enumerate(sites.labels):
            outside = np.flatnonzero(sites.codes == code)
            # Whoever was also seen at that site must not be trained on.
            rest = np.flatnonzero(~np.isin(patients, patients[outside]))
            try:
                if not len(rest):
                    raise InputError("no patients are left. Are the ids unique across the sites?")
                inner = self._draw(rest, strata, patients, official)
                drawn += [replace(split, site=site, outside=outside) for split in inner]
            except InputError as error:
                raise InputError(f"Without the site {site!r}: {error}") from error
        return _in_repeats(drawn)

    def _draw(self, rows: Codes, strata: Codes, patients: Codes, official: Any) -> Iterator[Split]:
        """Each seed draws its own test rows, unless there are folds or official ones."""

        def hold_out(rows: Codes, share: float, seed: int) -> tuple[Codes, Codes]:
            kept, held = splits.hold_out(strata[rows], patients[rows], share, seed)
            return rows[kept], rows[held]

        def in_folds(rows: Codes, n_folds: int, seed: int) -> Iterator[tuple[int, Codes, Codes]]:
            drawn = splits.folds(strata[rows], patients[rows], n_folds, seed)
            return ((fold, rows[kept], rows[held]) for fold, (kept, held) in enumerate(drawn))

        if self.cv and self.cv > (n_patients := len(np.unique(patients[rows]))):
            raise InputError(
                f"cv={self.cv} is more folds than the {n_patients} patients. Pass a smaller cv."
            )
        for seed in self.seeds:
            if self.cv:
                for fold, rest, test in in_folds(rows, self.cv, seed):
                    own = seed * self.cv + fold
                    yield Split(*hold_out(rest, self.validation_size, own), test, own, fold)
                continue
            if official is None:
                rest, test = hold_out(rows, self.test_size, self.seeds[0] if self.folds else seed)
            else:
                rest, validation, test = _named_parts(rows, official[rows])
            if official is not None and len(validation):
                if self.folds:
                    raise InputError("The split names its validation rows, so leave folds unset.")
                yield Split(rest, validation, test, seed)
            elif self.folds:
                for fold, train, held in in_folds(rest, self.folds, seed):
                    yield Split(train, held, test, seed * self.folds + fold)
            else:
                yield Split(*hold_out(rest, self.validation_size, seed), test, seed)


def _in_repeats(drawn: list[Split]) -> list[Split]:
    repeats = np.cumsum([split.fold in (None, 0) for split in drawn]) - 1
    return [replace(split, repeat=int(k)) for split, k in zip(drawn, repeats, strict=True)]


def _seed_list(given: Any) -> list[int]:
    n_seeds = len(given) if isinstance(given, Sized) else given
    if not isinstance(n_seeds, Integral) or int(n_seeds) > MAX_SEEDS:
        raise InputError(
            f"seeds must be a count or a list, and the limit is {MAX_SEEDS}; got {n_seeds!r}."
        )
    seeds = [int(seed) for seed in (given if np.ndim(given) else range(given))]
    if not seeds or len(set(seeds)) < len(seeds) or min(seeds) < 0:
        raise InputError(f"seeds must be a count, or distinct whole numbers: {given!r}.")
    return seeds


def _named_parts(rows: Codes, names: Any) -> list[Codes]:
    marks = set(names.tolist())
    if not {"train", "test"} <= marks <= set(PARTS):
        raise InputError(
            "split must mark rows as 'train' and 'test', and may mark some as 'validation', but "
            f"it holds {preview(map(repr, marks))}. Leave it out (--split none) to have the "
            "patients divided for you."
        )
    return [rows[names == part] for part in PARTS]


def merge_copies(rows: Rows) -> tuple[Rows, Codes, list[Statement]]:
    """Count patients who share an input as one, where that can be done. Number the inputs too."""
    with listing_unreadable(rows.inputs):
        codes = leaks.input_codes(rows.inputs)
    merged, notes = leaks.merge_copies(rows, codes)
    return merged, sure_copies(codes, rows.inputs), list(map(Text, notes))


def sure_copies(codes: Codes, inputs: Inputs) -> Codes:
    """`leaks.input_codes`, unless a table's equal rows are so many that they may be chance."""
    most = max(MOST_COPIES, leaks.LARGEST_MERGED_SHARE * len(codes))
    return np.arange(len(codes)) if inputs.is_table and np.bincount(codes).max() > most else codes


def separate(
    drawn: Sequence[Split], patients: Codes, copies: Codes
) -> tuple[list[Split], list[Statement]]:
    """Leave out the training and validation rows that share a patient or input with a later part.

    Test rows all stay, so an official test set is measured whole. `copies` numbers the inputs.
    """

    def unrelated(rows: Codes, others: Codes) -> Codes:
        shared = np.isin(patients[rows], patients[others]) | np.isin(copies[rows], copies[others])
        return rows[~shared]

    separated, most = [], 0
    for split in drawn:
        tested = split.test if split.outside is None else np.r_[split.test, split.outside]
        validation = unrelated(split.validation, tested)
        train = unrelated(split.train, np.r_[tested, validation])
        given = len(split.train) + len(split.validation)
        lost = given - len(train) - len(validation)
        if 2 * len(train) < len(split.train) or 2 * len(validation) < len(split.validation):
            raise InputError(
                f"The split shares patients, or copies of an input, between its parts: {lost:,} "
                f"of its {given:,} training and validation rows are affected, which would flatter "
                "every method. Split by patient and remove duplicates, or leave the split out "
                "(--split none) to have the patients divided for you."
            )
        separated.append(replace(split, train=train, validation=validation))
        most = max(most, lost)
    return separated, [Caveat.KEPT_OUT_OF_TRAINING.note(n_rows=most)] if most else []
