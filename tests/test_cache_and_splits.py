import errno
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import pytest

from spgnn_bench.config import resolve
from spgnn_bench.data import building, cache, media
from spgnn_bench.data.prepare import decode_data, plan_data
from spgnn_bench.data.readers import read_dataset
from spgnn_bench.errors import BenchError, InputError
from spgnn_bench.observer import Observer
from tests.conftest import cli, snapshot, succeed, tiny_flags
from tests.scenes import picture, poses, set_display_matrix, write_clip, write_folder, write_video


def planned(data, cache_dir, **changes):
    return plan_data(read_dataset(data), resolve("quick", changes).data, cache_dir)


def crops(data, cache_dir):
    prepared = decode_data(planned(data, cache_dir), Observer())
    return prepared.cache.take(prepared.index.slot_N)


@pytest.fixture
def decoded(monkeypatch):
    """Make shards of 15 crops, decode on one thread, and list the videos that are opened."""
    opened, read = [], media.Video.read
    monkeypatch.setattr(cache, "SHARD_BYTES", 15 * 96 * 96 * 3)
    monkeypatch.setattr(cache, "MAX_DECODERS", 1)
    monkeypatch.setattr(
        media.Video, "read", lambda v, *given: opened.append(v.name) or read(v, *given)
    )
    return opened


def test_a_full_disk_leaves_a_cache_that_is_finished_and_not_redone(
    dots, tmp_path, decoded, monkeypatch
):
    whole, cut_crop, made = crops(dots, tmp_path / "whole"), building.cut_crop, []

    def until_full(*arguments):
        made.append(1)
        if len(made) > 37:
            raise OSError(errno.ENOSPC, "No space left on device")
        return cut_crop(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(building, "cut_crop", until_full)
        with pytest.raises(BenchError, match=r"No space left.*--cache-dir"):
            crops(dots, tmp_path / "cut")
    decoded.clear()

    np.testing.assert_array_equal(crops(dots, tmp_path / "cut"), whole)
    # Two shards, with the first three videos of ten frames, were whole.
    assert len(decoded) == 4


def test_a_shard_that_was_cut_short_is_made_again(dots, tmp_path, decoded):
    whole = crops(dots, tmp_path)
    shard = next(tmp_path.glob("*/00001.crops"))
    shard.write_bytes(shard.read_bytes()[:1000])
    np.testing.assert_array_equal(crops(dots, tmp_path), whole)


def test_two_builders_decode_each_video_once_and_leave_the_data_alone(dots, tmp_path, decoded):
    before = snapshot(dots)
    with ThreadPoolExecutor(2) as pool:
        np.testing.assert_array_equal(*pool.map(crops, [dots] * 2, [tmp_path] * 2))
    assert len(decoded) == 7
    assert snapshot(dots) == before


def test_changed_labels_videos_splits_or_settings_make_a_new_cache(dots, tmp_path):
    data = shutil.copytree(dots, tmp_path / "data")
    folders = [planned(path, tmp_path).cache.folder for path in (dots, data)]
    assert folders.pop() == folders[0]

    folders.append(planned(data, tmp_path, stored_px=80).cache.folder)
    labels = data / "train/clip0.csv"
    labels.write_text(labels.read_text().replace(".5", ".25", 1))
    folders.append(planned(data, tmp_path).cache.folder)
    write_video(data / "train/clip0.mp4", [picture(pose) for pose in poses(10, 99)])
    folders.append(planned(data, tmp_path).cache.folder)
    for file in list(data.glob("train/clip1.*")):
        file.rename(data / "val" / file.name)
    folders.append(planned(data, tmp_path).cache.folder)
    assert len(set(folders)) == 5


def test_the_cache_command_clears_only_caches(dots, tmp_path):
    crops(dots, tmp_path)
    (tmp_path / "thesis").mkdir()
    assert "dots" in succeed("data", "cache", "--cache-dir", tmp_path).out
    succeed("data", "cache", "--cache-dir", tmp_path, "--clear")
    assert [path.name for path in tmp_path.iterdir() if path.is_dir()] == ["thesis"]


def test_a_video_with_fewer_frames_than_labels_is_left_out_whole(tmp_path):
    data = write_folder(tmp_path / "data", train=9)
    write_video(data / "train/clip2.mp4", [picture(pose) for pose in poses(9, 2)])
    prepared = decode_data(planned(data, tmp_path / "cache"), Observer())
    assert (prepared.lost_frames, len(prepared.index)) == (10, 110)
    assert "train/clip2.mp4 has more labels than frames" in prepared.dataset.notes[-1]

    (data / "train/clip3.mp4").write_bytes(b"")
    with pytest.raises(InputError, match="20 of its 120 labelled frames"):
        crops(data, tmp_path / "cache")


def split_of_each(data, tmp_path, key):
    found = {}
    for clip in planned(data, tmp_path).dataset.clips:
        found.setdefault(getattr(clip, key), set()).add(clip.split)
    return found


def test_unsplit_data_is_split_by_subject(tmp_path):
    for seed in range(12):
        write_clip(tmp_path / f"data/{seed}.mp4", 3, seed, subject=f"s{seed % 4}")
    splits = split_of_each(tmp_path / "data", tmp_path, "subject")
    assert sorted(map(sorted, splits.values())) == [["test"], ["train"], ["train"], ["val"]]
    assert (
        "test and val data was set aside by subject"
        in planned(tmp_path / "data", tmp_path).dataset.notes[0]
    )


def test_copies_of_a_video_stay_together_and_a_given_test_split_is_kept(tmp_path):
    write_clip(tmp_path / "data/test/given.mp4", 3, 99)
    for number in range(12):
        write_clip(tmp_path / f"data/train/{number}.mp4", 3, number % 3)
    splits = split_of_each(tmp_path / "data", tmp_path, "name")
    assert splits.pop("given") == {"test"}
    assert all(splits[str(number)] == splits[str(number % 3)] for number in range(12))
    assert set().union(*splits.values()) == {"train", "val"}


def test_too_few_videos_to_split_are_refused(tmp_path):
    write_clip(tmp_path / "data/only.mp4")
    cli("ablate", *tiny_flags(tmp_path / "data", tmp_path / "out")).refused(
        "too little data", "Add more"
    )


def test_a_large_split_is_sampled_in_stretches(tmp_path):
    data = write_folder(tmp_path / "data", train=3, frames=96)
    _, lengths = planned(data, tmp_path, max_frames=120).index.of("train").stretches
    assert lengths.sum() == 128
    assert all(length % 32 == 0 for length in lengths)


def rescale(file, factor):
    header, *rows = (line.split(",") for line in file.read_text().splitlines())
    rows = [[*row[:2], *(str(float(x) * factor) for x in row[2:])] for row in rows]
    file.write_text("".join(",".join(row) + "\n" for row in (header, *rows)))


def leak_subject(data):
    write_clip(data / "train/a.mp4", seed=50, subject="Ann")
    write_clip(data / "test/b.mp4", seed=51, subject="ANN")


@pytest.mark.parametrize(
    ("spoil", "phrase"),
    [
        (lambda d: shutil.copy(d / "train/clip0.mp4", d / "test/clip5.mp4"), "is the same as"),
        (leak_subject, "subject 'ANN' is in test and train"),
        (lambda d: rescale(d / "train/clip0.csv", 1 / 160), "look normalised"),
        (lambda d: rescale(d / "train/clip0.csv", 1.7), "outside"),
        (
            lambda d: write_video(d / "val/clip4.mp4", [picture(poses(1)[0])] * 4),
            "more labels than frames",
        ),
    ],
)
def test_faults_that_would_ruin_a_study_are_found_and_stop_it(dots, tmp_path, spoil, phrase):
    spoil(data := shutil.copytree(dots, tmp_path / "data"))
    checked = cli("data", "check", data)
    assert checked.status == 2
    assert phrase in " ".join(checked.out.partition("Fault:")[2].split())
    cli("ablate", *tiny_flags(data, tmp_path / "out")).refused(phrase)


def test_check_describes_sound_data(dots):
    lines = [line.split() for line in succeed("data", "check", dots).out.splitlines()]
    assert ["train", "4", "40", "40", "–"] in lines
    assert lines[-1] == ["No", "faults", "found."]


def test_the_preview_draws_the_right_side_orange_and_the_left_blue(dots, tmp_path):
    succeed("data", "preview", dots, "--save", tmp_path / "sheet.png")
    tile = cv2.imread(tmp_path / "sheet.png")[20:244, :224]
    right, left = (np.nonzero((tile == bgr).all(-1))[1] for bgr in ((20, 140, 255), (255, 170, 40)))
    assert right.mean() < 100 < 124 < left.mean()


def test_a_stray_clip_beside_the_splits_is_not_trained_on(dots, tmp_path):
    write_clip(shutil.copytree(dots, tmp_path / "data") / "backup/clip5.avi", seed=5)
    data = planned(tmp_path / "data", tmp_path)
    assert data.fingerprint == planned(dots, tmp_path).fingerprint
    assert data.dataset.notes == ["Left out, having no split: backup/clip5."]


def test_a_split_labelled_at_another_interval_is_pointed_out(dots, tmp_path):
    file = shutil.copytree(dots, tmp_path / "data") / "val/clip4.csv"
    file.write_text("\n".join(file.read_text().splitlines()[::2]) + "\n")
    assert (
        "100% of the val frames have no neighbour"
        in planned(tmp_path / "data", tmp_path).dataset.notes[0]
    )


@pytest.mark.parametrize(
    ("matrix", "corner"),
    [
        ((1, 0, 0, 1), (0, 0)), ((-1, 0, 0, 1), (0, 63)), ((1, 0, 0, -1), (31, 0)),
        ((-1, 0, 0, -1), (31, 63)), ((0, 1, 1, 0), (0, 0)), ((0, -1, -1, 0), (63, 31)),
        ((0, 1, -1, 0), (0, 31)),
    ],
)  # fmt: skip
def test_a_video_is_read_as_a_player_shows_it_and_its_flag_is_in_its_signature(
    tmp_path, matrix, corner
):
    image = np.zeros((32, 64, 3), np.uint8)
    image[:8, :8] = 255
    write_video(tmp_path / "a.mp4", [image] * 999)
    video = media.Video(tmp_path, "a.mp4")
    before = video.signature()
    set_display_matrix(tmp_path / "a.mp4", *matrix)

    shown = next(video.read([0]))
    assert shown.shape[:2] == ((32, 64) if matrix[0] else (64, 32))
    assert shown[corner].min() > 200
    assert (video.signature() == before) == (matrix == (1, 0, 0, 1))


def test_a_pictures_orientation_is_in_its_signature(tmp_path):
    noise = PIL.Image.fromarray(np.random.default_rng(0).integers(0, 255, (300, 300), np.uint8))
    files, signatures = {n: f"{n}.jpg" for n in range(5)}, set()
    for orientation in (1, 3):
        for number, name in files.items():
            (exif := PIL.Image.Exif())[0x112] = orientation if number == 1 else 1
            noise.save(tmp_path / name, exif=exif)
        signatures.add(media.Pictures(tmp_path, "", files).signature())
    assert len(signatures) == 2


@pytest.mark.parametrize("max_frames", [0, 32, 200])
def test_short_videos_are_found_whichever_frames_are_sampled(tmp_path, max_frames):
    data = write_folder(tmp_path / "data", train=5, frames=100)
    for seed in (0, 3):
        write_video(data / f"train/clip{seed}.mp4", [picture(pose) for pose in poses(99, seed)])
    with pytest.raises(InputError, match=r"200 of its 800 .*clip[03].*clip[03]"):
        decode_data(planned(data, tmp_path / "cache", max_frames=max_frames), Observer())


def zero_the_middle(path):
    size = path.stat().st_size
    path.write_bytes(path.read_bytes()[: size // 3].ljust(size, b"\0"))


@pytest.mark.parametrize("pattern", ["*.lost", "*.crops", "twins", "*.json"])
@pytest.mark.parametrize("spoil", [Path.unlink, lambda f: f.write_bytes(b""), zero_the_middle])
def test_a_damaged_cache_gives_the_same_frames_and_can_be_cleared(
    tmp_path, decoded, pattern, spoil
):
    data = write_folder(tmp_path / "data", train=9)
    write_video(data / "train/clip1.mp4", [picture(pose) for pose in poses(9, 1)])
    whole = crops(data, tmp_path / "cache")
    for file in list(tmp_path.glob(f"cache/*/{pattern}")):
        spoil(file)

    assert "MB" in succeed("data", "cache", "--cache-dir", tmp_path / "cache").out
    assert len(whole) == 110
    np.testing.assert_array_equal(crops(data, tmp_path / "cache"), whole)
    succeed("data", "cache", "--cache-dir", tmp_path / "cache", "--clear")
    assert not list(tmp_path.glob("cache/*/"))


@pytest.mark.parametrize(("check", "factor"), [("outside", 1.5), ("normalised", 1 / 160)])
def test_a_doubt_about_coordinates_can_be_overruled(dots, tmp_path, check, factor):
    rescale(shutil.copytree(dots, tmp_path / "data") / "train/clip0.csv", factor)
    with pytest.raises(InputError, match=f"--set overrule={check}"):
        crops(tmp_path / "data", tmp_path)
    data = decode_data(planned(tmp_path / "data", tmp_path, overrule=check), Observer())
    assert (data.summary().overruled, data.lost_frames) == ([check], 0)
    succeed("data", "check", tmp_path / "data", "--overrule", check)
