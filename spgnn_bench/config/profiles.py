"""The profiles, and the laying of a variant's and the user's own values over them."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from pydantic import Field, ValidationError

from spgnn_bench.config.settings import MAX_STORED_PX, SECTION_OF, TIMM, Section, Settings
from spgnn_bench.defaults import ROUNDS, WINDOW_S
from spgnn_bench.errors import InputError, unknown


class Profile(Section):
    seeds: int
    settings: dict[str, Any]


# It is no setting, but multiplies `width`, so that one row is narrow under any profile.
NARROWING = "width_share"


class _Narrowing(Section):
    model: dict[str, Annotated[float, Field(gt=0, le=1)]]


# Mild augmentation suits 560 steps. A long run needs more, or it learns its subjects.
STRONG_AUGMENTATION = {"rotation_deg": 25.0, "zoom": 0.2, "shift": 0.08, "colour": 0.3}
_PAPER = {
    "width": 96, "head_width": 64,
    "crop_px": 128, "stored_px": 176, "max_frames": 0, "clip_frames": 8,
    "steps_per_epoch": 0, "batch_clips": 32, "learning_rate": 0.002,
    "muon_scale": 0.0, "validate_every": 1, "finetune_share": 1.0,
    **STRONG_AUGMENTATION,
    # Decay adds up over the steps, of which there are a hundred times as many.
    "temporal_decay": 0.05,
    "energy_rounds": ROUNDS, "energy_window_s": WINDOW_S,
}  # fmt: skip
# The same networks from a tenth of the training. docs/stages.md says how far each value is tested.
_FAST = _PAPER | {
    "epochs": 7, "batch_clips": 8, "learning_rate": 0.008, "muon_scale": 2.5,
    "finetune_share": 0.25, "head_steps_per_epoch": 300, "temporal_decay": 1.0,
    # These keep Human3.6M's crops to about 22 GB.
    "stored_px": 160, "max_train_frames": 150_000,
}  # fmt: skip
PROFILES = {
    "quick": Profile(seeds=1, settings={}),
    "fast": Profile(seeds=3, settings=_FAST),
    "paper": Profile(seeds=3, settings=_PAPER),
}
# What a pretrained trunk takes in place of the profile's values. It was made for larger pictures,
# and the usual rates would erase what it knows.
PRETRAINED = {
    "crop_px": 128, "stored_px": 176, "width": 64, "learning_rate": 0.002, "muon_scale": 0.0,
    "finetune_share": 0.5, **STRONG_AUGMENTATION,
}  # fmt: skip


def default_profile(human36m: bool) -> str:
    return "paper" if human36m else "quick"


def in_proportion(paper_epoch: int, epochs: int) -> int:
    """Return the epoch of a run that corresponds to one of the paper's 70."""
    return max(round(paper_epoch * epochs / 70), 1)


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Split each KEY=VALUE. The values stay text until `resolve` gives them their types."""
    values = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise InputError(f"--set {assignment} has no value. Write it as --set KEY=VALUE.")
        values[key.strip()] = value.strip()
    return values


def resolve(profile: str, *layers: Mapping[str, Any]) -> Settings:
    """Lay each set of values over the profile's, in order, and check the result."""
    if profile not in PROFILES:
        raise unknown("profile", profile, PROFILES)
    given = {key: value for layer in layers for key, value in layer.items()}
    pretrained = str(given.get("trunk")).startswith(TIMM)
    base = PROFILES[profile].settings | (PRETRAINED if pretrained else {})
    narrowing = given.pop(NARROWING, 1)
    for key in given.keys() - SECTION_OF.keys():
        raise unknown("setting", key, sorted(SECTION_OF))
    try:
        settings = Settings.of(base | {"stored_px": MAX_STORED_PX} | given)
        if "stored_px" not in given:
            # A larger crop than the profile's gets a margin in proportion.
            usual = Settings.of(base).data
            stored_px = 2 * round(
                usual.stored_px * max(settings.data.crop_px / usual.crop_px, 1) / 2
            )
            settings = settings.changed(stored_px=stored_px)
        share = _Narrowing.model_validate({"model": {NARROWING: narrowing}}).model[NARROWING]
        return settings.changed(width=max(round(settings.model.width * share), 2))
    except ValidationError as error:
        fault = error.errors()[0]
        named = f"{fault['loc'][1]}={fault['input']}: " if len(fault["loc"]) > 1 else ""
        cause = fault["msg"].removeprefix("Value error, ")
        raise InputError(f"Bad setting {named}{cause}. Correct it and run again.") from error
