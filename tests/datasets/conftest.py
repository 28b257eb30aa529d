import numpy as np
import pandas as pd
import pytest

from fairreg.datasets import load_table


@pytest.fixture
def load(tmp_path):
    def save_and_load(columns, **options):
        rows = np.arange(len(next(iter(columns.values()))))
        table = {"dx": rows % 2, "site": "East", "x": rows, **columns}
        pd.DataFrame(table).to_csv(tmp_path / "t.csv", index=False)
        return load_table(tmp_path / "t.csv", **{"target": "dx", "sensitive": "site", **options})

    return save_and_load
