import shutil

import nir
import numpy as np
import onnxruntime
import pytest
import torch
from spikingjelly.activation_based.neuron import LIFNode
from spikingjelly.activation_based.nir_exchange import import_from_nir

from spgnn_bench import api
from spgnn_bench.runtime.choosing import choose_weights
from spgnn_bench.store.folder import ResultsFolder
from tests.conftest import LEARNS, cli, succeed, tiny_flags


@pytest.fixture(scope="module")
def out(dots, trained, tmp_path_factory):
    out = shutil.copytree(trained, tmp_path_factory.mktemp("export") / "out")
    (out / "spiky.toml").write_text('base = "full"\ntrunk = "spiking"')
    succeed("ablate", "--variants", out / "spiky.toml", *tiny_flags(dots, out, **LEARNS))
    return out


def sample_crops(out, name):
    folder = ResultsFolder(out)
    return torch.from_numpy(
        folder.tensors(choose_weights(folder, name, None)[1].id, "sample")["crops"]
    ).float()


@pytest.mark.parametrize(("name", "share_close"), [("tdc", 1), ("spiky", 0.98)])
def test_onnx_runtime_gives_torchs_poses_for_any_number_of_clips(out, tmp_path, name, share_close):
    succeed("export", name, "--format", "onnx", "--save", file := tmp_path / "n.onnx", "--out", out)
    session, network = onnxruntime.InferenceSession(file), api.load_network(name, out, dtype="fp32")
    assert session.get_outputs()[0].name == "pose_BTJ3"
    for crops in sample_crops(out, name).split(3):
        pose = session.run(None, {session.get_inputs()[0].name: crops.numpy()})[0]
        assert (np.abs(pose - network(crops).pose_BTJ3.numpy()) < 1e-3).mean() >= share_close
    assert b"site-packages" not in file.read_bytes()


def test_spikingjelly_loads_the_nir_file_and_gives_the_same_spikes(out, tmp_path):
    said = succeed(
        "export", "spiky", "--format", "nir", "--save", tmp_path / "n.nir", "--out", out
    ).err
    assert "ReLU" in said and "adaptive threshold" in said
    network, ours, theirs = api.load_network("spiky", out, dtype="fp32"), [], []
    body, crops = network.trunk.body, sample_crops(out, "spiky")
    for neuron in body.neurons:
        neuron.register_forward_hook(lambda _, __, spikes: ours.append(spikes))
    network(crops)
    loaded = import_from_nir(nir.read(tmp_path / "n.nir"), dt=1e-4)
    for wrapper in loaded.modules():
        if isinstance(getattr(wrapper, "module", None), LIFNode):
            wrapper.register_forward_hook(lambda _, __, got: theirs.append(got[0].flatten(2).mT))
    current = body.stem(network.normalised(crops)).contiguous()
    *_, state = loaded(current)
    loaded(current, state)
    ours, theirs = torch.stack(ours), torch.stack(theirs).unflatten(0, (2, 12)).transpose(0, 1)
    assert 0.02 < ours.mean() < 0.9
    assert (ours == theirs).float().mean() > 0.9999


def test_what_nir_cannot_express_is_refused_and_no_file_of_the_users_is_replaced(out, tmp_path):
    words = ("--format", "nir", "--out", out, "--save", file := tmp_path / "n.nir")
    cli("export", "full", *words).refused("'conv'", "ReLU")
    file.write_text("mine")
    cli("export", "spiky", *words).refused("exists")
    file.unlink()
    assert [cli("export", "spiky", *words).status for _ in range(2)] == [0, 0]


def test_load_network_takes_a_seed_and_a_number_format(ablated):
    first, second = (api.load_network("tdc", ablated, seed=n, dtype="bf16") for n in (0, 1))
    assert not torch.equal(first.trunk.heatmaps.weight, second.trunk.heatmaps.weight)
    assert first.trunk.body[0].conv.weight.dtype == torch.bfloat16
    with pytest.raises(api.InputError, match="Choose from: 0, 1"):
        api.load_network("tdc", ablated, seed=2)
