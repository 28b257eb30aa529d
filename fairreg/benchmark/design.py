"""The design of a study, and the splits that follow from them."""

from collections.abc import Sequence, Sized
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np

from fairreg.data import splits
from fairreg.data.groups import Codes, Grouping, as_vector, check_length
from fairreg.data.thresholds import check_threshold
from fairreg.errors import InputError, preview

PARTS = ("train", "validation", "test")
TEST_SIZE = 0.25
AUTO, DEFAULT_CV = "auto", 5
# One seed of cross-validation is five fits, and already tests every patient.
SEEDS_WITH_CV, SEEDS_WITHOUT_CV = 1, 3
MAX_SEEDS, MAX_SPLITS, MAX_TRIALS = 500, 2000, 100_000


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
    repeat: int = 0
    fold: int | None = None
    site: str | None = None
    outside: Codes | None = None


@dataclass(frozen=True)
class StudyDesign:
    """What is the same for every method. `compare` documents the fields."""

    seeds: int | Sequence[int] = SEEDS_WITHOUT_CV
    folds: int | None = None
    test_size: float = TEST_SIZE
    validation_size: float = 0.2
    budget: int = 1
    selection: str = "auc"
    epoch_selection: str | None = None
    threshold: Any = "prevalence"
    cv: int | None = None

    @classmethod
    def with_defaults(
        cls, *, seeds: Any, folds: Any, test_size: Any, cv: Any, has_split: bool, **rules: Any
    ) -> Self:
        """Cross-validate, unless the user has said which rows to test on."""
        if cv == AUTO:
            cv = None if has_split or folds or test_size is not None else DEFAULT_CV
        elif cv == 0:  # TOML has no None, and writes false.
            cv = None
        if seeds is None:
            seeds = SEEDS_WITH_CV if cv else SEEDS_WITHOUT_CV
        return cls(seeds, folds, TEST_SIZE if test_size is None else test_size, cv=cv, **rules)

    def __post_init__(self) -> None:
        n_seeds: Any = len(self.seeds) if isinstance(self.seeds, Sized) else self.seeds
        if not isinstance(n_seeds, Integral) or int(n_seeds) > MAX_SEEDS:
            raise InputError(
                f"seeds must be a count or a list, and the limit is {MAX_SEEDS}; got {n_seeds!r}."
            )
        seeds = self.seed_list
        if not seeds or len(set(seeds)) < len(seeds) or min(seeds) < 0:
            raise InputError(f"seeds must be a count, or distinct whole numbers: {self.seeds!r}.")
        if not isinstance(self.budget, Integral) or self.budget < 1:
            raise InputError(f"budget must be a whole number from 1, not {self.budget!r}.")
        if self.folds and not isinstance(self.folds, Integral):
            raise InputError(f"folds must be a whole number from 2, not {self.folds!r}.")
        if self.cv is not None:
            if not isinstance(self.cv, Integral) or self.cv < 2:
                raise InputError(f"cv must be a number of folds from 2, not {self.cv!r}.")
            if self.folds or self.test_size != TEST_SIZE:
                raise InputError("cv tests every patient once, so leave folds and test_size out.")
        check_threshold(self.threshold)

    def check_size(self, n_methods: int, n_sites: int) -> None:
        """Refuse a study too large to finish, before its splits are drawn."""
        n_splits = len(self.seed_list) * (self.cv or self.folds or 1) * n_sites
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

    @property
    def seed_list(self) -> list[int]:
        return [int(s) for s in (range(self.seeds) if np.ndim(self.seeds) == 0 else self.seeds)]  # type: ignore[arg-type,union-attr]

    def splits(
        self, strata: Codes, patients: Codes, official: Any = None, sites: Grouping | None = None
    ) -> list[Split]:
        """The splits of all the rows or, with `sites`, of all but each site's in turn."""
        if official is not None and self.cv:
            raise InputError(
                "cv draws its own test rows, and the data come with a split. Leave out one of the "
                "two; --split none ignores a column of that name."
            )
        if official is not None:
            official = as_vector(official, "split")
            check_length("split", len(official), len(strata))
        if sites is None:
            return self._within(strata, patients, official)
        made: list[Split] = []
        for code, site in enumerate(sites.labels):
            outside = np.flatnonzero(sites.codes == code)
            # Whoever was also seen at that site must not be trained on.
            rest = np.flatnonzero(~np.isin(patients, patients[outside]))
            try:
                if not len(rest):
                    raise InputError("no patients are left. Are the ids unique across the sites?")
                named = None if official is None else official[rest]
                inner = self._within(strata[rest], patients[rest], named)
            except InputError as error:
                raise InputError(f"Without the site {site!r}: {error}") from error
            earlier = made[-1].repeat + 1 if made else 0
            for split in inner:
                rows: Any = {part: rest[getattr(split, part)] for part in PARTS}
                repeat = earlier + split.repeat
                made.append(replace(split, **rows, repeat=repeat, site=site, outside=outside))
        return made

    def _within(self, strata: Codes, patients: Codes, official: Any) -> list[Split]:
        if self.cv:
            return self._cross_validated(strata, patients, self.cv)
        made = self._held_out(strata, patients, official)
        return [replace(split, repeat=repeat) for repeat, split in enumerate(made)]

    def _cross_validated(self, strata: Codes, patients: Codes, n_folds: int) -> list[Split]:
        if n_folds > (n_patients := len(np.unique(patients))):
            raise InputError(
                f"cv={n_folds} is more folds than the {n_patients} patients. Pass a smaller cv."
            )
        made = []
        for repeat, seed in enumerate(self.seed_list):
            for fold, (rest, test) in enumerate(splits.folds(strata, patients, n_folds, seed)):
                own_seed = seed * n_folds + fold
                train, held = splits.hold_out(
                    strata[rest], patients[rest], self.validation_size, own_seed
                )
                made.append(Split(rest[train], rest[held], test, own_seed, repeat, fold))
        return made

    def _held_out(self, strata: Codes, patients: Codes, official: Any) -> list[Split]:
        """One split for each seed, or for each seed and fold.

        Each seed draws its own test set, unless there are folds or an official one.
        """
        named = None if official is None else _named_parts(official)
        made = []
        for seed in self.seed_list:
            if named:
                rest, test = named["train"], named["test"]
            else:
                test_seed = self.seed_list[0] if self.folds else seed
                rest, test = splits.hold_out(strata, patients, self.test_size, test_seed)
            if named and len(named["validation"]):
                if self.folds:
                    raise InputError("The split names its validation rows, so leave folds unset.")
                made.append(Split(rest, named["validation"], test, seed))
            elif self.folds:
                inner = splits.folds(strata[rest], patients[rest], self.folds, seed)
                for fold, (train, held) in enumerate(inner):
                    made.append(Split(rest[train], rest[held], test, seed * self.folds + fold))
            else:
                train, held = splits.hold_out(
                    strata[rest], patients[rest], self.validation_size, seed
                )
                made.append(Split(rest[train], rest[held], test, seed))
        return made


def _named_parts(names: Any) -> dict[str, Codes]:
    marks = set(names.tolist())
    if not {"train", "test"} <= marks <= set(PARTS):
        raise InputError(
            "split must mark rows as 'train' and 'test', and may mark some as 'validation', but "
            f"it holds {preview(map(repr, marks))}. Leave it out (--split none) to have the "
            "patients divided for you."
        )
    return {part: np.flatnonzero(names == part) for part in PARTS}
