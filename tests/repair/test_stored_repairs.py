"""A repair of findings that d421ab6 stored, and what it predicted. Never write it again."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fairreg

STORED = Path(__file__).parents[1] / "fixtures/d421ab6/score-repair-logits.fairreg"
LOGITS = pd.DataFrame({"biased": [-1, 0.2, 0.2], "fair": [-2.0, 0, 1], "rare": [-5.0, -2, 1]})
WHO = {"sensitive_features": [[0, 0], [0, 1], [1, 1]]}
PROBABILITIES = [
    [0.149919277, 0.119202922, 0.006692851],
    [0.594642458, 0.5, 0.119202922],
    [0.171337396, 0.731058579, 0.731058579],
]


def test_its_findings_still_get_the_scores_as_probabilities_also_when_saved_again(tmp_path):
    fairreg.load(STORED).save(tmp_path / "again")
    for fix in map(fairreg.load, (STORED, tmp_path / "again")):
        assert fix.predict_proba(LOGITS, **WHO) == pytest.approx(np.array(PROBABILITIES), abs=1e-8)
        assert fix.predict(LOGITS, **WHO).tolist() == [[0, 0, 0], [1, 1, 0], [0, 1, 1]]
        assert [own.changed_ for own in fix.by_target_.values()] == [True, False]
