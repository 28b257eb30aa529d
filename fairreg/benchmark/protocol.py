"""Gathers the facts of a study that its paragraph on methods states."""

import platform
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

from fairreg import registry
from fairreg.benchmark.choice import Fits, LeastEncoding
from fairreg.benchmark.design import Split, StudyDesign
from fairreg.benchmark.entries import Entry, as_entries
from fairreg.benchmark.trials import StudyData
from fairreg.data.groups import Codes, as_vector
from fairreg.encoders.base import Encoder, describe_encoder
from fairreg.errors import InputError
from fairreg.methods import adapters
from fairreg.methods.debiaser import Debiaser
from fairreg.methods.on_features import as_method
from fairreg.metrics.metric import Metric
from fairreg.metrics.selection import SelectionRule
from fairreg.report.statements import Statement
from fairreg.report.statements.studies import DecisionRule
from fairreg.report.statements.study_methods import Contender, Population, Protocol, Splitting
from fairreg.report.statements.study_notes import Caveat, Note

LIBRARIES = {"fairreg": "fairreg", "PyTorch": "torch", "scikit-learn": "scikit-learn"}
LONGEST_SETTING = 200


def population(data: StudyData, patients: Codes | None) -> Population:
    """`patients` are the user's, from before those who share an input were merged."""
    inputs, classes = data.rows.inputs, data.target.classes.tolist()
    if data.target.findings:
        cases = {part.name: int(part.y.sum()) for part in data.target.parts(data.y)}
    else:
        counts = np.bincount(data.y, minlength=len(classes)).tolist()
        cases = {classes[1]: counts[1]} if data.binary else dict(zip(classes, counts, strict=True))
    groups = {}
    for own in data.sample.attributes.each():
        sizes = np.bincount(own.codes + 1, minlength=len(own.labels) + 1)[1:]
        named = np.flatnonzero((sizes > 0) & ~data.sample.withheld[own.name].figures)
        groups[own.name] = {own.labels[code]: int(sizes[code]) for code in named}
    return Population(
        len(data.rows), "rows" if inputs.is_table else inputs.kind,
        None if patients is None else len(np.unique(patients)), data.sample.n_patients,
        cases, data.target.findings, groups,
    )  # fmt: skip


def splitting(
    data: StudyData,
    design: StudyDesign,
    official: Any,
    splits: Sequence[Split],
    remarks: Sequence[Statement],
) -> Splitting:
    """`official` is the user's split, and `remarks` are the notes on the splits."""
    notes = [note for note in remarks if isinstance(note, Note)]
    kept_out = (n.figures["n_rows"] for n in notes if n.caveat is Caveat.KEPT_OUT_OF_TRAINING)
    return Splitting(
        tuple(design.seeds), design.cv, design.folds, design.test_size, design.validation_size,
        given=() if official is None else tuple(pd.unique(as_vector(official, "split"))),
        by_findings=data.target.findings, n_kept_out=max(kept_out, default=0),
        sites=tuple(dict.fromkeys(split.site for split in splits if split.site is not None)),
        external={name: len(rows) for name, rows in data.external.items()},
        local_labels=data.local_labels,
    )  # fmt: skip


def describe(
    data: StudyData,
    who: Population,
    how: Splitting,
    methods: Sequence[Entry],
    settings: Mapping[str, Any],
    rule: SelectionRule,
    trials: pd.DataFrame,
    fits: Fits,
    baseline: str,
) -> Protocol:
    """The facts, as far as they are known before the test rows are measured."""
    parts = (p for m in methods for p in (m.estimator, *m.estimator.get_params().values()))
    shared = settings if any(isinstance(part, Debiaser) for part in parts) else {}
    versions = {name: version(package) for name, package in LIBRARIES.items()}
    return Protocol(
        who, how, tuple(_contender(data, m, settings, trials, fits) for m in methods),
        shared_settings=tuple(_setting(*each) for each in shared.items()),
        selection=f"encoding:{rule.auc_budget:g}" if isinstance(rule, LeastEncoding) else str(rule),
        baseline=baseline, n_repeats=trials["repeat"].nunique(),
        versions=versions | {"Python": platform.python_version()},
    )  # fmt: skip


def decision_rule(method: Entry, data: StudyData) -> DecisionRule:
    """By which rules a method decides, and on which rows they are applied."""
    if not method.decides_itself:
        return data.rules_of(method), "validation"
    if adapters.decides_itself(method.estimator) or method.has_own_threshold:
        return None, None
    return data.rules_of(method), "own"


def _contender(
    data: StudyData, method: Entry, settings: Mapping[str, Any], trials: pd.DataFrame, fits: Fits
) -> Contender:
    estimator, own = method.estimator, trials[trials["method"] == method.label]
    name, changed = _name_and_settings(estimator, settings)
    params = as_method(estimator).get_params(deep=False)
    epoch_rule = (params["selection"] or data.epoch_selection) if "selection" in params else None
    if isinstance(epoch_rule, Metric):
        epoch_rule = SelectionRule.parse(epoch_rule)
    fewer = set(method.attributes or ()) < set(data.sample.attributes.names)
    return Contender(
        method.label, name, changed, tuple(method.attributes or ()) if fewer else (),
        *_encoder(data, method), n_settings=own["params"].nunique(),
        epoch_rule=str(epoch_rule) if epoch_rule else None,
        decision=decision_rule(method, data), needs_attributes=method.needs.attributes_at_predict,
        n_trials=len(own), n_failed=int(own["error"].count()),
        n_repeats=len(fits.get(method.label, ())),
    )  # fmt: skip


def _name_and_settings(estimator: Any, shared: Mapping[str, Any]) -> tuple[str, tuple[str, ...]]:
    """A registered method's name, and where it differs from what that name would have given."""
    if name := registry.name_of("debiaser", type(estimator)):
        try:
            usual = as_entries([name], shared)[0].estimator.get_params(deep=False)
        except (InputError, TypeError):  # It cannot be built without its own settings.
            usual = {}
        own = estimator.get_params(deep=False).items()
        changed = (_setting(k, v) for k, v in own if k not in usual or repr(v) != repr(usual[k]))
        return name, tuple(each for each in changed if not each.startswith("encoder="))
    return _shown(estimator).removesuffix("()"), ()


def _encoder(data: StudyData, method: Entry) -> tuple[str | None, str | None]:
    """The encoder in words, and what became of its pretrained weights, if that is sure."""
    encoder = data.encoder if method.own_encoder is None else method.own_encoder
    name = describe_encoder(encoder) if isinstance(encoder, Encoder) else str(encoder)
    if data.rows.inputs.is_table and (name.endswith("()") or method.needs.features):
        return None, None
    backbone = None
    if method.own_encoder is None and encoder.fingerprint is not None:
        tuned = adapters.setting(method.estimator, "finetune", False)
        backbone = "fine-tuned" if tuned else None if method.needs.pixels else "frozen"
    return name.removesuffix("()").replace("(", " (", 1).replace("'", ""), backbone


def _setting(name: str, value: Any) -> str:
    return f"{name}={_shown(value)}"


def _shown(value: Any) -> str:
    text = " ".join(str(getattr(value, "__name__", value)).split())
    return text if len(text) <= LONGEST_SETTING else type(value).__name__
