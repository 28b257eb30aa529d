"""Every patient is in a group, and no report gives away a tiny group's diagnoses."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from fairreg import FairregWarning, InputError, audit, audit_pair, audit_values, find_subgroups
from fairreg.auditing.costs import cost_statements, part_costs

rng = np.random.default_rng(0)
N = 1200
y = 1 * (rng.random(N) < 0.3)
score = expit(rng.normal(2 * y - 1))
S = pd.DataFrame({"sex": rng.choice(["F", "M"], N), "race": rng.choice(["a", "a", "b"], N)})
# One patient, whose twelve rows are all missed cases.
LONE = np.arange(N) < 12
y[LONE], score[LONE], S.loc[LONE, "sex"], S.loc[LONE, "race"] = 1, 0.01, "F", "lone"
WHO = {"sensitive_features": S, "patients": np.arange(N).clip(min=11), "n_boot": 99}


def test_patients_with_no_recorded_value_are_a_group_and_a_level():
    unknown = np.arange(N) % 4 == 0
    race, site = S["race"].mask(unknown), np.where(np.arange(N) % 5, "x", None)
    decided = y * ~unknown
    found = audit(y, y_pred=decided, sensitive_features=S.assign(race=race), n_boot=99)
    assert "missed in “not recorded”: 100.0% of its cases" in found.findings()[2]
    assert found.groups.loc["joint", "n"].sum() == N
    assert found.missing.to_dict() == {"sex": 0, "race": N // 4, "joint": N // 4}
    found = audit_values(1.0 * pd.isna(site) * unknown, sensitive_features=race, within=site)
    gap = found.gaps.loc[("race", "mean_gap")]
    assert (gap["value"], gap["higher_group"], gap["level"]) == (1, "not recorded", "not recorded")


def test_a_tiny_group_shows_only_its_size_and_counts_overall():
    found, full = audit(y, score, **WHO), audit(y, score, **WHO, min_group_size=1)
    lone = found.groups.loc[[("race", "lone"), ("joint", "F, lone")]]
    assert list(lone.dropna(axis=1, how="all")) == ["n", "patients", "too_small"]
    assert full.groups.loc[("race", "lone"), ["positives", "tpr"]].tolist() == [12, 0]
    pd.testing.assert_frame_equal(found.overall, full.overall)
    rates = found.groups.loc["race", "tpr"]
    assert found.gaps.loc[("race", "tpr_gap"), "value"] == pytest.approx(rates.max() - rates.min())
    assert not re.search(r"\blone", found.to_csv() + repr(found))
    assert re.search(r"lone +12 +1 {8}", re.sub("<[^>]+>", " ", found._repr_html_()))
    legend = found.figures("race")["calibration"].legends[0]
    assert [text.get_text() for text in legend.get_texts()] == ["a", "b"]


def test_no_subtraction_gives_a_tiny_groups_cases():
    worse = np.where(S["race"] == "b", score / 3, score)
    pair = audit_pair(y, score, worse, **WHO)
    costs = part_costs(pair.before.parts[None].predicted, pair.after.parts[None].predicted)
    for cases in (pair.after.groups["positives"], pair.groups["positives"], costs["cases"]):
        assert cases["race"].isna().tolist() == [False, True, True]
        assert cases["joint"].isna().all() and cases["sex"].sum() == y.sum()
    assert list(pair.groups.loc[("race", "lone")].drop("n").dropna()) == [False] * 5
    # The cost to the group whose count is withheld is still told.
    lost = np.sum((y == 1) & (score >= pair.before.threshold) & (worse < pair.before.threshold))
    assert f"“b” pays most: {lost} more of its cases are missed" in repr(pair)
    assert f"“b” of race pays most, with {lost} more of its cases" in str(cost_statements(costs)[1])
    assert re.fullmatch(r"By race, more cases are missed in “b”.*\)\.", pair.after.findings()[2])


def test_a_group_is_tiny_by_the_patients_that_have_a_label_a_value_or_a_level():
    few_known = np.where((S["race"] == "b") & (np.cumsum(S["race"] == "b") > 2), np.nan, 1)
    labels = pd.DataFrame({"Mass": y * few_known, "Edema": y})
    tpr = audit(labels, np.c_[score, score], **WHO).groups["tpr"].xs(("race", "b"), level=[1, 2])
    assert tpr.isna().to_dict() == {"Mass": True, "Edema": False}
    assert np.isnan(audit_values(score * few_known, **WHO).groups.loc[("race", "b"), "mean"])
    site = np.where(LONE | ((S["sex"] == "M") & (np.arange(N) < 200)), "small", "large")
    gap = audit(y, score, within=site, **WHO).gaps.loc[("sex", "tpr_gap")]
    assert gap["level"] == "large"


def test_a_group_spread_thinly_over_the_levels_is_compared_but_no_level_is_named():
    thin, site = np.arange(N) < 120, np.arange(N) % 30
    options = {"sensitive_features": {"thin": thin}, "within": site, "n_boot": 99}
    gap = audit(y, y_pred=y * ~thin, **options).gaps.loc[("thin", "tpr_gap")]
    assert gap[["value", "lower_group", "exceeds_noise"]].tolist() == [1, "True", True]
    assert gap["level"] == "withheld" and gap["clearest"].endswith("is withheld")


def test_tiny_groups_that_are_missed_together_keep_the_model_from_being_cleared():
    tiny = np.arange(N) >= N - 80
    who = {"sensitive_features": np.where(tiny, np.arange(N) // 4, np.arange(N) % 2)}
    decided = y * (np.arange(N) % 5 > 0)
    assert audit(y, y_pred=decided, **who).findings()[1].startswith("No difference")
    with pytest.warns(FairregWarning, match="together: 100% of their cases are missed"):
        audit(y, y_pred=decided * ~tiny, **who)


def test_groups_that_are_all_tiny_give_a_page_and_no_gap():
    found = audit([0, 1] * 4, range(8), sensitive_features=list("aabbccdd"))
    assert "no attribute has two groups of 5 patients or more" in found.to_html()


def test_subgroup_rules_name_no_patient():
    ids = 70_000 + np.arange(N) // 40
    table = pd.DataFrame({
        "Patient Name": [f"Doe {k}" for k in ids], "note": [f"seen by {k}" for k in ids],
        "serial": np.arange(N), "codes": [[1, 2]] * N, "sex": S["sex"],
    })  # fmt: skip
    missed = y * (ids > 70_002)
    found = find_subgroups(y, y_pred=missed, candidates=table, patients=ids)
    assert found.columns == ("sex",)
    assert "Doe" not in find_subgroups(y, y_pred=missed, candidates=table).to_csv()


def test_patients_needed_grows_as_the_groups_share_fewer_levels():
    def needed(counts):
        group, site = np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], counts, axis=0).T
        truth, hit = np.arange(len(group)) % 2, np.arange(len(group)) % 10 > 2
        options = {"sensitive_features": {"g": group}, "within": site, "n_boot": 20}
        return audit(truth, y_pred=truth * hit, **options).patients_needed().loc["g", "needed"]

    # A fifth and four fifths of each level carry 4 * 0.2 * 0.8 of the information of two halves.
    ratio = needed([400, 100, 100, 400]) / needed([250] * 4)
    assert ratio.tolist() == pytest.approx([1 / 0.64] * 2, rel=0.01)
    assert needed([500, 0, 0, 500]).isna().all()


def test_too_many_findings_by_groups_are_refused():
    groups = np.indices((30, 40)).reshape(2, -1).T
    with pytest.raises(InputError, match="51 classes or findings in 1200 groups"):
        audit(np.tile(y, (51, 1)).T, np.tile(score, (51, 1)).T, sensitive_features=groups)
