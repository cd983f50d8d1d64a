"""Generated data: videos in which each joint is a dot of its own colour."""

import csv
import json
import struct

import cv2
import numpy as np

from spgnn_bench.data.mannequin.motion import animate
from spgnn_bench.data.mannequin.scene import Scene, film
from spgnn_bench.skeleton import JOINTS

WIDTH, HEIGHT = 160, 120
RED, BLUE = (0, 0, 255), (255, 0, 0)
# A person facing the camera, so that their right is on the picture's left.
BODY = {
    "nose": (80, 20),
    "right_shoulder": (68, 35), "right_elbow": (58, 48), "right_wrist": (48, 60),
    "left_shoulder": (92, 35), "left_elbow": (102, 48), "left_wrist": (112, 60),
    "right_hip": (73, 65), "right_knee": (71, 83), "right_ankle": (69, 100),
    "left_hip": (87, 65), "left_knee": (89, 83), "left_ankle": (91, 100),
}  # fmt: skip


def poses(frames, seed=0):
    """Return (frames, 18, 2) joints that drift a little, in halves of a pixel."""
    rng = np.random.default_rng(seed)
    joints = np.array([BODY.get(name, (np.nan, np.nan)) for name in JOINTS], float)
    drift = np.cumsum(rng.uniform(-1, 1, (frames, 1, 2)), axis=0).clip(-8, 8)
    return np.round(2 * (joints + drift + rng.uniform(-2, 2, (1, 18, 2)))) / 2


def picture(pose, size=(WIDTH, HEIGHT)):
    """Draw the right side red, the left blue and the nose green."""
    image = np.full((size[1], size[0], 3), 60, np.uint8)
    for name, point in zip(JOINTS, pose, strict=True):
        if not np.isnan(point[0]):
            colour = RED if "right" in name else BLUE if "left" in name else (0, 255, 0)
            cv2.circle(image, (point * 2).astype(int).tolist(), 8, colour, cv2.FILLED, shift=1)
    return image


def write_video(path, images):
    path.parent.mkdir(parents=True, exist_ok=True)
    code = cv2.VideoWriter.fourcc(*("MJPG" if path.suffix == ".avi" else "mp4v"))
    writer = cv2.VideoWriter(str(path), code, 25, images[0].shape[1::-1])
    assert writer.isOpened()
    for image in images:
        writer.write(image)
    writer.release()


def write_picture(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix, image)[1].tobytes())


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))


def write_clip(path, frames=12, seed=0, **columns):
    """Write `path` as a video with its CSV, and return the poses."""
    clip = poses(frames, seed)
    write_video(path, [picture(pose) for pose in clip])
    with path.with_suffix(".csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["frame", *columns, *(f"{name}_{axis}" for name in BODY for axis in "xy")])
        for frame, pose in enumerate(clip):
            cells = [value for name in BODY for value in pose[JOINTS.index(name)]]
            writer.writerow([frame, *columns.values(), *cells])
    return clip


def set_display_matrix(video, a, b, c, d):
    """Have a player show (x, y) at (ax + cy, bx + dy). The file keeps its size."""
    content = bytearray(video.read_bytes())
    struct.pack_into(
        ">5i", content, content.index(b"tkhd") + 44, *(x << 16 for x in (a, b, 0, c, d))
    )
    video.write_bytes(content)


def take(seed, frames=1, room=None):
    """Return the (picture, pose) of each frame of a slow mannequin, in a cluttered room."""
    rng = np.random.default_rng(seed)
    start, end = film(animate("upright", 2, rng, rng), rng)
    points = start + (end - start) * np.arange(frames)[:, None, None] / 8
    scene = Scene("", points, (seed, 0), (seed if room is None else room, 1))
    return list(zip(scene.read(range(frames)), scene.keypoints(), strict=True))


def write_coco(file, shots, folder="images", **extra):
    """Write a {name: (picture, pose)} as COCO stills, under the label file's own folder."""
    images, people = [], []
    for number, (name, (image, pose)) in enumerate(shots.items()):
        write_picture(file.parent / folder / name, image)
        images.append({"id": number, "file_name": name})
        values = np.nan_to_num(np.column_stack([pose, 2 * ~np.isnan(pose[:, 0])])).ravel().tolist()
        people.append({"id": number, "image_id": number, "category_id": 1, "keypoints": values})
    categories = [{"id": 1, "keypoints": JOINTS}]
    annotations = [person | extra for person in people]
    write_json(file, {"images": images, "annotations": annotations, "categories": categories})
    return file.parent


def write_folder(root, train=4, val=1, test=2, frames=10):
    splits = ["train"] * train + ["val"] * val + ["test"] * test
    for seed, split in enumerate(splits):
        write_clip(root / split / f"clip{seed}.mp4", frames, seed, action=("walk", "sit")[seed % 2])
    return root
