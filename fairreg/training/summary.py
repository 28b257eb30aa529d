"""Summarises the features of a fit's rows, against which `check_shift` holds new ones."""

import inspect
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from fairreg.data.groups import Codes
from fairreg.nn.projection import column_scales
from fairreg.stats.shift import FeatureSummary
from fairreg.training.feeds import Feed, ImageFeed, VectorFeed, infer
from fairreg.training.validation import Validator

# Images have to be decoded and encoded for it, and vectors are at hand.
MOST_IMAGES, MOST_VECTORS = 512, 4096


def summarise_inputs(feed: Feed, patients: Codes, *, frozen: bool) -> FeatureSummary | None:
    """Of frozen features or an encoded table, before any projection. Pixels have none."""
    if isinstance(feed, ImageFeed):
        return _of_images(lambda x: x, feed, patients) if frozen else None
    rows = sample_rows(len(feed), MOST_VECTORS)
    return summarise(feed.vectors[0][torch.from_numpy(rows)].cpu(), patients[rows])


def summarise_embedding(model: nn.Module, validator: Validator | None) -> FeatureSummary | None:
    """Of a network that learnt from pixels. It maps its training rows unlike any new ones."""
    embed = getattr(model, "embed", None)
    if not inspect.ismethod(embed) or validator is None or isinstance(validator.feed, VectorFeed):
        return None
    return _of_images(embed, validator.feed, validator.rows.patients)


def _of_images(
    network: Callable[[Tensor], Tensor], feed: ImageFeed, patients: Codes
) -> FeatureSummary | None:
    rows = sample_rows(len(feed), MOST_IMAGES)
    some = replace(feed, inputs=feed.inputs.take(rows))
    with torch.random.fork_rng(devices=[]):  # A data loader draws a seed.
        return summarise(infer(network, some, MOST_IMAGES), patients[rows])


def summarise(features: Tensor, patients: Codes) -> FeatureSummary | None:
    """Of any rows' features."""
    features = features.flatten(1).float()
    features = features.nan_to_num() if features.sum().isnan() else features
    if not features.numel():
        return None
    return FeatureSummary.of(features.numpy(), column_scales(features).numpy(), patients)


def sample_rows(n_rows: int, most: int) -> Codes:
    """The positions of at most so many random rows, in order and the same at every call."""
    return np.sort(np.random.default_rng(0).permutation(n_rows)[:most])
