// Polls the current URL, and updates the elements marked data-live without a reload.

import { morphNode } from "./morph.js";

const POLL_INTERVAL_MS = 2000;
const REQUEST_TIMEOUT_MS = 20000;
const POINTER_IDLE_MS = 700;
const MAX_SKIPPED_POLLS = 3;
const INVALID_QUERY_STATUS = 422;

const listLiveRegions = () => [...document.querySelectorAll("[data-live]")];
const serverHtmlById = new Map(listLiveRegions().map((region) => [region.id, region.outerHTML]));
let latestRequestId = 0;
let lastPointerMoveMs = -Infinity;
let skippedPollCount = 0;

function localiseTimestamps(root) {
  for (const element of root.querySelectorAll("time")) {
    const timestamp = new Date(element.dateTime);
    const isToday = timestamp.toDateString() === new Date().toDateString();
    const day = isToday ? "today" : timestamp.toLocaleDateString("en-GB", { day: "numeric", month: "short", year: "numeric" });
    element.textContent = `${day} ${timestamp.toLocaleTimeString("en-GB", { timeStyle: "short" })}`;
    element.title = timestamp.toString();
  }
}

function showMessage(selector, text) {
  const element = document.querySelector(selector);
  if (element) Object.assign(element, { textContent: text ?? "", hidden: !text });
}

function updateRegions(page) {
  for (const region of listLiveRegions()) {
    const target = page.getElementById(region.id)?.cloneNode(true);
    if (!target || target.outerHTML === serverHtmlById.get(region.id)) continue;
    serverHtmlById.set(region.id, target.outerHTML);
    localiseTimestamps(target);
    morphNode(region, target);
  }
}

// `isUserAction` extends the login session. On success, a "polled" event carries the fetched document.
export async function refreshLiveRegions(isUserAction = true) {
  const requestId = ++latestRequestId;
  const options = { headers: isUserAction ? {} : { "X-Refresh": "1" }, signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) };
  const response = await fetch(location.href, options).catch(() => null);
  if (response?.status === 401 || response?.redirected) return location.reload();
  const html = await response?.text().catch(() => null);
  if (requestId !== latestRequestId) return;
  const page = new DOMParser().parseFromString(html ?? "", "text/html");
  const errorDetail = page.querySelector("#error-detail")?.textContent;
  const isInvalidQuery = response?.status === INVALID_QUERY_STATUS;
  const isCurrent = Boolean(html) && response.ok;
  showMessage("#filter-error", isInvalidQuery ? errorDetail : null);
  showMessage("#offline", isCurrent || isInvalidQuery ? null : `This page is out of date. ${errorDetail ?? "No connection."}`);
  if (!isCurrent) return;
  updateRegions(page);
  document.dispatchEvent(new CustomEvent("polled", { detail: page }));
}

async function pollServer() {
  // Rows must not move under a pointer that is about to click one.
  const isPointerMoving = performance.now() - lastPointerMoveMs < POINTER_IDLE_MS;
  const isSkipped = isPointerMoving && skippedPollCount < MAX_SKIPPED_POLLS;
  skippedPollCount = isSkipped ? skippedPollCount + 1 : 0;
  try {
    if (!isSkipped && !document.hidden && listLiveRegions().length) await refreshLiveRegions(false);
  } finally {
    setTimeout(pollServer, POLL_INTERVAL_MS);
  }
}

document.addEventListener("pointermove", (event) => {
  if (event.target.closest("[data-live]")) lastPointerMoveMs = performance.now();
});
localiseTimestamps(document);
setTimeout(pollServer, POLL_INTERVAL_MS);
