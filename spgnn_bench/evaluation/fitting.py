"""What cheaper ways of running must learn from the data. The weights stay as they were trained."""

from spgnn_bench.config import Settings
from spgnn_bench.data.index import FrameIndex
from spgnn_bench.evaluation.gating import fit_threshold, frames_run, holding
from spgnn_bench.model.gate import Gate
from spgnn_bench.model.network import PoseNetwork
from spgnn_bench.runtime.crop_feed import CropFeed
from spgnn_bench.runtime.predictor import Predictor
from spgnn_bench.runtime.views import SplitViews, training_split
from spgnn_bench.store.records import Scores

CALIBRATION_BATCHES, CALIBRATION_FRAMES = 8, 32


def fit_running(
    network: PoseNetwork, index: FrameIndex, feed: CropFeed, settings: Settings
) -> Scores:
    """Set the ranges of int8 and the gate's threshold. Return the validation scores with them."""
    running, config, lost_share = settings.running, settings.data, settings.training.lost_share
    if settings == settings.as_trained:
        return {}
    train = training_split(index, config.train_on_val)
    if running.int8:
        frames = SplitViews(train, feed, 1, lost_share).spread(
            CALIBRATION_BATCHES * CALIBRATION_FRAMES
        )
        batches = (frames.rows_WT[n::CALIBRATION_BATCHES] for n in range(CALIBRATION_BATCHES))
        network.calibrate(frames.load(rows_WT)() for rows_WT in batches if len(rows_WT))
    views = SplitViews(
        train if config.train_on_val else index.of("val"), feed, config.clip_frames, lost_share
    )
    if isinstance(network.gate, Gate):
        fit_threshold(network.gate, views, running.gate)
    if config.train_on_val:
        return {}
    if network.gate:
        views = holding(views, frames_run(network.gate, views))
    pose, trunk_pose = views.predict(Predictor(network.for_inference(), settings))
    return {
        "val_accuracy": views.judge(pose).accuracy(),
        "val_trunk_accuracy": views.judge(trunk_pose).accuracy(),
    }
