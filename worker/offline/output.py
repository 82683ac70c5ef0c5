"""Table and JSON output of `cavum analyze`."""

import os
from collections.abc import Iterator, Sequence
from itertools import batched
from pathlib import Path
from typing import Any

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text
from typer import format_filename

from models.tasks.definitions import get_measurement, sort_measurement_names
from worker.offline.input_files import SkippedFile
from worker.offline.runner import StudyOutcome
from worker.pipeline import report_text
from worker.pipeline.image_result import ImageResult
from worker.pipeline.study_result import StudyResult

UID_COLLISION_NOTE = (
    "Kept apart from a study with the same UID: another patient, or other images under its UIDs."
)


def build_json(outcomes: Sequence[StudyOutcome], skipped_files: Sequence[SkippedFile]) -> dict[str, Any]:
    studies = []
    for outcome in outcomes:
        assert outcome.study
        public_result = outcome.study.to_public_dict()
        for image in public_result["images"]:
            image["path"] = str(outcome.sources[image["sop_instance_uid"]].display_path)
        if outcome.uid_collision_index > 1:
            public_result["notes"].append(UID_COLLISION_NOTE)
        studies.append(public_result | {"written": list(map(str, outcome.written_paths))})
    return {
        "studies": studies,
        "skipped": [{"path": str(file.path), "reason": file.reason} for file in skipped_files],
    }


def render_tables(outcomes: Sequence[StudyOutcome]) -> Iterator[RenderableType]:
    """Yield the output for each study, as `Text` so that brackets in file names are not markup."""
    footer_lines: dict[str, None] = {}
    for outcome in outcomes:
        study = outcome.study
        assert study
        # Show relative paths, because an archive's export repeats file names (IM0001) in each directory.
        paths = {uid: source.display_path.absolute() for uid, source in outcome.sources.items()}
        directory = Path(os.path.commonpath([path.parent for path in paths.values()]))
        yield Text(f"Study {study.study_uid} in {format_filename(directory)}", "dim", overflow="fold")
        yield Text(report_text.format_headline(study), "bold yellow" if study.flagged else "bold")
        yield from map(
            Text,
            report_text.list_notes(study) + ([UID_COLLISION_NOTE] if outcome.uid_collision_index > 1 else []),
        )
        yield from map(Text, _list_conclusion_lines(study))
        table = Table(box=None, show_header=False, padding=(0, 0, 0, 2))
        for heading, min_width in (("File", 12), ("Status", 14), ("Findings", 24)):
            table.add_column(heading, overflow="fold", min_width=min_width)
        key_images = study.key_images if len(study.reported) > 1 else []
        for image in study.images:
            name = format_filename(paths[image.sop_instance_uid].relative_to(directory))
            location = f", frame {image.frame}" if image.frames > 1 else ""
            location += f", pane {image.pane}" if image.panes > 1 else ""
            status = image.status + ("\n(key image)" if image in key_images else "")
            cells = name + location if image.recognised else name, status, _format_findings(image)
            table.add_row(
                *map(Text, cells),
                style="red" if image.status == "unreadable" else None if image.recognised else "dim",
            )
        yield table
        if outcome.written_paths:
            yield Text(
                f"{len(outcome.written_paths)} files in {format_filename(outcome.written_paths[0].parent)}",
                "dim",
            )
        yield Text()
        if study.sendable:
            footer_lines |= dict.fromkeys(
                [*report_text.list_provenance(study), report_text.format_verification_status(study)]
            )
    yield from (Text(line, "dim") for line in footer_lines)


def _list_conclusion_lines(study: StudyResult) -> Iterator[str]:
    if age := study.conclusion.gestational_age:
        yield report_text.format_clinical_age(age)
    for fetus in study.conclusion.per_fetus:
        for measurement in filter(report_text.has_details, fetus.measurements):
            yield report_text.describe_measurement(study, measurement)
    yield from report_text.list_checklist(study)


def _format_findings(image: ImageResult) -> str:
    findings = image.findings
    measurement_texts = [
        report_text.format_measurement(name, findings.measurements[name])
        for name in sort_measurement_names(findings.measurements)
        if not get_measurement(name).secondary
    ]
    pairs = [", ".join(pair) for pair in batched(measurement_texts, 2, strict=False)]
    return "\n".join(
        filter(None, [*pairs, findings.grade, findings.reason, report_text.format_stability(image)])
    )
