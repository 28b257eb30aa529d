"""Reads a study from a TOML file, and checks every key before any data is read."""

import functools
import inspect
import os
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from fairreg import datasets, registry
from fairreg.benchmark import config_schema as schema
from fairreg.benchmark.backends.slurm import check_settings
from fairreg.benchmark.comparison import compare
from fairreg.benchmark.design import AUTO
from fairreg.benchmark.entries import Method, as_entries
from fairreg.benchmark.study import Study
from fairreg.datasets import Dataset, amplify_bias
from fairreg.encoders.base import Encoder, make_encoder
from fairreg.errors import InputError, unknown_name
from fairreg.io.tables.external import load_like
from fairreg.methods.debiaser import Debiaser

LOADERS: dict[str, Callable[..., Dataset]] = {
    "table": datasets.load_table,
    "chexpert": datasets.load_chexpert,
    "fairvlmed": datasets.load_fairvlmed,
    "harvard-gf": datasets.load_harvard_gf,
}
STUDY_KEYS = (
    "seeds", "folds", "test_size", "validation_size", "budget", "selection", "epoch_selection",
    "threshold", "metrics", "n_jobs", "backend", "baseline", "cv", "local_labels",
)  # fmt: skip
AMPLIFY_KEYS = ("gap", "keep_at_least", "random_state", "finding")
# Where a key takes other values than its annotation says.
_STUDY_TYPES = {
    "seeds": int | bool | list[float],
    "cv": int | bool | Literal["auto"],
    "selection": str,
    "epoch_selection": str,
    "metrics": str | list[str] | dict[str, str] | bool,
}
_AMPLIFY_TYPES = {"random_state": int | bool | list[int]}
_DATA_TYPES = {
    "target": schema.Name | list[schema.Name],
    **dict.fromkeys(["image", "patient", "text", "split", "sheet", "site"], schema.Name),
    **dict.fromkeys(["features", "drop", "text_columns"], schema.Columns),
}


def run_config(
    path: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str] | None = None,
    data: str | os.PathLike[str] | None = None,
    encoder: str | None = None,
    smoke: bool = False,
    slurm: Mapping[str, Any] | None = None,
    **study: Any,
) -> Study:
    """Run the study that a config describes.

    Parameters
    ----------
    path : path
        The TOML file.
    out : path, optional
        As for `compare`.
    data : path, optional
        The folder that the config's data path is relative to; by default the config's own.
    encoder : str, optional
        Replaces the encoder's name.
    smoke : bool
        One seed, one setting and one epoch: a quick check that everything runs.
    slurm : dict, optional
        Replace keys of the ``[slurm]`` table, which only that backend reads.
    **study
        Replace keys of the ``[study]`` table.

    Notes
    -----
    A wrong key or type is an error before any data is read. A config looks like this:

    ```toml
    title = "Effusion"
    encoder = "timm:resnet18.a1_in1k"   # or an [encoder] table with name and options

    [data]                 # loader = "table", "chexpert", "fairvlmed" or "harvard-gf"
    path = "scans.csv"     # this and the following keys are the loader's arguments
    image = "path"
    target = "effusion"
    sensitive = ["sex", "age:59"]
    site = "hospital"      # optional

    [amplify]              # optional: FCRO's bias amplification
    gap = 0.12

    [external.Boston]      # optional; it takes its other keys from [data]; false unsets one
    path = "boston.csv"

    [study]                # arguments of compare, such as folds, metrics and baseline
    cv = 5
    seeds = 2
    budget = 4
    selection = "gap:0.02"
    threshold = "prevalence"

    [settings]             # for every method
    views = 4

    [[methods]]
    name = "erm"

    [[methods]]
    name = "fcro"
    label = "FCRO, sex only"
    params = { rank = 2 }
    attributes = ["sex"]   # trains with these, and is judged on all
    ```
    """
    path = Path(path)
    schema.check_keys(study, STUDY_KEYS, "[study]")
    replacement = make_encoder(encoder) if encoder else None
    try:
        config = _read(path)
        schema.check_arguments(config.study, compare, "[study]", STUDY_KEYS, _STUDY_TYPES)
        methods = _methods(config)
        chosen = _encoder(config, replacement)
        root = path.parent if data is None else Path(data)
        load = _loader(config.data, root)
        others = {
            name: _external(name, own, config.data, root) for name, own in config.external.items()
        }
        check_settings(config.slurm)
        amplify = config.amplify or {}
        schema.check_arguments(amplify, amplify_bias, "[amplify]", AMPLIFY_KEYS, _AMPLIFY_TYPES)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    options = config.study | study
    if study.get("cv") and not study.keys() & {"folds", "test_size"}:
        options = {key: options[key] for key in options.keys() - {"folds", "test_size"}}
    if study.get("folds") or "test_size" in study:
        options["cv"] = study.get("cv")
    on_slurm = options.get("backend") == "slurm"
    if smoke:
        methods = [_one_epoch(method) for method in methods]
        options["cv"] = None if options.get("cv", AUTO) == AUTO else options["cv"]
        options |= {"seeds": 1, "budget": 1} | {k: 2 for k in ("folds", "cv") if options.get(k)}
    dataset = load()
    return compare_dataset(
        dataset if config.amplify is None else _amplified(dataset, amplify),
        external={name: load_other(dataset) for name, load_other in others.items()},
        slurm=(config.slurm if on_slurm else {}) | dict(slurm or {}),
        out=out,
        title=path.stem if config.title is None else config.title,
        methods=methods,
        encoder=chosen,
        settings=config.settings,
        **options,
    )


def compare_dataset(dataset: Dataset, **options: Any) -> Study:
    """`compare` on a `Dataset`, whose notes join the study's."""
    options.setdefault("sites", dataset.sites)
    # The loader has looked for a column of patient ids, so `compare` need not look again.
    each_row = dataset.patients is None and isinstance(dataset.X, pd.DataFrame)
    return compare(
        dataset.X,
        dataset.y,
        sensitive_features=dataset.sensitive_features,
        patients=range(len(dataset)) if each_row else dataset.patients,
        text=dataset.text,
        split=dataset.split,
        pos_label=dataset.pos_label,
        notes=dataset.notes,
        **options,
    )


def _read(path: Path) -> schema.Config:
    try:
        sections = tomllib.loads(path.read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"This is not valid TOML: {error}") from error
    return schema.convert(sections, schema.Config, "the config")


def _methods(config: schema.Config) -> list[Method]:
    methods = [_method(entry) for entry in config.methods]
    for method in as_entries(methods, {}):
        schema.check_parameters(dict(method.params), method.estimator, f"{method.label}'s params")
    as_entries(methods, config.settings)
    schema.check_parameters(config.settings, Debiaser(), "[settings]")
    return methods


def _method(entry: str | schema.Table) -> Method:
    if isinstance(entry, str):
        return Method(entry)
    entry = schema.without_unset(entry, ["attributes"])
    table = schema.convert(entry, schema.MethodTable, "[[methods]]")
    return Method(table.name, table.params, str(table.label or ""), table.attributes or None)


def _one_epoch(method: Method) -> Method:
    """Shorten the method and any that it wraps, as far as they have epochs."""
    (ready,) = as_entries([method], {})
    keys = [key for key in ready.estimator.get_params() if key.split("__")[-1] == "epochs"]
    return replace(method, params={**method.params, **dict.fromkeys(keys, 1)})


def _encoder(config: schema.Config, replacement: Encoder | None) -> Any:
    options = {"name": config.encoder} if isinstance(config.encoder, str) else dict(config.encoder)
    name = options.pop("name", "auto")
    encoder = make_encoder(name) if replacement is None else replacement
    schema.check_parameters(options, encoder, "[encoder]")
    return registry.configure(encoder, "the encoder", options)


def _loader(table: schema.Table, root: Path, section: str = "[data]") -> functools.partial[Dataset]:
    """The call that will read the data."""
    source, own = schema.convert(table, schema.Source, section), schema.Source.__struct_fields__
    options = {key: value for key, value in table.items() if key not in own}
    if source.loader not in LOADERS:
        raise unknown_name("loader", source.loader, LOADERS)
    load = LOADERS[source.loader]
    _, *keys = inspect.signature(load).parameters
    schema.check_keys(table, [*own, *keys], section)
    schema.check_arguments(options, load, section, keys, _DATA_TYPES)
    if source.loader == "table":
        options.setdefault("check_images", True)
        if image_root := options.pop("image_root", None):
            options["image_root"] = root / Path(image_root).expanduser()
    return functools.partial(load, root / source.path, **options)


def _external(
    name: str, own: schema.Table, shared: schema.Table, root: Path
) -> Callable[[Dataset], Dataset]:
    """The call that will read another hospital's data. A table takes after ``[data]``."""
    section = f"[external.{name}]"
    if "path" not in own:
        raise InputError(f"{section} needs a path.")
    if {table.get("loader", "table") for table in (own, shared)} != {"table"}:
        load = _loader(own, root, section)
        return lambda training: load()
    # False unsets what would be inherited, except where it is a label.
    unset = {k for k, value in own.items() if value is False} - {"positive", "negative"}
    both = _loader({k: v for k, v in (shared | own).items() if k not in unset}, root, section)
    given = {key: value for key, value in both.keywords.items() if key in own}
    return lambda training: load_like(training, both.keywords, *both.args, **given)


def _amplified(dataset: Dataset, options: schema.Table) -> Dataset:
    kept = amplify_bias(
        dataset.y,
        sensitive_features=dataset.sensitive_features,
        patients=dataset.patients,
        pos_label=dataset.pos_label,
        **options,
    )
    note = f"The bias is amplified: {len(kept)} of {len(dataset)} rows are kept."
    return replace(dataset.take(kept), notes=(*dataset.notes, note))
