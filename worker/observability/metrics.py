"""Per-process metrics. The heartbeat saves them to the database, from which any host serves /metrics."""

from prometheus_client import CollectorRegistry, Counter, Histogram, disable_created_metrics

disable_created_metrics()
REGISTRY = CollectorRegistry()


def _create_counter(name: str, description: str, *labels: str) -> Counter:
    return Counter(f"cavum_{name}", description, labels, registry=REGISTRY)


RECEIVED_OBJECTS = _create_counter(
    "objects_received", "Objects sent to cavum: stored, own-result, or why refused", "outcome"
)
REJECTED_ASSOCIATIONS = _create_counter(
    "associations_rejected", "Associations from senders that are not allowed"
)
DUPLICATE_IMAGES = _create_counter("repeated_images", "Images whose UID was already known", "outcome")
ANALYSED_IMAGES = _create_counter("images_analysed", "Images analysed, by status", "status")
RESULTS = _create_counter(
    "results", "Automatic results: a study counts once in a category", "category", "scanner"
)
DELIVERIES = _create_counter("deliveries", "Attempts to deliver a result", "destination", "outcome")
FAILURES = _create_counter("failures", "Failures, by kind", "kind")
STAGE_SECONDS = Histogram(
    "cavum_stage_seconds",
    "Time to receive an object, analyse a batch, write a report or deliver it, and from end to end",
    ["stage"],
    buckets=(0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800),
    registry=REGISTRY,
)
WIDTH_MM = Histogram(
    "cavum_csp_width_mm",
    "Reported CSP widths: a shift in their spread suggests a new scanner or preset",
    ["scanner"],
    buckets=(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 15),
    registry=REGISTRY,
)
