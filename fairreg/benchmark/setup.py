"""Settles what all trials share, and which methods can run on it, before any training."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fairreg.benchmark import decisions
from fairreg.benchmark.choice import SettingRule
from fairreg.benchmark.design import Split
from fairreg.benchmark.entries import Method, own_encoder
from fairreg.benchmark.measures import MEAN, POOLED
from fairreg.benchmark.trials import StudyData
from fairreg.data.groups import positive_class
from fairreg.data.rows import Rows
from fairreg.data.sample import Sample
from fairreg.data.targets import SingleLabel
from fairreg.data.thresholds import DEFAULT_RULE, ThresholdRules
from fairreg.encoders.base import Encoder, resolve_encoder
from fairreg.errors import InputError, unknown_name
from fairreg.methods import protocol
from fairreg.methods.on_features import positive_last
from fairreg.metrics.selection import SelectionRule
from fairreg.needs import Needs
from fairreg.nn.runtime import seeded
from fairreg.report.statements import Statement, Text, study_notes
from fairreg.report.statements.study_notes import AboutMethod, Caveat
from fairreg.stats.limits import check_cells


def check_attributes(rows: Rows, methods: Sequence[Method]) -> None:
    """Refuse attributes that the results could not be reported by."""
    if rows.attributes is None:
        raise InputError(
            "sensitive_features is None. Methods are compared by their gaps between groups."
        )
    if reserved := {POOLED, MEAN} & set(rows.attributes.names):
        raise InputError(f"Rename the attribute {reserved.pop()!r}: the results use that name.")
    for name in (name for method in methods for name in method.attributes or ()):
        if name not in rows.attributes.names:
            raise unknown_name("attribute", name, rows.attributes.names)
    check_cells(Sample.check(len(rows), rows.attributes))


def shared_encoder(encoder: str | Encoder, kind: str, methods: Sequence[Method]) -> Encoder:
    """One encoder for all, so that the study compares methods and not backbones."""
    needs = [protocol.needs_of(method.estimator) for method in methods]
    shared = resolve_encoder(encoder, kind, Needs(prompts=any(n.prompts or n.clip for n in needs)))
    with seeded(0):
        shared.fingerprint  # noqa: B018 (weights that cannot be had fail once, not in each trial)
    return shared


def study_data(
    rows: Rows,
    encoder: Encoder,
    pos_label: Any,
    threshold: Any,
    epoch_selection: SelectionRule | None = None,
) -> tuple[StudyData, list[Statement]]:
    """Return what the trials share, with notes on how the rows were read for it."""
    notes: list[Statement] = list(map(Text, rows.remarks))
    if rows.target.findings:
        rows.target.positive(pos_label)
        threshold = ThresholdRules.parse(threshold, rows.target).written
    elif len(rows.classes) > 2 and pos_label is not None:
        notes.append(study_notes.AgainstTheRest(pos_label, len(rows.classes) - 1))
        rows, pos_label = _against_the_rest(rows, pos_label), str(pos_label)
    elif len(rows.classes) == 2:
        pos_label = rows.classes[positive_class(rows.classes, pos_label)]
    if rows.text is not None and encoder.as_vision_language() is None:
        notes.append(study_notes.TextUnused())
        rows = replace(rows, text=None)
    target = positive_last(rows.target, pos_label)
    if ThresholdRules.parse(threshold, target).name != DEFAULT_RULE and target.shape[1] != 2:
        raise InputError(
            f"threshold={threshold!r} applies to two classes, and y has {len(rows.classes)}. Leave "
            "it out to decide the most probable class, or name the positive one with pos_label=."
        )
    return StudyData(rows, encoder, target, threshold, epoch_selection), notes


def runnable(methods: Sequence[Method], data: StudyData) -> tuple[list[Method], list[Statement]]:
    """Return the methods that can run, with notes on the others and on any that stand apart."""
    kept, notes = [], []
    for method in methods:
        if obstacle := _obstacle(method, data):
            notes.append(obstacle)
        else:
            decisions.check_positive(method, data)
            kept.append(method)
            notes += [AboutMethod(method.label, caveat) for caveat in _caveats(method, data)]
    if not kept:
        raise InputError(" ".join(["No method can run.", *map(str, notes)]))
    return kept, notes


def check_selection(
    data: StudyData, rule: SettingRule, budget: int, splits: Sequence[Split]
) -> None:
    """Refuse a selection rule that some split's validation rows give nothing to go on."""
    for_settings = SelectionRule("auc") if rule.by_encoding else rule.rule
    rules = [for_settings if budget > 1 else None, data.epoch_selection]
    for each, split in itertools.product(filter(None, rules), splits):
        held = split.validation
        each.check(data.target, data.y[held], data.sample.take(held).compared_attributes)


def check_thresholds(
    data: StudyData, methods: Sequence[Method], splits: Sequence[Split]
) -> list[Statement]:
    """Refuse a threshold rule that some split's validation rows cannot meet. Return the doubts."""
    applied = [decisions.rules_of(m, data) for m in methods if not decisions.decides_itself(m)]
    doubts = []
    for rules in {repr(rules.written): rules for rules in applied if rules}.values():
        held = [data.y[split.validation] for split in splits]
        for y in held:
            try:
                rules.choose(y, data.target.certain(y))
            except InputError as error:
                raise InputError(f"On the validation rows of a split: {error}") from None
        # The split with the fewest cases speaks for all.
        doubts += rules.doubts(min(held, key=lambda y: (y == 1).sum(axis=0).min()))
    return list(map(Text, doubts))


def _against_the_rest(rows: Rows, pos_label: Any) -> Rows:
    is_positive = rows.y == positive_class(rows.classes, pos_label)
    labels = np.where(is_positive, str(pos_label), f"not {pos_label}")
    classes, codes = np.unique(labels, return_inverse=True)
    return replace(rows, target=SingleLabel(classes), y=codes)


def _obstacle(method: Method, data: StudyData) -> Statement | None:
    needs = protocol.needs_of(method.estimator)
    if needs.features and not data.rows.inputs.is_table and data.encoder.fingerprint is None:
        return AboutMethod(method.label, Caveat.NEEDS_FEATURES)
    if needs.clip and data.encoder.as_vision_language() is None:
        return AboutMethod(method.label, Caveat.NEEDS_CLIP)
    reason = protocol.target_obstacle(needs, data.target)
    return study_notes.WrongTarget(method.label, reason) if reason else None


def _caveats(method: Method, data: StudyData) -> Iterator[Caveat]:
    estimator = method.estimator
    if data.epoch_selection and any(name.endswith("__epochs") for name in estimator.get_params()):
        yield Caveat.LAST_EPOCH
    if protocol.needs_of(estimator).attributes_at_predict:
        yield Caveat.NEEDS_ATTRIBUTES
    if not protocol.gives_scores(estimator):
        yield Caveat.NO_SCORES
    elif protocol.decides_itself(estimator):
        yield Caveat.DECIDES_ITSELF
    elif decisions.has_own_threshold(method):
        yield Caveat.OWN_THRESHOLD
    if own_encoder(method) is not None:
        yield Caveat.OWN_ENCODER
