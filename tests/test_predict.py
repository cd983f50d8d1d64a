import shutil
import subprocess
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest

from spgnn_bench.data.readers import read_dataset
from spgnn_bench.metrics import JointHits
from spgnn_bench.predict.background import Background
from spgnn_bench.predict.finder import Finder
from spgnn_bench.predict.footage import Footage
from spgnn_bench.predict.trained import load_trained
from spgnn_bench.skeleton import tight_boxes
from spgnn_bench.store.folder import ResultsFolder
from tests.conftest import SHARED, cli, csv_rows, needs_real_data, succeed
from tests.scenes import BODY, picture, poses, set_display_matrix, write_picture, write_video


@pytest.fixture
def predict(trained, tmp_path):
    return lambda *words: cli("predict", *words, "--out", trained, "--save", tmp_path / "saved")


def write_boxes(path, people):
    lines = ["Frame;Person;X;Y;Width;Height"]
    for person, clip in people.items():
        for frame, (centre, size) in enumerate(zip(*tight_boxes(clip), strict=True)):
            lines.append(";".join(map(str, [frame, person, *(centre - size / 2), *size])))
    path.write_text("\n".join(lines) + "\n")
    return path


def errors_px(file, truth, person=0):
    """Read a prediction as our own label form, and return each joint's distance from the truth."""
    clip = read_dataset(file).clips[person]
    found = np.dstack([clip.keypoints_NJ2, np.ones((len(clip.frames_N), 18))])
    outcomes = JointHits.judge(truth[clip.frames_N], found)
    return outcomes.error_px_NJ[outcomes.present_NJ]


def test_with_true_boxes_predict_has_the_tables_error(dots, trained, predict, tmp_path):
    errors = []
    for seed in (5, 6):
        boxes = write_boxes(tmp_path / "boxes.csv", {"": poses(10, seed)})
        assert predict(dots / f"test/clip{seed}.mp4", "--boxes", boxes).status == 0
        errors += [*errors_px(tmp_path / f"saved/clip{seed}.full.csv", poses(10, seed))]
    table = float(csv_rows(trained / "ablation.csv")[1]["error_px"])
    assert np.mean(errors) == pytest.approx(table, abs=0.02)
    row = csv_rows(tmp_path / "saved/clip5.full.csv")[0]
    assert (row["left_eye_x"], row["left_eye_confidence"]) == ("", "")
    assert 0.5 < float(row["nose_confidence"]) <= 1


def test_two_people_in_odd_frames_with_accents_are_drawn_side_by_side(predict, tmp_path):
    one, other = poses(11, 1), poses(11, 2) + np.array([160, 0])
    for frame in range(11):
        image = np.maximum(picture(one[frame], (321, 121)), picture(other[frame], (321, 121)))
        write_picture(tmp_path / f"séance à 2/{frame}.png", image)
    boxes = write_boxes(tmp_path / "boxes.csv", {"a": one, "b": other})

    assert predict(tmp_path / "séance à 2", "--boxes", boxes, "--variant", "tdc,full").status == 0

    for person, truth in enumerate((one, other)):
        assert errors_px(tmp_path / "saved/séance à 2.tdc.csv", truth, person).mean() < 5
    frames = list(Footage(tmp_path / "saved/séance à 2.tdc+full.mp4").frames())
    assert (len(frames), frames[0].shape) == (11, (122, 642, 3))


def test_a_rotated_phone_video_is_read_upright(predict, tmp_path):
    clip, video = poses(8, 3), tmp_path / "phone.mp4"
    write_video(video, [cv2.rotate(picture(pose), cv2.ROTATE_90_COUNTERCLOCKWISE) for pose in clip])
    set_display_matrix(video, 0, 1, -1, 0)
    assert predict(video, "--boxes", write_boxes(tmp_path / "b.csv", {"": clip})).status == 0
    assert errors_px(tmp_path / "saved/phone.full.csv", clip).mean() < 5


def figure(pose):
    """The dots on a dark body, so that they make one silhouette."""
    image = picture(pose, (480, 160))
    body = np.zeros(image.shape[:2], np.uint8)
    cv2.fillConvexPoly(body, cv2.convexHull(pose[~np.isnan(pose[:, 0])].astype(np.int32)), 1)
    image[(body > 0) & (image == 60).all(axis=-1)] = 15
    return image


def test_a_walker_is_found_without_boxes_and_empty_frames_get_no_skeleton(predict, tmp_path):
    clip = poses(20, 4) + np.arange(20)[:, None, None] * np.array([16, 0]) + np.array([0, 20])
    empty = [np.full((160, 480, 3), 60, np.uint8)] * 6
    write_video(tmp_path / "walk.avi", [*map(figure, clip), *empty])

    said = predict(tmp_path / "walk.avi").err
    assert "seen in 20 of 26 frames" in said
    assert 26 * float(said.split()[-1].rstrip(".")) <= 1.5 * 20

    rows = csv_rows(tmp_path / "saved/walk.full.csv")
    assert [bool(row["nose_x"]) for row in rows] == [True] * 20 + [False] * 6
    assert errors_px(tmp_path / "saved/walk.full.csv", clip).mean() < 12
    assert np.ptp(list(Footage(tmp_path / "saved/walk.full.mp4").frames())[-1]) < 20


def test_a_video_in_which_nothing_moves_has_nobody(predict, tmp_path):
    write_video(tmp_path / "room.avi", [picture(poses(1)[0])] * 5)
    assert "seen in 0 of 5 frames" in predict(tmp_path / "room.avi").err


@needs_real_data
def test_people_who_take_turns_in_one_spot_do_not_haunt_the_empty_room():
    footage = Footage(SHARED / "samples/walk-through.mp4")
    background = Background(footage.frames())
    # Model-labelled, from a contact sheet. Frames 450 and 870 hold a shadow.
    nobody = {0, 30, 210, 450, 480, 720, 870, 900, 1230, 1380}
    somebody = {90, 180, 270, 420, 510, 600, 690, 810, 1020, 1290}
    frames = ((n, frame) for n, frame in enumerate(footage.frames()) if n in nobody | somebody)
    assert {n for n, frame in frames if background.blobs(frame, 1)} == somebody


def test_a_truncated_video_gives_its_frames_and_says_so(predict, tmp_path):
    write_video(video := tmp_path / "cut.avi", [picture(pose) for pose in poses(60)])
    video.write_bytes(video.read_bytes()[: video.stat().st_size // 2])
    finished = predict(video)
    assert (finished.status, "of the 60 frames that it claims" in finished.err) == (0, True)
    assert 20 < len(csv_rows(tmp_path / "saved/cut.full.csv")) < 35


def test_a_picture_gives_a_picture_and_inputs_are_never_overwritten(predict, tmp_path):
    write_picture(photo := tmp_path / "saved/photo.png", picture(poses(1)[0]))
    before, boxes = photo.read_bytes(), write_boxes(tmp_path / "b.csv", {"": poses(1)})
    assert predict(photo, "--boxes", boxes).status == 0
    drawn = cv2.imread(tmp_path / "saved/photo.full.png")
    x, y = np.mean([BODY["right_hip"], BODY["right_knee"]], axis=0).astype(int)
    assert (drawn[y, x - 6 : x + 7, 2] > 200).any()
    assert photo.read_bytes() == before

    shutil.copy(boxes, tmp_path / "saved/photo.full.csv")
    predict(photo, "--boxes", tmp_path / "saved/photo.full.csv").refused("one of the inputs")


def test_bad_input_to_predict(dots, predict, tmp_path):
    video = dots / "test/clip5.mp4"
    (tmp_path / "junk.mp4").write_bytes(video.read_bytes()[:2000])
    (tmp_path / "b.csv").write_text("frame,x,y,width,height\n0,0.1,0.1,0.5,0.5\n")
    predict(tmp_path / "junk.mp4").refused("junk.mp4 does not decode")
    predict(tmp_path / "none.mp4").refused("does not exist")
    predict(tmp_path).refused("no pictures")
    predict(video, "--variant", "rfm").refused("no trained variant 'rfm'", "full, tdc")
    predict(video, "--boxes", tmp_path / "b.csv").refused("line 2", "in pixels")
    cli("predict", video, "--out", tmp_path).refused("no trained weights")
    assert not (tmp_path / "saved").exists()


def test_predictions_saved_in_the_data_folder_do_not_become_data(dots, trained, tmp_path):
    data = shutil.copytree(dots, tmp_path / "data")
    boxes = write_boxes(tmp_path / "boxes.csv", {"": poses(10, 5)})
    succeed(
        "predict",
        data / "test/clip5.mp4",
        "--boxes",
        boxes,
        "--out",
        trained,
        "--save",
        data / "train",
    )
    dataset = read_dataset(data)
    assert (len(dataset.clips), dataset.notes) == (
        7,
        ["Left out train/clip5.full.csv, which `predict` wrote."],
    )


def test_only_our_own_files_for_the_same_input_are_replaced(dots, predict, tmp_path):
    boxes, saved = write_boxes(tmp_path / "b.csv", {"": poses(10, 5)}), tmp_path / "saved"

    def table_of(camera, seed):
        (tmp_path / camera).mkdir(exist_ok=True)
        video = shutil.copy(dots / f"test/clip{seed}.mp4", tmp_path / camera / "walk.mp4")
        return predict(video, "--boxes", boxes).out.split()[-1].removeprefix(f"{saved}/")

    assert table_of("cam1", 5) == "walk.full.csv"
    first = (saved / "walk.full.csv").read_bytes()
    assert [table_of("cam2", 6), table_of("cam2", 6)] == ["walk-2.full.csv"] * 2
    assert (saved / "walk.full.csv").read_bytes() == first
    assert table_of("cam1", 5) == "walk.full.csv"

    (saved / "walk.full.csv").write_text("corrected")
    (saved / "walk-3.full.mp4").write_text("my own")
    assert table_of("cam1", 5) == "walk-4.full.csv"
    assert (saved / "walk.full.csv").read_text() == "corrected"
    assert (saved / "walk-3.full.mp4").read_text() == "my own"


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is absent")
@pytest.mark.parametrize(
    ("name", "words", "frames", "seconds"),
    [
        # Frames 10 to 19 of the 50 are missing, and the rest keep their times.
        ("uneven.wmv", "-i in.avi -vf select='not(between(n,10,19))' -vsync vfr", 40, 2),
        ("long-sound.mkv", "-i in.avi -f lavfi -i sine=d=3 -c:v copy -c:a pcm_s16le", 50, 2),
        ("trimmed.mov", "-ss 0.4 -i in.mp4 -c copy", 40, 1.6),
        ("camcorder.m2ts", "-i in.avi -c:v mpeg2video", 50, 2),
    ],
)
def test_an_intact_video_is_not_called_truncated_and_keeps_its_duration(
    predict, tmp_path, name, words, frames, seconds
):
    for source in ("in.avi", "in.mp4"):
        write_video(tmp_path / source, [picture(pose) for pose in poses(50)])
    subprocess.run(["ffmpeg", "-v", "error", *words.split(), name], cwd=tmp_path, check=True)
    finished = predict(tmp_path / name, "--boxes", write_boxes(tmp_path / "b.csv", {"": poses(1)}))

    assert finished.err.splitlines()[-2] == f"A person was seen in 1 of {frames} frames."
    drawn = Footage(next(tmp_path.glob("saved/*.mp4")))
    assert drawn.stated_frames / drawn.fps == pytest.approx(seconds, abs=0.02)


def test_predict_says_what_its_weights_know_and_its_cost_and_writes_h264(
    dots, trained, predict, tmp_path
):
    boxes = write_boxes(tmp_path / "b.csv", {"": poses(8, 5)})
    said = predict(dots / "test/clip5.mp4", "--boxes", boxes).err.splitlines()
    accuracy = float(csv_rows(trained / "ablation.csv")[1]["accuracy"])
    assert "know only dots" in said[0] and f"their A is {accuracy:.3f}" in said[0]
    assert said[-1].endswith("with decoding and drawing. Crops a frame: full 0.80.")
    with av.open(video := tmp_path / "saved/clip5.full.mp4") as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt) == ("h264", "yuv420p")
    assert video.read_bytes().index(b"moov") < video.read_bytes().index(b"mdat")


def test_under_a_moving_camera_a_person_is_found_and_followed_with_few_crops(trained):
    model = load_trained(ResultsFolder(trained), "tdc", "cpu", None)
    clip = poses(30, 4) + np.arange(30)[:, None, None] * np.array([5, 0]) + np.array([40, 20])
    finder = Finder(model, SimpleNamespace(fixed=False))
    views = [finder.find(picture(clip[0], (400, 160)))]
    searching, model.crops = model.crops, 0
    views += [finder.find(picture(pose, (400, 160))) for pose in clip[1:]]
    assert searching > 100 and model.crops <= 0.5 * 29
    centres, sizes = tight_boxes(clip)
    off = np.abs(np.array(views)[:, :2] - centres).max(1) / sizes.max()
    # The person moves by twice their size in all.
    assert off.max() < 0.33 and np.median(off) < 0.2
    model.glances = lambda pairs: np.zeros((len(pairs), len(clip[0]), 3))
    assert [finder.find(picture(clip[0] * np.nan, (400, 160))) for _ in range(3)][-1] is None
