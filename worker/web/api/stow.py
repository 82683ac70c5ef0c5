"""STOW-RS (PS3.18 section 10.5): receives instances over HTTP. The application requires a token for it."""

from contextlib import closing
from http import HTTPStatus

from fastapi import APIRouter, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from pydicom import Dataset
from starlette.requests import ClientDisconnect

from dicom_io.header import Header
from dicom_io.net.dicomweb import DICOM_JSON
from dicom_io.net.multipart import MalformedBodyError, MultipartReader
from dicom_io.net.receiver import OUT_OF_RESOURCES, StoreError
from worker.config import Settings
from worker.config.listener import STOW_AE_TITLE
from worker.db import Database
from worker.ingest.receiver import InstanceReceiver, InstanceWriter, ReceiveSession

WRONG_STUDY_STATUS = 0xC409


class StowSession(ReceiveSession):
    def __init__(self, receiver: InstanceReceiver, study_uid: str | None) -> None:
        super().__init__(receiver, STOW_AE_TITLE, receiver.settings.listener.ae_title)
        self._study_uid = study_uid

    def validate_header(self, header: Header) -> None:
        if self._study_uid not in (None, header.study_uid):
            raise StoreError(WRONG_STUDY_STATUS, "Study Instance UID differs from the one in the URL")


def create_router(settings: Settings, database: Database) -> APIRouter:
    receiver = InstanceReceiver(settings, database, STOW_AE_TITLE)
    router = APIRouter(prefix="/dicom-web", tags=["DICOMweb"])

    async def handle_request(request: Request, study_uid: str | None) -> JSONResponse:
        stow_session = StowSession(receiver, study_uid)
        try:
            reader = MultipartReader(request.headers.get("Content-Type", ""), stow_session)
        except MalformedBodyError as error:
            raise HTTPException(415, str(error)) from error
        try:
            with closing(reader):
                async for chunk in request.stream():
                    await run_in_threadpool(reader.feed, chunk)
        except (MalformedBodyError, ClientDisconnect) as error:
            raise HTTPException(400, str(error)) from error
        finally:
            await run_in_threadpool(stow_session.close)
        if not reader.complete or not reader.outcomes:
            raise HTTPException(400, "the multipart body is empty or truncated")
        return _build_response(reader)

    @router.post("/studies", summary="Store instances")
    async def store_instances(request: Request) -> JSONResponse:
        return await handle_request(request, None)

    @router.post("/studies/{study_uid}", summary="Store instances of one study")
    async def store_study(request: Request, study_uid: str) -> JSONResponse:
        return await handle_request(request, study_uid)

    return router


def _build_response(reader: MultipartReader) -> JSONResponse:
    response = Dataset()
    for writer, error in reader.outcomes:
        assert isinstance(writer, InstanceWriter)
        item = Dataset()
        item.ReferencedSOPClassUID = writer.header and writer.header.sop_class_uid
        item.ReferencedSOPInstanceUID = writer.header and writer.header.sop_instance_uid
        if error:
            item.FailureReason, item.ErrorComment = error.status, str(error)[:64]
        response.setdefault("FailedSOPSequence" if error else "ReferencedSOPSequence", []).value.append(item)
    statuses = {error and error.status for _, error in reader.outcomes}
    if OUT_OF_RESOURCES in statuses:
        # Many senders treat 202 as success and never retry.
        http_status = HTTPStatus.SERVICE_UNAVAILABLE
    elif None not in statuses:
        http_status = HTTPStatus.CONFLICT
    else:
        http_status = HTTPStatus.OK if statuses == {None} else HTTPStatus.ACCEPTED
    return JSONResponse(response.to_json_dict(), http_status, media_type=DICOM_JSON)
