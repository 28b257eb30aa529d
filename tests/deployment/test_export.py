"""Exporting classifiers of tables, and what holds for any file."""

import sys
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator

import fairreg
from exported import Served, assert_repeats, new_patients, patients, serve
from fairreg.deployment.export import graph, models
from fairreg.nn import Classifier, Features
from follow_docs import follow
from samples import BUNDLED, images, small_mlp

pytestmark = pytest.mark.filterwarnings("ignore::fairreg.FairregWarning")

REFUSED = {
    "fairlearn-eg": "randomised",
    "fairlearn-threshold": "randomised",
    "aif360-reweighing": "runs in Python.*'reweight'",
}
QUICK = {"frp", "fcro", "repair", *REFUSED}


def erm(X, y, **options):
    return fairreg.ERMClassifier(encoder=small_mlp(), epochs=5, random_state=0, **options).fit(X, y)


@pytest.fixture(scope="module")
def model():
    return erm(*patients()[:2], lr=0.01)


@pytest.fixture(scope="module")
def served(model, tmp_path_factory):
    return serve(model, tmp_path_factory.mktemp("export"), check=new_patients()[0])


@pytest.mark.parametrize(
    "name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.long) for n in BUNDLED]
)
def test_every_bundled_method_is_exported_or_refused(name, request, tmp_path, short_recipes):
    method = fairreg.create(name, random_state=0)
    if method.needs.clip:
        X, y, S = images(24)
        method.set_params(encoder=request.getfixturevalue("shallow_clip"), epochs=1)
        more = {"text": ["a note"] * 24} if method.needs.text else {}
        method.set_params(precision="float32").fit(X, y, sensitive_features=S, **more)
        assert_repeats(serve(method, tmp_path)(image=np.stack([X] * 3, axis=3)), method, X, 1e-3)
        return
    X, y, S = patients(500)
    method.set_params(encoder=small_mlp()).fit(X, y, sensitive_features=S)
    if name in REFUSED:
        with pytest.raises(fairreg.ExportError, match=REFUSED[name]):
            fairreg.export(method, tmp_path / "model.onnx")
        assert not any(tmp_path.iterdir())
    else:
        new = new_patients()[0]
        assert_repeats(serve(method, tmp_path)(**new), method, new)


def test_a_mixed_table_with_unseen_and_missing_values_in_any_number_of_rows(model, served):
    new = new_patients()[0]
    assert_repeats(outputs := served(**new), model, new)
    assert served(**new[:1])[0] == pytest.approx(outputs[0][:1], abs=1e-6)
    onnx.checker.check_model(served.path, full_check=True)


def test_pandas_own_missing_values_in_a_column_of_strings_are_missing(served):
    new = new_patients()[0]
    feed = {name: served._typed(name, column) for name, column in new.items()}
    raw = served.session.run(None, feed | {"ward": new.ward.to_numpy(object)})
    assert new.ward.hasnans and np.array_equal(raw[0], served(**new)[0])


def test_the_metadata_says_what_the_server_must_know(model, served):
    about = served.metadata
    assert (about["classes"], about["positive_class"]) == ([0, 1], 1)
    assert about["threshold"] == model.threshold_
    assert about["inputs"]["ward"]["values"] == ["ICU", "général"]
    assert [each["type"] for each in about["inputs"].values()][:2] == ["float32", "string"]


def test_a_row_that_the_model_would_refuse_gets_no_decision(served):
    new = new_patients()[0][:3].assign(marker=[200, np.inf, 200])
    probabilities, decisions = served(**new)
    assert np.isnan(probabilities).all(axis=1).tolist() == (decisions == -1).tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    "options", [{}, {"pos_label": "b", "threshold": 0.2}], ids=["most probable", "thresholded"]
)
def test_a_matrix_with_several_classes(options, tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(50, 10, (400, 4))
    y = np.array(list("abc"))[X[:, :3].argmax(1)]
    X[rng.random(X.shape) < 0.1] = np.nan
    model = erm(X, y, lr=0.02, **options)
    assert_repeats(outputs := serve(model, tmp_path)(X=X), model, X)
    assert set(outputs[1]) == {0, 1, 2}


def test_rows_that_tie_with_the_threshold_stay_flagged(tmp_path):
    X, y, _ = patients()
    X = X[["ward", "sex"]]
    model = fairreg.BoostingClassifier(rounds=20, leaves=4, random_state=0).fit(X, y)
    scores = model.predict_proba(X)[:, 1]
    model.set_threshold(np.median(scores[1:]), "a score that many rows share")
    assert (scores == model.threshold_).sum() > 50
    assert np.array_equal(serve(model, tmp_path)(**X)[1], model.predict(X))


def test_a_value_halfway_between_two_of_training_takes_the_same_branch(tmp_path):
    steps = np.random.default_rng(0).integers(12, size=1000)
    X, y = (36 + steps[:, None] / 5).round(1), steps % 2
    model = fairreg.BoostingClassifier(rounds=10, leaves=4, random_state=0).fit(X, y)
    halfway = np.arange(361, 382, 2)[:, None] / 10
    assert_repeats(serve(model, tmp_path)(X=halfway), model, halfway)


def test_rows_to_check_are_compared_as_they_are_and_not_rounded_to_float32(tmp_path):
    X = 2e7 + np.random.default_rng(0).integers(10_000, size=(400, 1))
    model = fairreg.ERMClassifier(epochs=30, lr=0.05, random_state=0).fit(X, X[:, 0] > X.mean())
    with pytest.raises(fairreg.ExportError, match=r"rows of check=: .* too coarse"):
        fairreg.export(model, tmp_path / "model.onnx", check=X)
    rounded = X.astype(np.float32)
    assert_repeats(serve(model, tmp_path, check=rounded)(X=X), model, rounded)


def test_whole_numbers_that_float32_holds_may_vary_little(tmp_path):
    X, y, _ = patients()
    X["month"] = 202301 + 2 * y + X.index % 9
    model = erm(X, y, lr=0.01)
    assert_repeats(serve(model, tmp_path)(**X), model, X)


def test_an_empty_string_that_the_fit_took_for_a_category_stays_one(tmp_path):
    X, y, S = patients()
    X, S = X.replace({"ICU": ""}), S.replace({"a": ""})
    model = fairreg.RepairClassifier(use_attributes=True).fit(X, y, sensitive_features=S)
    served = serve(model, tmp_path, check=X)
    assert [served.metadata["inputs"][n]["missing"] for n in ("ward", "race")] == ["nan"] * 2
    assert_repeats(served(**X, race=S.race), model, X, sensitive_features=S)


def test_columns_may_have_the_names_of_the_files_own_values(tmp_path):
    X, y, _ = patients()
    X.columns = ["decision", "probabilities", "_0", "decision_input", "__1", "x"]
    model = erm(X, y)
    served = serve(model, tmp_path)
    given = {name: X[about["column"]] for name, about in served.metadata["inputs"].items()}
    assert_repeats(served(**given), model, X)


def test_the_file_holds_no_patients_data_and_no_path(tmp_path):
    X, y, S = patients()
    X["patient_id"], X["mrn"] = [f"P{n:05d}" for n in X.index], 7_654_000 + X.index
    X.loc[0, "ward"], X.loc[1, "marker"], S.loc[2, "race"] = "Room 101", 431.25, "Zzyzx"
    repaired = fairreg.RepairClassifier(use_attributes=True).fit(X, y, sensitive_features=S)
    adapter = fairreg.SiteAdapter(repaired).fit(X, y, sensitive_features=S)
    assert repaired.repair_.changed_ and adapter.feature_summary_ is not None
    served = serve(adapter, tmp_path, check=X)
    assert_repeats(served(**X, race=S.race), adapter, X, sensitive_features=S)
    content = served.path.read_bytes()
    numbers = [np.array(n, t).tobytes() for n in (431.25, 7_654_001) for t in ("f4", "f8")]
    words = ["P0000", "765400", "Room 101", "Zzyzx", ".py", "site-packages", str(tmp_path)]
    assert [secret for secret in [*numbers, *map(str.encode, words)] if secret in content] == []
    assert max(max(each.dims, default=1) for each in onnx.load(served.path).graph.initializer) < 20


class Unfaithful(Classifier):
    """A network that exports as another, where its first input is above `limit`."""

    def forward(self, x):
        fault = (x[:, :1] > self.limit) * x.new_tensor([0, 0.01]) * torch.compiler.is_exporting()
        return super().forward(x) + fault


class ReadsItsLength(Classifier):
    def forward(self, x):
        return super().forward(x.view(len(x), -1))


def with_network(kind, **attributes):
    class Plugin(fairreg.Debiaser):
        def build(self, task):
            network = kind(Features(dim=task.vector_dim), task.n_classes)
            network.head.weight.data.zero_()
            vars(network).update(attributes)
            return network

    X, y, S = patients(200)
    return Plugin(epochs=1).fit(X, y, sensitive_features=S)


def test_a_file_that_disagrees_is_not_left_and_an_earlier_one_stays(tmp_path):
    (path := tmp_path / "model.onnx").write_text("in service")
    with pytest.raises(
        fairreg.ExportError, match=r"on made-up rows: a probability is off by 0\.002"
    ):
        fairreg.export(with_network(Unfaithful, limit=0), path)
    with pytest.raises(fairreg.ExportError, match="disagrees with it on the rows of check="):
        extreme = new_patients()[0].assign(marker=900)
        fairreg.export(with_network(Unfaithful, limit=10), path, check=extreme)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "in service"


def test_a_file_with_another_threshold_is_not_left(model, tmp_path, monkeypatch):
    monkeypatch.setattr(models, "TIE_MARGIN", 0.5)
    with pytest.raises(fairreg.ExportError, match="another decision"):
        fairreg.export(model, tmp_path / "model.onnx")
    assert not any(tmp_path.iterdir()) and (model.device, model.precision) == ("auto", "auto")


class Capped(fairreg.ERMClassifier):
    def predict_proba(self, X):
        return super().predict_proba(X).clip(1e-9)


class Ranks(fairreg.TableEncoder):
    def transform(self, rows, augment):
        return super().transform(rows, augment).clamp(-9, 9)

    def module(self):
        return Features(dim=self.width)


def test_what_cannot_be_exported_is_refused_with_the_reason(tmp_path):
    X, y, S = patients(300)
    forest = fairreg.RepairClassifier(RandomForestClassifier(5, min_samples_leaf=20))
    stamped = X.assign(seen=1.7e9 + np.random.default_rng(0).normal(0, 999, 300))
    for model, reason in [
        (forest.fit(X, y, sensitive_features=S), "RandomForestClassifier, which runs in Python"),
        (Capped(epochs=1).fit(X, y), "Capped has its own predict_proba"),
        (fairreg.ERMClassifier(encoder=Ranks(), epochs=1).fit(X, y), "Python transform"),
        (with_network(ReadsItsLength), r"x.shape\[0\] in place of len"),
        (erm(stamped, y), "'seen' varies too little"),
        (fairreg.ERMClassifier(), "not fitted"),
        ("model.fairreg", "fairreg.load"),
    ]:
        with pytest.raises(fairreg.FairregError, match=reason):
            fairreg.export(model, tmp_path / "model.onnx")
    assert not any(tmp_path.iterdir())


def test_rows_to_check_that_the_model_cannot_take_are_named(model, tmp_path):
    new = new_patients()[0]
    for rows, cause in [(new.assign(age="old"), "'age'"), (images(3)[0], "takes a table")]:
        with pytest.raises(fairreg.InputError, match=cause):
            fairreg.export(model, tmp_path / "model.onnx", check=rows)
    with pytest.raises(fairreg.ExportError, match="'ward' of check= holds '', which the file"):
        fairreg.export(model, tmp_path / "model.onnx", check=new.fillna({"ward": ""}))
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["0.3.0/score-repair-findings", "d421ab6/score-repair"])
def test_a_file_of_an_earlier_version_is_exported(name, tmp_path):
    fixtures = Path(__file__).parents[1] / "fixtures"
    repair, rows = (
        fairreg.load(fixtures / f"{name}.fairreg"),
        pd.read_csv(fixtures / "d421ab6/rows.csv"),
    )
    scores = np.c_[rows.score, rows.score**2] if "findings" in name else rows.score
    S = rows.filter(like="attribute").astype(float)  # Groups 0 and 1 then come as "0.0" and "1.0".
    outputs = serve(repair, tmp_path)(score=scores, **S)
    assert_repeats(outputs, repair, scores, sensitive_features=S)


def test_weights_beyond_one_files_limit_are_refused(model, tmp_path, monkeypatch):
    monkeypatch.setattr(graph, "LARGEST_FILE", 100)
    with pytest.raises(fairreg.ExportError, match="smaller backbone"):
        fairreg.export(model, tmp_path / "model.onnx")


@pytest.mark.parametrize("module", ["onnx", "onnxruntime", "onnxscript"])
def test_without_the_extra_it_gives_the_install_command(module, model, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(fairreg.MissingExtraError, match=r'pip install "\.\[onnx\]"'):
        fairreg.export(model, tmp_path / "model.onnx")


class Squashed(fairreg.Encoder):
    """A stranger's encoder, which says what its transform does."""

    def prepare(self, X):
        return {"width": X.shape[1]}

    def transform(self, rows, augment):
        return torch.tensor(rows.to_numpy(np.float32)).tanh()

    def export_transform(self):
        return torch.nn.Tanh()

    def module(self):
        return Features(dim=self.state["width"])


def test_a_plugins_encoder_exports_through_its_hook(tmp_path):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["a", "b"])
    model = fairreg.ERMClassifier(encoder=Squashed(), epochs=2).fit(X, X.a > 0)
    assert_repeats(serve(model, tmp_path)(**X), model, X)


@pytest.mark.parametrize("kind", ["binary", "classes", "findings"])
def test_an_adapter_of_a_repair_of_a_network(kind, tmp_path):
    def labelled(X, y):
        older = (X.age.fillna(50) + X.marker / 10 > 85).to_numpy()
        findings = pd.DataFrame({"ill": y, "old": 1 * older})
        return {"binary": y, "classes": np.where(y, 1, 2 * older), "findings": findings}[kind]

    X, y, S = patients()
    base = fairreg.ERMClassifier(encoder=small_mlp(), epochs=5, lr=0.01)
    repaired = fairreg.RepairClassifier(base, pos_label=1, level_up=False)
    repaired.fit(X, labelled(X, y), sensitive_features=S)
    site, y, _ = patients(400, seed=2)
    y = np.where(site.smoker, 1, y)
    adapter = fairreg.SiteAdapter(repaired).fit(site, labelled(site, y))
    assert repaired.repair_.changed_ and adapter._state.adaptation.uses_features
    new = new_patients()[0]
    assert_repeats(serve(adapter, tmp_path)(**new), adapter, new)


def test_an_attribute_that_is_coded_unlike_its_column_has_its_own_input(model, tmp_path):
    X, y, S = patients(seed=3)
    S = S.assign(age=np.where(X.age > 60, "older", "younger")).drop(columns="race")
    repaired = fairreg.RepairClassifier(FrozenEstimator(model), use_attributes=True)
    repaired.fit(X, y, sensitive_features=S)
    outputs = serve(repaired, tmp_path)(**X, age_group=S.age)
    assert repaired.repair_.changed_
    assert_repeats(outputs, repaired, X, sensitive_features=S)


@pytest.mark.long
def test_a_search_exports_the_model_that_it_chose(tmp_path, short_recipes):
    X, y, S = patients()
    search = fairreg.FairSearch(methods=["erm"], encoder=small_mlp(), random_state=0)
    search.fit(X, y, sensitive_features=S).save(tmp_path / "search.fairreg")
    new = new_patients()[0]
    assert_repeats(serve(fairreg.load(tmp_path / "search.fairreg"), tmp_path)(**new), search, new)


def test_the_manuals_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = follow(Path(__file__).parents[2] / "docs/export.md")
    assert page["model"].repair_.changed_
    assert_repeats((page["probabilities"], page["decision"]), page["model"], page["X"][:100])


def test_the_command_exports_and_checks_a_saved_model(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y, _ = patients()
    X.assign(ill=y, age=X.age.fillna(-999)).to_csv("rows.csv", index=False)
    fit = "fit rows.csv --target ill --sensitive sex --method erm --missing -999 --set epochs=3"
    assert cli(*fit.split(), "--out", "m.fairreg")[0] == 0
    status, said, _ = cli("export", "m.fairreg", "--check", "rows.csv")
    assert status == 0 and "ICU, général" in said and "900 rows" in said
    assert "--missing -999" in said
    served, model = Served(Path("model.onnx")), fairreg.load("m.fairreg")
    assert_repeats(served(**X[list(served.types)]), model, X)

    Path("model.onnx").write_text("someone's own")
    for flags, message in [((), "exists"), (("--out", "m.fairreg"), "overwrite the input")]:
        status, _, errors = cli("export", "m.fairreg", *flags)
        assert status == 1 and message in errors
    assert Path("model.onnx").read_text() == "someone's own"
