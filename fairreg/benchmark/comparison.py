"""`compare`: from data and a list of methods to a `Study`."""

import os
import platform
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import joblib
import torch

from fairreg._utils.files import check_writable
from fairreg._utils.outputs import check_not_taken
from fairreg.benchmark import COMMAND, FILES, choice, cohorts, entries, protocol, setup
from fairreg.benchmark.design import AUTO, PARTS, Split, StudyDesign, merge_copies, separate
from fairreg.benchmark.local_labels import check_local_labels
from fairreg.benchmark.measures import study_metrics
from fairreg.benchmark.study import Study
from fairreg.benchmark.sweep import make_backend, run_trials
from fairreg.benchmark.trials import StudyData, Trial, trial_notes
from fairreg.data.containers import check_aligned
from fairreg.data.rows import Rows, check_rows
from fairreg.data.thresholds import DEFAULT_RULE
from fairreg.datasets import Dataset
from fairreg.encoders.base import Encoder, describe_encoder
from fairreg.errors import TrainingError
from fairreg.methods.wrapping import inputs_for
from fairreg.metrics.metric import Metric, Metrics
from fairreg.metrics.selection import SelectionRule
from fairreg.report.statements import Statement, Text, in_words
from fairreg.report.statements.studies import Thresholds
from fairreg.report.statements.study_notes import Caveat

LIBRARIES = ("fairreg", "torch", "scikit-learn", "numpy", "timm", "transformers", "open_clip_torch")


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
    local_labels: int | None = None,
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
        The settings that each method may try on each split. The first is the method as given, and
        the rest are drawn from its ``search_space``.
    selection, epoch_selection : str or Metric
        The rules that choose a setting and an epoch on the validation rows: ``"auc"``,
        ``"worst-group-auc"``, ``"gap:0.02"`` or ``"top-five"``. By default the last epoch counts.
        ``"encoding:0.02"`` chooses the setting whose features encode the attributes least, within
        0.02 of the best AUC. Any metric is a rule too, with such a budget or without one, as in
        ``"dpd:0.02"``.
    threshold : float, str or mapping
        A number, ``"prevalence"`` or ``"sensitivity:0.9"``, applied to the validation rows. A
        mapping gives each of several findings its own. A method with its own threshold keeps it,
        and any other scikit-learn classifier is cut by this rule and not at 0.5.
    out : path, optional
        A folder for ``report.html``, ``results.csv`` and the trials, from which a sweep resumes.
        Each ``trials/KEY.npz`` has a trial's row positions, scores and decisions with a JSON
        ``record``, and only its owner can read it.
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
        Each row's hospital, or the column of X that holds it. Each is left out in turn, and
        whoever was also seen there is not trained on. Tiny sites are only trained on.
    external : dict, optional
        Data sets from other hospitals, by name. Every model is tested on them, and none trained.
        They need the same attributes, but may have other groups, fewer findings and their own
        ``pos_label``. Their patients whose inputs repeat the training data are left out.
    slurm : dict, optional
        For that backend: ``partition``, ``time``, ``gpus``, ``memory``, ``cpus``, ``account``,
        ``qos``, ``constraint`` and ``trials_per_job``.
    local_labels : int, optional
        At each site and external data set, adapt every model to this many random rows, as
        `SiteAdapter` does. ``adapted`` has its figures on the other patients there.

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
    rule = choice.parse_rule(selection, chosen_metrics)
    for_epochs = SelectionRule.parse(epoch_selection, chosen_metrics) if epoch_selection else None
    design = StudyDesign(
        seeds=seeds, folds=folds, test_size=test_size, validation_size=validation_size,
        cv=None if cv == AUTO and split is not None else cv, budget=budget, threshold=threshold,
        selection=selection if isinstance(selection, str) else str(rule),
        epoch_selection=str(for_epochs) if for_epochs else None,
    )  # fmt: skip
    check_local_labels(local_labels, has_cohorts=sites is not None or bool(external))
    runner = make_backend(backend, n_jobs, out, slurm, verbose=verbose)
    listed = entries.as_entries(methods, settings or {})
    reference = entries.find_baseline(listed, baseline)
    if out is not None:
        check_writable(Path(out, "trials"), folder=True)
        for name in FILES:
            check_writable(Path(out, name))
        check_not_taken(Path(out), COMMAND)
    X, sites = cohorts.split_off_sites(X, sites)
    rows = check_rows(inputs_for([encoder], X), y, sensitive_features, patients=patients, text=text)
    hospitals, on_sites = cohorts.read_sites(sites, rows.patients)
    design.check_size(len(listed), len(hospitals.labels) if hospitals else 1)
    data, remarks = setup.study_data(rows, listed, encoder, pos_label, threshold)
    merged, copies, on_copies = merge_copies(data.rows)
    data = replace(data, rows=merged, epoch_selection=for_epochs)
    listed, on_methods = setup.runnable(listed, data)
    splits = design.splits(merged.strata(), merged.patients, split, hospitals)
    splits, on_splits = separate(splits, merged.patients, copies)
    data, on_external = cohorts.add_external(
        data, {} if external is None else external, rows.target, pos_label, patients, hospitals,
        splits,
    )  # fmt: skip
    if isinstance(rule, choice.LeastEncoding) or hospitals or data.external:
        data = replace(data, probes=True, local_labels=local_labels)
    choice.check_rules(data, rule, budget, splits)
    remarks += setup.check_thresholds(data, listed, splits) + on_methods + on_copies
    remarks += on_splits + cohorts.site_notes(hospitals, merged.patients)
    remarks += _data_notes(data.rows, has_patients=patients is not None) + on_external + on_sites

    trials = [
        Trial(method, params, part)
        for method in listed
        for params in method.draw_settings(budget)
        for part in splits
    ]
    folder = None if out is None else Path(out) / "trials"
    outcomes = run_trials(data, trials, runner, folder, verbose=verbose)
    table, fits = choice.choose_settings(data, outcomes, rule)
    problems = trial_notes(outcomes) + choice.notes(table, rule, budget)
    if not fits:
        failure = "Every trial failed." if table["error"].notna().all() else "No repeat finished."
        raise TrainingError(" ".join([failure, *in_words(problems)]))
    if reference not in fits:
        stand_in = entries.find_baseline([m for m in listed if m.label in fits], None)
        problems.append(Caveat.OTHER_BASELINE.note(method=reference, baseline=stand_in))
        reference = stand_in

    thresholds = Thresholds({m.label: protocol.decision_rule(m, data) for m in listed})
    run = _describe_run(data, design, splits, thresholds, time.perf_counter() - started)
    unnamed = patients is None or isinstance(patients, range)
    who = protocol.population(data, None if unnamed else rows.patients)
    how = protocol.splitting(data, design, split, splits, on_splits)
    facts = protocol.describe(data, who, how, listed, settings or {}, rule, table, fits, reference)
    study = Study(
        data, fits, chosen_metrics, baseline=reference, thresholds=thresholds, trials=table,
        remarks=[*map(Text, notes), *remarks, *problems], run=run, title=title, protocol=facts,
    )  # fmt: skip
    if out is not None:
        study.save(out)
    return study


def _data_notes(rows: Rows, *, has_patients: bool) -> list[Statement]:
    assert rows.attributes is not None
    notes = [
        Caveat.UNRECORDED.note(attribute=grouping.name, n_unknown=count, n_rows=len(rows))
        for grouping in rows.attributes.each()
        if (count := int((grouping.codes < 0).sum()))
    ]
    if not has_patients and not rows.inputs.is_table:
        notes.append(Caveat.NO_PATIENT_IDS.note())
    return notes


def _describe_run(
    data: StudyData, design: StudyDesign, splits: list[Split], thresholds: Statement, seconds: float
) -> dict[str, Any]:
    """What a reader needs to repeat the study."""
    first, classes = splits[0], data.target.classes.tolist()
    named = {"findings" if data.target.findings else "classes": classes}
    gpu = f", {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    return {
        "encoder": describe_encoder(data.encoder),
        **(named if data.pos_label is None else {"positive class": data.pos_label}),
        "rows": ", ".join(f"{len(getattr(first, part))} {part}" for part in PARTS),
        **{name: value for name, value in asdict(design).items() if value is not None},
        "seeds": design.seeds if design.cv else list(dict.fromkeys(s.seed for s in splits)),
        "decisions": str(thresholds),
        "seconds": round(seconds, 1),
        "hardware": f"{joblib.cpu_count()} cores, {platform.machine()}{gpu}",
        "python": platform.python_version(),
        **{library: version(library) for library in LIBRARIES},
    }
