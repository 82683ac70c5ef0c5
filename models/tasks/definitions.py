"""The table of tasks, structures and measurements, from which every output is derived.

It imports neither torch nor OpenCV, so that settings, reports and the console can use it.
"""

import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from models import biometry

AXIAL, SAGITTAL, HIATUS = "fetal-axial", "fetal-sagittal", "levator-hiatus"
DEFAULT_TASK = AXIAL

PLANES = ("trans-thalamic", "trans-ventricular", "trans-cerebellar")
"""The axial planes that a model distinguishes."""
BIOMETRY_PLANES = ("trans-thalamic", "trans-ventricular")

CodedConcept = tuple[str, str, str]
"""Code value, coding scheme designator and code meaning."""
Colour = tuple[int, int, int]


@dataclass(frozen=True)
class StructureDefinition:
    name: str
    label: str
    code: CodedConcept | None
    """None where no standard has a code: outputs then use a private one."""
    colour: Colour
    hollow: bool = False
    """Whether only its rim is drawn, because a filled outline would hide the structures inside it."""
    cranial: bool = True
    """Whether it is part of the fetal head."""


@dataclass(frozen=True)
class Unit:
    ucum: str
    meaning: str
    symbol: str
    precision: int = 1
    """The default number of decimal places."""


@dataclass(frozen=True)
class MeasurementDefinition:
    name: str
    """Ends in a key of `UNITS`."""
    label: str
    structure: str
    code: CodedConcept | None = None
    """None where no standard has a code: outputs then use a private one."""
    decimal_places: int | None = None
    """Overrides the unit's precision."""
    planes: tuple[str, ...] = PLANES
    """The axial planes from which it may be reported."""
    convention: str | None = None
    """Where the calipers are placed, or which formula gives it."""
    repeatability: float | None = None
    """The difference expected between two images of one fetus, in its unit. None if unknown."""
    inputs: tuple[str, ...] = ()
    derive: Callable[..., float | None] | None = None
    """Computes it from the values of `inputs`. Returns None outside the formula's range."""
    secondary: bool = False
    """Whether brief listings omit it."""
    covers_csp: bool = False
    """Whether its caliper runs along the midline, where it would cover the CSP."""

    @property
    def stem(self) -> str:
        return self.name.rpartition("_")[0]

    @property
    def unit(self) -> Unit:
        return UNITS[self.name.rpartition("_")[2]]

    @property
    def precision(self) -> int:
        return self.unit.precision if self.decimal_places is None else self.decimal_places

    def accepts_plane(self, plane: str | None) -> bool:
        """Return False if `plane` is a known axial plane that this measurement does not belong to."""
        return plane in self.planes or plane not in PLANES


STRUCTURES = {
    definition.name: definition
    for definition in (
        StructureDefinition("csp", "CSP", ("74968005", "SCT", "Cavum septi pellucidi"), (255, 214, 10)),
        StructureDefinition("head", "Head", ("69536005", "SCT", "Head"), (64, 200, 255), hollow=True),
        StructureDefinition("thalamus", "Thalamus", ("42695009", "SCT", "Thalamus"), (90, 220, 130)),
        StructureDefinition("midline", "Midline", ("80401008", "SCT", "Falx cerebri"), (200, 160, 255)),
        StructureDefinition(
            "ventricle", "Ventricle", ("66720007", "SCT", "Lateral ventricle"), (255, 140, 190)
        ),
        StructureDefinition(
            "corpus-callosum", "Corpus callosum", ("88442005", "SCT", "Corpus callosum"), (90, 220, 130)
        ),
        StructureDefinition("levator-hiatus", "Levator hiatus", None, (90, 220, 130), cranial=False),
    )
}
STRUCTURES_BY_CODE = {structure.code[:2]: name for name, structure in STRUCTURES.items() if structure.code}
"""Structure names, by code value and coding scheme designator."""
FALLBACK_COLOURS = ((255, 160, 60), (90, 220, 200), (255, 140, 190), (170, 220, 80), (200, 160, 255))

UNITS = {
    "mm": Unit("mm", "mm", "mm"),
    "cm2": Unit("cm2", "cm2", "cm²", precision=2),
    "weeks": Unit("wk", "week", "weeks"),
    "ratio": Unit("{ratio}", "ratio", ""),
}
DIMENSIONS: dict[str, CodedConcept] = {
    "width": ("103355008", "SCT", "Width"),
    "length": ("410668003", "SCT", "Length"),
    "area": ("42798000", "SCT", "Area"),
    "circumference": ("74551000", "SCT", "Circumference"),
}
"""What is measured of any structure of a site's own task."""

CSP_WIDTH, CSP_EXPECTED_WIDTH, VENTRICLE_WIDTH = "csp_width_mm", "csp_expected_width_mm", "ventricle_width_mm"
HC, BPD, OFD, AGE_FROM_HC = "hc_mm", "bpd_mm", "ofd_mm", "gestational_age_weeks"


def _derive_age_weeks(hc_mm: float) -> float | None:
    age_weeks = biometry.estimate_age_weeks(hc_mm)
    min_days, max_days = biometry.AGE_FROM_HC_RANGE_DAYS
    return age_weeks if min_days <= age_weeks * 7 <= max_days else None


def _derive_expected_csp_width_mm(_csp_width_mm: float, bpd_mm: float) -> float | None:
    min_bpd_mm, max_bpd_mm = biometry.VISIBLE_BPD_MM
    return biometry.compute_expected_csp_width_mm(bpd_mm) if min_bpd_mm <= bpd_mm <= max_bpd_mm else None


# In reporting order. A derived measurement must follow any derived measurement among its inputs.
MEASUREMENTS = {
    definition.name: definition
    for definition in (
        MeasurementDefinition(
            CSP_WIDTH,
            "CSP width",
            "csp",
            DIMENSIONS["width"],
            decimal_places=2,
            convention="inner to inner",
            repeatability=0.5,
        ),
        MeasurementDefinition(
            "csp_length_mm", "CSP length", "csp", DIMENSIONS["length"], repeatability=2.0, covers_csp=True
        ),
        MeasurementDefinition(
            VENTRICLE_WIDTH,
            "Ventricle width",
            "ventricle",
            ("12171-5", "LN", "Lateral Ventricular width"),
            planes=("trans-ventricular",),
            convention="atrium, inner to inner",
            repeatability=1.0,
        ),
        MeasurementDefinition(
            HC,
            "HC",
            "head",
            ("11984-2", "LN", "Head Circumference"),
            planes=BIOMETRY_PLANES,
            convention="outer ellipse",
            repeatability=7.0,
            inputs=(BPD, OFD),
            derive=biometry.compute_hc_mm,
        ),
        MeasurementDefinition(
            BPD,
            "BPD",
            "head",
            ("11820-8", "LN", "Biparietal Diameter"),
            planes=BIOMETRY_PLANES,
            convention="outer to outer",
            repeatability=2.0,
        ),
        MeasurementDefinition(
            OFD,
            "OFD",
            "head",
            ("11851-3", "LN", "Occipital-Frontal Diameter"),
            planes=BIOMETRY_PLANES,
            convention="outer to outer",
            repeatability=3.0,
            secondary=True,
            covers_csp=True,
        ),
        MeasurementDefinition(
            AGE_FROM_HC,
            "Age from HC",
            "head",
            ("11930-5", "LN", "Gestational age estimated from head circumference"),
            planes=BIOMETRY_PLANES,
            convention="INTERGROWTH-21st",
            repeatability=0.7,
            inputs=(HC,),
            derive=_derive_age_weeks,
        ),
        MeasurementDefinition(
            "csp_length_to_width_ratio",
            "CSP length/width",
            "csp",
            repeatability=0.5,
            inputs=("csp_length_mm", CSP_WIDTH),
            derive=operator.truediv,
            secondary=True,
        ),
        MeasurementDefinition(
            CSP_EXPECTED_WIDTH,
            "Expected CSP width",
            "csp",
            repeatability=0.5,
            inputs=(CSP_WIDTH, BPD),
            derive=_derive_expected_csp_width_mm,
            secondary=True,
        ),
        MeasurementDefinition("hiatus_area_cm2", "Hiatal area", "levator-hiatus", DIMENSIONS["area"]),
        MeasurementDefinition(
            "hiatus_circumference_mm", "Hiatal circumference", "levator-hiatus", DIMENSIONS["circumference"]
        ),
        MeasurementDefinition("hiatus_ap_mm", "Hiatal AP diameter", "levator-hiatus"),
        MeasurementDefinition("hiatus_transverse_mm", "Hiatal transverse diameter", "levator-hiatus"),
    )
}


def get_structure(name: str) -> StructureDefinition:
    """Return the entry of `STRUCTURES`, or a generated definition for a structure of a site's own task."""
    if name in STRUCTURES:
        return STRUCTURES[name]
    label = name.replace("-", " ").replace("_", " ").capitalize()
    colour = FALLBACK_COLOURS[sum(name.encode()) % len(FALLBACK_COLOURS)]
    return StructureDefinition(name, label, None, colour, cranial=False)


def get_measurement(name: str) -> MeasurementDefinition:
    """Return the entry of `MEASUREMENTS`, or a generated definition for `<structure>_<dimension>_<unit>`."""
    if name in MEASUREMENTS:
        return MEASUREMENTS[name]
    stem, _, unit = name.rpartition("_")
    structure, _, dimension = stem.rpartition("_")
    if not (structure and dimension in DIMENSIONS and unit in UNITS):
        raise ValueError(f"the measurement {name!r} is not in models.tasks.definitions.MEASUREMENTS")
    structure = structure.replace("_", "-")
    label = f"{get_structure(structure).label} {dimension}"
    return MeasurementDefinition(name, label, structure, DIMENSIONS[dimension])


def sort_measurement_names(names: Iterable[str]) -> list[str]:
    """Sort in reporting order. Names outside `MEASUREMENTS` follow, in the order given."""
    positions = {name: position for position, name in enumerate(MEASUREMENTS)}
    return sorted(names, key=lambda name: positions.get(name, len(positions)))


def update_measurements(values: Mapping[str, float], changes: Mapping[str, float | None]) -> dict[str, float]:
    """Return `values` with `changes` applied, their dependants derived again, and everything rounded.

    A change to None removes the measurement and its dependants. Analysis passes empty `values`, and
    review passes the stored ones, so that both follow the same rules.
    """
    updated_values: dict[str, float | None] = {**values, **changes}
    changed_names = set(changes)
    for name, definition in MEASUREMENTS.items():
        if definition.derive and name not in changes and changed_names.intersection(definition.inputs):
            inputs = [updated_values.get(input_name) for input_name in definition.inputs]
            updated_values[name] = None if None in inputs else definition.derive(*inputs)
            changed_names.add(name)
    return {
        name: round(value, get_measurement(name).precision)
        for name, value in updated_values.items()
        if value is not None
    }
