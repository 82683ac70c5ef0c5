"""The models that this installation has, and which routes use them."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from models.findings import ModelIdentity
from models.registry import lookup
from worker.config import ProcessingPlan, Settings


@dataclass(frozen=True)
class InstalledModel:
    identity: ModelIdentity
    routes: list[str]


def list_installed_models(settings: Settings) -> tuple[list[InstalledModel], list[str]]:
    """Return the installed models, and the errors in loading them or resolving routes to them."""
    problems = []
    try:
        routes: dict[Path, list[str]] = {
            bundle.path: [] for bundle in lookup.list_bundles(settings.model_directories)
        }
    except lookup.BundleError as error:
        return [], [str(error)]
    for plan in [route.plan for route in settings.routes] or [ProcessingPlan()]:
        for selection in plan.choices:
            try:
                bundle = lookup.find_bundle(
                    selection.task, selection.engine, selection.model, settings.model_directories
                )
                routes.setdefault(bundle.path, []).append(plan.route)
            except lookup.BundleError as error:
                problems.append(f"route {plan.route}: {error}")
    modified_ns = {path: max(file.stat().st_mtime_ns for file in path.iterdir()) for path in routes}
    models = [
        InstalledModel(_read_identity(path, modified_ns[path]), names) for path, names in routes.items()
    ]
    return models, problems


@lru_cache(maxsize=64)
def _read_identity(path: Path, modified_ns: int) -> ModelIdentity:
    """Read a bundle's identity, cached by `modified_ns` because hashing the weights is slow."""
    return lookup.read_bundle(path).identity
