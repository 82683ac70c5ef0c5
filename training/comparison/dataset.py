"""The cases and crops for a comparison on one structure."""

from collections.abc import Sequence
from dataclasses import replace

from models.imaging import crops
from models.imaging.geometry import Points, compute_area
from models.registry.manifest import NetworkConfig
from training.data.case import Case, DataError
from training.samplers.base import Sampler, load_pixels
from training.samplers.generic import GenericSampler
from training.samplers.labels import get_head_ellipse
from training.samplers.strip import StripSampler


class ComparisonDataset:
    """Crops the CSP as a strip along the labelled head, and any other structure as the whole image."""

    SPAN = 0.6

    def __init__(self, cases: Sequence[Case], structure: str, columns: int) -> None:
        self.structure = structure
        self.cases = [
            replace(case, plane=None)
            for case in cases
            if case.split == "train" and case.shapes.get(structure)
        ]
        if not self.cases:
            structure_names = sorted(
                {name for case in cases for name, outlines in case.shapes.items() if outlines}
            )
            raise DataError(
                f"no training image has {structure!r} outlined; there are: {', '.join(structure_names)}"
            )
        if columns % 32:
            raise DataError(f"the input's width must be a multiple of 32, not {columns}")
        cases_with_head = [case for case in self.cases if case.shapes.get("head")]
        self.uses_strip_crop = structure == "csp" and bool(cases_with_head)
        if self.uses_strip_crop:
            self.cases = cases_with_head
        image_rows, image_columns = load_pixels(self.cases[0]).shape
        aspect = 0.5 if self.uses_strip_crop else image_rows / image_columns
        self.size = (columns, 32 * max(round(columns * aspect / 32), 1))

    def get_ground_truth(self, case: Case) -> Points:
        return max(case.shapes[self.structure], key=compute_area)

    def build_crop(self, case: Case) -> crops.AffineCrop:
        if self.uses_strip_crop and (head := get_head_ellipse(case)):
            return crops.build_strip_crop(head, self.SPAN, self.size)
        return crops.build_full_crop(load_pixels(case).shape, self.size)

    def build_sampler(self, cases: Sequence[Case], network: NetworkConfig) -> Sampler:
        return (
            StripSampler(cases, network, edits=False)
            if self.uses_strip_crop
            else GenericSampler(cases, network)
        )
