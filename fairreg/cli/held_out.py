"""``fairreg fit --test-size``: holds out patients, and audits the model on them."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairreg._utils.outputs import earlier_run, publishing, withdraw
from fairreg.cli.destinations import claim_folder
from fairreg.cli.prediction import beside, operating_point, predictions
from fairreg.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from fairreg.datasets import Dataset

FILES = ("report.html", "results.csv", "groups.csv", "scores.csv")


def check_audit_folder(model: Path, table: Path) -> Path:
    """The folder beside the model file that its audit goes into."""
    return claim_folder(None, "fit", FILES, table, default=_audit_folder(model))


def withdraw_audit(model: Path) -> None:
    """Remove the audit of a model that is being replaced, since it would pass for the new one's."""
    if (run := earlier_run(_audit_folder(model))) and run.command == "fit":
        withdraw(_audit_folder(model))


def _audit_folder(model: Path) -> Path:
    return model.with_name(f"{model.stem}-audit")


def patients_of(dataset: "Dataset") -> Any:
    """The loader has looked for ids already. If it has none, each row is a patient."""
    return range(len(dataset)) if dataset.patients is None else dataset.patients


def split_off(dataset: "Dataset", share: float, seed: int) -> "tuple[Dataset, Dataset]":
    """The rows to fit on, and those of the test patients."""
    from fairreg.data import splits
    from fairreg.data.rows import check_rows
    from fairreg.data.unreadable import listing_unreadable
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


def audit_model(
    fitted: Any, test: "Dataset", cells: "pd.DataFrame", folder: Path, name: str, seed: int
) -> None:
    """Audit the model's own decisions, and write the test rows with their scores."""
    import pandas as pd

    from fairreg.auditing import audit
    from fairreg.cli.audit_output import print_audit, write_files
    from fairreg.methods import protocol
    from fairreg.report.tables import to_csv

    assert test.row_numbers is not None
    attributes = test.sensitive_features
    probabilities = protocol.call(fitted, "predict_proba", test.X, sensitive_features=attributes)
    written = cells.loc[test.row_numbers].reset_index(drop=True)
    scored = beside(written, predictions(fitted, probabilities), written.index)
    held_out = audit(
        test.y,
        pd.DataFrame(probabilities, columns=fitted.classes_),
        y_pred=fitted.decide(probabilities),
        threshold_origin=operating_point(fitted),
        sensitive_features=attributes,
        patients=test.patients,
        pos_label=test.pos_label,
        random_state=seed,
        model_name=f"{name}, on rows that it was not fitted on",
    )
    with publishing(folder, "fit") as staging:
        to_csv(scored, staging / "scores.csv")
        findings = write_files(held_out, staging)
    print_audit(held_out, findings, folder)
