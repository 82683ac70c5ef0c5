"""Files whose headers or streams are wrong give the clean file's width, or a reason that names the fault."""

import subprocess
from functools import partial
from unittest.mock import Mock

import cv2
import imagecodecs
import numpy as np
import pytest
import simplejpeg
from pydicom import uid
from pydicom.pixels import convert_color_space

from dicom_io.instance import Instance
from dicom_io.ultrasound_builder import build_tissue_region, build_ultrasound_instance
from tests import requirements
from tests.dicom_files import FakeAnalyser, draw_head, encode_jpeg, save_dataset, set_encapsulated_frames
from tests.scanner_files import get_scanner_file, load_real_head
from worker.pipeline.analysis import analyse_files, load_analysers
from worker.pipeline.report_text import list_notes
from worker.pipeline.stills import NO_ECHOES_REASON
from worker.pipeline.study_result import conclude_study

HEAD = draw_head(20)
BLANK = np.zeros_like(HEAD)
HEAD_RGB = np.dstack([HEAD] * 3)
CLEAN_WIDTH = pytest.approx(4.0, abs=0.01)


@pytest.fixture
def analyse(tmp_path):
    """Return a function that analyses one data set as a study."""
    return lambda dataset: conclude_study(
        analyse_files([save_dataset(dataset, tmp_path / "image.dcm")], [FakeAnalyser()])
    )


@pytest.fixture(scope="module")
def analysers():
    return load_analysers()


def build_compressed_dataset(
    encoded_frames, syntax=uid.JPEGBaseline8Bit, fragments_per_frame=1, **attributes
):
    pixels = HEAD if len(encoded_frames) == 1 else [HEAD] * len(encoded_frames)
    dataset = build_ultrasound_instance(pixels, 0.2, **attributes)
    return set_encapsulated_frames(
        dataset, syntax, encoded_frames, fragments_per_frame=fragments_per_frame, has_bot=False
    )


def get_width_and_frame(study):
    return study.conclusion.width_mm, study.images[0].frame


@pytest.mark.parametrize("photometric", ["RGB", "YBR_FULL"])
@pytest.mark.parametrize("stated_planar", [0, 1])
@pytest.mark.parametrize("is_planar", [False, True])
def test_the_planar_configuration_is_taken_from_the_pixels(analyse, photometric, stated_planar, is_planar):
    stored_pixels = convert_color_space(HEAD_RGB, "RGB", photometric)
    data = (stored_pixels.transpose(2, 0, 1) if is_planar else stored_pixels).tobytes()
    attributes = {"PlanarConfiguration": stated_planar, "PhotometricInterpretation": photometric}
    dataset = build_ultrasound_instance(HEAD_RGB, 0.2, PixelData=data, **attributes)
    assert analyse(dataset).conclusion.width_mm == CLEAN_WIDTH


@pytest.mark.parametrize("stated_count", [None, 1, 2, 7])
@pytest.mark.parametrize("fragments_per_frame", [None, 1, 3], ids=["uncompressed", "jpeg", "fragmented-jpeg"])
def test_the_frame_count_is_taken_from_the_pixel_data(analyse, stated_count, fragments_per_frame):
    frames = [draw_head(0), BLANK, BLANK, HEAD]
    dataset = build_ultrasound_instance(frames, 0.2)
    if fragments_per_frame:
        dataset = build_compressed_dataset(
            [*map(encode_jpeg, frames)], fragments_per_frame=fragments_per_frame
        )
    dataset.NumberOfFrames = stated_count
    assert get_width_and_frame(analyse(dataset)) == (CLEAN_WIDTH, 4)


def test_a_halved_columns_value_is_not_read_as_twice_the_frames(analyse):
    (image,) = analyse(build_ultrasound_instance(HEAD, None, Columns=HEAD.shape[1] // 2)).images
    assert image.status == "unreadable"
    assert "does not match the size" in image.findings.reason


@pytest.mark.parametrize("fragments_per_frame", [1, 2])
@pytest.mark.parametrize("frame_count", [3, 30])
def test_a_damaged_frame_is_named_and_the_others_are_measured(analyse, frame_count, fragments_per_frame):
    frames = [encode_jpeg(BLANK)] * (frame_count - 1) + [encode_jpeg(HEAD)]
    frames[1] = bytes(len(frames[1]))
    study = analyse(build_compressed_dataset(frames, fragments_per_frame=fragments_per_frame))
    assert get_width_and_frame(study) == (CLEAN_WIDTH, frame_count)
    public_result = study.to_public_dict()
    assert public_result["images"][0]["damaged_frames"] == [2]
    assert any("frame 2 is damaged" in note for note in list_notes(study))


def test_a_loop_with_a_damaged_frame_does_not_count_as_having_no_head(analyse):
    (image,) = analyse(build_compressed_dataset([encode_jpeg(BLANK), bytes(500)])).images
    assert (image.status, image.findings.reason) == (
        "unreadable",
        "frame 2 is damaged; in the other frames: no head",
    )


def test_padded_fragments_without_an_offset_table_are_decoded(analyse):
    frames = [encode_jpeg(frame) + bytes(40) for frame in (BLANK, BLANK, HEAD, BLANK)]
    assert get_width_and_frame(analyse(build_compressed_dataset(frames, fragments_per_frame=2))) == (
        CLEAN_WIDTH,
        3,
    )


@pytest.mark.parametrize(
    ("syntax", "data"),
    [
        (uid.JPEGBaseline8Bit, encode_jpeg(HEAD)),
        (uid.JPEGLosslessSV1, imagecodecs.jpeg8_encode(HEAD, lossless=True)),
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode(HEAD)),
    ],
    ids=["baseline", "lossless", "jpeg-ls"],
)
def test_a_stream_may_lack_its_end_marker_but_no_pixels(analyse, syntax, data):
    assert analyse(build_compressed_dataset([data[:-2]], syntax)).conclusion.width_mm == CLEAN_WIDTH
    data_prefix = data[: len(data) * 2 // 3]
    for truncated_data in (data_prefix, data_prefix.ljust(len(data), b"\0")):
        (image,) = analyse(build_compressed_dataset([truncated_data], syntax)).images
        assert "no End of Image marker" in image.findings.reason


@pytest.mark.parametrize("damage", ["truncated", "zeroed"])
def test_a_damaged_stream_that_has_its_end_marker_is_not_read_as_having_no_head(analyse, damage):
    data = encode_jpeg(HEAD)
    offset = len(data) // 2
    data = data[:offset] + (b"\xff\xd9" if damage == "truncated" else bytes(600) + data[offset + 600 :])
    (image,) = analyse(build_compressed_dataset([data])).images
    assert image.status == "unreadable" and "ends before the last row" in image.findings.reason


def insert_bytes(data):
    """Repeat 300 bytes in the middle, so that the last row is decoded before the data ends."""
    offset = len(data) // 2
    return data[:offset] + data[offset - 300 :]


def remove_bytes(data):
    offset = len(data) // 2
    return data[:offset] + data[offset + 300 :]


def zero_second_half(data):
    return data[: len(data) // 2].ljust(len(data) - 2, b"\0") + data[-2:]


def encode_unmarked_rgb_jpeg(pixels):
    """Encode RGB components with no marker or component ID that names the colour space."""
    data = encode_jpeg(pixels, keep_rgb=True, subsampling=0).replace(b"Adobe", b"Other", 1)
    data = data.replace(b"R\x11\0G\x11\0B\x11\0", b"\1\x11\0\2\x11\0\3\x11\0", 1)
    return data.replace(b"\3R\0G\0B\0", b"\3\1\0\2\0\3\0", 1)


def build_jpeg_dataset(pixels, data, syntax=uid.JPEGBaseline8Bit):
    return set_encapsulated_frames(build_ultrasound_instance(pixels, 0.2), syntax, [data])


@pytest.mark.parametrize(
    ("pixels", "encode", "corrupt"),
    [
        (HEAD, encode_jpeg, insert_bytes),
        (HEAD_RGB, encode_jpeg, insert_bytes),
        (HEAD_RGB, encode_unmarked_rgb_jpeg, insert_bytes),
        (HEAD, lambda pixels: encode_jpeg(pixels)[:-2], insert_bytes),
        (HEAD, partial(encode_jpeg, restart_marker_rows=1), insert_bytes),
        (HEAD, partial(encode_jpeg, restart_marker_rows=1), remove_bytes),
        (HEAD, partial(encode_jpeg, optimize=True), zero_second_half),
        (HEAD, partial(imagecodecs.jpeg8_encode, lossless=True), insert_bytes),
        (HEAD_RGB, partial(imagecodecs.jpeg8_encode, lossless=True), insert_bytes),
    ],
)
def test_corrupt_entropy_coded_data_is_reported_as_damaged(analyse, pixels, encode, corrupt):
    data = encode(pixels)
    assert analyse(build_jpeg_dataset(pixels, data)).images[0].status == "measured"
    (image,) = analyse(build_jpeg_dataset(pixels, corrupt(data))).images
    assert image.status == "unreadable" and "the JPEG data is" in image.findings.reason


def test_a_corrupt_frame_is_detected_at_preview_size(tmp_path):
    pixels = draw_head(20, (400, 400))
    dataset = build_jpeg_dataset(pixels, insert_bytes(encode_jpeg(pixels)))
    instance = Instance(save_dataset(dataset, tmp_path / "a.dcm"))
    assert list(instance.iterate_intact_frames([1], 2)) == []
    assert "the JPEG data is damaged" in instance.damaged_frames[1]


@pytest.mark.parametrize(
    "alter",
    [
        lambda data: data[:-2] + bytes(500) + data[-2:],
        lambda data: data[:-2] + b"\x55" * 7 + data[-2:],
        lambda data: data[:-2] + b"\xff" * 500 + data[-2:],
        lambda data: data.replace(b"\xff\xd3", bytes(9) + b"\xff\xd3"),
        lambda data: data.replace(b"\xff\xdb", bytes(30) + b"\xff\xdb", 1),
        lambda data: data.replace(b"JFIF\0\1", b"JFIF\0\2", 1),
    ],
    ids=[
        "zeros before EOI",
        "alignment before EOI",
        "fill before EOI",
        "zeros before RST",
        "zeros in the header",
        "JFIF version",
    ],
)
def test_a_decoder_warning_that_loses_no_data_is_ignored(tmp_path, alter):
    data = encode_jpeg(HEAD, restart_marker_rows=1)
    assert alter(data) != data
    instance = Instance(save_dataset(build_jpeg_dataset(HEAD, alter(data)), tmp_path / "a.dcm"))
    assert np.array_equal(instance.get_frame(), imagecodecs.jpeg8_decode(data))


def test_black_rows_that_are_encoded_as_zeros_may_be_followed_by_padding(tmp_path):
    pixels = np.zeros((480, 640), np.uint8)
    for seed in range(20):
        pixels[100:260, 200:400] = np.random.default_rng(seed).integers(0, 255, (160, 200))
        data = encode_jpeg(pixels, optimize=True)
        dataset = build_jpeg_dataset(pixels, data[:-2] + bytes(64) + data[-2:])
        frame = Instance(save_dataset(dataset, tmp_path / "a.dcm")).get_frame()
        assert np.array_equal(frame, imagecodecs.jpeg8_decode(data))


@pytest.mark.parametrize("downscale_factor", [1, 2, 4, 8])
@pytest.mark.parametrize("pixels", [HEAD[:-3, :-5], HEAD_RGB[:-3, :-5]], ids=["grey", "colour"])
def test_an_intact_stream_is_decoded_once(tmp_path, monkeypatch, pixels, downscale_factor):
    data = encode_jpeg(pixels)
    colourspace = "RGB" if pixels.ndim == 3 and downscale_factor == 1 else "GRAY"
    expected_pixels = imagecodecs.jpeg8_decode(data, outcolorspace=colourspace, scale=downscale_factor)
    monkeypatch.setattr(simplejpeg, "decode_jpeg", decode := Mock(wraps=simplejpeg.decode_jpeg))
    monkeypatch.setattr(imagecodecs, "jpeg8_decode", decode)
    instance = Instance(save_dataset(build_jpeg_dataset(pixels, data), tmp_path / "a.dcm"))

    ((_, frame),) = instance.iterate_intact_frames([1], downscale_factor)
    assert np.array_equal(frame, expected_pixels) and decode.call_count == 1


def test_an_intact_stream_may_end_in_mid_grey(tmp_path):
    dataset = build_compressed_dataset([encode_jpeg(pixels := np.full_like(HEAD, 128))])
    assert np.array_equal(Instance(save_dataset(dataset, tmp_path / "a.dcm")).get_frame(), pixels)


def test_a_lossless_stream_that_is_labelled_baseline_has_a_whole_preview(tmp_path):
    pixels = draw_head(20, (400, 400))
    dataset = build_ultrasound_instance(pixels, 0.2)
    set_encapsulated_frames(dataset, uid.JPEGBaseline8Bit, [imagecodecs.jpeg8_encode(pixels, lossless=True)])
    assert np.array_equal(Instance(save_dataset(dataset, tmp_path / "a.dcm")).preview, pixels[::2, ::2])


@pytest.mark.parametrize(
    "attributes",
    [
        {"PixelRepresentation": 1},
        {"BitsAllocated": 16, "HighBit": 15, "PixelData": (HEAD.astype("<u2") << 8).tobytes()},
    ],
    ids=["labelled signed", "high bit 15"],
)
def test_an_unusual_bit_layout_gives_the_clean_width(analyse, attributes):
    assert analyse(build_ultrasound_instance(HEAD, 0.2, **attributes)).conclusion.width_mm == CLEAN_WIDTH


@pytest.mark.parametrize(("dtype", "stated_bits"), [(np.uint8, 16), (np.uint16, 8)])
@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (
            uid.JPEGLosslessSV1,
            lambda frame: imagecodecs.jpeg8_encode(frame, lossless=True, bitspersample=frame.itemsize * 8),
        ),
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
        (
            uid.JPEG2000Lossless,
            lambda frame: imagecodecs.jpeg2k_encode(frame, reversible=True, codecformat="j2k"),
        ),
    ],
    ids=["lossless", "jpeg-ls", "jpeg-2000"],
)
def test_the_precision_is_taken_from_the_stream(tmp_path, syntax, encode, dtype, stated_bits):
    dataset = build_compressed_dataset([encode(HEAD.astype(dtype))], syntax, BitsAllocated=stated_bits)
    assert np.array_equal(Instance(save_dataset(dataset, tmp_path / "a.dcm")).get_frame(), HEAD)


@pytest.mark.parametrize("is_jpeg", [False, True])
@pytest.mark.parametrize(("factor", "is_calibrated"), [(1, True), (1.15, False), (1.4, False)])
def test_echoes_that_continue_outside_a_region_show_that_it_is_stale(
    tmp_path, factor, is_calibrated, is_jpeg
):
    screen = np.zeros((600, 800), np.uint8)
    screen[60:520, 100:700] = load_real_head().resample((460, 600), 0.15)
    pixels = cv2.resize(screen, None, fx=factor, fy=factor)
    regions = [build_tissue_region((100, 60, 699, 519), 0.15)]
    dataset = build_ultrasound_instance(pixels, None, SequenceOfUltrasoundRegions=regions)
    if is_jpeg:
        set_encapsulated_frames(dataset, uid.JPEGBaseline8Bit, [encode_jpeg(pixels)])
    (pane,) = Instance(save_dataset(dataset, tmp_path / "a.dcm")).panes
    assert (pane.spacing_mm is not None) == is_calibrated


def find_spacings_on_screen(directory, name, factor):
    """Draw a real head in the scanner's own screen, resize that by `factor`, and keep the regions."""
    source = Instance(get_scanner_file(name))
    frame, (left, top, right, bottom) = source.get_frame(), source.panes[0].box
    screen = frame[..., 1].copy()
    screen[top:bottom, left:right] = cv2.resize(
        load_real_head().pixels[:, 200:-200], (right - left, bottom - top)
    )
    pixels = cv2.resize(screen, None, fx=factor, fy=factor)
    regions = source.dataset.SequenceOfUltrasoundRegions
    dataset = build_ultrasound_instance(pixels, None, SequenceOfUltrasoundRegions=regions)
    return [pane.spacing_mm for pane in Instance(save_dataset(dataset, directory / "a.dcm")).panes]


@pytest.mark.parametrize(
    "name",
    ["esaote_6100_ybr422_native", "ge_vivid_e95_jpegxl_cine", "hp_jpeg_cine"],
    ids=["grey bar at the edge", "only a colour flow region", "waveform region below"],
)
def test_a_real_screen_loses_its_scale_only_if_it_is_resized(tmp_path, name):
    assert None not in find_spacings_on_screen(tmp_path, name, 1)
    assert find_spacings_on_screen(tmp_path, name, 1.1) == [None]


def test_a_grey_bar_beside_echoes_that_fade_with_depth_is_no_echo(tmp_path):
    pixels, fade = np.zeros((400, 600), np.uint8), np.linspace(200, 20, 256)[:, None]
    pixels[60:316, 100:500] = fade * np.random.default_rng(0).uniform(0.7, 1.2, (256, 400))
    pixels[60:316, 80:100] = fade // 16 * 16
    regions = [build_tissue_region((100, 60, 499, 359), 0.2)]
    dataset = build_ultrasound_instance(pixels, None, SequenceOfUltrasoundRegions=regions)
    assert Instance(save_dataset(dataset, tmp_path / "a.dcm")).panes[0].spacing_mm


@pytest.mark.parametrize(
    ("attributes", "evidence"),
    [({}, "Derivation Description"), ({"PixelSpacing": [0.1, 0.1]}, "Pixel Spacing contradicts")],
)
def test_an_image_that_dcmscale_enlarged_slightly_has_no_scale(tmp_path, attributes, evidence):
    regions = [build_tissue_region((20, 20, 379, 279), 0.1)]
    dataset = build_ultrasound_instance(HEAD, None, SequenceOfUltrasoundRegions=regions, **attributes)
    paths = save_dataset(dataset, tmp_path / "original.dcm"), tmp_path / "scaled.dcm"
    subprocess.run([requirements.require_program("dcmscale"), "+Sxf", "1.04", *paths], check=True)

    (original,), (scaled,) = (Instance(path).panes for path in paths)
    assert original.spacing_mm and scaled.spacing_mm is None and evidence in scaled.uncalibrated_reason


def test_a_loop_has_no_scale_if_its_measured_frame_shows_stale_regions(analysers, tmp_path):
    head = load_real_head().resample((600, 800), 0.13)
    regions = [build_tissue_region((60, 40, 699, 499), 0.15)]
    dataset = build_ultrasound_instance(
        [np.zeros_like(head), head], None, SequenceOfUltrasoundRegions=regions
    )
    (result,) = analyse_files([save_dataset(dataset, tmp_path / "a.dcm")], analysers)
    assert (result.status, result.images[0].frame) == ("uncalibrated", 2)


def test_the_reason_for_unsupported_ultrasound_names_its_sop_class(analyse):
    (image,) = analyse(build_ultrasound_instance(HEAD, 0.2, SOPClassUID=uid.EnhancedUSVolumeStorage)).images
    assert image.findings.reason == (
        "ultrasound of a SOP class that cavum does not support (Enhanced US Volume Storage)"
    )


@pytest.mark.parametrize("name", ["philips_cx50_ob_palette", "philips_cx50_ob_palette_rle_2frame"])
def test_a_probe_in_air_is_not_a_cut_off_head(analysers, name):
    assert analyse_files([get_scanner_file(name)], analysers)[0].reason == NO_ECHOES_REASON


def test_each_misencoded_copy_of_a_real_head_gives_its_width_or_none(analysers):
    paths = sorted(requirements.require_shared_path("faults").glob("*.dcm"))
    results = dict(zip((path.stem for path in paths), analyse_files(paths, analysers), strict=True))
    assert results.pop("enlarged_with_stale_regions").status == "uncalibrated"
    widths = {name: conclude_study([result]).conclusion.width_mm for name, result in results.items()}
    assert widths == dict.fromkeys(results, pytest.approx(widths["clean"], abs=0.15))
    assert widths["clean"] == pytest.approx(6.3, abs=0.8)
