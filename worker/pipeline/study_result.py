"""Combines the results of a study's instances into one result."""

import hashlib
import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from typing import Any, Literal, Self

from models.conclusion import (
    CATEGORY_FLAGS,
    NOT_FOUND_FLAGS,
    Conclusion,
    Flag,
    ReportedMeasurement,
    sort_flags,
)
from models.diagnosis import Category, categorise_image
from models.exam import ClinicalContext, ExamImage, Standards
from models.findings import Findings, ModelIdentity
from models.study_rules import conclude_exam
from models.tasks.definitions import AXIAL, CSP_WIDTH, SAGITTAL, sort_measurement_names
from worker.pipeline.clinical_context import build_context, label_fetuses
from worker.pipeline.image_result import ImageResult, InstanceResult, JsonSerialisable
from worker.pipeline.public_json import serialise_study

Verdict = Literal["accepted", "corrected", "rejected"]


@dataclass(frozen=True)
class Review:
    verdict: Verdict
    reviewer: str
    at: datetime
    organisation: str = ""
    comment: str = ""


@dataclass(frozen=True)
class StudyResult(JsonSerialisable):
    study_uid: str
    images: tuple[ImageResult, ...]
    conclusion: Conclusion
    """The conclusion on the fetal head. The findings of other tasks are those of `task_images`."""
    review: Review | None = None
    context: ClinicalContext = field(default_factory=ClinicalContext)
    standards: Standards = field(default_factory=Standards)
    format: Literal[1, 2] = 2

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        result = super().from_json(text)
        return result._upgrade_format_1() if result.format == 1 else result

    def _upgrade_format_1(self) -> Self:
        """Fill the fields that format 1 lacks with what it reported. The rules are not applied again."""
        conclusion = self.conclusion
        measurements = []
        if conclusion.best is not None and not self.rejected:
            findings = _get_csp_findings(self.images[conclusion.best])
            measurements = _list_measurements(findings, conclusion.best)
        if conclusion.width_mm is not None:
            interpretations: dict[Category, Any] = {"narrow": "low", "normal": "normal", "enlarged": "high"}
            measurements[0] = replace(
                measurements[0], interpretation=interpretations.get(conclusion.category)
            )
        flags = sort_flags([CATEGORY_FLAGS.get(conclusion.category)])
        conclusion = replace(conclusion, flags=flags, measurements=tuple(measurements))
        return replace(self, conclusion=conclusion, context=build_context(self.images), format=2)

    @property
    def best(self) -> ImageResult | None:
        """The deciding image."""
        return next(iter(self.key_images), None)

    @property
    def key_images(self) -> list[ImageResult]:
        """The images on which a category, a flag or a reported measurement rests, the CSP's first."""
        return self._select_images(abnormal_only=False)

    @property
    def capture_images(self) -> list[ImageResult]:
        """The deciding image of each fetus and task, and the image of any abnormal finding."""
        return self._select_images(abnormal_only=True)

    def _select_images(self, abnormal_only: bool) -> list[ImageResult]:
        conclusions = self.conclusion, *self.conclusion.fetuses
        indices = [conclusion.best for conclusion in conclusions]
        indices += map(self._find_unrecognised_index, self.conclusion.per_fetus)
        indices += [
            measurement.image
            for conclusion in conclusions
            for measurement in conclusion.measurements
            if measurement.is_abnormal or not abnormal_only
        ]
        images = [self.images[index] for index in dict.fromkeys(indices) if index is not None]
        return images + self.task_images

    def _find_unrecognised_index(self, fetus: Conclusion) -> int | None:
        """Return the image that best shows the fetus's `brain-not-recognised`, if it has that flag."""
        if "brain-not-recognised" not in fetus.flags:
            return None
        return max(
            fetus.images or range(len(self.images)),
            key=lambda index: (
                not self.images[index].findings.brain_recognised,
                index == fetus.best,
                self.images[index].findings.confidence,
            ),
        )

    @property
    def task_images(self) -> list[ImageResult]:
        """The best image of each task that has no image in `conclusion`."""
        indices = [conclusion.best for conclusion in self.conclusion.per_fetus]
        concluded_tasks = {self.images[index].task for index in indices if index is not None}
        best_image_by_task: dict[str, ImageResult] = {}
        for image in sorted(self.reported, key=get_ranking_key, reverse=True):
            if image.task not in concluded_tasks:
                best_image_by_task.setdefault(image.task, image)
        return list(best_image_by_task.values())

    @property
    def measurements(self) -> list[ReportedMeasurement]:
        """One value per measurement, of every task. With several fetuses, the most abnormal one's."""
        if self.rejected:
            return []
        measurements_by_name = {measurement.name: measurement for measurement in self.conclusion.measurements}
        for image in self.task_images:
            for measurement in _list_measurements(image.findings, self.images.index(image)):
                if measurement.name != CSP_WIDTH:
                    measurements_by_name.setdefault(measurement.name, measurement)
        return list(measurements_by_name.values())

    @property
    def reported(self) -> list[ImageResult]:
        return [image for image in self.images if image.recognised]

    @property
    def unreadable(self) -> list[ImageResult]:
        return [image for image in self.images if image.status == "unreadable"]

    @property
    def models(self) -> list[ModelIdentity]:
        return list(dict.fromkeys(image.model for image in self.reported or self.images if image.model))

    @property
    def sendable(self) -> bool:
        """Also true where no image is `reported`: for a head that is missing or unmeasurable, or a review."""
        return bool(self.reported or self.flags or self.incomplete or self.review)

    @property
    def flags(self) -> tuple[Flag, ...]:
        return self.conclusion.flags

    @property
    def flagged(self) -> bool:
        return self.conclusion.flagged

    @property
    def incomplete(self) -> tuple[str, ...]:
        return self.conclusion.incomplete

    @property
    def borderline(self) -> tuple[str, ...]:
        """The names of the borderline measurements of every fetus."""
        fetuses = () if self.rejected else self.conclusion.per_fetus
        names = (measurement.name for fetus in fetuses for measurement in fetus.borderline_measurements)
        return tuple(dict.fromkeys(names))

    @property
    def rejected(self) -> bool:
        return self.review is not None and self.review.verdict == "rejected"

    @property
    def concerns_csp(self) -> bool:
        return "head" in self.incomplete or any(map(is_csp_image, self.reported))

    @property
    def has_only_unmeasurable_heads(self) -> bool:
        return bool(self.incomplete) and not (self.reported or self.flagged)

    @property
    def only_not_found(self) -> bool:
        """Whether it reports only that something was not found, which a later image may still show."""
        if not self.flagged:
            return self.has_only_unmeasurable_heads
        is_contradicted = any(
            "brain-not-recognised" in fetus.flags and fetus.width_mm is not None
            for fetus in self.conclusion.per_fetus
        )
        return all(flag in NOT_FOUND_FLAGS for flag in self.flags) and not is_contradicted

    @property
    def fingerprint(self) -> str:
        """A hash of the clinical content: equal for two results that tell a clinician the same."""
        images = [
            (
                (image.sop_instance_uid, image.frame, image.pane, image.model and asdict(image.model)),
                (image.status, image.findings.measurements, image.findings.missing, image.findings.grade),
                [outline.structure for outline in image.findings.outlines],
            )
            for image in self.reported
        ]
        conclusion = self.conclusion
        # An unreadable image matters if it might have shown what was not found.
        is_not_found = not self.sendable or any(flag in NOT_FOUND_FLAGS for flag in self.flags)
        unreadable_uids = [image.sop_instance_uid for image in self.unreadable if is_not_found]
        summary = conclusion.category, conclusion.width_mm, conclusion.notes
        # Empty for a result that format 1 can express, so that stored fingerprints still match.
        extensions = [
            *(flag for flag in self.flags if flag != CATEGORY_FLAGS.get(conclusion.category)),
            *(
                asdict(fetus) | dict.fromkeys(("best", "measurements", "images"))
                for fetus in conclusion.fetuses
            ),
            *(self.incomplete if self.has_only_unmeasurable_heads else ()),
            *([conclusion.gestational_age.days] if conclusion.gestational_age and self.sendable else []),
        ]
        content = images, unreadable_uids, summary, self.review and asdict(self.review), *extensions
        return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()

    def get_conclusion(self, image: ImageResult) -> Conclusion:
        """Return the conclusion on the fetus that `image` shows."""
        index = self.images.index(image)
        for fetus in self.conclusion.fetuses:
            if index in fetus.images:
                return fetus
        return replace(self.conclusion, fetus=None)

    def list_measurements_from(self, image: ImageResult) -> list[ReportedMeasurement]:
        """Return the reported measurements, of any fetus, that come from `image`."""
        fetus_measurements = (
            measurement for fetus in self.conclusion.fetuses for measurement in fetus.measurements
        )
        measurements = dict.fromkeys((*self.measurements, *fetus_measurements))
        return [measurement for measurement in measurements if self.images[measurement.image] is image]

    def categorise_image(self, image: ImageResult) -> Category:
        if image.csp_absent:
            return "absent"
        return categorise_image(image.findings, [other.findings for other in self.images], self.context.age)[
            0
        ]

    def to_public_dict(self) -> dict[str, Any]:
        """Return the documented JSON form."""
        return serialise_study(self)


def _list_measurements(findings: Findings, index: int) -> list[ReportedMeasurement]:
    return [
        ReportedMeasurement(name, findings.measurements[name], index, findings.plane)
        for name in sort_measurement_names(findings.measurements)
    ]


def is_csp_image(image: ImageResult) -> bool:
    findings = image.findings
    return image.task in (AXIAL, SAGITTAL) or "csp" in findings.missing or bool(findings.get_outline("csp"))


def get_ranking_key(image: ImageResult) -> tuple[bool, bool, float, bool, int, float]:
    """Rank the images of a task with no reporting rules. A hiatus is graded where it is widest."""
    findings = image.findings
    graded_area = findings.measurements.get("hiatus_area_cm2", 0.0) if findings.grade else 0.0
    return (
        image.deciding,
        bool(image.corrected),
        graded_area,
        bool(findings.measurements),
        -len(findings.missing),
        findings.confidence,
    )


def conclude_study(
    results: Iterable[InstanceResult],
    standards: Standards | None = None,
    tasks: Collection[str] = (AXIAL,),
    expects_head: bool = False,
) -> StudyResult:
    """Return the study's result, which does not depend on the order of `results`.

    `tasks` are those that the instances were analysed for: a head can be missed only if it was sought.
    """
    images = label_fetuses(
        sorted(
            (image for result in results for image in result.images),
            key=lambda image: (image.instance_number or 0, image.sop_instance_uid, image.pane),
        )
    )
    study_uid = next((image.study_uid for image in images if image.study_uid), "")
    context, standards = build_context(images, expects_head), standards or Standards()
    if AXIAL not in tasks:
        context = replace(context, scanner_biometry={}, expects_head=False)
    conclusion = conclude_images(images, context, standards)
    return StudyResult(study_uid, tuple(images), conclusion, None, context, standards)


def conclude_images(
    images: Sequence[ImageResult], context: ClinicalContext, standards: Standards
) -> Conclusion:
    exam_images = [
        ExamImage(
            _get_csp_findings(image),
            image.fetus,
            image.corrected,
            image.deciding,
            image.csp_absent,
            image.frames > 1,
        )
        for image in images
    ]
    conclusion = conclude_exam(exam_images, context, standards)
    if not conclusion.checklist and any(image.recognised for image in images):
        return Conclusion("not-assessed", "the CSP is no part of this task")
    return conclusion


def _get_csp_findings(image: ImageResult) -> Findings:
    """Return the part of the image's findings to which the reporting rules apply."""
    findings = image.findings
    if not image.recognised or image.task == AXIAL:
        return findings
    if not is_csp_image(image):
        return Findings("not-applicable")
    if image.task == SAGITTAL:
        # It can show that there is a CSP, but not its width, nor that the fetus is old enough to have one.
        visibility = "seen" if findings.get_outline("csp") else "not seen"
        reason = f"{visibility} in a sagittal image, but width is measured only in an axial one"
        return replace(findings, measurements={}, missing=(), reason=reason, assessed=())
    return replace(findings, assessed=("csp",))
