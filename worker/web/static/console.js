// Behaviour shared by all pages: API forms, incremental search and keyboard shortcuts.

import { runWithButtonsDisabled, callApi, showToast } from "./api.js";
import { refreshLiveRegions } from "./live.js";

function buildRequestBody(form, button) {
  const entries = button?.hasAttribute("data-submitter-only") ? [[button.name, button.value]] : [...new FormData(form, button)];
  const nonEmptyEntries = entries.filter(([, value]) => value !== "");
  return { ...JSON.parse(form.dataset.body ?? "{}"), ...Object.fromEntries(nonEmptyEntries) };
}

function showSecret(title, secret) {
  const dialog = document.querySelector("#secret");
  dialog.querySelector("h2").textContent = title;
  dialog.querySelector("input").value = secret;
  dialog.showModal();
  dialog.querySelector("input").select();
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  const { api, redirect, secret } = form.dataset;
  if (!api) return;
  event.preventDefault();
  if (form.dataset.confirm && !confirm(form.dataset.confirm)) return;
  const body = buildRequestBody(form, event.submitter);
  runWithButtonsDisabled(form, async () => {
    const payload = await callApi(...api.split(" "), body);
    // Unsigned review drafts must not outlive the login.
    if (form.id === "logout") sessionStorage.clear();
    if (redirect) return location.assign(redirect.replace("{id}", payload.id));
    if (secret) {
      form.reset();
      showSecret(secret, payload.secret);
    } else {
      showToast(payload.detail ?? "Done.", payload.answered === false);
    }
    await refreshLiveRegions();
  });
});

document.addEventListener("change", (event) => {
  // The dry run no longer matches the form.
  if (event.target.closest("#replay-form")) document.querySelector("#dry-run")?.remove();
});

const searchForm = document.querySelector("[data-search]");
let debounceTimer;
for (const eventType of ["input", "submit"]) {
  searchForm?.addEventListener(eventType, (event) => {
    event.preventDefault();
    clearTimeout(debounceTimer);
    debounceTimer = setTimeout(() => {
      const query = new URLSearchParams([...new FormData(searchForm)].filter(([, value]) => value));
      history.replaceState(null, "", `${location.pathname}?${query}`.replace(/\?$/, ""));
      refreshLiveRegions();
    }, 250);
  });
}

document.addEventListener("click", (event) => {
  const row = event.target.closest("tr[data-study]");
  if (row && !event.target.closest("a") && getSelection().isCollapsed) row.querySelector("a").click();
});

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("select, input:not([type=checkbox])")) return;
  const key = event.key.toLowerCase();
  const rows = [...document.querySelectorAll("tr[data-study] a")];
  if (key === "/" && searchForm) {
    event.preventDefault();
    searchForm.elements.q.focus();
  } else if ((key === "j" || key === "k") && rows.length) {
    rows[rows.indexOf(document.activeElement) + (key === "j" ? 1 : -1)]?.focus();
  } else {
    document.querySelector(`[data-key="${CSS.escape(key)}"]`)?.click();
  }
});
