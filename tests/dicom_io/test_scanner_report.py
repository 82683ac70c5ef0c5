import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom.dataset import Dataset

from dicom_io.scanner_report import normalise_fetus_label, read_obstetric_data
from tests.scanner_reports import (
    BPD,
    EDD,
    EDD_AT_22_WEEKS,
    EXAM_DATE,
    HC,
    LMP,
    LMP_AT_22_WEEKS,
    build_coded,
    build_date,
    build_fetus,
    build_item,
    build_number,
    build_scanner_report,
)


def test_the_selected_lengths_are_read_in_millimetres_and_ages_from_biometry_are_not_read():
    data = read_obstetric_data(build_scanner_report(build_fetus("A", 175, 48.2)))
    assert (data.biometry, data.ages, data.fetus_count) == ({"A": {HC: 175.0, BPD: 48.2}}, (), 1)


@pytest.mark.parametrize(
    ("numbers", "expected"),
    [
        ([build_number(HC, 170, "mm"), build_number(HC, 18, "cm")], {HC: 175.0}),
        (
            [build_number(HC, 170, "mm"), build_number(HC, 9, "cm", build_coded("121401", "121427"))],
            {HC: 170},
        ),
        (
            [build_number(HC, 170, "mm"), build_number(HC, 18, "cm", build_coded("121401", "R-00317"))],
            {HC: 180},
        ),
        ([build_number(HC, 0, "mm"), build_number(HC, 7, "[in_i]"), build_number(HC, 50, "%")], None),
    ],
)
def test_without_a_selection_the_mean_is_taken_and_other_units_are_ignored(numbers, expected):
    data = read_obstetric_data(build_scanner_report(build_item("CONTAINER", "125002", *numbers)))
    assert data.biometry.get("") == expected


@pytest.mark.parametrize(
    ("summary", "expected"),
    [
        ([build_date(LMP, LMP_AT_22_WEEKS)], [("LMP", 154)]),
        ([build_date(EDD, EDD_AT_22_WEEKS)], [("EDD", 154)]),
        ([build_number("11885-1", 154, "d")], [("LMP", 154)]),
        ([build_number("11885-1", 22, "wk")], [("LMP", 154)]),
        ([build_date("33067-0", "20251015")], [("ovulation date", 154)]),
        ([build_date(LMP, "20250901"), build_date(EDD, EDD_AT_22_WEEKS)], [("EDD", 154), ("LMP", 184)]),
        ([build_date(EDD, EDD_AT_22_WEEKS), build_number("11888-5", 154, "d")], []),
        ([build_date(EDD, EDD_AT_22_WEEKS), build_date("11781-2", EDD_AT_22_WEEKS)], []),
        ([build_date(EDD, EDD_AT_22_WEEKS, build_coded("121420", "11932-1"))], []),
        ([build_number("18185-9", 154, "d")], []),
    ],
)
def test_only_an_age_that_does_not_come_from_biometry_is_clinical(summary, expected):
    assert list(read_obstetric_data(build_scanner_report(build_fetus(), summary=summary)).ages) == expected


def test_fetuses_are_counted_by_their_ids_or_by_the_stated_number():
    twins = read_obstetric_data(build_scanner_report(build_fetus("A", 170), build_fetus("B", 150, 42, "1.2")))
    assert (twins.fetus_count, twins.biometry["B"][HC], twins.image_fetuses) == (2, 150, {"1.2": "B"})
    for code in ("11878-6", "121038"):
        report = build_scanner_report(build_fetus(), summary=[build_number(code, 3, "1")])
        assert read_obstetric_data(report).fetus_count == 3


def test_an_image_header_gives_its_last_menstrual_date():
    header = Dataset()
    header.StudyDate = EXAM_DATE
    assert read_obstetric_data(header) is None
    header.LastMenstrualDate = LMP_AT_22_WEEKS
    assert read_obstetric_data(header).ages == (("LMP", 154),)


def test_labels_of_one_fetus_have_one_form():
    assert {normalise_fetus_label(label) for label in ("b", "2", "Twin B", "Fetus_2", "F2")} == {"B"}
    assert normalise_fetus_label("lower") == "lower"


CONTENT_ITEMS = st.recursive(
    st.builds(
        build_number,
        st.sampled_from([HC, "11878-6", "11885-1", "121037"]),
        st.floats(),
        st.sampled_from(["cm", "d", "1"]),
    )
    | st.builds(build_date, st.sampled_from([LMP, EDD]), st.text("0123456789", max_size=8))
    | st.builds(Dataset),
    lambda children: st.lists(children, max_size=3).map(
        lambda items: build_item("CONTAINER", "125002", *items)
    ),
    max_leaves=6,
)


@pytest.mark.filterwarnings("ignore")
@settings(derandomize=True, max_examples=60, deadline=None)
@given(CONTENT_ITEMS)
def test_any_content_tree_gives_only_positive_finite_lengths(item):
    data = read_obstetric_data(build_scanner_report(item))
    assert all(0 <= length < 1e9 for lengths in data.biometry.values() for length in lengths.values())
    assert 1 <= data.fetus_count <= 9
