"""Gathers the facts of a study that its paragraph on methods states."""

import contextlib
import inspect
import platform
from collections.abc import Collection, Mapping, Sequence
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
from fairreg.encoders.base import Encoder
from fairreg.errors import InputError
from fairreg.methods import adapters
from fairreg.methods.debiaser import Debiaser
from fairreg.methods.on_features import as_method
from fairreg.metrics.metric import Metric
from fairreg.metrics.selection import SelectionRule
from fairreg.report.statements import Statement
from fairreg.report.statements.phrases import quoted
from fairreg.report.statements.studies import DecisionRule
from fairreg.report.statements.study_methods import (
    Contender,
    EncoderUse,
    Population,
    Protocol,
    Settings,
    Splitting,
)
from fairreg.report.statements.study_notes import Caveat, Note

LIBRARIES = {"fairreg": "fairreg", "PyTorch": "torch", "scikit-learn": "scikit-learn"}
LONGEST_SETTING = 200
# The study replaces the seed, and the others do not change a result.
UNSTATED = {"random_state", "verbose", "device", "checkpoint", "n_jobs"}
# A `Debiaser`'s settings that have a sentence of their own.
STATED_ELSEWHERE = {"encoder", "finetune", "selection", "threshold", "pos_label"}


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
        len(data.rows), "records" if inputs.is_table else inputs.kind,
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
    versions = {name: version(package) for name, package in LIBRARIES.items()}
    return Protocol(
        who, how, tuple(_contender(data, m, settings, trials, fits) for m in methods),
        shared_settings=_stated(settings, STATED_ELSEWHERE),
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
    name = registry.name_of("debiaser", type(estimator))
    parts = estimator, *estimator.get_params().values()
    params = as_method(estimator).get_params(deep=False)
    epoch_rule = (params["selection"] or data.epoch_selection) if "selection" in params else None
    if isinstance(epoch_rule, Metric):
        epoch_rule = SelectionRule.parse(epoch_rule)
    fewer = set(method.attributes or ()) < set(data.sample.attributes.names)
    return Contender(
        method.label, name or type(estimator).__name__, is_registered=name is not None,
        settings=_own_settings(estimator, name, settings),
        takes_shared_settings=any(isinstance(part, Debiaser) for part in parts),
        attributes=tuple(method.attributes or ()) if fewer else (),
        encoder=_encoder(data, method), n_settings=own["params"].nunique(),
        epoch_rule=str(epoch_rule) if epoch_rule else None,
        decision=decision_rule(method, data), needs_attributes=method.needs.attributes_at_predict,
        n_trials=len(own), n_failed=int(own["error"].count()),
        n_repeats=len(fits.get(method.label, ())),
    )  # fmt: skip


def _own_settings(estimator: Any, name: str | None, shared: Mapping[str, Any]) -> Settings:
    """Where a method differs from what its registry name, or else its class, would have given."""
    usual = _defaults(estimator)
    if name:
        with contextlib.suppress(InputError, TypeError):  # It may need its own settings.
            usual = as_entries([name], shared)[0].estimator.get_params(deep=False)
    elsewhere = STATED_ELSEWHERE if isinstance(estimator, Debiaser) else {"encoder"}
    return _stated(_changed(estimator, usual), elsewhere)


def _encoder(data: StudyData, method: Entry) -> EncoderUse | None:
    """None for a table that is only given the usual treatment."""
    own = method.own_encoder
    encoder = data.encoder if own is None else own
    name, settings = _name_and_settings(encoder)
    is_usual = own is None and (method.needs.features or not settings)
    if data.rows.inputs.is_table and is_usual and data.encoder.fingerprint is None:
        return None
    # Asking a method's own encoder for its weights would load them.
    is_pretrained = encoder.fingerprint is not None if own is None else None
    finetune = adapters.setting(method.estimator, "finetune", False)
    is_frozen = is_pretrained and not method.reads_pixels
    return EncoderUse(name, settings, finetune, is_pretrained, is_frozen)


def _name_and_settings(encoder: Encoder | str) -> tuple[str, Settings]:
    """An encoder goes by the network that it loads or wraps, or else by its registry name."""
    if isinstance(encoder, str):
        return encoder.partition(":")[2] or f"the {quoted(encoder)} network", {}
    params = encoder.get_params(deep=False)
    settings = _stated(_changed(encoder, _defaults(encoder)), {"encoder", "name", "module"})
    if "encoder" in params:
        name, inner = _name_and_settings(params["encoder"])
        return f"{name}, applied to slices", inner | settings
    if (network := params.get("name", params.get("module"))) is None:
        kind = registry.name_of("encoder", type(encoder)) or type(encoder).__name__
        return f"the {quoted(kind)} network", settings
    if not isinstance(network, str):
        return f"a network of the class {type(network).__name__}", settings
    return "the vision-language model " * bool(encoder.as_vision_language()) + network, settings


def _defaults(estimator: Any) -> dict[str, Any]:
    parameters = inspect.signature(type(estimator)).parameters
    return {name: parameter.default for name, parameter in parameters.items()}


def _changed(estimator: Any, usual: Mapping[str, Any]) -> dict[str, Any]:
    own = estimator.get_params(deep=False).items()
    return {k: v for k, v in own if k not in usual or repr(v) != repr(usual[k])}


def _stated(settings: Mapping[str, Any], elsewhere: Collection[str] = ()) -> Settings:
    return {k: _shown(v) for k, v in settings.items() if k not in UNSTATED and k not in elsewhere}


def _shown(value: Any) -> str:
    text = " ".join(str(getattr(value, "__name__", value)).split())
    is_readable = len(text) <= LONGEST_SETTING and " at 0x" not in text
    return text if is_readable else f"a custom {type(value).__name__}"
