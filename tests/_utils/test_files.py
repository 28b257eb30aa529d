"""A file is written whole or not at all, and a failure names it."""

import errno
import os
import pickle
import stat

import pandas as pd
import pytest

from fairreg import FairregError
from fairreg._utils.files import atomic_path, check_writable
from fairreg.datasets import read_table
from fairreg.report.tables import save, to_csv

resource = pytest.importorskip("resource", reason="needs POSIX limits, links and pipes")


def under_size_limit(limit, action):
    """Run `action` as on a disk with room for files of `limit` bytes, and return its error."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, before[1]))
    try:
        with pytest.raises(OSError) as caught:
            action()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    return caught.value


def test_a_full_disk_keeps_the_earlier_report_and_names_it(tmp_path):
    report = tmp_path / "report.html"
    save("good", report)
    error = under_size_limit(100, lambda: save("x" * 10_000, report))
    assert isinstance(error, FairregError)
    assert (error.errno, error.filename) == (errno.EFBIG, str(report))
    assert str(error).startswith(f"Cannot write {report}: ")
    assert str(pickle.loads(pickle.dumps(error))) == str(error)
    assert report.read_text() == "good"
    assert list(tmp_path.iterdir()) == [report]


def test_another_error_passes_through_and_leaves_nothing(tmp_path):
    with pytest.raises(KeyError), atomic_path(tmp_path / "model") as temporary:
        temporary.write_text("half")
        raise KeyError
    assert list(tmp_path.iterdir()) == []


def test_links_and_permissions_survive(tmp_path):
    real, link, new = tmp_path / "real.csv", tmp_path / "link.csv", tmp_path / "new.csv"
    real.write_text("old")
    usual = real.stat().st_mode
    real.chmod(0o640)
    link.symlink_to(real.name)
    save("new", link)
    save("new", new)
    assert link.is_symlink()
    assert (real.read_text(), stat.S_IMODE(real.stat().st_mode)) == ("new", 0o640)
    assert new.stat().st_mode == usual


@pytest.mark.parametrize("write", [check_writable, lambda path: save("a,b", path)])
def test_a_pipe_and_a_redirected_descriptor_are_refused_and_not_replaced(tmp_path, write):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "log").write_text("start")
    with (tmp_path / "log").open("a") as log:
        for path in (tmp_path / "pipe", f"/dev/fd/{log.fileno()}"):
            with pytest.raises(FairregError, match="not a regular file"):
                write(path)
    assert (tmp_path / "pipe").is_fifo()
    assert (tmp_path / "log").read_text() == "start"


@pytest.mark.parametrize("suffix", [".gz", ".zip"])
def test_a_compressed_name_gets_compressed_content(tmp_path, suffix):
    table, path = pd.DataFrame({"a": [1, 2], "b": ["x", "y"]}), tmp_path / f"t.csv{suffix}"
    to_csv(table, path)
    assert pd.read_csv(path).equals(table)
    assert read_table(path).equals(table)


def test_checking_a_destination_changes_nothing(tmp_path):
    kept = tmp_path / "kept.csv"
    kept.write_text("kept")
    check_writable(kept)
    check_writable(tmp_path / "new" / "deep" / "model.fairreg")
    check_writable(tmp_path / "new", folder=True)
    assert (list(tmp_path.iterdir()), kept.read_text()) == ([kept], "kept")


@pytest.mark.parametrize(
    ("name", "folder"), [("file", True), ("file/inner", False), (".", False), ("n" * 300, True)]
)
def test_an_unwritable_destination_is_named(tmp_path, name, folder):
    (tmp_path / "file").touch()
    with pytest.raises(FairregError, match="Cannot write") as caught:
        check_writable(tmp_path / name, folder=folder)
    assert caught.value.filename == str(tmp_path / name)


def test_the_check_really_writes(tmp_path):
    error = under_size_limit(0, lambda: check_writable(tmp_path / "out", folder=True))
    assert (error.errno, error.filename) == (errno.EFBIG, str(tmp_path / "out"))
