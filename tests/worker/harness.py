"""The whole service in the test process, with real sockets and a real database. Jobs run only on request.

The clock advances only through `advance_clock`, and a fake analyser measures synthetic heads exactly.
"""

import itertools
import tempfile
import threading
from datetime import UTC, datetime, timedelta
from functools import cache

import numpy as np
from pydicom.uid import generate_uid
from sqlalchemy import select

from dicom_io.ultrasound_builder import build_ultrasound_instance
from tests import servers
from tests.dicom_files import FakeAnalyser, draw_head, save_dataset
from worker.config import Settings
from worker.db import Database, Study, now
from worker.ingest.listener import open_listener
from worker.jobs.analyse import AnalyseJob
from worker.jobs.commit import CommitmentJob
from worker.jobs.deliver import DeliverJob
from worker.jobs.release import ReleaseJob
from worker.jobs.report import ReportJob
from worker.jobs.retention import RetentionJob
from worker.jobs.retrieve import RetrieveJob
from worker.scheduler.leases import LeaseRegistry
from worker.spool import Spool


class FakeClock:
    def __init__(self):
        self.time, self._ticks = datetime.now(UTC), itertools.count()

    def now(self, _zone):
        return self.time + timedelta(microseconds=next(self._ticks))


@cache
def build_migrated_database():
    """Return the file name and bytes of an empty SQLite database. Copying it is faster than migrating."""
    with tempfile.TemporaryDirectory() as directory:
        database = Database(Settings(data_dir=directory, database_url=None))
        database.close()
        return database.path.name, database.path.read_bytes()


def open_database(settings):
    if settings.database_url is None and not settings.data_dir.exists():
        file_name, content = build_migrated_database()
        settings.data_dir.mkdir(mode=0o700, parents=True)
        (path := settings.data_dir / file_name).touch(mode=0o600)
        path.write_bytes(content)
    return Database(settings)


class ServiceHarness:
    def __init__(self, directory, clock, **settings):
        self.directory, self.clock = directory, clock
        settings["listener"] = {"port": servers.find_free_port()} | settings.get("listener", {})
        settings["retention"] = {"keep_free_gb": 0, "refuse_below_gb": 0} | settings.get("retention", {})
        self.settings = Settings(data_dir=directory / "data", **settings)
        self.port, self.database = self.settings.listener.port, open_database(self.settings)
        self.spool, self.analyser = Spool(self.settings), FakeAnalyser()
        job_classes = AnalyseJob, ReportJob, ReleaseJob, RetrieveJob, DeliverJob, CommitmentJob
        self.jobs = {
            job_class.name: job_class(self.settings, self.database, LeaseRegistry())
            for job_class in job_classes
        }
        self.jobs["analyse"].analysers.get_analysers = lambda plan: [self.analyser]
        self.listener = open_listener(self.settings, self.database)
        threading.Thread(target=self.listener.serve_forever, args=(0.01,), daemon=True).start()
        self.study_uid = generate_uid()

    def close(self):
        self.listener.stop()
        self.database.close()

    def create_image(self, csp_width_px=20, mm_per_pixel=0.2, pixels=None, **attributes):
        """Write an image with a CSP `csp_width_px` * 0.2 mm wide (0: no CSP; None: no head)."""
        if pixels is None:
            pixels = np.zeros((300, 400), np.uint8) if csp_width_px is None else draw_head(csp_width_px)
        patient = {"StudyInstanceUID": self.study_uid, "PatientID": "P1", "PatientName": "Doe^Jane"}
        dataset = build_ultrasound_instance(pixels, mm_per_pixel, **patient | attributes)
        return save_dataset(dataset, self.directory / f"{generate_uid()}.dcm")

    def send_files(self, *paths, **options):
        assert servers.send_files(self.port, paths, **options) == [0] * len(paths)

    def advance_clock(self, **duration):
        self.clock.time += timedelta(**duration)

    def list_due_keys(self, job_name):
        with self.database.read() as session:
            return [
                pending.key
                for pending in self.jobs[job_name].list_pending(session)
                if pending.due_at is None or pending.due_at <= now()
            ]

    def run_jobs(self, *job_names):
        """Run the jobs in `job_names` (default: all) until none is due."""
        job_names = job_names or self.jobs
        for _ in range(200):
            calls = [(job_name, key) for job_name in job_names for key in self.list_due_keys(job_name)]
            if not calls:
                return
            for job_name, key in calls:
                self.jobs[job_name].run(key)
        raise AssertionError(f"{calls} are still due")

    def advance_and_run(self, seconds=3):
        """Run due jobs, advance the clock by `seconds`, run due jobs again, and return the newest study."""
        self.run_jobs()
        self.advance_clock(seconds=seconds)
        self.run_jobs()
        return self.study

    def process_files(self, *paths, **options):
        """Send `paths`, run the jobs past the quiet period, and return the newest study."""
        self.send_files(*paths, **options)
        return self.advance_and_run()

    def run_retention(self, **duration):
        """Advance the clock by `duration` (`timedelta` arguments), and run the retention job."""
        self.advance_clock(**duration)
        RetentionJob(self.settings, self.database, LeaseRegistry()).run(0)

    def list_rows(self, table, **filters):
        with self.database.read() as session:
            return session.scalars(select(table).filter_by(**filters).order_by(table.id)).all()

    @property
    def study(self):
        """The newest study."""
        return self.list_rows(Study)[-1]

    def list_spool_files(self):
        return sorted(path for path in self.spool.root.rglob("*") if path.is_file())
