"""Combines what the instances of a study state about the pregnancy into one clinical context."""

from collections.abc import Sequence
from dataclasses import replace

from dicom_io.scanner_report import ObstetricData, normalise_fetus_label
from models.exam import PLAUSIBLE_AGE_DAYS, ClinicalContext, GestationalAge
from models.tasks.definitions import MEASUREMENTS
from worker.pipeline.image_result import ImageResult


def _list_obstetric_data(images: Sequence[ImageResult]) -> list[ObstetricData]:
    """Return the instances' data by precedence: reports before headers, and the newest first."""
    sources = [image.obstetric_data for image in reversed(images) if image.obstetric_data]
    return sorted(sources, key=lambda data: (data.is_report, data.time_s), reverse=True)


def label_fetuses(images: Sequence[ImageResult]) -> list[ImageResult]:
    """Set each image's `fetus` from its header or, failing that, from a report that cites the image."""
    sources = _list_obstetric_data(images)
    labels_by_uid = {uid: label for data in reversed(sources) for uid, label in data.image_fetuses.items()}
    # A header's "Twin B" and a report's "2" are one fetus, which keeps the report's label.
    report_labels = {normalise_fetus_label(label): label for data in sources for label in data.biometry}
    labelled_images = []
    for image in images:
        label = image.fetus or labels_by_uid.get(image.sop_instance_uid)
        labelled_images.append(
            replace(image, fetus=report_labels.get(normalise_fetus_label(label), label)) if label else image
        )
    return labelled_images


def build_context(images: Sequence[ImageResult], expects_head: bool = False) -> ClinicalContext:
    sources = _list_obstetric_data(images)
    age, notes = _select_age(sources)
    counts = [data.fetus_count for data in sources] + [2 for image in images if image.several_fetuses]
    return ClinicalContext(age, _merge_biometry(sources), max([1, *counts]), expects_head, notes)


def _select_age(sources: Sequence[ObstetricData]) -> tuple[GestationalAge | None, tuple[str, ...]]:
    """Return the first plausible age, and a note for each kind of age that was ignored before it."""
    notes: dict[tuple[str, str], str] = {}
    for data in sources:
        origin = "the scanner's report" if data.is_report else "the image header"
        for basis, days in data.ages:
            if days is not None and PLAUSIBLE_AGE_DAYS[0] <= days <= PLAUSIBLE_AGE_DAYS[1]:
                age = GestationalAge(days, "scanner-report" if data.is_report else "image-header")
                return age, tuple(notes.values())
            cause = "it gives an impossible age" if days is not None else "no age can be computed from it"
            notes[basis, origin] = f"The {basis} in {origin} was ignored: {cause}."
    return None, tuple(notes.values())


def _merge_biometry(sources: Sequence[ObstetricData]) -> dict[str, dict[str, float]]:
    names = {
        definition.code[0]: name
        for name, definition in MEASUREMENTS.items()
        if definition.code and definition.structure == "head"
    }
    biometry: dict[str, dict[str, float]] = {}
    for data in reversed(sources):
        for label, lengths_mm in data.biometry.items():
            values = {names[code]: length_mm for code, length_mm in lengths_mm.items() if code in names}
            biometry.setdefault(label, {}).update(values)
    return biometry
