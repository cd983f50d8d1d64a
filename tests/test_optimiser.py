import copy

import pytest
import torch
from torch import nn

from spgnn_bench.model.network import PoseNetwork
from spgnn_bench.runtime.crop_feed import CropFeed
from spgnn_bench.training.lessons import Lessons
from spgnn_bench.training.optimiser import Optimiser, orthogonalised
from spgnn_bench.training.side_thread import weight_gradients_aside
from spgnn_bench.training.trainer import Trainer
from tests.test_batches import recipe, resolve
from tests.test_network import crops, network


def test_without_muon_it_is_torchs_adamw():
    torch.manual_seed(0)
    ours = nn.Sequential(nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4))
    theirs = copy.deepcopy(ours)
    weight, *rest = theirs.parameters()
    groups = [{"params": [weight], "weight_decay": 0.05}, {"params": rest, "weight_decay": 0}]
    reference = torch.optim.AdamW(groups, lr=0.01, betas=(0.9, 0.99))
    optimiser = Optimiser(dict(ours.named_parameters()), recipe("paper"))
    for _ in range(5):
        for one, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            other.grad = (gradient := torch.randn_like(one)).clone()
            one.grad = gradient
        optimiser.step(0.01)
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("shape", [(8, 4, 3, 3), (24, 6, 1, 1)])
def test_on_a_convolution_it_is_torchs_muon(shape):
    torch.manual_seed(0)
    ours = nn.Parameter(torch.randn(shape))
    theirs = nn.Parameter(ours.detach().flatten(1).clone())
    start = theirs.detach().clone()
    reference = torch.optim.Muon([theirs], lr=0.025, weight_decay=0.4, momentum=0.9, ns_steps=4)
    optimiser = Optimiser({"conv.weight": ours}, recipe(muon_scale=2.5, muon_decay=0.4))
    for _ in range(3):
        ours.grad = torch.randn(shape)
        theirs.grad = ours.grad.flatten(1).clone()
        optimiser.step(0.01)
        reference.step()
    # torch iterates in bf16.
    assert (ours.flatten(1) - theirs).norm() < 0.03 * (theirs - start).norm()


def test_orthogonalising_brings_every_singular_value_near_one():
    values = torch.linalg.svdvals(orthogonalised(torch.diag(torch.tensor([5.0, 1.0, 0.2]))[None]))
    assert ((values > 0.6) & (values < 1.3)).all()


@pytest.mark.parametrize("changes", [{}, {"trunk": "spiking"}, {"trunk": "movepose"}])
def test_the_side_thread_gives_autograds_gradients(changes):
    built, clips = network("rfm", module_dilations=[2, 3, 4], **changes).train(), crops()

    def gradients(collect):
        built.zero_grad()
        built(clips).trunk_pose_BTJ3.square().sum().backward()
        collect()
        return [parameter.grad for parameter in built.trunk.parameters()]

    with weight_gradients_aside(built) as collect:
        aside = gradients(collect)
    torch.testing.assert_close(aside, gradients(lambda: None), atol=1e-4, rtol=1e-3)


def trainer_of(data, number_format="fp32", **changes):
    lessons = Lessons(data.index, CropFeed(data.cache, torch.device("cpu")), recipe(**changes), 0)
    built = PoseNetwork(resolve("quick", {"width": 8}), number_format, with_head=False)
    return Trainer("trunk", built, lessons, None)


def test_the_average_reaches_back_over_its_share_of_the_steps(data):
    trainer, seen = trainer_of(data, averaging=1), []
    for batch in trainer.lessons.at(range(3)):
        trainer.learn(batch, 0.01)
        trainer.step += 1
        seen.append(trainer.network.trunk.heatmaps.weight.detach().clone())
    torch.testing.assert_close(trainer.average["trunk.heatmaps.weight"], sum(seen) / 3)


def test_a_step_that_overflows_in_fp16_spoils_no_weight(data):
    trainer = trainer_of(data, "fp16", batch_clips=2)
    trainer.scaler = torch.amp.GradScaler("cpu", init_scale=1e30)
    before = trainer.network.trunk.heatmaps.weight.clone()
    trainer.learn(next(trainer.lessons.at([0])), 0.01)
    assert torch.equal(trainer.network.trunk.heatmaps.weight, before)
    assert all(x.isfinite().all() for x in [*trainer.network.parameters()])
    assert all(x.isfinite().all() for x in trainer.optimiser.state.values())
    assert trainer.scaler.get_scale() == pytest.approx(5e29)
