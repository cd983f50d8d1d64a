"""The Python API in brief: python examples/notebook.py [VIDEO]"""

import sys

import torch

from spgnn_bench import api

# Two epochs keep the example short. Leave `epochs` out for numbers that mean something.
table = api.run_study("controls", epochs=2, out="results")
print(table[["label", "accuracy", "trunk_accuracy", "estimated_energy_j"]])

network = api.load_network("full", out="results")
clips = torch.randint(0, 256, (8, 4, 64, 64, 3), dtype=torch.uint8)
print("poses:", tuple(network(clips).pose_BTJ3.shape))

figures = api.measure_callable(lambda: network(clips), 32, device="cpu", rounds=2, window_s=0.5)
print(f"{figures['frames_per_s']:,.0f} frames/s; joules: {figures['energy_j'] or 'not measured'}")

for video in sys.argv[1:]:
    print(*api.predict(video, "full", out="results", save="predictions"))
