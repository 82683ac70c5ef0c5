"""The reporting rules for a whole study: which images show which fetus, and one conclusion for all."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from models.brain_recognition import (
    MAX_SAME_HEAD_HC_RATIO,
    are_unrecognised_images_overridden,
    drop_overridden_images,
    drop_unrecognised_images,
    is_confidently_unrecognised,
)
from models.checklist import CHECKLIST_STRUCTURES
from models.conclusion import (
    CHECKLIST_LABELS,
    FLAG_LABELS,
    ChecklistItem,
    ChecklistStatus,
    Conclusion,
    ReportedMeasurement,
    sort_flags,
    withhold_normal_interpretations,
)
from models.diagnosis import FLAGGED_CATEGORIES, MIN_CONFIDENCE, round_away_from_limits
from models.exam import ClinicalContext, ExamImage, ImagesByIndex, Standards
from models.fetus_rules import FetusRules
from models.findings import Findings
from models.tasks.definitions import (
    BPD,
    CSP_WIDTH,
    HC,
    OFD,
    VENTRICLE_WIDTH,
    get_measurement,
    sort_measurement_names,
)

MAX_MATCH_DIFFERENCE, MIN_MISMATCH_DIFFERENCE = 0.04, 0.08
"""An unlabelled image shows a fetus if its HC is this near to the scanner's for that fetus, and this far
from the scanner's for every other."""
FETUSES_NOT_DISTINGUISHED = "There may be more than one fetus; fetuses were not told apart."


def conclude_exam(
    images: Sequence[Findings | ExamImage],
    context: ClinicalContext | None = None,
    standards: Standards | None = None,
) -> Conclusion:
    """Apply the reporting rules to a study. Of equally ranked images the first wins, so sort them."""
    context, standards = context or ClinicalContext(), standards or Standards()
    all_images = [image if isinstance(image, ExamImage) else ExamImage(image) for image in images]
    heads = {
        index: image
        for index, image in enumerate(all_images)
        if image.findings.status in ("measured", "uncalibrated")
    }
    all_findings = [image.findings for image in all_images]
    if not heads:
        return _conclude_without_head(all_findings, context)
    labels = sorted({*context.scanner_biometry, *(image.fetus or "" for image in all_images)} - {""})
    fetus_count = max(context.fetus_count, len(labels))
    groups = _group_by_fetus(heads, context)
    if fetus_count == 1 or groups.keys() == {None}:
        conclusion = _conclude_unlabelled(heads, context, standards, fetus_count)
        conclusion = _withhold_normal_if_unrecognised(conclusion, heads)
    else:
        conclusion = _conclude_fetuses(groups, labels, context, standards, fetus_count)
    if not any("head" in image.findings.assessed for image in heads.values()):
        conclusion = _add_missing_head(conclusion, _conclude_without_head(all_findings, context))
    return replace(conclusion, notes=(*conclusion.notes, *context.notes))


def _add_missing_head(conclusion: Conclusion, without_head: Conclusion) -> Conclusion:
    """Add to `conclusion`, whose images are of another task, that the axial head is missing, if it is."""
    if not without_head.incomplete:
        return conclusion
    reason = without_head.reason if conclusion.category == "not-assessed" else conclusion.reason
    head_item = replace(without_head, checklist=without_head.checklist[:1])
    return _merge_conclusions(replace(conclusion, reason=reason), [head_item, conclusion])


def _conclude_without_head(images: Sequence[Findings], context: ClinicalContext) -> Conclusion:
    if any(context.scanner_biometry.values()):
        return _build_head_not_found("the scanner's report has head biometry", context)
    if context.expects_head:
        return _build_head_not_found("one is expected in this exam", context)
    if skull := next((image for image in images if image.has_unmeasurable_skull), None):
        return _build_no_view(f"a fetal head was found, but not measured: {skull.reason}", context)
    reasons = {image.reason for image in images if image.reason}
    reason = reasons.pop() if len(reasons) == 1 else "no image could be measured"
    if len(reasons) > 1 and (unreadable_count := sum(image.status == "unreadable" for image in images)):
        reason += f", and {unreadable_count} of {len(images)} could not be read"
    return Conclusion("not-assessed", reason, gestational_age=context.age)


def _build_no_view(reason: str, context: ClinicalContext) -> Conclusion:
    checklist = tuple(
        ChecklistItem(name, "no-adequate-view" if name == "head" else "not-assessed")
        for name in CHECKLIST_STRUCTURES
    )
    return Conclusion(
        "not-assessed", reason, incomplete=("head",), checklist=checklist, gestational_age=context.age
    )


def _build_head_not_found(evidence: str, context: ClinicalContext) -> Conclusion:
    conclusion = _build_no_view(f"no axial fetal head was found, although {evidence}", context)
    return replace(conclusion, flags=("head-not-found",))


def _group_by_fetus(heads: ImagesByIndex, context: ClinicalContext) -> dict[str | None, ImagesByIndex]:
    groups: dict[str | None, ImagesByIndex] = {}
    for index, image in heads.items():
        groups.setdefault(image.fetus or _match_fetus_by_size(image, context), {})[index] = image
    return groups


def _match_fetus_by_size(image: ExamImage, context: ClinicalContext) -> str | None:
    scanner_hc_mm = {label: values[HC] for label, values in context.scanner_biometry.items() if HC in values}
    hc_mm = image.findings.measurements.get(HC)
    if hc_mm is None or len(scanner_hc_mm) < max(context.fetus_count, len(context.scanner_biometry), 2):
        return None
    (min_difference, label), (next_difference, _), *_ = sorted(
        (abs(hc_mm / value_mm - 1), label) for label, value_mm in scanner_hc_mm.items()
    )
    return (
        label or None
        if min_difference <= MAX_MATCH_DIFFERENCE and next_difference >= MIN_MISMATCH_DIFFERENCE
        else None
    )


def _group_by_size(heads: ImagesByIndex) -> list[ImagesByIndex]:
    """Split images whose heads are too different in size to be one."""
    sizes_mm = {index: hc for index, image in heads.items() if (hc := image.findings.measurements.get(HC))}
    groups: list[list[int]] = []
    for index in sorted(sizes_mm, key=sizes_mm.__getitem__):
        if not groups or sizes_mm[index] > MAX_SAME_HEAD_HC_RATIO * sizes_mm[groups[-1][0]]:
            groups.append([])
        groups[-1].append(index)
    if len(groups) < 2 or any(image.deciding for image in heads.values()):
        return [heads]
    # An image with no HC cannot be assigned to either head, so it is concluded separately.
    unsized_indices = [index for index in heads if index not in sizes_mm]
    return [{index: heads[index] for index in sorted(group)} for group in (*groups, unsized_indices) if group]


def _conclude_unlabelled(
    heads: ImagesByIndex, context: ClinicalContext, standards: Standards, fetus_count: int
) -> Conclusion:
    """Conclude images that may show up to `fetus_count` fetuses: the most abnormal finding decides."""
    biometry = [values for values in context.scanner_biometry.values() if values]
    heads = heads if fetus_count > 1 else drop_overridden_images(heads)
    groups, references = _group_by_size(heads), [image.findings for image in heads.values()]
    conclusions = [
        FetusRules(group, context.age, standards, biometry, fetus_count > 1, references).conclude()
        for group in groups
    ]
    is_head_corrected = any(BPD in image.corrected or OFD in image.corrected for image in heads.values())
    is_flagged = any(conclusion.flagged for conclusion in conclusions)
    if is_head_corrected and fetus_count == 1 and not is_flagged:
        # The model's outlines of this head may be wrong too, so another size is no sign of another fetus.
        return FetusRules(heads, context.age, standards, biometry, False, references).conclude()
    candidates = conclusions
    agreeing_conclusions = [
        conclusion for conclusion in conclusions if "differs-from-scanner" not in conclusion.flags
    ]
    if agreeing_conclusions and fetus_count == 1:
        # The scanner confirms one head's size, so a head of another size is wrongly scaled or outlined.
        candidates = agreeing_conclusions
        conclusions = [
            conclusion if conclusion in agreeing_conclusions else _drop_head_size_flags(conclusion)
            for conclusion in conclusions
        ]
    most_severe = max(
        candidates, key=lambda candidate: (*_get_severity(candidate), _get_completeness(candidate, heads))
    )
    if len(groups) == 1 and fetus_count == 1:
        return most_severe
    other_conclusions = [other for other in conclusions if other is not most_severe]
    descriptions = [
        _describe_other_head(other) for other in other_conclusions if other.flagged or other.is_borderline
    ]
    # Images with no HC may show either head, so they add flags but no missing views.
    merged_parts = [most_severe] + [
        other
        for other in other_conclusions
        if other.flagged or (other.best is not None and HC in heads[other.best].findings.measurements)
    ]
    if fetus_count > 1:
        merged_parts.append(_find_missing_views(most_severe, heads, fetus_count))
    merged_conclusion = replace(
        _merge_conclusions(most_severe, merged_parts),
        measurements=_use_most_abnormal_ventricle(most_severe, other_conclusions),
        notes=(*most_severe.notes, *descriptions, FETUSES_NOT_DISTINGUISHED),
    )
    if fetus_count == 1 and all(other.is_normal for other in other_conclusions):
        return merged_conclusion
    # A normal value without a fetus label would be read as true of every fetus.
    return withhold_normal_interpretations(merged_conclusion)


def _use_most_abnormal_ventricle(
    conclusion: Conclusion, other_conclusions: Sequence[Conclusion]
) -> tuple[ReportedMeasurement, ...]:
    """Return the measurements of `conclusion`, with another head's ventricle if that one is more abnormal."""
    measurements = {measurement.name: measurement for measurement in conclusion.measurements}
    ventricles = (head.get_measurement(VENTRICLE_WIDTH) for head in (conclusion, *other_conclusions))
    if suspect_ventricles := [
        ventricle
        for ventricle in ventricles
        if ventricle and ventricle.interpretation in ("borderline", "high")
    ]:
        measurements[VENTRICLE_WIDTH] = max(suspect_ventricles, key=lambda ventricle: ventricle.value)
    return tuple(measurements[name] for name in sort_measurement_names(measurements))


def _find_missing_views(conclusion: Conclusion, heads: ImagesByIndex, fetus_count: int) -> Conclusion:
    """Return a checklist of the structures that are seen, but in fewer than `fetus_count` images."""
    checklist = tuple(
        ChecklistItem(item.structure, "no-adequate-view")
        for item in conclusion.checklist
        if item.status == "seen"
        and sum(bool(image.findings.get_outline(item.structure)) for image in heads.values()) < fetus_count
    )
    return Conclusion("not-assessed", checklist=checklist)


def _withhold_normal_if_unrecognised(conclusion: Conclusion, heads: ImagesByIndex) -> Conclusion:
    """Interpret nothing as normal beside a confidently unrecognised image, unless a reviewer has decided."""
    is_in_doubt = any(is_confidently_unrecognised(image.findings) for image in heads.values())
    is_decided = any(image.deciding for image in heads.values())
    return withhold_normal_interpretations(conclusion) if is_in_doubt and not is_decided else conclusion


def _drop_head_size_flags(conclusion: Conclusion) -> Conclusion:
    flags = tuple(flag for flag in conclusion.flags if flag not in ("head-small", "head-large"))
    checklist = tuple(
        item for item in conclusion.checklist if item.status == "abnormal" and item.structure != "head"
    )
    return replace(conclusion, flags=flags, checklist=checklist)


def _describe_other_head(conclusion: Conclusion) -> str:
    values = [
        f"{get_measurement(measurement.name).label}"
        f" {round_away_from_limits(measurement.name, measurement.value):.1f} mm"
        for measurement in conclusion.measurements
        if measurement.name == HC or measurement.interpretation not in (None, "normal")
    ]
    findings = "; ".join([*(FLAG_LABELS[flag] for flag in conclusion.flags), *values])
    return f"In a head of another size: {findings}."


def _conclude_fetuses(
    groups: Mapping[str | None, ImagesByIndex],
    labels: Sequence[str],
    context: ClinicalContext,
    standards: Standards,
    fetus_count: int,
) -> Conclusion:
    unlabelled_images = groups.get(None, {})
    fetuses = []
    for label in labels:
        biometry = context.scanner_biometry.get(label)
        if label in groups:
            heads = drop_overridden_images(groups[label])
            references = [image.findings for image in heads.values()]
            fetus = FetusRules(heads, context.age, standards, [biometry or {}], False, references).conclude()
            fetus = _withhold_normal_if_unrecognised(fetus, {**groups[label], **unlabelled_images})
        elif biometry and not unlabelled_images:
            fetus = _build_head_not_found("the scanner's report has head biometry for this fetus", context)
        else:
            fetus = _build_no_view("no image is identified as this fetus", context)
        fetuses.append(replace(fetus, fetus=label, images=tuple(groups.get(label, ()))))

    shown_count = sum(any(map(_shows_csp_confidently, groups[label].values())) for label in groups if label)
    are_all_shown = shown_count >= fetus_count
    if are_all_shown:
        # Every fetus has shown its CSP, so an unlabelled image without one is only a poor view.
        all_images = [image for group in groups.values() for image in group.values()]
        if are_unrecognised_images_overridden(all_images):
            unlabelled_images = drop_unrecognised_images(unlabelled_images)
        unlabelled_images = {
            index: replace(image, findings=replace(image.findings, missing=()))
            for index, image in unlabelled_images.items()
        }
    if unlabelled_images:
        # An unlabelled normal view may show a labelled fetus again, so it does not answer for the others.
        remainder = _conclude_unlabelled(
            unlabelled_images, context, standards, 1 if are_all_shown else fetus_count
        )
        if remainder.flagged or remainder.is_borderline or not are_all_shown:
            fetuses.append(replace(remainder, images=tuple(unlabelled_images)))
    elif len(labels) < fetus_count:
        fetuses.append(_build_no_view("no image is identified as another fetus", context))

    most_severe = max(fetuses, key=lambda fetus: (*_get_severity(fetus), fetus.category != "normal"))
    return replace(_merge_conclusions(most_severe, fetuses), notes=(), images=(), fetuses=tuple(fetuses))


def _shows_csp_confidently(image: ExamImage) -> bool:
    is_confident = image.deciding or image.findings.confidence >= MIN_CONFIDENCE
    return is_confident and image.findings.get_outline("csp") is not None


def _get_severity(conclusion: Conclusion) -> tuple[bool, bool, bool, bool]:
    width = conclusion.get_measurement(CSP_WIDTH)
    is_width_abnormal = width is not None and width.is_abnormal
    return (
        conclusion.category in FLAGGED_CATEGORIES,
        is_width_abnormal,
        conclusion.flagged,
        conclusion.is_borderline,
    )


def _get_completeness(conclusion: Conclusion, heads: ImagesByIndex) -> tuple[bool, bool, int, float]:
    assert conclusion.best is not None
    confidence = heads[conclusion.best].findings.confidence
    is_corrected = any(heads[measurement.image].corrected for measurement in conclusion.measurements)
    return is_corrected, conclusion.width_mm is not None, len(conclusion.measurements), confidence


def _merge_conclusions(most_severe: Conclusion, conclusions: Sequence[Conclusion]) -> Conclusion:
    """Return `most_severe` with the flags of all `conclusions` and each structure's worst status."""
    statuses: dict[str, list[ChecklistStatus]] = {}
    for item in (item for conclusion in conclusions for item in conclusion.checklist):
        statuses.setdefault(item.structure, []).append(item.status)
    order = list(CHECKLIST_LABELS)
    return replace(
        most_severe,
        flags=sort_flags(flag for conclusion in conclusions for flag in conclusion.flags),
        incomplete=tuple(name for name, values in statuses.items() if "no-adequate-view" in values),
        checklist=tuple(
            ChecklistItem(name, min(values, key=order.index)) for name, values in statuses.items()
        ),
    )
