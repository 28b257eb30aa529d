"""Held-out patients are like the rest, since a threshold that is set on them must hold for all."""

import numpy as np
import pytest

from fairreg.data.splits import hold_out


def test_patients_with_many_rows_are_held_out_as_often_as_others():
    sizes = np.resize([1, 1, 1, 6], 4000)
    patients = np.arange(4000).repeat(sizes)
    held = hold_out(np.zeros(len(patients), np.int64), patients, 0.2, seed=0)[1]
    assert len(held) == pytest.approx(0.2 * len(patients), abs=6)
    assert (sizes[patients[held]] == 6).mean() == pytest.approx(6 / 9, abs=0.04)
