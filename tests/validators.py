"""The two independent DICOM validators. Both can exit with 0 while printing errors."""

import subprocess
from pathlib import Path

from tests import requirements

PIXELMED = Path("/usr/share/java/pixelmed.jar")


def run_dciodvfy(path):
    process = subprocess.run(
        [requirements.require_program("dciodvfy"), path], capture_output=True, text=True, errors="replace"
    )
    lines = (process.stdout + process.stderr).splitlines()
    assert lines, "dciodvfy printed nothing, not even the name of the IOD"
    return [line for line in lines if line.startswith(("Error", "Abort")) or " - Error" in line]


def run_pixelmed(path):
    if not PIXELMED.exists():
        requirements.skip_or_fail("PixelMed (Debian's pixelmed-apps) is not installed")
    xpath_options = [f"-Djdk.xml.xpath{limit}Limit=0" for limit in ("ExprOp", "ExprGrp", "TotalOp")]
    command = [
        requirements.require_program("java"),
        *xpath_options,
        "-XX:TieredStopAtLevel=1",
        "-XX:+UseSerialGC",
        "-cp",
        PIXELMED,
    ]
    process = subprocess.run(
        [*command, "com.pixelmed.validate.DicomSRValidator", path], capture_output=True, text=True
    )
    output = process.stdout + process.stderr
    assert "Root Template Validation Complete" in output, output
    return [line for line in output.splitlines() if line.startswith("Error")]
