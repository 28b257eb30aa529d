import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import fairreg
from fairreg.auditing.classifiers import audit_predictions
from fairreg.data.predictions import Predictions
from fairreg.report.statements.audit_caveats import FewOfAClass
from fairreg.report.statements.audit_verdicts import Difference

N = 3000
RNG = np.random.default_rng(0)
S = pd.DataFrame({"sex": RNG.choice(["F", "M"], N), "site": RNG.choice(["a", "b", "c"], N)})
PATIENTS = S.groupby(["sex", "site"]).ngroup() * N + RNG.integers(300, size=N)
NAMES = ["Effusion", "Mass", "<b>Edema</b>", "Hernia"]
TRUTH = pd.DataFrame(RNG.random((N, 4)) < [0.3, 0.2, 0.1, 0.003], columns=NAMES)
SCORES = expit(RNG.normal(size=(N, 4)) + 2.5 * TRUTH - 1.5)
BIASED = SCORES.assign(
    Mass=SCORES["Mass"].mask(TRUTH["Mass"] & (S["sex"] == "F"), lambda s: s / 1.6)
)
Y = TRUTH.astype(float).mask(RNG.random((N, 4)) < 0.1)


def audit(y=Y, scores=BIASED, n_boot=199, **more):
    return fairreg.audit(y, scores, sensitive_features=S, patients=PATIENTS, n_boot=n_boot, **more)


@pytest.fixture(scope="module")
def found():
    return audit()


@pytest.mark.parametrize("own", [{}, dict(zip(NAMES, [0.4, 0.6, "prevalence", 0.5], strict=True))])
def test_each_findings_figures_are_those_of_its_own_audit(found, own):
    together = audit(threshold=own) if own else found
    for name, column in Y.items():
        known = column.notna()
        alone = fairreg.audit(
            column[known], BIASED[name][known], sensitive_features=S[known], n_boot=199,
            patients=PATIENTS[known], threshold=own.get(name),
        )  # fmt: skip
        pd.testing.assert_frame_equal(together.by_target[name].gaps, alone.gaps)
        pd.testing.assert_frame_equal(together.groups.loc[name], alone.groups)
        verdicts = ["p_adjusted", "exceeds_noise"]
        judged = together.gaps.loc[name]
        pd.testing.assert_frame_equal(
            judged.drop(columns=verdicts), alone.gaps.drop(columns=verdicts)
        )
        assert not (judged["p_adjusted"] < alone.gaps["p_adjusted"]).any()


def test_the_verdict_names_the_biased_finding_and_the_rare_one(found):
    assert set(found.gaps.query("exceeds_noise").index.get_level_values("target")) == {"Mass"}
    assert found.too_rare == ("Hernia",)
    said = " ".join(found.findings())
    assert "in 1 of 4 findings: Mass" in said and "Too rare" in said and "Hernia" in said


def test_one_finding_is_worded_as_a_single_label_is(found):
    alone = found.by_target["Mass"]
    together, single = (
        next(s for s in audit.statements() if isinstance(s, Difference)) for audit in (found, alone)
    )
    assert together.parts == ("Mass",) and single.parts == ()
    assert together.disparity.contrast == single.disparity.contrast
    assert str(together) == f"Mass: {together.words()}" and str(together) in found.findings()
    assert type(alone) is fairreg.auditing.Audit and alone.threshold == found.threshold["Mass"]
    with pytest.raises(fairreg.InputError, match="by_target"):
        found.figures("sex")


def test_findings_share_a_caveat_only_if_it_names_the_same_groups():
    age = np.repeat(["50-59", "60-69", "70-79"], 200)
    labels = pd.DataFrame(dict.fromkeys(["Mass", "Nodule", "Edema"], np.arange(600) % 2))
    labels.loc[220:399, ["Mass", "Nodule"]] = 0
    labels.loc[420:, "Edema"] = 0
    said = fairreg.audit(labels, y_pred=labels, sensitive_features={"age": age}, n_boot=20)
    few = {s.parts: s.groups for s in said.statements() if isinstance(s, FewOfAClass)}
    assert few == {("Mass", "Nodule"): ("60-69",), ("Edema",): ("70-79",)}
    assert "could show there. Likewise for Nodule." in str(said)


def test_the_page_opens_with_the_map_and_keeps_names_as_text(found):
    page = found.to_html()
    assert page.index("Findings by attributes") < page.index("Each finding, on all rows")
    assert "<b>Edema" not in page and "&lt;b&gt;Edema" in page


def test_scores_match_by_name_and_those_of_unknown_labels_do_not_count():
    def audited(scores):
        return fairreg.audit(Y, scores, sensitive_features=S["sex"], n_boot=20).gaps

    shuffled = BIASED.mask(Y.isna(), 0.99)[NAMES[::-1]].add_prefix("score_")
    expected = audited(BIASED)
    pd.testing.assert_frame_equal(audited(shuffled), expected)
    pd.testing.assert_frame_equal(audited(BIASED.to_numpy()), expected)
    with pytest.raises(fairreg.InputError, match="do not name each finding"):
        audit(scores=BIASED.set_axis(["Mass", "Effusion", "p", "q"], axis=1))


def test_weighted_predictions_are_refused():
    weighted = Predictions.check(Y, SCORES, sensitive_features=S, sample_weight=np.arange(N) % 3)
    with pytest.raises(fairreg.InputError, match="no sample_weight"):
        audit_predictions(weighted)


def test_a_finding_without_cases_stops_nothing():
    found = fairreg.audit(Y.assign(Hernia=0), BIASED, sensitive_features=S["sex"], n_boot=20)
    assert list(found.by_target) == NAMES[:3]
    assert "Too rare to audit" in " ".join(found.findings())


def test_a_pair_names_the_finding_in_which_cases_are_lost():
    pair = fairreg.audit_pair(
        Y, SCORES, BIASED, sensitive_features=S["sex"], n_boot=20, threshold=0.5
    )
    cases = Y["Mass"] == 1
    lost = (BIASED["Mass"][cases] < 0.5).sum() - (SCORES["Mass"][cases] < 0.5).sum()
    before, after = (((s < 0.5) & (Y == 1)).sum(axis=None) for s in (SCORES, BIASED))
    said = " ".join(pair.findings())
    assert after - before == lost > 0 and f"missed cases go from {before} to {after}" in said
    assert "overall or in a group, of Mass." in said
    alone = pair.by_target["Mass"]
    pd.testing.assert_frame_equal(alone.changes.iloc[:, :-1], pair.changes.loc["Mass"].iloc[:, :-1])
    assert alone.findings()[0].startswith("Missed cases rise")
