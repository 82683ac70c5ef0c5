"""Opens a study in OHIF, served by Orthanc, and records what the page shows."""

import io
import json
import re
import time
from contextlib import contextmanager
from urllib.parse import urlsplit

import numpy as np
from PIL import Image
from playwright.sync_api import sync_playwright

from tests import requirements

TIMEOUT_MS = 150_000
OVERLAY_TIMEOUT_S = 45
DATA_SOURCE = {
    "name": "orthanc",
    "qidoRoot": "/dicom-web",
    "wadoRoot": "/dicom-web",
    "imageRendering": "wadors",
    "thumbnailRendering": "wadors",
    "enableStudyLazyLoad": True,
    "bulkDataURI": {"enabled": True},
    "omitQuotationForMultipartRequest": True,
}
CONFIG = {
    "routerBasename": "/",
    "extensions": [],
    "modes": [],
    "showStudyList": False,
    "maxNumberOfWebWorkers": 1,
    "investigationalUseDialog": {"option": "never"},
    "defaultDataSourceName": "orthanc",
    "dataSources": [
        {
            "namespace": "@ohif/extension-default.dataSourcesModule.dicomweb",
            "sourceName": "orthanc",
            "configuration": DATA_SOURCE,
        }
    ],
}
CURRENT_FRAME_SCRIPT = """() => {
    const { cornerstoneViewportService: views, viewportGridService: grid } = window.services;
    return views.getCornerstoneViewport(grid.getActiveViewportId()).getCurrentImageIdIndex() + 1;
}"""
SEGMENT_LABELS_SCRIPT = """() => window.services.segmentationService.getSegmentations()
    .flatMap(segmentation => Object.values(segmentation.segments).map(segment => segment.label))"""
SHORTEST_CALIPER_SCRIPT = """() => [...document.querySelectorAll('svg.svg-layer line[data-id$="-line"]')]
    .map(line => line.getBoundingClientRect())
    .sort((a, b) => Math.hypot(a.width, a.height) - Math.hypot(b.width, b.height))
    .map(box => [box.x + box.width / 2, box.y + box.height / 2])[0]"""


def serve_viewer(route, ohif_directory):
    path = urlsplit(route.request.url).path
    if path == "/app-config.js":
        return route.fulfill(body=f"window.config = {json.dumps(CONFIG)}", content_type="text/javascript")
    file = ohif_directory / path.lstrip("/")
    return route.fulfill(path=file if file.is_file() else ohif_directory / "index.html")


def load_series(page, modality, description):
    page.locator(
        '[data-cy="study-browser-thumbnail-no-image"]', has_text=re.compile(rf"{modality}\s*{description}")
    ).first.dblclick()
    page.locator('[data-cy="yes-hydrate-btn"]').click()
    page.locator('[data-cy="yes-hydrate-btn"]').wait_for(state="detached")


def wait_for_csp_overlay(page, path):
    """Wait for the CSP's yellow pixels on the screen, and return their centroid."""
    deadline = time.monotonic() + OVERLAY_TIMEOUT_S
    while time.monotonic() < deadline:
        red, green, blue = np.asarray(
            Image.open(io.BytesIO(page.screenshot(path=path))).convert("RGB"), int
        ).T
        yellow_points = np.argwhere((red - blue > 80) & (green - blue > 60))
        if len(yellow_points) > 100:
            return yellow_points.mean(axis=0).tolist()
        page.wait_for_timeout(500)
    raise TimeoutError(f"OHIF painted no CSP overlay within {OVERLAY_TIMEOUT_S} s: see {path}")


def inspect_study(context, study_uid, screenshot_prefix):
    """Load the SEG and the SR, and return what OHIF shows. Screenshots go to `screenshot_prefix`.

    On a loaded machine OHIF can leave the whole viewport black after it loads a SEG, so a missing overlay
    is retried once in a new page.
    """
    try:
        return inspect_in_new_page(context, study_uid, screenshot_prefix)
    except TimeoutError:
        return inspect_in_new_page(context, study_uid, screenshot_prefix)


def inspect_in_new_page(context, study_uid, screenshot_prefix):
    page, observations = context.new_page(), {"errors": []}
    page.on("pageerror", lambda error: observations["errors"].append(error.message))
    page.goto(f"/viewer?StudyInstanceUIDs={study_uid}")
    try:
        load_series(page, "SEG", "CSP outline")
        observations["csp_centre"] = wait_for_csp_overlay(page, f"{screenshot_prefix}-seg.png")
        observations |= {
            "segments": page.evaluate(SEGMENT_LABELS_SCRIPT),
            "seg_frame": page.evaluate(CURRENT_FRAME_SCRIPT),
        }
        load_series(page, "SR", "CSP")
        labels = page.locator("svg.svg-layer text", has_text="US Region")
        labels.first.wait_for()
        observations |= {
            "labels": labels.all_text_contents(),
            "sr_frame": page.evaluate(CURRENT_FRAME_SCRIPT),
        }
        observations["caliper_centre"] = page.evaluate(SHORTEST_CALIPER_SCRIPT)
    finally:
        page.screenshot(path=f"{screenshot_prefix}-sr.png")
        page.close()
    return observations


@contextmanager
def open_viewer(ohif_directory, origin):
    """Yield a browser context that serves OHIF at Orthanc's `origin` and blocks all other requests."""

    def handle_request(route):
        if route.request.url.startswith(f"{origin}/dicom-web/"):
            return route.continue_()
        return (
            serve_viewer(route, ohif_directory)
            if route.request.url.startswith(f"{origin}/")
            else route.abort()
        )

    flags = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader", "--no-proxy-server"]
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(
            executable_path=requirements.require_program("chromium"), args=flags
        ) as browser,
    ):
        context = browser.new_context(
            base_url=origin, viewport={"width": 1280, "height": 760}, service_workers="block"
        )
        context.set_default_timeout(TIMEOUT_MS)
        context.add_init_script("localStorage.setItem('shownTours', '[\"basicViewerTour\"]')")
        context.route("**/*", handle_request)
        yield context
