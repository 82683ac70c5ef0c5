"""A binary SEG of one source image, in the form that viewers display."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import combinations, count

import highdicom as hd
import numpy as np
from pydicom import uid
from pydicom.sr.codedict import codes
from pydicom.valuerep import format_number_as_ds

from dicom_io import normalisation
from dicom_io.header import PRODUCT, VERSION
from dicom_io.instance import Instance
from dicom_io.parsing import get_integer, get_text
from dicom_io.results.codes import RIM_SUFFIX, Code, Structure
from dicom_io.results.encoded_dataset import EncodedDataset
from dicom_io.results.raster import Point, fill_polygon
from dicom_io.results.reference import EncodedInstance
from dicom_io.results.sop_common import (
    DEVICE_UID,
    PLACEHOLDER_ARGUMENTS,
    SourceImageReference,
    build_placeholder_dataset,
    build_sop_reference,
    build_template,
    encode_instance,
    get_acquisition_timestamp,
)
from dicom_io.results.sr_content import Algorithm, to_coded_concept

RIM_PIXELS = 2
PLACEHOLDER_STRUCTURE = Structure("head", "Head", Code("69536005", "SCT", "Head"), (0, 0, 0))
DIMENSIONS_UID = normalisation.derive_uid(PRODUCT, "segment dimensions")
NOMINAL_POSITION = [EncodedDataset(ImagePositionPatient=(0, 0, 0))]
NOMINAL_ORIENTATION = [EncodedDataset(ImageOrientationPatient=(1, 0, 0, 0, 1, 0))]


@dataclass(frozen=True)
class Segment:
    structure: Structure
    image: SourceImageReference
    polygons: Sequence[Sequence[Point]]
    algorithm: Algorithm
    tracking_uid: str
    description: str = ""


def write_segmentations(
    source: Instance,
    segments: Sequence[Segment],
    spacing_mm: tuple[float, float] | None,
    withdrawn: Collection[str] = (),
) -> list[EncodedInstance]:
    """Return one SEG, or several at image sizes where OHIF cannot show several segments.

    OHIF garbles a frame that starts inside a byte, and refuses frames whose total length is odd. At such
    sizes hollow segments are omitted and, if that is not enough, each segment gets its own SEG. A PACS hides
    a `withdrawn` UID permanently, so such a SEG is written as a new edition.
    """
    frame_bits = source.layout.rows * source.layout.columns
    solid_segments = [segment for segment in segments if not segment.structure.hollow] or segments

    def write_group(group: Sequence[Segment]) -> EncodedInstance:
        editions = (_write_segmentation(source, group, spacing_mm, edition) for edition in count(1))
        return next(seg for seg in editions if seg.sop_instance_uid not in withdrawn)

    for group in (segments, solid_segments):
        if group and frame_bits % 8 == 0 and len(group) * frame_bits % 16 == 0:
            return [write_group(group)]
    return [write_group([segment]) for segment in solid_segments]


def _write_segmentation(
    source: Instance, segments: Sequence[Segment], spacing_mm: tuple[float, float] | None, edition: int
) -> EncodedInstance:
    """Number the segments in the order given. `spacing_mm` is along x and y."""
    header, layout = source.header, source.layout
    masks = np.zeros((len(segments), layout.rows, layout.columns), np.uint8)
    for mask, segment in zip(masks, segments, strict=True):
        for polygon in segment.polygons:
            fill_polygon(mask, polygon, RIM_PIXELS if segment.structure.hollow else 0)
    packed_masks = np.packbits(masks.reshape(len(masks), -1), axis=1, bitorder="little")
    has_overlap = any((first & second).any() for first, second in combinations(packed_masks, 2))
    instance_reference = build_sop_reference(segments[0].image).replace(ReferencedFrameNumber=None)
    # Viewers need a geometry, which ultrasound lacks: everything but a known spacing is nominal.
    spacing = tuple(format_number_as_ds(round(mm, 8)) for mm in reversed(spacing_mm or (1.0, 1.0)))
    geometry = EncodedDataset(
        PixelMeasuresSequence=[EncodedDataset(PixelSpacing=spacing, SliceThickness=1)],
        PlaneOrientationSequence=NOMINAL_ORIENTATION,
    )
    content = build_segmentation_template().replace(
        Rows=layout.rows,
        Columns=layout.columns,
        NumberOfFrames=len(masks),
        ContentDescription="Automatic; not from a certified medical device",
        LossyImageCompression="01" if get_text(source.dataset, "LossyImageCompression") == "01" else "00",
        FrameOfReferenceUID=normalisation.derive_uid("frame of reference", header.sop_instance_uid),
        SourceImageSequence=[instance_reference],
        ReferencedSeriesSequence=[
            EncodedDataset(
                SeriesInstanceUID=header.series_uid, ReferencedInstanceSequence=[instance_reference]
            )
        ],
        SegmentsOverlap="YES" if has_overlap else "NO",
        SegmentSequence=[_build_segment_item(segment, number) for number, segment in enumerate(segments, 1)],
        SharedFunctionalGroupsSequence=[geometry],
        PerFrameFunctionalGroupsSequence=[
            _build_frame_item(segment.image, number) for number, segment in enumerate(segments, 1)
        ],
    )
    number = get_integer(source.dataset, "InstanceNumber", 1)
    label = normalisation.normalise_text(segments[0].structure.label, 18)
    return encode_instance(
        "seg",
        uid.SegmentationStorage,
        content,
        source,
        description=f"{label} outline, image {number}" + (f" ({edition})" if edition > 1 else ""),
        number=number if 0 <= number < 2**31 else 1,
        timestamp=get_acquisition_timestamp(source),
        pixels=packed_masks.reshape(-1).data,
    )


def _build_segment_item(segment: Segment, number: int) -> EncodedDataset:
    return _build_description_template(segment.structure, segment.algorithm).replace(
        SegmentNumber=number,
        TrackingUID=segment.tracking_uid,
        SegmentDescription=normalisation.normalise_text(segment.description, 1024) or None,
    )


def _build_frame_item(image: SourceImageReference, segment_number: int) -> EncodedDataset:
    derivation, source_template = _build_derivation_templates()
    source_item = source_template.replace(
        ReferencedSOPClassUID=image.sop_class_uid,
        ReferencedSOPInstanceUID=image.sop_instance_uid,
        ReferencedFrameNumber=image.frame,
    )
    return EncodedDataset(
        DerivationImageSequence=[derivation.replace(SourceImageSequence=[source_item])],
        FrameContentSequence=[EncodedDataset(DimensionIndexValues=segment_number)],
        PlanePositionSequence=NOMINAL_POSITION,
        SegmentIdentificationSequence=[EncodedDataset(ReferencedSegmentNumber=segment_number)],
    )


def _build_highdicom_description(
    structure: Structure, algorithm: Algorithm, number: int = 1
) -> hd.seg.SegmentDescription:
    label = normalisation.normalise_text(structure.label, 48) + (RIM_SUFFIX if structure.hollow else "")
    return hd.seg.SegmentDescription(
        segment_number=number,
        segment_label=label,
        segmented_property_category=codes.SCT.AnatomicalStructure,
        segmented_property_type=to_coded_concept(structure.code),
        algorithm_type="AUTOMATIC",
        algorithm_identification=hd.AlgorithmIdentificationSequence(
            normalisation.normalise_text(algorithm.name),
            codes.DCM.ArtificialIntelligence,
            normalisation.normalise_text(algorithm.version),
        ),
        tracking_uid=DEVICE_UID,
        tracking_id=structure.name,
        display_color=hd.color.CIELabColor.from_rgb(*structure.colour),
    )


@lru_cache(maxsize=256)
def _build_description_template(structure: Structure, algorithm: Algorithm) -> EncodedDataset:
    return EncodedDataset.from_elements(_build_highdicom_description(structure, algorithm))


@cache
def _build_highdicom_segmentation() -> hd.seg.Segmentation:
    # Two segments: with one, highdicom leaves the segment out of the frames' groups and dimensions.
    dataset = hd.seg.Segmentation(
        source_images=[build_placeholder_dataset()],
        pixel_array=np.ones((1, 8, 8, 2), bool),
        segmentation_type="BINARY",
        segment_descriptions=[
            _build_highdicom_description(PLACEHOLDER_STRUCTURE, Algorithm(PRODUCT, VERSION), number)
            for number in (1, 2)
        ],
        manufacturer_model_name=PRODUCT,
        software_versions=VERSION,
        device_serial_number="0",
        content_label="CAVUM",
        **PLACEHOLDER_ARGUMENTS,
    )
    for item in (*dataset.DimensionOrganizationSequence, *dataset.DimensionIndexSequence):
        item.DimensionOrganizationUID = DIMENSIONS_UID
    return dataset


@cache
def build_segmentation_template() -> EncodedDataset:
    return build_template(_build_highdicom_segmentation()).replace(
        PatientOrientation="", PositionReferenceIndicator="", ContentCreatorName=""
    )


@cache
def _build_derivation_templates() -> tuple[EncodedDataset, EncodedDataset]:
    derivation = (
        _build_highdicom_segmentation().PerFrameFunctionalGroupsSequence[0].DerivationImageSequence[0]
    )
    source_image = derivation.SourceImageSequence[0]
    return EncodedDataset.from_elements(derivation), EncodedDataset.from_elements(source_image)
