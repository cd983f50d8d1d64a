"""The four kinds of JSON record, which are the only truth about results.

Each is written once, atomically, and carries a format version. docs/results.md describes them.
"""

import shlex
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, model_validator

from spgnn_bench.claim import Claim

FORMAT_VERSION = 2
# The study of `evaluate`, whose runs train nothing.
EVALUATION = "evaluation"

SensorKind = Literal["gpu", "cpu", "dram"]
# A `network` is a trunk and a head that are trained as one stage, as all of format 1 were.
StageKind = Literal["pretraining", "trunk", "head", "network"]
# It names a folder, so a record from elsewhere must not be able to put a path there.
Id = Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]
Scores = dict[str, float | None]


class Part(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Record(Part):
    format_version: int = FORMAT_VERSION
    id: Id
    created: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC))


class Reading(Part):
    """What one sensor said about one stretch of time."""

    joules: float | None = Field(default=None, gt=0)
    method: Literal["counter", "power"] | None = None
    reason: str | None = None
    """Why there are no joules."""
    counter_j: float | None = None
    integrated_j: float | None = None
    flags: list[str] = []
    """Oddities that leave the reading usable."""
    throttled: list[str] = []
    sharing: Literal["none seen", "shared", "cannot tell"] = "cannot tell"
    shared_s: float | None = None
    """For how long another process computed on the GPU. None in older records."""
    absurd_samples: int = 0
    missed_samples: int = 0
    temperature_c: float | None = None

    @property
    def spoiled(self) -> str | None:
        if self.sharing == "shared":
            return "another process was computing on the card"
        return f"throttled ({', '.join(self.throttled)})" if self.throttled else None


class Window(Part):
    seconds: float
    readings: dict[SensorKind, Reading] = {}
    frames: int = 0
    run: str | None = None
    """None in an idle window, and in training."""
    round: int = 0


class Conditions(Part):
    """Readings may be compared only where all of these agree."""

    device_type: str
    device: str
    card_uuid: str | None = None
    power_limit_w: float | None = None
    batch_clips: int
    """0 where each run is measured at its own fastest batch."""
    clip_frames: int
    """0 where the rows of a sweep differ in it."""
    number_format: str
    compiled: bool = False


class Measurement(Record):
    conditions: Conditions
    sensors: dict[str, str | float | None]
    """Driver, power source and the like, or why a sensor is absent."""
    versions: dict[str, str]
    rounds: int
    window_s: float
    runs: list[str]
    batch_clips: dict[str, int] = {}
    """Each run's batch. Empty in older records, whose runs all have that of `conditions`."""
    launch_bound: list[str] | None = None
    """The runs that a batch twice as large made much faster. None if that was not tried."""
    left_out: dict[str, str] = {}
    """The runs that this device cannot execute, each with the reason."""
    idle: list[Window]
    windows: list[Window]


class DataSummary(Part):
    name: str
    format: str
    fingerprint: str
    frames: dict[str, int]
    frame_interval: int = Field(default=1, ge=1)
    joints: list[str]
    """Those that are scored."""
    lost_frames: int
    notes: list[str]
    synthetic: bool
    whole_human36m: bool
    overruled: list[str] = []
    """The checks on the data that would have refused it, and that the user overruled."""


class Epoch(Part):
    stage: StageKind = "network"
    epoch: int
    """Counted within its stage."""
    loss: float
    learning_rate: float
    val_accuracy: float | None = None
    """None in an epoch that was not validated."""
    val_trunk_accuracy: float | None = None
    tau_th: list[float] = []


class LayerOperations(Part):
    """The work of one layer, for one frame, averaged over the test split."""

    name: str
    dense_macs: float = 0
    effective_macs: float = 0
    dense_accumulates: float = 0
    effective_accumulates: float = 0
    neuron_updates: float = 0
    threshold_updates: float = 0
    spikes: float = 0
    input_reads: float = 0
    """The values, or the spikes, that it fetches."""
    output_writes: float = 0
    input_size: int = 0
    output_size: int = 0
    weight_size: int = 0
    """These three are the numbers of values in its buffers, or 0 where that is not known."""
    bits: int = 32
    uncounted: list[str] = []
    """Operators whose work could not be counted."""

    def scaled(self, share: float) -> Self:
        """Return the work of running on that share of the frames."""
        counts = (
            name for name, field in type(self).model_fields.items() if field.annotation is float
        )
        return self.model_copy(update={name: share * getattr(self, name) for name in counts})


class Progress(Part):
    """How far an unfinished stage has come. It is the header of the stage's checkpoint."""

    format_version: int = FORMAT_VERSION
    step: int
    steps: int
    history: list[Epoch]
    scaler: dict[str, Any]
    pieces: list[Window]


class TrainingCost(Part):
    pieces: list[Window] = []
    """One for each time that a stage was started or resumed."""
    steps: int
    compiled: bool


class StageSummary(Part):
    kind: StageKind
    id: Id
    data: str
    kept_epoch: int
    """0 for a head that kept no correction."""
    device: str
    card_uuid: str | None = None


class Stage(Record):
    """Weights, and their training from its start: a stage's record includes its ancestors'."""

    stages: list[StageSummary] = []
    """Empty in format 1, which knew no stages."""
    history: list[Epoch]
    """The trunk's epochs and then the head's. What the trunk started from is left out."""
    kept_epoch: int
    """The place in the history, from 1, of the weights that were kept."""
    training: TrainingCost

    @property
    def kept(self) -> Epoch:
        return self.history[self.kept_epoch - 1]

    def after(self, parent: "Stage") -> "Stage":
        """Join this record, of one stage alone, to that of the stage that it started from."""
        before = parent.history if self.stages[-1].kind == "head" else []
        ours, theirs, kept = self.training, parent.training, self.stages[-1].kept_epoch
        return Stage(
            id=self.id,
            stages=parent.stages + self.stages,
            history=before + self.history,
            kept_epoch=len(before) + kept if kept else parent.kept_epoch,
            training=TrainingCost(
                pieces=theirs.pieces + ours.pieces,
                steps=theirs.steps + ours.steps,
                compiled=theirs.compiled or ours.compiled,
            ),
        )

    @model_validator(mode="after")
    def _kept_epoch_exists(self) -> Self:
        trained = getattr(self, "recipe", 1) != 0
        if trained and not 1 <= self.kept_epoch <= len(self.history):
            raise ValueError("the kept epoch is not in the history")
        return self


class Units(Part):
    """The test split's scores, taken apart into pieces that are independent of each other."""

    kind: Literal["person", "recording"]
    people: list[str]
    """Whose each unit is, if that is known and there are too few people to be the units."""
    tops: dict[str, list[float]]
    bottoms: dict[str, list[float]]
    """A metric is the sum of its tops over the sum of its bottoms."""


class Run(Stage):
    """The evaluation of one row's weights for one seed. It holds all that led to them."""

    variant: str
    profile: str
    seed: int
    recipe: int
    """0 for another tool's predictions."""
    plugins: dict[str, str] = {}
    """A digest of the source of each class of the user's own."""
    settings: dict[str, dict[str, Any]]
    data: DataSummary
    trained_on: DataSummary | None = None
    """Only for weights that were trained on one data set, and are here scored on `data`."""
    device_type: str
    device: str
    card_uuid: str | None = None
    number_format: str
    versions: dict[str, str]
    parameters: int
    receptive_field_px: int | None
    validation: Scores = {}
    """Behind a gate or in 8 bits, these take the place of the kept epoch's scores."""
    test: Scores
    accuracy_by_action: Scores
    accuracy_by_group: Scores
    accuracy_by_joint: Scores
    operations: list[LayerOperations]
    units: Units | None = None
    """None in format 1, and where the test split has too few people and recordings."""

    def validated(self, name: str = "val_accuracy") -> float | None:
        return None if self.outside else self.validation.get(name, getattr(self.kept, name))

    @property
    def outside(self) -> bool:
        """Whether it is another tool's predictions, with no network of ours behind them."""
        return self.recipe == 0


class Row(Part):
    label: str
    description: str = ""
    variant: str
    runs: list[Id] = Field(min_length=1)
    """One id for each seed, in order."""
    columns: dict[str, str | int | float] = {}


class Experiment(Record):
    study: str = Field(pattern=r"^[^/\\]+$")
    title: str
    command: str
    data: DataSummary
    profile: str
    overrides: dict[str, Any]
    rows: list[Row] = Field(min_length=1)
    metrics: list[str] = []
    """What the study shows besides the usual columns."""
    epochs: list[int] = []
    """Epochs, of 70, whose validation accuracy the study shows."""
    claims: list[Claim] = []
    notes: list[str] = []
    stages: dict[str, list[tuple[StageKind, Id]]] = {}
    """For each run, the kind and id of the stages that train it, in order."""

    @property
    def own(self) -> bool:
        """Whether it comes from a study's file of the user's own."""
        words = shlex.split(self.command)
        return words[1:2] == ["study"] and words[2].lower().endswith(".toml")
