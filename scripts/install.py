"""Install cavum with pip into the environment of the interpreter that runs this script.

`pip install .` also works, but differs in two ways. It compiles pyjpegls, which has no wheel for this
Python: highdicom declares it, though neither highdicom nor cavum imports it. And on Linux it installs
the CUDA build of torch, several gigabytes, even where there is no GPU.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
CPU_TORCH_INDEX = "https://download.pytorch.org/whl/cpu"
# Those that cavum does not require itself, apart from pyjpegls.
HIGHDICOM_DEPENDENCIES = ("packaging", "typing-extensions")


def list_requirements(project: dict[str, Any], extras: Iterable[str]) -> list[str]:
    """Return the requirements of the `project` table with `extras`, expanding extras that name others."""
    requirements = list(project["dependencies"])
    for extra in extras:
        for requirement in project["optional-dependencies"][extra]:
            match = re.fullmatch(rf"{project['name']}\[(.+)]", requirement)
            requirements += list_requirements(project, match[1].split(",")) if match else [requirement]
    return list(dict.fromkeys(requirements))


def find_requirement(requirements: Iterable[str], name: str) -> str:
    return next(requirement for requirement in requirements if re.split(r"[^\w.-]", requirement)[0] == name)


def run_pip_install(*arguments: str) -> None:
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-warn-conflicts", *arguments]
    subprocess.run(command, check=True)


def install_torch(requirement: str, index_url: str | None) -> None:
    """Install from `index_url` or, without one, try the CPU build if there is no NVIDIA driver."""
    if index_url:
        run_pip_install("--index-url", index_url, requirement)
    elif sys.platform == "linux" and not shutil.which("nvidia-smi"):
        try:
            run_pip_install("--index-url", CPU_TORCH_INDEX, "--retries", "0", "--timeout", "10", requirement)
        except subprocess.CalledProcessError:
            sys.stderr.write(f"{CPU_TORCH_INDEX} is not available; using the default build of torch.\n")


def main() -> None:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    parser = argparse.ArgumentParser(description="Install cavum without a compiler.")
    parser.add_argument("extras", nargs="*", choices=list(project["optional-dependencies"]))
    parser.add_argument("--editable", action="store_true", help="Run cavum from this checkout.")
    parser.add_argument("--torch-index", metavar="URL", help="Install torch from this index, or fail.")
    arguments = parser.parse_args()

    requirements = list_requirements(project, arguments.extras)
    highdicom = find_requirement(requirements, "highdicom")
    requirements.remove(highdicom)
    install_torch(find_requirement(requirements, "torch"), arguments.torch_index)
    run_pip_install(*requirements, *HIGHDICOM_DEPENDENCIES)
    run_pip_install("--no-deps", highdicom, *(["--editable"] if arguments.editable else []), str(ROOT))


if __name__ == "__main__":
    main()
