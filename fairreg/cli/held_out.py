"""The rows that ``fairreg fit`` holds out, and the audit of the model on them."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from fairreg.cli.output import operating_point, say
from fairreg.cli.table_output import with_predictions
from fairreg.data import splits
from fairreg.data.predictions import Predictions
from fairreg.data.rows import check_rows
from fairreg.data.unreadable import listing_unreadable
from fairreg.datasets import Dataset
from fairreg.errors import InputError
from fairreg.io.tables.decisions import read_decisions
from fairreg.io.tables.table import Table


def patients_of(dataset: Dataset) -> Any:
    """The loader has looked for ids already. If it has none, each row is a patient."""
    return range(len(dataset)) if dataset.patients is None else dataset.patients


def split_off(dataset: Dataset, share: float, seed: int) -> tuple[Dataset, Dataset]:
    """The rows to fit on, and those of the test patients."""
    from fairreg.training import leaks

    if not 0 < share < 1:
        raise InputError(f"--test-size is a share between 0 and 1, such as 0.2, not {share:g}.")
    if dataset.split is not None and (dataset.split == "test").any():
        raise InputError(
            f"The column {dataset.split.name!r} marks test rows already. Leave --test-size out, "
            "or ignore the column with --split none."
        )
    rows = check_rows(
        dataset.X, dataset.y, dataset.sensitive_features, patients=patients_of(dataset)
    )
    with listing_unreadable(rows.inputs):
        rows, copies = leaks.merge_copies(rows, leaks.input_codes(rows.inputs))
    kept, out = splits.hold_out(rows.strata(), rows.patients, share, seed)
    unit = (
        "patients" if dataset.patients is not None else "rows, since no column names the patients"
    )
    note = f"Held out {len(out)} of {len(dataset)} rows for the audit, by {unit}."
    return replace(dataset.take(kept), notes=(*dataset.notes, *copies, note)), dataset.take(out)


def follow_split(dataset: Dataset, *, pool: bool) -> tuple[Dataset, Dataset | None]:
    """The rows to train and to validate on. With `pool`, the fit holds out rows of its own."""
    if dataset.split is None:
        return dataset, None
    parts = dataset.split.replace("validation", "train") if pool else dataset.split
    train, held = dataset.take(parts == "train"), dataset.take(parts == "validation")
    if not len(train):
        raise InputError(
            f"The column {parts.name!r} marks no row as train. To ignore it, pass --split none."
        )
    note = (
        f"Following {parts.name!r}, the fit uses {len(train)} rows and {len(held)} validation "
        f"rows, and leaves out {(parts == 'test').sum()} test rows."
    )
    return replace(train, notes=(*dataset.notes, note)), held if len(held) else None


def decisions_of(table: Table, columns: list[str], dataset: Dataset) -> tuple[Any, Dataset]:
    """The decisions that these columns hold for the rows, and the rows with any notes on them."""
    assert dataset.row_numbers is not None
    table.cells, n_notes = table.cells.loc[dataset.row_numbers], len(table.notes)
    values = read_decisions(table, columns, dataset).values
    return values, replace(dataset, notes=(*dataset.notes, *table.notes[n_notes:]))


def audit_model(
    fitted: Any,
    test: Dataset,
    cells: pd.DataFrame,
    folder: Path,
    name: str,
    seed: int,
    *,
    require: Any,
    incumbent: Any,
) -> None:
    """Audit the model's own decisions, and write the test rows with their scores."""
    from fairreg.auditing import audit
    from fairreg.auditing.costs import costs_of_change
    from fairreg.cli.audit_output import write_audit
    from fairreg.methods import adapters

    assert test.row_numbers is not None
    attributes = test.sensitive_features
    probabilities = adapters.call(fitted, "predict_proba", test.X, sensitive_features=attributes)
    written = cells.loc[test.row_numbers].reset_index(drop=True)
    decided = fitted.decide(probabilities)
    held_out = audit(
        test.y,
        pd.DataFrame(probabilities, columns=fitted.classes_),
        y_pred=decided,
        require=require,
        threshold_origin=operating_point(fitted),
        sensitive_features=attributes,
        patients=test.patients,
        pos_label=test.pos_label,
        random_state=seed,
        model_name=f"{name}, on rows that it was not fitted on",
    )
    scored = with_predictions(written, written.index, fitted, probabilities)
    write_audit(held_out, folder, scored=scored)
    if incumbent is not None:
        who = {"sensitive_features": attributes, "pos_label": test.pos_label}
        before, after = (
            Predictions.check(test.y, y_pred=each, **who, patients=test.patients)
            for each in (incumbent, decided)
        )
        say("From the incumbent to this model, on those rows:", *costs_of_change(before, after))
