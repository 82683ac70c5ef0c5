"""The checklist of one fetus: whether each structure is abnormal, seen, or has no adequate view."""

from collections.abc import Callable, Collection, Sequence

from models.conclusion import ChecklistItem, ChecklistStatus, Flag
from models.findings import Findings

CHECKLIST_STRUCTURES = ("head", "csp", "ventricle")
"""Always listed. Other structures are listed if the model assesses them."""
FLAG_STRUCTURES: dict[Flag, str] = {
    "brain-not-recognised": "head",
    "head-small": "head",
    "head-large": "head",
    "head-shape": "head",
    "ventricle-wide": "ventricle",
    "csp-enlarged": "csp",
    "csp-narrow": "csp",
    "csp-not-visualised": "csp",
    "csp-wide-for-size": "csp",
    "csp-narrow-for-size": "csp",
}


def build_checklist(
    images: Sequence[Findings],
    flags: Collection[Flag],
    is_measured: Callable[[str], bool],
    is_due: Callable[[str], bool],
) -> tuple[ChecklistItem, ...]:
    """`is_measured` and `is_due` say whether a structure has a reportable value, and is due at this age."""
    assessed_structures = [name for findings in images for name in findings.assessed]
    abnormal_structures = {FLAG_STRUCTURES.get(flag) for flag in flags}

    def get_status(structure: str) -> ChecklistStatus:
        if structure in abnormal_structures:
            return "abnormal"
        if is_measured(structure) or _is_seen_without_measurement(images, structure):
            return "seen"
        if structure in assessed_structures and is_due(structure):
            return "no-adequate-view"
        return "not-assessed"

    structures = dict.fromkeys((*CHECKLIST_STRUCTURES, *assessed_structures))
    return tuple(ChecklistItem(structure, get_status(structure)) for structure in structures)


def _is_seen_without_measurement(images: Sequence[Findings], structure: str) -> bool:
    """Return whether `structure` is outlined. With a scale, that is not enough for a head or ventricle."""
    has_scale = any(findings.status == "measured" for findings in images)
    if has_scale and structure in ("head", "ventricle"):
        return False
    return any(findings.get_outline(structure) for findings in images)
