"""``fairreg export``."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import fairreg
from fairreg.cli import options
from fairreg.cli.destinations import claim_file, is_remembered, remember
from fairreg.cli.output import operating_point, print_notes, print_table, say
from fairreg.cli.prediction import open_rows, read_model_inputs, read_scores
from fairreg.errors import import_extra, preview

if TYPE_CHECKING:
    from fairreg.io.model_file import TableOptions

DEFAULT_FILE = Path("model.onnx")
MOST_LISTED = 40


def export(
    model: Annotated[Path, Argument(help="A saved model.")],
    *,
    out: Annotated[Path | None, Option(help=f"The file; {DEFAULT_FILE} by default.")] = None,
    check: Annotated[
        Path | None, Option(help="A table, or a folder of images, to compare the file on.")
    ] = None,
    image: options.Image = None,
    image_root: options.ImageRoot = None,
    encoder: Annotated[str | None, Option(help="Where the model's backbone is now.")] = None,
    reading: options.Reading,
) -> None:
    """Write a model as one ONNX file, which onnxruntime runs without fairreg."""
    destination = claim_file(out, DEFAULT_FILE, is_remembered, model, check or model)
    import_extra("onnxscript", "onnx")  # Before a backbone is loaded.
    from fairreg.io.model_file import read_table_options

    loaded, stored, X = fairreg.load(model, encoder=encoder), read_table_options(model), None
    fitted, checked = getattr(loaded, "best_estimator_", loaded), "made-up rows"
    if check is not None:
        task = getattr(fitted, "task_", None)  # A repair has no task.
        cells, image, image_root = open_rows(check, task, stored, image, image_root, reading)
        if task is None:
            X = read_scores(cells, stored, None, fitted.classes_.tolist())
        else:
            X = read_model_inputs(cells, task, image, image_root, skip_unreadable=False)
        checked += f" and the {len(X)} {'scores' if task is None else 'rows'} of {check}"
    inputs = fairreg.export(fitted, destination, check=X)
    if destination == DEFAULT_FILE:
        remember(destination)
    listed = list(inputs.items())[:MOST_LISTED]
    print_table(["Input", "Type", "Shape", "Values"], (_row(*each) for each in listed))
    if len(inputs) > len(listed):
        say(f"The file's metadata lists {len(inputs) - len(listed)} more inputs.")
    print_notes(_left_to_the_server(stored))
    say(f"The model decides {operating_point(fitted)}.")
    say(f"Wrote {destination}, which agrees with the model on {checked}.")


def _row(name: str, about: dict[str, Any]) -> list[str]:
    values = about.get("scale") or preview(about.get("values") or about.get("columns", []))
    if about.get("ignored") or about.get("values") == []:
        values = "any; the model does not use it"
    if "white" in about:
        values = f"RGB, with black at {about['black']:g} and white at {about['white']:g}"
    return [name, about["type"], f"({', '.join(map(str, about['shape']))})", values]


def _left_to_the_server(stored: "TableOptions") -> Iterator[str]:
    """What ``fairreg predict`` does to a table's cells before the model sees them."""
    flags = [
        *(f"--missing {word}" for word in stored.missing),
        *(f"--recode {rule}" for rule in stored.recode),
        *(f"--sensitive {spec}" for spec in stored.attributes or () if {":", "="} & set(spec)),
    ]
    if flags and (stored.attributes or not stored.image):
        yield (
            f"The table was read with {', '.join(flags)}. The file does not do that, so the "
            "server must: it gives the values above, and NaN or an empty string for a missing one."
        )
