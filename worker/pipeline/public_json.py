"""The documented JSON form of a study's result."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from models.conclusion import Conclusion, ReportedMeasurement
from models.tasks.definitions import CSP_WIDTH, get_measurement
from worker.pipeline.image_result import ImageResult

if TYPE_CHECKING:
    from worker.pipeline.study_result import StudyResult


def serialise_study(study: StudyResult) -> dict[str, Any]:
    conclusion = study.conclusion
    return {
        "study_uid": study.study_uid,
        **_serialise_conclusion(study, conclusion, study.measurements),
        "gestational_age": conclusion.gestational_age and asdict(conclusion.gestational_age),
        "fetuses": [_serialise_conclusion(study, fetus, fetus.measurements) for fetus in conclusion.fetuses],
        "models": [asdict(model) for model in study.models],
        "images": [_serialise_image(image) for image in study.images],
    }


def _serialise_conclusion(
    study: StudyResult, conclusion: Conclusion, measurements: Iterable[ReportedMeasurement]
) -> dict[str, Any]:
    csp: dict[str, Any] = {"category": conclusion.category, "reason": conclusion.reason}
    if width := conclusion.get_measurement(CSP_WIDTH):
        csp["width_mm"] = width.value
        if width.score:
            csp |= {"z_score": width.score.z, "centile": width.score.centile}
    if conclusion.best is not None:
        csp |= _serialise_location(study.images[conclusion.best])
    return {
        "fetus": conclusion.fetus,
        "csp": csp,
        "flagged": conclusion.flagged,
        "flags": list(conclusion.flags),
        "incomplete": list(conclusion.incomplete),
        "checklist": {item.structure: item.status for item in conclusion.checklist},
        "reported_measurements": {
            measurement.name: _serialise_measurement(study, measurement) for measurement in measurements
        },
        "notes": list(conclusion.notes),
    }


def _serialise_location(image: ImageResult) -> dict[str, Any]:
    return {"sop_instance_uid": image.sop_instance_uid, "frame": image.frame, "pane": image.pane}


def _serialise_measurement(study: StudyResult, measurement: ReportedMeasurement) -> dict[str, Any]:
    definition, score = get_measurement(measurement.name), measurement.score
    return {
        "label": definition.label,
        "value": measurement.value,
        "unit": definition.unit.ucum,
        "interval": measurement.interval and list(measurement.interval),
        "interpretation": measurement.interpretation,
        "z_score": score and score.z,
        "centile": score and score.centile,
        "expected": score and score.expected,
        "chart": score and score.chart,
        "plane": measurement.plane,
        "convention": definition.convention,
        **_serialise_location(study.images[measurement.image]),
    }


def _serialise_image(image: ImageResult) -> dict[str, Any]:
    findings = image.findings
    fields: dict[str, Any] = {
        "sop_instance_uid": image.sop_instance_uid,
        "frame": image.frame,
        "status": image.status,
        "reason": findings.reason,
        "measurements": dict(findings.measurements),
    }
    if image.recognised:
        fields |= {
            "pane": image.pane,
            "task": image.task,
            "plane": findings.plane,
            "confidence": round(findings.confidence, 3),
            "structures": [outline.structure for outline in findings.outlines],
            "unvalidated": [outline.structure for outline in findings.outlines if not outline.validated],
            "missing": list(findings.missing),
            "grade": findings.grade,
            "calipers": {name: [list(end) for end in ends] for name, ends in findings.calipers.items()},
            "intervals": {name: list(bounds) for name, bounds in findings.intervals.items()},
            "damaged_frames": list(image.damaged_frames),
            "stability": image.stability and asdict(image.stability),
        }
    return fields
