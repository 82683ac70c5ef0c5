"""Conversion of a pane to a model input, and of the model's findings to frame coordinates."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dicom_io import exam_context
from dicom_io.calibration import Pane
from dicom_io.instance import Instance
from dicom_io.parsing import get_integer
from dicom_io.scanner_report import read_obstetric_data
from models.findings import Findings, InputImage, ModelIdentity, Point
from worker.pipeline.image_result import ImageResult, build_image_result


@dataclass
class InstancePane:
    """One pane of one instance."""

    instance: Instance
    number: int

    @property
    def pane(self) -> Pane:
        return self.instance.panes[self.number - 1]

    @cached_property
    def valsalva(self) -> bool:
        # A dual screen shows rest beside Valsalva, and the header does not say which pane is which.
        return len(self.instance.panes) == 1 and exam_context.is_on_valsalva(self.instance.dataset)

    def build_input_image(self, frame: NDArray[np.uint8], downscale_factor: int = 1) -> InputImage:
        pane = self.pane
        spacing_mm = pane.spacing_mm and (
            pane.spacing_mm[0] * downscale_factor,
            pane.spacing_mm[1] * downscale_factor,
        )
        return InputImage(pane.crop_frame(frame, downscale_factor), spacing_mm, pane.aspect, self.valsalva)

    def build_result(self, findings: Findings, model: ModelIdentity, frame: int = 1) -> ImageResult:
        pane, layout = self.pane, self.instance.layout
        if findings.status == "uncalibrated" and findings.brain_recognised and pane.uncalibrated_reason:
            findings = replace(findings, reason=f"no millimetres, since {pane.uncalibrated_reason}")
        return replace(
            build_instance_image_result(self.instance, _translate_findings(findings, *pane.box[:2])),
            model=model,
            frame=frame,
            frames=layout.frame_count,
            pane=self.number,
            panes=len(self.instance.panes),
            box=pane.box,
            rows=layout.rows,
            columns=layout.columns,
            spacing_mm=pane.spacing_mm,
            aspect=pane.aspect,
            valsalva=self.valsalva,
        )


def build_instance_image_result(instance: Instance, findings: Findings) -> ImageResult:
    number = get_integer(instance.dataset, "InstanceNumber", -1)
    is_own_result = instance.header.is_own_result
    obstetric_data = None if is_own_result else read_obstetric_data(instance.dataset)
    if obstetric_data and obstetric_data.is_report and (obstetric_data.ages or obstetric_data.biometry):
        findings = replace(findings, reason="the scanner's report, read for its dating and biometry")
    return build_image_result(
        instance.header,
        findings,
        instance_number=number if 0 <= number < 2**31 else None,
        several_fetuses=not is_own_result and exam_context.has_multiple_fetuses(instance.dataset),
        fetus=None if is_own_result else exam_context.get_fetus_label(instance.dataset),
        obstetric_data=obstetric_data,
    )


def _translate_findings(findings: Findings, left: int, top: int) -> Findings:
    def translate_points(*points: Point) -> tuple[Point, ...]:
        return tuple(map(tuple, np.add(points, (left, top), dtype=float).round(2).tolist()))

    calipers = {name: translate_points(*ends) for name, ends in findings.calipers.items()}
    return replace(
        findings,
        confidence=float(findings.confidence),
        measurements={name: float(value) for name, value in findings.measurements.items()},
        outlines=tuple(
            replace(outline, points=translate_points(*outline.points)) for outline in findings.outlines
        ),
        calipers={name: (start, end) for name, (start, end) in calipers.items()},
    )
