import functools
import multiprocessing
import os
import resource
import signal
import sqlite3
import tempfile
import warnings
from pathlib import Path

import pytest
import torch
from PIL import Image

from fairreg import ERMClassifier, FairregWarning, FCROClassifier
from samples import Counting, image_files, images

pytestmark = pytest.mark.usefixtures("empty_cache")

FORK = multiprocessing.get_context("fork")  # A new interpreter would take seconds to import torch.


def fitted(paths):
    clf = ERMClassifier(encoder=Counting(), epochs=1, device="cpu", random_state=0)
    return clf.fit(paths, [0, 1] * (len(paths) // 2))


def features(paths):
    return fitted(paths).predict_proba(paths)


def exit_codes(*jobs):
    """Run each job in a process of its own, all at once."""

    def run(job):
        torch.set_num_threads(1)  # The parent's threads do not survive the fork.
        job()

    processes = [FORK.Process(target=run, args=[job]) for job in jobs]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return [process.exitcode for process in processes]


def encoded_by(work):
    Counting.seen = 0
    work()
    return Counting.seen


def test_each_image_is_encoded_once_and_again_when_something_changes(tmp_path):
    paths, y, S = image_files(tmp_path)

    def fit(method=ERMClassifier, encoder=None, **params):
        clf = method(encoder=encoder or Counting(), epochs=2, **{"precision": "float32"} | params)
        return encoded_by(lambda: clf.fit(paths, y, sensitive_features=S).predict(paths))

    assert [fit(), fit(FCROClassifier), fit(views=3), fit(views=2)] == [40, 0, 80, 0]
    assert [
        fit(encoder=Counting(weights=1)),
        fit(encoder=Counting(size=4)),
        fit(precision="bfloat16"),
    ] == [40] * 3
    assert fit(views="fresh") >= 80
    times = paths[0].stat()
    Image.new("L", (16, 16), 7).save(paths[0])
    os.utime(paths[0], ns=(times.st_atime_ns, times.st_mtime_ns))
    paths[1] = paths[1].rename(tmp_path / "moved.png")
    assert fit() == 1


def test_augmented_views_differ_and_do_not_depend_on_their_company(tmp_path, monkeypatch):
    from fairreg.data.inputs import as_inputs
    from fairreg.nn.runtime import choose_runtime
    from fairreg.training.features import frozen_features

    paths, encoder = image_files(tmp_path, 10)[0], Counting()
    encoder.state, runtime = (
        encoder.prepare(paths),
        choose_runtime("cpu", "float32", images=True, verbose=False),
    )
    views = frozen_features(encoder, as_inputs(paths), 3, runtime)
    monkeypatch.setenv("FAIRREG_CACHE", str(tmp_path / "other"))
    assert torch.allclose(
        frozen_features(encoder, as_inputs(paths[7:]), 3, runtime), views[:, 7:], atol=1e-5
    )
    assert not torch.allclose(views[1], views[2], atol=1e-2)


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    """300 files, and the result that a fit with a sound cache gives."""
    paths = image_files(tmp_path_factory.mktemp("many"), 300)[0]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FAIRREG_CACHE", str(tmp_path_factory.mktemp("reference")))
        return paths, pytest.approx(features(paths), abs=1e-5)


def test_a_fit_killed_in_the_middle_of_a_write_loses_that_write_only(many):
    class Dying(sqlite3.Connection):
        writes = 0

        def executemany(self, *arguments):
            self.execute("PRAGMA cache_size = 1")  # So that the unfinished write reaches the disk.
            super().executemany(*arguments)
            Dying.writes += 1
            if Dying.writes == 2:
                signal.raise_signal(signal.SIGKILL)

    def fit():
        sqlite3.connect = functools.partial(sqlite3.connect, factory=Dying)
        fitted(many[0])

    assert exit_codes(fit) == [-signal.SIGKILL]
    assert encoded_by(lambda: features(many[0])) == 300 - 128
    assert features(many[0]) == many[1]


@pytest.mark.long
def test_two_processes_fill_one_cache(many, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("FAIRREG_CACHE", str(tmp_path / "other"))
        clf, both_ready = fitted(many[0][:4]), FORK.Barrier(2)

    def encode():
        warnings.simplefilter("error", UserWarning)
        both_ready.wait(60)
        clf.predict(many[0])

    assert exit_codes(encode, encode) == [0, 0]
    assert encoded_by(lambda: features(many[0])) == 0
    assert features(many[0]) == many[1]


def test_a_full_disk_warns_and_corrupts_nothing(many):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (45_000, limits[1]))
    try:
        with pytest.warns(FairregWarning, match="cannot be used"):
            assert features(many[0]) == many[1]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert features(many[0]) == many[1]


def test_only_its_owner_reads_the_cache_in_a_folder_that_all_can_read(empty_cache):
    empty_cache.mkdir(mode=0o755)
    mask = os.umask(0)
    try:
        features(images(4)[0])
    finally:
        os.umask(mask)
    assert [file.stat().st_mode & 0o777 for file in empty_cache.iterdir()] == [0o600]


def test_a_read_only_cache_is_still_read(monkeypatch):
    X, user = images(300)[0], os.geteuid()
    expected = pytest.approx(features(X), abs=1e-5)
    # Root ignores permissions, so it acts as another user, in a folder that anyone can reach.
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("FAIRREG_CACHE", folder)
        features(X[:100])
        for path in (*Path(folder).iterdir(), Path(folder)):
            path.chmod(0o555)
        os.seteuid(user or 65534)
        try:
            with pytest.warns(FairregWarning, match="cannot be used"):
                assert encoded_by(lambda: features(X[:100])) == 0
                assert features(X) == expected
        finally:
            os.seteuid(user)


def test_a_cache_that_takes_nothing_warns_and_keeps_features_nowhere_else(tmp_path, monkeypatch):
    X = images(40)[0]
    expected = pytest.approx(features(X), abs=1e-5)
    (tmp_path / "file").touch()
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("FAIRREG_CACHE", str(tmp_path / "file" / "cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    with pytest.warns(FairregWarning, match="cannot be used.*Set FAIRREG_CACHE") as caught:
        assert features(X) == expected
        assert encoded_by(lambda: features(X)) == 80  # Once to fit, and once to predict.
    assert len({str(w.message) for w in caught if "cache" in str(w.message)}) == 1
    assert not list((tmp_path / "temporary").iterdir())


def test_damage_inside_a_stored_feature_is_noticed(empty_cache, many):
    features(many[0])
    with sqlite3.connect(next(empty_cache.iterdir())) as database:
        database.execute("UPDATE features SET value = zeroblob(96) WHERE rowid <= 5")
    assert encoded_by(lambda: features(many[0])) == 5
    assert features(many[0]) == many[1]


def test_a_damaged_cache_heals_and_one_command_clears_it(empty_cache, many, cli):
    features(many[0])
    (file,) = empty_cache.iterdir()
    file.write_bytes(b"garbage" * 1000)
    with pytest.warns(FairregWarning, match="was damaged"):
        assert features(many[0]) == many[1]
    assert encoded_by(lambda: features(many[0])) == 0
    (empty_cache / "notes.txt").write_text("not ours")
    assert str(empty_cache) in cli("cache")[1]
    assert "Deleted 1 files" in cli("cache", "--clear")[1]
    assert [path.name for path in empty_cache.iterdir()] == ["notes.txt"]
