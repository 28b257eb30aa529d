"""Settles what all trials share, and which methods can run on it, before any training."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fairreg.benchmark.design import Split
from fairreg.benchmark.entries import Entry
from fairreg.benchmark.measures import MEAN, POOLED
from fairreg.benchmark.trials import StudyData
from fairreg.data.groups import positive_class
from fairreg.data.rows import Rows
from fairreg.data.sample import Sample
from fairreg.data.targets import SingleLabel
from fairreg.data.thresholds import DEFAULT_RULE, ThresholdRules
from fairreg.encoders.base import Encoder, resolve_encoder
from fairreg.errors import InputError, unknown_name
from fairreg.methods import adapters
from fairreg.methods.on_features import positive_last
from fairreg.needs import Needs
from fairreg.nn.runtime import seeded
from fairreg.report.statements import Statement, Text
from fairreg.report.statements.study_notes import Caveat
from fairreg.stats.limits import check_cells


def study_data(
    rows: Rows,
    methods: Sequence[Entry],
    encoder: str | Encoder,
    pos_label: Any,
    threshold: Any,
    *,
    merge_classes: bool = True,
) -> tuple[StudyData, list[Statement]]:
    """Return what the trials share, with notes on how the rows were read for it.

    With `merge_classes`, a `pos_label` among more than two classes makes two of them.
    """
    _check_attributes(rows, methods)
    # One encoder for all, so that the study compares methods and not backbones.
    needs = Needs(prompts=any(method.needs.prompts or method.needs.clip for method in methods))
    shared = resolve_encoder(encoder, rows.inputs.kind, needs)
    with seeded(0):
        shared.fingerprint  # noqa: B018 (weights that cannot be had fail once, not in each trial)
    notes: list[Statement] = list(map(Text, rows.remarks))
    if rows.target.findings:
        rows.target.positive(pos_label)
        pos_label, threshold = None, ThresholdRules.parse(threshold, rows.target).written
    elif len(rows.classes) == 2:
        pos_label = rows.classes.tolist()[positive_class(rows.classes, pos_label)]
    elif pos_label is not None and merge_classes:
        n_others = len(rows.classes) - 1
        notes.append(Caveat.AGAINST_THE_REST.note(positive=pos_label, n_others=n_others))
        is_positive, pos_label = rows.y == positive_class(rows.classes, pos_label), str(pos_label)
        labels = np.where(is_positive, pos_label, f"not {pos_label}")
        classes, codes = np.unique(labels, return_inverse=True)
        rows = replace(rows, target=SingleLabel(classes), y=codes)
    if rows.text is not None and shared.as_vision_language() is None:
        notes.append(Caveat.TEXT_UNUSED.note())
        rows = replace(rows, text=None)
    data = StudyData(rows, shared, positive_last(rows.target, pos_label), pos_label, threshold)
    if ThresholdRules.parse(threshold, data.target).name != DEFAULT_RULE and data.positive is None:
        raise InputError(
            f"threshold={threshold!r} applies to two classes, and y has {len(rows.classes)}. Leave "
            "it out to decide the most probable class, or name the positive one with pos_label=."
        )
    return data, notes


def _check_attributes(rows: Rows, methods: Sequence[Entry]) -> None:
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


def runnable(methods: Sequence[Entry], data: StudyData) -> tuple[list[Entry], list[Statement]]:
    """Return the methods that can run, with notes on the others and on any that stand apart."""
    kept, notes = [], []
    has_features = data.rows.inputs.is_table or data.encoder.fingerprint is not None
    for method in methods:
        if method.needs.features and not has_features:
            notes.append(Caveat.NEEDS_FEATURES.note(method=method.label))
        elif method.needs.clip and data.encoder.as_vision_language() is None:
            notes.append(Caveat.NEEDS_CLIP.note(method=method.label))
        elif reason := adapters.target_obstacle(method.needs, data.target):
            notes.append(Caveat.WRONG_TARGET.note(method=method.label, reason=reason))
        else:
            _check_positive(method, data)
            kept.append(method)
            notes += [caveat.note(method=method.label) for caveat in _caveats(method, data)]
    if not kept:
        raise InputError(" ".join(["No method can run.", *map(str, notes)]))
    return kept, notes


def _check_positive(method: Entry, data: StudyData) -> None:
    """Refuse a method whose decisions are for a class that the study does not take as positive."""
    if data.target.findings or (data.pos_label is not None and not method.has_own_threshold):
        return
    for layer in adapters.layers_of(method.estimator):
        label = getattr(layer, "pos_label", None)
        if label is not None and data.pos_label not in (label, str(label)):
            raise InputError(
                f"The threshold of {method.label} is for the class {label!r}, which is not the "
                "positive class here. Give the method and the study the same pos_label."
            )


def _caveats(method: Entry, data: StudyData) -> Iterator[Caveat]:
    estimator = method.estimator
    if data.epoch_selection and any(name.endswith("__epochs") for name in estimator.get_params()):
        yield Caveat.LAST_EPOCH
    if method.needs.attributes_at_predict:
        yield Caveat.NEEDS_ATTRIBUTES
    if not adapters.gives_scores(estimator):
        yield Caveat.NO_SCORES
    elif adapters.decides_itself(estimator):
        yield Caveat.DECIDES_ITSELF
    elif method.has_own_threshold:
        yield Caveat.OWN_THRESHOLD
    if method.own_encoder is not None:
        yield Caveat.OWN_ENCODER


def check_thresholds(
    data: StudyData, methods: Sequence[Entry], splits: Sequence[Split]
) -> list[Statement]:
    """Refuse a threshold rule that some split's validation rows cannot meet. Return the doubts."""
    applied = [data.rules_of(method) for method in methods if not method.decides_itself]
    held, doubts = [data.y[split.validation] for split in splits], []
    for rules in {repr(rules.written): rules for rules in applied if rules}.values():
        try:
            for y in held:
                rules.choose(y, data.target.certain(y))
        except InputError as error:
            raise InputError(f"On the validation rows of a split: {error}") from None
        # The split with the fewest cases speaks for all.
        doubts += rules.doubts(min(held, key=lambda y: (y == 1).sum(axis=0).min()))
    return list(map(Text, doubts))
