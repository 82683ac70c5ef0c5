"""Fake analysers with the details that the shipped model reports."""

from dataclasses import dataclass, replace

import numpy as np

from models.findings import Findings, Outline
from models.tasks.definitions import update_measurements
from tests.dicom_files import FakeAnalyser


@dataclass
class DetailedAnalyser(FakeAnalyser):
    """Adds a plane, derived measurements, an interval and, if `ventricle_mm` is set, a ventricle."""

    plane: str = "trans-ventricular"
    ventricle_mm: float | None = None

    def build_findings(self, image):
        findings = super().build_findings(image)
        if findings.status != "measured":
            return findings
        lengths_mm = {name: findings.measurements[name] for name in findings.calipers}
        ventricle = Outline("ventricle", ((90, 180), (150, 180), (150, 210), (90, 210)))
        width_mm = lengths_mm.get("csp_width_mm")
        return replace(
            findings,
            plane=self.plane,
            outlines=findings.outlines + ((ventricle,) if self.ventricle_mm else ()),
            measurements=update_measurements({}, lengths_mm | {"ventricle_width_mm": self.ventricle_mm}),
            intervals={"csp_width_mm": (width_mm - 0.5, width_mm + 0.5)} if width_mm else {},
            assessed=("head", "csp", "ventricle"),
        )


CUT_OFF, UNRECOGNISED, UNSIZED, UNCLEAR, WIDE_VENTRICLE, WIDE_VENTRICLE_NO_CSP = 2, 6, 8, 10, 12, 14
"""The values of `width_px` for which `AbnormalAnalyser` reports these findings."""


class AbnormalAnalyser(DetailedAnalyser):
    """Returns findings with the fields that `AxialPredictor` sets for each case."""

    def build_findings(self, image):
        findings = super().build_findings(image)
        if (cavum := findings.get_outline("csp")) is None:
            return findings
        case = round(np.ptp([y for _, y in cavum.points]))
        if case == CUT_OFF:
            return Findings("not-applicable", "the head is cut off", has_unmeasurable_skull=True)
        if not UNRECOGNISED <= case <= WIDE_VENTRICLE_NO_CSP:
            return findings
        names = set() if case == UNSIZED else {name for name in findings.measurements if "csp" not in name}
        findings = replace(
            findings,
            reason="no CSP is measured",
            adequate=case == WIDE_VENTRICLE_NO_CSP,
            missing=("csp",) if case == WIDE_VENTRICLE_NO_CSP else (),
            outlines=(findings.get_outline("head"),),
            measurements={name: value for name, value in findings.measurements.items() if name in names},
            calipers={name: ends for name, ends in findings.calipers.items() if name in names},
            intervals={},
            brain_recognised=case >= UNCLEAR,
        )
        if case < WIDE_VENTRICLE:
            return findings
        ventricle = Outline("ventricle", ((90, 150), (150, 150), (150, 220), (90, 220)))
        return replace(
            findings,
            outlines=(*findings.outlines, ventricle),
            measurements=findings.measurements | {"ventricle_width_mm": 14.0},
            calipers=findings.calipers | {"ventricle_width_mm": ((120, 150), (120, 220))},
            confidences={"ventricle": 0.9},
        )
