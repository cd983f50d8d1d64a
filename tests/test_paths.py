"""An unreadable path is reported as unreadable, and never treated as missing."""

import ctypes
import os
import shutil
import sys
from contextlib import contextmanager

import pytest

from spgnn_bench import paths
from spgnn_bench.errors import UnreadablePathError
from spgnn_bench.skeleton import INDEX
from tests.conftest import cli, snapshot, succeed, tiny_flags
from tests.scenes import picture, poses, write_picture
from tests.test_other_readers import write_stills

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it uses Linux capabilities")

CAPABILITY_VERSION_3 = 0x20080522
# CAP_DAC_OVERRIDE and CAP_DAC_READ_SEARCH, with which root ignores file modes.
DAC_CAPABILITIES = 0b110
DENIED = "Permission denied"


@contextmanager
def deny_access(path, mode=0):
    """Set the mode of `path`, and make this thread and its new threads obey it, even as root."""
    libc = ctypes.CDLL(None)
    header = (ctypes.c_uint32 * 2)(CAPABILITY_VERSION_3, 0)
    capabilities = (ctypes.c_uint32 * 6)()
    assert libc.capget(header, capabilities) == 0
    original_effective, original_mode = capabilities[0], path.stat().st_mode
    path.chmod(mode)
    capabilities[0] &= ~DAC_CAPABILITIES
    assert libc.capset(header, capabilities) == 0
    try:
        yield
    finally:
        capabilities[0] = original_effective
        libc.capset(header, capabilities)
        path.chmod(original_mode)


def write_yolo(root):
    for index, part in enumerate(["train/a", "train/b", "val", "test"] * 2):
        (pose,) = poses(1, index)
        write_picture(root / f"images/{part}/image{index}x.png", picture(pose))
        x, y = pose[INDEX["left_wrist"]] / (160, 120)
        label_file = root / f"labels/{part}/image{index}x.txt"
        label_file.parent.mkdir(parents=True, exist_ok=True)
        label_file.write_text(f"0 0.5 0.5 0.4 0.7 {x} {y} 0.5 0.5\n")
    (root / "data.yaml").write_text(
        "train: images/train\nval: images/val\ntest: images/test\nkpt_shape: [2, 2]\n"
        "kpt_names: [left_wrist, nose]\n"
    )
    return root / "data.yaml"


@pytest.mark.parametrize("query", [paths.is_file, paths.is_directory, paths.is_present])
def test_query_is_false_for_missing_path_and_raises_for_unreadable_path(tmp_path, query):
    (tmp_path / "file").touch()
    os.symlink("loop", tmp_path / "loop")
    for name in ("absent", "file/child", "loop", "x" * 300, "nul\0"):
        assert not query(tmp_path / name)
    with deny_access(tmp_path), pytest.raises(UnreadablePathError, match=DENIED):
        query(tmp_path / "file")


@pytest.mark.parametrize("name", ["labels/train/b", "labels", "images/train/b", "images"])
def test_unreadable_yolo_directory_is_refused(tmp_path, name):
    description = write_yolo(tmp_path)
    assert succeed("data", "labels", description).out.count("x.png") == 8
    with deny_access(tmp_path / name):
        cli("data", "labels", description).refused(name, DENIED)


def test_unreadable_hidden_directory_is_ignored(tmp_path):
    description = write_yolo(tmp_path)
    (tmp_path / "images/train/.Trash-1000").mkdir()
    with deny_access(tmp_path / "images/train/.Trash-1000"):
        assert succeed("data", "labels", description).out.count("x.png") == 8


@pytest.mark.parametrize("name", ["images", "images/default", "images/default/3.jpg"])
def test_unreadable_coco_images_are_reported_with_their_cause(tmp_path, name):
    write_stills(tmp_path)
    with deny_access(tmp_path / name):
        result = cli("data", "check", tmp_path / "annotations/person_keypoints_default.json")
    output = " ".join((result.out + result.err).split())
    assert DENIED in output
    assert "is missing" not in output


def test_split_list_in_unsearchable_directory_is_refused(dots, tmp_path):
    data = tmp_path / "data"
    (data / "splits").mkdir(parents=True)
    for file in dots.glob("*/clip*"):
        shutil.copy(file, data)
    (data / "splits/test.txt").write_text("clip5\n")
    with deny_access(data / "splits", mode=0o444):
        cli("data", "labels", data).refused("test.txt", DENIED)


@pytest.mark.parametrize("name", ["experiments", "runs"])
def test_remove_refuses_unreadable_results_and_deletes_nothing(ablated, name):
    expected = snapshot(ablated)
    run_id = next((ablated / "runs").iterdir()).name
    with deny_access(ablated / name):
        cli("remove", run_id, "--yes", "--out", ablated).refused(DENIED)
    assert snapshot(ablated) == expected


@pytest.mark.parametrize("name", ["record.json", "weights.safetensors"])
def test_unreadable_run_is_not_trained_again(dots, ablated, name):
    expected = snapshot(ablated)
    with deny_access(next(ablated.glob(f"runs/*/{name}"))):
        cli("ablate", "--seeds", 2, *tiny_flags(dots, ablated)).refused(name, DENIED)
    assert snapshot(ablated) == expected


def test_unreadable_checkpoint_is_not_overwritten(dots, ablated):
    shutil.rmtree(ablated / "runs")
    for record_file in ablated.glob("stages/*/record.json"):
        record_file.rename(record_file.with_name("checkpoint.safetensors"))
    checkpoint = next(ablated.glob("stages/*/checkpoint.safetensors"))
    with deny_access(checkpoint):
        cli("ablate", "--seeds", 2, *tiny_flags(dots, ablated)).refused(DENIED)
    assert checkpoint.exists()


def test_predict_names_unreadable_input(trained, dots, tmp_path):
    video = shutil.copy(dots / "test/clip5.mp4", tmp_path / "video.mp4")
    with deny_access(video):
        cli("predict", video, "--out", trained, "--save", tmp_path).refused("video.mp4", DENIED)


def test_unreadable_experiment_is_not_overwritten(dots, ablated):
    expected = snapshot(ablated)
    with deny_access(next(ablated.glob("experiments/*.json"))):
        cli("ablate", "--seeds", 2, *tiny_flags(dots, ablated)).refused("experiments", DENIED)
    assert snapshot(ablated) == expected


def test_status_says_that_it_cannot_test_another_users_lock(ablated, monkeypatch):
    record_file = next(ablated.glob("runs/*/record.json"))
    record_file.unlink()
    record_file.with_name(".lock").touch()
    monkeypatch.setattr(os, "access", lambda _, mode: mode != os.W_OK)
    assert "it may be running" in " ".join(succeed("status", "--out", ablated).out.split())
