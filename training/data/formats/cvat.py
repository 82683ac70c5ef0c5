"""The export "CVAT for images 1.1": polygons, boxes, ellipses and masks. A tag names the image's plane."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from models.imaging.geometry import Points
from training.data.case import Case, DataError
from training.data.errors import ErrorCollector
from training.data.formats.image_index import ImageIndex, build_box
from training.data.metadata import apply_metadata
from training.data.outlines import decode_rle, parse_polygon, slugify_label, trace_mask

FILE_NAME = "annotations.xml"


def parse_outlines(shape: ElementTree.Element, size: tuple[int, int]) -> list[Points]:
    def get_floats(*names: str) -> list[float]:
        return [float(shape.attrib[name]) for name in names]

    degrees = float(shape.get("rotation", 0))
    if shape.tag == "polygon":
        return [parse_polygon(shape.attrib["points"].replace(";", ",").split(","), size)]
    if shape.tag == "box":
        left, top, right, bottom = get_floats("xtl", "ytl", "xbr", "ybr")
        return [parse_polygon(build_box(left, top, right, bottom, degrees).compute_corners(), size)]
    if shape.tag == "ellipse":
        x, y, radius_x, radius_y = get_floats("cx", "cy", "rx", "ry")
        return [
            parse_polygon(
                build_box(x - radius_x, y - radius_y, x + radius_x, y + radius_y, degrees).sample_ellipse(),
                size,
            )
        ]
    if shape.tag == "mask":
        left, top, columns, rows = map(int, get_floats("left", "top", "width", "height"))
        if not (0 < columns <= size[0] and 0 < rows <= size[1]):
            raise DataError("has a mask that is larger than the image")
        mask = decode_rle([int(run) for run in shape.attrib["rle"].split(",")], (rows, columns))
        return [np.add(outline, (left, top)) for outline in trace_mask(mask)]
    raise DataError(
        f"has {shape.get('label')} drawn as {shape.tag}, which encloses nothing; draw it as a polygon"
    )


def read_dataset(directory: Path, errors: ErrorCollector) -> list[Case]:
    image_index, cases = ImageIndex(directory), []
    try:
        root = ElementTree.parse(directory / FILE_NAME).getroot()
    except ElementTree.ParseError as error:
        raise DataError(f"{directory / FILE_NAME} is not XML: {error}") from error
    if root.find("track") is not None:
        errors.add(FILE_NAME, 'holds video tracks; export it as "CVAT for images"')
    structures = sorted(
        {slugify_label(shape.get("label", "")) for shape in root.iterfind("image/*") if shape.tag != "tag"}
    )
    for image in root.iterfind("image"):
        with errors.collect_errors(f"{FILE_NAME}, {image.get('name')}"):
            size, subset = (int(image.attrib["width"]), int(image.attrib["height"])), image.get("subset", "")
            image_path = image_index.find_image(image.attrib["name"], subset, size)
            shapes = [
                (slugify_label(shape.attrib["label"]), points)
                for shape in image
                if shape.tag != "tag"
                for points in parse_outlines(shape, size)
            ]
            tags = [slugify_label(tag.attrib["label"]) for tag in image.iterfind("tag")]
            if len(tags) > 1:
                raise DataError(f"has the tags {' and '.join(tags)}, but a tag names its one plane")
            cases.append(image_index.build_case(image_path, subset, structures, shapes, *tags))
    return apply_metadata(directory, cases, errors)
