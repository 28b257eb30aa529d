"""The audit's numbers against independent oracles, and what it does with awkward input."""

import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import MetricFrame, false_positive_rate, selection_rate, true_positive_rate
from scipy import stats
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_score, roc_auc_score

from fairreg import InputError, Metric, audit, audit_pair, metrics
from fairreg.errors import UndefinedMetricWarning

GAPS = ["delta_auc", "dpd", "delta_ed", "deodds"]
SUMMARIES = ["auc", "worst_group_auc", "mean_group_auc", "es_auc"]


def cohort(n=2000, harm=0.0, seed=0):
    """Labels, scores and attributes. `harm` lowers the scores of women who are positive."""
    rng = np.random.default_rng(seed)
    sex, race = rng.choice(["F", "M"], n), rng.choice(["a", "b", "c"], n, p=[0.7, 0.2, 0.1])
    y = rng.random(n) < 0.3
    score = expit(rng.standard_normal(n) - 1 + y * (1.6 - harm * (sex == "F")))
    return y.astype(int), score, pd.DataFrame({"sex": sex, "race": race})


def said(found):
    return " ".join(found.findings())


def assert_equals_public_metrics(found, y, score, decided, S):
    for attribute, columns in {"sex": S["sex"], "race": S["race"], "joint": S}.items():
        for name in GAPS + SUMMARIES:
            predicted = score if "auc" in name else decided
            expected = getattr(metrics, name)(y, predicted, sensitive_features=columns)
            row = found.results.loc[(attribute, name)]
            assert row["value"] == pytest.approx(expected)
            assert row["low"] <= row["value"] <= row["high"]


def test_values_equal_the_public_metrics_with_tied_scores_and_missing_attributes():
    y, score, S = cohort(harm=0.5)
    score = score.round(1)
    S.loc[:99, "race"] = None
    found = audit(y, score, sensitive_features=S, threshold=0.5)
    decided = (score >= 0.5).astype(int)
    assert_equals_public_metrics(found, y, score, decided, S.fillna("not recorded"))
    assert found.missing.to_dict() == {"sex": 0, "race": 100, "joint": 100}
    assert found.groups.loc[("race", "not recorded"), "n"] == 100


def test_several_classes_are_each_judged_against_the_rest():
    rng = np.random.default_rng(1)
    S = cohort()[2]
    codes, names = rng.integers(3, size=len(S)), np.array(["bcc", "mel", "nv"])
    signal = 2 * np.eye(3)[codes] * ~((S["sex"] == "F") & (codes == 1)).to_numpy()[:, None]
    score = softmax(rng.standard_normal((len(S), 3)) + signal, axis=1)
    found = audit(names[codes], score, sensitive_features=S)
    assert_equals_public_metrics(found, names[codes], score, names[score.argmax(axis=1)], S)
    gap = found.gaps.loc[("sex", "delta_ed")]
    assert (gap["class"], gap["lower_group"], gap["exceeds_noise"]) == ("mel", "F", True)
    assert found.groups.loc[("sex", "F", "mel"), "tpr"] < 0.5
    assert len(found.figures("sex", "mel")) == 4
    with pytest.raises(InputError, match="pos_label"):
        audit(names[codes], score, sensitive_features=S, threshold=0.2)


def test_group_table_matches_fairlearn_and_exact_binomial_intervals():
    y, score, S = cohort()
    table = audit(y, score, sensitive_features=S, threshold=0.5).groups.loc["race"]
    rates = {
        "tpr": true_positive_rate,
        "fpr": false_positive_rate,
        "decision_rate": selection_rate,
        "ppv": precision_score,
        "npv": lambda truth, decided: precision_score(truth, decided, pos_label=0),
    }
    decided = (score >= 0.5).astype(int)
    peer = MetricFrame(metrics=rates, y_true=y, y_pred=decided, sensitive_features=S["race"])
    np.testing.assert_allclose(table[list(rates)], peer.by_group)
    rows = (S["race"] == "c").to_numpy()
    assert table.loc["c", ["n", "positives"]].tolist() == [rows.sum(), y[rows].sum()]
    assert table.loc["c", "auc"] == pytest.approx(roc_auc_score(y[rows], score[rows]))
    exact = stats.binomtest((decided * y)[rows].sum(), y[rows].sum()).proportion_ci()
    assert table.loc["c", ["tpr_low", "tpr_high"]].tolist() == pytest.approx(list(exact))


def test_calibration_interval_holds_zero_only_for_the_calibrated_group():
    rng = np.random.default_rng(0)
    risk, off = rng.uniform(0, 0.8, 8000), np.arange(8000) % 2
    found = audit(rng.random(8000) < risk, risk + 0.15 * off, sensitive_features={"off": off})
    errors = found.groups.loc["off"].filter(like="calibration_error")
    assert errors.loc["0", "calibration_error_low"] == 0
    assert 0 < errors.loc["1", "calibration_error_low"] < 0.15
    assert errors.loc["1", "calibration_error"] == pytest.approx(0.15, abs=0.03)


@pytest.mark.parametrize("n", [600, 8000])  # Permuted in full, or large groups taken as normal.
def test_noise_floor_matches_shuffling_the_rows_one_by_one(n):
    y, score, S = cohort(n)
    floors = audit(y, score, sensitive_features=S, threshold=0.5).gaps.loc["joint", "noise_floor"]
    rng, groups, shuffles = np.random.default_rng(1), S.groupby(list(S)).ngroup().to_numpy(), []
    for _ in range(120):
        in_class = pd.Series(groups).groupby(y).transform(rng.permutation).to_numpy()
        shuffles.append(
            [
                metrics.delta_auc(y, score, sensitive_features=in_class),
                metrics.dpd(y, score >= 0.5, sensitive_features=rng.permutation(groups)),
                metrics.delta_ed(y, score >= 0.5, sensitive_features=in_class),
            ]
        )
    np.testing.assert_allclose(floors[GAPS[:3]], np.mean(shuffles, axis=0), rtol=0.15)


def test_findings_name_the_gap_and_who_bears_it():
    y, score, S = cohort(harm=1)
    found = audit(y, score, sensitive_features=S)
    gap = found.gaps.loc[("sex", "delta_ed")]
    assert (gap["lower_group"], gap["higher_group"], gap["quantity"]) == ("F", "M", "tpr")
    assert gap["low"] > gap["noise_floor"]
    assert "missed cases (by sex)" in found.findings()[1]
    women, men = (1 - found.groups.loc[("sex", g), "tpr"] for g in "FM")
    assert (
        f"missed in “F”: {women:.1%} of its cases, against {men:.1%} in “M”" in found.findings()[2]
    )


def test_verdict_allows_for_the_number_of_tests():
    y, hits = np.tile([1, 0], 200), np.r_[np.arange(100) < 72, np.arange(100) < 54]
    score = np.column_stack([hits, np.zeros(200)]).ravel() * 0.9
    others = {f"even{k}": np.arange(400) // (2 * k) % 2 for k in (1, 2, 5)}
    found = audit(y, score, sensitive_features={"sex": np.arange(400) // 200, **others})
    gap = found.gaps.loc[("sex", "delta_ed")]
    assert gap["p_value"] < 0.05 < gap["p_adjusted"]
    assert found.findings()[1].startswith("No difference in errors between groups exceeds")
    assert found.n_tests == len(found.gaps) == 25
    assert "Worth checking on new data" in said(found)


def test_few_shuffles_still_find_a_gross_gap():
    y, score, S = cohort(harm=1.5)
    gaps = audit(y, score, sensitive_features=S, n_boot=50).gaps
    assert gaps.loc[("sex", "delta_ed"), "exceeds_noise"]


def test_copies_of_a_patients_row_add_no_evidence():
    y, score, S = cohort(800, harm=0.5)
    once, copies = audit(y, score, sensitive_features=S), np.arange(800).repeat(4)
    arguments = {"y": y[copies], "y_score": score[copies], "sensitive_features": S.iloc[copies]}
    by_patient, by_row = audit(**arguments, patients=copies), audit(**arguments)
    limits = ["value", "low", "high"]
    np.testing.assert_allclose(by_patient.gaps[limits], once.gaps[limits], atol=1e-6)
    np.testing.assert_allclose(by_patient.gaps["noise_floor"], once.gaps["noise_floor"], rtol=0.12)
    np.testing.assert_allclose(by_row.gaps["noise_floor"], once.gaps["noise_floor"] / 2, rtol=0.12)
    assert "3,200 rows of 800 patients" in said(by_patient)


def test_within_removes_a_confounders_gap_and_keeps_a_real_one():
    # Each sex has the same rows at each site, but most women attend the site that scores lower.
    y, score, _ = cohort(300)
    sex, site = np.repeat(list("FFFFMMMM"), 300), np.repeat(list("AAABABBB"), 300)
    y, score = np.tile(y, 8), np.tile(score, 8) * np.where(site == "A", 0.6, 1)
    options = {"sensitive_features": {"sex": sex}}
    assert audit(y, score, **options).gaps.loc[("sex", "delta_ed"), "exceeds_noise"]
    inside = audit(y, score, within={"site": site}, **options)
    np.testing.assert_allclose(inside.gaps[["value", "low"]], 0, atol=1e-9)
    assert "within the levels of site" in said(inside)
    harmed = np.where((sex == "F") & (site == "B"), score * 0.6, score)
    gap = audit(y, harmed, within={"site": site}, **options).gaps.loc[("sex", "delta_ed")]
    assert (gap["level"], gap["lower_group"], gap["exceeds_noise"]) == ("B", "F", True)


def test_a_group_without_positives_is_named_and_left_out():
    y, _, S = cohort()
    y[S["race"] == "c"] = 0
    found = audit(y, y.astype(float), sensitive_features=S["race"])
    assert found.gaps.loc[("race", "delta_ed"), "value"] == 0
    assert found.groups.loc[("race", "c"), ["auc", "tpr", "tpr_low"]].isna().all()
    assert found.groups.loc["race", "too_small"].tolist() == [False, False, True]
    assert "for lack of rows of a class: “c”" in said(found)


def test_one_group_has_no_gap_and_one_decision_is_flagged():
    y, score, S = cohort(200)
    alone = audit(y, score, sensitive_features=["all"] * 200)
    assert alone.gaps["value"].isna().all()
    assert "No gap can be measured" in alone.to_html()
    silent = audit(y, score - 5, y_pred=0 * y, sensitive_features=S)
    assert silent.gaps.loc[("sex", "delta_ed"), ["value", "p_value"]].isna().all()
    assert "everyone the same decision" in said(silent)
    assert "calibration" not in silent.figures()


def test_hundreds_of_tiny_groups_raise_no_certain_gap():
    y, score, _ = cohort(1500)
    S = np.random.default_rng(1).integers(20, size=(1500, 2))
    found = audit(y, score, sensitive_features=S, n_boot=200, min_group_size=1)
    assert len(found.groups.loc["joint"]) > 350
    assert found.gaps.loc["joint", "low"].eq(0).all()
    assert found.gaps.loc[("joint", "delta_ed"), "noise_floor"] > 0.95
    assert len(found.figures()["sizes"].axes[0].get_yticks()) == 50


def test_named_threshold_and_positive_class():
    y, score, S = cohort()
    words = np.where(y, "malignant", "normal")
    options = {"sensitive_features": S, "threshold": "sensitivity:0.9"}
    found = audit(words, score, pos_label="malignant", **options)
    assert found.overall["tpr"].item() == pytest.approx(0.9, abs=0.002)
    pd.testing.assert_frame_equal(found.gaps, audit(y, score, **options).gaps)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sensitive_features": {"mrn": np.arange(4000)}}, "'mrn' has 4000 .* limit is 50"),
        ({"sensitive_features": np.indices((20, 20, 10)).reshape(3, -1).T}, "4000 groups.* 3000"),
        ({"sensitive_features": {"race": [None] * 4000}}, "'race' is unknown in every row"),
        ({"within": {"visit": np.arange(4000)}}, "within=.*'visit'"),
        ({"within": [0, 1]}, "within has 2 rows"),
        ({"y": np.zeros(4000)}, "one class"),
        ({"y": ["malignant", "normal"] * 2000}, "pos_label"),
        ({"n_boot": 0}, "n_boot=0"),
        ({"random_state": -1}, "random_state=-1"),
        ({"threshold": "youden"}, "youden"),
        ({"metrics": ["delta_de"]}, "Did you mean 'delta_ed'"),
        ({"metrics": [len]}, "fairreg.Metric"),
        ({"metrics": {"dpd": "delta_ed"}}, "second metric"),
    ],
)
def test_bad_input_is_refused_by_name(change, message):
    arguments = dict(zip(["y", "y_score", "sensitive_features"], cohort(4000), strict=True))
    with pytest.raises(InputError, match=message):
        audit(**arguments | change)


def tpr_range(y_true, y_pred, *, sensitive_features):
    groups = pd.factorize(sensitive_features[y_true == 1])[0]
    return np.ptp(np.bincount(groups, y_pred[y_true == 1]) / np.bincount(groups))


def women_minus_men(y_true, y_pred, *, sensitive_features):
    return y_pred[sensitive_features == "F"].mean() - y_pred[sensitive_features == "M"].mean()


def accuracy(y_true, y_pred, *, sensitive_features):
    return np.mean(y_true == y_pred)


def test_any_metric_gets_an_interval_and_a_gap_its_noise_floor():
    y, score, S = cohort(harm=1)
    extra = [Metric(tpr_range, gap=True, given_label=True), Metric(accuracy), "dpd"]
    found = audit(y, score, sensitive_features=S, metrics=extra, n_boot=300, threshold=0.5)
    numbers = ["value", "low", "high", "noise_floor"]
    ours, bundled = (found.gaps.loc[("sex", m), numbers] for m in ("tpr_range", "delta_ed"))
    assert ours.tolist() == pytest.approx(bundled.tolist(), abs=0.03)
    assert "Beyond noise: tpr_range for sex" in said(found)
    value, low, high = found.summary.loc[("sex", "accuracy")]
    assert value == np.mean(y == (score >= 0.5))
    assert high - low == pytest.approx(2 * 1.96 * np.sqrt(value * (1 - value) / 2000), rel=0.25)


def test_a_general_gap_can_contain_zero_and_counts_patients():
    y, score, _ = cohort(200)
    twins, sex = np.tile(np.arange(200), 2).repeat(4), np.repeat(["F", "M"], 800)
    found = audit(
        y[twins],
        score[twins],
        sensitive_features={"sex": sex},
        patients=np.arange(400).repeat(4),
        metrics=Metric(tpr_range, gap=True, given_label=True),
        n_boot=300,
    )
    gap = found.gaps.loc[("sex", "tpr_range")]
    assert (gap["low"], gap["p_value"]) == (0, 1)
    tpr = found.overall["tpr"].item()
    half_normal_mean = np.sqrt(2 / np.pi * 2 * tpr * (1 - tpr) / y.sum())
    assert gap["noise_floor"] == pytest.approx(half_normal_mean, rel=0.2)


def test_a_signed_gap_keeps_its_sign_and_a_refusing_metric_warns():
    def refuses(y_true, y_pred, *, sensitive_features):
        raise ValueError("needs three groups")

    y, score, S = cohort(harm=1.5)
    extra = [Metric(women_minus_men, gap=True), Metric(refuses, gap=True)]
    with pytest.warns(UndefinedMetricWarning, match="refuses .* needs three groups"):
        gaps = audit(y, score, sensitive_features=S["sex"], metrics=extra, n_boot=200).gaps
    gap = gaps.loc[("sex", "women_minus_men")]
    assert gap["low"] < gap["value"] < gap["high"] < 0 < gap["noise_floor"]
    assert gap["exceeds_noise"]
    assert np.isnan(gaps.loc[("sex", "refuses"), "value"])


def test_pair_finds_a_closed_gap_and_mirrors_when_swapped():
    (y, biased, S), fair = cohort(harm=1.5), cohort()[1]
    options = {"sensitive_features": S["sex"], "n_boot": 200, "threshold": 0.5}
    extra = Metric(tpr_range, gap=True, given_label=True)
    pair = audit_pair(y, biased, fair, metrics=extra, **options)
    changes = pair.changes.loc["sex"]
    assert changes.loc["auc", "value"] == pytest.approx(
        roc_auc_score(y, fair) - roc_auc_score(y, biased)
    )
    assert changes.loc[["delta_ed", "delta_auc", "tpr_range"], "high"].lt(0).all()
    assert "The gap in equalised odds by sex falls from" in said(pair)
    swapped = audit_pair(y, fair, biased, **options).changes.loc["sex"]
    np.testing.assert_allclose(swapped["low"], -changes.loc[swapped.index, "high"])


def test_pairing_narrows_the_interval_of_a_change():
    y, score, S = cohort(harm=1)
    pair = audit_pair(y, score, score**2, sensitive_features=S, threshold=(0.5, 0.25))
    assert pair.changes["value"].abs().max() < 1e-12
    assert not pair.changes["clear"].any()
    change, gap = (t.loc[("sex", "delta_ed")] for t in (pair.changes, pair.before.gaps))
    assert 0 < change["high"] - change["low"] < (gap["high"] - gap["low"]) / 3


def test_the_known_gap_between_the_sexes_in_adult_is_found(data_dir):
    table = pd.read_csv(data_dir / "adult" / "adult.csv")
    X = pd.get_dummies(table[["education-num", "relationship"]])
    score = LogisticRegression().fit(X[::2], table["salary"][::2]).predict_proba(X[1::2])
    held = table[1::2]
    found = audit(held["salary"], score, sensitive_features=held[["sex", "race"]], pos_label=">50K")
    gap = found.gaps.loc[("sex", "dpd")]
    assert (gap["lower_group"], gap["exceeds_noise"]) == ("Female", True)
    assert found.groups.loc[("joint", "Female, Other"), "too_small"]
