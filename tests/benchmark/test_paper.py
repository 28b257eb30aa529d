"""A study's intervals, paragraph, tables, figures and audits."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression

import fairreg
from fairreg import InputError, Method, Metric, compare, metrics
from fairreg.benchmark.backends import jobs
from fairreg.benchmark.measures import Measurements, study_metrics
from fairreg.datasets import make_shortcut_findings, make_shortcut_table
from held_out import from_scores
from samples import images
from typesetting import compiled, font_types, needs_latex

DATA = make_shortcut_table(900)
X, y = DATA.X, DATA.y
S = pd.DataFrame({
    "age_band": np.where(DATA.sensitive_features["attribute_0"], "≥65", "<65"),
    "R&D site": np.where(DATA.sensitive_features["attribute_1"], "São Tomé", "50% rural"),
})  # fmt: skip
PLAIN = {"plain_lr": LogisticRegression()}
THREE_CLASSES = np.where(y, "ill", np.where(X.x0 > X.x0.median(), "well", "mild"))
LIMITS = ["value", "low", "high"]


class Noisy(LogisticRegression):
    def predict_proba(self, X):
        scores = super().predict_proba(X)[:, 1]
        scores = 0.4 * scores + 0.6 * np.random.default_rng(0).random(len(scores))
        return np.c_[1 - scores, scores]


class Rule(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.model_, self.classes_ = LogisticRegression().fit(X, y), np.unique(y)
        return self

    def predict(self, X):
        return self.model_.predict(X)


class Fails(LogisticRegression):
    """For the seeds from `max_iter` - 100 on."""

    def fit(self, X, y):
        assert self.random_state < self.max_iter - 100
        return super().fit(X, y)


def run(methods=PLAIN, **options):
    given = {"X": X, "y": y, "sensitive_features": S, "methods": methods}
    return compare(**given | {"n_jobs": 1, "verbose": False} | options)


@pytest.fixture(scope="module")
def study():
    methods = {**PLAIN, "twin": LogisticRegression(C=0.9), "noisy & 5%": Noisy()}
    methods |= {"rule": Rule(), "flaky": Fails(max_iter=104), "broken": Fails()}
    return run(methods, cv=3, seeds=2, patients=np.arange(900) // 2)


@pytest.fixture(scope="module")
def findings():
    data = make_shortcut_findings(700, unknown=0.1)
    data = replace(data, y=data.y.iloc[:, :2].assign(rare=np.arange(700) % 100 == 0))
    home, away = data.take(range(500)), data.take(range(500, 700))
    return run(
        {**PLAIN, "twin": LogisticRegression(C=0.1)}, X=home.X, y=home.y, cv=2,
        sensitive_features=home.sensitive_features, external={"St. Mary's": away},
    )  # fmt: skip


def row_of(table, label):
    return next(line for line in table.splitlines() if line.startswith(label))


@pytest.mark.parametrize("labels", [y, THREE_CLASSES], ids=["two", "three"])
def test_one_repeats_limits_are_those_of_its_audit(labels):
    study = run(y=labels, cv=None, seeds=1, test_size=0.5, patients=np.arange(900) // 2)
    ours = study.results.set_index(["attribute", "metric"])[LIMITS]
    audit = study.audit("plain_lr", n_boot=50)
    shared = audit.results.index.intersection(ours.index)
    assert len(shared) == 3 * 7
    np.testing.assert_allclose(ours.loc[shared], audit.results.loc[shared, LIMITS].astype(float))
    columns = ["tpr", "tpr_low", "tpr_high"]
    np.testing.assert_allclose(ours.loc["overall", "sensitivity"], audit.overall[columns].mean())
    groups = study.groups.query("metric == 'sensitivity'").set_index(["attribute", "group"])
    expected = audit.groups[columns].groupby(["attribute", "group"]).mean().loc[groups.index]
    np.testing.assert_allclose(groups[LIMITS], expected)
    assert (ours["low"] <= ours["value"]).all() and (ours["value"] <= ours["high"]).all()


def test_neither_seeds_nor_a_patients_further_rows_count_as_new_patients():
    def width(study):
        auc = study.by_method("overall", "auc")
        return (auc["high"] - auc["low"]).item()

    once, often = run(cv=2), run(cv=2, seeds=4)
    assert width(often) == pytest.approx(width(once), rel=0.1)
    rows = np.arange(900).repeat(4)
    copies = run(
        X=X.iloc[rows], y=y.iloc[rows], sensitive_features=S.iloc[rows], patients=rows, cv=2
    )
    assert width(copies) == pytest.approx(width(once), rel=0.15)
    first, last = (often.audit("plain_lr", repeat=k, n_boot=50) for k in (None, 3))
    assert first.overall["n"].item() == last.overall["n"].item() == 900
    assert first.overall["auc"].item() != last.overall["auc"].item()
    assert "one of 4 repeats" in first.notes[-1]


@pytest.mark.long
def test_the_limits_of_a_mean_over_repeats_cover_the_truth():
    def measured(n_patients, seed):
        rng = np.random.default_rng(seed)
        patients = np.arange(n_patients).repeat(2)
        group, y = (rng.random((2, n_patients)) < 0.35)[:, patients]
        signal = y * (1.6 - 0.5 * group) - 0.7 + rng.normal(size=n_patients)[patients]
        folds, noises = patients % 3, rng.normal(0, 0.4, (2, len(y)))
        scores = enumerate(expit(signal + noises))
        repeats = {k: from_scores(1 * y, own, group, patients, folds) for k, own in scores}
        results = Measurements({"model": repeats}, study_metrics(()), ["model"]).results
        return results[results["attribute"].isin(["overall", "sex"])]

    truth = measured(30_000, 1000)["value"]
    studies = (measured(300, seed) for seed in range(100))
    coverage = np.mean([truth.between(each["low"], each["high"]) for each in studies], axis=0)
    assert len(coverage) == 14 and coverage.min() >= 0.9


def test_a_further_metric_gets_limits_like_the_bundled_one_that_it_copies():
    def signed(y_true, y_pred, *, sensitive_features):
        rates = pd.Series(y_pred).groupby(sensitive_features, observed=True).mean()
        return rates.iloc[0] - rates.iloc[-1]

    own = {"mine": Metric(metrics.dpd, gap=True), "signed": Metric(signed, gap=True)}
    results = run(cv=2, metrics=own).results.set_index(["metric", "attribute"])[LIMITS]
    np.testing.assert_allclose(results.loc["mine"], results.loc["dpd"], atol=0.06)
    mean = "per-attribute mean"
    np.testing.assert_allclose(results.loc["signed", mean], results.loc["dpd", mean], atol=0.03)


def test_only_detected_differences_are_marked(study):
    assert study.differences["verdict"]["noisy & 5%", "auc"] == "lower"
    for layout in ("summary", "fcro", "frp", "differences"):
        table = study.to_latex(layout=layout)
        assert r"\dagger" in row_of(table, "noisy").split(" & ")[4 if layout == "frp" else 1]
        assert not re.search("textbf|dagger", row_of(table, "twin"))
    n_narrower = (study.differences.xs("delta_ed", level="metric")["verdict"] == "lower").sum()
    assert study.to_latex(layout="fcro").count(r"\textbf") == n_narrower

    methods = {"noisy": Noisy(), **PLAIN}
    gains = run(methods, cv=2)
    auc = gains.by_method("overall", "auc")["value"]["plain_lr"]
    assert row_of(gains.to_latex(), "plain").startswith(rf"plain\_lr & \textbf{{{auc:.3f}}}")
    one_fit = run(methods, cv=None, seeds=1)
    assert "no difference was taken as detected" in one_fit.methods()
    for layout in ("summary", "groups", "fcro", "frp", "differences"):
        table = one_fit.to_latex(layout=layout)
        assert r"\textbf" not in table and "With one fit" in table
    assert "With one fit" in one_fit.figures()["differences"].get_label()


@pytest.mark.parametrize("labels", [y, THREE_CLASSES], ids=["two", "three"])
def test_missed_cases_have_a_paired_interval(labels):
    study = run({**PLAIN, "noisy": Noisy() if labels is y else LogisticRegression(C=1e-3)},
                y=labels, cv=None, seeds=1, test_size=0.6)  # fmt: skip
    plain, noisy = (each[0].parts[None].questions for each in study.predictions.values())
    lost = [
        1000.0 * (1 * a.decided - b.decided)[a.truth] for a, b in zip(plain, noisy, strict=True)
    ]
    error = np.sqrt(sum(each.var() / len(each) for each in lost)) / len(lost)
    value, low, high = study.missed.loc["noisy", ["difference", "low", "high"]]
    assert value == pytest.approx(np.mean([each.mean() for each in lost]))
    assert (value - low, high - value) == pytest.approx((1.96 * error,) * 2, rel=0.15)
    table = study.to_latex(layout="differences")
    assert f"[{low:z.0f}, {high:z.0f}]" in table.replace("$-$", "-")
    assert ("means over the classes" in table) == (labels is not y)
    whisker = study.figures()["differences"].axes[2].lines[1].get_xdata()
    assert whisker[:2] == pytest.approx([low, high])


def test_a_table_takes_one_column_if_it_fits(study):
    assert r"\begin{table}" in study.to_latex(layout="differences")
    assert r"\begin{table*}" in study.to_latex(layout="differences", wide=True)
    assert r"\begin{table*}" in study.to_latex()
    assert r"\begin{table}" in study.to_latex(wide=False)


def test_the_papers_layouts_hold_the_studys_figures(study):
    def numbers(layout):
        return [
            float(n) for n in re.findall(r"\d+\.\d+", row_of(study.to_latex(layout=layout), "twin"))
        ]

    value = study.results.query("method == 'twin'").set_index(["attribute", "metric"])["value"]
    gaps = [value[a, m] for a in ("joint", *S) for m in ("delta_auc", "delta_ed")]
    overall = [value["overall", "auc"], value["overall", "sensitivity"]]
    expected = [*overall, *gaps, value["per-attribute mean", "delta_ed"]]
    assert numbers("fcro") == pytest.approx(expected, abs=5e-4)
    groups = study.group_aucs.query("method == 'twin' and attribute == 'age_band'")
    own = value["age_band"]
    expected = [own["dpd"], own["deodds"], *overall[::-1], own["es_auc"]]
    expected += groups.groupby("group", sort=False)["auc"].mean().tolist()
    assert numbers("frp")[::2] == pytest.approx(100 * np.array(expected), abs=0.05)


def test_the_figures_draw_the_intervals_also_at_one_seed():
    study = run({**PLAIN, "noisy": Noisy()}, cv=2)
    figures = study.figures()
    assert list(figures) == ["tradeoff", "differences", "groups_age_band", "groups_R&D site"]
    gap = study.by_method("per-attribute mean", "delta_ed").loc["plain_lr", LIMITS[1:]]
    auc = study.by_method("overall", "auc").loc["plain_lr", LIMITS[1:]]
    cross = figures["tradeoff"].axes[0].lines[0].get_xydata()
    assert (cross[:2, 0].tolist(), cross[3:, 1].tolist()) == (gap.tolist(), auc.tolist())
    rates = study.groups.query(
        "method == 'noisy' and attribute == 'age_band' and metric == 'sensitivity'"
    )
    bars = np.array(figures["groups_age_band"].axes[0].collections[-1].get_segments())
    np.testing.assert_allclose(bars[..., 0], rates[["low", "high"]])
    for figure in figures.values():
        drawn = figure.get_tightbbox(FigureCanvasAgg(figure).get_renderer())
        assert (drawn.min >= 0).all() and (drawn.max <= figure.get_size_inches()).all()


def test_failures_are_told_wherever_the_figures_go(study):
    for fact in (
        "900 records from 450 patients", f"positive in {y.sum()} of",
        f"“≥65”, n = {(S.age_band == '≥65').sum()}",
        "3-fold cross-validation", "2 seeds (0 and 1)", "twin (LogisticRegression, with C = 0.9)",
        "flaky failed in 2 of its 6 fits, and its results are from 1 of the 2 repeats",
        "broken failed in 6 of its 6 fits, and has no result", "compared with plain_lr",
        f"fairreg {fairreg.__version__}", "effective sample size",
    ):  # fmt: skip
        assert fact in study.methods()
    assert "flaky finished only 1 of the repeats. broken failed" in study.to_latex()
    with pytest.raises(InputError, match="broken failed"):
        study.audit("broken")
    with pytest.raises(InputError, match="one that finished: 0"):
        study.audit("flaky", repeat=1)
    assert "auc" not in study.audit("rule", n_boot=50).results["value"].dropna()["joint"]


GIVEN = np.array(["train", "validation", "test"])[np.arange(900) % 3]
NETWORKS = {"cv": None, "seeds": 1, "settings": {"epochs": 1}}


@pytest.mark.parametrize(
    ("options", "true", "false"),
    [
        (
            {"cv": 2},
            ["as a separate patient", "one random seed (0)", "ranks within", "one configuration"],
            ["paired", "repeats", "encoder", "epoch", "failed", "external", "effective"],
        ),
        (
            {"test_size": 0.3, "seeds": [5, 7], "threshold": 0.4},
            ["about 30% of the data", "(5 and 7), each with its own splits", "fixed at 0.4"],
            ["cross-validation", "fold"],
        ),
        (
            {"folds": 2, "seeds": 2, "threshold": "sensitivity:0.8"},
            ["through 2 folds", "same test set", "seed and validation fold", "sensitivity of 80%"],
            ["cross-validation", "20%"],
        ),
        (
            {"split": GIVEN, "seeds": 1, "patients": np.r_[2, 1:900]},
            ["the given split", "at most 1 in a split"],
            ["stratified", "held out", "20%"],
        ),
        (
            {"y": THREE_CLASSES, "cv": 2},
            ["3 classes", "most probable class", "against the rest"],
            ["threshold", "positive"],
        ),
        (
            {"y": THREE_CLASSES, "pos_label": "ill", "cv": 2},
            [f"positive (“ill”) in {y.sum()} of"],
            ["classes"],
        ),
        (
            {"sites": np.arange(900) % 2, "cv": None, "seeds": 1},
            ["Each of 2 sites (0 and 1) was left out", "2 repeats, one for each site,"],
            ["adapted"],
        ),
        (
            NETWORKS | {
                "methods": [
                    "erm", Method("adv", {"alpha": 2}, "A", ["age_band"]), LogisticRegression()
                ],
                "budget": 2, "selection": "gap:0.02", "epoch_selection": "auc",
            },
            [
                "erm, A (the “adv” method, with alpha = 2, given only age_band in training) and "
                "LogisticRegression on", "an epoch count of 1 for erm and A.",
                "(2 for erm and 2 for A)", "smallest gap within 0.02",
                "for erm and A the one with the best AUC",
            ],
            ["one configuration"],
        ),
        (
            {
                "methods": {"Our ERM": "erm", "Linear": LogisticRegression(random_state=7)},
                "settings": {"epochs": 1, "random_state": 7, "verbose": False, "threshold": 0.3},
                "cv": None, "seeds": 1,
            },
            [
                "Our ERM and Linear (LogisticRegression) on", "of 1 for Our ERM.",
                "For Our ERM, the decision threshold was fixed at 0.3", "matched the prevalence",
            ],
            ["random_state", "verbose", "threshold ="],
        ),
        (
            {
                "y": pd.DataFrame({"Mass": y, "Edema": X.x0 > 0}), "cv": 2,
                "threshold": {"Mass": "sensitivity:0.8", "Edema": 0.4},
            },
            ["for “Mass”, chosen on the validation data to reach", "for “Edema”, fixed at 0.4"],
            ["classes", "prevalence"],
        ),
    ],
)  # fmt: skip
def test_the_paragraph_says_what_this_study_did_and_nothing_else(options, true, false):
    paragraph = run(**options).methods()
    assert [fact for fact in true if fact not in paragraph] == [], paragraph
    assert [word for word in false if word in paragraph] == [], paragraph


def test_the_paragraph_says_who_changed_the_backbone(clip):
    X, y, S = images(60)
    methods = ["erm", Method("erm", {"finetune": "last:1"}, "tuned")]
    paragraph = run(methods, X=X, y=y, sensitive_features=S, encoder=clip, **NETWORKS).methods()
    assert "60 images" in paragraph
    assert re.search(
        "For erm, the encoder was .*, kept frozen. For tuned, .* fine-tuned in its last block",
        paragraph,
    )
    assert "Encoder" not in paragraph and "finetune" not in paragraph
    paragraph = run(["erm"], X=X, y=y, sensitive_features=S, encoder="cnn", **NETWORKS).methods()
    assert "the “cnn” network, trained from scratch" in paragraph


def test_an_audit_has_the_studys_own_decisions_and_threshold():
    single = run({"Probe": "fair-probe"}, cv=None, seeds=2)
    audit = single.audit("fair-probe", repeat=1, require={"sensitivity": 0.05}, n_boot=50)
    assert audit.threshold == single.trials["threshold"][1] and audit.passed
    assert "as many of the validation rows" in audit.methods()
    folded = run(cv=3)
    audit = folded.audit("plain_lr", n_boot=50)
    gap = folded.by_method("age_band", "delta_ed")["value"].item()
    assert audit.gaps["value"]["age_band", "delta_ed"] == pytest.approx(gap)
    assert audit.threshold is None and "in 3 folds" in audit.methods()


def test_findings_and_cohorts_have_their_audits_tables_and_figures(findings):
    assert "findings with at least 20 cases" in findings.methods()
    assert "St. Mary's (n = 200)" in findings.methods()
    assert {"findings", "cohorts"} < set(findings.figures())
    assert findings.by_target.query("metric == 'auc'")["low"].notna().all()
    inside = findings.audit("twin", n_boot=50)
    assert isinstance(inside, fairreg.auditing.FindingsAudit) and "rare" in inside.to_html()
    rates = []
    for fold, thresholds in enumerate(findings.trials.query("method == 'twin'")["threshold"]):
        outside = findings.audit("twin", cohort="St. Mary's", repeat=fold, n_boot=50)
        assert len(outside.sample) == 200 and outside.threshold.tolist() == thresholds
        rates.append(outside.overall["tpr"]["finding_0"].item())
    there = findings.outside["St. Mary's"].by_target.set_index(["method", "target", "metric"])
    assert there["value"].xs(("twin", "finding_0", "sensitivity")).item() == pytest.approx(
        np.mean(rates)
    )


def test_mistakes_are_named(study):
    for call, message in (
        (lambda: study.to_latex(layout="fcr"), "Did you mean 'fcro'"),
        (lambda: study.to_latex("fcro"), "Pass layout='fcro'"),
        (lambda: study.to_latex(layout="cohorts"), "sites= or external="),
        (lambda: study.to_latex(layout="findings"), "several findings"),
        (lambda: study.audit("twim"), "Did you mean 'twin'"),
        (lambda: study.audit("twin", cohort="Boston"), "Unknown cohort"),
    ):
        with pytest.raises(InputError, match=message):
            call()


def test_a_study_without_two_groups_to_compare_still_has_a_paper(tmp_path):
    study = run(sensitive_features={"id": np.where(np.arange(900) < 3, "few", "rest")}, cv=2)
    study.save(tmp_path, paper=True)
    assert "no part in the gaps by id" in study.methods() and "“few”" not in study.methods()
    assert study.groups["group"].unique().tolist() == ["rest"]


@needs_latex
@pytest.mark.parametrize("name", ["study", "findings"])
def test_the_paper_compiles(name, request, tmp_path):
    study = request.getfixturevalue(name)
    study.save(tmp_path, paper=True)
    text = compiled(tmp_path / "paper.tex")
    assert f"Table {5 if name == 'study' else 7}:" in text and "Figure 4:" in text
    assert "Table 1:" in text.partition("\f")[0]
    assert f"{study.by_method('overall', 'auc')['low'].iloc[0]:.3f}" in text
    for figure in tmp_path.glob("paper-*.pdf"):
        assert font_types(figure) == {"CID TrueType"}


def test_the_command_adds_a_paper_to_a_study_without_training(cli, tmp_path, monkeypatch):
    X.assign(y=y, **S).to_csv(tmp_path / "rows.csv", index=False)
    command = ["compare", tmp_path / "rows.csv", "--target", "y", "--sensitive", "age_band"]
    command += ["--methods", "fair-probe", "--cv", 2, "--jobs", 1, "--out", tmp_path / "out"]
    assert cli(*command)[0] == 0
    plain = {path.name for path in (tmp_path / "out").iterdir()}
    monkeypatch.setattr(jobs, "run_trial", None)
    status, output, _ = cli(*command, "--paper", "--audit", "fair-probe")
    added = {path.name for path in (tmp_path / "out").iterdir()} - plain
    assert added == {"paper.tex", "paper-tradeoff.pdf", "paper-groups-age-band.pdf", "audit.html"}
    assert status == 0 and "paper.tex" in output
    assert "900 records, each treated as a separate" in (tmp_path / "out/paper.tex").read_text()
    assert cli(*command)[0] == 0  # A later study leaves no paper that is not its own.
    assert {path.name for path in (tmp_path / "out").iterdir()} == plain
    (tmp_path / "out/paper.tex").write_text("My own words")
    assert "not as a study wrote it" in cli(*command, "--paper")[2]
    assert (tmp_path / "out/paper.tex").read_text() == "My own words"
