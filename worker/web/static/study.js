// The study page. It never reloads itself: a reload would mark the study read and clear its messages.

import { showToast } from "./api.js";
import { Gallery } from "./gallery.js";
import { ReviewForm } from "./review_form.js";

let gallery, reviewForm;

function mountWorkspace() {
  const [section, form] = ["#viewer", "#review"].map((selector) => document.querySelector(selector));
  gallery = section && new Gallery(section, Boolean(form));
  reviewForm = form && new ReviewForm(form, gallery);
}

function handlePoll({ detail: page }) {
  const [workspace, polledWorkspace] = [document, page].map((root) => root.querySelector("#workspace"));
  if (workspace.dataset.version === polledWorkspace.dataset.version) {
    reviewForm?.updateVerdicts(page.querySelector("#review"));
  } else if (reviewForm) {
    // A result must not be replaced under a reviewer who is about to sign it.
    const notice = document.querySelector("#outdated-notice");
    notice.querySelector("span").textContent = polledWorkspace.dataset.summary;
    notice.hidden = false;
  } else {
    workspace.replaceWith(polledWorkspace);
    mountWorkspace();
  }
}

document.addEventListener("polled", handlePoll);

document.addEventListener("click", (event) => {
  const key = event.target.closest("[data-image-key]")?.dataset.imageKey;
  if (key && !gallery?.selectByKey(key)) showToast("That image is not part of the result on this page.", true);
  if (event.target.closest("#outdated-notice button")) reviewForm.openCurrentResult();
});

document.addEventListener("keydown", (event) => {
  const offset = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (offset && !event.defaultPrevented && !event.altKey && !event.target.matches("select, input:not([type=checkbox])")) {
    gallery?.selectAdjacent(offset);
  }
});

mountWorkspace();
