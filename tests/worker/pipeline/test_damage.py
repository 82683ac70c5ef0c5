"""A damaged file gives a result or a reason. CAVUM_DAMAGE_EXAMPLES sets the number of copies of each file."""

import json
import os
import random
import subprocess
import sys
import weakref

import pytest
from pydicom import uid

from dicom_io.ultrasound_builder import build_ultrasound_instance
from tests import requirements
from tests.dicom_files import (
    FakeAnalyser,
    build_jpeg_cine,
    draw_head,
    encode_jpeg,
    read_encoded,
    save_dataset,
    set_encapsulated_frames,
    write_head_file,
)
from tests.scanner_files import SCANNERS, get_scanner_file
from worker.pipeline.analysis import analyse_files
from worker.pipeline.batches import BATCH_IMAGES
from worker.pipeline.image_result import InstanceResult
from worker.pipeline.outputs import write_results
from worker.pipeline.study_result import conclude_study

EXAMPLE_COUNT = int(os.environ.get("CAVUM_DAMAGE_EXAMPLES", "8"))
EXTREME_VALUES = (
    b"\0" * 8,
    b"\xff" * 8,
    b"\xff\xff\xff\x7f",
    b"\0\x20",
    b"\xfe\xff\0\xe0",
    b"SQ",
    b"UN",
    b"\\",
    b"-",
    b"nan",
)
pytestmark = pytest.mark.filterwarnings("ignore")


def damage_bytes(data, generator):
    """Corrupt mostly the DICOM header and the start of Pixel Data, which holds the codec's header."""
    data = bytearray(data)
    pixels_offset = max(data.rfind(b"\xe0\x7f\x10\x00"), data.rfind(b"\x7f\xe0\x00\x10"))
    for _ in range(generator.choice([1, 1, 2, 8])):
        start, stop = generator.choice(
            [(128, min(pixels_offset, 3000))] * 3 + [(pixels_offset, pixels_offset + 400), (0, len(data))]
        )
        offset = generator.randrange(start, stop)
        patch = generator.choice(
            [generator.randbytes(1), generator.randbytes(4), generator.choice(EXTREME_VALUES)]
        )
        data[offset : offset + len(patch)] = patch
    return bytes(data[: generator.randrange(len(data))] if generator.random() < 0.1 else data)


def analyse_damaged_copies(original_bytes, seeds, path):
    statuses = set()
    for seed in seeds:
        path.write_bytes(damage_bytes(original_bytes, random.Random(seed)))
        (result,) = analyse_files([path], [FakeAnalyser()])
        assert result.status == "measured" or result.reason, seed
        assert InstanceResult.from_json(result.to_json()) == result, seed
        study = conclude_study([result])
        for instance in write_results(
            study, {result.images[0].sop_instance_uid: path}, ["seg", "sr", "capture", "ob-sr"]
        ):
            assert read_encoded(instance).StudyInstanceUID == study.study_uid, seed
        statuses.add(result.status)
    return statuses


@pytest.mark.parametrize("name", SCANNERS)
def test_damaged_real_files_give_a_result_or_a_reason(name, tmp_path):
    assert analyse_damaged_copies(
        get_scanner_file(name).read_bytes(),
        [f"{name} {index}" for index in range(EXAMPLE_COUNT)],
        tmp_path / "a.dcm",
    )


def test_a_damaged_header_gives_a_result_or_a_reason(tmp_path):
    uids = {f"{level}InstanceUID": f"1.2.3.{len(level)}" for level in ("Study", "Series", "SOP")}
    original_bytes = write_head_file(
        tmp_path / "a.dcm", PatientName="A^B", StudyDate="20260304", **uids
    ).read_bytes()
    assert analyse_damaged_copies(original_bytes, range(20 * EXAMPLE_COUNT), tmp_path / "a.dcm") >= {
        "measured",
        "uncalibrated",
        "unreadable",
    }


MEMORY_LIMITED_SCRIPT = """
import json, resource, sys
from worker.pipeline.analysis import analyse_files
used_bytes = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used_bytes + (100 << 20),) * 2)
print(json.dumps([result.reason for result in analyse_files(sys.argv[1:], [])]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the memory limit needs Linux")
def test_sizes_over_the_limits_are_refused_without_allocating_their_memory(tmp_path):
    frame = bytearray(encode_jpeg(draw_head()))
    size_offset = frame.index(b"\xff\xc0") + 5
    frame[size_offset : size_offset + 4] = b"\x20\x00\x20\x00"
    datasets_by_reason = {
        "8192 pixels a side": build_ultrasound_instance(draw_head(), 0.2, Rows=65535, Columns=65535),
        "limit is 10000": build_ultrasound_instance(draw_head(), 0.2, NumberOfFrames=2**31 - 1),
        "4 billion pixels": build_ultrasound_instance(
            draw_head(), 0.2, Rows=8192, Columns=8192, NumberOfFrames=100
        ),
        "does not match": build_ultrasound_instance(draw_head(), 0.2, Rows=8192, Columns=8192),
        "8192 x 8192, but": set_encapsulated_frames(
            build_ultrasound_instance(draw_head(), 0.2), uid.JPEGBaseline8Bit, [bytes(frame)]
        ),
    }
    paths = [
        save_dataset(image, tmp_path / f"{index}.dcm")
        for index, image in enumerate(datasets_by_reason.values())
    ]
    oversized_path = write_head_file(tmp_path / "long.dcm")
    length_offset = oversized_path.read_bytes().index(b"\xe0\x7f\x10\x00") + 8
    oversized_path.write_bytes(
        oversized_path.read_bytes()[:length_offset] + b"\xf0\xff\xff\xff" + bytes(1000)
    )
    process = subprocess.run(
        [sys.executable, "-c", MEMORY_LIMITED_SCRIPT, *paths, oversized_path],
        cwd=requirements.ROOT,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    for expected, reason in zip([*datasets_by_reason, "truncated"], json.loads(process.stdout), strict=True):
        assert expected in reason


@pytest.mark.parametrize("build_dataset", [build_ultrasound_instance, build_jpeg_cine], ids=["plain", "jpeg"])
def test_only_one_batch_of_a_long_loops_frames_is_in_memory_at_a_time(build_dataset, tmp_path):
    image_references, live_counts = [], []

    class CountingAnalyser(FakeAnalyser):
        def screen_images(self, images):
            self.count_live_images(images)
            return super().screen_images(images)

        def analyse(self, images):
            self.count_live_images(images)
            return super().analyse(images)

        def count_live_images(self, images):
            image_references.extend(map(weakref.ref, images))
            live_counts.append(sum(image() is not None for image in image_references))

    # With no cavum every frame is measured. The frames are equal, so only one is screened.
    analyse_files(
        [save_dataset(build_dataset([draw_head(0)] * 100, 0.2), tmp_path / "loop.dcm")], [CountingAnalyser()]
    )
    assert len(image_references) == 101
    assert max(live_counts) <= BATCH_IMAGES + 1
