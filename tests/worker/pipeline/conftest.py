from dataclasses import dataclass
from itertools import count

import pytest

from dicom_io.results.reference import OUTPUTS
from tests.dicom_files import FakeAnalyser, save_dataset, write_head_file
from worker.pipeline.analysis import analyse_files
from worker.pipeline.outputs import write_results
from worker.pipeline.study_result import conclude_study

# The PDF is slow to render, and has its own tests.
DEFAULT_KINDS = frozenset(OUTPUTS) - {"pdf"}


@dataclass
class Exam:
    """One study of drawn heads, built one image at a time."""

    directory: object

    def __post_init__(self):
        self.results, self.sources, self.instance_numbers = [], {}, count(1)

    def add(self, csp_width_px=20, analysers=None, dataset=None, **options):
        number = next(self.instance_numbers)
        path = self.directory / f"{number}.dcm"
        identity = {"StudyInstanceUID": "1.2.3", "InstanceNumber": number, "PatientID": "P1"}
        if dataset is None:
            write_head_file(path, csp_width_px, **identity | options)
        else:
            dataset.update(identity)
            save_dataset(dataset, path)
        self.results += analyse_files([path], analysers or [FakeAnalyser()])
        self.sources[self.results[-1].images[0].sop_instance_uid] = path
        return self

    @property
    def study(self):
        return conclude_study(self.results)

    def write_results(self, study=None, outputs=DEFAULT_KINDS, **options):
        return write_results(study or self.study, self.sources, outputs, **options)


@pytest.fixture
def exam(tmp_path):
    return Exam(tmp_path)
