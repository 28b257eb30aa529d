"""``fairreg fit``."""

import inspect
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import fairreg
from fairreg import registry
from fairreg.cli import held_out, options
from fairreg.cli.destinations import check_file, taken
from fairreg.cli.output import print_notes, say
from fairreg.cli.prediction import operating_point
from fairreg.errors import InputError, ModelFileError

if TYPE_CHECKING:
    from fairreg.datasets import Dataset

SEARCH = "search"
DEFAULT_FILE = Path("model.fairreg")


def fit(
    table: options.Table,
    target: Annotated[list[str], options.TARGET],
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
    seed: Annotated[int | None, Option(help="0 by default.")] = None,
    embed_backbone: Annotated[
        bool, Option("--embed-backbone", help="Store its weights too.")
    ] = False,
    out: Annotated[Path | None, Option(help=f"The model file; {DEFAULT_FILE} by default.")] = None,
    split: options.Split = None,
    header_row: options.HeaderRow = None,
    recode: options.Recode = None,
    skip_unreadable: options.SkipUnreadable = False,
    separator: options.Separator = None,
    negative: options.Negative = None,
    image_root: options.ImageRoot = None,
    slices: options.Slices = None,
    pooling: options.Pooling = None,
    window: options.Window = None,
    test_size: Annotated[
        float | None,
        Option(help="The share of patients to hold out. Their audit goes into MODEL-audit/."),
    ] = None,
) -> None:
    """Train one method on all the rows but those of a test split, and save it."""
    if out is None and DEFAULT_FILE.exists() and not _written_by_fit(DEFAULT_FILE):
        raise taken(DEFAULT_FILE)
    out = out or DEFAULT_FILE
    check_file(out, table)
    audit_folder = None if test_size is None else held_out.check_audit_folder(out, table)
    from fairreg.data.targets import read_target
    from fairreg.datasets import load_table

    params = options.hyperparameters(
        settings, encoder=encoder, threshold=threshold, random_state=seed, pos_label=positive
    )
    dataset = load_table(
        table, target=target, sensitive=sensitive, image=image, patient=patient, text=text,
        features=options.names(features) or None, drop=options.names(drop), positive=positive,
        missing=missing or (), text_columns=options.names(text_columns), sheet=sheet, split=split,
        header_row=header_row, recode=recode or (), check_images=True,
        skip_unreadable=skip_unreadable, separator=separator, negative=negative,
        image_root=image_root,
    )  # fmt: skip
    cross_fits = _cross_fits(method)
    if cross_fits and validation:
        raise InputError(f"The {method} holds out folds of its own, so leave --validation out.")
    labels, _ = read_target(dataset.y)
    if labels.shape[1] == 2:
        labels.positive(dataset.pos_label)
    if test_size is not None:
        dataset, test = held_out.split_off(dataset, test_size, seed or 0)
    dataset, held = _follow_split(dataset, pool=cross_fits or validation is not None)
    from fairreg.io.model_file import TableOptions
    from fairreg.io.tables.attributes import describe_attributes
    from fairreg.io.tables.recoding import rules_for
    from fairreg.io.tables.table import Table
    from fairreg.methods import protocol, storage

    params = {"pos_label": dataset.pos_label, "random_state": seed or 0} | params
    params["encoder"] = options.encoder_for(params.get("encoder", encoder), slices, pooling, window)
    if isinstance(rule := params.get("threshold", threshold), str):
        params["threshold"] = options.thresholds(rule, dataset.findings)
    arguments: dict[str, Any] = {"patients": held_out.patients_of(dataset), "text": dataset.text}
    if not cross_fits:
        arguments["validation"] = (held.X, held.y, held.sensitive_features) if held else validation
    model = _saveable_model(method, params)
    model.fit(dataset.X, dataset.y, sensitive_features=dataset.sensitive_features, **arguments)
    fitted, record = (
        (model.best_estimator_, model.to_record()) if method == SEARCH else (model, None)
    )

    reopened = partial(Table.open, table, missing or (), sheet, header_row, recode or ())
    used, attributes = list(getattr(dataset.X, "columns", [])), None
    if protocol.needs_of(fitted).attributes_at_predict:
        attributes = describe_attributes(reopened(), sensitive)
        used += list(dataset.sensitive_features.columns)
    reading = TableOptions("fit", image, missing or [], rules_for(recode, used), attributes)
    held_out.withdraw_audit(out)
    storage.save(fitted, out, embed_backbone=embed_backbone, search=record, table=reading)
    say(*getattr(model, "findings_", []))
    print_notes(dataset.notes)
    say(f"The model decides {operating_point(fitted)}.", f"Wrote {out}")
    if audit_folder:
        held_out.audit_model(fitted, test, reopened().cells, audit_folder, out.name, seed or 0)


def _cross_fits(method: str) -> bool:
    """Whether the method holds out folds of its own, and takes no validation rows."""
    if method == SEARCH:
        return True
    return (
        "validation" not in inspect.signature(registry.resolve("debiaser", method).fit).parameters
    )


def _saveable_model(method: str, params: dict[str, Any]) -> Any:
    from fairreg.methods.storage import check_saveable

    if method == SEARCH:
        return registry.configure(fairreg.FairSearch(), SEARCH, params)
    # A classifier that cannot be saved may also lack the parameters, which would hide the cause.
    check_saveable(registry.resolve("debiaser", method)())
    model = registry.create(method, **params)
    check_saveable(model)
    return model


def _written_by_fit(path: Path) -> bool:
    from fairreg.io.model_file import read_table_options

    try:
        return read_table_options(path).command == "fit"
    except ModelFileError:
        return False


def _follow_split(dataset: "Dataset", *, pool: bool) -> "tuple[Dataset, Dataset | None]":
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
