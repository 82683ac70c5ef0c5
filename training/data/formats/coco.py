"""COCO instance annotations: polygons, run-length masks or boxes."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from models.imaging.geometry import Points
from training.data.case import Case, DataError
from training.data.errors import ErrorCollector
from training.data.files import check_size
from training.data.formats.image_index import ImageIndex, build_box
from training.data.metadata import apply_metadata
from training.data.outlines import decode_rle, parse_polygon, slugify_label, trace_mask


class ImageEntry(BaseModel):
    id: int | str
    file_name: str
    width: int
    height: int


class Category(BaseModel):
    id: int | str
    name: str


class RunLengthMask(BaseModel):
    counts: list[int] | str
    size: tuple[int, int]


class Annotation(BaseModel):
    image_id: int | str
    category_id: int | str
    segmentation: list[list[float]] | RunLengthMask | None = None
    bbox: list[float] = Field(default_factory=list)
    attributes: dict[str, Any] = Field(default_factory=dict)


class Document(BaseModel):
    images: list[ImageEntry]
    categories: list[Category]
    annotations: list[Annotation]


def list_documents(directory: Path) -> list[Path]:
    paths = [*directory.glob("*.json"), *directory.glob("*/*.json")]
    return sorted(path for path in paths if b'"annotations"' in path.read_bytes())


def decode_compressed_counts(text: str) -> list[int]:
    """Decode COCO's compressed RLE: signed 5-bit groups, as deltas from two runs earlier after the third."""
    runs: list[int] = []
    value = shift = 0
    for code in (ord(character) - 48 for character in text):
        value, shift = value | (code & 31) << shift, shift + 5
        if not code & 32:
            runs.append(value - (1 << shift if code & 16 else 0) + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return runs


def parse_outlines(annotation: Annotation, size: tuple[int, int]) -> list[Points]:
    segmentation = annotation.segmentation
    if isinstance(segmentation, RunLengthMask):
        check_size(segmentation.size[::-1], size)
        counts = segmentation.counts
        run_lengths = decode_compressed_counts(counts) if isinstance(counts, str) else counts
        return list(trace_mask(decode_rle(run_lengths, size).T))
    if segmentation:
        return [parse_polygon(polygon, size) for polygon in segmentation]
    if len(annotation.bbox) != 4:
        raise DataError("has an annotation with neither a segmentation nor a box")
    left, top, width, height = annotation.bbox
    box = build_box(left, top, left + width, top + height, float(annotation.attributes.get("rotation") or 0))
    return [parse_polygon(box.compute_corners(), size)]


def parse_document(path: Path) -> Document:
    try:
        return Document.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except ValidationError as error:
        first_error = error.errors()[0]
        raise DataError(f"not COCO: {'.'.join(map(str, first_error['loc']))} {first_error['msg']}") from error


def read_document(path: Path, image_index: ImageIndex, errors: ErrorCollector) -> list[Case]:
    document, cases = parse_document(path), []
    # CVAT and COCO itself name the subset in the file's name, and other tools by its directory.
    subset = path.stem.removeprefix("instances_") if path.stem.startswith("instances_") else path.parent.name
    names = {category.id: slugify_label(category.name) for category in document.categories}
    annotations = defaultdict(list)
    for annotation in document.annotations:
        annotations[annotation.image_id].append(annotation)
    for image in document.images:
        with errors.collect_errors(f"{path.name}, {image.file_name}"):
            image_annotations, size = annotations.pop(image.id, []), (image.width, image.height)
            image_path = image_index.find_image(image.file_name, subset, size)
            if unknown_ids := [
                annotation.category_id
                for annotation in image_annotations
                if annotation.category_id not in names
            ]:
                raise DataError(f"has an annotation of the unlisted category {unknown_ids[0]}")
            shapes = [
                (names[annotation.category_id], points)
                for annotation in image_annotations
                for points in parse_outlines(annotation, size)
            ]
            cases.append(image_index.build_case(image_path, subset, names.values(), shapes))
    for image_id in annotations:
        errors.add(path, f"has annotations for the unlisted image {image_id}")
    return cases


def read_dataset(directory: Path, errors: ErrorCollector) -> list[Case]:
    image_index, cases = ImageIndex(directory), []
    for path in list_documents(directory):
        with errors.collect_errors(path):
            cases += read_document(path, image_index, errors)
    return apply_metadata(directory, cases, errors)
