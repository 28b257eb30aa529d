"""``fairreg adapt``."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from fairreg.cli import options
from fairreg.cli.destinations import claim_file, claim_folder
from fairreg.cli.models import written_by
from fairreg.cli.output import operating_point, print_notes, say
from fairreg.cli.prediction import read_model_inputs
from fairreg.errors import InputError, preview

if TYPE_CHECKING:
    from fairreg.datasets import Dataset
    from fairreg.io.model_file import TableOptions

DEFAULT_FILE = Path("adapted.fairreg")
FILES = ("report.html", "results.csv", "groups.csv")
AS_IN_FIT = "By default, as `fairreg fit` was told."


def adapt(
    model: Annotated[Path, Argument(help="A saved model.")],
    table: Annotated[
        Path, Argument(help="This site's labelled cases, 50 to 500 of them.", metavar="TABLE")
    ],
    *,
    target: Annotated[list[str] | None, Option(help=f"{options.TARGET.help} {AS_IN_FIT}")] = None,
    sensitive: Annotated[
        list[str] | None, Option(help=f"{options.SENSITIVE.help} {AS_IN_FIT}")
    ] = None,
    labels: options.Labels,
    image: options.Image = None,
    image_root: options.ImageRoot = None,
    skip_unreadable: options.SkipUnreadable = False,
    where: Annotated[list[str] | None, Option(help="Use only these rows, as site=north.")] = None,
    threshold: Annotated[
        str | None, Option(help=f"{options.THRESHOLD.help} By default the model's own rule.")
    ] = None,
    encoder: Annotated[str | None, Option(help="Where the model's backbone is now.")] = None,
    folds: Annotated[int, Option(help="For judging it on patients it was not fitted on.")] = 5,
    seed: Annotated[int, Option(help="For those folds.", min=0)] = 0,
    embed_backbone: Annotated[
        bool, Option("--embed-backbone", help="Store its weights too; by default if MODEL does.")
    ] = False,
    out: Annotated[
        Path | None,
        Option(help=f"The adapted model; {DEFAULT_FILE} by default. Its audit goes beside it."),
    ] = None,
    reading: options.Reading,
) -> None:
    """Adapt a saved model to another hospital, from a few of its labelled cases.

    The table is read as `fairreg fit` read the training table. Name the columns
    where this site's differ, or if the model was saved from Python. With too few
    cases, nothing is written.
    """
    out = claim_file(out, DEFAULT_FILE, partial(written_by, "adapt"), model, table)
    folder = claim_folder(None, "adapt", FILES, table, default=out.with_name(f"{out.stem}-audit"))
    from fairreg._utils.outputs import publishing
    from fairreg.deployment import models
    from fairreg.deployment.adapter import SiteAdapter
    from fairreg.io.model_file import holds_backbone, read_table_options
    from fairreg.io.tables.attributes import read_attributes_like
    from fairreg.io.tables.image_paths import keep_readable
    from fairreg.io.tables.recoding import rules_for
    from fairreg.io.tables.scored_table import load_scores
    from fairreg.io.tables.table import Table
    from fairreg.loading import load
    from fairreg.methods import storage
    from fairreg.report.tables import to_csv

    adapter = SiteAdapter(load(model, encoder=encoder), folds=folds, random_state=seed)
    models.check_model(adapter.model)
    stored, task = read_table_options(model), models.innermost(adapter.model).task_
    if adapter.needs.attributes_at_predict and stored.attributes is None:
        raise InputError(f"{model} needs attributes, and was saved from Python. Adapt it there.")
    asked = _label_options(stored, target, sensitive, labels)
    image, reading.missing = image or stored.image, [*stored.missing, *(reading.missing or [])]
    rules = [*stored.recode, *(reading.recode or [])]
    # The training table's rules for its labels may name columns that this one lacks.
    present = Table.open(table, (), reading.sheet, reading.header_row).cells.columns
    reading.recode = list(dict.fromkeys([*rules_for(stored.labels.get("recode"), present), *rules]))
    cells = Table.open(table, **vars(reading))
    if image is not None and skip_unreadable:
        keep_readable(cells, image, image_root)
    patient = labels.patient or stored.patient_column(present)
    local = load_scores(cells, scores=[], where=where, patient=patient, **asked)
    X = read_model_inputs(cells, task, image, image_root, skip_unreadable=False)
    attributes = local.sensitive_features
    if stored.attributes is not None:
        attributes = read_attributes_like(cells, stored.attributes)
    y, adapter.pos_label = _as_classes_of(adapter, local, findings=task.findings)
    adapter.threshold = options.thresholds(threshold, task.classes if task.findings else ())
    patients = range(len(local)) if local.patients is None else local.patients
    adapter.fit(X, y, sensitive_features=attributes, patients=patients)
    if (audit := adapter.audit_) is None:
        raise InputError(f"{table} has too few cases, so nothing was written.")

    audit = replace(audit, before=replace(audit.before, notes=cells.distinct_notes()))
    # This site's own ways to write its columns hold for its new rows too.
    used = [*getattr(X, "columns", []), *(attributes.columns if stored.attributes else [])]
    kept = replace(
        stored, command="adapt", image=image, missing=reading.missing,
        recode=rules_for(rules, used), labels=stored.labels | {"patient": patient},
    )  # fmt: skip
    with publishing(folder, "adapt") as staging:
        audit.to_html(staging / "report.html")
        audit.to_csv(staging / "results.csv")
        to_csv(audit.groups, staging / "groups.csv")
        storage.save(
            adapter, out, embed_backbone=embed_backbone or holds_backbone(model), table=kept
        )
    say(*adapter.findings_)
    print_notes(audit.before.notes)
    say(f"The model decides {operating_point(adapter)}.")
    say(f"Wrote {out} and {folder / 'report.html'}")


def _label_options(
    stored: "TableOptions", target: Any, sensitive: Any, labels: options.Labels
) -> dict[str, Any]:
    """How to read the labels and the attributes: as told, or else as the training table was."""
    if stored.attributes is not None and sensitive and sensitive != list(stored.attributes):
        raise InputError(
            f"The model needs the attributes {preview(stored.attributes)} to predict, and is "
            "audited by those. Leave --sensitive out."
        )
    own = {"positive": labels.positive, "negative": labels.negative, "separator": labels.separator}
    # The training table's words for its classes belong to its own column.
    same_column = not target or target == stored.labels.get("target")
    inherited = stored.labels if same_column and own == dict.fromkeys(own) else {}
    asked = {name: inherited.get(name, value) for name, value in own.items()}
    asked["target"] = target or stored.labels.get("target")
    asked["sensitive"] = sensitive or stored.labels.get("sensitive", list(stored.attributes or ()))
    if lacking := [f"--{name}" for name in ("target", "sensitive") if not asked[name]]:
        raise InputError(
            f"The model file does not say which columns to read. Give {' and '.join(lacking)}."
        )
    return asked


def _as_classes_of(adapter: Any, local: "Dataset", *, findings: bool) -> tuple[Any, Any]:
    """The labels in the model's own words, and the positive one if the model names none."""
    import pandas as pd

    from fairreg.data.groups import positive_class
    from fairreg.io.tables.words import find_value

    if findings and local.pos_label is not None:  # The table has one of them, in its own words.
        name = find_value(local.pos_label, pd.Series(adapter.model.classes_))
        listed = isinstance(name, str)
        return local.y.eq(local.pos_label).rename(name if listed else local.y.name), None
    if findings or local.findings:
        return local.y, None
    classes, label = adapter.model.classes_, adapter.positive_label
    spelt = {own: find_value(own, pd.Series(classes)) for own in local.y.unique().tolist()}
    if local.pos_label is not None and spelt[local.pos_label] is not None:
        label = spelt[local.pos_label]
    if local.pos_label is not None and len(classes) == 2 and len(spelt) <= 2:
        # A table that names its positive class may have its own words for the two.
        positive = positive_class(classes, label)
        spelt = {
            own: classes[positive if own == local.pos_label else 1 - positive] for own in spelt
        }
    if strangers := [repr(own) for own, known in spelt.items() if known is None]:
        raise InputError(
            f"The column {local.y.name!r} holds {preview(strangers)}, and the model's classes are "
            f"{preview(map(repr, classes.tolist()))}. Rename them with --recode, or of two name "
            "the one that means disease with --positive."
        )
    return local.y.map(spelt), label
