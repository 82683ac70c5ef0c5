import signal

import psutil
import pytest

from tests.servers import CeleryWorker, Service, wait_until
from tests.studies import write_image_file
from worker.diagnostics.settings_conflicts import find_running_conflicts


def list_conflicts(service):
    with service.database.read() as session:
        return find_running_conflicts(session)


def test_a_stock_worker_answers_ping_reloads_and_reports_with_and_without_redis(tmp_path, redis, pacs):
    values = {"broker_url": redis.url, "destinations": [pacs.destination]}
    values["routes"] = [{"name": "prompt", "quiet_s": 0.2}]
    with Service(tmp_path, ("listener", "delivery"), **values) as service, CeleryWorker(service) as worker:
        assert (
            "pong" in worker.run_celery("inspect", "ping", "--timeout", "20", "-d", "celery@localhost").stdout
        )
        service.send_files([write_image_file(tmp_path, "1.2.1", 5.5)])
        service.wait_until_idle()
        assert "running analyse from the broker" in worker.log
        assert "libtorch" not in str(psutil.Process(worker.process.pid).memory_maps())

        service.reload_settings(routes=[{"name": "reloaded", "quiet_s": 0.1}])
        assert "different settings for routes" in list_conflicts(service)[0]
        (pool_process,) = worker.list_processes()
        worker.process.send_signal(signal.SIGHUP)
        wait_until(lambda: not list_conflicts(service))
        assert worker.list_processes() == [pool_process]

        redis.kill()
        wait_until(lambda: "cannot connect to the broker" in worker.log)
        pool_process.kill()
        service.send_files([write_image_file(tmp_path, "1.2.2", 5.5)])
        assert [study.state for study in service.wait_until_idle()] == ["delivered"] * 2

    assert worker.process.returncode == 0
    assert {heartbeat.pid for heartbeat in service.list_heartbeats()} <= {pool_process.pid}
    assert not [path for path in service.settings.data_dir.rglob("*") if path.stat().st_mode & 0o077]


@pytest.mark.parametrize(
    ("queues", "message"),
    [("cavum.reports", "needs broker_url"), ("cavum.delivery", "not cavum.delivery")],
)
def test_a_misconfigured_stock_worker_exits_with_the_reason(tmp_path, queues, message):
    process = CeleryWorker(Service(tmp_path)).run_celery("worker", "--queues", queues)

    assert process.returncode == 1
    assert message in process.stderr
