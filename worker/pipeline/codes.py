"""The DICOM codes of the structures, measurements and flags that `models` defines."""

from dicom_io.results.codes import Code, Structure, make_private_code
from models.conclusion import FLAG_LABELS, Flag
from models.tasks.definitions import get_measurement, get_structure


def get_structure_code(name: str) -> Code:
    definition = get_structure(name)
    return Code(*definition.code) if definition.code else make_private_code(name, definition.label)


def build_structure(name: str) -> Structure:
    definition = get_structure(name)
    return Structure(name, definition.label, get_structure_code(name), definition.colour, definition.hollow)


def get_measurement_code(name: str) -> Code:
    definition = get_measurement(name)
    return Code(*definition.code) if definition.code else make_private_code(definition.stem, definition.label)


def get_unit_code(name: str) -> Code:
    """Return the UCUM code of the unit of the measurement `name`."""
    unit = get_measurement(name).unit
    return Code(unit.ucum, "UCUM", unit.meaning)


def get_flag_code(flag: Flag) -> Code:
    return make_private_code(flag, FLAG_LABELS[flag])
