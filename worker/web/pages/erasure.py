"""The Erasure page."""

from fastapi import APIRouter
from fastapi.responses import Response
from pydantic import ValidationError

from worker.erasure.scope import ErasureRequest
from worker.errors import RequestError, format_validation_errors
from worker.web.api.erasures import preview_erasure
from worker.web.dependencies import Admin
from worker.web.rendering import render_page

router = APIRouter()


@router.get("/erasure")
def show_erasure(context: Admin, patient_id: str = "", issuer: str = "", study: str = "") -> Response:
    form = {"patient_id": patient_id, "issuer": issuer, "study": study}
    subject = {name: value for name, value in form.items() if value.strip()}
    preview = error_message = None
    try:
        if subject:
            preview = preview_erasure(context, ErasureRequest.model_validate(subject))
    except ValidationError as error:
        error_message = format_validation_errors(error.errors())
    except RequestError as error:
        error_message = str(error)
    return render_page(
        context.request,
        "erasure.html",
        form=form,
        subject=subject,
        preview=preview,
        error_message=error_message,
    )
