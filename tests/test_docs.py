import os
import sys
from pathlib import Path

import pytest

from follow_docs import follow

ROOT = Path(__file__).parents[1]


@pytest.fixture(autouse=True)
def as_a_reader(tmp_path, monkeypatch):

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


def test_the_readme_example():
    assert follow(ROOT / "README.md")["found"].gaps.loc[("joint", "delta_ed"), "value"] < 0.4


def test_the_tutorial_ends_with_a_fairer_model():
    changes = follow(ROOT / "docs/tutorial.md")["change"].changes
    assert Path("audit/report.html").exists()
    assert changes.loc[("joint", "delta_ed"), "value"] < 0


def test_the_interoperation_examples():
    assert follow(ROOT / "docs/interop.md")["search"].best_params_["strength"] > 0
