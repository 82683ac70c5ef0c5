"""All of the settings: a TOML file, overridden by CAVUM_* variables."""

import os
import tomllib
from collections import Counter
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, SecretStr, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict
from pydantic_settings import SettingsError as VariableError

from worker.config.destinations import Destination
from worker.config.listener import ListenerSettings
from worker.config.reporting import ReportingSettings
from worker.config.routes import Route
from worker.config.web import WebSettings
from worker.config.worker import RetentionSettings, WorkerSettings

_ERROR_MESSAGES = {
    "extra_forbidden": "is not a setting",
    "tuple_type": "must be a list: [one, another], or sections in [[double brackets]]",
    "model_type": "must be a table: { key = value }, or a section in [single brackets]",
    "ip_any_network": "must be an IP address or a network such as 10.2.0.0/24, not a host name",
}


class SettingsError(Exception):
    """The settings are invalid. The message names the key and the cause."""


def _get_default_data_dir() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share") / "cavum"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="CAVUM_", env_nested_delimiter="__", env_ignore_empty=True, extra="forbid", frozen=True
    )

    data_dir: Path = Field(default_factory=_get_default_data_dir)
    """The spool, the default database and the site's models. All hosts must share it."""
    broker_url: SecretStr | None = None
    """redis://...; by default, an embedded transport."""
    database_url: SecretStr | None = None
    """postgresql://...; by default, SQLite in `data_dir`."""
    retry_days: float = Field(7, gt=0, le=36500)
    """How long a delivery is tried before it is shown as failed."""
    stalled_after_s: float = Field(300, gt=0, le=1e7)
    """The health check fails when pending work has made no progress for this long."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["auto", "json", "text"] = "auto"
    """`auto` is text on a terminal and JSON lines anywhere else."""
    listener: ListenerSettings = ListenerSettings()
    web: WebSettings = WebSettings()
    worker: WorkerSettings = WorkerSettings()
    retention: RetentionSettings = RetentionSettings()
    reporting: ReportingSettings = ReportingSettings()
    destinations: tuple[Destination, ...] = ()
    routes: tuple[Route, ...] = ()

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings

    @field_validator("data_dir")
    @classmethod
    def _make_absolute(cls, path: Path) -> Path:
        return path.expanduser().absolute()

    @field_validator("broker_url")
    @classmethod
    def _validate_broker_url(cls, url: SecretStr | None) -> SecretStr | None:
        if url and not url.get_secret_value().startswith(("redis://", "rediss://", "redis+socket://")):
            raise ValueError("must start with redis:// or rediss://")
        return url

    @field_validator("database_url")
    @classmethod
    def _validate_database_url(cls, url: SecretStr | None) -> SecretStr | None:
        if url and not url.get_secret_value().startswith(("postgresql", "sqlite:///")):
            raise ValueError("must start with postgresql:// or sqlite:///")
        return url

    @model_validator(mode="after")
    def _validate_names(self) -> Self:
        for section, items in (("destinations", self.destinations), ("routes", self.routes)):
            for name, count in Counter(item.name for item in items).items():
                if count > 1:
                    raise ValueError(f"{count} {section} are named {name}")
        for route in self.routes:
            for name in route.destinations or ():
                if self.get_destination(name) is None:
                    raise ValueError(f"route {route.name} sends to {name}, which is not a destination")
        return self

    @property
    def model_directories(self) -> tuple[Path, ...]:
        return (self.data_dir / "models",)

    def update_from(self, other: Self) -> None:
        """Copy the reloadable settings from `other`, in place, so that every holder of `self` sees them."""
        listener = self.listener.model_copy(update={"senders": other.listener.senders})
        # One dictionary update, so that no thread sees a route without its destinations.
        vars(self).update(listener=listener, routes=other.routes, destinations=other.destinations)

    def get_destination(self, name: str) -> Destination | None:
        return next((destination for destination in self.destinations if destination.name == name), None)


def load_settings(path: Path | None = None) -> Settings:
    """Load the settings from `path`, or else the file that CAVUM_CONFIG names, or else the defaults."""
    if path is None and os.environ.get("CAVUM_CONFIG"):
        path = Path(os.environ["CAVUM_CONFIG"])
    values: dict[str, Any] = {}
    if path:
        try:
            values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise SettingsError(f"{path} cannot be read: {error.strerror}") from error
        except UnicodeDecodeError as error:
            raise SettingsError(f"{path} is not UTF-8 text: save it as UTF-8") from error
        except tomllib.TOMLDecodeError as error:
            raise SettingsError(f"{path} is not valid TOML: {error}") from error
        if isinstance(values.get("data_dir"), str):
            # Relative to the file, so that commands in any working directory use the same database.
            values["data_dir"] = path.parent / Path(values["data_dir"]).expanduser()
        _resolve_chart_paths(values, path.parent)
    # pydantic-settings would interpret these as its constructor's options.
    if private_keys := [key for key in values if key.startswith("_")]:
        raise SettingsError(f"{private_keys[0]}: is not a setting")
    try:
        return Settings(**values)
    except ValidationError as error:
        details = "\n".join(f"  {_format_validation_error(detail)}" for detail in error.errors())
        raise SettingsError(f"The settings{f' in {path}' if path else ''} are wrong:\n{details}") from None
    except VariableError as error:
        raise SettingsError(f"A CAVUM_ variable that holds a list or a table must be JSON: {error}") from None


def _resolve_chart_paths(values: dict[str, Any], directory: Path) -> None:
    match values:
        case {"reporting": {"charts": dict(charts)}}:
            for chart in charts.values():
                if isinstance(chart, dict) and isinstance(chart.get("file"), str):
                    chart["file"] = (directory / Path(chart["file"]).expanduser()).absolute()


def list_setting_variables() -> set[str]:
    """Return the names of the environment variables that change the settings."""
    known_variables = {f"CAVUM_{name.upper()}" for name in (*Settings.model_fields, "config")}
    return {variable for variable in os.environ if variable.upper().split("__")[0] in known_variables}


def list_unknown_variables() -> list[str]:
    """Return unrecognised CAVUM_* names. They are not errors: Kubernetes sets CAVUM_PORT for a service."""
    return sorted(
        {variable for variable in os.environ if variable.startswith("CAVUM_")} - list_setting_variables()
    )


def _format_validation_error(error: Any) -> str:
    """Format one pydantic error without its input value, which may be a password."""
    location_parts = list(error["loc"])
    if location_parts[:1] == ["destinations"]:
        del location_parts[2:3]  # The union's discriminator, which is not a key in the file.
    location = "".join(
        f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in location_parts
    ).lstrip(".")
    message = _ERROR_MESSAGES.get(error["type"], error["msg"])
    return f"{location}: {message}".removeprefix(": ").replace("Value error, ", "")
