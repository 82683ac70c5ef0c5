"""Options and helpers shared by the commands."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

if TYPE_CHECKING:
    from worker.config import Settings
    from worker.db import Database

ConfigOption = Annotated[
    Path | None,
    typer.Option("--config", "-c", metavar="FILE", help="The settings, in TOML. Default: $CAVUM_CONFIG."),
]
ModelsConfigOption = Annotated[
    Path | None, typer.Option(help="The settings whose added models may be named.")
]


def exit_with_error(message: object, status: int = 2) -> NoReturn:
    typer.echo(message, err=True)
    raise typer.Exit(status)


def load_settings_or_exit(config: Path | None) -> Settings:
    from worker.config import SettingsError, load_settings

    try:
        return load_settings(config)
    except SettingsError as error:
        exit_with_error(error)


def get_model_directory(config: Path | None) -> Path:
    return load_settings_or_exit(config).model_directories[0]


@contextmanager
def open_database(config: Path | None, *, ignore_spool: bool = False) -> Iterator[tuple[Settings, Database]]:
    from worker.db import Database, DatabaseError

    settings = load_settings_or_exit(config)
    try:
        database = Database(settings, ignore_spool=ignore_spool)
    except DatabaseError as error:
        exit_with_error(error)
    with closing(database), ExitStack() as stack:
        if settings.broker_url:
            from worker.scheduler.publisher import TaskPublisher

            stack.enter_context(closing(TaskPublisher(settings, database)))
        yield settings, database


def _build_filter_option(name: str, metavar: str, help_text: str) -> object:
    return typer.Option(name, metavar=metavar, help=help_text, rich_help_panel="Selection")


_FILTER_OPTIONS = {
    "q": ("--search", "TEXT", "Words of the patient's name or ID, or the accession."),
    "accession": ("--accession", "NUMBER", "The whole accession number."),
    "since": ("--since", "YYYY-MM-DD", "The first study date."),
    "until": ("--until", "YYYY-MM-DD", "The last study date."),
    "state": ("--state", "STATE", "Such as delivered, failed or nothing-to-report."),
    "category": ("--category", "CATEGORY", "Such as enlarged or not-visualised."),
    "flag": ("--flag", "FLAG", "Such as ventricle-wide or head-small."),
    "view": ("--view", "VIEW", "needs-review, unread, incomplete, reviewed or problems."),
    "made_by": ("--made-by", "MODEL", "The name or version of the current result's model."),
}
"""The option name, metavar and help for each field of `StudyFilter`."""
SinceOption = Annotated[str | None, _build_filter_option(*_FILTER_OPTIONS["since"])]
UntilOption = Annotated[str | None, _build_filter_option(*_FILTER_OPTIONS["until"])]


def add_filter_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give `command` an option for each study filter. It receives their values as `**selection`."""
    signature = inspect.signature(command)
    *parameters, _ = signature.parameters.values()
    for field, option in _FILTER_OPTIONS.items():
        annotation = Annotated[str | None, _build_filter_option(*option)]
        parameters.append(
            inspect.Parameter(field, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        )
    command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return command
