"""HC18 as published (Zenodo 1327317). Only its training set has labels."""

from functools import partial
from pathlib import Path

import numpy as np

from models.imaging.geometry import fit_ellipse
from training.data.case import Case, DataError, read_grey_image
from training.data.errors import ErrorCollector
from training.data.files import check_size, index_images, read_csv_rows, read_image_size
from training.data.metadata import parse_pixel_size

FILE_NAME = "training_set_pixel_size_and_HC.csv"
PLANE = "head-circumference"


def parse_patient_id(name: str) -> str:
    """Return the prefix of `name`: `010_HC.png` and `010_2HC.png` are of one examination."""
    return name.partition("_")[0]


def read_dataset(directory: Path, errors: ErrorCollector) -> list[Case]:
    paths_by_name = {path.name: path for path in index_images(directory / "training_set", errors).values()}
    cases = []
    with errors.collect_errors(FILE_NAME):
        for location, row in read_csv_rows(directory / FILE_NAME, "filename", "pixel size(mm)"):
            with errors.collect_errors(location):
                name = row["filename"]
                image_path = paths_by_name[name]
                annotation_path = paths_by_name[f"{Path(name).stem}_Annotation.png"]
                check_size(read_image_size(annotation_path), read_image_size(image_path))
                points = np.argwhere(read_grey_image(annotation_path) > 127)[:, ::-1]
                if len(points) < 5:
                    raise DataError(f"{annotation_path.name} shows no ellipse")
                shapes = {"head": (fit_ellipse(points.astype(float)).sample_ellipse(),)}
                mm_per_pixel = parse_pixel_size(row["pixel size(mm)"])
                read_image = partial(read_grey_image, image_path)
                cases.append(
                    Case(
                        name,
                        parse_patient_id(name),
                        "hc18",
                        read_image,
                        shapes,
                        plane=PLANE,
                        mm_per_pixel=mm_per_pixel,
                    )
                )
    return cases
