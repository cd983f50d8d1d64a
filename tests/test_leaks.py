import json
import shutil
from collections import defaultdict
from uuid import NAMESPACE_DNS, uuid5

import cv2
import numpy as np
import pytest

from spgnn_bench.config import resolve
from spgnn_bench.data.overlap import require_no_overlap, require_no_shared_media
from spgnn_bench.data.prepare import decode_data, load_dataset, plan_data
from spgnn_bench.errors import InputError
from spgnn_bench.observer import Observer
from spgnn_bench.skeleton import MIRROR
from tests import human36m_trees as trees
from tests.conftest import SHARED, cli, needs_real_data, succeed, tiny_flags
from tests.scenes import picture, poses, take, write_clip, write_coco, write_folder


@pytest.fixture
def plan(tmp_path):
    def planned(path, **changes):
        config = resolve("quick", changes).data
        return plan_data(load_dataset(path, config), config, tmp_path / "cache")

    return planned


@pytest.fixture
def prepare(plan):
    return lambda path, **changes: decode_data(plan(path, **changes), Observer())


def scrambled(*facts):
    return f"{uuid5(NAMESPACE_DNS, str(facts)).hex}.jpg"


def splits_by(data, key):
    found = defaultdict(set)
    for number, split in zip(data.index.clip_N, data.index.split_N.tolist(), strict=True):
        found[key(data.dataset.clips[number].name)].add(split)
    return sorted(map(sorted, found.values()))


def augmented(shot, kind):
    image, pose = shot
    if kind == "mirrored":
        return image[:, ::-1], (pose * (-1, 1) + (255, 0))[MIRROR]
    if kind == "brighter":
        return cv2.convertScaleAbs(image, alpha=1.2), pose
    if kind == "labelled again":
        return cv2.GaussianBlur(image, (3, 3), 0.5), pose + np.random.default_rng(0).normal(
            0, 1.5, pose.shape
        )
    warp = cv2.getRotationMatrix2D((128, 128), 20, 0.8) * [[1.2], [1]]
    return cv2.warpAffine(image, warp, (300, 256)), pose @ warp[:, :2].T + warp[:, 2]


KINDS = ("mirrored", "brighter", "labelled again", "warped")


@pytest.mark.parametrize(
    "pattern", ["take{}_frame_{:06d}.jpg", "{}/{:04d}.png", "a{}_mp4-{}_jpg.rf.0f3c.jpg"]
)
def test_numbered_frames_become_clips_and_stay_together(prepare, tmp_path, pattern):
    shots = {pattern.format(v, n): shot for v in range(7) for n, shot in enumerate(take(v, 6))}
    data = prepare(write_coco(tmp_path / "data/all.json", shots))
    assert data.index.stretches[1].tolist() == [6] * 7
    assert data.summary().frames == {"train": 30, "val": 6, "test": 6}


def test_videos_numbered_straight_through_are_cut_apart(prepare, tmp_path):
    shots = [shot for video in range(7) for shot in take(video, 6)]
    data = prepare(
        write_coco(tmp_path / "data/all.json", {f"{n}.jpg": s for n, s in enumerate(shots)})
    )
    assert data.index.stretches[1].tolist() == [6] * 7


def test_numbered_photographs_stay_stills(prepare, tmp_path):
    shots = {f"im{n:04d}.jpg": take(n)[0] for n in range(20)}
    data = prepare(write_coco(tmp_path / "data/all.json", shots))
    assert (data.stills, data.summary().frames) == (True, {"train": 14, "val": 3, "test": 3})


def test_two_people_without_tracks_are_each_followed(tmp_path):
    shots = {f"frame_{n}.jpg": (picture(pose), pose) for n, pose in enumerate(poses(4))}
    file = write_coco(tmp_path / "a.json", shots) / "a.json"
    labels = json.loads(file.read_text())
    for person in list(labels["annotations"]):
        moved = np.add(np.reshape(person["keypoints"], (-1, 3)), (200, 0, 0)).ravel().tolist()
        labels["annotations"].insert(9 * (person["id"] % 2), person | {"keypoints": moved})
    file.write_text(json.dumps(labels))
    sides = [(clip.keypoints_NJ2[:, 0, 0] > 200).tolist() for clip in load_dataset(file).clips]
    assert sorted(sides) == [[False] * 4, [True] * 4]


def test_one_tracked_video_is_too_little_to_split_unless_that_is_overruled(prepare, tmp_path):
    shots = {f"{n}.jpg": take(n)[0] for n in range(7)}
    data = write_coco(tmp_path / "data/all.json", shots, attributes={"track_id": 0})
    assert [len(clip.frames_N) for clip in load_dataset(data).clips] == [7]
    with pytest.raises(InputError, match=r"too little data.*there is 1.*overrule=twins"):
        prepare(data)
    summary = prepare(data, overrule="twins").summary()
    assert (summary.overruled, summary.frames) == (["twins"], {"train": 5, "val": 1, "test": 1})


def test_frames_with_scrambled_names_are_tied_by_their_content(prepare, tmp_path):
    shots = {(v, n): shot for v in range(7) for n, shot in enumerate(take(v, 6))}
    video_of = {scrambled(*key): key[0] for key in shots}
    data = write_coco(tmp_path / "data/all.json", {scrambled(*k): s for k, s in shots.items()})
    assert {len(splits) for splits in splits_by(prepare(data), video_of.get)} == {1}
    assert "7 groups" in " ".join(succeed("data", "check", data).out.split())


@pytest.mark.parametrize("named", [True, False])
def test_augmented_copies_stay_together(prepare, tmp_path, named):
    shots, photo_of = {}, {}
    for photo, kind in ((photo, kind) for photo in range(7) for kind in (None, *KINDS)):
        name = f"{'abcdefg'[photo]}_jpg.rf." * named + scrambled(photo, kind)
        shots[name] = augmented(take(photo)[0], kind) if kind else take(photo)[0]
        photo_of[name] = photo
    data = prepare(write_coco(tmp_path / "data/all.json", shots))
    assert {len(splits) for splits in splits_by(data, photo_of.get)} == {1}


def write_own_split(root, copies, room=None):
    """Write 12 training, 2 validation and 20 test stills, the first of which copy training ones."""
    shots = [take(seed, room=room)[0] for seed in range(34)]
    shots[14 : 14 + len(copies)] = [augmented(shots[n], kind) for n, kind in enumerate(copies)]
    for split, seeds in (("train", range(12)), ("val", (12, 13)), ("test", range(14, 34))):
        write_coco(root / f"{split}.json", {scrambled(seed): shots[seed] for seed in seeds})
    return root


@pytest.mark.parametrize("kind", KINDS)
def test_a_few_twins_in_the_users_split_are_left_out_and_counted(prepare, tmp_path, kind):
    data = write_own_split(tmp_path / "data", [kind] * 2)
    summary = prepare(data, overrule="twins").summary()
    assert (summary.frames, summary.overruled) == ({"train": 12, "val": 2, "test": 18}, [])
    assert "2 of the 20 test frames" in summary.notes[-1]
    assert prepare(data).summary() == summary


def test_many_twins_are_refused_and_an_overruling_is_on_record(tmp_path):
    data = write_own_split(tmp_path / "data", KINDS[:3])
    words = [
        "ablate",
        "--variants",
        "tdc",
        *tiny_flags(data, tmp_path / "out", crop_px=64, stored_px=64),
    ]
    cli(*words).refused("3 of the 20 test frames", "--set overrule=twins")
    assert "3 of the 20 test frames" in " ".join(cli("data", "check", data).out.split())
    cli(*words, "--set", "overrule=twin").refused("no check 'twin'", "twins, skeleton")

    assert "The check 'twins' was overruled" in succeed(*words, "--set", "overrule=twins").out
    record = json.loads(next(tmp_path.glob("out/runs/*/record.json")).read_text())
    assert (record["data"]["overruled"], record["data"]["frames"]["test"]) == (["twins"], 20)


def test_a_studios_background_is_no_leak(prepare, tmp_path):
    assert prepare(write_own_split(tmp_path / "data", [], room=1)).dataset.notes == []


@pytest.mark.parametrize("subjects", [(), ("Ann", "Bo")])
def test_a_reencoded_video_is_found_unless_it_is_of_another_subject(prepare, tmp_path, subjects):
    data = write_folder(tmp_path / "data")
    for place, name in enumerate(("train/original.mp4", "test/copy.avi")):
        write_clip(data / name, 10, 77, **{"subject": subjects[place]} if subjects else {})
    if subjects:
        assert prepare(data).summary().frames["test"] == 30
    else:
        with pytest.raises(InputError, match=r"10 of the 30 test .*copy.avi frame \d is like"):
            prepare(data)


NAMES = ("a", "b", "c", "d")
SIDES = ("train", "train", "val", "test")


@pytest.mark.parametrize(
    ("pattern", "lists"),
    [
        ("{split}_set/{name}", {}),
        ("videos/02-{Split}Data/{name}", {}),
        ("lab {split} recordings/{name}", {}),
        ("{name}_{split}", {}),
        (
            "{name}",
            {"train.txt": "a.mp4\nb.mp4\n", "valid.txt": "./c\n", "lists/test.lst": "d.mp4 3"},
        ),
        ("clips/{name}", {"splits.csv": "video;set\na;Train\nb;train\nclips\\c.mp4;dev\nd;test"}),
        ("{name}", {"split.json": '{"train": ["a", "b"], "val": ["c"], "test": ["d.mp4"]}'}),
    ],
)
def test_the_users_split_is_kept_however_it_is_spelled(plan, tmp_path, pattern, lists):
    for seed, (name, split) in enumerate(zip(NAMES, SIDES, strict=True)):
        stem = pattern.format(name=name, split=split, Split=split.title())
        write_clip(tmp_path / f"data/{stem}.mp4", 2, seed, action=name)
    for name, text in lists.items():
        (tmp_path / "data" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "data" / name).write_text(text)
    dataset = plan(tmp_path / "data").dataset
    assert sorted((c.action, c.split) for c in dataset.clips) == [*zip(NAMES, SIDES, strict=True)]
    assert not any("Left out" in note for note in dataset.notes)


def test_eval_is_the_test_split_beside_a_validation_split(tmp_path):
    for folder in ("dev", "eval", "train"):
        write_clip(tmp_path / folder / "a.mp4", 2)
    assert [clip.split for clip in load_dataset(tmp_path).clips] == ["val", "test", "train"]


def test_a_word_in_one_name_makes_no_split(plan, tmp_path):
    for seed, name in enumerate(["balance_test/a", "balance_test/b", "walk/c", "walk/d"]):
        write_clip(tmp_path / f"data/{name}.mp4", 2, seed)
    dataset = plan(tmp_path / "data").dataset
    assert dataset.made_splits == ("test", "val")
    assert "balance_test" in dataset.notes[0]


def test_one_label_file_takes_its_split_from_the_pictures_folders(tmp_path):
    shots = {
        f"{split}_images/{name}.jpg": take(0)[0] for name, split in zip(NAMES, SIDES, strict=True)
    }
    clips = load_dataset(write_coco(tmp_path / "all.json", shots)).clips
    assert tuple(clip.split for clip in clips) == SIDES


@pytest.mark.parametrize("pattern", ["fold_{fold}_{split}.json", "Sub{fold}_{split}.json"])
def test_official_folds_can_be_chosen_from(plan, tmp_path, pattern):
    shots = {f"{name}.jpg": take(seed)[0] for seed, name in enumerate(NAMES)}
    for fold, tested in ((1, "a.jpg"), (2, "b.jpg")):
        for split in ("train", "test"):
            own = {n: shot for n, shot in shots.items() if (n == tested) == (split == "test")}
            data = write_coco(tmp_path / "data" / pattern.format(fold=fold, split=split), own)

    def tested(path, **changes):
        return [clip.name for clip in plan(path, **changes).dataset.clips if clip.split == "test"]

    assert [tested(data, fold=fold) for fold in ("", "2", "Sub2")] == [
        ["a.jpg"],
        ["b.jpg"],
        ["b.jpg"],
    ]
    assert tested(data / pattern.format(fold=2, split="train")) == ["b.jpg"]
    assert "fold 1 of 1, 2" in succeed("data", "labels", data).err
    cli("data", "check", data, "--fold", "3").refused("no fold '3'", "Choose from: 1, 2")


def test_folders_that_are_folds_take_turns_as_the_test_split(plan, dots, tmp_path):
    for seed, name in enumerate(NAMES):
        write_clip(tmp_path / f"data/fold{seed}/{name}.mp4", 2, seed)
    clips = plan(tmp_path / "data", fold="2").dataset.clips
    assert [clip.name for clip in clips if clip.split == "test"] == ["fold2/c"]
    cli("data", "labels", dots, "--fold", "2").refused("no folds")


def test_pretraining_may_not_hold_what_is_tested_on(plan, prepare, dots, tmp_path):
    config, other = resolve("quick").data, tmp_path / "other"
    for seed, split in enumerate(SIDES):
        write_clip(other / split / f"{seed}.mp4", 4, 50 + seed)
    # The main data's training clips, and the pretraining's own test clips, are harmless.
    shutil.copytree(dots / "train", other / "train", dirs_exist_ok=True)
    shutil.copytree(dots / "test", other / "test", dirs_exist_ok=True)
    assert require_no_overlap(prepare(other), prepare(dots), config) == []
    with pytest.raises(InputError, match=r"val/clip4.mp4 is its val/clip4.mp4 \(val\)"):
        require_no_shared_media(plan(dots), plan(dots))

    write_clip(other / "train/again.avi", 10, 4)
    pair = prepare(other, crop_px=48), prepare(dots)
    with pytest.raises(InputError, match=r"10 frames .*again.avi.*clip4.mp4.*overrule=overlap"):
        require_no_overlap(*pair, config)
    (note,) = require_no_overlap(*pair, resolve("quick", {"overrule": "overlap"}).data)
    assert "'overlap' was overruled" in note


def test_two_copies_of_human36m_share_their_subjects(plan, tmp_path):
    copies = (
        plan(layout(tmp_path / layout.__name__)) for layout in (trees.downloaded, trees.fetch)
    )
    with pytest.raises(InputError, match="subject 'S8' is in both"):
        require_no_shared_media(*copies)


@needs_real_data
def test_real_data_raises_no_alarm_and_may_pretrain_for_other_data(prepare):
    lspet, parkour = (prepare(SHARED / name) for name in ("lspet", "parkour"))
    assert (lspet.dataset.notes, parkour.dataset.notes) == ([], [])
    assert require_no_overlap(lspet, parkour, resolve("quick").data) == []
