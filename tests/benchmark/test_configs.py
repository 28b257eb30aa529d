import runpy
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

import fairreg
from fairreg import registry
from fairreg.benchmark.config import LOADERS
from paper_layouts import make_chexpert, make_fairvlmed, make_harvard_gf
from samples import manifest, table

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
CONFIGS = {
    path.stem: tomllib.loads(path.read_text()) for path in (BENCHMARKS / "configs").glob("*.toml")
}
LAYOUTS = {"chexpert": make_chexpert, "fairvlmed": make_fairvlmed, "harvard-gf": make_harvard_gf}
GATED = sorted(name for name, config in CONFIGS.items() if "loader" in config["data"])


def run_tiny(name, data, clip_folder, out, **study):
    config = CONFIGS[name]
    encoder = f"clip:{clip_folder}" if "encoder" in config else None
    study = fairreg.run_config(
        BENCHMARKS / f"configs/{name}.toml",
        data=data,
        encoder=encoder,
        smoke=True,
        n_jobs=1,
        out=out,
        **study,
    )
    assert study.trials["error"].dropna().tolist() == []
    assert pd.read_csv(out / "results.csv")["method"].nunique() == len(config["methods"])


@pytest.mark.long
@pytest.mark.parametrize("name", GATED)
def test_the_papers_configs_run_on_their_layouts(name, tmp_path, clip_folder):
    loader = CONFIGS[name]["data"]["loader"]
    run_tiny(
        name,
        LAYOUTS[loader](tmp_path, 96 if loader == "chexpert" else 32),
        clip_folder,
        tmp_path / "out",
    )


def built(name, methods):
    entries = [entry for entry in CONFIGS[name]["methods"] if entry["name"] in methods]
    assert entries
    return [registry.create(entry["name"], **entry.get("params", {})) for entry in entries]


@pytest.mark.parametrize("name", ["chexpert", "chexpert-ablations"])
def test_fcros_configs_threshold_balanced_scores_of_frontal_views(name):
    assert CONFIGS[name]["data"]["frontal_only"]
    assert CONFIGS[name]["study"]["threshold"] == 0.5
    assert not any(method.settings().prior_correction for method in built(name, ["fcro"]))


@pytest.mark.parametrize("name", ["fairvlmed", "fairvlmed-ablations", "fairvlmed-vit-l14"])
def test_fairvlmeds_configs_take_fairclips_rows_and_texts(name):
    data = CONFIGS[name]["data"]
    assert (data["drop_unknown"], data["max_characters"]) == (True, 180)


@pytest.mark.parametrize("name", ["fairvlmed", "fairvlmed-vit-l14", "harvard-gf"])
def test_each_class_gets_fairclips_prompt(name, tmp_path):
    loader = CONFIGS[name]["data"]["loader"]
    classes = sorted(set(LOADERS[loader](LAYOUTS[loader](tmp_path, 24)).y))
    for method in built(name, ["clip", "fairclip"]):
        prompts = method.prompts(SimpleNamespace(classes=classes, n_classes=2, findings=False))
        assert dict(zip(classes, prompts, strict=True)) == {
            "glaucoma": "A photo of glaucoma",
            "no glaucoma": "A photo of non-glaucoma",
        }


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::pandas.errors.Pandas4Warning")
@pytest.mark.parametrize("name", sorted(set(CONFIGS) - set(GATED)))
def test_the_docs_configs_run_on_a_sample(name, data_dir, tmp_path, clip_folder):
    source = data_dir / CONFIGS[name]["data"]["path"]
    rows = pd.read_csv(source).sample(240, random_state=0)
    if "path" in rows:
        rows["path"] = [source.parent.resolve() / path for path in rows["path"]]
    (tmp_path / source.parent.name).mkdir()
    rows.to_csv(tmp_path / CONFIGS[name]["data"]["path"], index=False)
    # The images' methods are slow, so only the tables are cross-validated.
    one_split = {"test_size": 0.3} if "path" in rows else {}
    run_tiny(name, tmp_path, clip_folder, tmp_path / "out", **one_split)


VALID = """
encoder = "cnn"
[data]
path = "data.csv"
image = "path"
target = "dx"
positive = "ill"
sensitive = ["sex"]
[study]
seeds = 1
[settings]
epochs = 1
[[methods]]
name = "fcro"
params = { rank = 2 }
"""


@pytest.mark.long
def test_the_script_runs_a_config(tmp_path, monkeypatch, capsys):
    manifest(tmp_path)
    (tmp_path / "study.toml").write_text(VALID, encoding="utf-8-sig")
    arguments = [tmp_path / "study.toml", "--out", tmp_path / "out", "--jobs", 1]
    monkeypatch.setattr("sys.argv", ["run.py", *map(str, arguments)])
    with pytest.raises(SystemExit) as stop:
        runpy.run_path(str(BENCHMARKS / "run.py"), run_name="__main__")
    assert not stop.value.code and "fcro" in capsys.readouterr().out
    assert (tmp_path / "out/report.html").exists()


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("seeds", "seed"),
        ("study", "studdy"),
        ("target", "targt"),
        ("epochs", "epoch"),
        ("rank", "rnak"),
        ("params", "param"),
        ("fcro", "fcor"),
        ("cnn", "cnnn"),
        ("path", "pth"),
    ],
)
def test_a_wrong_key_is_an_error_before_the_data_is_even_read(tmp_path, right, wrong):
    (tmp_path / "study.toml").write_text(VALID.replace(right, wrong))
    with pytest.raises(fairreg.InputError, match=f"toml: .*'{wrong}'. Did you mean '{right}'"):
        fairreg.run_config(tmp_path / "study.toml")


@pytest.mark.parametrize(
    ("right", "wrong", "key"),
    [
        ("seeds = 1", 'seeds = "three"', "seeds"),
        ("seeds = 1", 'test_size = "20%"', "test_size"),
        ("seeds = 1", 'n_jobs = "2"', "n_jobs"),
        ("seeds = 1", "metrics = [1]", "metrics"),
        ("[study]", '[amplify]\ngap = "wide"\n[study]', "gap"),
        ('path = "data.csv"', "path = 3", "path"),
        ('path = "data.csv"', 'loader = ["table"]', "loader"),
        ('target = "dx"', 'target = { name = "dx" }', "target"),
        ('target = "dx"', "", "target"),
        ('sensitive = ["sex"]', "sensitive = 3", "sensitive"),
        ('positive = "ill"', 'where = "site=north"', "where"),
        ('encoder = "cnn"', "encoder = 3", "encoder"),
        ('encoder = "cnn"', 'encoder = { name = "cnn", size = "large" }', "size"),
        ("epochs = 1", 'epochs = "one"', "epochs"),
        ("epochs = 1", "lr = [0.1]", "lr"),
        ("params = { rank = 2 }", "params = 2", "params"),
        ("params = { rank = 2 }", "params = { optimizer = 1 }", "optimizer"),
        ("params = { rank = 2 }", 'attributes = "sex"', "attributes"),
        ('name = "fcro"', "", "name"),
        ("epochs = 1", 'verbose = "false"', "verbose"),
        (
            'name = "fcro"\nparams = { rank = 2 }',
            'name = "repair"\nparams = { estimator = "adv", estimator__joint = "false" }',
            "joint",
        ),
    ],
)
def test_a_wrong_type_or_an_absent_key_is_an_error_before_the_data_is_read(
    tmp_path, right, wrong, key
):
    (tmp_path / "study.toml").write_text(VALID.replace(right, wrong))
    with pytest.raises(fairreg.InputError, match=rf"study.toml: .*\b{key}\b"):
        fairreg.run_config(tmp_path / "study.toml")


def run_on_a_table(folder, config, **options):
    X, y, S = table(200)
    X.assign(sex=S["attribute_0"], **{"2024": y}).to_csv(folder / "data.csv", index=False)
    (folder / "study.toml").write_text(config)
    study = fairreg.run_config(folder / "study.toml", n_jobs=1, test_size=0.25, **options)
    assert study.trials["error"].dropna().tolist() == []
    return study


def test_a_config_may_be_written_loosely(tmp_path):
    config = """
    title = 2024
    methods = ["fair-probe", { name = "erm", label = 1, params = { epochs = 1, lr = 1 } }]
    data = { path = "data.csv", target = 2024, sensitive = "sex", drop = "x0", where = [] }
    study = { seeds = [4.0], folds = false, metrics = "dpd", threshold = 1 }
    """
    trials = run_on_a_table(tmp_path, config).trials
    assert trials[["method", "seed"]].to_numpy().tolist() == [["fair-probe", 4], ["1", 4]]


def test_a_quoted_switch_is_refused(tmp_path):
    config = """
    methods = ["fair-probe"]
    data = { path = "data.csv", target = "2024", sensitive = "sex", check_images = "false" }
    """
    with pytest.raises(fairreg.InputError, match="check_images = 'false' is text"):
        run_on_a_table(tmp_path, config, seeds=range(1))


def test_smoke_shortens_wrapped_methods_and_leaves_those_without_epochs(tmp_path, monkeypatch):
    trained, train = [], fairreg.Debiaser.train

    def recording(self, model, trainer):
        trained.append(self.epochs)
        train(self, model, trainer)

    monkeypatch.setattr(fairreg.Debiaser, "train", recording)
    config = """
    data = { path = "data.csv", target = "2024", sensitive = "sex" }
    settings = { epochs = 7 }
    methods = [
        "fairlearn-threshold",
        { name = "aif360-reweighing", params = { estimator = "erm", folds = 2 } },
        {name = "aif360-reweighing", params = {estimator = "erm", estimator__epochs=9, folds = 2}},
    ]
    """
    assert len(run_on_a_table(tmp_path, config, smoke=True).trials) == 3
    assert trained == [1, 1]
