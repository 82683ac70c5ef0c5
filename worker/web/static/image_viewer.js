// One image: zooming, panning, and the reviewer's unsigned edits of it.
// Image points are [x, y] in the image's pixels. Display points have y multiplied by the pixels' aspect.

import { CaliperLayer, HEAD_AXES } from "./caliper_layer.js";
import { buildEllipse, moveEllipseEnd } from "./head_ellipse.js";

const ARROW_KEY_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const MIN_VIEW_WIDTH_PX = 24;

// Dispatches the bubbling events "edited" and "viewchanged" on its figure.
export class ImageViewer {
  // `data-image` holds the fields that ViewerImage.script_data documents.
  constructor(figure, canReview) {
    Object.assign(this, JSON.parse(figure.dataset.image), { figure });
    this.svg = figure.querySelector("svg");
    this.isEditable = canReview && this.spacingMm !== null;
    this.layer = new CaliperLayer(this.svg.querySelector(".calipers"), this.isEditable);
    // The measurement whose caliper the next drag places.
    this.placementName = null;
    this.resetEdits();
    this.zoomToFit();
    this.svg.querySelector("image").addEventListener("error", () => (figure.querySelector(".image-error").hidden = false));
    this.svg.addEventListener("pointerdown", (event) => this.handlePointerDown(event));
    this.svg.addEventListener("keydown", (event) => this.handleKeyDown(event));
    this.svg.addEventListener("wheel", (event) => this.handleWheel(event), { passive: false });
    // A touch on a handle drags it. Anywhere else, the CSS touch-action decides whether the page scrolls.
    this.svg.addEventListener("touchstart", (event) => event.target.closest(".handle[tabindex]") && event.preventDefault(), { passive: false });
    new ResizeObserver(() => this.draw()).observe(this.svg);
  }

  setVisible(isVisible) {
    this.figure.hidden = !isVisible;
    this.placementName = null;
    const image = this.svg.querySelector("image");
    if (isVisible && this.frameUrl && !image.hasAttribute("href")) image.setAttribute("href", this.frameUrl);
  }

  dispatch(type) {
    this.figure.dispatchEvent(new Event(type, { bubbles: true }));
  }

  resetEdits(edits = {}) {
    this.edits = { calipers: {}, discards: [], isDeciding: false, isCspAbsent: false, ...edits };
    this.draw();
  }

  updateEdits(changes) {
    this.resetEdits({ ...this.edits, ...changes });
    this.dispatch("edited");
  }

  discardMeasurement(name) {
    const dependentNames = HEAD_AXES.includes(name) || name === "hc_mm" ? HEAD_AXES : [name];
    const calipers = Object.fromEntries(Object.entries(this.edits.calipers).filter(([other]) => !dependentNames.includes(other)));
    this.updateEdits({ calipers, discards: [...new Set([...this.edits.discards, name])] });
  }

  // The calipers as they would be signed, in display points.
  getCalipers() {
    const calipers = {};
    for (const [name, { ends, ...properties }] of Object.entries(this.measurements)) {
      const editedEnds = this.edits.calipers[name];
      const isRemoved = this.edits.discards.includes(name) || (this.edits.isCspAbsent && name.startsWith("csp_"));
      if (!editedEnds && (!ends || isRemoved)) continue;
      calipers[name] = {
        ...properties,
        ends: (editedEnds ?? ends).map(([x, y]) => [x, y * this.aspect]),
        valueText: editedEnds ? `${this.computeLengthMm(editedEnds).toFixed(1)} mm` : properties.valueText,
        isEdited: Boolean(editedEnds),
      };
    }
    return calipers;
  }

  computeLengthMm([[x1, y1], [x2, y2]]) {
    return Math.hypot((x2 - x1) * this.spacingMm[0], (y2 - y1) * this.spacingMm[1]);
  }

  draw() {
    if (!this.viewBox || !this.svg.clientWidth) return;
    this.svg.setAttribute("viewBox", this.viewBox.join(" "));
    this.layer.draw(this.getCalipers(), 1 / this.svg.getScreenCTM().a);
  }

  setViewBox(viewBox) {
    this.viewBox = viewBox;
    this.draw();
    this.dispatch("viewchanged");
  }

  get fullViewBox() {
    const [left, top, right, bottom] = this.box;
    return [left - 0.5, (top - 0.5) * this.aspect, right - left, (bottom - top) * this.aspect];
  }

  get isZoomed() {
    return this.viewBox[2] < this.fullViewBox[2];
  }

  zoomToFit() {
    this.setViewBox(this.fullViewBox);
  }

  zoomIn() {
    const mainCaliper = Object.values(this.getCalipers()).find((caliper) => caliper.isMain);
    const outline = this.svg.querySelector("[data-structure=csp]") ?? this.svg.querySelector("polygon");
    const points = mainCaliper?.ends ?? [...(outline?.points ?? [])].map(({ x, y }) => [x, y * this.aspect]);
    const [left, top, width, height] = this.fullViewBox;
    const computeMean = (axis) => points.reduce((sum, point) => sum + point[axis], 0) / points.length;
    const [x, y] = points.length ? [computeMean(0), computeMean(1)] : [left + width / 2, top + height / 2];
    const scale = mainCaliper ? 0.28 : 0.6;
    this.setViewBox([x - (width * scale) / 2, y - (height * scale) / 2, width * scale, height * scale]);
  }

  handleWheel(event) {
    const [left, top, width, height] = this.viewBox;
    const scale = Math.max(Math.exp(event.deltaY / 500), MIN_VIEW_WIDTH_PX / width);
    // Over the whole image, the wheel scrolls the page unless that is already at its top.
    if (!this.isZoomed && !event.ctrlKey && (scale > 1 || scrollY > 0)) return;
    event.preventDefault();
    if (width * scale >= this.fullViewBox[2]) return this.zoomToFit();
    const [x, y] = this.getDisplayPoint(event);
    this.setViewBox([x - (x - left) * scale, y - (y - top) * scale, width * scale, height * scale]);
  }

  getDisplayPoint(event) {
    const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(this.svg.getScreenCTM().inverse());
    return [x, y];
  }

  handlePointerDown(event) {
    if (event.button !== 0 || !event.isPrimary) return;
    const origin = this.getDisplayPoint(event);
    const applyDrag = this.createCaliperDrag(event, origin);
    const controller = new AbortController();
    const options = { signal: controller.signal };
    const handleMove = (moveEvent) => {
      const [x, y] = this.getDisplayPoint(moveEvent);
      const [dx, dy] = [x - origin[0], y - origin[1]];
      const [left, top, width, height] = this.viewBox;
      if (applyDrag && (dx || dy)) applyDrag(dx, dy);
      else if (this.isZoomed) this.setViewBox([left - dx, top - dy, width, height]);
    };
    const handleEnd = () => {
      controller.abort();
      if (!applyDrag) return;
      this.placementName = null;
      this.dispatch("edited");
    };
    this.svg.setPointerCapture(event.pointerId);
    this.svg.addEventListener("pointermove", handleMove, options);
    this.svg.addEventListener("pointerup", handleEnd, options);
    this.svg.addEventListener("pointercancel", handleEnd, options);
  }

  // Returns a function that applies a drag's offset to a caliper, or null if the drag starts on none.
  createCaliperDrag(event, [x, y]) {
    const { placementName } = this;
    if (placementName) {
      return (dx, dy) => {
        const ends = [this.clampPoint([x, y]), this.clampPoint([x + dx, y + dy])];
        this.setCalipers(placementName === "ofd_mm" ? buildEllipse(ends) : { [placementName]: ends });
      };
    }
    const name = event.target.closest(".handle[tabindex]")?.parentNode.dataset.name;
    if (!name) return null;
    // On a narrow CSP the two handles overlap, so the nearer end is taken.
    const { ends } = this.getCalipers()[name];
    const distances = ends.map((end) => Math.hypot(end[0] - x, end[1] - y));
    const endIndex = distances[0] <= distances[1] ? 0 : 1;
    return (dx, dy) => this.moveEnd(name, endIndex, [ends[endIndex][0] + dx, ends[endIndex][1] + dy]);
  }

  handleKeyDown(event) {
    const handle = event.target.closest(".handle");
    if (!handle || !(event.key in ARROW_KEY_DIRECTIONS)) return;
    event.preventDefault();
    const [name, endIndex] = [handle.parentNode.dataset.name, Number(handle.dataset.endIndex)];
    const [dx, dy] = ARROW_KEY_DIRECTIONS[event.key].map((direction) => direction * (event.shiftKey ? 3 : 0.5));
    const [x, y] = this.getCalipers()[name].ends[endIndex];
    this.moveEnd(name, endIndex, [x + dx, y + dy]);
    this.dispatch("edited");
  }

  get hasEllipse() {
    const calipers = this.getCalipers();
    return HEAD_AXES.every((name) => name in calipers);
  }

  moveEnd(name, endIndex, point) {
    const calipers = this.getCalipers();
    if (HEAD_AXES.includes(name) && this.hasEllipse) {
      const ellipse = { bpd_mm: calipers.bpd_mm.ends, ofd_mm: calipers.ofd_mm.ends };
      this.setCalipers(moveEllipseEnd(ellipse, name, endIndex, this.clampPoint(point)));
    } else {
      this.setCalipers({ [name]: calipers[name].ends.with(endIndex, this.clampPoint(point)) });
    }
  }

  setCalipers(displayEndsByName) {
    for (const [name, ends] of Object.entries(displayEndsByName)) {
      this.edits.calipers[name] = ends.map(([x, y]) => [x, y / this.aspect]);
      if (name.startsWith("csp_")) this.edits.isCspAbsent = false;
    }
    this.draw();
  }

  clampPoint([x, y]) {
    const [left, top, right, bottom] = this.box;
    return [Math.min(Math.max(x, left), right - 1), Math.min(Math.max(y, top * this.aspect), (bottom - 1) * this.aspect)];
  }
}
