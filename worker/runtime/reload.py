"""Reloading the settings on SIGHUP."""

import logging
from collections.abc import Collection
from contextlib import closing

from sqlalchemy.exc import SQLAlchemyError

from worker.config import Settings, SettingsError, load_settings
from worker.db import Database, DatabaseError
from worker.diagnostics.config_checks import find_config_errors, find_config_warnings
from worker.diagnostics.settings_conflicts import find_reload_conflict

log = logging.getLogger(__name__)


def reload_settings(settings: Settings, roles: Collection[str]) -> bool:
    """Update `settings` from the file that CAVUM_CONFIG names. On any error, log it and return False."""
    try:
        loaded_settings = load_settings()
        candidate = settings.model_copy()
        candidate.update_from(loaded_settings)
        with closing(Database(candidate)) as database, database.read() as session:
            conflict = find_reload_conflict(session, candidate)
        if errors := [*find_config_errors(candidate, roles), *filter(None, [conflict])]:
            raise SettingsError("; ".join(errors))
    except (SettingsError, DatabaseError, SQLAlchemyError, OSError) as error:
        log.error("the settings were not reloaded, and the previous ones stay in use: %s", error)
        return False
    settings.update_from(candidate)
    counts = len(settings.listener.senders), len(settings.routes), len(settings.destinations)
    log.info("settings reloaded: %d senders, %d routes, %d destinations", *counts)
    if ignored_keys := [key for key, value in loaded_settings if value != getattr(settings, key)]:
        log.warning("changes to %s take effect only after a restart", ", ".join(ignored_keys))
    for warning in find_config_warnings(settings):
        log.warning("%s", warning)
    return True
