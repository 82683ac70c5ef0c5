"""Measurement, plausibility and grading rules of the tasks that segment the whole image."""

from collections.abc import Mapping

from models.imaging.crops import GreyImage
from models.imaging.geometry import Points
from models.tasks import hiatus, measurements
from models.tasks.definitions import HIATUS, SAGITTAL
from models.tasks.measurements import Measurements, find_longest_chord, measure_calipers

VETO_ROLE = "veto"
"""The role of the head finder in a new task's bundle: it rejects images that show a fetal head."""
HEAD_REJECTION_THRESHOLD = 0.95


class TaskRules:
    def __init__(self, name: str) -> None:
        self.name = name

    @property
    def not_applicable_reason(self) -> str:
        return f"not an image for the task {self.name}"

    def measure(self, structure: str, outline: Points, mm_per_pixel: float) -> Measurements:
        return measurements.measure_structure(structure, outline, mm_per_pixel)

    def is_cut_off(self, structure: str, outline: Points, pixels: GreyImage) -> bool:
        """Return whether `outline` is truncated by a boundary inside the image."""
        return False

    def get_implausibility_reason(self, sizes: Mapping[str, float]) -> str | None:
        return None

    def get_severity_grade(self, sizes: Mapping[str, float], valsalva: bool) -> str | None:
        return None


class SagittalRules(TaskRules):
    not_applicable_reason = "no mid-sagittal fetal head"

    def measure(self, structure: str, outline: Points, mm_per_pixel: float) -> Measurements:
        # The CSP's width lies across this plane, so it is not measured here.
        if structure != "corpus-callosum":
            return Measurements({}, {})
        return measure_calipers({"corpus_callosum_length_mm": find_longest_chord(outline)}, mm_per_pixel)

    def get_implausibility_reason(self, sizes: Mapping[str, float]) -> str | None:
        is_plausible = 3 <= sizes.get("corpus_callosum_length_mm", 3) <= 60
        return (
            None if is_plausible else "at the image's scale this is not the size of a fetal corpus callosum"
        )


class HiatusRules(TaskRules):
    not_applicable_reason = "no levator hiatus in the axial plane"

    def measure(self, structure: str, outline: Points, mm_per_pixel: float) -> Measurements:
        if structure != hiatus.STRUCTURE:
            return super().measure(structure, outline, mm_per_pixel)
        return hiatus.measure_hiatus(outline, mm_per_pixel)

    def is_cut_off(self, structure: str, outline: Points, pixels: GreyImage) -> bool:
        return structure == hiatus.STRUCTURE and hiatus.reaches_box_edge(outline, pixels)

    def get_implausibility_reason(self, sizes: Mapping[str, float]) -> str | None:
        min_area_cm2, max_area_cm2 = hiatus.PLAUSIBLE_AREA_CM2
        is_plausible = min_area_cm2 <= sizes.get(hiatus.AREA_KEY, min_area_cm2) <= max_area_cm2
        return None if is_plausible else "at the image's scale this is not the size of a levator hiatus"

    def get_severity_grade(self, sizes: Mapping[str, float], valsalva: bool) -> str | None:
        return (
            hiatus.grade_ballooning(sizes[hiatus.AREA_KEY]) if valsalva and hiatus.AREA_KEY in sizes else None
        )


def get_task(name: str) -> TaskRules:
    return {SAGITTAL: SagittalRules, HIATUS: HiatusRules}.get(name, TaskRules)(name)
