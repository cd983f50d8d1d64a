"""Settings, profiles, and the definitions of variants and studies."""

from spgnn_bench.config.profiles import (
    PROFILES,
    default_profile,
    in_proportion,
    parse_assignments,
    resolve,
)
from spgnn_bench.config.recipe import Recipe
from spgnn_bench.config.settings import (
    DATA_SEED,
    MANNEQUIN,
    SECTION_OF,
    TIMM,
    TRUNK_LAYERS,
    DataConfig,
    ModelConfig,
    NeuronConfig,
    NumberFormat,
    RuntimeConfig,
    Section,
    Settings,
    TrainingConfig,
)

__all__ = [
    "DATA_SEED", "MANNEQUIN", "PROFILES", "SECTION_OF", "TIMM", "TRUNK_LAYERS",
    "DataConfig", "ModelConfig", "NeuronConfig", "NumberFormat", "Recipe", "RuntimeConfig",
    "Section", "Settings", "TrainingConfig", "default_profile", "in_proportion",
    "parse_assignments", "resolve",
]  # fmt: skip
