"""What only a real GPU can show. `make gpu-check` runs these."""

import json

import numpy as np
import pytest
import torch

from spgnn_bench.config import resolve
from spgnn_bench.model.network import PoseNetwork
from spgnn_bench.runtime import crop_feed
from spgnn_bench.training.batches import Batches
from spgnn_bench.training.lessons import Lessons
from spgnn_bench.training.trainer import Trainer
from tests.conftest import csv_rows, succeed, tiny_flags
from tests.test_batches import recipe
from tests.test_captured_step import train_network

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
CARD, HOST = torch.device("cuda", 0), torch.device("cpu")


@pytest.mark.parametrize("is_resident", [False, True])
def test_the_card_gets_the_same_batches_as_the_host(data, monkeypatch, is_resident):
    monkeypatch.setattr(crop_feed, "should_keep_on_gpu", lambda *_: is_resident)
    feeds = (crop_feed.CropFeed(data.cache, device) for device in (CARD, HOST))
    streams = (Batches(data.index.of("train"), feed, recipe(), 0).at(range(8)) for feed in feeds)
    for on_card, on_host in zip(*streams, strict=True):
        for ours, expected in zip(on_card, on_host, strict=True):
            np.testing.assert_allclose(ours.cpu().float(), expected.float(), atol=0.1)


def test_a_step_never_makes_the_host_wait(data):
    settings = resolve("quick", {"head": "graph", "threshold": "literal", "end_to_end": True})
    lessons = Lessons(data.index, crop_feed.CropFeed(data.cache, CARD), recipe(), 0)
    trainer = Trainer("network", PoseNetwork(settings, "fp16").to(CARD), lessons, None)
    batches = lessons.at(range(4))
    trainer.learn(next(batches), 1e-3)
    torch.cuda.set_sync_debug_mode("error")
    try:
        for batch in batches:
            trainer.learn(batch, 1e-3)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert trainer.epoch_loss.isfinite()


@pytest.mark.parametrize(
    ("dtype", "compile"),
    [("auto", "off"), ("fp16", "off"), pytest.param("auto", "on", id="compiled")],
)
def test_the_network_learns_on_the_card(dots, tmp_path, dtype, compile):
    long = {"epochs": 10, "steps_per_epoch": 12, "batch_clips": 4, "width": 16, "flip": 0}
    flags = tiny_flags(dots, tmp_path, dtype=dtype, compile=compile, energy_rounds=0, **long)
    succeed("ablate", "--variants", "full", *flags, "--device", "cuda")
    record = json.loads(next(tmp_path.glob("runs/*/record.json")).read_text())
    assert (record["device_type"], record["training"]["compiled"]) == ("cuda", compile == "on")
    assert float(csv_rows(tmp_path / "ablation.csv")[0]["accuracy"]) > 0.9


@pytest.mark.parametrize("dtype", ["fp32", "bf16", "fp16"])
def test_captured_steps_match_eager_steps(data, dtype):
    expected, actual = (train_network(data, CARD, dtype, use_graph) for use_graph in (False, True))
    assert [epoch.loss for epoch in actual.history] == pytest.approx(
        [epoch.loss for epoch in expected.history], rel=0.03
    )
