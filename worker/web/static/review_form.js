// The review form: collects the edits of all images, previews their result and signs it.

import { callApi, runWithButtonsDisabled } from "./api.js";
import { HEAD_AXES } from "./caliper_layer.js";
import { refreshLiveRegions } from "./live.js";

function hasEdits({ edits }) {
  return Object.keys(edits.calipers).length > 0 || edits.discards.length > 0 || edits.isDeciding || edits.isCspAbsent;
}

// Returns the edit fields of the API's Decision.
function serialiseEdits(viewers) {
  const fields = { corrections: [], head_ellipses: [], discards: [], deciding_images: [], csp_absent_images: [] };
  for (const { index: image, edits } of viewers) {
    const { calipers } = edits;
    const hasEllipse = HEAD_AXES.every((name) => name in calipers);
    if (hasEllipse) fields.head_ellipses.push({ image, bpd_ends: calipers.bpd_mm, ofd_ends: calipers.ofd_mm });
    for (const [measurement, ends] of Object.entries(calipers)) {
      if (!(hasEllipse && HEAD_AXES.includes(measurement))) fields.corrections.push({ image, measurement, ends });
    }
    fields.discards.push(...edits.discards.map((measurement) => ({ image, measurement })));
    if (edits.isDeciding) fields.deciding_images.push(image);
    if (edits.isCspAbsent) fields.csp_absent_images.push(image);
  }
  return fields;
}

function createParagraph(text, className = "") {
  return Object.assign(document.createElement("p"), { textContent: text, className });
}

export class ReviewForm {
  constructor(form, gallery) {
    // `gallery` is null if the study has no image to show.
    Object.assign(this, { form, gallery, viewers: gallery?.viewers ?? [], controls: form.elements });
    this.latestPreviewId = 0;
    this.isLeavingAllowed = false;
    this.restoreDraft();
    gallery?.section.addEventListener("edited", () => this.handleEdit());
    gallery?.section.addEventListener("selected", () => this.updateControls());
    // Enter in the comment must not sign.
    form.addEventListener("submit", (event) => event.preventDefault());
    form.addEventListener("click", (event) => event.target.matches("[data-verdict]") && this.sign(event.target.dataset.verdict));
    this.controls.comment.addEventListener("input", () => this.saveDraft());
    this.controls.undo.addEventListener("click", () => this.undoEdits());
    this.controls.discard.addEventListener("change", (event) => gallery.selected.discardMeasurement(event.target.value));
    this.controls.deciding.addEventListener("click", () => this.toggleDeciding(gallery.selected));
    this.controls.absent.addEventListener("click", () => this.toggleCspAbsent(gallery.selected));
    addEventListener("beforeunload", (event) => !this.isLeavingAllowed && this.isEdited && event.preventDefault());
  }

  get isEdited() {
    return this.viewers.some(hasEdits);
  }

  // The draft outlives Back, a reload and a new revision. Image keys, unlike indices, are stable across revisions.
  saveDraft() {
    const edits = Object.fromEntries(this.viewers.filter(hasEdits).map(({ key, edits }) => [key, edits]));
    sessionStorage.setItem(this.form.dataset.draftKey, JSON.stringify({ comment: this.controls.comment.value, edits }));
  }

  restoreDraft() {
    const draft = JSON.parse(sessionStorage.getItem(this.form.dataset.draftKey));
    if (draft) this.controls.comment.value = draft.comment;
    for (const viewer of this.viewers.filter(({ key }) => draft?.edits[key])) {
      const edits = draft.edits[viewer.key];
      viewer.resetEdits({ ...edits, discards: edits.discards.filter((name) => viewer.measurements[name]?.valueText) });
      this.gallery.showThumbnail(viewer);
    }
    this.updateControls();
    this.updatePreview();
  }

  handleEdit() {
    this.saveDraft();
    this.updateControls();
    this.updatePreview();
  }

  undoEdits() {
    this.viewers.forEach((viewer) => viewer.resetEdits());
    this.gallery.updateToolbar();
    this.handleEdit();
  }

  toggleDeciding(viewer) {
    const isDeciding = !viewer.edits.isDeciding;
    for (const other of this.viewers) if (other.group === viewer.group) other.edits.isDeciding = false;
    viewer.updateEdits({ isDeciding });
  }

  toggleCspAbsent(viewer) {
    const calipers = Object.fromEntries(Object.entries(viewer.edits.calipers).filter(([name]) => !name.startsWith("csp_")));
    viewer.updateEdits({ calipers, isCspAbsent: !viewer.edits.isCspAbsent });
  }

  updateControls() {
    const { accept, correct, reject, undo } = this.controls;
    const { acceptLabel, canReject } = this.form.dataset;
    const { isEdited } = this;
    Object.assign(accept, { textContent: acceptLabel, hidden: isEdited || !acceptLabel });
    reject.hidden = isEdited || canReject !== "true";
    correct.hidden = undo.hidden = !isEdited;
    if (this.gallery) this.updateImageActions(this.gallery.selected);
  }

  updateImageActions(viewer) {
    const { discard, deciding, absent } = this.controls;
    const options = Object.entries(viewer.measurements)
      .filter(([name, { valueText }]) => valueText && !viewer.edits.discards.includes(name))
      .map(([name, { label, valueText }]) => new Option(`${label} ${valueText}`, name));
    discard.replaceChildren(new Option("Discard…", ""), ...options);
    discard.hidden = !options.length;
    deciding.hidden = this.viewers.length < 2 || !(viewer.isRecognised || hasEdits(viewer));
    deciding.setAttribute("aria-pressed", viewer.edits.isDeciding);
    absent.hidden = !viewer.isAxial;
    absent.setAttribute("aria-pressed", viewer.edits.isCspAbsent);
  }

  // Which verdicts are offered depends on whether later images are waiting for review.
  updateVerdicts(polledForm) {
    const { acceptLabel, canReject } = polledForm.dataset;
    if (acceptLabel === this.form.dataset.acceptLabel && canReject === this.form.dataset.canReject) return;
    Object.assign(this.form.dataset, { acceptLabel, canReject });
    this.updateControls();
  }

  buildDecision(verdict) {
    const edits = verdict === "corrected" ? serialiseEdits(this.viewers) : {};
    return { revision_id: Number(this.form.dataset.revision), verdict, comment: this.controls.comment.value, ...edits };
  }

  requestDryRun(decision) {
    return callApi("POST", `${this.form.dataset.url}?dry_run=true`, decision);
  }

  // The server concludes, because an edited image need not be the one that decides.
  async updatePreview() {
    const previewId = ++this.latestPreviewId;
    const preview = this.form.querySelector("#preview");
    if (!this.isEdited) return preview.replaceChildren();
    const paragraphs = await this.requestDryRun(this.buildDecision("corrected")).then(
      ({ headline, rests_on: location, changes }) => [
        createParagraph(`Will be signed as: ${headline}${location && this.viewers.length > 1 ? `, from ${location}` : ""}`),
        ...changes.map((text) => createParagraph(text, "small muted")),
      ],
      (error) => [createParagraph(error.message, "warning")],
    );
    if (previewId === this.latestPreviewId) preview.replaceChildren(...paragraphs);
  }

  // Returns the decision to submit, or null if the reviewer cancels.
  async confirmDecision(decision) {
    // If the dry run fails, so does the submission, which reports the error and records the attempt.
    const outcome = await this.requestDryRun(decision).catch(() => null);
    const overruled = outcome?.overrules;
    const paragraphs = [];
    if (overruled) paragraphs.push(`There is a later result: ${overruled.summary}.\nSign without it? It will not be reported.`);
    if (decision.verdict === "rejected") paragraphs.push(["Reject this result?", ...(outcome?.destinations ?? [])].join("\n\n"));
    if (paragraphs.length && !confirm(paragraphs.join("\n\n"))) return null;
    return { ...decision, overruled_revision_id: overruled?.revision_id };
  }

  sign(verdict) {
    const errorNotice = this.form.querySelector("#review-error");
    runWithButtonsDisabled(this.form, async () => {
      const decision = await this.confirmDecision(this.buildDecision(verdict));
      if (!decision) return refreshLiveRegions();
      try {
        await callApi("POST", this.form.dataset.url, decision);
      } catch (error) {
        Object.assign(errorNotice, { textContent: error.message, hidden: false });
        return refreshLiveRegions();
      }
      sessionStorage.removeItem(this.form.dataset.draftKey);
      this.openCurrentResult();
    });
  }

  openCurrentResult() {
    this.isLeavingAllowed = true;
    const url = new URL(location.href);
    url.searchParams.delete("revision");
    location.replace(url);
  }
}
