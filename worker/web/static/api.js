// API calls, and the toast that reports their outcome.

let toastTimer;

export function showToast(text, isError = false) {
  const toast = document.querySelector("#toast");
  Object.assign(toast, { textContent: text, className: isError ? "error" : "", hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (toast.hidden = true), isError ? 10000 : 4000);
}

// `body` is a File, or a value to send as JSON.
export async function callApi(method, url, body) {
  const isFile = body instanceof File;
  const headers = {
    "Content-Type": isFile ? "application/octet-stream" : "application/json",
    "X-CSRF-Token": document.querySelector("meta[name=csrf]").content,
  };
  const response = await fetch(url, { method, headers, body: isFile ? body : JSON.stringify(body) }).catch(() => {
    throw new Error("cavum did not answer.");
  });
  if (response.status === 401) location.reload();
  const payload = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(payload.detail ?? `cavum answered HTTP ${response.status}.`);
  return payload;
}

// Runs `action` with the form's buttons disabled, so that a double click runs it once.
export async function runWithButtonsDisabled(form, action) {
  const buttons = form.querySelectorAll("button");
  buttons.forEach((button) => (button.disabled = true));
  try {
    await action();
  } catch (error) {
    showToast(error.message, true);
  } finally {
    buttons.forEach((button) => (button.disabled = false));
  }
}
