import csv
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spgnn_bench.data.readers import read_dataset, source
from spgnn_bench.data.readers.joint_names import match_joint
from spgnn_bench.skeleton import INDEX, JOINTS
from tests.conftest import cli, csv_rows, succeed
from tests.scenes import write_clip

HEADER = "frame,left_wrist_x,left_wrist_y,nose_x,nose_y\n"


def labels_of(tmp_path, text):
    (file := tmp_path / "clip.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return cli("data", "labels", file)


@st.composite
def spelling(draw, joint):
    side, _, part = joint.rpartition("_")
    words = [draw(st.sampled_from([side, side[:1]])), part] if side else [part]
    case = draw(st.sampled_from([str.lower, str.upper, str.title]))
    between = draw(st.sampled_from(["", "_", " ", "-", "."]))
    return between.join(map(case, draw(st.permutations(words))))


@given(st.data())
def test_every_usual_spelling_finds_its_joint(data):
    for joint in JOINTS:
        assert match_joint(data.draw(spelling(joint))) == INDEX[joint]


@pytest.mark.parametrize(
    "name",
    ["wrist", "left", "head", "neck_base", "left_foot", "left_heel", "mid_hip", "left_eye_inner"],
)
def test_other_names_match_nothing(name):
    assert match_joint(name) is None


@given(data=st.data())
def test_a_csv_as_people_save_it_reads_like_the_clean_one(tmp_path_factory, data):
    def pick(*choices):
        return data.draw(st.sampled_from(choices))

    joints = data.draw(st.lists(st.sampled_from(JOINTS), min_size=2, max_size=4, unique=True))
    frames = data.draw(st.lists(st.integers(0, 3000), min_size=1, max_size=5, unique=True))
    number = (
        st.integers(-2000, 400_000)
        .filter(lambda x: x not in (0, -100))
        .map(lambda hundredths: hundredths / 100)
    )
    delimiter, mark = pick(",", ";", "\t"), pick(".", ",")
    empty, pad = pick("", "NaN", "nan", "N/A", " "), pick("", " ")
    expected = np.full((len(frames), 18, 2), np.nan, np.float32)
    header = [pick("frame", "Frame", " FRAME "), "remark"]
    header += [
        f"{pad}{data.draw(spelling(j))}{pick('_', ' ')}{axis}"
        for j in joints
        for axis in pick("xy", "XY")
    ]
    table = [header]
    for row, frame in enumerate(frames):
        table.append([pick(str(frame), f"{frame}{mark}0"), pick("", 'né; à, "b"\nc')])
        for joint in joints:
            point = (
                data.draw(st.tuples(number, number)) if joint == joints[0] or pick(0, 1) else None
            )
            expected[row, INDEX[joint]] = point or np.nan
            table[-1] += [f"{pad}{x}".replace(".", mark) for x in point] if point else [empty] * 2
    order = data.draw(st.permutations(range(len(header))))
    text = io.StringIO()
    text.write(pick("", "\ufeff") + pick("", "Session 3, frame rate 50\n\n", f"sep={delimiter}\n"))
    writer = csv.writer(
        text, delimiter=delimiter, lineterminator=pick("\n", "\r\n"), quoting=pick(0, 1)
    )
    for cells in table:
        writer.writerows(
            [[cells[column] for column in order], *pick([], [[]], [[""] * len(order)])]
        )
    (file := tmp_path_factory.mktemp("é d") / "prise à 2.csv").write_bytes(text.getvalue().encode())

    (clip,) = read_dataset(file).clips

    assert clip.frames_N.tolist() == sorted(frames)
    np.testing.assert_array_equal(clip.keypoints_NJ2, expected[np.argsort(frames)])


@pytest.mark.parametrize(
    ("row", "x"),
    [('0;1.234,5;2,5;3;4', 1234.5), ('0;1,234.5;2.5;3;4', 1234.5), ("0;1,234;2,5;3;4", 1.234),
     ("0;1,234;2.5;3;4", 1234), ("0;1.234;2;3;4", 1.234), ("0;123,456;2;3;4", 123.456),
     ("0;1 234,5;2;3;4", 1234.5), ("0;1,2E+2;2;3;4", 120)],
)  # fmt: skip
def test_thousands_are_told_from_decimals(tmp_path, row, x):
    finished = labels_of(tmp_path, f"{HEADER.replace(',', ';')}{row}\n")
    assert float(csv_rows(finished.out)[0]["left_wrist_x"]) == pytest.approx(x)


@pytest.mark.parametrize(
    ("text", "phrases"),
    [
        (HEADER + '0,"1,234",2,3,4\n', ["line 2", "thousands or decimals"]),
        (HEADER + "0,1,5,2,5,3,5,4,5\n", ["line 2", "9 cells", "semicolons"]),
        (HEADER + "0,1,2,3,4\n\n1,one,2,3,4\n", ["line 4", "left_wrist_x is 'one'"]),
        (HEADER + "0,1,2,3,4\n0,5,6,7,8\n", ["line 3", "line 2", "person"]),
        (HEADER + "0,1,,3,4\n", ["line 2", "only one of x and y"]),
        (HEADER + "0,inf,2,3,4\n", ["line 2", "inf"]),
        (HEADER + "-1,1,2,3,4\n", ["line 2", "frame is '-1'"]),
        (HEADER + "0.5,1,2,3,4\n", ["line 2", "frame is '0.5'"]),
        (HEADER + ",1,2,3,4\n", ["line 2", "frame is ''"]),
        (HEADER + "0,1,2,3,4\n1,1,2", ["line 3", "middle of a row"]),
        (HEADER + '0,"1,2,3,4\n1,1,2,3,4\n', ["quotation marks"]),
        ("frame,nose_x,nose_y,Nose X\n0,1,2,3\n", ["line 1", "two columns give nose_x"]),
        ("frame,nose_x\n0,1\n", ["line 1", "no nose_y"]),
        ("frame,tail_x,tail_y\n0,1,2\n", ["line 1", "joints.toml"]),
        ("nose_x,nose_y\n1,2\n", ["'frame' column"]),
        ((HEADER + "0,1,2,3,4 é\n").encode("cp1252"), ["line 2", "Save the file as UTF-8"]),
    ],
)
def test_an_ambiguous_file_is_refused_by_name_line_and_cause(tmp_path, text, phrases):
    labels_of(tmp_path, text).refused("clip.csv", *phrases)


def test_printed_labels_read_back_unchanged_and_formulas_stay_text(tmp_path):
    write_clip(tmp_path / "data/train/=1+1.mp4", subject="@Zoë", action="-sit, then | stand")
    write_clip(tmp_path / "data/test/=1+1.mp4", seed=1, person="'=2")
    printed = succeed("data", "labels", tmp_path / "data").out

    first = csv_rows(printed)[0]
    assert list(first)[:3] == ["split", "clip", "frame"]
    assert (first["split"], first["clip"], first["subject"]) == ("train", "'=1+1", "'@Zoë")
    assert labels_of(tmp_path, printed).out == printed


def test_people_are_kept_apart(tmp_path):
    text = "person," + HEADER + "b,0,1,2,3,4\n1.0,1,5,6,7,8\n1,0,9,9,9,9\n"
    rows = csv_rows(labels_of(tmp_path, text).out)
    found = [(row["person"], row["frame"], row["nose_x"]) for row in rows]
    assert found == [("1", "0", "9.0"), ("1", "1", "7.0"), ("b", "0", "3.0")]


def test_a_joint_map_names_what_we_cannot_know(tmp_path):
    (tmp_path / "joints.toml").write_text('"Main G" = "left_wrist"\nnose = ""\n')
    (row,) = csv_rows(labels_of(tmp_path, "frame,main_g_x,main_g_y,nose_x,nose_y\n0,1,2,3,4\n").out)
    assert (row["left_wrist_y"], row["nose_x"]) == ("2.0", "")
    (tmp_path / "joints.toml").write_text('hand = "left_hand"\n')
    labels_of(tmp_path, HEADER).refused("joints.toml", "no joint 'left_hand'")


def test_a_label_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(source.MAX_LABEL_BYTES + 1)
    cli("data", "labels", tmp_path / "huge.csv").refused("huge.csv", "at most 2 GB")


@pytest.mark.parametrize("value", [0, -1])
def test_a_repeated_placeholder_is_no_joint(tmp_path, value):
    finished = labels_of(tmp_path, HEADER + "".join(f"{n},{value},{value},3,4\n" for n in range(3)))
    assert [(row["left_wrist_x"], row["nose_x"]) for row in csv_rows(finished.out)] == [
        ("", "3.0")
    ] * 3
    assert "taken as unlabelled" in finished.err


def test_the_data_folders_own_name_does_not_outrank_a_split_column(tmp_path):
    write_clip(tmp_path / "training/a.mp4", split="test")
    assert read_dataset(tmp_path / "training").clips[0].split == "test"
