import tomllib
from importlib.metadata import requires

from packaging.requirements import Requirement

from scripts import install

PROJECT = tomllib.loads((install.ROOT / "pyproject.toml").read_text())["project"]


def list_names(requirements):
    return {Requirement(requirement).name for requirement in requirements}


def test_the_dev_extra_includes_the_extras_that_it_names():
    default_names, dev_names = (
        list_names(install.list_requirements(PROJECT, extras)) for extras in ([], ["dev"])
    )
    assert dev_names - default_names >= {"av", "psycopg", "pytest"}
    assert "cavum" not in dev_names


def test_only_pyjpegls_is_omitted_from_the_dependencies_of_highdicom():
    required_names = list_names(text for text in requires("highdicom") if "extra ==" not in text)
    installed_names = list_names([*install.list_requirements(PROJECT, []), *install.HIGHDICOM_DEPENDENCIES])
    assert required_names - installed_names == {"pyjpegls"}
