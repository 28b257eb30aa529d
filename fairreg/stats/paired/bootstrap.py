"""Multiplier bootstrap over patients and fits."""

from functools import cache
from typing import NamedTuple

import numpy as np

from fairreg.data.groups import Flags, Floats
from fairreg.metrics.statistics import ratio
from fairreg.stats.paired.means import N_BLOCKS, GroupMeans

DRAWS = 2000


class Noise(NamedTuple):
    """Errors of one method's table. Both add to its `values`, with the draws as a first axis."""

    sampling: Floats
    training: Floats

    @property
    def total(self) -> Floats:
        return self.sampling + self.training


def draw_noise(
    rival: GroupMeans, reference: GroupMeans, *, between_groups: bool = False
) -> list[Noise]:
    """Both methods' errors. All methods get the same multipliers.

    With `between_groups`, what moves all groups alike, as a threshold does, is no noise.
    """
    scale = _training_scale(rival, reference, between_groups)
    return [
        Noise(_weighted(table.by_block, 0), scale * _weighted(table.by_fit, 1)[:, None])
        for table in (rival, reference)
    ]


def add_variance_floor(
    noises: list[Noise], counts: Floats, rng: np.random.Generator
) -> list[Noise]:
    """Give two tables of rates the noise of at least one row that only each gets right.

    Otherwise a tiny group on which two methods happen to agree would count as certain.
    """
    lacking = 1 / (counts + 2) ** 2 - np.var(noises[0].sampling - noises[1].sampling, axis=0) / 2
    added = rng.normal(size=(2, DRAWS, 1, *counts.shape[1:])) * np.sqrt(lacking.clip(0))
    return [Noise(noise.sampling + added[k], noise.training) for k, noise in enumerate(noises)]


def _weighted(terms: Floats, stream: int) -> Floats:
    return np.tensordot(_multipliers(len(terms), stream).T, terms, axes=1)


@cache
def _multipliers(n_terms: int, stream: int) -> Floats:
    return np.random.default_rng([N_BLOCKS, stream]).normal(size=(n_terms, DRAWS))


def _training_scale(rival: GroupMeans, reference: GroupMeans, between_groups: bool) -> Floats:
    """How much of the fits' spread comes from training.

    Fits also differ by their test rows, which the patients' bootstrap has counted already.
    """
    n_fits, present = len(rival.by_fit), rival.counts > 0
    by_fit, by_block = rival.by_fit - reference.by_fit, rival.by_block - reference.by_block
    by_block = by_block / present.sum(axis=0).clip(1)
    if between_groups:
        by_fit = _centred(by_fit, np.asarray(present.any(axis=0)))
        by_block = _centred(by_block, present)
    spread = np.sum(by_fit**2, axis=0)
    sampling = np.sum(by_block**2, axis=(0, 1)) - np.sum(by_block.sum(axis=1) ** 2, axis=0) / n_fits
    if between_groups:
        spread, sampling = (v.sum(axis=-1, keepdims=True) for v in (spread, sampling))
    share = np.nan_to_num(ratio(spread - sampling, spread)).clip(0)
    return np.asarray(np.sqrt(share * n_fits / max(1, n_fits - 1)))


def _centred(terms: Floats, present: Flags) -> Floats:
    mean = terms.sum(axis=-1, keepdims=True) / present.sum(axis=-1, keepdims=True).clip(1)
    return np.asarray((terms - mean) * present)
