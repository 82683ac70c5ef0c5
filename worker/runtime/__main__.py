"""One child process of `cavum serve`.

The supervisor writes the settings to standard input, at the start and after each reload.
"""

import faulthandler
import gc
import logging
import os
import pickle
import signal
import sys
import threading
import time
from contextlib import suppress

from worker.config import SettingsError
from worker.db import DatabaseError
from worker.observability.logs import configure_logging
from worker.runtime import roles
from worker.runtime.process import ServiceProcess
from worker.runtime.supervisor import STOP_TIMEOUT_S

log = logging.getLogger("worker.runtime")


def follow_supervisor(process: ServiceProcess) -> None:
    """Apply each reload, and exit when the supervisor's end of the pipe closes."""
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            process.settings.update_from(pickle.load(sys.stdin.buffer))
            threading.Thread(target=process.apply_settings, daemon=True).start()
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(STOP_TIMEOUT_S)
    os._exit(1)


def main(role: str) -> int:
    # A terminal signals the whole process group; only the supervisor handles these.
    for signal_number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(signal_number, signal.SIG_IGN)
    faulthandler.enable()
    settings = pickle.load(sys.stdin.buffer)
    configure_logging(settings, role)
    # With the default thresholds, garbage collection scans every imported module while images are queued.
    gc.set_threshold(20_000, 20, 50)
    try:
        process = ServiceProcess(settings, role)
        threading.Thread(target=follow_supervisor, args=(process,), daemon=True).start()
        getattr(roles, f"run_{role}")(process)
    except (DatabaseError, SettingsError) as error:
        log.error("%s", error)
        return 1
    except Exception:
        log.exception("crashed")
        return 1
    return 0


# sys.exit would wait for Celery's threads, which never return.
os._exit(main(sys.argv[1]))
