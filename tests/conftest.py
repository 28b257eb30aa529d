import gc
import os
from pathlib import Path

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Imports make a million objects that never die, so the garbage collector is spared them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


@pytest.fixture(scope="session")
def data_dir():
    folder = os.environ.get("FAIRREG_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set FAIRREG_DATA to the folder of real data sets")
    return Path(folder)


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Tests never write to the user's feature cache, unless FAIRREG_TEST_CACHE names one."""
    folder = os.environ.get("FAIRREG_TEST_CACHE") or tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FAIRREG_CACHE", str(folder))
        yield


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FAIRREG_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def on_cpu(monkeypatch):
    """For expected values that hold for the CPU's rounding, or its stream of random numbers."""
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)


@pytest.fixture(scope="session")
def clip_folder(tmp_path_factory):
    """A real open_clip model with untrained weights, saved as a local checkpoint."""
    from samples import save_clip

    return save_clip(tmp_path_factory.mktemp("clip"))


@pytest.fixture(scope="session")
def clip(clip_folder):
    import fairreg

    return fairreg.CLIPEncoder(str(clip_folder))


@pytest.fixture(scope="session")
def shallow_clip(tmp_path_factory):
    """Two layers in each tower, for the tests that fit every method."""
    import fairreg
    from samples import TINY_CLIP, save_clip

    towers = {name: TINY_CLIP[name] | {"layers": 2} for name in ("vision_cfg", "text_cfg")}
    return fairreg.CLIPEncoder(str(save_clip(tmp_path_factory.mktemp("clip"), TINY_CLIP | towers)))


@pytest.fixture
def short_recipes(monkeypatch):
    """Ten epochs by default, for the stages that ignore `epochs`, as two of FCRO's do."""
    monkeypatch.setattr("fairreg.training.recipe.epochs_for", lambda *_, **__: 10)


@pytest.fixture
def plugin():
    """Register entries for one test."""
    import fairreg

    added = []

    def offer(kind, *specs):
        holder = type("TestPlugin", (), {})()
        setattr(holder, f"fairreg_{kind}s", fairreg.hookimpl(lambda: specs))
        fairreg.register(holder)
        added.append(holder)

    yield offer
    for holder in added:
        fairreg.unregister(holder)


@pytest.fixture
def cli(capsys):
    """Run the command line in this process; return its exit status, output and errors."""
    from fairreg.cli import main

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return stop.value.code or 0, *capsys.readouterr()

    return run
