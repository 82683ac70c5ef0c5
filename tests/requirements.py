"""External requirements of tests. A missing one skips the test, or fails it in CI."""

import os
import shutil
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
CAVUM = str(Path(sys.executable).with_name("cavum"))


def skip_or_fail(reason):
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def require_gpu():
    """Return the torch device name. Skips in CI too, which has no GPU."""
    import torch

    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    return "cuda"


def require_program(name):
    """Return the system's executable, not pynetdicom's script of the same name beside the interpreter."""
    directories = [*os.environ["PATH"].split(os.pathsep), "/usr/sbin"]
    directories += sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)
    system_directories = [
        directory
        for directory in directories
        if not any((Path(directory) / marker).exists() for marker in ("activate", "qrscp"))
    ]
    return shutil.which(name, path=os.pathsep.join(system_directories)) or skip_or_fail(
        f"{name} is not installed"
    )


def require_shared_path(relative_path):
    """Return a path in the directory of real images beside the checkout."""
    path = ROOT.parent / "shared" / "data" / relative_path
    return path if path.exists() else skip_or_fail(f"the real data set is not at {path}")
