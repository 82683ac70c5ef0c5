"""A seeded fault-injection run against `cavum serve`, and the verification of its outcome."""

import random
import threading
import time
from collections import defaultdict
from contextlib import ExitStack, suppress

import psutil
import redis

from tests.fault_workload import Workload
from tests.servers import CeleryWorker, Pacs, Postgres, Redis, Service, wait_until
from tests.studies import find_patient_details

MAX_STUDIES_IN_FLIGHT = 8
COMMON_FAULTS = ("kill listener", "kill worker", "kill delivery", "stop PACS", "abort after storing")
SCALED_OUT_FAULTS = ("kill Redis", "flush Redis", "crash PostgreSQL")


class FaultRun:
    def __init__(self, directory, *, scaled_out, studies, seed):
        self.directory, self.scaled_out, self.study_count = directory, scaled_out, studies
        self.sender_rng, self.fault_rng = random.Random(seed), random.Random(seed + 1)
        self.recovery_times_s = defaultdict(list)
        """For each fault, the seconds from its end until all earlier studies and a new one are reported."""
        self._send_limit, self._pending_abort_count = 0, 0

    def run(self, rounds, *, timed):
        """Inject each fault `rounds` times. Unless `timed`, the next fault does not wait for recovery."""
        with ExitStack() as stack:
            self.pacs, settings = stack.enter_context(Pacs()), {"worker": {"threads": 1}}
            self.pacs.get_store_status, self.servers = self._handle_store, {"PACS": self.pacs}
            if self.scaled_out:
                broker = self.servers["Redis"] = stack.enter_context(Redis(self.directory / "redis"))
                postgres = self.servers["PostgreSQL"] = stack.enter_context(Postgres())
                settings = {"broker_url": broker.url, "database_url": postgres.create_database()}
                settings["worker"] = {"processes": 2, "threads": 1}
            route = {"name": "fast", "quiet_s": 0.2, "open_s": 3, "revision_s": 1, "not_visualised_s": 1}
            roles = ("listener", "delivery") if self.scaled_out else ("listener", "worker", "delivery")
            service = Service(
                self.directory,
                roles,
                destinations=[self.pacs.destination | {"rejection_notes": True}],
                routes=[route],
                **settings,
            )
            self.workload = Workload(self.directory, service, self.sender_rng)
            self.service = stack.enter_context(service)
            self.celery_worker = stack.enter_context(CeleryWorker(service)) if self.scaled_out else None
            faults = [*COMMON_FAULTS, *(SCALED_OUT_FAULTS if self.scaled_out else ())] * rounds
            self.fault_rng.shuffle(faults)
            sender = threading.Thread(target=self._send_studies, daemon=True)
            sender.start()
            for fault_index, fault in enumerate(faults, 1):
                target_count = self.study_count * fault_index // (len(faults) + 1)
                self._send_limit = max(
                    target_count + (MAX_STUDIES_IN_FLIGHT if timed else 2), len(self.workload.exams) + 2
                )
                self._wait_until(lambda target_count=target_count: len(self.workload.exams) >= target_count)
                time.sleep(self.fault_rng.uniform(0, 0.3))
                self._inject_fault(fault, timed)
                if timed:
                    self._measure_recovery(fault)
            self._send_limit = self.study_count
            self._wait_until(lambda: not sender.is_alive(), 600)
            self._verify_outcome(service.wait_until_idle(300))
        return self

    def _wait_until(self, condition, timeout_s=300):
        wait_until(
            condition, timeout_s, lambda: f"{self.service.get_queue_depths()}\n{self.service.log[-5000:]}"
        )

    def _handle_store(self, dataset, event):
        status = self.workload.handle_store(dataset, event.encoded_dataset())
        if self._pending_abort_count > 0:
            self._pending_abort_count -= 1
            event.assoc.abort()
        return status

    def _inject_fault(self, fault, timed):
        """Inject `fault`, and return when the outage has ended."""
        outage_s = self.fault_rng.uniform(1, 20 if timed else 2)
        if fault in ("kill listener", "kill worker", "kill delivery"):
            for process in wait_until(lambda: self._list_processes(fault.split()[1])):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
                    wait_until(lambda process=process: not process.is_running())
            if timed:
                self._wait_until(self.service.is_ready)
                self._wait_until(lambda: not self.celery_worker or self.celery_worker.is_ready())
        elif fault == "abort after storing":
            self._pending_abort_count = 3
        elif fault == "flush Redis":
            redis.Redis.from_url(self.servers["Redis"].url).flushall()
        else:
            action, server_name = fault.split()
            server = self.servers[server_name]
            getattr(server, action)()
            time.sleep(outage_s)
            server.start()

    def _list_processes(self, role):
        if role == "worker" and self.celery_worker:
            return self.celery_worker.list_processes()
        return self.service.list_processes(role)

    def _measure_recovery(self, fault):
        start, expected_count = time.monotonic(), min(len(self.workload.exams) + 1, self.study_count)
        self._send_limit = max(self._send_limit, expected_count)
        self._wait_until(
            lambda: (
                len(self.workload.exams) >= expected_count
                and self.workload.reported_study_uids
                >= {exam.uid for exam in self.workload.exams[:expected_count]}
            )
        )
        self.recovery_times_s[fault].append(time.monotonic() - start)

    def _send_studies(self):
        exams, reported_study_uids = self.workload.exams, self.workload.reported_study_uids
        while len(exams) < self.study_count:
            self._wait_until(
                lambda: len(exams) < min(self._send_limit, len(reported_study_uids) + MAX_STUDIES_IN_FLIGHT)
            )
            self.workload.send_study()

    def _verify_outcome(self, studies):
        assert len(self.workload.exams) == self.study_count
        self.summary = self.workload.verify_outcome(studies)
        assert not find_patient_details(self.service.log)
        if self.celery_worker:
            assert "running analyse from the broker" in self.celery_worker.log
            assert not find_patient_details(self.celery_worker.log)
        assert "task failed" not in self.service.log or self.scaled_out, self.service.log
