import os
import shutil

import numpy as np
import pytest
import torch

import fairreg
from fairreg.testing import check_debiaser
from samples import CLIP_ONLY, METHODS, image_files, images, python, table

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize("name", METHODS)
def test_conformance(name, clip):
    method = fairreg.create(name, device="cuda", **({"encoder": clip} if name in CLIP_ONLY else {}))
    check_debiaser(method, skip=["sample_weights"] if name == "clip" else [])


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
@pytest.mark.parametrize("params", [{"views": 2}, {"views": "fresh"}, {"finetune": True}], ids=str)
def test_a_model_fitted_on_a_gpu_predicts_on_a_cpu(clip_folder, tmp_path, precision, params):
    paths, y, S = image_files(tmp_path, 600)
    clf = fairreg.FRPClassifier(
        encoder=f"clip:{clip_folder}", epochs=2, precision=precision, **params
    )
    clf.fit(paths, y, sensitive_features=S).set_params(precision="float32").save(tmp_path / "m")
    code = "import fairreg; print(fairreg.load(sys.argv[1]).predict_proba([sys.argv[2]])[0, 1])"
    on_cpu = python(code, tmp_path / "m", paths[0], env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert float(on_cpu) == pytest.approx(clf.predict_proba(paths[:1])[0, 1], abs=1e-2)


@pytest.mark.parametrize("name", METHODS)
def test_a_seed_fixes_the_result(name, clip):
    options = {"encoder": clip if name in CLIP_ONLY else "cnn", "epochs": 2, "random_state": 0}
    X, y, S = images(200)
    first, second = (
        fairreg.create(name, **options).fit(X, y, sensitive_features=S).predict_proba(X)
        for _ in range(2)
    )
    np.testing.assert_array_equal(first, second)


def test_float32_convolutions_are_not_rounded_to_tensorfloat(empty_cache):
    X, y, _ = images(40)
    encoder = fairreg.ModuleEncoder(
        torch.nn.Sequential(torch.nn.Conv2d(1, 64, 3), torch.nn.Conv2d(64, 64, 3, 4))
    )
    model = fairreg.ERMClassifier(encoder=encoder, precision="float32", epochs=1).fit(X, y)
    on_gpu = model.input_features(X, projected=False)
    shutil.rmtree(empty_cache)
    on_cpu = model.set_params(device="cpu").input_features(X, projected=False)
    assert np.linalg.norm(on_gpu - on_cpu) < 1e-5 * np.linalg.norm(on_cpu)


def test_running_out_of_memory_names_the_setting():
    class Greedy(torch.nn.Linear):
        def forward(self, x):
            x.new_empty(2**40 if x.is_cuda else 1)
            return super().forward(x.flatten(1)[:, :4])

    encoder = fairreg.ModuleEncoder(Greedy(4, 4))
    with pytest.raises(fairreg.TrainingError, match="Lower batch_size"):
        fairreg.ERMClassifier(encoder=encoder, finetune=True).fit(*images(40)[:2])


def test_the_gpus_generator_is_left_alone():
    X, y, S = table()
    before = torch.cuda.get_rng_state()
    fairreg.FRPClassifier(epochs=1).fit(X, y, sensitive_features=S)
    assert torch.equal(torch.cuda.get_rng_state(), before)


def test_from_module_leaves_a_network_on_its_device():
    network = torch.nn.Linear(32, 2).cuda().half()
    assert np.isfinite(fairreg.from_module(network).predict_proba(table()[0])).all()
    assert network.weight.is_cuda
