"""``fairreg monitor``."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from fairreg._utils.outputs import REPORT, publishing
from fairreg.cli import options
from fairreg.cli.audit import NOT_PASSED
from fairreg.cli.destinations import claim_folder
from fairreg.cli.output import print_notes, say
from fairreg.errors import InputError, preview

FILES = (REPORT, "results.csv", "alarms.csv")


def monitor(
    table: options.Table,
    *,
    target: Annotated[list[str], options.TARGET],
    score: Annotated[
        list[str] | None,
        Option(help="The column of scores, or one for each class or finding, as 'score_*'."),
    ] = None,
    sensitive: Annotated[list[str], options.SENSITIVE],
    period: Annotated[
        str, Option("--period", "--periods", help="The column of dates, or of labels as 2026Q1.")
    ],
    every: Annotated[
        str | None, Option(help="Gather dates by day, week, month, quarter or year.")
    ] = None,
    baseline: Annotated[
        list[str] | None,
        Option(help="The period to compare with; the first by default. Repeat for several."),
    ] = None,
    labels: options.Labels,
    threshold: Annotated[
        str | None,
        Option(
            help=f"{options.THRESHOLD.help} A rule is applied once, at the baseline. By default "
            "the table's prediction column, or else prevalence."
        ),
    ] = None,
    decision: Annotated[
        list[str] | None, Option(help="The model's own decisions, in place of a threshold.")
    ] = None,
    require: options.Require = None,
    out: Annotated[
        Path | None, Option(help="The folder for report.html and the tables; out by default.")
    ] = None,
    where: Annotated[
        list[str] | None, Option(help="Use only these rows, as site=north. Repeat for several.")
    ] = None,
    model_name: Annotated[str | None, Option(help="What the report calls the model.")] = None,
    reading: options.Reading,
) -> None:
    """Follow a model's errors in every group over time. Rows may still await their label.

    The exit status is 3 if there is an alarm.

    It writes report.html, results.csv and alarms.csv.
    """
    if decision and threshold:
        raise InputError("--decision does not go with --threshold. Leave out one of them.")
    if not (decision or options.names(score)):
        raise InputError("Missing option --score or --decision.")
    from fairreg.auditing import monitoring
    from fairreg.data.late_labels import with_stand_ins
    from fairreg.data.requirements import check_requirement
    from fairreg.io.tables.decisions import Decisions, own_decisions, read_decisions
    from fairreg.io.tables.scored_table import load_scores
    from fairreg.io.tables.table import Table
    from fairreg.io.tables.target import target_names
    from fairreg.report.tables import to_csv

    check_requirement(require)
    out = claim_folder(out, "monitor", FILES, table)
    cells = Table.open(table, **vars(reading))
    scores, decisions = cells.matching(score), cells.matching(decision)
    data = load_scores(
        cells, target=target, scores=scores, decisions=decisions, sensitive=sensitive, where=where,
        late_labels=True, **vars(labels),
    )  # fmt: skip
    dates = cells.text(period)
    dates = dates.mask(dates.isin(["NA", *cells.missing, *cells.unknown_words(period)]))
    filled = replace(data, y=with_stand_ins(data.y)[0])
    if decisions:
        decided = read_decisions(cells, decisions, filled)
    elif threshold:
        decided = Decisions(options.thresholds(threshold, data.findings))
    else:
        decided = own_decisions(cells, scores, filled) or Decisions()
    columns = preview(map(cells.header, [*scores, *decisions]), 3)
    watch = monitoring.monitor(
        data.y,
        data.X,
        sensitive_features=data.sensitive_features,
        periods=cells.complete(dates, "is no period or date. Add one, or delete the row."),
        every=every,
        baseline=options.names(baseline) or None,
        pos_label=data.pos_label,
        patients=data.patients,
        require=require,
        model_name=model_name or f"{columns} in {cells.path.name}",
        target_name=None if data.findings else cells.header(target_names(cells, target)[0]),
        **decided.as_arguments(),
    )
    watch = replace(watch, notes=cells.distinct_notes())
    with publishing(out, "monitor") as folder:
        watch.to_html(folder / REPORT)
        watch.to_csv(folder / "results.csv")
        to_csv(watch.alarms, folder / "alarms.csv")
    say(*watch.findings())
    print_notes(watch.notes)
    say(f"Wrote {out / REPORT}, {out / 'results.csv'} and {out / 'alarms.csv'}")
    if len(watch.alarms):
        raise Exit(NOT_PASSED)
