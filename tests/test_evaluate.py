import json
import shutil

import cv2
import numpy as np
import pytest

from spgnn_bench import api
from spgnn_bench.data.readers.joint_names import COCO_NAMES
from spgnn_bench.skeleton import JOINTS
from tests.conftest import cli, csv_rows, succeed, tiny_flags, write_other
from tests.scenes import picture, poses, write_clip, write_json, write_picture, write_video
from tests.test_predict import write_boxes

SCORES = ("accuracy", "precision", "recall", "map", "error_px", "mean_pose_accuracy")


@pytest.fixture
def out(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "out")


def evaluate(out, data, *words):
    return cli("evaluate", "--out", out, "--data", data, "--device", "cpu", *words)


def scores(row):
    return [float(row[name]) for name in SCORES]


def test_on_their_own_data_rows_get_the_tables_numbers(dots, out):
    assert evaluate(out, dots).status == 0
    tables = ([*map(scores, csv_rows(out / f"{name}.csv"))] for name in ("evaluation", "ablation"))
    np.testing.assert_allclose(*tables, rtol=1e-5)


def test_other_data_trains_nothing_and_never_becomes_what_the_weights_know(ablated, tmp_path):
    stages = set(ablated.glob("stages/*"))
    finished = evaluate(ablated, write_other(tmp_path / "other"), "--variants", "tdc,full")
    assert "tdc, full = trained on dots" in " ".join(finished.out.split())
    rows = csv_rows(ablated / "evaluation.csv")
    assert [(row["data"], row["seeds"]) for row in rows] == [("other", "2")] * 2
    assert set(ablated.glob("stages/*")) == stages
    said = succeed(
        "predict", tmp_path / "other/test/other53.mp4", "--out", ablated, "--save", tmp_path
    ).err
    assert "know only dots" in said
    assert "Evaluation: other" in succeed("report", "--out", ablated, "--format", "html").out


def test_by_default_the_runs_are_the_last_commands_and_not_better_namesakes(dots, out):
    succeed("ablate", "--variants", "tdc", *tiny_flags(dots, out, epochs=1))

    def accuracy(table):
        (row,) = csv_rows(out / f"{table}.csv")
        return float(row["accuracy"])

    assert "epochs=1," in evaluate(out, dots).out
    assert accuracy("evaluation") == pytest.approx(accuracy("ablation"))
    assert "epochs=10," in evaluate(out, dots, "--variants", "tdc").out
    assert accuracy("evaluation") > accuracy("ablation")


def test_the_seeds_that_survived_a_failure_do_not_stand_for_their_row(ablated, dots):
    run_id = json.loads(api.report(ablated, "json"))["experiments"][0]["rows"][0]["runs"][1]
    (ablated / "runs" / run_id / "record.json").unlink()
    text = " ".join(evaluate(ablated, dots, "--variants", "tdc,full").out.split())
    assert "1 seed); full" in text and "Means of up to 2 seeds" in text
    (ablated / "runs" / run_id / "failure.txt").write_text("its loss became NaN")
    evaluate(ablated, dots, "--variants", "tdc").refused("'tdc'", "failed seed")


def test_every_function_takes_a_path_from_the_home_folder(dots, out, monkeypatch):
    monkeypatch.setenv("HOME", str(out.parent))
    monkeypatch.chdir(out)
    shutil.copy(dots / "test/clip5.mp4", out.parent)
    write_boxes(out.parent / "boxes.csv", {"": poses(10, 5)})
    assert len(api.results("~/out")) == 2
    written = api.predict("~/clip5.mp4", "tdc", "~/out", boxes="~/boxes.csv", save="~/drawn")
    assert {path.parent for path in written} == {out.parent / "drawn"}
    assert not (out / "~").exists()


def test_one_video_is_scored_whole(out, tmp_path):
    write_clip(tmp_path / "one" / "walk.mp4", 7, 60)
    assert "7 test frames" in evaluate(out, tmp_path / "one").out


@pytest.mark.parametrize("re_encoded", [False, True])
def test_frames_that_were_trained_on_are_no_test(dots, out, tmp_path, re_encoded):
    other = write_other(tmp_path / "other")
    labels = sorted(dots.glob("train/*.csv"))[0]
    shutil.copy(labels, other / "test/renamed.csv")
    if re_encoded:
        write_video(other / "test/renamed.avi", [picture(pose) for pose in poses(12, 99)])
    else:
        shutil.copy(labels.with_suffix(".mp4"), other / "test/renamed.mp4")
        (other / "test/renamed.csv").write_text(
            "frame,nose_x,nose_y,neck_x,neck_y\n0,80,20,80,40\n"
        )
    evaluate(out, other).refused("trained or validated on renamed", "no test")
    assert not (out / "evaluation.csv").exists()


@pytest.fixture(scope="module")
def predicted(dots, trained, tmp_path_factory):
    save = tmp_path_factory.mktemp("predicted") / "mine"
    for seed in (5, 6):
        boxes = write_boxes(save.parent / "boxes.csv", {"": poses(10, seed)})
        succeed(
            "predict",
            dots / f"test/clip{seed}.mp4",
            "--boxes",
            boxes,
            "--out",
            trained,
            "--save",
            save,
        )
    return save


def test_our_own_predictions_fed_back_give_the_tables_numbers(dots, out, predicted):
    finished = evaluate(out, dots, "--predictions", predicted, "--variants", "full")
    ours, outside = csv_rows(out / "evaluation.csv")
    assert scores(outside) == pytest.approx(scores(ours), abs=0.02)
    assert (outside["accuracy"], outside["label"]) == (ours["accuracy"], "mine (outside)")
    assert (outside["estimated_energy_j"], outside["params"]) == ("", "")
    assert "another tool's joints" in " ".join(finished.out.split())
    for words in (["report", "--format", "html", "--layers"], ["status"]):
        succeed(*words, "--out", out)


def test_missing_frames_are_misses(dots, tmp_path):
    lines = (dots / "test/clip5.csv").read_text().splitlines()
    (tmp_path / "clip5.csv").write_text("\n".join(lines[:6]))
    assert "count as misses" in " ".join(
        evaluate(tmp_path, dots, "--predictions", tmp_path / "clip5.csv").out.split()
    )
    (row,) = csv_rows(tmp_path / "evaluation.csv")
    assert [row[name] for name in ("accuracy", "precision", "recall", "error_px")] == [
        "0.25",
        "1.0",
        "0.25",
        "",
    ]


def test_predictions_for_other_data_are_refused(dots, tmp_path):
    write_clip(tmp_path / "elsewhere.mp4")
    evaluate(tmp_path, dots, "--predictions", tmp_path / "elsewhere.csv").refused(
        "no test frame", "elsewhere", "clip5"
    )
    (tmp_path / "clip5.csv").write_text("frame,nose_x,nose_y\n0,0.5,0.2\n")
    evaluate(tmp_path, dots, "--predictions", tmp_path / "clip5.csv").refused("not in the pixels")
    (tmp_path / "r.json").write_text('{"annotations": []}')
    evaluate(tmp_path, dots, "--predictions", tmp_path / "r.json").refused("r.json", "no list")
    assert not list(tmp_path.glob("experiments/*"))


def test_coco_results_are_paired_with_the_nearest_people(tmp_path):
    def keypoints(pose, shift=0):
        points = pose[[JOINTS.index(name) for name in COCO_NAMES]] + shift
        return np.nan_to_num(np.column_stack([points, 1 + 0 * points[:, 0]])).ravel().tolist()

    left, right = poses(1, 1)[0], poses(1, 2)[0] + np.array([160, 0])
    write_picture(
        tmp_path / "data/a.png", cv2.max(picture(left, (320, 120)), picture(right, (320, 120)))
    )
    people = [
        {"id": n, "image_id": 7, "category_id": 1, "keypoints": keypoints(x)}
        for n, x in enumerate((left, right))
    ]
    labels = {"images": [{"id": 7, "file_name": "a.png"}], "annotations": people}
    write_json(
        tmp_path / "data/test.json", labels | {"categories": [{"id": 1, "keypoints": COCO_NAMES}]}
    )
    # The tolerance is about 8 px, so only the person on the right is hit.
    found = [keypoints(right, 1), keypoints(left, 10), keypoints(left, 300)]
    write_json(tmp_path / "r.json", [{"image_id": 7.0, "keypoints": x, "score": 1} for x in found])
    assert (
        evaluate(tmp_path / "out", tmp_path / "data", "--predictions", tmp_path / "r.json").status
        == 0
    )
    (row,) = csv_rows(tmp_path / "out/evaluation.csv")
    assert (float(row["accuracy"]), float(row["error_px"])) == (0.5, pytest.approx(5.5 * 2**0.5))
