"""A per-process cache of loaded models."""

import os
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from models.findings import InputImage
from models.registry import lookup
from worker.config import ModelSelection, ProcessingPlan, Settings

if TYPE_CHECKING:
    from models.analyser import Analyser


def find_bundle(settings: Settings, selection: ModelSelection) -> lookup.Bundle:
    return lookup.find_bundle(selection.task, selection.engine, selection.model, settings.model_directories)


class AnalyserCache:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._load_cached = lru_cache(maxsize=8)(self._load_analyser)
        self.detail: dict[str, Any] = {}
        """The device and models, for the heartbeat row."""

    def get_analysers(self, plan: ProcessingPlan) -> list[Analyser]:
        """Return the analysers of `plan`, reloading any bundle whose files changed. Raises `BundleError`."""
        analysers = []
        for selection in plan.choices:
            path = find_bundle(self._settings, selection).path
            modified_ns = max(file.stat().st_mtime_ns for file in path.iterdir())
            analysers.append(self._load_cached(path, modified_ns, selection.unvalidated))
        return analysers

    def warm_up(self, plans: Iterable[ProcessingPlan]) -> None:
        """Load and run each model once, so that importing torch delays no study and expires no lease."""
        for plan in plans:
            for analyser in self.get_analysers(plan):
                analyser.analyse([InputImage(np.tile(np.arange(256, dtype=np.uint8), (256, 1)))])

    def _load_analyser(self, path: Path, _modified_ns: int, unvalidated: bool) -> Analyser:
        from models.analyser import Analyser

        config = self._settings.worker
        core_count = os.process_cpu_count() or 1
        # The networks are small: beyond four threads, more processes give more throughput.
        thread_count = config.threads or max(1, min(4, core_count // config.processes))
        analyser = Analyser(lookup.read_bundle(path), config.device, thread_count, unvalidated=unvalidated)
        models = {*self.detail.get("models", ()), f"{analyser.identity.name} {analyser.identity.version}"}
        self.detail.update(device=str(analyser.device), models=sorted(models))
        return analyser
