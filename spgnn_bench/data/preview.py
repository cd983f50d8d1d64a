"""A contact sheet of labelled people, on which a wrong mapping of joints is seen at a glance."""

from concurrent.futures import ThreadPoolExecutor
from itertools import batched

import cv2
import numpy as np

from spgnn_bench.data.clips import Damage, Dataset, Image
from spgnn_bench.data.crops import cut_crop
from spgnn_bench.data.drawing import draw_caption, draw_skeleton
from spgnn_bench.data.index import build_index
from spgnn_bench.errors import InputError
from spgnn_bench.skeleton import INDEX, SIDES, side_colour, with_neck

COLUMNS, ROWS, TILE_PX, LEGEND_PX = 6, 4, 224, 20
# Wider than the network's view, to show that the labels sit on the right person.
MARGIN = 1.15


def contact_sheet(dataset: Dataset) -> bytes:
    """Return a PNG of people taken evenly from the whole data set."""
    index, _ = build_index(dataset)
    if not len(index):
        raise InputError(
            f"No frame of {dataset.name} has joints that span a box. See `spgnn-bench data check`."
        )
    index = index[np.unique(np.linspace(0, len(index) - 1, COLUMNS * ROWS).round().astype(int))]
    joints_NJ2 = (index.to_view(with_neck(index.keypoints_NJ2)) / MARGIN + 1) * TILE_PX / 2 - 0.5

    def tiles_of(number: int) -> list[Image]:
        clip, rows = dataset.clips[number], np.flatnonzero(index.clip_N == number)
        images, tiles = clip.media.read(index.frame_N[rows].tolist()), []
        for row in rows:
            image = next(images, Damage("", ""))
            tile = np.zeros((TILE_PX, TILE_PX, 3), np.uint8)
            if isinstance(image, Damage):
                draw_caption(tile[TILE_PX - LEGEND_PX :], "unreadable", colour=(80, 80, 255))
            else:
                x, y = index.centre_N2[row].tolist()
                tile[:] = cut_crop(image, x, y, MARGIN * float(index.side_N[row]), TILE_PX)[
                    ..., ::-1
                ]
            draw_skeleton(tile, joints_NJ2[row])
            draw_caption(tile, f"{clip.split or ''} {clip.name[-24:]} {index.frame_N[row]}".strip())
            tiles.append(tile)
        return tiles

    with ThreadPoolExecutor() as pool:
        tiles = [tile for some in pool.map(tiles_of, np.unique(index.clip_N)) for tile in some]
    tiles += [np.zeros_like(tiles[0])] * (-len(tiles) % COLUMNS)
    legend = np.zeros((LEGEND_PX, COLUMNS * TILE_PX, 3), np.uint8)
    for place, side in enumerate(SIDES):
        colour = side_colour(INDEX[f"{side}_wrist"])[::-1]
        draw_caption(legend, f"the person's own {side}", place * TILE_PX, colour)
    lines = [np.hstack(row) for row in batched(tiles, COLUMNS)]
    return cv2.imencode(".png", np.vstack([legend, *lines]))[1].tobytes()
