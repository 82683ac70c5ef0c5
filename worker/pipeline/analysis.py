"""Analysis of DICOM files: decoding, splitting into panes, and running the analysers."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from dicom_io.errors import UnreadableError
from dicom_io.instance import Instance, open_instance
from dicom_io.parsing import get_integer
from models.findings import Findings
from models.registry import lookup
from models.tasks.definitions import AXIAL
from worker.pipeline.batches import split_into_batches
from worker.pipeline.cine import analyse_loop
from worker.pipeline.image_result import ImageResult, InstanceResult, build_unreadable_result
from worker.pipeline.panes import InstancePane, build_instance_image_result
from worker.pipeline.stills import analyse_stills

if TYPE_CHECKING:
    from models.analyser import Analyser


def load_analysers(
    tasks: Sequence[str] = (AXIAL,),
    engine: str | None = None,
    model: str | None = None,
    directories: Sequence[Path] = (),
    unvalidated: bool = False,
    threads: int | None = None,
) -> list[Analyser]:
    """Return an analyser for each task. Raises `BundleError` before torch is imported."""
    matches = (lookup.find_bundle(task, engine, model, directories) for task in tasks)
    bundles = {bundle.path: bundle for bundle in matches}.values()
    from models.analyser import Analyser

    return [Analyser(bundle, thread_count=threads, unvalidated=unvalidated) for bundle in bundles]


def analyse_files(sources: Iterable[Path | Instance], analysers: Sequence[Analyser]) -> list[InstanceResult]:
    """Return a result for each source, in order. Each pane goes to the first analyser that recognises it.

    A bad file raises nothing: its result has the status `unreadable`, with the cause.
    """
    batches = split_into_batches(map(_open_source, sources), count_batch_pixels)
    return [result for batch in batches for result in _analyse_batch(batch, analysers)]


def count_batch_pixels(instance: object) -> int:
    """Return the instance's weight in a batch: the pixels of all frames, or its bytes if in memory."""
    if not isinstance(instance, Instance):
        return 0
    dataset, source = instance.dataset, instance.parsed_file.source
    pixel_count = get_integer(dataset, "Rows") * get_integer(dataset, "Columns")
    pixel_count *= max(get_integer(dataset, "NumberOfFrames"), 1)
    return max(pixel_count, len(source) if isinstance(source, bytes) else 0)


def _open_source(source: Path | Instance) -> Instance | InstanceResult:
    try:
        return open_instance(source)
    except UnreadableError as error:
        return build_unreadable_result(None, str(error))


def _analyse_batch(
    batch: list[Instance | InstanceResult], analysers: Sequence[Analyser]
) -> list[InstanceResult]:
    images: list[list[ImageResult]] = [[] for _ in batch]
    stills: list[tuple[int, InstancePane]] = []
    for index, instance in enumerate(batch):
        if isinstance(instance, InstanceResult):
            images[index] += instance.images
            continue
        try:
            if reason := _get_skip_reason(instance):
                images[index] = [build_instance_image_result(instance, Findings("not-applicable", reason))]
                continue
            if instance.layout.frame_count > 1:
                images[index] = _analyse_multi_frame(instance, analysers)
            else:
                stills += [(index, pane) for pane in _list_panes(instance)]
        except UnreadableError as error:
            images[index] = [build_instance_image_result(instance, Findings("unreadable", str(error)))]

    for (index, _), image in zip(
        stills, analyse_stills([pane for _, pane in stills], analysers), strict=True
    ):
        images[index].append(image)
    return [_build_instance_result(instance_images) for instance_images in images]


def _get_skip_reason(instance: Instance) -> str | None:
    if reason := instance.unsupported_reason:
        return reason
    return None if instance.panes else "no 2D image: only M-mode or Doppler strips, or too few pixels"


def _list_panes(instance: Instance) -> list[InstancePane]:
    return [InstancePane(instance, number) for number in range(1, len(instance.panes) + 1)]


def _analyse_multi_frame(instance: Instance, analysers: Sequence[Analyser]) -> list[ImageResult]:
    def analyse_panes() -> list[ImageResult]:
        return [image for pane in _list_panes(instance) for image in _analyse_loop_pane(pane, analysers)]

    images = analyse_panes()
    # Stale regions give a wrong scale, and can also crop the head so that it is not found.
    if instance.discard_stale_regions(next((image.frame for image in images if image.recognised), None)):
        return analyse_panes()
    return images


def _analyse_loop_pane(pane: InstancePane, analysers: Sequence[Analyser]) -> list[ImageResult]:
    skipped_results = []
    for analyser in analysers:
        results = analyse_loop(pane, analyser)
        if results[0].recognised:
            return results
        skipped_results += results
    return [max(skipped_results, key=lambda result: result.findings.has_unmeasurable_skull)]


def _build_instance_result(images: list[ImageResult]) -> InstanceResult:
    recognised_images = sorted((image for image in images if image.recognised), key=lambda image: image.pane)
    skulls = [image for image in images if image.findings.has_unmeasurable_skull]
    return InstanceResult(tuple(recognised_images or skulls[:1] or images[:1]))
