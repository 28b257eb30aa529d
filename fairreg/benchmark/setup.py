"""Settles what all trials share, and which methods can run on it, before any training."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fairreg.auditing.sample import Sample
from fairreg.benchmark import decisions
from fairreg.benchmark.entries import Method, own_encoder
from fairreg.benchmark.measures import MEAN, POOLED
from fairreg.benchmark.trials import Bench
from fairreg.data.groups import positive_class
from fairreg.data.rows import Rows
from fairreg.data.targets import SingleLabel
from fairreg.data.thresholds import DEFAULT_RULE, ThresholdRules
from fairreg.encoders.base import Encoder, resolve_encoder
from fairreg.errors import InputError, unknown_name
from fairreg.methods import protocol
from fairreg.methods.on_features import positive_last
from fairreg.metrics.selection import SelectionRule
from fairreg.needs import Needs
from fairreg.nn.runtime import seeded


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
    Sample.check(len(rows), rows.attributes, None, None)  # The audit's limit on groups.


def shared_encoder(encoder: str | Encoder, kind: str, methods: Sequence[Method]) -> Encoder:
    """One encoder for all, so that the study compares methods and not backbones."""
    needs = [protocol.needs_of(method.estimator) for method in methods]
    shared = resolve_encoder(encoder, kind, Needs(prompts=any(n.prompts or n.clip for n in needs)))
    with seeded(0):
        shared.fingerprint  # noqa: B018 (weights that cannot be had fail once, not in each trial)
    return shared


def make_bench(
    rows: Rows,
    encoder: Encoder,
    pos_label: Any,
    threshold: Any,
    epoch_selection: SelectionRule | None = None,
) -> tuple[Bench, list[str]]:
    """Return what the trials share, with notes on how the rows were read for it."""
    notes = list(rows.remarks)
    if rows.target.findings:
        rows.target.positive(pos_label)
        threshold = ThresholdRules.parse(threshold, rows.target).written
    elif len(rows.classes) > 2 and pos_label is not None:
        notes.append(f"{pos_label!r} is set against the {len(rows.classes) - 1} other classes.")
        rows, pos_label = _against_the_rest(rows, pos_label), str(pos_label)
    elif len(rows.classes) == 2:
        pos_label = rows.classes[positive_class(rows.classes, pos_label)]
    if rows.text is not None and encoder.as_vision_language() is None:
        notes.append("The text is not used: only a CLIP encoder reads it.")
        rows = replace(rows, text=None)
    target = positive_last(rows.target, pos_label)
    if ThresholdRules.parse(threshold, target).name != DEFAULT_RULE and target.shape[1] != 2:
        raise InputError(
            f"threshold={threshold!r} applies to two classes, and y has {len(rows.classes)}. Leave "
            "it out to decide the most probable class, or name the positive one with pos_label=."
        )
    return Bench(rows, encoder, target, threshold, epoch_selection), notes


def runnable(methods: Sequence[Method], bench: Bench) -> tuple[list[Method], list[str]]:
    """Return the methods that can run, with notes on the others and on any that stand apart."""
    kept, notes = [], []
    for method in methods:
        if reason := _obstacle(protocol.needs_of(method.estimator), bench):
            notes.append(f"{method.label} is left out: {reason}.")
        else:
            decisions.check_positive(method, bench)
            kept.append(method)
            notes += [f"{method.label} {caveat}." for caveat in _caveats(method, bench)]
    if not kept:
        raise InputError("No method can run. " + " ".join(notes))
    return kept, notes


def _against_the_rest(rows: Rows, pos_label: Any) -> Rows:
    is_positive = rows.y == positive_class(rows.classes, pos_label)
    labels = np.where(is_positive, str(pos_label), f"not {pos_label}")
    classes, codes = np.unique(labels, return_inverse=True)
    return replace(rows, target=SingleLabel(classes), y=codes)


def _obstacle(needs: Needs, bench: Bench) -> str | None:
    if needs.features and not bench.rows.inputs.is_table and bench.encoder.fingerprint is None:
        return "it needs a table or a pretrained encoder's features"
    if needs.clip and bench.encoder.as_vision_language() is None:
        return "it needs a CLIP encoder"
    return protocol.target_obstacle(needs, bench.target)


def _caveats(method: Method, bench: Bench) -> Iterator[str]:
    estimator = method.estimator
    if bench.epoch_selection and any(name.endswith("__epochs") for name in estimator.get_params()):
        yield "wraps its network, which so keeps its last epoch despite epoch_selection"
    if protocol.needs_of(estimator).attributes_at_predict:
        yield "needs the attributes to predict"
    if not protocol.gives_scores(estimator):
        yield "gives decisions only, at a threshold of its own"
    elif protocol.decides_itself(estimator):
        yield "decides at thresholds of its own"
    elif decisions.has_own_threshold(method):
        yield "decides at the threshold that it was given, and not at the study's"
    if own_encoder(method) is not None:
        yield "uses an encoder of its own"
