"""A folder holds one run's files, which are as private as their source."""

import os
import stat
import subprocess
import sys

import pytest

from fairreg import InputError
from fairreg._utils import outputs
from fairreg._utils.files import atomic_path, staging_folder
from fairreg._utils.outputs import publishing
from fairreg._utils.permissions import as_private_as
from fairreg.report.tables import save

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")


def publish(folder, command, content, *names):
    with publishing(folder, command) as staging:
        for name in ("report.html", *names):
            (staging / name).write_text(content)


def contents(folder):
    return {path.name: path.read_text().splitlines()[0] for path in folder.iterdir()}


def test_a_run_replaces_all_of_the_earlier_one_and_none_of_the_users_files(tmp_path):
    publish(tmp_path, "audit", "old", "results.csv", "subgroups.csv", "edited.csv")
    (tmp_path / "edited.csv").write_text("mine")
    publish(tmp_path, "audit", "new", "results.csv")
    assert contents(tmp_path) == {"report.html": "new", "results.csv": "new", "edited.csv": "mine"}


def test_files_that_are_replaced_anyway_are_not_read(tmp_path, monkeypatch):
    publish(tmp_path, "audit", "old", "results.csv", "subgroups.csv")
    read = []
    monkeypatch.setattr(outputs, "file_digest", lambda path: read.append(path) or "0" * 64)
    publish(tmp_path, "audit", "new", "results.csv")
    assert [path.name for path in read if path.parent == tmp_path] == ["subgroups.csv"]


def test_an_interrupted_run_leaves_the_earlier_one_whole(tmp_path):
    publish(tmp_path, "repair", "old", "repair.fairreg")
    with pytest.raises(KeyboardInterrupt), publishing(tmp_path, "repair") as staging:
        (staging / "repair.fairreg").write_text("new")
        raise KeyboardInterrupt
    assert contents(tmp_path) == {"report.html": "old", "repair.fairreg": "old"}


def test_a_moved_folder_still_knows_its_command(tmp_path):
    publish(tmp_path / "a", "repair", "old", "repair.fairreg")
    moved = (tmp_path / "a").rename(tmp_path / "b")
    with pytest.raises(InputError, match=r"of `fairreg repair` \(report.html, repair.fairreg\)"):
        publish(moved, "audit", "new")


def test_the_next_write_clears_what_a_killed_one_left_and_spares_a_running_one(tmp_path):
    program = (
        "import os, sys; from fairreg._utils.files import atomic_path\n"
        "with atomic_path(sys.argv[1]) as file: file.write_text('half'); os._exit(9)"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path / "model"], check=False)
    (left,) = tmp_path.iterdir()
    with staging_folder(tmp_path) as running:
        save("whole", tmp_path / "model")
        assert (left.exists(), running.exists()) == (False, True)
    assert contents(tmp_path) == {"model": "whole"}


@posix
@pytest.mark.parametrize(
    ("file", "folder", "expected"),
    [(0o644, 0o755, 0o644), (0o640, 0o755, 0o640), (0o600, 0o755, 0o600), (0o644, 0o700, 0o600)],
)
def test_new_and_replaced_outputs_are_as_private_as_their_source(tmp_path, file, folder, expected):
    source, new, old = tmp_path / "in" / "table.csv", tmp_path / "new.csv", tmp_path / "old.csv"
    usual = os.umask(0o022)
    try:
        for path in (source, old):
            save("rows", path)
        source.chmod(file)
        source.parent.chmod(folder)
        with as_private_as([source], new):
            for path in (new, old):
                save("copy", path)
    finally:
        restored = os.umask(usual)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (new, old)] == [expected] * 2
    assert restored == 0o022


@posix
def test_a_report_that_was_made_private_stays_so(tmp_path):
    publish(tmp_path, "audit", "old")
    (tmp_path / "report.html").chmod(0o600)
    publish(tmp_path, "audit", "new")
    assert stat.S_IMODE((tmp_path / "report.html").stat().st_mode) == 0o600


@posix
def test_a_private_file_is_for_its_owner_alone(tmp_path):
    with atomic_path(tmp_path / "trial", private=True) as temporary:
        temporary.write_text("scores")
    assert stat.S_IMODE((tmp_path / "trial").stat().st_mode) == 0o600
