from dataclasses import replace

import numpy as np
import pytest

from models.imaging.crops import PolarCrop
from models.imaging.geometry import RotatedBox
from training.augmentation.csp_removal import draw_fornix
from training.recipe import read_recipe
from training.samplers.base import Sample, WeightedGroupSampler, deform_sample
from training.samplers.labels import get_cavum_box
from training.samplers.registry import build_sampler
from training.samplers.strip import discard_mimic_label

BUNDLE = read_recipe("fetal-axial-ca-unet").bundle


def draw_samples(cases, role, group, count=12):
    """Return (image, maps by name, classes by name) for samples of one group."""
    sampler, network = build_sampler(role, cases, BUNDLE, role), BUNDLE.networks[role]
    sampler.groups = WeightedGroupSampler({group: (1, sampler.groups.groups[group])})
    rng = np.random.default_rng(0)
    return [
        (
            sample.image[0],
            dict(zip(network.maps, sample.maps, strict=True)),
            dict(zip(network.classes, sample.classes, strict=True)),
        )
        for sample in (sampler(rng) for _ in range(count))
    ]


@pytest.mark.parametrize("group", ["outlined heads", "abnormal brains"])
def test_the_finder_labels_a_skull_as_a_head_whatever_it_contains(axial_cases, group):
    for _, maps, classes in draw_samples(axial_cases, "finder", group):
        assert classes["head"] == 1
        assert maps["head"].mean() > 0.02


@pytest.mark.parametrize("group", ["other anatomy", "sacs"])
def test_the_finder_labels_fluid_without_bone_as_not_a_head(axial_cases, group):
    for _, maps, classes in draw_samples(axial_cases, "finder", group):
        assert (classes["head"], maps["head"].max()) == (0, 0)


def test_the_finders_midline_target_is_the_long_axis_of_its_map(axial_cases):
    errors = []
    for _, maps, classes in draw_samples(axial_cases, "finder", "outlined heads", 30):
        if not np.isnan(classes["midline-cos"]):
            covariance = np.cov(np.nonzero(maps["head"].T > 0.5))
            doubled_angle = np.angle(covariance[0, 0] - covariance[1, 1] + 2j * covariance[0, 1])
            target = 2 * classes["midline-cos"] - 1 + 1j * (2 * classes["midline-sin"] - 1)
            errors.append(abs(np.angle(target * np.exp(-1j * doubled_angle))) / 2)
    assert len(errors) > 10
    assert np.median(errors) < np.radians(10)


def test_the_skull_target_ends_at_the_outer_edge_of_the_bone(axial_cases):
    offsets = []
    for image, maps, _ in draw_samples(axial_cases, "skull", "other outlined heads"):
        assert (np.diff(maps["head"], axis=0) <= 0).all()
        offsets.append(np.median(maps["head"].sum(0) - image.argmax(0)))
    network = BUNDLE.networks["skull"]
    ring = PolarCrop(RotatedBox(0, 0, 1, 1, 0), network.span, network.size)
    edge_radius, peak_radius = ring.compute_relative_radius(np.array([np.median(offsets), 0]))
    assert 0 < edge_radius - peak_radius < 0.08


def test_an_edited_brain_is_an_anomaly_in_a_head_and_a_decoy_is_not(axial_cases):
    edited_classes = [classes for *_, classes in draw_samples(axial_cases, "brain", "abnormal brains")]
    assert all(classes["head"] == 1 and classes["anomaly"] != 0 for classes in edited_classes)
    assert sum(classes["anomaly"] == 1 for classes in edited_classes) > len(edited_classes) / 2
    for _, maps, classes in draw_samples(axial_cases, "brain", "normal brains"):
        assert (classes["head"], classes["anomaly"], maps["anomaly"].max()) == (1, 0, 0)


def test_a_painted_ventricle_is_labelled_where_the_image_is_dark(axial_cases):
    samples = draw_samples(axial_cases, "brain", "painted ventricles")
    assert all(classes["atrium"] == 1 for *_, classes in samples)
    assert np.median([np.median(image[maps["ventricle"] > 0.5]) for image, maps, _ in samples]) < -0.5


def test_a_transplant_is_an_anomaly_only_if_its_donor_is_no_brain(axial_cases):
    anomaly_labels = [
        classes["anomaly"] for *_, classes in draw_samples(axial_cases, "brain", "foreign tissue")
    ]
    assert 1 in anomaly_labels
    assert 0 not in anomaly_labels
    assert {
        classes["anomaly"] for *_, classes in draw_samples(axial_cases, "brain", "mixed normal brains")
    } == {0}


def test_a_label_on_the_fornix_becomes_a_poor_view(axial_cases):
    case = axial_cases[0]
    pixels = draw_fornix(case.read(), get_cavum_box(case), np.random.default_rng(0))
    assert discard_mimic_label(case) is case
    assert discard_mimic_label(replace(case, read=lambda: pixels)).shapes["csp"] == ()


def test_a_deformation_moves_the_maps_with_the_image():
    mask = np.zeros((1, 64, 96), np.float32)
    mask[0, 20:40, 30:60] = 1
    sample = Sample(mask.copy(), mask.copy(), np.ones(1), np.zeros(0))
    deformed_sample = deform_sample(sample, np.random.default_rng(0), 0.03)
    assert np.array_equal(deformed_sample.image, deformed_sample.maps)
    assert not np.allclose(deformed_sample.maps, mask, atol=0.5)
