"""Finding model bundles: directories of safetensors weights with a manifest."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pydantic import ValidationError

from models.findings import ModelIdentity
from models.registry.manifest import FILE_NAME, Manifest
from models.tasks.definitions import DEFAULT_TASK

SHIPPED_DIRECTORY = Path(__file__).parents[1] / "bundles"
DEFAULT_ENGINE = "ca-unet"


class BundleError(Exception):
    """A bundle cannot be found or used. The message is for the user."""


@dataclass(frozen=True)
class Bundle:
    path: Path
    manifest: Manifest

    def get_weights_path(self, role: str) -> Path:
        return self.path / f"{role}.safetensors"

    @cached_property
    def identity(self) -> ModelIdentity:
        manifest = self.manifest
        digest = hashlib.sha256(manifest.model_dump_json(exclude={"validation", "training_data"}).encode())
        for weights_path in sorted(self.path.glob("*.safetensors")):
            digest.update(weights_path.read_bytes())
        version = digest.hexdigest()[:12]
        return ModelIdentity(manifest.name, version, manifest.task, manifest.engine, manifest.validated)


def read_bundle(path: Path) -> Bundle:
    try:
        bundle = Bundle(path, Manifest.model_validate_json((path / FILE_NAME).read_bytes()))
    except OSError as error:
        raise BundleError(f"{path} is not a model bundle: {FILE_NAME}: {error.strerror}") from error
    except ValidationError as error:
        messages = "; ".join(
            f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}" for detail in error.errors()
        )
        raise BundleError(f"{path / FILE_NAME} is not valid: {messages}") from error
    for role in bundle.manifest.networks:
        if not bundle.get_weights_path(role).is_file():
            raise BundleError(f"the bundle {path} lacks {bundle.get_weights_path(role).name}")
    return bundle


def _read_bundles(directories: Iterable[Path]) -> list[Bundle]:
    return [
        read_bundle(file.parent)
        for directory in directories
        for file in sorted(directory.glob(f"*/{FILE_NAME}"))
    ]


def list_bundles(directories: Iterable[Path] = ()) -> list[Bundle]:
    """Return all bundles, shipped ones first, so that adding a bundle never changes a task's default."""
    return _read_bundles([SHIPPED_DIRECTORY, *directories])


def find_bundle(
    task: str | None = DEFAULT_TASK,
    engine: str | None = None,
    name: str | None = None,
    directories: Iterable[Path] = (),
) -> Bundle:
    """Return the bundle whose name or path is `name`; without `name`, the first for `task` and `engine`."""

    def matches_query(bundle: Bundle) -> bool:
        manifest = bundle.manifest
        is_selected = manifest.task == (task or DEFAULT_TASK) if name is None else manifest.name == name
        return is_selected and engine in (None, manifest.engine)

    # `directories` are read only if no shipped bundle matches, so an invalid bundle there cannot block those.
    matches = list(filter(matches_query, _read_bundles([SHIPPED_DIRECTORY]))) or list(
        filter(matches_query, _read_bundles(directories))
    )
    if not matches and name is not None and Path(name).is_dir():
        bundle = read_bundle(Path(name))
        if engine in (None, bundle.manifest.engine):
            return bundle
    if not matches:
        query = f"for the task {task or DEFAULT_TASK!r}" if name is None else f"named {name!r}"
        query += f" with the engine {engine!r}" if engine else ""
        manifests = (bundle.manifest for bundle in list_bundles(directories))
        available_text = ", ".join(f"{entry.name} ({entry.task}, {entry.engine})" for entry in manifests)
        raise BundleError(f"there is no model {query}; there are: {available_text or 'none'}")
    return min(matches, key=lambda bundle: bundle.manifest.engine != DEFAULT_ENGINE)
