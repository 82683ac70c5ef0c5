"""Runs the pipeline without a queue. Each thread reads, analyses and writes one batch of files at a time.

Inference, decoding and disk I/O release the GIL, so they overlap between batches.
"""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from dicom_io.errors import UnreadableError
from dicom_io.image_import import import_raster_image
from dicom_io.instance import Instance
from models.exam import Standards
from worker.offline.discovery import DiscoveredFiles, InputFile
from worker.offline.input_files import SkippedFile, SourceFile
from worker.pipeline.analysis import analyse_files
from worker.pipeline.batches import split_into_batches
from worker.pipeline.image_result import InstanceResult
from worker.pipeline.study_result import StudyResult, conclude_study

if TYPE_CHECKING:
    from models.analyser import Analyser
    from worker.offline.writer import ResultWriter

# More threads would only contend for the GIL.
MAX_THREAD_COUNT = 4
# The networks are too small to use more cores.
MAX_CORES = 16
# Per study. The reports need the pixels of its key images, which would otherwise be decoded again.
MAX_RETAINED_INSTANCES = 16


@dataclass
class StudyOutcome:
    """The inputs, results and output files of one study."""

    inputs: list[InputFile]
    results: list[InstanceResult] = field(default_factory=list)
    sources: dict[str, SourceFile] = field(default_factory=dict)
    """By SOP Instance UID."""
    retained_instances: dict[str, Instance] = field(default_factory=dict)
    """By SOP Instance UID, until the study's reports are written."""
    study: StudyResult | None = None
    """None if none of its files could be opened."""
    written_paths: list[Path] = field(default_factory=list)
    processed_count: int = 0

    @property
    def uid_collision_index(self) -> int:
        return self.inputs[0].uid_collision_index


def count_usable_cores() -> int:
    """Return the cores available to this process, limited by MAX_CORES and OMP_NUM_THREADS."""
    cores = os.process_cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores, MAX_CORES, int(limit) if limit.isdigit() and int(limit) else cores)


def choose_thread_count(discovered_files: DiscoveredFiles, cores: int) -> int:
    """Return how many batches to process at once. Each should get `cores // thread_count` torch threads."""
    inputs = (input_file for study in discovered_files.studies for input_file in study)
    batch_count = sum(1 for _ in split_into_batches(inputs, lambda input_file: input_file.pixel_count))
    return max(1, min(cores, MAX_THREAD_COUNT, batch_count))


@dataclass
class OfflineRunner:
    discovered_files: DiscoveredFiles
    analysers: Sequence[Analyser]
    writer: ResultWriter | None = None
    mm_per_pixel: float | None = None
    standards: Standards | None = None
    expects_head: bool = False
    on_progress: Callable[[int], None] = lambda file_count: None
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def __call__(self, thread_count: int = 1) -> list[StudyOutcome]:
        """Process all studies. Files that fail to open are appended to `discovered_files.skipped_files`."""
        outcomes = [StudyOutcome(inputs) for inputs in self.discovered_files.studies]
        # A study's loops start first, so that its stills keep the other threads busy meanwhile.
        jobs = [
            (outcome, input_file)
            for outcome in outcomes
            for input_file in sorted(outcome.inputs, key=lambda input_file: -input_file.pixel_count)
        ]
        with ThreadPoolExecutor(thread_count) as pool:
            # On an error or Ctrl-C, map cancels the batches that have not started.
            list(pool.map(self._process_batch, split_into_batches(jobs, lambda job: job[1].pixel_count)))
        return [outcome for outcome in outcomes if outcome.study]

    def _process_batch(self, jobs: list[tuple[StudyOutcome, InputFile]]) -> None:
        opened_jobs = [(outcome, input_file, self._open_input(input_file)) for outcome, input_file in jobs]
        instances = [instance for _, _, instance in opened_jobs if instance]
        results = iter(analyse_files(instances, self.analysers))
        for outcome, input_file, instance in opened_jobs:
            if instance:
                self._record_result(outcome, input_file, instance, next(results))
            with self._lock:
                outcome.processed_count += 1
                is_last = outcome.processed_count == len(outcome.inputs)
            if is_last and outcome.results:
                self._conclude_study(outcome)
        self.on_progress(len(jobs))

    def _record_result(
        self, outcome: StudyOutcome, input_file: InputFile, instance: Instance, result: InstanceResult
    ) -> None:
        instance_uid = instance.header.sop_instance_uid
        outcome.results.append(result)
        outcome.sources[instance_uid] = input_file.source
        if writer := self._get_writer(outcome):
            outcome.written_paths.extend(writer.save_instance(result, instance, input_file.is_raster_image))
            has_capacity = len(outcome.retained_instances) < MAX_RETAINED_INSTANCES
            # An imported PNG or JPEG has no DICOM file to reopen.
            if input_file.is_raster_image or (result.images[0].recognised and has_capacity):
                outcome.retained_instances[instance_uid] = instance

    def _open_input(self, input_file: InputFile) -> Instance | None:
        """Open the file and drop the cached instance, so that its pixels are freed with the batch."""
        instance, input_file.instance = input_file.instance, None
        try:
            return (
                import_raster_image(input_file.source.path, self.mm_per_pixel)
                if input_file.is_raster_image
                else instance or Instance(input_file.source.path)
            )
        except UnreadableError as error:
            self.discovered_files.skipped_files.append(
                SkippedFile(input_file.source.display_path, str(error))
            )
            return None

    def _conclude_study(self, outcome: StudyOutcome) -> None:
        tasks = [analyser.identity.task for analyser in self.analysers]
        outcome.study = conclude_study(outcome.results, self.standards, tasks, self.expects_head)
        if writer := self._get_writer(outcome):
            sources: dict[str, Path | Instance] = {
                uid: source.path for uid, source in outcome.sources.items()
            }
            sources |= outcome.retained_instances
            outcome.written_paths = sorted(
                [*outcome.written_paths, *writer.save_study(outcome.study, sources)]
            )
        outcome.retained_instances.clear()

    def _get_writer(self, outcome: StudyOutcome) -> ResultWriter | None:
        return self.writer and replace(
            self.writer, standards=self.standards, uid_collision_index=outcome.uid_collision_index
        )
