"""Windows refuses to rename over, or delete, a file that another process has open."""

from collections import Counter
from pathlib import Path

import pytest

from spgnn_bench import files
from tests.conftest import succeed, tiny_flags
from tests.test_survival import outcomes


def refuse_renames(monkeypatch, should_refuse):
    """`should_refuse` gets the target's name and the number of earlier tries with that source."""
    replace, attempt_counts = Path.replace, Counter()

    def replace_unless_refused(source, target):
        attempt_counts[source] += 1
        if should_refuse(target.name, attempt_counts[source] - 1):
            raise PermissionError(13, "Access is denied")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_unless_refused)
    monkeypatch.setattr(files, "RETRY_INTERVAL_S", 0.001)
    return attempt_counts


def test_refused_renames_change_no_result(dots, tmp_path, monkeypatch):
    def train(name):
        flags = tiny_flags(dots, tmp_path / name, checkpoint_every_s=0)
        succeed("ablate", "--variants", "tdc", "--cache-dir", tmp_path / f"{name}-cache", *flags)
        return outcomes(tmp_path / name)

    expected = train("undisturbed")
    monkeypatch.setattr("spgnn_bench.execution.runner.POST_EVERY_S", 0)
    counts = refuse_renames(monkeypatch, lambda name, tries: name == "standing.txt" or tries < 2)
    assert train("disturbed") == expected
    # standing.txt is tried once, and every other file until it succeeds.
    assert set(counts.values()) == {1, 3}
    assert not list(tmp_path.rglob(".partial-*"))


def test_rename_refused_past_the_timeout_keeps_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "record.json"
    path.write_bytes(b"old")
    refuse_renames(monkeypatch, lambda *_: True)
    with pytest.raises(PermissionError):
        files.write_atomically(path, b"new", timeout_s=0.01)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]
