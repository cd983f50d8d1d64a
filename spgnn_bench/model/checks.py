"""Trying a network with the user's own parts on made-up crops, before anything is trained."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor, nn

from spgnn_bench.config import Settings
from spgnn_bench.errors import InputError
from spgnn_bench.files import digest_files, name_for
from spgnn_bench.model.imports import files_read, is_own
from spgnn_bench.model.network import PoseNetwork, held_tensors
from spgnn_bench.model.plugins import Plugin, explaining


def examine_plugins(settings: Settings, plugins: Mapping[str, Plugin]) -> dict[str, str]:
    """Check the parts. Return a digest of what each loads besides its code, such as weights."""
    loads = {}
    with torch.random.fork_rng([]):
        for name, plugin in plugins.items():
            with explaining(name, "being built"), files_read() as files:
                weights = _digest_fixed_weights(plugin, settings)
            own = (file for file in files | plugin.files if _is_input(file, plugin))
            loads[name] = name_for([weights, sorted(digest_files([file]) for file in own)])
        _check(settings, plugins)
    return loads


def _is_input(file: Path, plugin: Plugin) -> bool:
    """Leave out code, which has its own digest, and the caches that libraries keep."""
    within = (file.relative_to(place) for place in plugin.folders if file.is_relative_to(place))
    shown = any(all(part == ".." or part[0] != "." for part in path.parts) for path in within)
    return shown and is_own(file) and file.suffix not in (".py", ".pyc") and file.is_file()


def _digest_fixed_weights(plugin: Plugin, settings: Settings) -> str:
    """Digest the tensors that a part starts from whatever the seed, however it came by them."""

    def tensors(seed: int) -> list[Tensor]:
        torch.manual_seed(seed)
        return [x for x in held_tensors(plugin.build(settings)) if not nn.parameter.is_lazy(x)]

    digest = hashlib.sha256()
    for one, other in zip(tensors(0), tensors(1), strict=False):
        if torch.equal(one, other):
            # Rounded, since a table that is computed may differ in its last bit between machines.
            digest.update(one.detach().cpu().bfloat16().float().numpy().tobytes())
    return digest.hexdigest()


def _check(settings: Settings, plugins: Mapping[str, Plugin]) -> None:
    names = " with ".join(plugins)
    with explaining(names, "being built"):
        network = PoseNetwork(settings, plugins=plugins)
    tried = set()

    def check(part: nn.Module, inputs: tuple[Tensor, ...], output: object) -> None:
        name = next(name for name, plugin in plugins.items() if type(part) is plugin.part)
        tried.add(name)
        given = tuple(inputs[0].shape)
        got = tuple(output.shape) if isinstance(output, Tensor) else None
        wanted: tuple[int, ...]
        if name == settings.model.trunk:
            side = got[-1] if got else 0
            wanted, axes = (given[0], settings.model.width, side, side), "frames, width, side, side"
        elif name == settings.model.head:
            wanted, axes = (*given[:3], 3), "clips, frames, joints, 3"
        else:
            wanted, axes = given, "steps, clips, joints, channels"
        if got != wanted:
            raise InputError(
                f"{name} was given a tensor of shape {given} and returned "
                f"{f'shape {got}' if got else f'a {type(output).__name__}'}. It must return "
                f"one tensor of shape {wanted}: ({axes}). See docs/extending.md."
            )

    for module in network.modules():
        if any(type(module) is plugin.part for plugin in plugins.values()):
            module.register_forward_hook(check)
    size = settings.data.crop_px
    crops_BTHW3 = torch.rand(2, settings.data.clip_frames, size, size, 3) * 255
    # Twice, since a part that keeps its state from one clip to the next fails the second time.
    with explaining(names, "taking two training steps"):
        for _ in range(2):
            output = network(crops_BTHW3)
            (output.pose_BTJ3.sum() + output.trunk_pose_BTJ3.sum()).backward()
    with explaining(names, "being evaluated"), torch.inference_mode():
        frozen = network.for_inference()
        first, again = (frozen(crops_BTHW3[:1]).pose_BTJ3 for _ in range(2))
    if not torch.allclose(first, again, atol=1e-5, equal_nan=True):
        raise InputError(
            f"{names} gave two answers for one clip. Reset its state at the start of each call."
        )
    for name in plugins.keys() - tried:
        owner = 'head = "graph"' if name == settings.neuron.neuron else 'trunk = "spiking"'
        raise InputError(f"{name} is never used: it takes {owner} to have those neurons. Set that.")
