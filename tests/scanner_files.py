"""Real fetal pixels under real scanners' headers, each in that scanner's own encoding."""

import csv
import io
import struct
from dataclasses import dataclass

import cv2
import imagecodecs
import numpy as np
import pydicom
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.pixels import apply_color_lut, get_encoder

from tests import requirements
from tests.dicom_files import encode_jpeg

# Maps each file to its 2D regions (left, top, right, bottom, inclusive) and its mm per pixel along x and y,
# from the data set's manifest. None means that the reporting rules allow no measurement in millimetres.
CX50 = [(120, 60, 799, 518)], (0.262288, 0.262288)
SCANNERS = {
    "acme_palette_rle_cine": None,
    "acme_retired_sop_planar": None,
    "acuson_jpeg_cine_small": ([(0, 0, 383, 287)], (0.362812, 0.362812)),
    "aloka_ssd4000_palette16": ([(32, 24, 335, 415), (336, 24, 639, 415)], (0.382653, 0.382653)),
    "esaote_6100_ybr422_native": ([(184, 75, 799, 554)], (0.0616, 0.0616)),
    "ge_logiq700_j2k_lossless": None,
    "ge_logiq700_rgb_planar_bigendian": None,
    "ge_vivid_e95_jpegxl_cine": ([(149, 70, 867, 658)], (0.27239, 0.27239)),
    "hp_jpeg_cine": ([(42, 4, 438, 353)], (0.285714, 0.228571)),
    "philips_cx50_ob_palette": CX50,
    "philips_cx50_ob_palette_bigendian": CX50,
    "philips_cx50_ob_palette_rle_2frame": CX50,
    "philips_epiq7c_jpeg_lossless": ([(14, 38, 1010, 758)], (0.254767, 0.254767)),
    "philips_iu22_jpegls_noregions": None,
    "sonosite_turbo_jpeg_cine_resized": None,
    "toshiba_xario_rgb_2regions": ([(318, 47, 586, 204)], (0.89172, 0.89172)),
}
# Replacement mm per pixel. At the original scales a head exceeds the first file's field of view, and a
# cavum is five pixels wide in the second.
REPLACEMENT_SPACINGS_MM = {"esaote_6100_ybr422_native": 0.17, "toshiba_xario_rgb_2regions": 0.42}


def get_scanner_file(name):
    return requirements.require_shared_path(f"scanners/{name}.dcm")


@dataclass
class HeadImage:
    pixels: np.ndarray
    mm_per_pixel: float
    centre: tuple[float, float]

    def resample(self, shape, spacing_mm):
        """Resample to `spacing_mm`, centred in an image of `shape`."""
        scale = self.mm_per_pixel / np.broadcast_to(spacing_mm, 2)
        resized_pixels = cv2.resize(self.pixels, None, fx=scale[0], fy=scale[1], interpolation=cv2.INTER_AREA)
        left, top = (np.array(shape[::-1]) / 2 - self.centre * scale).round()
        return cv2.warpAffine(resized_pixels, np.array([[1, 0, left], [0, 1, top]]), shape[::-1])


def load_real_head(file="biometry/Patient00216_Plane3_2_of_5.jpg"):
    with requirements.require_shared_path("fetal/labels.csv").open() as labels:
        row = next(row for row in csv.DictReader(labels) if row["file"] == file)
    pixels = cv2.imread(str(requirements.require_shared_path(f"fetal/{file}")), cv2.IMREAD_GRAYSCALE)
    return HeadImage(pixels, float(row["mm_per_pixel"]), (float(row["head_x"]), float(row["head_y"])))


def load_real_abdomen(shape):
    with requirements.require_shared_path("fetal/labels.csv").open() as labels:
        row = next(row for row in csv.DictReader(labels) if row["plane"] == "abdomen")
    return cv2.resize(
        cv2.imread(str(requirements.require_shared_path(f"fetal/{row['file']}")), cv2.IMREAD_GRAYSCALE),
        shape[::-1],
    )


def build_scanner_file(name, head, rescaled=True):
    """Return the file's bytes with `head` in its last pane, and the number of the only frame with it."""
    data = get_scanner_file(name).read_bytes()
    stream = io.BytesIO(data)
    header = pydicom.dcmread(stream, stop_before_pixels=True)
    header_bytes = data[: stream.tell()]
    shape, frame_count = (header.Rows, header.Columns), int(header.get("NumberOfFrames", 1))

    pixels = np.zeros(shape, np.uint8)
    if SCANNERS[name]:
        (*_, (left, top, right, bottom)), spacing_mm = SCANNERS[name]
        if rescaled and name in REPLACEMENT_SPACINGS_MM:
            spacing_mm = REPLACEMENT_SPACINGS_MM[name]
            original_delta = struct.pack("<d", header.SequenceOfUltrasoundRegions[0].PhysicalDeltaX)
            header_bytes = header_bytes.replace(original_delta, struct.pack("<d", spacing_mm / 10))
            for text in (value.original_string.encode() for value in header.get("PixelSpacing", ())):
                header_bytes = header_bytes.replace(text, str(spacing_mm).encode().ljust(len(text)))
        pixels[top : bottom + 1, left : right + 1] = head.resample(
            (bottom + 1 - top, right + 1 - left), spacing_mm
        )
    else:
        vertical, horizontal = header.get("PixelAspectRatio", (1, 1))
        pixels = head.resample(shape, (75 / shape[0] * horizontal / vertical, 75 / shape[0]))

    frame_number = frame_count // 2 + 1
    frames = [_encode_frame(load_real_abdomen(shape), header)] * frame_count
    frames[frame_number - 1] = _encode_frame(pixels, header)
    return header_bytes + _encode_pixel_data(frames, header.file_meta.TransferSyntaxUID), frame_number


def _encode_frame(grey, header):
    syntax, stored_pixels = header.file_meta.TransferSyntaxUID, grey
    if header.PhotometricInterpretation == "PALETTE COLOR":
        palette = apply_color_lut(
            np.arange(2**header.BitsAllocated, dtype=f"u{header.BitsAllocated // 8}"), header
        )
        palette = (palette >> 8 if palette.max() > 255 else palette).astype(np.int16)
        palette_indices = [np.abs(palette - level).sum(axis=1).argmin() for level in range(256)]
        stored_pixels = np.array(palette_indices, f"u{header.BitsAllocated // 8}")[grey]
    elif header.SamplesPerPixel == 3:
        stored_pixels = np.dstack([grey] * 3)

    if syntax == uid.JPEGBaseline8Bit:
        return encode_jpeg(stored_pixels)
    if syntax == uid.JPEGLosslessSV1:
        return imagecodecs.jpeg8_encode(stored_pixels, lossless=True, predictor=1)
    if syntax == uid.JPEGLSLossless:
        return imagecodecs.jpegls_encode(stored_pixels)
    if syntax == uid.JPEG2000Lossless:
        file = io.BytesIO()
        Image.fromarray(stored_pixels).save(file, "JPEG2000", no_jp2=True, mct=1)
        return file.getvalue()
    if syntax == uid.RLELossless:
        return get_encoder(syntax).encode(
            stored_pixels, **pydicom.pixels.as_pixel_options(header, number_of_frames=1)
        )
    if syntax == "1.2.840.10008.1.2.4.111":
        return imagecodecs.jpegxl_encode_jpeg(encode_jpeg(stored_pixels))
    if header.PhotometricInterpretation == "YBR_FULL_422":
        pairs = grey.reshape(-1, 2)
        return np.hstack([pairs, np.full_like(pairs, 128)]).tobytes()
    return (
        stored_pixels.transpose(2, 0, 1) if header.get("PlanarConfiguration") else stored_pixels
    ).tobytes()


def _encode_pixel_data(frames, syntax):
    if syntax == uid.ImplicitVRLittleEndian:
        return struct.pack("<HHL", 0x7FE0, 0x10, len(frames[0])) + frames[0]
    if syntax in uid.UncompressedTransferSyntaxes:
        order = ">" if syntax == uid.ExplicitVRBigEndian else "<"
        return struct.pack(f"{order}HH2sxxL", 0x7FE0, 0x10, b"OB", len(frames[0])) + frames[0]
    start, end = struct.pack("<HH2sxxl", 0x7FE0, 0x10, b"OB", -1), struct.pack("<HHL", 0xFFFE, 0xE0DD, 0)
    return start + encapsulate(frames) + end
