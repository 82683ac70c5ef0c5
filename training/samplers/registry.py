"""The samplers, by their names in a recipe."""

from collections.abc import Callable, Sequence
from functools import partial

from models.registry.manifest import Manifest, NetworkConfig
from models.tasks.definitions import AXIAL
from training.data.case import Case, DataError
from training.samplers.base import Sampler
from training.samplers.brain import BrainSampler
from training.samplers.finder import FinderSampler
from training.samplers.generic import CropAndFlipSampler, CutOffSampler, GenericSampler
from training.samplers.labels import label_cases_for_task, list_map_names
from training.samplers.skull import SkullSampler
from training.samplers.strip import StripSampler

AXIAL_SAMPLERS: dict[str, Callable[[Sequence[Case], NetworkConfig], Sampler]] = {
    "finder": FinderSampler,
    "skull": SkullSampler,
    "brain": BrainSampler,
    "strip": StripSampler,
    "unedited-strip": partial(StripSampler, edits=False),
}


def build_sampler(kind: str, cases: Sequence[Case], bundle: Manifest, role: str) -> Sampler:
    samplers = AXIAL_SAMPLERS
    if bundle.task != AXIAL:
        finder = bundle.networks.get("finder") if role == "segmenter" else None
        region = finder.maps if finder else ()
        samplers = {
            "whole": partial(GenericSampler, region=region),
            "cut-off": partial(CutOffSampler, region=region),
        }
        if finder is None:
            samplers["crops-and-flips"] = CropAndFlipSampler
        cases = label_cases_for_task(bundle.task, list_map_names(bundle), cases)
    if kind not in samplers:
        raise DataError(
            f"the {role} of {bundle.task} has no samples called {kind!r}; use {' or '.join(samplers)}"
        )
    return samplers[kind](cases, bundle.networks[role])
