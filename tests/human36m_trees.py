"""One generated Human3.6M scene, saved in each layout with that layout's quirks."""

from typing import NamedTuple

import h5py
import numpy as np
from cdflib.cdfwrite import CDF

from spgnn_bench.skeleton import JOINTS
from tests.scenes import HEIGHT, WIDTH, picture, poses, write_json, write_picture, write_video

FRAMES = 21
CAMERAS = ["54138969", "55011271", "58860488", "60457274"]
RAW = {
    "right_hip": 1, "right_knee": 2, "right_ankle": 3, "left_hip": 6, "left_knee": 7,
    "left_ankle": 8, "nose": 14, "left_shoulder": 17, "left_elbow": 18, "left_wrist": 19,
    "right_shoulder": 25, "right_elbow": 26, "right_wrist": 27,
}  # fmt: skip
SEVENTEEN = [0, 1, 2, 3, 6, 7, 8, 12, 13, 14, 15, 17, 18, 19, 25, 26, 27]
MMPOSE_NAMES = [
    "root (pelvis)", "left_hip", "left_knee", "left_foot", "right_hip", "right_knee", "right_foot",
    "spine", "thorax", "neck_base", "head", "left_shoulder", "left_elbow", "left_wrist",
    "right_shoulder", "right_elbow", "right_wrist",
]  # fmt: skip


class Take(NamedTuple):
    subject: int
    stem: str
    long_name: str
    action_id: int
    take: int
    camera: int
    action: str | None
    """None for a take that must be left out."""

    @property
    def poses(self):
        return poses(FRAMES, 1000 * self.subject + 10 * self.action_id + self.take)

    @property
    def raw(self):
        points = np.full((FRAMES, 32, 2), (80.0, 50.0))
        for name, raw in RAW.items():
            points[:, raw] = self.poses[:, JOINTS.index(name)]
        return points

    @property
    def size(self):
        return WIDTH, HEIGHT + 2 * (self.camera in (1, 4))

    def write_frames(self, name_of):
        for frame, pose in enumerate(self.poses):
            write_picture(name_of(frame + 1), picture(pose, self.size))


TAKES = [
    Take(1, "TakingPhoto 1", "TakingPhoto", 12, 1, 1, "Photo"),
    Take(1, "WalkingDog", "WalkingDog", 15, 2, 2, "WalkDog"),
    Take(5, "Sitting 1", "Sitting", 9, 1, 3, "Sitting"),
    Take(6, "Greeting", "Greeting", 5, 2, 4, "Greeting"),
    Take(7, "WalkTogether 1", "WalkingTogether", 16, 1, 1, "WalkTogether"),
    Take(8, "Eating 2", "Eating", 4, 1, 2, "Eating"),
    Take(9, "Greeting 1", "Greeting", 5, 1, 1, "Greeting"),
    Take(9, "SittingDown", "SittingDown", 10, 1, 2, "SittingDown"),
    Take(9, "Greeting", "Greeting", 5, 2, 1, None),
    Take(9, "SittingDown 1", "SittingDown", 10, 2, 2, None),
    Take(9, "Waiting 1", "Waiting", 13, 1, 3, None),
    Take(11, "Walking", "Walking", 14, 2, 4, "Walking"),
]


def write_cdf(path, points):
    path.parent.mkdir(parents=True, exist_ok=True)
    flat = points.reshape(1, len(points), -1).astype(np.float32)
    file = CDF(path, cdf_spec={"Majority": "Row_major"})
    spec = {"Variable": "Pose", "Data_Type": 21, "Num_Elements": 1, "Rec_Vary": True}
    file.write_var(spec | {"Dim_Sizes": list(flat.shape[1:])}, var_data=flat)
    file.close()


def downloaded(root):
    for take in TAKES:
        folder, stem = root / f"S{take.subject}", f"{take.stem}.{CAMERAS[take.camera - 1]}"
        images = [picture(pose, take.size) for pose in take.poses]
        # The videos outlast their labels, and one subject is as h36m-fetch unpacks it.
        write_video(folder / "Videos" / f"{stem}.mp4", images + [images[0] * 0] * 7)
        labels = "Poses_D2_Positions" if take.subject == 5 else "MyPoseFeatures/D2_Positions"
        write_cdf(folder / labels / f"{stem}.cdf", take.raw)
        write_cdf(folder / "MyPoseFeatures/D3_Positions" / f"{stem}.cdf", np.ones((FRAMES, 32, 3)))
    write_video(root / "S1/Videos/_ALL 1.54138969.mp4", images)
    write_cdf(root / "S1/MyPoseFeatures/D2_Positions/_ALL 1.54138969.cdf", take.raw)
    (root / "S11/Videos/Directions.54138969.mp4").write_bytes(b"corrupt" * 99)
    write_cdf(root / "S11/MyPoseFeatures/D2_Positions/Directions.54138969.cdf", take.raw)
    return root


def _mmpose_rows(root):
    rows = {"train": [], "test": []}
    for take in TAKES:
        clip = f"S{take.subject}_{take.stem.replace(' ', '_')}.{CAMERAS[take.camera - 1]}"
        pattern = f"S{take.subject}/{clip}/{clip}_{{:06d}}.jpg"
        take.write_frames(lambda number, pattern=pattern: root / "images" / pattern.format(number))
        for frame, raw in enumerate(take.raw):
            part = np.column_stack([raw[SEVENTEEN], np.ones(17)])
            rows["test" if take.subject > 8 else "train"].append((pattern.format(frame + 1), part))
    return rows


def mmpose_npz(root):
    (folder := root / "annotation_body3d/fps50").mkdir(parents=True)
    for split, rows in _mmpose_rows(root).items():
        names, parts = zip(*rows, strict=True)
        np.savez(folder / f"h36m_{split}.npz", imgname=names, part=parts)
    (folder / "cameras.pkl").write_bytes(b"never opened")
    return root


def mmpose_json(root):
    for split, rows in _mmpose_rows(root).items():
        # A file name is either the whole path or only its last part.
        names = [name if split == "train" else name.rpartition("/")[2] for name, _ in rows]
        content = {
            "images": [{"id": i, "file_name": name} for i, name in enumerate(names)],
            "annotations": [
                {"id": i, "image_id": i, "category_id": 1, "keypoints": part.ravel().tolist()}
                for i, (_, part) in enumerate(rows)
            ],
            "categories": [{"id": 1, "name": "person", "keypoints": MMPOSE_NAMES}],
        }
        write_json(root / f"annotation_body2d/h36m_coco_{split}.json", content)
    return root


def fetch(root, kept=range(FRAMES)):
    for take in TAKES:
        folder = root / f"processed/S{take.subject}/{take.long_name}-{take.take}"
        camera = CAMERAS[take.camera - 1]
        pictures = folder / "imageSequence" / camera
        take.write_frames(lambda number, pictures=pictures: pictures / f"img_{number:06d}.jpg")
        with h5py.File(folder / "annot.h5", "w") as file:
            file["pose/2d"], file["frame"] = take.raw[list(kept)], np.array(kept) + 1
            file["camera"] = np.full(len(kept), int(camera))
    return root


def moon(root):
    rotation, _ = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))
    t, focal, centre = np.array([1800.0, -900.0, 4500.0]), 1147.0, np.array([75.0, 55.0])
    for subject in {take.subject for take in TAKES}:
        images, annotations, joints = [], [], {}
        for take in (take for take in TAKES if take.subject == subject):
            clip = f"s_{subject:02d}_act_{take.action_id:02d}_subact_{take.take:02d}"
            clip += f"_ca_{take.camera:02d}"
            take.write_frames(lambda n, clip=clip: root / f"images/{clip}/{clip}_{n:06d}.jpg")
            for frame, raw in enumerate(take.raw[:, SEVENTEEN]):
                depth = np.linspace(4000, 5000, 17)[:, None]
                seen = np.hstack([(raw - centre) * depth / focal, depth])
                # Both meanings of t occur: R X + t, and R (X - t).
                world = (seen - t) @ rotation if subject < 7 else seen @ rotation + t
                frames = joints.setdefault(take.action_id, {}).setdefault(take.take, {})
                frames[frame] = world.tolist()
                box = [*raw.min(axis=0), *np.ptp(raw, axis=0)]
                annotations.append({"id": len(images), "image_id": len(images), "bbox": box})
                images.append({
                    "id": len(images), "file_name": f"{clip}/{clip}_{frame + 1:06d}.jpg",
                    "subject": subject, "action_idx": take.action_id, "subaction_idx": take.take,
                    "cam_idx": take.camera, "frame_idx": frame,
                })  # fmt: skip
        camera = {"R": rotation.tolist(), "t": t.tolist(), "f": [focal] * 2, "c": centre.tolist()}
        contents = {
            "data": {"images": images, "annotations": annotations},
            "camera": dict.fromkeys("1234", camera),
            "joint_3d": joints,
        }
        for kind, content in contents.items():
            write_json(root / f"annotations/Human36M_subject{subject}_{kind}.json", content)
    return root


LAYOUTS = [downloaded, mmpose_npz, mmpose_json, fetch, moon]
