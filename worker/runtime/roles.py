"""The main function of each role. Imports are local, so that the listener never loads torch."""

import logging
import signal
import threading
from collections.abc import Callable

from worker.config.router import Router
from worker.runtime.process import ServiceProcess, configure_worker_priority
from worker.scheduler.job import Job
from worker.scheduler.runner import JobRunner

log = logging.getLogger(__name__)

MAX_DELIVERY_THREADS = 64
"""Each job and each destination gets a thread when it has work, so that none blocks another."""


def run_listener(process: ServiceProcess) -> None:
    from worker.ingest.listener import open_listener
    from worker.ingest.rejected_senders import RejectedSenderLog

    rejected_senders = RejectedSenderLog()
    process.get_role_detail = rejected_senders.get_detail
    server = open_listener(process.settings, process.database, rejected_senders)
    stop_thread = threading.Thread(target=server.stop)
    _set_sigterm_handler(stop_thread.start)
    config = process.settings.listener
    with process.register():
        address = f"{config.host}:{config.port}{' with TLS' if config.tls else ''}"
        log.info("listening as %s on %s", config.ae_title, address)
        server.serve_forever()
        stop_thread.join()


def run_worker(process: ServiceProcess) -> None:
    configure_worker_priority()
    _run_jobs(process, create_worker_runner(process))


def create_worker_runner(process: ServiceProcess) -> JobRunner:
    """Create the jobs of `worker.queues`, and load their models."""
    from dicom_io.results.segmentation import build_segmentation_template
    from worker.jobs.analyse import AnalyseJob
    from worker.jobs.report import ReportJob

    settings = process.settings
    analyse_job = AnalyseJob(settings, process.database, process.leases)
    report_job = ReportJob(settings, process.database, process.leases)
    process.jobs = [job for job in (report_job, analyse_job) if job.queue in settings.worker.queues]
    process.get_role_detail = lambda: analyse_job.analysers.detail
    if analyse_job in process.jobs:
        analyse_job.analysers.warm_up(Router(settings.routes).plans)
    if report_job in process.jobs:
        # The first template loads highdicom's tables of the standard, which would delay the first report.
        build_segmentation_template()
    log.info("ready", extra=analyse_job.analysers.detail)
    return JobRunner(process.database, process.jobs, 1, settings.worker.timeout_s)


def run_delivery(process: ServiceProcess) -> None:
    from worker.jobs.clock import ClockJob
    from worker.jobs.commit import CommitmentJob
    from worker.jobs.deliver import DeliverJob
    from worker.jobs.release import ReleaseJob
    from worker.jobs.replay import ReplayJob
    from worker.jobs.retention import RetentionJob
    from worker.jobs.retrieve import RetrieveJob

    job_classes: list[type[Job]] = [
        ReleaseJob,
        DeliverJob,
        RetrieveJob,
        CommitmentJob,
        ReplayJob,
        RetentionJob,
        ClockJob,
    ]
    settings = process.settings
    process.jobs = [job_class(settings, process.database, process.leases) for job_class in job_classes]
    for destination in settings.destinations:
        log.info("results go to %s (%s)", destination.name, destination.address)
    if not settings.destinations:
        log.warning("no destination is set, so results stay in the console")
    _run_jobs(process, JobRunner(process.database, process.jobs, MAX_DELIVERY_THREADS))


def run_web(process: ServiceProcess) -> None:
    from worker.web.server import run_web_server

    # uvicorn handles SIGTERM itself, and raises it again after shutting down.
    _set_sigterm_handler(lambda: None)
    with process.register():
        run_web_server(process.settings, process.database)


def _run_jobs(process: ServiceProcess, runner: JobRunner) -> None:
    from worker.scheduler.broker import consume_tasks, create_celery_app, register_tasks
    from worker.scheduler.poller import JobPoller

    app = create_celery_app(process.settings)
    poller = JobPoller(app, runner, process.publisher)
    register_tasks(app, [job.name for job in runner.jobs], poller.handle_task)
    _set_sigterm_handler(runner.stop)
    with process.register():
        if process.publisher:
            arguments = app, runner.jobs, runner.thread_count
            threading.Thread(target=consume_tasks, args=arguments, daemon=True).start()
        poller.run()


def _set_sigterm_handler(stop: Callable[[], None]) -> None:
    def handle_signal(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        stop()

    signal.signal(signal.SIGTERM, handle_signal)
