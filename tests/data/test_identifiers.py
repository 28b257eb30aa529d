"""No id, and no value of a few patients, is learned or saved."""

import numpy as np
import pandas as pd
import pytest

from fairreg import FairregWarning
from fairreg.data.coder import TableCoder

WHO = np.repeat(np.arange(40), 6)
X = pd.DataFrame({"x": np.arange(240) / 240})


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("family", [f"Name{max(1, k)}" for k in WHO]),
        ("Surname", [f"Name{k % 4}" for k in WHO]),
        ("dob", 19500101 + WHO),
        ("MRN", 7000.0 + WHO),
        ("image_id", np.arange(240)),
        ("hospital_number", 7000 + np.arange(240)),
        ("lesion_id", WHO),
    ],
)
def test_ids_and_personal_details_are_left_out(name, values):
    with pytest.warns(FairregWarning, match=f"{name!r} is left out"):
        coder, numbers = TableCoder.fit(X.assign(**{name: values}), 240, WHO)
    assert coder.columns[1] == {"categories": [], "flag_missing": False}
    assert numbers.shape == (240, 1)


def test_a_value_is_saved_only_if_five_patients_have_it():
    dx = np.select([WHO < 4, WHO < 9], ["kuru", "gout"], "flu")
    table = X.assign(dx=pd.Categorical(dx), titre=np.where(WHO == 3, 640.0, np.nan), mrna=WHO % 30)
    with pytest.warns(FairregWarning, match="'titre' count for nothing"):
        coder, numbers = TableCoder.fit(table, 240, WHO)
    assert coder.columns[1] == {"categories": ["flu", "gout"], "flag_missing": False}
    assert (coder.columns[2]["median"], coder.columns[3]["median"]) == (0, 9.5)
    np.testing.assert_allclose(coder.encode(table, 240), numbers, atol=1e-20)


def test_measurements_under_personal_names_are_kept():
    table = X.assign(address=WHO % 30, telephone=np.resize(["yes", "no", "unknown"], 240))
    assert TableCoder.fit(table, 240, WHO)[1].shape == (240, 5)
