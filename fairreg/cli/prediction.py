"""``fairreg predict``."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from fairreg.cli import options
from fairreg.cli.destinations import check_file, is_remembered, remember, taken
from fairreg.cli.output import print_notes, say
from fairreg.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from fairreg.io.model_file import TableOptions
    from fairreg.io.tables.table import Table
    from fairreg.repair.base import Postprocessor

DEFAULT_FILE = Path("scores.csv")


def predict(
    model: Annotated[Path, Argument(help="A saved model.")],
    table: Annotated[
        Path,
        Argument(help="A CSV, TSV, Excel or Parquet file, or a folder of images.", metavar="TABLE"),
    ],
    image: options.Image = None,
    missing: options.Missing = None,
    sheet: options.Sheet = None,
    encoder: Annotated[str | None, Option(help="Where the model's backbone is now.")] = None,
    out: Annotated[
        Path | None, Option(help=f"A CSV, TSV, .xlsx or Parquet file; {DEFAULT_FILE} by default.")
    ] = None,
    header_row: options.HeaderRow = None,
    recode: options.Recode = None,
    skip_unreadable: options.SkipUnreadable = False,
    score: Annotated[
        list[str] | None,
        Option(help="For a repair, the columns of scores, if they have other names."),
    ] = None,
    image_root: options.ImageRoot = None,
) -> None:
    """Write the table's rows again, in order, with the model's scores and predictions."""
    destination = out or DEFAULT_FILE
    check_file(destination, table, model)
    if out is None and destination.exists() and not is_remembered(destination):
        raise taken(destination)
    from fairreg.cli.table_output import check_format, write_table
    from fairreg.io.model_file import read_table_options
    from fairreg.io.tables.attributes import read_attributes_like
    from fairreg.io.tables.folders import list_folder
    from fairreg.io.tables.table import Table
    from fairreg.loading import load

    loaded, reading = load(model, encoder=encoder), read_table_options(model)
    fitted = getattr(loaded, "best_estimator_", loaded)
    if table.is_dir():
        if image_root or not hasattr(fitted, "task_") or fitted.task_.kind == "table":
            raise InputError(
                f"{table} is a folder, which suits a model of images or volumes, without "
                "--image-root. Give the path of a CSV, TSV, Excel or Parquet file."
            )
        image, image_root = image or reading.image or "image", table
        cells = list_folder(table, image, volumes=fitted.task_.source.takes == "volumes")
        print_notes(cells.notes, file=sys.stderr)
    else:
        unknown, rules = [*reading.missing, *(missing or [])], [*reading.recode, *(recode or [])]
        cells = Table.open(table, unknown, sheet, header_row, rules)
    written = cells.cells.reset_index(drop=True)
    check_format(destination, len(written))
    more: dict[str, Any] = {}
    if hasattr(fitted, "task_"):
        if score:
            raise InputError("--score is for a repair of scores, and this model makes its own.")
        image = image or reading.image
        X = _read_inputs(cells, fitted.task_, image, image_root, skip_unreadable)
    else:
        X, more = _read_scores(cells, reading, score, fitted)
    if reading.attributes is not None:
        more["sensitive_features"] = read_attributes_like(cells, reading.attributes).loc[X.index]
    elif hasattr(fitted, "task_") and fitted.needs.attributes_at_predict:
        raise InputError(f"{model} needs attributes, and was saved from Python. Apply it there.")
    added = predictions(fitted, fitted.predict_proba(X, **more))
    write_table(beside(written, added, X.index), destination)
    if destination == DEFAULT_FILE:
        remember(destination)
    say(
        f"The model decides {operating_point(fitted)}.",
        f"Wrote {len(written)} rows to {destination}",
    )


def operating_point(fitted: Any) -> str:
    """How a fitted model decides, as a phrase."""
    threshold, origin = (
        getattr(fitted, name, None) for name in ("threshold_", "threshold_origin_")
    )
    if threshold is None:
        return "for the most probable class" if hasattr(fitted, "threshold_") else "by its own rule"
    at = (
        f"a score of {threshold:.3g}"
        if isinstance(threshold, float)
        else "each finding's threshold"
    )
    return f"at {at}, which was {origin}" if origin else f"at {at}"


def beside(written: "pd.DataFrame", added: dict[str, Any], rows: Any) -> "pd.DataFrame":
    """A table with more columns for some of its rows. A name that is taken gets ``new_``."""
    import pandas as pd

    columns: dict[str, Any] = {}
    for name, values in added.items():
        while name in written or name in columns:
            name = f"new_{name}"
        columns[name] = pd.Series(values, rows, dtype=object)
    return pd.concat([written, pd.DataFrame(columns)], axis=1)


def _read_inputs(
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


def _read_scores(
    cells: "Table", reading: "TableOptions", score: list[str] | None, fitted: "Postprocessor"
) -> tuple[Any, dict[str, Any]]:
    """The scores that a repair takes, and its features if it has any."""
    from fairreg.io.tables.scores import read_score_column, read_scores_by_finding

    if reading.score is None:
        raise InputError(
            "This repair was saved from Python, so it knows no columns. Apply it there, or make "
            "it with `fairreg repair`."
        )
    names = options.columns_named(score or reading.score, cells.cells.columns)
    scores: Any
    if isinstance(reading.score, list):
        scores = read_scores_by_finding(cells, names, fitted.classes_.tolist())
    elif len(names) > 1:
        raise InputError("This repair takes one column of scores. Name one --score.")
    else:
        scores = read_score_column(cells, names[0]).reset_index(drop=True)
    if reading.features is None:
        return scores, {}
    return scores, {"features": cells.frame(reading.features, reading.categories)}


def predictions(fitted: Any, probabilities: Any) -> dict[str, Any]:
    """The columns that the command adds."""
    classes, decided = fitted.classes_.tolist(), fitted.decide(probabilities)
    columns = {f"score_{label}": probabilities[:, k] for k, label in enumerate(classes)}
    if decided.ndim == 2:
        return columns | {f"prediction_{name}": decided[:, k] for k, name in enumerate(classes)}
    label = getattr(fitted, "repair_", fitted).pos_label
    if label in classes or classes in ([0, 1], [-1, 1]):
        positive = classes.index(label) if label in classes else 1
        columns = {"score": probabilities[:, positive], **(columns if len(classes) > 2 else {})}
    return {**columns, "prediction": decided}
