"""A recipe: the bundle's manifest, and the stages that train its networks."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from models.registry import lookup
from models.registry.manifest import Manifest, StrictModel
from models.tasks.definitions import AXIAL
from models.tasks.rules import VETO_ROLE
from training.data.case import DataError

SHIPPED_DIRECTORY = Path(__file__).with_name("recipes")


class Stage(StrictModel):
    network: str
    """The role to train. A later stage for the same role continues from the earlier stage's weights."""
    samples: str
    """The name of the sampler that converts cases to training samples."""
    steps: PositiveInt
    batch: PositiveInt = 16
    optimiser: Literal["muon", "adamw", "adam"] = "muon"
    learning_rate: PositiveFloat = 0.003
    weight_decay: float = 0.05
    schedule: Literal["falling", "constant"] = "falling"
    bce_weight: PositiveFloat = 1.0
    """The weight of cross-entropy relative to the Dice loss. Small structures need more than 1."""
    start_from: str | None = None
    """Another role, whose weights are first copied into each layer of the same shape."""
    encoder_weights: str | None = None
    """ImageNet weights to start from: a name on huggingface.co, or a safetensors file."""
    encoder_rate: PositiveFloat = 1.0
    """The encoder's learning rate, as a multiple of `learning_rate`."""
    self_train: bool = False
    """Whether to pseudo-label the unlabelled images first, with the bundle as trained so far."""
    teacher: str | None = None
    """The name or directory of another bundle to use for pseudo-labelling."""
    level: int | None = Field(None, ge=0)
    """The AC-FCN level to train, which is then copied to the later levels. By default all are trained."""


class Recipe(StrictModel):
    bundle: Manifest
    stages: tuple[Stage, ...] = Field(min_length=1)
    seed: int = Field(0, ge=0)
    folds: int = Field(6, ge=2)
    validation_fold: int | None = Field(0, ge=0)
    """The index of the fold of patients to hold out for validation."""
    simulated: dict[str, NonNegativeInt] = Field(default_factory=dict)
    """The number of images to generate, by simulator name."""
    start_from: str | None = None
    """The name or directory of the bundle that supplies initial weights and defaults for `bundle`."""

    @model_validator(mode="before")
    @classmethod
    def inherit_from_start_bundle(cls, recipe: Any, info: ValidationInfo) -> Any:
        start_name, overrides = recipe.get("start_from"), recipe.get("bundle")
        if not isinstance(start_name, str) or not isinstance(overrides, dict):
            return recipe
        bundle = lookup.find_bundle(name=start_name, directories=info.context or ())
        inherited_fields = bundle.manifest.model_dump(exclude={"name", "validation"})
        inherited_fields["networks"].pop(VETO_ROLE, None)
        merged_fields = {
            key: inherited_fields[key] | overrides[key]
            for key in ("networks", "thresholds")
            if isinstance(overrides.get(key), dict)
        }
        return recipe | {"bundle": inherited_fields | overrides | merged_fields}

    @model_validator(mode="after")
    def validate_consistency(self) -> Recipe:
        for stage in self.stages:
            if stage.network not in self.bundle.networks:
                raise ValueError(f"a stage trains {stage.network!r}, which is not among bundle.networks")
            if stage.start_from is not None and stage.start_from not in self.bundle.networks:
                raise ValueError(
                    f"a stage starts from {stage.start_from!r}, which is not among bundle.networks"
                )
            if stage.self_train and self.bundle.task != AXIAL:
                raise ValueError(f"self_train is only for the task {AXIAL}")
        if self.validation_fold is not None and self.validation_fold >= self.folds:
            raise ValueError(f"validation_fold must be under folds, which is {self.folds}")
        return self


def read_recipe(name: str, model_directories: Sequence[Path] = ()) -> Recipe:
    """Read the recipe file or shipped recipe `name`. `start_from` is looked up in `model_directories`."""
    path = Path(name) if Path(name).is_file() else SHIPPED_DIRECTORY / f"{name}.toml"
    if not path.is_file():
        shipped_names = ", ".join(sorted(file.stem for file in SHIPPED_DIRECTORY.glob("*.toml")))
        raise DataError(f"{name} is neither a file nor a shipped recipe ({shipped_names})")
    try:
        return Recipe.model_validate(
            tomllib.loads(path.read_text(encoding="utf-8-sig")), context=model_directories
        )
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise DataError(f"{path} is not TOML in UTF-8: {error}") from error
    except ValidationError as error:
        messages = (f"  {'.'.join(map(str, detail['loc']))}: {detail['msg']}" for detail in error.errors())
        raise DataError("\n".join([f"{path} is not a valid recipe:", *messages])) from error
