"""``fairreg audit``."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from fairreg.cli import options
from fairreg.cli.destinations import claim_folder
from fairreg.errors import InputError

FILES = (
    "report.html", "results.csv", "groups.csv", "decision_curves.csv", "requirements.csv",
    "trends.csv", "subgroups.csv", "explanation.csv", "standardised.csv",
)  # fmt: skip
NOT_PASSED = 3  # The exit status. 1 is an error, and 2 a misuse of the flags.


def audit(
    table: options.Table,
    *,
    target: Annotated[list[str] | None, options.TARGET] = None,
    score: Annotated[
        list[str] | None,
        Option(help="The column of scores, or one for each class or finding, as 'score_*'."),
    ] = None,
    sensitive: Annotated[list[str] | None, options.SENSITIVE] = None,
    ordered: options.Ordered = None,
    labels: options.Labels,
    threshold: options.ScoresThreshold = None,
    require: options.Require = None,
    within: Annotated[
        str | None, Option(help="A confounder to judge gaps within, such as site.")
    ] = None,
    metric: Annotated[list[str] | None, Option(help="Further metrics to judge.")] = None,
    resamples: Annotated[int, Option(help="For intervals and the noise floor.")] = 1000,
    seed: int = 0,
    out: Annotated[
        Path | None, Option(help="The folder for report.html and results.csv; out by default.")
    ] = None,
    where: Annotated[
        list[str] | None, Option(help="Audit only these rows, as split=test. Repeat for several.")
    ] = None,
    decision: Annotated[
        list[str] | None,
        Option(
            help="The model's own decisions, in place of a threshold; for each finding, if several."
        ),
    ] = None,
    against: Annotated[
        list[str] | None,
        Option(help="A new model's scores, or its decisions: what does the change cost, and whom?"),
    ] = None,
    against_threshold: Annotated[
        str | None, Option(help="The new model's threshold, if it has its own.")
    ] = None,
    explore: Annotated[
        bool, Option("--explore", help="Also search the other columns for subgroups.")
    ] = False,
    candidates: Annotated[
        list[str] | None, Option(help="The columns to explore, as a,b,c.")
    ] = None,
    explain: Annotated[
        bool,
        Option("--explain", help="Split the gaps into case mix, threshold and discrimination."),
    ] = False,
    covariate: Annotated[
        list[str] | None,
        Option(help="A column that may explain a gap, such as view. Repeat for several."),
    ] = None,
    value: Annotated[
        str | None, Option(help="Audit this number per row instead, such as a Dice score.")
    ] = None,
    greater_is_better: Annotated[
        bool | None, Option("--higher-is-better/--lower-is-better", help="For --value.")
    ] = None,
    model_name: Annotated[str | None, Option(help="What the report calls the model.")] = None,
    reading: options.Reading,
) -> None:
    """Tell bias from sampling noise in any model's scores, decisions or values.

    With --require, the exit status is 3 unless every group passes.

    It writes report.html, results.csv and groups.csv, and for probabilities
    decision_curves.csv. --require adds requirements.csv, --ordered trends.csv,
    --within standardised.csv, --explore subgroups.csv and --explain
    explanation.csv.

    --explore searches all columns but the target, ids and the model's outputs.
    --covariate implies --explain and takes bands, as size:5,10; the column of
    --within counts as a covariate.
    """
    explore, explain = explore or bool(candidates), explain or bool(covariate)
    of_a_classifier = {
        "--target": target, "--score": score, "--decision": decision, "--against": against,
        "--positive": labels.positive, "--metric": metric, "--explore": explore,
        "--threshold": threshold, "--separator": labels.separator,
        "--negative": labels.negative is not None, "--require": require, "--ordered": ordered,
        "--explain": explain,
    }  # fmt: skip
    conflicts = {
        **{("--value", flag): value and given for flag, given in of_a_classifier.items()},
        ("--decision", "--threshold"): decision and threshold,
        ("--decision", "--against-threshold"): decision and against_threshold,
        ("--explore", "--against"): explore and against,
        ("--explain", "--against"): explain and against,
        ("--score with --decision", "--against"): score and decision and against,
    }
    for (one, other), both in conflicts.items():
        if both:
            raise InputError(f"{one} does not go with {other}. Leave out one of them.")
    lacking = {
        "--sensitive": not (sensitive or ordered),
        "--target": not (value or target),
        "--score, --decision or --value": not (value or decision or options.names(score)),
        "--against, which --against-threshold is for": against_threshold and not against,
        "--value, which the better direction is for": greater_is_better is not None and not value,
    }
    if absent := [flag for flag, lacks in lacking.items() if lacks]:
        raise InputError(f"Missing option {absent[0]}.")
    from fairreg.data.requirements import check_requirement

    check_requirement(require)
    out = claim_folder(out, "audit", FILES, table)
    from fairreg.auditing.explanation import explain_audit
    from fairreg.cli.audit_output import write_audit
    from fairreg.cli.audit_table import TableAudit
    from fairreg.io.tables.attributes import attribute_columns
    from fairreg.io.tables.scored_table import load_scores, load_values
    from fairreg.io.tables.table import Table

    cells = Table.open(table, **vars(reading))
    named = set(map(cells.header, attribute_columns(cells, sensitive or [])))
    implied = [c for c in attribute_columns(cells, ordered or []) if cells.header(c) not in named]
    specs = [*(sensitive or []), *implied, *filter(None, [within])]
    scores, decisions = cells.matching(score), cells.matching(decision)
    if value:
        dataset = load_values(cells, value, specs, where, labels.patient)
    else:
        dataset = load_scores(
            cells, target=target or [], scores=scores, decisions=decisions, sensitive=specs,
            where=where, **vars(labels),
        )  # fmt: skip
    job = TableAudit(
        cells,
        dataset,
        target or [],
        bool(within),
        metric,
        resamples,
        seed,
        model_name,
        require,
        ordered,
    )
    if value:
        return write_audit(job.of_values(value, greater_is_better), out)
    model = job.model(scores, decisions, threshold)
    if against:
        pair = job.of_two(model, against, against_threshold or threshold)
        write_audit(pair, out)
        return _exit_unless(pair.passed)
    subgroups = job.subgroups(model, options.names(candidates)) if explore else None
    covariates = job.covariates(model, covariate or []) if explain else []
    found = job.of_one(model)
    write_audit(found, out, subgroups, explain_audit(found, covariates) if explain else None)
    return _exit_unless(found.passed)


def _exit_unless(passed: bool | None) -> None:
    if passed is False:
        raise Exit(NOT_PASSED)
