"""Reading of a DICOM SEG, from cavum or a labelling tool, into masks."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from pydicom import dcmread, uid
from pydicom.dataset import Dataset
from pydicom.encaps import generate_frames
from pydicom.pixels import iter_pixels
from scipy.ndimage import binary_fill_holes

from dicom_io import normalisation
from dicom_io.errors import UnreadableError, raise_as_unreadable
from dicom_io.instance import open_instance
from dicom_io.parsing import get_integer, get_sequence, get_text
from dicom_io.pixels.layout import check_size
from dicom_io.results.codes import PRIVATE_SCHEME, RIM_SUFFIX

Masks = dict[str, NDArray[np.bool_]]
LABEL_MAP_STORAGE = "1.2.840.10008.5.1.4.1.1.66.7"


def read_masks(path: Path, names_by_code: Mapping[tuple[str, str], str]) -> dict[tuple[str, int], Masks]:
    """Return masks by structure, for each (source SOP Instance UID, 1-based frame) that the SEG labels.

    A structure is named by its code if `names_by_code` has it, else by its label: "Pubic Symphysis"
    gives `pubic-symphysis`. A structure that the SEG describes but omits from a frame has an empty mask.
    """
    instance = open_instance(path)
    if instance.header.sop_class_uid not in (uid.SegmentationStorage, LABEL_MAP_STORAGE):
        raise UnreadableError("not a DICOM SEG")
    shape = get_integer(instance.dataset, "Rows"), get_integer(instance.dataset, "Columns")
    check_size(*shape, get_integer(instance.dataset, "NumberOfFrames", 1))
    masks_by_source: dict[tuple[str, int], Masks] = {}
    with raise_as_unreadable("the SEG is damaged"):
        seg = dcmread(path, force=True)
        is_label_map = seg.SegmentationType == "LABELMAP"
        segments = {
            int(segment.SegmentNumber): segment
            for segment in seg.SegmentSequence
            if segment.SegmentNumber or not is_label_map
        }
        names = {number: _get_structure_name(segment, names_by_code) for number, segment in segments.items()}
        threshold = get_integer(seg, "MaximumFractionalValue") / 2
        for groups, pixels in zip(seg.PerFrameFunctionalGroupsSequence, _iterate_frames(seg), strict=True):
            source = _get_source_frame(seg, groups)
            if source not in masks_by_source:
                masks_by_source[source] = {name: np.zeros(shape, bool) for name in names.values()}
            numbers = segments if is_label_map else [_get_segment_number(seg, groups)]
            for number in numbers:
                mask = pixels == number if is_label_map else pixels > threshold
                is_outline = get_text(segments[number], "SegmentLabel").endswith(RIM_SUFFIX)
                masks_by_source[source][names[number]] |= binary_fill_holes(mask) if is_outline else mask
    return masks_by_source


def _iterate_frames(seg: Dataset) -> Iterator[NDArray[Any]]:
    if seg.file_meta.get("TransferSyntaxUID") in uid.JPEGLSTransferSyntaxes:
        # pydicom would need pyjpegls.
        frames = generate_frames(seg.PixelData, number_of_frames=get_integer(seg, "NumberOfFrames", 1))
        yield from map(imagecodecs.jpegls_decode, frames)
        return
    if seg.BitsAllocated != 1:
        yield from iter_pixels(seg, raw=True)
        return
    # pydicom 3.0 cannot decode a single 1-bit frame that does not start on a byte boundary.
    packed_bits, size = np.frombuffer(seg.PixelData, np.uint8), seg.Rows * seg.Columns
    for index in range(get_integer(seg, "NumberOfFrames", 1)):
        byte, bit = divmod(index * size, 8)
        bits = np.unpackbits(packed_bits[byte : byte + size // 8 + 2], bitorder="little")
        yield bits[bit : bit + size].reshape(seg.Rows, seg.Columns)


def _get_functional_group(seg: Dataset, groups: Dataset, keyword: str) -> list[Dataset]:
    shared_groups = get_sequence(seg, "SharedFunctionalGroupsSequence")
    return get_sequence(groups, keyword) or [
        item for shared_group in shared_groups for item in get_sequence(shared_group, keyword)
    ]


def _get_segment_number(seg: Dataset, groups: Dataset) -> int:
    identification = _get_functional_group(seg, groups, "SegmentIdentificationSequence")[0]
    return identification.ReferencedSegmentNumber


def _get_source_frame(seg: Dataset, groups: Dataset) -> tuple[str, int]:
    derivations = _get_functional_group(seg, groups, "DerivationImageSequence")
    sources = [
        source for derivation in derivations for source in get_sequence(derivation, "SourceImageSequence")
    ]
    sources = sources or [
        source
        for series in get_sequence(seg, "ReferencedSeriesSequence")
        for source in get_sequence(series, "ReferencedInstanceSequence")
    ]
    if len(sources) != 1:
        raise UnreadableError("the SEG does not say which image each of its frames labels")
    source = sources[0]
    is_loop = source.ReferencedSOPClassUID == uid.UltrasoundMultiFrameImageStorage
    if is_loop and not get_integer(source, "ReferencedFrameNumber"):
        raise UnreadableError("the SEG does not say which frame of the loop it labels")
    instance_uid = normalisation.normalise_uid(get_text(source, "ReferencedSOPInstanceUID"))
    return instance_uid, get_integer(source, "ReferencedFrameNumber", 1)


def _get_structure_name(segment: Dataset, names_by_code: Mapping[tuple[str, str], str]) -> str:
    for code in get_sequence(segment, "SegmentedPropertyTypeCodeSequence"):
        value, scheme = get_text(code, "CodeValue"), get_text(code, "CodingSchemeDesignator")
        if scheme == PRIVATE_SCHEME and (tracking_id := get_text(segment, "TrackingID")):
            return tracking_id
        if (value, scheme) in names_by_code:
            return names_by_code[value, scheme]
    return re.sub(r"[\W_]+", "-", get_text(segment, "SegmentLabel").lower()).strip("-")
