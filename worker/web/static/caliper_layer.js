// Draws calipers into an SVG group. Points are [x, y], in a space with square pixels.

import { getEllipseAttributes } from "./head_ellipse.js";

export const CSP_WIDTH = "csp_width_mm";
export const HEAD_AXES = ["bpd_mm", "ofd_mm"];

function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

function appendElement(parent, tag, attributes = {}) {
  return setAttributes(parent.appendChild(document.createElementNS(parent.namespaceURI, tag)), attributes);
}

// Beyond one end, clear of the measured structure. The CSP length's label goes below the CSP, and the
// head's labels go on the side away from it.
function getLabelPosition(name, [first, second], widthEnds) {
  if (name === "csp_length_mm" && widthEnds) {
    return [widthEnds[0][1] > widthEnds[1][1] ? widthEnds[0] : widthEnds[1], { x: 0, y: 30, "text-anchor": "middle" }];
  }
  if (Math.abs(second[1] - first[1]) > Math.abs(second[0] - first[0])) {
    return [first[1] < second[1] ? first : second, { x: 0, y: -20, "text-anchor": "middle" }];
  }
  const [left, right] = first[0] < second[0] ? [first, second] : [second, first];
  const isOnLeft = name !== CSP_WIDTH && widthEnds && widthEnds[0][0] > (left[0] + right[0]) / 2;
  return isOnLeft ? [left, { x: -16, y: 5, "text-anchor": "end" }] : [right, { x: 16, y: 5, "text-anchor": "start" }];
}

export class CaliperLayer {
  constructor(root, isEditable) {
    Object.assign(this, { root, isEditable });
    this.ellipse = appendElement(root, "ellipse", { class: "head-ellipse" });
    // Elements are reused between draws, so that a handle keeps the keyboard focus.
    this.elementsByName = new Map();
  }

  createElements(name, { label, isMain }) {
    const group = appendElement(this.root, "g", { class: `caliper ${isMain ? "main" : ""}`, "data-name": name });
    const line = appendElement(group, "line");
    const handles = [0, 1].map((endIndex) => {
      const handle = appendElement(group, "g", { class: "handle", "data-end-index": endIndex });
      appendElement(handle, "circle", { r: 14 });
      appendElement(handle, "path", { d: "M-6 0H6M0 -6V6" });
      const editableAttributes = { tabindex: 0, role: "button", "aria-label": `${label}, end ${endIndex + 1}: arrow keys move it` };
      return setAttributes(handle, this.isEditable ? editableAttributes : {});
    });
    const elements = { group, line, handles, text: appendElement(group, "text") };
    this.elementsByName.set(name, elements);
    return elements;
  }

  // `calipers` maps a measurement's name to { ends, label, valueText, isMain, isEdited }.
  // `scale` is the size of a screen pixel, by which handles and labels keep their size at any zoom.
  draw(calipers, scale) {
    for (const [name, { group }] of this.elementsByName) {
      if (name in calipers) continue;
      group.remove();
      this.elementsByName.delete(name);
    }
    for (const [name, caliper] of Object.entries(calipers)) {
      const { group, line, handles, text } = this.elementsByName.get(name) ?? this.createElements(name, caliper);
      const { ends, label, valueText, isEdited } = caliper;
      const [[x1, y1], [x2, y2]] = ends;
      setAttributes(line, { x1, y1, x2, y2 });
      handles.forEach((handle, endIndex) => handle.setAttribute("transform", `translate(${ends[endIndex]}) scale(${scale})`));
      const [anchor, offset] = getLabelPosition(name, ends, calipers[CSP_WIDTH]?.ends);
      setAttributes(text, { transform: `translate(${anchor}) scale(${scale})`, ...offset });
      text.textContent = name === CSP_WIDTH || !valueText ? valueText : `${label} ${valueText}`;
      group.classList.toggle("edited", isEdited);
    }
    const isHeadEdited = HEAD_AXES.every((name) => calipers[name]?.isEdited);
    const ellipse = isHeadEdited && { bpd_mm: calipers.bpd_mm.ends, ofd_mm: calipers.ofd_mm.ends };
    setAttributes(this.ellipse, ellipse ? getEllipseAttributes(ellipse) : { rx: 0, ry: 0 });
  }
}
