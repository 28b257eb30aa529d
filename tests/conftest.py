import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data_dir():
    folder = os.environ.get("FAIRREG_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set FAIRREG_DATA to the folder of real data sets")
    return Path(folder)
