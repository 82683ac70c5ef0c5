"""The simulated studies, and the routes that give each its task and engine."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

from pydicom.uid import generate_uid

from dicom_io.ultrasound_builder import build_ultrasound_instance
from models.registry import lookup
from models.tasks.definitions import AXIAL, CSP_WIDTH, HC, HIATUS, SAGITTAL, VENTRICLE_WIDTH
from training.simulator import (
    SimulatedImage,
    simulate_fetal_head,
    simulate_fetal_sagittal,
    simulate_levator_hiatus,
    simulate_non_head,
)
from worker.demo.abnormal_heads import simulate_fluid_filled_skull, simulate_wide_ventricle
from worker.demo.scanner_report import build_scanner_report


@dataclass(frozen=True)
class DemoCase:
    name: str
    simulate: Callable[[], SimulatedImage]
    measurement: str = CSP_WIDTH
    task: str = AXIAL
    engine: str | None = None
    reportable: bool = True
    age_weeks: int | None = None
    """The clinical age, which the images state as an LMP."""
    scanner_hc_mm: float | None = None
    """The sonographer's HC, which the scanner's report states."""
    scale_error: float = 1.0
    """The images' stated pixel spacing, divided by the true one."""

    @property
    def called_ae(self) -> str:
        return f"{self.task.split('-')[1]}-{self.engine or 'default'}"[:16].upper()


DEMO_CASES = (
    DemoCase("21 weeks", partial(simulate_fetal_head, 1, 4.2, 185), age_weeks=21, scanner_hc_mm=184),
    DemoCase("30 weeks", partial(simulate_fetal_head, 2, 6.4, 280), age_weeks=30, scanner_hc_mm=282),
    DemoCase("Wide cavum", partial(simulate_fetal_head, 3, 12.0, 270), age_weeks=29, scanner_hc_mm=268),
    DemoCase("Wide for 21 weeks", partial(simulate_fetal_head, 9, 8.0, 185), age_weeks=21, scanner_hc_mm=186),
    DemoCase("Narrow cavum", partial(simulate_fetal_head, 4, 1.4, 200)),
    DemoCase("No cavum", partial(simulate_fetal_head, 5, None, 220, absent=True)),
    DemoCase("Wide ventricle", partial(simulate_wide_ventricle, 2, 14.0), VENTRICLE_WIDTH),
    DemoCase("Fluid-filled skull", partial(simulate_fluid_filled_skull, 3), HC),
    DemoCase("Small head", partial(simulate_fetal_head, 1, 4.2, 185), HC, age_weeks=25, scanner_hc_mm=186),
    DemoCase(
        "Resized image", partial(simulate_fetal_head, 11, 4.4, 200), HC, scanner_hc_mm=201, scale_error=1.2
    ),
    DemoCase("Head image lost", partial(simulate_non_head, 12), scanner_hc_mm=190),
    DemoCase("No head", partial(simulate_non_head, 6), reportable=False),
    DemoCase("30 weeks, AC-FCN", partial(simulate_fetal_head, 2, 6.4, 280), engine="ac-fcn-asm"),
    DemoCase("Sagittal head", partial(simulate_fetal_sagittal, 7), "corpus_callosum_length_mm", SAGITTAL),
    DemoCase("Levator hiatus", partial(simulate_levator_hiatus, 8), "hiatus_area_cm2", HIATUS),
)


def list_available_cases() -> list[DemoCase]:
    """Return the cases for which a model is installed."""
    manifests = [bundle.manifest for bundle in lookup.list_bundles()]
    return [
        case
        for case in DEMO_CASES
        if any(
            manifest.task == case.task and case.engine in (None, manifest.engine) for manifest in manifests
        )
    ]


def build_routes(demo_cases: list[DemoCase]) -> Iterator[dict[str, Any]]:
    for case in {case.called_ae: case for case in demo_cases}.values():
        # The default not_visualised_s (15 minutes) is too long for a demo.
        route = {"name": case.called_ae.lower(), "called_ae": case.called_ae, "not_visualised_s": 0}
        yield route | {"task": case.task} | ({"engine": case.engine} if case.engine else {})


@dataclass(frozen=True)
class DemoExam:
    case: DemoCase
    study_uid: str
    files: list[Path]
    truth: float | None


def write_exam(case: DemoCase, number: int, directory: Path) -> DemoExam:
    """Write an image without a head, the case's image, and any scanner's report."""
    image, study_uid, started_at = case.simulate(), generate_uid(prefix=None), datetime.now()
    attributes = {
        "PatientName": f"Simulated^{case.name}",
        "PatientID": f"SIM{number:03}",
        "AccessionNumber": f"DEMO{number:03}",
        "StudyDescription": case.name,
        "StudyInstanceUID": study_uid,
        "SeriesInstanceUID": generate_uid(prefix=None),
        "StudyDate": f"{started_at:%Y%m%d}",
        "StudyTime": f"{started_at:%H%M%S}",
        "StationName": "Demo scanner",
    }
    if case.age_weeks:
        attributes["LastMenstrualDate"] = f"{started_at - timedelta(weeks=case.age_weeks):%Y%m%d}"
    datasets = [
        build_ultrasound_instance(
            simulated_image.pixels,
            simulated_image.mm_per_pixel * case.scale_error,
            InstanceNumber=index,
            **attributes,
        )
        for index, simulated_image in enumerate((simulate_non_head(100 + number), image), 1)
    ]
    if case.scanner_hc_mm:
        datasets.append(build_scanner_report({HC: case.scanner_hc_mm}, attributes))
    files = [directory / f"{number}-{index}.dcm" for index in range(len(datasets))]
    for dataset, path in zip(datasets, files, strict=True):
        dataset.save_as(path, enforce_file_format=True)
    return DemoExam(case, study_uid, files, image.truth.get(case.measurement))
