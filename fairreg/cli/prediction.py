"""``fairreg predict``."""

import contextlib
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from fairreg.cli import options
from fairreg.cli.destinations import claim_file, is_remembered, remember
from fairreg.cli.output import operating_point, print_notes, say
from fairreg.errors import FairregWarning, InputError

if TYPE_CHECKING:
    from fairreg.io.model_file import TableOptions
    from fairreg.io.tables.table import Table

DEFAULT_FILE = Path("scores.csv")


def predict(
    model: Annotated[Path, Argument(help="A saved model.")],
    table: Annotated[
        Path,
        Argument(help="A CSV, TSV, Excel or Parquet file, or a folder of images.", metavar="TABLE"),
    ],
    *,
    image: options.Image = None,
    encoder: Annotated[str | None, Option(help="Where the model's backbone is now.")] = None,
    out: Annotated[
        Path | None, Option(help=f"A CSV, TSV, .xlsx or Parquet file; {DEFAULT_FILE} by default.")
    ] = None,
    skip_unreadable: options.SkipUnreadable = False,
    score: Annotated[
        list[str] | None,
        Option(help="For a repair, the columns of scores, if they have other names."),
    ] = None,
    image_root: options.ImageRoot = None,
    reading: options.Reading,
) -> None:
    """Write the table's rows again, in order, with the model's scores and predictions.

    It adds prediction, and either score for the positive class or score_CLASS for
    each. Several findings get score_NAME and prediction_NAME. A name that is
    taken gets the prefix new_. With --skip-unreadable, the row of an unreadable
    image stays, with no score. The model's --recode rules apply again.
    """
    destination = claim_file(out, DEFAULT_FILE, is_remembered, table, model)
    from fairreg.cli.table_output import check_format, with_predictions, write_table
    from fairreg.io.model_file import read_table_options
    from fairreg.io.tables.attributes import read_attributes_like
    from fairreg.loading import load

    loaded, stored = load(model, encoder=encoder), read_table_options(model)
    fitted = getattr(loaded, "best_estimator_", loaded)
    task = getattr(fitted, "task_", None)  # A repair has no task.
    cells, image, image_root = open_rows(table, task, stored, image, image_root, reading)
    written = cells.cells.reset_index(drop=True)
    check_format(destination, len(written))
    if task is None:
        X = read_scores(cells, stored, score, fitted.classes_.tolist())
    elif score:
        raise InputError("--score is for a repair of scores, and this model makes its own.")
    else:
        X = read_model_inputs(cells, task, image, image_root, skip_unreadable)
    more: dict[str, Any] = {}
    if stored.features is not None:
        more["features"] = cells.frame(stored.features, stored.categories)
    if stored.attributes is not None:
        more["sensitive_features"] = read_attributes_like(cells, stored.attributes).loc[X.index]
    elif task is not None and fitted.needs.attributes_at_predict:
        raise InputError(f"{model} needs attributes, and was saved from Python. Apply it there.")
    with contextlib.ExitStack() as contexts:
        inputs = X
        if task is not None:  # A repair of scores loads no torch.
            from fairreg.deployment.models import read_inputs
            from fairreg.training.reuse import reading_once

            contexts.enter_context(reading_once())
            inputs = read_inputs(fitted, X)
        scores = fitted.predict_proba(inputs, **more)
        write_table(with_predictions(written, X.index, fitted, scores), destination)
        if destination == DEFAULT_FILE:
            remember(destination)
        if task is not None:
            _report_shift(
                fitted, cells, inputs, X.index, stored.patient_column(cells.cells.columns)
            )
    say(f"The model decides {operating_point(fitted)}.")
    say(f"Wrote {len(written)} rows to {destination}")


def open_rows(
    table: Path,
    task: Any,
    stored: "TableOptions",
    image: str | None,
    root: Path | None,
    reading: options.Reading,
) -> tuple["Table", str | None, Path | None]:
    """A table or a folder, read as the model's own was; its column of images, and their root."""
    from fairreg.io.tables.folders import list_folder
    from fairreg.io.tables.table import Table

    image = image or stored.image
    if not table.is_dir():
        reading.missing = [*stored.missing, *(reading.missing or [])]
        reading.recode = [*stored.recode, *(reading.recode or [])]
        return Table.open(table, **vars(reading)), image, root
    if root or task is None or task.kind == "table":
        raise InputError(
            f"{table} is a folder, which suits a model of images or volumes, without "
            "--image-root. Give the path of a CSV, TSV, Excel or Parquet file."
        )
    cells = list_folder(table, image or "image", volumes=task.source.takes == "volumes")
    print_notes(cells.notes, file=sys.stderr)
    return cells, image or "image", table


def read_model_inputs(
    cells: "Table", task: Any, image: str | None, root: Path | None, skip_unreadable: bool
) -> Any:
    """The rows that a model can score, indexed by their positions."""
    from fairreg.data.unreadable import find_unreadable
    from fairreg.io.tables.manifest import read_inputs

    if task.kind != "table" and image is None:
        raise InputError(
            f"The model takes {task.kind}. Name the column of their paths with --image."
        )
    described = zip(task.columns or [], task.source.state.get("columns", []), strict=False)
    categories: Any = {name: c["categories"] for name, c in described if "categories" in c}
    X = read_inputs(cells, image, task.columns, categories, root, check_images=not skip_unreadable)
    unreadable = find_unreadable(X) if skip_unreadable else {}
    print_notes((f"No score. {reason}" for reason in unreadable.values()), file=sys.stderr)
    return X.drop(list(unreadable))


def _report_shift(fitted: Any, cells: "Table", X: Any, rows: Any, patient: str | None) -> None:
    """Warn if the rows clearly differ from those that the model knows."""
    from fairreg.deployment.shift import measure
    from fairreg.io.tables.patient_column import choose_patients, read_patients

    patients: Any = range(len(X))
    with contextlib.suppress(InputError):  # Predicting needs no ids, so unclear ones are no fault.
        ids = read_patients(cells, choose_patients(cells, patient, cells.cells.columns, []))
        patients = patients if ids is None else ids.to_numpy()[rows]
    with warnings.catch_warnings(action="ignore"):  # Predicting has warned of these rows already.
        check = measure(fitted, X, patients)
    if check.shifted:
        warnings.warn(" ".join(check.findings()), FairregWarning, stacklevel=1)


def read_scores(
    cells: "Table", stored: "TableOptions", score: list[str] | None, findings: list[Any]
) -> Any:
    """The scores that a repair takes."""
    from fairreg.io.tables.scores import read_score_column, read_scores_by_finding

    if stored.score is None:
        raise InputError(
            "This repair was saved from Python, so it knows no columns. Apply it there, or make "
            "it with `fairreg repair`."
        )
    names = cells.matching(score or stored.score)
    if isinstance(stored.score, list):
        return read_scores_by_finding(cells, names, findings)
    if len(names) > 1:
        raise InputError("This repair takes one column of scores. Name one --score.")
    return read_score_column(cells, names[0])
