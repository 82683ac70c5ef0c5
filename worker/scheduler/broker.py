"""The Celery application and its tasks.

A message carries a task name and one integer. The database records what is due, so a lost or repeated
message is harmless.
"""

import ssl
from collections.abc import Callable, Iterable
from typing import Any

from celery import Celery

from worker.config import Settings
from worker.scheduler.job import Job
from worker.scheduler.triggers import qualify_celery_name

TaskHandler = Callable[[str, int, bool], None]
"""Takes the job's name, the key, and whether the task came through the broker."""


def create_celery_app(settings: Settings) -> Celery:
    url = settings.broker_url.get_secret_value() if settings.broker_url else "memory://"
    # Without these options kombu accepts any certificate.
    tls_options = {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True}
    app = Celery("cavum", fixups=[], set_as_current=False)
    app.conf.update(
        broker_url=url,
        broker_use_ssl=url.startswith("rediss://") and tls_options,
        broker_transport_options={
            "socket_connect_timeout": 2,
            "socket_timeout": 5,
            "socket_keepalive": True,
            "max_retries": 0,
            # Polling recovers a lost message, so Redis need not keep a copy for redelivery.
            "ack_emulation": False,
        },
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        broker_channel_error_retry=True,
        accept_content=["json"],
        task_serializer="json",
        task_ignore_result=True,
        task_publish_retry=False,
        worker_prefetch_multiplier=1,
        worker_consumer="worker.scheduler.consumer:Consumer",
    )
    return app


def register_tasks(app: Celery, job_names: Iterable[str], handle_task: TaskHandler) -> None:
    def register_task(job_name: str) -> None:
        @app.task(name=qualify_celery_name(job_name), bind=True, shared=False, lazy=False)
        def run_task(task: Any, key: int = 0) -> None:
            handle_task(job_name, key, not task.request.is_eager)

    for job_name in job_names:
        register_task(job_name)


def consume_tasks(app: Celery, jobs: Iterable[Job], thread_count: int) -> None:
    """Run a Celery consumer in this thread, for the life of the process."""
    # The pool's threads look tasks up in the default application.
    app.set_default()
    app.conf.worker_enable_remote_control = False
    app.WorkController(
        pool="solo" if thread_count == 1 else "threads",
        concurrency=thread_count,
        queues=sorted({qualify_celery_name(job.queue) for job in jobs}),
        # These pools acknowledge late in the event loop's cycle, so a prefetch limit would add latency.
        prefetch_multiplier=0,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    ).start()
