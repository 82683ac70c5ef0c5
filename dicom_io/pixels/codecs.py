"""Decoders for one compressed frame.

The codestream's size is checked against the header before any pixel is decoded. Its precision and
component count are taken from the codestream, because headers often misstate them.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.pixels import get_decoder

from dicom_io.errors import UnreadableError
from dicom_io.pixels.layout import PixelLayout
from dicom_io.pixels.strict_jpeg import (
    END_OF_IMAGE,
    NO_END_MARKER_REASON,
    PREMATURE_END_REASON,
    decode_strictly,
    find_end_marker,
)

DecodedFrame = tuple[NDArray[Any], str]
"""Stored values, and their photometric interpretation after decoding."""

LOSSY_JPEG = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
JPEG_XL = tuple(uid.UID(f"1.2.840.10008.1.2.4.{suffix}") for suffix in (110, 111, 112))
FILL_VALUES = (1 << 7, 1 << 11, 1 << 15)
"""The mid-grey with which libjpeg completes an image of 8, 12 or 16 bits whose data has ended."""


def check_frame_size(rows: int, columns: int, layout: PixelLayout) -> None:
    """Reject a frame that was resized after its header was written: the stated scale would be wrong."""
    if (rows, columns) != (layout.rows, layout.columns):
        raise UnreadableError(
            f"the pixels are {columns} x {rows}, but the header says {layout.columns} x {layout.rows}"
        )


def build_decoder_options(layout: PixelLayout) -> dict[str, Any]:
    """Return the keyword arguments with which pydicom decodes one frame of `layout`."""
    return {
        "rows": layout.rows,
        "columns": layout.columns,
        "number_of_frames": 1,
        "samples_per_pixel": layout.samples,
        "photometric_interpretation": layout.photometric,
        "bits_allocated": layout.bits_allocated,
        "bits_stored": layout.bits_stored,
        "pixel_representation": int(layout.signed),
        "planar_configuration": int(layout.planar),
        "pixel_keyword": "PixelData",
    }


def _check_stream_shape(shape: tuple[int, ...], layout: PixelLayout) -> None:
    check_frame_size(shape[0], shape[1], layout)
    if shape[2:] not in ((), (3,)):
        raise UnreadableError(f"the compressed frame has {shape[2]} components; expected 1 or 3")


def _decode_complete_stream(
    data: bytes, decode: Callable[[bytes], NDArray[Any]], *, detects_truncation: bool = False
) -> NDArray[Any]:
    """Decode a JPEG or JPEG-LS stream, which may lack its End of Image marker but not any pixel data.

    libjpeg fills missing data with grey and reports no error, so unless the decoder `detects_truncation`,
    a stream counts as complete only if bytes appended to it do not change the decoded pixels.
    """

    def is_complete(pixels: NDArray[Any], stream: bytes) -> bool:
        return detects_truncation or np.array_equal(pixels, decode(stream + b"\x55" * 64 + END_OF_IMAGE))

    if (end_offset := find_end_marker(data)) is not None:
        pixels = decode(data)
        if int(pixels.flat[-1]) not in FILL_VALUES or is_complete(pixels, data[:end_offset]):
            return pixels
        raise UnreadableError(PREMATURE_END_REASON)
    unpadded_data = data.rstrip(b"\0") + b"\0"
    try:
        pixels = decode(unpadded_data + END_OF_IMAGE)
        if is_complete(pixels, unpadded_data):
            return pixels
    except RuntimeError:
        pass
    raise UnreadableError(NO_END_MARKER_REASON)


def _decode_jpeg(
    data: bytes, info: dict[str, Any], is_stored_as_rgb: bool, downscale_factor: int = 1
) -> NDArray[Any]:
    is_grey = info["num_components"] == 1 or (downscale_factor > 1 and not is_stored_as_rgb)
    pixels = decode_strictly(
        data, info, is_grey=is_grey, is_stored_as_rgb=is_stored_as_rgb, downscale_factor=downscale_factor
    )
    if pixels is not None:
        return pixels
    decode_leniently = partial(
        imagecodecs.jpeg8_decode,
        colorspace="RGB" if is_stored_as_rgb else None,
        outcolorspace="GRAY" if is_grey else "RGB",
        scale=downscale_factor,
    )
    return _decode_complete_stream(data, decode_leniently)


def decode_lossy_jpeg(data: bytes, layout: PixelLayout, downscale_factor: int = 1) -> DecodedFrame:
    """With a `downscale_factor` of 2, 4 or 8, decode only the luminance, at that fraction of the size."""
    info = imagecodecs.jpeg_info(data)
    _check_stream_shape(info["shape"], layout)
    if info["lossless"]:
        # The transfer syntax is wrong, and libjpeg does not scale a lossless stream.
        pixels, photometric = _decode_lossless_jpeg(data, layout)
        return pixels[::downscale_factor, ::downscale_factor], photometric
    has_colour_marker = b"JFIF\0" in data[:64] or b"Adobe" in data[:512]
    # Subsampled components are always YCbCr, whatever the header says.
    is_stored_as_rgb = (
        info["num_components"] == 3
        and layout.photometric == "RGB"
        and not has_colour_marker
        and info["subsampling"] in (None, (1, 1))
    )
    pixels = _decode_jpeg(data, info, is_stored_as_rgb, downscale_factor)
    return pixels, "RGB" if pixels.ndim == 3 else layout.photometric


def _decode_lossless_jpeg(data: bytes, layout: PixelLayout) -> DecodedFrame:
    info = imagecodecs.jpeg_info(data)
    _check_stream_shape(info["shape"], layout)
    # Equal input and output colour spaces stop libjpeg from guessing a colour transform.
    return _decode_jpeg(data, info, is_stored_as_rgb=info["num_components"] == 3), layout.photometric


def _decode_jpeg_ls(data: bytes, layout: PixelLayout) -> DecodedFrame:
    _check_stream_shape(imagecodecs.jpegls_info(data)["shape"], layout)
    return _decode_complete_stream(
        data, imagecodecs.jpegls_decode, detects_truncation=True
    ), layout.photometric


def _decode_jpeg_2000(data: bytes, layout: PixelLayout) -> DecodedFrame:
    _check_stream_shape(imagecodecs.jpeg2k_info(data)["shape"], layout)
    pixels = imagecodecs.jpeg2k_decode(data, planar=False)
    return pixels, "RGB" if layout.photometric in ("YBR_RCT", "YBR_ICT") else layout.photometric


def _decode_jpeg_xl(data: bytes, layout: PixelLayout) -> DecodedFrame:
    _check_stream_shape(imagecodecs.jpegxl_info(data)["shape"], layout)
    pixels = imagecodecs.jpegxl_decode(data, index=0, keeporientation=True)
    return pixels, "RGB" if pixels.ndim == 3 else layout.photometric


def _decode_rle(data: bytes, layout: PixelLayout) -> DecodedFrame:
    options = build_decoder_options(layout)
    pixels, _ = get_decoder(uid.RLELossless).as_array(encapsulate([data]), raw=True, **options)
    return pixels, layout.photometric


DECODERS: dict[uid.UID, Callable[[bytes, PixelLayout], DecodedFrame]] = {
    uid.RLELossless: _decode_rle,
    **dict.fromkeys((uid.JPEGLosslessSV1, uid.JPEGLossless), _decode_lossless_jpeg),
    **dict.fromkeys((uid.JPEGLSLossless, uid.JPEGLSNearLossless), _decode_jpeg_ls),
    **dict.fromkeys((uid.JPEG2000Lossless, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL), _decode_jpeg_2000),
    **dict.fromkeys((uid.JPEG2000, uid.HTJ2K), _decode_jpeg_2000),
    **dict.fromkeys(LOSSY_JPEG, decode_lossy_jpeg),
    **dict.fromkeys(JPEG_XL, _decode_jpeg_xl),
}
