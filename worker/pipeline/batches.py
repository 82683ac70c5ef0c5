"""Batching by image count and pixel count, to balance throughput and memory."""

from collections.abc import Callable, Iterable, Iterator

from models.findings import InputImage

BATCH_IMAGES = 8
BATCH_PIXELS = 16_000_000


def split_into_batches[Item](
    items: Iterable[Item], count_pixels: Callable[[Item], int]
) -> Iterator[list[Item]]:
    batch: list[Item] = []
    pixel_count = 0
    for item in items:
        batch.append(item)
        pixel_count += count_pixels(item)
        if len(batch) == BATCH_IMAGES or pixel_count >= BATCH_PIXELS:
            yield batch
            batch, pixel_count = [], 0
    if batch:
        yield batch


def count_image_pixels(image: InputImage) -> int:
    return image.pixels.shape[0] * image.pixels.shape[1]
