"""Checks that a manifest has the networks, outputs and thresholds that its task requires."""

import re
from dataclasses import fields

from models.imaging import shape_model
from models.registry.lookup import DEFAULT_ENGINE, BundleError
from models.registry.manifest import Manifest
from models.tasks import generic
from models.tasks.axial.observation import BRAIN_ROLE
from models.tasks.axial.thresholds import Thresholds
from models.tasks.definitions import AXIAL, PLANES
from models.tasks.rules import VETO_ROLE

ENGINES = (DEFAULT_ENGINE, shape_model.ENGINE)
# A bundle's name becomes a directory name, and a structure's name becomes part of measurement names.
BUNDLE_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,63}", re.ASCII)
STRUCTURE_NAME = re.compile(r"[^\W_]+(-[^\W_]+)*")
AXIAL_OUTPUTS: dict[str, dict[str, tuple[str, ...]]] = {
    "finder": {"maps": ("head",), "classes": ("head", "midline-cos", "midline-sin")},
    "skull": {"maps": ("head",)},
    "segmenter": {"maps": ("csp",), "classes": ("brain", "shown", "absent", *PLANES)},
}
OPTIONAL_AXIAL_OUTPUTS: dict[str, dict[str, tuple[str, ...]]] = {
    BRAIN_ROLE: {"classes": ("head", "anomaly", "atrium", *PLANES)},
}


def find_axial_errors(manifest: Manifest) -> list[str]:
    networks = manifest.networks
    if not AXIAL_OUTPUTS.keys() <= networks.keys():
        return [f"the task {AXIAL} needs networks called {', '.join(AXIAL_OUTPUTS)}"]
    errors = [
        f'the {role} needs "{name}" among its {kind}'
        for role, outputs in (AXIAL_OUTPUTS | OPTIONAL_AXIAL_OUTPUTS).items()
        if role in networks
        for kind, names in outputs.items()
        for name in names
        if name not in getattr(networks[role], kind)
    ]
    # "head" comes from the skull network, and "midline" is detected without a network.
    map_names = {"head", "midline", *networks["segmenter"].maps}
    if BRAIN_ROLE in networks:
        map_names |= {"ventricle"}.intersection(networks[BRAIN_ROLE].maps)
    errors += [
        f"the structure {name} is not among the segmenter's maps"
        for name in manifest.structures
        if name not in map_names
    ]
    if manifest.thresholds.get("edge") in (0, 1):
        errors.append("the threshold 'edge' must be above 0 and under 1")
    return errors


def find_generic_errors(manifest: Manifest) -> list[str]:
    networks = manifest.networks
    if "segmenter" not in networks or networks.keys() - {"finder", "segmenter", VETO_ROLE}:
        return [f"the task {manifest.task} needs a network called segmenter, and may have one called finder"]
    errors = [
        f'the {role} needs "task" among its classes'
        for role, network in networks.items()
        if "task" not in network.classes and role != VETO_ROLE
    ]
    unmapped_names = [name for name in manifest.structures if name not in networks["segmenter"].maps]
    errors += [f"the structure {name} is not among the segmenter's maps" for name in unmapped_names]
    return errors if manifest.structures else [*errors, "the manifest names no structure"]


def validate_manifest(manifest: Manifest) -> None:
    is_axial = manifest.task == AXIAL
    errors = find_axial_errors(manifest) if is_axial else find_generic_errors(manifest)
    if not BUNDLE_NAME.fullmatch(manifest.name):
        errors.append("its name must be up to 64 letters, digits, dots, hyphens and underscores")
    if manifest.engine not in ENGINES:
        errors.append(f"its engine must be {' or '.join(ENGINES)}")
    errors += [
        f"the structure {name!r} must be named in lower case, with hyphens between words"
        for name in manifest.structures
        if not STRUCTURE_NAME.fullmatch(name) or name != name.lower()
    ]
    threshold_names = [field.name for field in fields(Thresholds if is_axial else generic.Thresholds)]
    errors += [
        f"there is no threshold {name!r}; there are {', '.join(threshold_names)}"
        for name in manifest.thresholds
        if name not in threshold_names
    ]
    errors += [
        f"the threshold {name!r} is a probability, and cannot be {value:g}"
        for name, value in manifest.thresholds.items()
        if name != "blur" and not 0 <= value <= 1
    ]
    if errors:
        raise BundleError(f"the bundle {manifest.name} cannot be served: {'; '.join(errors)}")
