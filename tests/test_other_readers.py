import json
import struct
import zlib

import cv2
import numpy as np
import PIL.Image
import pytest
from scipy.io import loadmat

from spgnn_bench.data.index import build_index
from spgnn_bench.data.readers import read_dataset
from spgnn_bench.skeleton import INDEX
from tests.conftest import SHARED, cli, csv_rows, needs_real_data, succeed, tiny_flags
from tests.scenes import BODY, picture, poses, write_folder, write_json, write_picture


def point(row, joint):
    return [float(row[f"{joint}_{axis}"] or "nan") for axis in "xy"]


def coco(images, people, names=("LWrist", "Right Wrist", "tail")):
    annotations = [{"id": i, "category_id": 1} | person for i, person in enumerate(people)]
    return {
        "images": images,
        "annotations": annotations,
        "categories": [{"id": 1, "keypoints": names}],
    }


def write_stills(root, count=40):
    images, people = [], []
    for number in range(count):
        (pose,) = poses(1, number)
        write_picture(root / f"images/default/{number}.jpg", picture(pose))
        images.append({"id": number, "file_name": f"{number}.jpg", "width": 160, "height": 120})
        values = [x for name in BODY for x in (*pose[INDEX[name]], 2)]
        people.append({"image_id": number, "keypoints": values})
    write_json(root / "annotations/person_keypoints_default.json", coco(images, people, list(BODY)))
    return root


def test_coco_joints_go_by_name_and_by_v(tmp_path):
    mask = {"segmentation": [[0, 0, 9, 0, 9, 9, 5, 12, 0, 9]], "area": 90}
    people = [
        {"image_id": 7, "keypoints": [1, 2, 1, 3, 4, 0, 5, 6, 2], "area": 50, "segmentation": []},
        {"image_id": 7, "keypoints": [1, 2, 2, 3, 4, 2, 5, 6, 2], "iscrowd": 1},
        {"image_id": 7, "keypoints": [0] * 9},
        {"image_id": 7, "keypoints": [1, 2, 2, 3, 4, 2, 5, 6, 2]} | mask,
    ]
    write_json(tmp_path / "val.json", coco([{"id": 7, "file_name": "a.jpg"}], people))
    dataset = read_dataset(tmp_path / "val.json")

    first, second = dataset.clips
    assert first.keypoints_NJ2[0, INDEX["left_wrist"]].tolist() == [1, 2]
    assert np.isnan(first.keypoints_NJ2[0, INDEX["right_wrist"]]).all()
    assert np.isnan(first.mask_area_N[0])
    assert (second.mask_area_N[0], second.split, dataset.ignored_joints) == (90, "val", {"tail"})
    assert dataset.notes == ["Left out 2 crowds and people without joints."]


def test_posetrack_people_are_followed_and_a_gap_ends_a_stretch(tmp_path):
    frames = [3, 0, 1, 2, 7]
    images = [
        {
            "id": 100 + n,
            "frame_id": 10128340000 + n,
            "vid_id": "012834",
            "file_name": f"v/{n:06d}.jpg",
        }
        for n in frames
    ]
    people = [
        {"image_id": 100 + n, "track_id": track, "keypoints": [n, track, 1, 50, 50, 1, 0, 0, 0]}
        for n in frames
        for track in (0, 1)
    ]
    write_json(tmp_path / "annotations/train/012834.json", coco(images, people))
    dataset = read_dataset(tmp_path)

    assert [(clip.person, clip.split) for clip in dataset.clips] == [("0", "train"), ("1", "train")]
    assert dataset.clips[1].keypoints_NJ2[:, INDEX["left_wrist"], 0].tolist() == [0, 1, 2, 3, 7]
    assert build_index(dataset)[0].stretches[1].tolist() == [4, 1, 4, 1]


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        (
            lambda labels: labels["annotations"][0]["keypoints"].pop(),
            "annotation 0 does not have 3 joints",
        ),
        (lambda labels: labels["annotations"][0].update(image_id=8), "not listed"),
        (lambda labels: labels.pop("images"), "lacks 'images'"),
        (lambda labels: labels["categories"][0].update(keypoints=["a", "b", "c"]), "joints.toml"),
        (
            lambda labels: labels["categories"][0].update(keypoints=["nose", "Nose", "c"]),
            "both mean nose",
        ),
    ],
)
def test_faulty_coco_is_refused(tmp_path, change, phrase):
    labels = coco([{"id": 7, "file_name": "a.jpg"}], [{"image_id": 7, "keypoints": [1] * 9}])
    change(labels)
    write_json(tmp_path / "labels.json", labels)
    cli("data", "labels", tmp_path).refused("labels.json", phrase)


def test_stills_train_and_bad_pictures_are_named_and_counted(tmp_path):
    data = write_stills(tmp_path / "cvat")
    cut = data / "images/default/3.jpg"
    cut.write_bytes(cut.read_bytes()[:900])
    write_picture(data / "images/default/4.jpg", np.zeros((60, 80, 3), np.uint8))
    (data / "images/default/5.jpg").unlink()

    finished = succeed("ablate", "--variants", "tdc,full", *tiny_flags(data, tmp_path / "out"))

    record = json.loads(next(tmp_path.glob("out/runs/*/record.json")).read_text())
    assert record["data"]["lost_frames"] == 3
    assert (
        record["settings"]["data"]["clip_frames"],
        record["settings"]["training"]["batch_clips"],
    ) == (1, 8)
    notes = " ".join(finished.out.split())
    for phrase in ("3 unreadable", "3.jpg does not decode", "4.jpg is 80 x 60", "5.jpg is missing"):
        assert phrase in notes


def test_a_huge_picture_is_refused_from_its_header(tmp_path):
    header = b"IHDR" + struct.pack(">IIBBBBB", 60_000, 60_000, 8, 2, 0, 0, 0)
    chunk = struct.pack(">I", 13) + header + struct.pack(">I", zlib.crc32(header))
    data = write_stills(tmp_path, 10)
    (data / "images/default/0.jpg").write_bytes(b"\x89PNG\r\n\x1a\n" + chunk + b"\0\0\0\0IDAT")
    cli("data", "check", data).refused("0.jpg", "80 million")


def write_yolo(root, description, line):
    write_picture(root / "images/train/a.jpg", np.zeros((100, 200, 3), np.uint8))
    write_picture(root / "images/train/nobody.jpg", np.zeros((100, 200, 3), np.uint8))
    (root / "labels/train").mkdir(parents=True)
    (root / "labels/train/a.txt").write_text(f"0 0.5 0.5 0.2 0.2 {line}\n")
    (root / "pose.yaml").write_text(f"path: /elsewhere\ntrain: ../images/train\n{description}")
    return root


NAMED = "kpt_shape: [3, 2]\nkpt_names: {0: [nose, l_wrist, r_wrist]}\n"


def test_yolo_joints_are_scaled_by_the_upright_picture_and_nothing_is_run(tmp_path):
    download = f"download: touch {tmp_path / 'ran'}\n"
    data = write_yolo(tmp_path, NAMED + download, "0.5 0.25 -1 -1 0.1 0.9")
    for path in (data, data / "pose.yaml", data / "labels/train/a.txt"):
        (row,) = csv_rows(succeed("data", "labels", path).out)
        assert (point(row, "nose"), point(row, "right_wrist"), row["left_wrist_x"]) == (
            [100, 25],
            [20, 90],
            "",
        )
    assert not (tmp_path / "ran").exists()

    exif = PIL.Image.Exif()
    exif[0x112] = 6
    PIL.Image.new("RGB", (200, 100)).save(data / "images/train/a.jpg", exif=exif)
    assert cv2.imread(data / "images/train/a.jpg").shape == (200, 100, 3)
    assert point(csv_rows(succeed("data", "labels", data).out)[0], "nose") == [50, 50]


@pytest.mark.parametrize(
    ("description", "line", "phrase"),
    [
        ("kpt_shape: [3, 2]\n", "0 0 0 0 0 0", "does not name its 3 joints"),
        (f"kpt_shape: [17, 2]\nflip_idx: {list(range(17))}\n", "0 " * 34, "not COCO's"),
        (NAMED, "0.5 0.5", "a.txt, line 1"),
        (NAMED, "50 25 10 10 20 90", "look like pixels"),
        ("kpt_shape: !!python/object/apply:os.getcwd []\n", "", "pose.yaml"),
    ],
)
def test_faulty_yolo_is_refused(tmp_path, description, line, phrase):
    cli("data", "labels", write_yolo(tmp_path, description, line)).refused(phrase)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize(
    ("name", "keys", "phrase"),
    [
        ("data_2d_h36m_gt", ["positions_2d"], "VideoPose3D"),
        ("h36m_test", ["imgname", "part"], "mmpose"),
    ],
)
def test_pickles_are_never_loaded(tmp_path, name, keys, phrase):
    np.savez(tmp_path / name, **dict.fromkeys(keys, np.array(Trap(tmp_path / "sprung"))))
    cli("data", "labels", tmp_path).refused(phrase)
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    ("name", "phrase"),
    [
        ("Videos_S1.tgz", "Unpack"),
        ("a.mp4", "no labels"),
        ("a.csv", "no videos"),
        ("a.xml", "layout"),
    ],
)
def test_other_folders_are_refused_with_what_to_do(tmp_path, name, phrase):
    (tmp_path / name).write_text("?")
    cli("data", "labels", tmp_path).refused(phrase)


def test_a_playlist_posing_as_a_video_is_not_followed(tmp_path):
    data = write_folder(tmp_path)
    (data / "val/clip4.mp4").rename(data / "val/real.bin")
    (data / "val/clip4.mp4").write_text("ffconcat version 1.0\nfile real.bin\n")
    assert "val/clip4.mp4 does not decode" in cli("data", "check", data).out


@needs_real_data
@pytest.mark.parametrize(
    ("folder", "rows"),
    [
        ("parkour", 1400 + 397 + 506),
        ("lspet", 3000),
        ("samples/coco", 35),
        ("samples/penn-action", 58),
    ],
)
def test_real_data_has_its_documented_size_and_reads_back(folder, rows, tmp_path):
    printed = succeed("data", "labels", SHARED / folder).out
    assert len(csv_rows(printed)) == rows
    (tmp_path / "again.csv").write_text(printed, encoding="utf-8")
    assert succeed("data", "labels", tmp_path / "again.csv").out == printed


@needs_real_data
def test_penn_actions_bowler_seen_from_behind_has_his_right_on_the_right():
    first = csv_rows(succeed("data", "labels", SHARED / "samples/penn-action").out)[0]
    stored = loadmat(SHARED / "samples/penn-action/labels/0502.mat")
    assert point(first, "right_shoulder") == pytest.approx([stored[k][0, 1] - 1 for k in "xy"])
    assert point(first, "right_shoulder")[0] > point(first, "left_shoulder")[0]


@needs_real_data
def test_the_real_yolo_sample():
    folder = SHARED / "samples/yolo-pose"
    first = csv_rows(succeed("data", "labels", folder).out)[0]
    values = np.array((folder / "labels/train/000000000036.txt").read_text().split()[5:], float)
    height, width, _ = cv2.imread(folder / "images/train/000000000036.jpg").shape
    assert point(first, "left_shoulder") == pytest.approx(values[15:17] * (width, height))


def test_a_corrected_picture_size_gets_a_new_cache_and_stray_files_hide_nothing(tmp_path):
    data = write_stills(tmp_path / "data", 10)
    (data / "source.mp4").write_text("?")
    (data / "meta.csv").write_text("?")
    file = data / "annotations/person_keypoints_default.json"
    words, right = (
        ["ablate", "--variants", "tdc", *tiny_flags(data, tmp_path / "out")],
        file.read_text(),
    )
    file.write_text(right.replace('"width": 160', '"width": 640'))
    cli(*words).refused("labels are for 640 x 120")
    file.write_text(right)
    succeed(*words)


def test_a_label_file_that_came_out_empty_is_not_passed_over_in_silence(tmp_path):
    (write_stills(tmp_path, 2) / "annotations/val.json").write_text("")
    assert "annotations/val.json" in succeed("data", "labels", tmp_path).err
    (tmp_path / "annotations/person_keypoints_val.json").write_text("")
    cli("data", "labels", tmp_path).refused("person_keypoints_val.json")
