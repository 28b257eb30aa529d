"""What a method knows about the problem when it builds its model."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from torch import nn

from fairreg.data.identifiers import FEWEST_PATIENTS_OF_A_CATEGORY
from fairreg.data.rows import Rows
from fairreg.data.targets import KINDS, Target
from fairreg.encoders.base import Encoder, describe_encoder, output_width
from fairreg.encoders.probe import probe
from fairreg.errors import InputError, unknown_name
from fairreg.needs import MULTI_LABEL
from fairreg.nn.finetuning import FineTuned, recording_calls
from fairreg.nn.layers import Columns, Features, InputDropout, Standardise, default_dropout, mlp
from fairreg.nn.projection import Projection
from fairreg.nn.runtime import Accelerated
from fairreg.nn.towers import VisionLanguageTowers

SECOND_DROPOUT = 0.6  # Of the usual rate. More costs AUC, and narrows no gap further.


@dataclass(frozen=True)
class Task:
    """Plain data that describes a fit, and the maker of fresh encoders.

    Attributes
    ----------
    classes : list
        The sorted labels, or the findings.
    attributes : dict
        Each attribute's values. Empty without ``sensitive_features``.
    groups : list of str
        The combinations of values in the training rows; unknown counts as a value.
    cell_counts : list of list of int
        Training rows by group and class. With several findings, each has its two classes in turn.
        Only ``trainer.task`` has them exactly. In `build` and in a fitted model, a group of under
        five patients has zeros, and its rows count in the largest group.
    kind : {"table", "images", "volumes"}
        The inputs.
    columns : list of str or None
        A table's column names.
    n_columns : int or None
        A table's width.
    frozen : bool
        Whether ``batch.x`` holds a frozen backbone's features.
    vector_dim : int or None
        The width of ``batch.x`` when it holds vectors, and None for pixels.
    text_dim : int
        The width of ``batch.text``, or 0.
    feature_mean, feature_scale : list of float
        The statistics of frozen features.
    source : Encoder
        The fitted encoder.
    row_form : dict or None
        The type and shape of a row, from which a probe input is made, if they are known.
    target_kind : str
        The kind of `target`.
    group_sizes : list of int
        Training rows by group.
    last_blocks : int or None
        How many of a fine-tuned backbone's blocks train, if not all.
    projection : Projection or None
        What narrowed wide features to ``batch.x``.
    predictability : float
        With a `projection`, the labels' R² under a ridge regression, on held-out patients. It is
        known only during a fit, and left at 0 for a method with ``takes_steps = False``.
    """

    classes: list[Any]
    attributes: dict[str, list[str]]
    groups: list[str]
    cell_counts: list[list[int]]
    kind: str
    columns: list[str] | None
    n_columns: int | None
    frozen: bool
    vector_dim: int | None
    text_dim: int
    feature_mean: list[float] = field(repr=False)
    feature_scale: list[float] = field(repr=False)
    source: Encoder
    row_form: dict[str, Any] | None = field(repr=False)
    target_kind: str
    group_sizes: list[int] = field(repr=False)
    last_blocks: int | None = field(default=None, repr=False)
    projection: Projection | None = field(default=None, repr=False)
    predictability: float = field(default=0.0, repr=False)

    @cached_property
    def target(self) -> Target:
        """What y is."""
        return KINDS[self.target_kind](np.array(self.classes, dtype=object))

    @property
    def findings(self) -> bool:
        """Whether y holds several findings."""
        return self.target_kind == MULTI_LABEL

    @property
    def n_classes(self) -> int:
        """How many logits a model gives: one for each class, or for each finding."""
        return self.target.n_outputs

    @property
    def n_groups(self) -> int:
        return len(self.groups)

    @property
    def n_values(self) -> list[int]:
        """How many values each attribute has."""
        return [len(values) for values in self.attributes.values()]

    @property
    def group_counts(self) -> list[int]:
        return self.group_sizes

    @property
    def class_counts(self) -> list[int]:
        return [sum(column) for column in zip(*self.cell_counts, strict=True)]

    @property
    def prior(self) -> list[float] | None:
        """Each finding's log-odds in the training rows, for a head to start from; else None.

        A head that starts at even odds spends its steps on learning that findings are rare.
        """
        if not self.findings:
            return None
        absent, present = np.reshape(self.class_counts, (-1, 2)).T + 0.5
        absent[absent + present == 1] += self.n_rows  # One that is never labelled is never found.
        return [float(odds) for odds in np.log(present / absent)]

    @property
    def n_rows(self) -> int:
        return sum(self.group_counts)

    @property
    def finetuning(self) -> bool:
        """Whether a pretrained backbone is given pixels, instead of having its features cached."""
        return not self.frozen and self.source.fingerprint is not None

    @property
    def clip(self) -> bool:
        """Whether the encoder has a text tower of its own."""
        return self.source.as_vision_language() is not None

    @property
    def clip_encoder(self) -> VisionLanguageTowers:
        """The encoder, for a method that declares ``Needs(clip=True)``."""
        if (clip := self.source.as_vision_language()) is None:
            raise InputError(
                f"This needs a CLIP encoder, and {describe_encoder(self.source)} is none."
            )
        return clip

    def position_of(self, label: Any) -> int:
        """The value that ``batch.y`` has for a label."""
        if label not in self.classes:
            raise unknown_name("class", label, self.classes)
        return self.classes.index(label)

    def encoder(self, dim: int | None = None, *, cautious: bool = False) -> Features:
        """Make a fresh trainable network from ``batch.x`` to features.

        On a frozen backbone it is a small network over the cached features. With `dim`, it ends
        in a linear map to that width. `cautious` is for a method that needs errors on the training
        rows: on principal components, which are quickly memorised, it drops inputs twice.
        """
        network = self.all_features()
        rate = default_dropout(network.dim if self.frozen else self.vector_dim or 0, self.n_rows)
        if cautious and self.projection:
            second = InputDropout(SECOND_DROPOUT * rate)
            layers = [*network, second] if self.frozen else [second, network]
            network = Features(*layers, dim=network.dim)
        if self.frozen:
            adapter = mlp(network.dim, rate)
            standardise = Standardise(self.feature_mean, self.feature_scale)
            network = Features(standardise, *network, *adapter, dim=adapter.dim)
        if dim is None:
            return network
        return Features(network, nn.Linear(network.dim, dim), dim=dim)

    def features(self) -> Features:
        """Make a fresh network from ``batch.x`` to the encoder's own features, and no further.

        With a text tower, they are those in its space.
        """
        network = self._read()
        return _columns(network, 0, joint_dim(self.source) or network.dim)

    def all_features(self) -> Features:
        """As `features`, but with the earlier blocks of an encoder that has a text tower too."""
        network = self._read()
        # The components already hold what the columns in the text's space do.
        return _columns(network, joint_dim(self.source) if self.projection else 0, network.dim)

    def fixed_layers(self) -> nn.Sequential:
        """From the encoder's `transform` to ``batch.x``."""
        backbone = [self.source.backbone()] if self.frozen else []
        return nn.Sequential(*backbone, *([self.projection] if self.projection else []))

    def _read(self) -> Features:
        if self.vector_dim is not None and (self.frozen or self.projection):
            return self.source.feature_reader(self.vector_dim)
        module = self.source.module()
        dim = output_width(self.source, module)
        if self.finetuning:
            blocks, calls = self.source.find_blocks(module), self._calls(module)
            return Features(FineTuned(module, self.last_blocks, calls, blocks), dim=dim)
        return Features(Accelerated(module), dim=dim)

    def _calls(self, module: nn.Module) -> list[nn.Module]:
        """The order of a network's layers, since many list them by kind and not by depth."""
        if self.last_blocks is None or self.row_form is None:
            return []
        with recording_calls(module.eval()) as calls:
            ran = probe(self.source, lambda x: [module(x)], self.row_form) is not None
        return calls if ran else []

    def without_lone_diagnoses(self, rows: Rows) -> "Task":
        """The task as a model keeps it: tiny groups' cells are counted in the largest group's."""
        by_group = pd.Series(rows.patients).groupby(rows.groups().codes).nunique()
        patients = by_group.reindex(range(self.n_groups), fill_value=0).to_numpy()
        counts, tiny = np.array(self.cell_counts), patients < FEWEST_PATIENTS_OF_A_CATEGORY
        moved = counts[tiny].sum(0)
        counts[tiny] = 0
        counts[patients.argmax()] += moved
        return replace(self, cell_counts=counts.tolist())

    def to_dict(self) -> dict[str, Any]:
        """What `build` needs besides the encoder and the projection, ready for JSON."""
        left_out = ("source", "projection", "predictability")
        names = [f.name for f in fields(self) if f.name not in left_out]
        return {name: getattr(self, name) for name in names}


def _columns(network: Features, start: int, stop: int) -> Features:
    if stop - start == network.dim:
        return network
    return Features(*network, Columns(start, stop), dim=stop - start)


def joint_dim(encoder: Encoder) -> int:
    """How many of its first features an encoder sets apart for its text tower."""
    clip = encoder.as_vision_language()
    return (clip and clip.joint_dim) or 0
