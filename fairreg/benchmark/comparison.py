"""`compare`: from data and a list of methods to a `Study`."""

import itertools
import os
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from fairreg._utils.files import check_writable
from fairreg._utils.outputs import check_not_taken
from fairreg.benchmark import choice, decisions, entries, outside, setup
from fairreg.benchmark.backends import make_backend
from fairreg.benchmark.evaluation import study_metrics
from fairreg.benchmark.protocol import AUTO, Protocol, Split
from fairreg.benchmark.separation import merge_copies, separate
from fairreg.benchmark.setting_rule import SettingRule
from fairreg.benchmark.study import COMMAND, FILES, Study, describe_run
from fairreg.benchmark.sweep import run_trials
from fairreg.benchmark.trials import Bench, Outcome, Trial
from fairreg.data.containers import check_aligned
from fairreg.data.groups import (
    FEWEST_UNRECORDED_OF_A_CLASS,
    LEAST_UNRECORDED_SHARE,
    NOT_RECORDED,
    Grouping,
)
from fairreg.data.rows import Rows, check_rows
from fairreg.data.thresholds import DEFAULT_RULE
from fairreg.datasets import Dataset
from fairreg.encoders.base import Encoder
from fairreg.errors import InputError, TrainingError
from fairreg.methods.wrapping import inputs_for
from fairreg.metrics.metric import Metric, Metrics
from fairreg.metrics.selection import SelectionRule


def compare(
    X: Any,
    y: Any,
    *,
    sensitive_features: Any,
    methods: Any = ("erm", "frp", "fcro"),
    encoder: str | Encoder = "auto",
    patients: Any = None,
    text: Any = None,
    split: Any = None,
    pos_label: Any = None,
    settings: Mapping[str, Any] | None = None,
    metrics: Metrics = (),
    seeds: int | Sequence[int] | None = None,
    folds: int | None = None,
    test_size: float | None = None,
    validation_size: float = 0.2,
    budget: int = 1,
    selection: str | Metric = "auc",
    epoch_selection: str | Metric | None = None,
    threshold: float | str | Mapping[Any, float | str] = DEFAULT_RULE,
    out: str | os.PathLike[str] | None = None,
    n_jobs: int | None = None,
    backend: str = "local",
    title: str = "Comparison of fairness methods",
    notes: Sequence[str] = (),
    verbose: bool = True,
    baseline: str | None = None,
    cv: int | str | None = AUTO,
    sites: Any = None,
    external: Mapping[str, Dataset] | None = None,
    slurm: Mapping[str, Any] | None = None,
) -> Study:
    """Train several methods on the same splits, features and budget, and judge them on test rows.

    Parameters
    ----------
    X, y, sensitive_features, patients, text
        As for `Debiaser.fit`.
    methods : list or dict
        Registry names, scikit-learn classifiers or `Method` records; a dict gives their labels.
    encoder : str or Encoder
        The one encoder of the study.
    split : array-like, optional
        An official split: "train", "test" and optionally "validation" for each row. A patient
        or an input among its test rows is never trained on.
    pos_label : optional
        The positive class. Among more than two, it is set against all the rest.
    settings : dict, optional
        Arguments for every `Debiaser`, such as ``{"finetune": True}``.
    metrics : list or dict, optional
        More metrics, as registry names or `Metric` records; a dict gives their names. Each gets a
        row in ``differences``, and a gap gets a noise floor.
    seeds : int or list of int, optional
        Each draws its own splits, by patient and stratified by class and group. By default there
        is one under cross-validation, and three otherwise.
    folds : int, optional
        Keep one test set, and rotate the validation rows through this many folds of the rest.
    test_size : float, optional
        Test on this share of the rows for each seed. Beside `folds`, it is 0.25 by default.
    validation_size : float
        The validation share of the rows that are not tested.
    budget : int
        The settings that each method may try on each split. The first is the method as given.
    selection, epoch_selection : str or Metric
        The rules that choose a setting and an epoch on the validation rows: ``"auc"``,
        ``"worst-group-auc"``, ``"gap:0.02"`` or ``"top-five"``. By default the last epoch counts.
        ``"encoding:0.02"`` chooses the setting whose features encode the attributes least, within
        0.02 of the best AUC. Any metric is a rule too, with such a budget or without one, as in
        ``"dpd:0.02"``.
    threshold : float, str or mapping
        A number, ``"prevalence"`` or ``"sensitivity:0.9"``, applied to the validation rows. A
        mapping gives each of several findings its own. A method with its own threshold keeps it.
    out : path, optional
        A folder for ``report.html``, ``results.csv`` and the trials, from which a sweep resumes.
    n_jobs : int, optional
        Trials at a time: by default one for each GPU, or else for each core, up to 8. A torch
        Dataset stays in this process unless this is given.
    backend : {"local", "ray", "slurm"}
    title, notes : str and list of str
        For the report.
    verbose : bool
    baseline : str, optional
        The label or registry name of the method that differences are measured from. By default
        ERM, whatever its label, or else the first method.
    cv : int, "auto" or None
        Test every patient once for each seed, in this many folds, and measure on the pooled
        predictions. ``"auto"`` is five folds, unless `split`, `folds` or `test_size` is given.
        None draws one test set for each seed, which sees only far larger differences.
    sites : array-like or str, optional
        Each row's hospital, or the column of X that holds it. Each is left out in turn.
    external : dict, optional
        Data sets from other hospitals, by name. Every model is tested on them, and none trained.
    slurm : dict, optional
        For that backend: ``partition``, ``time``, ``gpus``, ``memory``, ``cpus``, ``account``,
        ``qos``, ``constraint`` and ``trials_per_job``.

    Returns
    -------
    Study
    """
    started = time.perf_counter()
    check_aligned(
        X=X, y=y, sensitive_features=sensitive_features, patients=patients, text=text, split=split,
        sites=sites,
    )  # fmt: skip
    chosen_metrics = study_metrics(metrics)
    rule = SettingRule.parse(selection, chosen_metrics)
    for_epochs = SelectionRule.parse(epoch_selection, chosen_metrics) if epoch_selection else None
    protocol = Protocol.with_defaults(
        seeds=seeds, folds=folds, test_size=test_size, cv=cv, has_split=split is not None,
        validation_size=validation_size, budget=budget, threshold=threshold,
        selection=selection if isinstance(selection, str) else str(rule.rule),
        epoch_selection=for_epochs and str(for_epochs),
    )  # fmt: skip
    runner = make_backend(backend, n_jobs, out, slurm, verbose=verbose)
    listed = entries.as_methods(methods, settings or {})
    reference = entries.find_baseline(listed, baseline)
    if out is not None:
        check_writable(Path(out, "trials"), folder=True)
        for name in FILES:
            check_writable(Path(out, name))
        check_not_taken(Path(out), COMMAND)
    X, sites = outside.split_off_sites(X, sites)
    rows = check_rows(inputs_for([encoder], X), y, sensitive_features, patients=patients, text=text)
    hospitals = outside.read_sites(sites, len(rows))
    hospitals, small_sites = outside.without_tiny_sites(hospitals, rows.patients)
    protocol.check_size(len(listed), len(hospitals.labels) if hospitals else 1)
    setup.check_attributes(rows, listed)
    shared = setup.shared_encoder(encoder, rows.inputs.kind, listed)
    bench, remarks = setup.make_bench(rows, shared, pos_label, threshold, for_epochs)
    listed, left_out = setup.runnable(listed, bench)
    bench, splits, leaked = _split(bench, protocol, split, hospitals)
    given = {} if external is None else external
    bench, foreign = outside.add_external(bench, given, rows.target, pos_label, hospitals, splits)
    foreign += small_sites + outside.shared_id_notes(given, patients)
    bench = replace(bench, probes=bool(rule.by_encoding or hospitals or bench.external))
    _check_selection(bench, rule, budget, splits)
    remarks += _check_thresholds(bench, listed, splits)
    remarks += left_out + leaked + _data_notes(bench.rows, has_patients=patients is not None)
    trials = [
        Trial(method, params, part, part.repeat)
        for method in listed
        for params in entries.draw_settings(method, budget)
        for part in splits
    ]
    folder = None if out is None else Path(out) / "trials"
    outcomes = run_trials(bench, trials, folder=folder, backend=runner, verbose=verbose)
    table, fits = choice.choose_settings(bench, trials, outcomes, rule)
    problems = trial_notes(trials, outcomes) + _choice_notes(table, rule, budget)
    if not fits:
        failure = "Every trial failed." if table["error"].notna().all() else "No repeat finished."
        raise TrainingError(" ".join([failure, *problems]))
    if reference not in fits:
        stand_in = entries.find_baseline([m for m in listed if m.label in fits], None)
        problems.append(f"{reference} has no result, so differences are measured from {stand_in}.")
        reference = stand_in
    said = list(dict.fromkeys([*notes, *remarks, *foreign, *problems]))
    run = describe_run(bench, protocol, listed, splits, time.perf_counter() - started)
    scored = choice.inside(bench, fits)
    study = Study.from_predictions(
        scored, chosen_metrics, table, said, run, title, reference,
        outside=choice.cohorts(bench, fits, scored), encodings=choice.encodings(bench, fits),
    )  # fmt: skip
    if out is not None:
        study.save(out)
    return study


def _split(
    bench: Bench, protocol: Protocol, official: Any, sites: Grouping | None
) -> tuple[Bench, list[Split], list[str]]:
    """Draw the splits, with copies of an input on one side. Say what still leaks."""
    rows, copies, notes = merge_copies(bench.rows)
    splits = protocol.splits(rows.strata(), rows.patients, official, sites)
    splits, left_out = separate(splits, rows.patients, copies)
    notes += left_out + outside.site_notes(sites, rows.patients)
    return replace(bench, rows=rows), splits, notes


def _check_selection(bench: Bench, rule: SettingRule, budget: int, splits: Sequence[Split]) -> None:
    """Refuse a selection rule that some split's validation rows give nothing to go on."""
    for_settings = SelectionRule("auc") if rule.by_encoding else rule.rule
    rules = [for_settings if budget > 1 else None, bench.epoch_selection]
    for each, split in itertools.product(filter(None, rules), splits):
        held = split.validation
        each.check(bench.target, bench.y[held], bench.compared_groups(held))


def _check_thresholds(
    bench: Bench, methods: Sequence[entries.Method], splits: Sequence[Split]
) -> list[str]:
    """Refuse a threshold rule that some split's validation rows cannot meet. Return the doubts."""
    applied = [decisions.rules_of(m, bench) for m in methods if not decisions.decides_itself(m)]
    doubts = []
    for rules in {repr(rules.written): rules for rules in applied if rules}.values():
        held = [bench.y[split.validation] for split in splits]
        for y in held:
            try:
                rules.choose(y, bench.target.certain(y))
            except InputError as error:
                raise InputError(f"On the validation rows of a split: {error}") from None
        # The split with the fewest cases speaks for all.
        doubts += rules.doubts(min(held, key=lambda y: (y == 1).sum(axis=0).min()))
    return doubts


def _data_notes(rows: Rows, *, has_patients: bool) -> list[str]:
    assert rows.attributes is not None
    notes = [
        f"{grouping.name!r} is unknown in {count} of {len(rows)} rows, which count as the group "
        f"{NOT_RECORDED!r}. It takes part in the gaps if it has {FEWEST_UNRECORDED_OF_A_CLASS} "
        f"rows of each class, or {LEAST_UNRECORDED_SHARE:.0%} of all."
        for grouping in rows.attributes.each()
        if (count := int((grouping.codes < 0).sum()))
    ]
    if not has_patients and not rows.inputs.is_table:
        notes.append("No patient ids were given, so each image counts as another patient.")
    return notes


def trial_notes(trials: Sequence[Trial], outcomes: Sequence[Outcome]) -> list[str]:
    """What failed or warned, once for each method and message."""
    said = Counter(
        [
            (trial.method.label, kind, message)
            for trial, outcome in zip(trials, outcomes, strict=True)
            for kind, messages in (("failed", [outcome.error]), ("warned", outcome.warnings))
            for message in messages
            if message
        ]
    )
    return [
        f"{label} {kind} in {count} of its trials: {message}"
        for (label, kind, message), count in said.items()
    ]


def _choice_notes(trials: pd.DataFrame, rule: SettingRule, budget: int) -> list[str]:
    notes = []
    for method, own in trials.groupby("method", sort=False):
        counted = own.groupby("repeat")["chosen"].any()
        if "fold" in own and not counted.all():
            notes.append(
                f"{method} lacks a fold in {(~counted).sum()} of {len(counted)} repeats, which are "
                "left out whole. Run the study again to retry them."
            )
        chosen = own[own["chosen"]]
        tuned = rule.by_encoding and budget > 1 and len(chosen)
        if tuned and chosen["validation_encoding"].isna().all():
            notes.append(
                f"{method} has no features of its own to probe, so its best AUC is chosen."
            )
    return notes
