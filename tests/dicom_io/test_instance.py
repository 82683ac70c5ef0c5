"""Every supported encoding decodes to the original pixels."""

import io
import subprocess
import sys

import av
import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.pixels import apply_color_lut, convert_color_space, pixel_array

from dicom_io.errors import UnreadableError
from dicom_io.instance import has_same_pixels, open_instance
from dicom_io.ultrasound_builder import build_ultrasound_instance
from tests import requirements
from tests.dicom_files import build_jpeg_cine, draw_head, encode_jpeg, save_dataset, set_encapsulated_frames
from tests.scanner_files import SCANNERS, get_scanner_file
from tests.validators import run_dciodvfy

GREY = draw_head()
SEPIA = np.dstack([GREY, GREY // 4 * 3, GREY // 2])


def compute_mean_difference(first, second):
    assert first.shape == second.shape
    return np.abs(first.astype(int) - second).mean()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [name for name in SCANNERS if "jpegxl" not in name])
def test_real_files_decode_as_pydicom_decodes_them(name):
    instance, dataset = open_instance(get_scanner_file(name)), pydicom.dcmread(get_scanner_file(name))
    expected = pixel_array(dataset, index=instance.layout.frame_count - 1)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        expected = apply_color_lut(expected, dataset)
        expected = expected >> 8 if expected.max() > 255 else expected
    assert instance.unsupported_reason is None
    assert compute_mean_difference(instance.get_frame(instance.layout.frame_count), expected) < 0.5


@pytest.mark.parametrize("pixels", [GREY, SEPIA], ids=["grey", "colour"])
@pytest.mark.parametrize(
    "command",
    [
        "dcmconv +ti",
        "dcmconv +tb",
        "dcmconv +td",
        "dcmconv +ti -F",
        "dcmcrle",
        "dcmcjpeg +e1",
        "dcmcjpeg +el",
        "dcmcjpeg +eb",
        "dcmcjpeg +eb +cr",
        "dcmcjpeg +eb +fs 1",
        "dcmcjpeg +ee +be",
        "dcmcjpeg +ee +bt",
        "dcmcjpls",
        "dcmcjpls +in",
        "dcmcjpls +en",
    ],
)
def test_an_image_transcoded_by_dcmtk_decodes_to_the_same_pixels(command, pixels, tmp_path):
    program, *options = command.split()
    source_path = save_dataset(build_ultrasound_instance(pixels, 0.2), tmp_path / "plain.dcm")
    subprocess.run(
        [requirements.require_program(program), *options, source_path, tmp_path / "other.dcm"], check=True
    )
    assert compute_mean_difference(open_instance(tmp_path / "other.dcm").get_frame(), pixels) < 2.5


@pytest.mark.parametrize(
    ("stored_pixels", "attributes"),
    [
        (255 - GREY, {"PhotometricInterpretation": "MONOCHROME1"}),
        (GREY.astype("<u2") * 16, {"BitsAllocated": 16, "BitsStored": 12, "HighBit": 11}),
        (GREY.astype("<u2"), {"BitsAllocated": 16, "BitsStored": 16, "HighBit": 15}),
        (
            4095 - GREY.astype("<u2") * 16,
            {"BitsAllocated": 16, "BitsStored": 12, "PhotometricInterpretation": "MONOCHROME1"},
        ),
    ],
    ids=["monochrome1", "12-bit", "8-of-16-bits", "12-bit-monochrome1"],
)
def test_other_greyscale_encodings_decode_to_8_bit_monochrome2(stored_pixels, attributes, tmp_path):
    image = build_ultrasound_instance(GREY, 0.2, PixelData=stored_pixels.tobytes(), **attributes)
    assert (
        compute_mean_difference(open_instance(save_dataset(image, tmp_path / "a.dcm")).get_frame(), GREY) < 4
    )


@pytest.mark.parametrize("pixels", [np.dstack([GREY] * 3), SEPIA], ids=["grey", "sepia"])
@pytest.mark.parametrize("interpretation", ["RGB", "YBR_FULL", "YBR_FULL_422"])
def test_the_colour_space_is_detected_even_if_the_header_is_wrong(interpretation, pixels, tmp_path):
    for stored_pixels in (pixels, convert_color_space(pixels, "RGB", "YBR_FULL")):
        image = build_ultrasound_instance(stored_pixels, 0.2, PhotometricInterpretation=interpretation)
        assert (
            compute_mean_difference(
                open_instance(save_dataset(image, tmp_path / "a.dcm")).get_frame(), pixels
            )
            < 1
        )


@pytest.mark.parametrize("syntax", [uid.JPEG2000Lossless, uid.HTJ2KLossless])
def test_jpeg_2000_and_htj2k_decode_losslessly(syntax, tmp_path):
    encode = imagecodecs.htj2k_encode if syntax == uid.HTJ2KLossless else imagecodecs.jpeg2k_encode
    image = set_encapsulated_frames(
        build_ultrasound_instance(GREY, 0.2), syntax, [encode(GREY, reversible=True)]
    )
    assert (
        compute_mean_difference(open_instance(save_dataset(image, tmp_path / "a.dcm")).get_frame(), GREY) == 0
    )


def test_frames_in_several_fragments_without_an_offset_table_are_decoded(tmp_path):
    frames = [draw_head(width) for width in (10, 30, 50)]
    loop = set_encapsulated_frames(
        build_ultrasound_instance(frames, 0.2),
        uid.JPEGBaseline8Bit,
        [*map(encode_jpeg, frames)],
        fragments_per_frame=3,
        has_bot=False,
    )
    second_frame, third_frame = open_instance(save_dataset(loop, tmp_path / "a.dcm")).iterate_frames([2, 3])
    assert compute_mean_difference(second_frame, frames[1]) < compute_mean_difference(second_frame, frames[2])
    assert compute_mean_difference(third_frame, frames[2]) < compute_mean_difference(third_frame, frames[1])


def write_video(path, codec="libx264", container="mp4", syntax=uid.MPEG4HP41, **attributes):
    frames = [np.full((96, 128, 3), 20 * number, np.uint8) for number in range(1, 11)]
    file = io.BytesIO()
    with av.open(file, "w", format=container) as output:
        stream = output.add_stream(codec, rate=25, width=128, height=96, pix_fmt="yuv420p")
        for frame in [*(av.VideoFrame.from_ndarray(frame) for frame in frames), None]:
            output.mux(stream.encode(frame))
    loop = build_ultrasound_instance(frames, 0.2, PhotometricInterpretation="YBR_PARTIAL_420")
    loop.update(attributes)
    return save_dataset(set_encapsulated_frames(loop, syntax, [file.getvalue()]), path)


@pytest.mark.parametrize(
    "encoding", [("libx264", "mp4", uid.MPEG4HP41), ("mpeg2video", "mpegts", uid.MPEG2MPML)]
)
def test_mpeg_decodes_the_requested_frame(encoding, tmp_path):
    assert open_instance(write_video(tmp_path / "a.dcm", *encoding)).get_frame(7).mean() == pytest.approx(
        140, abs=4
    )


def test_a_video_without_number_of_frames_is_read_to_its_end(tmp_path):
    instance = open_instance(write_video(tmp_path / "a.dcm", NumberOfFrames=None))
    assert instance.layout.frame_count == 10
    assert instance.get_frame(10).mean() == pytest.approx(200, abs=4)


def test_a_segmented_palette_may_have_8_bit_entries(tmp_path):
    dataset = build_ultrasound_instance(GREY, 0.2, PhotometricInterpretation="PALETTE COLOR")
    # One discrete entry of 0, then a ramp of 255 entries up to 255.
    segments = bytes([0, 1, 0, 1, 255, 255])
    for colour in ("Red", "Green", "Blue"):
        dataset.add_new(f"{colour}PaletteColorLookupTableDescriptor", "US", [256, 0, 8])
        dataset.add_new(f"Segmented{colour}PaletteColorLookupTableData", "OW", segments)
    assert (open_instance(save_dataset(dataset, tmp_path / "a.dcm")).get_frame()[..., 0] == GREY).all()


def test_a_missing_extra_is_named(monkeypatch, tmp_path):
    path = write_video(tmp_path / "a.dcm")
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(UnreadableError, match="needs the codecs extra"):
        open_instance(path).get_frame()


def test_pixels_of_another_size_than_the_header_states_are_refused(tmp_path):
    downscaled_image = set_encapsulated_frames(
        build_ultrasound_instance(GREY, 0.2), uid.JPEGBaseline8Bit, [encode_jpeg(GREY[::2, ::2])]
    )
    wrong_columns_image = build_ultrasound_instance(GREY, 0.2, Columns=380)
    for image in (downscaled_image, wrong_columns_image):
        with pytest.raises(UnreadableError, match="header"):
            open_instance(save_dataset(image, tmp_path / "a.dcm")).get_frame()


@pytest.mark.parametrize(
    "image", [build_ultrasound_instance(GREY, 0.2), build_jpeg_cine([GREY] * 3, 0.2)], ids=["plain", "jpeg"]
)
def test_a_truncated_file_is_reported_as_truncated(image, tmp_path):
    path = save_dataset(image, tmp_path / "a.dcm")
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(UnreadableError, match="truncated"):
        open_instance(path).get_frame()


@pytest.mark.parametrize(
    ("sop_class", "modality", "is_supported"),
    [
        (uid.SecondaryCaptureImageStorage, "US", True),
        (uid.SecondaryCaptureImageStorage, "OT", True),
        ("1.2.840.10008.5.1.4.1.1.3", "US", True),
        (uid.SecondaryCaptureImageStorage, "CT", False),
        (uid.MRImageStorage, "MR", False),
        ("1.2.840.113619.4.30", "US", False),
    ],
)
def test_support_depends_on_sop_class_and_modality(sop_class, modality, is_supported, tmp_path):
    image = build_ultrasound_instance(GREY, 0.2, SOPClassUID=sop_class, Modality=modality)
    assert (open_instance(save_dataset(image, tmp_path / "a.dcm")).unsupported_reason is None) == is_supported


def test_a_transcoded_resend_has_the_same_pixels_but_another_image_or_scale_has_not(tmp_path):
    original_path = save_dataset(build_ultrasound_instance(GREY, 0.2), tmp_path / "first.dcm")
    transcoded_image = build_ultrasound_instance(GREY, 0.2)
    set_encapsulated_frames(transcoded_image, uid.JPEGLSLossless, [imagecodecs.jpegls_encode(GREY)])
    assert has_same_pixels(original_path, save_dataset(transcoded_image, tmp_path / "b.dcm"))
    assert not has_same_pixels(
        original_path, save_dataset(build_ultrasound_instance(draw_head(22), 0.2), tmp_path / "b.dcm")
    )
    assert not has_same_pixels(
        original_path, save_dataset(build_ultrasound_instance(GREY, 0.3), tmp_path / "b.dcm")
    )


@pytest.mark.parametrize("pixels", [GREY[:299, :399], SEPIA, [GREY, GREY]], ids=["odd", "colour", "loop"])
def test_wrapped_pixels_are_valid_ultrasound(pixels, tmp_path):
    assert run_dciodvfy(save_dataset(build_ultrasound_instance(pixels, (0.2, 0.3)), tmp_path / "a.dcm")) == []


def test_pixel_data_padded_to_a_block_is_read(tmp_path):
    image = build_ultrasound_instance(GREY, 0.2, PixelData=GREY.tobytes().ljust(2**17, b"\0"))
    assert (
        compute_mean_difference(open_instance(save_dataset(image, tmp_path / "a.dcm")).get_frame(), GREY) == 0
    )
