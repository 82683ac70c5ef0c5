"""Queries on a case's labels."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import cv2
import numpy as np

from models.imaging.geometry import (
    RotatedBox,
    compute_axis_difference,
    compute_bounding_box,
    compute_long_axis,
    fit_ellipse,
)
from models.registry.manifest import Manifest
from models.tasks.definitions import HIATUS, PLANES, SAGITTAL
from models.tasks.rules import VETO_ROLE
from training.data.case import Case, Shapes

AXIAL_PLANES = (*PLANES, "head-circumference")
FIRST_TRIMESTER_HC_MM = 100
"""The HC at 14 weeks. A smaller skull is barely ossified, and the data has few of them."""
OTHER_BRAIN = "other-brain"
"""The plane of a coronal, sagittal or oblique head."""


def is_axial_head(case: Case) -> bool:
    return case.plane in AXIAL_PLANES or (case.plane is None and any(case.shapes.values()))


def is_non_axial_image(case: Case) -> bool:
    return not is_axial_head(case) and (case.plane is not None or case.shapes.get("head") == ())


def is_first_trimester(case: Case) -> bool:
    head = get_head_ellipse(case)
    return bool(head and case.mm_per_pixel and head.circumference * case.mm_per_pixel < FIRST_TRIMESTER_HC_MM)


def get_head_ellipse(case: Case) -> RotatedBox | None:
    outline = case.get_outline("head")
    return None if outline is None else fit_ellipse(outline)


def get_cavum_box(case: Case) -> RotatedBox | None:
    return fit_cavum_box(case.shapes, get_head_ellipse(case))


def fit_cavum_box(shapes: Shapes, head: RotatedBox | None) -> RotatedBox | None:
    if not shapes.get("csp"):
        return None
    outline = shapes["csp"][0]
    return compute_bounding_box(outline, compute_long_axis(outline, head.angle if head else None))


def get_plane_targets(case: Case) -> dict[str, float]:
    if case.plane in PLANES:
        return {plane: float(plane == case.plane) for plane in PLANES}
    # Circumference is taken in either of the two upper planes.
    return {"trans-cerebellar": 0.0} if case.plane == "head-circumference" else {}


OTHER = "other"
# Other planes show some of these tasks' structures too: an axial head has a CSP.
PLANE_TASKS = (SAGITTAL, HIATUS)


def list_map_names(bundle: Manifest) -> list[str]:
    task_networks = (network for role, network in bundle.networks.items() if role != VETO_ROLE)
    return list(dict.fromkeys(name for network in task_networks for name in network.maps))


def label_cases_for_task(task: str, structures: Iterable[str], cases: Sequence[Case]) -> list[Case]:
    """Set each case's plane to `task` or `OTHER`, and drop cases whose labels decide neither."""
    names = list(structures)

    def is_outlined(case: Case) -> bool:
        is_other_plane = case.plane is not None and (task in PLANE_TASKS or case.labelled_by == "simulation")
        return not is_other_plane and case.plane != OTHER and any(case.shapes.get(name) for name in names)

    planes = {task} | {case.plane for case in cases if is_outlined(case) and case.plane}
    labelled_cases = []
    for case in cases:
        if case.plane in planes or is_outlined(case):
            labelled_cases.append(replace(case, plane=task))
        elif case.plane or all(name in case.shapes for name in names):
            labelled_cases.append(replace(case, plane=OTHER, shapes={}))
    return labelled_cases


def get_ventricle_box(case: Case) -> RotatedBox | None:
    outline, head = case.get_outline("ventricle"), get_head_ellipse(case)
    if outline is None or head is None:
        return None
    # Of a rectangle's two axes, the ventricle's is the one nearer to the midline, whichever is longer.
    (x, y), sides, degrees = cv2.minAreaRect(outline.astype(np.float32))
    angle = math.radians(degrees)
    if abs(compute_axis_difference(head.angle, angle)) > math.pi / 4:
        sides, angle = sides[::-1], angle + math.pi / 2
    return RotatedBox(x, y, sides[0], sides[1], angle)


def get_anterior_sign(case: Case) -> float | None:
    """Return 1 if the forehead lies in the direction of the head's angle, -1 if opposite, None if unknown."""
    head = get_head_ellipse(case)
    for structure, sign in (("csp", 1), ("ventricle", -1)):
        if head and (outline := case.get_outline(structure)) is not None:
            return math.copysign(1, sign * head.to_local_points(outline.mean(0))[0])
    return None
