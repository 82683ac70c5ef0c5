"""Writes results to one directory per study. File names contain UIDs only, never patient details."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from dicom_io import normalisation
from dicom_io.instance import Instance
from dicom_io.results.overlay import draw_png
from dicom_io.results.reference import EncodedInstance
from models.exam import Standards
from worker.pipeline.annotation import build_image_annotation
from worker.pipeline.image_result import InstanceResult
from worker.pipeline.outputs import write_results, write_segmentation
from worker.pipeline.study_result import StudyResult


@dataclass(frozen=True)
class ResultWriter:
    output_directory: Path
    outputs: Collection[str]
    standards: Standards | None = None
    uid_collision_index: int = 1
    """Directory suffix for studies that share a UID, since they may belong to different patients."""

    def save_instance(self, result: InstanceResult, source: Instance, is_imported: bool) -> list[Path]:
        """Write the instance's SEG and overlays, and the DICOM image if `is_imported` from PNG or JPEG."""
        images = [image for image in result.images if image.recognised]
        if not images:
            return []
        study_uid, name = source.header.study_uid, _build_file_name(source.header.sop_instance_uid)
        paths = self._save_objects(write_segmentation(images, source)) if "seg" in self.outputs else []
        for image in images:
            png = draw_png(source.get_frame(image.frame), build_image_annotation(image, self.standards))
            suffix = f"-pane{image.pane}" if image.panes > 1 else ""
            suffix += f"-frame{image.frame}" if image.is_additional_frame else ""
            paths.append(self._save_file(study_uid, f"overlay-{name}{suffix}.png", png))
        if is_imported and isinstance(source.parsed_file.source, bytes):
            paths.append(self._save_file(study_uid, f"image-{name}.dcm", source.parsed_file.source))
        return paths

    def save_study(self, study: StudyResult, sources: Mapping[str, Path | Instance]) -> list[Path]:
        return self._save_objects(write_results(study, sources, set(self.outputs) - {"seg"}))

    def _save_objects(self, objects: Iterable[EncodedInstance]) -> list[Path]:
        return [
            self._save_file(
                instance.study_uid, f"{instance.kind}-{instance.sop_instance_uid}.dcm", instance.data
            )
            for instance in objects
        ]

    def _save_file(self, study_uid: str, name: str, data: bytes) -> Path:
        suffix = f"-{self.uid_collision_index}" if self.uid_collision_index > 1 else ""
        path = self.output_directory / f"{_build_file_name(study_uid)}{suffix}" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        return path


def _build_file_name(uid: str) -> str:
    return uid if re.fullmatch(r"[0-9][0-9.]*", uid) else normalisation.derive_uid(uid)
