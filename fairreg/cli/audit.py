"""``fairreg audit``."""

from pathlib import Path
from typing import Annotated

from typer import Option

from fairreg.cli import options
from fairreg.cli.output import print_notes, print_table
from fairreg.errors import InputError


def audit(
    table: options.Table,
    target: Annotated[str, options.TARGET],
    score: Annotated[
        list[str], Option(help="The column of scores, or one for each class in sorted order.")
    ],
    sensitive: Annotated[list[str], options.SENSITIVE],
    positive: options.Positive = None,
    threshold: Annotated[str, options.THRESHOLD] = "0.5",
    patient: options.Patient = None,
    within: Annotated[
        str | None, Option(help="A confounder to judge gaps within, such as site.")
    ] = None,
    metric: Annotated[list[str] | None, Option(help="Further metrics to judge.")] = None,
    missing: options.Missing = None,
    sheet: options.Sheet = None,
    resamples: Annotated[int, Option(help="For intervals and the noise floor.")] = 1000,
    seed: int = 0,
    out: Annotated[Path, Option(help="The folder for report.html and results.csv.")] = Path("out"),
) -> None:
    """Tell bias from sampling noise in any model's scores."""
    from fairreg import auditing
    from fairreg.datasets import load_table
    from fairreg.report.tables import as_text, to_csv

    dataset = load_table(
        table,
        target=target,
        sensitive=[*sensitive, *([within] if within else [])],
        features=options.names(score),
        patient=patient,
        positive=positive,
        missing=missing or (),
        sheet=sheet,
    )
    for name, column in dataset.X.items():
        if column.dtype.kind not in "biuf":
            raise InputError(
                f"The scores in {name!r} must be numbers, not such as {column.iloc[0]!r}."
            )
    attributes = dataset.sensitive_features
    found = auditing.audit(
        dataset.y,
        dataset.X.to_numpy(dtype=float),
        sensitive_features=attributes.iloc[:, : len(sensitive)],
        within=attributes.iloc[:, -1] if within else None,
        threshold=threshold,
        pos_label=dataset.pos_label,
        patients=dataset.patients,
        metrics=options.names(metric) or None,
        n_boot=resamples,
        random_state=seed,
    )
    found.to_html(out / "report.html")
    found.to_csv(out / "results.csv")
    to_csv(found.groups, out / "groups.csv")
    header, rows, _ = as_text(found.gaps[["value", "low", "high", "noise_floor", "p_value"]])
    print_table(header, rows)
    print("\n".join(found.findings()))
    print_notes(dataset.notes)
    print(f"Wrote {out / 'report.html'} and {out / 'results.csv'}")
