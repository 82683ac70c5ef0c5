// Imports a spreadsheet, reloads the report, and then shows what was and was not imported.

import { callApi, runWithButtonsDisabled } from "./api.js";

const STORAGE_KEY = "spreadsheet-summary";
const form = document.querySelector("#spreadsheet");

form?.addEventListener("submit", (event) => {
  event.preventDefault();
  runWithButtonsDisabled(form, async () => {
    const summary = await callApi("POST", "/api/agreement/spreadsheet", form.elements.file.files[0]);
    sessionStorage.setItem(STORAGE_KEY, JSON.stringify(summary));
    location.reload();
  });
});

const summary = JSON.parse(sessionStorage.getItem(STORAGE_KEY));
sessionStorage.removeItem(STORAGE_KEY);
if (form && summary) {
  const container = document.querySelector("#import-summary");
  const columns = Object.keys(summary.columns).join(", ");
  const ignored = summary.ignored_columns.length ? ` Not used: ${summary.ignored_columns.join(", ")}.` : "";
  container.querySelector("p").textContent =
    `${summary.matched_row_count} of ${summary.row_count} rows matched a study. Columns: ${columns}.${ignored}`;
  for (const problem of summary.problems) {
    container.querySelector("ul").append(Object.assign(document.createElement("li"), { textContent: problem }));
  }
  container.hidden = false;
}
