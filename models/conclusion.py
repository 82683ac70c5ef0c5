"""What the reporting rules conclude about a study. Field names are stored as JSON."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from models.charts import Score
from models.diagnosis import Category
from models.exam import GestationalAge
from models.tasks.definitions import CSP_WIDTH

Flag = Literal[
    "brain-not-recognised",
    "head-not-found",
    "csp-not-visualised",
    "csp-enlarged",
    "csp-narrow",
    "ventricle-wide",
    "csp-wide-for-size",
    "csp-narrow-for-size",
    "head-small",
    "head-large",
    "head-shape",
    "differs-from-scanner",
]
FLAG_LABELS: dict[Flag, str] = {
    "brain-not-recognised": "Brain not recognised",
    "head-not-found": "Head not found",
    "csp-not-visualised": "CSP not visualised",
    "csp-enlarged": "CSP enlarged",
    "csp-narrow": "CSP narrow",
    "ventricle-wide": "Ventricle wide",
    "csp-wide-for-size": "CSP wide for head size",
    "csp-narrow-for-size": "CSP narrow for head size",
    "head-small": "Head small for age",
    "head-large": "Head large for age",
    "head-shape": "Head shape unusual",
    "differs-from-scanner": "Differs from the scanner",
}
"""In reporting order, the most serious first."""
CATEGORY_FLAGS: dict[Category, Flag] = {
    "narrow": "csp-narrow",
    "enlarged": "csp-enlarged",
    "not-visualised": "csp-not-visualised",
    "absent": "csp-not-visualised",
}
NOT_FOUND_FLAGS: tuple[Flag, ...] = ("brain-not-recognised", "head-not-found", "csp-not-visualised")
"""The flags that a later, better image can remove."""

Interpretation = Literal["normal", "borderline", "low", "high"]
"""`borderline` raises no flag, and is not coded as normal."""
CSP_SIZE_FLAGS: dict[Interpretation | None, Flag] = {
    "high": "csp-wide-for-size",
    "low": "csp-narrow-for-size",
}
ChecklistStatus = Literal["abnormal", "no-adequate-view", "not-assessed", "seen"]
CHECKLIST_LABELS: dict[ChecklistStatus, str] = {
    "abnormal": "abnormal",
    "no-adequate-view": "no adequate view",
    "not-assessed": "not assessed",
    "seen": "seen",
}


@dataclass(frozen=True)
class ReportedMeasurement:
    name: str
    value: float
    image: int
    """The index of the image that it comes from."""
    plane: str | None = None
    interval: tuple[float, float] | None = None
    """The 90% interval."""
    score: Score | None = None
    interpretation: Interpretation | None = None
    """None where no rule applies or the value is in doubt."""

    @property
    def is_abnormal(self) -> bool:
        return self.interpretation in ("low", "high")


@dataclass(frozen=True)
class ChecklistItem:
    structure: str
    status: ChecklistStatus


@dataclass(frozen=True)
class Conclusion:
    """The result of a study, or of one of its fetuses. `category`, `reason` and `width_mm` are the CSP's."""

    category: Category
    reason: str | None = None
    width_mm: float | None = None
    best: int | None = None
    """The index of the deciding image, which gives `category`."""
    notes: tuple[str, ...] = ()
    flags: tuple[Flag, ...] = ()
    incomplete: tuple[str, ...] = ()
    """The structures that should have been seen at this age and had no adequate view."""
    measurements: tuple[ReportedMeasurement, ...] = ()
    checklist: tuple[ChecklistItem, ...] = ()
    gestational_age: GestationalAge | None = None
    fetus: str | None = None
    """The label of the fetus that `category` and `measurements` describe."""
    images: tuple[int, ...] = ()
    """In an entry of `fetuses`: the indices of that fetus's images."""
    fetuses: tuple[Conclusion, ...] = ()
    """One per fetus, where they are distinguished. The other fields then describe the most abnormal one,
    except `flags`, `incomplete` and `checklist`, which cover all."""

    @property
    def flagged(self) -> bool:
        return bool(self.flags)

    @property
    def is_normal(self) -> bool:
        """Whether it is complete and unflagged, with a normal CSP width and nothing borderline."""
        if self.flags or self.incomplete:
            return False
        if self.fetuses:
            return all(fetus.is_normal for fetus in self.fetuses)
        width = self.get_measurement(CSP_WIDTH)
        return width is not None and width.interpretation == "normal" and not self.borderline_measurements

    @property
    def is_borderline(self) -> bool:
        return any(fetus.borderline_measurements for fetus in self.per_fetus)

    @property
    def borderline_measurements(self) -> list[ReportedMeasurement]:
        return [
            measurement for measurement in self.measurements if measurement.interpretation == "borderline"
        ]

    @property
    def per_fetus(self) -> tuple[Conclusion, ...]:
        return self.fetuses or (self,)

    def get_measurement(self, name: str) -> ReportedMeasurement | None:
        return next((measurement for measurement in self.measurements if measurement.name == name), None)


def withhold_normal_interpretations(conclusion: Conclusion) -> Conclusion:
    """Return `conclusion` with no measurement interpreted as normal."""
    measurements = tuple(
        replace(measurement, interpretation=None) if measurement.interpretation == "normal" else measurement
        for measurement in conclusion.measurements
    )
    return replace(conclusion, measurements=measurements)


def sort_flags(flags: Iterable[Flag | None]) -> tuple[Flag, ...]:
    """Return the distinct flags in reporting order, without None."""
    distinct_flags = set(flags)
    return tuple(flag for flag in FLAG_LABELS if flag in distinct_flags)
