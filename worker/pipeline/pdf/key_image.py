"""A key image, cropped to its anatomy, with its outlines and calipers as vectors."""

import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from reportlab.lib.utils import ImageReader
from reportlab.platypus import Flowable

from dicom_io.results.codes import Structure
from dicom_io.results.overlay import Shape
from models.findings import Point
from models.tasks.definitions import get_measurement
from worker.pipeline.annotation import list_calipers
from worker.pipeline.image_result import ImageResult

HEAD_CROP_FACTOR, DETAIL_CROP_FACTOR = 1.16, 3
HEIGHT_RATIO = 0.74
MAX_SIDE_PX = 800
CALIPER_ARM_PT = 2.5


class KeyImage(Flowable):
    def __init__(
        self,
        image: ImageResult,
        frame: NDArray[np.uint8],
        outlines: list[Shape],
        caliper_names: list[str],
        width: float,
        structure: str,
    ) -> None:
        """`structure` is the one around which the frame is cropped."""
        super().__init__()
        self.image, self.frame, self.caliper_names = image, frame, caliper_names
        self.outlines = outlines
        self.width, self.height = width, width * HEIGHT_RATIO
        self.box = left, top, right, bottom = _get_crop_box(image, structure)
        self.scale = min(width / (right - left), self.height / ((bottom - top) * image.aspect))

    def draw(self) -> None:
        canvas, (left, top, right, bottom) = self.canv, self.box
        border = canvas.beginPath()
        border.rect(0, 0, self.width, self.height)
        canvas.clipPath(border, stroke=0, fill=1)
        crop, jpeg = Image.fromarray(self.frame[top:bottom, left:right]), io.BytesIO()
        crop = ImageOps.contain(crop, (MAX_SIDE_PX, MAX_SIDE_PX))
        crop.save(jpeg, "JPEG", quality=90)
        (x0, y0) = self._to_page_point((left - 0.5, bottom - 0.5))
        (x1, y1) = self._to_page_point((right - 0.5, top - 0.5))
        canvas.drawImage(ImageReader(io.BytesIO(jpeg.getvalue())), x0, y0, x1 - x0, y1 - y0)
        self._draw_outlines()
        self._draw_calipers()

    def _to_page_point(self, point: Point) -> Point:
        """Convert pixels of the frame to points of this flowable, whose y axis points up."""
        left, top, right, bottom = self.box
        return (
            self.width / 2 + (point[0] + 0.5 - (left + right) / 2) * self.scale,
            self.height / 2 - (point[1] + 0.5 - (top + bottom) / 2) * self.scale * self.image.aspect,
        )

    def _draw_outlines(self) -> None:
        for structure, points in self.outlines:
            self._set_stroke(structure, 0.4, (2, 3) if structure.hollow else ())
            path = self.canv.beginPath()
            path.moveTo(*self._to_page_point(points[-1]))
            for point in points:
                path.lineTo(*self._to_page_point(point))
            self.canv.drawPath(path)

    def _draw_calipers(self) -> None:
        """Draw a bar and an outward stem at each end, so that the measured span stays visible."""
        for structure, ends in list_calipers(self.image, self.caliper_names):
            self._set_stroke(structure, 0.8, ())
            start, end = (complex(*self._to_page_point(point)) for point in ends)
            arm = (end - start) / max(abs(end - start), 1e-6) * CALIPER_ARM_PT
            strokes = [(tip - arm * 1j, tip + arm * 1j) for tip in (start, end)]
            strokes += [(start, start - 2 * arm), (end, end + 2 * arm)]
            self.canv.lines([(origin.real, origin.imag, tip.real, tip.imag) for origin, tip in strokes])

    def _set_stroke(self, structure: Structure, width: float, dash_pattern: tuple[int, ...]) -> None:
        self.canv.setStrokeColorRGB(*(level / 255 for level in structure.colour))
        self.canv.setLineWidth(width)
        self.canv.setDash(list(dash_pattern))


def _get_crop_box(image: ImageResult, structure: str) -> tuple[int, int, int, int]:
    """Return a box of the flowable's shape around `structure` or, if it is not outlined, the whole pane."""
    pane = image.box or (0, 0, image.columns, image.rows)
    outline = image.findings.get_outline(structure)
    if outline is None or not outline.points:
        return pane
    calipers = [
        ends
        for name, ends in image.findings.calipers.items()
        if structure in ("head", get_measurement(name).structure)
    ]
    points = np.vstack([outline.points, *calipers])
    low, high = points.min(axis=0), points.max(axis=0)
    columns, rows = np.maximum(high - low, 8) * (
        HEAD_CROP_FACTOR if structure == "head" else DETAIL_CROP_FACTOR
    )
    columns_per_row = image.aspect / HEIGHT_RATIO
    half_size = np.array([max(columns, rows * columns_per_row), max(rows, columns / columns_per_row)]) / 2
    corners = np.clip((low + high) / 2 + [-half_size, half_size], pane[:2], pane[2:])
    left, top, right, bottom = corners.round().astype(int).ravel().tolist()
    return left, top, right, bottom
