"""Brings checked rows into the trainer's form."""

import re
import warnings
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import RidgeCV
from torch import Tensor

from fairreg.data.inputs import Inputs, as_inputs
from fairreg.data.rows import Rows
from fairreg.data.tables import match_columns
from fairreg.encoders.base import Encoder, describe_encoder
from fairreg.encoders.probe import row_form
from fairreg.errors import FairregWarning, InputError, preview
from fairreg.nn.projection import Projection, column_scales, fit_projection
from fairreg.nn.runtime import Runtime
from fairreg.training.feeds import FRESH, Feed, VectorFeed, Views, infer, make_feed, project
from fairreg.training.loading import check_finite
from fairreg.training.task import Task, joint_dim

MOST_RIDGE_ROWS = 4000
RIDGE_PENALTIES = np.logspace(-2, 1, 7)  # For each row, and in units of a column's variance.


def check_views(views: Views | None, *, finetuning: bool) -> Views:
    """By default only fine-tuning augments."""
    if views is None:
        return FRESH if finetuning else 1
    if views != FRESH and not (isinstance(views, Integral) and int(views) >= 1):
        raise InputError(f"views must be a count of 1 or more, or 'fresh', not {views!r}.")
    return views


def check_finetune(finetune: Any) -> int | None:
    """Return how many blocks train, if it names a number of them."""
    if finetune is None or isinstance(finetune, Integral | np.bool_):
        return None
    if not (found := re.fullmatch(r"last: ?([1-9]\d*)", str(finetune))):
        raise InputError(
            f"finetune must be True, False or a count of blocks such as 'last:2', not {finetune!r}."
        )
    return int(found[1])


def embed_text(rows: Rows, encoder: Encoder, runtime: Runtime) -> Tensor | None:
    """The notes' frozen features; zero for a row without one."""
    if rows.text is None:
        return None
    if (clip := encoder.as_vision_language()) is None:
        raise InputError(
            f"text= needs a CLIP encoder, and {describe_encoder(encoder)} is none. Use "
            "encoder='clip:ARCH/WEIGHTS', or leave the text out."
        )
    written = torch.tensor([bool(note.strip()) for note in rows.text])
    with runtime.active():
        return clip.embed_text(rows.text) * written[:, None]


def learn_projection(encoder: Encoder, feed: Feed, *, frozen: bool) -> Projection | None:
    """What narrows the training rows' vectors, if the encoder says that they are wide."""
    if not (encoder.projected_width and (frozen or isinstance(feed, VectorFeed))):
        return None
    _check_feed(feed, frozen=True)
    return fit_projection(_vectors(feed), encoder.projected_width, joint_dim(encoder))


def predictability(feed: Feed, rows: Rows) -> float:
    """The labels' leave-one-out R² under the best ridge regression, and at least 0.

    It takes one row of each patient, since their other rows would give the label away.
    """
    firsts = np.unique(rows.patients, return_index=True)[1]
    chosen = np.random.default_rng(0).permutation(firsts)[:MOST_RIDGE_ROWS]
    features = _vectors(feed)[chosen].flatten(1).cpu().numpy()
    classes = rows.target.part_classes(rows.y[chosen])[..., None]
    one_hot = classes == np.unique(classes)
    labels = np.ma.masked_where(np.broadcast_to(classes < 0, one_hot.shape), one_hot)
    centred = (labels - labels.mean(0)).filled(0).reshape(len(chosen), -1)
    if not centred.any():
        return 0.0
    ridge = RidgeCV(len(chosen) * features.var(0).mean() * RIDGE_PENALTIES).fit(features, centred)
    return max(0.0, round(1 + ridge.best_score_ / float(centred.var()), 2))


def _vectors(feed: Feed) -> Tensor:
    return feed.vectors[0] if isinstance(feed, VectorFeed) else infer(lambda x: x, feed, 256)


def describe_task(
    rows: Rows, encoder: Encoder, feed: Feed, text: Tensor | None, *, frozen: bool
) -> Task:
    """Summarise the training rows as plain data."""
    _check_feed(feed, frozen)
    groups, attributes = rows.groups(), rows.attributes
    counts = np.zeros((len(groups.labels), *rows.target.shape), np.int64)
    for position, part in enumerate(rows.target.parts(rows.y)):
        np.add.at(counts[:, position], (groups.codes[part.rows], part.y), 1)
    mean = scale = torch.zeros(0)
    if frozen:
        features = infer(lambda x: x, feed, 256)
        mean, scale = features.mean(0), column_scales(features)
    table_width = feed.vectors[0, 0].numel() if isinstance(feed, VectorFeed) else None
    return Task(
        classes=rows.classes.tolist(),
        attributes={g.name: list(g.labels) for g in (attributes.each() if attributes else [])},
        groups=list(groups.labels),
        cell_counts=counts.reshape(len(counts), -1).tolist(),
        group_sizes=np.bincount(groups.codes, minlength=len(counts)).tolist(),
        kind=rows.inputs.kind,
        columns=rows.inputs.column_names,
        n_columns=rows.inputs.rows.shape[1] if rows.inputs.kind == "table" else None,
        frozen=frozen,
        vector_dim=len(mean) or table_width,
        text_dim=0 if text is None else text.shape[1],
        feature_mean=mean.tolist(),
        feature_scale=scale.tolist(),
        source=encoder,
        target_kind=rows.target.kind,
        row_form=row_form(rows.inputs, encoder),
    )


def feed_like(task: Task, X: Any, runtime: Runtime, owner: str) -> Feed:
    """Check new inputs against those of training, and make their feed."""
    return project(unprojected_feed(task, X, runtime, owner), task.projection)


def unprojected_feed(task: Task, X: Any, runtime: Runtime, owner: str) -> Feed:
    """`feed_like`, before wide features are narrowed."""
    inputs = as_inputs(X)
    if inputs.is_table and len((task.row_form or {}).get("shape", [])) == 1:
        inputs = Inputs("images", inputs.rows.to_numpy(np.float32))  # It had a dataset of vectors.
    if inputs.is_table != (task.kind == "table") or not task.source.accepts_kind(inputs.kind):
        raise InputError(
            f"{owner} was fitted on {task.kind} inputs, but X is read as {inputs.kind}."
        )
    if task.n_columns is not None:
        inputs = Inputs("table", match_columns(inputs.rows, task.columns, task.n_columns, owner))
    task.source.check_inputs(inputs.rows)
    feed = make_feed(task.source, inputs, runtime, frozen=task.frozen)
    _check_feed(feed, task.frozen)
    if inputs.is_table:
        _warn_of_empty_rows(inputs.rows)
    return feed


def _check_feed(feed: Feed, frozen: bool) -> None:
    if isinstance(feed, VectorFeed):  # Images are checked as they are decoded.
        check_finite(feed.vectors, allow_nan=not frozen)


def _warn_of_empty_rows(table: pd.DataFrame) -> None:
    """Missing values are imputed, but a row of nothing else says nothing of its patient."""
    if table.shape[1] < 2 or not table.iloc[:, 0].hasnans:
        return
    if len(empty := np.flatnonzero(table.isna().all(axis=1))):
        warnings.warn(
            f"{len(empty)} of {len(table)} rows hold no value at all (positions {preview(empty)}), "
            "so their scores are those of imputed values alone.",
            FairregWarning,
            stacklevel=3,
        )
