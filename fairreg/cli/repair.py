"""``fairreg repair``."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from fairreg import registry
from fairreg.cli import options
from fairreg.cli.destinations import REPAIR_FILE, claim_folder
from fairreg.cli.output import print_notes, say
from fairreg.errors import InputError, preview
from fairreg.repair.plugin import DEFAULT_POSTPROCESSOR

if TYPE_CHECKING:
    import pandas as pd

    from fairreg.datasets import Dataset
    from fairreg.io.tables.table import Table
    from fairreg.repair.base import Postprocessor

FILES = ("report.html", "results.csv", "groups.csv", REPAIR_FILE)


def repair(
    table: options.Table,
    target: Annotated[list[str], options.TARGET],
    score: Annotated[
        list[str],
        Option(help="The positive class's scores, or a column for each finding, as 'score_*'."),
    ],
    sensitive: Annotated[list[str], options.SENSITIVE],
    *,
    method: Annotated[
        str, Option(help="A post-processor from `fairreg list`.")
    ] = DEFAULT_POSTPROCESSOR,
    settings: Annotated[
        list[str] | None,
        Option("--set", help="Its parameter, as max_gap=0.05. Repeat for several."),
    ] = None,
    ordered: options.Ordered = None,
    labels: options.Labels,
    threshold: options.ScoresThreshold = None,
    constraints: Annotated[
        str | None,
        Option(
            help="equalized_odds by default; or true_positive_rate_parity, "
            "false_positive_rate_parity, demographic_parity, calibration."
        ),
    ] = None,
    max_auc_loss: Annotated[
        float | None, Option(help="0.02 with --features, else no limit.")
    ] = None,
    intersections: Annotated[
        bool, Option("--intersections", help="Equalise the joint groups too.")
    ] = False,
    level_up: options.LevelUp = None,
    incumbent: options.Incumbent = None,
    require: options.Require = None,
    features: Annotated[
        list[str] | None,
        Option(help="Columns, as a,b or 'z*', that new rows bring in place of the attributes."),
    ] = None,
    where: Annotated[
        list[str] | None, Option(help="Use only these rows, as split=validation.")
    ] = None,
    folds: Annotated[int, Option(help="For judging it on patients it was not fitted on.")] = 5,
    resamples: Annotated[int, Option(help="For intervals and the noise floor.")] = 1000,
    seed: Annotated[int | None, Option(help="0 by default.")] = None,
    out: Annotated[
        Path | None, Option(help="The folder for the report and the repair; out by default.")
    ] = None,
    reading: options.Reading,
) -> None:
    """Raise the scores of the groups that a model serves worst, without retraining it.

    It starts from the decisions in a prediction column beside the score, or else
    from those of the default audit. Each patient is then judged by a repair that
    did not see them. Where those repairs would cut ratings elsewhere than the
    saved one, and for a requirement that these rows prove, the page describes the
    saved one, and says so.

    It writes report.html, results.csv, groups.csv and repair.fairreg, which is
    fitted on all rows. --level-up is refused with --require, --incumbent and
    calibration, and so is any flag that the method does not take.
    """
    folder = claim_folder(out, "repair", FILES, table)
    from fairreg._utils.outputs import publishing
    from fairreg.data.thresholds import DEFAULT_RULE
    from fairreg.io import model_file
    from fairreg.io.tables.attributes import describe_attributes, with_orders
    from fairreg.io.tables.decisions import read_decisions
    from fairreg.io.tables.recoding import rules_for
    from fairreg.io.tables.scored_table import load_scores
    from fairreg.io.tables.scores import columns_of_findings
    from fairreg.io.tables.table import Table
    from fairreg.repair.audit import audit_repair
    from fairreg.report.tables import to_csv

    flags = {
        "constraints": constraints, "max_auc_loss": max_auc_loss,
        "intersections": intersections or None, "level_up": level_up, "require": require or None,
    }  # fmt: skip
    chosen = options.hyperparameters(
        settings, **flags, threshold=threshold, random_state=seed, pos_label=labels.positive
    )
    if "pos_label" in chosen:
        labels.positive = str(chosen.pop("pos_label"))
    threshold = str(chosen.pop("threshold")) if "threshold" in chosen else threshold
    inputs_given = {"features": bool(features), "incumbent": bool(incumbent)}
    fix = _postprocessor(method, flags, {"random_state": seed or 0} | chosen, **inputs_given)
    cells = Table.open(table, **vars(reading))
    columns, decisions = cells.matching(score), cells.matching(incumbent) if incumbent else []
    dataset = load_scores(
        cells, target=target, scores=columns, sensitive=sensitive, where=where,
        decisions=decisions, **vars(labels),
    )  # fmt: skip
    dataset = with_orders(dataset, ordered)
    if dataset.findings:
        columns = list(columns_of_findings(cells, columns, dataset.findings).values())
    elif len(columns) > 1:
        raise InputError("For one target, --score names one column: the positive class's scores.")
    inputs = _read_features(cells, features, target, dataset) if features else None
    n_notes = len(cells.notes)
    today = read_decisions(cells, decisions, dataset) if decisions else None
    rule = options.thresholds(threshold, dataset.findings)
    # Against an incumbent, the model's own operating point is neither kept nor shown.
    rule = rule or (DEFAULT_RULE if today else _own_rule(cells, columns, dataset))
    dataset = replace(dataset, notes=(*dataset.notes, *cells.notes[n_notes:]))
    fix.set_params(threshold=rule, pos_label=dataset.pos_label)
    name = f"The column{'s' * (len(columns) > 1)} {preview(columns, 3)} of {table.name}"
    audit = audit_repair(
        fix, dataset, inputs, today, folds=folds, n_boot=resamples, model_name=name
    )

    by_groups, names = fix.needs_ == "attributes", [] if inputs is None else list(inputs.columns)
    used = [*columns, *(dataset.sensitive_features.columns if by_groups else names)]
    stored = model_file.TableOptions(
        command="repair",
        missing=reading.missing or [],
        recode=rules_for(reading.recode, used),
        attributes=describe_attributes(cells, sensitive) if by_groups else None,
        score=columns if dataset.findings else columns[0],
        features=names or None,
        categories={} if inputs is None else _categories(inputs, dataset),
    )
    with publishing(folder, "repair") as staging:
        model_file.save_postprocessor(fix, staging / REPAIR_FILE, stored)
        audit.to_html(staging / "report.html")
        audit.to_csv(staging / "results.csv")
        to_csv(audit.costs, staging / "groups.csv")
    say(*audit.findings(), f"The threshold was {fix.threshold_origin_}.")
    print_notes(dataset.notes)
    say(f"Wrote {folder / 'report.html'}, {folder / 'results.csv'} and {folder / REPAIR_FILE}")


def _postprocessor(
    method: str, flags: dict[str, Any], settings: dict[str, Any], *, features: bool, incumbent: bool
) -> "Postprocessor":
    """The method, with the flags that are given, each of which it must take."""
    from fairreg.metrics.constraints import CALIBRATION
    from fairreg.repair.base import as_postprocessor

    fix = as_postprocessor(method)
    given = {name: value for name, value in flags.items() if value is not None}
    refused = [name for name in given if name not in fix.get_params()]
    if features and "features" not in fix.adjusts_by:
        refused.append("features")
    if incumbent and not fix.takes_incumbent:
        refused.append("incumbent")
    if refused:
        raise InputError(
            f"The method {method!r} takes no --{refused[0].replace('_', '-')}. Leave it out. Its "
            f"parameters, for --set, are {preview(fix.get_params(), 40)}."
        )
    if not features and fix.input_for(prefer_attributes=True) == "features":
        raise InputError(f"The method {method!r} needs --features.")
    registry.configure(fix, method, given | settings).check_params()
    fix.check_incumbent(incumbent or None)
    others = {
        "--require": fix.require,
        "--incumbent": incumbent,
        "--constraints calibration": fix.constraints == CALIBRATION,
    }
    if (given | settings).get("level_up") and (other := next(filter(others.get, others), None)):
        raise InputError(f"{other} may lower some scores, and --level-up lowers none. Keep one.")
    return fix


def _own_rule(table: "Table", scores: list[str], dataset: "Dataset") -> Any:
    """The model's own operating point if the table shows it, and else the default rule."""
    from fairreg.data.thresholds import DEFAULT_RULE
    from fairreg.io.tables.decisions import own_decisions

    own = own_decisions(table, scores, dataset)
    if own and own.threshold is None:
        raise InputError(
            f"The model's decisions in {preview(map(repr, own.columns), 3)} are no threshold on "
            "its scores, or are the same for all these rows, so there is no operating point to "
            "keep. Pass --threshold."
        )
    return own.threshold if own else DEFAULT_RULE


def _read_features(
    table: "Table", patterns: list[str], target: list[str], dataset: "Dataset"
) -> "pd.DataFrame":
    from fairreg.io.tables.target import target_names

    names = table.matching(patterns)
    for name in target_names(table, target):
        if table.header(name) in map(table.header, names):
            raise InputError(f"The target {name!r} is among --features. New rows will not have it.")
    ids = getattr(dataset.patients, "name", None)
    if not (names := [name for name in names if table.header(name) != ids]):
        raise InputError(f"--features names only {ids!r}, which holds the patients' ids.")
    return table.frame(dict.fromkeys(names))


def _categories(inputs: "pd.DataFrame", dataset: "Dataset") -> dict[str, list[str]]:
    """The text columns' values, but none that could identify a patient."""
    from fairreg.data.groups import encode_patients
    from fairreg.data.identifiers import without_ids

    shown = without_ids(inputs, encode_patients(dataset.patients, len(inputs)))[0]
    words = shown.select_dtypes(exclude=["number", "bool"])
    return {str(name): sorted(map(str, own.dropna().unique())) for name, own in words.items()}
