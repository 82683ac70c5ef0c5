"""The reporting rules for the images of one fetus: deciding image, measurements and flags."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from models.biometry import VISIBLE_AGE_WEEKS, estimate_age_weeks
from models.charts import Score, compute_score
from models.checklist import build_checklist
from models.conclusion import (
    CATEGORY_FLAGS,
    CSP_SIZE_FLAGS,
    FLAG_LABELS,
    Conclusion,
    Flag,
    Interpretation,
    ReportedMeasurement,
    sort_flags,
    withhold_normal_interpretations,
)
from models.diagnosis import (
    MIN_CONFIDENCE,
    SIZE_UNKNOWN,
    Category,
    categorise_image,
    get_exemption_reason,
    has_head_size,
    lacks_csp,
)
from models.exam import ExamImage, GestationalAge, Standards
from models.findings import Findings
from models.interpretation import (
    get_unanimous_interpretation,
    interpret_csp_width,
    interpret_hc,
    interpret_ventricle_width,
)
from models.tasks.definitions import (
    BPD,
    CSP_EXPECTED_WIDTH,
    CSP_WIDTH,
    HC,
    OFD,
    VENTRICLE_WIDTH,
    get_measurement,
    sort_measurement_names,
)

BRAIN_NOT_RECOGNISED = "a skull was found, but its contents were not recognised as a normal brain"
NO_BIOMETRY_PLANE = "HC, BPD and OFD are not reported: no image is trans-thalamic or trans-ventricular."
CSP_MISSING_AT_UNKNOWN_AGE = (
    "No CSP is seen where it would be expected. That is not flagged, as the age and head size are unknown."
)
HEAD_SIZE_FLAGS: dict[Interpretation | None, Flag] = {"low": "head-small", "high": "head-large"}
MIN_HEAD_SHAPE_AGE_WEEKS = 14
OFF_PLANE_HC_RATIO = 1.05
"""The allowance for an HC from the trans-cerebellar plane, where it is not reported."""

Remark = tuple[Flag | None, str | None]
"""A flag, and a note with evidence that the reported measurements do not show. Either may be None."""


def _describe_other_image(flag: Flag) -> Remark:
    return flag, f"In another image: {FLAG_LABELS[flag]}."


@dataclass
class FetusRules:
    images: Mapping[int, ExamImage]
    """By index in the study; of equally ranked images the first wins. Any unrecognised brain is flagged."""
    age: GestationalAge | None
    standards: Standards
    scanner_biometry: Sequence[Mapping[str, float]] = ()
    """The sonographer's measurements of each fetus that the images may show."""
    may_mix_fetuses: bool = False
    """Whether the images may show several fetuses, so that one CSP is no evidence of another."""
    size_references: Sequence[Findings] = ()
    """The images that give the head's size to one zoomed past the skull."""

    def conclude(self) -> Conclusion:
        best_index = max(self.images, key=self._rank_csp_image)
        category, reason = self._categorise_image(best_index)
        sources = self._select_sources(best_index)
        measurements = {
            measurement.name: measurement
            for structure, index in sources.items()
            for measurement in self._list_measurements(structure, index)
        }
        # An image's expected width is from its own BPD and the default chart, so the score's replaces it.
        if (expected_width := measurements.pop(CSP_EXPECTED_WIDTH, None)) and (
            score := measurements[CSP_WIDTH].score
        ):
            measurements[CSP_EXPECTED_WIDTH] = replace(expected_width, value=score.expected)
        remarks = [
            *self._find_flags(measurements),
            *self._assess_head_shape(self._head_image),
            *self._assess_csp_size(best_index, measurements.get(CSP_WIDTH)),
            *self._assess_head_size(measurements.get(HC)),
            *self._find_other_abnormal_widths(best_index),
            *self._find_other_abnormal_heads(),
            *self._compare_with_scanner(sources.get("head", best_index)),
        ]
        flags = sort_flags([CATEGORY_FLAGS.get(category), *(flag for flag, _ in remarks)])
        notes = [note for _, note in remarks if note]
        checklist = build_checklist(
            [image.findings for image in self.images.values()],
            flags,
            is_measured=lambda structure: bool(self._list_candidates(structure)),
            is_due=lambda structure: self._is_due(structure, best_index),
        )
        conclusion = Conclusion(
            category,
            reason,
            measurements[CSP_WIDTH].value if CSP_WIDTH in measurements else None,
            best_index,
            notes=tuple(notes),
            flags=flags,
            incomplete=tuple(item.structure for item in checklist if item.status == "no-adequate-view"),
            measurements=tuple(measurements[name] for name in sort_measurement_names(measurements)),
            checklist=checklist,
            gestational_age=self.age,
        )
        is_in_doubt = "differs-from-scanner" in flags or "brain-not-recognised" in flags
        return withhold_normal_interpretations(conclusion) if is_in_doubt else conclusion

    @cached_property
    def _sized_references(self) -> list[Findings]:
        """The `size_references` that have a head size or, if none has, the sonographer's measurements."""
        scanner_heads = [Findings("measured", measurements=dict(values)) for values in self.scanner_biometry]
        return list(filter(has_head_size, self.size_references)) or scanner_heads

    def _get_value(self, index: int | None, name: str) -> float | None:
        return None if index is None else self.images[index].findings.measurements.get(name)

    def _categorise_image(self, index: int) -> tuple[Category, str | None]:
        image = self.images[index]
        if image.csp_absent:
            return "absent", None
        if not image.findings.brain_recognised:
            return "not-assessed", BRAIN_NOT_RECOGNISED
        return categorise_image(image.findings, self._sized_references, self.age)

    def _get_exemption_reason(self, index: int) -> str | None:
        return get_exemption_reason(self.images[index].findings, self._sized_references, self.age)

    def _rank_csp_image(self, index: int) -> tuple[float, ...]:
        image, category = self.images[index], self._categorise_image(index)[0]
        findings = image.findings
        is_confident = findings.confidence >= MIN_CONFIDENCE
        is_outside_limits = is_confident and category in ("narrow", "enlarged")
        is_not_visualised = category == "not-visualised"
        has_width, has_outline = CSP_WIDTH in findings.measurements, findings.get_outline("csp") is not None
        return (
            image.csp_absent,
            image.deciding,
            is_not_visualised and self.may_mix_fetuses,
            is_outside_limits,
            # An image that is abnormal by its own head's size is the better evidence.
            is_outside_limits and categorise_image(findings, age=self.age)[0] == category,
            is_confident and has_width and self._interpret_width(index) in ("low", "high"),
            self.may_mix_fetuses and not findings.brain_recognised,
            is_confident and has_width,
            # An image that clearly shows the CSP, even without a scale, outranks one that does not.
            is_confident and has_outline,
            is_not_visualised,
            lacks_csp(findings),
            has_width,
            has_outline,
            "head" in findings.assessed,
            findings.brain_recognised,
            findings.status == "measured",
            findings.confidence,
        )

    def _list_candidates(self, structure: str) -> list[int]:
        return [index for index in self.images if self._list_reportable_names(structure, index)]

    def _list_reportable_names(self, structure: str, index: int) -> list[str]:
        image = self.images[index]
        is_corrected = structure in (get_measurement(name).structure for name in image.corrected)
        # The plane is named from the brain, so it means nothing if the brain is not recognised.
        plane = None if is_corrected or not image.findings.brain_recognised else image.findings.plane
        definitions = map(get_measurement, image.findings.measurements)
        return [
            definition.name
            for definition in definitions
            if definition.structure == structure and definition.accepts_plane(plane)
        ]

    def _rank_image(self, structure: str, index: int) -> tuple[float, ...]:
        image = self.images[index]
        findings = image.findings
        confidence = findings.confidences.get(structure)
        ventricle_mm = findings.measurements.get(VENTRICLE_WIDTH, 0) if structure == "ventricle" else 0
        return (
            ventricle_mm >= self.standards.ventricle_wide_mm,
            ventricle_mm >= Standards.ventricle_wide_mm,
            structure in (get_measurement(name).structure for name in image.corrected),
            len(self._list_reportable_names(structure, index)),
            findings.brain_recognised,
            confidence or 0,
            # The CSP is the landmark of both biometry planes.
            findings.get_outline("csp") is not None,
            findings.confidence,
        )

    def _select_image(self, structure: str) -> int | None:
        candidates = self._list_candidates(structure)
        return max(candidates, key=lambda index: self._rank_image(structure, index), default=None)

    @cached_property
    def _head_image(self) -> int | None:
        return self._select_image("head")

    def _select_sources(self, best_index: int) -> dict[str, int]:
        """Return the index of the image from which each structure's measurements are reported."""
        structures = dict.fromkeys(
            get_measurement(name).structure
            for image in self.images.values()
            for name in image.findings.measurements
        )
        sources = {name: best_index if name == "csp" else self._select_image(name) for name in structures}
        return {name: index for name, index in sources.items() if index is not None}

    def _list_measurements(self, structure: str, index: int) -> Iterator[ReportedMeasurement]:
        findings = self.images[index].findings
        for name in self._list_reportable_names(structure, index):
            score = self._compute_score(index, name) if name in (CSP_WIDTH, HC, BPD, OFD) else None
            yield ReportedMeasurement(
                name,
                findings.measurements[name],
                index,
                findings.plane if findings.brain_recognised else None,
                findings.intervals.get(name),
                score,
                self._interpret_measurement(index, name),
            )

    def _get_reference_bpd_mm(self, index: int) -> float | None:
        """Return the reported BPD, else that of an image in any plane. A twin's must not replace its own."""
        preferred_indices = (index, self._head_image) if self.may_mix_fetuses else (self._head_image, index)
        bpds_mm = (self._get_value(image_index, BPD) for image_index in (*preferred_indices, *self.images))
        return next(filter(None, bpds_mm), None)

    def _list_possible_bpds_mm(self, index: int) -> Sequence[float | None]:
        """Return the BPD of image `index`. If it is unknown: every other head's, or the mean for the age."""
        if bpd_mm := self._get_reference_bpd_mm(index):
            return [bpd_mm]
        other_bpds_mm = (findings.measurements.get(BPD) for findings in self._sized_references)
        score = compute_score(self.standards.get_chart(BPD), self.age.weeks if self.age else None, 0)
        return list(filter(None, other_bpds_mm)) or [score.expected if score else None]

    def _compute_score(self, index: int, name: str) -> Score | None:
        chart, age_weeks = self.standards.get_chart(name), self.age.weeks if self.age else None
        x = age_weeks if chart.axis == "age_weeks" else self._get_reference_bpd_mm(index)
        return compute_score(chart, x, self.images[index].findings.measurements[name])

    def _interpret_measurement(self, index: int, name: str) -> Interpretation | None:
        findings = self.images[index].findings
        value = findings.measurements[name]
        if name == CSP_WIDTH:
            return self._interpret_width(index)
        if name == VENTRICLE_WIDTH:
            return interpret_ventricle_width(value, findings.intervals.get(name), self.standards)
        return interpret_hc(value, self.age, self.standards) if name == HC else None

    def _interpret_width(self, index: int) -> Interpretation | None:
        category = self._categorise_image(index)[0]
        if category in ("narrow", "enlarged"):
            return "low" if category == "narrow" else "high"
        size_interpretation = self._interpret_width_by_size(index)
        return size_interpretation if category == "normal" or size_interpretation in ("low", "high") else None

    def _interpret_width_by_size(self, index: int) -> Interpretation | None:
        findings = self.images[index].findings
        width_mm, interval = findings.measurements[CSP_WIDTH], findings.intervals.get(CSP_WIDTH)
        return get_unanimous_interpretation(
            interpret_csp_width(width_mm, interval, bpd_mm, self.age, self.standards)
            for bpd_mm in self._list_possible_bpds_mm(index)
        )

    def _assess_csp_size(self, best_index: int, width: ReportedMeasurement | None) -> Iterator[Remark]:
        if width is None:
            if (
                lacks_csp(self.images[best_index].findings)
                and self._get_exemption_reason(best_index) == SIZE_UNKNOWN
            ):
                yield None, CSP_MISSING_AT_UNKNOWN_AGE
            return
        yield CSP_SIZE_FLAGS.get(self._interpret_width_by_size(best_index)), None
        if width.score is None and width.interpretation != "normal":
            has_bpd = self._get_reference_bpd_mm(best_index) is not None
            cause = "the chart does not cover this fetus" if has_bpd else "no BPD was measured"
            yield None, f"The CSP width has no z-score: {cause}."

    def _assess_head_size(self, hc: ReportedMeasurement | None) -> Iterator[Remark]:
        """Flag an abnormal HC. Without `hc`, all other planes' must be abnormal by `OFF_PLANE_HC_RATIO`."""
        interpretation = hc.interpretation if hc else None
        sizes_mm = list(filter(None, (self._get_value(index, HC) for index in self.images)))
        if self._head_image is None and sizes_mm:
            yield None, NO_BIOMETRY_PLANE
            interpretation = get_unanimous_interpretation(
                interpret_hc(size_mm * ratio, self.age, self.standards)
                for size_mm in sizes_mm
                for ratio in (OFF_PLANE_HC_RATIO, 1 / OFF_PLANE_HC_RATIO)
            )
        if flag := HEAD_SIZE_FLAGS.get(interpretation):
            yield flag, None if hc else "The head's size is judged from the trans-cerebellar plane."

    def _find_flags(self, measurements: Mapping[str, ReportedMeasurement]) -> Iterator[Remark]:
        if not all(image.findings.brain_recognised for image in self.images.values()):
            yield "brain-not-recognised", None
        if (ventricle := measurements.get(VENTRICLE_WIDTH)) and ventricle.is_abnormal:
            yield "ventricle-wide", None

    def _assess_head_shape(self, index: int | None) -> Iterator[Remark]:
        standards, bpd_mm, ofd_mm = self.standards, self._get_value(index, BPD), self._get_value(index, OFD)
        if bpd_mm and ofd_mm and self._is_age_at_least(MIN_HEAD_SHAPE_AGE_WEEKS):
            cephalic_index = round(bpd_mm / ofd_mm, 2)
            if not standards.min_cephalic_index <= cephalic_index <= standards.max_cephalic_index:
                limits = f"{standards.min_cephalic_index:g} to {standards.max_cephalic_index:g}"
                yield "head-shape", f"The cephalic index (BPD/OFD) is {cephalic_index:.2f}, outside {limits}."

    def _find_other_abnormal_widths(self, best_index: int) -> Iterator[Remark]:
        """Flag an abnormal CSP width that image `best_index` outranks, and that may be another fetus's."""
        if not self.may_mix_fetuses or self.images[best_index].deciding:
            return
        best_flag = self._get_width_flag(best_index)
        flags = sort_flags(
            self._get_width_flag(index)
            for index, image in self.images.items()
            if image.findings.confidence >= MIN_CONFIDENCE
        )
        yield from (_describe_other_image(flag) for flag in flags if flag != best_flag)

    def _find_other_abnormal_heads(self) -> Iterator[Remark]:
        """Flag an abnormal size or shape of a head that is not reported, and may be another fetus's."""
        if not self.may_mix_fetuses:
            return
        flags = sort_flags(
            flag for index in self._list_candidates("head") for flag in self._list_head_flags(index)
        )
        reported_flags = self._list_head_flags(self._head_image)
        yield from (_describe_other_image(flag) for flag in flags if flag not in reported_flags)

    def _list_head_flags(self, index: int | None) -> list[Flag | None]:
        hc_mm = self._get_value(index, HC)
        interpretation = interpret_hc(hc_mm, self.age, self.standards) if hc_mm else None
        return [HEAD_SIZE_FLAGS.get(interpretation), *(flag for flag, _ in self._assess_head_shape(index))]

    def _get_width_flag(self, index: int) -> Flag | None:
        """Return the most serious flag that the CSP width of image `index` raises."""
        if self._get_value(index, CSP_WIDTH) is None:
            return None
        category_flag = CATEGORY_FLAGS.get(self._categorise_image(index)[0])
        return category_flag or CSP_SIZE_FLAGS.get(self._interpret_width_by_size(index))

    def _compare_with_scanner(self, index: int) -> Iterator[Remark]:
        """Flag the head in image `index` unless it agrees with some fetus of the scanner's report."""
        if not (self._get_value(index, HC) or self._get_value(index, BPD)):
            index = next(
                (image_index for image_index in self.images if self._get_value(image_index, HC)), index
            )
        differences = [list(self._list_differences(index, biometry)) for biometry in self.scanner_biometry]
        for note in min(differences, key=len, default=[]):
            yield "differs-from-scanner", note

    def _list_differences(self, index: int, biometry: Mapping[str, float]) -> Iterator[str]:
        for name in (HC, BPD):
            value_mm, scanner_mm = self._get_value(index, name), biometry.get(name)
            if value_mm and scanner_mm:
                percent = 100 * abs(value_mm / scanner_mm - 1)
                if percent > self.standards.scanner_difference_percent:
                    yield (
                        f"{get_measurement(name).label} {value_mm:.1f} mm differs by {percent:.1f}% from the"
                        f" scanner's {scanner_mm:.1f} mm: check the image's scale and the calipers."
                    )

    def _is_age_at_least(self, age_weeks: float) -> bool:
        """Return whether the clinical age, else the age from HC, is unknown or at least `age_weeks`."""
        if self.age:
            return self.age.weeks >= age_weeks
        sizes_mm = list(filter(None, (self._get_value(index, HC) for index in self.images)))
        return not sizes_mm or estimate_age_weeks(max(sizes_mm)) >= age_weeks

    def _is_due(self, structure: str, best_index: int) -> bool:
        if structure == "csp":
            return self._get_exemption_reason(best_index) in (None, SIZE_UNKNOWN)
        return structure == "head" or self._is_age_at_least(VISIBLE_AGE_WEEKS[0])
