"""The one way in which a trained network is run: for scores, for joules, and on video.

B = streams, T = frames, J = joints, C = channels, H and W = a crop's size.
"""

import torch
from torch import Tensor

from spgnn_bench.config import TIMM, Settings
from spgnn_bench.model.network import PoseNetwork
from spgnn_bench.model.state import State

# Without gradients, a batch four times the size needs less memory than a training step.
TRAINING_BATCHES = 4


class Predictor:
    """Turns streams of crops into poses. A pose is x, y and the confidence's logit.

    It holds no state itself. Given one, a call goes on from the last call with that state, so
    frames may come one at a time. Without one, each call's frames are a window that starts afresh.
    """

    def __init__(self, network: PoseNetwork, settings: Settings) -> None:
        """The network must be ready for inference."""
        self.network = network
        self.window_frames = settings.data.clip_frames
        self.batch_frames = TRAINING_BATCHES * settings.batch_frames
        self.built_in = not settings.plugins
        self.own_trunk = bool(
            {settings.model.trunk, settings.model.trunk_neuron} & {*settings.plugins}
        )
        self.foreign_trunk = self.own_trunk or settings.model.trunk.startswith(TIMM)

    def __call__(self, crops_BTHW3: Tensor, state: State = None) -> Tensor:
        return self.correct(self.see(crops_BTHW3, state), state)

    @torch.no_grad()
    def see(self, crops_BTHW3: Tensor, state: State = None) -> Tensor:
        """Run the trunk. Its sightings may be stored, and corrected by any head on that trunk."""
        frames = crops_BTHW3.shape[1]
        if self.network.gate and frames > 1:
            # Behind a gate, a trunk never sees a frame's neighbours.
            return self.see(crops_BTHW3.flatten(0, 1)[:, None]).unflatten(0, (-1, frames))[:, :, 0]
        if self.own_trunk and (self.network.trunk.memory or state is not None):
            crops_BTHW3 = self._whole_window(crops_BTHW3, state)
        return self.network.see(crops_BTHW3, state)[1][:, :frames]

    @torch.no_grad()
    def correct(self, sightings_BTJC: Tensor, state: State = None) -> Tensor:
        frames = sightings_BTJC.shape[1]
        if not self.built_in and self.network.head is not None:
            sightings_BTJC = self._whole_window(sightings_BTJC, state)
        return self.network.correct(sightings_BTJC, state)[:, :frames]

    def _whole_window(self, frames_BT: Tensor, state: State) -> Tensor:
        """A plug-in is promised whole windows. The last frame stands in for those still to come."""
        if state is not None:
            raise ValueError("A plug-in cannot be given a state. Call it with whole windows.")
        lacking = max(self.window_frames - frames_BT.shape[1], 0)
        return torch.cat([frames_BT, *[frames_BT[:, -1:]] * lacking], 1) if lacking else frames_BT
