"""The web role of `cavum serve`."""

import logging
import sys

import uvicorn

from worker.auth.invitations import create_first_admin_url
from worker.config import Settings
from worker.db import Database
from worker.web.app import create_app

log = logging.getLogger(__name__)


def run_web_server(settings: Settings, database: Database) -> None:
    web = settings.web
    log.info("the console is at %s", web.url)
    if url := create_first_admin_url(settings):
        # The URL is a secret, so it bypasses the log, which may be collected and stored.
        sys.stderr.write(f"The console has no admin yet. Open this link to become the first:\n  {url}\n")
    uvicorn.run(
        create_app(settings, database),
        host=web.host,
        port=web.port,
        ssl_certfile=web.tls_cert,
        ssl_keyfile=web.tls_key,
        forwarded_allow_ips=list(web.trusted_proxies),
        # Query strings hold patient searches. The audit trail replaces the access log.
        access_log=False,
        log_config=None,
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=3,
    )
