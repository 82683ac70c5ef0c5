"""Checks of the settings that run before any image is processed."""

import re
import socket
import ssl
from collections.abc import Collection, Iterator
from itertools import pairwise
from pathlib import Path

from dicom_io.net.tls import build_server_context
from models.registry.lookup import BundleError
from worker.config import ArchiveDestination, Destination, DicomDestination, ProcessingPlan, Settings
from worker.config.listener import STOW_AE_TITLE
from worker.config.router import Router, matches_any_pattern
from worker.config.settings import list_unknown_variables
from worker.jobs.analyser_cache import find_bundle
from worker.studies.deliveries import get_destination_output_kinds, get_destinations

# ".*" after a digit is the usual end of a UID prefix.
_REGEX_SYNTAX = re.compile(
    r"(?<!\d)\.[*+]|^\^|\$$|\||\\[dswb.]|\[[^]]*\w-\w[^]]*]|\(\?|\{\d+(,\d*)?}|[])][+?]"
)


def find_config_errors(settings: Settings, roles: Collection[str]) -> Iterator[str]:
    """Yield the errors that would prevent `roles` from working."""
    if "worker" in roles and "inference" in settings.worker.queues:
        for plan in Router(settings.routes).plans:
            for selection in plan.choices:
                try:
                    find_bundle(settings, selection)
                except BundleError as error:
                    yield f"route {plan.route}: {error}"
    if "listener" in roles and (tls := settings.listener.tls):
        yield from _find_certificate_errors("listener.tls", tls.cert, tls.key, tls.ca_file)
    if "web" in roles and settings.web.tls_cert:
        yield from _find_certificate_errors("web.tls_cert", settings.web.tls_cert, settings.web.tls_key, None)


def _find_certificate_errors(
    setting: str, cert: Path, key: Path | None, ca_file: Path | None
) -> Iterator[str]:
    try:
        build_server_context(cert, key, ca_file)
    except ssl.SSLError:
        yield f"{setting} needs PEM files, and the certificate's own key without a passphrase"
    except OSError as error:
        yield f"{setting}: {error.strerror}"


def find_port_errors(settings: Settings, roles: Collection[str]) -> Iterator[str]:
    for role, config in (("listener", settings.listener), ("web", settings.web)):
        if role in roles:
            try:
                family = socket.AF_INET6 if ":" in config.host else socket.AF_INET
                socket.create_server((config.host, config.port), family=family).close()
            except OSError as error:
                cause = (error.strerror or "").partition(" (while")[0]
                yield f"{role}.port: cannot listen on {config.host}:{config.port}: {cause}"


def find_config_warnings(settings: Settings) -> Iterator[str]:
    """Yield warnings about settings that are valid but probably unintended."""
    for variable in list_unknown_variables():
        yield f"{variable} is not a setting, and is ignored"
    routes = settings.routes
    for route, next_route in pairwise(routes):
        if not (route.conditions or route.exclude):
            yield f"route {route.name} matches everything, so {next_route.name} is never taken"
    senders = {sender.ae_title for sender in settings.listener.senders}
    yield from _find_pattern_warnings(settings)
    dicom_peers = [peer for peer in settings.destinations if isinstance(peer, DicomDestination)]
    for peer in dicom_peers:
        if (peer.storage_commitment or peer.retrieve == "move") and senders and peer.ae_title not in senders:
            yield f"{peer.name} calls back for storage commitment or C-MOVE, and is not in listener.senders"
    for plan in Router(routes).plans:
        for destination in get_destinations(settings, plan):
            if not set(_list_outputs(destination, plan)) - {"rejection"}:
                yield f"{destination.name} takes none of the outputs of route {plan.route}"


def _find_pattern_warnings(settings: Settings) -> Iterator[str]:
    # Images also arrive by STOW-RS, and by a fetch from an archive.
    known_titles = [STOW_AE_TITLE, *(sender.ae_title for sender in settings.listener.senders)]
    known_titles += [
        getattr(destination, "ae_title", destination.name)
        for destination in settings.destinations
        if isinstance(destination, ArchiveDestination) and destination.retrieve != "never"
    ]
    for route in settings.routes:
        for key, patterns in (*route.conditions.items(), *route.exclude.items()):
            for pattern in patterns:
                prefix = f'route {route.name}: {key} = "{pattern}"'
                if _REGEX_SYNTAX.search(pattern):
                    yield f"{prefix} looks like a regular expression, but only * and ? are special"
                elif (
                    key == "calling_ae"
                    and settings.listener.senders
                    and not any(matches_any_pattern([pattern], title) for title in known_titles)
                ):
                    yield f"{prefix} matches no ae_title in listener.senders"


def describe_plan(settings: Settings, plan: ProcessingPlan) -> str:
    models = []
    for selection in plan.choices:
        try:
            manifest = find_bundle(settings, selection).manifest
            models.append(f"{manifest.task} by {manifest.name} ({manifest.engine})")
        except BundleError:
            models.append(f"{selection.task}, for which there is no model")
    destinations = ", ".join(
        f"{destination.name} ({', '.join(_list_outputs(destination, plan))})"
        for destination in get_destinations(settings, plan)
    )
    return f"{' and '.join(models)}; priority {plan.priority}; to {destinations or 'the console only'}"


def _list_outputs(destination: Destination, plan: ProcessingPlan) -> list[str]:
    if isinstance(destination, ArchiveDestination):
        return get_destination_output_kinds(destination, plan)
    return [destination.kind]
