"""`cavum check`: tests the broker, destinations, models and routes that the settings name."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from redis import Redis, RedisError

from dicom_io.errors import UnreadableError
from dicom_io.header import read_header
from dicom_io.net.errors import PeerError
from worker.config import Destination, Settings
from worker.config.router import Router
from worker.delivery.clients import echo_destination
from worker.diagnostics.config_checks import describe_plan, find_config_errors, find_config_warnings
from worker.diagnostics.health import ROLES
from worker.spool import Spool

CheckResult = tuple[str, str]
"""The status (ok, note or FAIL) and the message."""


def run_checks(
    settings: Settings, files: Sequence[Path], calling_ae: str, called_ae: str | None
) -> Iterator[CheckResult]:
    listener, free_gb, router = settings.listener, Spool(settings).get_free_gb(), Router(settings.routes)
    yield "ok", "the settings are valid, and the database opens"
    disk_status = "ok" if free_gb >= settings.retention.refuse_below_gb else "FAIL"
    yield disk_status, f"data in {settings.data_dir}, with {free_gb:.1f} GB free"
    senders = ", ".join(f"{sender.ae_title} at {sender.address}" for sender in listener.senders)
    address = f"{listener.host}:{listener.port}{' with TLS' if listener.tls else ''}"
    yield "ok", f"listener: {listener.ae_title} on {address}, for {senders or 'anything on this machine'}"
    if settings.broker_url:
        yield _check_broker(settings.broker_url.get_secret_value())
    yield from (("FAIL", error) for error in find_config_errors(settings, ROLES))
    yield from (("note", warning) for warning in find_config_warnings(settings))
    with ThreadPoolExecutor() as pool:
        yield from pool.map(partial(_check_destination, settings), settings.destinations)
    for plan in router.plans:
        yield "ok", f"route {plan.route}: {describe_plan(settings, plan)}"
    if calling_ae and listener.senders and calling_ae not in {sender.ae_title for sender in listener.senders}:
        yield "FAIL", f"{calling_ae} is not among listener.senders, and would be rejected"
    for path in files:
        yield _check_file_route(path, router, calling_ae, called_ae or listener.ae_title)


def _check_broker(url: str) -> CheckResult:
    try:
        Redis.from_url(
            url.replace("redis+socket:", "unix:"), socket_timeout=5, socket_connect_timeout=5
        ).ping()
    except (RedisError, ValueError) as error:
        return "FAIL", f"broker: {error}"
    return "ok", "the broker answers"


def _check_destination(settings: Settings, destination: Destination) -> CheckResult:
    try:
        echo_destination(settings, destination)
    except PeerError as error:
        return "FAIL", f"{destination.name} ({destination.address}): {error}"
    return "ok", f"{destination.name} ({destination.address}) answers"


def _check_file_route(path: Path, router: Router, calling_ae: str, called_ae: str) -> CheckResult:
    try:
        header = read_header(path, router.keywords)
    except UnreadableError as error:
        return "FAIL", f"{path}: {error}"
    if header.is_own_result:
        return "note", f"{path} is one of cavum's own results, and would be ignored"
    if plan := router.select_plan(calling_ae, called_ae, header.values):
        return "ok", f"{path} takes the route {plan.route}"
    compared_values = {"calling_ae": calling_ae, "called_ae": called_ae, **header.values}
    values_text = ", ".join(f"{name} = {value!r}" for name, value in compared_values.items())
    return "note", f"{path} matches no route, with {values_text}"
