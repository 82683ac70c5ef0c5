import shutil

import pytest

from models.analyser import Analyser
from models.registry import lookup
from models.registry.lookup import BundleError


@pytest.fixture
def bundle_copy(tmp_path):
    return shutil.copytree(lookup.find_bundle().path, tmp_path / "copy")


def test_shipped_bundles_fit_in_40_mb_and_contain_only_weights_and_manifests():
    files = [file for file in lookup.SHIPPED_DIRECTORY.rglob("*") if file.is_file()]
    assert 0 < sum(file.stat().st_size for file in files) <= 40_000_000
    assert {file.suffix for file in files} == {".safetensors", ".json"}


def test_an_added_bundle_never_becomes_the_default(bundle_copy):
    assert lookup.find_bundle(directories=[bundle_copy.parent]).path.parent == lookup.SHIPPED_DIRECTORY


def test_an_incomplete_bundle_does_not_block_the_shipped_ones(bundle_copy):
    (bundle_copy / "finder.safetensors").unlink()
    assert lookup.find_bundle(directories=[bundle_copy.parent]) == lookup.find_bundle()
    with pytest.raises(BundleError, match=r"lacks finder\.safetensors"):
        lookup.find_bundle(name="ours", directories=[bundle_copy.parent])


def test_the_version_depends_on_the_weights(bundle_copy):
    assert lookup.read_bundle(bundle_copy).identity == lookup.find_bundle().identity
    shutil.copy(bundle_copy / "finder.safetensors", bundle_copy / "skull.safetensors")
    assert lookup.read_bundle(bundle_copy).identity.version != lookup.find_bundle().identity.version
    with pytest.raises(BundleError, match=r"skull\.safetensors is damaged or does not match"):
        Analyser(lookup.read_bundle(bundle_copy))


def test_an_unknown_engine_error_lists_the_available_bundles():
    with pytest.raises(BundleError, match=r"'unet'.*fetal-axial-ca-unet"):
        lookup.find_bundle(engine="unet")


def test_a_bundle_from_a_later_format_is_refused(bundle_copy):
    manifest = bundle_copy / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"format": 1', '"format": 2'))
    with pytest.raises(BundleError, match="format"):
        lookup.read_bundle(bundle_copy)


@pytest.mark.parametrize(
    ("old_text", "new_text", "message"),
    [
        ('"shown",', '"seen",', 'the segmenter needs "shown" among its classes'),
        ('"thalamus",', '"thalami",', "thalamus is not among the segmenter's maps"),
        ('"edge": ', '"edge": 0, "head": ', "'edge' must be above 0"),
        ('"edge": ', '"head": 50, "edge": ', "'head' is a probability"),
    ],
)
def test_an_axial_bundle_that_would_fail_only_on_a_head_is_refused_on_loading(
    bundle_copy, old_text, new_text, message
):
    manifest = bundle_copy / "manifest.json"
    manifest.write_text(manifest.read_text().replace(old_text, new_text))
    with pytest.raises(BundleError, match=message):
        Analyser(lookup.read_bundle(bundle_copy))
