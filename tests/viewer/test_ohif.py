"""Results as a real viewer shows them. The screenshots stay in pytest's temporary directory."""

import math
import re

import numpy as np
import pytest

from dicom_io.instance import open_instance
from dicom_io.ultrasound_builder import build_ultrasound_instance
from tests import requirements
from tests.dicom_files import build_jpeg_cine, save_dataset
from tests.viewer.browse import inspect_study, open_viewer
from training.simulator import simulate_fetal_head, simulate_non_head
from worker.pipeline.analysis import analyse_files, load_analysers
from worker.pipeline.outputs import write_results, write_segmentation
from worker.pipeline.study_result import conclude_study

pytestmark = pytest.mark.timeout(900)
OHIF_DIRECTORY = requirements.ROOT / "build" / "ohif"


def pad_to_size(pixels, rows, columns):
    padded_pixels = np.pad(pixels, ((0, rows), (0, columns)))
    return np.ascontiguousarray(padded_pixels[:rows, :columns])


@pytest.fixture(scope="module")
def viewed_studies(orthanc, tmp_path_factory):
    """Map each case to the study's result and the observations from OHIF."""
    if not (OHIF_DIRECTORY / "index.html").exists():
        requirements.skip_or_fail("OHIF is not installed: run .ci/install-viewer")

    head = simulate_fetal_head(3, csp_width_mm=5.0, hc_mm=200.0)
    rows, columns = head.pixels.shape
    # The loop's frames are an odd number of pixels, at which OHIF mishandles a SEG of several frames.
    cine_frames = [
        pad_to_size(pixels, rows | 1, columns | 1)
        for pixels in (*[simulate_non_head(1).pixels] * 2, head.pixels, simulate_non_head(2).pixels)
    ]
    still_pixels = pad_to_size(head.pixels, rows + -rows % 4, columns + -columns % 4)
    work_directory, analysers, studies = tmp_path_factory.mktemp("viewer"), load_analysers(), {}
    for name, pixels, build_dataset in (
        ("still", still_pixels, build_ultrasound_instance),
        ("cine", cine_frames, build_jpeg_cine),
    ):
        case_directory = work_directory / name
        case_directory.mkdir(parents=True)
        patient = {"PatientID": name, "PatientName": "Simulated^Head", "StudyDate": "20260101"}
        image = build_dataset(pixels, head.mm_per_pixel, **patient)
        # An uncalibrated image adds structures with no caliper to the report, which OHIF must still load.
        uncalibrated_image = build_ultrasound_instance(
            still_pixels, None, StudyInstanceUID=image.StudyInstanceUID, **patient
        )
        paths = {
            dataset.SOPInstanceUID: save_dataset(dataset, case_directory / f"image-{index}.dcm")
            for index, dataset in enumerate((image, uncalibrated_image))
        }
        study = studies[name] = conclude_study(analyse_files(paths.values(), analysers))
        segs = write_segmentation([study.best], open_instance(paths[image.SOPInstanceUID]))
        for result in (*segs, *write_results(study, paths, ["sr"])):
            (case_directory / f"{result.sop_instance_uid}.dcm").write_bytes(result.data)
        orthanc.upload_files(case_directory.iterdir())
    with open_viewer(OHIF_DIRECTORY, orthanc.url) as browser:
        return {
            name: (study, inspect_study(browser, study.study_uid, work_directory / name))
            for name, study in studies.items()
        }


@pytest.mark.parametrize(("case", "frame"), [("still", 1), ("cine", 3)])
def test_the_seg_is_painted_on_the_right_frame_under_the_caliper(viewed_studies, case, frame):
    _, observations = viewed_studies[case]
    # The ignored error is a race inside OHIF, between a viewport's redraw and its replacement.
    assert [error for error in observations["errors"] if "viewport has been destroyed" not in error] == []
    assert observations["segments"][0] == "CSP"
    assert observations["seg_frame"] == observations["sr_frame"] == frame
    assert math.dist(observations["csp_centre"], observations["caliper_centre"]) < 30


@pytest.mark.parametrize("case", ["still", "cine"])
def test_the_viewers_own_calipers_agree_with_ours(viewed_studies, case):
    study, observations = viewed_studies[case]
    recomputed_mm = [10 * float(re.search(r"([\d.]+) cm", label)[1]) for label in observations["labels"]]
    assert min(recomputed_mm) == pytest.approx(study.conclusion.width_mm, abs=0.02)
    assert max(recomputed_mm) == pytest.approx(study.best.findings.measurements["bpd_mm"], abs=0.11)
