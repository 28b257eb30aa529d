import runpy
from pathlib import Path

import pytest

import fairreg

EXAMPLE = Path(__file__).parents[2] / "docs/example_plugin/fairreg_example/postprocessor.py"


@pytest.fixture
def case_means(plugin):
    """The tutorial's post-processor, registered as "case-means"."""
    made = runpy.run_path(str(EXAMPLE))["CaseMeans"]
    plugin("postprocessor", fairreg.Spec("case-means", made, "Aligns cases' scores"))
    return made
