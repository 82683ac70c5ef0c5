"""Installing a bundle in a model directory."""

import shutil
import tempfile
from pathlib import Path

import numpy as np

from models.analyser import Analyser
from models.findings import InputImage
from models.registry import lookup
from models.registry.lookup import Bundle, BundleError
from models.registry.manifest import FILE_NAME


def smoke_test_bundle(bundle: Bundle) -> None:
    analyser = Analyser(bundle, unvalidated=True)
    try:
        analyser.analyse([InputImage(np.zeros((64, 64), np.uint8))])
    except (KeyError, RuntimeError) as error:
        raise BundleError(f"the bundle {bundle.path} loads but does not run: {error!r}") from error


def install_bundle(source: Path, directory: Path, replace: bool = False) -> Bundle:
    """Validate and copy a bundle. It is staged and then renamed, so a service never reads a partial copy."""
    bundle = lookup.read_bundle(source)
    smoke_test_bundle(bundle)
    name = bundle.manifest.name
    if name in (shipped_bundle.manifest.name for shipped_bundle in lookup.list_bundles()):
        raise BundleError(f"a shipped bundle is called {name}; give this one another name in {FILE_NAME}")
    target = directory / name
    if target.exists() and not replace:
        raise BundleError(f"there is already a bundle called {name}; --replace replaces it")
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=directory) as temporary_directory:
        staging_directory = Path(temporary_directory, "new")
        staging_directory.mkdir()
        for file in (source / FILE_NAME, *source.glob("*.safetensors")):
            shutil.copyfile(file, staging_directory / file.name)
        if target.exists():
            target.rename(Path(temporary_directory, "old"))
        staging_directory.rename(target)
    return lookup.read_bundle(target)
