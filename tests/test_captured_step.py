from functools import partial

import pytest
import torch

from spgnn_bench.config import resolve
from spgnn_bench.config.recipe import make_recipe
from spgnn_bench.model.network import PoseNetwork
from spgnn_bench.runtime.compiling import should_capture_steps
from spgnn_bench.runtime.crop_feed import CropFeed
from spgnn_bench.runtime.predictor import Predictor
from spgnn_bench.training.lessons import Lessons
from spgnn_bench.training.trainer import Trainer
from tests.pretend_card import CUDA, pretend_card

SETTINGS = {
    "head": "graph", "threshold": "literal", "end_to_end": True, "width": 8, "head_width": 8,
    "batch_clips": 2, "epochs": 3, "steps_per_epoch": 5, "validate_every": 1,
    "learning_rate": 0.004,
}  # fmt: skip


def train_network(data, device, dtype, use_graph):
    """Train for three epochs, each at another learning rate, with validation in between."""
    settings = resolve("quick", SETTINGS)
    recipe = make_recipe(settings, 1, trunk=True, head=True, memory=True)
    lessons = Lessons(data.index, CropFeed(data.cache, device), recipe, 0)
    torch.manual_seed(0)
    network = PoseNetwork(settings, dtype).to(device)
    trainer = Trainer("network", network, lessons, partial(Predictor, settings=settings), use_graph)
    list(trainer.steps())
    return trainer


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a real GPU")
@pytest.mark.parametrize("dtype", ["fp32", "fp16"])
def test_captured_steps_equal_eager_steps_with_fewer_launches(data, dtype):
    with pretend_card() as log:
        expected, actual = (train_network(data, CUDA, dtype, flag) for flag in (False, True))
        assert actual.history == expected.history
        for name, tensor in expected.best_weights.items():
            assert torch.equal(actual.best_weights[name].cpu(), tensor.cpu()), name

        (batch,) = actual.lessons.at([0])
        launch_counts = []
        for trainer in (expected, actual):
            log.launches = 0
            trainer.learn(batch, trainer.recipe.rate(3))
            launch_counts.append(log.launches)
    # Five copies into the static batch, one replay, and the weight average.
    assert launch_counts[1] == 7
    assert launch_counts[0] > 1000


@pytest.mark.parametrize(
    ("overrides", "steps", "device", "expected"),
    [
        ({"cuda_graph": "auto"}, 100, "cuda", True),
        ({"cuda_graph": "auto"}, 99, "cuda", False),
        ({"cuda_graph": "on"}, 100, "cpu", False),
        ({}, 100, "cuda", False),
        ({"head": "module:Head", "cuda_graph": "auto"}, 100, "cuda", False),
        ({"head": "module:Head", "cuda_graph": "on"}, 1, "cuda", True),
    ],
)
def test_should_capture_steps(overrides, steps, device, expected):
    assert (
        should_capture_steps(resolve("quick", overrides), steps, torch.device(device)) == expected
    )
