"""/metrics and /api/health. Both require a token."""

from collections.abc import Iterator

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import func, select
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from worker.config import Settings
from worker.db import Database, DestinationState, Study
from worker.db.heartbeats import list_live_processes
from worker.diagnostics.health import ROLES, find_problems, get_queue_depths
from worker.quality.trends import list_drift_notices
from worker.spool import GB, Spool


class DatabaseCollector:
    def __init__(self, settings: Settings, session: Session) -> None:
        self._settings, self._session = settings, session

    def collect(self) -> Iterator[Metric]:
        session, heartbeats = self._session, list_live_processes(self._session)
        states = session.execute(select(Study.state, func.count()).group_by(Study.state)).all()
        unreachable_names = set(
            session.scalars(select(DestinationState.name).where(DestinationState.error.is_not(None)))
        )
        is_reachable = {
            destination.name: destination.name not in unreachable_names
            for destination in self._settings.destinations
        }
        process_counts = {role: sum(heartbeat.role == role for heartbeat in heartbeats) for role in ROLES}
        memory_bytes = {heartbeat.name: heartbeat.detail.get("memory_bytes", 0) for heartbeat in heartbeats}
        yield _build_gauge_family("queue_depth", "Work that is waiting", "queue", get_queue_depths(session))
        yield _build_gauge_family("studies", "Studies in the database", "state", dict(states))
        yield _build_gauge_family(
            "destination_up", "Whether the last attempt reached it", "destination", is_reachable
        )
        yield _build_gauge_family("processes", "Processes that are running", "role", process_counts)
        yield _build_gauge_family("memory_bytes", "Resident memory", "process", memory_bytes)
        yield GaugeMetricFamily(
            "cavum_spool_free_bytes", "Free space", Spool(self._settings).get_free_gb() * GB
        )
        yield GaugeMetricFamily(
            "cavum_problems", "What /api/health lists", len(find_problems(session, self._settings))
        )
        notice_counts = {name: len(notices) for name, notices in list_drift_notices(session).items()}
        yield _build_gauge_family("drift_notices", "Indicators that have drifted", "scanner", notice_counts)

        families: dict[str, Metric] = {}
        for heartbeat in heartbeats:
            for family in text_string_to_metric_families(heartbeat.metrics):
                merged_family = families.setdefault(
                    family.name, Metric(family.name, family.documentation, family.type)
                )
                merged_family.samples += [
                    sample._replace(labels=sample.labels | {"process": heartbeat.name})
                    for sample in family.samples
                ]
        yield from families.values()


def _build_gauge_family(
    name: str, description: str, label: str, values: dict[str, int] | dict[str, bool]
) -> Metric:
    family = GaugeMetricFamily(f"cavum_{name}", description, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


def build_metrics_router(settings: Settings, database: Database) -> APIRouter:
    router = APIRouter(tags=["operations"])

    @router.get("/metrics", summary="Prometheus metrics of every process", response_class=Response)
    def read_metrics() -> Response:
        with database.read() as session:
            return Response(
                generate_latest(DatabaseCollector(settings, session)), media_type=CONTENT_TYPE_LATEST
            )

    return router


def build_health_router(settings: Settings, database: Database) -> APIRouter:
    router = APIRouter(tags=["operations"])

    @router.get("/api/health", summary="503 when a role is missing or work has stalled")
    def read_health() -> JSONResponse:
        try:
            with database.read() as session:
                problems = find_problems(session, settings)
        except DBAPIError:
            problems = ["the database is not available"]
        return JSONResponse({"healthy": not problems, "problems": problems}, 503 if problems else 200)

    return router
