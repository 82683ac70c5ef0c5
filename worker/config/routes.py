"""The `[[routes]]` settings, and the plan that a route makes for a study."""

from typing import Any, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from models.tasks.definitions import DEFAULT_TASK
from worker.config.base import Name, Names, NonEmptyNames, Outputs, Section

AE_TITLE_KEYS = ("calling_ae", "called_ae")


class ModelSelection(Section):
    """A task, and the engine or model that performs it."""

    task: str = DEFAULT_TASK
    engine: str | None = None
    model: str | None = None
    unvalidated: bool = False


class ReportDelays(Section):
    quiet_s: float = Field(2, ge=0, le=86400)
    """From the end of a study's last association to its report."""
    open_s: float = Field(30, ge=0, le=86400)
    """From its last image to its report, while an association stays open."""
    not_visualised_s: float = Field(900, ge=0, le=86400)
    """From its last image to a report that says only "not visualised"."""
    revision_s: float = Field(600, ge=0, le=86400)
    """From its last image to a revision that changes only measurements."""


class ProcessingPlan(ReportDelays):
    """How a study is processed and delivered. It is derived from a route and stored with the study."""

    route: str = "default"
    choices: tuple[ModelSelection, ...] = (ModelSelection(),)
    destinations: tuple[str, ...] | None = None
    outputs: Outputs | None = None
    priority: int = 0
    expect_head: bool = False

    def replace_model(
        self, engine: str | None = None, model: str | None = None, task: str | None = None
    ) -> Self:
        """Return a copy with another `engine` or `model` for `task` (default: the first task)."""
        if not (engine or model or task):
            return self
        task = task or self.choices[0].task
        selections = {selection.task: selection for selection in self.choices}
        selections[task] = selections.get(task, ModelSelection(task=task)).model_copy(
            update={"engine": engine, "model": model}
        )
        return self.model_copy(update={"choices": tuple(selections.values())})


class Route(ReportDelays):
    name: Name
    calling_ae: NonEmptyNames | None = None
    """Patterns, in which * and ? are wildcards and case is ignored. Any one of a list may match."""
    called_ae: NonEmptyNames | None = None
    match: dict[str, NonEmptyNames] = Field(default_factory=dict)
    """Patterns for header values, by DICOM keyword or path into a sequence. All of the keys must match."""
    exclude: dict[str, NonEmptyNames] = Field(default_factory=dict)
    """As `match`, and also by `calling_ae` or `called_ae`. An image that matches any key is excluded."""
    task: NonEmptyNames = (DEFAULT_TASK,)
    engine: str | dict[str, str] | None = None
    """For every task, or by task."""
    model: str | dict[str, str] | None = None
    """A bundle's name or directory: for the one task, or by task."""
    unvalidated: bool = False
    """Also report structures that were never checked against real, human-labelled images."""
    expect_head: bool = False
    """Flag a study in which no fetal head is found, instead of sending nothing."""
    outputs: Outputs | None = None
    destinations: Names | None = None
    """Default: all destinations. Empty: results stay in the console."""
    priority: int = Field(0, ge=-100, le=100)
    """Studies with a higher priority are processed first."""

    @field_validator("match", "exclude", mode="before")
    @classmethod
    def _validate_keywords(cls, conditions: Any, info: ValidationInfo) -> Any:
        if not isinstance(conditions, dict):
            return conditions
        conditions = _flatten_keys(conditions)
        for keyword_path in conditions:
            if not (info.field_name == "exclude" and keyword_path in AE_TITLE_KEYS):
                _validate_keyword_path(keyword_path)
        return conditions

    @model_validator(mode="after")
    def _validate_task_keys(self) -> Self:
        if isinstance(self.model, str) and len(self.task) > 1:
            raise ValueError(f'with several tasks say which: model = {{{self.task[0]} = "{self.model}"}}')
        for by_task in (self.engine, self.model):
            if isinstance(by_task, dict) and (unknown_tasks := by_task.keys() - set(self.task)):
                raise ValueError(f"{', '.join(sorted(unknown_tasks))} is not a task of this route")
        return self

    @property
    def conditions(self) -> dict[str, tuple[str, ...]]:
        """The patterns that an image must match, by AE title key or keyword path."""
        return {key: patterns for key in AE_TITLE_KEYS if (patterns := getattr(self, key))} | self.match

    @property
    def plan(self) -> ProcessingPlan:
        def get_for_task(task: str, value: str | dict[str, str] | None) -> str | None:
            return value.get(task) if isinstance(value, dict) else value

        selections = tuple(
            ModelSelection(
                task=task,
                engine=get_for_task(task, self.engine),
                model=get_for_task(task, self.model),
                unvalidated=self.unvalidated,
            )
            for task in dict.fromkeys(self.task)
        )
        shared_fields = self.model_dump(
            include={"destinations", "outputs", "priority", "expect_head", *ReportDelays.model_fields}
        )
        return ProcessingPlan(route=self.name, choices=selections, **shared_fields)


def _flatten_keys(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Join nested keys with dots: TOML reads the unquoted key Sequence.CodeValue as nested tables."""
    flat_table: dict[str, Any] = {}
    for key, value in table.items():
        flat_table |= (
            _flatten_keys(value, f"{prefix}{key}.")
            if value and isinstance(value, dict)
            else {f"{prefix}{key}": value}
        )
    return flat_table


def _validate_keyword_path(keyword_path: str) -> None:
    # Imported late: pydicom would dominate the run time of short commands.
    from pydicom.datadict import dictionary_VR, tag_for_keyword

    keywords = keyword_path.split(".")
    for keyword in keywords:
        if not keyword or tag_for_keyword(keyword) is None:
            raise ValueError(f"{keyword or keyword_path} is not a DICOM keyword, as StudyDescription is")
    for keyword in keywords[:-1]:
        if dictionary_VR(keyword) != "SQ":
            raise ValueError(f"{keyword_path}: {keyword} is not a sequence, as ProcedureCodeSequence is")
