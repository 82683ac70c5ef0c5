"""The entry point of a stock Celery worker, with settings from CAVUM_CONFIG:

    celery --app worker.celery_app worker --queues cavum.inference,cavum.reports

The parent process never imports torch, so the default prefork pool is safe with OpenMP and CUDA.
"""

import gc
import json
import os
import signal
import sys
import threading
from contextlib import closing, suppress
from typing import Any

import psutil
from celery import signals
from celery.concurrency import get_implementation

from worker.config import Settings, SettingsError, load_settings
from worker.db import Database, DatabaseError
from worker.diagnostics.config_checks import find_config_errors
from worker.diagnostics.settings_conflicts import find_start_conflict
from worker.observability.logs import configure_logging
from worker.runtime.pool_process import PoolProcess
from worker.runtime.reload import reload_settings
from worker.scheduler.broker import create_celery_app, register_tasks
from worker.scheduler.triggers import TRIGGERS, qualify_celery_name

JOB_NAMES = ("analyse", "report")
QUEUES = {qualify_celery_name(TRIGGERS[name].queue): TRIGGERS[name].queue for name in JOB_NAMES}
POOL_RELOAD_SIGNAL = signal.SIGUSR2
"""billiard makes a pool process exit on SIGHUP."""


def _load_settings_or_exit() -> Settings:
    try:
        return load_settings()
    except SettingsError as error:
        sys.exit(str(error))


settings = _load_settings_or_exit()
app = create_celery_app(settings)
app.conf.update(
    worker_concurrency=settings.worker.processes,
    task_queues={
        qualify_celery_name(queue): {"routing_key": qualify_celery_name(queue)}
        for queue in settings.worker.queues
    },
    task_default_queue=qualify_celery_name(settings.worker.queues[0]),
    task_routes={
        qualify_celery_name(name): {"queue": qualify_celery_name(TRIGGERS[name].queue)} for name in JOB_NAMES
    },
)
_pool_process = PoolProcess(app)
register_tasks(app, JOB_NAMES, _pool_process.handle_task)


@signals.setup_logging.connect
def _configure_logging(**_: object) -> None:
    configure_logging(settings, "worker")


@signals.worker_init.connect
def _prepare_worker(sender: Any, **_: object) -> None:
    """Apply the command line's options to the settings, and exit if the worker could not run."""
    global settings
    queues = sorted(app.amqp.queues.consume_from)
    if unknown_queues := set(queues) - QUEUES.keys():
        sys.exit(f"--queues may name {' and '.join(QUEUES)}, not {', '.join(sorted(unknown_queues))}")
    if settings.broker_url is None:
        sys.exit("A Celery worker needs broker_url in the settings that CAVUM_CONFIG names")
    # Through the environment, which also reaches a pool process that is spawned and not forked.
    os.environ["CAVUM_WORKER__QUEUES"] = json.dumps([QUEUES[queue] for queue in queues])
    if isinstance(sender.concurrency, int):
        os.environ["CAVUM_WORKER__PROCESSES"] = str(sender.concurrency)
    settings = _load_settings_or_exit()
    os.umask(0o077)
    gc.set_threshold(20_000, 20, 50)
    try:
        with closing(Database(settings)) as database, database.read() as session:
            conflict = find_start_conflict(session, settings)
    except DatabaseError as error:
        sys.exit(str(error))
    if errors := [*find_config_errors(settings, ["worker"]), *filter(None, [conflict])]:
        sys.exit("\n".join(errors))


@signals.worker_process_init.connect
def _start_pool_process(**_: object) -> None:
    signal.signal(
        POOL_RELOAD_SIGNAL, lambda *_: threading.Thread(target=_reload_settings, daemon=True).start()
    )
    _pool_process.start(settings)


@signals.celeryd_after_setup.connect
def _start_in_main_process(instance: Any, **_: object) -> None:
    """Start in the main process for the threads pool, which sends no `worker_process_init`."""
    if instance.pool_cls is not get_implementation("prefork"):
        _pool_process.start(settings)


@signals.worker_ready.connect
def _replace_sighup_handler(**_: object) -> None:
    """Replace Celery's handler, which restarts the worker and so exits if the new settings are invalid."""
    signal.signal(signal.SIGHUP, lambda *_: _reload_settings())


def _reload_settings() -> None:
    if reload_settings(settings, ["worker"]):
        _pool_process.apply_settings()
        for child in psutil.Process().children():
            with suppress(psutil.NoSuchProcess):
                child.send_signal(POOL_RELOAD_SIGNAL)


@signals.worker_process_shutdown.connect
@signals.worker_shutdown.connect
def _stop_pool_process(**_: object) -> None:
    _pool_process.stop()
