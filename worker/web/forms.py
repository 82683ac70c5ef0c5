"""Validating a page's query string without losing what the user typed."""

from pydantic import BaseModel, ValidationError
from starlette.requests import Request

from worker.errors import format_validation_errors


def parse_form[Form: BaseModel](form_type: type[Form], request: Request) -> tuple[Form, str | None]:
    """Return the form and None, or an unvalidated form, only for redisplay, and the validation error."""
    values = dict(request.query_params)
    try:
        return form_type.model_validate(values), None
    except ValidationError as error:
        fields = {name: value for name, value in values.items() if name in form_type.model_fields}
        return form_type.model_construct(None, **fields), format_validation_errors(error.errors())
