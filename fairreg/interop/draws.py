"""Random decisions that keep their probabilities however the rows are batched."""

import hashlib
from collections import Counter
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state

from fairreg.data.groups import Codes, Floats
from fairreg.data.inputs import Inputs
from fairreg.data.volumes import volume_hash


def draw_decisions(probabilities: Floats, inputs: Inputs, random_state: Any) -> Codes:
    """1 for each row with its probability, and otherwise 0.

    A generator that starts from the same seed in each call would give every patient who comes
    alone its first draw. So an integer seed is hashed with the row's content instead.
    """
    if isinstance(random_state, Integral):
        uniform = _hashed_uniform(inputs, int(random_state))
    else:
        uniform = check_random_state(random_state).random(len(inputs))
    return (uniform < probabilities).astype(np.int64)


def _hashed_uniform(inputs: Inputs, seed: int) -> Floats:
    occurrences, digests = Counter[bytes](), []
    for content in _contents(inputs):
        occurrences[content] += 1  # Equal rows are different patients, and draw independently.
        salt = f"{seed} {occurrences[content]} ".encode()
        digests.append(hashlib.blake2b(salt + content, digest_size=4).digest())
    return np.asarray(np.frombuffer(b"".join(digests), "<u4") / 2**32)


def _contents(inputs: Inputs) -> list[bytes]:
    if not inputs.is_table:
        return list(map(volume_hash, inputs.rows))  # It takes single images too.
    numbers = inputs.rows.select_dtypes(["number", "bool"])
    words = inputs.rows.drop(columns=numbers.columns).to_numpy(str)
    # As floats, since a column's type may depend on the other rows of its batch.
    cells = np.c_[
        pd.util.hash_array(numbers.to_numpy(float, na_value=np.nan).ravel()).reshape(numbers.shape),
        pd.util.hash_array(words.astype(object).ravel()).reshape(words.shape),
    ]
    return [hashlib.sha256(row.tobytes()).digest() for row in cells]
