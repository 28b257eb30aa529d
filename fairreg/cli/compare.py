"""``fairreg compare``."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from fairreg.benchmark import AUDIT, COMMAND, FILES, PAPER
from fairreg.cli import options
from fairreg.cli.destinations import claim_folder
from fairreg.cli.output import print_notes, print_table, say
from fairreg.errors import InputError, preview

if TYPE_CHECKING:
    from fairreg.benchmark.study import Study

FOR_THE_PAGE = [
    "within-group AUC", "balanced accuracy", "share flagged", "joint gap", "joint noise floor",
]  # fmt: skip
Out = Annotated[
    Path | None,
    Option(help="The folder for report.html and results.csv, by default out. Sweeps resume there."),
]


def compare(
    table: Annotated[Path | None, Argument(help="A CSV, TSV, Excel or Parquet file.")] = None,
    *,
    target: Annotated[list[str] | None, options.TARGET] = None,
    sensitive: Annotated[list[str] | None, options.SENSITIVE] = None,
    labels: options.Labels,
    inputs: options.Inputs,
    methods: Annotated[list[str] | None, Option(help="As erm,frp,fcro, the default.")] = None,
    encoder: options.Encoder = None,
    settings: options.Settings = None,
    metric: Annotated[list[str] | None, Option(help="Further metrics to report.")] = None,
    seeds: Annotated[
        int | None, Option(help="Repeats on new splits; by default 1, or 3 with one test set.")
    ] = None,
    folds: Annotated[int | None, Option(help="Validation folds around one test set.")] = None,
    budget: Annotated[int | None, Option(help="Settings that each method may try.")] = None,
    selection: Annotated[
        str | None, Option(help="auc, worst-group-auc, gap:0.02, encoding:0.02 or METRIC:0.02.")
    ] = None,
    threshold: Annotated[str | None, options.THRESHOLD] = None,
    jobs: Annotated[int | None, Option(help="Trials at a time.")] = None,
    backend: Annotated[str | None, Option(help="local, ray or slurm.")] = None,
    config: Annotated[Path | None, Option(help="A TOML file that describes the study.")] = None,
    data: Annotated[Path | None, Option(help="The folder that a config's data is in.")] = None,
    smoke: Annotated[bool, Option("--smoke", help="Try a config with one seed and epoch.")] = False,
    out: Out = None,
    baseline: Annotated[
        str | None, Option(help="The method that differences are measured from; by default ERM.")
    ] = None,
    cv: Annotated[
        int | None,
        Option(help="Test every patient, in this many folds; 5 unless there is a split."),
    ] = None,
    site: Annotated[
        str | None, Option(help="The column of hospitals. Each is left out in turn.")
    ] = None,
    external: Annotated[
        list[str] | None,
        Option(help="Another hospital's table to test on, as FILE or NAME=FILE. Repeat for more."),
    ] = None,
    local_labels: Annotated[
        int | None, Option(help="Also adapt each model to this many rows of each other hospital.")
    ] = None,
    slurm: Annotated[
        list[str] | None,
        Option(help="As partition=gpu, time=2:00:00, gpus=1 or memory=16G. Repeat for several."),
    ] = None,
    test_size: Annotated[
        float | None, Option(help="Test on this share of the rows, instead of on every patient.")
    ] = None,
    paper: Annotated[
        bool, Option("--paper", help="Also write paper.tex: the methods, tables and figures.")
    ] = False,
    audit: Annotated[
        str | None, Option(help="Also write audit.html, of this method's test rows.")
    ] = None,
    reading: options.Reading,
    encoding: options.Encoding,
) -> None:
    """Train several methods on the same splits, and compare their accuracy and fairness."""
    study: dict[str, Any] = {
        "seeds": seeds, "folds": folds, "budget": budget, "selection": selection, "n_jobs": jobs,
        "threshold": options.thresholds(threshold), "backend": backend, "baseline": baseline,
        "metrics": options.names(metric) or None, "cv": cv, "slurm": _assigned(slurm) or None,
        "test_size": test_size, "local_labels": local_labels,
    }  # fmt: skip
    study = {name: value for name, value in study.items() if value is not None}
    columns: dict[str, Any] = vars(labels) | vars(inputs) | vars(reading) | {"site": site}
    others = _external_tables(external or [])
    files = [*FILES, *([PAPER] if paper else []), *([AUDIT] if audit else [])]
    out = claim_folder(out, COMMAND, files, *filter(None, [table, config]), *others.values())
    if config is not None:
        flags = columns | vars(encoding)
        if any([table, target, sensitive, methods, settings, others, *flags.values()]):
            raise InputError(
                "--config names the data, methods and settings, so leave their flags out."
            )
        from fairreg.benchmark.config import run_config

        finished = run_config(config, out=out, data=data, encoder=encoder, smoke=smoke, **study)
        return show_study(finished, out, paper=paper, audit=audit)
    if not (table and target and sensitive) or data or smoke:
        raise InputError(
            "Give a table with --target and --sensitive, or --config (with --data, --smoke)."
        )
    from fairreg.datasets import load_table
    from fairreg.io.tables.external import load_like
    from fairreg.io.tables.words import as_list

    shared = options.hyperparameters(settings, threshold=threshold, encoder=encoder)
    columns |= {"target": target, "sensitive": sensitive, "check_images": True}
    dataset = load_table(table, **columns)
    study["external"] = {name: load_like(dataset, columns, path) for name, path in others.items()}
    from fairreg.benchmark.config import compare_dataset

    if threshold:
        study["threshold"] = options.thresholds(threshold, dataset.findings)
    finished = compare_dataset(
        dataset,
        out=out,
        title=f"Fairness methods on {table.name}: {preview(as_list(target), 4)}",
        methods=options.names(methods) or ["erm", "frp", "fcro"],
        encoder=encoding.around(encoder),
        settings=shared,
        **study,
    )
    return show_study(finished, out, paper=paper, audit=audit)


def _assigned(assignments: list[str] | None) -> dict[str, str]:
    """Read ``--slurm``. The values stay text, as Slurm takes them."""
    settings: dict[str, str] = {}
    for assignment in assignments or []:
        name, equals, value = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"--slurm takes name=value, such as gpus=1, not {assignment!r}.")
        if settings.setdefault(name.replace("-", "_"), value) != value:
            raise InputError(f"--slurm gives {name} twice. Keep one.")
    return settings


def _external_tables(given: list[str]) -> dict[str, Path]:
    """Read ``--external``. A file's own name may hold an equals sign."""
    tables: dict[str, Path] = {}
    for entry in given:
        name, equals, path = entry.partition("=")
        if not equals or Path(entry).exists():
            name, path = Path(entry).name.partition(".")[0], entry
        if tables.setdefault(name, file := Path(path).expanduser()) != file:
            raise InputError(f"Two external tables are named {name!r}. Give each as NAME=FILE.")
    return tables


def show_study(study: "Study", out: Path, *, paper: bool = False, audit: str | None = None) -> None:
    """Print a study's summary and findings, write what else was asked for, and say where."""
    from fairreg.report.tables import as_text

    summary = study.summary()
    if sys.stdout.isatty():  # All the columns would be folded beyond reading.
        summary = summary.drop(columns=FOR_THE_PAGE, errors="ignore")
        summary = summary.replace(" ±.*", "", regex=True)
    header, rows, _ = as_text(summary)
    print_table(header, rows)
    say(*study.findings())
    print_notes(study.notes)
    say(f"Wrote {out / 'report.html'} and {out / 'results.csv'}")
    if paper or audit:
        study.save(out, paper=paper, audit=audit or None)
        asked = {PAPER: paper, AUDIT: audit}
        say(f"Wrote {' and '.join(str(out / name) for name in asked if asked[name])}")
