"""Keeps the patients and inputs that a model is judged on out of the rows that it learns from."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fairreg.benchmark.design import Split
from fairreg.data.groups import Codes
from fairreg.data.inputs import Inputs
from fairreg.data.rows import Rows
from fairreg.data.unreadable import listing_unreadable
from fairreg.errors import InputError
from fairreg.report.statements import Statement, Text, study_notes
from fairreg.training import leaks

# A table's row that occurs more often than this may be a common profile, and no copy.
MOST_COPIES = 20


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
    splits: Sequence[Split], patients: Codes, copies: Codes
) -> tuple[list[Split], list[Statement]]:
    """Leave out the training and validation rows that share a patient or input with a later part.

    Test rows all stay, so an official test set is measured whole. `copies` numbers the inputs.
    """
    separated, most = [], 0
    for split in splits:
        tested = split.test if split.outside is None else np.r_[split.test, split.outside]
        validation = _unrelated(split.validation, tested, patients, copies)
        train = _unrelated(split.train, np.r_[tested, validation], patients, copies)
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
    return separated, [study_notes.KeptOutOfTraining(most)] if most else []


def _unrelated(rows: Codes, others: Codes, patients: Codes, copies: Codes) -> Codes:
    shared = np.isin(patients[rows], patients[others]) | np.isin(copies[rows], copies[others])
    return rows[~shared]
