"""Files that earlier versions stored, with what they predicted. Never write them again.

Format 1 was written by the commits 0392342 (also the files named format-1) and d421ab6, and by
version 0.3.0.
"""

import copy
import json
from pathlib import Path

import numpy as np
import open_clip
import pandas as pd
import pytest
import safetensors.torch
import torch
from PIL import Image

import fairreg
from fairreg.benchmark.store import read_outcome
from fairreg.io import model_file
from fairreg.io.upgrades import upgrade

FIXTURES = Path(__file__).parents[1] / "fixtures"
ROWS = FIXTURES / "d421ab6" / "rows.csv"
EXPECTED = {
    f"{age}/{name}": expected
    for age in ("0392342", "d421ab6", "0.3.0")
    for name, expected in json.loads((FIXTURES / age / "expected.json").read_text()).items()
}
FROM_COMMANDS = [name for name in EXPECTED if "command" in name]
CLIP = {
    "embed_dim": 8,
    "vision_cfg": {"image_size": 16, "layers": 1, "width": 8, "head_width": 8, "patch_size": 4},
    "text_cfg": {"context_length": 77, "vocab_size": 49408, "width": 8, "heads": 1, "layers": 1},
}


@pytest.fixture(scope="module")
def fixed_clip(tmp_path_factory):
    """A tiny CLIP, whose weights no release of torch or NumPy changes."""
    folder = tmp_path_factory.mktemp("clip")
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": CLIP}))
    layout = open_clip.create_model(f"local-dir:{folder}").state_dict()
    rng = np.random.RandomState(0)
    weights = {
        name: torch.tensor(rng.normal(0, 0.5, layout[name].shape), dtype=torch.float32)
        for name in sorted(layout)
    }
    safetensors.torch.save_file(weights, folder / "open_clip_model.safetensors")
    return f"clip:{folder}"


def deep_files(folder):
    """Files of 10, 12 and 14 bits."""
    ramp = np.linspace(0, 1, 64).reshape(8, 8)
    for number, white in enumerate([900, 4000, 4200, 16000]):
        Image.fromarray((ramp * white).astype(np.uint16)).save(folder / f"{number}.png")
    return [folder / f"{number}.png" for number in range(4)]


def arguments(name):
    """The rows that the model of this name was asked about."""
    if name.startswith(("timm", "cnn", "hf", "clip", "own", "volume")):
        with np.load(FIXTURES / "d421ab6" / "pixels.npz") as arrays:
            pixels = arrays["volumes" if name.startswith("volume") else "images"]
        return pixels * 4.0 - 300 if name == "cnn-floats" else pixels, {}
    rows = pd.read_csv(ROWS)
    score, features = rows["score"], rows.filter(regex=r"^x\d")
    attributes = {"sensitive_features": rows.filter(like="attribute")}
    return {
        "score-repair": (score, attributes),
        "score-repair-features": (score, {"features": features}),
        "score-repair-findings": (pd.DataFrame({"a": score, "b": score**2}), attributes),
    }.get(name, (features, {}))


def stored(name, **options):
    return fairreg.load(FIXTURES / f"{name}.fairreg", **options)


def record_of(path):
    metadata = model_file.read_metadata(path)[0]
    return metadata["format"], json.loads(metadata["fairreg"])


@pytest.mark.parametrize("name", [name for name in EXPECTED if name not in FROM_COMMANDS])
def test_a_stored_model_predicts_as_it_did_and_again_once_saved_anew(name, tmp_path, fixed_clip):
    kind = Path(name).name
    X, others = arguments(kind)
    encoder = {"clip": fixed_clip, "own": fairreg.ModuleEncoder(torch.nn.AvgPool2d(8))}.get(kind)
    model = stored(name, encoder=encoder)
    embeds = kind.startswith(("timm", "hf", "volume"))
    model.save(tmp_path / "again", **({"embed_backbone": True} if embeds else {}))
    assert record_of(tmp_path / "again")[0] == "2"
    for each in (model, fairreg.load(tmp_path / "again", encoder=encoder)):
        probabilities = each.predict_proba(X, **others)
        np.testing.assert_allclose(probabilities, EXPECTED[name]["probabilities"], atol=2e-5)
        assert each.predict(X, **others).tolist() == EXPECTED[name]["decisions"]


def test_a_backbone_whose_layers_its_library_has_renamed_is_refused_with_the_cause(monkeypatch):
    assemble = fairreg.HuggingFaceEncoder.assemble
    monkeypatch.setattr(
        fairreg.HuggingFaceEncoder, "assemble", lambda self: torch.nn.Sequential(assemble(self))
    )
    with pytest.raises(fairreg.errors.ModelFileError, match="may rename a network's layers"):
        stored("0.3.0/hf")


@pytest.mark.parametrize("name", FROM_COMMANDS)
def test_what_a_command_stored_reads_its_table_as_it_did(name, cli, tmp_path):
    path = FIXTURES / f"{name}.fairreg"
    assert cli("predict", path, ROWS, "--out", tmp_path / "out.csv")[0] == 0
    written, expected = pd.read_csv(tmp_path / "out.csv"), EXPECTED[name]
    scores = np.array(expected["probabilities"])[:, 1]
    np.testing.assert_allclose(written["new_score"], scores, atol=2e-5)
    assert written["prediction"].tolist() == expected["decisions"]
    assert model_file.read_table_options(path).command == name.split("-")[1]


@pytest.mark.parametrize("name", ["erm", "frp", "fcro", "search"])
@pytest.mark.usefixtures("on_cpu")
def test_the_first_versions_models_of_tables_predict_as_they_did(name, tmp_path):
    expected = pd.read_csv(FIXTURES / "format-1.csv")
    first = stored(f"format-1-{name}")
    first.save(tmp_path / "again")
    for model in (first, fairreg.load(tmp_path / "again")):
        assert model.predict_proba(expected)[:, 0] == pytest.approx(expected[name], abs=1e-5)
        assert model.predict(expected).tolist() == expected[f"{name}_prediction"].tolist()


def test_the_first_versions_model_scales_each_deep_file_by_itself(tmp_path):
    first = stored("format-1-deep")
    first.save(tmp_path / "again")
    for model in (first, fairreg.load(tmp_path / "again")):
        assert model.predict_proba(deep_files(tmp_path))[:, 1] == pytest.approx(
            [0.503179, 0.611177, 0.274573, 0.611071], abs=1e-5
        )
        with pytest.warns(fairreg.FairregWarning, match="training took 0 for black and 1 for"):
            model.predict(np.full((2, 8, 8), 900.0))


def test_a_model_without_a_probe_takes_its_network_with_a_warning(tmp_path):
    with pytest.warns(fairreg.FairregWarning, match="cannot show whether"):
        model = stored("format-1-own", encoder=fairreg.ModuleEncoder(torch.nn.AvgPool2d(4)))
    assert model.predict_proba(deep_files(tmp_path))[:, 1] == pytest.approx(
        [0.544879, 0.588715, 0.277645, 0.588761], abs=1e-5
    )


def test_a_stored_model_gets_its_defaults_as_settings():
    plain, ruled = stored("d421ab6/erm"), stored("d421ab6/sensitivity")
    assert (plain.threshold, plain.threshold_) == (None, None)
    assert "most probable" in plain.threshold_origin_
    assert "sensitivity:0.9" in ruled.threshold_origin_
    assert stored("d421ab6/timm-centre").encoder.stretch is False
    assert [stored(f"{age}/reweight").prior_correction for age in ("d421ab6", "0.3.0")] == [0, 1]
    assert stored("format-1-erm").task_.group_counts == [196, 204]
    search = stored("format-1-search")
    assert (search.dropped_.empty, search.threshold_origin_) == (True, "set on the held-out folds")
    assert (search.level_up, search.promise_) == (False, None)


def test_an_upgraded_record_has_the_fields_of_a_new_one_and_the_old_is_left_alone(tmp_path):
    old = record_of(FIXTURES / "format-1-deep.fairreg")[1]
    untouched = copy.deepcopy(old)
    X = arguments("cnn")[0]
    fairreg.ERMClassifier(encoder="cnn", epochs=1).fit(X, [0, 1] * 3).save(tmp_path / "new")
    upgraded, new = upgrade(old), record_of(tmp_path / "new")[1]
    assert old == untouched
    assert upgraded.keys() == new.keys()
    for field in ("encoder", "task", "recipe", "table"):
        assert upgraded[field].keys() == new[field].keys()
    assert upgraded["encoder"]["state"].keys() == new["encoder"]["state"].keys()


@pytest.mark.parametrize(
    ("name", "threshold", "first_score", "flagged", "rows"),
    [
        ("format-1-trial", 0.2740968, 0.9170374, 11, 20),
        ("d421ab6/trial", 0.4263831, 0.5097187, 30, 75),
        ("0.3.0/trial", 0.5239189, 0.5446937, 19, 50),
    ],
)
def test_a_stored_trial_opens(name, threshold, first_score, flagged, rows):
    outcome = read_outcome(FIXTURES / f"{name}.npz")
    scores, decisions = outcome.test.scores[:, 1], outcome.test.decisions
    assert (outcome.threshold, scores[0]) == pytest.approx((threshold, first_score), abs=1e-6)
    assert (decisions.sum(), len(decisions)) == (flagged, rows)
    assert (decisions == (scores >= outcome.threshold)).all()
