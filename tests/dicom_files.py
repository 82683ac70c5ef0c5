"""DICOM test files, and a fake analyser for drawn heads of exactly known size."""

import io
import math
from dataclasses import dataclass, replace

import cv2
import numpy as np
import pydicom
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate

from dicom_io.ultrasound_builder import build_ultrasound_instance
from models.findings import Findings, ModelIdentity, Outline

SKULL_INTENSITY, CAVUM_INTENSITY = 120, 250


def save_dataset(dataset, path):
    pydicom.dcmwrite(path, dataset, enforce_file_format=True)
    return path


def read_encoded(instance):
    return pydicom.dcmread(io.BytesIO(instance.data))


def encode_jpeg(pixels, **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", **{"quality": 92, "subsampling": 1} | options)
    return file.getvalue()


def set_encapsulated_frames(dataset, syntax, frames, **options):
    """Replace the Pixel Data of `dataset` with the encoded `frames`."""
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.add_new("PixelData", "OB", encapsulate(frames, **options))
    dataset["PixelData"].is_undefined_length = True
    return dataset


def build_jpeg_cine(frames, mm_per_pixel, **attributes):
    """Build a loop as scanners save it: baseline JPEG in YBR_FULL_422."""
    colour_frames = [np.dstack([frame] * 3) for frame in frames]
    attributes |= {"NumberOfFrames": len(frames), "PhotometricInterpretation": "YBR_FULL_422"}
    dataset = build_ultrasound_instance(
        colour_frames[:1] * 2, mm_per_pixel, LossyImageCompression="01", **attributes
    )
    return set_encapsulated_frames(
        dataset, uid.JPEGBaseline8Bit, [encode_jpeg(frame) for frame in colour_frames]
    )


def draw_head(csp_width_px=20, shape=(300, 400), hc_scale=1.0):
    """Draw a grey ellipse with a bright cavum, 40 pixels long and `csp_width_px` high (none if it is 0)."""
    pixels = np.zeros(shape, np.uint8)
    y, x = shape[0] // 2, shape[1] // 2
    cv2.ellipse(
        pixels, (x, y), (round(150 * hc_scale), round(120 * hc_scale)), 0, 0, 360, SKULL_INTENSITY, -1
    )
    pixels[y - csp_width_px // 2 : y - csp_width_px // 2 + csp_width_px, x + 20 : x + 60] = CAVUM_INTENSITY
    return pixels


def write_head_file(path, csp_width_px=20, mm_per_pixel=0.2, **attributes):
    return save_dataset(build_ultrasound_instance(draw_head(csp_width_px), mm_per_pixel, **attributes), path)


@dataclass
class FakeAnalyser:
    """Measures the images of `draw_head` by thresholding, for tests that need exact values."""

    identity: ModelIdentity = ModelIdentity("ruler", "1", "fetal-axial", "threshold", True)  # noqa: RUF009
    analysed_count: int = 0
    min_screening_score = 0.06

    def screen_images(self, images):
        return [float(_find_bounding_box(image, SKULL_INTENSITY) is not None) for image in images]

    def analyse(self, images):
        self.analysed_count += len(images)
        return [self.build_findings(image) for image in images]

    def build_findings(self, image):
        head, cavum = _find_bounding_box(image, SKULL_INTENSITY), _find_bounding_box(image, CAVUM_INTENSITY)
        if head is None:
            return Findings("not-applicable", "no head")
        angles = np.linspace(0, 2 * math.pi, 64, endpoint=False)
        centre, radii = (head[0] + head[1]) / 2, (head[1] - head[0]) / 2
        outlines = [
            Outline("head", tuple(map(tuple, centre + radii * np.c_[np.cos(angles), np.sin(angles)])))
        ]
        calipers = dict(zip(("bpd_mm", "ofd_mm"), _get_box_axes(head), strict=True))
        if cavum is not None:
            (left, top), (right, bottom) = cavum
            corners = (left, top), (right, top), (right, bottom), (left, bottom)
            outlines.append(Outline("csp", corners, description="Found by its brightness."))
            calipers = (
                dict(zip(("csp_width_mm", "csp_length_mm"), _get_box_axes(cavum), strict=True)) | calipers
            )
        missing_structures = ("csp",) if cavum is None else ()
        findings = Findings(
            "uncalibrated", None, "axial", True, 0.9, tuple(outlines), missing=missing_structures
        )
        if image.spacing_mm is None:
            return findings
        sizes = {name: math.hypot(*np.subtract(*ends) * image.spacing_mm) for name, ends in calipers.items()}
        sizes["hc_mm"] = math.pi * (sizes["bpd_mm"] + sizes["ofd_mm"]) / 2
        rounded_sizes = {name: round(size, 1) for name, size in sizes.items()}
        return replace(findings, status="measured", measurements=rounded_sizes, calipers=calipers)


@dataclass
class FakeTaskAnalyser(FakeAnalyser):
    """A model of another task: reports the bright box as `structure`, and recognises nothing without it."""

    structure: str = "levator-hiatus"
    names: tuple[str, ...] = ("hiatus_ap_mm", "hiatus_area_cm2")

    def build_findings(self, image):
        findings = super().build_findings(image)
        if not (box := findings.get_outline("csp")):
            return Findings("not-applicable", f"no {self.structure}")
        width, length = findings.measurements["csp_width_mm"], findings.measurements["csp_length_mm"]
        return replace(
            findings,
            outlines=(Outline(self.structure, box.points, validated=False),),
            measurements={self.names[1]: round(width * length / 100, 2), self.names[0]: width},
            calipers={self.names[0]: findings.calipers["csp_width_mm"]},
            grade="mild ballooning" if image.valsalva else None,
        )


def build_task_analyser(task, **options):
    return FakeTaskAnalyser(ModelIdentity(f"{task}-ruler", "1", task, "threshold", False), **options)


def _find_bounding_box(image, level):
    """Return the bounding box of the pixels that are about as bright as `level` or brighter."""
    grey = image.pixels if image.pixels.ndim == 2 else image.pixels[..., 1]
    x, y, width, height = cv2.boundingRect((grey > level - 60).astype(np.uint8))
    return np.array([(x, y), (x + width, y + height)]) - 0.5 if width else None


def _get_box_axes(box):
    (left, top), (right, bottom), (x, y) = *box.tolist(), box.mean(axis=0).tolist()
    return ((x, top), (x, bottom)), ((left, y), (right, y))


def iterate_content_items(item):
    """Yield every content item of a structured report, depth first."""
    for child in item.get("ContentSequence", []):
        yield child
        yield from iterate_content_items(child)


def find_content_items(report, code_value):
    return [
        item
        for item in iterate_content_items(report)
        if "ConceptNameCodeSequence" in item and item.ConceptNameCodeSequence[0].CodeValue == code_value
    ]


def get_numeric_values(report, code_value):
    return [
        float(item.MeasuredValueSequence[0].NumericValue) for item in find_content_items(report, code_value)
    ]


def get_report_text(report):
    return "\n".join(item.TextValue for item in iterate_content_items(report) if item.ValueType == "TEXT")
