// The viewer section of the study page: its images, thumbnails and toolbar.

import { ImageViewer } from "./image_viewer.js";

export class Gallery {
  constructor(section, canReview) {
    this.section = section;
    this.viewers = [...section.querySelectorAll("[data-image]")].map((figure) => new ImageViewer(figure, canReview));
    this.thumbnails = [...section.querySelectorAll(".thumbnails button")];
    this.thumbnails.forEach((button, index) => button.addEventListener("click", () => this.select(this.viewers[index])));
    section.addEventListener("viewchanged", () => this.updateToolbar());
    section.addEventListener("edited", () => this.updateToolbar());
    section.querySelector("#zoom").addEventListener("click", () => (this.selected.isZoomed ? this.selected.zoomToFit() : this.selected.zoomIn()));
    section.querySelector("#place-caliper").addEventListener("click", () => this.togglePlacement(section.querySelector("#caliper-name").value));
    section.querySelector("#place-ellipse").addEventListener("click", () => this.editEllipse());
    this.select(this.viewers[0]);
  }

  select(viewer) {
    this.selected = viewer;
    this.showThumbnail(viewer);
    this.viewers.forEach((other, index) => {
      other.setVisible(other === viewer);
      this.thumbnails[index].setAttribute("aria-pressed", other === viewer);
    });
    this.updateToolbar();
    this.section.dispatchEvent(new Event("selected"));
  }

  // A skipped image has a thumbnail only once it has been opened or edited.
  showThumbnail(viewer) {
    this.thumbnails[this.viewers.indexOf(viewer)].hidden = false;
  }

  // Returns false if no image has this key.
  selectByKey(key) {
    const viewer = this.viewers.find((candidate) => candidate.key === key);
    if (!viewer) return false;
    this.select(viewer);
    this.section.scrollIntoView({ block: "nearest" });
    return true;
  }

  selectAdjacent(offset) {
    const listedViewers = this.viewers.filter((_, index) => !this.thumbnails[index].hidden);
    this.select(listedViewers[listedViewers.indexOf(this.selected) + offset] ?? this.selected);
  }

  togglePlacement(name) {
    this.selected.placementName = this.selected.placementName === name ? null : name;
    this.section.querySelector("[name=calipers]").checked = true;
    this.updateToolbar();
  }

  editEllipse() {
    this.section.querySelector("[name=other-calipers]").checked = true;
    this.selected.zoomToFit();
    if (!this.selected.hasEllipse) this.togglePlacement("ofd_mm");
    else this.selected.svg.querySelector("[data-name=bpd_mm] .handle").focus();
  }

  updateToolbar() {
    const { isEditable, isAxial, isZoomed, hasEllipse, placementName } = this.selected;
    const isPlacingEllipse = placementName === "ofd_mm";
    const setLabel = (selector, text) => (this.section.querySelector(selector).textContent = text);
    this.section.querySelector("#measuring-tools").hidden = !(isEditable && isAxial);
    setLabel("#place-caliper", placementName && !isPlacingEllipse ? "Drag across it…" : "Place a new caliper");
    setLabel("#place-ellipse", isPlacingEllipse ? "Drag along the midline…" : hasEllipse ? "Correct the head" : "Outline the head");
    setLabel("#zoom", isZoomed ? "Whole image" : "Zoom in");
    this.section.classList.toggle("placing", Boolean(placementName));
    this.section.classList.toggle("zoomed", isZoomed);
  }
}
