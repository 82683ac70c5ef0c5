from worker.config.destinations import ArchiveDestination, Destination, DicomDestination, DicomWebDestination
from worker.config.routes import ModelSelection, ProcessingPlan, Route
from worker.config.settings import Settings, SettingsError, load_settings

__all__ = [
    "ArchiveDestination",
    "Destination",
    "DicomDestination",
    "DicomWebDestination",
    "ModelSelection",
    "ProcessingPlan",
    "Route",
    "Settings",
    "SettingsError",
    "load_settings",
]
