"""The `[worker]` and `[retention]` settings."""

from typing import Literal, Self

from pydantic import Field, model_validator

from worker.config.base import Section


class WorkerSettings(Section):
    processes: int = Field(2, ge=1)
    """Two, because much of the work holds the GIL, and so that one cine loop does not block all studies."""
    threads: int | None = Field(None, ge=1)
    """Per process. Default: the cores divided by `processes`."""
    device: str | None = Field(None, pattern=r"^(cpu|cuda|mps|xpu)(:\d+)?$")
    """A torch device name. Default: CUDA if available."""
    queues: tuple[Literal["inference", "reports"], ...] = Field(("inference", "reports"), min_length=1)
    """A GPU worker may take inference alone, and leave the writing of reports to others."""
    batch_size: int = Field(8, ge=1)
    timeout_s: float = Field(300, gt=0)
    """A worker process that exceeds this on one batch or report exits, and is restarted."""


class RetentionSettings(Section):
    days: float = Field(30, gt=0, le=36500)
    """How long a finished study's files are kept. Its measurements stay in the database."""
    keep_free_gb: float = Field(5, ge=0)
    """With less free space than this, the oldest finished studies' files are purged early."""
    refuse_below_gb: float = Field(1, ge=0)
    """With less free space than this, images are refused, and their senders keep them."""
    database_days: float | None = Field(None, gt=0, le=36500)
    """How long a finished study's rows are kept after its last image or result. Omitted: indefinitely."""
    audit_days: float | None = Field(None, gt=0, le=36500)
    """How long an audit entry is kept. Omitted: indefinitely."""

    @model_validator(mode="after")
    def _validate_periods(self) -> Self:
        if self.database_days and self.database_days < self.days:
            raise ValueError(f"database_days ({self.database_days:g}) must be at least days ({self.days:g})")
        return self
