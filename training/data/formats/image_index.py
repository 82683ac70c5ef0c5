"""Resolving the image names in a COCO or CVAT annotation file to files."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from models.imaging.geometry import Points, RotatedBox
from training.data.case import Case, DataError, read_grey_image
from training.data.files import IMAGE_SUFFIXES, check_size, list_files, read_image_size
from training.data.outlines import sort_by_area


def build_box(left: float, top: float, right: float, bottom: float, degrees: float) -> RotatedBox:
    return RotatedBox(
        (left + right) / 2, (top + bottom) / 2, right - left, bottom - top, math.radians(degrees)
    )


class ImageIndex:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.paths_by_name = defaultdict(list)
        for path in list_files(directory):
            if path.suffix.lower() in IMAGE_SUFFIXES:
                self.paths_by_name[path.name].append(path)

    def find_image(self, name: str, subset: str, size: tuple[int, int]) -> Path:
        """Return the file called `name`; among several, the one whose path best matches it and `subset`."""
        *directories, file_name = name.replace("\\", "/").split("/")
        match_counts = {
            path: len({*directories, subset} & set(path.relative_to(self.directory).parts))
            for path in self.paths_by_name[file_name]
        }
        best_paths = [path for path in match_counts if match_counts[path] == max(match_counts.values())]
        if len(best_paths) != 1:
            raise DataError(
                "several images have this name" if best_paths else "there is no such image in the directory"
            )
        check_size(size, read_image_size(best_paths[0]))
        return best_paths[0]

    def build_case(
        self,
        path: Path,
        subset: str,
        structures: Iterable[str],
        shapes: Sequence[tuple[str, Points]],
        plane: str | None = None,
    ) -> Case:
        """Build a case. An image without `shapes` is unlabelled, as the annotator may not have opened it."""
        name = path.relative_to(self.directory).as_posix().removeprefix("images/")
        outlines = {
            structure: sort_by_area(points for shape_name, points in shapes if shape_name == structure)
            for structure in structures
            if shapes
        }
        split = "test" if subset.lower().startswith("test") else "train"
        return Case(name, name, self.directory.name, partial(read_grey_image, path), outlines, split, plane)
