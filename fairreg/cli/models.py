"""``fairreg fit``."""

import inspect
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import fairreg
from fairreg import registry
from fairreg._utils.outputs import earlier_run, withdraw
from fairreg.cli import options
from fairreg.cli.destinations import claim_file, claim_folder
from fairreg.cli.output import operating_point, print_notes, say
from fairreg.errors import InputError, ModelFileError

SEARCH = "search"
DEFAULT_FILE = Path("model.fairreg")
AUDIT_FILES = (
    "report.html",
    "results.csv",
    "groups.csv",
    "decision_curves.csv",
    "requirements.csv",
    "trends.csv",
    "scores.csv",
)


def fit(
    table: options.Table,
    target: Annotated[list[str], options.TARGET],
    sensitive: Annotated[list[str], options.SENSITIVE],
    *,
    method: Annotated[
        str, Option(help="A name from `fairreg list`, or search for FairSearch.")
    ] = "fcro",
    ordered: options.Ordered = None,
    labels: options.Labels,
    inputs: options.Inputs,
    encoder: options.Encoder = None,
    settings: options.Settings = None,
    threshold: Annotated[str | None, options.THRESHOLD] = None,
    incumbent: options.Incumbent = None,
    require: options.Require = None,
    level_up: options.LevelUp = None,
    validation: Annotated[
        float | None, Option(help="The share of rows for thresholds and epochs.")
    ] = None,
    seed: Annotated[int | None, Option(help="0 by default.")] = None,
    embed_backbone: Annotated[
        bool, Option("--embed-backbone", help="Store its weights too.")
    ] = False,
    out: Annotated[Path | None, Option(help=f"The model file; {DEFAULT_FILE} by default.")] = None,
    test_size: Annotated[
        float | None,
        Option(help="The share of patients to hold out. Their audit goes into MODEL-audit/."),
    ] = None,
    reading: options.Reading,
    encoding: options.Encoding,
) -> None:
    """Train one method on all the rows but those of a test split, and save it.

    A split's validation rows set the threshold and the epoch. With --validation
    or --method search, they first join the training rows.

    --method search and --method repair also take --incumbent, --require and
    --no-level-up. With --test-size, the audit checks the requirement, and the
    change from the incumbent is printed.
    """
    out = claim_file(out, DEFAULT_FILE, partial(written_by, "fit"), table)
    audit_folder = out.with_name(f"{out.stem}-audit")
    if test_size is not None:
        claim_folder(None, "fit", AUDIT_FILES, table, default=audit_folder)
    from fairreg.data.targets import read_target
    from fairreg.datasets import load_table
    from fairreg.io.tables.attributes import describe_attributes, with_orders
    from fairreg.io.tables.table import Table

    promises = {"require": require or None, "level_up": level_up}
    params = options.hyperparameters(
        settings, encoder=encoder, threshold=threshold, random_state=seed,
        pos_label=labels.positive, **promises,
    )  # fmt: skip
    _check_promises(method, **promises, incumbent=incumbent or None)
    params = {name: value for name, value in promises.items() if value is not None} | params
    reopened = partial(Table.open, table, **vars(reading))
    flags = vars(labels) | vars(inputs) | vars(reading)
    in_use = reopened().matching(incumbent) if incumbent else []
    if inputs.features is None:  # New patients will not come with today's decisions.
        flags["drop"] = [*flags["drop"], *in_use]
    dataset = load_table(table, target=target, sensitive=sensitive, check_images=True, **flags)
    dataset = with_orders(dataset, ordered)
    cross_fits = _cross_fits(method)
    if cross_fits and validation:
        raise InputError(f"The {method} holds out folds of its own, so leave --validation out.")
    task, _ = read_target(dataset.y)
    if task.shape[1] == 2:
        task.positive(dataset.pos_label)
    from fairreg.cli import held_out

    if test_size is not None:
        dataset, test = held_out.split_off(dataset, test_size, seed or 0)
    dataset, held = held_out.follow_split(dataset, pool=cross_fits or validation is not None)
    from fairreg.io.model_file import TableOptions
    from fairreg.io.tables.recoding import rules_for
    from fairreg.methods import adapters, storage

    params = {"pos_label": dataset.pos_label, "random_state": seed or 0} | params
    params["encoder"] = encoding.around(params.get("encoder", encoder))
    if isinstance(rule := params.get("threshold", threshold), str):
        params["threshold"] = options.thresholds(rule, dataset.findings)
    arguments: dict[str, Any] = {"patients": held_out.patients_of(dataset), "text": dataset.text}
    if not cross_fits:
        arguments["validation"] = (held.X, held.y, held.sensitive_features) if held else validation
    if in_use:
        arguments["incumbent"], dataset = held_out.decisions_of(reopened(), in_use, dataset)
    if test_size is not None:  # Read now, so that a bad cell is not found after the training.
        today = held_out.decisions_of(reopened(), in_use, test)[0] if in_use else None
    model = _saveable_model(method, params)
    model.fit(dataset.X, dataset.y, sensitive_features=dataset.sensitive_features, **arguments)
    fitted, record = (
        (model.best_estimator_, model.to_record()) if method == SEARCH else (model, None)
    )

    used, attributes = list(getattr(dataset.X, "columns", [])), None
    if adapters.needs_of(fitted).attributes_at_predict:
        attributes = describe_attributes(reopened(), sensitive)
        used += list(dataset.sensitive_features.columns)
    rules = rules_for(reading.recode, used)
    told = {"target": target, "sensitive": sensitive} | vars(labels)
    told["recode"] = rules_for(reading.recode, [*target, *dataset.sensitive_features.columns])
    stored = TableOptions(
        "fit", inputs.image, reading.missing or [], rules, attributes, labels=told
    )
    if (run := earlier_run(audit_folder)) and run.command == "fit":
        withdraw(audit_folder)  # It would pass for the new model's.
    storage.save(fitted, out, embed_backbone=embed_backbone, search=record, table=stored)
    say(*getattr(model, "findings_", []))
    print_notes(dataset.notes)
    say(f"The model decides {operating_point(fitted)}.", f"Wrote {out}")
    if test_size is not None:
        held_out.audit_model(
            fitted, test, reopened().cells, audit_folder, out.name, seed or 0,
            require=params.get("require"), incumbent=today,
        )  # fmt: skip


def _check_promises(method: str, **given: Any) -> None:
    """Refuse a flag that the method does not take, or that another flag overrides."""
    for name in (name for name, value in given.items() if value is not None):
        made = fairreg.FairSearch if method == SEARCH else registry.resolve("debiaser", method)
        if name not in {
            *inspect.signature(made).parameters,
            *inspect.signature(made.fit).parameters,
        }:
            flag = "no-level-up" if given[name] is False else name.replace("_", "-")
            raise InputError(
                f"{method} takes no --{flag}. Use --method search, or --method repair --set "
                f"estimator={method}."
            )
    if given["level_up"] and (other := next((n for n in ("require", "incumbent") if given[n]), "")):
        raise InputError(f"--{other} makes a promise of its own in place of --level-up. Keep one.")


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


def written_by(command: str, path: Path) -> bool:
    """Whether this command wrote a model file."""
    from fairreg.io.model_file import read_table_options

    try:
        return read_table_options(path).command == command
    except ModelFileError:
        return False
