"""``fairreg fit`` and ``fairreg predict``."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from fairreg import registry
from fairreg.cli import options
from fairreg.cli.output import print_notes
from fairreg.errors import InputError

SEARCH = "search"


def fit(
    table: options.Table,
    target: Annotated[str, options.TARGET],
    sensitive: Annotated[list[str], options.SENSITIVE],
    method: Annotated[
        str, Option(help="A name from `fairreg list`, or search for FairSearch.")
    ] = "fcro",
    image: options.Image = None,
    patient: options.Patient = None,
    positive: options.Positive = None,
    text: options.Text = None,
    features: options.Features = None,
    drop: options.Drop = None,
    missing: options.Missing = None,
    text_columns: options.TextColumns = None,
    sheet: options.Sheet = None,
    encoder: options.Encoder = None,
    settings: options.Settings = None,
    threshold: Annotated[str | None, options.THRESHOLD] = None,
    validation: Annotated[
        float | None, Option(help="The share of rows for thresholds and epochs.")
    ] = None,
    seed: int = 0,
    embed_backbone: Annotated[
        bool, Option("--embed-backbone", help="Store its weights too.")
    ] = False,
    out: Annotated[Path, Option(help="The model file.")] = Path("model.fairreg"),
) -> None:
    """Train one method on all the rows, and save it."""
    import fairreg
    from fairreg import storage
    from fairreg.datasets import load_table
    from fairreg.groups import encode_labels, positive_class

    _check_destination(out, table)
    dataset = load_table(
        table, target=target, sensitive=sensitive, image=image, patient=patient, text=text,
        features=options.names(features) or None, drop=options.names(drop), positive=positive,
        missing=missing or (), text_columns=options.names(text_columns), sheet=sheet,
    )  # fmt: skip
    classes, _ = encode_labels(dataset.y)
    if len(classes) == 2:
        positive_class(classes, dataset.pos_label)
    params = {"encoder": encoder or "auto", "pos_label": dataset.pos_label, "random_state": seed}
    params |= ({"threshold": threshold} if threshold else {}) | options.hyperparameters(settings)
    arguments = {"patients": dataset.patients, "text": dataset.text}
    if method == SEARCH:
        if validation:
            raise InputError("The search holds out folds of its own, so leave --validation out.")
        model = registry.configure(fairreg.FairSearch(), SEARCH, params)
    else:
        model, arguments["validation"] = registry.create(method, **params), validation  # type: ignore[assignment]
    model.fit(dataset.X, dataset.y, sensitive_features=dataset.sensitive_features, **arguments)
    fitted, record = (
        (model.best_estimator_, model.to_record()) if method == SEARCH else (model, None)
    )
    reading = {"image": image, "missing": missing or []}
    storage.save(fitted, out, embed_backbone=embed_backbone, search=record, table=reading)
    if method == SEARCH:
        print("\n".join(model.findings_))
    print_notes(dataset.notes)
    print(f"Wrote {out}")


def predict(
    model: Annotated[Path, Argument(help="A saved model.")],
    table: options.Table,
    image: options.Image = None,
    missing: options.Missing = None,
    sheet: options.Sheet = None,
    encoder: Annotated[str | None, Option(help="Where the model's backbone is now.")] = None,
    out: Annotated[Path, Option(help="The CSV file to write.")] = Path("scores.csv"),
) -> None:
    """Write the table's rows again, in order, with the model's scores and predictions."""
    from fairreg import storage
    from fairreg.datasets import load_inputs
    from fairreg.files import atomic_path
    from fairreg.report.tables import to_csv

    _check_destination(out, table, model)
    loaded = storage.load(model, encoder=encoder)
    fitted, reading = getattr(loaded, "best_estimator_", loaded), storage.table_options(model)
    task, image = fitted.task_, image or reading.get("image")
    if task.kind == "images" and image is None:
        raise InputError("The model takes images. Name the column of their paths with --image.")
    described = zip(task.columns or [], task.source.state.get("columns", []), strict=False)
    categories: Any = {name: c["categories"] for name, c in described if "categories" in c}
    written, X = load_inputs(
        table, image=image, columns=task.columns, text_columns=categories, sheet=sheet,
        missing=[*reading.get("missing", []), *(missing or [])],
    )  # fmt: skip
    for name, values in _predictions(fitted, X).items():
        while name in written:
            name = f"new_{name}"
        written[name] = values
    with atomic_path(out) as temporary:
        to_csv(written, temporary)
    print(f"Wrote {len(written)} rows to {out}")


def _predictions(fitted: Any, X: Any) -> dict[str, Any]:
    probabilities, classes = fitted.predict_proba(X), fitted.classes_.tolist()
    columns = {f"score_{label}": probabilities[:, k] for k, label in enumerate(classes)}
    if fitted.pos_label in classes or classes == [0, 1]:
        positive = classes.index(fitted.pos_label) if fitted.pos_label in classes else 1
        columns = {"score": probabilities[:, positive], **(columns if len(classes) > 2 else {})}
    return {**columns, "prediction": fitted.decide(probabilities)}


def _check_destination(out: Path, *sources: Path) -> None:
    if out.is_dir():
        raise InputError(f"--out {out} is a folder. Name a file.")
    if any(out.resolve() == source.resolve() for source in sources):
        raise InputError(f"--out {out} would overwrite the input. Name another file.")
