"""The base class and field types of the settings sections."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

OutputKind = Literal["seg", "sr", "capture", "ob-sr", "pdf"]
DEFAULT_OUTPUTS: tuple[OutputKind, ...] = ("seg", "sr", "capture")


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def _validate_ae_title(title: str) -> str:
    if not re.fullmatch(r"[ -\[\]-~]{1,16}", title.strip()):
        raise ValueError("an AE title is 1 to 16 ASCII characters, with no backslash")
    return title.strip()


def _wrap_string_in_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


AeTitle = Annotated[str, AfterValidator(_validate_ae_title)]
Port = Annotated[int, Field(ge=1, le=65535)]
Name = Annotated[str, Field(min_length=1, max_length=64)]
Names = Annotated[tuple[str, ...], BeforeValidator(_wrap_string_in_list)]
NonEmptyNames = Annotated[Names, Field(min_length=1)]
Outputs = Annotated[tuple[OutputKind, ...], BeforeValidator(_wrap_string_in_list), Field(min_length=1)]
