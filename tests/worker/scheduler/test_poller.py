import subprocess
import sys
import threading
from contextlib import closing

import pytest
import redis as redis_client

from tests import requirements
from tests.certificates import CertificateAuthority
from tests.servers import Redis, find_free_port, wait_until
from worker.config import Settings
from worker.db import Database, DestinationState, Heartbeat
from worker.scheduler import poller as poller_module
from worker.scheduler import publisher as publisher_module
from worker.scheduler.broker import consume_tasks, create_celery_app, register_tasks
from worker.scheduler.job import Job, PendingJob
from worker.scheduler.leases import LeaseRegistry
from worker.scheduler.poller import JobPoller
from worker.scheduler.publisher import TaskPublisher
from worker.scheduler.runner import JobRunner


class StubJob(Job):
    """Replaces the deliver job, and records whether its task came through the broker."""

    name, queue, is_pending, came_through_broker = "deliver", "delivery", False, None

    def list_pending(self, session):
        return [PendingJob()] if self.is_pending else []

    def run(self, key):
        from celery import current_task

        self.came_through_broker, self.is_pending = not current_task.request.is_eager, False

    def run_and_check_broker(self):
        self.is_pending = True
        commit_work(self.database)
        wait_until(lambda: not self.is_pending, 30)
        return self.came_through_broker


def commit_work(database):
    with database.write() as session:
        session.query(DestinationState).update({"attempts": 0})


def start_poller(job_class, directory, timeout_s=None, **values):
    settings = Settings(data_dir=directory, **values)
    database, app = Database(settings), create_celery_app(settings)
    job = job_class(settings, database, LeaseRegistry())
    publisher = settings.broker_url and TaskPublisher(settings, database)
    poller = JobPoller(app, JobRunner(database, [job], 1, timeout_s), publisher)
    register_tasks(app, [job.name], poller.handle_task)
    threading.Thread(target=poller.run, daemon=True).start()
    if publisher:
        threading.Thread(target=consume_tasks, args=(app, [job], 1), daemon=True).start()
    return job


def restart_redis(directory):
    with Redis(directory) as redis:
        job = start_poller(StubJob, directory, broker_url=redis.url)
        wait_until(job.run_and_check_broker)
        redis.kill()
        assert not job.run_and_check_broker()
        redis.start()
        # From here on only the commit's own message can start the job in time.
        poller_module.RECOVERY_INTERVAL_S = 3600
        wait_until(job.run_and_check_broker)
        assert all(job.run_and_check_broker() for _ in range(3))


def run_hanging_job(directory):
    class HangingJob(StubJob):
        is_pending = True

        def run(self, key):
            # As a decoder would: without releasing the GIL.
            sum(range(10**15))

    start_poller(HangingJob, directory, timeout_s=0.5)
    threading.Event().wait()


def run_in_subprocess(function, directory):
    """Run `function` in a new process, because Celery's consumer cannot be stopped."""
    code = f"from tests.worker.scheduler.test_poller import *; {function.__name__}({str(directory)!r})"
    return subprocess.run(
        [sys.executable, "-c", code], cwd=requirements.ROOT, capture_output=True, text=True, timeout=200
    )


def test_work_continues_without_redis_and_goes_through_it_again_when_it_returns(tmp_path):
    requirements.require_program("redis-server")
    process = run_in_subprocess(restart_redis, tmp_path)

    assert process.returncode == 0, process.stderr


def test_a_task_that_hangs_ends_its_process(tmp_path):
    process = run_in_subprocess(run_hanging_job, tmp_path)

    assert process.returncode == 1
    assert "Timeout (0:00:00.5" in process.stderr


def test_a_received_image_is_published_without_any_poller(make_harness, redis):
    harness, client = make_harness(broker_url=redis.url), redis_client.Redis.from_url(redis.url)
    with closing(TaskPublisher(harness.settings, harness.database)):
        harness.send_files(harness.create_image())

        assert b"cavum.analyse" in wait_until(lambda: client.lindex("cavum.inference", 0))


def test_a_rollback_or_an_unrelated_commit_publishes_nothing(tmp_path, redis):
    settings = Settings(data_dir=tmp_path, broker_url=redis.url)
    database = Database(settings)
    with closing(TaskPublisher(settings, database)):
        with database.write() as session:
            session.add(Heartbeat(name="n", role="worker", host="h", pid=1))
        with pytest.raises(ZeroDivisionError), database.write() as session:
            session.query(DestinationState).update({"attempts": 0})
            raise ZeroDivisionError

    assert redis_client.Redis.from_url(redis.url).keys() == []


def test_a_queue_without_consumers_stops_growing(tmp_path, redis, monkeypatch):
    monkeypatch.setattr(publisher_module, "MAX_QUEUE_LENGTH", 3)
    settings = Settings(data_dir=tmp_path, broker_url=redis.url)
    with closing(TaskPublisher(settings, Database(settings))) as publisher:
        assert all(publisher.publish_task("analyse", "inference") for _ in range(5))

    assert redis_client.Redis.from_url(redis.url).llen("cavum.inference") == 3


def test_rediss_verifies_the_certificate_and_its_host_name(tmp_path, redis, monkeypatch):
    authority, port = CertificateAuthority(tmp_path / "authority"), find_free_port()
    cert, key = authority.issue_certificate("127.0.0.1")
    redis.stop()
    redis.start(
        "--tls-port", str(port), "--tls-cert-file", cert, "--tls-key-file", key, "--tls-auth-clients", "no"
    )

    def can_publish(url):
        settings = Settings(data_dir=tmp_path, broker_url=url)
        with closing(TaskPublisher(settings, Database(settings))) as publisher:
            return publisher.publish_task("analyse", "inference")

    # Each URL names another Redis database, since kombu pools connections regardless of TLS options.
    assert not can_publish(f"rediss://127.0.0.1:{port}/0")
    assert not can_publish(f"rediss://localhost:{port}/1?ssl_ca_certs={authority.file}")
    assert can_publish(f"rediss://127.0.0.1:{port}/2?ssl_ca_certs={authority.file}")
    monkeypatch.setenv("SSL_CERT_FILE", str(authority.file))
    assert can_publish(f"rediss://127.0.0.1:{port}/3")
    assert not can_publish(f"rediss://localhost:{port}/4")
