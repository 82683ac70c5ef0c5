"""The input and output of a model, as plain data that needs no torch.

A point is (x, y) in pixels of the image that was given, with (0, 0) the centre of its top left pixel.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

# The command line imports this module for the flags' labels, and must start without numpy.
if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Point = tuple[float, float]
Status = Literal["measured", "uncalibrated", "not-applicable", "unreadable"]


@dataclass(frozen=True)
class InputImage:
    """One B-mode pane: grey (rows, columns) or RGB (rows, columns, 3), white echoes on black."""

    pixels: NDArray[np.uint8]
    spacing_mm: tuple[float, float] | None = None
    """Size of a pixel along x and y; None without a trustworthy calibration."""
    aspect: float = 1.0
    """A pixel's height over its width. Used only where there is no spacing."""
    valsalva: bool = False
    """Whether the image is known to have been taken on Valsalva."""


@dataclass(frozen=True)
class Outline:
    """A structure's boundary: a closed polygon, finer than the pixel."""

    structure: str
    points: tuple[Point, ...]
    validated: bool = True
    """False for a structure that was never checked against real, human-labelled images."""
    description: str = ""


@dataclass(frozen=True)
class Findings:
    """What one image shows."""

    status: Status
    reason: str | None = None
    """Why there is no measurement, or no CSP measurement, in words for a clinician."""
    plane: str | None = None
    adequate: bool = False
    """Whether the plane is one in which the task's main structure should be seen."""
    confidence: float = 0.0
    """The confidence, 0 to 1, that the main structure is as outlined or, with no outline, absent."""
    outlines: tuple[Outline, ...] = ()
    measurements: dict[str, float] = field(default_factory=dict)
    """By name, which ends in the unit: `_mm`, `_cm2`, `_weeks` or `_ratio`. Omitted if not measured."""
    calipers: dict[str, tuple[Point, Point]] = field(default_factory=dict)
    """The two ends of each straight measurement, by the measurement's name."""
    missing: tuple[str, ...] = ()
    """Structures that the model looked for in an adequate plane and did not find."""
    grade: str | None = None
    """The task's own grading, where it has one: the ballooning of a levator hiatus."""
    brain_recognised: bool = True
    """False for an axial skull whose contents do not look like a normal brain. It then has no CSP."""
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    """By measurement name, the range in which 90% of repeat views are expected to fall."""
    confidences: dict[str, float] = field(default_factory=dict)
    """By structure, from 0 to 1, for structures other than the main one."""
    assessed: tuple[str, ...] = ("head", "csp")
    """The structures that an axial model looks for. Any other is not assessed, rather than absent."""
    has_unmeasurable_skull: bool = False
    """True for a `not-applicable` image that shows an axial skull, such as one that is cut off."""

    def get_outline(self, structure: str) -> Outline | None:
        return next((outline for outline in self.outlines if outline.structure == structure), None)


@dataclass(frozen=True)
class ModelIdentity:
    """What a result says about the model that made it."""

    name: str
    version: str
    """Changes whenever the weights or thresholds do."""
    task: str
    engine: str
    validated: bool
    """False for a model that was never checked against real, human-labelled images."""
