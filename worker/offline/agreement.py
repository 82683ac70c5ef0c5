"""The agreement report over studies that were analysed from files."""

import base64
import io
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Self

from PIL import Image

from dicom_io.header import read_header
from dicom_io.instance import open_instance
from dicom_io.results.overlay import draw_rgb
from worker.formatting.text import parse_dicom_date
from worker.offline.runner import StudyOutcome
from worker.pipeline.annotation import build_image_annotation
from worker.pipeline.study_result import StudyResult
from worker.quality import values
from worker.quality.agreement import AgreementCase, AgreementReport, Pair, StudyIdentifiers
from worker.quality.matching import MatchCandidate, SpreadsheetMatch, match_spreadsheet
from worker.quality.spreadsheet import Spreadsheet


@dataclass(frozen=True)
class AnalysedStudy:
    outcome: StudyOutcome
    result: StudyResult
    identifiers: StudyIdentifiers
    exam_date: date | None

    @classmethod
    def from_outcome(cls, outcome: StudyOutcome) -> Self:
        assert outcome.study
        # A scanner's report often has fewer attributes than its images.
        headers = [
            read_header(file.source.path)
            for file in outcome.inputs
            if file.source in outcome.sources.values() and not file.is_raster_image
        ]
        accession = next((header.accession_number for header in headers if header.accession_number), "")
        study_date = next((header.study_date for header in headers if header.study_date), "")
        identifiers = StudyIdentifiers(None, outcome.study.study_uid, accession)
        return cls(outcome, outcome.study, identifiers, parse_dicom_date(study_date))


class DirectoryStudies:
    """A study's key is its index in `studies`."""

    def __init__(self, outcomes: Sequence[StudyOutcome]) -> None:
        self.studies = list(map(AnalysedStudy.from_outcome, outcomes))
        self.identifiers = {key: study.identifiers for key, study in enumerate(self.studies)}
        self._candidates = {
            key: MatchCandidate(
                key,
                values.get_scanner(study.result),
                study.exam_date,
                values.get_automatic_values(study.result),
            )
            for key, study in enumerate(self.studies)
        }

    def list_scanner_pairs(self) -> dict[str, list[Pair]]:
        """Return the pairs with the scanners' reports, by measurement name."""
        pairs = defaultdict(list)
        for key, study in enumerate(self.studies):
            for fetus, values_by_name in values.get_scanner_values(study.result).items():
                for name, reference_value in values_by_name.items():
                    pairs[name].append(self._candidates[key].build_pair(fetus, name, reference_value))
        return pairs

    def match_spreadsheet(self, spreadsheet: Spreadsheet) -> SpreadsheetMatch:
        accessions = [(key, identifiers.accession) for key, identifiers in self.identifiers.items()]
        return match_spreadsheet(spreadsheet, accessions, lambda _: self._candidates)

    def render_case_images(self, report: AgreementReport) -> dict[tuple[str, str, str], str]:
        return {
            (case.study_uid, case.accession, case.fetus): self._render_case_image(case, report.measurement)
            for case in report.worst_cases
        }

    def _render_case_image(self, case: AgreementCase, name: str) -> str:
        """Return the annotated image that the case's value was measured on, as a data URL."""
        study, image = next(
            (study, image)
            for study in self.studies
            if study.identifiers == StudyIdentifiers(None, case.study_uid, case.accession)
            for image in study.result.key_images
            if image.findings.measurements.get(name) == case.value
        )
        frame = open_instance(study.outcome.sources[image.sop_instance_uid].path).get_frame(image.frame)
        jpeg = io.BytesIO()
        Image.fromarray(draw_rgb(frame, build_image_annotation(image, study.result.standards))).save(
            jpeg, "JPEG", quality=80
        )
        return f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"
