import sys

import pytest
import timm
import torch
from safetensors.torch import load_file

from spgnn_bench import api
from spgnn_bench.config import resolve
from spgnn_bench.model.network import PoseNetwork
from spgnn_bench.model.trunks import pretrained
from tests.conftest import cli, create_published_model, csv_rows, succeed, tiny_flags

RESNET = "timm:resnet18.a1_in1k"


def no_network(*_, **__):
    raise ConnectionError


@pytest.mark.parametrize("name", ["resnet18.a1_in1k", "vit_tiny_patch16_224.augreg_in21k"])
def test_a_backbone_gets_its_own_normalisation_and_gives_a_cell_for_four_pixels(name):
    network, seen = PoseNetwork(resolve("quick", {"trunk": f"timm:{name}", "crop_px": 32})), []
    network.trunk.body.backbone.register_forward_pre_hook(lambda _, x: seen.append(x[0]))
    output = network(torch.full((1, 2, 32, 32, 3), 51))
    about = timm.models.get_pretrained_cfg(name)
    expected = (0.2 - torch.tensor(about.mean)) / torch.tensor(about.std)
    torch.testing.assert_close(seen[0][0, :, 0, 0], expected)
    assert output.log_maps_BTJP.shape[-1] == 8 * 8


@pytest.fixture
def disconnect_hub(monkeypatch, tmp_path):
    """Return a function that makes every download fail, and optionally empties the hub's cache."""

    def disconnect(empty_cache):
        pretrained.published_weights.cache_clear()
        monkeypatch.setattr("timm.models._hub.hf_hub_download", no_network)
        if empty_cache:
            monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))

    return disconnect


def test_run_starts_from_published_weights_and_loads_without_them(dots, tmp_path, disconnect_hub):
    published = create_published_model(RESNET.removeprefix("timm:")).eval()
    flags = tiny_flags(dots, tmp_path, trunk=RESNET, learning_rate=1e-9)
    succeed("ablate", "--variants", "tdc", *flags)
    (row,) = csv_rows(tmp_path / "ablation.csv")
    assert row["estimate_is_lower_bound"] == "False"
    (weights_file,) = tmp_path.glob("runs/*/weights.safetensors")
    actual = load_file(weights_file)["trunk.body.backbone.model.layer2.0.conv1.weight"]
    torch.testing.assert_close(actual, published.layer2[0].conv1.weight, atol=1e-5, rtol=0)

    disconnect_hub(empty_cache=True)
    backbone = api.load_network("tdc", tmp_path).trunk.body.backbone
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in backbone.modules())
    cli("ablate", *tiny_flags(dots, tmp_path / "new", trunk=RESNET)).refused("huggingface.co")


def test_dry_run_downloads_nothing(dots, tmp_path, disconnect_hub):
    disconnect_hub(empty_cache=True)
    output = succeed("ablate", "--dry-run", *tiny_flags(dots, tmp_path, trunk=RESNET)).out
    assert "not in the Hugging Face cache" in " ".join(output.split())
    assert "Time estimate" in output


def test_dry_run_finds_finished_runs_from_cached_weights(dots, tmp_path, disconnect_hub):
    create_published_model(RESNET.removeprefix("timm:"))
    command = ["ablate", "--variants", "tdc", *tiny_flags(dots, tmp_path, trunk=RESNET)]
    succeed(*command)
    disconnect_hub(empty_cache=False)
    assert "1 done, 0 partial, 0 to do" in succeed(*command, "--dry-run").out


def test_cached_weights_equal_those_that_timm_downloads():
    expected = create_published_model(RESNET.removeprefix("timm:")).state_dict()
    pretrained.published_weights.cache_clear()
    actual = pretrained.published_weights(RESNET, 128)
    assert len(actual) == 90
    for name, tensor in actual.items():
        assert torch.equal(tensor, expected[name.removeprefix("model.")])


def test_without_timm_or_such_a_model_the_error_says_what_to_do(dots, tmp_path, monkeypatch):
    cli("ablate", *tiny_flags(dots, tmp_path, trunk="timm:resnet19")).refused("list_models")
    monkeypatch.setitem(sys.modules, "timm", None)
    cli("study", "baselines", *tiny_flags(dots, tmp_path)).refused("pip install timm")
