"""API endpoints for frames, DICOM downloads and the training data export."""

import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import cv2
from fastapi import APIRouter
from fastapi.responses import FileResponse, Response, StreamingResponse

from dicom_io.errors import UnreadableError
from dicom_io.instance import open_instance
from worker.db import Image, Output, Revision
from worker.errors import NotFoundError
from worker.pipeline.frame_png import render_frame
from worker.review import export
from worker.spool import Spool
from worker.studies.queries import find_study
from worker.web.dependencies import Admin, Id, RequestContext, Viewer

router = APIRouter(tags=["Files"])
THUMBNAIL_COLUMNS = 240


@router.get("/studies/{study}/images/{image_id}/frames/{frame}", response_class=Response)
def get_frame(
    context: Viewer, study: str, image_id: Id, frame: Id, size: Literal["full", "small"] = "full"
) -> Response:
    """One frame as a PNG, with nothing drawn on it. Frames count from 1."""
    study_id, path = _resolve_image_path(context, study, image_id)
    context.record_access("viewed study", study_id)
    try:
        return Response(
            render_frame(path, frame) if size == "full" else _render_thumbnail(path, frame),
            media_type="image/png",
        )
    except UnreadableError as error:
        raise NotFoundError(f"That frame cannot be shown: {error}.") from error


@router.get("/studies/{study}/images/{image_id}", response_class=FileResponse)
def download_image(context: Viewer, study: str, image_id: Id) -> FileResponse:
    """The DICOM file, as it was received."""
    study_id, path = _resolve_image_path(context, study, image_id)
    return _build_download_response(context, study_id, path, f"image-{image_id}.dcm")


@router.get("/studies/{study}/outputs/{output_id}", response_class=FileResponse)
def download_output(context: Viewer, study: str, output_id: Id) -> FileResponse:
    """A SEG, report, capture or rejection note, as it was sent."""
    with context.database.read() as session:
        study_row, output = find_study(session, study), session.get(Output, output_id)
        if output is None or session.get_one(Revision, output.revision_id).study_id != study_row.id:
            raise NotFoundError("The study has no such object.")
    return _build_download_response(
        context, study_row.id, _resolve_spool_path(context, output.path), f"{output.kind}-{output_id}.dcm"
    )


@router.get("/reviewed.zip", response_class=StreamingResponse)
def export_reviewed(context: Admin) -> StreamingResponse:
    """Reviewed heads with their masks, for `cavum train`."""
    context.record_access("exported reviewed cases")

    def generate_chunks() -> Iterator[bytes]:
        with tempfile.TemporaryFile(dir=context.settings.data_dir) as file:
            with zipfile.ZipFile(file, "w") as archive:
                exporter = export.DatasetExporter(context.database, context.settings)
                for name, content in exporter.iterate_files():
                    archive.writestr(zipfile.ZipInfo(name), content)
            file.seek(0)
            yield from iter(lambda: file.read(1 << 20), b"")

    headers = {"Content-Disposition": 'attachment; filename="reviewed.zip"'}
    return StreamingResponse(generate_chunks(), media_type="application/zip", headers=headers)


def _resolve_image_path(context: RequestContext, study: str, image_id: int) -> tuple[int, Path]:
    with context.database.read() as session:
        study_row, image = find_study(session, study), session.get(Image, image_id)
    if image is None or image.study_id != study_row.id:
        raise NotFoundError("The study has no such image.")
    return study_row.id, _resolve_spool_path(context, image.path)


def _resolve_spool_path(context: RequestContext, spool_name: str | None) -> Path:
    if spool_name is None or not (path := Spool(context.settings).get_path(spool_name)).exists():
        raise NotFoundError(
            "Retention has removed this file. A replay fetches the study from the PACS again."
        )
    return path


def _build_download_response(
    context: RequestContext, study_id: int, path: Path, filename: str
) -> FileResponse:
    context.record_access("downloaded", study_id, filename)
    return FileResponse(path, media_type="application/dicom", filename=filename)


def _render_thumbnail(path: Path, frame: int) -> bytes:
    pixels = open_instance(path).get_frame(frame)
    size = THUMBNAIL_COLUMNS, max(1, pixels.shape[0] * THUMBNAIL_COLUMNS // pixels.shape[1])
    thumbnail = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
    return cv2.imencode(".png", thumbnail[..., ::-1] if thumbnail.ndim == 3 else thumbnail)[1].tobytes()
