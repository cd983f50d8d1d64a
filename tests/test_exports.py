"""Joints as other tools write them, and exports as they come."""

import json

import numpy as np
import pytest
from scipy.io import savemat

from spgnn_bench.config import resolve
from spgnn_bench.data.prepare import plan_data
from spgnn_bench.data.readers import read_dataset
from spgnn_bench.data.readers.joint_names import COCO_NAMES
from spgnn_bench.errors import InputError
from spgnn_bench.skeleton import INDEX, JOINTS
from tests.conftest import cli, csv_rows, succeed
from tests.scenes import BODY, picture, poses, take, write_coco, write_json, write_picture

BLANK = np.zeros((120, 160, 3), np.uint8)
POSE = np.array([BODY.get(name, (np.nan, np.nan)) for name in JOINTS], float)


def joint(clip, name, frame=0):
    return np.nan_to_num(clip.keypoints_NJ2[frame, INDEX[name]], nan=-7).tolist()


def write_yolo(root, poses_NK2, description="", value=2):
    for number, pose in enumerate(poses_NK2):
        write_picture(
            root / f"images/train/{'abcdefgh'[number]}.png",
            np.full((256, 256, 3), number, np.uint8),
        )
        values = np.column_stack([pose / 256, np.broadcast_to(value, len(pose))]).ravel()
        (root / "labels/train").mkdir(exist_ok=True, parents=True)
        line = "0 0.5 0.5 1 1 " + " ".join(map(str, values))
        (root / f"labels/train/{'abcdefgh'[number]}.txt").write_text(line)
    if description is not None:
        (root / "data.yaml").write_text(
            f"kpt_shape: [17, 3]\n{description or 'train: images/train'}"
        )
    return root


def in_order(names, count=3):
    return np.array([take(seed)[0][1][[INDEX[name] for name in names]] for seed in range(count)])


@pytest.mark.parametrize("value", [0, -1, 9999])
@pytest.mark.parametrize("count", [1, 3])
def test_a_placeholder_is_no_joint_even_if_coco_calls_it_visible(tmp_path, value, count):
    pose = POSE.copy()
    pose[INDEX["nose"]] = value
    shots = {f"{name}.png": (BLANK, pose) for name in "abc"[:count]}
    clip = read_dataset(write_coco(tmp_path / "a.json", shots)).clips[0]
    assert (joint(clip, "nose"), joint(clip, "left_hip")) == ([-7, -7], [87, 65])


def test_a_yolo_joint_at_the_origin_is_unlabelled_whatever_its_confidence(tmp_path):
    (pose,) = in_order(COCO_NAMES, 1)
    pose[:2] = (0, 0), (64, 32)
    (clip,) = read_dataset(write_yolo(tmp_path, [pose], value=0.21)).clips
    assert (joint(clip, "nose"), joint(clip, "left_eye")) == ([-7, -7], [64, 32])


@pytest.mark.parametrize("column", ["NOSE_visibility", "nose score", "nose_conf", "Nose.v"])
@pytest.mark.parametrize(("off", "on"), [("0", "0.01"), ('"0,0"', "2"), ("FALSE", "")])
def test_a_csv_joint_with_no_confidence_is_unlabelled(tmp_path, column, off, on):
    text = (
        f"frame,nose_x,nose_y,{column},neck_x,neck_y,index\n0,8,9,{off},1,2,0\n1,8,9,{on},1,2,1\n"
    )
    (tmp_path / "a.csv").write_text(text)
    dataset = read_dataset(tmp_path / "a.csv")
    assert [joint(dataset.clips[0], "nose", n) for n in (0, 1)] == [[-7, -7], [8, 9]]
    assert dataset.ignored_joints == set()


def test_an_assumed_order_is_said_and_a_wrong_one_stops_the_run(tmp_path):
    assert "assumed to be in COCO's order" in succeed(
        "data", "check", write_yolo(tmp_path / "right", in_order(COCO_NAMES, 8))
    ).out.replace("\n", " ")
    by_limb = [name for name in JOINTS if name != "neck"]
    data = write_yolo(tmp_path / "wrong", in_order(by_limb, 8))

    def plan(**changes):
        return plan_data(read_dataset(data), resolve("quick", changes).data, tmp_path)

    with pytest.raises(InputError, match=r"No body has.*data preview.*overrule=skeleton"):
        plan()
    assert plan(overrule="skeleton").summary().overruled == ["skeleton"]
    (data / "joints.toml").write_text("".join(f'{n} = "{j}"\n' for n, j in enumerate(by_limb)))
    assert plan(overrule="skeleton").summary() == plan().summary()


def test_legs_named_from_the_other_side_in_one_split_are_found(tmp_path):
    swapped = [INDEX[n.replace("left", "R").replace("right", "left").replace("R", "right")]
               if n.endswith(("hip", "knee", "ankle")) else INDEX[n] for n in JOINTS]  # fmt: skip
    for split, order, count in (("train", slice(None), 90), ("val", swapped, 30)):
        shots = {f"{split}{n}.png": (BLANK[:1, :1], poses(1, n)[0][order]) for n in range(count)}
        write_coco(tmp_path / f"{split}.json", shots)
    printed = " ".join(cli("data", "check", tmp_path, "--no-decode").out.split())
    assert "No body has the skeletons of the val split" in printed


def test_the_same_labels_found_twice_count_once_and_keep_their_split(tmp_path):
    shots = {f"{name}.png": (BLANK, POSE + 0.3) for name in "abc"}
    write_coco(tmp_path / "everything.json", shots)
    write_coco(tmp_path / "train.json", dict.fromkeys(("a.png", "b.png"), (BLANK, POSE)))
    write_coco(tmp_path / "train_others.json", {"a.png": (BLANK, POSE + 20)})
    (tmp_path / "more.xml").write_text("?")
    dataset = read_dataset(tmp_path)
    found = sorted((clip.name, clip.split or "") for clip in dataset.clips)
    assert found == [("a.png", "train"), ("a.png", "train"), ("b.png", "train"), ("c.png", "")]
    assert dataset.notes[0] == "Counted once: 2 labels that were found twice."
    assert dataset.notes[1].endswith(": more.xml.")


def test_cvats_yolo_export_with_its_prefix_and_tracks(tmp_path):
    data = write_yolo(tmp_path, in_order(COCO_NAMES, 2), "path: .\nTrain: train.txt")
    (data / "train.txt").write_text("data/images/train/a.png\r\ndata\\images\\train\\b.png\r\n")
    for file in data.glob("labels/train/*"):
        file.write_text(file.read_text() + " 4")
    assert [(c.name, c.track) for c in read_dataset(data).clips] == [
        ("images/train/a.png", "4"),
        ("images/train/b.png", "4"),
    ]
    (data / "train.txt").write_text("data/images/train/gone.png")
    cli("data", "labels", data).refused("gone.png is missing")


def test_yolo_labels_without_their_yaml_outrank_a_json_of_fewer(tmp_path):
    write_yolo(tmp_path, in_order(COCO_NAMES), None)
    write_coco(tmp_path / "val.json", {"x.png": (BLANK, POSE)}, "other")
    dataset = read_dataset(tmp_path)
    assert [clip.split for clip in dataset.clips] == ["train"] * 3
    assert "val.json" in dataset.notes[-1]


@pytest.mark.parametrize(
    ("folder", "name"),
    [
        ("../val2017", "a.png"),
        ("../data/JPEGImages/validation", "a.png"),
        ("../images/val", "C:\\Users\\me\\export\\a.png"),
        ("../pictures", "/mnt/elsewhere/a.png"),
    ],
)
def test_coco_pictures_are_found_where_tools_put_them(tmp_path, folder, name):
    (tmp_path / "annotations").mkdir()
    file = tmp_path / "annotations/wholebody_val_v1.0.json"
    write_coco(file, {"a.png": (BLANK + 9, POSE)}, folder)
    write_picture(tmp_path / "train2017/a.png", BLANK)
    file.write_text(file.read_text().replace('"a.png"', json.dumps(name)))
    for path in (tmp_path, file)[: 2 - ("JPEG" in folder)]:
        assert next(read_dataset(path).clips[0].media.read([0])).max() == 9


@pytest.mark.parametrize("name", ["a.png", "videos/second/a.png"])
def test_missing_pictures_are_not_replaced_by_their_namesakes(tmp_path, name):
    write_coco(tmp_path / "val.json", {name: (BLANK, POSE)}, "gone")
    (tmp_path / "gone" / name).unlink()
    write_picture(tmp_path / ("train/a.png" if name == "a.png" else "videos/first/a.png"), BLANK)
    assert "is missing" in cli("data", "check", tmp_path).out


def test_coco_joints_without_names_need_a_map(tmp_path):
    file = write_coco(tmp_path / "a.json", {"a.png": (BLANK, POSE)}) / "a.json"
    write_json(file, json.loads(file.read_text()) | {"categories": [{"id": 1, "keypoints": []}]})
    cli("data", "labels", tmp_path).refused("does not name its 18 joints", "joints.toml")
    (tmp_path / "joints.toml").write_text('0 = "nose"\n5 = "left_shoulder"')
    assert joint(read_dataset(tmp_path).clips[0], "left_shoulder") == [92, 35]


def test_mpii_counts_from_one_and_starts_at_the_right_ankle(tmp_path):
    person = {"image": "a.jpg", "joints": [[n + 1, 50] for n in range(16)], "scale": 1}
    write_json(tmp_path / "annot/valid.json", [person | {"joints_vis": [1, 0] + [1] * 14}])
    write_json(tmp_path / "annot/test.json", [{"image": "b.jpg", "scale": 1}])
    write_picture(tmp_path / "images/a.jpg", BLANK)
    dataset = read_dataset(tmp_path)
    (clip,) = dataset.clips
    found = [joint(clip, name) for name in ("right_ankle", "right_knee", "left_wrist")]
    assert found == [[0, 49], [-7, -7], [15, 49]]
    assert (clip.split, clip.media.name) == ("val", "images/a.jpg")
    assert "annot/test.json" in dataset.notes[0]


JHMDB = ["neck", "belly", "face"] + [
    f"{side}_{part}"
    for part in ("shoulder", "hip", "elbow", "knee", "wrist", "ankle")
    for side in ("right", "left")
]


def test_jhmdb_as_downloaded(tmp_path):
    clips = [f"{film}_wave_f_{cut}" for film in ("Up", "Jaws", "Big") for cut in (0, 1)]
    for seed, clip in enumerate(clips):
        points = np.array([[BODY.get(name, (80, 35)) for name in JHMDB]] * 2) + 1
        points[1, -1] = (91, 300)
        (folder := tmp_path / "joint_positions/wave" / clip).mkdir(parents=True)
        savemat(folder / "joint_positions.mat", {"pos_img": points.T})
        for number, pose in enumerate(poses(2, seed), start=1):
            write_picture(tmp_path / f"Rename_Images/wave/{clip}/{number:05d}.png", picture(pose))
    folds = {"splits/wave_test_split1": "111112", "splits/wave_test_split2": "221111"}
    for name, sides in (folds | {"sub_splits/wave_test_split_1": "12"}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        lines = (f"{clip}.avi {side}\n" for clip, side in zip(clips, sides, strict=False))
        (tmp_path / f"{name}.txt").write_text("".join(lines))

    def labels(fold):
        return csv_rows(succeed("data", "labels", tmp_path, "--fold", fold).out)

    first, second = (row for row in labels("") if row["split"] == "test")
    assert (first["clip"], first["action"], first["left_wrist_x"]) == (
        "wave/Big_wave_f_1",
        "wave",
        "112.0",
    )
    assert (first["left_ankle_y"], second["left_ankle_y"]) == ("100.0", "")
    assert len(labels("sub1")) == 4
    config = resolve("quick", {"fold": "2"}).data
    dealt = plan_data(read_dataset(tmp_path, config), config, tmp_path).dataset.clips
    assert len({(clip.origin, clip.split) for clip in dealt}) == 3


def test_mmposes_jhmdb_counts_from_one(tmp_path):
    person = {"image_id": 1, "category_id": 1, "keypoints": [49, 35, 2] + [0] * 42}
    categories = [{"id": 1, "keypoints": [name.replace("face", "head") for name in JHMDB]}]
    images = [{"id": 1, "file_name": "a.png"}]
    write_json(
        tmp_path / "a.json", {"images": images, "annotations": [person], "categories": categories}
    )
    assert joint(read_dataset(tmp_path).clips[0], "neck") == [48, 34]


@pytest.mark.parametrize(
    ("name", "content", "phrases"),
    [
        ("h36m_train.pkl", "?", ["pickles", "extracted/"]),
        ("poses.pickle", "?", ["pickles", "COCO keypoints"]),
        ("mov1.aedat4", "?", ["event-camera", "Render"]),
        ("walk.raw", "% evt 3.0", ["event-camera"]),
        ("a.json", '{"annotations": [{"bbox": [1, 2, 3, 4]}]}', ["boxes without joints"]),
        ("a.txt", "0 0.5 0.5 0.2 0.2\n", ["YOLO boxes without joints"]),
        ("annotations.xml", "<image><skeleton>", ["CVAT", "COCO Keypoints"]),
    ],
)
def test_what_we_cannot_read_is_refused_by_its_name(tmp_path, name, content, phrases):
    (tmp_path / name).write_text(content)
    cli("data", "check", tmp_path).refused(name, *phrases)


def test_another_data_sets_npz_is_not_taken_for_human36m(tmp_path):
    np.savez(tmp_path / "3dhp.npz", imgname=["S1_Seq1_Cam0_000001.jpg"], part=np.ones((1, 17, 3)))
    cli("data", "check", tmp_path).refused("3dhp.npz", "another data set")
