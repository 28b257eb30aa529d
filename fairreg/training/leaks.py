"""Finds what would let a model meet its held-out rows in training."""

import contextlib
import os
from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, stats
from scipy.sparse.csgraph import connected_components

from fairreg.data.groups import Codes
from fairreg.data.images import UnreadableImageError, content_hash, read_stored
from fairreg.data.inputs import Inputs
from fairreg.data.rows import Rows
from fairreg.data.volumes import read_slices, volume_hash
from fairreg.encoders.cache import FeatureCache
from fairreg.encoders.depth import reading_digest
from fairreg.errors import MissingExtraError, preview

# Patients who share an input count as one, unless that one would be more of the rows than this.
LARGEST_MERGED_SHARE = 0.05
FEWEST_DISTINCT_ROWS = 20
# Equal rows must be this many times as common as chance would have them.
CHANCE_MARGIN = 10
READERS: dict[str, tuple[Any, Any]] = {
    "images": (content_hash, read_stored),
    "volumes": (volume_hash, read_slices),
}


def input_codes(*parts: Inputs) -> Codes:
    """Number the rows of all the parts, so that copies of an input have one number."""
    if not parts[0].is_table:
        hashes = [found for inputs in parts for found in _pixel_hashes(inputs)]
        return pd.factorize(np.array(hashes, dtype=object))[0]
    # An id column has been emptied in the training rows, and must not tell copies apart.
    used = parts[0].rows.notna().any().to_numpy()
    table = pd.concat([inputs.rows for inputs in parts]).loc[:, used]
    codes = _row_codes(table) if used.any() else np.arange(len(table))
    return codes if _exceeds_chance(table, codes) else np.arange(len(table))


def _pixel_hashes(inputs: Inputs) -> list[bytes]:
    """Digests of the pixels alone: one scan under two patients differs in its header."""
    identify, read = READERS[inputs.kind]
    hashes, files = [], []
    for position, row in enumerate(inputs.rows):
        hashes.append(identify(row))
        files += [position] * isinstance(row, str | os.PathLike)
    cache = FeatureCache(f"pixels {inputs.kind} {reading_digest()}")
    keys, decoded = [hashes[position] for position in files], []
    known = dict(cache.read(keys))
    for number, position in enumerate(files):
        if number not in known:
            # A plugin's encoder may read files that fairreg cannot; their bytes then count.
            with contextlib.suppress(UnreadableImageError, MissingExtraError):
                hashes[position] = content_hash(read(inputs.rows[position]).values)
            decoded.append((keys[number], hashes[position]))
        hashes[position] = known.get(number, hashes[position])
    if decoded:
        cache.write(decoded)
    return hashes


def _row_codes(table: pd.DataFrame) -> Codes:
    return pd.factorize(pd.util.hash_pandas_object(table, index=False))[0]


def _equal_pairs(codes: Codes) -> float:
    counts = np.bincount(codes).astype(float)
    return float((counts * (counts - 1)).sum() / 2)


def _exceeds_chance(table: pd.DataFrame, codes: Codes) -> bool:
    """Whether more rows are equal than different people's would be.

    Chance is judged as if the columns were independent, and also from the rows that differ in one
    fine column only, which allows for columns that go together.
    """
    observed = _equal_pairs(codes)
    distinct = table.iloc[np.unique(codes, return_index=True)[1]]
    if not observed or len(distinct) <= FEWEST_DISTINCT_ROWS:
        return False
    n_pairs = len(distinct) * (len(distinct) - 1) / 2
    columns = [pd.factorize(column, use_na_sentinel=False)[0] for _, column in distinct.items()]
    agreement = np.array([_equal_pairs(column) / n_pairs for column in columns])
    # A lone column has no equal pairs among distinct rows, however coarse it is.
    expected = [len(table) ** 2 / 2 * np.maximum(agreement, 1 / len(distinct)).prod()]
    for fine in np.argsort(agreement)[:3]:
        if agreement[fine] < 1 and len(columns) > 1:
            others = table.iloc[:, np.arange(len(columns)) != fine]
            nearly_equal = _equal_pairs(_row_codes(others)) - observed
            expected.append(nearly_equal * agreement[fine] / (1 - agreement[fine]))
    return bool(stats.poisson.sf(observed - 1, CHANCE_MARGIN * max(expected)) < 0.01)


def merge_copies(rows: Rows, copies: Codes) -> tuple[Rows, list[str]]:
    """Count patients who share an input as one, so that no split parts them. Say what was found."""
    owners = pd.Series(rows.patients).groupby(copies).transform("nunique").to_numpy()
    if not (shared := np.flatnonzero(owners > 1)).size:
        return rows, []
    offset = rows.patients.max() + 1
    size = offset + copies.max() + 1
    links = sparse.coo_array((np.ones(len(rows)), (rows.patients, offset + copies)), (size, size))
    merged = pd.factorize(connected_components(links, directed=False)[1][rows.patients])[0]
    largest = np.bincount(merged)[merged[shared]].max()
    feasible = largest <= max(
        LARGEST_MERGED_SHARE * len(rows), 2 * np.bincount(rows.patients).max()
    )
    example = np.flatnonzero(copies == copies[shared[0]])
    outcome = (
        "Their patients count as one, so that a random split keeps them together."
        if feasible
        else "They are too many to count their patients as one. Leave out any placeholders."
    )
    remark = (
        f"{len(shared)} rows are duplicates: they have the same {_noun(rows.inputs)} as a row of "
        f"another patient (such as positions {preview(example, 3)}). {outcome}"
    )
    return replace(rows, patients=merged.astype(np.int64)) if feasible else rows, [remark]


def copies_between(parts: Mapping[str, Codes], inputs: Inputs) -> list[str]:
    """Say how many `input_codes` each two parts of a given split have in common."""
    what = "duplicate inputs" if inputs.is_table else f"identical {inputs.kind}"
    return [
        f"The given split has {count} {what} in both {first} and {second} rows, which flatters "
        f"the {second} results."
        for first, second in combinations(parts, 2)
        if (count := len(np.intersect1d(parts[first], parts[second])))
    ]


def _noun(inputs: Inputs) -> str:
    return "features" if inputs.is_table else inputs.kind.removesuffix("s")
