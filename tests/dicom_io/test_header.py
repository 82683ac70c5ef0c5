import logging

import pytest
from pydicom.dataset import Dataset

from dicom_io import exam_context, normalisation
from dicom_io.errors import UnreadableError
from dicom_io.header import read_header, read_pixel_digest
from tests.dicom_files import write_head_file


@pytest.mark.parametrize(
    ("normalise", "value", "expected"),
    [
        (normalisation.normalise_date, "1990-01-31", "19900131"),
        (normalisation.normalise_date, "1994.01.30", "19940130"),
        (normalisation.normalise_date, "00000000", ""),
        (normalisation.normalise_date, "20250231", ""),
        (normalisation.normalise_date, "01/02/1990", ""),
        (normalisation.normalise_time, "14:28:25", "142825"),
        (normalisation.normalise_time, "9:05", "0905"),
        (normalisation.normalise_time, "250000", ""),
        (normalisation.normalise_sex, "f", "F"),
        (normalisation.normalise_sex, "U", ""),
        (normalisation.normalise_text, "é" * 40, "é" * 32),
        (normalisation.normalise_text, "two\\values\n", "two values"),
        (normalisation.normalise_person_name, "A^B^^^^^", "A^B"),
    ],
)
def test_invalid_values_are_normalised(normalise, value, expected):
    assert normalise(value) == expected


def test_an_invalid_header_is_read_without_logging_its_values(tmp_path, caplog, recwarn):
    path = write_head_file(
        tmp_path / "a.dcm", PatientName="X" * 80, StudyInstanceUID="1.02.x", StationName="S" * 30
    )
    with caplog.at_level(logging.DEBUG):
        header = read_header(path, ["StationName", "InstitutionName"])
    assert (header.patient_name, header.study_uid) == ("X" * 64, "1.02.x")
    assert header.values == {"StationName": "S" * 30, "InstitutionName": ""}
    assert not caplog.records and not recwarn


def test_missing_uids_are_derived_deterministically(tmp_path):
    first_path, second_path = (
        write_head_file(tmp_path / name, StudyInstanceUID="", SeriesInstanceUID="") for name in "ab"
    )
    assert (
        read_header(first_path).study_uid
        == read_header(first_path).study_uid
        != read_header(second_path).study_uid
    )


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (bytes(128) + b"DICM" + bytes(10**6), "damaged"),
        (b"notes " * 50, "not a DICOM file"),
        (bytes(128) + b"DICM\2\0", "truncated"),
    ],
    ids=["empty", "zeros", "text", "truncated"],
)
def test_the_error_for_an_unreadable_file_names_the_cause(data, cause, tmp_path):
    (tmp_path / "a").write_bytes(data)
    with pytest.raises(UnreadableError, match=cause):
        read_header(tmp_path / "a")


def test_the_pixel_digest_depends_only_on_the_pixels(tmp_path):
    digest = read_pixel_digest(write_head_file(tmp_path / "a.dcm", PatientName="A"))
    assert digest == read_pixel_digest(write_head_file(tmp_path / "b.dcm", PatientName="Corrected^Name"))
    assert digest != read_pixel_digest(write_head_file(tmp_path / "c.dcm", 22))


def test_a_sonographers_series_about_the_cavum_is_not_an_own_result(tmp_path):
    assert not read_header(write_head_file(tmp_path / "a.dcm", SeriesDescription="Cavum")).is_own_result


def build_dataset(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"ImageComments": "MAX_VALSALVA"}, True),
        ({"StageName": "Valsalva", "SeriesDescription": "Rest and Valsalva"}, True),
        (
            {
                "AcquisitionContextSequence": [
                    build_dataset(ConceptCodeSequence=[build_dataset(CodeValue="261039008")])
                ]
            },
            True,
        ),
        ({"SeriesDescription": "Rest and Valsalva"}, False),
        ({"ImageComments": "pre-Valsalva"}, False),
        ({"ImageComments": "rest", "SeriesDescription": "Valsalva"}, False),
        ({"StudyDescription": "Pelvic floor with Valsalva"}, False),
    ],
)
def test_valsalva_is_detected_only_from_attributes_of_the_image_itself(attributes, expected):
    assert exam_context.is_on_valsalva(build_dataset(**attributes)) == expected


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"StudyDescription": "US_OB_TWINS"}, True),
        ({"ImageComments": "Fetus B"}, True),
        ({"StudyDescription": "Écho grossesse gémellaire"}, True),
        (
            {"RequestAttributesSequence": [build_dataset(RequestedProcedureDescription="US OB addl fetus")]},
            True,
        ),
        ({"StudyDescription": "Fetus anatomy, twinkle artefact"}, False),
        ({"ImageComments": "Baby B"}, True),
        ({"ImageComments": "Baby 4-D"}, False),
    ],
)
def test_multiple_fetuses_are_detected_from_descriptions(attributes, expected):
    assert exam_context.has_multiple_fetuses(build_dataset(**attributes)) == expected


@pytest.mark.parametrize(
    ("comment", "expected"),
    [
        ("Twin B head", "B"),
        ("FETUS_2", "B"),
        ("fetus A, 20 weeks", "A"),
        ("Twin A and B", None),
        ("Twin 1/2", None),
        ("Twin 2 trimester", None),
        ("Fetus 3D", None),
        ("Fetus anatomy", None),
    ],
)
def test_an_image_has_a_fetus_label_only_if_it_names_one_fetus(comment, expected):
    assert exam_context.get_fetus_label(build_dataset(ImageComments=comment)) == expected
