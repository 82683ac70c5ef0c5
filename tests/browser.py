"""Chromium on a `ConsoleHarness`, whose application is served on loopback by a thread of the test."""

import threading
from contextlib import contextmanager

import uvicorn
from playwright.sync_api import expect, sync_playwright

from tests import requirements
from tests.servers import wait_until
from worker.auth.invitations import create_demo_url

TIMEOUT_MS = 30_000
expect.set_options(timeout=TIMEOUT_MS)


@contextmanager
def launch_browser():
    with sync_playwright() as playwright:
        options = ["--disable-background-networking", "--disable-component-update", "--disable-gpu"]
        browser = playwright.chromium.launch(
            executable_path=requirements.require_program("chromium"), args=options
        )
        yield browser
        browser.close()


@contextmanager
def serve_console(console):
    config = uvicorn.Config(console.app, port=console.settings.web.port, log_config=None, ws="none")
    server = uvicorn.Server(config)
    threading.Thread(target=server.run, daemon=True).start()
    wait_until(lambda: server.started)
    try:
        yield console
    finally:
        server.should_exit = True


@contextmanager
def open_context_page(browser, console, **context_options):
    """Yield a page of a served console, with its own cookies. A script error fails the test."""
    errors = []
    with browser.new_context(base_url=console.settings.web.url, **context_options) as context:
        context.set_default_timeout(TIMEOUT_MS)
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert not errors


@contextmanager
def open_page(browser, console, log_in=True):
    """Serve `console` and yield a page that accepts dialogs, logged in as an admin if `log_in`."""
    with serve_console(console), open_context_page(browser, console) as page:
        if log_in:
            page.context.request.get(create_demo_url(console.settings), max_redirects=0)
        page.on("dialog", lambda dialog: dialog.accept())
        yield page


def get_centre(locator):
    """Return the centre of an element in the viewport, as x + yj."""
    box = locator.bounding_box()
    return complex(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)


def drag_pointer(page, start, end):
    page.mouse.move(start.real, start.imag)
    page.mouse.down()
    page.mouse.move(end.real, end.imag, steps=4)
    page.mouse.up()


def get_displayed_value(page, measurement="csp_width_mm"):
    return float(page.locator(f"tr[data-measurement={measurement}] .value").inner_text().split()[0])
