"""Adds the axial head finder to a custom task's bundle, so that the bundle rejects fetal head images."""

import shutil
from collections.abc import Sequence

import numpy as np
import torch

from models.analyser import Analyser
from models.findings import InputImage
from models.registry import lookup
from models.registry.lookup import Bundle
from models.registry.manifest import write_manifest
from models.tasks.rules import HEAD_REJECTION_THRESHOLD, VETO_ROLE
from training.data.case import Case

SAMPLE_COUNT = 200
MAX_VETOED_FRACTION = 0.03


def add_head_filter(bundle: Bundle, task_cases: Sequence[Case], device: torch.device) -> Bundle:
    """Add the head finder as a filter, unless it rejects over `MAX_VETOED_FRACTION` of `task_cases`."""
    axial_bundle = lookup.find_bundle()
    analyser = Analyser(axial_bundle, device)
    scores = [
        analyser.screen_images([InputImage(case.read())])[0]
        for case in task_cases[:: len(task_cases) // SAMPLE_COUNT + 1]
    ]
    bundle.get_weights_path(VETO_ROLE).unlink(missing_ok=True)
    if np.mean(np.array(scores) >= HEAD_REJECTION_THRESHOLD) > MAX_VETOED_FRACTION:
        return bundle
    shutil.copyfile(axial_bundle.get_weights_path("finder"), bundle.get_weights_path(VETO_ROLE))
    networks = bundle.manifest.networks | {VETO_ROLE: axial_bundle.manifest.networks["finder"]}
    manifest = bundle.manifest.model_copy(update={"networks": networks})
    write_manifest(manifest, bundle.path)
    return lookup.read_bundle(bundle.path)
