import gc
import os
import weakref

from spgnn_bench.execution import runner
from spgnn_bench.runtime import sightings
from spgnn_bench.runtime.descriptor_quota import DescriptorQuota, protect_descriptors
from tests.conftest import succeed, tiny_flags
from tests.test_survival import outcomes


def write_descriptors(root):
    """Write files of 100 bytes for the trunks a, b and c, of which a is the oldest."""
    directory = root / ("0" * 16)
    directory.mkdir()
    for age, trunk in enumerate("cba"):
        path = directory / f"{trunk * 16}-{'1' * 16}.sightings"
        path.write_bytes(bytes(100))
        path.with_suffix(".json").touch()
        os.utime(path, (1000 - age, 1000 - age))
    return directory


def list_trunks(directory):
    return "".join(sorted(path.name[0] for path in directory.glob("*.sightings")))


def test_reserve_bytes_evicts_the_least_recently_used(tmp_path):
    directory = write_descriptors(tmp_path)
    quota = DescriptorQuota(tmp_path, limit_bytes=350)
    quota.reserve_bytes(50)
    assert list_trunks(directory) == "abc"
    quota.reserve_bytes(1)
    assert list_trunks(directory) == "bc"
    assert len(list(directory.glob("*.json"))) == 2


def test_reserve_bytes_spares_trunks_in_use_and_other_files(tmp_path):
    directory = write_descriptors(tmp_path)
    (directory / "notes.sightings").write_text("a user's file")
    (directory / f"{'b' * 16}-killed.reader").touch()
    with protect_descriptors(directory, "a" * 16):
        DescriptorQuota(tmp_path, limit_bytes=0).reserve_bytes(1)
    assert list_trunks(directory) == "an"
    assert not list(directory.glob("*.reader"))


def test_smallest_limit_changes_no_result_and_describes_nothing_twice(dots, tmp_path, monkeypatch):
    def train(name, limit_gb):
        flags = tiny_flags(dots, tmp_path / name, descriptor_cache_gb=limit_gb, width=None)
        succeed("sweep", "tau_m=2,3", "width=8,10", "--cache-dir", tmp_path / name / "c", *flags)
        trunk_ids = {path.name[:16] for path in tmp_path.glob(f"{name}/c/*/*.sightings")}
        return outcomes(tmp_path / name), len(trunk_ids)

    expected, trunk_count = train("roomy", 1)
    assert trunk_count == 2
    write, written_paths = sightings._write, []
    monkeypatch.setattr(sightings, "_write", lambda *x: written_paths.append(x[0]) or write(*x))
    assert train("tight", 0) == (expected, 1)
    # For each trunk: training, validation, test and two occluded views of the test split.
    assert len(written_paths) == len(set(written_paths)) == 10


def test_finished_stage_is_freed_without_the_garbage_collector(dots, tmp_path, monkeypatch):
    """A stage that stays in memory keeps its descriptors mapped, and so on the disk."""
    references, make_trainer = [], runner.make_trainer

    def track_trainer(*arguments):
        trainer = make_trainer(*arguments)
        references.append(weakref.ref(trainer.lessons))
        return trainer

    monkeypatch.setattr(runner, "make_trainer", track_trainer)
    gc.disable()
    try:
        succeed("ablate", "--variants", "full", *tiny_flags(dots, tmp_path))
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()
